// The vector unit. Most operations come in three forms: a count, a number of lanes a repeat, and a bit for each lane.
#pragma once

#include "types.h"

namespace tilemlir_model {

template <typename T> struct Mask {
    explicit Mask(int64_t lanes) : low(lanes) {}
    explicit Mask(const uint64_t bits[]) : bitwise(true), low(bits[0]), high(sizeof(T) > 2 ? 0 : bits[1]) {}
    Call& describe(Call& call) const { return bitwise ? call("maskLow", low)("maskHigh", high) : call("mask", low); }
    bool bitwise = false;
    int64_t low, high = 0;
};

template <typename T, typename U> using Wider = std::conditional_t<(sizeof(T) > sizeof(U)), T, U>;

}  // namespace tilemlir_model

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceType : uint8_t { SUM, MAX, MIN };
enum class ReduceOrder : uint8_t { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class MaskMode : uint8_t { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0;

struct BinaryRepeatParams {
    using U8 = tilemlir_model::U8;
    U8 dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1, dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;

    BinaryRepeatParams() {}
    BinaryRepeatParams(U8 dstBlock, U8 src0Block, U8 src1Block, U8 dstRepeat, U8 src0Repeat, U8 src1Repeat)
        : dstBlkStride(dstBlock), src0BlkStride(src0Block), src1BlkStride(src1Block), dstRepStride(dstRepeat),
          src0RepStride(src0Repeat), src1RepStride(src1Repeat) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(dstBlkStride) TILEMLIR_FIELD(src0BlkStride) TILEMLIR_FIELD(src1BlkStride)
            TILEMLIR_FIELD(dstRepStride) TILEMLIR_FIELD(src0RepStride) TILEMLIR_FIELD(src1RepStride);
    }
};

struct UnaryRepeatParams {
    using U8 = tilemlir_model::U8;
    using U16 = tilemlir_model::U16;
    U16 dstBlkStride = 1, srcBlkStride = 1;
    U8 dstRepStride = 8, srcRepStride = 8;

    UnaryRepeatParams() {}
    UnaryRepeatParams(U16 dstBlock, U16 srcBlock, U8 dstRepeat, U8 srcRepeat)
        : dstBlkStride(dstBlock), srcBlkStride(srcBlock), dstRepStride(dstRepeat), srcRepStride(srcRepeat) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call TILEMLIR_FIELD(dstBlkStride) TILEMLIR_FIELD(srcBlkStride) TILEMLIR_FIELD(dstRepStride)
            TILEMLIR_FIELD(srcRepStride);
    }
};

struct CopyRepeatParams {
    using U16 = tilemlir_model::U16;
    U16 dstStride = 0, srcStride = 0, dstRepeatSize = 8, srcRepeatSize = 8;

    CopyRepeatParams() {}
    CopyRepeatParams(U16 dstBlock, U16 srcBlock, U16 dstRepeat, U16 srcRepeat)
        : dstStride(dstBlock), srcStride(srcBlock), dstRepeatSize(dstRepeat), srcRepeatSize(srcRepeat) {}
    tilemlir_model::Call& describe(tilemlir_model::Call& call) const {
        return call("dstBlkStride", dstStride)("srcBlkStride", srcStride)("dstRepStride", dstRepeatSize)
            ("srcRepStride", srcRepeatSize);
    }
};

struct BrcbRepeatParams {
    using U16 = tilemlir_model::U16;
    U16 dstRepStride = 8, dstBlkStride = 1;

    BrcbRepeatParams() {}
    BrcbRepeatParams(U16 dstBlock, U16 dstRepeat) : dstRepStride(dstRepeat), dstBlkStride(dstBlock) {}
};

