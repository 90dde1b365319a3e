"""What a thread computes alone or with its warp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr, bf16, f16, f32, f64, i1, i8, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import AttrSetConstraint, irdl_op_definition, operand_def, opt_operand_def, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.nvgpu_ext.base import OFFSET, AccessOp, OrderedOp, PureOp, check_result
from tilemlir.dialects.tile import BufType, element_type_of, fields
from tilemlir.dialects.tile.compute import REDUCTIONS
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.folds import CombinerOp

FP8_TYPES = (f8E4M3FN, f8E5M2)
_SHUFFLED = AttrSetConstraint[Attribute](frozenset((f32, i32, f64, i64)))


@irdl_op_definition
class ThreadIdOp(PureOp):
    """The thread's number in its block."""

    name = "nvgpu_ext.thread_id"
    result = result_def(i32)


@irdl_op_definition
class WarpIdOp(OrderedOp):
    """The warp's number, in a form that ptxas knows to be the same in all its lanes."""

    name = "nvgpu_ext.warp_id"
    result = result_def(i32)


@irdl_op_definition
class ElectOp(OrderedOp):
    """True in one lane of the warp."""

    name = "nvgpu_ext.elect"
    result = result_def(i1)


@irdl_op_definition
class ShuffleOp(OrderedOp):
    """The value of the lane whose number differs from this one's by the bits of `mask`."""

    name = "nvgpu_ext.shuffle"
    value = operand_def(_SHUFFLED)
    mask = fields.integer(range(1, 32))
    result = result_def(_SHUFFLED)

    def verify_(self) -> None:
        super().verify_()
        check_result(self, self.value.type)


@irdl_op_definition
class SwizzleOp(PureOp):
    """Moves a swizzled byte offset by a step that shares no bit with it within the pattern. From 0, it swizzles."""

    name = "nvgpu_ext.swizzle"
    swizzled = operand_def(i32)
    step = operand_def(i32)
    width = fields.integer((32, 64, 128))
    result = result_def(i32)


@irdl_op_definition
class KeepOp(OrderedOp):
    """The same value, which the C++ compiler can then neither see into nor compute again."""

    name = "nvgpu_ext.keep"
    value = operand_def(OFFSET)
    result = result_def(OFFSET)

    def verify_(self) -> None:
        check_result(self, self.value.type)


@irdl_op_definition
class SaturateOp(PureOp):
    """Converts an f32 to an integer or to fp8 as a copy does: to nearest even, and saturating."""

    name = "nvgpu_ext.saturate"
    value = operand_def(f32)
    result = result_def()

    def verify_(self) -> None:
        if self.result.type not in (i8, i32, *FP8_TYPES):
            raise VerifyException(f"{self.name} gives i8, i32 or fp8, not {self.result.type}")


@irdl_op_definition
class PairedOp(PureOp):
    """Two operations in one instruction. Each argument is two operands: its low half, then its high one.

    `saturate` converts as a copy does, `round` as `arith.truncf` and `truncate` as `arith.fptosi`.
    `widen` takes fp8 to f16.
    """

    name = "nvgpu_ext.paired"
    FORMS: ClassVar[dict[str, tuple[int, Sequence[tuple[Attribute, Attribute]]]]] = {
        **dict.fromkeys(("add", "sub", "mul"), (2, [(f32, f32), (f16, f16), (bf16, bf16)])),
        **dict.fromkeys(("max", "min"), (2, [(f16, f16), (bf16, bf16)])),
        "fma": (3, [(f32, f32)]),
        "saturate": (1, [(f32, type) for type in (i8, *FP8_TYPES)]),
        "round": (1, [(f32, type) for type in FP8_TYPES]),
        "truncate": (1, [(f32, i8)]),
        "widen": (1, [(type, f16) for type in FP8_TYPES]),
    }
    """For each kind: its arguments, and the types that it goes from and to."""
    halves = var_operand_def()
    kind = fields.text(tuple(FORMS))
    low = result_def()
    high = result_def()

    def __init__(self, *halves: SSAValue, kind: str, type: Attribute | None = None) -> None:
        types = [type or halves[0].type] * 2
        Operation.__init__(self, operands=halves, result_types=types, attributes={"kind": StringAttr(kind)})

    def verify_(self) -> None:
        arguments, forms = self.FORMS[self.kind]
        if len(self.halves) != 2 * arguments:
            raise VerifyException(f"a paired {self.kind} takes {2 * arguments} operands, not {len(self.halves)}")
        found = {(half.type, result.type) for half in self.halves for result in self.results}
        if len(found) > 1 or found.isdisjoint(forms):
            wanted, given = (sorted(f"{before} to {after}" for before, after in each) for each in (forms, found))
            raise VerifyException(f"a paired {self.kind} goes from {' or '.join(wanted)}, not {' and '.join(given)}")


