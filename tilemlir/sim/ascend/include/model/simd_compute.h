// Arithmetic on registers. Each call lists the types that the manual gives it.
#pragma once

#include "simd_masks.h"

namespace tilemlir_model::simd {

enum class Op {
    Add, Sub, Mul, Div, Max, Min, Abs, Neg, Relu, Prelu, Exp, Sqrt, Ln, Log2, Log10, AbsSub, MulAdd,
    And, Or, Xor, Not, ShiftLeft, ShiftRight, MulHigh,
};

struct Options {
    bool merging = false, flushes = false;
};

// `place` says where the narrower element lies within each of the wider.
struct Conversion {
    Type to, from;
    int place;
    AscendC::RoundMode rounding;
    bool saturates_by_trait;
};

Register filled(uint64_t bits, int size);
void compute(Site site, Op op, Type type, Register& dst, const Register& a, const Register& b, const Register* c,
             const Register& mask, Options options = {});
void shift_by_scalar(Site site, Op op, Type type, Register& dst, const Register& src, int16_t count, const Register& mask);
void compare(Site site, AscendC::CMPMODE mode, Type type, Register& dst, const Register& a, const Register& b,
             const Register& mask);
void truncate(Site site, Type type, AscendC::RoundMode rounding, Register& dst, const Register& src, const Register& mask);
void convert(Site site, Conversion conversion, Register& dst, const Register& src, const Register& mask);
void exp_sub(Site site, Type from, int place, Register& dst, const Register& a, const Register& b, const Register& mask);
void muls_cast(Site site, int place, Register& dst, const Register& src, const Register& scale, const Register& mask);
// Gives one result for each `span` bytes.
void reduce(Site site, AscendC::ReduceType op, Type to, Type from, int span, Register& dst, const Register& src,
            const Register& mask);
void arange(Site site, Type type, Register& dst, const Register& start, bool decreasing);
void move(Site site, Register& dst, const Register& src, const Register* mask, int size, bool merging, bool first_lane);
void permute(Site site, Register& dst, const Register& src, const Register& index, int size);

template <typename U, typename Scalar> Register scalar_for(Scalar scalar) {
    using Element = typename U::ActualT;
    static_assert(std::is_convertible_v<Scalar, Element>, "the scalar does not convert to the type of the register");
    return filled(value_of(static_cast<Element>(scalar)).bits, sizeof(Element));
}

template <AscendC::Reg::MaskMergeMode mode, bool may_merge = false> constexpr bool merges() {
    using Mode = AscendC::Reg::MaskMergeMode;
    static_assert(mode == Mode::ZEROING || (may_merge && mode == Mode::MERGING),
                  "the mode must be ZEROING: only Add, Max, Min, Duplicate and Move have MERGING");
    return mode == Mode::MERGING;
}

// `mode` is a MaskMergeMode, or points to a struct that also names an algorithm.
template <auto mode, Type type> constexpr Options precision() {
    if constexpr (std::is_pointer_v<decltype(mode)>) {
        static_assert((mode->types() & type) != 0, "this algorithm does not take this type");
        return {merges<mode->mrgMode>(), !mode->keeps_subnormals()};
    } else {
        return {merges<mode>(), true};
    }
}

constexpr unsigned cast_results(Type from) {
    switch (from) {
        case i8: return i16 | i32 | f16;
        case u8: return u16 | u32 | f16;
        case i16: return u8 | i32 | u32 | f16 | f32;
        case u16: return u8 | u32;
        case i32: return u8 | i16 | u16 | f32;
        case u32: return u8 | i16 | u16;
        case f16: return i8 | u8 | i16 | i32 | bf16 | f32;
        case bf16: return i32 | f16 | f32;
        case f32: return i16 | i32 | f16 | bf16 | e4m3 | e5m2;
        case e4m3: case e5m2: return f32;
        default: return 0;
    }
}

constexpr bool cast_can_overflow(Type to, Type from) {
    return size_of(to) < size_of(from) || (from == bf16 && to != f32) || (from == f16 && to == i16) || (from == f32 && to == i32);
}

constexpr bool cast_takes(Type to, Type from, AscendC::RoundMode mode) {
    using Mode = AscendC::RoundMode;
    bool exact = to & kIntegers ? from & kIntegers : size_of(to) > size_of(from);
    if (exact) return true;
    if (to & (e4m3 | e5m2)) return mode == Mode::CAST_RINT;
    if (mode == Mode::CAST_ODD) return from == f32 && to == f16;
    if (mode == Mode::CAST_NONE) return (from == f32 && to == f16) || to & (i8 | u8) || from & kIntegers;
    return mode != Mode::UNKNOWN;
}

}  // namespace tilemlir_model::simd

