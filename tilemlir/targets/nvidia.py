"""Ampere, Ada, Hopper and Blackwell. The figures are from the PTX ISA and the CUDA programming guide."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import permutations

from xdsl.dialects.builtin import bf16, f16, f32, f64, i8, i16, i32, i64

from tilemlir.dialects.tile import bytes_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.layout import Layout
from tilemlir.targets import nvidia_layouts as layouts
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
    ScaleFeed,
    Target,
    Via,
    Workers,
    chunk_columns,
)

BARRIER_BYTES = 1024
"""Shared memory that is kept back from the planner, for mbarriers."""


_TMEM_COLUMNS = 512
_MAP_TYPES = {name: name.upper() for name in ("float16", "bfloat16", "float32", "float64", "int32")}


def tensor_map_type(numpy_name: str, size: int) -> str:
    """The end of its name in `CUtensorMapDataType`. Only TMA's sums tell types of one size apart."""
    return _MAP_TYPES.get(numpy_name, f"UINT{8 * size}")


def _vector_rule(copy: CopyFacts) -> Objection:
    """What every copy needs that moves 16 bytes at a time, or 4 or 8 where its memref allows no more."""
    size = bytes_of(copy.tile.element_type)
    if not copy.in_order:
        return "its window does not run along the memref's rows"
    if (row := copy.tile.shape[-1] * size) % 16:
        return f"a row of the tile has {row} bytes, which is no multiple of 16"
    if copy.column_divisor * size % 16:
        return "its first column is not known to be a multiple of 16 bytes"
    if 0 < copy.ragged < 4:
        return _ragged_start(copy)
    if not (copy.regular or copy.ragged):
        return "the memref may be empty, or its rows may not start and end on multiples of 16 bytes"
    return None


def _ragged_start(copy: CopyFacts) -> str:
    return f"the memref's rows start on multiples of only {copy.ragged} of 16 bytes"


def _plain_rule(copy: CopyFacts) -> Objection:
    if copy.converts:
        return f"it converts {copy.source_element} to {copy.dest_element}"
    if copy.padded:
        return "it pads with a value other than 0"
    if copy.slice_columns * copy.tile.element_bytes % 16:
        return "its tile is a slice whose rows are not known to start on multiples of 16 bytes"
    return _vector_rule(copy)


def _gather_rule(copy: CopyFacts) -> Objection:
    """Several more warps only pay for themselves where they run ahead of a loop. The reason for a remark is TMA's."""
    return _plain_rule(copy) or (None if copy.repeated and copy.exclusive and copy.replayable else _tma_load_rule(copy))


def _tma_rule(copy: CopyFacts) -> Objection:
    if objection := _plain_rule(copy):
        return objection
    if copy.limited:
        return "it has a limit"
    if copy.slice_rows % 8:
        return "its tile is a slice that is not made of aligned bands of 8 whole rows"
    if 0 < copy.ragged < 16:
        return _ragged_start(copy)
    if not copy.exclusive:
        return "the launch both writes the memref and uses it elsewhere"
    if copy.memref_rank > 5:
        return f"the memref has rank {copy.memref_rank}, and TMA takes at most 5"
    if layouts.box_rows(copy.tile) is None or layouts.box_width(copy.tile) is None:
        return f"the tile does not divide into boxes of at most {layouts.MAX_BOX} elements a side"
    return None


def _tma_load_rule(copy: CopyFacts) -> Objection:
    return _tma_rule(copy) or (None if copy.replayable else "whether or where it copies depends on a computed value")


def _tma_store_rule(copy: CopyFacts) -> Objection:
    if copy.add and copy.dest_element not in (f16, bf16, f32, i32):
        return f"TMA cannot add {copy.dest_element}"
    if copy.ragged >= 16:
        return "the memref's rows may not end on multiples of 16 bytes, and TMA would write up to the next"
    return _tma_rule(copy) or ("an offset may be negative" if copy.negative_offset else None)


def _staging_rule(chunk_bytes: int, copy: CopyFacts) -> Objection:
    """An accumulator's lanes hold pairs of columns, so only a pass through shared memory gives wide stores."""
    if not copy.from_accumulator or not copy.whole:
        return "its source is no whole accumulator"
    staged = layouts.with_element(copy.tile, copy.dest_element)
    if staged.shape[0] * chunk_columns(copy, chunk_bytes) * staged.element_bytes > copy.spare_bytes:
        return "shared memory has no room to stage it"
    return _vector_rule(replace(copy, tile=staged))


