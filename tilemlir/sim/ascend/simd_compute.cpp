// The arithmetic of a SIMD function. Every type that the model has fits in a double, so lanes are worked on as those.
#include "model/simd_compute.h"

#include "model/simd_runtime.h"

namespace tilemlir_model::simd {
namespace {

using AscendC::ReduceType;
using AscendC::RoundMode;

constexpr double kInfinity = __builtin_inf(), kNan = __builtin_nan("");

struct Format {
    int bits, fraction, bias;
    uint32_t greatest;  // The bits of the greatest finite value. The next is infinity, or for e4m3 NaN.
};

constexpr Format format_of(Type type) {
    switch (type) {
        case f16: return {16, 10, 15, 0x7BFF};
        case bf16: return {16, 7, 127, 0x7F7F};
        case e4m3: return {8, 3, 7, 0x7E};
        case e5m2: return {8, 2, 15, 0x7B};
        default: return {32, 23, 127, 0x7F7FFFFF};
    }
}

double decode(Type type, uint32_t bits) {
    switch (type) {
        case f32: return __builtin_bit_cast(float, bits);
        case bf16: return __builtin_bit_cast(float, bits << 16);
        case f16: return float(from_bits<half>(bits));
        case e5m2: return float(from_bits<half>(bits << 8));
        case e4m3: return (bits & 0x7F) == 0x7F ? kNan : 256 * float(from_bits<half>((bits & 0x80) << 8 | (bits & 0x7F) << 7));
        case i8: return int8_t(bits);
        case i16: return int16_t(bits);
        case i32: return int32_t(bits);
        default: return bits;
    }
}

uint32_t round_to(Type type, double value, RoundMode mode = RoundMode::CAST_RINT, bool saturates = false) {
    if (type == f32 && mode == RoundMode::CAST_RINT && value == value) return __builtin_bit_cast(uint32_t, float(value));
    Format format = format_of(type);
    uint64_t wide = __builtin_bit_cast(uint64_t, value);
    bool negative = wide >> 63;
    uint32_t top = 1u << (format.bits - 1), sign = negative ? top : 0;
    if (value != value) return saturates ? 0 : top - 1;
    if (__builtin_isinf(value)) return sign | (format.greatest + !saturates);
    if (value == 0) return sign;
    int exponent = int(wide >> 52 & 0x7FF) - 1023 + format.bias, dropped = 52 - format.fraction;
    if (exponent < 1) dropped += 1 - exponent, exponent = 1;
    if (dropped > 60) dropped = 60;
    uint64_t one = uint64_t(1) << dropped, significand = (wide & 0xFFFFFFFFFFFFF) | uint64_t(1) << 52;
    uint64_t kept = significand >> dropped, rest = significand & (one - 1);
    bool inwards = mode == RoundMode::CAST_TRUNC || mode == (negative ? RoundMode::CAST_CEIL : RoundMode::CAST_FLOOR);
    if (mode == RoundMode::CAST_ODD) kept |= rest != 0, inwards = true;
    else if (mode == RoundMode::CAST_FLOOR || mode == RoundMode::CAST_CEIL) kept += rest && !inwards;
    else if (mode == RoundMode::CAST_ROUND) kept += 2 * rest >= one;
    else if (!inwards) kept += 2 * rest + (kept & 1) > one;
    uint64_t size = (uint64_t(exponent - 1) << format.fraction) + kept;
    return sign | (size > format.greatest ? format.greatest + !(saturates || inwards) : size);
}

uint32_t encode(Type type, double value) { return type & kIntegers ? uint32_t(int64_t(value)) : round_to(type, value); }

double whole(double value, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR: return __builtin_floor(value);
        case RoundMode::CAST_CEIL: return __builtin_ceil(value);
        case RoundMode::CAST_TRUNC: return __builtin_trunc(value);
        case RoundMode::CAST_ROUND: return __builtin_round(value);
        default: return __builtin_nearbyint(value);
    }
}

double least(Type type) { return type & kSigned ? -double(1u << (8 * size_of(type) - 1)) : type & kIntegers ? 0 : -kInfinity; }
double greatest(Type type) { return type & kIntegers ? least(type) + (~0u >> (32 - 8 * size_of(type))) : kInfinity; }

uint32_t to_integer(Type type, double value, bool saturates) {
    if (value != value) return 0;
    if (!saturates && !__builtin_isinf(value)) return int64_t(__builtin_fmod(value, 0x1p32));
    return int64_t(value < least(type) ? least(type) : value > greatest(type) ? greatest(type) : value);
}

double flushed(Type type, double value) {
    return __builtin_fabs(value) < (type == f16 ? 0x1p-14 : 0x1p-126) ? __builtin_copysign(0, value) : value;
}

// NaN wins, and +0 is above -0.
bool beats(double x, double y, bool upwards) {
    if (x != x || y != y) return y == y;
    if (x == y) return !__builtin_signbit(x) == upwards && !__builtin_signbit(y) != upwards;
    return (x > y) == upwards;
}

struct Lane {
    double value;
    uint32_t junk;
};

inline Lane lane_at(const Register& source, Type type, int size, int at) {
    const uint32_t* cells = source.cells + at;
    if (size == 4 && (cells[0] | cells[1] | cells[2] | cells[3]) <= 0xFF) {
        uint32_t bits = cells[0] | cells[1] << 8 | cells[2] << 16 | cells[3] << 24;
        return {type == f32 ? __builtin_bit_cast(float, bits) : decode(type, bits), 0};
    }
    return {decode(type, bits_in(cells, size)), junk_in(cells, size)};
}

inline void put(Register& dst, int size, int at, uint32_t bits, uint32_t word) {
    for (int byte = 0; byte < size; ++byte) dst.cells[at + byte] = word ? word : bits >> 8 * byte & 0xFF;
}

double float_result(Op op, Type type, double x, double y, double z) {
    switch (op) {
        case Op::Add: return x + y;
        case Op::Sub: return x - y;
        case Op::Mul: return x * y;
        case Op::Div: return x / y;
        case Op::Max: case Op::Min: return beats(y, x, op == Op::Max) ? y : x;
        case Op::Abs: return __builtin_fabs(x);
        case Op::Neg: return -x;
        case Op::Relu: return x <= 0 ? 0 : x;
        case Op::Prelu: return __builtin_signbit(x) ? x * y : x;
        case Op::Exp: return __builtin_exp(x);
        case Op::Sqrt: return __builtin_sqrt(x);
        case Op::Ln: return __builtin_log(x);
        case Op::Log2: return __builtin_log2(x);
        case Op::Log10: return __builtin_log10(x);
        case Op::AbsSub: return __builtin_fabs(x - y);
        default: return type == f32 ? __builtin_fmaf(x, y, z) : __builtin_fma(x, y, z);
    }
}

uint32_t integer_result(Op op, Type type, int64_t x, int64_t y, int64_t z) {
    int bits = 8 * size_of(type);
    uint32_t sign = type & kSigned ? 1u << (bits - 1) : 0;
    switch (op) {
        case Op::Add: return x + y;
        case Op::Sub: return x - y;
        case Op::Mul: case Op::MulAdd: return uint64_t(x) * y + z;
        case Op::MulHigh: return uint64_t(x) * y >> 32;
        case Op::Div: return x / y;
        case Op::Max: return x < y ? y : x;
        case Op::Min: return y < x ? y : x;
        case Op::Abs: return x < 0 ? -x : x;
        case Op::Neg: return -x;
        case Op::Relu: return x < 0 ? 0 : x;
        case Op::And: return x & y;
        case Op::Or: return x | y;
        case Op::Xor: return x ^ y;
        case Op::Not: return ~x;
        case Op::ShiftLeft: return y >= bits ? 0 : (uint64_t(x) << y & ~sign) | (x & sign);
        default: return x >> (y < bits ? y : bits);
    }
}

// work(place in the source, junk word) gives the bits of a result. The mask is read at the place in the source.
template <typename Work>
void across_widths(Register& dst, int to, int from, int place, const Register& mask, Work work) {
    Register result;
    fill(result.cells, kBytes, 0);
    for (int at = 0, wide = to > from ? to : from; at < kBytes; at += wide) {
        int source = at + (from < wide ? place * from : 0), target = at + (to < wide ? place * to : 0);
        uint32_t bit = mask.cells[source], word = junk_in(bit), bits = bit == 1 ? work(source, word) : 0;
        put(result, to, target, bits, word);
    }
    copy(dst.cells, result.cells, kBytes);
}

void require_apart(Site site, const Register& dst, const Register& src) {
    if (&dst == &src) refuse(site, "the result must not be the register of a source");
}

}  // namespace