namespace AscendC {

TILEMLIR_ALGORITHMS(Log, )
TILEMLIR_ALGORITHMS(Log2, )
TILEMLIR_ALGORITHMS(Log10, )

}  // namespace AscendC

namespace AscendC::Reg {

using AscendC::ReduceType;
enum class PairReduce { SUM };
enum class IndexOrder { INCREASE_ORDER, DECREASE_ORDER };
enum class RegLayout { UNKNOWN = -1, ZERO, ONE, TWO, THREE };
enum class SatMode { UNKNOWN = -1, NO_SAT, SAT };

struct CastTrait {
    RegLayout layoutMode = RegLayout::UNKNOWN;
    SatMode satMode = SatMode::UNKNOWN;
    MaskMergeMode mrgMode = MaskMergeMode::UNKNOWN;
    RoundMode roundMode = RoundMode::UNKNOWN;
};

#define TILEMLIR_MODE MaskMergeMode mode = MaskMergeMode::ZEROING

#define TILEMLIR_REG_UNARY(Name, types)                                               \
    template <typename T = DefaultType, TILEMLIR_MODE, typename U>                    \
    void Name(U& dstReg, U& srcReg, MaskReg& mask, TILEMLIR_LINE) {                   \
        TILEMLIR_TAKES(Name, T, U, types);                                            \
        compute(TILEMLIR_SITE(Name), Op::Name, type, dstReg, srcReg, srcReg, nullptr, mask, {merges<mode>()}); \
    }
TILEMLIR_REG_UNARY(Abs, kSigned | f16 | f32)
TILEMLIR_REG_UNARY(Neg, kSigned | f16 | f32)
TILEMLIR_REG_UNARY(Relu, i32 | f16 | f32)
TILEMLIR_REG_UNARY(Not, kIntegers | f16 | f32)

// The arguments after `op` are its operands.
#define TILEMLIR_REG_BINARY_AS(Name, types, may_merge, op, ...)                                            \
    template <typename T = DefaultType, TILEMLIR_MODE, typename U>                                         \
    void Name(U& dstReg, U& srcReg0, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) {                           \
        TILEMLIR_TAKES(Name, T, U, types);                                                                 \
        compute(TILEMLIR_SITE(Name), Op::op, type, dstReg, __VA_ARGS__, mask, {merges<mode, may_merge>()}); \
    }
#define TILEMLIR_REG_BINARY(Name, types, may_merge) TILEMLIR_REG_BINARY_AS(Name, types, may_merge, Name, srcReg0, srcReg1, nullptr)
TILEMLIR_REG_BINARY(Add, kNumbers, true)
TILEMLIR_REG_BINARY(Max, kNumbers, true)
TILEMLIR_REG_BINARY(Min, kNumbers, true)
TILEMLIR_REG_BINARY(Sub, kNumbers, false)
TILEMLIR_REG_BINARY(Mul, kWideIntegers | kFloats, false)
TILEMLIR_REG_BINARY(Prelu, f16 | f32, false)
TILEMLIR_REG_BINARY(AbsSub, f16 | f32, false)
TILEMLIR_REG_BINARY(And, kIntegers | boolean, false)
TILEMLIR_REG_BINARY(Or, kIntegers | boolean, false)
TILEMLIR_REG_BINARY(Xor, kIntegers | boolean, false)
TILEMLIR_REG_BINARY_AS(MulAddDst, kWideIntegers | kFloats, false, MulAdd, srcReg0, srcReg1, &dstReg)
TILEMLIR_REG_BINARY_AS(MulDstAdd, kFloats, false, MulAdd, dstReg, srcReg0, &srcReg1)

#define TILEMLIR_REG_SCALAR(Name, types, op, addend)                                                                   \
    template <typename T = DefaultType, typename U, TILEMLIR_MODE, typename S>                                         \
    void Name(S& dstReg, S& srcReg, U scalarValue, MaskReg& mask, TILEMLIR_LINE) {                                     \
        TILEMLIR_TAKES(Name, T, S, types);                                                                             \
        compute(TILEMLIR_SITE(Name), Op::op, type, dstReg, srcReg, scalar_for<S>(scalarValue), addend, mask, {merges<mode>()}); \
    }
TILEMLIR_REG_SCALAR(Adds, kNumbers, Add, nullptr)
TILEMLIR_REG_SCALAR(Maxs, kNumbers, Max, nullptr)
TILEMLIR_REG_SCALAR(Mins, kNumbers, Min, nullptr)
TILEMLIR_REG_SCALAR(Muls, kWideIntegers | f16 | f32, Mul, nullptr)
TILEMLIR_REG_SCALAR(LeakyRelu, f16 | f32, Prelu, nullptr)
TILEMLIR_REG_SCALAR(Axpy, f16 | f32, MulAdd, &dstReg)

#define TILEMLIR_REG_SHIFT(Name)                                                                                    \
    template <typename T = DefaultType, typename U = DefaultType, TILEMLIR_MODE, typename S, typename V>            \
    void Name(S& dstReg, S& srcReg0, V& srcReg1, MaskReg& mask, TILEMLIR_LINE) {                                    \
        TILEMLIR_TAKES(Name, T, S, kIntegers);                                                                      \
        static_assert(element<U, V>() & kSigned && size_of(element<U, V>()) == size_of(type),                       \
                      "the counts of " #Name " are signed and as wide as the values");                              \
        compute(TILEMLIR_SITE(Name), Op::Name, type, dstReg, srcReg0, srcReg1, nullptr, mask, {merges<mode>()});    \
    }                                                                                                               \
    template <typename T = DefaultType, typename U, TILEMLIR_MODE, typename S>                                      \
    void Name##s(S& dstReg, S& srcReg, U scalarValue, MaskReg& mask, TILEMLIR_LINE) {                               \
        TILEMLIR_TAKES(Name##s, T, S, kIntegers);                                                                   \
        static_assert(std::is_same_v<U, int16_t> && !merges<mode>(), "the count of " #Name "s must be an int16_t"); \
        shift_by_scalar(TILEMLIR_SITE(Name##s), Op::Name, type, dstReg, srcReg, scalarValue, mask);                 \
    }
TILEMLIR_REG_SHIFT(ShiftLeft)
TILEMLIR_REG_SHIFT(ShiftRight)

#define TILEMLIR_REG_MODE(Name)                                                                                \
    struct Name##SpecificMode {                                                                                \
        MaskMergeMode mrgMode = MaskMergeMode::ZEROING;                                                        \
        Name##Algo algo = Name##Algo::INTRINSIC;                                                               \
        constexpr unsigned types() const { return TILEMLIR_SIMD::kAny; }                                       \
        constexpr bool keeps_subnormals() const { return algo == Name##Algo::PRECISION_1ULP_FTZ_FALSE; }       \
    };
TILEMLIR_REG_MODE(Exp)
TILEMLIR_REG_MODE(Ln)
TILEMLIR_REG_MODE(Log)
TILEMLIR_REG_MODE(Log2)
TILEMLIR_REG_MODE(Log10)

struct SqrtSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    bool precisionMode = false;
    SqrtAlgo algo = SqrtAlgo::INTRINSIC;
    constexpr bool is_exact() const { return algo == SqrtAlgo::FAST_INVERSE || algo == SqrtAlgo::PRECISION_0ULP_FTZ_FALSE; }
    constexpr unsigned types() const { return precisionMode || is_exact() ? TILEMLIR_SIMD::f32 : TILEMLIR_SIMD::kAny; }
    constexpr bool keeps_subnormals() const { return is_exact() || algo == SqrtAlgo::PRECISION_1ULP_FTZ_FALSE; }
};

struct DivSpecificMode {
    MaskMergeMode mrgMode = MaskMergeMode::ZEROING;
    bool precisionMode = false;
    DivAlgo algo = DivAlgo::INTRINSIC;
    constexpr unsigned types() const {
        using namespace tilemlir_model::simd;
        if (!precisionMode && (algo == DivAlgo::INTRINSIC || algo == DivAlgo::PRECISION_1ULP_FTZ_TRUE)) return kAny;
        return !precisionMode && algo == DivAlgo::PRECISION_1ULP_FTZ_FALSE ? f16 | f32 : unsigned(f32);
    }
    constexpr bool keeps_subnormals() const {
        return algo == DivAlgo::PRECISION_0ULP_FTZ_FALSE || algo == DivAlgo::PRECISION_1ULP_FTZ_FALSE;
    }
};

#define TILEMLIR_REG_FUNCTION(Name, op)                                                                             \
    template <typename T = DefaultType, auto mode = MaskMergeMode::ZEROING, typename U>                             \
    void Name(U& dstReg, U& srcReg, MaskReg& mask, TILEMLIR_LINE) {                                                 \
        TILEMLIR_TAKES(Name, T, U, f16 | f32);                                                                      \
        compute(TILEMLIR_SITE(Name), Op::op, type, dstReg, srcReg, srcReg, nullptr, mask, precision<mode, type>()); \
    }
TILEMLIR_REG_FUNCTION(Exp, Exp)
TILEMLIR_REG_FUNCTION(Sqrt, Sqrt)
TILEMLIR_REG_FUNCTION(Ln, Ln)
TILEMLIR_REG_FUNCTION(Log, Ln)
TILEMLIR_REG_FUNCTION(Log2, Log2)
TILEMLIR_REG_FUNCTION(Log10, Log10)

template <typename T = DefaultType, auto mode = MaskMergeMode::ZEROING, typename U>
void Div(U& dstReg, U& srcReg0, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Div, T, U, kWideIntegers | f16 | f32);
    compute(TILEMLIR_SITE(Div), Op::Div, type, dstReg, srcReg0, srcReg1, nullptr, mask, precision<mode, type>());
}

template <typename T = DefaultType, typename U>
void Mull(U& dstReg0, U& dstReg1, U& srcReg0, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Mull, T, U, i32 | u32);
    const Register a = srcReg0, b = srcReg1;
    compute(TILEMLIR_SITE(Mull), Op::Mul, type, dstReg0, a, b, nullptr, mask);
    compute(TILEMLIR_SITE(Mull), Op::MulHigh, type, dstReg1, a, b, nullptr, mask);
}

template <typename T = DefaultType, typename U = DefaultType, RegLayout layout = RegLayout::ZERO, TILEMLIR_MODE, typename S,
          typename V>
void ExpSub(S& dstReg, V& srcReg0, V& srcReg1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(ExpSub, U, V, f16 | f32);
    static_assert(element<T, S>() == f32 && !merges<mode>(), "ExpSub gives float");
    static_assert(layout == RegLayout::ZERO || layout == RegLayout::ONE, "ExpSub takes RegLayout ZERO or ONE");
    exp_sub(TILEMLIR_SITE(ExpSub), type, type == f16 ? int(layout) : 0, dstReg, srcReg0, srcReg1, mask);
}

template <typename T0 = DefaultType, typename T1 = DefaultType, typename T2, RegLayout layout = RegLayout::ZERO, typename T3,
          typename T4>
void MulsCast(T3& dstReg, T4& srcReg, T2 scalarValue, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(MulsCast, T1, T4, f32);
    static_assert(element<T0, T3>() == f16 && std::is_same_v<T2, float>, "MulsCast takes a float scalar and gives half");
    static_assert(layout == RegLayout::ZERO || layout == RegLayout::ONE, "MulsCast takes RegLayout ZERO or ONE");
    muls_cast(TILEMLIR_SITE(MulsCast), int(layout), dstReg, srcReg, scalar_for<T4>(scalarValue), mask);
}

template <typename T = DefaultType, CMPMODE mode = CMPMODE::EQ, typename U>
void Compare(MaskReg& dst, U& srcReg0, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Compare, T, U, kNumbers);
    compare(TILEMLIR_SITE(Compare), mode, type, dst, srcReg0, srcReg1, mask);
}
template <typename T = DefaultType, CMPMODE mode = CMPMODE::EQ, typename U, typename S>
void Compares(MaskReg& dst, U& srcReg, S scalarValue, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Compares, T, U, kNumbers);
    compare(TILEMLIR_SITE(Compares), mode, type, dst, srcReg, scalar_for<U>(scalarValue), mask);
}
template <typename T = DefaultType, typename U> void Select(U& dstReg, U& srcReg0, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Select, T, U, kNumbers | boolean);
    TILEMLIR_SIMD::select(TILEMLIR_SITE(Select), dstReg, srcReg0, srcReg1, mask, size_of(type));
}

