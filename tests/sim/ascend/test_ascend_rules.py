"""A faulty kernel for each rule, and the report that it gets."""

# Bodies are added in default arguments, so that all are known before the one build.
# ruff: noqa: B008

import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies
from tilemlir.sim.errors import SimulationError

VECTOR = Bodies("__vector__")
BARE = Bodies("__vector__", before="", after="")
MIXED = Bodies("__mix__(1, 2)")
CUBE = Bodies(
    "__cube__",
    before="""InitSocState();
    auto gh = gm<half>(x); auto l1 = at<half>(TPosition::A1, 0); auto acc = at<float>(TPosition::CO1, 0);
    auto l0a = at<half>(TPosition::A2, 0), l0b = at<half>(TPosition::B2, 0);
    MmadParams mmad(16, 16, 16, 0, false, true); FixpipeParamsV220 fix(16, 16, 16, 16, false);
    Fill(l0a, InitConstValueParams<half>(1, 1, 0, 1)); Fill(l0b, InitConstValueParams<half>(1, 1, 0, 1)); DRAIN;""",
)
ONES = "Duplicate(a, 1.0f, 2048); DRAIN;"
CLEAN = "DataCacheCleanAndInvalid<float, CacheLine::ENTIRE_DATA_CACHE>(gx);"
MERGE = """uint16_t lengths[4] = {4, 4}; MrgSort4Info info(lengths, false, 3, 1);
    MrgSortSrcList<float> lists(b, b[8], {}, {});"""
SCALED = """Mmad(acc, l0a, l0b, mmad); DRAIN; auto scales = at<uint64_t>(TPosition::C1, 0);
    fix.quantPre = VQF322B8_PRE; {} Fixpipe(gm<uint8_t>(x), acc, scales, fix);"""
MMAD = "Mmad(acc, l0a, l0b, mmad);"

