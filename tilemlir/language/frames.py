"""What a rewritten function calls in place of Python's own names, calls and control flow."""

from __future__ import annotations

import ast
import functools
import io
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.language import branches, exits, expressions, maths, python_operators, showing
from tilemlir.language.branches import Thunk
from tilemlir.language.buffers import Buffer, Element, Ref, Region, variable
from tilemlir.language.by_hand import MbarrierArray
from tilemlir.language.dtypes import dtype
from tilemlir.language.effects import device_assert
from tilemlir.language.expressions import Constant, Expr, convert, expression, is_dynamic, is_scalar
from tilemlir.language.loops import Loop, repeat, serial
from tilemlir.language.places import here, refusal
from tilemlir.language.rewriting import NEW_FRAME, rewrite
from tilemlir.language.slots import UNBOUND, Maybe, Poison, Slot, State, resolved
from tilemlir.language.snapshots import codes_in, contents_of, is_users
from tilemlir.language.sources import Definition, NoSource, definition_of, own_nodes
from tilemlir.language.statements import Assert
from tilemlir.language.tracing import Trace, changed_under_control, check_alive, current

_MOST_TRIPS, _RECURSION_LIMIT = 10_000, 12_000
_UNCHANGING = (int, float, str, type(None), types.ModuleType, Expr, Buffer, Region)
_CHANGING_METHODS = frozenset(
    {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "add", "update", "discard"}
    | {"setdefault", "popitem", "appendleft", "popleft", "rotate"}
)
_SEE_THEIR_CALLER = frozenset({"locals", "vars", "eval", "exec"})
_Block = Callable[..., None]


class _Name(Slot):
    """A Python name, whose cell or global follows the slot."""

    def __init__(self, trace: Trace, name: str, place: Any, is_new: bool) -> None:
        self._place = place
        super().__init__(trace, name, self.held(name), is_new)

    def held(self, name: str) -> Any:
        return self._place.get(name, UNBOUND) if isinstance(self._place, dict) else contents_of(self._place, UNBOUND)

    def restore(self, state: State) -> None:
        self.state = state
        if isinstance(self._place, dict):
            self._place[self.name] = state.value
        else:
            self._place.cell_contents = state.value


class Undeclared:
    """A parameter of a `jit` function, until the line that annotates it."""

    def __init__(self, name: str, declare: Callable[[Any], Any]) -> None:
        self.description, self.declare = f"'{name}', whose annotation has not been reached", declare

    def __getattr__(self, name: str) -> Any:
        raise refusal(f"cannot use {self.description}")

    def __getitem__(self, key: Any) -> Any:
        raise refusal(f"cannot use {self.description}")


def now(value: Any) -> Any:
    """A variable is read where Python evaluates it."""
    if issubclass(type(value), Iterator) and not isinstance(value, io.IOBase):
        _check_change(value)
        if id(value) in current().spent:
            raise refusal("the running kernel decides how much of this iterator an earlier loop has taken")
    return value.now() if type(value) is Ref else resolved(value) if type(value) is Maybe else value


def _check_change(holder: Any) -> None:
    scope = current().scope.control
    if scope.parent and (id(holder) in scope.watched.objects or isinstance(holder, types.ModuleType)):
        raise changed_under_control(scope.watched.objects.get(id(holder), (None, "a module"))[1], scope, here())


class _Target:
    """A Python object that is assigned into. A variable in it is assigned to, like one in a name."""

    def __init__(self, holder: Any) -> None:
        object.__setattr__(self, "holder", holder)

    def __getitem__(self, key: Any) -> Any:
        return now(_held(self)[key])

    def __getattribute__(self, name: str) -> Any:
        return now(getattr(_held(self), name))

    def __setitem__(self, key: Any, value: Any) -> None:
        holder, old = _held(self), None
        if isinstance(holder, list | dict):
            with suppress(IndexError):
                old = holder.get(key) if isinstance(holder, dict) else holder[key]
        if type(old) is Ref and is_scalar(value) and id(holder) not in current().scope.control.watched.objects:
            holder[key] = variable(old.dtype, value)  # a copy of the holder keeps the old value
        elif not _assign_through(old, value):
            _check_change(holder)
            holder[key] = value

    def __setattr__(self, name: str, value: Any) -> None:
        if not _assign_through(getattr(_held(self), "__dict__", {}).get(name), value):
            _check_change(_held(self))
            setattr(_held(self), name, value)

    def __delitem__(self, key: Any) -> None:
        del _held(self)[key]

    def __delattr__(self, name: str) -> None:
        delattr(_held(self), name)