template <typename T = DefaultType, typename U = DefaultType, const CastTrait& trait, typename S, typename V>
void Cast(S& dstReg, V& srcReg, MaskReg& mask, TILEMLIR_LINE) {
    using namespace tilemlir_model::simd;
    constexpr Type to = element<T, S>(), from = element<U, V>();
    constexpr int ratio = size_of(to) > size_of(from) ? size_of(to) / size_of(from) : size_of(from) / size_of(to);
    constexpr int place = ratio > 1 ? int(trait.layoutMode) : 0;
    static_assert((cast_results(from) & to) != 0 && !merges<trait.mrgMode>(), "Cast does not join these two types");
    static_assert(0 <= place && place < ratio, "this Cast needs a RegLayout below the ratio of the two widths");
    static_assert(!cast_can_overflow(to, from) || trait.satMode != SatMode::UNKNOWN, "this Cast needs SAT or NO_SAT");
    static_assert(cast_takes(to, from, trait.roundMode), "this Cast does not take this RoundMode");
    bool saturates = trait.satMode == SatMode::SAT || (!cast_can_overflow(to, from) && to & kIntegers);
    convert(TILEMLIR_SITE(Cast), {to, from, place, trait.roundMode, saturates}, dstReg, srcReg, mask);
}

template <typename T = DefaultType, RoundMode roundMode = RoundMode::CAST_NONE, TILEMLIR_MODE, typename S>
void Truncate(S& dstReg, S& srcReg, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Truncate, T, S, kFloats);
    static_assert(roundMode < RoundMode::CAST_ODD && !merges<mode>(), "Truncate does not take this RoundMode");
    TILEMLIR_SIMD::truncate(TILEMLIR_SITE(Truncate), type, roundMode, dstReg, srcReg, mask);
}

