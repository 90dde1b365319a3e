// Qualifiers, element types and tensors.
#pragma once

#include "channel.h"

#define __global__
#define __aicore__
#define __cube__
#define __vector__
#define __mix__(cubes, vectors)
#define __gm__
#if __NPU_ARCH__ == 3510
#define __ubuf__
#endif
#define GM_ADDR uint8_t*

// The scalar unit converts half to and from float, and has no arithmetic on it.
struct half {
    half() = default;
    template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
    constexpr half(T value) : bits_(round(static_cast<float>(value))) {}
    explicit constexpr operator float() const {
        uint32_t sign = uint32_t(bits_ & 0x8000) << 16, rest = uint32_t(bits_ & 0x7fff) << 13;
        if ((bits_ & 0x7c00) == 0x7c00) return __builtin_bit_cast(float, sign | rest | 0x7f800000u);
        return __builtin_bit_cast(float, sign | rest) * 0x1p112f;
    }

private:
    static constexpr uint16_t round(float value) {
        uint32_t bits = __builtin_bit_cast(uint32_t, value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
        if (size > 0x7f800000) return sign | 0x7e00;
        if (size >= 0x477ff000) return sign | 0x7c00;
        // Floats near 0.5 are spaced as subnormal halves are, so the addition rounds for us.
        if (size < 0x38800000)
            return sign | (__builtin_bit_cast(uint32_t, __builtin_bit_cast(float, size) + 0.5f) - 0x3f000000);
        return sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    }
    uint16_t bits_;
};

namespace tilemlir_model {
constexpr uint16_t bfloat16_bits(float value) {
    uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
}  // namespace tilemlir_model

// No C++ cast joins bfloat16_t and float: AscendC::Cast does.
struct bfloat16_t {
    bfloat16_t() = default;
    constexpr bfloat16_t(int constant) : bits_(tilemlir_model::bfloat16_bits(static_cast<float>(constant))) {}
    bfloat16_t(float) = delete;
    bfloat16_t(double) = delete;

private:
    uint16_t bits_;
};

#if __NPU_ARCH__ == 3510
// Storage only: the one value that can be spelled is zero.
#define TILEMLIR_FP8(name)                  \
    struct name {                           \
        name() = default;                   \
        constexpr name(name*) : bits_(0) {} \
                                            \
    private:                                \
        uint8_t bits_;                      \
    };
TILEMLIR_FP8(fp8_e4m3fn_t)
TILEMLIR_FP8(fp8_e5m2_t)
TILEMLIR_FP8(fp8_e8m0_t)
struct fp4x2_e2m1_t {};
struct fp4x2_e1m2_t {};
#endif

namespace AscendC {
struct int4b_t {};
}  // namespace AscendC

namespace tilemlir_model {

// A tensor's size and indices count elements, even those of 4 bits.
template <typename T> constexpr int64_t element_bits = 8 * sizeof(T);
template <> inline constexpr int64_t element_bits<AscendC::int4b_t> = 4;
#if __NPU_ARCH__ == 3510
template <> inline constexpr int64_t element_bits<fp4x2_e2m1_t> = 4;
template <> inline constexpr int64_t element_bits<fp4x2_e1m2_t> = 4;
#endif
template <typename T> constexpr int64_t bytes_of(int64_t elements) {
    return element_bits<T> == 4 ? elements / 2 : elements * int64_t(sizeof(T));
}

template <typename T> constexpr const char* type_name() {
    constexpr const char* integers[2][4] = {{"uint8", "uint16", "uint32", "uint64"}, {"int8", "int16", "int32", "int64"}};
    if constexpr (std::is_same_v<T, half>) return "float16";
    else if constexpr (std::is_same_v<T, bfloat16_t>) return "bfloat16";
    else if constexpr (std::is_same_v<T, AscendC::int4b_t>) return "int4";
#if __NPU_ARCH__ == 3510
    else if constexpr (std::is_same_v<T, fp8_e4m3fn_t>) return "float8_e4m3fn";
    else if constexpr (std::is_same_v<T, fp8_e5m2_t>) return "float8_e5m2";
    else if constexpr (std::is_same_v<T, fp8_e8m0_t>) return "float8_e8m0fnu";
    else if constexpr (std::is_same_v<T, fp4x2_e2m1_t>) return "float4_e2m1";
    else if constexpr (std::is_same_v<T, fp4x2_e1m2_t>) return "float4_e1m2";
#endif
    else if constexpr (std::is_same_v<T, bool>) return "bool";
    else if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? "float32" : "float64";
    else if constexpr (std::is_integral_v<T>) return integers[std::is_signed_v<T>][__builtin_ctz(sizeof(T))];
    else if constexpr (std::is_enum_v<T>) return type_name<std::underlying_type_t<T>>();
    else if constexpr (std::is_pointer_v<T>) return "pointer";
    else return "struct";
}

template <typename T> Value value_of(const T& scalar) {
    Value value{type_name<T>(), 0};
    __builtin_memcpy(&value.bits, &scalar, sizeof(T) < 8 ? sizeof(T) : 8);
    return value;
}

template <typename T> T from_bits(uint64_t bits) {
    static_assert(sizeof(T) <= 8, "a scalar has at most 8 bytes");
    T scalar;
    __builtin_memcpy(static_cast<void*>(&scalar), &bits, sizeof(T));
    return scalar;
}

}  // namespace tilemlir_model

namespace AscendC {

enum class TPosition : uint8_t { GM, A1, A2, B1, B2, C1, C2, CO1, CO2, VECIN, VECOUT, VECCALC };
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS };
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class RoundMode : uint8_t { CAST_NONE, CAST_RINT, CAST_FLOOR, CAST_CEIL, CAST_ROUND, CAST_TRUNC, CAST_ODD, UNKNOWN };

template <typename T> class LocalTensor : public tilemlir_model::Operand {
public:
    LocalTensor() {}
    LocalTensor(TPosition pos, tilemlir_model::U32 addr, tilemlir_model::U32 tileSize)
        : Operand{int(pos), tilemlir_model::type_name<T>(), addr, tilemlir_model::bytes_of<T>(tileSize), 0} {
        if (base > 0 && base & tilemlir_model::kTensorMark) base = uint32_t(base);
    }
#if __NPU_ARCH__ == 3510
    uint64_t GetPhyAddr(tilemlir_model::U32 elements = 0) const {
        uint64_t address = base + offset + tilemlir_model::bytes_of<T>(elements), start = base / 32, end = (base + bytes) / 32;
        bool marked = position >= int(TPosition::VECIN) && start < end && end < 1 << 13;
        return marked ? tilemlir_model::kTensorMark | end << 45 | start << 32 | uint32_t(address) : address;
    }
#endif
    LocalTensor operator[](tilemlir_model::U32 elements) const {
        LocalTensor rest = *this;
        rest.offset += tilemlir_model::bytes_of<T>(elements);
        return rest;
    }
    template <typename U> LocalTensor<U> ReinterpretCast() const {
        LocalTensor<U> other;
        static_cast<Operand&>(other) = {position, tilemlir_model::type_name<U>(), base, bytes, offset};
        return other;
    }
    uint32_t GetSize() const { return (bytes - offset) * 8 / tilemlir_model::element_bits<T>; }
    T GetValue(tilemlir_model::U32 index, TILEMLIR_LINE) const {
        using namespace tilemlir_model;
        return from_bits<T>(access_scalar(Access::get, *this, index, sizeof(T), 0, line));
    }
    template <typename S> void SetValue(tilemlir_model::U32 index, S value, TILEMLIR_LINE) const {
        using namespace tilemlir_model;
        access_scalar(Access::set, *this, index, sizeof(T), value_of(static_cast<T>(value)).bits, line);
    }
};

template <typename T> class GlobalTensor : public tilemlir_model::Operand {
public:
    GlobalTensor() {}
    void SetGlobalBuffer(T* buffer) { point_at(buffer, -1); }
    void SetGlobalBuffer(T* buffer, uint64_t bufferSize) { point_at(buffer, tilemlir_model::bytes_of<T>(bufferSize)); }
    GlobalTensor operator[](uint64_t elements) const {
        GlobalTensor rest = *this;
        rest.offset += tilemlir_model::bytes_of<T>(elements);
        return rest;
    }
    const T* GetPhyAddr() const { return reinterpret_cast<T*>(base + offset); }
    T* GetPhyAddr(uint64_t elements) const { return reinterpret_cast<T*>(base + offset) + elements; }
    template <CacheRwMode rwMode = CacheRwMode::RW> void SetL2CacheHint(CacheMode) {}  // L2 changes no value.
    T GetValue(uint64_t index, TILEMLIR_LINE) const {
        using namespace tilemlir_model;
        return from_bits<T>(access_scalar(Access::get, *this, index, sizeof(T), 0, line));
    }
    void SetValue(uint64_t index, T value, TILEMLIR_LINE) {
        using namespace tilemlir_model;
        access_scalar(Access::set, *this, index, sizeof(T), value_of(value).bits, line);
    }

private:
    void point_at(T* buffer, int64_t size) {
        const char* element = tilemlir_model::type_name<T>();
        static_cast<Operand&>(*this) = {int(TPosition::GM), element, reinterpret_cast<int64_t>(buffer), size, 0};
    }
};

template <Hardware hard = Hardware::UB> class LocalMemAllocator {
public:
    uint32_t GetCurAddr() const { return next_; }
    template <TPosition pos, class T> LocalTensor<T> Alloc(uint32_t tileSize) {
        LocalTensor<T> tensor(pos, next_, tileSize);
        next_ += tilemlir_model::bytes_of<T>(tileSize);
        return tensor;
    }
    template <TPosition pos, class T, uint32_t tileSize> LocalTensor<T> Alloc() { return Alloc<pos, T>(tileSize); }
    template <class T> LocalTensor<T> Alloc(uint32_t tileSize) { return Alloc<positions_[int(hard)], T>(tileSize); }
    template <class T, uint32_t tileSize> LocalTensor<T> Alloc() { return Alloc<T>(tileSize); }

private:
    static constexpr TPosition positions_[] = {TPosition::GM, TPosition::VECCALC, TPosition::A1, TPosition::A2,
                                               TPosition::B2, TPosition::CO1,     TPosition::C2};
    uint32_t next_ = 0;
};

}  // namespace AscendC
