"""Turns a partitioned launch into one thread block's program: roles become warps, and channels mbarriers."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile
from typing import ClassVar

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Block as IRBlock
from xdsl.ir import Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.copies import is_unload
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.memory import byte_range, round_up
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import engine_of, engines_under, statements
from tilemlir.diagnostics import CompileError
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import CopyOp, FillOp, GemmOp, LaunchOp, LoadOp, ParallelOp, StoreOp, buf_type, marks
from tilemlir.dialects.tile.clusters import ClusterBarrierOp, PairingOp
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.sync import (
    AdvanceOp,
    AwaitOp,
    BarrierOp,
    ChannelOp,
    CommitOp,
    FenceOp,
    PhaseOp,
    PositionOp,
    RingOp,
    RingType,
    RoleOp,
    SignalOp,
    WaitOp,
)
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.cuda.select import clusters, copies, elementwise, gemm, tcgen05, tma
from tilemlir.lowering.cuda.select.multi_reductions import lower_warp_multi_reduce
from tilemlir.lowering.cuda.select.places import Block, Site
from tilemlir.lowering.cuda.select.reductions import lower_warp_reduce
from tilemlir.lowering.cuda.select.scans import lower_carry, lower_warp_scan
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import (
    WARP,
    WARPGROUP,
    WORKING_REGISTERS,
    consumer_registers,
    entry_registers,
    most_registers,
)
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.cleanup import erase
from tilemlir.transforms.views import allocs

# With fewer live values than this, the registers that a block starts with are enough.
_REGISTERS_WORTH_MOVING = 96


@dataclass(frozen=True)
class ConvertToNvgpu(LaunchPass):
    """Turns roles into warps, channels into mbarriers, and tile ops into each thread's instructions."""

    name = "tile-convert-to-nvgpu"
    FAMILY: ClassVar = "cuda"
    AFTER: ClassVar = "tile-partition"

    def run(self, launch: LaunchOp, target: Target) -> None:
        _Lowering(launch, target).run()


