"""The layouts that NVIDIA's copy engines and tensor cores ask for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import Attribute

from tilemlir.dialects.tile import BufType
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.targets.description import GemmFacts, Usage

WARP = 32
WARPGROUP = 128
MAX_BOX = 256
# Accumulator registers for each thread: with more, the other values spill.
_ACCUMULATOR_BUDGET = 128
WORKING_REGISTERS = 32
"""For addresses, counters and the values in between."""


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
    if tile.scope == "tmem":
        return _tensor_memory_layout(*tile.shape)
    row_bytes = tile.shape[-1] * tile.element_bytes
    swizzle = math.gcd(row_bytes, 128)
    by_columns = usage.depth_dim is not None or usage.beside_accumulator
    if by_columns and swizzle >= 32 and tile.rank > 1 and tile.shape[-2] % 8 == 0:
        return Layout.panels(tile.shape, swizzle // tile.element_bytes, swizzle)
    width = box_width(tile) if usage.engines & {"tma_load", "tma_store"} else None
    return Layout.panels(tile.shape, width or tile.shape[-1])


def tensor_memory_rows(m: int) -> int:
    """Of one tcgen05 instruction."""
    return 64 if m % 128 else 128


def _tensor_memory_layout(m: int, n: int) -> Layout:
    """Lanes are its workers and columns its registers. 64 rows use the first half of each warp's lanes."""
    rows = tensor_memory_rows(m)
    return Layout([[Mode(m // rows, n), Mode(4, WARP, True), Mode(rows // 4, 1, True)], [Mode(n, 1)]])


def unloaded_layout(m: int, n: int, threads: int) -> Layout:
    """16x8 atoms, where a warp can reach them. Two warps that reach the same 32 lanes take 16 each."""
    if tensor_memory_rows(m) == 64:
        return atom_layout(m, n, 4, 1)
    half = Mode(2, WARPGROUP, True) if threads > WARPGROUP else Mode(2, n // 2)
    rows = [Mode(m // 128, n // 2 if half.worker else n), Mode(4, WARP, True), half, Mode(2, 2), Mode(8, 4, True)]
    return Layout([rows, [Mode(n // 8, 4), Mode(4, 1, True), Mode(2, 1)]])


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


def consumer_registers(warpgroups: int) -> int:
    """What each computing thread can have, once a producer warpgroup has handed over all but a few of its own."""
    pool = entry_registers(warpgroups + 1) * (warpgroups + 1)
    return min((pool - 32) // warpgroups // 8 * 8, 248)


def widest_wgmma(warpgroups: int) -> int:
    """ptxas fits each instruction into the registers that a thread starts with, whatever setmaxnreg gives it later."""
    return min(2 * (entry_registers(warpgroups + 1) - WORKING_REGISTERS), 256)


def warpgroup_choices(gemms: Sequence[GemmFacts]) -> list[int]:
    """Warpgroups split only the rows. Accumulators in flight cannot spill, so they must fit with room to spare."""
    return [
        groups
        for groups in range(1, 5)
        if all(
            gemm.common_rows % (64 * groups) == 0
            and gemm.held // (groups * WARPGROUP) + WORKING_REGISTERS <= consumer_registers(groups)
            for gemm in gemms
        )
    ]


def thread_count(gemms: Sequence[tuple[str, GemmFacts]], elements: int, hint: int | None) -> int:
    held = max((gemm.held for _, gemm in gemms), default=0)
    if unloaded := [gemm for engine, gemm in gemms if engine == "tcgen05"]:
        choices = [WARPGROUP, 2 * WARPGROUP][: 1 + all(gemm.m % 128 == 0 for gemm in unloaded)]
        wanted = held // 64
    elif warpgroup_gemms := [gemm for engine, gemm in gemms if engine == "wgmma"]:
        choices = [WARPGROUP * groups for groups in warpgroup_choices(warpgroup_gemms)]
        wanted = max(2 * WARPGROUP, held // _ACCUMULATOR_BUDGET)
    else:
        choices = [WARP << shift for shift in range(4 if hint is None else 6)]
        wanted = max(WARPGROUP, held // 64) if gemms else max(elements // 16, min(elements, WARPGROUP))
    wanted = wanted if hint is None else hint
    return min(choices, key=lambda count: (abs(count - wanted), -count))


def accumulator_layout(m: int, n: int, threads: int, engines: frozenset[str], whole_rows: bool) -> Layout:
    """Each warp holds 16x8 atoms, the same for mma.sync and wgmma; `down` by `across` warps share the tile."""
    warps = threads // WARP

    def traffic(grid: tuple[int, int]) -> tuple[int, int]:
        return -grid[0] * grid[1], m // grid[0] + n // grid[1]

    grids = [
        (down, across)
        for down in range(1, warps + 1)
        for across in range(1, 2 if whole_rows or "wgmma" in engines else warps + 1)
        if warps % (down * across) == 0 and m % (16 * down) == 0 and n % (8 * across) == 0
    ]
    return atom_layout(m, n, *min(grids, key=traffic))


def atom_layout(m: int, n: int, down: int, across: int) -> Layout:
    atoms = n // across // 8
    return Layout(
        [
            [Mode(m // 16 // down, 4 * atoms), Mode(down, WARP, True), Mode(2, 2), Mode(8, 4, True)],
            [Mode(across, WARP * down, True), Mode(atoms, 4), Mode(4, 1, True), Mode(2, 1)],
        ]
    )


def warp_grid(accumulator: Layout) -> tuple[int, int]:
    """The `down` and `across` of an accumulator's layout."""
    down, across = (
        math.prod(mode.extent for mode in modes if mode.worker and mode.stride >= WARP) for modes in accumulator.dims
    )
    return down, across


def left_operand_layout(accumulator: Layout, gemm: GemmFacts) -> Layout:
    """A 16-bit A in registers lies as an accumulator does, so one gemm's result can feed the next in place."""
    down, across = warp_grid(accumulator)
    assert across == 1
    return atom_layout(gemm.m, gemm.k, down, 1)
