"""Follows the values of unwritten elements, as MemorySanitizer does. Masked rows read such elements and drop them.

Such a value may be computed with, selected away and kept in tiles. It is a mistake once it reaches a memref, an index
or a branch. Its *origin* numbers the read and the element that it came from, and is 0 for a sound value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Block, Operation

from tilemlir.diagnostics import format_diagnostic
from tilemlir.dialects import tile
from tilemlir.dialects.tile.inspecting import InspectOp
from tilemlir.dialects.tile.threads import ShuffleOp
from tilemlir.ir.numerics import Numbers
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.buffers import Tile, UnwrittenError
from tilemlir.sim.interpreter.conflicts import Access, ConflictLog, spell_index
from tilemlir.sim.interpreter.evaluator import Evaluator, Hook, may_write
from tilemlir.sim.interpreter.scalar_ops import rule_for

_SOUND = np.int64(0)
_DECIDING_OPERANDS = {"arith.andi": 0, "arith.muli": 0, "arith.ori": -1}
"""A sound operand with this value settles the result."""


@dataclass(frozen=True, slots=True)
class Tainted:
    """A scalar, or one for each point."""

    values: Numbers
    origins: Numbers


def _values(operand: Any) -> Any:
    return operand.values if isinstance(operand, Tainted) else operand


def _origins(operand: Any) -> Numbers:
    return operand.origins if isinstance(operand, Tainted) else _SOUND


def _masked(operand: Any) -> Any:
    if not isinstance(operand, Tainted):
        return operand
    values, origins = np.broadcast_arrays(operand.values, operand.origins)
    return np.ma.array(values, mask=origins != 0)


def _marked(values: Numbers, origins: Numbers) -> Any:
    return Tainted(values, origins) if origins.any() else values


def _of_results(op: Operation, outcome: Any, origins: Numbers) -> Any:
    results = [outcome] if len(op.results) == 1 else outcome or []
    marked = [_marked(_values(result), np.maximum(origins, _origins(result))) for result in results]
    return marked[0] if len(marked) == 1 else marked


class FollowingEvaluator(Evaluator):
    """An op that has no rule here must be given sound values."""

    def __init__(self, hooks: Mapping[str, Hook], most_repeats: int, locate: Callable[..., Any]) -> None:
        super().__init__(hooks, most_repeats)
        self._locate = locate
        self._reads: dict[tuple[Operation, str, tuple[int, ...]], int] = {}
        self._in_tiles: WeakKeyDictionary[ConflictLog, Numbers] = WeakKeyDictionary()
        """The origin of each element that does not count as written. A tile and its views have one log."""

    def _step_for(self, op: Operation) -> Callable[..., Any]:
        step = super()._step_for(op)

        def following(*operands: Any) -> Any:
            try:
                if self._reads and any(isinstance(operand, Tainted) for operand in operands):
                    return self._with_tainted(op, step, operands)
                return step(*operands)
            except UnwrittenError as error:
                return self._with_unwritten(op, step, [_values(operand) for operand in operands], error)

        return following

    def _run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        results = super()._run(block, arguments)
        if self._reads and block.last_op and block.last_op.name == "scf.condition":
            results[0] = self._sound(
                results[0], block.parent_op() or block.last_op, "decides whether this loop goes on"
            )
        return results

    def _merge(self, condition: Numbers, where_true: Sequence[Any], where_false: Sequence[Any]) -> list[Any]:
        return [
            _marked(np.where(condition, _values(a), _values(b)), np.where(condition, _origins(a), _origins(b)))
            if isinstance(a, Tainted) or isinstance(b, Tainted)
            else np.where(condition, a, b)
            for a, b in zip(where_true, where_false, strict=True)
        ]

    def _report(self, origin: int, use: Operation, how: str) -> SimulationError:
        op, name, shape = list(self._reads)[(origin >> 32) - 1]
        element = spell_index(np.unravel_index(origin % 2**32, shape))
        text = format_diagnostic("error", f"{op.name} reads {name}[{element}], which nothing has written", op)
        return SimulationError(text if use is op else f"{text}\n{format_diagnostic('note', f'the value {how}', use)}")

    def _sound(self, operand: Any, use: Operation, how: str) -> Any:
        if isinstance(operand, Tainted) and (origins := np.ravel(operand.origins * self.active)).any():
            raise self._report(int(origins[origins != 0][0]), use, how)
        return _values(operand)

    def _origins_in(self, op: Operation, source: Tile) -> Numbers:
        """Of each element, were `op` to read it."""
        number = self._reads.setdefault((op, source.name, source.shape), len(self._reads) + 1)
        origins = np.arange(source.data.size).reshape(source.shape) + (number << 32)
        if (kept := self._in_tiles.get(source.points)) is not None:
            origins = np.where(kept[source.numbers] != 0, kept[source.numbers], origins)
        return origins * ~source.written

    def _keep(self, dest: Tile, origins: Numbers, where: Numbers = ...) -> None:
        if dest.points not in self._in_tiles:
            self._in_tiles[dest.points] = np.zeros(dest.points.shape, np.int64).ravel()
        self._in_tiles[dest.points][dest.numbers[where]] = origins
        dest.written[where] = origins == 0

    def _with_tainted(self, op: Operation, step: Callable[..., Any], operands: Sequence[Any]) -> Any:
        values, origins = [_values(operand) for operand in operands], [_origins(operand) for operand in operands]
        if isinstance(op, InspectOp):
            return step(*map(_masked, operands))
        if op.name == "arith.select":
            return _marked(step(*values), np.maximum(origins[0], np.where(values[0], origins[1], origins[2])))
        if rule := rule_for(op):
            merged = reduce(np.maximum, origins)
            for value, origin in zip(values, origins, strict=True) if op.name in _DECIDING_OPERANDS else ():
                merged = merged * ((origin != 0) | (value != np.array(_DECIDING_OPERANDS[op.name]).astype(value.dtype)))
            return _of_results(op, (step if origins[-1] is _SOUND else rule)(*values), merged)
        if op.name == "scf.if" and not may_write(op):
            return _of_results(op, step(*values), origins[0])
        if op.name in ("scf.for", "scf.while"):
            bounds = [self._sound(one, op, "bounds this loop") for one in operands[: 3 * (op.name == "scf.for")]]
            return step(*bounds, *operands[len(bounds) :])
        if isinstance(op, ShuffleOp):
            mask, lane = (self._sound(operands[at], op, "picks lanes here") for at in (0, 2))
            return _marked(step(mask, values[1], lane), step(mask, origins[1], lane))
        if isinstance(op, tile.StoreOp | tile.FillOp):
            dest, indices = values[1], [self._sound(index, op, "is an index here") for index in operands[2:]]
            if isinstance(op, tile.FillOp):
                step(*values)
                self._keep(dest, origins[0])
                return None
            taking_part, where = self._locate(op, Access.ADD if op.add else Access.WRITE, dest, indices)
            stored = np.broadcast_to(origins[0], taking_part.shape)[taking_part]
            if stored.any() and not isinstance(dest, Tile):
                raise self._report(int(stored[stored != 0][0]), op, f"is stored to {dest.name} here")
            step(*values)
            if stored.any():
                self._keep(dest, stored, where)
            return None
        how = "decides this branch" if op.name == "scf.if" else f"is an operand of this {op.name}"
        return step(*(self._sound(operand, op, how) for operand in operands))

    def _with_unwritten(
        self, op: Operation, step: Callable[..., Any], operands: Sequence[Any], error: UnwrittenError
    ) -> Any:
        """Runs again an op that has stopped, before any write, at an element that does not count as written."""
        tiles = [operand for operand in operands if isinstance(operand, Tile)]
        origins = [self._origins_in(op, one) for one in tiles]
        if isinstance(op, tile.LoadOp):
            taking_part, where = self._locate(op, Access.READ, tiles[0], operands[1:])
            results = [np.zeros(taking_part.shape, np.int64)]
            results[0][taking_part] = origins[0][where]
        elif not (results := _through_tiles(op, operands, origins)):
            origin = int(self._origins_in(op, error.tile)[error.element])
            report = self._report(origin, op, f"leaves the block's tiles by this {op.name}")
            advice = "if those results are never used, as in masked rows, clear the tile first"
            raise SimulationError(f"{report}\n{format_diagnostic('note', advice, None)}") from None
        before = [one.written.copy() for one in tiles]
        for one in tiles:
            one.written[...] = True
        outcome = step(*operands)
        for one, written in zip(tiles, before, strict=True):
            one.written[...] = written
        if isinstance(op, tile.LoadOp):
            return _marked(outcome, results[0])
        dests = [tiles[2]] if isinstance(op, tile.GemmOp) else tiles[-len(results) :]
        for dest, result in zip(dests, results, strict=True):
            self._keep(dest, result)
        return None


def _through_tiles(op: Operation, operands: Sequence[Any], origins: list[Numbers]) -> list[Numbers]:
    """From the origins in each tile among the operands, those that the last of these tiles get."""
    match op:
        case tile.CopyOp() if op.memref is None and op.peer is None:
            return [np.maximum(origins[0], origins[1] * op.add)]
        case tile.GemmOp():
            rows, columns = origins[0].max(0 if op.transpose_a else 1), origins[1].max(1 if op.transpose_b else 0)
            if isinstance(op, tile.ScaledGemmOp):
                rows, columns = np.maximum(rows, origins[3].max(1)), np.maximum(columns, origins[4].max(1))
            return [np.maximum(np.maximum.outer(rows, columns), origins[2] * (not any(operands[len(origins) :])))]
        case tile.ReduceOp() | tile.MultiReduceOp():
            count = len(origins) // 2
            return [reduce(np.maximum, origins[:count]).max(op.axis)] * count
        case tile.ScanOp():
            flipped = (op.axis,) if op.reverse else ()
            return [np.flip(np.maximum.accumulate(np.flip(origins[0], flipped), op.axis), flipped)]
        case tile.SortOp():
            return [origins[0].max(op.axis, keepdims=True)] * (len(origins) - 1)
    return []
