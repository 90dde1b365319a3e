"""The small functions that an emitted kernel calls. A file holds only those that it uses."""

from tilemlir.lowering.c_printer import RING_HELPER
from tilemlir.lowering.c_scalars import SCALAR_HELPERS
from tilemlir.targets.ascend import Chip

_SCALARS = {
    "Ring": RING_HELPER,
    "clamp": "TL_INLINE int64_t clamp(int64_t n, int64_t low, int64_t high) "
    "{ return n < low ? low : n > high ? high : n; }",
    "twice": """\
// Fills have no 8-bit form, so they write pairs of bytes.
TL_INLINE int16_t twice(int8_t byte) { return int16_t(uint8_t(byte) * 0x101); }""",
    "from_unsigned": """\
// The scalar unit converts only signed integers. The last bit stays set, so that the half rounds alike.
TL_INLINE float from_unsigned(uint64_t x) {
  return x >> 63 ? 2.0f * float(int64_t(x >> 1 | (x & 1))) : float(int64_t(x));
}""",
    "uncached": """\
template <class T> TL_INLINE AscendC::GlobalTensor<T> uncached(AscendC::GlobalTensor<T> tensor) {
  tensor.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);
  return tensor;
}""",
    "from_fp8": """\
// F is the number of fraction bits: 3 in E4M3 and 2 in E5M2.
template <int F> TL_INLINE float from_fp8(int8_t byte) {
  constexpr int32_t bias = F == 3 ? 7 : 15, infinite = F == 3 ? 0x7f : 0x7c;
  const int32_t size = byte & 0x7f, special = size == 0x7c ? 0x7f800000 : 0x7fc00000;
  const int32_t bits = size < infinite ? (size << (23 - F)) + ((127 - bias) << 23) : special;
  const float x = size < 1 << F ? float(size) / float(1 << (bias - 1 + F)) : tl::bit_cast<float, int32_t>(bits);
  return byte < 0 ? -x : x;
}""",
    "to_fp8": """\
// Rounds to nearest even. Overflow gives infinity, or NaN in E4M3.
template <int F> TL_INLINE int8_t to_fp8(float x) {
  constexpr int32_t bias = F == 3 ? 7 : 15, least_normal = (128 - bias) << 23, unit = least_normal + ((23 - F) << 23);
  const int32_t bits = tl::bit_cast<int32_t, float>(x), size = bits & 0x7fffffff;
  int32_t code = 0x7f;
  if (size < least_normal) {
    code = tl::bit_cast<int32_t, float>(tl::bit_cast<float, int32_t>(size) + tl::bit_cast<float, int32_t>(unit)) - unit;
  } else if (size <= 0x7f800000) {
    code = ((size + (1 << (22 - F)) - 1 + (size >> (23 - F) & 1)) >> (23 - F)) - ((127 - bias) << F);
    code = tl::min(code, F == 3 ? 0x7f : 0x7c);
  }
  return int8_t(code | (bits < 0 ? 0x80 : 0));
}""",
}

