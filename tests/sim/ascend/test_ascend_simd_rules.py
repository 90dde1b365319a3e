"""SIMD vector functions on dav-3510: a faulty one for each rule, beside the nearest one that is legal."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies
from tests.sim.ascend.simd_harness import Functions
from tilemlir.sim.errors import SimulationError

SIMD = Functions("""#include "simt_api/asc_simt.h"
__simd_vf__ inline void twice(__ubuf__ float* tile) {
    RegTensor<float> x; MaskReg all = CreateMask<float>();
    LoadAlign(x, tile); Add(x, x, x, all); StoreAlign(tile, x, all);
}
__simt_vf__ inline void add_index(__ubuf__ float* tile) { tile[threadIdx.x] += threadIdx.x; }
__aicore__ inline void plain() {}
""")
X = np.arange(2048, dtype=np.float32)
KEEP = "StoreAlign(out, x, all);"
INDICES = "RegTensor<int32_t> i; auto& index = (RegTensor<uint32_t>&)i;"
STREAMS = "UnalignRegForLoad from; UnalignRegForStore to; LoadAlign(x, p);"

# Each is wrong without the barrier that it names, and with only the other two.
HAZARDS = [
    ("LoadAlign(y, p); StoreAlign(spare, y, all); {} LoadAlign(x, spare);" + KEEP, "STORE, LOAD"),
    ("LoadAlign(x, p); StoreAlign(spare, x, all); Neg(x, x, all); {} LoadAlign(x, spare);" + KEEP, "STORE, LOAD"),
    ("LoadAlign(x, p); Duplicate(y, 1); {} StoreAlign(p, y, all);" + KEEP, "LOAD, STORE"),
    ("LoadAlign(x, p); LoadAlign(y, p);" + KEEP + "{} Neg(y, y, all); StoreAlign(p, y, all);", "LOAD, STORE"),
    ("Duplicate(y, 1); StoreAlign(out, y, all); {} LoadAlign(x, p);" + KEEP, "STORE, STORE"),
]
BARRIERS = ["STORE, LOAD", "LOAD, STORE", "STORE, STORE"]


def with_barriers(body, barriers):
    return SIMD.function(body.format("".join(f"BAR({barrier});" for barrier in barriers)))


@pytest.mark.parametrize(
    ("run", "needed"),
    [(with_barriers(body, [] if i else BARRIERS[1:]), needed) for i, (body, needed) in enumerate(HAZARDS)]
    + [(with_barriers(HAZARDS[2][0], BARRIERS[::2]), BARRIERS[1])]
    + [(with_barriers(HAZARDS[4][0], BARRIERS[1:2]), BARRIERS[2])],
)
def test_a_missing_barrier_is_named(run, needed):
    first, second = needed.split(", ")
    with pytest.raises(SimulationError, match=rf"missing LocalMemBar<VEC_{first}, VEC_{second}> on tile [acd] "):
        run(X)


@pytest.mark.parametrize(
    "run",
    [with_barriers(body, [barrier]) for body, needed in HAZARDS for barrier in (needed, "ALL, ALL")]
    + [
        SIMD.function(body + KEEP)
        for body in [
            # As many address registers as there are, twice over.
            """for (uint16_t i = 0; i < 2; ++i) { AddrReg at[8];
                for (auto& one : at) one = CreateAddrReg<T>(0, 8);
                for (auto one : at) LoadAlign(x, p, one); }""",
            # One register, which still holds what was stored.
            "LoadAlign(x, p); StoreAlign(spare, x, all); LoadAlign(x, spare);" + KEEP,
            # Each store follows the last through a barrier, a load and its data.
            """Duplicate(y, 0); StoreAlign(q, y, all);
            for (uint16_t i = 0; i < 2; ++i) {
                BAR(STORE, LOAD); LoadAlign(y, q); LoadAlign(x, p); Max(x, x, y, all); StoreAlign(q, x, all); }""",
            # The second store depends on a load that the first one has used too.
            "LoadAlign(x, p); StoreAlign(q, x, all); Neg(y, x, all); StoreAlign(p, y, all);",
            # The load of p precedes a store that a barrier has seen complete.
            "LoadAlign(x, p); StoreAlign(q, x, all); BAR(STORE, STORE); Duplicate(y, 0); StoreAlign(p, y, all);",
            # Lanes that a hazard, the tensor's end or unwritten memory spoils, and that are dropped.
            """LoadAlign(x, p); LoadAlign(y, p + 64); Neg(y, y, all); m = first<T>(8); LoadAlign(z, p + 56);
            StoreAlign(p + 64, y, all); StoreAlign(q, z, m); LoadAlign(z, p + 56); StoreAlign(q + 8, z, m);
            LoadAlign(z, p + 2040); Exp(z, z, all); StoreAlign(q + 16, z, m);
            LoadAlign(z, spare); Select(x, x, z, all); StoreAlign(spare + 64, z, all);""",
        ]
    ],
)
def test_ordered_or_harmless_accesses_pass(run):
    np.testing.assert_array_equal(run(X)[:64], X[:64])


def test_a_report_names_both_accesses_and_the_use(
    run=SIMD.function("LoadAlign(x, p);\nDuplicate(y, 1); StoreAlign(p + 8, y, all);\n" + KEEP),
):
    lines = [
        r"kernel: missing LocalMemBar<VEC_LOAD, VEC_STORE> on tile a \(UB, byte 32\): a store may overtake a load",
        r"StoreAlign at line \d+: Duplicate",
        r"LoadAlign at line \d+: LoadAlign\(x, p\);",
        r"used by StoreAlign at line \d+: StoreAlign\(out",
        r"vector core 0, asc_vf_call at line \d+: asc_vf_call<",
    ]
    with pytest.raises(SimulationError, match=".*\n  ".join(lines)):
        run()


FAULTS = [
    ("LoadAlign(x, p + 2040); Abs(x, x, all);" + KEEP, r"a load runs outside its tensor, at tile b \(UB, byte 8192\)"),
    ("LoadAlign(x, q - 8);" + KEEP, r"a load runs outside its tensor, at tile a \(UB, byte 8160\)"),
    ("LoadAlign(x, p - 8);", "reads bytes -32 to 223 of UB"),
    ("LoadAlign(x, p); StoreAlign(out + 2040, x, all);", "tile c .* of 8192 bytes, but .* bytes 8160 to 8415"),
    ("LoadAlign(x, p + 4);", r"misaligned access: tile a \(UB, byte 16\) must be at a multiple of 32"),
    ("Duplicate(x, 0); StoreAlign<T, StoreDist::DIST_PACK_B32>(out + 4, x, all);", "misaligned access: tile c"),
    ("LoadAlign<T, UPDATE>(x, p, 4);", "stride or offset of 16 bytes must be a multiple of 32"),
    ("LoadAlign(x, p, CreateAddrReg<T>(1, 2));", "stride or offset of 8 bytes"),
    ("AddrReg offset; LoadAlign(x, p, offset);", "does not come from CreateAddrReg"),
    ("LoadAlign<T, BLOCKS>(x, p, 65536, all);", "dataBlockStride is 65536"),
    ("LoadAlign(x, p); StoreAlign<T, BLOCKS>(out, x, 0, all);", "writes tile c .* twice"),
    ("LoadAlign(x, spare); Exp(x, x, all);" + KEEP, "(?s)junk reaches z.*unwritten memory in tile d .* by LoadAlign"),
    (KEEP, "(?s)junk reaches z.*a register that nothing has written"),
    ("Duplicate(x, 0); StoreAlign(out, x, m);", "(?s)junk reaches z.*a register that nothing has written"),
    ("m = first<T>(63); Duplicate<T, MERGING>(x, 0, m); ReduceSum(x, x, all);" + KEEP, "junk reaches z"),
    ("LoadAlign(x, spare); Compare(m, x, x, all); Duplicate(x, 0, m);" + KEEP, "(?s)junk reaches z.*tile d"),
    (f"{INDICES} Arange(i, 0); Div(i, i, i, all); Gather(x, p, index, all);", "(?s)junk reaches the indices.*by zero"),
    (f"{INDICES} Arange(i, 0); Gather(x, p, index, m);", "junk reaches a mask that chooses addresses"),
    (f"{INDICES} Arange(i, 2000); Gather(x, p, index, all);", "index 2048 leads outside the tensor of 8192 bytes"),
    (f"{INDICES} Arange(i, 0); GatherB(x, p, index, all);", "index 1 must be a multiple of 32"),
    (f"{INDICES} Duplicate(i, 3); LoadAlign(x, p); Scatter(out, x, index, all);", "writes tile c .* twice"),
    (f"{INDICES} ShiftLefts(i, i, int16_t(-1), all);", "the count is -1"),
    (f"{STREAMS} LoadUnAlign(x, from, p + 1);", "LoadUnAlignPre must come first"),
    (f"{STREAMS} LoadUnAlignPre(from, p + 1); LoadUnAlign(x, from, p + 9);", "not prepared for tile a"),
    (f"{STREAMS} StoreUnAlign(out, x, to, 3);", "no StoreUnAlignPost follows"),
    (f"{STREAMS} StoreUnAlign(out, x, to, 3); ++out; StoreUnAlignPost(out, to, 0);", "before address 16396, but"),
    (f"{STREAMS} Store(out, x, 65);", "stores 260 bytes, but a register has 256"),
    (
        """UnalignRegForLoad from[4]; for (auto& one : from) LoadUnAlignPre(one, p);
        Load(x, q); for (auto& one : from) LoadUnAlign(x, one, p);""",
        "more than 4 registers for unaligned access",
    ),
    (
        "AddrReg at[9]; for (auto& one : at) one = CreateAddrReg<T>(0, 8); for (auto one : at) LoadAlign(x, p, one);",
        "more than 8 address registers",
    ),
    ("Interleave(x, x, y, z);", "must be different registers"),
    ("PipeBarrier<PIPE_V>();", "a SIMD function cannot use PipeBarrier"),
    ("twice(nullptr);", "runs only through asc_vf_call"),
    ("*out = 1;", "only the Reg calls can follow a pointer"),
]
KERNEL_FAULTS = [
    ("twice(UB(float, a));", "runs only through asc_vf_call"),
    ("CreateMask<float>();", "a Reg call belongs in a __simd_vf__ function"),
    ("asc_vf_call<plain>();", "takes a __simd_vf__ function"),
    ("asc_vf_call<twice>((__ubuf__ float*)x);", "does not point into UB"),
    ("asc_vf_call<twice>(UB(float, at<float>(TPosition::VECCALC, 250000 - 16)));", "beyond the 253952 usable"),
    ("SetCtrlSpr<53, 53>(1);", "the model can only set 48"),
    ("SetCtrlSpr<60, 60>(0); Cast(ub<half>(1), a, RoundMode::CAST_RINT, 64);", "while bit 60 of CTRL is clear"),
]
COPY = "LoadAlign(x, p);" + KEEP


@pytest.mark.parametrize(
    ("run", "report"),
    [(SIMD.function(body), report) for body, report in FAULTS]
    + [(SIMD.add(body), report) for body, report in KERNEL_FAULTS]
    + [
        (SIMD.function(COPY, before=""), "(?s)RAW race on tile a.*read by pipe V .* LoadAlign"),
        (SIMD.function(COPY, after=""), "(?s)RAW race on tile c.*write by pipe V .* StoreAlign"),
        (SIMD.function("LoadAlign(x, spare);", after="DataCopy(d, gy, 8);"), "WAR race on tile d"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fault(run, report):
    with pytest.raises(SimulationError, match=report):
        run()


def test_a_function_waits_in_the_queue_with_its_arguments(
    run=SIMD.add("""WAIT(MTE2_V, 0);
        for (int i = 0; i < 2; ++i) asc_vf_call<twice>(UB(float, a[64 * i]));
        asc_vf_call<add_index>(dim3(128), UB(float, a)); asc_vf_call<twice>((__ubuf__ float*)256);
        DataCopy(a, gx, 128); SET(MTE2_V, 0); SYNC(V_MTE3); DataCopy(gy, a, 128);"""),
):
    y = np.zeros(128, np.float32)
    run(X, y, ub=8192)
    np.testing.assert_array_equal(y, np.r_[3 * X[:64], 6 * X[64:128]])


def test_types_and_modes_outside_the_manual_do_not_compile():
    functions = Functions(
        "constexpr CastTrait bare = {RegLayout::ZERO, SatMode::UNKNOWN, ZEROING, RoundMode::UNKNOWN};"
    )
    run = functions.function(
        """RegTensor<bfloat16_t> b; RegTensor<half> h;
        Exp(b, b, all); Sub<T, MERGING>(x, x, x, all); Cast<half, T, bare>(h, x, all); LoadAlign(h, p);"""
    )
    with pytest.raises(SimulationError) as error:
        run()
    for report in "Exp does not take this type", "must be ZEROING", "needs SAT or NO_SAT", "take this RoundMode":
        assert report in str(error.value)
    assert "must be that of the register" in str(error.value)


LOOP = "for (uint16_t i = 0; i < (2); ++i) "


@pytest.mark.parametrize(
    ("function", "arch", "report"),
    [
        ("f() { while (true) {} }", "dav-3510", "line 1: .* but not `while`"),
        (f"f() {{ {LOOP * 4} {{}} {LOOP * 4}\n{{ {LOOP}; }} }}", "dav-3510", "line 2: .* at most 4 loops"),
        ("f(__ubuf__ float* a, __gm__ float* b) {}", "dav-3510", "must be __ubuf__"),
        ("f() { g<1>(); } template <int> __aicore__ inline void g() {}", "dav-3510", "calls g, which is not __simd"),
        ("f() {}", "dav-2201", "dav-2201 has no SIMD functions"),
    ],
)
def test_forms_that_are_refused_before_the_build(function, arch, report):
    with pytest.raises(SimulationError, match=report):
        Bodies("__vector__", arch=arch, top=f"__simd_vf__ inline void {function}\n").add("")()
