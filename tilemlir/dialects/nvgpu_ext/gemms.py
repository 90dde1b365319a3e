"""The tensor cores of Ampere and Hopper."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i32, i64
from xdsl.ir import Attribute
from xdsl.irdl import eq, irdl_op_definition, operand_def, result_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.nvgpu_ext.base import AccessOp, NvgpuOp, OrderedOp, PureOp
from tilemlir.dialects.tile import BufType, buf_type, element_type_of, fields
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2

GEMM_OPERAND_TYPES: dict[Attribute, str] = {
    f16: "f16",
    bf16: "bf16",
    f32: "tf32",
    i8: "s8",
    f8E4M3FN: "e4m3",
    f8E5M2: "e5m2",
}


def check_gemm_operands(op: NvgpuOp) -> None:
    a, b, c = (getattr(op, name) for name in "abc")
    element, wide = element_type_of(a), element_type_of(c)
    if element != element_type_of(b) and {element, element_type_of(b)} != {f8E4M3FN, f8E5M2}:
        raise VerifyException(f"the operands of {op.name} must agree, but hold {element} and {element_type_of(b)}")
    if element not in GEMM_OPERAND_TYPES or wide != (i32 if element == i8 else f32):
        raise VerifyException(
            f"{op.name} multiplies f16, bf16 or f32 into f32, or i8 into i32; not {element} into {wide}"
        )


@irdl_op_definition
class MmaOp(AccessOp):
    """mma.sync on a 16x8 accumulator, with 32 bytes of K."""

    name = "nvgpu_ext.mma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    FRAGMENTS: ClassVar = ("c", "a", "b")
    c = operand_def(BufType)
    c_element = operand_def(i32)
    a = operand_def(BufType)
    a_element = operand_def(i32)
    b = operand_def(BufType)
    b_element = operand_def(i32)

    def verify_(self) -> None:
        super().verify_()
        check_gemm_operands(self)


@irdl_op_definition
class DescriptorOp(PureOp):
    """A matrix descriptor for wgmma, or with `version` 1 for tcgen05. Adding n to it moves its start by 16*n bytes."""

    name = "nvgpu_ext.descriptor"
    SHARED: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    leading = fields.integer(range(0, 2**18, 16))
    stride = fields.integer(range(0, 2**18, 16))
    swizzle = fields.integer((0, 32, 64, 128))
    version = fields.integer((0, 1), optional=True)
    result = result_def(i64)


@irdl_op_definition
class WgmmaOp(OrderedOp):
    """A 64 by `n` gemm with 32 bytes of K. `a_at` is a descriptor, or an element if `a` is a fragment."""

    name = "nvgpu_ext.wgmma"
    READS: ClassVar = ("c", "a", "b")
    WRITES: ClassVar = ("c",)
    SHARED: ClassVar = ("b",)
    FRAGMENTS: ClassVar = ("c",)
    c = operand_def(BufType)
    c_element = operand_def(i32)
    a = operand_def(BufType)
    a_at = operand_def(eq(i32) | eq(i64))
    b = operand_def(BufType)
    b_at = operand_def(i64)
    accumulate = operand_def(i1)
    n = fields.integer(range(8, 257, 8))
    a_mn_major = fields.flag()
    b_mn_major = fields.flag()

    def verify_(self) -> None:
        super().verify_()
        check_gemm_operands(self)
        held = buf_type(self.a).scope == "fragment"
        if self.a_at.type != (i32 if held else i64) or (held and self.a_mn_major):
            raise VerifyException("A is a fragment with an i32 element and K-major, or shared with an i64 descriptor")
        if element_type_of(self.b) == i8 and self.n > 24 and self.n % 16:
            raise VerifyException(f"for i8, an 'n' above 24 is a multiple of 16, not {self.n}")
        if (self.a_mn_major or self.b_mn_major) and element_type_of(self.b) not in (f16, bf16):
            raise VerifyException(f"only f16 and bf16 can be MN-major, not {element_type_of(self.b)}")


@irdl_op_definition
class WgmmaFenceOp(OrderedOp):
    """Orders earlier accesses to registers before the wgmmas that follow."""

    name = "nvgpu_ext.wgmma_fence"


@irdl_op_definition
class PinOp(OrderedOp):
    """No instruction: it keeps the C++ compiler from moving uses of a fragment across a wgmma's fence or wait."""

    name = "nvgpu_ext.pin"
    READS: ClassVar = ("fragment",)
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    fragment = operand_def(BufType)
