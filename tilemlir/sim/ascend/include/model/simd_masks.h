// Mask registers.
#pragma once

#include "simd.h"

namespace tilemlir_model::simd {

enum class Logic { And, Or, Xor, Not, Move };

// Sets every `step`th of the first `count` lanes.
void make_mask(Site site, Register& dst, int size, int64_t count, int step = 1);
void mask_logic(Site site, Logic op, Register& dst, const Register& a, const Register& b, const Register* mask);
void mask_from_bits(Site site, Register& dst, const Register& src, int size, int offset);

// These move lanes of `size` cells, so they serve masks and data alike.
void select(Site site, Register& dst, const Register& a, const Register& b, const Register& mask, int size);
void interleave(Site site, Register& dst0, Register& dst1, const Register& a, const Register& b, int size, bool undo);
void pack(Site site, Register& dst, const Register& src, int size, bool high);
void unpack(Site site, Register& dst, const Register& src, int size, bool high, bool extend_sign);

}  // namespace tilemlir_model::simd

namespace AscendC::Reg {

enum class MaskPattern { ALL, VL1, VL2, VL3, VL4, VL8, VL16, VL32, VL64, VL128, M3, M4, H, Q, ALLF = 15 };

template <typename T, MaskPattern mode = MaskPattern::ALL, const RegTrait& regTrait = RegTraitNumOne>
MaskReg CreateMask(TILEMLIR_LINE) {
    constexpr int lanes = TILEMLIR_SIMD::kBytes / sizeof(typename RegTensor<T, regTrait>::ActualT);
    constexpr int counts[] = {lanes, 1, 2, 3, 4, 8, 16, 32, 64, 128, lanes, lanes, lanes / 2, lanes / 4, 0, 0};
    static_assert(counts[int(mode)] <= lanes, "the pattern has more lanes than a register of this type");
    MaskReg mask;
    make_mask(TILEMLIR_SITE(CreateMask), mask, sizeof(T), counts[int(mode)],
              mode == MaskPattern::M3 ? 3 : mode == MaskPattern::M4 ? 4 : 1);
    return mask;
}

template <typename T, const RegTrait& regTrait = RegTraitNumOne> MaskReg UpdateMask(uint32_t& scalarValue, TILEMLIR_LINE) {
    constexpr uint32_t lanes = TILEMLIR_SIMD::kBytes / sizeof(typename RegTensor<T, regTrait>::ActualT);
    MaskReg mask;
    make_mask(TILEMLIR_SITE(UpdateMask), mask, sizeof(T), scalarValue);
    scalarValue = scalarValue < lanes ? 0 : scalarValue - lanes;
    return mask;
}

#define TILEMLIR_MASK_LOGIC(Name)                                                                \
    inline void Name(MaskReg& dst, MaskReg& src0, MaskReg& src1, MaskReg& mask, TILEMLIR_LINE) { \
        mask_logic(TILEMLIR_SITE(Name), TILEMLIR_SIMD::Logic::Name, dst, src0, src1, &mask);     \
    }
TILEMLIR_MASK_LOGIC(And)
TILEMLIR_MASK_LOGIC(Or)
TILEMLIR_MASK_LOGIC(Xor)
inline void Not(MaskReg& dst, MaskReg& src, MaskReg& mask, TILEMLIR_LINE) {
    mask_logic(TILEMLIR_SITE(Not), TILEMLIR_SIMD::Logic::Not, dst, src, src, &mask);
}
inline void Move(MaskReg& dst, MaskReg& src, MaskReg& mask, TILEMLIR_LINE) {
    mask_logic(TILEMLIR_SITE(Move), TILEMLIR_SIMD::Logic::Move, dst, src, src, &mask);
}
inline void Move(MaskReg& dst, MaskReg& src, TILEMLIR_LINE) {
    mask_logic(TILEMLIR_SITE(Move), TILEMLIR_SIMD::Logic::Move, dst, src, src, nullptr);
}
inline void Select(MaskReg& dst, MaskReg& src0, MaskReg& src1, MaskReg& mask, TILEMLIR_LINE) {
    TILEMLIR_SIMD::select(TILEMLIR_SITE(Select), dst, src0, src1, mask, 1);
}

template <HighLowPart part = HighLowPart::LOWEST> void Pack(MaskReg& dst, MaskReg& src, TILEMLIR_LINE) {
    pack(TILEMLIR_SITE(Pack), dst, src, 1, part == HighLowPart::HIGHEST);
}
template <HighLowPart part = HighLowPart::LOWEST> void UnPack(MaskReg& dst, MaskReg& src, TILEMLIR_LINE) {
    unpack(TILEMLIR_SITE(UnPack), dst, src, 1, part == HighLowPart::HIGHEST, false);
}

#define TILEMLIR_INTERLEAVE(Name, undo)                                                                           \
    template <typename T> void Name(MaskReg& dst0, MaskReg& dst1, MaskReg& src0, MaskReg& src1, TILEMLIR_LINE) {  \
        interleave(TILEMLIR_SITE(Name), dst0, dst1, src0, src1, sizeof(typename RegTensor<T>::ActualT), undo);    \
    }                                                                                                             \
    template <typename T = DefaultType, typename U> void Name(U& dst0, U& dst1, U& src0, U& src1, TILEMLIR_LINE) { \
        TILEMLIR_TAKES(Name, T, U, kNumbers | boolean);                                                           \
        interleave(TILEMLIR_SITE(Name), dst0, dst1, src0, src1, size_of(type), undo);                             \
    }
TILEMLIR_INTERLEAVE(Interleave, false)
TILEMLIR_INTERLEAVE(DeInterleave, true)

template <typename T = DefaultType, int16_t offset, typename U>
void MaskGenWithRegTensor(MaskReg& dst, U& srcReg, TILEMLIR_LINE) {
    TILEMLIR_TAKES(MaskGenWithRegTensor, T, U, kWideIntegers | kFloats);
    static_assert(0 <= offset && offset < 8 * size_of(type), "the offset lies outside the register");
    mask_from_bits(TILEMLIR_SITE(MaskGenWithRegTensor), dst, srcReg, size_of(type), offset);
}

}  // namespace AscendC::Reg