def _staged(chunk_bytes: int) -> tuple[Via | Direct, ...]:
    return (
        Direct("threads", lambda copy: "its source is an accumulator" if copy.from_accumulator else _wide_rule(copy)),
        Via("shared", True, partial(_staging_rule, chunk_bytes), chunk_bytes=chunk_bytes),
        replace(_WIDE, slow="in pairs of elements"),
        _NARROW,
    )


def _wide_rule(copy: CopyFacts) -> Objection:
    # A tile of less than one vector has nothing to gain.
    in_memory = copy.dest_element if copy.tile.element_type == copy.source_element else copy.source_element
    tile = layouts.with_element(copy.tile, in_memory)
    return None if tile.size_in_bytes <= 16 else _vector_rule(replace(copy, tile=tile))


def _shape_rule(gemm: GemmFacts, rows: int) -> Objection:
    if gemm.a_element == f32 and not gemm.tf32 and rows > 16:
        return "true f32 is split into TF32 parts in registers (see {tf32})"
    depth = 32 // bytes_of(gemm.a_element)
    if gemm.m % rows or gemm.n % 8 or gemm.k % depth:
        return f"{gemm.m}x{gemm.n}x{gemm.k} is no multiple of {rows}x8x{depth}"
    return None


def _wgmma_rule(gemm: GemmFacts) -> Objection:
    if objection := _shape_rule(gemm, 64):
        return objection
    if bytes_of(gemm.a_element) != 2 and (gemm.transpose_a or not gemm.transpose_b):
        return f"wgmma takes {gemm.a_element} only as A[M,K] and B[N,K]"
    if gemm.n % 16 and (not gemm.transpose_b or gemm.a_element == i8):
        return f"N is {gemm.n}, which is no multiple of 16"
    if not any(layouts.wgmma_grids(gemm, groups * layouts.WARPGROUP) for groups in range(1, 5)):
        return f"accumulators of {gemm.held} elements do not fit the registers of the warpgroups that can share it"
    return None


def _scale_blocks(gemm: GemmFacts) -> int:
    """One for 32 elements, or in NVFP4 for 16. `k` counts bytes."""
    first = gemm.scales[0]
    return gemm.k * (1 + first.of_fp4) // (32 if first.element == i8 else 16)


_SCALES = ScaleFeed("tmem", _scale_blocks, layouts.SCALE_CHUNK, chunk_bytes=32)
"""A chunk has 16 bytes in each lane, and each tile is aligned to 32."""


def _block_scale_rule(gemm: GemmFacts) -> Objection:
    a, b = gemm.scales
    if a.of_fp4 != b.of_fp4 or not {gemm.a_element, gemm.b_element} <= {f8E4M3FN, f8E5M2}:
        return "tcgen05 is given scales only for fp8 by fp8, or fp4 by fp4"
    if a.element != b.element or a.element not in (i8, *[f8E4M3FN] * a.of_fp4):
        return "tcgen05 takes scales of e8m0, or for fp4 of e4m3, and of one type for both operands"
    if _scale_blocks(gemm) % a.count or _scale_blocks(gemm) % b.count:
        return f"its scales do not cover multiples of {32 if a.element == i8 else 16} elements"
    if gemm.m % 128 or gemm.n > 256:
        return f"with scales, tcgen05 needs a multiple of 128 rows and at most 256 columns, not {gemm.m}x{gemm.n}"
    return None


def _tcgen05_rule(gemm: GemmFacts) -> Objection:
    if objection := _shape_rule(gemm, 64):
        return objection
    if bytes_of(gemm.a_element) != 2 and (gemm.transpose_a or not gemm.transpose_b):
        return f"tcgen05 is given {gemm.a_element} only as A[M,K] and B[N,K]"
    if gemm.n % 16:
        return f"N is {gemm.n}, which is no multiple of 16"
    if gemm.scales and (objection := _block_scale_rule(gemm)):
        return objection
    columns = gemm.m // layouts.tensor_memory_rows(gemm.m) * gemm.n + _SCALES.room(gemm) // 4
    if columns > _TMEM_COLUMNS:
        return f"its accumulator needs {columns} columns of tensor memory, which has {_TMEM_COLUMNS}"
    if not gemm.replayable:
        return "whether or how it runs depends on a computed value, which the issuing thread does not have"
    return None


