"""Has the driver encode a tensor map.

The driver's function is called through its address, since cuda.h wants the result aligned to 64 bytes and the
wrapper in cuda-bindings puts it wherever Python's allocator likes.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from functools import cache

from tilemlir.runtime.cuda_driver import call, check_status, load_driver
from tilemlir.runtime.plan import TensorMap
from tilemlir.targets.nvidia import tensor_map_type

_FUNCTION, _SINCE_VERSION = "cuTensorMapEncodeTiled", 12000
_MAP_BYTES, _MOST_DIMENSIONS = 128, 5


@cache
def _encoder() -> Callable[..., int]:
    prototype = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_uint32, *[c_void_p] * 5, *[c_int] * 4)
    return prototype(int(call("cuGetProcAddress", _FUNCTION.encode(), _SINCE_VERSION, 0)))


def encode_tensor_map(tensor_map: TensorMap, address: int) -> bytes:
    driver, longs, ints = load_driver(), c_uint64 * _MOST_DIMENSIONS, c_uint32 * _MOST_DIMENSIONS
    element = tensor_map_type(tensor_map.dtype.name, tensor_map.dtype.itemsize)
    swizzle = f"{tensor_map.swizzle}B" if tensor_map.swizzle else "NONE"
    room = ctypes.create_string_buffer(2 * _MAP_BYTES)
    encoded = ctypes.addressof(room) + -ctypes.addressof(room) % _MAP_BYTES
    status = _encoder()(
        encoded,
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}").value,
        len(tensor_map.sizes),
        address,
        longs(*tensor_map.sizes),
        longs(*tensor_map.strides),
        ints(*tensor_map.box),
        ints(*[1] * _MOST_DIMENSIONS),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE.value,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}").value,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B.value,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE.value,
    )
    check_status(_FUNCTION, status)
    return ctypes.string_at(encoded, _MAP_BYTES)
