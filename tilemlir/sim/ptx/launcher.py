"""Checks a launch as the driver would, and runs its blocks one after another."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

import tilemlir.sim.ptx.instructions  # noqa: F401
from tilemlir.sim.checker import Checker
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels
from tilemlir.sim.progress import show_progress
from tilemlir.sim.ptx.linker import SHARED_START, Kernel
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.ordering import agent_names
from tilemlir.sim.ptx.program import load_program
from tilemlir.sim.ptx.shared import AccessPatterns
from tilemlir.sim.ptx.spaces import Parameter, Spaces
from tilemlir.sim.ptx.stats import Stats

_MOST_SHARED_BYTES = 232448
_NO_LABELS = Labels()


def launch(
    ptx: str,
    entry: str,
    *,
    grid: tuple[int, int, int],
    block: tuple[int, int, int],
    shared_bytes: int,
    params: Sequence[Parameter],
    source: str | None = None,
    labels: Labels = _NO_LABELS,
    names: Sequence[str] = (),
    wait_before_use: bool = True,
) -> Stats:
    """Run the kernel `entry`, or raise `SimulationError`.

    An array is passed as a pointer and updated in place. A structure may be given as several values that fill it.
    `shared_bytes` is the dynamic shared memory, from whose start the labels of shared tiles count. Lines are those of
    `source`, which needs PTX with line information; with neither source nor labels, they are the PTX's own. `names`
    are what reports call the parameters. With `wait_before_use`, the results of a `tcgen05.ld` may be used only after
    its wait, which is more than the ISA asks.
    """
    for what, sizes, limits in (("grid", grid, (2**31 - 1, 65535, 65535)), ("block", block, (1024, 1024, 64))):
        if len(sizes) != 3 or not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
            raise SimulationError(f"{entry}: the {what} is {sizes}, and must be from (1, 1, 1) to {limits}")
    if math.prod(block) > 1024:
        raise SimulationError(f"{entry}: a block has at most 1024 threads, not {math.prod(block)}")
    ptx_lines = source is None and not labels.tiles and not labels.origins
    program = load_program(ptx, entry, tuple(block), ptx_lines)
    kernel, registers = program.kernel, program.registers
    checker = Checker(
        agent_names(registers.threads),
        source=ptx if ptx_lines else source,
        labels=_moved(labels, kernel.dynamic_start - SHARED_START if shared_bytes else 0),
        kernel=entry,
    )
    shared = (kernel.dynamic_start + shared_bytes if shared_bytes else kernel.ends["shared"]) - SHARED_START
    _check_limits(checker, kernel, block, shared)
    spaces, stats, patterns = Spaces(checker, kernel, params, names), Stats(), AccessPatterns()
    blocks = math.prod(grid)
    with program.lock, np.errstate(all="ignore"), show_progress(f"simulating {entry}", "block", blocks) as progress:
        registers.scramble()
        registers.special["%dynamic_smem_size"][:] = shared_bytes
        for progress.current in range(blocks):
            z, y, x = (int(index) for index in np.unravel_index(progress.current, grid[::-1]))
            for axis, index, size in zip("xyz", (x, y, z), grid, strict=True):
                registers.special[f"%ctaid.{axis}"][:], registers.special[f"%nctaid.{axis}"][:] = index, size
            checker.isolate(f"block {x}" if grid[1] == grid[2] == 1 else f"block ({x}, {y}, {z})")
            Machine(program, checker, spaces, stats, patterns, shared, wait_before_use).run()
    return stats


def _moved(labels: Labels, by: int) -> Labels:
    tiles = [
        replace(tile, start=tile.start + by, end=tile.end + by) if tile.memory == "shared" else tile
        for tile in labels.tiles
    ]
    return replace(labels, tiles=tiles)


def _check_limits(checker: Checker, kernel: Kernel, block: tuple[int, int, int], shared: int) -> None:
    limits, threads = kernel.function.limits, math.prod(block)
    if not 0 <= shared <= _MOST_SHARED_BYTES:
        checker.fail(f"a block has at most {_MOST_SHARED_BYTES} bytes of shared memory, not {shared}")
    if threads > math.prod(limits.get("maxntid", [1024])):
        checker.fail(f"the kernel is built for at most {math.prod(limits['maxntid'])} threads, not {threads}")
    if "reqntid" in limits and [*limits["reqntid"], 1, 1][:3] != list(block):
        checker.fail(f"the kernel is built for blocks of {limits['reqntid']}, not {block}")
    if math.prod(limits.get("reqnctapercluster", [1])) > 1:
        checker.fail("the emulator does not run clusters")
