"""Text to IR. Every op gets its file, line and column, and every failure is a located `CompileError`."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import FileLineColLoc, LocationAttr, ModuleOp, UnknownLoc
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.parser import Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Span, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from tilemlir.diagnostics import CompileError, SourceFile
from tilemlir.dialects import make_context
from tilemlir.dialects.operand_lists import SEGMENT_SIZES, takes_mixed_list
from tilemlir.dialects.upstream_syntax import STAND_INS
from tilemlir.dialects.value_names import named, read_name
from tilemlir.ir.printing import print_module
from tilemlir.ir.reading import check_size, read_source, read_stream
from tilemlir.ir.verification import verify

__all__ = ["parse_module", "print_module", "read_source", "read_stream", "verify"]

MAX_NESTING = 48
_MAX_LITERAL_DIGITS = 400
_HUGE_INTEGER_TYPE = re.compile(r"[su]?i[0-9]{5,}")

_LOCATION_ALIAS = re.compile(r"^(#[\w$.-]+) *= *(?=loc\()", re.MULTILINE)
# What xDSL raises, without a position, for text that it did not foresee.
_UNLOCATED_ERRORS = (
    DiagnosticException,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
    struct.error,
)

_Type = TypeVar("_Type", bound=Attribute)


def parse_module(
    text: str, filename: str = "<string>", *, context: Context | None = None, max_nesting: int = MAX_NESTING
) -> ModuleOp:
    """Parses and verifies `text`."""
    check_size(len(text), filename)
    source = SourceFile(filename, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    module = _LocatingParser(context or make_context(), source, max_nesting).parse_file()
    verify(module)
    return module


class _GuardedLexer(MLIRLexer):
    # xDSL's pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def lex(self) -> MLIRToken:
        token = super().lex()
        if token.kind == MLIRTokenKind.INTEGER_LIT and token.span.len > _MAX_LITERAL_DIGITS:
            message = f"an integer literal has at most {_MAX_LITERAL_DIGITS} digits, not {token.span.len}"
            raise ParseError(token.span, message)
        if token.kind == MLIRTokenKind.BARE_IDENT and _HUGE_INTEGER_TYPE.fullmatch(token.text):
            raise ParseError(token.span, "an integer type has at most 9999 bits")
        return token

    def _lex_string_literal(self, start_pos: int) -> MLIRToken:
        try:
            token = super()._lex_string_literal(start_pos)
        except ParseError as error:
            raise ParseError(error.span, "this string is not closed on its line, or has an unknown escape") from None
        # Printers escape all that is not ASCII, and xDSL would read that back as bytes rather than as text.
        return Token(MLIRTokenKind.STRING_LIT, token.span)


class _LocatingParser(Parser):
    def __init__(self, context: Context, source: SourceFile, max_nesting: int) -> None:
        self._source, self._max_nesting = source, max_nesting
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        # mlir-opt prints location aliases after their uses.
        self._location_aliases = {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(source.text)}
        self._resolved_locations: dict[str, LocationAttr] = {}
        self._op_name_positions: list[int] = []
        self._depth = 0
        super().__init__(context, "", source)

    def parse_file(self) -> ModuleOp:
        try:
            self._parser_state = ParserState(_GuardedLexer(Input(self._source.text, self._source)))
            module = self._parse_top_level()
        except ParseError as error:
            raise self._located(error) from None
        except RecursionError:
            raise CompileError("this is nested too deeply to parse", self._location_at(self.pos)) from None
        except _UNLOCATED_ERRORS as error:
            message = " ".join(str(error).split())[:300] or "malformed text"
            raise CompileError(message, self._location_at(self._last_position())) from error
        if isinstance(module.location, UnknownLoc):
            module.location = self._location_at(0)
        return module

    def _parse_top_level(self) -> ModuleOp:
        ops: list[Operation] = []
        while (kind := self._current_token.kind) != MLIRTokenKind.EOF:
            if kind in (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT):
                self._parse_alias_def()  # type: ignore[no-untyped-call]
            else:
                ops.append(self.expect(self.parse_optional_operation, "expected an operation or an alias definition"))
        return ops[0] if len(ops) == 1 and isinstance(ops[0], ModuleOp) else ModuleOp(ops)

    def _last_position(self) -> int:
        """The end of the last token read: the current one may already be on the next line."""
        line_start = self._source.text.rfind("\n", 0, self.pos) + 1
        if self._source.text[line_start : self.pos].strip() or not self._op_name_positions:
            return self.pos
        return self._op_name_positions[-1]

    def _location_at(self, position: int) -> FileLineColLoc:
        position = min(position, len(self._source.text.rstrip()) if position >= len(self._source.text) else position)
        line = bisect_right(self._line_starts, position)
        return self._source.location(line, position - self._line_starts[line - 1] + 1)

    def _located(self, error: ParseError) -> CompileError:
        message = " ".join(error.msg.split())[:600]
        return CompileError(message[:1].lower() + message[1:], self._location_at(error.span.start))

    def _parse_op_result_list(self) -> list[tuple[Span, int]]:
        results = super()._parse_op_result_list()
        self._op_name_positions.append(self.pos)
        return results

    def parse_operation(self) -> Operation:
        op = super().parse_operation()
        position = self._op_name_positions.pop()
        if SEGMENT_SIZES in op.attributes and takes_mixed_list(type(op)):
            del op.attributes[SEGMENT_SIZES]
        if isinstance(op.location, UnknownLoc):
            op.location = self._location_at(position)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        op_type = self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack)
        if op_type is None:
            known = "tile-from-linalg does not support" if name.startswith("linalg.") else "unknown operation"
            self.raise_error(f"{known} '{name}'", self._op_name_positions[-1])
        return STAND_INS.get(name, op_type)

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        if self._depth == self._max_nesting and self._current_token.kind == MLIRTokenKind.L_BRACE:
            self.raise_error(f"regions nest at most {self._max_nesting} deep")
        # A module does not count, so that a program at the limit still parses once printed inside one.
        levels = int(self._depth > 0 or self._parser_state.dialect_stack != ["builtin", "builtin"])
        self._depth += levels
        region = super().parse_optional_region(arguments)
        self._depth -= levels
        return region

    def resolve_operand(self, operand: UnresolvedOperand, type: _Type) -> SSAValue[_Type]:
        values = self.ssa_values.get(operand.operand_name)
        if values is None:
            self.raise_error(f"{operand.span.text} is not defined here", operand.span)
        if operand.index < len(values) and (found := values[operand.index].type) != type:
            self.raise_error(f"{operand.span.text} has type {found}, but is used as {type}", operand.span)
        return super().resolve_operand(operand, type)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        for value in values if SSAValue.is_valid_name(name) else ():
            named(value, read_name(name))

    def _parse_location(self) -> LocationAttr:
        alias = self._current_token.text
        if self._current_token.kind == MLIRTokenKind.HASH_IDENT and alias in self._location_aliases:
            self._consume_token()
            if alias not in self._resolved_locations:
                resume = self.pos
                self._resume_from(self._location_aliases[alias])
                self._resolved_locations[alias] = self.expect(self.parse_optional_location, "expected a location")
                self._resume_from(resume)
            return self._resolved_locations[alias]
        location = super()._parse_location()
        if isinstance(location, FileLineColLoc) and self.parse_optional_keyword("to"):  # a range: keep its start
            self.parse_optional_integer()
            self.parse_punctuation(":")
            self.parse_integer()
        return location
