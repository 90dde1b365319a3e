"""Notices changes to Python objects: those that a kernel's loop or branch may not change, and those that `jit` read."""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections import UserList, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from operator import is_
from typing import Any

import numpy as np

_LIBRARIES = frozenset({"tilemlir", "numpy", "torch", "ml_dtypes", "xdsl", "_pytest", *sys.stdlib_module_names})
"""Under pytest, each `assert` names a module of `_pytest`, from which the whole session can be reached."""
_VALUES = frozenset({int, float, bool, complex, str, bytes, type(None)})
_READS_ANY_FIELD = frozenset({"vars", "getattr", "asdict", "astuple", "__dict__", "repr", "str", "format"})
_READS_A_TENSOR = frozenset({"item", "tolist", "numpy", "float", "int"})
_MEASURES = ("shape", "dtype", "ndim", "size")
_PLAIN_HOLDERS = ("Namespace", "SimpleNamespace", "_local")
_WRAPPED = ("__func__", "__self__", "fget", "func", "args", "keywords")
_WRAPPERS = (
    *(types.MethodType, types.BuiltinMethodType, staticmethod, classmethod),
    *(property, functools.partial, functools.cached_property),
)
_ABSENT = object()


def is_users(module: Any) -> bool:
    """Whether a module's name is that of the user's code, not of a library that knows nothing of kernels."""
    return str(module).partition(".")[0] not in _LIBRARIES


