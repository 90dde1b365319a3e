"""Ascend A2/A3. The figures are from Huawei's architecture specification for dav-2201 and its API pages."""

from __future__ import annotations

from itertools import permutations, product

from xdsl.dialects.builtin import bf16, f16, f32, i8, i32

from tilemlir.dialects.tile import ELEMENT_BYTES, BufType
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
)

BLOCK_BYTES = 32
FRACTAL_ROWS = 16
CROSS_CORE = "cross_core"
MEETING_FLAG = 10
"""The cross-core id on which a block's two vector cores wait for each other."""
_KIB = 1024
_L0_BYTES, _L0C_BYTES = 64 * _KIB, 128 * _KIB


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def memory_layout(tile: BufType, usage: Usage) -> Layout:
    depth = BLOCK_BYTES // tile.element_bytes
    if tile.scope in ("ub", "workspace"):
        return Layout.panels(tile.shape, _round_up(tile.shape[-1], depth))
    if tile.rank == 1:  # a bias, which moves in blocks of 64 bytes
        return Layout.panels(tile.shape, _round_up(tile.shape[0], 32))
    # Transposing loads move squares: 32x32 of 8 bits, otherwise 16x16.
    square = max(depth, FRACTAL_ROWS)
    *outer, rows, columns = tile.shape
    if tile.scope in ("l1", "l0c"):  # NZ
        width = FRACTAL_ROWS if tile.scope == "l0c" else depth
        # A product of bytes is as wide as its factor's tile.
        columns = _round_up(columns, 32 if (tile.scope, tile.element_type) == ("l0c", i32) else square)
        shape = [*outer, _round_up(rows, square), columns]
        return Layout.panels(shape, width)
    across, deep = (columns, rows) if usage.depth_dim == 0 else (rows, columns)
    bands, steps = _round_up(across, square) // FRACTAL_ROWS, _round_up(deep, square) // depth
    fractal = FRACTAL_ROWS * depth
    band_stride, step_stride = (steps * fractal, fractal) if tile.scope == "l0a" else (fractal, bands * fractal)
    dims = [[Mode(bands, band_stride), Mode(FRACTAL_ROWS, depth)], [Mode(steps, step_stride), Mode(depth, 1)]]
    return Layout(dims[::-1] if usage.depth_dim == 0 else dims)  # ZZ in L0A, ZN in L0B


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
    return _same_type(copy) or _window_rule(copy, BLOCK_BYTES // ELEMENT_BYTES[copy.source_element])


def _fixpipe_rule(copy: CopyFacts) -> Objection:
    if copy.converts and (copy.source_element != f32 or copy.dest_element not in (f16, bf16)):
        return f"Fixpipe cannot convert {copy.source_element} to {copy.dest_element}"
    return _window_rule(copy, FRACTAL_ROWS)


def _mmad_rule(gemm: GemmFacts) -> Objection:
    """A thin product may fit in UB but not, once padded, in L0. One that is simply too large fails in planning."""
    square = 32 if gemm.a_element == i8 else FRACTAL_ROWS
    rows, columns = _round_up(gemm.m, FRACTAL_ROWS), _round_up(gemm.n, square)
    slab = _round_up(max(rows, columns), square) * square * ELEMENT_BYTES[gemm.a_element]
    if gemm.m * gemm.n * 4 <= _L0C_BYTES and (rows * columns * 4 > _L0C_BYTES or slab > _L0_BYTES):
        return f"its {gemm.m}x{gemm.n} result, padded to {rows}x{columns}, or its factors do not fit in L0"
    return None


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

DAV_2201 = Target(
    name="dav-2201",
    family="ascend",
    memories={
        "ub": Memory(184 * _KIB - 256, BLOCK_BYTES, versions=2),
        "l1": Memory(512 * _KIB - 256, 512, versions=4),
        "l0a": Memory(_L0_BYTES, 512, versions=2),
        "l0b": Memory(_L0_BYTES, 512, versions=2),
        "l0c": Memory(_L0C_BYTES, 1024, versions=2),
        "bt": Memory(_KIB, 64),
        "workspace": Memory(None, 512, versions=2),
    },
    engines={
        name: _engine(name)
        for name in (*(f"cube.{pipe}" for pipe in (*_CUBE_PIPES, "s")), *(f"vector.{pipe}" for pipe in _VECTOR_PIPES))
    },
    links=_links(),
    # Ids 6 and 7 of a pair are reserved, and so are the cross-core ids from 11.
    tokens={link.pool: MEETING_FLAG if link.pool == CROSS_CORE else 6 for link in _links()},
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
    matrix_units=(MatrixUnit("cube.m", _mmad_rule, ("l0a", "l0b", "l0c"), chains_from=10 * 16 * 16),),
    elements=frozenset((f16, bf16, f32, i8, i32)),
    elementwise_scope={"shared": "ub", "fragment": "ub"},
    operand_scope="l1",
    elementwise_engine="vector.v",
    scalar_engine="vector.s",
    fill_engines={"l1": "cube.mte2", "l0a": "cube.mte1", "l0b": "cube.mte1"},
    memory_layout=memory_layout,
    view_granule=lambda size, summed: (32, 32) if size == 1 else (16, 16),
    core_kind=lambda roles: "cube" if "cube" in roles else "vector",
    relu_on_exit=True,
)

TARGETS = (DAV_2201,)