inline void SetMaskCount(TILEMLIR_LINE) { TILEMLIR_CALL("mask_mode", "SetMaskCount")("counter", 1); }
inline void SetMaskNorm(TILEMLIR_LINE) { TILEMLIR_CALL("mask_mode", "SetMaskNorm")("counter", 0); }
inline void ResetMask(TILEMLIR_LINE) { TILEMLIR_CALL("set_mask", "ResetMask")("maskLow", -1)("maskHigh", -1); }
template <typename T, MaskMode mode = MaskMode::NORMAL> void SetVectorMask(uint64_t maskHigh, uint64_t maskLow, TILEMLIR_LINE) {
    TILEMLIR_CALL("set_mask", "SetVectorMask") TILEMLIR_FIELD(maskLow) TILEMLIR_FIELD(maskHigh);
}
template <typename T, MaskMode mode = MaskMode::NORMAL> void SetVectorMask(tilemlir_model::I32 len, TILEMLIR_LINE) {
    if (mode == MaskMode::COUNTER) TILEMLIR_CALL("set_mask", "SetVectorMask")("maskLow", len)("maskHigh", 0);
    else TILEMLIR_CALL("set_mask", "SetVectorMask")("mask", len)("lanes", 256 / sizeof(T));
}
inline void SetDeqScale(half scale, TILEMLIR_LINE) {
    TILEMLIR_CALL("deq_scale", "SetDeqScale")("value", tilemlir_model::value_of(scale));
}

// Lists of parameters hold commas, so they are passed in parentheses and unwrapped.
#define TILEMLIR_UNWRAP(...) __VA_ARGS__
#define TILEMLIR_SCALAR(name) ("scalar", tilemlir_model::value_of(name))
#define TILEMLIR_LANES(Lane) (tilemlir_model::Mask<Lane>(mask)) TILEMLIR_FIELD(repeatTime) TILEMLIR_FIELD(isSetMask)

