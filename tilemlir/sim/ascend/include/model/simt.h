// SIMT vector functions. In their text, rewriting.py turns each pointer to UB or GM into a Pointer, which logs every
// access for the model. A pointer that it misses holds an address of the model's, so using that one crashes.
#pragma once

#include "types.h"

#if __NPU_ARCH__ != 3510
#error "SIMT vector functions need dav-3510"
#endif

#define __simt_vf__
#define __simt_callee__
#define __callee__
#define __launch_bounds__(threads)

struct dim3 {
    uint32_t x, y, z;
    constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
};

namespace tilemlir_model {

enum Space : uint8_t { ubuf, gm };
enum class Touch : uint8_t { load, volatile_load, store, atomic };

// `origin` is the address that the kernel passed, which says what tensor or array this belongs to.
struct Location {
    Space space;
    uint64_t origin, offset;
    int line;
};
uint64_t peek(const Location& where, int size);
void touch(Touch kind, const Location& where, int size, uint64_t bits);

extern dim3 thread_index, block_shape;
dim3 block_index(bool count, Line line);
void enter_simt_function(int64_t bound, Line line);
void meet_other_threads(Line line);

// Only a temporary can be read or written, so `auto x = p[i]`, which would put off the load, does not compile.
template <typename T, Space space> struct Pointer;
template <typename T, Space space> struct Reference {
    using Element = std::remove_cv_t<T>;
    Location where;

    Element load() const {
        uint64_t bits = peek(where, sizeof(T));
        touch(std::is_volatile_v<T> ? Touch::volatile_load : Touch::load, where, sizeof(T), bits);
        return from_bits<Element>(bits);
    }
    Element store(Element value) const {
        static_assert(!std::is_const_v<T>, "a store through a pointer to const");
        touch(Touch::store, where, sizeof(T), value_of(value).bits);
        return value;
    }
    operator Element() && { return load(); }
    template <typename U, typename = std::enable_if_t<std::is_same_v<Element, half> && std::is_same_v<U, float>>>
    explicit operator U() && { return static_cast<U>(load()); }
    Element operator=(Element value) && { return store(value); }
    Element operator=(Reference&& other) && { return store(other.load()); }
#define TILEMLIR_UPDATE(op) \
    template <typename U> Element operator op##=(U&& value) && { return store(load() op static_cast<U&&>(value)); }
    TILEMLIR_UPDATE(+) TILEMLIR_UPDATE(-) TILEMLIR_UPDATE(*) TILEMLIR_UPDATE(/)
    TILEMLIR_UPDATE(&) TILEMLIR_UPDATE(|) TILEMLIR_UPDATE(^)
    Pointer<T, space> operator&() && { return {where.origin, where.offset}; }
};

struct Index {
    int64_t value;
    int line;
    template <typename I> Index(I&& index, TILEMLIR_LINE) : value(static_cast<I&&>(index)), line(line.number) {}
};

template <typename T, Space space> struct Pointer {
    uint64_t origin = 0, offset = 0;

    Pointer() {}
    Pointer(uint64_t start, uint64_t bytes) : origin(start), offset(bytes) {}
    Pointer(T* address) : origin(reinterpret_cast<uint64_t>(address)) {}
    template <typename U, std::enable_if_t<std::is_convertible_v<U*, T*>, int> = 0>
    Pointer(Pointer<U, space> other) : origin(other.origin), offset(other.offset) {}
    template <typename U, std::enable_if_t<!std::is_convertible_v<U*, T*>, int> = 0>
    explicit Pointer(Pointer<U, space> other) : origin(other.origin), offset(other.offset) {}

    Reference<T, space> operator[](Index index) const {
        return {{space, origin, offset + index.value * sizeof(T), index.line}};
    }
    Reference<T, space> operator*() const { return {{space, origin, offset, 0}}; }
    Pointer operator+(int64_t count) const { return {origin, offset + count * sizeof(T)}; }
    Pointer operator-(int64_t count) const { return *this + -count; }
    Pointer& operator+=(int64_t count) { return *this = *this + count; }
    Pointer& operator++() { return *this += 1; }
};

struct Threads {
    dim3 shape;
    Line line;
    Threads(dim3 shape, TILEMLIR_LINE) : shape(shape), line(line) {}
};

// A call that waits in the queue of pipe V, with its arguments, until the model reaches it.
struct SimtCall : Deferred {
    Threads threads;
    Place where;
    explicit SimtCall(Threads threads) : threads(threads), where(place(threads.line)) {}
    virtual void thread() = 0;
    void issue();
    void run() override;
    void run_threads();
};

template <typename Body> struct SimtClosure : SimtCall {
    Body body;
    SimtClosure(Threads threads, Body body) : SimtCall(threads), body(body) {}
    void thread() override { body(); }
};

template <typename... Parameters> constexpr bool takes_plain_pointer(void (*)(Parameters...)) {
    return ((std::is_pointer_v<Parameters> || std::is_reference_v<Parameters>) || ...);
}

template <typename T, Space space, typename Update> T update(Pointer<T, space> address, Line line, Update next) {
    static_assert(sizeof(T) == 4, "the model has atomics on float, int32_t and uint32_t");
    Location where{space, address.origin, address.offset, line.number};
    T old = from_bits<T>(peek(where, sizeof(T)));
    touch(Touch::atomic, where, sizeof(T), value_of<T>(next(old)).bits);
    return old;
}

}  // namespace tilemlir_model

#define threadIdx static_cast<const dim3&>(tilemlir_model::thread_index)
#define blockDim static_cast<const dim3&>(tilemlir_model::block_shape)
#define blockIdx tilemlir_model::block_index(false, {__LINE__})
#define gridDim tilemlir_model::block_index(true, {__LINE__})

template <auto function, typename... Arguments> void asc_vf_call(tilemlir_model::Threads threads, Arguments... arguments) {
    static_assert(!tilemlir_model::takes_plain_pointer(function),
                  "a SIMT function takes no reference, and its pointers must be spelled with __ubuf__ or __gm__");
    (new tilemlir_model::SimtClosure(threads, [=] { function(arguments...); }))->issue();
}

inline void asc_syncthreads(TILEMLIR_LINE) { tilemlir_model::meet_other_threads(line); }

#define TILEMLIR_SIMT_ATOMIC(name, result)                                                             \
    template <typename T, tilemlir_model::Space space>                                                 \
    T name(tilemlir_model::Pointer<T, space> address, std::common_type_t<T> value, TILEMLIR_LINE) {    \
        return tilemlir_model::update(address, line, [=](T old) { return result; });                   \
    }
TILEMLIR_SIMT_ATOMIC(asc_atomic_add, old + value)
TILEMLIR_SIMT_ATOMIC(asc_atomic_max, old < value ? value : old)
TILEMLIR_SIMT_ATOMIC(asc_atomic_min, value < old ? value : old)
