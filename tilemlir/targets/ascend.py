"""Ascend A2/A3 and 950. The figures are from Huawei's architecture specifications and API pages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product

from xdsl.dialects.builtin import bf16, f16, f32, f64, i8, i16, i32, i64
from xdsl.ir import Attribute

from tilemlir.dialects.tile import BufType, bytes_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.targets.description import (
    GLOBAL,
    CopyFacts,
    Direct,
    Engine,
    Finish,
    GemmFacts,
    Link,
    MatrixUnit,
    Memory,
    Objection,
    Target,
    Usage,
    Via,
    round_up,
)

BLOCK_BYTES = 32
FRACTAL_ROWS = 16
VECTOR_CORES = 2
"""Those that go with each cube core."""
CROSS_CORE = "cross_core"
BARRIER_FLAG = 10
"""The cross-core id on which a block's two vector cores wait for each other."""
FP8 = frozenset((f8E4M3FN, f8E5M2))
_KIB = 1024
_L0_BYTES = 64 * _KIB


@dataclass(frozen=True)
class Chip(Target):
    """What only the Ascend back end needs to know."""

    nz_operands: bool = False
    """L0A has the layout of L0B, and one LoadData with LoadData2DParamsV2 moves any block of fractals to either."""
    gemv_switch: bool = False
    """Mmad can be told to read a single row as a fractal."""
    takes_scales: bool = False
    """It has MmadMx."""
    column_conversions: frozenset[tuple[Attribute, Attribute]] = frozenset([(i32, f16)])
    """The 16-bit results that Fixpipe gives with a scale for each column."""
    bias_block_bytes: int = 64
    """The unit in which a copy to the bias table is counted."""
    fixpipe_params: str = "FixpipeParamsV220"
    flushes_subnormals: bool = False
    """Exp, Ln, Sqrt and Div do, unless they are told otherwise."""
    names_rounding: bool = False
    """A Cast that can round must say how."""
    locks: int = 0
    """The pipe locks of a core."""
    simt_ub_bytes: int = 0
    """If it has SIMT threads: the bytes of UB that their cache leaves."""

    @property
    def waits_on_pipes(self) -> bool:
        """A cross-core wait holds back only the pipe that it names."""
        return any(link.pool == CROSS_CORE and not link.stalls_role for link in self.links)

    @property
    def has_registers(self) -> bool:
        """It runs SIMD vector functions."""
        return "simd" in self.vector_kinds

    def has_wire(self, source: str, dest: str) -> bool:
        return any(isinstance(route, Direct) for route in self.routes.get((source, dest), ()))


def as_chip(target: Target) -> Chip:
    assert isinstance(target, Chip), f"{target.name} is no Ascend chip"
    return target


def ub_bytes(shape: Sequence[int], element: Attribute) -> int:
    """Each row is padded to whole blocks."""
    return math.prod(shape[:-1]) * round_up(shape[-1] * bytes_of(element), BLOCK_BYTES)


def memory_layout(tile: BufType, usage: Usage) -> Layout:
    depth = BLOCK_BYTES // tile.element_bytes
    if tile.scope in ("ub", "workspace"):
        return Layout.panels(tile.shape, round_up(tile.shape[-1], depth))
    if tile.rank == 1:  # a bias, which moves in blocks of 64 bytes
        return Layout.panels(tile.shape, round_up(tile.shape[0], 32))
    # Transposing loads move squares: 32x32 of 8 bits, otherwise 16x16.
    square = max(depth, FRACTAL_ROWS)
    *outer, rows, columns = tile.shape
    if tile.scope in ("l1", "l0c"):  # NZ
        width = FRACTAL_ROWS if tile.scope == "l0c" else depth
        # A gemm of bytes is as wide as its operand's tile.
        columns = round_up(columns, 32 if (tile.scope, tile.element_type) == ("l0c", i32) else square)
        shape = [*outer, round_up(rows, square), columns]
        return Layout.panels(shape, width)
    across, deep = (columns, rows) if usage.depth_dim == 0 else (rows, columns)
    bands, steps = round_up(across, square) // FRACTAL_ROWS, round_up(deep, square) // depth
    fractal = FRACTAL_ROWS * depth
    band_stride, step_stride = (steps * fractal, fractal) if tile.scope == "l0a" else (fractal, bands * fractal)
    dims = [[Mode(bands, band_stride), Mode(FRACTAL_ROWS, depth)], [Mode(steps, step_stride), Mode(depth, 1)]]
    return Layout(dims[::-1] if usage.depth_dim == 0 else dims)  # ZZ in L0A, ZN in L0B


