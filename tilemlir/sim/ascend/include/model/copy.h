// DataCopy and DataCopyPad.
#pragma once

#include "types.h"

namespace tilemlir_model {
// A field that is wider on dav-3510.
template <typename Old, typename New> using Widened = Field<std::conditional_t<__NPU_ARCH__ == 3510, New, Old>>;
#if ENABLE_CV_COMM_VIA_SSBUF
constexpr bool direct = true;  // Whether a copy from UB to L1 takes the wire between them.
#else
constexpr bool direct = false;
#endif
}  // namespace tilemlir_model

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
    using Gap = tilemlir_model::Widened<uint32_t, int64_t>;
    U32 blockLen = 0;
    Gap srcStride = 0, dstStride = 0;
    U32 rsv = 0;

    DataCopyExtParams() {}
    DataCopyExtParams(tilemlir_model::U16 count, U32 length, Gap src, Gap dst, U32 reserved)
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
    using Wide = tilemlir_model::Widened<uint16_t, uint32_t>;
    using Long = tilemlir_model::Widened<uint16_t, uint64_t>;
    U16 ndNum = 0, nValue = 0;
    Wide dValue = 0;
    Long srcNdMatrixStride = 0, srcDValue = 0;
    U16 dstNzC0Stride = 0, dstNzNStride = 0;
    Wide dstNzMatrixStride = 0;

    Nd2NzParams() {}
    Nd2NzParams(U16 matrices, U16 rows, Wide columns, Long srcMatrix, Long pitch, U16 dstColumn, U16 dstRow, Wide dstMatrix)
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
        TILEMLIR_COPY("copy_count", "DataCopy") TILEMLIR_FIELD(count)("direct", tilemlir_model::direct);             \
    }                                                                                                                \
    template <typename T> void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& params, TILEMLIR_LINE) { \
        TILEMLIR_COPY("copy_blocks", "DataCopy")(params)("direct", tilemlir_model::direct);                          \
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

#if __NPU_ARCH__ == 3510
template <typename T, uint8_t subBlockId = 0>
void DataCopyL1ToUB(const LocalTensor<T>& dst, const LocalTensor<T>& src, tilemlir_model::U32 count, TILEMLIR_LINE) {
    static_assert(subBlockId < 2, "a block has two vector cores");
    TILEMLIR_COPY("copy_count_to_ub", "DataCopyL1ToUB") TILEMLIR_FIELD(count) TILEMLIR_FIELD(subBlockId);
}
template <typename T, uint8_t subBlockId = 0>
void DataCopyL1ToUB(const LocalTensor<T>& dst, const LocalTensor<T>& src, const DataCopyParams& params, TILEMLIR_LINE) {
    static_assert(subBlockId < 2, "a block has two vector cores");
    TILEMLIR_COPY("copy_blocks_to_ub", "DataCopyL1ToUB")(params) TILEMLIR_FIELD(subBlockId);
}
#endif

template <typename T> void SetPadValue(T paddingValue, TILEMLIR_LINE) {
    TILEMLIR_CALL("pad_value", "SetPadValue")("value", tilemlir_model::value_of(paddingValue));
}

}  // namespace AscendC
