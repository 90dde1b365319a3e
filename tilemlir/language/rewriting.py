"""Rewrites a kernel's Python function, so that running it can record what Python would otherwise decide or forget.

Each `if`, loop, `and`, `or`, `not` and assignment to a name goes through a `Frame`, which does what Python does for
Python's own values. All else runs as written, and every instruction keeps its position in the user's file.
"""

from __future__ import annotations

import ast
import copy
import linecache
import types
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.language.places import source_file

_FRAME, _NEW_FRAME, _PART = "_tilemlir_frame", "_tilemlir_new_frame", "_tilemlir_part_"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    try:
        found = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:
        return {}
    return {(node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])): node for node in found}


def definition_of(function: Callable[..., Any]) -> ast.FunctionDef | None:
    """None if the source is not to be had, as for a function typed into `python -`."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _definitions(text).get((code.co_name, code.co_firstlineno))


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those below `node`, less the insides of nested functions and classes."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _SCOPES):
            yield from own_nodes(child)


def rewritten(
    function: Callable[..., Any], definition: ast.FunctionDef, new_frame: Callable[[], Any], outer: Mapping[str, Any]
) -> Callable[..., Any]:
    """`outer` has the locals around the definition, which a postponed annotation can name without capturing them."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    annotations = (node.annotation for node in own_nodes(definition) if isinstance(node, ast.AnnAssign))
    for node in (node for annotation in annotations for node in ast.walk(annotation)):
        if isinstance(node, ast.Name) and node.id in outer:
            cells.setdefault(node.id, types.CellType(outer[node.id]))
    cells[_NEW_FRAME] = types.CellType(new_frame)
    new_code = _compiled(definition, code.co_filename, tuple(cells))
    closure = tuple(cells[name] for name in new_code.co_freevars)
    made = types.FunctionType(new_code, function.__globals__, code.co_name, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


@lru_cache(maxsize=256)
def _compiled(definition: ast.FunctionDef, filename: str, free_names: tuple[str, ...]) -> types.CodeType:
    function = copy.deepcopy(definition)
    function.decorator_list, function.returns = [], None
    function.name = f"{definition.name} "  # so that its own name still means what it meant outside
    wrapper = ast.parse(f"def wrapper({', '.join(free_names)}): pass")
    assert isinstance(wrapper.body[0], ast.FunctionDef)
    wrapper.body[0].body = [_Rewriter(filename).visit(function)]
    code = compile(ast.fix_missing_locations(wrapper), filename, "exec", dont_inherit=True)
    for name in ("wrapper", function.name):
        code = next(each for each in code.co_consts if isinstance(each, types.CodeType) and each.co_name == name)
    return code.replace(co_name=definition.name, co_qualname=definition.name)


def _fill(template: str, at: ast.stmt | ast.expr, **parts: Any) -> list[Any]:
    """The statements of `template`, placed at `at`. `$` is the frame, and `?X` the node or nodes `parts["X"]`."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id.removeprefix(_PART), node) if node.id.startswith(_PART) else node

        def visit_Expr(self, node: ast.Expr) -> Any:
            filled = self.visit(node.value)
            return filled if isinstance(filled, list) else ast.copy_location(ast.Expr(filled), node)

    tree = ast.parse(template.replace("$", f"{_FRAME}.").replace("?", _PART))
    for node in ast.walk(tree):
        # Python places a method's call at its end, so the end must not be that of a whole block.
        vars(node).update(
            lineno=at.lineno, end_lineno=at.lineno, col_offset=at.col_offset, end_col_offset=at.col_offset
        )
    body: list[Any] = Filler().visit(tree).body
    return body


def _expression(template: str, at: ast.stmt | ast.expr, **parts: Any) -> Any:
    return _fill(template, at, **parts)[0].value


class _Rewriter(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self._filename, self._count = filename, 0

    def _fresh(self) -> str:
        self._count += 1
        return f"_tilemlir_{self._count}"

    def _refusal(self, node: ast.stmt | ast.expr, message: str) -> CompileError:
        return CompileError(message, source_file(self._filename).location(node.lineno, node.col_offset + 1))

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(body or [ast.Pass()], [])
        self.generic_visit(module)
        return module.body

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        if node.decorator_list:  # a macro reads its own source
            return node
        arguments = node.args
        names = [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        start = _fill(f"{_FRAME} = {_NEW_FRAME}()", node)
        start += [each for name in names for each in _fill(f"{name} = $argument({name!r}, {name})", node)]
        node.body = start + self._block(node.body)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node

    def visit_Name(self, node: ast.Name) -> Any:
        return _expression(f"$read({node.id!r}, ?X)", node, X=node) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> Any:
        is_builtin = isinstance(node.func, ast.Name) and node.func.id in ("min", "max")
        self.generic_visit(node)
        if is_builtin:
            node.func = _expression("$extremum(?X)", node, X=node.func)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        *values, result = map(self.visit, node.values)
        method = "both" if isinstance(node.op, ast.And) else "either"
        for value in reversed(values):
            result = _expression(f"${method}(?A, lambda: ?B)", node, A=value, B=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _expression("$negation(?X)", node, X=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        return _expression("$choose(?C, lambda: ?A, lambda: ?B)", node, C=node.test, A=node.body, B=node.orelse)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        first, middle = ast.Compare(node.left, node.ops[:1], node.comparators[:1]), copy.deepcopy(node.comparators[0])
        pair = [
            ast.copy_location(each, node) for each in (first, ast.Compare(middle, node.ops[1:], node.comparators[1:]))
        ]
        return self.visit(ast.copy_location(ast.BoolOp(ast.And(), list(pair)), node))

    def _bind(self, target: ast.expr, value: ast.expr, at: ast.stmt | ast.expr, method: str = "assign") -> list[Any]:
        if isinstance(target, ast.Name):
            return _fill(f"{target.id} = ${method}({target.id!r}, ?X, lambda: {target.id})", at, X=value)
        if not isinstance(target, ast.Tuple | ast.List):
            return [ast.copy_location(ast.Assign([self.visit(target)], value), at)]
        names = [self._fresh() for _ in target.elts]
        stars = ["*" * isinstance(part, ast.Starred) for part in target.elts]
        bound = _fill(f"[{', '.join(map(str.__add__, stars, names))}] = $snapshot(?X)", at, X=value)
        for name, part in zip(names, target.elts, strict=True):
            bound += self._bind(
                part.value if isinstance(part, ast.Starred) else part, _expression(name, at), at, method
            )
        return bound

    def visit_Assign(self, node: ast.Assign) -> Any:
        if len(node.targets) == 1:
            names = {each.id for each in (node.value, *own_nodes(node.value)) if isinstance(each, ast.Name)}
            method = "update" if getattr(node.targets[0], "id", None) in names else "assign"
            return self._bind(node.targets[0], self.visit(node.value), node, method)
        name = self._fresh()
        bound = _fill(f"[{name}] = $snapshot([?X])", node, X=self.visit(node.value))
        return bound + [each for target in node.targets for each in self._bind(target, _expression(name, node), node)]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        name, old = self._fresh(), self.visit(ast.copy_location(ast.Name(node.target.id, ast.Load()), node))
        update = ast.copy_location(ast.AugAssign(ast.Name(name, ast.Store()), node.op, self.visit(node.value)), node)
        return [
            *_fill(f"{name} = ?X", node, X=old),
            update,
            *self._bind(node.target, _expression(name, node), node, "update"),
        ]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        annotation = self.visit(node.annotation)
        if node.value is not None:
            value = _expression("$annotated(?X, lambda: ?A)", node, X=self.visit(node.value), A=annotation)
            return self._bind(node.target, value, node)
        if not isinstance(node.target, ast.Name):
            return ast.copy_location(ast.Pass(), node)
        name = node.target.id
        return _fill(f"if $declares({name!r}): {name} = $declare({name!r}, ?A)", node, A=annotation)

    def visit_If(self, node: ast.If) -> Any:
        name = self._fresh()
        arms = "".join(f"\nif {name}.takes({arm}):\n with {name}.arm({arm}): ?BODY_{arm}" for arm in (True, False))
        test, then, otherwise = self.visit(node.test), self._block(node.body), self._block(node.orelse)
        return _fill(f"{name} = $branch(?C){arms}", node, C=test, BODY_True=then, BODY_False=otherwise)

    def visit_For(self, node: ast.For) -> Any:
        if node.orelse:
            raise self._refusal(node, "a kernel's loop cannot have an 'else'")
        leaves = any(isinstance(each, ast.Break | ast.Continue) for each in own_nodes(node))
        leaves |= any(isinstance(each, ast.Attribute) and each.attr == "loop_break" for each in own_nodes(node))
        is_range = isinstance(node.iter, ast.Call) and getattr(node.iter.func, "id", None) == "range"
        values = self.visit(node.iter)
        if is_range:
            values.func = _expression("$range(?X)", node, X=values.func)
        name, index = self._fresh(), self._fresh()
        body = self._bind(node.target, _expression(index, node), node, "index") + self._block(node.body)
        return _fill(f"with $loop(?X, {leaves}) as {name}:\n for {index} in {name}: ?BODY", node, X=values, BODY=body)

    def visit_While(self, node: ast.While) -> Any:
        if node.orelse:
            raise self._refusal(node, "a kernel's loop cannot have an 'else'")
        name = self._fresh()
        template = f"with $loop($repetition(lambda: ?C), True) as {name}:\n for {name}_trip in {name}: ?BODY"
        return _fill(template, node, C=self.visit(node.test), BODY=self._block(node.body))

    def visit_Break(self, node: ast.Break) -> Any:
        return _fill("if $leave(True): break\nelse: continue", node)

    def visit_Continue(self, node: ast.Continue) -> Any:
        return _fill("$leave(False)\ncontinue", node)

    def visit_With(self, node: ast.With) -> Any:
        names: list[Any] = []
        for item in node.items:
            item.context_expr = self.visit(item.context_expr)
            if item.optional_vars is not None:
                name = self._fresh()
                names += self._bind(item.optional_vars, _expression(name, node), node, "index")
                item.optional_vars = ast.copy_location(ast.Name(name, ast.Store()), node)
        node.body = names + self._block(node.body)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        message = self.visit(node.msg) if node.msg else ast.Constant(None)
        text = ast.Constant(ast.unparse(node.test))
        return _fill("$check(?C, lambda: ?M, ?TEXT)", node, C=self.visit(node.test), M=message, TEXT=text)

    def visit_Return(self, node: ast.Return) -> Any:
        return _fill("return $result(?X)", node, X=self.visit(node.value) if node.value else ast.Constant(None))

    def visit_match_case(self, node: ast.match_case) -> Any:
        node.body = self._block(node.body)
        return node