def _layout_with_nz_operands(tile: BufType, usage: Usage) -> Layout:
    """Mmad steps from one column of fractals to the next by m or n rounded up to 16, whatever the element type."""
    if tile.scope not in ("l0a", "l0b") or tile.rank != 2:
        return memory_layout(tile, usage)
    depth = BLOCK_BYTES // tile.element_bytes
    across, deep = tile.shape[::-1] if usage.depth_dim == 0 else tile.shape
    bands = round_up(across, FRACTAL_ROWS) // FRACTAL_ROWS
    steps = round_up(deep, max(depth, FRACTAL_ROWS)) // depth
    if usage.depth_dim == 0 and depth > FRACTAL_ROWS and bands % 2:
        steps += 1  # bytes are transposed two fractals at a time, so the last one spills
    fractal = FRACTAL_ROWS * depth
    dims = [[Mode(bands, fractal), Mode(FRACTAL_ROWS, depth)], [Mode(steps, bands * fractal), Mode(depth, 1)]]
    return Layout(dims[::-1] if usage.depth_dim == 0 else dims)


def _same_type(copy: CopyFacts) -> Objection:
    return f"it converts {copy.source_element} to {copy.dest_element}" if copy.converts else None


def _window_rule(copy: CopyFacts, granule: int) -> Objection:
    if not copy.in_order:
        return "its window is not rows of the memref"
    if copy.negative_column and copy.column_divisor % granule:
        return f"its first column may be negative and no multiple of {granule}"
    return None