#define TILEMLIR_REG_REDUCE(Name, span, op, ...)                                                                     \
    template <__VA_ARGS__ typename T = DefaultType, typename U = DefaultType, TILEMLIR_MODE, typename S, typename V> \
    void Name(S& dstReg, V srcReg, MaskReg mask, TILEMLIR_LINE) {                                                    \
        TILEMLIR_TAKES(Name, U, V, kWideIntegers | f16 | f32);                                                       \
        constexpr Type sum = type == i16 ? i32 : type == u16 ? u32 : type, to = element<T, S>();                     \
        static_assert(to == (op == ReduceType::SUM ? sum : type) && !merges<mode>(),                                 \
                      "a reduction keeps the type, but sums 16-bit integers in 32 bits");                            \
        reduce(TILEMLIR_SITE(Name), op, to, type, span, dstReg, srcReg, mask);                                       \
    }
TILEMLIR_REG_REDUCE(Reduce, kBytes, op, ReduceType op = ReduceType::SUM, )
TILEMLIR_REG_REDUCE(ReduceDataBlock, kBlock, op, ReduceType op = ReduceType::SUM, )
TILEMLIR_REG_REDUCE(ReduceSum, kBytes, ReduceType::SUM, )
TILEMLIR_REG_REDUCE(ReduceMax, kBytes, ReduceType::MAX, )
TILEMLIR_REG_REDUCE(ReduceMin, kBytes, ReduceType::MIN, )

