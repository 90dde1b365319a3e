// What the files that run SIMD functions share. User code does not see it.
#pragma once

#include <initializer_list>

#include "simd.h"

namespace tilemlir_model::simd {

// Junk that began in this function has kOwn set, and its number in bits 8 to 29. With kFatal it must not be stored.
// Either way a cell above 0xFF is junk, and the larger word is the worse.
constexpr uint32_t kOwn = 1u << 31, kFatal = 1u << 30, kUnwrittenRegister = kOwn;

inline uint32_t worse(uint32_t a, uint32_t b) { return a < b ? b : a; }
inline uint32_t junk_in(uint32_t cell) { return cell <= 0xFF ? 0 : (cell & ~0xFFu) | (cell & kOwn ? 0 : 0xFF00); }

inline uint32_t junk_in(const uint32_t* cells, int size) {
    uint32_t worst = 0;
    for (int byte = 0; byte < size; ++byte) worst = worse(worst, cells[byte]);
    return junk_in(worst);
}

inline uint32_t bits_in(const uint32_t* cells, int size) {
    uint32_t bits = 0;
    for (int byte = 0; byte < size; ++byte) bits |= (cells[byte] & 0xFF) << 8 * byte;
    return bits;
}

inline void fill(uint32_t* cells, int count, uint32_t cell) {
    for (int index = 0; index < count; ++index) cells[index] = cell;
}

inline void copy(uint32_t* to, const uint32_t* from, int count) { __builtin_memmove(to, from, count * sizeof *to); }

using Sources = std::initializer_list<const Register*>;

// Notes an instruction that reads `sources`, of which any may be null, and gives its number.
uint32_t instruction(Site site, Sources sources);
uint32_t junk(Site site, const char* story);
bool saturation_is_by_trait();

// `problem` is a format for the two numbers. In it, {place} stands for `address`.
[[noreturn]] void refuse(Site site, const char* problem, int64_t address = 0, long first = 0, long second = 0);
// For junk that reaches `what`, where it cannot flow on.
[[noreturn]] void refuse_junk(Site site, uint32_t word, const char* what);

// One load or store. `start` is its address in UB, and its tensor lies from `low` up to `high`.
struct Transfer {
    Transfer(Site site, const void* pointer, bool storing, Sources sources, const Register* data);
    void read(int64_t address, uint32_t* cells, int count) const;
    void write(int64_t address, const uint32_t* cells, int count) const;

    Site site;
    int64_t start, low, high;
    uint32_t number;
    int record;
};

// Registers that the vendor's compiler cannot spill. One is in use from when it is set up to its last use.
enum class Scarce { load_streams, store_streams, offsets };
int begin_lifetime(Site site, Scarce kind);
void extend_lifetime(int lifetime, bool is_open);

}  // namespace tilemlir_model::simd
