"""The calls inside a SIMD vector function, which is a `tile.parallel` of one point that has `ascend.simd`.

A register is a `vector` of 64 or 128 lanes, and a mask is one of i1. A function computes on one number of lanes, so an
element that is narrower than its lane lies in the lane's low bytes. Offsets count elements.

    scf.for %i = %c0 to %c64 step %c1 : i32 {
      %row = arith.muli %i, %c64 : i32
      %x = ascend.reg_load(%s, %row) : vector<64xf32>
      %m = ascend.reg_load(%max, %i) {broadcast} : vector<64xf32>
      %y = ascend.reg(%x, %m) {function = "Sub"} : vector<64xf32>
      ascend.reg_store(%s, %row, %y)
    }
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import VectorType, i1, i8, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, result_def, traits_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.ascend.base import BLOCK_BYTES, AscendOp
from tilemlir.dialects.tile import BufType, buf_type, constant_int, element_type_of, fields
from tilemlir.dialects.tile.decisions import Flag
from tilemlir.dialects.tile.plain import Ordered
from tilemlir.dialects.tile.traits import AllocatesResult, DeclaredEffects, InLaunch, KnownAttributes, enclosing_ops

SIMD = Flag("ascend.simd", "on a tile.parallel of one point: its body is a SIMD function")
REGISTER_BYTES = 256
WITH_FAST_FORM = ("Div", "Ln", "Sqrt")
"""In the mode FAST they are one instruction, which flushes subnormals. Otherwise they are routines of the vendor's."""

_FLOATS = ("f16", "f32")
_NUMBERS = (*_FLOATS, "i32")
_FP8 = ("f8E4M3FN", "f8E5M2")
_ANY = (*_NUMBERS, "bf16", "i16", "i8", *_FP8)
_LANES = {**dict.fromkeys(_ANY, (64, 128)), "f32": (64,), "i32": (64,), "i1": (64, 128, 256)}
_ROUNDING = ("RINT", "FLOOR", "CEIL", "ROUND", "TRUNC")
_RELATIONS = ("LT", "LE", "GT", "GE", "EQ")


class _Form(NamedTuple):
    letters: str
    """The operands and then the result: `r` is a register of one of `types`, `s` a scalar of that, and `m` a mask."""
    types: Collection[str]
    modes: Collection[str] = ("",)


_FORMS: Mapping[str, _Form] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Max", "Min"), _Form("rrr", _NUMBERS)),
    **dict.fromkeys(("Adds", "Muls", "Maxs", "Mins"), _Form("rsr", _NUMBERS)),
    **dict.fromkeys(("And", "Or"), _Form("rrr", ("i32", "i1"))),
    "Abs": _Form("rr", _FLOATS),
    "Exp": _Form("rr", _FLOATS, ("", "EXACT")),
    "Ln": _Form("rr", _FLOATS, ("", "FAST")),
    "Sqrt": _Form("rr", _FLOATS, ("", "EXACT", "FAST")),
    "ShiftLefts": _Form("rsr", ("i32",), ("UNSIGNED",)),  # a signed one would keep the sign bit
    "ShiftRights": _Form("rsr", ("i32",), ("", "UNSIGNED")),
    "Div": _Form("rrr", _FLOATS, ("", "EXACT", "FAST")),
    "ExpSub": _Form("rrr", ("f32",)),
    "Spread": _Form("rr", ("f32", "i32")),
    "Not": _Form("rr", ("i32", "i1")),
    "Truncate": _Form("rr", _FLOATS, _ROUNDING),
    "Compare": _Form("rrm", _NUMBERS, _RELATIONS),
    "Compares": _Form("rsm", _NUMBERS, _RELATIONS),
    "Select": _Form("rrmr", _ANY),
    "Duplicate": _Form("sr", _ANY),
    "Arange": _Form("sr", ("i32",)),
    "UpdateMask": _Form("sm", ("i32",)),
    "Reduce": _Form("rr", ("f32", "i32"), ("SUM", "MAX", "MIN")),
}
_CASTS: Mapping[tuple[str, str], Collection[str]] = {
    **dict.fromkeys((("i8", "i32"), ("i16", "f32"), ("f16", "f32"), ("bf16", "f32"), ("i32", "i16")), ("",)),
    **dict.fromkeys((("f32", "f16"), ("f32", "bf16"), ("i32", "f32")), _ROUNDING),
    **{(narrow, "f32"): ("",) for narrow in _FP8},
    **{("f32", narrow): ("RINT",) for narrow in _FP8},
    **dict.fromkeys(((source, "i32") for source in (*_FLOATS, "bf16")), _ROUNDING),
}


def lanes_of(register: SSAValue) -> int:
    assert isinstance(register.type, VectorType)
    return register.type.element_count()


def scalar_type(value: SSAValue) -> Attribute:
    """That of a scalar, or of a register's elements."""
    return value.type.element_type if isinstance(value.type, VectorType) else value.type


class RegisterOp(AscendOp):
    @property
    def registers(self) -> list[SSAValue]:
        """Those that must agree in their lanes."""
        return [value for value in (*self.operands, *self.results) if isinstance(value.type, VectorType)]

    def verify_(self) -> None:
        if not any(SIMD.is_on(parent) for parent in enclosing_ops(self)):
            raise VerifyException(f"{self.name} belongs in a tile.parallel that has {SIMD}")
        registers = self.registers
        for register in registers:
            lanes, element = lanes_of(register), str(scalar_type(register))
            if lanes not in _LANES.get(element, ()):
                raise VerifyException(f"a register has 64 or 128 lanes in 256 bytes, so it is no {register.type}")
            if lanes != lanes_of(registers[0]):
                raise VerifyException(f"{self.name} cannot mix {lanes_of(registers[0])} and {lanes} lanes")