def _nd_to_nz_rule(copy: CopyFacts) -> Objection:
    if copy.padded:
        return "it pads with a value other than 0"
    return _same_type(copy) or _window_rule(copy, BLOCK_BYTES // bytes_of(copy.source_element))


def _fixpipe_rule(copy: CopyFacts) -> Objection:
    if copy.converts and (copy.source_element != f32 or copy.dest_element not in (f16, bf16)):
        return f"Fixpipe cannot convert {copy.source_element} to {copy.dest_element}"
    return _window_rule(copy, FRACTAL_ROWS)


def _ub_rows_rule(copy: CopyFacts) -> Objection:
    """Fixpipe writes whole fractals' widths to UB."""
    columns, size = copy.tile.shape[-1], bytes_of(copy.source_element)
    if not copy.whole:
        return "it moves a slice"
    if round_up(columns, BLOCK_BYTES // size) % FRACTAL_ROWS:
        return f"Fixpipe writes {FRACTAL_ROWS} columns at a time, which rows of {columns} in UB have no room for"
    return None


def _fixpipe_to_ub_rule(copy: CopyFacts) -> Objection:
    return _fixpipe_rule(copy) or _ub_rows_rule(replace(copy, source_element=copy.dest_element))


def _hand_over_rule(copy: CopyFacts) -> Objection:
    """Nothing else orders one vector core's writes to L1 before the other's later ones."""
    if not copy.read_next or copy.tile.rank != 2:
        return "it does not fill a whole matrix that the cube core reads next"
    return None


def _ub_to_l1_rule(copy: CopyFacts) -> Objection:
    return _same_type(copy) or _hand_over_rule(copy) or (None if copy.whole else "it moves a slice")


def _mmad_rule(l0c_bytes: int, gemm: GemmFacts) -> Objection:
    """A thin gemm may fit in UB but not, once padded, in L0. One that is simply too large fails in planning."""
    square = 32 if bytes_of(gemm.a_element) == 1 else FRACTAL_ROWS
    rows, columns = round_up(gemm.m, FRACTAL_ROWS), round_up(gemm.n, square)
    slab = round_up(max(rows, columns), square) * square * bytes_of(gemm.a_element)
    if gemm.m * gemm.n * 4 <= l0c_bytes and (rows * columns * 4 > l0c_bytes or slab > _L0_BYTES):
        return f"its {gemm.m}x{gemm.n} result, padded to {rows}x{columns}, or its operands do not fit in L0"
    return None


def _cube(l0c_bytes: int) -> Sequence[MatrixUnit]:
    return (MatrixUnit("cube.m", partial(_mmad_rule, l0c_bytes), ("l0a", "l0b", "l0c"), chains_from=10 * 16 * 16),)


_CUBE_PAIRS = (("mte2", "mte1"), ("mte1", "m"), ("m", "fix"), ("mte2", "m"), ("mte1", "fix"))
_CUBE_PIPES = ("mte2", "mte1", "m", "fix")
_VECTOR_PIPES = ("s", "v", "mte2", "mte3")


def _links() -> list[Link]:
    pairs = [(f"cube.{a}", f"cube.{b}") for pair in _CUBE_PAIRS for a, b in (pair, pair[::-1])]
    pairs += [(f"vector.{a}", f"vector.{b}") for a, b in permutations(_VECTOR_PIPES, 2)]
    # Each directed pair has its own ids, as Huawei's own compiler assumes.
    links = [Link(source, dest, f"{source}>{dest}") for source, dest in pairs]
    for cube, vector in product(_CUBE_PIPES, _VECTOR_PIPES):
        links.append(Link(f"cube.{cube}", f"vector.{vector}", CROSS_CORE, stalls_role=True))
        if vector != "s":
            links.append(Link(f"vector.{vector}", f"cube.{cube}", CROSS_CORE, stalls_role=True))
    # The cube's scalar unit only reads the scalars that the vector cores leave for it in the workspace.
    ends = ("vector.mte3", "cube.s")
    return links + [Link(source, dest, CROSS_CORE, stalls_role=True) for source, dest in (ends, ends[::-1])]


def _engine(name: str) -> Engine:
    role, pipe = name.split(".")
    return Engine(role, name, Finish.IN_ORDER if pipe == "s" else Finish.BARRIER, asynchronous=pipe not in ("s", "v"))


_DETOUR = "through the vector cores and the workspace"
_INTO_UB = (Direct("vector.mte2", _same_type), Via("ub", convert_first=False))
_OUT_OF_UB = (Direct("vector.mte3", _same_type), Via("ub", convert_first=True))
_THROUGH_L1 = (Via("l1", convert_first=True),)

DAV_2201 = Chip(
    name="dav-2201",
    family="ascend",
    timings="tilemlir.analysis.costs.ascend.statements:AscendTimings",
    memories={
        "ub": Memory(184 * _KIB - 256, BLOCK_BYTES, buffers=2, bank_row=16 * BLOCK_BYTES, bank_span=64 * _KIB),
        "l1": Memory(512 * _KIB - 256, 512, buffers=4),
        "l0a": Memory(_L0_BYTES, 512, buffers=2),
        "l0b": Memory(_L0_BYTES, 512, buffers=2),
        "l0c": Memory(128 * _KIB, 1024, buffers=2),
        "bt": Memory(_KIB, 64),
        "workspace": Memory(None, 512, buffers=2, reused=False),
    },
    engines={
        name: _engine(name)
        for name in (*(f"cube.{pipe}" for pipe in (*_CUBE_PIPES, "s")), *(f"vector.{pipe}" for pipe in _VECTOR_PIPES))
    },
    links=_links(),
    # Ids 6 and 7 of a pair are reserved, and so are the cross-core ids from 11.
    tokens={link.pool: BARRIER_FLAG if link.pool == CROSS_CORE else 6 for link in _links()},
    drains_tokens=True,
    routes={
        (GLOBAL, "ub"): _INTO_UB,
        ("workspace", "ub"): _INTO_UB,
        ("ub", GLOBAL): _OUT_OF_UB,
        ("ub", "workspace"): _OUT_OF_UB,
        ("ub", "ub"): (Direct("vector.v"),),
        (GLOBAL, "l1"): (Direct("cube.mte2", _nd_to_nz_rule), Via("ub", convert_first=True, slow=_DETOUR)),
        ("workspace", "l1"): (Direct("cube.mte2", _same_type),),
        ("ub", "l1"): (Via("workspace", convert_first=True),),
        ("l1", "l0a"): (Direct("cube.mte1", _same_type),),
        ("l1", "l0b"): (Direct("cube.mte1", _same_type),),
        ("l1", "bt"): (Direct("cube.mte1"),),
        **{(source, dest): _THROUGH_L1 for source in (GLOBAL, "ub", "l0c") for dest in ("l0a", "l0b")},
        ("l0c", GLOBAL): (Direct("cube.fix", _fixpipe_rule), Via("ub", convert_first=False, slow=_DETOUR)),
        ("l0c", "workspace"): (Direct("cube.fix", _fixpipe_rule),),
        ("l0c", "ub"): (Via("workspace", True, _fixpipe_rule), Via("workspace", convert_first=False)),
        ("l0c", "l1"): (Via("workspace", True, _fixpipe_rule), Via("ub", convert_first=False, slow=_DETOUR)),
    },
    matrix_units=_cube(128 * _KIB),
    elements=frozenset((f16, bf16, f32, f64, i8, i16, i32, i64)),
    computes_f64=False,
    elementwise_scope={"shared": "ub", "fragment": "ub"},
    operand_scope="l1",
    elementwise_engine="vector.v",
    scalar_engine="vector.s",
    fill_engines={"l1": "cube.mte2", "l0a": "cube.mte1", "l0b": "cube.mte1"},
    memory_layout=memory_layout,
    view_granule=lambda size, summed: (32, 32) if size == 1 else (16, 16),
    core_kind=lambda roles: "cube" if "cube" in roles else "vector",
    burst_bytes=512,
    queued_ops=12,
    relu_on_exit=True,
)

_THROUGH_UB, _THROUGH_GM = "through the vector cores", "through the workspace"

DAV_3510 = replace(
    DAV_2201,
    name="dav-3510",
    memories={
        **DAV_2201.memories,
        "ub": Memory(248 * _KIB, BLOCK_BYTES, buffers=2),
        "l1": Memory(512 * _KIB, 512, buffers=4),
        **dict.fromkeys(("l0a", "l0b"), Memory(_L0_BYTES, 1024, buffers=2)),  # as MmadMx asks
        "l0c": Memory(256 * _KIB, 1024, buffers=2),
        "bt": Memory(4 * _KIB, 64),
    },
    engines={**DAV_2201.engines, "vector.v": Engine("vector", "vector.v", Finish.IN_ORDER)},
    # Holding the scalar unit back still holds everything that it would issue.
    links=[replace(link, stalls_role=link.stalls_role and link.dest.endswith(".s")) for link in DAV_2201.links],
    # Within a core, locks take over where the flags run out.
    tokens={CROSS_CORE: BARRIER_FLAG},
    locks=28,
    routes={
        **DAV_2201.routes,
        (GLOBAL, "l1"): (Direct("cube.mte2", _nd_to_nz_rule), Via("ub", convert_first=True, slow=_THROUGH_UB)),
        ("ub", "l1"): (
            Direct("vector.mte3", _ub_to_l1_rule),
            Via("ub", True, _hand_over_rule),
            Via("workspace", convert_first=True, slow=_THROUGH_GM),
        ),
        ("l0c", GLOBAL): (Direct("cube.fix", _fixpipe_rule), Via("ub", convert_first=False, slow=_THROUGH_UB)),
        ("l0c", "ub"): (
            Direct("cube.fix", _fixpipe_to_ub_rule),
            Via("ub", False, _ub_rows_rule),
            Via("workspace", convert_first=False, slow=_THROUGH_GM),
        ),
        ("l0c", "l1"): (Via("ub", convert_first=True),),
    },
    matrix_units=_cube(256 * _KIB),
    elements=DAV_2201.elements | FP8,
    fill_engines={"l1": "cube.mte2"},
    memory_layout=_layout_with_nz_operands,
    nz_operands=True,
    gemv_switch=True,
    takes_scales=True,
    column_conversions=frozenset(product((i32, f32), (f16, bf16))),
    bias_block_bytes=32,
    fixpipe_params="FixpipeParamsArch3510<AscendC::CO2Layout::ROW_MAJOR>",
    flushes_subnormals=True,
    names_rounding=True,
    vector_kinds=("simd", "simt"),
    simt_ub_bytes=216 * _KIB,
)

TARGETS = (DAV_2201, DAV_3510)
