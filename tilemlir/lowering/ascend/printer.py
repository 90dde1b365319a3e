"""The names and tensors of one Ascend C kernel, which the printers of its ops build on."""

from __future__ import annotations

from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.dialects.ascend.base import AtOp, SubBlockOp
from tilemlir.dialects.tile import element_type_of
from tilemlir.lowering.ascend.scalars import DeviceSyntax
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import SUM, Expr, infix


class KernelPrinter(CPrinter):
    def __init__(self) -> None:
        super().__init__(DeviceSyntax())
        self._places: dict[SSAValue, tuple[SSAValue, Expr]] = {}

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
            case _:
                super().statement(op)
