"""Compiles a Triton kernel with no GPU, and passes its arguments as Triton's own launcher does."""

from dataclasses import dataclass

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

from tilemlir.sim import ptx

TRITON_TYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "int8": "i8", "int32": "i32"}
MAP_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "int8": "u8", "int32": "s32"}
TRITON_TYPES |= {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5", "uint8": "u8"}
MAP_TYPES |= {"float8_e4m3fn": "u8", "float8_e5m2": "u8", "uint8": "u8"}
SWIZZLES = (0, 32, 64, 128)


@dataclass
class Descriptor:
    array: np.ndarray
    block: tuple[int, ...]
    layout: object = ""
    """Only a Gluon kernel is told its layout."""


def _signature(value):
    if isinstance(value, Descriptor):
        layout = f",{value.layout!r}" if value.layout else ""
        return f"tensordesc<{TRITON_TYPES[value.array.dtype.name]}{list(value.block)}{layout}>"
    return f"*{TRITON_TYPES[value.dtype.name]}" if isinstance(value, np.ndarray) else "i32"


def _descriptor_parameters(array, layout):
    box, swizzle = layout["block_size"][::-1], SWIZZLES[layout["swizzle"]]
    name, sizes = MAP_TYPES[array.dtype.name], list(array.shape[::-1])
    if layout["fp4_padded"]:
        name, sizes[0] = "16u4_align16b", 2 * sizes[0]
    tensor = ptx.TensorMap(array, name, sizes, array.strides[-2::-1], box, swizzle)
    return [tensor, *map(np.int32, array.shape), *(np.int64(stride // array.itemsize) for stride in array.strides)]


def run(kernel, grid, arguments, constants, arch=90, edit=lambda text: text, **options):
    named = dict(zip(kernel.arg_names, arguments, strict=False))
    signature = {name: _signature(value) for name, value in named.items()} | dict.fromkeys(constants, "constexpr")
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, value in enumerate(arguments)
        if isinstance(value, np.ndarray) or (isinstance(value, int) and value % 16 == 0)
    }
    source = (GluonASTSource if kernel.is_gluon() else ASTSource)(kernel, signature, constants, aligned)
    compiled = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    layouts, params = iter(compiled.metadata.tensordesc_meta or []), []
    for value in arguments:
        if isinstance(value, Descriptor):
            params += _descriptor_parameters(value.array, next(layouts))
        else:
            params.append(value if isinstance(value, np.ndarray) else np.int32(value))
    unused_scratch = [np.int64(0), np.int64(0)]
    text = compiled.asm["ptx"]
    stats = ptx.launch(
        edit(text),
        compiled.metadata.name,
        grid=(grid[0] * compiled.metadata.num_ctas, *grid[1:]),
        block=(32 * compiled.metadata.num_warps, 1, 1),
        shared_bytes=compiled.metadata.shared,
        params=params + unused_scratch,
        # Triton relies on the ISA's promise that a use of a tcgen05.ld's result comes after the load.
        wait_before_use=False,
    )
    return stats, text