def _two_cta_rule(m: int, n: int) -> Objection:
    """With 64 rows for each block the accumulator would lie in another way, and wider ones need several halves."""
    if m % 128 or n % 32 or n > 256:
        return f"two blocks share only gemms with a multiple of 128 rows and of 32 columns up to 256, not {m}x{n}"
    return None


def _beside_tcgen05(gemm: GemmFacts, threads: int) -> list[Layout]:
    """mma.sync can also deal out its rows as tensor memory does."""
    return [
        *layouts.mma_grids(gemm, threads),
        *(() if gemm.m % 128 or gemm.n % 16 else layouts.tcgen05_grids(gemm, threads)),
    ]


def _takes_fragment(size: int, transposed: bool) -> bool:
    return size == 2 and not transposed


_THREADS = Direct("threads")
_WIDE = Direct("threads", _wide_rule)
_NARROW = Direct("threads", slow="element by element")
_MMA = MatrixUnit(
    "threads",
    lambda gemm: _shape_rule(gemm, 16),
    ("shared", "shared", "fragment"),
    grids=layouts.mma_grids,
    takes_fragment=_takes_fragment,
    overwrites=False,
)
_ON_CHIP = {(source, dest): (_THREADS,) for source in ("shared", "fragment") for dest in ("shared", "fragment")}


