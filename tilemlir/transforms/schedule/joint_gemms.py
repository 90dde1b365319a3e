"""Joins the gemms of two neighbouring blocks, where one instruction can run on both and the model says that it pays.

Neighbours along M multiply by the same B, so each holds only half of it. The pair is one more axis of B's layout:

    %b = tile.alloc : <64x256xf16, "[64:64] [4:4096, 64:1]">   ->   <64x256xf16, "[64:64] [2:1w, 2:4096, 64:1]">

The first block issues every gemm, for both. So the two must agree on everything that steers one, and a block that
would have no partner gets a spare one, which repeats its work and stores nothing. Spares can cost a whole wave, as in
decoding with one row of blocks. Where only the call knows the grid, the host chooses between two kernels.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, is_whole, memory_of, root_of, users, written_memrefs
from tilemlir.analysis.gemms import Oriented, oriented, unit_of
from tilemlir.analysis.points import slice_offsets
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.scalars import control_operands, dependencies
from tilemlir.analysis.structure import enclosing_loops, engine_of, engines_under, statements
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.tile import AllocOp, BufType, CopyOp, GemmOp, LaunchOp, buf_type, marks, shape_of
from tilemlir.dialects.tile.effects import EffectOp
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, Mode
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder, Int
from tilemlir.targets.description import GLOBAL, Finish, Objection, Target, Usage
from tilemlir.targets.figures import figures_of
from tilemlir.transforms.schedule.block_order import uneven_dim
from tilemlir.transforms.schedule.cost_model import gemm_cycles
from tilemlir.transforms.specialise import add_fallback
from tilemlir.transforms.views import retype

_LEAST_GAIN = 1.05
_MANY_BLOCKS = 2**20
"""Counts stop here, so that their products cannot overflow."""


def join_gemms(launch: LaunchOp, target: Target) -> LaunchOp | None:
    """Returns the copy of the launch that has no joint gemms, if the call must choose between them."""
    gemms = [op for op in ops_of(launch, GemmOp) if unit_of(op, target).pair_rule]
    hint = launch.asks_for_two_cta
    if hint is False or not (gemms or hint):
        return None
    ranges, objection = Ranges(launch), _objection(launch, gemms, target)
    dim = None if objection else _common_dim(launch, gemms, ranges)
    needs_spares = dim is not None and ranges[launch.grid[dim]].divisor % 2
    objection = _objection_to_spares(launch) if needs_spares else objection
    if dim is None or objection:
        if hint:
            reason = objection or "neighbouring blocks do not multiply by the same tiles in the same steps"
            remark(launch, f"each block issues its own gemms, since {reason}")
        return None
    unjoined = None
    if not hint:
        blocks, gain = ranges[launch.grid[dim]], _gain(gemms, ranges, target)
        busy = blocks.high / (blocks.high + blocks.high % 2) if blocks.low == blocks.high else 1
        if busy * gain < _LEAST_GAIN:
            return None
        if needs_spares and (pays := _pays_for_spares(launch, dim, gain, target)).known != 1:
            if pays.known == 0:
                return None
            marks.VARIANT.set(unjoined := add_fallback(launch, pays.named("pairs_pay").value), marks.UNJOINED)
    marks.PAIRED.set(launch, dim)
    marks.JOINT.set(launch, True)
    for tile, gemm in {oriented(op).b: op for op in gemms}.items():
        _halve(tile, oriented(gemm), {*map(engine_of, users(tile))}, target)
    return unjoined


def _pays_for_spares(launch: LaunchOp, dim: int, gain: float, target: Target) -> Int:
    """Whether shorter trips make up for the waves that spare blocks add. A whole block gains about half as much."""
    host, cores = Builder.before(launch), int(figures_of(target.name)["cores"])
    sizes = [host.wrap(size).max(0).min(_MANY_BLOCKS) for size in launch.grid]
    line, lines = sizes.pop(dim), host.wrap(1)
    for size in sizes:
        lines = (lines * size).min(_MANY_BLOCKS)
    alone, in_pairs = ((blocks * lines + (cores - 1)) // cores for blocks in (line, line + line % 2))
    return in_pairs * 100 <= alone * int(100 * (1 + gain) / 2)


def leaves_a_trace(statement: Operation) -> bool:
    """Whether a spare block must skip it."""
    stores = any(access.writes and memory_of(access.view) == GLOBAL for access in accesses(statement))
    return stores or bool(ops_of(statement, EffectOp))


def _load_of(operand: SSAValue, target: Target) -> CopyOp | None:
    """The copy that fills it, if nothing else but gemms touches it. Only such a copy can signal the other block."""
    tile = root_of(operand)
    match [op for op in users(tile) if not (isinstance(op, GemmOp) and unit_of(op, target).pair_rule)]:
        case [CopyOp() as load] if isinstance(tile.owner, AllocOp) and tile.owner.parent is load.parent:
            return load if is_whole(load.dest) and target.engines[engine_of(load)].multicast_rows else None
    return None


def _objection(launch: LaunchOp, gemms: Sequence[GemmOp], target: Target) -> Objection:
    if not gemms:
        return f"it has none that two blocks of {target.name} can share"
    if launch.cluster_shape or (isinstance(launch.cluster, IntegerAttr) and launch.cluster.value.data <= 1):
        return "the launch chooses its own clusters"
    if uneven_dim(launch) is not None:
        return "neighbouring blocks make different numbers of trips"
    engines = [target.engines[name] for name in engines_under(launch)]
    if any(engine.finish is Finish.TOKEN and not engine.multicast_rows for engine in engines):
        return "some of its loads cannot signal another block"
    halves: dict[SSAValue, bool] = {}
    for op in gemms:
        gemm, rule = oriented(op), unit_of(op, target).pair_rule
        if objection := rule and rule(*gemm.mnk[:2]):
            return objection
        for operand in op.factors:
            if _load_of(operand, target) is None:
                return f"{name_of(root_of(operand))} is not a tile that one bulk copy fills and only gemms read"
        if gemm.b is not root_of(gemm.b) or halves.setdefault(gemm.b, gemm.transpose_b) != gemm.transpose_b:
            return f"{name_of(root_of(gemm.b))} is not always multiplied whole and in the same way"
    both = next((tile for op in gemms if (tile := root_of(oriented(op).a)) in halves), None)
    return None if both is None else f"{name_of(both)} is both a left and a right operand"


def _objection_to_spares(launch: LaunchOp) -> Objection:
    written = written_memrefs(launch)
    for op in statements(launch):
        used = accesses(op)
        if not leaves_a_trace(op) and not any(access.view in written for access in used):
            continue
        if op.results or any(access.writes and access.view not in written for access in used):
            return "the number of blocks may be odd, and a spare block would need what only a real one may do"
    return None


def _common_dim(launch: LaunchOp, gemms: Sequence[GemmOp], ranges: Ranges) -> int | None:
    """A dimension of the grid on which neither the right operands nor the course of the gemms depend."""
    steering: list[SSAValue] = []
    for op in gemms:
        (load,) = (user for user in users(oriented(op).b) if isinstance(user, CopyOp))
        steering += [*load.offsets, *control_operands(op), *filter(None, [op.clear])]
        steering += [offset for operand in op.factors for _, offset in slice_offsets(operand)]
    # Whatever hands a tile to or from a gemm signals in step with it.
    steering += [
        value
        for op in gemms
        for view in (*op.factors, op.c)
        for user in users(root_of(view))
        for value in control_operands(user)
    ]
    needed = dependencies(steering)
    free = [at.index for at in launch.block_ids if at not in needed and ranges[launch.grid[at.index]].high > 1]
    return max(free, key=lambda dim: (ranges[launch.grid[dim]].divisor % 2 == 0, dim), default=None)


def _gain(gemms: Sequence[GemmOp], ranges: Ranges, target: Target) -> float:
    """How much shorter a trip of the innermost loops gets, by the report's figures. Multicast shortens neither path."""
    figures, depth = figures_of(target.name), max(len(enclosing_loops(op)) for op in gemms)
    inner = [op for op in gemms if len(enclosing_loops(op)) == depth]
    if not depth or all(ranges.most_trips(enclosing_loops(op)[0]) <= 1 for op in inner):
        return 1
    multiplying = gemm_cycles(inner, target)
    halved = {oriented(op).b for op in inner}
    homes = {op.parent for op in inner}
    streamed = {tile for op in inner for view in op.factors if (tile := root_of(view)).owner.parent in homes}

    def trip(share: float) -> float:
        def size(tile: SSAValue) -> float:
            return buf_type(tile).size_in_bytes * (share if tile in halved else 1)

        loading = sum(map(size, streamed)) / figures["port_bytes_per_cycle"]
        reading = sum(size(view) for op in inner for view in op.factors) / figures["shared_bytes_per_cycle"]
        return max(multiplying, loading, reading)

    return trip(1) / trip(1 / 2)


def _halve(tile: SSAValue, gemm: Oriented, engines: set[str], target: Target) -> None:
    across, whole = 0 if gemm.transpose_b else 1, buf_type(tile)
    shape = [size // 2 if dim == across else size for dim, size in enumerate(shape_of(tile))]
    half = target.memory_layout(BufType(shape, whole.element_type, whole.scope), Usage(frozenset(engines), 1 - across))
    dims = [(Mode(2, 1, True), *modes) if dim == across else modes for dim, modes in enumerate(half.dims)]
    retype(tile, whole.with_layout(LayoutAttr(Layout(dims, half.swizzle))))