#define TILEMLIR_MASK_FORM(form, Name, types, operands, fields, Lane, Params, maskParameter)                        \
    template <TILEMLIR_UNWRAP types, bool isSetMask = true>                                                         \
    void Name(TILEMLIR_UNWRAP operands, maskParameter, tilemlir_model::U8 repeatTime, const Params& params, TILEMLIR_LINE) { \
        using Element = TILEMLIR_UNWRAP Lane;                                                                       \
        TILEMLIR_CALL(form, #Name) fields TILEMLIR_LANES(Element)(params);                                          \
    }
#define TILEMLIR_MASK_FORMS(form, Name, types, operands, fields, Lane, Params, Bits)                                \
    TILEMLIR_MASK_FORM(form, Name, types, operands, fields, Lane, Params, uint64_t mask)                            \
    TILEMLIR_MASK_FORM(form, Name, types, operands, fields, Lane, Params, Bits mask[])
#define TILEMLIR_FORMS(form, Name, types, operands, fields, Lane, Params, Bits)                                     \
    TILEMLIR_MASK_FORMS(form, Name, types, operands, fields, Lane, Params, Bits)                                    \
    template <TILEMLIR_UNWRAP types> void Name(TILEMLIR_UNWRAP operands, tilemlir_model::I32 count, TILEMLIR_LINE) { \
        TILEMLIR_CALL(form, #Name) fields TILEMLIR_FIELD(count);                                                    \
    }

#define TILEMLIR_IN(T) const LocalTensor<T>&
#define TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(dst) TILEMLIR_FIELD(src)
#define TILEMLIR_TWO_SOURCES TILEMLIR_FIELD(dst) TILEMLIR_FIELD(src0) TILEMLIR_FIELD(src1)

#define TILEMLIR_UNARY(Name)                                                                                        \
    TILEMLIR_FORMS("unary", Name, (typename T), (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src), TILEMLIR_ONE_SOURCE, (T), \
                   UnaryRepeatParams, uint64_t)
TILEMLIR_UNARY(Exp)
TILEMLIR_UNARY(Ln)
TILEMLIR_UNARY(Sqrt)
TILEMLIR_UNARY(Rsqrt)
TILEMLIR_UNARY(Reciprocal)
TILEMLIR_UNARY(Abs)
TILEMLIR_UNARY(Relu)
TILEMLIR_UNARY(Not)

#define TILEMLIR_BINARY(Name)                                                                                       \
    TILEMLIR_FORMS("binary", Name, (typename T), (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src0, TILEMLIR_IN(T) src1),    \
                   TILEMLIR_TWO_SOURCES, (T), BinaryRepeatParams, uint64_t)
TILEMLIR_BINARY(Add)
TILEMLIR_BINARY(Sub)
TILEMLIR_BINARY(Mul)
TILEMLIR_BINARY(Div)
TILEMLIR_BINARY(Max)
TILEMLIR_BINARY(Min)
TILEMLIR_BINARY(And)
TILEMLIR_BINARY(Or)
TILEMLIR_BINARY(FusedMulAdd)

#define TILEMLIR_WITH_SCALAR(Name)                                                                                  \
    TILEMLIR_MASK_FORMS("unary", Name, (typename T), (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, const T& scalar),     \
                        TILEMLIR_ONE_SOURCE TILEMLIR_SCALAR(scalar), (T), UnaryRepeatParams, uint64_t)              \
    template <typename T, bool isSetMask = true>                                                                    \
    void Name(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, const T& scalar, tilemlir_model::I32 count, TILEMLIR_LINE) {  \
        TILEMLIR_CALL("unary", #Name) TILEMLIR_ONE_SOURCE TILEMLIR_SCALAR(scalar) TILEMLIR_FIELD(count)             \
            TILEMLIR_FIELD(isSetMask);                                                                              \
    }
TILEMLIR_WITH_SCALAR(Adds)
TILEMLIR_WITH_SCALAR(Muls)
TILEMLIR_WITH_SCALAR(Maxs)
TILEMLIR_WITH_SCALAR(Mins)
TILEMLIR_WITH_SCALAR(LeakyRelu)
TILEMLIR_WITH_SCALAR(ShiftLeft)
TILEMLIR_WITH_SCALAR(ShiftRight)

TILEMLIR_FORMS("binary", MulAddDst, (typename T, typename U), (TILEMLIR_IN(T) dst, TILEMLIR_IN(U) src0, TILEMLIR_IN(U) src1),
               TILEMLIR_TWO_SOURCES, (T), BinaryRepeatParams, const uint64_t)
TILEMLIR_FORMS("unary", Axpy, (typename T, typename U), (TILEMLIR_IN(T) dst, TILEMLIR_IN(U) src, const U& scalar),
               TILEMLIR_ONE_SOURCE TILEMLIR_SCALAR(scalar), (T), UnaryRepeatParams, uint64_t)
TILEMLIR_FORMS("cast", Cast, (typename T, typename U), (TILEMLIR_IN(T) dst, TILEMLIR_IN(U) src, RoundMode roundMode),
               TILEMLIR_ONE_SOURCE("roundMode", int(roundMode)), (tilemlir_model::Wider<T, U>), UnaryRepeatParams,
               const uint64_t)
TILEMLIR_MASK_FORMS("copy_lanes", Copy, (typename T), (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src), TILEMLIR_ONE_SOURCE, (T),
                    CopyRepeatParams, const uint64_t)

TILEMLIR_FORMS("compare", Compare, (typename T, typename U),
               (TILEMLIR_IN(U) dst, TILEMLIR_IN(T) src0, TILEMLIR_IN(T) src1, CMPMODE cmpMode),
               TILEMLIR_TWO_SOURCES("cmpMode", int(cmpMode)), (T), BinaryRepeatParams, const uint64_t)
#define TILEMLIR_COMPARE_SCALAR(Name)                                                                               \
    TILEMLIR_FORMS("compare_scalar", Name, (typename T, typename U),                                                \
                   (TILEMLIR_IN(U) dst, TILEMLIR_IN(T) src, T scalar, CMPMODE cmpMode),                             \
                   TILEMLIR_ONE_SOURCE TILEMLIR_SCALAR(scalar)("cmpMode", int(cmpMode)), (T), UnaryRepeatParams,    \
                   const uint64_t)
TILEMLIR_COMPARE_SCALAR(Compares)
TILEMLIR_COMPARE_SCALAR(CompareScalar)

TILEMLIR_FORMS("select", Select, (typename T, typename U),
               (TILEMLIR_IN(T) dst, TILEMLIR_IN(U) selMask, TILEMLIR_IN(T) src0, TILEMLIR_IN(T) src1, SELMODE selMode),
               TILEMLIR_TWO_SOURCES TILEMLIR_FIELD(selMask)("selMode", int(selMode)), (T), BinaryRepeatParams, uint64_t)
TILEMLIR_FORMS("select", Select, (typename T, typename U),
               (TILEMLIR_IN(T) dst, TILEMLIR_IN(U) selMask, TILEMLIR_IN(T) src0, T scalar, SELMODE selMode),
               TILEMLIR_FIELD(dst) TILEMLIR_FIELD(src0) TILEMLIR_SCALAR(scalar) TILEMLIR_FIELD(selMask)
               ("selMode", int(selMode)), (T), BinaryRepeatParams, uint64_t)

template <typename T> void Duplicate(TILEMLIR_IN(T) dst, const T& scalar, tilemlir_model::I32 count, TILEMLIR_LINE) {
    TILEMLIR_CALL("duplicate", "Duplicate") TILEMLIR_FIELD(dst) TILEMLIR_SCALAR(scalar) TILEMLIR_FIELD(count);
}
#define TILEMLIR_DUPLICATE(maskParameter)                                                                           \
    template <typename T, bool isSetMask = true>                                                                    \
    void Duplicate(TILEMLIR_IN(T) dst, const T& scalar, maskParameter, tilemlir_model::U8 repeatTime,               \
                   tilemlir_model::U16 dstBlkStride, tilemlir_model::U8 dstRepStride, TILEMLIR_LINE) {              \
        TILEMLIR_CALL("duplicate", "Duplicate") TILEMLIR_FIELD(dst) TILEMLIR_SCALAR(scalar) TILEMLIR_LANES(T)       \
            TILEMLIR_FIELD(dstBlkStride) TILEMLIR_FIELD(dstRepStride);                                              \
    }
TILEMLIR_DUPLICATE(uint64_t mask)
TILEMLIR_DUPLICATE(uint64_t mask[])

template <typename T>
void Brcb(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, tilemlir_model::U8 repeatTime, const BrcbRepeatParams& params, TILEMLIR_LINE) {
    TILEMLIR_CALL("broadcast_blocks", "Brcb") TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(repeatTime)
        ("dstBlkStride", params.dstBlkStride)("dstRepStride", params.dstRepStride);
}

template <typename T> void Transpose(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, TILEMLIR_LINE) {
    TILEMLIR_CALL("transpose", "Transpose") TILEMLIR_ONE_SOURCE;
}

#if __NPU_ARCH__ == 2201
template <typename T, typename... Rest> void CreateVecIndex(TILEMLIR_IN(T), const T&, Rest...) {
    static_assert(sizeof(T) == 0, "CreateVecIndex takes an event from a TPipe, so a kernel with static tensors cannot call it");
}
#endif

#define TILEMLIR_GATHER_OPERANDS \
    TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, TILEMLIR_IN(uint32_t) srcOffset, tilemlir_model::U32 srcBaseAddr
#define TILEMLIR_GATHER_CALL \
    TILEMLIR_CALL("gather", "Gather") TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(srcOffset) TILEMLIR_FIELD(srcBaseAddr)
template <typename T> void Gather(TILEMLIR_GATHER_OPERANDS, tilemlir_model::U32 count, TILEMLIR_LINE) {
    TILEMLIR_GATHER_CALL TILEMLIR_FIELD(count);
}
#define TILEMLIR_GATHER(maskParameter)                                                                              \
    template <typename T> void Gather(TILEMLIR_GATHER_OPERANDS, maskParameter, tilemlir_model::U8 repeatTime,       \
                                      tilemlir_model::U16 dstRepStride, TILEMLIR_LINE) {                            \
        TILEMLIR_GATHER_CALL(tilemlir_model::Mask<T>(mask)) TILEMLIR_FIELD(repeatTime) TILEMLIR_FIELD(dstRepStride); \
    }
TILEMLIR_GATHER(uint64_t mask)
TILEMLIR_GATHER(const uint64_t mask[])

#define TILEMLIR_REDUCE(form, Name, types, U, first, second, operation, order, ...)                                 \
    template <TILEMLIR_UNWRAP types, bool isSetMask = true>                                                         \
    void Name(TILEMLIR_IN(T) dst, TILEMLIR_IN(U) src, first, second, tilemlir_model::I32 dstRepStride,              \
              tilemlir_model::I32 srcBlkStride, tilemlir_model::I32 srcRepStride, __VA_ARGS__) {                    \
        TILEMLIR_CALL(form, #Name) TILEMLIR_ONE_SOURCE TILEMLIR_LANES(U) TILEMLIR_FIELD(dstRepStride)               \
            TILEMLIR_FIELD(srcBlkStride) TILEMLIR_FIELD(srcRepStride)("reduceType", int(operation))("order", int(order)); \
    }
#define TILEMLIR_REPEATS tilemlir_model::I32 repeatTime
#define TILEMLIR_ORDERED ReduceOrder order = ReduceOrder::ORDER_VALUE_INDEX, TILEMLIR_LINE
#define TILEMLIR_VALUE ReduceOrder::ORDER_ONLY_VALUE
// The older BlockReduce calls take the repeats before the mask; the others take the mask first.
#define TILEMLIR_REDUCTIONS(mask)                                                                                   \
    TILEMLIR_REDUCE("reduce_repeats", ReduceRepeat, (ReduceType type, typename T, typename U), U, mask,             \
                    TILEMLIR_REPEATS, type, order, TILEMLIR_ORDERED)                                                \
    TILEMLIR_REDUCE("reduce_repeats", WholeReduceSum, (typename T), T, mask, TILEMLIR_REPEATS, ReduceType::SUM,     \
                    TILEMLIR_VALUE, TILEMLIR_LINE)                                                                  \
    TILEMLIR_REDUCE("reduce_repeats", WholeReduceMax, (typename T), T, mask, TILEMLIR_REPEATS, ReduceType::MAX,     \
                    order, TILEMLIR_ORDERED)                                                                        \
    TILEMLIR_REDUCE("reduce_repeats", WholeReduceMin, (typename T), T, mask, TILEMLIR_REPEATS, ReduceType::MIN,     \
                    order, TILEMLIR_ORDERED)                                                                        \
    TILEMLIR_REDUCE("reduce_blocks", ReduceDataBlock, (ReduceType type, typename T, typename U), U, mask,           \
                    TILEMLIR_REPEATS, type, TILEMLIR_VALUE, TILEMLIR_LINE)                                          \
    TILEMLIR_REDUCE("reduce_blocks", BlockReduceSum, (typename T), T, TILEMLIR_REPEATS, mask, ReduceType::SUM,      \
                    TILEMLIR_VALUE, TILEMLIR_LINE)                                                                  \
    TILEMLIR_REDUCE("reduce_blocks", BlockReduceMax, (typename T), T, TILEMLIR_REPEATS, mask, ReduceType::MAX,      \
                    TILEMLIR_VALUE, TILEMLIR_LINE)                                                                  \
    TILEMLIR_REDUCE("reduce_blocks", BlockReduceMin, (typename T), T, TILEMLIR_REPEATS, mask, ReduceType::MIN,      \
                    TILEMLIR_VALUE, TILEMLIR_LINE)
TILEMLIR_REDUCTIONS(tilemlir_model::I32 mask)
TILEMLIR_REDUCTIONS(const uint64_t mask[])

}  // namespace AscendC