VECTOR_RULES = [
    # Flags and barriers.
    ("SET(V_MTE2, 6);", "eventID is 6, outside its range of 0 to 5"),
    ("SET(M_FIX, 0);", "a vector core has no event M_FIX"),
    ("SET(V_MTE2, 1); SET(V_MTE2, 1);", "flag V_MTE2 1 is set twice"),
    (
        "for (int i = 0; i < 2; ++i) { SET(MTE2_V, 0); Duplicate(a[8 * i], 1.0f, 8); WAIT(MTE2_V, 0); }",
        "can be set twice",
    ),
    ("SET(V_MTE2, 1);", "flag V_MTE2 1 is left set"),
    ("WAIT(MTE2_V, 3); Abs(b, b, 8);", "deadlock.*pipe V of vector core 0 waits for flag MTE2_V 3, to use tile b"),
    ("WAIT(V_S, 0); SET(V_S, 0);", "deadlock.*vector core 0 waits for flag V_S 0"),
    ("PipeBarrier<PIPE_S>();", "PIPE_S is not allowed"),
    ("CrossCoreSetFlag<0, PIPE_V>(0);", "need a __mix__ kernel"),
    # Races.
    ("DataCopy(a, gx, 8); DataCopy(a, gy, 8);", "WAW race on tile a"),
    ("Abs(b, a, 8); Duplicate(a, 0.0f, 8);", "WAR race on tile a"),
    ("Duplicate(a, 0.0f, 8); SET(V_MTE3, 0); Abs(b, a, 8); WAIT(V_MTE3, 0);", "RAW race on tile a"),
    ("SYNC(MTE2_V); DataCopy(a, gx, 8); Abs(b, a, 8);", "RAW race on tile a"),
    ("Duplicate(a, 0.0f, 8); a.GetValue(0);", "RAW race on tile a.*read by pipe S"),
    ("a.SetValue(0, 1); Abs(b, a, 1);", "RAW race on tile a.*write by pipe S"),
    (f"{ONES} DataCopy(gx, a, 8); DataCopy(b, gx, 8);", "RAW race on x"),
    # Junk.
    ("a.GetValue(3);", r"read of unwritten memory in tile a \(UB, byte 12\)"),
    ("Abs(b, a, 8); DRAIN; b.GetValue(0);", "junk reaches the scalar unit from tile b.*unwritten memory in tile a"),
    ("DataCopyPad(a, gx, {1, 20, 0, 0, 0}, {}); DRAIN; DataCopy(gy, a, 8);", r"byte 20\).*the padding of DataCopyPad"),
    ("Duplicate(a, 1.0f, 7); DRAIN; WholeReduceSum(b, a, 8, 1, 1, 1, 8); DRAIN; b.GetValue(0);", "junk reaches"),
    (f"{ONES} Select(b, ub<uint8_t>(2), a, a, SELMODE::VSEL_TENSOR_TENSOR_MODE, 8); DRAIN; b.GetValue(0);", "junk"),
    ("Gather(b, a, ub<uint32_t>(2), 0, 8);", "junk is used as an offset"),
    # Bounds and alignment.
    ("DataCopy(a, gx[2044], 8);", "out-of-range read of 32 bytes at x"),
    ("gx.GetValue(-1);", "out-of-range read of 4 bytes at x"),
    ("DataCopy(a, gm<float>(nullptr), 8);", "null pointer"),
    ("DataCopy(a, GlobalTensor<float>(), 8);", "never given an address"),
    ("gx.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(x), 4); DataCopy(a, gx, 8);", "a tensor of 16 bytes"),
    ("Duplicate(a, 0.0f, 2049);", "tile a.*a tensor of 8192 bytes, but the call touches its bytes 0 to 8195"),
    ("a.SetValue(2048, 0);", "a tensor of 8192 bytes"),
    ("Duplicate(ub<float>(22), 0.0f, 8);", "beyond the 188160 usable bytes of UB"),
    ("Duplicate(LocalTensor<float>(TPosition::VECIN, 0, 5), 0.0f, 5);", "whole blocks of 32 bytes"),
    ("Duplicate(a[4], 0.0f, 8);", "misaligned operand.*tile a.*multiple of 32"),
    ("DataCopy(a, gm<float>(x + 2), 8);", "misaligned operand.*multiple of 4"),
    ("DataCopy(at<float>(TPosition::A1, 0), gx, 8);", "a vector core has no L1"),
    # Parameters.
    ("DataCopy(a, gx, 12);", "48 bytes, which is no multiple of 32"),
    ("DataCopy(a, gx, DataCopyParams(4096, 1, 0, 0));", "blockCount is 4096"),
    ("int gap = 65536; DataCopy(a, gx, DataCopyParams(1, 1, gap, 0));", "srcStride is 65536"),
    ("DataCopyExtParams p; p.srcStride = which - 1000; DataCopyPad(a, gx, p, {});", "srcStride is -"),
    ("DataCopyPad(a, gx, {1, 6, 0, 0, 0}, {});", "no whole number of float32"),
    ("DataCopyPad(a, gx, {1, 4, 0, 0, 0}, {true, 0, 9, 0});", "36 on the right"),
    ("DataCopy(a, gx, Nd2NzParams(1, 1, 8, 0, 8, 1, 1, 0));", "no path from GM to UB"),
    ("int repeats = 256; Abs(b, a, 64, repeats, {});", "repeatTime is 256"),
    ("Abs(b, a, 65, 1, {});", "mask is 65.*at most 64 lanes"),
    ("BinaryRepeatParams p; p.src1RepStride = 200 + 56 * (which > 0); Add(c, a, b, 64, 1, p);", "src1RepStride is 256"),
    ("Abs(b, a, 64, 1, {0, 1, 8, 8});", "dstBlkStride is 0"),
    ("Abs(b, a, -1);", "count is -1"),
    ("ShiftLeft(ub<int16_t>(1), ub<int16_t>(0), int16_t(17), 8);", "the shift is 17"),
    ("Compare(ub<uint8_t>(2), a, b, CMPMODE::LT, 100);", "whole repeats of 64"),
    ("Select(c, ub<uint8_t>(3), a, b, SELMODE::VSEL_TENSOR_SCALAR_MODE, 8);", "goes with a scalar"),
    # Types.
    ("auto h = ub<bfloat16_t>(0); Add(h, h, h, 16);", "type bfloat16, but must be one of float16, float32, int16"),
    ("auto i = ub<int32_t>(0); Div(i, i, i, 8);", "type int32"),
    ("auto i = ub<int32_t>(0); And(i, i, i, 8);", "type int32"),
    ("auto i = ub<int32_t>(0); Compare(ub<uint8_t>(2), i, i, CMPMODE::LT, 64);", "EQ only"),
    ("Cast(ub<bfloat16_t>(1), ub<half>(0), RoundMode::CAST_RINT, 8);", "no Cast from float16 to bfloat16"),
    ("Cast(ub<bfloat16_t>(1), a, RoundMode::CAST_NONE, 8);", "not CAST_NONE"),
    ("Cast(ub<half>(1), ub<int32_t>(0), RoundMode::CAST_NONE, 8);", "needs SetDeqScale"),
    ("Cast<float, half, RoundMode::CAST_RINT>(1.0f);", "the scalar unit has no cast"),
    # Overlap.
    ("Abs(a, a[8], 64);", "coincide exactly"),
    ("Abs(a[64], a, 128);", "reads what an earlier repeat wrote"),
    ("Cast(a, ub<half>(0), RoundMode::CAST_NONE, 64);", "coincide exactly"),
    ("Add(a, a, b, 64, 2, {1, 1, 1, 0, 0, 8});", "reads what an earlier repeat wrote"),
    ("Sort32(b[8], a, ub<uint32_t>(2), 1);", "dst.* must start at a multiple of 256"),
    ("Sort32(a, a, ub<uint32_t>(2), 1);", "Sort32 does not work in place"),
    (f"{ONES} Sort32(b, a, ub<uint32_t>(0), 1); {MERGE} MrgSort(c, lists, info);", "RAW race on tile b"),
    ("Duplicate(a, 1.0f, 31); DRAIN; Sort32(b, a, ub<uint32_t>(0), 1); DRAIN; b.GetValue(0);", "junk reaches"),
    (f"{MERGE} Duplicate(b, 1.0f, 64); DRAIN; b.SetValue(2, 2); DRAIN; MrgSort(c, lists, info);", "src1.* not sorted"),
    (f"{MERGE} info.repeatTimes = 2; MrgSort(c, lists, info);", "needs four lists of one length"),
    (f"{MERGE} info.validBit = 1; MrgSort(c, lists, info);", "validBit is 1"),
    (f"{MERGE} MrgSort(b, lists, info);", "MrgSort does not work in place"),
    ("uint16_t n; GetMrgSortResult(n, n, n, n);", "must follow a MrgSort with ifExhaustedSuspension"),
    ("uint64_t n; GatherMask(b, a, 8, false, 0, {1, 1, 8, 0}, n);", "src1Pattern is 8"),
    ("uint64_t n; GatherMask(a[8], a, 1, false, 0, {1, 1, 8, 0}, n);", "GatherMask does not work in place"),
    ("uint64_t n; GatherMask(b, a, ub<uint32_t>(2), false, 0, {1, 1, 8, 0}, n);", "junk is used as a pattern"),
    (f"{ONES} uint64_t n; GatherMask(b, a, 1, false, 0, {{1, 1, 8, 0}}, n); b.GetValue(0);", "RAW race on tile b"),
    ("auto i = ub<uint32_t>(0); Duplicate(i, 4u, 8); DRAIN; Gatherb(i[64], i, i, 1, {});", "multiples of 32"),
    ("Cast(ub<int4b_t>(1), ub<half>(0), RoundMode::CAST_RINT, 7);", "must take both or neither"),
    ("WholeReduceSum(a[64], a, 64, 2, 1, 1, 8);", "reads what an earlier repeat wrote"),
    ("Brcb(a, a, 1, {1, 8});", "does not work in place"),
    ("DataCopy(a[8], a, 16);", "overlap in part"),
    # Modes.
    ("SetAtomicAdd<float>();", "atomic mode is left on"),
    ("SetAtomicAdd<uint32_t>();", "not uint32"),
    (f"{ONES} SetAtomicAdd<half>(); DataCopy(gx, a, 8);", "is for float16, not float32"),
    ("SetMaskCount();", "counter mask mode is left on"),
    ("Trap();", "called Trap"),
    # The scalar cache.
    ("gx.SetValue(0, 1);", "missing DataCacheCleanAndInvalid on x.*at the end of the kernel"),
    (f"gx.SetValue(0, 1); DRAIN; DataCopy(a, gx, 8); DRAIN; {CLEAN}", "still dirty"),
    (f"{ONES} gx.SetValue(0, 1); DataCopy(gx[8], a, 8); DRAIN; {CLEAN}", "still dirty"),
    (f"{ONES} gx.GetValue(0); DataCopy(gx[8], a, 8); DRAIN; gx.GetValue(8);", "missing DataCacheCleanAndInvalid on x"),
    (f"gx.SetValue(0, 1); DRAIN; {CLEAN} DataCopy(a, gx, 8);", "RAW race on x.*write-back"),
]
TWO_BLOCK_RULES = [
    (f"{ONES} DataCopy(gx, a, 8);", "WAW race on x.*vector core 0.*vector core 1"),
    (f"{ONES} if (GetBlockIdx()) SetAtomicAdd<float>(); DataCopy(gx, a, 8); SetAtomicNone();", "race on x.*atomic"),
    (f"gx.SetValue(GetBlockIdx(), 1); {CLEAN}", "race on x.*whole 64-byte cache line"),
]
BARE_RULES = [
    ("Duplicate(a, 0.0f, 8); DRAIN;", r"InitSocState\(\) must come first"),
    ("InitSocState(); Duplicate(a, 0.0f, 8);", "work on tile a in flight"),
    ("WAIT(V_MTE3, 0);", "deadlock.*pipe MTE3"),
]
CUBE_RULES = [
    ("SET(S_MTE2, 0);", "a cube core has no event S_MTE2"),
    ("Abs(a, a, 8);", "a cube core has no UB"),
    ("l1.GetValue(0);", "reaches only UB and GM, not L1"),
    ("DataCopy(l0a, l1, 256);", "no path from L1 to L0A"),
    ("DataCopyPad(l1, gh, {1, 32, 0, 0, 0}, {});", "no path from GM to L1"),
    ("Fill(acc, InitConstValueParams<float>(1, 1, 0, 0));", "no path to L0C"),
    ("Fill(l1, InitConstValueParams<half>(1, 1, 0, 0)); DataCopy(l1, gh, 16);", "WAW race on L1"),
    ("DataCopy(at<half>(TPosition::A1, 512 * 1024), gh, 16);", "beyond the 524288 usable bytes of L1"),
    ("Nd2NzParams p(1, 1, 16, 0, 16, 1, 1, 0); p.srcDValue += 65520; DataCopy(l1, gh, p);", "srcDValue is 65536"),
    ("DataCopy(l1, gh, Nd2NzParams(1, 16, 32, 0, 32, 8, 1, 0));", "overlap each other"),
    ("LoadData(l0a[16], l1, {0, 1, 1, 0, 0, false, 0});", "multiple of 512"),
    ("LoadData(l0a.ReinterpretCast<float>(), l1.ReinterpretCast<float>(), {0, 1, 1, 0, 0, true, 0});", "16-bit"),
    ("LoadData3DParamsV2<half> w; w.l1H = w.l1W = 8; w.channelSize = w.kExtension = 16; w.mExtension = 8;"
     "LoadData(l0a, l1, w);", "mExtension is 8, but must be a multiple of 16"),
    ("LoadData3DParamsV2<half> w; w.l1H = w.l1W = w.channelSize = w.kExtension = w.mExtension = 16; w.filterW = 3;"
     "LoadData(l0a, l1, w);", "not convolution windows"),
    (SCALED.format("DataCopy(l1, gh, 64);"), "RAW race on L1"),
    (SCALED.format("DataCopy(l1, gh, 32); DRAIN;"), "junk reaches x.*unwritten memory in L1"),
    (SCALED.format("Fill(l1, InitConstValueParams<half>(1, 4, 0, 1e-6f)); DRAIN;"), "must be finite and not subnormal"),
    (SCALED.format("fix.quantPre = QF322B8_PRE;"), "cbufWorkspace goes with the modes that begin with V"),
    ("Mmad(acc, l0b, l0a, mmad);", "fm is in L0B, but must be in L0A"),
    ("Mmad(acc.ReinterpretCast<half>(), l0a, l0b, mmad);", "dst has the type float16"),
    ("Mmad(acc[128], l0a, l0b, mmad);", "multiple of 1024"),
    (f"mmad.k = 4096; {MMAD}", "k is 4096"),
    (f"mmad.cmatrixInitVal = false; {MMAD} DRAIN; Fixpipe(gx, acc, fix);", "junk reaches x.*unwritten memory in L0C"),
    (f"mmad.m = 9; {MMAD} DRAIN; Fixpipe(gx, acc, fix);", "junk reaches x.*the padding of Mmad"),
    (f"mmad.cmatrixSource = true; {MMAD}", "needs cmatrixInitVal = false"),
    ("Fixpipe(gh, acc, fix);", "NoQuant, which does not take float32 to float16"),
    ("fix.dstStride = 8; Fixpipe(gx, acc, fix);", "overlap each other"),
    ("fix.nSize = 8; Fixpipe<float, float, CFG_NZ>(gx, acc, fix);", "multiple of 16"),
    ("Fixpipe<float, float, CFG_NZ>(l1.ReinterpretCast<float>(), acc, fix);", "cannot write float32 to L1"),
    ("WAIT(MTE1_M, 0); for (int i = 0; i < 40; ++i) PipeBarrier<PIPE_M>(); SET(MTE1_M, 0);", "room in the queue"),
    ("SetHF32Mode(HF32Mode::ENABLE);", "HF32 mode is left on"),
]  # fmt: skip
MIXED_RULES = [
    ("if ASCEND_IS_AIC { CrossCoreSetFlag<2, PIPE_FIX>(3); }", "cross-core flag 3 is left set"),
    (
        "if ASCEND_IS_AIC { CrossCoreWaitFlag(3); } else if (GetSubBlockIdx() == 0) CrossCoreSetFlag<2, PIPE_V>(3);",
        "deadlock.*cube core 0 waits for cross-core flag 3 from vector core 1",
    ),
    (
        "for (int i = 0; i < 16; ++i) if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(0); else CrossCoreWaitFlag(0);",
        "can overflow",
    ),
    (  # Here the waits do keep up, but only by the luck of the order.
        "for (int i = 0; i < 16; ++i) if ASCEND_IS_AIC { CrossCoreSetFlag<2, PIPE_FIX>(0); CrossCoreWaitFlag(1); }"
        "else { CrossCoreSetFlag<2, PIPE_V>(1); if (i == 14) for (int j = 0; j < 15; ++j) CrossCoreWaitFlag(0); }"
        "if ASCEND_IS_AIV { CrossCoreWaitFlag(0); }",
        "flag 0 of vector core 0 can overflow",
    ),
    ("CrossCoreSetFlag<2, PIPE_S>(0);", "PIPE_S is not allowed"),
    ("CrossCoreSetFlag<2, PIPE_MTE2>(16);", "flagId is 16"),
    ("if ASCEND_IS_AIC { DataCopy(at<float>(TPosition::A1, 504 * 1024), gx, 8); }", "beyond the 524032 usable bytes"),
    (
        f"if ASCEND_IS_AIV {{ {ONES} if (GetSubBlockIdx()) DataCopy(gx, a, 8);"
        "CrossCoreSetFlag<1, PIPE_V>(0); CrossCoreWaitFlag(0); if (!GetSubBlockIdx()) DataCopy(b, gx, 8); }",
        "race on x",
    ),
]


