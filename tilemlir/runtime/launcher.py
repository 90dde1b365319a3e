"""Starts a loaded kernel with as little work as a call can do.

The driver's functions are called through their addresses, with arguments that are made once. That is quicker than
cuda-bindings' wrappers, which also would not align a tensor map as cuda.h asks.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable
from ctypes import byref, c_void_p
from functools import partial
from typing import Any

from tilemlir.runtime.cuda_driver import Card, check_status, entry_point, load_driver
from tilemlir.runtime.plan import Array, Launch, TensorMap
from tilemlir.targets.nvidia import tensor_map_type

_MAP_BYTES = 128
_CONFIG = "7I4xQQI4x"
"""A `CUlaunchConfig`: the grid, the block, shared bytes, the stream, the attributes and their number."""
_ATTRIBUTE = struct.Struct("<I4xi60x")
"""A `CUlaunchAttribute`: its id, and an `int` in the union of values."""

Values = tuple[int | bytes, ...]
"""A launch's pointers and scalars, in order. An integer is signed, and a float is its bits."""
Maps = tuple[tuple[int, tuple[int, ...]], ...]
"""For each tensor map of a launch: the address, and its sizes and strides as `TensorMap` has them."""
Start = Callable[[int, int, Values, Maps], None]


class Launcher(threading.local):
    """`start(stream, blocks, values, maps)` launches a kernel, of which `launch` is any one launch.

    The driver copies parameters before it returns, so their memory serves every launch. Each thread has its own.
    """

    def __init__(self, card: Card, function: int, launch: Launch) -> None:
        self.start = _starter(card, function, launch)


def _starter(card: Card, function: int, launch: Launch) -> Start:
    plain = [each for each in launch.parameters if not isinstance(each, TensorMap)]
    slots = ["Q" if isinstance(each, Array) else "8s" if each.dtype.kind not in "ib" else "q" for each in plain]
    layout = struct.Struct(f"<{_CONFIG}{''.join(slots)}")
    memory = ctypes.create_string_buffer(layout.size)
    offsets = iter(range(ctypes.addressof(memory) + layout.size - 8 * len(slots), 2**64, 8))
    encoders = [_Encoder(each) for each in launch.parameters if isinstance(each, TensorMap)]
    encoded = (encoder.address for encoder in encoders)
    addresses = [next(encoded if isinstance(each, TensorMap) else offsets) for each in launch.parameters]
    kind = load_driver().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early = ctypes.create_string_buffer(_ATTRIBUTE.pack(kind.value, 1))
    arguments = byref(memory), c_void_p(function), byref((c_void_p * len(addresses))(*addresses)), None
    threads, shared_bytes, dependent = launch.threads, launch.shared_bytes, launch.dependent
    pack, address_of, context, popped = layout.pack_into, ctypes.addressof, c_void_p(card.context), byref(c_void_p())
    push, pop = entry_point("cuCtxPushCurrent"), entry_point("cuCtxPopCurrent")
    encode, move = entry_point("cuTensorMapEncodeTiled"), entry_point("cuTensorMapReplaceAddress")
    launch_kernel = entry_point("cuLaunchKernelEx", may_block=True)
    last_packed: object = None
    last_maps: Maps = ()

    def start(stream: int, blocks: int, values: Values, maps: Maps) -> None:
        nonlocal last_packed, last_maps
        if (packed := (stream, blocks, values)) != last_packed:
            last_packed = None  # in case of an interrupt
            pack(memory, 0, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, address_of(early), dependent, *values)
            last_packed = packed
        if status := push(context):
            check_status("cuCtxPushCurrent", status)
        try:
            if maps != last_maps:
                last_maps = ()
                for encoder, (address, extents) in zip(encoders, maps):  # noqa: B905 (`strict` is slow)
                    if extents != encoder.extents:
                        encoder.extents, encoder.tensor, encoder.base.value = (), None, address
                        encoder.pack(*extents)
                        if status := encode(*encoder.arguments):
                            check_status("cuTensorMapEncodeTiled", status)
                        encoder.extents = extents
                    elif address != encoder.tensor:
                        encoder.tensor, encoder.base.value = None, address
                        if status := move(encoder.map, encoder.base):
                            check_status("cuTensorMapReplaceAddress", status)
                    encoder.tensor = address
                last_maps = maps
            if status := launch_kernel(*arguments):
                check_status("cuLaunchKernelEx", status)
        finally:
            pop(popped)

    return start


class _Encoder:
    """The arguments of `cuTensorMapEncodeTiled` for one parameter. Its map holds `tensor` and `extents`."""

    def __init__(self, tensor_map: TensorMap) -> None:
        driver, rank = load_driver(), len(tensor_map.sizes)
        element = tensor_map_type(tensor_map.dtype.name, tensor_map.dtype.itemsize)
        swizzle = f"{tensor_map.swizzle}B" if tensor_map.swizzle else "NONE"
        room, ints = ctypes.create_string_buffer(2 * _MAP_BYTES), ctypes.c_uint32 * rank
        padding = -ctypes.addressof(room) % _MAP_BYTES
        self.address = ctypes.addressof(room) + padding
        self.map, self.base, numbers = byref(room, padding), c_void_p(), (ctypes.c_uint64 * (2 * rank))()
        self.pack = partial(struct.Struct(f"<{2 * rank - 1}Q").pack_into, numbers, 0)
        self.tensor: int | None = None
        self.extents: tuple[int, ...] = ()
        self.arguments: tuple[Any, ...] = (
            self.map,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}").value,
            rank,
            self.base,
            byref(numbers),
            byref(numbers, 8 * rank),
            byref(ints(*tensor_map.box)),
            byref(ints(*[1] * rank)),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE.value,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}").value,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B.value,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE.value,
        )
