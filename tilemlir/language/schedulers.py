"""`T.PersistentTileScheduler`: which tiles of a matrix each block of a persistent kernel takes."""

from __future__ import annotations

from typing import Any

from tilemlir.language import maths
from tilemlir.language.buffers import variable
from tilemlir.language.dtypes import index
from tilemlir.language.expressions import expression
from tilemlir.language.loops import get_block_extent
from tilemlir.language.places import refusal


class PersistentTileScheduler:
    """Deals tiles out to workers in turn: `s.init(worker)`, then `while s.valid()`, with `s.next_tile()` at the end.

    The tile is `(s.m_idx, s.n_idx)`, and `s.coord(number)` gives any other. Tiles are numbered down panels of
    `swizzle_size` columns, or along panels of rows. A worker is a cluster, whose blocks share `m_idx`.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        if not all(isinstance(size, int) and size > 0 for size in (swizzle_size, cluster_size)):
            raise refusal(f"swizzle_size and cluster_size are positive integers, not {swizzle_size} and {cluster_size}")
        self.num_workers = get_block_extent() // cluster_size if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size, self._order = swizzle_size, cluster_size, 1 if column_major else -1
        self._along, self._across = (maths.ceildiv(num_m_tiles, cluster_size), num_n_tiles)[:: self._order]
        self._tile, self._trips = variable(index, 0), variable(index, 0)

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        panel = maths.max(self._along, 1) * self.swizzle_size
        first, inside = tile_id // panel * self.swizzle_size, tile_id % panel
        width = maths.clamp(self._across - first, 1, self.swizzle_size)  # the last panel may be narrower
        return (inside // width, first + inside % width)[:: self._order]

    def init(self, worker_id: Any) -> None:
        self._tile.assign(worker_id)
        self._trips.assign(0)

    def next_tile(self) -> None:
        self._tile.assign(self.linear_idx + self.num_workers)
        self._trips.assign(self.current_iter + 1)

    def valid(self) -> Any:
        return self.linear_idx < self._along * self._across

    linear_idx = property(lambda self: expression(self._tile))
    current_iter = property(lambda self: expression(self._trips))
    m_idx = property(lambda self: self.coord(self.linear_idx)[0])
    n_idx = property(lambda self: self.coord(self.linear_idx)[1])
