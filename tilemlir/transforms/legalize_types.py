"""Leaves only signed integers and floats in tiles and memrefs.

A uiN becomes an iN with the same bits, and an i1 an i8 of 0 or 1. An op whose result would change is first spelt out:

    tile.copy %x to %y : !tile.buf<64xui8, shared>, !tile.buf<64xf32, shared>

becomes

    tile.parallel (%i) in (64) {
      %v = tile.load %x[%i] : !tile.buf<64xi8, shared>
      %w = arith.uitofp %v : i8 to f32
      tile.store %w, %y[%i] : !tile.buf<64xf32, shared>
    }
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, MemRefType, ModuleOp, i1, i8, i32, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.analysis.copies import is_zero_bits
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import (
    BufType,
    CopyOp,
    FillOp,
    LaunchOp,
    LoadOp,
    StoreOp,
    constant_int,
    element_type_of,
    shape_of,
)
from tilemlir.dialects.tile.compute import KindedOp
from tilemlir.dialects.tile.elements import ElementType, TypeClass, accumulator_type, scalar_type
from tilemlir.dialects.tile.folds import CombinerOp
from tilemlir.dialects.tile.signatures import ELEMENT, given_type
from tilemlir.dialects.tile.traits import TileAccess, enclosing_ops, ops_of, terminator
from tilemlir.ir.builder import Builder, named
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import clean, erase
from tilemlir.transforms.conversions import convert_as_copy
from tilemlir.transforms.copies import pad_afterwards
from tilemlir.transforms.views import derived_name

_SIGNED_DIVISIONS = (arith.DivSIOp, arith.RemSIOp, arith.FloorDivSIOp, arith.CeilDivSIOp)


class LegalizeTypes(LaunchPass):
    """Turns unsigned and i1 elements into signless integers, and makes signed division wrap."""

    name = "tile-legalize-types"

    def run_on(self, module: ModuleOp, chosen: Sequence[LaunchOp]) -> None:
        for function in ops_of(module, FuncOp):
            for division in ops_of(function, *_SIGNED_DIVISIONS):
                _guard_division(division)
            if any(_stored_type(value.type) != value.type for value in _values(function)):
                _legalize(function)
                clean(function)


def _guard_division(op: Operation) -> None:
    """MIN / -1 is undefined in C++, and MIN / 1 gives what it wraps to. Narrower integers divide in 32 bits."""
    dividend, divisor = op.operands
    if dividend.type not in (i32, i64) or constant_int(divisor) not in (None, -1):
        return
    lowest, _ = ElementType.of(dividend.type).limits
    if launch := next((parent for parent in enclosing_ops(op) if isinstance(parent, LaunchOp)), None):
        ranges = Ranges(launch)
        if ranges[dividend].low > lowest or ranges[divisor].low >= 0:
            return
    b = Builder.before(op)
    overflows = b.wrap(dividend).eq(lowest) & b.wrap(divisor).eq(-1)
    op.operands[1] = b.select(overflows, b.constant(1, divisor.type), divisor)


def _values(function: FuncOp) -> list[SSAValue]:
    arguments = [argument for block in function.body.blocks for argument in block.args]
    return [*arguments, *(result for op in function.walk() for result in op.results)]


def _stored(element: Attribute) -> Attribute:
    return i8 if element == i1 else scalar_type(element)


def _stored_type(type: Attribute) -> Attribute:
    if isinstance(type, BufType) and (element := _stored(type.element_type)) != type.element_type:
        return BufType(type.shape, element, type.scope, type.layout)
    if isinstance(type, MemRefType) and (element := _stored(type.element_type)) != type.element_type:
        return MemRefType(element, type.shape, type.layout, type.memory_space)
    return type


def _legalize(function: FuncOp) -> None:
    for copy in ops_of(function, CopyOp):
        if _depends_on_class(element_type_of(copy.source), element_type_of(copy.dest)):
            _spell_out_copy(copy)
    for fold in ops_of(function, KindedOp):
        _make_signed(fold)
    for op in ops_of(function, TileAccess):
        op.keep_signs()
        _hold_bools_in_bytes(op)
    attributes = [dict(each.data) for each in function.arg_attrs or ()] or [{} for _ in function.args]
    for argument in (each for each in function.args if _stored_type(each.type) != each.type):
        attributes[argument.index][ELEMENT] = given_type(argument)
    if any(attributes):
        function.arg_attrs = ArrayAttr(map(DictionaryAttr, attributes))
    for value in _values(function):
        if (stored := _stored_type(value.type)) != value.type:
            named(Rewriter.replace_value_with_new_type(value, stored), value.name_hint)
    function.update_function_type()  # type: ignore[no-untyped-call]


def _depends_on_class(source: Attribute, dest: Attribute) -> bool:
    """Whether a copy between the stored types would give other bits."""
    before, after = ElementType.of(source), ElementType.of(dest)
    if dest == i1:
        return source != i1
    if before.type_class is TypeClass.UNSIGNED:
        return after.is_float or after.bits > before.bits
    return before.is_float and after.is_unsigned


def _new_like(b: Builder, tile: SSAValue, element: Attribute) -> SSAValue:
    return b.alloc(BufType(shape_of(tile), element, "fragment"), derived_name(tile, str(element)))


def _map(b: Builder, source: SSAValue, dest: SSAValue, change: Callable[[SSAValue], SSAValue]) -> None:
    with b.parallel(shape_of(dest)) as point:
        b.add(StoreOp(change(b.result(LoadOp(source, point))), dest, point))


def _spell_out_copy(copy: CopyOp) -> None:
    """A memref or another block's tile is still copied, to or from a new tile of its own element type."""
    source, dest = copy.source, copy.dest
    before, after = element_type_of(source), element_type_of(dest)
    b, behind = Builder.before(copy), Builder.after(copy)
    if copy.is_load or copy.peer == "source":
        held = _new_like(b, dest, before)
        _map(behind, held, dest, lambda value: convert_as_copy(behind, value, before, after))
        if copy.pad is not None and not is_zero_bits(copy.pad):
            pad_afterwards(behind, copy)
        copy.operands[1], copy.pad = held, None
    elif copy.is_store or copy.peer == "dest":
        copy.operands[0] = _new_like(b, source, after)
        _map(b, source, copy.source, lambda value: convert_as_copy(b, value, before, after))
    else:
        _map(b, source, dest, lambda value: convert_as_copy(b, value, before, after))
        erase(copy)


