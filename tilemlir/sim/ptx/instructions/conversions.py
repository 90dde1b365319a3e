"""`cvt`, between every pair of number types."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, elementwise
from tilemlir.sim.ptx.registers import DTYPES, SMALL_FLOATS, Row, is_float
from tilemlir.sim.ptx.rounding import MODES, flush, limits, narrow, saturate

Conversion = Callable[[Row], Any]
_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _integer_to_integer(decoder: Decoder, target: np.dtype[Any], origin: np.dtype[Any]) -> Conversion:
    if not decoder.flag("sat"):
        return lambda a: a.astype(target)
    low, high = max(np.iinfo(target).min, np.iinfo(origin).min), min(np.iinfo(target).max, np.iinfo(origin).max)
    return lambda a: a.clip(low, high).astype(target)


def _float_to_integer(decoder: Decoder, target: np.dtype[Any], origin: np.dtype[Any]) -> Conversion:
    whole, bounds = _TO_WHOLE[decoder.choice(*_TO_WHOLE)], np.iinfo(target)
    flushes = decoder.flag("ftz") and origin == np.float32
    decoder.ignore("sat")
    top_bit = np.array(1 << bounds.bits - 1, np.uint64).astype(target)
    for_nan = top_bit if 8 in (target.itemsize, origin.itemsize) else target.type(0)

    def convert(a: Row) -> Row:
        rounded = whole((flush(a) if flushes else a).astype(np.float64))
        result: Row = np.maximum(rounded, float(bounds.min)).astype(target)
        result[rounded >= float(bounds.max)] = bounds.max
        result[rounded != rounded] = for_nan
        return result

    return convert


def _to_tf32(values: Row, mode: str) -> Any:
    bits = np.ascontiguousarray(values).view(np.uint32)
    bias: Any = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[mode]
    return np.where(np.isnan(values), np.uint32(0x7FFFE000), bits + bias & 0xFFFFE000).view(np.float32)


def _to_float(decoder: Decoder, target: np.dtype[Any], origin: np.dtype[Any]) -> Conversion:
    tf32 = decoder.types[0] == "tf32"
    mode = decoder.choice("rna", "rn", "rz") if tf32 else decoder.option(*MODES) or "rn"
    whole = _TO_WHOLE.get(decoder.option(*_TO_WHOLE))
    flushes, saturates, rectifies, finite = map(decoder.flag, ("ftz", "sat", "relu", "satfinite"))
    largest = float.fromhex("0x1.ffcp127") if tf32 else float(limits(target).max)
    if origin.kind in "iu":
        exact: type = np.longdouble if origin.itemsize == 8 and target != np.float16 else np.float64
    else:
        exact = np.float64 if origin.itemsize == 8 else np.float32

    def convert(a: Row) -> Any:
        values: Row = (flush(a) if flushes and origin == np.float32 else a).astype(exact, copy=False)
        if whole:
            values = whole(values)
        if rectifies:
            values = np.maximum(values, 0)
        if finite:
            values = values.clip(-largest, largest)
        values = _to_tf32(values, mode) if tf32 else narrow(values, target, mode)
        if flushes and target == np.float32:
            values = flush(values)
        return saturate(values) if saturates else values

    return convert


def _to_scale(decoder: Decoder) -> Conversion:
    """The code of a power of two, which has no sign. The code 0 is 2^-127, and 255 is NaN."""
    upward, largest = decoder.choice("rz", "rp") == "rp", 254 if decoder.flag("satfinite") else 255

    def convert(a: Row) -> Any:
        bits = a.astype(np.float32).view(np.uint32) & 0x7FFFFFFF
        code = (bits + 0x7FFFFF >> 23) * (bits > 0x400000) if upward else bits >> 23
        return np.where(bits > 0x7F800000, 255, np.minimum(code, largest)).astype(np.uint8)

    return convert


def _to_small_float(decoder: Decoder, name: str) -> Conversion:
    """The code of a float of 8 bits or fewer. A NaN becomes all ones but the sign, even where that is a number."""
    decoder.choice("rn")
    decoder.choice("satfinite")
    dtype, rectifies = DTYPES[name], decoder.flag("relu")
    largest, for_nan = float(limits(dtype).max), np.uint8((1 << limits(dtype).bits - 1) - 1)

    def convert(a: Row) -> Any:
        values = a.astype(np.float32, copy=False)
        codes = values.clip(0 if rectifies else -largest, largest).astype(dtype).view(np.uint8)
        codes[values != values] = for_nan
        return codes

    return convert


def _pack_small_floats(decoder: Decoder, name: str, origin: str) -> Step:
    convert = _to_scale(decoder) if name == "ue8m0" else _to_small_float(decoder, name)
    width = 4 if name == "e2m1" else 8

    def pack(high: Row, low: Row) -> Any:
        return convert(high).astype(np.uint16) << width | convert(low)

    sources = decoder.sources(1 if origin.endswith("x2") else 2)
    halves = sources if len(sources) == 2 else [sources[0][..., 1], sources[0][..., 0]]
    return elementwise(pack, decoder.result(0, f"b{2 * width}"), *halves)


def _unpack_small_floats(decoder: Decoder, target: str, name: str) -> Step:
    decoder.choice("rn")
    dtype, width = DTYPES[name], 4 if name == "e2m1" else 8
    codes = (np.arange(1 << width) % (1 << limits(dtype).bits)).astype(np.uint8)
    values = codes.view(dtype).astype(np.float32)
    values = np.maximum(values, 0) if decoder.flag("relu") else values
    halves = np.where(values != values, 0x7FFF, values.astype(DTYPES[target]).view(np.uint16)).astype(np.uint32)
    pairs = (halves[:, None] << 16 | halves).ravel()
    return elementwise(pairs.take, decoder.result(0, "b32"), *decoder.sources(1, f"b{2 * width}"))


@compiles("cvt")
def _convert(decoder: Decoder) -> Step:
    if len(decoder.types) != 2:
        raise UnsupportedError("it needs two known types")
    target, origin = decoder.types
    if target[:-2] in SMALL_FLOATS:
        return _pack_small_floats(decoder, target[:-2], origin)
    if origin[:-2] in SMALL_FLOATS:
        return _unpack_small_floats(decoder, target, origin[:-2])
    build = _to_float if is_float(target) else _float_to_integer if is_float(origin) else _integer_to_integer
    convert, result = build(decoder, DTYPES[target], DTYPES[origin]), decoder.result(0, target)
    if target.endswith("x2") and not origin.endswith("x2"):
        return elementwise(lambda high, low: np.stack([convert(low), convert(high)], -1), result, *decoder.sources(2))
    return elementwise(convert, result, *decoder.sources(1))


@compiles("cvt.pack.sat")
def _pack_saturated(decoder: Decoder) -> Step:
    bounds = np.iinfo(DTYPES[decoder.types[0]])
    mask = (1 << bounds.bits) - 1

    def pack(high: Row, low: Row, rest: Row | int = 0) -> Any:
        high, low = high.clip(bounds.min, bounds.max) & mask, low.clip(bounds.min, bounds.max) & mask
        return (rest << bounds.bits | high) << bounds.bits | low

    return elementwise(pack, decoder.result(0, "s32"), *decoder.sources(3 if bounds.bits == 8 else 2, "s32"))
