"""What each op of `nvgpu_ext` costs.

A stream is a warpgroup, whose four warps run in step on the SM's four schedulers, or a single warp with a role of its
own. A cost is the cycles for which such a group holds each of the SM's units.

The other blocks of a cluster are taken to run in step with this one, so what it sends them is what it gets from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import AnyFloat, IndexType, MemRefType, i8, i64
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.costs.units import FLOPS, LATENCY, MATRIX_FLOPS, Cost, add_costs, longest
from tilemlir.diagnostics import name_in_ir
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import BufType, buf_type, bytes_of, constant_int, element_type_of, marks
from tilemlir.dialects.tile.fp4 import Fp4Op, PackFp4Op, UnpackFp4Op
from tilemlir.dialects.tile.scalars import MathOp
from tilemlir.dialects.tile.sync import AdvanceOp
from tilemlir.dialects.tile.traits import is_arithmetic, ops_of
from tilemlir.ir.fast_math import may_approximate
from tilemlir.performance.cuda.banks import Banks, merged_reads
from tilemlir.performance.setting import Setting
from tilemlir.performance.steps import Kind, Site, Source, Step, Stream, Transfer
from tilemlir.performance.values import UNKNOWN, WARP, Lanes

ISSUE, FMA, ALU, SPECIAL, SHARED, TENSOR = "issue", "FMA", "ALU", "special functions", "shared memory", "tensor cores"
TMA_LOAD, TMA_STORE, CP_ASYNC, LOAD, STORE = "tma_load", "tma_store", "cp_async", "load", "store"
GROUP = 4 * WARP
SPARE = "spare"
"""A warp that is only there to fill a warpgroup."""
_SECTOR_BYTES, _DEPTH_BYTES = 32, 32
_FREE = (
    "arith.constant", "arith.index_cast", "arith.extsi", "arith.trunci", "arith.bitcast", "arith.negf", "math.absf",
    "nvgpu_ext.write_pair",
    "nvgpu_ext.keep", "nvgpu_ext.pin", "nvgpu_ext.mbarriers", "scf.yield", "gpu.yield",
)  # fmt: skip
_MULTIPLY_ADD = ("arith.addf", "arith.subf", "arith.mulf", "math.fma", "arith.muli")
_ALWAYS_ONE_SPECIAL = ("math.exp2", "arith.sitofp", "arith.fptosi")
_ONE_SPECIAL = {
    **dict.fromkeys((*_ALWAYS_ONE_SPECIAL, "math.rsqrt", "math.sqrt", "math.log2", "math.tanh"), 0),
    **dict.fromkeys(("math.exp", "math.log", "math.log10", "math.sin", "math.cos"), 1),
}
"""Ops that take one special function where their flags allow it, and the multiplications beside it."""
_ACCURATE = {"arith.divf": 8, "math.exp": 7, "math.sqrt": 8, "math.rsqrt": 3}
"""Without such flags, about how many instructions stand beside the special function."""
_DIVISIONS = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")
_LIBRARY_INSTRUCTIONS = 20


def _is_in(value: SSAValue, scope: str) -> bool:
    return isinstance(value.type, BufType) and value.type.scope == scope


class CudaRules:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._figures, self._banks = setting, setting.figures, Banks()
        threads = marks.BLOCK_SIZE.of(setting.launch, WARP)
        self._threads, self._cluster = threads, marks.CLUSTER_SIZE.of(setting.launch, 1)
        workers = min(marks.WORKERS.of(setting.launch, threads), threads)
        self._joint = 2 if marks.JOINT.is_on(setting.launch) else 1
        self._for_both = {op.barriers for op in ops_of(setting.launch, nv.TmaLoadOp) if op.to_leader}
        kinds = {type(op) for op in setting.launch.walk()}
        # In a kernel that is written by hand, any warp may have a role of its own.
        name, size = (
            ("warpgroup", GROUP) if marks.WORKERS.is_on(setting.launch) or nv.WgmmaOp in kinds else ("warp", WARP)
        )
        self.streams = [
            Stream(f"{name} {first // size}", Lanes.all(min(size, workers - first)), number=first)
            for first in range(0, workers, size)
        ]
        roles = [role for role, kind in (("producer", nv.TmaLoadOp), ("issuer", nv.TmemCommitOp)) if kind in kinds]
        if any(isinstance(op, nv.MbarrierArriveOp) and op.after_copies for op in setting.launch.walk()):
            roles = roles[-1:] if "issuer" in roles else []
            if size := min(GROUP // (1 + len(roles)), threads - workers):
                self.streams.append(Stream("producer warps", Lanes.all(size), number=workers))
            workers += size
        for first in range(workers, threads, WARP):
            self.streams.append(Stream(f"{roles.pop(0) if roles else SPARE} warp", Lanes.all(WARP), number=first))

    def source(self, op: Operation) -> Source | None:
        match op:
            case nv.ThreadIdOp():
                return Source(lambda stream: stream.number + np.arange(stream.lanes.count))
            case nv.WarpIdOp():
                return Source(lambda stream: (stream.number + np.arange(stream.lanes.count)) // WARP)
            case nv.ElectOp():
                leaders = {stream.lanes.count: np.arange(stream.lanes.count) % WARP == 0 for stream in self.streams}
                return Source(lambda stream: leaders[stream.lanes.count])
            case nv.AnyLaneOp():  # it guards what only unusual values need
                return Source(lambda stream: False)
            case nv.RankOp():
                return Source(lambda stream, block: block % self._cluster, self._setting.launch.block_ids[:1])
            case nv.LeadsOp():  # the other block's tensor cores are as busy, though it issues nothing
                return Source(lambda stream: True)
            case nv.KeepOp():
                return Source(lambda stream, value: value, [op.value])
            case nv.ReadOp() if isinstance(op.source.type, MemRefType):
                argument = self._setting.argument_of(op.source)
                return Source(lambda stream, offset: self._setting.call.read(argument, offset), [op.offset])
        return None

    def _on(self, unit: str, instructions: float = 1, **more: float) -> Cost:
        lanes = self._figures[{FMA: "fma_lanes", ALU: "alu_lanes", SPECIAL: "special_lanes"}[unit]]
        return {ISSUE: instructions, unit: instructions * GROUP / lanes, **more}

    def _shared(self, bytes_each: float, latency: float = 0) -> Cost:
        cycles = max(bytes_each, 4) * GROUP / self._figures["shared_bytes_per_cycle"]
        return {ISSUE: 1, SHARED: cycles, LATENCY: latency}

    def _peak(self, operand: SSAValue) -> float:
        return self._figures["matrix_flops_per_cycle"] * 2 / bytes_of(element_type_of(operand))

    def cost(self, op: Operation) -> Cost:
        if isinstance(op, Fp4Op):  # Blackwell's instruction came with its tensor memory
            is_slow = isinstance(op, PackFp4Op) and "tcgen05" not in self._setting.target.engines
            return self._on(ALU, 20 if is_slow else 3 if isinstance(op, UnpackFp4Op) else 1)
        if op.name in _FREE or (op.name.startswith("tile.") and not isinstance(op, AdvanceOp | MathOp)):
            return {}
        if is_arithmetic(op):
            is_wide = any(value.type in (i64, IndexType()) for value in op.operands)  # in two registers
            return add_costs([(self._arithmetic(op), 1 + is_wide)])
        match op:
            case nv.ReadOp() if _is_in(op.source, "shared"):
                loads, passes = merged_reads(op)
                return add_costs([(self._shared(4 * passes), loads)])
            case nv.WriteOp() if _is_in(op.dest, "shared"):
                return self._shared(4 * self._banks.passes(op.offset, 4))
            case nv.ReadOp() | nv.WriteOp():
                memory = op.source if isinstance(op, nv.ReadOp) else op.dest
                # An element of global memory passes through L1, and its address takes a 64-bit addition.
                return {} if _is_in(memory, "fragment") else add_costs([(self._shared(4), 1), (self._on(ALU, 2), 1)])
            case nv.LoadVectorOp() | nv.StoreVectorOp() if _is_in(op.memory, "shared"):
                return self._shared(4 * self._banks.passes(op.offset, op.bytes))
            case nv.LdmatrixOp() | nv.StmatrixOp():
                return self._shared(4 * (op.count if isinstance(op, nv.LdmatrixOp) else 4))
            case nv.CpAsyncOp():
                return self._shared(op.size)
            case nv.ShuffleOp():
                return self._shared(4, self._figures["shared_latency_cycles"])
            case nv.MmaOp():
                flops = 4 * 2 * 16 * 8 * _DEPTH_BYTES / bytes_of(element_type_of(op.a))
                return {ISSUE: 1, TENSOR: flops / self._peak(op.a), MATRIX_FLOPS: flops / GROUP}
            case nv.PairedOp():
                return self._paired(op)
            case nv.SpliceOp():
                return self._on(ALU, 2)
            case nv.TmemLoadOp():
                return {ISSUE: 4 * op.atoms}
            case nv.TmemWaitOp() | nv.ProxyFenceOp():
                return {ISSUE: 1, LATENCY: self._figures["shared_latency_cycles"]}
            case scf.ForOp() | scf.WhileOp() | AdvanceOp():
                return self._on(ALU, 3)
        return {ISSUE: 1}

    def _paired(self, op: nv.PairedOp) -> Cost:
        """One of f32 saves an issue slot, but holds the lanes as long as two instructions would."""
        kind, user = op.kind, op.low.get_user_of_unique_use()
        if bytes_of(op.low.type) < 4:
            return self._on(FMA, flops=2) if kind in ("add", "sub", "mul") else self._on(ALU)
        if kind == "mul" and isinstance(user, nv.PairedOp) and user.kind in ("add", "sub"):
            return {FLOPS: 2}
        return {**self._on(FMA, 2, flops=4 if kind == "fma" else 2), ISSUE: 1}

    def _arithmetic(self, op: Operation) -> Cost:
        on_floats = isinstance(op.results[0].type, AnyFloat)
        user = op.results[0].get_user_of_unique_use()
        if op.name == "arith.mulf" and user is not None and user.name in ("arith.addf", "arith.subf"):
            return {FLOPS: 1}
        if op.name in _MULTIPLY_ADD:
            return self._on(FMA, flops=on_floats * (1 + (op.name == "math.fma")))
        if op.name in _ACCURATE and not may_approximate(op):
            return {**self._on(SPECIAL, flops=1), **self._on(FMA, _ACCURATE[op.name])}
        if op.name == "arith.divf":  # the reciprocal is mostly shared by a row
            return self._on(FMA, 2, flops=1)
        if op.name in _ONE_SPECIAL and (may_approximate(op) or op.name in _ALWAYS_ONE_SPECIAL):
            return {**self._on(SPECIAL, flops=op.name.startswith("math.")), ISSUE: 1 + _ONE_SPECIAL[op.name]}
        if op.name.startswith(("math.", "tile.math")):
            return {**self._on(SPECIAL, flops=on_floats), **self._on(FMA, _LIBRARY_INSTRUCTIONS)}
        if op.name.startswith(_DIVISIONS):
            return self._on(ALU, 4 if op.operands[1].owner.name == "arith.constant" else _LIBRARY_INSTRUCTIONS)  # type: ignore[union-attr]
        if op.name in ("arith.truncf", "arith.extf"):  # narrowing takes two at a time
            return self._on(ALU, 0.5) if op.name == "arith.truncf" else self._on(FMA)
        return self._on(ALU, flops=on_floats and op.name != "arith.select")

    def fold(self, cost: Cost, op: Operation) -> Site:
        flops, tensor = cost.get(MATRIX_FLOPS, 0.0), cost.get(TENSOR, 0.0)
        cycles = {unit: value for unit, value in cost.items() if unit not in (FLOPS, LATENCY, MATRIX_FLOPS)}
        if tensor:
            cycles[TENSOR] /= self._figures["matrix_efficiency"]
        label = {TENSOR: "mma", SHARED: "shared memory", SPECIAL: "special functions"}.get(
            max(cycles, key=cycles.__getitem__, default=""), "arithmetic"
        )

        @cache
        def step(threads: int, warps: int) -> Step:
            return Step(
                Kind.WORK,
                op,
                label,
                cycles=longest(cycles) + cost.get(LATENCY, 0.0),
                units=tuple((unit, value * warps / 4) for unit, value in cycles.items()),
                flops=cost.get(FLOPS, 0.0) * threads,
                matrix_flops=flops * threads,
                matrix_cycles=tensor * warps / 4,
            )

        return Site(lambda lanes: step(lanes.count, lanes.warps))

    def site(self, op: Operation) -> Site | None:
        match op:
            case nv.TmemCopyOp():
                cycles = 32 * 16 / self._figures["shared_bytes_per_cycle"]
                copy = Step(Kind.WORK, op, f"tcgen05.cp {name_in_ir(op.tile)}", TENSOR, cycles=cycles)
                return Site(lambda lanes: copy)
            case nv.WgmmaOp() | nv.TmemMmaOp() | nv.TmemScaledMmaOp():
                step = self._gemm(op)
                return Site(lambda lanes: step)
            case nv.TmaLoadOp() | nv.TmaStoreOp():
                return self._tma(op)
            case nv.CpAsyncOp():
                make = self._access(op, op.source, CP_ASYNC)
                return Site(
                    lambda lanes, inside: make(op.size * getattr(lanes.where(inside), "count", 0)),
                    [op.inside],
                    [op.source_offset],
                    early=True,
                )
            case nv.LoadVectorOp() | nv.StoreVectorOp() | nv.ReadOp() | nv.WriteOp():
                return self._by_threads(op)
        return self._signal(op)

    def _gemm(self, op: nv.WgmmaOp | nv.TmemMmaOp | nv.TmemScaledMmaOp) -> Step:
        is_scaled = isinstance(op, nv.TmemScaledMmaOp)
        m, n = op.m if isinstance(op, nv.TmemMmaOp) else 128 if is_scaled else 64, op.n
        flops = 2 * m * n * _DEPTH_BYTES / bytes_of(element_type_of(op.b))
        fetching = (
            (n / self._joint + m * _is_in(op.a, "shared")) * _DEPTH_BYTES / self._figures["shared_bytes_per_cycle"]
        )
        at_peak = flops / self._peak(op.b)
        full_rows = 128 / m if isinstance(op, nv.TmemMmaOp) else 1  # 64 rows use half of the data path
        return Step(
            Kind.WORK,
            op,
            f"{'wgmma' if isinstance(op, nv.WgmmaOp) else 'tcgen05.mma'} {name_in_ir(op.c)}",
            TENSOR,
            cycles=max(at_peak * full_rows / self._figures["matrix_efficiency"], fetching),
            latency=self._figures["matrix_latency_cycles"],
            units=((SHARED, fetching),),
            matrix_flops=flops * (2 if is_scaled and element_type_of(op.b) == i8 else 1),  # two of fp4 in a byte
            matrix_cycles=at_peak,
        )

    def _tma(self, op: nv.TmaLoadOp | nv.TmaStoreOp) -> Site:
        layout, loads = self._setting.host[op.map], isinstance(op, nv.TmaLoadOp)
        size = buf_type(op.tile).element_bytes
        label = f"{'load' if loads else 'store'} {name_in_ir(op.tile)}"

        @cache
        def step(elements: int, slot: int) -> Step:
            return Step(
                Kind.WORK,
                op,
                label,
                TMA_LOAD if loads else TMA_STORE,
                latency=self._figures["tma_latency_cycles"],
                transfer=Transfer(layout.argument, elements * size, writes=not loads),
                key=(op.barriers, slot) if isinstance(op, nv.TmaLoadOp) else None,
                bytes=math.prod(layout.box) * size * (self._cluster if "multicast" in op.attributes else 1),
            )

        bounds = list(zip(layout.box[::-1], layout.sizes[::-1], strict=True))

        def make(lanes: Lanes, *values: Any) -> Step:
            elements = 1
            for (box, extent), start in zip(bounds, values, strict=False):
                start = lanes.first(start)
                elements *= box if start is UNKNOWN else max(min(start + box, extent) - max(start, 0), 0)
            return step(elements, lanes.first(values[-1]) if loads else 0)

        slot = [op.slot] if isinstance(op, nv.TmaLoadOp) else []
        return Site(make, [*op.coordinates, *slot], op.coordinates)

    def _access(self, op: Operation, memref: SSAValue, engine: str) -> Callable[[float], Step]:
        argument, label = self._setting.argument_of(memref), f"{engine} {name_in_ir(memref)}"
        return cache(
            lambda size: Step(Kind.WORK, op, label, engine, transfer=Transfer(argument, size, engine == STORE))
        )

    def _by_threads(self, op: nv.LoadVectorOp | nv.StoreVectorOp | nv.ReadOp | nv.WriteOp) -> Site | None:
        memref = next((value for value in op.operands if isinstance(value.type, MemRefType)), None)
        if memref is None:
            return None
        stores, element = memref in op.writes, bytes_of(element_type_of(memref))
        step, width = self._access(op, memref, STORE if stores else LOAD), getattr(op, "bytes", element)
        known: dict[int, Step] = {}

        def make(lanes: Lanes, offset: Any) -> Step:
            """Memory moves whole sectors. Which the lanes touch is worked out once, since it seldom changes."""
            if lanes.count not in known:
                size = lanes.count * width
                if offset is not UNKNOWN:
                    places = np.broadcast_to(offset, lanes.mask.shape)[lanes.mask]
                    size = _SECTOR_BYTES * len(np.unique((places - places[0]) * element // _SECTOR_BYTES))
                known[lanes.count] = step(size)
            return known[lanes.count]

        def masked(lanes: Lanes, offset: Any, only_if: Any) -> Step:
            return step(0) if (active := lanes.where(only_if)) is None else make(active, offset)

        if isinstance(op, nv.LoadVectorOp) and op.only_if is not None:
            return Site(masked, [op.offset, op.only_if], [op.offset], early=True)
        return Site(make, [op.offset], [op.offset], early=not stores)

    def _signal(self, op: Operation) -> Site | None:
        def always(kind: Kind, label: str, **fields: Any) -> Site:
            step = Step(kind, op, label, **fields)
            return Site(lambda lanes: step, works=False)

        def on_mbarrier(kind: Kind, count: Callable[..., int], *more: SSAValue, **fields: Any) -> Site:
            barriers, slot = op.operands[:2]
            step = cache(
                lambda at, n: Step(kind, op, f"{name_in_ir(barriers)}[{at}]", key=(barriers, at), count=n, **fields)
            )
            return Site(lambda lanes, at, *v: step(lanes.first(at), count(lanes, *v)), [slot, *more], works=False)

        match op:
            case nv.MbarrierInitOp():
                return on_mbarrier(Kind.INIT, lambda lanes: op.arrivals)
            case nv.MbarrierArriveOp() if op.announces_only:
                return on_mbarrier(Kind.SIGNAL, lambda lanes: 0, bytes=op.bytes)
            case nv.MbarrierArriveOp() if op.after_copies:
                return on_mbarrier(Kind.SIGNAL, lambda lanes: lanes.count, engine=CP_ASYNC)
            case nv.MbarrierArriveOp():
                own = op.bytes // (self._joint if op.barriers in self._for_both else 1)
                return on_mbarrier(Kind.SIGNAL, lambda lanes: lanes.count, bytes=own)
            case nv.PeerArriveOp():  # every block signals a fixed one
                senders = 1 if constant_int(op.rank) is None else self._joint
                return on_mbarrier(Kind.SIGNAL, lambda lanes: lanes.count * senders)
            case nv.TmemCommitOp() | nv.PeerCommitOp():
                return on_mbarrier(Kind.SIGNAL, lambda lanes: 1, engine=TENSOR)
            case nv.MbarrierWaitOp():
                return on_mbarrier(Kind.WAIT, lambda lanes, parity: lanes.first(parity), op.parity)
            case nv.CommitGroupOp():
                return always(Kind.COMMIT, "commit", engine=_engine(op))
            case nv.WaitGroupOp():
                label = f"{op.queue} groups ≤ {op.pending}"
                return always(Kind.DRAIN, label, engine=_engine(op), count=op.pending)
            case nv.ClusterSyncOp():
                return always(Kind.MEET, "the cluster", key="cluster", count=self._threads)
            case nv.NamedBarrierOp():
                return always(Kind.MEET, f"barrier {op.id}", key=op.id, count=op.threads)
        return None


def _engine(op: nv.CommitGroupOp | nv.WaitGroupOp) -> str:
    return TENSOR if op.queue == "wgmma" else op.queue
