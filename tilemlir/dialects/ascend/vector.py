"""The calls of the vector unit.

A call covers either `count` neighbouring elements, or `repeats` repeats of `mask` lanes each. In the second form every
tensor has a stride between the 32-byte blocks of a repeat and another between repeats, both counted in blocks:

    ascend.binary(%s, %s, %m) {function = "Sub", type = "f32", mask = 64, repeats = 32,
                               block_strides = array<i64: 1, 1, 0>, repeat_strides = array<i64: 16, 16, 1>,
                               trips = array<i64: 2>, steps = array<i64: 64, 64, 0>}

takes block `r` of %m from the 128 columns of row `r` of %s, in two calls. `trips` are the counts of loops around the
call and `steps` what each loop adds to each tensor's place; the calls of one op never depend on each other. A tensor
begins `starts` elements into its tile, plus its run-time `offsets` if the op has them, and is read as `type` whatever
the tile holds.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, i32
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, traits_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.ascend.base import BLOCK_BYTES, TENSOR, AscendOp
from tilemlir.dialects.tile import BufType, buf_type, fields
from tilemlir.dialects.tile.layout import as_layout
from tilemlir.dialects.tile.plain import Ordered
from tilemlir.dialects.tile.traits import DeclaredEffects, InLaunch, KnownAttributes

REPEAT_BYTES = 256
MOST_REPEATS = 255
TYPE_BYTES = {"i8": 1, "u8": 1, "i16": 2, "u16": 2, "f16": 2, "bf16": 2, "i32": 4, "u32": 4, "f32": 4, "i64": 8}

_FLOATS = ("f16", "f32")
_NUMBERS = (*_FLOATS, "i16", "i32")
_BITS = ("i16", "u16")
_INTEGERS = (*_BITS, "i32", "u32")
_MOVABLE = (*_FLOATS, "bf16", *_INTEGERS)
_ROUNDING = ("RINT", "FLOOR", "CEIL", "ROUND", "TRUNC")
_CASTS: Mapping[tuple[str, str], Collection[str]] = {
    **dict.fromkeys((("i8", "f16"), ("i16", "f32"), ("f16", "f32"), ("bf16", "f32"), ("i32", "i16")), ("NONE",)),
    **dict.fromkeys((("i16", "f16"), ("f16", "i8"), ("i32", "f32")), ("NONE", *_ROUNDING)),
    **dict.fromkeys((("f16", "i16"), ("f16", "i32"), ("bf16", "i32")), _ROUNDING),
    **dict.fromkeys((("f32", result) for result in ("i16", "bf16", "i32", "f32")), _ROUNDING),
    ("i32", "i64"): ("NONE",),
    ("f32", "f16"): ("NONE", "ODD", *_ROUNDING),
}


class VectorOp(AscendOp):
    """Subclasses declare their tensors in the order of the call, then any scalar. xDSL puts `offsets` last."""

    WRITES: ClassVar = ("dest",)
    FUNCTIONS: ClassVar[Mapping[str, Collection[str]]]
    """The calls that the op stands for, each with the types that it takes on dav-2201."""
    COUNTED: ClassVar = True
    REPEATED: ClassVar = True
    LONGEST_STRIDE: ClassVar = 255

    offsets = var_operand_def(IndexType)
    function = fields.text()
    type = fields.text()
    count = fields.integer(optional=True)
    mask = fields.integer(optional=True)
    repeats = fields.integer(range(1, MOST_REPEATS + 1), optional=True)
    block_strides = fields.integers(optional=True)
    repeat_strides = fields.integers(optional=True)
    starts = fields.integers(optional=True)
    trips = fields.integers(optional=True)
    steps = fields.integers(optional=True)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.WRITES, *self.READS)

    @property
    def tensors(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands[: len(self.roles)])

    def type_of(self, role: str) -> str:
        return self.type

    @property
    def width(self) -> int:
        """The lanes of a repeat."""
        return REPEAT_BYTES // max(TYPE_BYTES[self.type_of(role)] for role in self.roles)

    @property
    def repeat_count(self) -> int:
        """Of one call, in either form."""
        return self.repeats or -(-self.count // self.width)

    def verify_(self) -> None:
        self.require_core("vector")
        for role in self.roles:
            self.require_position(role, "ub")
        self._verify_types()
        self._verify_form()
        for position in range(len(self.roles)):
            self._verify_place(position)

    def _verify_types(self) -> None:
        function, type = self.function, self.type
        if function not in self.FUNCTIONS:
            raise VerifyException(f"{self.name} is one of {', '.join(self.FUNCTIONS)}, not {function}")
        if type not in self.FUNCTIONS[function]:
            raise VerifyException(f"{function} takes {', '.join(self.FUNCTIONS[function])}, not {type}")
        scalar = getattr(self, "scalar", None)
        if scalar is not None and str(scalar.type) != (wanted := self._scalar_type()):
            raise VerifyException(f"the scalar of this {function} is {wanted}, but {name_of(scalar)} is {scalar.type}")

    def _scalar_type(self) -> str:
        return self.type.replace("u", "i")

    def _verify_form(self) -> None:
        forms = ["'count'"] * self.COUNTED + ["'mask' and 'repeats'"] * self.REPEATED
        counted, repeated = "count" in self.attributes, {"mask", "repeats"} <= self.attributes.keys()
        if counted == repeated or not (self.COUNTED if counted else self.REPEATED):
            raise VerifyException(f"{self.name} takes {', or else '.join(forms)}")
        tensors = len(self.roles)
        lengths = {"steps": tensors * len(self.trips)}
        lengths |= {"starts": tensors} if "starts" in self.attributes else {}
        lengths |= dict.fromkeys(("block_strides", "repeat_strides"), tensors * repeated)
        for name, length in lengths.items():
            if (found := len(getattr(self, name))) != length:
                raise VerifyException(f"'{name}' needs {length} entries here, not {found}")
        if len(self.offsets) not in (0, tensors):
            raise VerifyException(f"{self.name} takes 0 or {tensors} offsets, not {len(self.offsets)}")
        if min(self.trips, default=1) < 1 or min(self.steps, default=0) < 0:
            raise VerifyException(f"the loops of {self.name} have at least 1 trip and step forwards")
        if counted:
            self.require_range("count", 1, 2**31 - 1)
            return
        self.require_range("mask", 1, self.width)
        for stride in (*self.block_strides, *self.repeat_strides):
            if not 0 <= stride <= self.LONGEST_STRIDE:
                raise VerifyException(f"a stride of {self.name} is from 0 to {self.LONGEST_STRIDE}, not {stride}")
        if self.block_strides[0] == 0:
            raise VerifyException("the destination's block stride cannot be 0")

    def _alignment(self, role: str) -> int:
        return BLOCK_BYTES

    def _reach(self, position: int) -> int:
        """How many bytes past its first one a call touches in a tensor."""
        size = TYPE_BYTES[self.type_of(self.roles[position])]
        if self.count:
            return self.count * size
        blocks, last = divmod(self.mask * size - 1, BLOCK_BYTES)
        blocks *= self.block_strides[position]
        return (blocks + (self.repeats - 1) * self.repeat_strides[position]) * BLOCK_BYTES + last + 1

    def _verify_place(self, position: int) -> None:
        role, tensor = self.roles[position], self.tensors[position]
        tile, alignment = buf_type(tensor), self._alignment(role)
        start = self.starts[position] * tile.element_bytes if self.starts else 0
        steps = [step * tile.element_bytes for step in self.steps[position :: len(self.roles)]]
        if misaligned := next((place for place in (start, *steps) if place % alignment), 0):
            raise VerifyException(f"the {role} of {self.name} starts on {alignment} bytes, not at byte {misaligned}")
        layout = as_layout(tile.layout)
        if layout is None or self.offsets:
            return
        end = start + sum((trips - 1) * step for trips, step in zip(self.trips, steps, strict=True))
        end, size = end + self._reach(position), layout.span * tile.element_bytes
        if start < 0 or end > size:
            raise VerifyException(f"{self.name} touches bytes {start} to {end} of {name_of(tensor)}, which has {size}")


WITH_EXACT_FORM = ("Exp", "Sqrt", "Div")
"""With the mode "EXACT", these keep the subnormals of f32, and Sqrt and Div round correctly."""


class ArithmeticOp(VectorOp):
    mode = fields.text(optional=True)

    def verify_(self) -> None:
        super().verify_()
        has_choice = self.function in WITH_EXACT_FORM and self.type == "f32"
        if "mode" in self.attributes and not (has_choice and self.mode == "EXACT"):
            raise VerifyException(f"the only mode of {self.name} is EXACT, for {', '.join(WITH_EXACT_FORM)} of f32")


@irdl_op_definition
class UnaryOp(ArithmeticOp):
    """`function` of each element."""

    name = "ascend.unary"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {**dict.fromkeys(("Exp", "Ln", "Sqrt", "Abs"), _FLOATS), "Not": _BITS}
    dest = operand_def(BufType)
    source = operand_def(BufType)


@irdl_op_definition
class BinaryOp(ArithmeticOp):
    """Max and Min give NaN if either operand is NaN."""

    name = "ascend.binary"
    READS: ClassVar = ("left", "right")
    FUNCTIONS: ClassVar = {
        **dict.fromkeys(("Add", "Sub", "Mul", "Max", "Min"), _NUMBERS),
        **{"Div": _FLOATS, "And": _BITS, "Or": _BITS},
    }
    dest = operand_def(BufType)
    left = operand_def(BufType)
    right = operand_def(BufType)


@irdl_op_definition
class BinaryScalarOp(VectorOp):
    """ShiftLeft keeps the sign bit of a signed type."""

    name = "ascend.binary_scalar"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {
        **dict.fromkeys(("Adds", "Muls", "Maxs", "Mins"), _NUMBERS),
        **dict.fromkeys(("ShiftLeft", "ShiftRight"), _INTEGERS),
    }
    dest = operand_def(BufType)
    source = operand_def(BufType)
    scalar = operand_def()

    def verify_(self) -> None:
        super().verify_()
        if self.function.startswith("Shift"):
            self.require_range("scalar", 0, 8 * TYPE_BYTES[self.type])


@irdl_op_definition
class CastOp(VectorOp):
    """From `source_type` to `type`, rounding by `mode`. An integer result saturates."""

    name = "ascend.cast"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {"Cast": tuple(TYPE_BYTES)}
    dest = operand_def(BufType)
    source = operand_def(BufType)
    source_type = fields.text()
    mode = fields.text()

    def type_of(self, role: str) -> str:
        return self.type if role == "dest" else self.source_type

    @property
    def rounds_by_default(self) -> bool:
        """NONE means to nearest even wherever the result may be inexact."""
        return self.mode == "NONE" and "RINT" in _CASTS[self.source_type, self.type]

    def _verify_types(self) -> None:
        super()._verify_types()
        source, result, mode = self.source_type, self.type, self.mode
        if (source, result) not in _CASTS:
            raise VerifyException(f"there is no Cast from {source} to {result}")
        if mode not in (modes := _CASTS[source, result]):
            raise VerifyException(f"a Cast from {source} to {result} rounds by {', '.join(modes)}, not {mode}")


@irdl_op_definition
class DuplicateOp(VectorOp):
    """Sets each element to a scalar."""

    name = "ascend.duplicate"
    FUNCTIONS: ClassVar = {"Duplicate": _MOVABLE}
    dest = operand_def(BufType)
    scalar = operand_def()


@irdl_op_definition
class CopyLanesOp(VectorOp):
    """Copies elements within UB."""

    name = "ascend.copy_lanes"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {"Copy": _MOVABLE}
    COUNTED: ClassVar = False
    LONGEST_STRIDE: ClassVar = 4095
    dest = operand_def(BufType)
    source = operand_def(BufType)


class BitsOp(VectorOp):
    """One of its tensors, `bits`, holds a bit for each element."""

    REPEATED: ClassVar = False

    def type_of(self, role: str) -> str:
        return "u8" if role == "bits" else self.type

    def _reach(self, position: int) -> int:
        return -(-self.count // 8) if self.roles[position] == "bits" else super()._reach(position)


class ComparisonOp(BitsOp):
    WRITES: ClassVar = ("bits",)
    mode = fields.text()

    def verify_(self) -> None:
        super().verify_()
        type, mode = self.type, self.mode
        if mode not in (modes := ("EQ",) if type == "i32" else ("LT", "GT", "EQ", "LE", "GE", "NE")):
            raise VerifyException(f"{type} is compared by {', '.join(modes)}, not {mode}")
        if (count := self.count) % self.width:
            raise VerifyException(f"a comparison takes whole repeats of {self.width} elements, not {count}")


@irdl_op_definition
class CompareOp(ComparisonOp):
    """One bit for each pair of elements, by `mode`."""

    name = "ascend.compare"
    READS: ClassVar = ("left", "right")
    FUNCTIONS: ClassVar = {"Compare": (*_FLOATS, "i32")}
    bits = operand_def(BufType)
    left = operand_def(BufType)
    right = operand_def(BufType)


@irdl_op_definition
class CompareScalarOp(ComparisonOp):
    """One bit for each element against a scalar, by `mode`."""

    name = "ascend.compare_scalar"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {"Compares": (*_FLOATS, "i32")}
    bits = operand_def(BufType)
    source = operand_def(BufType)
    scalar = operand_def()


@irdl_op_definition
class SelectOp(BitsOp):
    """`chosen` where the bit is set, else `otherwise`."""

    name = "ascend.select"
    READS: ClassVar = ("bits", "chosen", "otherwise")
    FUNCTIONS: ClassVar = {"Select": _FLOATS}
    dest = operand_def(BufType)
    bits = operand_def(BufType)
    chosen = operand_def(BufType)
    otherwise = operand_def(BufType)


@irdl_op_definition
class SelectScalarOp(BitsOp):
    """`chosen` where the bit is set, else the scalar."""

    name = "ascend.select_scalar"
    READS: ClassVar = ("bits", "chosen")
    FUNCTIONS: ClassVar = {"Select": _FLOATS}
    dest = operand_def(BufType)
    bits = operand_def(BufType)
    chosen = operand_def(BufType)
    scalar = operand_def()


@irdl_op_definition
class BroadcastBlocksOp(VectorOp):
    """Fills a block with each of `count` elements."""

    name = "ascend.broadcast_blocks"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {"Brcb": _MOVABLE}
    REPEATED: ClassVar = False
    dest = operand_def(BufType)
    source = operand_def(BufType)

    @property
    def repeat_count(self) -> int:
        return self.count // 8

    def verify_(self) -> None:
        super().verify_()
        if (count := self.count) % 8 or count > 8 * MOST_REPEATS:
            raise VerifyException(f"Brcb takes 1 to {MOST_REPEATS} repeats of 8 elements, not {count} elements")

    def _reach(self, position: int) -> int:
        return super()._reach(position) if position else self.count * BLOCK_BYTES


@irdl_op_definition
class GatherOp(VectorOp):
    """Element `i` comes from `scalar + addresses[i]` bytes into the source."""

    name = "ascend.gather"
    READS: ClassVar = ("source", "addresses")
    FUNCTIONS: ClassVar = {"Gather": _MOVABLE}
    REPEATED: ClassVar = False
    dest = operand_def(BufType)
    source = operand_def(BufType)
    addresses = operand_def(BufType)
    scalar = operand_def(i32)

    def type_of(self, role: str) -> str:
        return "u32" if role == "addresses" else self.type

    def _scalar_type(self) -> str:
        return "i32"

    def _reach(self, position: int) -> int:
        return 0 if self.roles[position] == "source" else super()._reach(position)


class ReductionOp(VectorOp):
    READS: ClassVar = ("source",)
    COUNTED: ClassVar = False
    LONGEST_STRIDE: ClassVar = 65535
    RESULTS: ClassVar[int]
    """Those of a whole repeat. The destination starts on that many, and its repeat stride counts in that unit."""
    mode = fields.text()

    def verify_(self) -> None:
        super().verify_()
        if self.mode not in ("SUM", "MAX", "MIN"):
            raise VerifyException(f"the mode of {self.name} is SUM, MAX or MIN, not {self.mode}")

    def _alignment(self, role: str) -> int:
        return TYPE_BYTES[self.type] * self.RESULTS if role == "dest" else BLOCK_BYTES

    def _reach(self, position: int) -> int:
        if position:
            return super()._reach(position)
        earlier = (self.repeats - 1) * self.repeat_strides[0] * self.RESULTS
        return (earlier + -(-self.mask * self.RESULTS // self.width)) * TYPE_BYTES[self.type]


@irdl_op_definition
class ReduceRepeatOp(ReductionOp):
    """One result for each repeat, by `mode`. The destination's repeat stride counts results. NaN spreads."""

    name = "ascend.reduce_repeat"
    FUNCTIONS: ClassVar = {"ReduceRepeat": _FLOATS}
    RESULTS: ClassVar = 1
    dest = operand_def(BufType)
    source = operand_def(BufType)


