// The cube core: fills, loads into L0, Mmad and Fixpipe.
#pragma once

#include "copy.h"

enum QuantMode_t {
    NoQuant, F322F16, F322BF16, DEQF16, QF322B8_PRE, REQ8,
#if __NPU_ARCH__ == 3510
    QF322FP8_PRE, QS322BF16_PRE, QF322F16_PRE, QF322BF16_PRE, QF322F32_PRE,
#endif
    VDEQF16 = DEQF16 + 16, VQF322B8_PRE, VREQ8,  // The same, with a scale for each column.
#if __NPU_ARCH__ == 3510
    VQF322FP8_PRE, VQS322BF16_PRE, VQF322F16_PRE, VQF322BF16_PRE, VQF322F32_PRE,
#endif
};

namespace AscendC {

template <typename T> struct InitConstValueParams {
    using U16 = tilemlir_model::U16;
    U16 repeatTimes = 0, blockNum = 0, dstGap = 0;
    T initValue = 0;

    InitConstValueParams() {}
    InitConstValueParams(U16 repeats, U16 blocks, U16 gap, T value)
        : repeatTimes(repeats), blockNum(blocks), dstGap(gap), initValue(value) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(repeatTimes) TILEMLIR_FIELD(blockNum) TILEMLIR_FIELD(dstGap)
            ("initValue", tilemlir_model::value_of(initValue));
    }
};

struct LoadData2DParams {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    U16 startIndex = 0, dstGap = 0, srcStride = 0;
    bool ifTranspose = false;
    U8 repeatTimes = 0, sid = 0, addrMode = 0;

    LoadData2DParams() {}
    LoadData2DParams(U16 start, U8 repeats, U16 stride, U8 id, U16 gap, bool transpose, U8 mode)
        : startIndex(start), dstGap(gap), srcStride(stride), ifTranspose(transpose), repeatTimes(repeats), sid(id),
          addrMode(mode) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(startIndex) TILEMLIR_FIELD(repeatTimes) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(sid)
            TILEMLIR_FIELD(dstGap) TILEMLIR_FIELD(ifTranspose) TILEMLIR_FIELD(addrMode);
    }
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    U16 startIndex = 0;
    U8 repeatTimes = 0;
    U16 srcStride = 0, dstGap = 0, dstFracGap = 0;
    U8 addrMode = 0;

    LoadData2dTransposeParams() {}
    LoadData2dTransposeParams(U16 start, U8 repeats, U16 stride, U16 gap, U16 fractalGap, U8 mode = 0)
        : startIndex(start), repeatTimes(repeats), srcStride(stride), dstGap(gap), dstFracGap(fractalGap), addrMode(mode) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(startIndex) TILEMLIR_FIELD(repeatTimes) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstGap)
            TILEMLIR_FIELD(dstFracGap) TILEMLIR_FIELD(addrMode);
    }
};

template <typename T> struct LoadData3DParamsV2 {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    uint8_t padList[4] = {};
    U16 l1H = 0, l1W = 0, channelSize = 0, kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    U8 strideW = 1, strideH = 1, filterW = 1, filterH = 1, dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, enSmallK = false;
    T padValue = 0;
    bool filterSizeW = false, filterSizeH = false, fMatrixCtrl = false;

    LoadData3DParamsV2() {}
    LoadData3DParamsV2(const uint8_t pads[4], U16 height, U16 width, U16 channels, U16 k, U16 m, U16 kStart, U16 mStart,
                       U8 stepW, U8 stepH, U8 windowW, U8 windowH, U8 dilationW, U8 dilationH, bool transpose,
                       bool smallK, T pad, bool wideW = false, bool wideH = false, bool right = false)
        : padList{pads[0], pads[1], pads[2], pads[3]}, l1H(height), l1W(width), channelSize(channels), kExtension(k),
          mExtension(m), kStartPt(kStart), mStartPt(mStart), strideW(stepW), strideH(stepH), filterW(windowW),
          filterH(windowH), dilationFilterW(dilationW), dilationFilterH(dilationH), enTranspose(transpose),
          enSmallK(smallK), padValue(pad), filterSizeW(wideW), filterSizeH(wideH), fMatrixCtrl(right) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call("padList", padList[0] | padList[1] | padList[2] | padList[3]) TILEMLIR_FIELD(l1H) TILEMLIR_FIELD(l1W)
            TILEMLIR_FIELD(channelSize) TILEMLIR_FIELD(kExtension) TILEMLIR_FIELD(mExtension) TILEMLIR_FIELD(kStartPt)
            TILEMLIR_FIELD(mStartPt) TILEMLIR_FIELD(strideW) TILEMLIR_FIELD(strideH) TILEMLIR_FIELD(filterW)
            TILEMLIR_FIELD(filterH) TILEMLIR_FIELD(dilationFilterW) TILEMLIR_FIELD(dilationFilterH)
            TILEMLIR_FIELD(enTranspose) TILEMLIR_FIELD(enSmallK) TILEMLIR_FIELD(filterSizeW) TILEMLIR_FIELD(filterSizeH)
            TILEMLIR_FIELD(fMatrixCtrl);
    }
};