_VECTOR_CORE = {
    "gm_to_ub": """\
// Each row starts `left` elements into a 32-byte block of UB, and `pad` fills out its first and last blocks.
template <class T>
TL_INLINE void gm_to_ub(const AscendC::LocalTensor<T>& dst, const AscendC::GlobalTensor<T>& src, int64_t rows,
    int64_t columns, int64_t gm_pitch, int64_t ub_pitch, T pad = 0, int64_t left = 0) {
  if (columns == 0) return;
  constexpr int64_t size = sizeof(T), block = 32 / size;
  const int64_t right = -(left + columns) & (block - 1), gap = (gm_pitch - columns) * size;
  const AscendC::DataCopyPadExtParams<T> padding(left + right > 0, left, right, pad);
  const int64_t step = gap >= 0 && gap <= 0xffffffff ? 4095 : 1;  // The rows that one call can take.
  for (int64_t row = 0; row < rows; row += step) {
    AscendC::DataCopyExtParams params;
    params.blockCount = tl::min(rows - row, step);
    params.blockLen = columns * size;
    params.srcStride = step > 1 ? gap : 0;
    params.dstStride = (ub_pitch - left - columns - right) / block;
    AscendC::DataCopyPad(dst[row * ub_pitch], src[row * gm_pitch], params, padding);
  }
}""",
    "ub_to_gm": """\
template <class T>
TL_INLINE void ub_to_gm(const AscendC::GlobalTensor<T>& dst, const AscendC::LocalTensor<T>& src, int64_t rows,
    int64_t columns, int64_t gm_pitch, int64_t ub_pitch) {
  if (columns == 0) return;
  constexpr int64_t size = sizeof(T), block = 32 / size;
  const int64_t gap = (gm_pitch - columns) * size;
  const int64_t step = gap >= 0 && gap <= 0xffffffff ? 4095 : 1;  // The rows that one call can take.
  for (int64_t row = 0; row < rows; row += step) {
    AscendC::DataCopyExtParams params;
    params.blockCount = tl::min(rows - row, step);
    params.blockLen = columns * size;
    params.srcStride = (ub_pitch - columns) / block;
    params.dstStride = step > 1 ? gap : 0;
    AscendC::DataCopyPad(dst[row * gm_pitch], src[row * ub_pitch], params);
  }
}""",
    "set_blocks": """\
// Sets the 32-byte blocks from `left` to `right` in the rows from `top` to `bottom`, which are `pitch` blocks apart.
template <class T>
TL_INLINE void set_blocks(const AscendC::LocalTensor<T>& dst, T value, int32_t top, int32_t bottom, int32_t left,
    int32_t right, int32_t pitch) {
  constexpr int32_t block = 32 / sizeof(T);
  if (top >= bottom || left >= right) return;
  if constexpr (sizeof(T) == 1) {
    tl::set_blocks(dst.template ReinterpretCast<int16_t>(), tl::twice(value), top, bottom, left, right, pitch);
  } else if constexpr (sizeof(T) == 8) {  // Duplicate has no such form, and the value is 0.
    tl::set_blocks(dst.template ReinterpretCast<int32_t>(), 0, top, bottom, left, right, pitch);
  } else if (right - left == pitch) {
    AscendC::Duplicate(dst[top * pitch * block], value, (bottom - top) * pitch * block);
  } else if (pitch > 255 || (bottom - top) * 8 <= right - left) {
    for (int32_t row = top; row < bottom; ++row)
      AscendC::Duplicate(dst[(row * pitch + left) * block], value, (right - left) * block);
  } else {  // A repeat for each row.
    for (int32_t row = top; row < bottom; row += 255)
      for (int32_t first = left; first < right; first += 8)
        AscendC::Duplicate(dst[(row * pitch + first) * block], value, uint64_t(tl::min(right - first, 8) * block),
                           tl::min(bottom - row, 255), 1, pitch);
  }
}""",
    "pad_window": """\
// Pads the blocks of a tile that the load of a ragged window left alone. A whole window issues nothing.
template <class T>
TL_INLINE void pad_window(const AscendC::LocalTensor<T>& dst, T value, int32_t rows, int32_t columns, int32_t pitch,
    int32_t bottom, int32_t right, int32_t top = 0, int32_t left = 0) {
  constexpr int32_t block = 32 / sizeof(T);
  const int32_t width = (columns + block - 1) / block;
  if (left == right) bottom = top;
  tl::set_blocks(dst, value, 0, top, 0, width, pitch / block);
  tl::set_blocks(dst, value, top, bottom, 0, left / block, pitch / block);
  tl::set_blocks(dst, value, top, bottom, (right + block - 1) / block, width, pitch / block);
  tl::set_blocks(dst, value, bottom, rows, 0, width, pitch / block);
}""",
    "get_fresh": """\
// The scalar unit's cache does not see what copies write.
template <class T> TL_INLINE T get_fresh(const AscendC::GlobalTensor<T>& src, int64_t offset) {
  AscendC::DataCacheCleanAndInvalid<T, AscendC::CacheLine::SINGLE_CACHE_LINE, AscendC::DcciDst::CACHELINE_OUT>(
      src[offset]);
  return src.GetValue(offset);
}""",
}

