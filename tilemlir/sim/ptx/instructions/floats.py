"""Floating-point arithmetic."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tilemlir.sim.ptx.approximations import approximate, approximate_quotient, approximate_upper_word
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, elementwise
from tilemlir.sim.ptx.registers import DTYPES, Row
from tilemlir.sim.ptx.rounding import MODES, flush, fused_multiply_add, quotient, saturate, square_root


def _finish(decoder: Decoder, function: Callable[..., Any], count: int) -> Step:
    """The step for `function`, with the modifiers that all arithmetic shares."""
    flushes, saturates, rectifies = decoder.flag("ftz"), decoder.flag("sat"), decoder.flag("relu")

    def modified(*values: Row) -> Any:
        result = flush(function(*map(flush, values))) if flushes else function(*values)
        if rectifies:
            result = np.maximum(result, result.dtype.type(0))
        return saturate(result) if saturates else result

    chosen = modified if flushes or saturates or rectifies else function
    if len(decoder.types) == 2:
        return _mixed_precision(decoder, chosen, count)
    return elementwise(chosen, decoder.result(), *decoder.sources(count))


def _mixed_precision(decoder: Decoder, function: Callable[..., Any], count: int) -> Step:
    """Such as `fma.f32.f16`, where all operands but the last are halves."""
    if decoder.name not in ("add", "sub", "fma") or decoder.types not in (["f32", "f16"], ["f32", "bf16"]):
        raise UnsupportedError("only add, sub and fma mix types, and only f32 with f16 or bf16")
    sources = *(decoder.source(index) for index in range(1, count)), decoder.source(count, "f32")
    return elementwise(
        lambda *values: function(*(value.astype(np.float32) for value in values)), decoder.result(0, "f32"), *sources
    )


@compiles("add", "sub", "mul", floats=True)
def _basic(decoder: Decoder) -> Step:
    mode, name = decoder.option(*MODES) or "rn", decoder.name
    if mode == "rn":
        return _finish(decoder, {"add": np.add, "sub": np.subtract, "mul": np.multiply}[name], 2)

    def directed(a: Row, b: Row) -> Any:
        if name == "mul":
            return fused_multiply_add(a, b, np.full_like(a, 0.0 if mode == "rm" else -0.0), mode)
        return fused_multiply_add(a, np.ones_like(a), b if name == "add" else -b, mode)

    return _finish(decoder, directed, 2)


@compiles("fma", "mad", floats=True)
def _fused(decoder: Decoder) -> Step:
    mode = decoder.choice(*MODES)
    return _finish(decoder, lambda a, b, c: fused_multiply_add(a, b, c, mode), 3)


@compiles("div", floats=True)
def _divide(decoder: Decoder) -> Step:
    mode = decoder.choice(*MODES, *["approx", "full"] * (decoder.type == "f32"))
    if mode in MODES:
        return _finish(decoder, lambda a, b: quotient(a, b, mode), 2)
    return _finish(decoder, approximate_quotient(full_range=mode == "full"), 2)


@compiles("rcp", "sqrt", "rsqrt", "sin", "cos", "tanh", "ex2", "lg2", floats=True)
def _function(decoder: Decoder) -> Step:
    name = decoder.name
    mode = decoder.choice("approx", *MODES * (name in ("rcp", "sqrt")))
    if mode in MODES and name == "rcp":
        return _finish(decoder, lambda a: quotient(np.ones_like(a), a, mode), 1)
    if mode in MODES:
        return _finish(decoder, lambda a: square_root(a, mode), 1)
    if decoder.type != "f64":
        return _finish(decoder, approximate(name, DTYPES[decoder.type]), 1)
    if name in ("rcp", "rsqrt") and "ftz" in decoder.modifiers:
        return _finish(decoder, approximate_upper_word(name), 1)
    if name == "rsqrt":
        # It is a routine that is good to 1 ulp, as these two roundings are.
        return _finish(decoder, lambda a: 1 / np.sqrt(a), 1)
    raise UnsupportedError("only rcp.approx.ftz and rsqrt.approx take .f64")


@compiles("abs", "neg", floats=True)
def _sign(decoder: Decoder) -> Step:
    return _finish(decoder, np.abs if decoder.name == "abs" else np.negative, 1)


@compiles("copysign")
def _copy_sign(decoder: Decoder) -> Step:
    return _finish(decoder, lambda sign, magnitude: np.copysign(magnitude, sign), 2)


@compiles("min", "max", floats=True)
def _extreme(decoder: Decoder) -> Step:
    smallest = decoder.name == "min"
    pick = (np.minimum if smallest else np.maximum) if decoder.flag("NaN") else (np.fmin if smallest else np.fmax)

    def extreme(a: Row, b: Row) -> Any:
        result = pick(a, b)
        if not np.count_nonzero(result == 0):
            return result
        # -0 counts as less than +0.
        return np.where(a == b, np.where(np.signbit(a) == smallest, a, b), result)

    if decoder.flag("xorsign"):
        decoder.choice("abs")

        def signed(a: Row, b: Row) -> Any:
            size = pick(np.abs(a), np.abs(b))
            return np.where((np.signbit(a) != np.signbit(b)) & (size == size), -size, size)

        return _finish(decoder, signed, 2)
    prepare = np.abs if len(decoder.operands) == 4 and decoder.flag("abs") else np.asarray
    if len(decoder.operands) == 4 and decoder.type == "f32":
        return _finish(decoder, lambda *values: reduce(extreme, map(prepare, values)), 3)
    return _finish(decoder, extreme, 2)


_CLASSES: dict[str, Callable[[Row], Any]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: a == a,
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (flush(a) == a),
    "subnormal": lambda a: np.isfinite(a) & (flush(a) != a),
}


@compiles("testp")
def _classify(decoder: Decoder) -> Step:
    return elementwise(_CLASSES[decoder.choice(*_CLASSES)], decoder.result(0, "pred"), *decoder.sources(1))
