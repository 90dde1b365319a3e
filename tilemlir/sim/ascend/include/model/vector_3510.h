// The memory-to-memory vector calls that dav-3510 adds.
#pragma once

#include "vector.h"

namespace AscendC {

TILEMLIR_WITH_SCALAR(Subs)
TILEMLIR_WITH_SCALAR(Divs)

template <typename T> void Neg(TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src, tilemlir_model::U32 count, TILEMLIR_LINE) {
    TILEMLIR_CALL("unary", "Neg") TILEMLIR_ONE_SOURCE TILEMLIR_FIELD(count);
}

#define TILEMLIR_EXP_SUB(Name)                                                                                      \
    template <typename T, typename U>                                                                               \
    void Name(TILEMLIR_IN(T) dst, TILEMLIR_IN(U) src0, TILEMLIR_IN(U) src1, tilemlir_model::U32 count, TILEMLIR_LINE) { \
        static_assert(std::is_same_v<T, float>, #Name " gives float");                                              \
        TILEMLIR_CALL("binary", "ExpSub") TILEMLIR_TWO_SOURCES TILEMLIR_FIELD(count);                               \
    }
TILEMLIR_EXP_SUB(ExpSub)
TILEMLIR_EXP_SUB(FusedExpSub)

template <typename T> void CreateVecIndex(TILEMLIR_IN(T) dst, const T& scalar, tilemlir_model::U32 count, TILEMLIR_LINE) {
    TILEMLIR_CALL("indices", "CreateVecIndex") TILEMLIR_FIELD(dst) TILEMLIR_SCALAR(scalar) TILEMLIR_FIELD(count);
}

#define TILEMLIR_ALGORITHMS(Name, ...) \
    enum class Name##Algo { INTRINSIC, PRECISION_1ULP_FTZ_TRUE, PRECISION_1ULP_FTZ_FALSE, __VA_ARGS__ };
TILEMLIR_ALGORITHMS(Exp, )
TILEMLIR_ALGORITHMS(Ln, )
TILEMLIR_ALGORITHMS(Rsqrt, )
TILEMLIR_ALGORITHMS(Reciprocal, )
TILEMLIR_ALGORITHMS(Sqrt, FAST_INVERSE, PRECISION_0ULP_FTZ_FALSE)
TILEMLIR_ALGORITHMS(Div, DIFF_COMPENSATION, PRECISION_0ULP_FTZ_TRUE, PRECISION_0ULP_FTZ_FALSE)

// These calls flush subnormals to zero, unless their last template argument names an algorithm that does not.
template <typename Algo> constexpr bool rounds_correctly(Algo algo) { return algo > Algo::PRECISION_1ULP_FTZ_FALSE; }
template <typename Algo> constexpr bool keeps_subnormals(Algo algo) {
    if constexpr (std::is_same_v<Algo, DivAlgo>)
        return algo == Algo::PRECISION_1ULP_FTZ_FALSE || algo == Algo::PRECISION_0ULP_FTZ_FALSE;
    return algo >= Algo::PRECISION_1ULP_FTZ_FALSE;
}
#define TILEMLIR_SUBNORMALS(Name)                                                                      \
    ("keepsSubnormals", keeps_subnormals(config.algo))("roundsCorrectly", rounds_correctly(config.algo)); \
    static_assert(!rounds_correctly(config.algo) || std::is_same_v<T, float>, "this algorithm takes only float")
#define TILEMLIR_CONFIGURED_MASK_FORM(form, Name, operands, fields, Params, maskParameter)                          \
    template <typename T, bool isSetMask, const Name##Config& config>                                               \
    void Name(TILEMLIR_UNWRAP operands, maskParameter, tilemlir_model::U8 repeatTime, const Params& params, TILEMLIR_LINE) { \
        TILEMLIR_CALL(form, #Name) fields TILEMLIR_LANES(T)(params) TILEMLIR_SUBNORMALS(Name);                      \
    }
#define TILEMLIR_CONFIGURED(form, Name, operands, fields, Params)                                                   \
    struct Name##Config {                                                                                           \
        Name##Algo algo = Name##Algo::INTRINSIC;                                                                    \
    };                                                                                                              \
    TILEMLIR_CONFIGURED_MASK_FORM(form, Name, operands, fields, Params, uint64_t mask)                              \
    TILEMLIR_CONFIGURED_MASK_FORM(form, Name, operands, fields, Params, uint64_t mask[])                            \
    template <typename T, const Name##Config& config>                                                               \
    void Name(TILEMLIR_UNWRAP operands, tilemlir_model::I32 count, TILEMLIR_LINE) {                                 \
        TILEMLIR_CALL(form, #Name) fields TILEMLIR_FIELD(count) TILEMLIR_SUBNORMALS(Name);                          \
    }
#define TILEMLIR_CONFIGURED_UNARY(Name) \
    TILEMLIR_CONFIGURED("unary", Name, (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src), TILEMLIR_ONE_SOURCE, UnaryRepeatParams)
TILEMLIR_CONFIGURED_UNARY(Exp)
TILEMLIR_CONFIGURED_UNARY(Ln)
TILEMLIR_CONFIGURED_UNARY(Sqrt)
TILEMLIR_CONFIGURED_UNARY(Rsqrt)
TILEMLIR_CONFIGURED_UNARY(Reciprocal)
TILEMLIR_CONFIGURED("binary", Div, (TILEMLIR_IN(T) dst, TILEMLIR_IN(T) src0, TILEMLIR_IN(T) src1), TILEMLIR_TWO_SOURCES,
                    BinaryRepeatParams)

}  // namespace AscendC
