// Runs the threads of a SIMT vector function on copies of the model's memory, and sends the model a log of every access.
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <unordered_map>
#include <vector>

#include "model/simt.h"
#include "model/system.h"

namespace tilemlir_model {

dim3 thread_index, block_shape;

namespace {

constexpr size_t kPageBytes = 4096, kStackBytes = 1 << 18, kMostThreads = 2048, kMostAccesses = 1 << 22;

// simt.py reads these as they lie in memory.
struct Record {
    uint64_t address, origin, bits;
    int32_t line, phase;
    int32_t thread;
    uint8_t size;
    Touch kind;
    Space space;
    uint8_t unused;
};
std::vector<Record> records;

struct Page {
    char bytes[kPageBytes];
};
std::unordered_map<uint64_t, Page> pages;

struct Fiber {
    ucontext_t context;
    void* stack;
    int barrier;  // The line that it waits at; 0 once it has returned.
} fibers[kMostThreads];
ucontext_t driver;

SimtCall* current;
int thread, phase;
bool on_fibers;

// The values of junk that would have made a comparison come out equal, when junk is trials.py's PROBE.
constexpr uint64_t kProbe = 0x5A5A5A5A5A5A5A5A, kMostCompared = 1024, kNear = 1 << 20;
uint64_t compared[kMostCompared];
size_t compared_count;
bool probing;

void note(uint64_t value) {
    for (size_t index = 0; index < compared_count; ++index)
        if (compared[index] == value) return;
    if (compared_count < kMostCompared) compared[compared_count++] = value;
}

// The probe may have been widened, and a wide one may have had a small number added to it.
void note_if_probe(uint64_t one, uint64_t other) {
    if (one == uint8_t(kProbe) || one == uint16_t(kProbe)) note(other);
    if (uint32_t(one - kProbe + kNear) < 2 * kNear) note(other - int32_t(one - kProbe));
}

template <typename T> void compare(T left, T right) {
    if (!probing) return;
    uint64_t one = 0, other = 0;
    memcpy(&one, &left, sizeof(T)), memcpy(&other, &right, sizeof(T));
    note_if_probe(one, other), note_if_probe(other, one);
}

[[noreturn]] void refuse(const char* problem, Line line, int64_t first = 0, int64_t second = 0) {
    TILEMLIR_CALL("simt_problem", "").text("problem", problem) TILEMLIR_FIELD(first) TILEMLIR_FIELD(second);
    answer();  // The model ends this process.
    _exit(1);
}

uint64_t address_of(const Location& where) {
    bool marked = where.space == ubuf && where.origin & kTensorMark;
    return (marked ? uint32_t(where.origin) : where.origin) + where.offset;
}

// The model refuses a misaligned access, so one that crosses the end of its page need only be harmless.
char* mirror(uint64_t address, int size) {
    auto [page, is_new] = pages.try_emplace(address / kPageBytes);
    if (is_new) {
        Call("fetch", "", {0})("address", address - address % kPageBytes)("size", kPageBytes);
        receive_bytes(page->second.bytes, kPageBytes);
    }
    size_t offset = address % kPageBytes;
    return page->second.bytes + (offset + size > kPageBytes ? 0 : offset);
}

void become(int index) {
    thread = index;
    thread_index = {index % block_shape.x, index / block_shape.x % block_shape.y, index / block_shape.x / block_shape.y};
}

void run_fiber() {
    current->thread();
    fibers[thread].barrier = 0;
}

void advance(int index) {
    Fiber& fiber = fibers[index];
    if (phase == 0) {
        if (!fiber.stack) {
            fiber.stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(fiber.stack, 1 << 16, PROT_NONE);
        }
        getcontext(&fiber.context);
        fiber.context.uc_stack.ss_sp = fiber.stack, fiber.context.uc_stack.ss_size = kStackBytes;
        fiber.context.uc_link = &driver;
        makecontext(&fiber.context, run_fiber, 0);
    }
    become(index);
    swapcontext(&driver, &fiber.context);
}

}  // namespace

uint64_t peek(const Location& where, int size) {
    if (!current) refuse("outside", {where.line});
    uint64_t bits = 0;
    memcpy(&bits, mirror(address_of(where), size), size);
    return bits;
}

void touch(Touch kind, const Location& where, int size, uint64_t bits) {
    if (!current) refuse("outside", {where.line});
    if (records.size() == kMostAccesses) refuse("endless", {where.line}, kMostAccesses);
    uint64_t address = address_of(where);
    if (kind == Touch::store || kind == Touch::atomic) memcpy(mirror(address, size), &bits, size);
    records.push_back({address, where.origin, bits, where.line, phase, thread, uint8_t(size), kind, where.space, 0});
}

dim3 block_index(bool count, Line line) {
    if (!current) refuse("outside", line);
    if (current->where.sub_blocks > 1) refuse("mixed", line);
    return count ? dim3(current->where.blocks) : dim3(current->where.block, 0, 0);
}

void enter_simt_function(int64_t bound, Line line) {
    if (!current) refuse("outside", line);
    int64_t threads = block_shape.x * block_shape.y * block_shape.z;
    if (threads > bound) refuse("bound", line, threads, bound);
}

void meet_other_threads(Line line) {
    if (!current) refuse("outside", line);
    if (!on_fibers) refuse("barrier", line, thread, 0);
    fibers[thread].barrier = line.number;
    swapcontext(&fibers[thread].context, &driver);
}

void SimtCall::issue() {
    Call("simt", "asc_vf_call", threads.line)("x", threads.shape.x)("y", threads.shape.y)("z", threads.shape.z)(
        "closure", reinterpret_cast<int64_t>(static_cast<Deferred*>(this)));
    yield();
}

// A phase runs each thread up to its next barrier. Most functions have none, and then only thread 0 needs a fiber.
void SimtCall::run_threads() {
    current = this, block_shape = threads.shape, on_fibers = true;
    int count = block_shape.x * block_shape.y * block_shape.z;
    for (phase = 0; phase == 0 || fibers[0].barrier; ++phase) {
        advance(0);
        on_fibers = phase > 0 || fibers[0].barrier;
        for (int index = 1; index < count; ++index) {
            if (!on_fibers) {
                become(index), thread();
                continue;
            }
            advance(index);
            int first = fibers[0].barrier, own = fibers[index].barrier;
            if (own != first) refuse("barrier", {own ? own : first}, own ? index : 0, own ? 0 : index);
        }
    }
    current = nullptr;
}

// After each run the model says: 0 to stop, 1 to run again, 2 to run again with the probe.
void SimtCall::run() {
    for (int64_t request = 1; request; request = answer()) {
        probing = request == 2;
        run_threads();
        probing = false;
        Call("simt_log", "", {0})("size", records.size() * sizeof(Record))("compared", compared_count * 8);
        send_bytes(records.data(), records.size() * sizeof(Record));
        send_bytes(compared, compared_count * 8);
        records.clear(), pages.clear(), compared_count = 0;
    }
}

// GCC calls these at each comparison, given -fsanitize-coverage=trace-cmp.
#define TILEMLIR_TRACE(name, T) \
    extern "C" void __sanitizer_cov_trace_##name(T left, T right) { compare(left, right); }
TILEMLIR_TRACE(cmp1, uint8_t) TILEMLIR_TRACE(const_cmp1, uint8_t)
TILEMLIR_TRACE(cmp2, uint16_t) TILEMLIR_TRACE(const_cmp2, uint16_t)
TILEMLIR_TRACE(cmp4, uint32_t) TILEMLIR_TRACE(const_cmp4, uint32_t)
TILEMLIR_TRACE(cmp8, uint64_t) TILEMLIR_TRACE(const_cmp8, uint64_t)
TILEMLIR_TRACE(cmpf, float) TILEMLIR_TRACE(cmpd, double)

// `cases` holds their count, their width, and then the cases.
extern "C" void __sanitizer_cov_trace_switch(uint64_t value, void* cases) {
    const uint64_t* table = static_cast<const uint64_t*>(cases);
    for (uint64_t index = 0; index < table[0]; ++index) compare(value, table[2 + index]);
}

}  // namespace tilemlir_model