def _make_signed(op: KindedOp) -> None:
    """Flipping the top bit takes 2^(N-1) from a uiN and leaves an iN. The result gets that back, for each term."""
    source, dest = op.source, op.dest
    before, after = ElementType.of(element_type_of(source)), element_type_of(dest)
    wide = ElementType.of(accumulator_type(before.type, after))
    shifted = before.type_class is TypeClass.UNSIGNED and (op.kind != "add" or before.bits < wide.bits)
    if not shifted and after != i1:
        return
    b, behind, half = Builder.before(op), Builder.after(op), 2 ** (before.bits - 1)
    if shifted:
        op.operands[0] = _new_like(b, source, before.scalar)
        _map(b, source, op.source, lambda value: b.pure(arith.XOrIOp(value, b.constant(-half, value.type))))
    op.operands[1] = _new_like(b, dest, wide.scalar)
    with behind.parallel(shape_of(dest)) as point:
        total = behind.result(LoadOp(op.dest, point))
        if shifted:
            terms = _terms(behind, op, point, wide.scalar)
            taken = behind.pure(arith.MuliOp(terms, behind.constant(half, wide.scalar)))
            total = behind.pure(arith.AddiOp(total, taken))
        behind.add(StoreOp(convert_as_copy(behind, total, wide.type, after), dest, point))


def _terms(b: Builder, op: KindedOp, point: Sequence[SSAValue], type: Attribute) -> SSAValue:
    """How many elements are summed in one of the result."""
    length = shape_of(op.source)[op.axis]
    if op.kind != "add" or not op.KEEPS_AXIS:
        return b.constant(length if op.kind == "add" else 1, type)
    position = b.wrap(point[op.axis])
    return (length - position if op.reverse else position + 1).to(type).value


def _hold_bools_in_bytes(op: Operation) -> None:
    match op:
        case LoadOp() if op.result.type == i1:
            _read_from_byte(op.result, Builder.after(op))
        case StoreOp() | FillOp() if op.value.type == i1:
            op.operands[0] = _as_byte(op.value, Builder.before(op))
        case CopyOp(pad=IntegerAttr() as pad) if pad.type == i1:
            op.pad = IntegerAttr(int(pad.value.data != 0), i8)
        case CombinerOp():
            block, end = op.body.block, terminator(op.body.block)
            for argument in [argument for argument in block.args if argument.type == i1]:
                _read_from_byte(argument, Builder.before(block.first_op or end))
            b = Builder.before(end)
            end.operands = [_as_byte(value, b) if value.type == i1 else value for value in end.operands]


def _as_byte(truth: SSAValue, b: Builder) -> SSAValue:
    known = constant_int(truth)
    return b.pure(arith.ExtUIOp(truth, i8)) if known is None else b.constant(int(known != 0), i8)


def _read_from_byte(value: SSAValue, b: Builder) -> None:
    """Makes `value` an i8. Its users get whether that is not 0."""
    byte = named(Rewriter.replace_value_with_new_type(value, i8), value.name_hint)
    test = b.add(arith.CmpiOp(byte, b.constant(0, i8), "ne"))
    byte.replace_uses_with_if(test.result, lambda use: use.operation is not test)
