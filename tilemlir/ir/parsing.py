"""Text to IR. Every op gets its file, line and column, and every failure is a located `CompileError`."""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar, cast

from xdsl.context import Context
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FileLineColLoc,
    ModuleOp,
    TensorType,
    UnknownLoc,
)
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.parser import AttrParser, Parser, ParserState, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input, Token
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind

from tilemlir.diagnostics import CompileError, SourceFile
from tilemlir.dialects import make_context
from tilemlir.dialects.operand_lists import SEGMENT_SIZES, takes_mixed_list
from tilemlir.dialects.upstream_syntax import STAND_INS
from tilemlir.dialects.value_names import named
from tilemlir.ir.reading import check_size
from tilemlir.ir.verification import verify

MAX_NESTING = 48
_MAX_LITERAL_DIGITS = 400
_MOST_COPIES = 4096
_HUGE_INTEGER_TYPE = re.compile(r"[su]?i[0-9]{5,}")
_STRINGS = re.compile(r'//.*|"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"|"')
_RESULT_LIST = re.compile(r"%[\w$.%:,\s-]*+=\s*")
_END_OF_RANGE = re.compile(r" +to *[0-9]*:[0-9]+")
_LOCATION_ALIAS = re.compile(r"^(#[\w$.-]+) *= *(?=loc\()", re.MULTILINE)
_METADATA = re.compile(r"^[ \t]*\{-#", re.MULTILINE)
# A blob opens with four bytes that give its alignment.
_RESOURCE = re.compile(r'(?<![\w$.-])"?([\w$.-]++)"?\s*+:\s*+"0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*+)"')
_HEX_ELEMENTS = re.compile(r'dense<(?=[^"()>]*0x)([^"()>]*+)>\s*:')
_SPLAT = re.compile(r"dense<([\w.+-]++)>\s*:")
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
    check_size(text, filename)
    source = SourceFile(filename, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))
    module = _LocatingParser(context or make_context(), source, max_nesting).parse_file()
    verify(module)
    return module


def _copies(type: TensorType[Attribute]) -> int:
    """A large tensor of one value holds it once, as in MLIR."""
    return type.element_count() if type.element_count() <= _MOST_COPIES else 1


class _GuardedLexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        token = super().lex()
        if token.kind is MLIRTokenKind.INTEGER_LIT:
            if token.span.len > _MAX_LITERAL_DIGITS:
                message = f"an integer literal has at most {_MAX_LITERAL_DIGITS} digits, not {token.span.len}"
                raise ParseError(token.span, message)
            if end := _END_OF_RANGE.match(self.input.content, self.pos):  # a location keeps only its start
                self.pos = end.end()
        elif token.kind is MLIRTokenKind.BARE_IDENT and _HUGE_INTEGER_TYPE.fullmatch(token.text):
            raise ParseError(token.span, "an integer type has at most 9999 bits")
        elif token.kind is MLIRTokenKind.BYTES_LIT:  # printers escape all that is not ASCII, but it is still text
            return Token(MLIRTokenKind.STRING_LIT, token.span)
        return token


class _WithStandIns:
    """The caller's context, but with the ops of `upstream_syntax`, and our words for an unknown op."""

    def __init__(self, context: Context, refuse: Callable[[str], NoReturn]) -> None:
        self._context, self._refuse = context, refuse

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def get_optional_op(self, name: str, *, dialect_stack: Sequence[str] = ()) -> type[Operation]:
        if (op_type := self._context.get_optional_op(name, dialect_stack=dialect_stack)) is None:
            known = "tile-from-linalg does not support" if name.startswith("linalg.") else "unknown operation"
            self._refuse(f"{known} '{name}'")
        return STAND_INS.get(name, op_type)


