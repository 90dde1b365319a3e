"""An op that hands the interpreter's values to Python. It is in no dialect, so no text or pass meets it."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import Data
from xdsl.irdl import attr_def, irdl_attr_definition, irdl_op_definition, var_operand_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from tilemlir.dialects.tile.effects import EffectOp


@irdl_attr_definition
class Listener(Data[Callable[..., None]]):
    name = "tile.listener"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Callable[..., None]:
        parser.raise_error("a listener has no text")

    def print_parameter(self, printer: Printer) -> None:
        pass


@irdl_op_definition
class InspectOp(EffectOp):
    """Its listener gets each scalar as an array along the points, and each tile or memref whole.

    Elements that nothing has written are masked, and are no mistake here.
    """

    name = "tile.inspect"
    values = var_operand_def()
    listener = attr_def(Listener)
