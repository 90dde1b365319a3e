"""Prints IR with each value under the name that the source gave it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO

from xdsl.dialects.scf import WhileOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.printer import Printer

from tilemlir.dialects.operand_lists import SEGMENT_SIZES, places_taken, takes_mixed_list
from tilemlir.dialects.value_names import spell_name


class _NamingPrinter(Printer):
    """Renames a value only while another of that name is in scope. xDSL's printer numbers every repeat."""

    def __init__(self, stream: StringIO, generic: bool, locations: bool) -> None:
        super().__init__(stream, print_generic_format=generic, print_debuginfo=locations)
        self._chosen: dict[SSAValue, str] = {}
        self._in_scope: dict[str, tuple[str, int]] = {}
        """Each name, with the one that was asked for and the suffix that was its latest until then."""
        self._latest: dict[str, int] = {}

    @contextmanager
    def _name_scope(self) -> Iterator[None]:
        outer_count = len(self._in_scope)
        yield
        while len(self._in_scope) > outer_count:
            _, (wanted, suffix) = self._in_scope.popitem()
            self._latest[wanted] = suffix

    def _choose_name(self, value: SSAValue) -> None:
        if not value.name_hint or value in self._chosen:
            return
        name = wanted = spell_name(value.name_hint)
        suffix = latest = self._latest.get(wanted, 0)
        while name in self._in_scope:
            name = f"{wanted}_{(suffix := suffix + 1)}"
        self._in_scope[name], self._latest[wanted] = (wanted, latest), suffix
        self._chosen[value] = name

    def print_ssa_value(self, value: SSAValue) -> str:
        self._choose_name(value)
        if (name := self._chosen.get(value)) is None:
            return super().print_ssa_value(value)
        self.print_string(f"%{name}")
        return name

    def print_op(self, op: Operation) -> None:
        for result in op.results:
            self._choose_name(result)
        with self._name_scope():
            super().print_op(op)

    def print_operation_type(self, op: Operation) -> None:
        """xDSL puts a location after the type, which in the custom form of `scf.while` comes before the regions."""
        if isinstance(op, WhileOp) and not self.print_generic_format:
            self.print_function_type(op.operand_types, op.result_types)
        else:
            super().print_operation_type(op)

    def print_op_with_default_format(self, op: Operation) -> None:
        if not takes_mixed_list(type(op)):
            super().print_op_with_default_format(op)
            return
        attributes, op.attributes = op.attributes, {**op.attributes, SEGMENT_SIZES: places_taken(op)}
        try:
            super().print_op_with_default_format(op)
        finally:
            op.attributes = attributes

    def print_region(
        self,
        region: Region,
        print_entry_block_args: bool = True,
        print_empty_block: bool = True,
        print_block_terminators: bool = True,
    ) -> None:
        with self._name_scope():
            super().print_region(region, print_entry_block_args, print_empty_block, print_block_terminators)


def print_module(module: Operation, generic: bool = False, *, locations: bool = False) -> str:
    """The text of `module`, ending in a newline. The generic form is what upstream MLIR reads."""
    stream = StringIO()
    _NamingPrinter(stream, generic, locations).print_op(module)
    return stream.getvalue() + "\n"
