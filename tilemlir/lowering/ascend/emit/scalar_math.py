"""The functions of libm in plain f32, for the scalar unit. They serve the slow routes, so they are short, not fast."""

from tilemlir.lowering.ascend.emit.wide_floats import WIDE_HELPERS

TWO_OVER_PI = 0xA2F9836E4E441529_FC2757D1F534DDC0_DB6295993C439041_FE5163ABDEBBC561
"""Times 2^256."""
SCALED_ERFC = (
    0.27697837, -0.09276396, -0.16603044, 0.1640552, -0.054213878, -0.008062068, 0.008661998, 0.0013287677,
    -0.0012606344, -0.00042251547,
)  # fmt: skip
"""erfc(x) exp(x²) (2x + 1) - 1 in powers of (x - 2) / (x + 2), interpolated at Chebyshev points up to x = 10.2."""

_FUNCTIONS = {
    "fabs": "(float x) { return tl::bit_cast<float, int32_t>(tl::bit_cast<int32_t, float>(x) & 0x7fffffff); }",
    "copysign": "(float x, float sign) { return tl::bit_cast<int32_t, float>(sign) < 0 ? -tl::fabs(x) : tl::fabs(x); }",
    "trunc": "(float x) { return tl::fabs(x) < 8388608.0f ? tl::copysign(float(int32_t(x)), x) : x; }",
    "floor": "(float x) { return tl::trunc(x) > x ? tl::trunc(x) - 1.0f : tl::trunc(x); }",
    "ceil": "(float x) { return -tl::floor(-x); }",
    "round": """(float x) {
  const float whole = tl::trunc(x);
  return tl::fabs(x - whole) >= 0.5f ? whole + tl::copysign(1.0f, x) : whole;
}""",
    "rint": "(float x) { return tl::fabs(x - tl::trunc(x)) == 0.5f ? 2.0f * tl::round(0.5f * x) : tl::round(x); }",
    "sqrt": """(float x) {  // Digit by digit, so it rounds correctly.
  const int32_t bits = tl::bit_cast<int32_t, float>(x);
  if (x == 0.0f || x != x || bits == 0x7f800000) return x;
  if (bits < 0) return tl::not_a_number();
  int32_t exponent = bits >> 23;
  int64_t rest = exponent ? (bits & 0x7fffff) | 0x800000 : bits << 1, root = 0;
  for (; rest < 0x800000; rest <<= 1) --exponent;
  rest <<= 26 - (exponent & 1);
  for (int64_t digit = int64_t(1) << 48; digit; digit >>= 2) {
    const bool fits = rest >= root + digit;
    if (fits) rest -= root + digit;
    root = (root >> 1) + (fits ? digit : 0);
  }
  return tl::bit_cast<float, int32_t>((((exponent + 125) >> 1) << 23) + int32_t((root + 1) >> 1));
}""",
    "not_a_number": "() { return tl::bit_cast<float, int32_t>(0x7fc00000); }",
    "infinity": "() { return tl::bit_cast<float, int32_t>(0x7f800000); }",
    "times_power_of_two": """(float x, int32_t n) {  // In two steps, since 2^n itself may not be a float.
  return x * tl::bit_cast<float, int32_t>((127 + n / 2) << 23) * tl::bit_cast<float, int32_t>((127 + n - n / 2) << 23);
}""",
    "small_expm1": """(float x) {
  float sum = 0.0f;
  for (int32_t n = 8; n; --n) sum = x / float(n) * (1.0f + sum);
  return sum;
}""",
    "exp2": """(float x) {
  if (x != x) return x;
  x = tl::min(tl::max(x, -200.0f), 200.0f);
  const float n = tl::round(x);
  return tl::times_power_of_two(1.0f + tl::small_expm1((x - n) * 0.69314718f), int32_t(n));
}""",
    "exp": """(float x) {
  if (x != x) return x;
  x = tl::min(tl::max(x, -130.0f), 130.0f);
  const float n = tl::round(x * 1.44269504f);
  return tl::times_power_of_two(1.0f + tl::small_expm1(x - n * 0.693359375f + n * 2.12194440e-4f), int32_t(n));
}""",
    "expm1": "(float x) { return tl::fabs(x) < 0.4f ? tl::small_expm1(x) : tl::exp(x) - 1.0f; }",
    "log_in_base": """(float x, float of_two, float of_e) {
  if (!(x > 0.0f)) return x == 0.0f ? -tl::infinity() : tl::not_a_number();
  if (x == tl::infinity()) return x;
  const bool tiny = x < 1e-30f;
  const int32_t bits = tl::bit_cast<int32_t, float>(tiny ? x * 4294967296.0f : x), n = (bits - 0x3f3504f3) >> 23;
  const float near_one = tl::bit_cast<float, int32_t>(bits - n * 0x800000), s = (near_one - 1.0f) / (near_one + 1.0f);
  float sum = 0.0f;
  for (int32_t odd = 9; odd > 0; odd -= 2) sum = sum * s * s + 1.0f / float(odd);
  return float(tiny ? n - 32 : n) * of_two + 2.0f * s * sum * of_e;
}""",
    "log": "(float x) { return tl::log_in_base(x, 0.69314718f, 1.0f); }",
    "log2": "(float x) { return tl::log_in_base(x, 1.0f, 1.44269504f); }",
    "log1p": """(float x) {
  const float sum = 1.0f + x;
  return sum == 1.0f || x == tl::infinity() ? x : tl::log(sum) * (x / (sum - 1.0f));
}""",
    "cbrt": """(float x) {
  if (x == 0.0f || !(tl::fabs(x) < tl::infinity())) return x;
  const float guess = tl::copysign(tl::exp2(tl::log2(tl::fabs(x)) / 3.0f), x);
  return guess + (x / (guess * guess) - guess) / 3.0f;
}""",
    "turned_sine": """(float x, uint64_t quarters) {  // sin(x + quarters * pi / 2), for x >= 0.
  if (!(x < tl::infinity())) return tl::not_a_number();
  if (x > 0.785f) {  // x * 2 / pi modulo 4, in fixed point, from the 96 bits of 2 / pi that matter.
    const uint64_t two_over_pi[] = {0, WORDS};
    const int32_t bits = tl::bit_cast<int32_t, float>(x), first = (bits >> 23) - 88;
    const int32_t word = first / 64, bit = first % 64;
    const uint64_t window = two_over_pi[word] << bit | two_over_pi[word + 1] >> 1 >> (63 - bit);
    const uint64_t next = two_over_pi[word + 1] << bit | two_over_pi[word + 2] >> 1 >> (63 - bit);
    const uint64_t digits = uint64_t((bits & 0x7fffff) | 0x800000);
    const uint64_t turns = window * digits + ((next >> 32) * digits >> 32);
    quarters += (turns + (uint64_t(1) << 61)) >> 62;
    x = float(int64_t(turns << 2)) * 8.51530395e-20f;
  }
  float sum = 1.0f;
  for (int32_t n = quarters & 1 ? 10 : 11; n > 1; n -= 2) sum = 1.0f - sum * x * x / float(n * (n - 1));
  return (quarters & 1 ? sum : sum * x) * (quarters & 2 ? -1.0f : 1.0f);
}""".replace("WORDS", ", ".join(hex(TWO_OVER_PI >> bit & 2**64 - 1) for bit in (192, 128, 64, 0))),
    "sin": "(float x) { return tl::turned_sine(tl::fabs(x), 0) * tl::copysign(1.0f, x); }",
    "cos": "(float x) { return tl::turned_sine(tl::fabs(x), 1); }",
    "tan": "(float x) { return tl::sin(x) / tl::cos(x); }",
    "atan": """(float x) {
  const float size = tl::fabs(x), start = size > 2.4142f ? 1.57079633f : size > 0.4142f ? 0.78539816f : 0.0f;
  const float s = size > 2.4142f ? -1.0f / size : size > 0.4142f ? (size - 1.0f) / (size + 1.0f) : size;
  float sum = 0.0f;
  for (int32_t odd = 17; odd > 0; odd -= 2) sum = 1.0f / float(odd) - sum * s * s;
  return tl::copysign(start + s * sum, x);
}""",
    "atan2": """(float y, float x) {
  if (x != x || y != y) return x + y;
  const float rise = tl::fabs(y), run = tl::fabs(x);
  const float angle = tl::atan(y == 0.0f ? 0.0f : rise == run ? 1.0f : rise / run);
  return tl::copysign(tl::copysign(1.0f, x) < 0.0f ? 3.14159265f - angle : angle, y);
}""",
    "asin": "(float x) { return tl::atan2(x, tl::sqrt((1.0f - x) * (1.0f + x))); }",
    "acos": "(float x) { return tl::atan2(tl::sqrt((1.0f - x) * (1.0f + x)), x); }",
    "cosh": """(float x) {
  const float root = tl::exp(0.5f * tl::fabs(x));
  return 0.5f * root * root + 0.5f / root / root;
}""",
    "tanh": """(float x) {
  const float less_one = tl::expm1(-2.0f * tl::fabs(x));
  return tl::copysign(less_one / (less_one + 2.0f), x);
}""",
    "sinh": "(float x) { return tl::tanh(x) * tl::cosh(x); }",
    "asinh": """(float x) {
  const float size = tl::fabs(x), excess = size * size / (1.0f + tl::sqrt(1.0f + size * size));
  return tl::copysign(size > 1e9f ? tl::log(size) + 0.69314718f : tl::log1p(size + excess), x);
}""",
    "acosh": """(float x) {
  if (x < 1.0f) return tl::not_a_number();
  return x > 1e9f ? tl::log(x) + 0.69314718f : tl::log1p(x - 1.0f + tl::sqrt((x - 1.0f) * (x + 1.0f)));
}""",
    "atanh": "(float x) { return 0.5f * (tl::log1p(x) - tl::log1p(-x)); }",
    "erf": """(float x) {
  if (tl::fabs(x) > 3.9f) return tl::copysign(1.0f, x);
  float sum = 0.0f;
  for (int32_t odd = 101; odd > 1; odd -= 2) sum = 2.0f * x * x / float(odd) * (1.0f + sum);
  const float value = 1.12837917f * x * tl::exp(-x * x) * (1.0f + sum);
  return tl::fabs(value) > 1.0f ? tl::copysign(1.0f, x) : value;
}""",
    "erfc": """(float x) {
  if (x == 0.0f || x != x) return x + 1.0f;
  const float size = tl::min(tl::fabs(x), 11.0f), ratio = (size - 2.0f) / (size + 2.0f);
  const float head = tl::bit_cast<float, int32_t>(tl::bit_cast<int32_t, float>(size) & -4096);  // Its square is exact.
  const float terms[] = {TERMS};
  float sum = 0.0f;
  for (const float term : terms) sum = sum * ratio + term;
  const float rest = tl::exp((head - size) * (head + size));
  const float value = (sum + 1.0f) / (2.0f * size + 1.0f) * rest * tl::exp(-head * head);
  return x < 0.0f ? 2.0f - value : value;
}""".replace("TERMS", ", ".join(f"{term}f" for term in SCALED_ERFC[::-1])),
    "remainder": """(float x, float y) {
  const float size = tl::fabs(y);
  float rest = tl::fmod(tl::fabs(x), size + size);  // So the quotient is even, and every step below is exact.
  if (rest + rest > size) {
    rest -= size;
    if (rest + rest >= size) rest -= size;
  }
  return rest * tl::copysign(1.0f, x);
}""",
}

MATH_HELPERS = {name: f"TL_INLINE float {name}{text}" for name, text in _FUNCTIONS.items()} | WIDE_HELPERS
MATH_HELPERS["is_finite"] = "TL_INLINE bool is_finite(float x) { return tl::fabs(x) < tl::infinity(); }"