template <PairReduce op = PairReduce::SUM, typename T = DefaultType, TILEMLIR_MODE, typename U>
void PairReduceElem(U& dstReg, U srcReg, MaskReg mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(PairReduceElem, T, U, f16 | f32);
    static_assert(!merges<mode>());
    reduce(TILEMLIR_SITE(PairReduceElem), ReduceType::SUM, type, type, 2 * size_of(type), dstReg, srcReg, mask);
}

template <typename T = DefaultType, typename U, typename S> void Duplicate(S& dstReg, U scalarValue, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Duplicate, T, S, kAny);
    move(TILEMLIR_SITE(Duplicate), dstReg, scalar_for<S>(scalarValue), nullptr, size_of(type), false, false);
}
template <typename T = DefaultType, TILEMLIR_MODE, typename U, typename S>
std::enable_if_t<!std::is_same_v<U, S>> Duplicate(S& dstReg, U scalarValue, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Duplicate, T, S, kAny);
    move(TILEMLIR_SITE(Duplicate), dstReg, scalar_for<S>(scalarValue), &mask, size_of(type), merges<mode, true>(), false);
}
template <typename T = DefaultType, HighLowPart pos = HighLowPart::LOWEST, TILEMLIR_MODE, typename S>
void Duplicate(S& dstReg, S& srcReg, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Duplicate, T, S, kAny);
    static_assert(pos == HighLowPart::LOWEST, "Duplicate spreads only the LOWEST lane");
    move(TILEMLIR_SITE(Duplicate), dstReg, srcReg, &mask, size_of(type), merges<mode, true>(), true);
}