def same_value(a: Any, b: Any) -> bool:
    """It tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    return repr(a) == repr(b) if isinstance(a, float | complex | np.generic) else type(a) in _VALUES and a == b


def contents_of(cell: types.CellType, absent: Any = _ABSENT) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return absent


@dataclass(eq=False)
class Watch:
    look: Callable[[], tuple[Any, ...]]
    seen: tuple[Any, ...]
    label: str
    at: Any

    def has_changed(self) -> bool:
        now, seen = self.look(), self.seen
        return len(now) != len(seen) or not (all(map(is_, now, seen)) or all(map(same_value, now, seen)))


class Snapshot:
    """With `follows_code`, it takes in the globals and closures of functions, and only the fields that they name."""

    def __init__(self, follows_code: bool = False) -> None:
        self.objects: dict[int, tuple[Any, str]] = {}
        self.watches: list[Watch] = []
        self._follows_code = follows_code
        self._names: set[str] = set()

    def changes(self) -> Iterator[Watch]:
        return filter(Watch.has_changed, self.watches)

    def has_changed(self) -> bool:
        return next(self.changes(), None) is not None

    def add(self, root: Any, label: str, at: Any = None, follow_code: bool = False) -> None:
        pending: list[Any] = [root]
        if follow_code:
            self.objects.pop(id(root), None)
        unnamed: list[tuple[str, Callable[[], tuple[Any, ...]]]] = []

        def watch(look: Callable[[], tuple[Any, ...]]) -> None:
            self.watches.append(Watch(look, seen := look(), label, at))
            if not _VALUES.issuperset(map(type, seen)):
                pending.extend(seen)

        while pending:
            if type(value := pending.pop()) not in _VALUES and id(value) not in self.objects:
                self.objects[id(value)] = value, label
                pending += self._parts(value)
                for name, look in self._looks(value, follow_code or self._follows_code):
                    watch(look) if name is None else unnamed.append((name, look))
            if not pending:
                wanted = [each for each in unnamed if each[0] in self._names or "*" in self._names]
                unnamed = [each for each in unnamed if each[0] not in self._names and "*" not in self._names]
                for _, look in wanted:
                    watch(look)

    @staticmethod
    def _parts(value: Any) -> list[Any]:
        """What it holds for good."""
        kind = type(value)
        if issubclass(kind, tuple | frozenset):
            return [*value, kind]
        if issubclass(kind, _WRAPPERS):
            return [getattr(value, name, None) for name in _WRAPPED]
        if issubclass(kind, type):
            return list(value.__bases__) if is_users(value.__module__) else []
        wrapped = vars(value).get("__wrapped__") if callable(value) and hasattr(value, "__dict__") else None
        defaults = (value.__defaults__, value.__kwdefaults__) if kind is types.FunctionType else ()
        return [kind, wrapped, *defaults]

    def _looks(self, value: Any, follow_code: bool) -> Iterator[tuple[str | None, Callable[[], tuple[Any, ...]]]]:
        """Ways to see each part of it that can change. One with a name matters only to code that has that name."""
        kind = type(value)
        if issubclass(kind, Mapping):
            yield None, lambda: (*value, *value.values())
        elif issubclass(kind, list | set | deque | UserList):
            yield None, lambda: tuple(value)
        elif issubclass(kind, np.ndarray | bytearray) or kind.__module__ == "array":
            yield None, lambda: (bytes(value) if kind is bytearray else value.tobytes(),)
        elif hasattr(kind, "data_ptr"):
            yield from ((name, lambda: (value._version,)) for name in _READS_A_TENSOR)
        elif kind is types.FunctionType and follow_code and is_users(value.__globals__.get("__name__")):
            yield from ((None, look) for look in self._looks_of_function(value))
        if _has_users_fields(value) and (follow_code or not issubclass(kind, types.ModuleType)):
            slots = [name for base in kind.__mro__ for name, each in vars(base).items() if type(each) is _SLOT]
            if slots and is_users(kind.__module__) and not issubclass(kind, type):
                yield None, lambda: tuple(getattr(value, name, _ABSENT) for name in slots)
            fields = vars(value) if hasattr(value, "__dict__") else {}
            if not follow_code:
                yield None, lambda: tuple(fields.values())
                return
            # A class's field can be overridden on an instance, and a method is reached by its operator.
            for name in {*fields, *(name for name in dir(kind) if not name.startswith("__"))}:
                is_method = name.startswith("__") and callable(fields[name])
                yield None if is_method else name, _entry(fields, name)

    def _looks_of_function(self, function: types.FunctionType) -> Iterator[Callable[[], tuple[Any, ...]]]:
        code, cells = (
            function.__code__,
            dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)),
        )
        outer_names, only_measured, names = _names_in(code)
        self._names |= {*names, *("*" for _ in names & _READS_ANY_FIELD), *("environ" for _ in names & {"getenv"})}
        yield lambda: (function.__code__,)
        yield from (_entry(sys.modules, name) for name in names if name in sys.modules)
        for name in outer_names:
            look = functools.partial(_in_cell, cells[name]) if name in cells else _entry(function.__globals__, name)
            is_array = name in only_measured and isinstance(look()[0], np.ndarray)
            yield functools.partial(_measures, look) if is_array else look


_SLOT = types.MemberDescriptorType


def _has_users_fields(value: Any) -> bool:
    if issubclass(type(value), types.ModuleType):
        return is_users(value.__name__) or value.__name__ == "os"
    if type(value) is types.FunctionType:
        return is_users(value.__globals__.get("__name__"))
    owner = value if issubclass(type(value), type) else type(value)
    return is_users(owner.__module__) or (owner is not value and owner.__name__ in _PLAIN_HOLDERS)


def _entry(fields: Mapping[str, Any], name: str) -> Callable[[], tuple[Any, ...]]:
    return lambda: (fields.get(name, _ABSENT),)


def _measures(look: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(str(getattr(look()[0], name, None)) for name in _MEASURES)


def _in_cell(cell: types.CellType) -> tuple[Any, ...]:
    return (contents_of(cell),)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """It, and those of the functions that it defines."""
    pending = [code]
    while pending:
        yield (code := pending.pop())
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[set[str], set[str], set[str]]:
    """The globals and cells that it uses, those of which it takes only a shape or a type, and all its names."""
    outer, whole = set(code.co_freevars), set()
    for step, following in pairwise(step for inner in codes_in(code) for step in dis.get_instructions(inner)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
            outer.add(step.argval)
        if step.opname.startswith("LOAD_") and step.opname != "LOAD_CLOSURE" and following.argval not in _MEASURES:
            whole.add(str(step.argval))
    return outer, outer - whole, {name for inner in codes_in(code) for name in inner.co_names}
