"""What each chip has and allows, as data. The source is the vendor's manual for asc-devkit 9.1.0."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

from tilemlir.sim.errors import SimulationError

BLOCK = 32
"""Bytes in the unit that copies and vector strides count in."""
FRACTAL = 512
"""Bytes in one tile of 16 rows of one block each, the unit of L0A and L0B."""
RESULT_FRACTAL = 1024
"""Bytes in one tile of 16 x 16 sums, the unit of L0C."""
REPEAT = 256
"""Bytes that the vector unit handles in one repeat."""

Limits = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class MemorySpec:
    title: str
    capacity: int
    alignment: int
    kept_when_mixed: int = 0
    """Bytes at the end that the vendor's framework takes in a kernel with both kinds of core."""


@dataclass(frozen=True)
class CoreSpec:
    memories: tuple[str, ...]
    pipes: tuple[str, ...]
    """All but the scalar pipe, S."""
    events: frozenset[str]


@dataclass(frozen=True, eq=False)
class Arch:
    name: str
    number: int
    memories: Mapping[str, MemorySpec]
    positions: tuple[str | None, ...]
    """The memory behind each TPosition."""
    cores: Mapping[str, CoreSpec]
    vectors_per_cube: int
    paths: Mapping[str, Mapping[tuple[str, str], str]]
    """For each form of call that moves data: the pipe of each legal source and destination."""
    limits: Mapping[str, Limits]
    """For each form of call: the least and the greatest value of each field."""
    types: Mapping[str, frozenset[str]]
    casts: Mapping[tuple[str, str], frozenset[str]]
    accumulators: Mapping[str, str]
    conversions: Mapping[str, frozenset[tuple[str, str]]]
    """Fixpipe's source and destination types for each quantPre."""
    queue_depths: Mapping[str, int]
    cross_core_count: int
    cache_line: int
    self_ordering_fractals: int
    """An Mmad with this many fractals of result is ordered before the next Mmad on them."""
    hf32_fraction_bits: int
    estimate_fraction_bits: int
    left_in_nz: bool = False
    """Whether L0A holds its fractals column by column, as L1 does, and not row by row."""
    bias_types: frozenset[tuple[str, str]] = frozenset(
        {("float16", "float32"), ("float32", "float32"), ("int32", "int32")}
    )
    shifts_sums: bool = True
    """Whether a scale of Fixpipe can ask for int32 to be shifted and cut to 16 bits first."""
    bias_unit: int = 64
    """Bytes that blockLen and dstGap count in on the way to the bias table."""
    ordered_pipes: frozenset[str] = frozenset()
    """Pipes on which the hardware orders dependent instructions."""
    waits_on_pipes: bool = False
    """Whether a wait for another core holds one pipe, and not all that the core issues later."""
    vectors_in_registers: bool = False
    """Whether the vector calls are library code over registers, which differs from the instructions in corners."""
    most_dynamic_ub: int = 0
    """Bytes of UB that a launch may declare. What it leaves is the cache of SIMT functions."""
    least_simt_cache: int = 32 * 1024
    simt_cache_line: int = 128
    most_threads: int = 2048


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _both_ways(text: str) -> frozenset[str]:
    return frozenset("_".join(order) for pair in text.split() for order in permutations(pair.split("_")))


def _upto(greatest: int, fields: str, least: int = 0) -> dict[str, tuple[int, int]]:
    return dict.fromkeys(fields.split(), (least, greatest))


def _each(names: str, types: frozenset[str]) -> dict[str, frozenset[str]]:
    return dict.fromkeys(names.split(), types)


_U8, _U16, _I32, _U32 = 255, 65535, 2**31 - 1, 2**32 - 1

