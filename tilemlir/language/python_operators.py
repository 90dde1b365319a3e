"""Python's operators and built-in functions that a class cannot overload, for values of the running kernel."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tilemlir.language import dtypes
from tilemlir.language.branches import Thunk, both, choose, either
from tilemlir.language.expressions import Apply, Expr, binary, convert, is_dynamic, negation, operand, truth
from tilemlir.language.places import refusal
from tilemlir.language.promotion import holding_type
from tilemlir.language.showing import show
from tilemlir.language.slots import Maybe

UPDATES = {
    **{name: getattr(operator, f"i{name.lower()}") for name in ("Add", "Sub", "FloorDiv", "Mod", "Pow")},
    **{"Mult": operator.imul, "MatMult": operator.imatmul, "Div": operator.itruediv, "LShift": operator.ilshift},
    **{"RShift": operator.irshift, "BitOr": operator.ior, "BitXor": operator.ixor, "BitAnd": operator.iand},
}


def _is(a: Any, b: Any) -> Any:
    if isinstance(b, Expr) and not isinstance(a, Expr):
        a, b = b, a
    if isinstance(a, Maybe) and b is None:
        return negation(a.flag)
    if isinstance(a, Expr) and isinstance(b, bool):
        return a.dtype == dtypes.boolean and truth(a == b)
    if is_dynamic(a) and isinstance(b, Expr | int | float) and a is not b:
        raise refusal("'is' cannot compare numbers of the running kernel; use '=='")
    return a is b


def _in(value: Any, container: Any) -> Any:
    if isinstance(container, tuple | list) and any(map(is_dynamic, (value, *container))):
        return _any(item == value for item in container)
    if isinstance(container, range) and is_dynamic(value) and container:
        low, high = sorted((container[0], container[-1]))
        return (low <= value) & (value <= high) & (value % container.step == low % container.step)
    return value in container


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    **{"Eq": operator.eq, "NotEq": operator.ne, "Lt": operator.lt, "LtE": operator.le},
    **{"Gt": operator.gt, "GtE": operator.ge, "Is": _is, "In": _in},
    "IsNot": lambda a, b: negation(_is(a, b)),
    "NotIn": lambda a, b: negation(_in(a, b)),
}


def compare(names: tuple[str, ...], left: Any, right: Any, *rest: Thunk) -> Any:
    """A chain such as `a < b <= c`."""
    found = _COMPARISONS[names[0]](left, right)
    return both(found, lambda: compare(names[1:], right, rest[0](), *rest[1:])) if rest else found


def _any(values: Iterable[Any]) -> Any:
    pending, ended = iter(values), []

    def following() -> Any:
        for value in pending:
            return truth(value)
        ended.append(True)
        return False

    found: Any = False
    while not ended and found is not True:
        found = truth(either(found, following))
    return found


def _all(values: Iterable[Any]) -> Any:
    return negation(_any(map(negation, values)))


def _extremum(own: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def extremum(*values: Any, key: Any = None, **default: Any) -> Any:
        items = list(values[0] if len(values) == 1 else values)
        if not items or (key is None and not any(isinstance(item, Expr) for item in items)):
            return own(items, **default)
        best, best_key = items[0], key and key(items[0])
        for item in items[1:]:
            if key is not None:
                pairs = (item, item_key := key(item)), (best, best_key)
                best, best_key = choose(beats(item_key, best_key), *(lambda pair=pair: pair for pair in pairs))
                continue
            kind = holding_type(operand(best), operand(item))
            a, b = (side if kind == dtypes.index else convert(side, kind) for side in (best, item))
            if dtypes.is_float(kind) and kind.bits > 8 and (is_dynamic(a) or is_dynamic(b)):
                best = Apply(f"first_{own.__name__}", kind, a, b)
            elif dtypes.is_float(kind):
                best = choose(beats(b, a), *(lambda side=side: side for side in (b, a)))
            else:
                best = binary(own.__name__, a, b)
        return best

    return extremum


def _conversion(own: type, traced: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *args, **options: traced(*args) if len(args) == 1 and is_dynamic(args[0]) else own(*args, **options)


BUILTINS: dict[int, Callable[..., Any]] = {
    id(builtins.print): show,
    id(builtins.any): _any,
    id(builtins.all): _all,
    id(builtins.min): _extremum(min, operator.lt),
    id(builtins.max): _extremum(max, operator.gt),
    id(builtins.bool): _conversion(bool, truth),
    id(builtins.int): _conversion(int, lambda x: convert(x, dtypes.index)),
    id(builtins.float): _conversion(float, lambda x: convert(x, dtypes.common_type(x.dtype, dtypes.float32))),
}
