"""The meaning of a launch with `cluster_dims`: its blocks take turns, each running until its next barrier."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from threading import Semaphore, Thread
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from tilemlir.diagnostics import name_of
from tilemlir.dialects import tile
from tilemlir.dialects.tile.clusters import ClusterBarrierOp, ClusterRankOp
from tilemlir.dialects.tile.traits import InLaunch, TileAccess
from tilemlir.ir.numerics import Numbers, convert_as_copy, dtype_of
from tilemlir.sim.interpreter.buffers import Memref, Tile
from tilemlir.sim.interpreter.conflicts import Access, ConflictLog
from tilemlir.sim.interpreter.evaluator import Hook, simulation_error
from tilemlir.sim.interpreter.tile_ops import Device
from tilemlir.sim.progress import show_progress

_MOST_BLOCKS = 64
_RULE = "between two cluster barriers, no block may read or write what another writes"


def uses_clusters(launch: tile.LaunchOp) -> bool:
    return any(
        isinstance(op, ClusterRankOp | ClusterBarrierOp) or (isinstance(op, tile.CopyOp) and op.peer is not None)
        for op in launch.walk()
    )


def launch_clusters(
    op: tile.LaunchOp, grid: tuple[int, ...], host_values: dict[SSAValue, Any], most_repeats: int
) -> None:
    if (blocks := math.prod(op.cluster_shape)) > _MOST_BLOCKS:
        raise simulation_error(op, f"the interpreter runs clusters of at most {_MOST_BLOCKS} blocks, not {blocks}")
    shape, cluster = op.cluster_shape or (1,) * len(grid), _Cluster(op, host_values, most_repeats)
    for member in cluster.members:
        member.watch(op, grid)
    counts = [size // extent for size, extent in zip(grid, shape, strict=True)]
    with show_progress("interpreting", "cluster", math.prod(counts)) as progress:
        for progress.current, corner in enumerate(np.ndindex(*counts)):
            runs = []
            for rank, member in enumerate(cluster.members):
                place = np.multiply(corner, shape) + np.unravel_index(rank, shape, order="F")
                runs.append(partial(member.run_block, op, grid, int(np.ravel_multi_index(tuple(place), grid))))
            cluster.run(runs)


class _Abandoned(Exception):
    """Unwinds a block that waits at a barrier, once another has failed."""


class _Cluster:
    def __init__(self, launch: tile.LaunchOp, host_values: dict[SSAValue, Any], most_repeats: int) -> None:
        views = (op.peer_view for op in launch.walk() if isinstance(op, tile.CopyOp))
        self.exposed = dict.fromkeys(tile.root_tile(view) for view in views if view is not None)
        self.members = [
            _Member(self, rank, host_values, most_repeats) for rank in range(math.prod(launch.cluster_shape))
        ]
        self._turns, self._paused = [Semaphore(0) for _ in self.members], Semaphore(0)
        self._waiting: dict[int, Operation] = {}
        self._failure: BaseException | None = None

    def run(self, blocks: Sequence[Callable[[], None]]) -> None:
        """A thread for each block holds its place in the program. Only one runs at a time."""
        for member in self.members:
            member.allocate_exposed()
        threads = [Thread(target=self._run_block, args=item, daemon=True) for item in enumerate(blocks)]
        for thread in threads:
            thread.start()
        running = list(range(len(blocks)))
        while running:
            self._waiting = {}
            for member in self.members:
                member.start_interval()
            for rank in running:
                self._turns[rank].release()
                self._paused.acquire()
            running = list(self._waiting)
            if self._failure is None and 0 < len(running) < len(blocks):
                ended = next(rank for rank in range(len(blocks)) if rank not in running)
                message = f"the block of rank {running[0]} waits here for ever, since that of rank {ended} has ended"
                self._failure = simulation_error(self._waiting[running[0]], message)
        if self._failure is not None:
            raise self._failure

    def _run_block(self, rank: int, block: Callable[[], None]) -> None:
        try:
            self._take_turn(rank)
            block()
        except BaseException as error:
            self._failure = self._failure or error
        finally:
            self._paused.release()

    def _take_turn(self, rank: int) -> None:
        self._turns[rank].acquire()
        if self._failure is not None:
            raise _Abandoned

    def barrier(self, rank: int, op: Operation) -> None:
        self._waiting[rank] = op
        self._paused.release()
        self._take_turn(rank)


class _Member(Device):
    def __init__(self, cluster: _Cluster, rank: int, host_values: dict[SSAValue, Any], most_repeats: int) -> None:
        self._cluster, self._rank = cluster, rank
        self._tiles: dict[SSAValue, Tile] = {}
        self._logs: dict[SSAValue, ConflictLog] = {}
        super().__init__(host_values, most_repeats)

    def allocate_exposed(self) -> None:
        """Beforehand, since a peer that runs first may write them."""
        for root in self._cluster.exposed:
            shape, name = tile.shape_of(root), name_of(root)
            self._tiles[root] = Tile.allocate(name, shape, dtype_of(tile.element_type_of(root)))
            self._logs[root] = ConflictLog(f"rank {self._rank}'s {name}", shape, "rank", _RULE)

    def start_interval(self) -> None:
        for log in self._logs.values():
            log.start_round((len(self._cluster.members),))

    def _hooks(self) -> dict[str, Hook]:
        hooks = super()._hooks()
        for op_type in tile.Tile.operations:
            on_one_element = InLaunch(scalar=True) in op_type.traits
            if op_type.name in hooks and issubclass(op_type, TileAccess) and not on_one_element:
                hooks[op_type.name] = partial(self._on_whole_views, hooks[op_type.name])
        hooks[ClusterRankOp.name] = lambda op: np.int64(self._rank)
        hooks[ClusterBarrierOp.name] = partial(self._cluster.barrier, self._rank)
        return hooks

    def _alloc(self, op: tile.AllocOp) -> Tile:
        return self._tiles.get(op.result) or super()._alloc(op)

    def _record(self, op: Operation, access: Access, view: SSAValue, elements: Numbers, owner: _Member) -> None:
        if (log := owner._logs.get(tile.root_tile(view))) is not None:
            log.record(op, access, np.ravel(elements), self._rank)

    def _on_whole_views(self, run: Hook, op: TileAccess, *operands: Any) -> None:
        if isinstance(op, tile.CopyOp) and op.peer is not None:
            self._copy_with_peer(op, *operands)
            return
        for views, access in ((op.reads, Access.READ), (op.writes, Access.WRITE)):
            for view in views:
                if isinstance(held := self._evaluator.values[view], Tile):
                    self._record(op, access, view, held.numbers, self)
        run(op, *operands)

    def _slices(self, op: Operation, access: Access, buffer: Tile | Memref, indices: Sequence[Numbers]) -> None:
        """Every access goes through `_locate`, which notes it for the peers."""

    def _locate(
        self, op: Operation, access: Access, buffer: Tile | Memref, indices: Sequence[Numbers]
    ) -> tuple[Numbers, tuple[Numbers, ...]]:
        taking_part, where = super()._locate(op, access, buffer, indices)
        if isinstance(buffer, Tile):
            assert isinstance(op, TileAccess)
            self._record(op, access, (*op.reads, *op.writes)[0], buffer.numbers[where], self)
        return taking_part, where

    def _copy_with_peer(self, op: tile.CopyOp, source: Tile, dest: Tile, rank: Numbers) -> None:
        members = self._cluster.members
        if not 0 <= rank < len(members):
            raise simulation_error(op, f"this cluster has ranks from 0 to {len(members) - 1}, not {rank}")
        peer, reads_peer = members[int(rank)], op.peer == "source"
        self._record(op, Access.READ, op.source, source.numbers, peer if reads_peer else self)
        self._record(op, Access.WRITE, op.dest, dest.numbers, self if reads_peer else peer)
        theirs = peer._tiles[tile.root_tile(op.source if reads_peer else op.dest)]
        where = np.unravel_index((source if reads_peer else dest).numbers, theirs.shape)
        values = convert_as_copy(theirs.read(where) if reads_peer else source.read(), dest.data.dtype).copy()
        if reads_peer:
            dest.write(values)
        else:
            theirs.write(values, where)