_LANES = _upto(_I32, "count") | _upto(_U8, "repeatTime")
_UNARY = _LANES | _upto(_U16, "dstBlkStride", 1) | _upto(_U16, "srcBlkStride") | _upto(_U8, "dstRepStride srcRepStride")
_BINARY = (
    _LANES
    | _upto(_U8, "dstBlkStride", 1)
    | _upto(_U8, "src0BlkStride src1BlkStride dstRepStride src0RepStride src1RepStride")
)
_REDUCE = _LANES | _upto(_U16, "dstRepStride srcBlkStride srcRepStride")
_PAD = _upto(4095, "blockCount") | _upto(2**21 - 1, "blockLen") | _upto(_U32, "srcStride dstStride")
_LOAD = _upto(_U16, "startIndex srcStride dstGap dstFracGap") | _upto(_U8, "repeatTimes") | _upto(0, "sid addrMode")
_FIXPIPE = (
    _upto(4095, "nSize")
    | _upto(_U16, "mSize srcStride ndNum dstNdStride")
    | _upto(_U32, "dstStride", 1)
    | _upto(512, "srcNdStride")
)
_LIMITS: dict[str, Limits] = {
    "launch": _upto(_U16, "blocks", 1),
    "core_count": _upto(0, "deviceId"),
    "set_flag": _upto(5, "eventID"),
    "wait_flag": _upto(5, "eventID"),
    "cross_set": _upto(15, "flagId") | _upto(2, "modeId"),
    "cross_wait": _upto(15, "flagId") | _upto(2, "modeId"),
    "copy_count": _upto(_U32, "count"),
    "copy_blocks": _upto(4095, "blockCount") | _upto(_U16, "blockLen srcStride dstStride"),
    "copy_pad_in": _PAD | _upto(BLOCK, "leftPadding rightPadding"),
    "copy_pad_out": _PAD,
    "copy_nd2nz": _upto(4095, "ndNum")
    | _upto(16384, "nValue dstNzMatrixStride")
    | _upto(_U16, "dValue srcNdMatrixStride")
    | _upto(_U16, "srcDValue", 1)
    | _upto(16384, "dstNzC0Stride dstNzNStride", 1),
    "fill": _upto(32767, "repeatTimes blockNum dstGap"),
    "load_2d": _LOAD,
    "load_transposed": _LOAD,
    "load_3d": _upto(32767, "l1H l1W mStartPt") | _upto(_U16, "channelSize kExtension mExtension kStartPt"),
    "mmad": _upto(4095, "m n k"),
    "fixpipe_nz": _FIXPIPE,
    "fixpipe_rows": _FIXPIPE | _upto(8192, "mSize"),
    "unary": _UNARY,
    "cast": _UNARY,
    "duplicate": _UNARY,
    "compare_scalar": _UNARY,
    "binary": _BINARY,
    "compare": _BINARY,
    "select": _BINARY,
    "copy_lanes": _UNARY | _upto(4095, "dstRepStride srcRepStride"),
    "broadcast_blocks": _UNARY | _upto(_U16, "dstRepStride"),
    "gather": _LANES | _upto(_U16, "dstRepStride") | _upto(_U32, "srcBaseAddr"),
    "gather_blocks": _LANES | _upto(_U8, "dstBlkStride", 1) | _upto(_U8, "dstRepStride"),
    "compress": _upto(_U8, "src0BlockStride src1RepeatStride")
    | _upto(_U16, "repeatTimes src0RepeatStride")
    | _upto(_U32, "mask")
    | _upto(7, "src1Pattern", 1),
    "sort": _LANES,
    "merge": _upto(_U8, "repeatTimes") | {f"elementLengths[{number}]": (0, 4095) for number in range(4)},
    "reduce_repeats": _REDUCE,
    "reduce_blocks": _REDUCE,
}

_COPIES = {
    ("global", "ub"): "MTE2",
    ("ub", "global"): "MTE3",
    ("ub", "ub"): "V",
    ("global", "l1"): "MTE2",
    ("l1", "global"): "MTE3",
    ("l1", "bt"): "MTE1",
}
_LOADS = {("l1", "l0a"): "MTE1", ("l1", "l0b"): "MTE1"}
_PATHS: dict[str, Mapping[tuple[str, str], str]] = {
    "copy_count": _COPIES,
    "copy_blocks": _COPIES,
    "copy_pad_in": {("global", "ub"): "MTE2"},
    "copy_pad_out": {("ub", "global"): "MTE3"},
    "copy_nd2nz": {("global", "l1"): "MTE2"},
    "fill": {("", "l1"): "MTE2", ("", "l0a"): "MTE1", ("", "l0b"): "MTE1"},
    "load_2d": _LOADS | {("global", "l0a"): "MTE2", ("global", "l0b"): "MTE2", ("global", "l1"): "MTE2"},
    "load_3d": _LOADS,
    "load_transposed": _LOADS,
    "clear_unit_flags": {("", "l0c"): "FIX"},
    "fixpipe_rows": {("l0c", "global"): "FIX"},
    "fixpipe_nz": {("l0c", "global"): "FIX", ("l0c", "l1"): "FIX"},
}

