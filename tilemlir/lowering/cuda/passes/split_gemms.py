"""Computes a gemm's result in parts, where one `tile.parallel` uses it up and the whole would not fit in registers.

tile.gemm %a, %b, %p clear                   tile.gemm %a[:128], %b, %p clear
tile.parallel (256, 128) {             ->    tile.parallel (128, 128) { %c[%i, %j] += %p[%i, %j] * ... }
  %c[%i, %j] += %p[%i, %j] * ... }           tile.gemm %a[128:], %b, %p clear
                                             tile.parallel (128, 128) { %c[%i + 128, %j] += %p[%i, %j] * ... }
"""

from __future__ import annotations

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from tilemlir.analysis.accesses import accesses, memory_of, point_dims, root_of, users
from tilemlir.analysis.gemms import depth_dims
from tilemlir.analysis.memory import lifetime, positions
from tilemlir.analysis.ranges import Ranges
from tilemlir.dialects.tile import AllocOp, BufType, GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp, buf_type, shape_of
from tilemlir.dialects.tile.interfaces import PointwiseOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, named
from tilemlir.lowering.cuda.select.quotients import simplify_quotients
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import LEAST_REGISTERS, WARPGROUP, WORKING_REGISTERS, consumer_registers
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import allocs, part_of

_ROOM = 4 * 2 * WARPGROUP * (consumer_registers(2, LEAST_REGISTERS) - WORKING_REGISTERS)
"""The bytes of fragments that a block can hold. More threads would leave less, since each needs working registers."""
_LEAST_SIDE = 64


class SplitGemms(LaunchPass):
    """Computes a gemm's result in parts, where one `tile.parallel` uses it up and the whole would spill."""

    name = "tile-split-gemms"
    FAMILY = "cuda"
    AFTER = "tile-split-live-ranges"
    SCHEDULES = True

    def run(self, launch: LaunchOp, target: Target) -> None:
        for gemm in ops_of(launch, GemmOp):
            if (user := _only_user(gemm)) is None:
                continue
            spans, size, shape = positions(launch), buf_type(gemm.c).size_in_bytes, shape_of(gemm.c)
            live = (op.result.type for op in allocs(launch) if spans[user].start in lifetime(op, spans))
            excess = sum(tile.size_in_bytes for tile in live if tile.scope == "fragment") - _ROOM
            dim = int(shape[1] >= shape[0])
            fitting = (n for n in (2, 4) if shape[dim] % (n * _LEAST_SIDE) == 0 and size - size // n >= excess > 0)
            if parts := next(fitting, 0):
                _split(gemm, user, dim, parts, launch)


def _only_user(gemm: GemmOp) -> ParallelOp | None:
    """The loop that reads each element of a fresh result at its own point, if the gemm may run among its parts."""
    if not gemm.always_clears or not isinstance(gemm.c.owner, AllocOp) or memory_of(gemm.c) != "fragment":
        return None
    user = gemm.next_op
    while user is not None and not any(access.writes or access.root is gemm.c for access in accesses(user)):
        user = user.next_op
    if not isinstance(user, ParallelOp) or set(users(gemm.c)) != {gemm, user} or user.extents != shape_of(gemm.c):
        return None
    if any(memory_of(operand) != "shared" for operand in (gemm.a, gemm.b)) or type(gemm) is not GemmOp:
        return None
    for access in accesses(user):
        if access.writes and access.root in map(root_of, gemm.operands[:3]):
            return None
        if memory_of(access.view) == "fragment":
            if not isinstance(access.op, LoadOp | StoreOp) or point_dims(access.op, user) != [0, 1]:
                return None
            if access.view is not gemm.c and not all(isinstance(op, PointwiseOp) for op in users(access.root)):
                return None  # a gemm or a reduction chooses its layout, which may not suit the parts
    return user


def _split(gemm: GemmOp, user: ParallelOp, dim: int, parts: int, launch: LaunchOp) -> None:
    b, whole, shape = Builder.before(user), gemm.c, list(user.extents)
    shape[dim] //= parts
    # With a tile for each part, ptxas would start a gemm before the last result is used up, and spill after all.
    result = b.alloc(BufType(shape, buf_type(whole).element_type, "fragment"), whole.name_hint)
    for start in range(0, user.extents[dim], shape[dim]):
        b.origin, piece = gemm, gemm.clone()
        piece.operands[dim] = part_of(b, gemm.operands[dim], 1 - depth_dims(gemm)[dim], start, shape[dim])
        piece.operands[2] = result
        b.add(piece)
        b.origin = user
        made = b.add(ParallelOp(shape))
        made.attributes |= {name: value for name, value in user.attributes.items() if name not in made.attributes}
        with b.inside(made.body.block):
            own = [named(new, old.name_hint) for new, old in zip(made.indices, user.indices, strict=True)]
            values: dict[SSAValue, SSAValue] = {whole: result, **dict(zip(user.indices, own, strict=True))}
            values[user.indices[dim]] = (b.wrap(own[dim]) + start).value
            for b.origin in list(user.body.block.ops)[:-1]:
                b.add(b.origin.clone(values))
        for load in (op for op in ops_of(made, LoadOp) if op.source is result):
            load.operands = [result, *own]
        # An index such as `j // 128` may now be the same for all points, and then its load is made only once.
        simplify_quotients(list(made.body.walk()), Ranges(launch), PatternRewriter(made))
    for op in (user, gemm, whole.owner):
        erase(op)  # type: ignore[arg-type]
