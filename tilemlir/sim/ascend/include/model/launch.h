// Entering the host function, and launching kernels. rewriting.py rewrites k<<<b, u, s>>> as launch("k", k, b, u, s).
#pragma once

#include "types.h"

namespace tilemlir_model {

// Runs `body(context)` on each core that the model names.
void run_cores(void (*body)(void*), void* context);

template <typename... Parameters> struct Launch {
    const char* name;
    void (*kernel)(Parameters...);
    int64_t blocks, dynamicBytes, stream;
    Line line;

    void operator()(Parameters... arguments) const {
        Value values[] = {value_of(arguments)..., {}};
        Call("launch", name, line) TILEMLIR_FIELD(blocks) TILEMLIR_FIELD(dynamicBytes) TILEMLIR_FIELD(stream)
            .values("arguments", values, sizeof...(Parameters));
        auto body = [&] { kernel(arguments...); };
        run_cores([](void* context) { (*static_cast<decltype(body)*>(context))(); }, &body);
    }
};

template <typename Bytes, typename... Parameters>
Launch<Parameters...> launch(const char* name, void (*kernel)(Parameters...), U32 blocks, Bytes dynamic, void* stream,
                             TILEMLIR_LINE) {
    int64_t bytes = 0;
    if constexpr (!std::is_null_pointer_v<Bytes>) bytes = dynamic;
    return {name, kernel, blocks, bytes, reinterpret_cast<int64_t>(stream), line};
}

template <typename Result, typename... Parameters> void enter(Result (*function)(Parameters...)) {
    Value types[] = {{type_name<Parameters>(), 0}..., {}};
    Call("enter", "", {0}).values("parameters", types, sizeof...(Parameters));
    struct Invocation {  // Braces take the answers from left to right, which a plain call would not.
        Invocation(Result (*function)(Parameters...), Parameters... arguments) {
            if constexpr (std::is_void_v<Result>) {
                function(arguments...);
                Call("leave", "", {0});
            } else {
                Value value = value_of(function(arguments...));
                Call("leave", "", {0})("value", value);
            }
        }
    };
    Invocation{function, from_bits<Parameters>(answer())...};
}

}  // namespace tilemlir_model
