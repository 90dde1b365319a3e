// The copy, the loads, the MX product and the Fixpipe that dav-3510 adds.
#pragma once

#include "cube.h"

namespace AscendC {

struct LoadData2DParamsV2 {
    using U16 = tilemlir_model::U16;
    using U32 = tilemlir_model::U32;
    U32 mStartPosition = 0, kStartPosition = 0;
    U16 mStep = 0, kStep = 0;
    tilemlir_model::I32 srcStride = 0;
    U16 dstStride = 0;
    bool ifTranspose = false;
    tilemlir_model::U8 sid = 0;

    LoadData2DParamsV2() {}
    LoadData2DParamsV2(U32 top, U32 left, U16 down, U16 across, tilemlir_model::I32 src, U16 dst, bool transpose,
                       tilemlir_model::U8 id)
        : mStartPosition(top), kStartPosition(left), mStep(down), kStep(across), srcStride(src), dstStride(dst),
          ifTranspose(transpose), sid(id) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(mStartPosition) TILEMLIR_FIELD(kStartPosition) TILEMLIR_FIELD(mStep)
            TILEMLIR_FIELD(kStep) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstStride) TILEMLIR_FIELD(ifTranspose)
            TILEMLIR_FIELD(sid);
    }
};
TILEMLIR_LOAD("load_matrix", LoadData, LocalTensor, LoadData2DParamsV2)

struct LoadData2DMxParams {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    U16 xStartPosition = 0, yStartPosition = 0;
    U8 xStep = 0, yStep = 0;
    U16 srcStride = 0, dstStride = 0;

    LoadData2DMxParams() {}
    LoadData2DMxParams(U16 top, U16 left, U8 down, U8 across, U16 src, U16 dst)
        : xStartPosition(top), yStartPosition(left), xStep(down), yStep(across), srcStride(src), dstStride(dst) {}
};

template <typename T, typename U, std::enable_if_t<std::is_same_v<T, U>, bool> = true>
void LoadData(const LocalTensor<U>& dst, const LocalTensor<T>& src, const LocalTensor<fp8_e8m0_t>& srcMx,
              const LoadData2DParamsV2& params, const LoadData2DMxParams& mx, TILEMLIR_LINE) {
    TILEMLIR_COPY("load_scaled", "LoadData")(params) TILEMLIR_FIELD(srcMx)("xStartPosition", mx.xStartPosition)
        ("yStartPosition", mx.yStartPosition)("xStep", mx.xStep)("yStep", mx.yStep)("srcMxStride", mx.srcStride)
        ("dstMxStride", mx.dstStride);
}
TILEMLIR_MMAD(MmadMx)

struct Dn2NzParams {
    using U16 = tilemlir_model::U16;
    using U32 = tilemlir_model::U32;
    using U64 = tilemlir_model::Field<uint64_t>;
    U16 dnNum = 0, nValue = 0;
    U32 dValue = 0;
    U64 srcDnMatrixStride = 0, srcDValue = 0;
    U16 dstNzC0Stride = 0, dstNzNStride = 0;
    U32 dstNzMatrixStride = 0;

    Dn2NzParams() {}
    Dn2NzParams(U16 matrices, U16 rows, U32 columns, U64 srcMatrix, U64 pitch, U16 dstColumn, U16 dstRow, U32 dstMatrix)
        : dnNum(matrices), nValue(rows), dValue(columns), srcDnMatrixStride(srcMatrix), srcDValue(pitch),
          dstNzC0Stride(dstColumn), dstNzNStride(dstRow), dstNzMatrixStride(dstMatrix) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(dnNum) TILEMLIR_FIELD(nValue) TILEMLIR_FIELD(dValue) TILEMLIR_FIELD(srcDnMatrixStride)
            TILEMLIR_FIELD(srcDValue) TILEMLIR_FIELD(dstNzC0Stride) TILEMLIR_FIELD(dstNzNStride)
            TILEMLIR_FIELD(dstNzMatrixStride);
    }
};
template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Dn2NzParams& params, TILEMLIR_LINE) {
    TILEMLIR_COPY("copy_dn2nz", "DataCopy")(params);
}

struct Nz2NdParams {
    using U16 = tilemlir_model::U16;
    U16 ndNum = 1, srcNdStride = 0;
    tilemlir_model::U32 dstNdStride = 0;

    Nz2NdParams() {}
    Nz2NdParams(U16 matrices, U16 src, tilemlir_model::U32 dst) : ndNum(matrices), srcNdStride(src), dstNdStride(dst) {}
};

template <CO2Layout format = CO2Layout::ROW_MAJOR> struct FixpipeParamsArch3510 {
    using U16 = tilemlir_model::U16;
    U16 nSize = 0, mSize = 0, srcStride = 0;
    tilemlir_model::U32 dstStride = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = 0;
    bool reluEn = false;
    tilemlir_model::U8 unitFlag = 0, dualDstCtl = 0;
    bool subBlockId = false;
    std::conditional_t<format == CO2Layout::NZ, uint8_t, Nz2NdParams> params{};
    bool isChannelSplit = false;

    FixpipeParamsArch3510() {}
    FixpipeParamsArch3510(U16 n, U16 m, U16 src, tilemlir_model::U32 dst) : nSize(n), mSize(m), srcStride(src), dstStride(dst) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        Nz2NdParams matrices;
        if constexpr (format != CO2Layout::NZ) matrices = params;
        return call TILEMLIR_FIELD(nSize) TILEMLIR_FIELD(mSize) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstStride)
            TILEMLIR_FIELD(quantPre) TILEMLIR_FIELD(deqScalar) TILEMLIR_FIELD(reluEn) TILEMLIR_FIELD(unitFlag)
            TILEMLIR_FIELD(dualDstCtl) TILEMLIR_FIELD(subBlockId) TILEMLIR_FIELD(isChannelSplit)("ndNum", matrices.ndNum)
            ("srcNdStride", matrices.srcNdStride)("dstNdStride", matrices.dstNdStride);
    }
};
template <CO2Layout format = CO2Layout::ROW_MAJOR> struct FixpipeParamsC310 : FixpipeParamsArch3510<format> {
    using FixpipeParamsArch3510<format>::FixpipeParamsArch3510;
};

TILEMLIR_FIXPIPE(GlobalTensor, "_3510", FixpipeParamsArch3510<config.format>)
TILEMLIR_FIXPIPE(LocalTensor, "_3510", FixpipeParamsArch3510<config.format>)

}  // namespace AscendC
