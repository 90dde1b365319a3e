"""How long a placed statement takes, before it is lowered. It goes by the rules that time the calls that it becomes."""

from __future__ import annotations

import math

from xdsl.ir import Operation

from tilemlir.analysis.accesses import accesses, memory_of, root_of
from tilemlir.analysis.costs.ascend import pipes
from tilemlir.analysis.costs.ascend.vector_unit import function_cycles, vector_cycles
from tilemlir.analysis.costs.timing import Timing
from tilemlir.analysis.structure import engine_of
from tilemlir.dialects.ascend.vector import VectorOp
from tilemlir.dialects.tile import CopyOp, GemmOp, ParallelOp, buf_type, bytes_of, element_type_of, shape_of
from tilemlir.targets.ascend import VECTOR_CORES
from tilemlir.targets.description import GLOBAL, Target
from tilemlir.targets.figures import figures_of

_FAR = (GLOBAL, "workspace")


class AscendTimings:
    def __init__(self, target: Target) -> None:
        self._target, self._figures = target, figures_of(target.name)
        self.queue_depth = int(self._figures["queue_depth"])
        self.signal_cycles, self.crossing_cycles = self._figures["signal_cycles"], self._figures["cross_core_cycles"]

    def full_row_bytes(self, scope: str) -> float:
        """A copy of shorter rows from global memory is below its full rate."""
        return self._figures["row_cycles"] * pipes.window_rate(scope, self._figures)

    def of(self, op: Operation) -> Timing:
        figures = self._figures
        if isinstance(op, VectorOp):
            return Timing(*vector_cycles(op, self._target, figures))
        if isinstance(op, GemmOp):
            cycles = pipes.gemm_cycles(*op.mnk, element_type_of(op.a), bool(op.tf32), figures)
            return Timing(cycles, figures["matrix_latency_cycles"])
        if isinstance(op, CopyOp) and (memory_of(op.source) in _FAR or memory_of(op.dest) in _FAR):
            return self._window(op)
        if engine_of(op) == self._target.scalar_engine:
            points = math.prod(op.extents) if isinstance(op, ParallelOp) else 1
            return Timing(points * len(accesses(op)) * figures["scalar_access_cycles"])
        if isinstance(op, ParallelOp):
            return Timing(function_cycles(op, figures)[1])
        if isinstance(op, CopyOp) and memory_of(op.source) == "l0c":
            return Timing(
                buf_type(op.dest).size_in_bytes / figures["fixpipe_bytes_per_cycle"], figures["load_latency_cycles"]
            )
        tiles = [access.view for access in accesses(op) if access.writes and memory_of(access.view) != GLOBAL]
        cycles = sum(buf_type(tile).size_in_bytes / pipes.rate_into(memory_of(tile), figures) for tile in tiles)
        return Timing(cycles, figures["load_latency_cycles"])

    def _window(self, op: CopyOp) -> Timing:
        figures = self._figures
        near, far = (op.dest, op.source) if memory_of(op.source) in _FAR else (op.source, op.dest)
        *outer, columns = shape_of(near)
        runs = 1 if shape_of(root_of(far))[-1:] == (columns,) else math.prod(outer)
        moved = math.prod(outer) * columns * bytes_of(element_type_of(far))
        moved *= VECTOR_CORES if memory_of(near) == "ub" else 1
        return Timing(
            pipes.window_cycles(memory_of(near), buf_type(near).size_in_bytes, runs, figures),
            figures["dram_latency_cycles" if op.is_load else "l2_latency_cycles"],
            moved * figures["cores"] * figures["clock_ghz"] / figures["l2_gb_per_s"],
        )
