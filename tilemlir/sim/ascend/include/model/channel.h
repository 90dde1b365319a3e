// How calls reach the model. runtime.cpp has the other half.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace tilemlir_model {

// A file is compiled twice. First, for diagnostics only, every field has the vendor's width, so that narrowing in
// braces fails as it would there. Then, to run, fields are wide, so that the model sees a value that does not fit.
#ifdef TILEMLIR_EXACT_WIDTHS
template <typename T> using Field = T;
#else
template <typename T> using Field = int64_t;
#endif
using U8 = Field<uint8_t>;
using U16 = Field<uint16_t>;
using U32 = Field<uint32_t>;
using I32 = Field<int32_t>;

struct Line {
    int number;
    static constexpr Line here(int number = __builtin_LINE()) { return {number}; }
};

// While one lives, the running core's calls are reported at its line. rewriting.py puts one before each helper's call.
class Caller {
public:
    explicit Caller(int line);
    Caller(const Caller&) = delete;
    ~Caller();

private:
    int outer_;
};

// A tensor was declared as `bytes` bytes at `base` (-1 if no size was given), then indexed to `offset`.
struct Operand {
    int position = -1;
    const char* type = "";
    int64_t base = 0, bytes = 0, offset = 0;
};

struct Value {
    const char* type;
    uint64_t bits;
};

// One message: Call(form, name, line)("field", value)... It is sent at the end of the statement.
class Call {
public:
    Call(const char* form, const char* name, Line line);
    Call(const Call&) = delete;
    ~Call();
    Call& operator()(const char* field, int64_t value);
    Call& operator()(const char* field, const Operand& tensor);
    Call& operator()(const char* field, Value scalar);
    Call& text(const char* field, const char* value);
    Call& values(const char* field, const Value* scalars, size_t count);
    template <typename Params> Call& operator()(const Params& params) { return params.describe(*this); }
};

// Waits for the model's answer to the last message.
int64_t answer();
void receive_bytes(void* bytes, size_t size);
void send_bytes(const void* bytes, size_t size);

// Code that the model asks for while no core is running. It runs once and is deleted.
struct Deferred {
    virtual void run() = 0;
    virtual ~Deferred() {}
};

// The address of a UB tensor carries this bit, and in bits 32 and 45 up the blocks where the tensor starts and ends.
constexpr uint64_t kTensorMark = uint64_t(1) << 60;

enum class Access { get, set, bypass_get, bypass_set };
uint64_t access_scalar(Access kind, const Operand& tensor, int64_t index, int size, uint64_t bits, Line line);

struct Place {
    bool cube;
    int64_t block, blocks, sub_block, sub_blocks;
};
const Place& place(Line line);

}  // namespace tilemlir_model

#define TILEMLIR_LINE tilemlir_model::Line line = tilemlir_model::Line::here()
#define TILEMLIR_CALL(form, name) tilemlir_model::Call(form, name, line)
#define TILEMLIR_FIELD(name) (#name, name)
