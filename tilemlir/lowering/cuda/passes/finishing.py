"""Names kernels, and estimates their registers so that a likely spill is not silent. Only ptxas knows for sure.

tile.launch ... {tile.variant = "fast"}   ->   tile.launch ... {tile.variant = "fast", tile.kernel = "gemm_fast"}
"""

from __future__ import annotations

from tilemlir.analysis.registers import fullest_moment, words_of
from tilemlir.diagnostics import name_of, remark
from tilemlir.dialects.nvgpu_ext import SetMaxRegistersOp
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.lowering.c_names import kernel_name
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia_layouts import WORKING_REGISTERS, most_registers
from tilemlir.transforms.base import LaunchPass

_MOST_NAMED = 5
_SAFE_MARGIN = 24


class FinishKernels(LaunchPass):
    """Names each kernel, which makes it ready to emit, and remarks on registers that may spill."""

    name = "tile-finish-kernels"
    FAMILY = "cuda"
    AFTER = "tile-convert-to-nvgpu"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        raised = [op.count for op in ops_of(launch, SetMaxRegistersOp) if op.direction == "inc"]
        needed = _remark_on_spills(launch, raised[0] if raised else most_registers(marks.BLOCK_SIZE.of(launch, 1)))
        if raised:
            if marks.SPARE_REGISTERS.is_on(launch) and needed + _SAFE_MARGIN > raised[0]:
                marks.CROWDED.set(launch, True)
        elif not (restraint := marks.RESTRAINT.of(launch)):
            _share_registers(launch, needed)
        elif restraint == marks.MORE_REGISTERS:
            remark(
                launch, "an SM may hold fewer of this kernel's blocks than planned, since their registers would not fit"
            )
        marks.KERNEL.set(launch, kernel_name(launch))


def _remark_on_spills(launch: LaunchOp, available: int) -> int:
    """Returns the registers that a thread needs, by the estimate."""
    largest = fullest_moment(launch)
    most = sum(map(words_of, largest))
    if most + WORKING_REGISTERS <= available:
        return most + WORKING_REGISTERS
    marks.CROWDED.set(launch, True)
    shares = ", ".join(f"{name_of(alloc.result)} takes {words_of(alloc)}" for alloc in largest[:_MOST_NAMED])
    remark(
        launch,
        f"registers may spill to memory: a thread needs about {most + WORKING_REGISTERS} and has {available} "
        f"({shares}); smaller fragments would help",
        is_costly=True,
    )
    return most + WORKING_REGISTERS


def _share_registers(launch: LaunchOp, needed: int) -> None:
    """Unless it is told of the blocks that a persistent grid plans for each SM, ptxas may leave room for only one."""
    for blocks in range(marks.RESIDENT.of(launch), 1, -1):
        if needed <= (available := most_registers(blocks * marks.BLOCK_SIZE.of(launch))):
            marks.LEAST_BLOCKS.set(launch, blocks)
            marks.CROWDED.set(launch, needed + _SAFE_MARGIN > available)
            return
