// The instructions of a SIMD function that make masks or move lanes, whatever their type.
#include "model/simd_compute.h"
#include "model/simd_runtime.h"

namespace tilemlir_model::simd {

Register filled(uint64_t bits, int size) {
    Register all;
    for (int at = 0; at < kBytes; ++at) all.cells[at] = bits >> 8 * (at & (size - 1)) & 0xFF;
    return all;
}

void make_mask(Site site, Register& dst, int size, int64_t count, int step) {
    dst.maker = instruction(site, {});
    fill(dst.cells, kBytes, 0);
    for (int lane = 0; lane < count && lane * size < kBytes; lane += step) dst.cells[lane * size] = 1;
}

void mask_logic(Site site, Logic op, Register& dst, const Register& a, const Register& b, const Register* mask) {
    dst.maker = instruction(site, {&a, &b, mask});
    // A known 0 decides an And, and a known 1 an Or, even if the other bit is junk.
    auto both = [](uint32_t x, uint32_t y) { return x && y ? worse(x, y) : 0; };
    for (int at = 0; at < kBytes; ++at) {
        uint32_t x = a.cells[at], y = b.cells[at], worst = worse(x, y), bit = x;
        if (op == Logic::And) bit = both(x, y);
        else if (op == Logic::Or) bit = x == 1 || y == 1 ? 1 : worst;
        else if (op != Logic::Move) bit = worst > 1 ? worst : op == Logic::Not ? !x : x ^ y;
        dst.cells[at] = mask ? both(bit, mask->cells[at]) : bit;
    }
}

void mask_from_bits(Site site, Register& dst, const Register& src, int size, int offset) {
    dst.maker = instruction(site, {&src});
    for (int at = 0; at < kBytes; ++at) {
        uint32_t cell = src.cells[offset * kBlock / size + at / size / 8];
        dst.cells[at] = cell > 0xFF ? junk_in(cell) : cell >> at / size % 8 & 1;
    }
}

void select(Site site, Register& dst, const Register& a, const Register& b, const Register& mask, int size) {
    dst.maker = instruction(site, {&a, &b, &mask});
    for (int at = 0; at < kBytes; ++at) {
        uint32_t bit = mask.cells[at & -size];
        dst.cells[at] = bit > 1 ? bit : bit ? a.cells[at] : b.cells[at];
    }
}

void move(Site site, Register& dst, const Register& src, const Register* mask, int size, bool merging, bool first_lane) {
    dst.maker = instruction(site, {&src, mask, merging ? &dst : nullptr});
    uint32_t first[4];
    copy(first, src.cells, 4);
    for (int at = 0; at < kBytes; ++at) {
        uint32_t bit = mask ? mask->cells[at & -size] : 1, cell = first_lane ? first[at & (size - 1)] : src.cells[at];
        dst.cells[at] = bit > 1 ? bit : bit ? cell : merging ? dst.cells[at] : 0;
    }
}

void permute(Site site, Register& dst, const Register& src, const Register& index, int size) {
    const Register from = src;
    dst.maker = instruction(site, {&src, &index});
    for (int at = 0; at < kBytes; at += size) {
        if (uint32_t word = junk_in(index.cells + at, size)) fill(dst.cells + at, size, word);
        else copy(dst.cells + at, from.cells + bits_in(index.cells + at, size) * size % kBytes, size);
    }
}

void interleave(Site site, Register& dst0, Register& dst1, const Register& a, const Register& b, int size, bool undo) {
    dst0.maker = dst1.maker = instruction(site, {&a, &b});
    if (&dst0 == &dst1) refuse(site, "the two results must be different registers");
    uint32_t from[2 * kBytes], to[2 * kBytes];
    copy(from, a.cells, kBytes), copy(from + kBytes, b.cells, kBytes);
    for (int woven = 0; woven < 2 * kBytes; woven += size) {
        int apart = woven / size % 2 * kBytes + woven / size / 2 * size;
        copy(to + (undo ? apart : woven), from + (undo ? woven : apart), size);
    }
    copy(dst0.cells, to, kBytes), copy(dst1.cells, to + kBytes, kBytes);
}

void pack(Site site, Register& dst, const Register& src, int size, bool high) {
    const Register from = src;
    dst.maker = instruction(site, {&src});
    fill(dst.cells, kBytes, 0);
    for (int at = 0; at < kBytes / 2; at += size) copy(dst.cells + high * kBytes / 2 + at, from.cells + 2 * at, size);
}

void unpack(Site site, Register& dst, const Register& src, int size, bool high, bool extend_sign) {
    const Register from = src;
    dst.maker = instruction(site, {&src});
    for (int at = 0; at < kBytes / 2; at += size) {
        const uint32_t* narrow = from.cells + high * kBytes / 2 + at;
        uint32_t top = extend_sign ? narrow[size - 1] : 0;
        copy(dst.cells + 2 * at, narrow, size);
        fill(dst.cells + 2 * at + size, size, top > 0xFF ? junk_in(top) : top & 0x80 ? 0xFF : 0);
    }
}

}  // namespace tilemlir_model::simd
