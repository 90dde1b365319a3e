"""The names and tensors of one Ascend C kernel, which the printers of its ops build on."""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.structure import ancestor_in, block_of
from tilemlir.dialects.ascend.base import AtOp, SubBlockOp
from tilemlir.dialects.tile import constant_int, element_type_of
from tilemlir.dialects.tile.sync import AdvanceOp, PositionOp
from tilemlir.lowering.ascend.emit.scalars import DeviceSyntax
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import SUM, Expr, call, infix
from tilemlir.targets.ascend import Chip

_SHORT = 48


class KernelPrinter(CPrinter):
    def __init__(self, chip: Chip) -> None:
        super().__init__(DeviceSyntax())
        self.chip = chip
        self._places: dict[SSAValue, tuple[SSAValue, Expr]] = {}
        self._floors: dict[SSAValue, tuple[Expr, Expr]] = {}

    def element_name(self, tensor: SSAValue) -> str:
        return self.syntax.type_name(element_type_of(tensor))

    def place(self, view: SSAValue, element_offset: Expr | None = None) -> tuple[Expr, Expr | None]:
        """The declared tensor that `view` is a part of, and an offset into that."""
        offset = None if element_offset is None or element_offset.text == "0" else element_offset
        while view in self._places:
            view, start = self._places[view]
            offset = start if offset is None else infix(start, "+", offset, SUM)
        return self[view], offset

    def tensor(
        self, view: SSAValue, element_offset: Expr | None = None, as_type: Attribute | str | None = None
    ) -> Expr:
        """`view[element_offset]`, counted in the view's own elements, and then reinterpreted if `as_type` is given."""
        whole, offset = self.place(view, element_offset)
        text = whole.text if offset is None else f"{whole}[{offset}]"
        name = as_type if as_type is None or isinstance(as_type, str) else self.syntax.type_name(as_type)
        return Expr(text if name in (None, self.element_name(view)) else f"{text}.ReinterpretCast<{name}>()")

    def statement(self, op: Operation) -> None:
        match op:
            case AtOp():
                self._places[op.result] = op.source, self[op.offset]
            case SubBlockOp():
                self.line(f"const int64_t {self.declare(op.result, 'sub_block')} = AscendC::GetSubBlockIdx();")
            case PositionOp() if _is_steady(op):
                ahead = op.ahead % op.slots
                self.values[op.result] = Expr(f"{self[op.ring]}.{f'ahead({ahead})' if ahead else 'slot'}")
            case arith.MinSIOp() if op.lhs in self._floors and op.result.type == IndexType():
                self.define(op.result, call("tl::clamp", *self._floors[op.lhs], self[op.rhs]))
            case _:
                super().statement(op)
                if isinstance(op, arith.MaxSIOp) and _is_clamped(op):
                    self._floors[op.result] = self[op.lhs], self[op.rhs]

    def define(self, value: SSAValue, expr: Expr, *, pure: bool = True) -> None:
        """A short offset reads better at each use than under a made-up name."""
        places = all(isinstance(use.operation, AtOp) for use in value.uses)
        if pure and places and value.name_hint is None and len(expr.text) <= _SHORT:
            self.values[value] = expr
        else:
            super().define(value, expr, pure=pure)


def _is_clamped(floor: arith.MaxSIOp) -> bool:
    """Whether this is the inner half of `min(max(n, low), high)`, with constants in that order."""
    ceiling = floor.result.get_user_of_unique_use()
    if not isinstance(ceiling, arith.MinSIOp) or floor.result.name_hint is not None:
        return False
    low, high = constant_int(floor.rhs), constant_int(ceiling.rhs)
    return low is not None and high is not None and low <= high


def _is_steady(position: PositionOp) -> bool:
    """Whether the ring stays where it is until everything that is computed from its slot has been used."""
    block, values, users = block_of(position), [position.result], set[Operation]()
    while values:
        for user in {use.operation for use in values.pop().uses} - users:
            users.add(user)
            values += user.results if isinstance(user, AtOp) or user.name.startswith("arith.") else ()
    pending, op = {ancestor_in(block, user) for user in users}, position.next_op
    while pending and op is not None:
        if any(isinstance(inner, AdvanceOp) and inner.ring is position.ring for inner in op.walk()):
            return False
        pending.discard(op)
        op = op.next_op
    return True
