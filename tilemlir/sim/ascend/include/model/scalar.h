// Scalar conversions, and the scalar unit's ways to global memory.
#pragma once

#include "types.h"

namespace AscendC {

inline bfloat16_t Cast(const float& value) {
    return tilemlir_model::from_bits<bfloat16_t>(tilemlir_model::bfloat16_bits(value));
}
inline float Cast(const bfloat16_t& value) {
    return tilemlir_model::from_bits<float>(tilemlir_model::value_of(value).bits << 16);
}
inline bfloat16_t ToBfloat16(const float& value) { return Cast(value); }
inline float ToFloat(const bfloat16_t& value) { return Cast(value); }

#define TILEMLIR_SCALAR_CAST(Name)                                                                                \
    template <typename T, typename U, RoundMode roundMode> U Name(T value, TILEMLIR_LINE) {                       \
        TILEMLIR_CALL("scalar_cast", #Name)("value", tilemlir_model::value_of(value))("roundMode", int(roundMode)) \
            .text("type", tilemlir_model::type_name<U>());                                                        \
        return tilemlir_model::from_bits<U>(tilemlir_model::answer());                                            \
    }
TILEMLIR_SCALAR_CAST(Cast)
TILEMLIR_SCALAR_CAST(ScalarCast)

template <typename T> T ReadGmByPassDCache(T* addr, TILEMLIR_LINE) {
    using namespace tilemlir_model;
    static_assert(std::is_integral_v<T>, "ReadGmByPassDCache takes integer types only");
    Operand tensor{int(TPosition::GM), type_name<T>(), reinterpret_cast<int64_t>(addr), -1, 0};
    return from_bits<T>(access_scalar(Access::bypass_get, tensor, 0, sizeof(T), 0, line));
}
template <typename T> void WriteGmByPassDCache(T* addr, T value, TILEMLIR_LINE) {
    using namespace tilemlir_model;
    static_assert(std::is_integral_v<T>, "WriteGmByPassDCache takes integer types only");
    Operand tensor{int(TPosition::GM), type_name<T>(), reinterpret_cast<int64_t>(addr), -1, 0};
    access_scalar(Access::bypass_set, tensor, 0, sizeof(T), value_of(value).bits, line);
}

enum class CacheLine : uint64_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst : uint64_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

template <typename T, CacheLine entireType, DcciDst dcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(const GlobalTensor<T>& dst, TILEMLIR_LINE) {
    static_assert(dcciDst == DcciDst::CACHELINE_ALL || dcciDst == DcciDst::CACHELINE_OUT,
                  "only CACHELINE_ALL and CACHELINE_OUT reach global memory");
    TILEMLIR_CALL("clean_cache", "DataCacheCleanAndInvalid")("address", dst.base + dst.offset)("entire", int(entireType));
}

}  // namespace AscendC