void compute(Site site, Op op, Type type, Register& dst, const Register& a, const Register& b, const Register* c,
             const Register& mask, Options options) {
    dst.maker = instruction(site, {&a, &b, options.merging ? &dst : c, &mask});
    int size = size_of(type);
    bool shifts = op == Op::ShiftLeft || op == Op::ShiftRight;
    if (op == Op::Not || type == boolean) type = size == 4 ? u32 : size == 2 ? u16 : u8;
    Type second = !shifts ? type : size == 4 ? i32 : size == 2 ? i16 : i8;
    for (int at = 0; at < kBytes; at += size) {
        if (uint32_t bit = mask.cells[at]; bit != 1) {
            if (bit || !options.merging) fill(dst.cells + at, size, bit);
            continue;
        }
        Lane x = lane_at(a, type, size, at), y = lane_at(b, second, size, at), z = c ? lane_at(*c, type, size, at) : Lane{};
        uint32_t word = worse(worse(x.junk, y.junk), z.junk), bits = 0;
        if (word) {
        } else if (!(type & kIntegers)) {
            if (options.flushes) x.value = flushed(type, x.value), y.value = flushed(type, y.value);
            bits = round_to(type, float_result(op, type, x.value, y.value, z.value));
            if (options.flushes && flushed(type, decode(type, bits)) == 0) bits &= 1u << (8 * size - 1);
        } else if (op == Op::Div && y.value == 0) {
            word = junk(site, "a division by zero in");
        } else if (shifts && y.value < 0) {
            word = junk(site, "a negative count in");
        } else {
            bits = integer_result(op, type, x.value, y.value, z.value);
        }
        put(dst, size, at, bits, word);
    }
}

