"""UB's banks on dav-2201: how they slow a vector call down, and where tiles should start so that they do not.

Neighbouring blocks lie in different groups of banks, 16 in turn. A group gives one block a cycle and takes one, and a
bank, which is a group's part of each 64 KiB, cannot do both at once.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.structure import enclosing_loops
from tilemlir.dialects.ascend import vector
from tilemlir.dialects.ascend.base import BLOCK_BYTES
from tilemlir.dialects.ascend.sorting import RecordsOp
from tilemlir.dialects.ascend.vector import REPEAT_BYTES, TYPE_BYTES
from tilemlir.dialects.tile import AllocOp, LaunchOp, buf_type, marks
from tilemlir.lowering.ascend.select.vector.arrays import tile_bytes

_GROUPS, _BLOCKS_OF_A_SPAN = 16, 2048
# A smaller tile is not worth the gap in front of it.
_LEAST_BYTES = 4 * REPEAT_BYTES
_ASSUMED_TRIPS = 8


class _Walk(NamedTuple):
    """How a call goes through one tensor, in blocks."""

    first: int
    blocks: int
    block_stride: int
    repeat_stride: int

    def at(self, repeat: int) -> set[int]:
        return {self.first + repeat * self.repeat_stride + block * self.block_stride for block in range(self.blocks)}


def cycles_of_a_repeat(op: vector.VectorOp, address_of: Callable[[SSAValue], int]) -> float:
    """On average, for the banks alone. `address_of` gives a tile's first byte; run-time offsets count as 0."""
    if isinstance(op, vector.GatherOp | vector.BroadcastBlocksOp | vector.RampOp | RecordsOp):
        return 1
    walks: dict[int, _Walk] = {}
    for at, (role, tensor) in enumerate(zip(op.roles, (*op.writes, *op.reads), strict=True)):
        if role == "bits" or (at == 0 and isinstance(op, vector.ReductionOp)):
            continue
        start = address_of(root_of(tensor))
        start += op.starts[at] * buf_type(tensor).element_bytes if op.starts else 0
        blocks = -(-(op.mask or op.width) * TYPE_BYTES[op.type_of(role)] // BLOCK_BYTES)
        strides = (op.block_strides[at], op.repeat_strides[at]) if op.mask else (1, blocks)
        walks[at] = _Walk(start // BLOCK_BYTES, blocks, *strides)
    return _cycles(walks.pop(0, None), tuple(walks.values()), min(op.repeat_count, _GROUPS))


@lru_cache(maxsize=4096)
def _cycles(dest: _Walk | None, sources: tuple[_Walk, ...], repeats: int) -> float:
    def fullest_group(blocks: set[int]) -> int:
        return max(Counter(block % _GROUPS for block in blocks).values(), default=1)

    def banks(blocks: set[int]) -> set[tuple[int, int]]:
        return {(block % _GROUPS, block // _BLOCKS_OF_A_SPAN) for block in blocks}

    def one(repeat: int, delay: int) -> int:
        read = fullest_group(set().union(*(source.at(repeat) for source in sources)))
        if dest is None:
            return read
        # Only tensors that move in step have been measured.
        in_step = [source.at(repeat) for source in sources if source.repeat_stride == dest.repeat_stride]
        meets = repeat >= delay and any(banks(dest.at(repeat - delay)) & banks(blocks) for blocks in in_step)
        return max(read, fullest_group(dest.at(repeat)), 1 + meets)

    # The unit holds its writes back by a repeat where that avoids the reads.
    return min(sum(one(repeat, delay) for repeat in range(repeats)) for delay in (0, 1)) / repeats


def stagger_tiles(launch: LaunchOp) -> None:
    """Asks for each tile to start in the first or the ninth group, whichever collides less with its partners."""
    gains: defaultdict[SSAValue, defaultdict[SSAValue, float]] = defaultdict(lambda: defaultdict(float))
    tiles: dict[SSAValue, None] = {}
    for op in launch.walk():
        if not isinstance(op, vector.VectorOp):
            continue
        large = [tile for tile in map(root_of, op.tensors) if tile_bytes(tile) >= _LEAST_BYTES]
        tiles |= dict.fromkeys(large)
        read = list(dict.fromkeys(tile for tile in map(root_of, op.reads) if tile in large))
        if len(read) == 2:
            weight = op.repeat_count * math.prod(op.trips) * _ASSUMED_TRIPS ** len(enclosing_loops(op))
            for one, other in (read, read[::-1]):
                gains[one][other] += weight * _gain_from_staggering(op, read[1])
    shifted: dict[SSAValue, bool] = {}
    for tile in sorted(gains, key=lambda tile: -sum(map(abs, gains[tile].values()))) * 2:
        pull = sum(-gain if shifted[other] else gain for other, gain in gains[tile].items() if other in shifted)
        shifted[tile] = pull > 0
    for tile in tiles:
        if isinstance(tile.owner, AllocOp):
            marks.BANK_OFFSET.set(tile.owner, REPEAT_BYTES * shifted.get(tile, False))


def _gain_from_staggering(op: vector.VectorOp, second: SSAValue) -> float:
    def cycles(shift: int) -> float:
        return cycles_of_a_repeat(op, lambda tile: (_BLOCKS_OF_A_SPAN * BLOCK_BYTES + shift) * (tile is second))

    return cycles(0) - cycles(REPEAT_BYTES)