template <typename T = DefaultType, MaskMergeMode mode = MaskMergeMode::MERGING, typename U>
void Move(U& dstReg, U& srcReg, MaskReg mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Move, T, U, kNumbers | boolean);
    static_assert(mode == MaskMergeMode::MERGING, "Move has only MERGING");
    move(TILEMLIR_SITE(Move), dstReg, srcReg, &mask, size_of(type), true, false);
}
template <typename T = DefaultType, typename U> void Move(U& dstReg, U& srcReg, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Move, T, U, kNumbers | boolean);
    move(TILEMLIR_SITE(Move), dstReg, srcReg, nullptr, size_of(type), false, false);
}

template <typename T = DefaultType, IndexOrder order = IndexOrder::INCREASE_ORDER, typename U, typename S>
void Arange(S& dstReg, U scalarValue, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Arange, T, S, kSigned | f16 | f32);
    arange(TILEMLIR_SITE(Arange), type, dstReg, scalar_for<S>(scalarValue), order == IndexOrder::DECREASE_ORDER);
}

template <typename T = DefaultType, typename U = DefaultType, typename S, typename V>
void Gather(S& dstReg, S& srcReg, V& indexReg, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Gather, T, S, kAny);
    static_assert(element<U, V>() & (u8 | u16 | u32) && size_of(element<U, V>()) == size_of(type),
                  "the indices are unsigned and as wide as the result");
    permute(TILEMLIR_SITE(Gather), dstReg, srcReg, indexReg, size_of(type));
}

template <typename T = DefaultType, typename U = DefaultType, HighLowPart part = HighLowPart::LOWEST, typename S, typename V>
void Pack(S& dstReg, V& srcReg, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Pack, U, V, kWideIntegers);
    static_assert(element<T, S>() == (size_of(type) == 4 ? u16 : u8), "Pack gives the unsigned type of half the width");
    pack(TILEMLIR_SITE(Pack), dstReg, srcReg, size_of(type) / 2, part == HighLowPart::HIGHEST);
}
template <typename T = DefaultType, typename U = DefaultType, HighLowPart part = HighLowPart::LOWEST, typename S, typename V>
void UnPack(S& dstReg, V& srcReg, TILEMLIR_LINE) {
    TILEMLIR_TAKES(UnPack, U, V, i8 | u8 | i16 | u16);
    static_assert(element<T, S>() == (type == i8 ? i16 : type == u8 ? u16 : type == i16 ? i32 : u32),
                  "UnPack gives the type of twice the width and the same sign");
    unpack(TILEMLIR_SITE(UnPack), dstReg, srcReg, size_of(type), part == HighLowPart::HIGHEST, type & kSigned);
}

}  // namespace AscendC::Reg