_CUBE_CORE = {
    "gm_to_l1": """\
// Rows become fractals, in columns that are `height` rows high. A pitch beyond 16 bits takes a call for each row.
template <class T>
TL_INLINE void gm_to_l1(const AscendC::LocalTensor<T>& dst, const AscendC::GlobalTensor<T>& src, int64_t rows,
    int64_t columns, int64_t gm_pitch, uint16_t height) {
  if (rows == 0 || columns == 0) return;
  const bool at_once = gm_pitch >= columns && gm_pitch <= 65535;
  AscendC::Nd2NzParams params;
  params.ndNum = 1;
  params.nValue = at_once ? rows : 1;
  params.dValue = columns;
  params.srcNdMatrixStride = 0;
  params.srcDValue = at_once ? gm_pitch : columns;
  params.dstNzC0Stride = height;
  params.dstNzNStride = 1;
  params.dstNzMatrixStride = 0;
  for (int64_t row = 0; row < rows; row += params.nValue)
    AscendC::DataCopy(dst[row * (32 / sizeof(T))], src[row * gm_pitch], params);
}""",
    "nz_to_l1": """\
// Each run of GM is one column of fractals. A gap beyond 16 bits takes a call for each run.
template <class T>
TL_INLINE void nz_to_l1(const AscendC::LocalTensor<T>& dst, const AscendC::GlobalTensor<T>& src, int64_t runs,
    int64_t length, int64_t gm_pitch, uint16_t height) {
  constexpr int32_t block = 32 / sizeof(T);
  const int64_t rows = length / block, gap = gm_pitch / block - rows;
  const bool at_once = gap <= 65535;
  const AscendC::DataCopyParams params(at_once ? runs : 1, rows, at_once ? gap : 0, height - rows);
  for (int64_t run = 0; rows && run < runs; run += params.blockCount)
    AscendC::DataCopy(dst[run * height * block], src[run * gm_pitch], params);
}""",
    "scales_to_l1": """\
// Two scales move as one half, and the transpose puts those of 16 rows in a block.
TL_INLINE void scales_to_l1(const AscendC::LocalTensor<int8_t>& dst, const AscendC::GlobalTensor<int8_t>& src,
    int64_t rows, int64_t columns, int64_t gm_pitch, uint16_t pair_stride) {
  if (rows == 0 || columns == 0) return;
  AscendC::GlobalTensor<half> pairs;
  pairs.SetGlobalBuffer((__gm__ half*)src.GetPhyAddr());
  AscendC::DataCopy(dst.ReinterpretCast<half>(), pairs,
      AscendC::Dn2NzParams(1, columns / 2, rows, 0, gm_pitch / 2, pair_stride, 1, 0));
}""",
    "load_scaled": """\
template <class T>
TL_INLINE void load_scaled(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
    const AscendC::LocalTensor<fp8_e8m0_t>& scales, int32_t first, uint8_t down, uint8_t across, uint16_t src_stride,
    uint8_t pairs, uint16_t pair_stride) {
  AscendC::LoadData(dst, src, scales[first * 32],
      AscendC::LoadData2DParamsV2(0, 0, down, across, src_stride, down, false, 0),
      AscendC::LoadData2DMxParams(0, 0, down, pairs, pair_stride, pairs));
}""",
    "fill_blocks": """\
template <class T>
TL_INLINE void fill_blocks(const AscendC::LocalTensor<T>& dst, T value, uint16_t repeats, uint16_t blocks,
    uint16_t gap) {
  if constexpr (sizeof(T) == 1) {
    tl::fill_blocks(dst.template ReinterpretCast<int16_t>(), tl::twice(value), repeats, blocks, gap);
  } else {
    AscendC::Fill(dst, AscendC::InitConstValueParams<T>(repeats, blocks, gap, value));
  }
}""",
    "zero_outside": """\
// Zeroes what gm_to_l1 of a ragged window leaves of a tile. A whole window issues nothing.
template <class T>
TL_INLINE void zero_outside(const AscendC::LocalTensor<T>& dst, int32_t rows, int32_t columns, int32_t tile_rows,
    int32_t tile_columns, int32_t height) {
  using Zeros = AscendC::InitConstValueParams<uint16_t>;
  constexpr int32_t block = 32 / sizeof(T);
  const AscendC::LocalTensor<uint16_t> words = dst.template ReinterpretCast<uint16_t>();
  const int32_t begun = rows ? (columns + block - 1) / block : 0, all = (tile_columns + block - 1) / block;
  const int32_t below = tile_rows - rows;
  if (begun && below) AscendC::Fill(words[rows * 16], Zeros(begun, below, height - below, 0));
  if (begun < all) AscendC::Fill(words[begun * height * 16], Zeros(all - begun, tile_rows, height - tile_rows, 0));
}""",
    "load_3d": """\
// A 1x1 convolution window moves any part of an NZ tile in one call.
template <class T>
TL_INLINE void load_3d(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src, uint16_t first_row,
    uint16_t rows, uint16_t columns, uint16_t height, bool transpose) {
  AscendC::LoadData3DParamsV2<T> params;
  params.l1H = 1;
  params.l1W = height;
  params.channelSize = columns;
  params.kExtension = columns;
  params.mExtension = rows;
  params.mStartPt = first_row;
  params.enTranspose = transpose;
  AscendC::LoadData(dst, src, params);
}""",
    "mmad_params": """\
TL_INLINE AscendC::MmadParams mmad_params(uint16_t m, uint16_t n, uint16_t k, bool clear, bool align_k = false) {
  AscendC::MmadParams params;
  params.m = m;
  params.n = n;
  params.k = k;
  params.cmatrixInitVal = clear;
  params.kDirectionAlign = align_k;
  return params;
}""",
    "without_gemv": """\
TL_INLINE AscendC::MmadParams without_gemv(AscendC::MmadParams params) {
  params.disableGemv = true;
  return params;
}""",
    "with_unit_flag": """\
TL_INLINE AscendC::MmadParams with_unit_flag(AscendC::MmadParams params, uint8_t unit_flag) {
  params.unitFlag = unit_flag;
  return params;
}""",
    "l0c_to_gm": """\
// Fractals become rows, through a ReLU and a conversion. A pitch beyond 32 bits takes a call for each row.
template <class T, class U, class... Table>
TL_INLINE void l0c_to_gm(const AscendC::GlobalTensor<T>& dst, const AscendC::LocalTensor<U>& src, int64_t rows,
    int64_t columns, int64_t gm_pitch, uint16_t height, QuantMode_t conversion, bool relu, float scale = 0.0f,
    uint8_t unit_flag = 0, const Table&... column_scales) {
  if (rows == 0 || columns == 0) return;
  const bool at_once = gm_pitch >= columns && gm_pitch <= 0xffffffff;
  AscendC::TL_FIXPIPE_PARAMS params;
  params.nSize = columns;
  params.mSize = at_once ? rows : 1;
  params.srcStride = height;
  params.dstStride = at_once ? gm_pitch : columns;
  params.quantPre = conversion;
  params.reluEn = relu;
  params.unitFlag = unit_flag;
  // Bit 46 asks for signed bytes.
  params.deqScalar = tl::bit_cast<uint32_t, float>(scale) | uint64_t(sizeof(T) == 1) << 46;
  for (int64_t row = 0; row < rows; row += params.mSize)
    AscendC::Fixpipe(dst[row * gm_pitch], src[row * 16], column_scales..., params);
}""",
}