struct MmadParams {
    using U16 = tilemlir_model::U16;
    U16 m = 0, n = 0, k = 0;
    bool isBias = false;
    tilemlir_model::U8 unitFlag = 0;
    bool kDirectionAlign = false, cmatrixSource = false, cmatrixInitVal = true;
#if __NPU_ARCH__ == 3510
    bool disableGemv = false;
#endif

    MmadParams() {}
    MmadParams(U16 rows, U16 columns, U16 depth, tilemlir_model::U8 flag, bool fromBias, bool clear)
        : m(rows), n(columns), k(depth), unitFlag(flag), cmatrixSource(fromBias), cmatrixInitVal(clear) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
#if __NPU_ARCH__ == 3510
        call TILEMLIR_FIELD(disableGemv);
#endif
        return call TILEMLIR_FIELD(m) TILEMLIR_FIELD(n) TILEMLIR_FIELD(k) TILEMLIR_FIELD(isBias) TILEMLIR_FIELD(unitFlag)
            TILEMLIR_FIELD(kDirectionAlign) TILEMLIR_FIELD(cmatrixSource) TILEMLIR_FIELD(cmatrixInitVal);
    }
};

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR };
struct FixpipeConfig {
    CO2Layout format;
    bool isToUB;  // dav-2201 ignores it.
    constexpr FixpipeConfig(CO2Layout layout, bool toUB = false) : format(layout), isToUB(toUB && __NPU_ARCH__ == 3510) {}
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};

struct FixpipeParamsV220 {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    using U32 = tilemlir_model::U32;
    U16 nSize = 0, mSize = 0, srcStride = 0;
    U32 dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    U16 ndNum = 1, srcNdStride = 0, dstNdStride = 0;
    bool reluEn = false;
    U8 unitFlag = 0;
    bool isChannelSplit = false;

    FixpipeParamsV220() {}
    FixpipeParamsV220(U16 n, U16 m, U16 src, U32 dst, bool relu)
        : nSize(n), mSize(m), srcStride(src), dstStride(dst), reluEn(relu) {}
    FixpipeParamsV220(U16 n, U16 m, U16 src, U32 dst, bool relu, QuantMode_t quant, int64_t scale, U16 matrices,
                      U16 srcMatrix, U16 dstMatrix, U8 flag, bool split = false)
        : nSize(n), mSize(m), srcStride(src), dstStride(dst), quantPre(quant), deqScalar(scale), ndNum(matrices),
          srcNdStride(srcMatrix), dstNdStride(dstMatrix), reluEn(relu), unitFlag(flag), isChannelSplit(split) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(nSize) TILEMLIR_FIELD(mSize) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstStride)
            TILEMLIR_FIELD(quantPre) TILEMLIR_FIELD(deqScalar) TILEMLIR_FIELD(ndNum) TILEMLIR_FIELD(srcNdStride)
            TILEMLIR_FIELD(dstNdStride) TILEMLIR_FIELD(reluEn) TILEMLIR_FIELD(unitFlag) TILEMLIR_FIELD(isChannelSplit);
    }
};

