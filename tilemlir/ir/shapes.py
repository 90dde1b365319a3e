"""The shapes of a function's tensors as plain data, so that a call can allocate its results without the compiler.

With `X: T.Tensor((n,))` and `Y = T.empty((2 * n,))`, an equation says that n is the size of X, and the formula for the
size of Y has three steps: ("constant", 2), ("size", "n") and ("mul", 0, 1).
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "lshift", "rshift", "xor")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max},
    "ceildiv": lambda a, b: -(-a // b),
    "truncdiv": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
    "truncmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
}
_STEPS: dict[str, Callable[..., Any]] = {**ON_INTEGERS, "cast": lambda a: a, "select": lambda c, a, b: a if c else b}

Formula = Sequence[Sequence[Any]]
"""Steps, of which the last gives the size. An operation names its operands by their steps' positions."""
Equation = tuple[str, int, int, int, int, int]
"""(name, position, dim, packing, slope, offset): that argument's size, times `packing`, is name * slope + offset."""


class Shapes(NamedTuple):
    sizes: Sequence[Sequence[int | Formula] | None]
    """For each argument. None for a scalar, and where nothing is known."""
    equations: Sequence[Equation] = ()
    unused: Sequence[int] = ()
    """The positions of the tensors whose elements the function never touches."""
    idle: Sequence[str] = ()
    """The sizes that no statement uses."""

    def of(self, position: int, given: Mapping[int, Any], zero: Sequence[str] = ()) -> tuple[Any, ...] | None:
        """From the shapes and scalars of the arguments that are `given`. None if they do not decide it."""
        if (sizes := self.sizes[position]) is None:
            return None
        values: dict[Any, Any] = dict(given)
        for name, at, dim, packing, slope, offset in self.equations:
            if name not in values and at in given:
                values[name] = (given[at][dim] * packing - offset) // slope
        values = dict.fromkeys(zero, 0) | values
        try:
            return tuple(size if isinstance(size, int) else _evaluate(size, values) for size in sizes)
        except KeyError:
            return None

    def for_none(self, position: int, given: Mapping[int, Any]) -> tuple[Any, ...] | None:
        """Of a tensor that the caller gives as None. A size that nothing gives or uses may as well be 0."""
        return self.of(position, given, self.idle) if position in self.unused else None


def with_products(sizes: Sequence[Sequence[int] | None], products: Mapping[int, Sequence[Sequence[int]]]) -> Shapes:
    """`products` gives the sizes of some arguments: each a factor, then pairs of a position and a dimension."""
    equations: list[Equation] = []

    def formula(product: Sequence[int]) -> Formula:
        steps: list[Sequence[Any]] = [("constant", product[0])]
        for at, dim in zip(product[1::2], product[2::2], strict=True):
            equations.append((f"{at}.{dim}", at, dim, 1, 1, 0))
            steps += [("size", f"{at}.{dim}"), ("mul", len(steps) - 1, len(steps))]
        return tuple(steps)

    every = [tuple(map(formula, products[at])) if at in products else shape for at, shape in enumerate(sizes)]
    return Shapes(every, tuple(equations))


def _evaluate(formula: Formula, values: Mapping[Any, Any]) -> Any:
    """The values may be PyTorch's symbolic integers."""
    found: list[Any] = []
    for op, *operands in formula:
        if op == "constant":
            found.append(operands[0])
        elif op == "size":
            found.append(values[operands[0]])
        elif op == "argument":
            position, name = operands
            if not isinstance(value := values[position], numbers.Integral) and type(value).__name__ != "SymInt":
                raise TypeError(f"argument {name}: expected an integer, got {type(value).__name__}")
            found.append(int(value) if isinstance(value, numbers.Integral) else value)
        elif op == "float":
            raise ValueError(f"a tensor cannot be allocated with the size {operands[0]}; compute it with integers")
        else:
            found.append(_STEPS[op](*(found[at] for at in operands)))
    return found[-1]
