// DataCopy and DataCopyPad.
#pragma once

#include "types.h"

namespace AscendC {

struct DataCopyParams {
    using U16 = tilemlir_model::U16;
    U16 blockCount = 1, blockLen = 0;
    union { U16 srcGap = 0; U16 srcStride; };
    union { U16 dstGap = 0; U16 dstStride; };

    DataCopyParams() {}
    DataCopyParams(U16 count, U16 length, U16 src, U16 dst) : blockCount(count), blockLen(length), srcGap(src), dstGap(dst) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(blockCount) TILEMLIR_FIELD(blockLen) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstStride);
    }
};

struct DataCopyExtParams {
    using U32 = tilemlir_model::U32;
    tilemlir_model::U16 blockCount = 1;
    U32 blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;

    DataCopyExtParams() {}
    DataCopyExtParams(tilemlir_model::U16 count, U32 length, U32 src, U32 dst, U32 reserved)
        : blockCount(count), blockLen(length), srcStride(src), dstStride(dst), rsv(reserved) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(blockCount) TILEMLIR_FIELD(blockLen) TILEMLIR_FIELD(srcStride) TILEMLIR_FIELD(dstStride);
    }
};

template <typename T> struct DataCopyPadExtParams {
    using U8 = tilemlir_model::U8;
    bool isPad = false;
    U8 leftPadding = 0, rightPadding = 0;
    T paddingValue = 0;

    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pad, U8 left, U8 right, T value)
        : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(isPad) TILEMLIR_FIELD(leftPadding) TILEMLIR_FIELD(rightPadding)
            ("paddingValue", tilemlir_model::value_of(paddingValue));
    }
};

struct Nd2NzParams {
    using U16 = tilemlir_model::U16;
    U16 ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    U16 dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;

    Nd2NzParams() {}
    Nd2NzParams(U16 matrices, U16 rows, U16 columns, U16 srcMatrix, U16 pitch, U16 dstColumn, U16 dstRow, U16 dstMatrix)
        : ndNum(matrices), nValue(rows), dValue(columns), srcNdMatrixStride(srcMatrix), srcDValue(pitch),
          dstNzC0Stride(dstColumn), dstNzNStride(dstRow), dstNzMatrixStride(dstMatrix) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(ndNum) TILEMLIR_FIELD(nValue) TILEMLIR_FIELD(dValue) TILEMLIR_FIELD(srcNdMatrixStride)
            TILEMLIR_FIELD(srcDValue) TILEMLIR_FIELD(dstNzC0Stride) TILEMLIR_FIELD(dstNzNStride)
            TILEMLIR_FIELD(dstNzMatrixStride);
    }
};

#define TILEMLIR_COPY(form, Name) TILEMLIR_CALL(form, Name) TILEMLIR_FIELD(dst) TILEMLIR_FIELD(src)
#define TILEMLIR_DATA_COPY(Dst, Src)                                                                                 \
    template <typename T> void DataCopy(const Dst<T>& dst, const Src<T>& src, tilemlir_model::U32 count, TILEMLIR_LINE) { \
        TILEMLIR_COPY("copy_count", "DataCopy") TILEMLIR_FIELD(count);                                               \
    }                                                                                                                \
    template <typename T> void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& params, TILEMLIR_LINE) { \
        TILEMLIR_COPY("copy_blocks", "DataCopy")(params);                                                            \
    }
TILEMLIR_DATA_COPY(LocalTensor, GlobalTensor)
TILEMLIR_DATA_COPY(GlobalTensor, LocalTensor)
TILEMLIR_DATA_COPY(LocalTensor, LocalTensor)

template <typename T, typename U>
void DataCopy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const DataCopyParams& params, TILEMLIR_LINE) {
    TILEMLIR_COPY("copy_blocks", "DataCopy")(params);
}

template <typename T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Nd2NzParams& params, TILEMLIR_LINE) {
    TILEMLIR_COPY("copy_nd2nz", "DataCopy")(params);
}

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyExtParams& params,
                 const DataCopyPadExtParams<T>& padding, TILEMLIR_LINE) {
    TILEMLIR_COPY("copy_pad_in", "DataCopyPad")(params)(padding);
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyExtParams& params, TILEMLIR_LINE) {
    TILEMLIR_COPY("copy_pad_out", "DataCopyPad")(params);
}

template <typename T> void SetPadValue(T paddingValue, TILEMLIR_LINE) {
    TILEMLIR_CALL("pad_value", "SetPadValue")("value", tilemlir_model::value_of(paddingValue));
}

}  // namespace AscendC