#define TILEMLIR_FILL(Name)                                                                                          \
    template <typename T, typename U = T, std::enable_if_t<std::is_same_v<T, U>, bool> = true>                       \
    void Name(const LocalTensor<T>& dst, const InitConstValueParams<U>& params, TILEMLIR_LINE) {                     \
        TILEMLIR_CALL("fill", #Name) TILEMLIR_FIELD(dst)(params);                                                    \
    }
TILEMLIR_FILL(Fill)
TILEMLIR_FILL(InitConstValue)

#define TILEMLIR_LOAD(form, Name, Src, Params)                                                                       \
    template <typename T> void Name(const LocalTensor<T>& dst, const Src<T>& src, const Params& params, TILEMLIR_LINE) { \
        TILEMLIR_COPY(form, #Name)(params);                                                                          \
    }
TILEMLIR_LOAD("load_2d", LoadData, LocalTensor, LoadData2DParams)
TILEMLIR_LOAD("load_2d", LoadData, GlobalTensor, LoadData2DParams)
TILEMLIR_LOAD("load_3d", LoadData, LocalTensor, LoadData3DParamsV2<T>)
TILEMLIR_LOAD("load_transposed", LoadDataWithTranspose, LocalTensor, LoadData2dTransposeParams)

#define TILEMLIR_MMAD(Name)                                                                                          \
    template <typename T, typename U, typename S>                                                                    \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter,                     \
              const MmadParams& params, TILEMLIR_LINE) {                                                             \
        TILEMLIR_CALL("mmad", #Name) TILEMLIR_FIELD(dst) TILEMLIR_FIELD(fm) TILEMLIR_FIELD(filter)(params);          \
    }                                                                                                                \
    template <typename T, typename U, typename S, typename V>                                                        \
    void Name(const LocalTensor<T>& dst, const LocalTensor<U>& fm, const LocalTensor<S>& filter,                     \
              const LocalTensor<V>& bias, const MmadParams& params, TILEMLIR_LINE) {                                 \
        TILEMLIR_CALL("mmad", #Name) TILEMLIR_FIELD(dst) TILEMLIR_FIELD(fm) TILEMLIR_FIELD(filter)                   \
            TILEMLIR_FIELD(bias)(params);                                                                            \
    }
TILEMLIR_MMAD(Mmad)

#define TILEMLIR_FIXPIPE_FORM(Dst, suffix, scales, ...)                                                              \
    template <typename T, typename U, const FixpipeConfig& config = CFG_ROW_MAJOR>                                   \
    void Fixpipe(const Dst<T>& dst, const LocalTensor<U>& src, __VA_ARGS__, TILEMLIR_LINE) {                         \
        TILEMLIR_COPY(config.format == CO2Layout::NZ ? "fixpipe_nz" suffix : "fixpipe_rows" suffix, "Fixpipe")       \
            (params)("isToUB", config.isToUB) scales;                                                                \
    }
#define TILEMLIR_FIXPIPE(Dst, suffix, Params)                                                                        \
    TILEMLIR_FIXPIPE_FORM(Dst, suffix, , const Params& params)                                                       \
    TILEMLIR_FIXPIPE_FORM(Dst, suffix, TILEMLIR_FIELD(cbufWorkspace), const LocalTensor<uint64_t>& cbufWorkspace,    \
                          const Params& params)
TILEMLIR_FIXPIPE(GlobalTensor, "", FixpipeParamsV220)
TILEMLIR_FIXPIPE(LocalTensor, "", FixpipeParamsV220)

template <typename T, bool setRelu = false>
void SetFixPipeConfig(const LocalTensor<T>& dst, bool isUnitFlag = false, TILEMLIR_LINE) {
    TILEMLIR_CALL("clear_unit_flags", "SetFixPipeConfig") TILEMLIR_FIELD(dst) TILEMLIR_FIELD(isUnitFlag);
}

enum class HF32Mode { ENABLE, DISABLE };
enum class HF32TransMode { NEAREST_ZERO, NEAREST_EVEN };
inline void SetHF32Mode(bool on, TILEMLIR_LINE) { TILEMLIR_CALL("hf32", "SetHF32Mode") TILEMLIR_FIELD(on); }
inline void SetHF32Mode(HF32Mode mode, TILEMLIR_LINE) { SetHF32Mode(mode == HF32Mode::ENABLE, line); }
inline void SetHF32TransMode(HF32TransMode mode, TILEMLIR_LINE) {
    TILEMLIR_CALL("hf32_rounding", "SetHF32TransMode")("even", mode == HF32TransMode::NEAREST_EVEN);
}
// The order in which Mmad visits fractals changes no value.
inline void SetMMRowMajor() {}
inline void SetMMColumnMajor() {}

}  // namespace AscendC
