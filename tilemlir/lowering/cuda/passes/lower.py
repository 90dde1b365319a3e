"""Turns a partitioned launch into one thread block's program: roles become warps, and channels mbarriers.

    tile.role "producer" { tile.copy %A[%k] to %a }       scf.if %warp >= 4 { nvgpu_ext.tma_load(...) }
    tile.role "consumer" { tile.wait(%a_ready) }     ->   else { nvgpu_ext.mbarrier_wait(...) }

The pass lays out the block, and then a pattern for each op builds that op's instructions.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import ClassVar

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Block as IRBlock
from xdsl.ir import Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import accesses, memory_of, users, written_memrefs
from tilemlir.analysis.copies import is_unload
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import byte_range
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.registers import peak_registers
from tilemlir.analysis.runs import global_vector_widths
from tilemlir.analysis.structure import engine_of, engines_under, statements
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, ParallelOp, marks
from tilemlir.dialects.tile.clusters import ClusterBarrierOp, PairingOp
from tilemlir.dialects.tile.sync import AdvanceOp, AwaitOp, ChannelOp, CommitOp, RingOp, RingType, RoleOp, SignalOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.cuda.select import (
    clusters,
    copies,
    elementwise,
    gathers,
    gemm,
    multi_reductions,
    reductions,
    roles,
    scans,
    split_gemm,
    sync,
    tcgen05,
    threads,
    tma,
)
from tilemlir.lowering.cuda.select.places import Block, Site
from tilemlir.lowering.cuda.select.saturation import fuse_saturations
from tilemlir.targets.description import Target, round_up
from tilemlir.targets.nvidia_layouts import (
    LEAST_REGISTERS,
    WARP,
    WARPGROUP,
    WORKING_REGISTERS,
    consumer_registers,
    entry_registers,
    most_registers,
)
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase, inline_block
from tilemlir.transforms.rewriting import Lowering, apply_patterns
from tilemlir.transforms.views import allocs

# With fewer live values than this, the registers that a block starts with are enough.
_REGISTERS_WORTH_MOVING = 96


class ConvertToNvgpu(LaunchPass):
    """Turns roles into warps, channels into mbarriers, and tile ops into each thread's instructions."""

    name = "tile-convert-to-nvgpu"
    FAMILY = "cuda"
    AFTER = "tile-partition"
    LOWERINGS: ClassVar[Sequence[Lowering]] = (
        gathers.lower_by_producer, gathers.lower_by_workers,
        tma.lower_tma_load, tma.lower_tma_store, copies.lower_cp_async, tcgen05.lower_load, tcgen05.lower_scale_copy,
        copies.lower_thread_copy,
        gemm.lower_wgmma, tcgen05.lower_gemm, split_gemm.lower_split_gemm, gemm.lower_mma,
        elementwise.lower_fill, elementwise.lower_parallel, elementwise.lower_single, threads.lower_threads,
        reductions.lower_warp_reduce, multi_reductions.lower_warp_multi_reduce,
        scans.lower_warp_scan, scans.lower_carry,
        sync.lower_signal, sync.lower_wait, sync.lower_group, sync.lower_fence,
        tcgen05.lower_barrier, sync.lower_barrier, clusters.lower_cluster_barrier,
    )  # fmt: skip
    """The first that matches an op lowers it."""

    def run(self, launch: LaunchOp, target: Target) -> None:
        fuse_saturations(launch)
        if launch.block_threads:
            _pin_registers(launch, _in_wgmma_registers(launch))
            roles.lower_roles(launch, target, self.LOWERINGS)
        else:
            _Kernel(launch, target).run(self.LOWERINGS)


