// The process that runs the user's C++. It writes one line of JSON for each call, and waits only where it needs an
// answer. Pointers to global memory are addresses in the model, so nothing here can touch the caller's arrays.
#ifdef __APPLE__
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#endif
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "acl/acl.h"
#include "model/launch.h"
#include "model/system.h"

void tilemlir_model_main(int entry);  // rewriting.py appends this to the user's source.

namespace tilemlir_model {
namespace {

constexpr size_t kFlushAt = 1 << 16, kPageBytes = 1024, kPages = 512, kStackBytes = 1 << 20;
constexpr int64_t kAllDone = -1, kRunDeferred = -2;  // What the model may say in place of a core's number.

int channel;
long patience;  // Seconds of CPU time that the program may use without a word to the model.
char output[4 * kFlushAt];
size_t used, complete;
bool in_batch;

void flush() {
    for (size_t sent = 0; sent < used;) {
        ssize_t count = write(channel, output + sent, used - sent);
        if (count <= 0) _exit(1);
        sent += count;
    }
    used = complete = 0;
    itimerval timer = {{0, 0}, {patience, 0}};
    setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

void put(const char* text) {
    while (*text) output[used++] = *text++;
}

void put(int64_t value) {
    char digits[20];
    int count = 0;
    uint64_t rest = value < 0 ? -uint64_t(value) : value;
    do digits[count++] = '0' + rest % 10;
    while (rest /= 10);
    if (value < 0) output[used++] = '-';
    while (count) output[used++] = digits[--count];
}

void put(Value scalar) { put("[\""), put(scalar.type), put("\","), put(int64_t(scalar.bits)), put("]"); }
void put_key(const char* field) { put(",\""), put(field), put("\":"); }

void end_batch() {
    if (in_batch) put("]}\n");
    in_batch = false;
}

void receive(void* bytes, size_t size) {
    if (used) flush();
    for (size_t got = 0; got < size;) {
        ssize_t count = read(channel, static_cast<char*>(bytes) + got, size - got);
        if (count <= 0) _exit(1);
        got += count;
    }
}

// Scalar reads are served from copies of the model's memory, which any other call makes out of date.
// The model still checks each access, a batch at a time.
struct Page {
    int64_t number, generation;
    char bytes[kPageBytes];
} pages[kPages];
int64_t generation = 1;

char* mirrored(uint64_t address, bool fetch) {
    int64_t number = address / kPageBytes;
    Page& page = pages[(number + (number >> 34) * 97) % kPages];
    if (page.number != number || page.generation != generation) {
        if (!fetch) return nullptr;
        Call("fetch", "", {0})("address", number * kPageBytes)("size", kPageBytes);
        --generation;  // A fetch changes nothing.
        receive(page.bytes, kPageBytes);
        page.number = number, page.generation = generation;
    }
    return page.bytes + address % kPageBytes;
}

struct Core {
    ucontext_t context;
    Place place;
    void* stack;
    bool finished;
    int caller;
};
Core* running;
ucontext_t scheduler;
void (*kernel_body)(void*);
void* kernel_context;

void run_kernel() {
    kernel_body(kernel_context);
    running->finished = true;
}

int64_t reported(Line line) {
    return running && running->caller && line.number ? running->caller : line.number;
}

void report_signal(int number) {
    used = complete;
    end_batch();
    Call("signal", "", {0})("number", number);
    flush();
    _exit(1);
}

}  // namespace

Caller::Caller(int line) : outer_(running ? running->caller : 0) {
    if (running) running->caller = line;
}

Caller::~Caller() {
    if (running) running->caller = outer_;
}

Call::Call(const char* form, const char* name, Line line) {
    end_batch();
    complete = used;
    ++generation;
    put("{\"form\":\""), put(form), put("\"");
    text("name", name)("line", reported(line));
}

Call::~Call() {
    put("}\n");
    complete = used;
    if (used >= kFlushAt) flush();
}

Call& Call::operator()(const char* field, int64_t value) { return put_key(field), put(value), *this; }
Call& Call::operator()(const char* field, Value scalar) { return put_key(field), put(scalar), *this; }
Call& Call::text(const char* field, const char* value) { return put_key(field), put("\""), put(value), put("\""), *this; }

Call& Call::operator()(const char* field, const Operand& tensor) {
    put_key(field), put("[\""), put(tensor.type), put("\"");
    for (int64_t number : (const int64_t[]){tensor.position, tensor.base, tensor.bytes, tensor.offset}) put(","), put(number);
    return put("]"), *this;
}

Call& Call::values(const char* field, const Value* scalars, size_t count) {
    put_key(field), put("[");
    for (size_t index = 0; index < count; ++index) put(index ? "," : ""), put(scalars[index]);
    return put("]"), *this;
}

int64_t answer() {
    int64_t value;
    receive(&value, sizeof value);
    return value;
}

void receive_bytes(void* bytes, size_t size) { receive(bytes, size); }

void send_bytes(const void* bytes, size_t size) {
    for (size_t sent = 0; sent < size; sent += kFlushAt) {
        size_t part = size - sent < kFlushAt ? size - sent : kFlushAt;
        memcpy(output + used, static_cast<const char*>(bytes) + sent, part);
        used += part;
        flush();
    }
}

uint64_t access_scalar(Access kind, const Operand& tensor, int64_t index, int size, uint64_t bits, Line line) {
    bool reads = kind == Access::get || kind == Access::bypass_get;
    uint64_t offset = tensor.offset + uint64_t(index) * size;
    for (int byte = 0; byte < size; ++byte) {
        char* mirror = mirrored(tensor.base + offset + byte, reads);
        char& held = reinterpret_cast<char*>(&bits)[byte];
        if (reads) held = *mirror;
        else if (mirror) *mirror = held;
    }
    put(in_batch ? "," : "{\"form\":\"scalars\",\"name\":\"\",\"line\":0,\"accesses\":[");
    in_batch = true;
    put("["), put(reported(line));
    for (int64_t number : (const int64_t[]){int(kind), size, tensor.position, tensor.base, tensor.bytes, int64_t(offset),
                                            int64_t(bits)})
        put(","), put(number);
    put("]");
    complete = used;
    if (used >= kFlushAt) end_batch(), flush();
    return bits;
}

const Place& place(Line line) {
    if (running) return running->place;
    Call("place", "A question about the running core", line);
    answer();  // The model refuses, and ends this process.
    _exit(1);
}

void yield() {
    if (!running) return;
    Call("yield", "", {0});
    swapcontext(&running->context, &scheduler);
}

// The model names the core to run, then hears that it has finished or waits for another core.
void run_cores(void (*body)(void*), void* context) {
    kernel_body = body, kernel_context = context;
    Core** cores = static_cast<Core**>(calloc(answer(), sizeof(Core*)));
    for (int64_t index; (index = answer()) != kAllDone;) {
        if (index == kRunDeferred) {
            Deferred* deferred = reinterpret_cast<Deferred*>(answer());
            deferred->run();
            delete deferred;
            continue;
        }
        Place where = {answer() != 0, answer(), answer(), answer(), answer()};
        if (!cores[index]) {
            Core* core = cores[index] = static_cast<Core*>(calloc(1, sizeof(Core)));
            core->place = where;
            core->stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(core->stack, 1 << 16, PROT_NONE);
            getcontext(&core->context);
            core->context.uc_stack.ss_sp = core->stack, core->context.uc_stack.ss_size = kStackBytes;
            core->context.uc_link = &scheduler;
            makecontext(&core->context, run_kernel, 0);
        }
        running = cores[index];
        swapcontext(&scheduler, &running->context);
        if (running->finished) {
            Call("finished", "", {0});
            munmap(running->stack, kStackBytes), free(running);
        }
        running = nullptr;
    }
    free(cores);
}

}  // namespace tilemlir_model

using namespace tilemlir_model;

aclError aclrtGetDeviceInfo(uint32_t deviceId, aclrtDevAttr attr, int64_t* value, Line line) {
    TILEMLIR_CALL("core_count", "aclrtGetDeviceInfo") TILEMLIR_FIELD(deviceId)("vector", attr == ACL_DEV_ATTR_VECTOR_CORE_NUM);
    *value = answer();
    return ACL_SUCCESS;
}

aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy, Line line) {
    if (size == 0) return ACL_ERROR_INVALID_PARAM;
    TILEMLIR_CALL("allocate", "aclrtMalloc") TILEMLIR_FIELD(size);
    *devPtr = reinterpret_cast<void*>(answer());
    return ACL_SUCCESS;
}