@pytest.mark.parametrize(
    ("run", "blocks", "report"),
    [
        pytest.param(bodies.add(body), blocks, report, id=report)
        for bodies, blocks, rules in [
            (VECTOR, 1, VECTOR_RULES),
            (VECTOR, 2, TWO_BLOCK_RULES),
            (BARE, 1, BARE_RULES),
            (CUBE, 1, CUBE_RULES),
            (MIXED, 1, MIXED_RULES),
        ]
        for body, report in rules
    ],
)
def test_rule(run, blocks, report):
    with pytest.raises(SimulationError, match=f"(?s){report}") as caught:
        run(blocks=blocks)
    assert " at line " in str(caught.value)


def test_bytes_between_rows_are_out_of_range(run=VECTOR.add("DataCopy(a, gx, 16);")):
    with pytest.raises(SimulationError, match="in rows of 32 that start 64 apart"):
        run(np.ones((4, 16), np.float32)[:, :8])
    with pytest.raises(SimulationError, match="x has 0 bytes"):
        run(np.ones((0, 16), np.float32))


@pytest.mark.parametrize("run", [VECTOR.add(f"{ONES} DataCopy(gx, a, 8);"), VECTOR.add("gx.SetValue(0, 1);")])
def test_a_read_only_array_is_not_written(run):
    x = np.zeros(8, np.float32)
    x.flags.writeable = False
    with pytest.raises(SimulationError, match="write to x, which is read-only"):
        run(x)
    assert not x.any()


