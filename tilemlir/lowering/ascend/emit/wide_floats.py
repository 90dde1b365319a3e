"""A float with 61 bits of precision, in integers, and the scalar functions for which f32's own are too few."""

_TYPE = """\
// m * 2^e, where m is 0 or has exactly 61 bits.
struct Wide { int64_t m; int32_t e; };
TL_INLINE Wide normalised(int64_t m, int32_t e) {
  int64_t size = m < 0 ? -m : m;
  if (size == 0) return {0, -1000000};
  for (; size >> 61; ++e) size = size >> 1 | (size & 1);
  for (int32_t step = 32; step; step >>= 1) {
    if (size >> (61 - step) == 0) size <<= step, e -= step;
  }
  return {m < 0 ? -size : size, e};
}
TL_INLINE Wide operator+(Wide a, Wide b) {  // What is shifted out sets the last bit, so a float rounds only once.
  const Wide high = a.e < b.e ? b : a, low = a.e < b.e ? a : b;
  const int32_t gap = high.e - low.e < 62 ? high.e - low.e : 62;
  return normalised(high.m + (low.m >> gap | ((low.m & ((int64_t(1) << gap) - 1)) != 0)), high.e);
}
TL_INLINE Wide operator-(Wide a, Wide b) { return a + Wide{-b.m, b.e}; }
TL_INLINE Wide operator*(Wide a, Wide b) {
  const int64_t a1 = a.m >> 30, a0 = a.m & 0x3fffffff, b1 = b.m >> 30, b0 = b.m & 0x3fffffff;
  return normalised(a1 * b1 + ((a1 * b0 + a0 * b1 + (a0 * b0 >> 30)) >> 30), a.e + b.e + 60);
}
TL_INLINE Wide operator/(Wide a, Wide b) {
  const Wide rough = normalised(a.m / (b.m >> 30), a.e - b.e - 30), rest = a - rough * b;
  return rough + normalised(rest.m / (b.m >> 30), rest.e - b.e - 30);
}"""

_GIVING_WIDE = {
    "wide": """(float x) {  // It must be finite.
  const int32_t bits = tl::bit_cast<int32_t, float>(x), exponent = bits >> 23 & 255;
  const int64_t size = exponent ? (bits & 0x7fffff) | 0x800000 : (bits & 0x7fffff) << 1;
  return normalised(bits < 0 ? -size : size, exponent - 150);
}""",
    "wide_inverse": "(int32_t n) { return normalised((int64_t(1) << 62) / n, -62); }",
    "wide_log_of_two": "() { return {0x162e42fefa39ef35, -61}; }",
    "wide_log": """(tl::Wide x) {
  const int32_t n = x.e + 60 + (x.m > 0x16a09e667f3bcc90);
  const tl::Wide one = tl::wide(1.0f), near_one{x.m, x.e - n}, s = (near_one - one) / (near_one + one), square = s * s;
  tl::Wide sum = tl::wide(0.0f);
  for (int32_t odd = 21; odd > 0; odd -= 2) sum = sum * square + tl::wide_inverse(odd);
  return normalised(n, 0) * tl::wide_log_of_two() + (s + s) * sum;
}""",
    "wide_exp": """(tl::Wide x) {  // Far beyond the range of a float, it only stays there.
  const float rough = tl::nearest_float(x);
  if (tl::fabs(rough) > 400.0f) return normalised(1, rough < 0.0f ? -600 : 600);
  const int32_t n = int32_t(tl::round(rough * 1.44269504f));
  const tl::Wide one = tl::wide(1.0f), rest = x - normalised(n, 0) * tl::wide_log_of_two();
  tl::Wide sum = one;
  for (int32_t term = 11; term; --term) sum = one + sum * rest * tl::wide_inverse(term);
  return {sum.m, sum.e + n};
}""",
    "stirling": """(float x, tl::Wide& divisor) {  // log(gamma(x) * divisor), for a finite x above -50 that is no pole.
  const tl::Wide one = tl::wide(1.0f);
  tl::Wide far = tl::wide(x);
  for (divisor = one; x < 16.0f; x += 1.0f, far = far + one) divisor = divisor * far;
  const tl::Wide inverse = one / far, square = inverse * inverse;
  const int32_t denominators[] = {1188, -1680, 1260, -360, 12};
  tl::Wide sum = tl::wide(0.0f);
  for (const int32_t denominator : denominators) sum = sum * square + tl::wide_inverse(denominator);
  return (far - tl::wide(0.5f)) * tl::wide_log(far) - far + tl::Wide{0x1d67f1c864beb4a6, -61} + sum * inverse;
}""",
}

