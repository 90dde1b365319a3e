// Loads and stores between UB and registers, and the barrier that orders them.
#pragma once

#include "simd.h"

namespace tilemlir_model::simd {

// `pointer` says which tensor is meant. The access is `offset` bytes on, and afterwards the pointer moves by `step`.
struct Address {
    const void* pointer;
    int64_t offset = 0, step = 0;
};

// How elements of `size` bytes lie in memory and in the register.
struct Layout {
    enum Kind { plain, one, doubled, halved, pairs, twice_as_wide, four_times_as_wide, block, one_per_block } kind;
    int size;
};

// A run of unaligned accesses, and the block of memory that it holds between them.
struct Stream {
    Register held;
    int64_t start = 0, end = -1;  // What is held, as addresses.
    int lifetime = -1;
};

struct Offset {
    int64_t bytes = 0;
    int lifetime = -1;
};

Offset make_offset(Site site, int64_t bytes);
Address displaced(const void* pointer, Offset offset, Line line);
void load(Site site, Register& dst, Register* odd, Address address, Layout layout);
void store(Site site, Address address, const Register& src, const Register* odd, const Register& mask, Layout layout);
void load_blocks(Site site, Register& dst, Address address, int64_t stride, const Register& mask, int size);
void store_blocks(Site site, Address address, const Register& src, int64_t stride, const Register& mask, int size);
void load_mask(Site site, Register& dst, Address address, int bytes);
void store_mask(Site site, Address address, const Register& src, int bytes);
void open_stream(Site site, Stream& stream, Address address, int size);
void load_stream(Site site, Register& dst, Stream& stream, Address address, int size);
void store_stream(Site site, Address address, const Register& src, Stream& stream, int size);
void close_stream(Site site, Address address, Stream& stream);
void gather(Site site, Register& dst, Address address, const Register& index, const Register& mask, int size);
void gather_blocks(Site site, Register& dst, Address address, const Register& index, const Register& mask);
void scatter(Site site, Address address, const Register& src, const Register& index, const Register& mask, int size);
void barrier(Site site, bool store_load, bool load_store, bool store_store);

template <typename T> Address advance(T*& pointer, int64_t bytes) {
    Address address{pointer, 0, bytes};
    pointer = reinterpret_cast<T*>(reinterpret_cast<uint64_t>(pointer) + bytes);
    return address;
}

}  // namespace tilemlir_model::simd

namespace AscendC::Reg {

enum class PostLiteral { POST_MODE_NORMAL, POST_MODE_UPDATE };
enum class DataCopyMode { DATA_BLOCK_COPY };
enum class MaskDist { DIST_NORM, DIST_US = 1, DIST_DS = 2, DIST_PACK = 1 };
enum class MemType { VEC_STORE, VEC_LOAD, SCALAR_STORE, SCALAR_LOAD, VEC_ALL, SCALAR_ALL };

#define TILEMLIR_LOAD_DISTS(X)                                                                                        \
    X(DIST_NORM, plain, 0) X(DIST_BRC_B8, one, 1) X(DIST_BRC_B16, one, 2) X(DIST_BRC_B32, one, 4)                     \
    X(DIST_US_B8, doubled, 1) X(DIST_US_B16, doubled, 2) X(DIST_DS_B8, halved, 1) X(DIST_DS_B16, halved, 2)           \
    X(DIST_DINTLV_B8, pairs, 1) X(DIST_DINTLV_B16, pairs, 2) X(DIST_DINTLV_B32, pairs, 4)                             \
    X(DIST_UNPACK_B8, twice_as_wide, 1) X(DIST_UNPACK_B16, twice_as_wide, 2) X(DIST_UNPACK_B32, twice_as_wide, 4)     \
    X(DIST_UNPACK4_B8, four_times_as_wide, 1) X(DIST_BLK, block, 1)                                                   \
    X(DIST_E2B_B16, one_per_block, 2) X(DIST_E2B_B32, one_per_block, 4)
#define TILEMLIR_STORE_DISTS(X)                                                                                       \
    X(DIST_NORM, plain, 0) X(DIST_NORM_B8, plain, 1) X(DIST_NORM_B16, plain, 2) X(DIST_NORM_B32, plain, 4)            \
    X(DIST_FIRST_ELEMENT_B8, one, 1) X(DIST_FIRST_ELEMENT_B16, one, 2) X(DIST_FIRST_ELEMENT_B32, one, 4)              \
    X(DIST_PACK_B16, twice_as_wide, 1) X(DIST_PACK_B32, twice_as_wide, 2) X(DIST_PACK_B64, twice_as_wide, 4)          \
    X(DIST_PACK4_B32, four_times_as_wide, 1)                                                                          \
    X(DIST_INTLV_B8, pairs, 1) X(DIST_INTLV_B16, pairs, 2) X(DIST_INTLV_B32, pairs, 4)
#define TILEMLIR_DIST_NAME(name, kind, size) name,
#define TILEMLIR_DIST_LAYOUT(name, kind, size) {Layout::kind, size},
enum class LoadDist { TILEMLIR_LOAD_DISTS(TILEMLIR_DIST_NAME) };
enum class StoreDist { TILEMLIR_STORE_DISTS(TILEMLIR_DIST_NAME) };

struct AddrReg : TILEMLIR_SIMD::Offset {};
struct UnalignReg : TILEMLIR_SIMD::Stream {};
using UnalignRegForLoad = UnalignReg;
using UnalignRegForStore = UnalignReg;

}  // namespace AscendC::Reg

