"""Finds the text of a Python function, and makes sure that it is the text which Python compiled."""

from __future__ import annotations
import __future__

import ast
import inspect
import os
import time
import types
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache

from tilemlir.diagnostics import CompileError
from tilemlir.language.places import source_file
from tilemlir.language.snapshots import codes_in

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
POSTPONED_ANNOTATIONS = __future__.annotations.compiler_flag
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_STARTED = time.time()


class NoSource(CompileError):
    pass


class _Text:
    def __init__(self, text: str, filename: str, flags: int) -> None:
        self._text, self._filename, self._flags = text, filename, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def _compile(self, source: str | ast.Module, flags: int = 0) -> object:
        with warnings.catch_warnings(action="ignore"):  # Python has given them already
            try:
                return compile(source, self._filename, "exec", self._flags | flags, dont_inherit=True)
            except (SyntaxError, ValueError):
                return None

    @cached_property
    def _definitions(self) -> dict[tuple[str, int], list[tuple[Definition, ast.stmt]]]:
        """By name and first line, outer ones first, each with the statement of the module that has it."""
        found: dict[tuple[str, int], list[tuple[Definition, ast.stmt]]] = {}
        for statement in getattr(self._compile(self._text, ast.PyCF_ONLY_AST), "body", ()):
            for node in ast.walk(statement):
                if isinstance(node, Definition):
                    line = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
                    found.setdefault((getattr(node, "name", "<lambda>"), line), []).append((node, statement))
        return found

    def _codes(self, source: str | ast.Module) -> set[types.CodeType]:
        module = self._compile(source)
        return set(codes_in(module)) if isinstance(module, types.CodeType) else set()

    @cached_property
    def _module_codes(self) -> set[types.CodeType]:
        return self._codes(self._text)

    def find(self, code: types.CodeType, is_trusted: bool) -> Definition | None:
        for node, statement in reversed(self._definitions.get((code.co_name, code.co_firstlineno), [])):
            # A notebook compiles each statement of a cell by itself, which gives other instructions.
            if _may_be(node, code) and (
                is_trusted or code in self._module_codes or code in self._codes(ast.Module([statement], []))
            ):
                return node
        return None


def _may_be(node: Definition, code: types.CodeType) -> bool:
    """Tells apart the lambdas of one line."""
    if not isinstance(node, ast.Lambda):
        return True
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    spans = [span for span in code.co_positions() if None not in span]
    return any(start <= (line, column) and (last, past) <= end for line, last, column, past in spans)


_text = lru_cache(maxsize=64)(_Text)
_last_matched: dict[tuple[str, int], _Text] = {}


def _was_transformed(function: types.FunctionType) -> bool:
    """Whether an import hook, such as pytest's, compiled it from a file that has not changed since we started."""
    loader = function.__globals__.get("__loader__")
    if loader is None or isinstance(loader, type) or "importlib" in type(loader).__module__:
        return False
    filename = function.__code__.co_filename
    return os.path.isfile(filename) and max(os.path.getmtime(filename), os.path.getctime(filename)) < _STARTED


def definition_of(function: types.FunctionType) -> Definition:
    code = function.__code__
    key = code.co_filename, code.co_flags & POSTPONED_ANNOTATIONS
    if key in _last_matched and (found := _last_matched[key].find(code, is_trusted=False)):
        return found
    try:
        text = _text("".join(inspect.findsource(function)[0]), *key)
    except OSError:
        text = None
    if text is not None and (found := text.find(code, _was_transformed(function))):
        _last_matched[key] = text
        return found
    at = source_file(code.co_filename).location(code.co_firstlineno, 1)
    if text is None and not os.path.isfile(code.co_filename):
        advice = "put it in a file or a notebook cell, or type it into the prompt of IPython or of Python 3.13 or later"
        raise NoSource(
            f"Python cannot give the source of {code.co_name}, which a kernel is compiled from", at, [advice]
        )
    advice = "reload its module, or start Python again"
    raise NoSource(f"the source of {code.co_name} has changed since Python read it", at, [advice])


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those below `node`, less the insides of nested functions and classes."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        yield (child := pending.pop())
        if not isinstance(child, _SCOPES):
            pending += ast.iter_child_nodes(child)
