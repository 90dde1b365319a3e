"""Checks a launch as the driver would, and runs it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilemlir.sim.ptx.instructions  # noqa: F401
from tilemlir.sim.checker import Checker
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels
from tilemlir.sim.progress import show_progress
from tilemlir.sim.ptx.cluster import Launch
from tilemlir.sim.ptx.linker import SHARED_START, Kernel
from tilemlir.sim.ptx.ordering import agent_names
from tilemlir.sim.ptx.program import load_program
from tilemlir.sim.ptx.residents import run_side_by_side
from tilemlir.sim.ptx.shared import AccessPatterns
from tilemlir.sim.ptx.spaces import Parameter, Spaces, WrittenInputError
from tilemlir.sim.ptx.stats import Stats
from tilemlir.sim.ptx.waves import Grid, coordinates

_MOST_SHARED_BYTES = 232448
_MOST_BLOCKS_IN_A_CLUSTER = 8
_NO_LABELS = Labels()


def launch(
    ptx: str,
    entry: str,
    *,
    grid: tuple[int, int, int],
    block: tuple[int, int, int],
    shared_bytes: int,
    params: Sequence[Parameter],
    cluster: tuple[int, int, int] | None = None,
    source: str | None = None,
    labels: Labels = _NO_LABELS,
    names: Sequence[str] = (),
    wait_before_use: bool = True,
    require_fences: bool = False,
    resident: int | None = None,
    reachable: Sequence[tuple[str, NDArray[Any]]] = (),
) -> Stats:
    """Run the kernel `entry`, or raise `SimulationError`.

    An array is passed as a pointer and updated in place. A structure may be given as several values that fill it.
    `shared_bytes` is the dynamic shared memory, from whose start the labels of shared tiles count. Lines are those of
    `source`, which needs PTX with line information; with neither source nor labels, they are the PTX's own. `names`
    are what reports call the parameters. With `wait_before_use`, the results of a `tcgen05.ld` may be used only after
    its wait, which is more than the ISA asks. With `require_fences`, `tcgen05.fence` must stand where the ISA puts it.
    `cluster` is the launch attribute, which a kernel that declares its cluster's shape does not need.
    `resident` is how many blocks fit the chip at once, which matters if they wait for each other; by default all do.
    `reachable` names further arrays. With any, the kernel may use the host's own address of a byte in any array.
    What the kernel prints goes to standard output when it ends.
    """
    for what, sizes, limits in (("grid", grid, (2**31 - 1, 65535, 65535)), ("block", block, (1024, 1024, 64))):
        if len(sizes) != 3 or not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
            raise SimulationError(f"{entry}: the {what} is {sizes}, and must be from (1, 1, 1) to {limits}")
    if math.prod(block) > 1024:
        raise SimulationError(f"{entry}: a block has at most 1024 threads, not {math.prod(block)}")
    ptx_lines = source is None and not labels.tiles and not labels.origins
    program = load_program(ptx, entry, tuple(block), ptx_lines)
    kernel = program.kernel
    explicit = _cluster_shape(kernel, grid, cluster)
    shape = explicit or (1, 1, 1)
    size, clusters = math.prod(shape), [blocks // each for blocks, each in zip(grid, shape, strict=True)]
    if program.paired:
        _check_pairs(kernel, size)
    labels = _moved(labels, kernel.dynamic_start - SHARED_START if shared_bytes else 0)
    shared = (kernel.dynamic_start + shared_bytes if shared_bytes else kernel.ends["shared"]) - SHARED_START

    def run(presumes_inputs: bool) -> Stats:
        agents = agent_names(program.registers.threads) * size
        checker = Checker(agents, source=ptx if ptx_lines else source, labels=labels, kernel=entry)
        _check_limits(checker, kernel, block, shared)
        spaces, stats = Spaces(checker, kernel, params, names, reachable), Stats()
        if presumes_inputs:
            spaces.presume_inputs()
        common = Launch(checker, spaces, AccessPatterns(), shared, wait_before_use, require_fences)
        try:
            with show_progress(f"simulating {entry}", "block", math.prod(grid)) as progress:
                whole = Grid(common, programs, clusters, shape, stats, progress)
                if program.hands_over:
                    run_side_by_side(whole, resident)
                else:
                    whole.run()
        except WrittenInputError:
            spaces.restore()
            stats.clear()
            return run(presumes_inputs=False)
        finally:
            if stats.printed:
                sys.stdout.write("".join(stats.printed))
        return stats

    with program.lock, np.errstate(all="ignore"):
        programs = program.for_cluster(size)
        for rank, registers in enumerate(one.registers for one in programs):
            registers.scramble(math.prod(clusters))
            registers.set_special("%dynamic_smem_size", shared_bytes)
            registers.set_special("%cluster_nctarank", size)
            registers.set_special("%is_explicit_cluster", explicit is not None)
            registers.set_axes("%nctaid", grid)
            registers.set_axes("%nclusterid", clusters)
            registers.set_axes("%cluster_nctaid", shape)
            registers.set_axes("%cluster_ctaid", coordinates(rank, shape))
        return run(presumes_inputs=True)


def _cluster_shape(kernel: Kernel, grid: Sequence[int], given: Sequence[int] | None) -> tuple[int, ...] | None:
    """The shape that the kernel or the launch states, if either does."""
    entry, limits = kernel.function.name, kernel.function.limits
    declared = (*limits["reqnctapercluster"], 1, 1)[:3] if "reqnctapercluster" in limits else None
    shape = declared if given is None else tuple(given)
    if "blocksareclusters" in limits:
        raise SimulationError(f"{entry}: the emulator does not know .blocksareclusters")
    if shape is None:
        if "explicitcluster" in limits:
            raise SimulationError(f"{entry}: the kernel must be launched with a cluster shape, and none is given")
        return None
    if declared and shape != declared:
        raise SimulationError(f"{entry}: the kernel is built for clusters of {declared}, not {shape}")
    most = min([_MOST_BLOCKS_IN_A_CLUSTER, *limits.get("maxclusterrank", [])])
    if len(shape) != 3 or min(shape) < 1 or math.prod(shape) > most:
        raise SimulationError(f"{entry}: the cluster is {shape}, and must have three sizes and 1 to {most} blocks")
    if any(blocks % each for blocks, each in zip(grid, shape, strict=True)):
        raise SimulationError(f"{entry}: the grid {tuple(grid)} is not a whole number of clusters of {shape}")
    return shape


def _check_pairs(kernel: Kernel, size: int) -> None:
    entry = kernel.function.name
    for one in kernel.code:
        if one.opcode.startswith("tcgen05.") and ".cta_group::1" in one.opcode:
            problem = f"it has .cta_group::2, and also {one.opcode} (PTX line {one.ptx_line})"
            raise SimulationError(f"{entry}: all tcgen05 instructions of a kernel must have one .cta_group: {problem}")
    if size % 2:
        raise SimulationError(f"{entry}: .cta_group::2 needs an even number of blocks in a cluster, not {size}")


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
