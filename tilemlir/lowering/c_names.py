"""Turns the user's names into C++ identifiers that are legal, distinct and still recognisable."""

from __future__ import annotations

import re
from itertools import count

from xdsl.dialects import func

from tilemlir.analysis.structure import launches
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.plain import text_attribute
from tilemlir.dialects.tile.traits import enclosing_ops

_WORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const consteval
constexpr constinit const_cast continue co_await co_return co_yield decltype default delete do double dynamic_cast
else enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not
not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
signed sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef
typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
assert errno linux offsetof stderr stdin stdout unix half dim3 blockDim blockIdx gridDim threadIdx warpSize
block_idx block_num tl std AscendC workspace workspace_bytes stream status
"""
_RESERVED = frozenset(_WORDS.split())
# A local may hide these, but a function with C linkage would clash with the C library's.
_LIBRARY = """
abort abs access acos acosh asin asinh atan atan2 atanh atoi bind calloc cbrt ceil clock close copysign cos cosh div
dup erf erfc exit exp exp10 exp2 expm1 fabs floor fma fmax fmin fmod free gamma getenv hypot index isinf isnan j0 j1
kill ldexp link log log10 log1p log2 main malloc max memcpy memmove memset min modf nan norm open pipe pow printf
puts qsort raise rand random read realloc remainder remove rename rint round rsqrt select signal sin sincos sinh
sleep sqrt step strlen sync system tan tanh time trunc wait write y0 y1
"""
_LIBRARY_NAMES = frozenset(_LIBRARY.split())
# Macros, and the vendors' own names.
_TAKEN_SHAPES = re.compile(r"[A-Z][A-Z0-9_]{2,}|M_\w+|\w+_t|(cuda|acl|CU|cu[A-Z])\w*|(u?(char|short|int|long)|float)\d")


def identifier(name: str) -> str:
    text = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_") or "v"
    text = f"v{text}" if text[0].isdigit() else text
    return f"{text}_" if text in _RESERVED or _TAKEN_SHAPES.fullmatch(text) else text


def function_identifier(name: str) -> str:
    """The name of a function's launcher: its own, where C allows."""
    text = identifier(name)
    return f"{text}_" if text in _LIBRARY_NAMES or text.removesuffix("f") in _LIBRARY_NAMES else text


def kernel_name(launch: LaunchOp) -> str:
    *_, module = parents = list(enclosing_ops(launch))
    function = next(op for op in parents if isinstance(op, func.FuncOp))
    taken = {text_attribute(other, marks.KERNEL) for other in launches(module)}
    for name in (function_identifier(op.sym_name.data) for op in module.walk() if isinstance(op, func.FuncOp)):
        taken |= {name, f"{name}_workspace_size"}
    stem = (
        f"{function_identifier(function.sym_name.data).rstrip('_')}_{text_attribute(launch, marks.VARIANT) or 'kernel'}"
    )
    return next(name for number in count(1) if (name := f"{stem}_{number}" if number > 1 else stem) not in taken)


def comment_text(text: str) -> str:
    """`text` made safe for a line comment: a backslash would join the next line to it."""
    return "".join(c if c.isprintable() and c != "\\" else "?" for c in text).replace("??/", "???")


class Names:
    """The identifiers in scope. A name is free again once its block has closed."""

    def __init__(self) -> None:
        self._scopes: list[set[str]] = [set()]
        self._next: dict[str, int] = {}

    def open(self) -> None:
        self._scopes.append(set())

    def close(self) -> None:
        self._scopes.pop()
        self._next.clear()

    def fresh(self, hint: str) -> str:
        name = base = identifier(hint)
        while any(name in scope for scope in self._scopes):
            self._next[base] = self._next.get(base, 1) + 1
            name = f"{base.rstrip('_')}_{self._next[base]}"
        self._scopes[-1].add(name)
        return name
