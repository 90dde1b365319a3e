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


def shared_layout(tile: BufType, usage: Usage) -> Layout:
    """Swizzled where it is read or written by columns of 16 bytes, which would otherwise share a bank."""
    row_bytes = tile.shape[-1] * tile.element_bytes
    swizzle = math.gcd(row_bytes, 128)
    if (usage.feeds_gemm or usage.beside_accumulator) and swizzle >= 32 and tile.rank > 1 and tile.shape[-2] % 8 == 0:
        return Layout.panels(tile.shape, swizzle // tile.element_bytes, swizzle)
    width = box_width(tile) if usage.engines & {"tma_load", "tma_store"} else None
    return Layout.panels(tile.shape, width or tile.shape[-1])


def thread_count(gemms: Sequence[tuple[str, GemmFacts]], elements: int, hint: int | None) -> int:
    largest = max((gemm.m * gemm.n for _, gemm in gemms), default=0)
    if rows := [gemm.m // 64 for engine, gemm in gemms if engine == "wgmma"]:
        # Warpgroups split only the rows, so each of them reads all of B.
        choices = [WARPGROUP * groups for groups in range(1, 5) if math.gcd(*rows) % groups == 0]
        wanted = max(2 * WARPGROUP, largest // _ACCUMULATOR_BUDGET)
    else:
        choices = [WARP << shift for shift in range(5 if gemms else 6)]
        if hint is None:
            choices = choices[:4]
        wanted = max(WARPGROUP, largest // 64) if gemms else max(elements // 16, min(elements, WARPGROUP))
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
    down, across = min(grids, key=traffic)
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


def left_factor_layout(accumulator: Layout, gemm: GemmFacts) -> Layout | None:
    """A 16-bit A in registers lies as an accumulator does, so one product's result can feed the next in place."""
    down, across = warp_grid(accumulator)
    return accumulator_layout(gemm.m, gemm.k, down * WARP, frozenset(), True) if across == 1 else None