_GIVING_FLOAT = {
    "nearest_float": """(tl::Wide x) {
  const int32_t dropped = x.e < -186 ? -149 - x.e : 37, exponent = x.e + dropped + 149;
  const int64_t size = x.m < 0 ? -x.m : x.m;
  int32_t bits = exponent > 253 ? 0x7f800000 : 0;
  if (exponent <= 253 && dropped < 62) {
    bits = (exponent << 23) + int32_t((size + (int64_t(1) << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped);
  }
  return x.m < 0 ? -tl::bit_cast<float, int32_t>(bits) : tl::bit_cast<float, int32_t>(bits);
}""",
    "fma": """(float a, float b, float c) {
  if (a == 0.0f || b == 0.0f || !tl::is_finite(a) || !tl::is_finite(b)) return a * b + c;
  return tl::is_finite(c) ? tl::nearest_float(tl::wide(a) * tl::wide(b) + tl::wide(c)) : c;
}""",
    "ldexp": """(float x, int32_t n) {
  if (x == 0.0f || !tl::is_finite(x)) return x;
  const tl::Wide whole = tl::wide(x);
  return tl::nearest_float({whole.m, whole.e + tl::max(-300, tl::min(n, 300))});
}""",
    "hypot": """(float x, float y) {
  if (tl::fabs(x) == tl::infinity() || tl::fabs(y) == tl::infinity()) return tl::infinity();
  if (x != x || y != y || x == 0.0f || y == 0.0f) return tl::fabs(x) + tl::fabs(y);
  const tl::Wide sum = tl::wide(x) * tl::wide(x) + tl::wide(y) * tl::wide(y);
  const tl::Wide rough = tl::wide(tl::sqrt(tl::nearest_float({sum.m, sum.e & 1})));
  const tl::Wide root{rough.m, rough.e + (sum.e >> 1)};
  return tl::nearest_float((root + sum / root) * tl::wide(0.5f));
}""",
    "fmod": """(float x, float y) {
  if (!tl::is_finite(x) || y == 0.0f || y != y) return tl::not_a_number();
  if (tl::fabs(x) < tl::fabs(y)) return x;
  const tl::Wide dividend = tl::wide(tl::fabs(x)), divisor = tl::wide(tl::fabs(y));
  int64_t rest = (dividend.m >> 37) % (divisor.m >> 37);
  for (int32_t gap = dividend.e - divisor.e; gap > 0; gap -= 32) rest = (rest << tl::min(gap, 32)) % (divisor.m >> 37);
  return tl::copysign(tl::nearest_float(normalised(rest, divisor.e + 37)), x);
}""",
    "log10": """(float x) {
  if (!(x > 0.0f && tl::is_finite(x))) return tl::log(x);
  return tl::nearest_float(tl::wide_log(tl::wide(x)) * tl::Wide{0x1bcb7b1526e50e32, -62});
}""",
    "powi": """(float x, int64_t n) {
  const float size = tl::fabs(x), sign = n & 1 ? x : 1.0f;
  if (n == 0 || size == 1.0f) return tl::copysign(1.0f, sign);
  if (size == 0.0f || !tl::is_finite(size)) return tl::copysign(n < 0 ? 1.0f / size : size, sign);
  tl::Wide power = tl::wide(1.0f), square = tl::wide(size);
  if (n < -64 || n > 64) {
    power = tl::wide_exp((normalised(n >> 1, 1) + normalised(n & 1, 0)) * tl::wide_log(square));
  } else {
    for (int64_t left = n < 0 ? -n : n; left; left >>= 1, square = square * square) {
      if (left & 1) power = power * square;
    }
    if (n < 0) power = tl::wide(1.0f) / power;
  }
  return tl::copysign(tl::nearest_float(power), sign);
}""",
    "pow": """(float x, float y) {
  // From 2^40 on, every exponent is even, and the result is 0, 1 or infinite.
  if (tl::trunc(y) == y) return tl::powi(x, int64_t(tl::min(tl::max(y, -1099511627776.0f), 1099511627776.0f)));
  if (x == 1.0f) return x;
  if (x != x || y != y || (x < 0.0f && tl::is_finite(x))) return tl::not_a_number();
  if (x == 0.0f || !tl::is_finite(x)) return y < 0.0f ? 1.0f / tl::fabs(x) : tl::fabs(x);
  return tl::nearest_float(tl::wide_exp(tl::wide(y) * tl::wide_log(tl::wide(x))));
}""",
    "tgamma": """(float x) {
  if (x == 0.0f) return tl::copysign(tl::infinity(), x);
  if (x != x || (x < 0.0f && tl::trunc(x) == x)) return tl::not_a_number();
  if (x > 50.0f) return tl::infinity();
  if (x < -50.0f) return int32_t(x) & 1 ? 0.0f : -0.0f;
  tl::Wide divisor;
  const tl::Wide product = tl::wide_exp(tl::stirling(x, divisor));
  return tl::nearest_float(product / divisor);
}""",
    "lgamma": """(float x) {
  if (!tl::is_finite(x)) return tl::fabs(x);
  if (x <= 0.0f && tl::trunc(x) == x) return tl::infinity();
  if (x == 1.0f || x == 2.0f) return 0.0f;
  tl::Wide divisor;
  const tl::Wide log = tl::stirling(x < -50.0f ? -x : x, divisor);
  if (x < -50.0f) {  // gamma(x) * gamma(-x) = -pi / (x * sin(pi * x))
    const float sine = tl::sin(3.14159265f * tl::fabs(x - tl::round(x)));
    return tl::nearest_float(tl::wide_log(tl::wide(-3.14159265f / (x * sine))) - log);
  }
  return tl::nearest_float(log - tl::wide_log({divisor.m < 0 ? -divisor.m : divisor.m, divisor.e}));
}""",
}

WIDE_HELPERS = {
    "Wide": _TYPE,
    **{name: f"TL_INLINE tl::Wide {name}{text}" for name, text in _GIVING_WIDE.items()},
    **{name: f"TL_INLINE float {name}{text}" for name, text in _GIVING_FLOAT.items()},
}
