"""How many of a kernel's blocks an SM holds at once."""

from __future__ import annotations

import re

from tilemlir.diagnostics import CompileError
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.driver.libnvrtc import NEEDS_EXTRA
from tilemlir.driver.nvrtc import compile_source
from tilemlir.performance.report import Occupancy
from tilemlir.performance.values import WARP
from tilemlir.targets.description import Target, round_up
from tilemlir.targets.figures import Figures

_SCHEDULER_REGISTERS, _RESERVED_SHARED_BYTES, _TMEM_COLUMNS = 16384, 1024, 512
_IN_THE_LOG = ("registers", "bytes spill stores", "bytes spill loads", "bytes stack frame")


def shared_capacity(target: Target) -> int:
    """Of one block, with what the planner keeps back for mbarriers."""
    kept = target.tokens.get("mbarrier")
    return (target.memories["shared"].capacity or 0) + (round_up(8 * kept, 1024) if kept else 0)


def occupancy(launch: LaunchOp, position: int, source: str, target: Target, figures: Figures) -> Occupancy:
    threads = marks.BLOCK_SIZE.of(launch, WARP)
    warps, shared = -(-threads // WARP), round_up(marks.SHARED_BYTES.of(launch), 128)
    registers, spilled, reloaded, stack = _ask_ptxas(source, target, position)
    limits = {
        "shared memory": (shared_capacity(target) + _RESERVED_SHARED_BYTES) // (shared + _RESERVED_SHARED_BYTES),
        "threads": int(figures["threads_per_core"]) // (warps * WARP),
        "the number of blocks": int(figures["blocks_per_core"]),
    }
    if registers:
        limits["registers"] = 4 * (_SCHEDULER_REGISTERS // (round_up(registers, 8) * WARP)) // warps
    if columns := sum(op.columns for op in launch.walk() if isinstance(op, nv.TmemAllocateOp)):
        limits["tensor memory"] = _TMEM_COLUMNS // columns
    if marks.RESIDENT.is_on(launch) and marks.RESIDENT.of(launch) < min(limits.values()):
        limits["the persistent grid"] = marks.RESIDENT.of(launch)
    blocks = max(min(limits.values()), 1)
    moved = [op.count for op in launch.walk() if isinstance(op, nv.SetMaxRegistersOp)]
    return Occupancy(
        threads=threads,
        registers=registers,
        worker_registers=max(moved, default=registers),
        spilled_bytes=spilled,
        reloaded_bytes=reloaded,
        stack_bytes=stack,
        blocks_per_core=blocks,
        share=blocks * warps * WARP / figures["threads_per_core"],
        limited_by=tuple(name for name, limit in limits.items() if limit <= blocks),
    )


def _ask_ptxas(source: str, target: Target, position: int) -> list[int | None]:
    try:
        log = compile_source(source, target.name, position).log
    except CompileError as error:
        if NEEDS_EXTRA not in error.message:
            raise
        return [None] * len(_IN_THE_LOG)
    return [max(map(int, re.findall(rf"(\d+) {what}", log)), default=0) for what in _IN_THE_LOG]
