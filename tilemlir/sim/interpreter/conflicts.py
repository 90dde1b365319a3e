"""Finds two blocks of a launch, or two points of a `tile.parallel`, that depend on each other's order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from enum import Enum

import numpy as np
from xdsl.ir import Operation

from tilemlir.ir.numerics import Numbers
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.evaluator import simulation_error


class Access(Enum):
    READ = "reads"
    WRITE = "writes"
    ADD = "adds to"
    UPDATE = "atomically updates"
    POLL = "atomically reads"


CLASHES = {
    Access.READ: (Access.WRITE, Access.ADD, Access.UPDATE),
    Access.WRITE: tuple(Access),
    Access.ADD: (Access.READ, Access.WRITE),
    Access.UPDATE: (Access.READ, Access.WRITE),
    Access.POLL: (Access.WRITE,),
}


def spell_index(index: Numbers) -> str:
    return ", ".join(str(int(coordinate)) for coordinate in index)


class ConflictLog:
    """For one buffer and one kind of worker: who has read, written and added to each element.

    A mark is a worker's number, or one past the last worker for "several". Each round (a launch or a parallel)
    numbers its workers above those of earlier rounds, so old marks need no clearing.
    """

    def __init__(self, name: str, shape: tuple[int, ...], worker_noun: str, rule: str = "") -> None:
        self._rule = rule or f"no {worker_noun} may read what another writes, and only 'add' writes may meet"
        self.name, self.shape, self._noun = name, shape, worker_noun
        self.recorder: Callable[..., None] | None = None
        """Takes over while threads run, whose accesses barriers can order."""
        self._marks: dict[Access, Numbers] = defaultdict(lambda: np.zeros(math.prod(shape), np.int64))
        self._grid: tuple[int, ...] = ()
        self._first = self._several = 0
        self._only_window: object = None
        """While all accesses of this round give each worker the same element of its own: what names those."""
        self._put_off: dict[Access, tuple[Operation, Callable[[], Numbers], Numbers]] = {}

    def start_round(self, grid: tuple[int, ...]) -> None:
        self._grid, self._only_window, self._put_off = grid, None, {}
        self._first = self._several + 1
        self._several = self._first + min(math.prod(grid), 2**48)

    def claim(self, access: Access, spans: tuple[slice, ...], worker: int) -> bool:
        """A quicker `record` of a window that no other worker has touched in this round. False for any other."""
        mine = worker + self._first
        for earlier in {access, *CLASHES[access]} & self._marks.keys():
            marks = self._marks[earlier].reshape(self.shape)[spans]
            if marks.max() >= self._first and ((marks >= self._first) & (marks != mine)).any():
                return False
        self._marks[access].reshape(self.shape)[spans] = mine
        return True

    def record_own(
        self, op: Operation, access: Access, window: object, elements: Callable[[], Numbers], workers: Numbers
    ) -> None:
        """Each worker touches an element of its own. That needs no marks until another `window` is touched."""
        if self.recorder is None and self._only_window in (None, window):
            self._only_window, self._put_off[access] = window, (op, elements, workers)
        else:
            self.record(op, access, elements(), workers)

    def record(self, op: Operation, access: Access, elements: Numbers, workers: Numbers) -> None:
        """Notes that each of `workers` (numbered in row-major order) touches its entry of `elements`."""
        if self.recorder is not None:
            self.recorder(self, op, access, elements, workers)
            return
        put_off, self._put_off, self._only_window = self._put_off, {}, False
        for kind, (other, own, owners) in put_off.items():
            self.record(other, kind, own(), owners)
        mine = np.broadcast_to(workers + self._first, elements.shape)
        for earlier in CLASHES[access]:
            if earlier in self._marks:
                marks = self._marks[earlier][elements]
                if (clash := (marks >= self._first) & (marks != mine)).any():
                    raise self._error(op, access, earlier, elements[clash][0], mine[clash][0], marks[clash][0])
        table = self._marks[access]
        before = table[elements]
        table[elements] = mine
        after = table[elements]
        shared = (after != mine) | ((before >= self._first) & (before != mine))
        if access == Access.WRITE and shared.any():
            raise self._error(op, access, access, elements[shared][0], mine[shared][0], after[shared][0])
        table[elements[shared]] = self._several

    def touched(self, first: int) -> Numbers:
        """For each element, whether a worker from `first` on may have read it, and whether one may have changed it."""
        masks = np.zeros((2, math.prod(self.shape)), np.bool_)
        for access, marks in self._marks.items():
            masks[int(access != Access.READ)] |= marks >= self._first + first
        return masks.reshape(2, *self.shape)

    def _worker(self, mark: int) -> str:
        if mark == self._several:
            return f"another {self._noun}"
        rest, coordinates = int(mark) - self._first, []
        for size in reversed(self._grid):
            rest, coordinate = divmod(rest, size)
            coordinates.append(coordinate)
        return f"{self._noun} ({spell_index(reversed(coordinates))})"

    def _error(
        self, op: Operation, access: Access, earlier: Access, element: int, mine: int, theirs: int
    ) -> SimulationError:
        where = f"{self.name}[{spell_index(np.unravel_index(element, self.shape))}]"
        return simulation_error(
            op,
            f"{self._worker(mine)} {access.value} {where}, which {self._worker(theirs)} {earlier.value}; {self._rule}",
        )