class _Lowering:
    def __init__(self, launch: LaunchOp, target: Target) -> None:
        self._launch, self._target = launch, target
        self._roles = {op.role.data: op for op in launch.body.ops if isinstance(op, RoleOp)}
        self._workers = marks.WORKERS.of(launch, WARP)
        gemms = [op for op in ops_of(launch, GemmOp) if engine_of(op) == "wgmma"]
        self._pinned = {tile for op in gemms for tile in (op.a, op.c) if memory_of(tile) == "fragment"}
        unloaded = {op.dest for op in ops_of(launch, CopyOp) if is_unload(op)}
        held = sum(layout_of(tile).span * buf_type(tile).element_bytes // 4 for tile in self._pinned | unloaded)
        self._helpers = [role for role in ("producer", "issuer") if role in self._roles]
        split = bool(self._helpers)
        enough = min(_REGISTERS_WORTH_MOVING, most_registers(self._workers + WARP) - WORKING_REGISTERS)
        self._moves_registers = split and self._workers > WARPGROUP and held >= enough
        self._threads = self._workers + (WARPGROUP if self._moves_registers else WARP * len(self._helpers))
        self._top = Builder(InsertPoint.at_start(launch.body.block), launch)
        thread = self._top.result(nv.ThreadIdOp(result=i32), "thread")
        warp = self._top.result(nv.WarpIdOp(result=i32), "warp") if split or gemms else None
        self._blocks = marks.CLUSTER_SIZE.of(launch, 1)
        rank = self._top.result(nv.RankOp(result=i32), "rank") if self._blocks > 1 else None
        self._block = Block(target, Ranges(launch), self._workers, thread, warp, rank)
        self._barriers: dict[SSAValue | str, SSAValue] = {}
        self._counts: dict[SSAValue, int] = {}
        self._last_pins: dict[SSAValue, IRBlock | None] = {}
        """The block in which each tile was last pinned, if no gemm or wait has come since."""

    def run(self) -> None:
        launch = self._launch
        shared = (alloc for alloc in allocs(launch) if alloc.result.type.scope == "shared")
        used = round_up(max((byte_range(alloc, self._target).stop for alloc in shared), default=0), 8)
        channels = [op for op in launch.body.ops if isinstance(op, ChannelOp)]
        self._overlapped = {op for op in launch.walk() if _ends_overlap(op)}
        wanted: list[tuple[SSAValue | str, int, int]]
        wanted = [(op.result, op.integer("slots"), self._arrivals(op)) for op in channels]
        wanted += [("idle", 1, 1)] if self._overlapped else []
        if ops_of(launch, ClusterBarrierOp):
            wanted.append(("cluster", clusters.BARRIER_SLOTS, self._blocks * self._workers // WARP))
            self._cluster_ring = self._top.result(
                RingOp(result=RingType(), slots=clusters.BARRIER_SLOTS), "cluster_ring"
            )
        for key, count, arrivals in wanted:
            made = nv.MbarriersOp(result=nv.MbarriersType(), address=used, count=count)
            self._barriers[key] = self._top.result(made, key if isinstance(key, str) else key.name_hint)
            self._counts[made.result] = arrivals
            used += 8 * count
        if "issuer" in self._roles:
            self._tmem = tcgen05.Allocation(launch, self._top, self._block, used)
            self._counts.update(dict.fromkeys(self._tmem.mbarriers, 1))
            used += self._tmem.SHARED_BYTES
        for op in launch.walk():
            if isinstance(op, Loop) and not marks.UNROLL.is_on(op):
                marks.ROLLED.set(op, any(isinstance(inner, AdvanceOp | GemmOp) for inner in op.walk()))
        for role, part in self._roles.items():
            ops = list(statements(part))
            if "issuer" in self._roles and role != "producer":
                self._start = self._tmem.start(part)
            self._converged = set(_before_any_work(part))
            for op in ops:
                if self._lower(op, role):
                    erase(op)
            for op in ops:
                if isinstance(op, PairingOp):
                    erase(op)
        if "issuer" in self._roles:
            self._tmem.free(self._roles["issuer"], self._roles["consumer"])
        if self._counts:
            self._initialise()
        self._dispatch()
        marks.BLOCK_SIZE.set(launch, self._threads)
        if self._blocks > 1 and "issuer" in self._roles:
            used = max(used, self._tmem.least_shared_bytes())
        marks.SHARED_BYTES.set(launch, used)

    def _arrivals(self, channel: ChannelOp) -> int:
        own = self._workers // WARP if channel.text("source") == "consumer" else 1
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
                with b.loop(barriers.owner.integer("count"), "slot", unroll=True) as slot:
                    b.add(nv.MbarrierInitOp(barriers, slot.value, arrivals=arrivals))
        if self._blocks == 1 or "issuer" in self._roles:  # the cluster's shows only mbarriers, not the tmem address
            b.add(nv.NamedBarrierOp(id=0, threads=self._threads))
        if self._blocks > 1:
            b.add(nv.ClusterSyncOp())

    def _dispatch(self) -> None:
        """Consumers are the first warps. Each other role runs in one thread of a warp after them."""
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
        with b.inside(sides[0]):
            if self._moves_registers:
                spare = entry_registers(groups + 1) * (groups + 1) - consumer_registers(groups) * groups
                b.add(nv.SetMaxRegistersOp(count=spare, direction="dec"))
            for number, role in enumerate(self._helpers, first):
                own_warp = warp.eq(number) if self._threads > self._workers + WARP else b.true
                with b.when(own_warp), b.when(b.wrap(b.result(nv.ElectOp(result=i1)))):
                    _inline(self._roles[role], b)
        with b.inside(sides[1]):
            if self._moves_registers:
                b.add(nv.SetMaxRegistersOp(count=consumer_registers(groups), direction="inc"))
            _inline(consumer, b)

    def _lower(self, op: Operation, role: str) -> bool:
        """Builds the replacement of `op` before it, if it needs one."""
        site, engine = Site(op, self._block), engine_of(op)
        b = site.b
        if isinstance(op, GemmOp | AwaitOp):
            self._last_pins.clear()
        match op:
            case CopyOp() if engine == "tma_load":
                self._lower_tma_load(op, site)
            case CopyOp() if engine == "tma_store":
                tma.lower_tma_store(op, site)
            case CopyOp() if engine == "cp_async":
                copies.lower_cp_async(op, site)
            case GemmOp() if engine == "wgmma":
                gemm.lower_wgmma(op, site)
            case GemmOp() if engine == "tcgen05":
                tcgen05.lower_gemm(op, self._start, site)
            case CopyOp() if is_unload(op):
                tcgen05.lower_load(op, self._start, site)
            case BarrierOp() if role == "issuer":
                self._tmem.drain(b)
            case CopyOp() | FillOp() | GemmOp() | LoadOp() | StoreOp() | ParallelOp():
                self._lower_thread_op(op, site)
            case _ if isinstance(op, nv.FOLD_OPS):
                self._lower_thread_op(op, site)
            case SignalOp():
                self._lower_signal(op, role, site)
            case WaitOp():
                slot, parity = site.position(op), b.result(PhaseOp(op.ring, result=i32))
                if op.integer("ahead"):  # a slot before the counter's own is in the next lap
                    laps = slot < b.result(PositionOp(op.ring, result=i32))
                    parity = b.select(laps, (b.wrap(parity) ^ 1).value, parity)
                b.add(nv.MbarrierWaitOp(self._barriers[op.channel], slot.value, parity))
            case ClusterBarrierOp():
                clusters.lower_barrier(self._barriers["cluster"], self._cluster_ring, self._blocks, site)
            case CommitOp() | AwaitOp():
                queue = op.text("engine")
                if op in self._overlapped:
                    b.add(nv.ScheduleBoundaryOp(self._barriers["idle"], site.zero.value))
                with b.when(site.thread.eq(0) if queue == "tma_store" else b.true):
                    if isinstance(op, CommitOp):
                        b.add(nv.CommitGroupOp(queue=queue))
                    else:
                        b.add(nv.WaitGroupOp(queue=queue, pending=op.integer("pending"), landed=op.landed))
            case BarrierOp():
                b.add(nv.NamedBarrierOp(id=int(self._threads > self._workers), threads=self._workers))
            case FenceOp():
                b.add(nv.ProxyFenceOp())
            case _:
                return False
        return True

    def _lower_thread_op(self, op: Operation, site: Site) -> None:
        touched = [access for access in accesses(op) if access.root in self._pinned]
        first = {access.root: access for access in reversed(touched)}
        for tile in (tile for tile, access in first.items() if not access.writes):
            if self._last_pins.get(tile) is not op.parent:  # a second pin holds nothing more, and slows NVRTC down
                site.b.add(nv.PinOp(tile))
                self._last_pins[tile] = op.parent
        match op:
            case CopyOp():
                copies.lower_thread_copy(op, site)
            case FillOp():
                elementwise.lower_fill(op, site)
            case GemmOp():
                gemm.lower_mma(op, site)
            case ParallelOp():
                elementwise.lower_parallel(op, site)
            case LoadOp() | StoreOp():
                elementwise.lower_single(op, site)
            case nv.WarpReduceOp():
                lower_warp_reduce(op, site)
            case nv.WarpMultiReduceOp():
                lower_warp_multi_reduce(op, site)
            case nv.WarpScanOp():
                lower_warp_scan(op, site)
            case nv.CarryOp():
                lower_carry(op, site)
        for tile in dict.fromkeys(access.root for access in touched if access.writes):
            site.b.add(nv.PinOp(tile))
            self._last_pins[tile] = op.parent

    def _lower_tma_load(self, op: CopyOp, site: Site) -> None:
        """The first of the copies that carry one signal announces the bytes of them all."""
        group, later = [op], op.next_op
        while not (isinstance(later, SignalOp) and later.carried is not None):
            if later is None:
                raise CompileError("a TMA load must be followed by the signal that it carries, in its own block", op)
            group += [later] if isinstance(later, CopyOp) else []
            later = later.next_op
        barriers, slot = self._barriers[later.channel], site.position(later)
        if not marks.ENGINE.is_on(later):
            site.b.add(nv.MbarrierArriveOp(barriers, slot.value, bytes=sum(map(tma.tile_bytes, group))))
            marks.ENGINE.set(later, "tma_load")
        tma.lower_tma_load(op, barriers, slot, site)

    def _lower_signal(self, op: SignalOp, role: str, site: Site) -> None:
        if marks.ENGINE.is_on(op):  # its copies have arrived for it
            return
        b, elected = site.b, site.b.true
        if role == "consumer" and op not in self._converged:  # one lane arrives for its warp
            b.add(nv.SyncWarpOp())
        if marks.MULTICAST.is_on(op.declaration):
            clusters.signal_both(op, self._barriers[op.channel], role, site)
            return
        if role == "issuer":
            b.add(nv.TmemCommitOp(self._barriers[op.channel], site.position(op).value))
            return
        if role == "consumer":
            elected = b.wrap(b.result(nv.ElectOp(result=i1)))
        with b.when(elected):
            b.add(nv.MbarrierArriveOp(self._barriers[op.channel], site.position(op).value))


def _before_any_work(part: RoleOp) -> list[Operation]:
    """A role's first ops. A signal among them only primes a ring, and speaks for no lane's accesses."""
    return list(takewhile(lambda op: not (op.regions or engines_under(op)), part.body.ops))


def _ends_overlap(op: Operation) -> bool:
    """Whether this waits for a wgmma that an earlier wait left in flight for the threads to work beside."""
    if not isinstance(op, AwaitOp) or op.text("engine") != "wgmma":
        return False
    worked, earlier = False, op.prev_op
    while earlier is not None and not (isinstance(earlier, AwaitOp | CommitOp) and earlier.text("engine") == "wgmma"):
        worked, earlier = worked or "threads" in engines_under(earlier), earlier.prev_op
    return worked and isinstance(earlier, AwaitOp) and earlier.integer("pending") > 0


def _inline(part: Operation, b: Builder) -> None:
    erase(part.regions[0].block.ops.last or part)
    Rewriter.inline_block(part.regions[0].block, b.point)
    if b.point.insert_before is part:
        b.point = InsertPoint.after(part)
    erase(part)