_BETWEEN_CORES = {
    "ub_to_l1": """\
// Rows become fractals: a call for each 32-byte column.
template <class T>
TL_INLINE void ub_to_l1(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src, int32_t rows,
    int32_t columns, int32_t ub_pitch, int32_t height) {
  constexpr int32_t block = 32 / sizeof(T);
  for (int32_t row = 0; row < rows; row += 4095) {
    const AscendC::DataCopyParams params(tl::min(rows - row, 4095), 1, ub_pitch / block - 1, 0);
    for (int32_t column = 0; column < columns; column += block)
      AscendC::DataCopy(dst[column * height + row * block], src[row * ub_pitch + column], params);
  }
}""",
    "ROWS_IN_UB": "constexpr AscendC::FixpipeConfig ROWS_IN_UB = {AscendC::CO2Layout::ROW_MAJOR, true};",
    "split_to_ub": """\
// In one call, vector core 0 gets the first `rows` rows and core 1 the next.
template <class T>
TL_INLINE void split_to_ub(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src, uint16_t rows,
    uint16_t columns, uint32_t ub_pitch, uint16_t height) {
  AscendC::TL_FIXPIPE_PARAMS params(columns, 2 * rows, height, ub_pitch);
  params.dualDstCtl = 1;
  AscendC::Fixpipe<T, T, tl::ROWS_IN_UB>(dst, src, params);
}""",
    "split_columns_to_ub": """\
// In one call, vector core 0 gets the first `columns` columns and core 1 the next.
template <class T>
TL_INLINE void split_columns_to_ub(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
    uint16_t rows, uint16_t columns, uint32_t ub_pitch, uint16_t height) {
  AscendC::TL_FIXPIPE_PARAMS params(2 * columns, rows, height, ub_pitch);
  params.dualDstCtl = 2;
  AscendC::Fixpipe<T, T, tl::ROWS_IN_UB>(dst, src, params);
}""",
    "l0c_to_ub": """\
// A call for each vector core, which may convert. Core 1's part starts at `second_row` and `second_column`.
template <class T, class U>
TL_INLINE void l0c_to_ub(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<U>& src, uint16_t rows,
    uint16_t columns, uint32_t ub_pitch, uint16_t height, int32_t second_row, QuantMode_t conversion, bool relu,
    int32_t second_column = 0) {
  AscendC::TL_FIXPIPE_PARAMS params(columns, rows, height, ub_pitch);
  params.quantPre = conversion;
  params.reluEn = relu;
  AscendC::Fixpipe<T, U, tl::ROWS_IN_UB>(dst, src, params);
  params.subBlockId = true;
  AscendC::Fixpipe<T, U, tl::ROWS_IN_UB>(dst, src[second_column * height + second_row * 16], params);
}""",
}


def device_helpers(chip: Chip) -> dict[str, str]:
    helpers = {**SCALAR_HELPERS, **_SCALARS, **_VECTOR_CORE, **_CUBE_CORE, **_BETWEEN_CORES}
    return {name: text.replace("TL_FIXPIPE_PARAMS", chip.fixpipe_params) for name, text in helpers.items()}


CORE_COUNT_HELPERS = {
    "count_cores": """\
inline int count_cores(aclrtDevAttr kind, int64_t* count) {
  int32_t device;
  if (const aclError status = aclrtGetDevice(&device)) return status;
  return aclrtGetDeviceInfo(uint32_t(device), kind, count);
}""",
    "limit_cores": """\
// A stream may be limited to some of the cores. A block takes `each` of this kind. Not every chip has such limits.
inline void limit_cores(void* stream, aclrtDevResLimitType kind, uint32_t each, int64_t* count) {
  uint32_t limit = 0;
  if (aclrtGetStreamResLimit(stream, kind, &limit) != ACL_SUCCESS || limit == 0) return;
  if (limit / each < *count) *count = limit < each ? 1 : limit / each;
}""",
}