@irdl_op_definition
class ComputeOp(RegisterOp):
    """`function` on all lanes. "Cast" converts, "Bits" reads a register as another type, and "Spread" copies lane 0.

    Like a load, it allocates its register: a loop may update that in place, so two equal ones must not be merged.
    """

    name = "ascend.reg"
    inputs = var_operand_def()
    result = result_def(VectorType)
    function = fields.text()
    mode = fields.text(optional=True)
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), AllocatesResult())

    def verify_(self) -> None:
        super().verify_()
        function, values = self.function, (*self.operands, *self.results)
        types = tuple(str(scalar_type(value)) for value in values)
        found = [(isinstance(value.type, VectorType), type) for value, type in zip(values, types, strict=True)]
        modes: Collection[str] | None = None
        if function in ("Cast", "Bits"):
            if len(values) == 2 and found[0][0] and "i1" not in types:
                modes = _CASTS.get((types[0], types[1])) if function == "Cast" else ("",)
        elif (form := _FORMS.get(function)) is None:
            raise VerifyException(f"{self.name} is one of {', '.join((*_FORMS, 'Cast', 'Bits'))}, not {function}")
        elif types[0] in form.types and found == [(it != "s", "i1" if it == "m" else types[0]) for it in form.letters]:
            modes = form.modes
        if modes is None:
            inputs = ", ".join(str(value.type) for value in self.operands)
            raise VerifyException(f"there is no {function} from ({inputs}) to {self.results[0].type}")
        if self.mode not in modes:
            choices = " or ".join(mode or "absent" for mode in modes)
            raise VerifyException(f"the mode of this {function} is {choices}, not {self.mode or 'absent'}")


class AccessOp(RegisterOp):
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())

    def require_access(
        self, register: SSAValue, offset: SSAValue | None, mask: SSAValue | None, seen_as: Attribute | None = None
    ) -> None:
        """`offset` is one that must lie on a block."""
        tile = self.operands[0]
        self.require_position("tile", "ub")
        if scalar_type(register) != (seen_as or element_type_of(tile)):
            raise VerifyException(f"{self.name} does not convert {element_type_of(tile)} and {scalar_type(register)}")
        if offset is not None and (start := (constant_int(offset) or 0) * buf_type(tile).element_bytes) % BLOCK_BYTES:
            raise VerifyException(f"{self.name} starts on {BLOCK_BYTES} bytes, not at byte {start}")
        if mask is not None and scalar_type(mask) != i1:
            raise VerifyException(f"a mask holds i1, not {scalar_type(mask)}")


@irdl_op_definition
class LoadRegisterOp(AccessOp):
    """Neighbouring elements, or with `broadcast` the same one for all lanes.

    With a mask, which has a lane for each element in 256 bytes, it reads only the 32-byte blocks that hold those lanes.
    """

    name = "ascend.reg_load"
    READS: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    mask = opt_operand_def(VectorType)
    result = result_def(VectorType)
    broadcast = fields.flag()
    traits = traits_def(AllocatesResult())

    @property
    def registers(self) -> list[SSAValue]:
        return [self.result]

    def verify_(self) -> None:
        super().verify_()
        self.require_access(self.result, None if self.broadcast else self.offset, self.mask)
        lanes = REGISTER_BYTES // buf_type(self.tile).element_bytes
        if self.mask and (self.broadcast or lanes_of(self.mask) != lanes):
            raise VerifyException(f"only a load that is no broadcast takes a mask, and this one's has {lanes} lanes")


@irdl_op_definition
class GatherRegisterOp(AccessOp):
    """Each lane has an offset of its own. Those outside the mask read nothing. An i8 is the low bits of an i32."""

    name = "ascend.reg_gather"
    READS: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offsets = operand_def(VectorType)
    mask = opt_operand_def(VectorType)
    result = result_def(VectorType)
    traits = traits_def(AllocatesResult())

    @property
    def widens(self) -> bool:
        return element_type_of(self.tile) == i8

    def verify_(self) -> None:
        super().verify_()
        self.require_access(self.result, None, self.mask, i32 if self.widens else None)
        if scalar_type(self.offsets) != i32 or (buf_type(self.tile).element_bytes == 1 and not self.widens):
            raise VerifyException(f"{self.name} takes offsets of i32, and no fp8")


@irdl_op_definition
class StoreRegisterOp(AccessOp):
    """The lanes in the mask, to neighbouring elements; or with `first`, only lane 0, to any element."""

    name = "ascend.reg_store"
    WRITES: ClassVar = ("tile",)
    tile = operand_def(BufType)
    offset = operand_def(i32)
    value = operand_def(VectorType)
    mask = opt_operand_def(VectorType)
    first = fields.flag()

    def verify_(self) -> None:
        super().verify_()
        self.require_access(self.value, None if self.first else self.offset, self.mask)
        if self.first and self.mask:
            raise VerifyException("a store of the first lane takes no mask")


@irdl_op_definition
class MemoryBarrierOp(RegisterOp):
    """The function's earlier loads and stores end before its later ones start. Otherwise only registers order them."""

    name = "ascend.reg_barrier"
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), Ordered())
