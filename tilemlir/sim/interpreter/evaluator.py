"""Runs scalar code: `arith`, `math`, `scf`'s loops and branch, `memref.dim` and `cf.assert`. Other ops go to hooks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import MemoryEffectKind, get_effects

from tilemlir.diagnostics import CompileError, format_diagnostic, location_of, name_of
from tilemlir.ir.numerics import Numbers
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.scalar_ops import DIVISIONS, rule_for, signed

Hook = Callable[..., Any]
"""Called with the op and its operands' values. Returns its result, a sequence if it has several, or `None`."""

MOST_REPEATS = 2**28
"""Of one loop's trips, or one launch's blocks."""


def simulation_error(op: Operation, message: str) -> SimulationError:
    return SimulationError(format_diagnostic("error", message, op))


class TooLongError(SimulationError):
    """The interpreter has given up, on a program that may be valid."""


class Evaluator:
    """Scalars are NumPy scalars of their own type. A memref may be any object with a `shape`.

        Evaluator({"tile.launch": lambda op, *grid: grids.append(grid)}).run(function.body.block, arguments)

    Inside a `tile.parallel`, a value that depends on the point is an array, and `active` marks the points that
    take the current branch or trip. What the other points compute is never used.
    """

    def __init__(self, hooks: Mapping[str, Hook] | None = None, most_repeats: int = MOST_REPEATS) -> None:
        self._most_repeats = most_repeats
        self.values: dict[SSAValue, Any] = {}
        self.active: Numbers = np.True_
        self._hooks: dict[str, Hook] = {
            "scf.for": self._loop,
            "scf.while": self._while,
            "scf.if": self._branch,
            "memref.dim": _size,
            "cf.assert": self._assert,
            **(hooks or {}),
        }
        self._steps: dict[Block, list[tuple[Callable[..., Any], tuple[SSAValue, ...], tuple[SSAValue, ...]]]] = {}

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Runs `block` and returns its terminator's operands. A hook may call this on its op's body."""
        with np.errstate(all="ignore"):
            return self._run(block, arguments)

    def refuse_runaway(self, op: Operation, count: int, what: str) -> None:
        if count > self._most_repeats:
            message = f"{count} {what} would take hours to interpret; the limit is {self._most_repeats}"
            raise TooLongError(format_diagnostic("error", message, op))

    def _run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        values, end = self.values, block.last_op
        if block not in self._steps:
            body = [op for op in block.ops if op is not end]
            self._steps[block] = [(self._step_for(op), tuple(op.operands), tuple(op.results)) for op in body]
        values.update(zip(block.args, arguments, strict=True))
        for step, operands, results in self._steps[block]:
            outcome = step(*[values[operand] for operand in operands])
            if len(results) == 1:
                values[results[0]] = outcome
            elif results:
                values.update(zip(results, outcome, strict=True))
        return [values[operand] for operand in end.operands] if end else []

    def _step_for(self, op: Operation) -> Callable[..., Any]:
        if hook := self._hooks.get(op.name):
            return lambda *operands: hook(op, *operands)
        rule = rule_for(op)
        if rule is None:
            raise CompileError(f"{op.name} cannot be interpreted", op)
        if op.name not in DIVISIONS:
            return rule

        def divide(dividend: Numbers, divisor: Numbers) -> Numbers:
            if np.any(self.active & (divisor == 0)):
                raise simulation_error(op, f"{op.name} divides by {name_of(op.operands[1])}, which is zero")
            return rule(dividend, divisor)

        return divide

    @contextmanager
    def _only(self, points: Numbers) -> Iterator[None]:
        outer, self.active = self.active, points
        try:
            yield
        finally:
            self.active = outer

    def _merge(self, condition: Numbers, where_true: Sequence[Any], where_false: Sequence[Any]) -> list[Any]:
        return [np.where(condition, a, b) for a, b in zip(where_true, where_false, strict=True)]

    def _assert(self, op: Operation, condition: Numbers) -> None:
        if not condition:
            message, at = op.properties["msg"], location_of(op)
            assert isinstance(message, StringAttr)
            place = f"{at.filename.data}:{at.line.data}:{at.column.data}: " if at else ""
            about = ", ".join(sorted(map(name_of, _arguments_behind(op.operands[0]))))
            raise ValueError(f"{place}assertion{' on ' + about if about else ''} failed: {message.data}")

    def _branch(self, op: Operation, condition: Numbers) -> Any:
        outcomes = []
        for region, points in zip(op.regions, (self.active & condition, self.active & ~condition), strict=True):
            if region.first_block and points.any():
                with self._only(points):
                    outcomes.append(self._run(region.first_block))
        if not op.results:
            return None
        results = outcomes[0] if len(outcomes) == 1 else self._merge(condition, *outcomes)
        return results[0] if len(results) == 1 else results

    def _loop(self, op: Operation, start: Numbers, stop: Numbers, step: Numbers, *initial: Numbers) -> Any:
        body, carried, dtype = op.regions[0].block, list(initial), start.dtype
        start, stop, step = signed(start), signed(stop), signed(step)
        if np.any(stuck := self.active & (step <= 0)):
            found = np.broadcast_to(step, stuck.shape)[stuck][0]
            raise simulation_error(op, f"the step of scf.for must be positive, but it is {found}")
        if start.ndim == stop.ndim == step.ndim == 0:
            self.refuse_runaway(op, -((int(start) - int(stop)) // int(step)), "trips")
            for index in range(int(start), int(stop), int(step)):
                carried = self._run(body, [dtype.type(index), *carried])
        else:
            current, running = start, self.active & (start < stop)
            trips = np.ceil((np.asarray(stop, np.float64) - start) / step)
            self.refuse_runaway(op, int(np.where(running, trips, 0).max()), "trips")
            while running.any():
                with self._only(running):
                    carried = self._merge(running, self._run(body, [current, *carried]), carried)
                following = current + step
                current, running = following, running & (following < stop) & (following > current)  # not wrapped
        return carried[0] if len(carried) == 1 else carried

    def _while(self, op: Operation, *initial: Numbers) -> Any:
        """A point that has left the loop keeps the values with which it left."""
        before, after = (region.block for region in op.regions)
        carried, running, results = list(initial), self.active, None
        for _ in range(self._most_repeats + 1):
            with self._only(running):
                going_on, *passed = self._run(before, carried)
            results = passed if results is None or running.ndim == 0 else self._merge(running, passed, results)
            running = running & going_on
            if not running.any():
                return results[0] if len(results) == 1 else results
            with self._only(running):
                previous, carried = carried, self._run(after, passed)
            if all(map(_has_same_bits, previous, carried)) and not may_write(op):
                raise simulation_error(op, "this scf.while never ends: a trip changes no value and writes no memory")
        message = f"this scf.while has not ended after {self._most_repeats} trips, which is the limit"
        raise TooLongError(format_diagnostic("error", message, op))


def _size(op: Operation, memref: Any, dimension: Numbers) -> Numbers:
    return np.int64(memref.shape[dimension])


def _has_same_bits(one: Numbers, other: Numbers) -> bool:
    return bool(np.shape(one) == np.shape(other) and np.asarray(one).tobytes() == np.asarray(other).tobytes())


def may_write(op: Operation) -> bool:
    """A cluster barrier counts, since another block may write meanwhile."""
    effects = get_effects(op)
    return effects is None or any(effect.kind == MemoryEffectKind.WRITE for effect in effects)


def _arguments_behind(value: SSAValue) -> set[SSAValue]:
    """The block arguments that `value` is computed from."""
    seen, pending = {value}, [value]
    while pending:
        if isinstance(owner := pending.pop().owner, Operation):
            pending += set(owner.operands) - seen
            seen.update(owner.operands)
    return {source for source in seen if isinstance(source.owner, Block)}