namespace tilemlir_model::simd {

inline constexpr Layout load_layouts[] = {TILEMLIR_LOAD_DISTS(TILEMLIR_DIST_LAYOUT)};
inline constexpr Layout store_layouts[] = {TILEMLIR_STORE_DISTS(TILEMLIR_DIST_LAYOUT)};

template <typename T, typename U, auto dist, bool dual> constexpr Layout layout_of() {
    constexpr Layout layout = (std::is_same_v<decltype(dist), AscendC::Reg::LoadDist> ? load_layouts : store_layouts)[int(dist)];
    static_assert((layout.kind == Layout::pairs) == dual, "the INTLV and DINTLV modes, and only they, take two registers");
    return {layout.kind, layout.size ? layout.size : size_of(element<T, U>())};
}

template <AscendC::Reg::PostLiteral mode, typename T> Address post_update(T*& pointer, int64_t bytes) {
    static_assert(mode == AscendC::Reg::PostLiteral::POST_MODE_UPDATE, "this form has only POST_MODE_UPDATE");
    return advance(pointer, bytes);
}

template <AscendC::Reg::PostLiteral mode, typename T> Address after_blocks(T*& pointer, int64_t blocks) {
    if (mode == AscendC::Reg::PostLiteral::POST_MODE_UPDATE) return advance(pointer, blocks * kBlock);
    return {pointer, blocks * kBlock};
}

template <AscendC::Reg::MaskDist dist> constexpr int stored_mask_bytes() {
    static_assert(dist != AscendC::Reg::MaskDist::DIST_DS, "a mask is stored with DIST_NORM or DIST_PACK");
    return int(dist) ? 16 : 32;
}

}  // namespace tilemlir_model::simd

