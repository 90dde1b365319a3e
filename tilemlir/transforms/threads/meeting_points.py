"""Orders the points of a `tile.parallel` that meet in an element, which a user's layout gives to one thread.

    tile.parallel (%i) in (512) {          tile.parallel (%low) in (128) {
      %most[%i % 128] = max(...) }    ->     scf.for %high = 0 to 4 { %most[%low] = max(...) } }

Each index is written in prime digits. Those on which the elements do not depend become loops within a point.
"""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np
from xdsl.ir import SSAValue

from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import ParallelOp, StoreOp, shape_of
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.dialects.tile.types import MAX_RANK
from tilemlir.ir.builder import Builder
from tilemlir.transforms.cleanup import erase, inline_block
from tilemlir.transforms.threads.footprints import Table
from tilemlir.transforms.threads.uniformity import each_element, in_turn


def _primes(number: int) -> list[int]:
    least = next((factor for factor in range(2, math.isqrt(number) + 1) if number % factor == 0), number)
    return [] if number == 1 else [least, *_primes(number // least)]


def order_meeting_points(loop: ParallelOp, tiles: Container[SSAValue]) -> None:
    table = Table(dict(zip(loop.indices, np.indices(loop.extents, sparse=True), strict=True)))
    digits = [(dim, size) for dim, extent in enumerate(loop.extents) for size in _primes(extent)]
    meetings = {}
    for store in (op for op in ops_of(loop, StoreOp) if op.dest in tiles):
        indices = [table.of(at) for at in store.indices]
        if all(at is not None for at in indices):
            elements = np.broadcast_to(np.ravel_multi_index(indices, shape_of(store.dest), "clip"), loop.extents)
            if np.unique(elements).size < elements.size:
                meetings[store] = elements.reshape([size for _, size in digits])
    if not meetings:
        return
    is_kept = [all(np.diff(each, axis=at).any() for each in meetings.values()) for at in range(len(digits))]
    runs: list[tuple[int, int, bool]] = []
    for (dim, size), kept in zip(digits, is_kept, strict=True):
        runs.append((dim, size * (runs.pop()[1] if runs and runs[-1][::2] == (dim, kept) else 1), kept))
    extents, trips = ([size for _, size, kept in runs if kept == wanted] for wanted in (True, False))
    for store, elements in meetings.items():
        owners = np.moveaxis(elements, np.flatnonzero(is_kept), range(sum(is_kept))).reshape(math.prod(extents), -1)
        if sum(np.unique(row).size for row in owners) > np.unique(owners).size or not 0 < len(extents) <= MAX_RANK:
            remark(store, f"the points run one after another, since they meet in {name_of(store.dest)}", is_costly=True)
            in_turn(loop)
            return
    b = Builder.before(loop)
    with b.parallel(extents) as point, each_element(b, trips) as trip:
        indices, left = [b.index(0)] * len(loop.extents), {True: iter(point), False: iter(trip)}
        for dim, size, kept in runs:
            indices[dim] = indices[dim] * size + next(left[kept])
        inline_block(loop.body.block, b.point, [at.value for at in indices])
    erase(loop)