void shift_by_scalar(Site site, Op op, Type type, Register& dst, const Register& src, int16_t count, const Register& mask) {
    if (count < 0) refuse(site, "the count is %ld, but must not be negative", 0, count);
    compute(site, op, type, dst, src, filled(count < 64 ? count : 64, size_of(type)), nullptr, mask);
}

void compare(Site site, AscendC::CMPMODE mode, Type type, Register& dst, const Register& a, const Register& b,
             const Register& mask) {
    dst.maker = instruction(site, {&a, &b, &mask});
    for (int at = 0, size = size_of(type); at < kBytes; at += size) {
        auto [x, x_junk] = lane_at(a, type, size, at);
        auto [y, y_junk] = lane_at(b, type, size, at);
        bool truths[] = {(x < y), (x > y), x == y, x <= y, x >= y, x != y};  // In the order of CMPMODE.
        uint32_t bit = mask.cells[at], word = worse(x_junk, y_junk);
        fill(dst.cells + at, size, 0);
        dst.cells[at] = bit != 1 ? bit : word ? word : truths[int(mode)];
    }
}

void truncate(Site site, Type type, RoundMode rounding, Register& dst, const Register& src, const Register& mask) {
    dst.maker = instruction(site, {&src, &mask});
    across_widths(dst, size_of(type), size_of(type), 0, mask, [&](int at, uint32_t& word) {
        Lane x = lane_at(src, type, size_of(type), at);
        return word = x.junk, round_to(type, whole(x.value, rounding));
    });
}

