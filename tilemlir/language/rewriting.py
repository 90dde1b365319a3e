"""Rewrites a Python function, so that running it can record what Python would otherwise decide or forget.

    if x > 0:              def block():
        s = 1                  nonlocal s
                               s = 1
                               frame.bound("s")
                           frame.branch(frame.read("x", x) > 0, block)

A `Frame` does what Python does for Python's own values. Every instruction keeps its position in the user's file.
"""

from __future__ import annotations

import ast
import copy
import re
import types
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilemlir.language.sources import POSTPONED_ANNOTATIONS, Definition, own_nodes

NEW_FRAME, _FRAME = "_tilemlir_new_frame", "_tilemlir_frame"
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)
_CONTROL = ("If", "For", "While", "Break", "Continue", "Return", "BoolOp", "IfExp", "Compare", "Assert")


def rewrite(code: types.CodeType, definition: Definition, free_names: Sequence[str], is_helper: bool) -> types.CodeType:
    """In a helper, `range` of known bounds stays Python's."""
    node: Any = copy.deepcopy(definition)
    if isinstance(node, ast.Lambda):
        node = _define("function", [ast.copy_location(ast.Return(node.body), node.body)], node, node.args)
    node.name, node.decorator_list, node.returns = "function", [], None
    _Rewriter(is_helper).function(node)
    # Inside a class of the same name, private names are mangled as they were.
    owner = ["", *re.findall(r"(\w+)\.(?!<locals>)", code.co_qualname)][-1]
    wrapper: Any = ast.parse(f"def wrapper({', '.join(free_names)}):\n class ______{owner}: pass")
    wrapper.body[0].body[0].body = [node]
    flags = code.co_flags & POSTPONED_ANNOTATIONS
    made: types.CodeType = compile(ast.fix_missing_locations(wrapper), code.co_filename, "exec", flags, True)
    for name in ("wrapper", f"______{owner}", "function"):
        made = next(each for each in made.co_consts if isinstance(each, types.CodeType) and each.co_name == name)
    return _renamed(made.replace(co_name=code.co_name, co_qualname=code.co_qualname), code.co_name)


def _renamed(code: types.CodeType, owner: str) -> types.CodeType:
    """In a traceback, a block has the name of its function."""
    name = owner if code.co_name.startswith("_tilemlir_") else code.co_name
    inner = tuple(_renamed(each, name) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_name=name, co_consts=inner)


def _placed(node: Any, at: Any) -> Any:
    # Python places a method's call at its end, so the end must not be that of a whole block.
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = at.col_offset
    return node


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(method: str, at: Any, *arguments: Any) -> Any:
    given = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return _placed(ast.Call(ast.Attribute(_name(_FRAME), method, ast.Load()), given, []), at)  # type: ignore[arg-type]