class _Kernel:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._launch, self._target = launch, target
        self._roles = {op.role: op for op in launch.body.ops if isinstance(op, RoleOp)}
        self._workers = marks.WORKERS.of(launch, WARP)
        self._pinned = _in_wgmma_registers(launch)
        self._held = peak_registers(launch)
        # ptxas loads several pieces of a product from tensor memory ahead of their additions, which takes registers.
        self._adds_pieces = any(op.add and is_unload(op) for op in ops_of(launch, CopyOp))
        self._helpers = [role for role in ("producer", "issuer") if role in self._roles]
        split = bool(self._helpers)
        producers = gathers.producer_threads(launch, has_issuer="issuer" in self._roles)
        enough = min(_REGISTERS_WORTH_MOVING, most_registers(self._workers + WARP) - WORKING_REGISTERS)
        # Handing over takes all of an SM's registers, which costs nothing if no other block was to share them.
        is_free = marks.RESIDENT.of(launch) == 1 and producers == 1 and bool(len(ops_of(launch, GemmOp)))
        # One warpgroup can have 255 anyway.
        can_move = split and self._workers in range(2 * WARPGROUP, 5 * WARPGROUP, WARPGROUP)
        self._moves_registers = can_move and (is_free or self._held >= enough)
        helpers = WARP * (len(self._helpers) + (producers - 1) // WARP)
        self._threads = self._workers + (WARPGROUP if self._moves_registers else helpers)
        self._top = Builder.at_start(launch.body.block, launch)
        thread = self._top.result(thread_id := nv.ThreadIdOp(result=i32), "thread")
        marks.COORDINATE.set(thread_id, self._threads - 1)
        warp = self._top.result(nv.WarpIdOp(result=i32), "warp") if split or self._pinned else None
        self._blocks = marks.CLUSTER_SIZE.of(launch, 1)
        rank = self._top.result(nv.RankOp(result=i32), "rank") if self._blocks > 1 else None
        self._block = Block(target, Ranges(launch), self._workers, thread, warp, rank, self._threads, self._blocks)
        self._block.producers = producers
        if marks.JOINT.is_on(launch):
            self._block.leads = self._top.result(nv.LeadsOp(result=i1), "leads")
        if not split and any(engine_of(op) == "threads" for op in ops_of(launch, GemmOp)):
            self._block.is_crowded = 0 < most_registers(self._threads) - self._held < 2 * WORKING_REGISTERS
        self._counts: dict[SSAValue, int] = {}

    def run(self, lowerings: Sequence[Lowering]) -> None:
        launch, block = self._launch, self._block
        shared = (alloc for alloc in allocs(launch) if alloc.result.type.scope == "shared")
        used = round_up(max((byte_range(alloc, self._target).stop for alloc in shared), default=0), 8)
        channels = [op for op in launch.body.ops if isinstance(op, ChannelOp)]
        block.ends_overlap = {op for op in launch.walk() if _ends_overlap(op)}
        block.ends_block = self._waits_before_vectors()
        block.written = written_memrefs(launch)
        block.streamed = {alloc.result for alloc in allocs(launch) if _is_streamed(alloc.result, self._target)}
        gathers.prepare(launch, block)
        clusters.idle_spares(launch)
        wanted: list[tuple[SSAValue | str, int, int]]
        wanted = [(op.result, op.slots, self._arrivals(op)) for op in channels]
        wanted += [("idle", 1, 1)] if block.ends_overlap or block.ends_block else []
        if ops_of(launch, ClusterBarrierOp):
            wanted.append(("cluster", clusters.BARRIER_SLOTS, self._blocks * self._workers // WARP))
            block.rings["cluster"] = self._top.result(
                RingOp(result=RingType(), slots=clusters.BARRIER_SLOTS), "cluster_ring"
            )
        for key, count, arrivals in wanted:
            made = nv.MbarriersOp(result=nv.MbarriersType(), address=used, count=count)
            block.barriers[key] = self._top.result(made, key if isinstance(key, str) else key.name_hint)
            self._counts[made.result] = arrivals
            used += 8 * count
        if "issuer" in self._roles:
            if launch.is_dependent:  # or it could hold tensor memory that the earlier kernel has yet to take
                self._top.add(nv.PdlWaitOp())
            self._tmem = tcgen05.Allocation(launch, self._top, self._block, used)
            self._counts.update(dict.fromkeys(self._tmem.mbarriers, 1))
            used += self._tmem.shared_bytes
        for op in launch.walk():
            if isinstance(op, Loop) and not marks.UNROLL.is_on(op):
                marks.ROLLED.set(op, any(isinstance(inner, AdvanceOp | GemmOp) for inner in op.walk()))
        for role, part in self._roles.items():
            if "issuer" in self._roles and role != "producer":
                block.tmem_starts[role] = self._tmem.start(part)
            block.priming.update(takewhile(lambda op: not (op.regions or engines_under(op)), part.body.ops))
        if self._pinned:
            _pin_registers(self._roles["consumer"], self._pinned)
        apply_patterns(launch, *(lowering(partial(Site, block)) for lowering in lowerings))
        for pairing in ops_of(launch, PairingOp):
            erase(pairing)
        if "issuer" in self._roles:
            self._tmem.free(self._roles["issuer"], self._roles["consumer"])
        if self._counts:
            self._initialise()
        # Only the set-up, which touches no tensor, overlaps the earlier kernel.
        if launch.is_dependent and "issuer" not in self._roles:
            self._top.add(nv.PdlWaitOp())
        if launch.triggers_dependents:
            self._top.add(nv.PdlTriggerOp())
        self._dispatch()
        marks.BLOCK_SIZE.set(launch, self._threads)
        if self._blocks > 1 and "issuer" in self._roles:
            used = max(used, self._tmem.least_shared_bytes())
        marks.SHARED_BYTES.set(launch, used)

    def _waits_before_vectors(self) -> set[Operation]:
        """Those that end a loop's wgmmas, if a `tile.parallel` moves an accumulator in vectors.

        ptxas 13.0 serialises the wgmmas (C7514) if packing a vector starts in such a wait's block and ends in another.
        """
        parallels = ops_of(self._launch, ParallelOp) if self._pinned else []
        using = (op for op in parallels if any(access.root in self._pinned for access in accesses(op)))
        if not any(global_vector_widths(op, self._block.ranges) for op in using):
            return set()
        return {op for op in ops_of(self._launch, AwaitOp) if op.engine == "wgmma" and _follows_loop(op)}

    def _arrivals(self, channel: ChannelOp) -> int:
        own = self._workers // WARP if channel.source == "consumer" else 1
        own = self._block.producers if channel.source == "producer" else own
        if clusters.is_joint(channel, self._block):  # the follower's loads arrive by their bytes alone
            carried = any(isinstance(use.operation, SignalOp) and use.operation.carried for use in channel.result.uses)
            return own * (1 if carried or channel.source == "issuer" else 2)
        return own * (2 if marks.MULTICAST.is_on(channel) else 1)

    def _initialise(self) -> None:
        b = self._top
        boxes: list[nv.TmaLoadOp | nv.TmaStoreOp] = ops_of(self._launch, nv.TmaLoadOp, nv.TmaStoreOp)
        maps = dict.fromkeys(op.map for op in boxes)
        with b.when(b.wrap(self._block.thread).eq(0)):
            for tensor_map in maps:
                b.add(nv.PrefetchMapOp(tensor_map))
            for barriers, arrivals in self._counts.items():
                assert isinstance(barriers.owner, nv.MbarriersOp)
                with b.loop(barriers.owner.count, "slot", unroll=True) as slot:
                    b.add(nv.MbarrierInitOp(barriers, slot.value, arrivals=arrivals))
        if self._blocks == 1 or "issuer" in self._roles:  # the cluster's shows only mbarriers, not the tmem address
            b.add(nv.NamedBarrierOp(id=0, threads=self._threads))
        if self._blocks > 1:
            b.add(nv.ClusterSyncOp())

    def _dispatch(self) -> None:
        """Consumers are the first warps. Each other role runs after them, in one thread unless it gathers."""
        consumer = self._roles["consumer"]
        b = Builder.before(consumer)
        if not self._helpers:
            _inline(consumer, b)
            return
        assert self._block.warp is not None
        warp, first = b.wrap(self._block.warp), self._workers // WARP
        sides = IRBlock([scf.YieldOp()]), IRBlock([scf.YieldOp()])
        b.add(scf.IfOp((warp >= first).value, [], Region(sides[0]), Region(sides[1])))
        groups = self._workers // WARPGROUP
        kept = self._consumer_registers(groups) if self._moves_registers else 0
        kept -= gathers.extra_registers(self._block, kept - self._held)
        with b.inside(sides[0]):
            if self._moves_registers:
                spare = entry_registers(groups + 1) * (groups + 1) - kept * groups
                b.add(nv.SetMaxRegistersOp(count=spare, direction="dec"))
            for role in self._helpers:
                warps = self._block.producers // WARP if role == "producer" else 0
                is_all = self._threads == self._workers + WARP * max(warps, 1)
                own_warp = b.true if is_all else warp < first + warps if warps else warp.eq(first)
                if role == "issuer" and self._block.leads is not None:
                    own_warp &= self._block.leads
                with b.when(own_warp), b.when(b.true if warps else b.wrap(b.result(nv.ElectOp(result=i1)))):
                    _inline(self._roles[role], b)
                first += max(warps, 1)
        with b.inside(sides[1]):
            if self._moves_registers:
                b.add(nv.SetMaxRegistersOp(count=kept, direction="inc"))
            _inline(consumer, b)

    def _consumer_registers(self, groups: int) -> int:
        """The other roles can spill too, so they give up their last spare ones only if the estimate or ptxas asks."""
        launch, usual, most = self._launch, consumer_registers(groups), consumer_registers(groups, LEAST_REGISTERS)
        if self._block.producers > 1 or usual == most:
            return usual
        if usual < self._held + WORKING_REGISTERS or marks.RESTRAINT.is_on(launch):
            return most
        marks.SPARE_REGISTERS.set(launch, True)
        marks.CROWDED.set(launch, self._adds_pieces)
        return usual


def _in_wgmma_registers(launch: LaunchOp) -> set[SSAValue]:
    gemms = (op for op in ops_of(launch, GemmOp) if engine_of(op) == "wgmma")
    return {tile for op in gemms for tile in (op.a, op.c) if memory_of(tile) == "fragment"}


def _pin_registers(part: Operation, pinned: set[SSAValue]) -> None:
    """Keeps the threads' own accesses to a wgmma's registers on their side of its waits."""
    last_pins: dict[SSAValue, IRBlock | None] = {}  # the block of each, if no gemm or wait has come since
    for op in list(statements(part)):
        if isinstance(op, GemmOp | AwaitOp | nv.WaitGroupOp):
            last_pins.clear()
        touched = [access for access in accesses(op) if access.root in pinned and engine_of(op) != "wgmma"]
        for tile, access in {access.root: access for access in reversed(touched)}.items():
            if not access.writes and last_pins.get(tile) is not op.parent:  # a second pin only slows NVRTC down
                Builder.before(op).add(nv.PinOp(tile))
        after = Builder.after(op)
        for tile in dict.fromkeys(access.root for access in touched if access.writes):
            after.add(nv.PinOp(tile))
        last_pins.update((access.root, op.parent) for access in touched)


def _is_streamed(tile: SSAValue, target: Target) -> bool:
    writers = (op for op in users(tile) if any(access.writes and access.root is tile for access in accesses(op)))
    return memory_of(tile) == "shared" and all(target.engines[engine_of(op)].asynchronous for op in writers)


def _ends_overlap(op: Operation) -> bool:
    """Whether this waits for a wgmma that an earlier wait left in flight for the threads to work beside."""
    if not isinstance(op, AwaitOp) or op.engine != "wgmma":
        return False
    worked, earlier = False, op.prev_op
    while earlier is not None and not (isinstance(earlier, AwaitOp | CommitOp) and earlier.engine == "wgmma"):
        worked, earlier = worked or "threads" in engines_under(earlier), earlier.prev_op
    return worked and isinstance(earlier, AwaitOp) and earlier.pending > 0


def _follows_loop(op: Operation) -> bool:
    return isinstance(op.prev_op, Loop) and "wgmma" in engines_under(op.prev_op)


def _inline(part: Operation, b: Builder) -> None:
    inline_block(part.regions[0].block, b.point)
    if b.point.insert_before is part:
        b.point = InsertPoint.after(part)
    erase(part)