_FLOATS = _names("float16 float32")
_WORDS = _names("int16 uint16 float16 bfloat16 int32 uint32 float32")
_BYTES = _names("int8 uint8")
_MATRICES = _BYTES | _names("float16 bfloat16 int32 uint32 float32")
_TYPES = (
    _each("Add Sub Mul Max Min Adds Muls Maxs Mins", _FLOATS | _names("int16 int32"))
    | _each("Div Exp Ln Sqrt Rsqrt Reciprocal Abs LeakyRelu FusedMulAdd MulAddDst Axpy Select", _FLOATS)
    | _each("reduce_repeats reduce_blocks sort", _FLOATS)
    | _each("Relu compare", _FLOATS | {"int32"})
    | _each("And Or Not", _names("int16 uint16"))
    | _each("ShiftLeft ShiftRight", _names("int16 uint16 int32 uint32"))
    | _each("Duplicate Copy Brcb Gather GatherMask fill", _WORDS)
    | _each("Gatherb", _names("uint16 uint32"))
    | _each("Transpose", _names("int16 uint16 float16"))
    | _each("copy", _WORDS | _BYTES | _names("int64 uint64 float64"))
    | _each("copy_nd2nz load_2d", _WORDS | _BYTES)
    | _each("load_3d load_transposed", _MATRICES)
    | _each("atomic", _names("int8 int16 float16 bfloat16 int32 float32"))
)

_ROUNDED = _names("RINT FLOOR CEIL ROUND TRUNC")
_EXACT = _names("NONE")
_CASTS = {
    (source, result): modes
    for source, results, modes in [
        ("int4", "float16", _EXACT),
        ("int8", "float16", _EXACT),
        ("uint8", "float16", _EXACT),
        ("int16", "float16", _ROUNDED | _EXACT),
        ("int16", "float32", _EXACT),
        ("float16", "int4 int8 uint8", _ROUNDED | _EXACT),
        ("float16", "int16 int32", _ROUNDED),
        ("float16", "float32", _EXACT),
        ("bfloat16", "int32", _ROUNDED),
        ("bfloat16", "float32", _EXACT),
        ("int32", "int16 int64", _EXACT),
        ("int32", "float16 float32", _ROUNDED | _EXACT),
        ("float32", "int16 int32 int64 bfloat16 float32", _ROUNDED),
        ("float32", "float16", _ROUNDED | _EXACT | {"ODD"}),
        ("int64", "int32", _EXACT),
        ("int64", "float32", _ROUNDED),
    ]
    for result in results.split()
}

_A2 = Arch(
    name="dav-2201",
    number=2201,
    memories={
        "ub": MemorySpec("UB", 184 * 1024 - 256, 32),
        "l1": MemorySpec("L1", 512 * 1024, 32, kept_when_mixed=256),
        "l0a": MemorySpec("L0A", 64 * 1024, 512),
        "l0b": MemorySpec("L0B", 64 * 1024, 512),
        "l0c": MemorySpec("L0C", 128 * 1024, 64),
        "bt": MemorySpec("BT", 1024, 64),
    },
    positions=("global", "l1", "l0a", "l1", "l0b", "l1", "bt", "l0c", None, "ub", "ub", "ub"),
    cores={
        "cube": CoreSpec(
            ("l1", "l0a", "l0b", "l0c", "bt"),
            ("MTE2", "MTE1", "M", "FIX", "MTE3"),
            # The manual gives MTE2_FIX and FIX_MTE3 no use, but says that they exist, and its samples use the first.
            _both_ways("MTE2_MTE1 MTE1_M M_FIX MTE2_M MTE1_FIX MTE1_MTE3 MTE2_MTE3 MTE2_FIX") | {"FIX_MTE3"},
        ),
        "vector": CoreSpec(("ub",), ("MTE2", "V", "MTE3"), _both_ways("S_V S_MTE2 S_MTE3 V_MTE2 V_MTE3 MTE2_MTE3")),
    },
    vectors_per_cube=2,
    paths=_PATHS,
    limits=_LIMITS,
    types=_TYPES,
    casts=_CASTS,
    accumulators={"float16": "float32", "bfloat16": "float32", "float32": "float32", "int8": "int32"},
    conversions={
        "NoQuant": frozenset({("float32", "float32"), ("int32", "int32")}),
        "F322F16": frozenset({("float32", "float16")}),
        "F322BF16": frozenset({("float32", "bfloat16")}),
        "DEQF16": frozenset({("int32", "float16")}),
        "QF322B8_PRE": frozenset({("float32", "int8"), ("float32", "uint8")}),
        "REQ8": frozenset({("int32", "int8"), ("int32", "uint8")}),
    },
    queue_depths={"MTE1": 32, "M": 32},
    cross_core_count=15,
    cache_line=64,
    self_ordering_fractals=10,
    hf32_fraction_bits=11,
    estimate_fraction_bits=8,
)

