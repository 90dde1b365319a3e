"""What PyTorch, NumPy and Triton let one write on whole arrays, each with the way to say it here."""

from __future__ import annotations

import re
from typing import Any, NoReturn

from tilemlir.diagnostics import CompileError
from tilemlir.language.places import here

_EACH = "in a loop over T.Parallel"
_ADVICE = {
    r"dot|matmul|mm|bmm|einsum|linear": "T.gemm(a, b, c) adds a @ b to the tile c",
    r"sum|(?:reduce_)?mean|norm": "T.reduce_sum(tile, out, dim=...) sums into another tile, made with T.alloc_fragment",
    r"a?(max|min)|(argmax|argmin)": "T.reduce_{0}(tile, out, dim=...) reduces into another tile",
    r"where|masked_fill_?": f"write T.if_then_else(condition, a, b) for each element, {_EACH}",
    r"to|type|astype|float|half|bfloat16|double|int|long": (
        "T.Cast(dtype, value) converts a scalar, and T.copy converts between tiles of different types"
    ),
    r"load|store|copy_|clone": "T.copy(source, dest) moves a tile, and X[i, j] reads or writes one element",
    r"zeros|ones|full|(zeros|ones|full)_like|zero_|fill_": "make a tile with T.alloc_fragment, then T.clear or T.fill",
    r"empty_like": "write T.empty(X.shape, X.dtype)",
    r"(?:static_)?range": "write Python's range, or T.unroll to have the loop written out",
    r"(?:device|static)_print": "Python's print shows values under interpret, and T.print on a device",
    r"static_assert": "write Python's assert",
    r"math|libdevice|extra": "the maths is in T itself, as in T.erf",
    r"next_power_of_2": "a tile's sizes need not be powers of two",
    r"stride": "index a tensor by its dimensions, as in X[i, j]; its strides are in .strides",
    r"silu": f"write x * T.sigmoid(x) for each element, {_EACH}",
    r"gelu": f"write 0.5 * x * (1 + T.erf(x * 0.5**0.5)) for each element, {_EACH}",
    r"arange": "write 'for i in T.Parallel(n)', and compute with i",
    r"program_id|num_programs": "'with T.Kernel(blocks) as block' gives the block's index",
    r"constexpr": "a jit function's parameter is known when compiling, unless it has one of T's types",
    r"(max|min)imum": "T.{0}(a, b) compares two scalars",
    r"relu": f"write T.max(x[i, j], 0) {_EACH}",
    r"softmax": f"use T.reduce_max and T.reduce_sum, and write T.exp(x[i, j] - largest[i]) {_EACH}",
    r"T|t|trans|transpose|permute": "T.gemm takes transpose_A and transpose_B, and T.transpose(source, dest) copies",
    r"(reshape|view|cumsum|sort|topk)": "call T.{0} with the tile as its first argument",
    r"(exp2?|log2?|r?sqrt|sin|cos|tanh|erf|abs|sigmoid|clamp|pow|floor|ceil|round)": (
        f"write T.{{0}}(...) for each element, {_EACH}"
    ),
    r"size|numel|dim|ndim": "its sizes are in .shape",
    r"item": "X[i] is already a scalar",
}
_CALLS = {
    r"^copy\(\) .* '(mask|other)'$": "T.copy needs no mask: it keeps to the tensor, and pads with 0 or pad_value",
    r"^(max|min)\(\) .* '(axis|dim)'$": "T.reduce_{0}(tile, out, dim=...) reduces into another tile",
    r"^(reduce_\w+)\(\) .* '(axis|keep_?dims?|out)'$": "T.{0}(tile, out, dim=...) reduces into another tile",
    r"does not support ufuncs": "NumPy cannot compute with a kernel's values; use T's maths, such as T.exp",
}
"""By the message of Python's own `TypeError`."""
_METHODS = (
    "sum mean max min amax amin argmax argmin softmax cumsum to type astype float half bfloat16 int long item size "
    "numel T t transpose permute reshape view matmul dot copy_ clone zero_ fill_ exp log sqrt rsqrt tanh abs sigmoid "
    "relu clamp pow masked_fill stride"
)


class UnknownName(CompileError, AttributeError):
    """An `AttributeError` too, as Python expects of a module or an object."""


def advice_for(name: str) -> str | None:
    for pattern, text in _ADVICE.items():
        if found := re.fullmatch(pattern, name):
            return text.format(*filter(None, found.groups()))
    return None


def advise_on_call(error: TypeError) -> None:
    for pattern, text in _CALLS.items():
        if (found := re.search(pattern, str(error))) and not hasattr(error, "__notes__"):
            error.add_note(text.format(*found.groups()))


class _Method:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, value: Any, owner: type) -> Any:
        if value is None:
            return self
        raise UnknownName(f"a kernel's value has no .{self._name}: {advice_for(self._name)}", here())


class NoArray:
    """A base of tiles and scalars. It has no `__getattr__`, which would slow each question that finds no attribute."""

    @classmethod
    def __torch_function__(cls, function: Any, *rest: Any, **options: Any) -> NoReturn:
        name = getattr(function, "__name__", "")
        advice = advice_for(name) or f"use T's functions on each element, {_EACH}"
        raise CompileError(f"PyTorch's {name} cannot run in a kernel: {advice}", here())


for _name in _METHODS.split():
    setattr(NoArray, _name, _Method(_name))