def _held(target: _Target) -> Any:
    return object.__getattribute__(target, "holder")


def _assign_through(old: Any, value: Any) -> bool:
    is_variable = type(old) is Ref and (old.scope is None or old.scope.is_open)
    if is_variable and is_scalar(value) and not (type(value) is Ref and value.is_new):
        old.assign(value)
        return True
    return False


class Frame:
    """One call of a rewritten function. `names` is a function that mentions each name, and so has their cells."""

    now, compare = staticmethod(now), staticmethod(python_operators.compare)
    call, stops, leave = staticmethod(exits.call), staticmethod(exits.stops), staticmethod(exits.leave)
    run_block, clean_up = staticmethod(exits.run_block), staticmethod(exits.clean_up)
    both, either, choose = staticmethod(branches.both), staticmethod(branches.either), staticmethod(branches.choose)
    truth, negation = staticmethod(expressions.truth), staticmethod(expressions.negation)
    field, joined = staticmethod(showing.field), staticmethod(showing.joined)

    def __init__(self, names: types.FunctionType, local: Sequence[str], declared: Sequence[str]) -> None:
        self._trace, self._globals = current("a function that a kernel defines"), names.__globals__
        self._cells = dict(zip(names.__code__.co_freevars, names.__closure__ or (), strict=True))
        self._slots: dict[str, _Name] = {}
        for name in local:
            slot = self._slot(name, is_new=True)
            slot.restore(slot.state._replace(value=_named(name, slot.state.value, "parameter")))
        for name in declared:
            self._slot(name)

    def _slot(self, name: str, is_new: bool = False) -> _Name:
        if name not in self._slots:
            place = self._cells.get(name, self._globals)
            key = id(place), name
            if key not in self._trace.slots:
                self._trace.slots[key] = _Name(self._trace, name, place, is_new)
            self._slots[name] = self._trace.slots[key]
        return self._slots[name]

    def read(self, name: str, value: Any) -> Any:
        slot, scope = self._slot(name), self._trace.scope.control
        slot.read()
        if type(value := now(value)) in (Poison, Maybe):
            if isinstance(poison := getattr(value, "absent", value), Poison):
                raise poison.error(f"'{name}'")
        elif slot.state.depth < scope.depth and not issubclass(type(value), _UNCHANGING):
            scope.watched.add(value, f"'{name}'", here())
            return now(value)
        return value

    def bound(self, name: str, anew: bool = False) -> None:
        """Python has just bound the name. Unless that is `anew`, as by a loop, a variable in it gets the value."""
        slot = self._slot(name)
        value = slot.held(name)
        if not anew and name != "_" and _assign_through(slot.state.value, value):
            slot.read()
            slot.restore(slot.state)
        else:
            slot.write(_named(name, value), at=here())

    def assign(self, name: str, value: Any) -> Any:
        slot = self._slot(name)
        before = slot.state
        slot.restore(before._replace(value=value))
        slot.state = before
        self.bound(name)
        return now(slot.state.value)

    def update(self, operator: str, old: Any, value: Any) -> Any:
        return python_operators.UPDATES[operator](old, value)

    def target(self, holder: Any) -> Any:
        return holder if isinstance(holder, Buffer | Expr) else _Target(holder)

    def declare(self, name: str, annotation: Thunk) -> None:
        if type(old := self._slot(name).state.value) is Undeclared:
            self.assign(name, old.declare(annotation()))

    def annotated(self, value: Any, annotation: Thunk) -> Any:
        kind = None
        if is_scalar(value) and type(value) is not Ref:
            with suppress(NameError):  # Python does not evaluate it, so it may name what only a type checker imports
                kind = annotation()
        return convert(value, kind) if isinstance(kind, dtype) else value

    def subject(self, value: Any) -> Any:
        if any(map(is_dynamic, value if isinstance(value, tuple | list) else [value])):
            raise refusal("'match' runs when compiling, but this value is only known when the kernel runs; use 'if'")
        return expressions.plain(value)

    def check(self, condition: Any, message: Thunk, text: str) -> None:
        if condition is False:
            raise AssertionError(*([] if (said := message()) is None else [said]))
        if condition is not True and self._trace.scope.launch is not None:
            device_assert(condition, str(message() or text))
        elif condition is not True:
            self._trace.add(Assert(expression(condition), str(message() or text)))

    def check_caught(self) -> None:
        if isinstance(error := sys.exception(), expressions.NotKnown):
            raise error

    def check_raise(self) -> None:
        call = next((level for level in reversed(self._trace.levels) if level.construct == "function"), None)
        if call and self._trace.scope.construct == "branch" and self._trace.scope is not call.scope:
            raise refusal("the running kernel cannot raise an exception; use 'assert' instead")

    def callee(self, function: Any) -> Any:
        """The user's own functions are rewritten too, and the built-in ones take values of the kernel."""
        kind, scope = type(function), self._trace.scope.control
        if scope.parent and type(getattr(function, "__self__", None)).__module__.startswith(("random", "numpy.random")):
            raise changed_under_control("a random number generator", scope, here())
        if kind is types.FunctionType:
            return self._helper(function)
        if kind is types.MethodType:
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if kind is functools.partial:
            return functools.partial(self.callee(function.func), *function.args, **function.keywords)
        if id(function) in (id(map), id(functools.reduce)):
            return lambda applied, *values: function(self.callee(applied), *values)
        if function is range:
            return functools.partial(_range, unrolls=True)
        if function is breakpoint:
            return functools.partial(showing.stop, self._visible, self._globals)
        if kind is types.BuiltinMethodType and function.__name__ in _CHANGING_METHODS:
            if not isinstance(function.__self__, types.ModuleType):
                _check_change(function.__self__)
        elif callable(function) and type(kind.__call__) is types.FunctionType and is_users(kind.__module__):
            return types.MethodType(self.callee(kind.__call__), function)
        return python_operators.BUILTINS.get(id(function), function)

    def _visible(self) -> dict[str, Any]:
        """The function's own names that have a value here."""
        found = {}
        for name in self._cells:
            with suppress(CompileError):
                value = self._slot(name).state.value
                # A read makes a loop carry the name, which the points of a T.Parallel cannot.
                value = now(value) if self._trace.scope.in_parallel else self.read(name, value)
                if isinstance(value, Expr | Buffer):
                    check_alive(value)
                if type(value) not in (Poison, Maybe, Undeclared):
                    found[name] = value
        return found

    def _helper(self, function: types.FunctionType) -> Any:
        if not is_users(function.__globals__.get("__name__")) or is_rewritten(function):
            return function
        if (definition := _helpers_definition(function)) is not None:
            return rewritten(function, definition, {}, is_helper=True)
        # As it stands, it gets an error from any condition or loop of the kernel, so only its globals need watching.
        if (scope := self._trace.scope.control).parent:
            scope.watched.add(function, f"a global of {function.__name__}", here(), follow_code=True)
        return function

    def deferring(self, function: Any) -> Any:
        """For a call whose arguments are functions that evaluate them."""
        if id(function) in maths.DEFERRING:
            return maths.DEFERRING[id(function)]
        called = self.callee(function)
        return lambda *args, **options: called(*[each() for each in args], **{k: v() for k, v in options.items()})

    def iterable(self, function: Any, is_helper: bool) -> Any:
        """In a `for` statement, `range` makes a loop of the kernel."""
        return functools.partial(_range, unrolls=is_helper) if function is range else function

    def branch(self, condition: Any, then: _Block, otherwise: _Block = lambda: None) -> None:
        branches.choose(condition, lambda: exits.run_block(then), lambda: exits.run_block(otherwise))

    @contextmanager
    def _loop(self, construct: str, assigned: Sequence[str], otherwise: _Block | None) -> Iterator[exits.Level]:
        with exits.level(construct, [self._slot(name) for name in assigned]) as own:
            yield own
        if otherwise is not None:
            self.branch(exits.holds(own.running), otherwise)

    def for_loop(self, values: Any, assigned: Sequence[str], body: _Block, otherwise: _Block | None = None) -> None:
        if isinstance(values, Expr):
            raise refusal("a scalar cannot be iterated over; count up to it with T.serial")
        with self._loop(values.construct if type(values) is Loop else "loop", assigned, otherwise) as own:
            if type(values) is Loop and not values.unrolled:
                values.run(lambda index: exits.run_trip(own, body, index))
                return
            pending, ended, guarded = iter(values), [], 0

            def trip() -> None:
                for value in pending:
                    return exits.run_trip(own, body, now(value))
                return ended.append(True)

            while not ended and exits.holds(own.running) is not False:
                _check_trips(guarded := guarded + (own.running.state.value is not True))
                exits.when_running(own, trip)
            if guarded and pending is values:
                self._trace.spent[id(values)] = values

    def while_loop(self, test: Thunk, assigned: Sequence[str], body: _Block, otherwise: _Block | None = None) -> None:
        """It runs when compiling for as long as Python can tell whether it goes on."""

        def trip() -> Any:
            exits.run_trip(own, body)
            return exits.when_running(own, test)

        def rest(first: Any) -> None:
            if (first := test() if first is None else first) is not False:
                repeat(first, trip)

        with self._loop("loop", assigned, otherwise) as own:
            goes_on, traced = test(), 0
            while goes_on is True and exits.holds(own.running) is True:
                before = self._trace.statements, len(self._trace.scope.body)
                exits.run_trip(own, body)
                traced += before != (self._trace.statements, len(self._trace.scope.body))
                _check_trips(traced)
                goes_on = exits.holds(own.running) is True and test()
            exits.when_running(own, functools.partial(rest, goes_on if exits.holds(own.running) is True else None))