@irdl_op_definition
class ReduceBlocksOp(ReductionOp):
    """One result for each block, by `mode`. NaN spreads. On dav-3510 a block outside the mask gets a result too."""

    name = "ascend.reduce_blocks"
    FUNCTIONS: ClassVar = {"ReduceDataBlock": ("f32",)}
    RESULTS: ClassVar = 8
    dest = operand_def(BufType)
    source = operand_def(BufType)


@irdl_op_definition
class RampOp(VectorOp):
    """0, 1, 2, ... in at least a whole repeat. The vendor's CreateVecIndex needs a TPipe, so a helper stands in."""

    name = "ascend.ramp"
    FUNCTIONS: ClassVar = {"ramp": ("f32", "i32")}
    REPEATED: ClassVar = False
    dest = operand_def(BufType)

    @property
    def holds_barrier(self) -> bool:
        return self.count > 1

    def _reach(self, position: int) -> int:
        return max(super()._reach(position), REPEAT_BYTES)


@irdl_op_definition
class MeetOp(AscendOp):
    """Holds each of a block's two vector cores back until both have finished their earlier accesses to a tensor.

    It counts as a store to the tensor, so the flags within each core order those accesses before it.
    """

    name = "ascend.meet"
    READS: ClassVar = ("tensor",)
    WRITES: ClassVar = ("tensor",)
    tensor = operand_def(TENSOR)
    flag = fields.integer(range(11))
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())

    def verify_(self) -> None:
        self.require_core("vector")