aclError aclrtFree(void* devPtr, Line line) {
    TILEMLIR_CALL("free", "aclrtFree")("address", reinterpret_cast<int64_t>(devPtr));
    return ACL_SUCCESS;
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count, Line line) {
    if (count > maxCount) return ACL_ERROR_INVALID_PARAM;
    TILEMLIR_CALL("memset", "aclrtMemset")("address", reinterpret_cast<int64_t>(devPtr)) TILEMLIR_FIELD(value)
        TILEMLIR_FIELD(count);
    return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind, Line line) {
    if (count > destMax) return ACL_ERROR_INVALID_PARAM;
    if (kind == ACL_MEMCPY_HOST_TO_HOST) return memmove(dst, src, count), ACL_SUCCESS;
    bool fromHost = kind == ACL_MEMCPY_HOST_TO_DEVICE, toHost = kind == ACL_MEMCPY_DEVICE_TO_HOST;
    TILEMLIR_CALL("memcpy", "aclrtMemcpy")("dst", reinterpret_cast<int64_t>(dst))("src", reinterpret_cast<int64_t>(src))
        TILEMLIR_FIELD(count) TILEMLIR_FIELD(fromHost) TILEMLIR_FIELD(toHost);
    if (toHost) receive(dst, count);
    if (fromHost) send_bytes(src, count);
    return ACL_SUCCESS;
}

int main(int, char** argv) {
    channel = atoi(argv[1]), patience = atol(argv[2]);
    static char signal_stack[1 << 16];
    stack_t stack = {};
    stack.ss_sp = signal_stack, stack.ss_size = sizeof signal_stack;
    sigaltstack(&stack, nullptr);
    struct sigaction action = {};
    action.sa_handler = report_signal, action.sa_flags = SA_ONSTACK;
    for (int number : (const int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGVTALRM})
        sigaction(number, &action, nullptr);
    tilemlir_model_main(atoi(argv[3]));
    flush();
}
