// Sorting, and the calls that pick or place elements and blocks.
#pragma once

#include "system.h"
#include "vector.h"

namespace tilemlir_model {
// The counts that the last call of this name left in a register.
inline int64_t counted_by(const char* name, Line line) {
    TILEMLIR_CALL("await_counts", "");
    yield_if(true);
    TILEMLIR_CALL("read_counts", "").text("of", name);
    return answer();
}
}  // namespace tilemlir_model

namespace AscendC {

struct MrgSort4Info {
    using U16 = tilemlir_model::U16;
    U16 elementLengths[4] = {};
    bool ifExhaustedSuspension = false;
    U16 validBit = 0;
    tilemlir_model::U8 repeatTimes = 1;

    MrgSort4Info() {}
    MrgSort4Info(const uint16_t lengths[4], bool suspends, U16 valid, U16 repeats)
        : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]}, ifExhaustedSuspension(suspends), validBit(valid),
          repeatTimes(repeats) {}
};

template <typename T> struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;

    MrgSortSrcList() {}
    MrgSortSrcList(TILEMLIR_IN(T) a, TILEMLIR_IN(T) b, TILEMLIR_IN(T) c, TILEMLIR_IN(T) d) : src1(a), src2(b), src3(c), src4(d) {}
};

template <typename T>
void Sort32(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src0, TILEMLIR_IN(uint32_t) src1, TILEMLIR_REPEATS, TILEMLIR_LINE) {
    TILEMLIR_CALL("sort", "Sort32") TILEMLIR_TWO_SOURCES TILEMLIR_FIELD(repeatTime);
}

template <typename T> void MrgSort(TILEMLIR_IN(T) dst, const MrgSortSrcList<T>& src, const MrgSort4Info& params, TILEMLIR_LINE) {
    tilemlir_model::Call call("merge", "MrgSort", line);
    call TILEMLIR_FIELD(dst)("validBit", params.validBit)("repeatTimes", params.repeatTimes)
        ("ifExhaustedSuspension", params.ifExhaustedSuspension)("src1", src.src1)("src2", src.src2)
        ("elementLengths[0]", params.elementLengths[0])("elementLengths[1]", params.elementLengths[1])
        ("elementLengths[2]", params.elementLengths[2])("elementLengths[3]", params.elementLengths[3]);
    if (params.validBit & 4) call("src3", src.src3);
    if (params.validBit & 8) call("src4", src.src4);
}

inline void GetMrgSortResult(uint16_t& first, uint16_t& second, uint16_t& third, uint16_t& fourth, TILEMLIR_LINE) {
    uint64_t counts = tilemlir_model::counted_by("MrgSort", line);
    first = counts, second = counts >> 16, third = counts >> 32, fourth = counts >> 48;
}

struct GatherMaskParams {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    U8 src0BlockStride = 1;
    U16 repeatTimes = 0, src0RepeatStride = 8;
    U8 src1RepeatStride = 8;

    GatherMaskParams() {}
    GatherMaskParams(U8 block, U16 repeats, U16 repeat, U8 pattern)
        : src0BlockStride(block), repeatTimes(repeats), src0RepeatStride(repeat), src1RepeatStride(pattern) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(src0BlockStride) TILEMLIR_FIELD(repeatTimes) TILEMLIR_FIELD(src0RepeatStride)
            TILEMLIR_FIELD(src1RepeatStride);
    }
};

#define TILEMLIR_GATHER_MASK(types, Pattern, field)                                                                 \
    template <TILEMLIR_UNWRAP types>                                                                                \
    void GatherMask(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src0, Pattern pattern, bool reduceMode, tilemlir_model::U32 mask, \
                    const GatherMaskParams& params, uint64_t& rsvdCnt, TILEMLIR_LINE) {                             \
        TILEMLIR_CALL("compress", "GatherMask") TILEMLIR_FIELD(dst) TILEMLIR_FIELD(src0)(field, pattern)            \
            TILEMLIR_FIELD(reduceMode) TILEMLIR_FIELD(mask)(params);                                                \
        rsvdCnt = tilemlir_model::counted_by("GatherMask", line);                                                   \
    }
TILEMLIR_GATHER_MASK((typename T), tilemlir_model::U8, "src1Pattern")
TILEMLIR_GATHER_MASK((typename T, typename U), TILEMLIR_IN(U), "src1")

struct GatherRepeatParams {
    using U8 = tilemlir_model::U8;
    tilemlir_model::U16 dstRepStride = 8;
    U8 dstBlkStride = 1;

    GatherRepeatParams() {}
    GatherRepeatParams(U8 dstBlock, U8 dstRepeat) : dstRepStride(dstRepeat), dstBlkStride(dstBlock) {}
};

template <typename T>
void Gatherb(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, TILEMLIR_IN(uint32_t) offset, tilemlir_model::U8 repeatTime,
             const GatherRepeatParams& params, TILEMLIR_LINE) {
    TILEMLIR_CALL("gather_blocks", "Gatherb") TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(offset) TILEMLIR_FIELD(repeatTime)
        ("dstBlkStride", params.dstBlkStride)("dstRepStride", params.dstRepStride);
}

#if __NPU_ARCH__ == 3510
#define TILEMLIR_SCATTER(fields, ...)                                                                               \
    template <typename T> void Scatter(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, TILEMLIR_IN(uint32_t) dstOffset,     \
                                       tilemlir_model::U32 dstBaseAddr, __VA_ARGS__, TILEMLIR_LINE) {               \
        TILEMLIR_CALL("scatter", "Scatter") TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(dstOffset) TILEMLIR_FIELD(dstBaseAddr) fields; \
    }
#define TILEMLIR_MASKED_SCATTER(maskParameter)                                                                      \
    TILEMLIR_SCATTER((tilemlir_model::Mask<T>(mask)) TILEMLIR_FIELD(repeatTime) TILEMLIR_FIELD(srcRepStride),       \
                     maskParameter, tilemlir_model::U8 repeatTime, tilemlir_model::U8 srcRepStride)
TILEMLIR_SCATTER(TILEMLIR_FIELD(count), tilemlir_model::U32 count)
TILEMLIR_MASKED_SCATTER(uint64_t mask)
TILEMLIR_MASKED_SCATTER(const uint64_t mask[])
#endif

}  // namespace AscendC
