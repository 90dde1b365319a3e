"""What each op of `ascend` costs. A stream is one core's scalar unit, which hands the calls to its pipes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from xdsl.dialects.builtin import i8
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.costs.ascend import pipes
from tilemlir.analysis.costs.ascend.vector_unit import function_cycles, vector_cycles, vector_flops
from tilemlir.analysis.costs.units import FLOPS, Cost, is_float_arithmetic
from tilemlir.diagnostics import name_in_ir
from tilemlir.dialects.ascend import cube, flags, transfers, vector
from tilemlir.dialects.ascend.base import FRACTAL_BYTES, GM, AscendOp, AtOp, SubBlockOp, behind_offsets, position_of
from tilemlir.dialects.tile import AllocOp, BufType, ParallelOp, bytes_of, element_type_of, marks
from tilemlir.dialects.tile.sync import RoleOp
from tilemlir.lowering.ascend.select.vector.banks import cycles_of_a_repeat
from tilemlir.performance.setting import Setting
from tilemlir.performance.steps import Kind, Site, Source, Step, Stream, Transfer
from tilemlir.performance.values import UNKNOWN, Lanes
from tilemlir.targets.description import GLOBAL, Direct

SCALAR, ALL, ACROSS, LOCK, UNIT = "S", "ALL", "across", "lock", "unit flags"
_FREE = ("arith.constant", "arith.index_cast", "tile.alloc", "tile.ring", "scf.yield", "gpu.yield")
_DIVISION_CYCLES, _ALIGNED_ROWS = 16, 512


def _offsets(tensor: SSAValue) -> list[SSAValue]:
    return [*_offsets(tensor.owner.source), tensor.owner.offset] if isinstance(tensor.owner, AtOp) else []


def _address(tile: SSAValue) -> int:
    return marks.ADDRESS.of(tile.owner) if isinstance(tile.owner, AllocOp) else 0


def _size(tensor: SSAValue) -> int:
    return bytes_of(element_type_of(tensor))


def _with_unit_flag(site: Site, flag: SSAValue | None, accumulator: SSAValue) -> Site:
    """A step that uses the unit flags names them as its key, and has a count of 1 if it hands them over."""
    if flag is None:
        return site

    @cache
    def step(lanes: Lanes, mode: Any, *values: Any) -> Step | None:
        plain = site.make(lanes, *values)
        if plain is None or mode is UNKNOWN or not mode:
            return plain
        return replace(plain, key=(UNIT, behind_offsets(accumulator)), count=int(mode == cube.TURN_UNIT_FLAGS))

    return replace(site, make=step, operands=[flag, *site.operands])


def roles_of(launch: Operation) -> list[str]:
    return sorted({op.role for op in launch.walk() if isinstance(op, RoleOp)}) or ["vector"]


class AscendRules:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._figures = setting, setting.figures
        roles, one = roles_of(setting.launch), Lanes.all(1)
        self.streams = [Stream(roles[0], one, roles[0])]
        if len(roles) > 1:
            self.streams += [Stream(f"vector {number}", one, "vector", number) for number in (0, 1)]
        self._hf32: set[Operation] = set()
        on = False
        for op in setting.launch.walk():
            on = op.on if isinstance(op, cube.Hf32Op) else on
            self._hf32.update([op] * on)

    def source(self, op: Operation) -> Source | None:
        if isinstance(op, SubBlockOp):
            return Source(lambda stream: stream.number)
        if (
            isinstance(op, transfers.GetValueOp)
            and (at := self._setting.argument_of(behind_offsets(op.src))) is not None
        ):
            return Source(
                lambda stream, *steps: self._setting.call.read(at, sum(steps)), [*_offsets(op.src), op.offset]
            )
        return None

    def cost(self, op: Operation) -> Cost:
        if op.name in _FREE:
            return {}
        if isinstance(op, transfers.GetValueOp) and position_of(op.src) == GM:
            return {SCALAR: self._figures["l2_latency_cycles"]}
        if isinstance(op, transfers.GetValueOp | transfers.SetValueOp):
            return {SCALAR: self._figures["scalar_access_cycles"]}
        if isinstance(op, AscendOp) and not op.results and not isinstance(op, flags.SyncOp):
            calls = math.prod(op.trips) if isinstance(op, vector.VectorOp) else 1
            return {SCALAR: self._figures["call_cycles"] * calls}
        slow = op.name.startswith(("math.", "tile.math", "arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv"))
        return {SCALAR: _DIVISION_CYCLES if slow else 1, FLOPS: is_float_arithmetic(op)}

    def fold(self, cost: Cost, op: Operation) -> Site:
        step = Step(Kind.WORK, op, "scalar code", SCALAR, cost.get(SCALAR, 0.0), flops=cost.get(FLOPS, 0.0))
        return Site(lambda lanes: step)

    def site(self, op: Operation) -> Site | None:
        if isinstance(op, flags.SyncOp | vector.MeetOp):
            return self._signal(op)
        if isinstance(op, ParallelOp):
            kind, cycles, flops = function_cycles(op, self._figures)
            return self._always(Step(Kind.WORK, op, f"{kind} function", "V", cycles, flops=flops))
        if not isinstance(op, AscendOp) or op.results or not op.writes or isinstance(op, transfers.SetValueOp):
            return None
        if isinstance(op, vector.VectorOp):
            cycles, latency = vector_cycles(op, self._setting.target, self._figures, cycles_of_a_repeat(op, _address))
            label = f"{op.function} {name_in_ir(op.writes[0])}"
            return self._always(Step(Kind.WORK, op, label, "V", cycles, latency, flops=vector_flops(op)))
        if isinstance(op, cube.MatrixOp):
            return _with_unit_flag(self._always(self._gemm(op)), op.unit_flag, op.c)
        if isinstance(op, cube.ZeroOutsideOp | transfers.PadWindowOp):
            return self._padding(op)
        if any(position_of(tensor) == GM for tensor in (*op.reads, *op.writes)) and hasattr(op, "gm_pitch"):
            site = self._window(op)
            return _with_unit_flag(site, op.unit_flag, op.src) if isinstance(op, cube.FixpipeOp) else site
        return self._always(self._on_chip(op))

    def _always(self, step: Step) -> Site:
        return Site(lambda lanes: step)

    def _label(self, op: AscendOp) -> str:
        return f"{op.name.partition('.')[2]} {name_in_ir(op.writes[0])}"

    def _pipe(self, op: AscendOp) -> str:
        """From what the op reads and writes, by the target's routes."""
        target = self._setting.target
        source, dest = (
            tensors[0].type.scope if tensors and isinstance(tensors[0].type, BufType) else GLOBAL
            for tensors in (op.reads, op.writes)
        )
        engines = [route.engine for route in target.routes.get((source, dest), ()) if isinstance(route, Direct)]
        engine = engines[0] if engines and op.reads else target.fill_engines.get(dest, target.elementwise_engine)
        return engine.partition(".")[2].upper()

    def _gemm(self, op: cube.MatrixOp) -> Step:
        m, n, k = op.m, op.n, op.k
        figures, element, hf32 = self._figures, element_type_of(op.a), op in self._hf32
        packed = 1 + (op.scaled and element == i8)
        cycles, latency = pipes.gemm_cycles(m, n, k // packed, element, hf32, figures), figures["matrix_latency_cycles"]
        flops, peak = 2 * m * n * k, pipes.peak_flops(element, hf32, figures) * packed
        return Step(
            Kind.WORK, op, self._label(op), "M", cycles, latency, matrix_flops=flops, matrix_cycles=flops / peak
        )

    def _on_chip(self, op: AscendOp) -> Step:
        dest, scope, figures = op.writes[0], position_of(op.writes[0]), self._figures
        rate = pipes.rate_into(scope, figures)
        match op:
            case cube.FixpipeToUbOp():  # only two halves that are not changed on the way move at the same time
                second = op.second_row, op.second_column
                halves = second in ((op.rows, 0), (0, op.columns))
                together = halves and len(set(op.types)) == 1 and not op.relu
                size, rate = op.rows * op.columns * _size(op.src) * (2 - together), figures["fixpipe_bytes_per_cycle"]
            case cube.Load3dOp() | transfers.CopyToL1Op():
                size = op.rows * op.columns * _size(dest)
            case cube.LoadScaledOp():
                size = op.down * (op.across * FRACTAL_BYTES + op.pairs * 32)
            case cube.LoadBlockOp():
                size = op.down * op.across * FRACTAL_BYTES
            case cube.FractalLoad():
                size = op.repeats * FRACTAL_BYTES * (1 + (isinstance(op, cube.LoadTransposedOp) and _size(dest) != 2))
            case cube.FillBlocksOp():
                size = op.repeats * op.blocks * (32 if scope == "l1" else FRACTAL_BYTES)
            case cube.CopyBiasOp():
                size = op.count * _size(op.src)
            case _:
                self._setting.assumptions.add(
                    op, f"the model has no rule for {op.name}, and times it by its tile's size"
                )
                size = dest.type.element_count * _size(dest) if isinstance(dest.type, BufType) else 0
        return Step(Kind.WORK, op, self._label(op), self._pipe(op), size / rate, figures["load_latency_cycles"])

    def _padding(self, op: cube.ZeroOutsideOp | transfers.PadWindowOp) -> Site:
        if isinstance(op, cube.ZeroOutsideOp):
            area, sides = op.tile_rows * op.tile_columns, [op.rows, op.columns]
        else:
            area, sides = op.rows * op.columns, [op.bottom, op.right, op.top, op.left]
        pipe = self._pipe(op)

        @cache
        def step(lanes: Lanes, *ends: Any) -> Step | None:
            if any(end is UNKNOWN for end in ends):
                return None
            bottom, right, top, left = (*ends, 0, 0)[:4]
            size = (area - (bottom - top) * (right - left)) * _size(op.dst)
            return Step(Kind.WORK, op, self._label(op), pipe, size / pipes.L1_BYTES_PER_CYCLE) if size > 0 else None

        return Site(step, sides)

    def _window(self, op: Any) -> Site:
        """Rows that move to or from global memory. One that is short takes as long as a longer one."""
        figures, writes, pipe = self._figures, position_of(op.dst) == GM, self._pipe(op)
        far, near = (op.dst, op.src) if writes else (op.src, op.dst)
        argument, whole = self._setting.argument_of(behind_offsets(far)), (1, *near.type.shape)[-2:]

        @cache
        def step(lanes: Lanes, rows: Any, columns: Any, pitch: Any) -> Step | None:
            rows, columns = (full if v is UNKNOWN else v for v, full in zip((rows, columns), whole, strict=True))
            size, runs = rows * columns * _size(far), 1 if pitch is not UNKNOWN and pitch == columns else rows
            cycles = pipes.window_cycles(position_of(near), rows * columns * _size(near), runs, figures)
            if runs > 1 and pitch is not UNKNOWN and pitch * _size(far) % _ALIGNED_ROWS:
                cycles /= figures["unaligned_efficiency"]
            transfer = Transfer(argument, size, writes)
            return Step(Kind.WORK, op, self._label(op), pipe, cycles, transfer=transfer) if size > 0 else None

        return Site(step, [op.rows, op.columns, op.gm_pitch], _offsets(far) or [op.rows])

    def _signal(self, op: AscendOp) -> Site | None:
        def numbered(kind: Kind, pipe: str, name: str, key: str) -> Site:
            make: Callable[..., Step] = cache(lambda lanes, at: Step(kind, op, f"{name} {at}", pipe, key=(key, at)))
            return Site(make, op.operands[:1], works=False)

        def fixed(step: Step) -> Site:
            return Site(lambda lanes: step, works=False)

        match op:
            case flags.FlagOp():
                event, waits = op.event, isinstance(op, flags.WaitFlagOp)
                return numbered(Kind.WAIT if waits else Kind.SIGNAL, event.split("_")[waits], event, event)
            case flags.CrossSetOp() | flags.CrossWaitOp():
                kind = Kind.WAIT if isinstance(op, flags.CrossWaitOp) else Kind.SIGNAL
                return numbered(kind, op.pipe or SCALAR, "cross-core flag", ACROSS)
            case flags.MutexOp():
                return numbered(Kind.WAIT if isinstance(op, flags.LockOp) else Kind.SIGNAL, op.pipe, LOCK, LOCK)
            case flags.PipeBarrierOp():
                return fixed(Step(Kind.DRAIN, op, "pipe barrier", op.pipe))
            case vector.MeetOp():  # the other vector core does the same work, so it is there at about the same time
                latency = self._figures["cross_core_cycles"]
                return fixed(Step(Kind.DRAIN, op, "the other vector core", ALL, latency=latency))
        self._setting.assumptions.add(op, f"the model has no rule for {op.name}, and ignores it")
        return None