_FP8 = _names("float8_e4m3fn float8_e5m2")
_FP4 = _names("float4_e2m1 float4_e1m2")
_LONGS = _names("int64 uint64")
_INTEGERS = _BYTES | _LONGS | _names("int16 uint16 int32 uint32")
_NUMBERS = _WORDS | _BYTES | _LONGS
_SCALABLE = _FLOATS | _LONGS | _names("bfloat16 int16 int32")
_TYPES_950 = (
    _TYPES
    | _each("Add Sub Max Min Select Gather Gatherb Scatter compare", _NUMBERS)
    | _each("GatherMask", _WORDS | _BYTES)
    | _each("Mul", _NUMBERS - _BYTES)
    | _each("Div", _NUMBERS - _BYTES - {"bfloat16"})
    | _each("Adds Maxs Mins", _SCALABLE | _BYTES)
    | _each("Muls Subs", _SCALABLE)
    | _each("Divs Axpy MulAddDst", _FLOATS | _LONGS)
    | _each("FusedMulAdd", _FLOATS | _LONGS | {"bfloat16"})
    | _each("Abs Neg CreateVecIndex", _FLOATS | _names("int8 int16 int32 int64"))
    | _each("Relu", _FLOATS | _names("int32 int64"))
    | _each("And Or ShiftLeft ShiftRight", _INTEGERS)
    | _each("Not", _INTEGERS | _FLOATS)
    | _each("Duplicate", _NUMBERS | _FP8 | {"bool"})
    | _each("reduce_repeats", _FLOATS | _names("int32 uint32"))
    | _each("copy", _TYPES["copy"] | _FP8 | {"bool", "float8_e8m0fnu"})
    | _each("copy_nd2nz", _TYPES["copy_nd2nz"] | _FP8 | _FP4 | {"bool", "float8_e8m0fnu"})
    | _each("copy_dn2nz", _WORDS | _BYTES | _FP4)
    | _each("ExpSub", _FLOATS)
    | _each("MmadMx", _FP8 | _FP4)
    | _each("load_matrix", _MATRICES | _FP8 | _FP4)
)
_CASTS_950 = _CASTS | {
    (source, result): modes
    for source, results, modes in [
        ("int4", "int16 bfloat16", _EXACT),
        ("int8", "int16 int32", _EXACT),
        ("uint8", "uint16 uint32", _EXACT),
        ("float8_e4m3fn", "float32", _EXACT),
        ("float8_e5m2", "float32", _EXACT),
        ("int16", "int4 uint8 int32 uint32", _EXACT),
        ("int16", "float16", _ROUNDED),
        ("uint16", "uint8 uint32", _EXACT),
        ("float16", "int4 int8 uint8 bfloat16", _ROUNDED),
        ("bfloat16", "float16", _ROUNDED),
        ("int32", "uint8 uint16", _EXACT),
        ("int32", "float32", _ROUNDED),
        ("uint32", "uint8 int16 uint16", _EXACT),
        ("float32", "float8_e4m3fn float8_e5m2", _names("RINT")),
    ]
    for result in results.split()
}
_COPIES_950 = {path: pipe for path, pipe in _COPIES.items() if path != ("l1", "global")} | {("ub", "l1"): "MTE3"}
_FIXPIPE_950 = (
    _FIXPIPE | _upto(_U16, "srcNdStride") | _upto(_U32, "dstNdStride") | _upto(2, "dualDstCtl") | _upto(1, "subBlockId")
)
_LOAD_MATRIX = (
    _upto(_U16, "mStartPosition kStartPosition srcStride dstStride") | _upto(_U8, "mStep kStep") | _upto(0, "sid")
)
_CROSS_950 = _upto(26, "flagId") | _upto(4, "modeId")