def test_all_cores_meet_only_if_all_are_resident(
    run=MIXED.add(f"""if ASCEND_IS_AIV {{
        {ONES} DataCopy(gx[8 * GetBlockIdx()], a, 8);
        CrossCoreSetFlag<0, PIPE_MTE3>(0); CrossCoreWaitFlag(0);
        DataCopy(b, gx, 48); SYNC(MTE2_MTE3); DataCopy(gy[48 * GetBlockIdx()], b, 48); }}"""),
):
    x, y = np.zeros(48, np.float32), np.zeros((6, 48), np.float32)
    run(x, y, blocks=3, cores=3)
    assert y.all()
    with pytest.raises(SimulationError, match="more blocks than cores"):
        run(x, y, blocks=3, cores=2)


def test_sync_all_orders_every_core(
    run=MIXED.add(f"""if ASCEND_IS_AIV {{ {ONES} DataCopy(gx[8 * GetBlockIdx()], a, 8); }}
        SyncAll<false>();
        if ASCEND_IS_AIC {{ auto l1 = at<float>(TPosition::A1, 0);
            DataCopy(l1, gx, 32); SYNC(MTE2_MTE3); DataCopy(gy[32 * GetBlockIdx()], l1, 32); }}
        SyncAll<false>();
        if ASCEND_IS_AIV {{ DataCopy(b, gy, 64); SyncAll(); DataCopy(gy[16 * GetBlockIdx()], b, 16); }}"""),
):
    y = np.zeros(64, np.float32)
    run(np.zeros(32, np.float32), y, blocks=2)
    assert y.all()