@irdl_op_definition
class WritePairOp(AccessOp):
    """Writes two 8-bit elements of a fragment at once, from an even `element` on."""

    name = "nvgpu_ext.write_pair"
    WRITES: ClassVar = ("fragment",)
    FRAGMENTS: ClassVar = ("fragment",)
    low = operand_def()
    high = operand_def()
    fragment = operand_def(BufType)
    element = operand_def(i32)

    def verify_(self) -> None:
        super().verify_()
        held = element_type_of(self.fragment)
        if {self.low.type, self.high.type} != {held} or held not in (i8, *FP8_TYPES):
            raise VerifyException(f"{self.name} takes two elements of its fragment's type, which has 8 bits")


@irdl_op_definition
class SpliceOp(PureOp):
    """Two f16 or bf16 whose bits are `(prmt(first, second, selector) & mask) ^ flips`."""

    name = "nvgpu_ext.splice"
    first = operand_def(i32)
    second = operand_def(i32)
    selector = operand_def(i32)
    mask = fields.integer(range(2**32))
    flips = fields.integer(range(2**32))
    low = result_def()
    high = result_def()

    def __init__(self, *operands: SSAValue, type: Attribute, mask: int, flips: int) -> None:
        Operation.__init__(self, operands=operands, result_types=[type, type])
        self.mask, self.flips = mask, flips

    def verify_(self) -> None:
        if self.result_types not in ((f16, f16), (bf16, bf16)):
            raise VerifyException(f"{self.name} gives two f16 or two bf16, not {self.low.type} and {self.high.type}")


@irdl_op_definition
class AnyLaneOp(OrderedOp):
    """Whether the condition holds in any lane of the warp."""

    name = "nvgpu_ext.any_lane"
    condition = operand_def(i1)
    result = result_def(i1)


@irdl_op_definition
class WarpReduceOp(AccessOp):
    """Reduces a fragment along `axis` as far as each warp can alone. `dest` has a last dimension for the warps."""

    name = "nvgpu_ext.warp_reduce"
    READS: ClassVar = ("source",)
    WRITES: ClassVar = ("dest",)
    FRAGMENTS: ClassVar = ("source", "dest")
    source = operand_def(BufType)
    dest = operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()


@irdl_op_definition
class WarpMultiReduceOp(CombinerOp):
    """The same for `tile.multi_reduce`, with its syntax."""

    name = "nvgpu_ext.warp_multi_reduce"


@irdl_op_definition
class WarpScanOp(AccessOp):
    """Scans each run of a fragment's `axis` that lies within one warp. `totals` gets an element for each run."""

    name = "nvgpu_ext.warp_scan"
    READS: ClassVar = ("source",)
    FRAGMENTS: ClassVar = ("source", "dest")
    source = operand_def(BufType)
    dest = operand_def(BufType)
    totals = opt_operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()
    reverse = fields.flag()

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[1:])


@irdl_op_definition
class CarryOp(AccessOp):
    """Finishes a `warp_scan`: combines each run of `dest` with the `totals` of the runs before it."""

    name = "nvgpu_ext.carry"
    READS: ClassVar = ("totals", "dest")
    WRITES: ClassVar = ("dest",)
    SHARED: ClassVar = ("totals",)
    FRAGMENTS: ClassVar = ("dest",)
    totals = operand_def(BufType)
    dest = operand_def(BufType)
    kind = fields.text(REDUCTIONS)
    axis = fields.integer()
    reverse = fields.flag()


FOLD_OPS = (WarpReduceOp, WarpMultiReduceOp, WarpScanOp, CarryOp)
"""The steps of reductions and scans, which `tile-lower-to-nvgpu` expands."""