class _LocatingParser(Parser):
    def __init__(self, context: Context, source: SourceFile, max_nesting: int) -> None:
        self._source, self._max_nesting = source, max_nesting
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        # mlir-opt prints location aliases after their uses.
        self._location_aliases = {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(source.text)}
        self._resolved_locations: dict[str, Attribute] = {}
        self._op_name_positions: list[int] = []
        self._named: set[tuple[SSAValue, ...]] = set()
        self._depth = 0
        # xDSL would keep every file's resources in one table, for as long as the process lives.
        metadata = _METADATA.search(source.text) if source.text.rstrip().endswith("#-}") else None
        self._end = metadata.start() if metadata else len(source.text)
        self._resources = dict(_RESOURCE.findall(source.text, self._end))
        stand_ins = _WithStandIns(context, lambda message: self.raise_error(message, self._op_name_positions[-1]))
        super().__init__(cast(Context, stand_ins), "", source)

    def parse_file(self) -> ModuleOp:
        # xDSL's lexer takes exponential time on a string that is never closed.
        if unclosed := next((match for match in _STRINGS.finditer(self._source.text) if match[0] == '"'), None):
            problem = "this string is not closed on its line, or has an unknown escape"
            raise CompileError(problem, self._location_at(unclosed.start()))
        try:
            self._state = ParserState(_GuardedLexer(Input(self._source.text[: self._end], self._source)))
            AttrParser.__init__(self, self._state, self.ctx)
            module = self.parse_module()
        except ParseError as error:
            if error.msg != "Could not parse entire input!":
                raise self._located(error) from None
            if self._state.current_token.kind is not MLIRTokenKind.EOF:
                raise CompileError(
                    "expected an operation or an alias definition", self._location_at(self.pos)
                ) from None
            module = ModuleOp([])
        except RecursionError:
            raise CompileError("this is nested too deeply to parse", self._location_at(self.pos)) from None
        except _UNLOCATED_ERRORS as error:
            message = " ".join(str(error).split())[:300] or "malformed text"
            raise CompileError(message, self._location_at(self._last_position())) from error
        if isinstance(module.location, UnknownLoc):
            module.location = self._location_at(0)
        return module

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

    def parse_optional_operation(self) -> Operation | None:
        """First gives the latest values their whole names, from which xDSL has cut any suffix such as `_1`."""
        for name, values in reversed(self.ssa_values.items()):
            if values and values in self._named:
                break
            self._named.add(values)
            for value in values if name[-1].isdigit() and not name.isdigit() else ():
                named(value, name)
        return super().parse_optional_operation()

    def parse_operation(self) -> Operation:
        results = _RESULT_LIST.match(self._source.text, self.pos)
        self._op_name_positions.append(results.end() if results else self.pos)
        op = super().parse_operation()
        position = self._op_name_positions.pop()
        if SEGMENT_SIZES in op.attributes and takes_mixed_list(type(op)):
            del op.attributes[SEGMENT_SIZES]
        if isinstance(op.location, UnknownLoc):
            op.location = self._location_at(position)
        return op

    def parse_optional_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region | None:
        if self._depth == self._max_nesting and self._state.current_token.kind is MLIRTokenKind.L_BRACE:
            self.raise_error(f"regions nest at most {self._max_nesting} deep")
        # A module does not count, so that a program at the limit still parses once printed inside one.
        levels = int(self._depth > 0 or self._state.dialect_stack != ["builtin", "builtin"])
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

    def parse_attribute(self) -> Attribute:
        token = self._state.current_token
        if token.kind is not MLIRTokenKind.HASH_IDENT or (start := self._location_aliases.get(token.text)) is None:
            return super().parse_attribute()
        if token.text not in self._resolved_locations:
            self._seek(start)
            self._resolved_locations[token.text] = self.expect(self.parse_optional_location, "expected a location")
        self._seek(token.span.end)
        return self._resolved_locations[token.text]

    def parse_optional_attribute(self) -> Attribute | None:
        if self.parse_optional_keyword("dense_resource"):
            return self._dense_resource()
        for parse in (self._floats_as_bits, self._splat):
            if (dense := parse()) is not None:
                return dense
        return super().parse_optional_attribute()

    def _splat(self) -> DenseIntOrFPElementsAttr | None:
        """xDSL would convert the value once for each element, and an attention mask has billions."""
        if (found := _SPLAT.match(self._source.text, self.pos)) is None:
            return None
        self._seek(found.end())
        type, one = self.parse_type(), None
        if isinstance(type, TensorType) and type.has_static_shape():
            with suppress(ParseError):  # to be reported at its own place
                one = Parser(self.ctx, f"dense<{found[1]}> : tensor<{type.element_type}>").parse_attribute()
        if not (isinstance(type, TensorType) and isinstance(one, DenseIntOrFPElementsAttr)):
            self._seek(found.start())
            return None
        return DenseIntOrFPElementsAttr(type, BytesAttr(one.data.data * _copies(type)))

    def _floats_as_bits(self) -> DenseIntOrFPElementsAttr | None:
        """In a tensor of floats, a hexadecimal number gives the bits. xDSL would take it for the value."""
        if (found := _HEX_ELEMENTS.match(self._source.text, self.pos)) is None:
            return None
        self._seek(found.end())
        type, words = self.parse_type(), re.findall(r"[^\s,\[\]]+", found[1])
        if not (isinstance(type, TensorType) and isinstance(element := type.element_type, AnyFloat)):
            self._seek(found.start())
            return None
        if not type.has_static_shape() or len(words) != (type.element_count() if "[" in found[1] else 1):
            self.raise_error(f"{len(words)} elements do not make a {type}", found.start())
        size = element.compile_time_size
        data = (int(x, 16).to_bytes(size, "little") if "0x" in x else element.pack((float(x),)) for x in words)
        return DenseIntOrFPElementsAttr(type, BytesAttr(b"".join(data) * (_copies(type) if len(words) == 1 else 1)))

    def _dense_resource(self) -> DenseIntOrFPElementsAttr:
        with self.in_angle_brackets():
            start, key = self.pos, self.parse_optional_str_literal() or self.parse_identifier()
        self.parse_punctuation(":")
        type = self.parse_type()
        if not (isinstance(type, TensorType) and type.has_static_shape()):
            self.raise_error(f"a dense_resource must be a tensor of known sizes, not {type}", start)
        if key not in self._resources:
            self.raise_error(f"the file has no data for the resource '{key}'; print it with its resources", start)
        digits, size = self._resources[key], type.element_count() * type.element_type.compile_time_size
        if len(digits) != 2 * size:
            self.raise_error(f"{type} takes {size} bytes, but the resource '{key}' has {len(digits) / 2:g}", start)
        return DenseIntOrFPElementsAttr(type, BytesAttr(bytes.fromhex(digits)))

    def _seek(self, position: int) -> None:
        self.lexer.pos = position
        self._state.current_token = self.lexer.lex()