// Unless SetCtrlSpr has cleared bit 60, the trait's SatMode is ignored: integers saturate, and floats overflow.
void convert(Site site, Conversion how, Register& dst, const Register& src, const Register& mask) {
    dst.maker = instruction(site, {&src, &mask});
    bool saturates = saturation_is_by_trait() ? how.saturates_by_trait && how.to != f32 : how.to & kIntegers;
    bool exact = size_of(how.to) > size_of(how.from) && !(how.to & kIntegers);
    RoundMode mode = exact || how.rounding == RoundMode::CAST_NONE ? RoundMode::CAST_RINT : how.rounding;
    int size = size_of(how.from);
    across_widths(dst, size_of(how.to), size, how.place, mask, [&](int at, uint32_t& word) {
        Lane x = lane_at(src, how.from, size, at);
        word = x.junk;
        return how.to & kIntegers ? to_integer(how.to, whole(x.value, mode), saturates) : round_to(how.to, x.value, mode, saturates);
    });
}

void exp_sub(Site site, Type from, int place, Register& dst, const Register& a, const Register& b, const Register& mask) {
    dst.maker = instruction(site, {&a, &b, &mask});
    if (from == f16) require_apart(site, dst, a), require_apart(site, dst, b);
    across_widths(dst, 4, size_of(from), place, mask, [&, size = size_of(from)](int at, uint32_t& word) {
        Lane x = lane_at(a, from, size, at), y = lane_at(b, from, size, at);
        word = worse(x.junk, y.junk);
        return round_to(f32, flushed(f32, float(__builtin_exp(float(x.value - y.value)))));
    });
}

void muls_cast(Site site, int place, Register& dst, const Register& src, const Register& scale, const Register& mask) {
    dst.maker = instruction(site, {&src, &mask});
    require_apart(site, dst, src);
    across_widths(dst, 2, 4, place, mask, [&](int at, uint32_t& word) {
        Lane x = lane_at(src, f32, 4, at);
        return word = x.junk, round_to(f16, float(x.value * lane_at(scale, f32, 4, 0).value), RoundMode::CAST_ROUND);
    });
}

void reduce(Site site, ReduceType op, Type to, Type from, int span, Register& dst, const Register& src, const Register& mask) {
    dst.maker = instruction(site, {&src, &mask});
    int size = size_of(from), count = span / size, width = size_of(to);
    double neutral = op == ReduceType::SUM ? 0 : op == ReduceType::MAX ? least(from) : greatest(from);
    Register result;
    fill(result.cells, kBytes, 0);
    for (int group = 0; group < kBytes / span; ++group) {
        double values[kBytes];
        uint32_t word = 0;
        int best = -1;
        for (int lane = 0, at = group * span; lane < count; ++lane, at += size) {
            uint32_t bit = mask.cells[at];
            Lane x = bit == 1 ? lane_at(src, from, size, at) : Lane{neutral, junk_in(bit)};
            values[lane] = x.value, word = worse(word, x.junk);
            if (op != ReduceType::SUM && (best < 0 || beats(x.value, values[best], op == ReduceType::MAX))) best = lane;
        }
        for (int left = count / 2; op == ReduceType::SUM && left; left /= 2)
            for (int lane = 0; lane < left; ++lane) values[lane] = decode(to, encode(to, values[2 * lane] + values[2 * lane + 1]));
        put(result, width, group * width, encode(to, values[best < 0 ? 0 : best]), word);
        if (best >= 0 && span == kBytes) put(result, width, width, best, word);
    }
    copy(dst.cells, result.cells, kBytes);
}

void arange(Site site, Type type, Register& dst, const Register& start, bool decreasing) {
    dst.maker = instruction(site, {});
    int size = size_of(type), lanes = kBytes / size;
    double first = lane_at(start, type, size, 0).value;
    for (int lane = 0; lane < lanes; ++lane)
        put(dst, size, lane * size, encode(type, first + (decreasing ? lanes - 1 - lane : lane)), 0);
}

}  // namespace tilemlir_model::simd
