// The load and the Fixpipe that dav-3510 adds.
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