def _ampere(name: str, shared_bytes: int, fp8: bool) -> Target:
    return Target(
        name=name,
        family="cuda",
        memories={"shared": Memory(shared_bytes, 16, buffers=3), "fragment": Memory(None, private=True)},
        engines={
            "threads": Engine("consumer", "consumer"),
            "cp_async": Engine("consumer", "consumer", Finish.GROUP, asynchronous=True),
        },
        links=(),
        routes={
            **_ON_CHIP,
            (GLOBAL, "shared"): (
                Direct("cp_async", _plain_rule),
                replace(_WIDE, slow="through registers, with no prefetch"),
                _NARROW,
            ),
            (GLOBAL, "fragment"): (_WIDE, _NARROW),
            ("shared", GLOBAL): (_WIDE, _NARROW),
            ("fragment", GLOBAL): _staged(0),
        },
        matrix_units=(_MMA,),
        elements=frozenset((f16, bf16, f32, f64, i8, i16, i32, i64, *((f8E4M3FN, f8E5M2) if fp8 else ()))),
        elementwise_scope={"shared": "shared", "fragment": "fragment"},
        operand_scope="shared",
        elementwise_engine="threads",
        scalar_engine="threads",
        memory_layout=layouts.shared_layout,
        view_granule=lambda size, summed: (8 if summed else 32 // size, (32 if summed else 128) // size),
        core_kind=lambda roles: "sm",
        workers=Workers(
            layouts.WARP,
            (32, 64, 128, 256, 384, 512, 1024),
            layouts.thread_count,
            layouts.accumulator_registers,
            layouts.left_operand_layout,
        ),
        copy_alignment=16,
        schedules_blocks=True,
    )


def _hopper() -> Target:
    base = _ampere("sm_90a", 232448 - BARRIER_BYTES, fp8=True)
    assert base.workers is not None
    return replace(
        base,
        memories={**base.memories, "shared": replace(base.memories["shared"], alignment=128, buffers=4)},
        engines={
            **base.engines,
            "tma_load": Engine(
                "producer", "producer", Finish.TOKEN, asynchronous=True, async_proxy=True, multicast_rows=8
            ),
            # The producer's cp.async. Its lowering fences after each wait, so it counts as using the async proxy.
            "gather": Engine("producer", "producer", Finish.TOKEN, asynchronous=True, async_proxy=True),
            "tma_store": Engine("consumer", "consumer", Finish.GROUP, asynchronous=True, async_proxy=True),
            # ptxas would serialise every wgmma of the kernel: see tile-drain-wgmma.
            "wgmma": Engine(
                "consumer", "consumer", Finish.GROUP, asynchronous=True, async_proxy=True, ends_with_trip=True
            ),
        },
        links=(Link("producer", "consumer", "mbarrier"), Link("consumer", "producer", "mbarrier")),
        tokens={"mbarrier": BARRIER_BYTES // 8 - 3},  # the lowering has mbarriers of its own
        most_cluster_blocks=8,
        has_dependent_launches=True,
        workers=replace(base.workers, counts=base.workers.counts[:-1]),  # 1024 would leave no thread for a producer
        routes={
            **base.routes,
            (GLOBAL, "shared"): (
                Direct("tma_load", _tma_load_rule),
                Direct("gather", _gather_rule, slow="with cp.async instead of TMA"),
                Direct("cp_async", _plain_rule, slow="with cp.async instead of TMA"),
                *base.routes[GLOBAL, "shared"][1:],
            ),
            # In chunks, so that the ring keeps its room while the next block's loads are already under way.
            ("fragment", GLOBAL): _staged(128),
            ("shared", GLOBAL): (
                Direct("tma_store", _tma_store_rule),
                replace(_WIDE, slow="by the threads instead of TMA"),
                _NARROW,
            ),
        },
        matrix_units=(
            replace(_MMA, engine="wgmma", rule=_wgmma_rule, grids=layouts.wgmma_grids, overwrites=True),
            replace(_MMA, slow="with mma.sync instead of wgmma"),
        ),
    )


def _blackwell() -> Target:
    base = _hopper()
    through_registers = (Via("fragment", convert_first=False),)
    return replace(
        base,
        name="sm_100a",
        # A column of tensor memory counts as 4 bytes: the planner sees one lane.
        memories={**base.memories, "tmem": Memory(4 * _TMEM_COLUMNS, 32, buffers=2, single_proxy=True)},
        engines={
            **{name: engine for name, engine in base.engines.items() if name != "wgmma"},
            "tcgen05": Engine("issuer", "issuer", asynchronous=True, async_proxy=True),
        },
        links=tuple(Link(*pair, "mbarrier") for pair in permutations(("producer", "issuer", "consumer"), 2)),
        tokens={"mbarrier": BARRIER_BYTES // 8 - 5},
        routes={
            **base.routes,
            ("tmem", "fragment"): (
                Direct("threads", lambda copy: None if copy.whole and not copy.converts else "it converts or slices"),
                *through_registers,
            ),
            ("tmem", "shared"): through_registers,
            ("tmem", GLOBAL): through_registers,
        },
        matrix_units=(
            MatrixUnit(
                "tcgen05",
                _tcgen05_rule,
                ("shared", "shared", "tmem"),
                grids=layouts.tcgen05_grids,
                chains_types=False,
                scales=_SCALES,
                pair_rule=_two_cta_rule,
            ),
            replace(_MMA, grids=_beside_tcgen05, slow="with mma.sync instead of tcgen05"),
        ),
    )


def _blackwell_ultra() -> Target:
    """The B300 is a B200 whose tcgen05 has no integer kind."""
    base = _blackwell()
    tcgen05, *others = base.matrix_units

    def rule(gemm: GemmFacts) -> Objection:
        return "this chip's tcgen05 takes no integers" if gemm.a_element == i8 else tcgen05.rule(gemm)

    return replace(base, name="sm_103a", matrix_units=(replace(tcgen05, rule=rule), *others))


def _blackwell_geforce() -> Target:
    """Hopper's copies, less multicast, with Ada's gemms and shared memory."""
    base = _hopper()
    engines = {name: replace(engine, multicast_rows=0) for name, engine in base.engines.items() if name != "wgmma"}
    shared = replace(base.memories["shared"], capacity=99 * 1024 - BARRIER_BYTES)
    return replace(
        base, name="sm_120a", memories={**base.memories, "shared": shared}, engines=engines, matrix_units=(_MMA,)
    )


TARGETS = (
    _ampere("sm_80", 163 * 1024, fp8=False),
    _ampere("sm_86", 99 * 1024, fp8=False),
    _ampere("sm_89", 99 * 1024, fp8=True),
    _hopper(),
    _blackwell(),
    _blackwell_ultra(),
    _blackwell_geforce(),
)
