"""Which threads take a branch, and which touch each element of a tile, found by computing it for all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import dependencies, dependents
from tilemlir.dialects.tile import StoreOp, constant_int, shape_of
from tilemlir.dialects.tile.threads import ThreadsOp
from tilemlir.dialects.tile.traits import TileAccess, enclosing_ops, ops_of, predicate_of
from tilemlir.targets.description import GLOBAL
from tilemlir.transforms.threads.uniformity import ThreadCode, is_update

_NOBODY, _SEVERAL = -1, -2
_MOST_CASES, _MOST_DEPTH = 2**18, 24
_RULES: dict[str, Callable[..., Any]] = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply, "select": np.where},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor, "minsi": np.minimum, "maxsi": np.maximum},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "index_cast": np.asarray, "extui": np.asarray},
    **dict.fromkeys(("divsi", "divui", "floordivsi"), np.floor_divide),
    **dict.fromkeys(("remsi", "remui"), np.remainder),
    **dict.fromkeys(("shrsi", "shrui"), np.right_shift),
}


class Table:
    """Computes small integers that are not negative from arrays of cases. Each unknown with a range adds an axis."""

    def __init__(self, given: dict[SSAValue, Any], ranges: Ranges | None = None) -> None:
        self._known, self._ranges = given, ranges
        self._shape = list(np.broadcast_shapes(*(cases.shape for cases in given.values())))

    def of(self, value: SSAValue, depth: int = 0) -> Any:
        """None if it is not known."""
        if value not in self._known:
            found = self._computed(value, depth) if depth < _MOST_DEPTH else None
            bits = getattr(value.type, "bitwidth", 32)
            if found is not None and (np.min(found) < 0 or np.max(found) >= 2 ** max(min(bits, 32) - 1, 1)):
                found = None
            self._known[value] = self._guessed(value) if found is None else np.asarray(found, np.int64)
        return self._known[value]

    def _computed(self, value: SSAValue, depth: int) -> Any:
        if (constant := constant_int(value)) is not None:
            return constant & 1 if value.type == i1 else constant
        if not isinstance(op := value.owner, Operation):
            return None
        rule = _RULES.get(predicate_of(op)[-2:] if isinstance(op, arith.CmpiOp) else op.name.removeprefix("arith."))
        operands = [self.of(operand, depth + 1) for operand in op.operands] if rule else []
        if rule is None or any(operand is None for operand in operands):
            return None
        with np.errstate(all="ignore"):
            return rule(*operands)

    def _guessed(self, value: SSAValue) -> Any:
        if self._ranges is None or value.type == i1:
            return None
        known = self._ranges[value]
        step = max(known.divisor, 1)
        if known.low < 0 or ((known.high - known.low) / step + 1) * math.prod(self._shape) > _MOST_CASES:
            return None
        cases = np.arange(int(known.low), int(known.high) + 1, step)
        self._shape.append(len(cases))
        return cases.reshape(-1, *[1] * (len(self._shape) - 1)) if len(self._shape) < 16 else None


def _by_thread(code: ThreadCode, ranges: Ranges | None) -> Table:
    return Table({code.all.thread: np.arange(code.all.count)}, ranges)


def threads_taking(condition: SSAValue, code: ThreadCode) -> Any:
    """A bool for each thread, or None if the condition depends on more than the thread's index."""
    found = _by_thread(code, None).of(condition)
    return None if found is None else np.broadcast_to(found != 0, code.all.count)


def stores_together(store: StoreOp, region: ThreadsOp) -> bool:
    """Whether several threads seem to store to one element. What is the same for all counts as 0."""
    threads, taking = np.arange(region.count), np.ones(region.count, np.bool_)
    for branch in (parent for parent in enclosing_ops(store) if isinstance(parent, scf.IfOp)):
        if (holds := Table({region.thread: threads}).of(branch.cond)) is not None:
            taking &= (holds != 0) == branch.true_region.is_ancestor(store)
    alike = dependencies(store.indices) - dependents([region.thread], region)
    given: dict[SSAValue, Any] = {value: np.int64(0) for value in alike if constant_int(value) is None}
    indices = list(map(Table(given | {region.thread: threads}).of, store.indices))
    if store.add or any(at is None for at in indices):
        return False
    elements = np.stack(np.broadcast_arrays(threads * 0, *indices), axis=1)[taking]
    return len(np.unique(elements, axis=0)) < len(elements)


Footprint = dict[tuple[SSAValue, str], Any]
"""For a tile and a kind of access, the one thread that makes it to each element."""


class Footprints:
    def __init__(self, code: ThreadCode, ranges: Ranges) -> None:
        self._code, self._ranges = code, ranges
        self._known: dict[Operation, Any] = {}

    def of(self, op: Operation) -> Footprint:
        found: Footprint = {}
        for access in ops_of(op, TileAccess) if self._code.syncs_tiles else ():
            tile = next(iter((*access.writes, *access.reads)), None)
            if tile is None or tile in self._code.locals or memory_of(tile) == GLOBAL:
                continue
            kind = "update" if is_update(access) else "write" if access.writes else "read"
            add_footprint(found, {(tile, kind): self._owners(access, tile)})
        return found

    def _owners(self, access: Any, tile: SSAValue) -> Any:
        if access not in self._known:
            table, shape = _by_thread(self._code, self._ranges), shape_of(tile)
            indices = [table.of(at) for at in access.indices]
            kept = [1 if at is None else size for at, size in zip(indices, shape, strict=True)]
            threads, *where = np.broadcast_arrays(
                table.of(self._code.all.thread), *(0 if at is None else at for at in indices)
            )
            inside = np.all([at < size for at, size in zip(where, kept, strict=True)], axis=0)
            threads, elements = threads[inside], np.ravel_multi_index([at[inside] for at in where], kept)
            owners = np.full(math.prod(kept), _NOBODY, np.int16)
            owners[elements] = threads
            owners[elements[owners[elements] != threads]] = _SEVERAL
            self._known[access] = owners.reshape(kept)
        return self._known[access]


def add_footprint(total: Footprint, more: Footprint) -> None:
    for key, new in more.items():
        old = total.get(key, _NOBODY)
        total[key] = np.where(old == _NOBODY, new, np.where((new == _NOBODY) | (new == old), old, _SEVERAL))


def clash(earlier: Footprint, later: Footprint) -> bool:
    """Whether two threads may meet in an element. Of a footprint with itself, two writes do not count."""
    return any(
        np.any((one != _NOBODY) & (other != _NOBODY) & ((one != other) | (one == _SEVERAL)))
        for (tile, kind), one in earlier.items()
        for (same, following), other in later.items()
        if tile is same and (kind != following or (kind == "write" and earlier is not later))
    )