_950 = replace(
    _A2,
    name="dav-3510",
    number=3510,
    memories={
        **_A2.memories,
        "ub": MemorySpec("UB", 248 * 1024, 32),
        "l1": MemorySpec("L1", 512 * 1024, 32),
        "l0c": MemorySpec("L0C", 256 * 1024, 64),
        "bt": MemorySpec("BT", 4096, 64),
        "l0a_mx": MemorySpec("L0A_MX", 4096, 32),
        "l0b_mx": MemorySpec("L0B_MX", 4096, 32),
    },
    cores={
        **_A2.cores,
        "cube": CoreSpec(
            _A2.cores["cube"].memories,
            ("MTE2", "MTE1", "M", "FIX"),
            frozenset(event for event in _A2.cores["cube"].events if "MTE3" not in event),
        ),
    },
    paths=_PATHS
    | {
        "copy_count": _COPIES_950,
        "copy_blocks": _COPIES_950,
        "copy_count_to_ub": {("l1", "ub"): "MTE1"},
        "copy_blocks_to_ub": {("l1", "ub"): "MTE1"},
        "fill": {("", "l1"): "MTE2"},
        "load_2d": _LOADS,
        "load_matrix": _LOADS,
        "load_scaled": _LOADS,
        "copy_dn2nz": _PATHS["copy_nd2nz"],
        "load_3d": {},
        "load_transposed": {("l1", "l0b"): "MTE1"},
        "fixpipe_rows_3510": {("l0c", "global"): "FIX", ("l0c", "ub"): "FIX"},
        "fixpipe_nz_3510": {("l0c", "global"): "FIX", ("l0c", "l1"): "FIX", ("l0c", "ub"): "FIX"},
    },
    limits=_LIMITS
    | {
        "cross_set": _CROSS_950,
        "cross_wait": _CROSS_950,
        "lock": _upto(27, "id"),
        "unlock": _upto(27, "id"),
        "copy_count_to_ub": _LIMITS["copy_count"],
        "copy_blocks_to_ub": _LIMITS["copy_blocks"],
        "copy_pad_in": {**_LIMITS["copy_pad_in"], "srcStride": (1 - 2**21, 2**40 - 1), "dstStride": (0, _U16)},
        "copy_pad_out": _PAD | _upto(_U16, "srcStride") | _upto(2**40 - 1, "dstStride"),
        # The manual and the vendor's headers disagree on what these two mean here.
        "load_2d": _LOAD | _upto(0, "startIndex dstGap"),
        "load_matrix": _LOAD_MATRIX,
        "load_scaled": _LOAD_MATRIX
        | _upto(_U16, "xStartPosition yStartPosition srcMxStride dstMxStride")
        | _upto(_U8, "xStep yStep"),
        "copy_dn2nz": _upto(4095, "dnNum")
        | _upto(16384, "nValue dstNzMatrixStride")
        | _upto(2**21 - 1, "dValue")
        | _upto(2**40 - 1, "srcDnMatrixStride")
        | _upto(2**40 - 1, "srcDValue", 1)
        | _upto(16384, "dstNzC0Stride dstNzNStride", 1),
        "mmad": _upto(4095, "m n k") | _upto(0, "kDirectionAlign"),
        "fixpipe_rows_3510": _FIXPIPE_950,
        "fixpipe_nz_3510": _FIXPIPE_950,
        "indices": _LANES,
        "scatter": _LANES | _upto(_U8, "srcRepStride") | _upto(_U32, "dstBaseAddr"),
    },
    types=_TYPES_950,
    casts=_CASTS_950,
    accumulators={**_A2.accumulators, **dict.fromkeys(_FP8, "float32")},
    conversions={
        **_A2.conversions,
        "QF322FP8_PRE": frozenset({("float32", "float8_e4m3fn")}),
        "QS322BF16_PRE": frozenset({("int32", "bfloat16")}),
        "QF322F16_PRE": frozenset({("float32", "float16")}),
        "QF322BF16_PRE": frozenset({("float32", "bfloat16")}),
        "QF322F32_PRE": frozenset({("float32", "float32")}),
    },
    queue_depths={},
    left_in_nz=True,
    bias_types=_A2.bias_types | {("bfloat16", "float32")},
    shifts_sums=False,
    bias_unit=BLOCK,
    ordered_pipes=_names("V"),
    waits_on_pipes=True,
    vectors_in_registers=True,
    most_dynamic_ub=248 * 1024,
)

_ARCHES = {arch.name: arch for arch in (_A2, _950)}


def find_arch(name: str) -> Arch:
    if name not in _ARCHES:
        raise SimulationError(f"the Ascend model has no chip {name!r}; it has {', '.join(_ARCHES)}")
    return _ARCHES[name]
