// SIMD vector functions: their registers, and how one is called. Unlike the other calls, theirs are computed in C++.
// A pointer here is an address of the model's (see kTensorMark), which only the Reg calls can follow.
#pragma once

#include "system.h"
#include "vector_3510.h"

#define __simd_vf__
#define __simd_callee__
#define __callee__

struct dim3;

namespace tilemlir_model {
struct Threads;
}
template <auto function, typename... Arguments> void asc_vf_call(tilemlir_model::Threads threads, Arguments... arguments);

namespace tilemlir_model::simd {

constexpr int kBytes = 256, kBlock = 32;

// Each type is a bit, so that a set of types is a number.
enum Type : unsigned {
    i8 = 1, u8 = 2, i16 = 4, u16 = 8, i32 = 16, u32 = 32, f16 = 64, bf16 = 128, f32 = 256, e4m3 = 512, e5m2 = 1024,
    boolean = 2048, unknown = 4096,
};
constexpr unsigned kSigned = i8 | i16 | i32, kIntegers = kSigned | u8 | u16 | u32, kWideIntegers = i16 | u16 | i32 | u32;
constexpr unsigned kFloats = f16 | bf16 | f32, kNumbers = kIntegers | kFloats, kAny = unknown - 1;

template <typename T> constexpr Type type_of = unknown;
#define TILEMLIR_TYPE(T, type) template <> inline constexpr Type type_of<T> = type;
TILEMLIR_TYPE(int8_t, i8) TILEMLIR_TYPE(uint8_t, u8) TILEMLIR_TYPE(int16_t, i16) TILEMLIR_TYPE(uint16_t, u16)
TILEMLIR_TYPE(int32_t, i32) TILEMLIR_TYPE(uint32_t, u32) TILEMLIR_TYPE(half, f16) TILEMLIR_TYPE(bfloat16_t, bf16)
TILEMLIR_TYPE(float, f32) TILEMLIR_TYPE(fp8_e4m3fn_t, e4m3) TILEMLIR_TYPE(fp8_e5m2_t, e5m2) TILEMLIR_TYPE(bool, boolean)

constexpr int size_of(Type type) { return type & (i32 | u32 | f32) ? 4 : type & (i16 | u16 | f16 | bf16) ? 2 : 1; }

struct Site {
    const char* name;
    Line line;
};

// A cell, as in cells.py, for each byte of a data register or each bit of a mask. A lane's bit is that of its first byte.
struct Register {
    Register();
    uint32_t cells[kBytes];
    uint32_t maker;  // The instruction that wrote it.
};

// A call that waits in the queue of pipe V, with its arguments, until the model reaches it.
struct Function : Deferred {
    virtual void body() = 0;
    void issue(Line line);
    void run() override;
};

template <typename Body> struct Closure : Function {
    Body call;
    explicit Closure(Body call) : call(call) {}
    void body() override { call(); }
};

// rewriting.py puts this at the top of each __simd_vf__ function.
void enter(Line line);

template <typename T>
constexpr bool is_plain = std::is_arithmetic_v<T> || std::is_enum_v<T> || type_of<T> != unknown ||
                          (std::is_pointer_v<T> && !std::is_function_v<std::remove_pointer_t<T>>);
template <typename Result, typename... Parameters> constexpr bool has_plain_signature(Result (*)(Parameters...)) {
    return std::is_void_v<Result> && (is_plain<Parameters> && ...);
}

// rewriting.py rewrites asc_vf_call as Launcher{line}.call, since no default argument can follow a pack.
struct Launcher {
    Line line;

    template <auto function, typename... Arguments> void call(Arguments... arguments) const {
        start<function>(0, arguments...);
    }

private:
    template <auto function, typename Shape, typename... Arguments>
    std::enable_if_t<std::is_same_v<Shape, dim3>> start(int, Shape shape, Arguments... arguments) const {
        using Grid = std::conditional_t<sizeof(Shape) != 0, Threads, void>;  // Complete only once simt.h is included.
        asc_vf_call<function>(Grid(shape, line), arguments...);
    }
    template <auto function, typename... Arguments> void start(long, Arguments... arguments) const {
        static_assert(has_plain_signature(function), "a SIMD function takes only scalars and pointers, and returns void");
        (new Closure([=] { function(arguments...); }))->issue(line);
    }
};

}  // namespace tilemlir_model::simd

namespace AscendC {

constexpr uint32_t VECTOR_REG_WIDTH = tilemlir_model::simd::kBytes;
constexpr uint32_t GetVecLen() { return VECTOR_REG_WIDTH; }
constexpr int32_t CeilDivision(int32_t num1, int32_t num2) { return num2 ? (num1 + num2 - 1) / num2 : 0; }

namespace Reg {

struct DefaultType {};
struct RegTrait {
    int REG_NUM = 1;
};
inline constexpr RegTrait RegTraitNumOne = {1};

enum class MaskMergeMode { UNKNOWN, MERGING, ZEROING };
enum class HighLowPart { LOWEST, HIGHEST };

template <typename T, const RegTrait& regTrait = RegTraitNumOne> struct RegTensor : tilemlir_model::simd::Register {
    static_assert(tilemlir_model::simd::type_of<T> != tilemlir_model::simd::unknown && regTrait.REG_NUM == 1,
                  "the model has registers only of 8-, 16- and 32-bit numbers");
    using ActualT = T;
};
struct MaskReg : tilemlir_model::simd::Register {};

}  // namespace Reg

namespace MicroAPI = Reg;

}  // namespace AscendC

namespace tilemlir_model::simd {

// The type of the register U, which the template argument T may repeat.
template <typename T, typename U> constexpr Type element() {
    static_assert(std::is_same_v<T, AscendC::Reg::DefaultType> || std::is_same_v<T, typename U::ActualT>,
                  "the type of a pointer or template argument must be that of the register");
    return type_of<typename U::ActualT>;
}

}  // namespace tilemlir_model::simd

#define TILEMLIR_SIMD tilemlir_model::simd
#define TILEMLIR_SITE(Name) TILEMLIR_SIMD::Site{#Name, line}
// Declares `type`, that of the register U, which must be among `types`.
#define TILEMLIR_TAKES(Name, T, U, types)   \
    using namespace tilemlir_model::simd;   \
    constexpr Type type = element<T, U>();  \
    static_assert((type & (types)) != 0, #Name " does not take this type: it takes " #types)
