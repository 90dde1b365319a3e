"""The layouts that NVIDIA's copy engines and tensor cores ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from xdsl.dialects.builtin import i8
from xdsl.ir import Attribute

from tilemlir.dialects.tile import BufType
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.targets.description import GemmFacts, Usage

WARP = 32
WARPGROUP = 128
MAX_BOX = 256
SCALE_CHUNK = 128, 4
"""The rows and the blocks along K whose scales one tcgen05.cp moves."""
# Accumulator registers for each thread: with more, the other values spill.
_ACCUMULATOR_BUDGET = 128
WORKING_REGISTERS = 32
"""For addresses, counters and the values in between."""
LEAST_REGISTERS = 24
"""What setmaxnreg leaves a thread at least."""


def with_element(tile: BufType, element: Attribute) -> BufType:
    return BufType(tile.shape, element, tile.scope)


def box_width(tile: BufType) -> int | None:
    """The columns of an unswizzled TMA box. Each box must start on a multiple of 128 bytes."""
    columns = tile.shape[-1]
    if columns <= MAX_BOX:
        return columns
    rows = tile.element_count // columns
    for width in range(MAX_BOX, 0, -1):
        if (
            columns % width == 0
            and width * tile.element_bytes % 16 == 0
            and rows * width * tile.element_bytes % 128 == 0
        ):
            return width
    return None


def box_rows(tile: BufType) -> tuple[int, ...] | None:
    """The other sizes of a TMA box. A tall matrix takes several, each a whole number of 8-row swizzle patterns."""
    if max(outer := tile.shape[:-1], default=1) <= MAX_BOX:
        return outer
    heights = (rows for rows in range(MAX_BOX, 0, -8) if tile.rank == 2 and outer[0] % rows == 0)
    return next(((rows,) for rows in heights), None)


def shared_layout(tile: BufType, usage: Usage) -> Layout:
    """Swizzled where it is read or written by columns of 16 bytes, which would otherwise share a bank."""
    if usage.feeds_scales:
        return _scale_layout(tile)
    if tile.scope == "tmem":
        *outer, rows, columns = (1,) * (2 - tile.rank) + tile.shape
        matrix = _tensor_memory_layout(*(rows, columns)[:: -1 if usage.swapped else 1]).transposed(usage.swapped)
        return Layout([*Layout.panels([*outer, matrix.span], matrix.span).dims[:-1], *matrix.dims][-tile.rank :])
    row_bytes = tile.shape[-1] * tile.element_bytes
    swizzle = math.gcd(row_bytes, 128)
    by_columns = usage.depth_dim is not None or usage.beside_accumulator
    if by_columns and swizzle >= 32 and tile.rank > 1 and tile.shape[-2] % 8 == 0:
        return Layout.panels(tile.shape, swizzle // tile.element_bytes, swizzle)
    width = box_width(tile) if usage.engines & {"tma_load", "tma_store"} else None
    return Layout.panels(tile.shape, width or tile.shape[-1])


def _scale_layout(tile: BufType) -> Layout:
    """tcgen05.cp gives each of 32 lanes 16 bytes: 4 scales for each of 4 rows. Chunks follow by rows, then along K."""
    bands, chunks = (size // step for size, step in zip(tile.shape, SCALE_CHUNK, strict=True))
    lanes, chunk = (Mode(WARP, 1, True), 16) if tile.scope == "tmem" else (Mode(WARP, 16), 16 * WARP)
    return Layout([[Mode(bands, chunk), Mode(4, 4), lanes], [Mode(chunks, bands * chunk), Mode(4, 1)]])


def tensor_memory_rows(m: int) -> int:
    """Of one tcgen05 instruction."""
    return 64 if m % 128 else 128


def _tensor_memory_layout(m: int, n: int) -> Layout:
    """Lanes are its workers and columns its registers. 64 rows use the first half of each warp's lanes."""
    rows = tensor_memory_rows(m)
    return Layout([[Mode(m // rows, n), Mode(4, WARP, True), Mode(rows // 4, 1, True)], [Mode(n, 1)]])


def holds_atoms(layout: Layout) -> bool:
    """Whether each 8 registers of a warp are two 16x8 accumulator atoms side by side."""
    if len(layout.dims) != 2 or layout.dims[0][-2:] != (Mode(2, 2), Mode(8, 4, True)):
        return False
    *_, atoms, lanes, pair = (Mode(1, 1),) * 3 + layout.dims[1]
    return (lanes, pair) == (Mode(4, 1, True), Mode(2, 1)) and atoms == Mode(atoms.extent // 2 * 2, 4)


def most_registers(threads: int) -> int:
    """For each thread of a block that has an SM to itself. An SM deals out its 65,536 to four warps at a time."""
    return min(65536 // (-(-threads // WARPGROUP) * WARPGROUP) // 8 * 8, 255)


def entry_registers(warpgroups: int) -> int:
    """What ptxas gives each thread of a block that has a core to itself."""
    return min(65536 // (warpgroups * WARPGROUP), 255) // 8 * 8


def consumer_registers(warpgroups: int, kept: int = WORKING_REGISTERS) -> int:
    """What each computing thread can have, once a producer warpgroup has handed over all but `kept` of its own."""
    pool = entry_registers(warpgroups + 1) * (warpgroups + 1)
    return min((pool - kept) // warpgroups // 8 * 8, 248)


def widest_wgmma(warpgroups: int) -> int:
    """ptxas fits each instruction into the registers that a thread starts with, whatever setmaxnreg gives it later."""
    return min(2 * (entry_registers(warpgroups + 1) - WORKING_REGISTERS), 256)


def accumulator_registers(threads: int) -> int:
    """What each computing thread has for its accumulators."""
    return (
        consumer_registers(threads // WARPGROUP) if WARPGROUP <= threads <= 512 else most_registers(threads)
    ) - WORKING_REGISTERS


def thread_count(gemms: Sequence[tuple[str, GemmFacts]], elements: int, hint: int | None) -> int:
    """Without a hint, warpgroups split only rows. Columns are split where the accumulators need more registers."""
    held = max((gemm.held for _, gemm in gemms), default=0)
    rows = min((gemm.common_rows for _, gemm in gemms), default=0)
    engines = {engine for engine, _ in gemms}
    if "tcgen05" in engines:
        choices, wanted = [WARPGROUP, 2 * WARPGROUP][: 1 + (rows % 128 == 0)], held // 64
    elif "wgmma" in engines:
        choices = [WARPGROUP * groups for groups in range(1, 5) if groups == 1 or rows % (64 * groups) == 0]
        wanted = max(2 * WARPGROUP, held // _ACCUMULATOR_BUDGET)
    else:
        choices = [WARP << shift for shift in range(4 if hint is None else 6)]
        wanted = max(WARPGROUP, held // 64) if gemms else max(elements // 16, min(elements, WARPGROUP))
    wanted = wanted if hint is None else hint
    return min(choices, key=lambda count: (abs(count - wanted), -count))


def mma_grids(gemm: GemmFacts, threads: int) -> list[Layout]:
    """Those that employ the most warps come first, and of these the ones whose warps load the least."""
    warps = threads // WARP
    grids = [
        (down, across)
        for down in range(1, warps + 1)
        for across in range(1, warps // down + 1)
        if warps % (down * across) == 0 and gemm.m % (16 * down) == 0 and gemm.n % (8 * across) == 0
    ]
    grids.sort(key=lambda grid: (-grid[0] * grid[1], gemm.m // grid[0] + gemm.n // grid[1]))
    return [atom_layout(gemm.m, gemm.n, *grid) for grid in grids]


def wgmma_grids(gemm: GemmFacts, threads: int) -> list[Layout]:
    """Rows are split first, since a wider instruction reads less of A. Accumulators in flight cannot spill."""
    groups = threads // WARPGROUP
    if threads % WARPGROUP or groups > 4 or gemm.held // threads > accumulator_registers(threads):
        return []

    def splits(across: int) -> bool:
        part, rest = divmod(gemm.n, across)
        if gemm.transpose_b:
            return not rest and part % (16 if gemm.a_element == i8 else 8) == 0
        # Where panels of 64 columns run along N, a part is whole panels or lies within one.
        return across == 1 or (not rest and (part % 64 == 0 or part in (16, 32)))

    return [
        atom_layout(gemm.m, gemm.n, 4 * groups // across, across)
        for across in range(1, groups + 1)
        if groups % across == 0 and gemm.m % (64 * groups // across) == 0 and splits(across)
    ]


def tcgen05_grids(gemm: GemmFacts, threads: int) -> list[Layout]:
    """16x8 atoms, where a warp can reach them. Two warps that reach the same 32 lanes split those or the columns."""
    (m, n), groups = (gemm.m, gemm.n), threads // WARPGROUP
    if threads not in (WARPGROUP, 2 * WARPGROUP):
        return []
    if tensor_memory_rows(m) == 64:
        return [atom_layout(m, n, 4, groups)]

    def grid(across: int) -> Layout:
        band = n // across // 2
        half = Mode(2, WARPGROUP, True) if groups > across else Mode(2, band)
        rows = [
            Mode(m // 128, band if half.worker else 2 * band),
            Mode(4, WARP, True),
            half,
            Mode(2, 2),
            Mode(8, 4, True),
        ]
        return Layout([rows, atom_layout(64, n, 4, across).dims[1]])

    return [grid(across) for across in range(1, groups + 1)]


@cache
def atom_layout(m: int, n: int, down: int, across: int) -> Layout:
    """Each warp holds 16x8 atoms, the same for mma.sync and wgmma; `down` by `across` warps share the tile."""
    atoms = n // across // 8
    return Layout(
        [
            [Mode(m // 16 // down, 4 * atoms), Mode(down, WARP, True), Mode(2, 2), Mode(8, 4, True)],
            [Mode(across, WARP * down, True), Mode(atoms, 4), Mode(4, 1, True), Mode(2, 1)],
        ]
    )


def warp_grid(accumulator: Layout) -> tuple[int, int]:
    """The `down` and `across` of an accumulator's layout."""
    return accumulator.warps_along(0, WARP), accumulator.warps_along(1, WARP)


def left_operand_layout(accumulator: Layout, gemm: GemmFacts) -> Layout | None:
    """A 16-bit A in registers lies as an accumulator does, so one gemm's result can feed the next in place."""
    down, across = warp_grid(accumulator)
    if across > 1 or gemm.m % (16 * down) or accumulator != atom_layout(gemm.m, gemm.n, down, 1):
        return None
    return atom_layout(gemm.m, gemm.k, down, 1)