def _range(*bounds: Any, unrolls: bool) -> Any:
    return range(*bounds) if unrolls and not any(map(is_dynamic, bounds)) else serial(*bounds)


def _check_trips(count: int) -> None:
    if count > _MOST_TRIPS:
        advice = "to make it a loop of the kernel, use 'range', or keep what its condition tests in T.alloc_var"
        raise refusal(f"this loop runs when compiling, and has not ended after {_MOST_TRIPS} trips", advice)


def _named(name: str, value: Any, how: str = "name") -> Any:
    """Gives a value its first name. A name becomes a variable only if that is new."""
    if type(value) is Ref:
        if value.is_new and how == "name":  # it may also be in a list
            value = variable(value.dtype, value)
        value.buffer.name = value.buffer.name or name
        is_kept, value.is_new = value.is_new, False
        return value if is_kept else value.now().bound(how)
    if issubclass(type(value), Buffer | Expr) and not isinstance(value, Constant):
        own = value.now() if hasattr(value, "buffer") else value
        own.name = own.name or name
    if type(value) is MbarrierArray:
        value.name = value.name or name
    return value.bound(how) if type(value) is Element else value


def is_rewritten(function: types.FunctionType) -> bool:
    return NEW_FRAME in function.__code__.co_freevars or "_tilemlir_frame" in function.__code__.co_freevars