namespace AscendC::Reg {

template <typename T>
AddrReg CreateAddrReg(uint16_t index0, uint32_t stride0, uint16_t index1 = 0, uint32_t stride1 = 0, uint16_t index2 = 0,
                      uint32_t stride2 = 0, uint16_t index3 = 0, uint32_t stride3 = 0, TILEMLIR_LINE) {
    uint32_t elements = index0 * stride0 + index1 * stride1 + index2 * stride2 + index3 * stride3;
    return {make_offset(TILEMLIR_SITE(CreateAddrReg), elements * sizeof(T))};
}

#define TILEMLIR_LOAD(dual, odd, ...) \
    load(TILEMLIR_SITE(LoadAlign), dstReg, odd, __VA_ARGS__, TILEMLIR_SIMD::layout_of<T, U, dist, dual>())
#define TILEMLIR_STORE(dual, odd, ...) \
    store(TILEMLIR_SITE(StoreAlign), __VA_ARGS__, srcReg, odd, mask, TILEMLIR_SIMD::layout_of<T, U, dist, dual>())
#define TILEMLIR_UPDATED(pointer) TILEMLIR_SIMD::post_update<postMode>(pointer, postUpdateStride * int64_t(sizeof(T)))

template <typename T = DefaultType, LoadDist dist = LoadDist::DIST_NORM, typename U>
void LoadAlign(U& dstReg, T* srcAddr, TILEMLIR_LINE) { TILEMLIR_LOAD(false, nullptr, {srcAddr}); }
template <typename T = DefaultType, PostLiteral postMode, LoadDist dist = LoadDist::DIST_NORM, typename U>
void LoadAlign(U& dstReg, T*& srcAddr, int32_t postUpdateStride, TILEMLIR_LINE) {
    TILEMLIR_LOAD(false, nullptr, TILEMLIR_UPDATED(srcAddr));
}
template <typename T = DefaultType, LoadDist dist = LoadDist::DIST_NORM, typename U>
void LoadAlign(U& dstReg, T* srcAddr, AddrReg offset, TILEMLIR_LINE) { TILEMLIR_LOAD(false, nullptr, displaced(srcAddr, offset, line)); }

template <typename T = DefaultType, LoadDist dist, typename U>
void LoadAlign(U& dstReg, U& dstReg1, T* srcAddr, TILEMLIR_LINE) { TILEMLIR_LOAD(true, &dstReg1, {srcAddr}); }
template <typename T = DefaultType, PostLiteral postMode, LoadDist dist, typename U>
void LoadAlign(U& dstReg, U& dstReg1, T*& srcAddr, int32_t postUpdateStride, TILEMLIR_LINE) {
    TILEMLIR_LOAD(true, &dstReg1, TILEMLIR_UPDATED(srcAddr));
}
template <typename T = DefaultType, LoadDist dist, typename U>
void LoadAlign(U& dstReg, U& dstReg1, T* srcAddr, AddrReg offset, TILEMLIR_LINE) {
    TILEMLIR_LOAD(true, &dstReg1, displaced(srcAddr, offset, line));
}

template <typename T = DefaultType, StoreDist dist = StoreDist::DIST_NORM, typename U>
void StoreAlign(T* dstAddr, U& srcReg, MaskReg& mask, TILEMLIR_LINE) { TILEMLIR_STORE(false, nullptr, {dstAddr}); }
template <typename T = DefaultType, PostLiteral postMode, StoreDist dist = StoreDist::DIST_NORM, typename U>
void StoreAlign(T*& dstAddr, U& srcReg, int32_t postUpdateStride, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_STORE(false, nullptr, TILEMLIR_UPDATED(dstAddr));
}
template <typename T = DefaultType, StoreDist dist = StoreDist::DIST_NORM, typename U>
void StoreAlign(T* dstAddr, U& srcReg, AddrReg offset, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_STORE(false, nullptr, displaced(dstAddr, offset, line));
}

template <typename T = DefaultType, StoreDist dist, typename U>
void StoreAlign(T* dstAddr, U& srcReg, U& srcReg1, MaskReg& mask, TILEMLIR_LINE) { TILEMLIR_STORE(true, &srcReg1, {dstAddr}); }
template <typename T = DefaultType, StoreDist dist, typename U>
void StoreAlign(T* dstAddr, U& srcReg, U& srcReg1, AddrReg offset, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_STORE(true, &srcReg1, displaced(dstAddr, offset, line));
}

#define TILEMLIR_SIZE TILEMLIR_SIMD::size_of(TILEMLIR_SIMD::element<T, U>())

template <typename T = DefaultType, DataCopyMode dataMode, typename U>
void LoadAlign(U& dstReg, T* srcAddr, uint32_t dataBlockStride, MaskReg& mask, TILEMLIR_LINE) {
    load_blocks(TILEMLIR_SITE(LoadAlign), dstReg, {srcAddr}, dataBlockStride, mask, TILEMLIR_SIZE);
}
template <typename T = DefaultType, DataCopyMode dataMode, PostLiteral postMode, typename U>
void LoadAlign(U& dstReg, T*& srcAddr, uint32_t dataBlockStride, uint32_t repeatStride, MaskReg& mask, TILEMLIR_LINE) {
    auto address = TILEMLIR_SIMD::after_blocks<postMode>(srcAddr, repeatStride);
    load_blocks(TILEMLIR_SITE(LoadAlign), dstReg, address, dataBlockStride, mask, TILEMLIR_SIZE);
}
template <typename T = DefaultType, DataCopyMode dataMode, typename U>
void StoreAlign(T* dstAddr, U& srcReg, uint32_t dataBlockStride, MaskReg& mask, TILEMLIR_LINE) {
    store_blocks(TILEMLIR_SITE(StoreAlign), {dstAddr}, srcReg, dataBlockStride, mask, TILEMLIR_SIZE);
}
template <typename T = DefaultType, DataCopyMode dataMode, PostLiteral postMode, typename U>
void StoreAlign(T*& dstAddr, U& srcReg, uint32_t dataBlockStride, uint32_t repeatStride, MaskReg& mask, TILEMLIR_LINE) {
    auto address = TILEMLIR_SIMD::after_blocks<postMode>(dstAddr, repeatStride);
    store_blocks(TILEMLIR_SITE(StoreAlign), address, srcReg, dataBlockStride, mask, TILEMLIR_SIZE);
}

#define TILEMLIR_LOAD_MASK(...) load_mask(TILEMLIR_SITE(LoadAlign), mask, __VA_ARGS__, int(dist) == 1 ? 16 : int(dist) ? 64 : 32)
#define TILEMLIR_STORE_MASK(...) store_mask(TILEMLIR_SITE(StoreAlign), __VA_ARGS__, mask, TILEMLIR_SIMD::stored_mask_bytes<dist>())
template <typename T, MaskDist dist = MaskDist::DIST_NORM>
void LoadAlign(MaskReg& mask, T* srcAddr, TILEMLIR_LINE) { TILEMLIR_LOAD_MASK({srcAddr}); }
template <typename T, MaskDist dist = MaskDist::DIST_NORM>
void LoadAlign(MaskReg& mask, T* srcAddr, AddrReg offset, TILEMLIR_LINE) { TILEMLIR_LOAD_MASK(displaced(srcAddr, offset, line)); }
template <typename T, PostLiteral postMode, MaskDist dist = MaskDist::DIST_NORM>
void LoadAlign(MaskReg& mask, T*& srcAddr, int32_t offset, TILEMLIR_LINE) {
    TILEMLIR_LOAD_MASK(TILEMLIR_SIMD::post_update<postMode>(srcAddr, offset));
}
template <typename T, MaskDist dist = MaskDist::DIST_NORM>
void StoreAlign(T* dstAddr, MaskReg& mask, TILEMLIR_LINE) { TILEMLIR_STORE_MASK({dstAddr}); }
template <typename T, MaskDist dist = MaskDist::DIST_NORM>
void StoreAlign(T* dstAddr, MaskReg& mask, AddrReg offset, TILEMLIR_LINE) { TILEMLIR_STORE_MASK(displaced(dstAddr, offset, line)); }
template <typename T, PostLiteral postMode, MaskDist dist = MaskDist::DIST_NORM>
void StoreAlign(T*& dstAddr, MaskReg& mask, int32_t offset, TILEMLIR_LINE) {
    TILEMLIR_STORE_MASK(TILEMLIR_SIMD::post_update<postMode>(dstAddr, offset));
}

template <typename T> void LoadUnAlignPre(UnalignReg& ureg, T* srcAddr, TILEMLIR_LINE) {
    open_stream(TILEMLIR_SITE(LoadUnAlignPre), ureg, {srcAddr}, sizeof(T));
}
template <typename T = DefaultType, typename U> void LoadUnAlign(U& dstReg, UnalignReg& ureg, T* srcAddr, TILEMLIR_LINE) {
    load_stream(TILEMLIR_SITE(LoadUnAlign), dstReg, ureg, {srcAddr, 0, TILEMLIR_SIMD::kBytes}, TILEMLIR_SIZE);
}
template <typename T = DefaultType, PostLiteral postMode = PostLiteral::POST_MODE_UPDATE, typename U>
void LoadUnAlign(U& dstReg, UnalignReg& ureg, T*& srcAddr, uint32_t postUpdateStride, TILEMLIR_LINE) {
    load_stream(TILEMLIR_SITE(LoadUnAlign), dstReg, ureg, TILEMLIR_UPDATED(srcAddr), TILEMLIR_SIZE);
}
template <typename T = DefaultType, typename U> void Load(U& dstReg, T* srcAddr, TILEMLIR_LINE) {
    UnalignReg ureg;
    open_stream(TILEMLIR_SITE(Load), ureg, {srcAddr}, sizeof(T));
    load_stream(TILEMLIR_SITE(Load), dstReg, ureg, {srcAddr}, TILEMLIR_SIZE);
}

template <typename T = DefaultType, PostLiteral postMode = PostLiteral::POST_MODE_UPDATE, typename U>
void StoreUnAlign(T*& dstAddr, U& srcReg, UnalignReg& ureg, uint32_t postUpdateStride, TILEMLIR_LINE) {
    store_stream(TILEMLIR_SITE(StoreUnAlign), TILEMLIR_UPDATED(dstAddr), srcReg, ureg, TILEMLIR_SIZE);
}
template <typename T, PostLiteral postMode = PostLiteral::POST_MODE_UPDATE>
void StoreUnAlignPost(T*& dstAddr, UnalignReg& ureg, int32_t postUpdateStride, TILEMLIR_LINE) {
    close_stream(TILEMLIR_SITE(StoreUnAlignPost), TILEMLIR_UPDATED(dstAddr), ureg);
}
template <typename T = DefaultType, typename U>
void Store(T* dstAddr, U& srcReg, uint32_t count = TILEMLIR_SIMD::kBytes / sizeof(T), TILEMLIR_LINE) {
    UnalignReg ureg;
    store_stream(TILEMLIR_SITE(Store), TILEMLIR_SIMD::advance(dstAddr, count * sizeof(T)), srcReg, ureg, TILEMLIR_SIZE);
    close_stream(TILEMLIR_SITE(Store), {dstAddr}, ureg);
}

template <typename T0 = DefaultType, typename T1, typename T2 = DefaultType, typename T3, typename T4>
void Gather(T3& dstReg, T1* baseAddr, T4& index, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Gather, T0, T3, kWideIntegers | kFloats);
    static_assert(type_of<T1> == type || (type_of<T1> == i8 && type == i16) || (type_of<T1> == u8 && type == u16),
                  "Gather keeps the type, but widens 8-bit integers to 16 bits");
    static_assert(element<T2, T4>() == (size_of(type) == 4 ? u32 : u16), "the indices are unsigned and as wide as the result");
    gather(TILEMLIR_SITE(Gather), dstReg, {baseAddr}, index, mask, sizeof(T1));
}
template <typename T = DefaultType, typename U, typename S>
void GatherB(U& dstReg, T* baseAddr, S& index, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(GatherB, T, U, kAny);
    static_assert(element<DefaultType, S>() == u32, "the indices of GatherB are uint32_t");
    gather_blocks(TILEMLIR_SITE(GatherB), dstReg, {baseAddr}, index, mask);
}
template <typename T = DefaultType, typename U = DefaultType, typename S, typename V>
void Scatter(T* baseAddr, S& srcReg, V& index, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_TAKES(Scatter, T, S, kNumbers);
    static_assert(element<U, V>() == (size_of(type) == 4 ? u32 : u16), "the indices are uint32_t for 32 bits, else uint16_t");
    scatter(TILEMLIR_SITE(Scatter), {baseAddr}, srcReg, index, mask, sizeof(T));
}

template <MemType src, MemType dst> void LocalMemBar(TILEMLIR_LINE) {
    constexpr bool all = src == MemType::VEC_ALL && dst == MemType::VEC_ALL;
    constexpr bool from_store = src == MemType::VEC_STORE, from_load = src == MemType::VEC_LOAD;
    constexpr bool to_store = dst == MemType::VEC_STORE, to_load = dst == MemType::VEC_LOAD;
    static_assert(all || (from_store && (to_load || to_store)) || (from_load && to_store),
                  "the model has LocalMemBar from VEC_STORE to VEC_LOAD or VEC_STORE, from VEC_LOAD to VEC_STORE, and "
                  "from VEC_ALL to VEC_ALL");
    TILEMLIR_SIMD::barrier(TILEMLIR_SITE(LocalMemBar), all || to_load, all || from_load, all || (from_store && to_store));
}

}  // namespace AscendC::Reg