def _do(method: str, at: Any, *arguments: Any) -> Any:
    return _placed(ast.Expr(_call(method, at, *arguments)), at)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _thunk(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(_parameters(), value)


def _define(name: str, body: list[Any], at: Any, parameters: ast.arguments) -> Any:
    node: Any = ast.parse(f"def {name}(): pass").body[0]
    node.args, node.body = parameters, body or [ast.Pass()]
    return _placed(node, at)


def _parameter_names(node: ast.arguments) -> list[str]:
    return [each.arg for each in (*node.posonlyargs, *node.args, node.vararg, *node.kwonlyargs, node.kwarg) if each]


def _names_bound(targets: Iterable[ast.AST | None]) -> list[str]:
    names = []
    for node in targets:
        if isinstance(node, ast.Tuple | ast.List | ast.Starred):
            names += _names_bound(getattr(node, "elts", None) or [getattr(node, "value", None)])
        elif isinstance(node, ast.Name):
            names.append(node.id)
    return names


@dataclass
class _Function:
    declared: dict[str, type]
    """By `global` and `nonlocal`."""
    suspends: bool
    """A generator's statements cannot move into other functions, so its control flow stays Python's."""
    is_helper: bool
    parameters: list[str]
    assigned: list[str] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    hidden: frozenset[str] = frozenset()
    """The names of the comprehensions and lambdas around."""
    in_lambda: bool = False


class _Rewriter(ast.NodeTransformer):
    def __init__(self, is_helper: bool) -> None:
        self._own = _Function({}, False, is_helper, [])
        self._blocks = self._calls = 0

    def visit(self, node: ast.AST) -> Any:
        if self._own.suspends and type(node).__name__ in _CONTROL:
            made: Any = self.generic_visit(node)
            if isinstance(node, ast.For):
                made.body[:0] = self._bound([made.target], made, anew=True)
            return made
        return super().visit(node)

    def function(self, node: Any) -> None:
        inside, outer = list(own_nodes(node)), self._own
        declarations = [each for each in inside if isinstance(each, ast.Global | ast.Nonlocal)]
        own = self._own = _Function(
            {name: type(each) for each in declarations for name in each.names},
            isinstance(node, ast.AsyncFunctionDef) or any(isinstance(each, _SUSPENDS) for each in inside),
            outer.is_helper and not node.decorator_list,
            _parameter_names(node.args),
        )
        if own.suspends:
            body = self._statements(node.body)
        else:
            definition, name = self._block(node.body, node)
            body = [definition, _placed(ast.Return(_call("call", node, name)), node)]
        local = tuple(name for name in dict.fromkeys([*own.parameters, *own.assigned]) if name not in own.declared)
        known = ast.Tuple([_name(name) for name in sorted({*local, *own.read, *own.declared})], ast.Load())
        start = ast.Call(_name(NEW_FRAME), [_thunk(known), ast.Constant(local), ast.Constant((*own.declared,))], [])  # type: ignore[arg-type]
        never = [ast.Assign([ast.Name(name, ast.Store())], ast.Constant(None)) for name in local]
        prologue = [
            ast.If(ast.Constant(False), [*never, ast.Pass()], []),
            ast.Assign([ast.Name(_FRAME, ast.Store())], start),
        ]
        node.body = [*(_placed(each, node) for each in [*self._declare(own.declared), *prologue]), *body]
        self._own = outer

    def _declare(self, names: Iterable[str]) -> list[Any]:
        return [self._own.declared.get(name, ast.Nonlocal)([name]) for name in dict.fromkeys(names)]

    def _statements(self, body: list[ast.stmt]) -> list[Any]:
        made: list[Any] = []
        for statement in body:
            calls, found = self._calls, self.visit(statement)
            made += found if isinstance(found, list) else [found]
            may_exit = calls != self._calls or hasattr(statement, "body")
            if may_exit and statement is not body[-1] and not self._own.suspends:
                made.append(self._stop(statement))
        return made

    def _stop(self, at: Any) -> Any:
        return _placed(ast.If(_call("stops", at), [ast.Return(None)], []), at)

    def _block(self, body: list[ast.stmt], at: Any, target: ast.expr | None = None) -> tuple[Any, ast.Name]:
        """A function that runs `body`, after binding `target` to its argument."""
        self._blocks += 1
        name, first, start = f"_tilemlir_{self._blocks}", len(self._own.assigned), []
        if target is not None:
            start = [_placed(ast.Assign([self.visit(target)], _name(name)), at), *self._bound([target], at, anew=True)]
        statements = start + self._statements(body)
        parameters = _parameters(*([name] if target else []))
        return _define(name, self._declare(self._own.assigned[first:]) + statements, at, parameters), _name(name)

    def _run(self, body: list[ast.stmt], method: str = "run_block") -> list[Any]:
        if self._own.suspends or not body:
            return self._statements(body)
        definition, name = self._block(body, body[0])
        return [definition, _do(method, body[0], name)]

    def _bound(self, targets: Iterable[Any], at: Any, anew: bool = False) -> list[Any]:
        names = _names_bound(_name(each) if isinstance(each, str) else each for each in targets)
        self._own.assigned += names
        return [_do("bound", at, name, anew) for name in names]

    def _exit(self, node: Any, statement: str, *result: Any) -> list[Any]:
        self._calls += 1
        return [_do("leave", node, statement, *result)]

    def visit_Break(self, node: ast.Break) -> Any:
        return self._exit(node, "break")

    def visit_Continue(self, node: ast.Continue) -> Any:
        return self._exit(node, "continue")

    def visit_Return(self, node: ast.Return) -> Any:
        return self._exit(node, "return", node.value and self.visit(node.value))

    def visit_If(self, node: ast.If) -> Any:
        test, arms = self._test(node.test), [self._block(body, node) for body in (node.body, node.orelse) if body]
        return [*(definition for definition, _ in arms), _do("branch", node, test, *(name for _, name in arms))]

    def _loop(self, node: Any, method: str, header: ast.expr, first: int, target: ast.expr | None = None) -> Any:
        blocks = [self._block(node.body, node, target)]
        assigned = tuple(dict.fromkeys(self._own.assigned[first:]))
        blocks += [self._block(node.orelse, node)] if node.orelse else []
        return [*(each for each, _ in blocks), _do(method, node, header, assigned, *(name for _, name in blocks))]

    def visit_For(self, node: ast.For) -> Any:
        values = self.visit(node.iter)
        if isinstance(values, ast.Call) and values is node.iter:
            callee: Any = values.func
            callee.args[0] = _call("iterable", node, callee.args[0], self._own.is_helper)
        return self._loop(node, "for_loop", values, len(self._own.assigned), node.target)

    def visit_While(self, node: ast.While) -> Any:
        first = len(self._own.assigned)
        return self._loop(node, "while_loop", _thunk(self._test(node.test)), first)

    def visit_With(self, node: Any) -> Any:
        node.items = [self.generic_visit(item) for item in node.items]
        node.body = self._bound([item.optional_vars for item in node.items], node, anew=True) + self._run(node.body)
        return node

    def visit_Try(self, node: Any) -> Any:
        node.body = self._run(node.body)
        for handler in node.handlers:
            handler.type = handler.type and self.visit(handler.type)
            start = [_do("check_caught", handler), *self._bound([handler.name], handler, anew=True)]
            handler.body = start + self._run(handler.body)
        node.orelse = ([self._stop(node)] if node.orelse and not self._own.suspends else []) + self._run(node.orelse)
        node.finalbody = self._run(node.finalbody, "clean_up")
        return node

    visit_TryStar = visit_Try

    def visit_Match(self, node: ast.Match) -> Any:
        self._calls += 1
        node.subject = _call("subject", node, self.visit(node.subject))
        for case in node.cases:
            names = [getattr(each, "name", None) or getattr(each, "rest", None) for each in ast.walk(case.pattern)]
            case.guard = case.guard and self.visit(case.guard)
            case.body = self._bound(names, node, anew=True) + self._run(case.body)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        text, message = ast.unparse(node.test), _thunk(self.visit(node.msg or ast.Constant(None)))
        return _do("check", node, self._test(node.test), message, text)

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [_do("check_raise", node), self.generic_visit(node)]

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> Any:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        return [node, *self._bound([each.asname or each.name.partition(".")[0] for each in node.names], node, True)]

    visit_ImportFrom = visit_Import

    def visit_FunctionDef(self, node: Any) -> Any:
        self.function(node)
        node.decorator_list = [self.visit(each) for each in node.decorator_list]
        self._defaults(node.args)
        return [node, *self._bound([node.name], node, anew=True)]

    visit_AsyncFunctionDef = visit_FunctionDef

    def _defaults(self, node: ast.arguments) -> None:
        node.defaults = [self.visit(each) for each in node.defaults]
        node.kw_defaults = [each and self.visit(each) for each in node.kw_defaults]

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        for method in node.body:
            if isinstance(method, ast.FunctionDef):
                self.function(method)
        return [node, *self._bound([node.name], node, anew=True)]

    def visit_Assign(self, node: ast.Assign | ast.Delete) -> Any:
        return [self.generic_visit(node), *self._bound(node.targets, node, anew=isinstance(node, ast.Delete))]

    visit_Delete = visit_Assign

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        old = self.visit(ast.copy_location(_name(node.target.id), node))
        value = _call("update", node, type(node.op).__name__, old, self.visit(node.value))
        return [ast.copy_location(ast.Assign([node.target], value), node), *self._bound([node.target], node)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        annotation = _thunk(self.visit(node.annotation))
        if node.value is None:
            self._own.assigned += (names := _names_bound([node.target]))
            return _do("declare", node, names[0], annotation) if names else ast.copy_location(ast.Pass(), node)
        value = _call("annotated", node, self.visit(node.value), annotation)
        return [
            ast.copy_location(ast.Assign([self.visit(node.target)], value), node),
            *self._bound([node.target], node),
        ]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        if self._own.in_lambda:
            return self.generic_visit(node)
        self._own.assigned.append(node.target.id)
        return _call("assign", node, node.target.id, self.visit(node.value))

    def visit_Name(self, node: ast.Name) -> Any:
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.id in self._own.hidden:
            return _call("now", node, node)
        self._own.read.add(node.id)
        return _call("read", node, node.id, node)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _call("now", node, node)
        node.value = _call("target", node, node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return _call("joined", node, *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = self.visit(node.value), self.visit(node.format_spec) if node.format_spec else ""
        return _call("field", node, value, "" if node.conversion < 0 else chr(node.conversion), spec)

    def visit_Call(self, node: ast.Call) -> Any:
        self._calls += 1
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name == "super" and not node.args and self._own.parameters:
            node.args = [ast.copy_location(_name(each), node) for each in ("__class__", self._own.parameters[0])]
        self.generic_visit(node)
        unpacks = any(isinstance(each, ast.Starred) for each in node.args) or not all(k.arg for k in node.keywords)
        # T.if_then_else, under any name, evaluates only the argument that it chooses.
        may_choose = len(node.args) + len(node.keywords) == 3 or name in ("And", "Or")
        defers = may_choose and not unpacks and not self._own.suspends
        node.func = _call("deferring" if defers else "callee", node, node.func)
        if defers:
            node.args = [_thunk(each) for each in node.args]
            node.keywords = [ast.keyword(each.arg, _thunk(each.value)) for each in node.keywords]
        return node

    @contextmanager
    def _hiding(self, names: Iterable[str], is_lambda: bool = False) -> Iterator[None]:
        own, before = self._own, (self._own.hidden, self._own.in_lambda)
        own.hidden, own.in_lambda = own.hidden.union(names), own.in_lambda or is_lambda
        yield
        own.hidden, own.in_lambda = before

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self._defaults(node.args)
        named = [each.target.id for each in own_nodes(node) if isinstance(each, ast.NamedExpr)]
        suspends, self._own.suspends = self._own.suspends, bool(named)  # its own names cannot move either
        with self._hiding([*_parameter_names(node.args), *named], is_lambda=True):
            node.body = self.visit(node.body)
        self._own.suspends = suspends
        return node

    def visit_ListComp(self, node: Any) -> Any:
        first, node.generators[0].iter = self.visit(node.generators[0].iter), ast.Constant(None)
        with self._hiding(_names_bound(each.target for each in node.generators)):
            self.generic_visit(node)
        node.generators[0].iter = first
        return node

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def _test(self, node: ast.expr) -> Any:
        """Only the truth of a condition matters, so the operands of its `and` and `or` may be of any kinds."""
        if isinstance(node, ast.BoolOp) and not self._own.suspends:
            return self.visit_BoolOp(node, self._test)
        return _call("truth", node, self.visit(node))

    def visit_BoolOp(self, node: ast.BoolOp, visit: Any = None) -> Any:
        first, *rest = map(visit or self.visit, node.values)
        return _call("both" if isinstance(node.op, ast.And) else "either", node, first, *map(_thunk, rest))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        is_not = isinstance(node.op, ast.Not)
        return _call("negation", node, self._test(node.operand)) if is_not else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        return _call("choose", node, self._test(node.test), *(_thunk(self.visit(s)) for s in (node.body, node.orelse)))

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1 and not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return node
        names = tuple(type(op).__name__ for op in node.ops)
        return _call("compare", node, names, node.left, node.comparators[0], *map(_thunk, node.comparators[1:]))