_definitions: dict[int, tuple[types.CodeType, Definition | None]] = {}


def _helpers_definition(function: types.FunctionType) -> Definition | None:
    code = function.__code__
    if id(code) not in _definitions:
        _definitions[id(code)] = code, None
        if not any(_SEE_THEIR_CALLER.intersection(inner.co_names) for inner in codes_in(code)):
            with suppress(NoSource):
                _definitions[id(code)] = code, definition_of(function)
    return _definitions[id(code)][1]


@functools.lru_cache(maxsize=1024)
def _annotations_names(definition: Definition) -> frozenset[str]:
    annotations = (node.annotation for node in own_nodes(definition) if isinstance(node, ast.AnnAssign))
    return frozenset(node.id for each in annotations for node in ast.walk(each) if isinstance(node, ast.Name))


_rewrite = functools.lru_cache(maxsize=1024)(rewrite)


def rewritten(
    function: types.FunctionType, definition: Definition, outer: Mapping[str, Any], is_helper: bool = False
) -> types.FunctionType:
    """`outer` has the locals around the definition, which a postponed annotation can name without capturing them."""
    code = function.__code__
    cells = {name: types.CellType(outer[name]) for name in sorted(_annotations_names(definition)) if name in outer}
    cells |= {**dict(zip(code.co_freevars, function.__closure__ or (), strict=True)), NEW_FRAME: types.CellType(Frame)}
    new_code = _rewrite(code, definition, tuple(cells), is_helper)
    closure = tuple(cells[name] for name in new_code.co_freevars)
    made = types.FunctionType(new_code, function.__globals__, code.co_name, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


@contextmanager
def deep_stack() -> Iterator[None]:
    """Each level of a long expression or of nested blocks takes several of Python's frames."""
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _RECURSION_LIMIT))
    try:
        yield
    except RecursionError:
        advice = "shorten the expression or the nesting; a function that calls itself must end on Python's own values"
        raise refusal(f"this kernel takes more than {_RECURSION_LIMIT} nested Python calls to trace", advice) from None
    finally:
        sys.setrecursionlimit(before)
