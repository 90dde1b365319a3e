"""The oracle's operations on whole tiles, one element at a time."""

import math
import operator
from fractions import Fraction
from functools import reduce

import numpy as np

from tests.fuzz_python.buffers import Element, Window
from tests.fuzz_python.scalars import FLOATS, INTEGERS, RANGE, Invalid, convert


def copy(source, destination, transpose=False, pad_value=0, adds=False):
    order = slice(None, None, -1 if transpose else 1)
    if isinstance(source, Element):
        source = Window.at(source, Window.of(destination).parts[order])
    if isinstance(destination, Element):
        destination = Window.at(destination, Window.of(source).parts[order])
    source, destination = Window.of(source), Window.of(destination)
    is_load = destination.buffer.is_tile and not source.buffer.is_tile
    moves = []
    for point in np.ndindex(destination.shape):
        if all(at < length for at, length in zip(point[order], source.shape, strict=True)):
            value = source.buffer.read(source.locate(point[order]), outside=None)
            moves.append((point, pad_value if value is None else value))
        elif is_load:
            moves.append((point, pad_value))
    for point, value in moves:
        buffer, index = destination.buffer, destination.locate(point)
        buffer.write(index, buffer.read(index) + convert(value, buffer.dtype) if adds else value)


def fill(tile, value):
    window = Window.of(tile)
    for point in np.ndindex(window.shape):
        window.buffer.write(window.locate(point), value)


def _numbers(tile):
    values = Window.of(tile).read()
    if any(value.may_fuse for value in values.flat):
        raise Invalid("a rounded product may be added")
    return np.frompyfunc(operator.attrgetter("value"), 1, 1)(values)


def _sum(line):
    """The sum, provided that float32 holds every partial sum in every order."""
    terms = [Fraction(x) for x in line if isinstance(x, float) and math.isfinite(x)]
    if terms and sum(map(abs, terms)) * max(term.denominator for term in terms) > 2**24:
        raise Invalid("a sum depends on its order")
    return sum(line)


def _extreme(choose):
    def combine(line, nan_propagate=False):
        numbers = [x for x in line if x == x]
        return math.nan if not numbers or (nan_propagate and len(numbers) < len(line)) else choose(numbers)

    return combine


def _place_of(choose):
    def combine(line, nan_propagate=False):
        best = _extreme(choose)(line, nan_propagate)
        return next(at for at, x in enumerate(line) if x == best or (x != x and best != best))

    return combine


def _reduction(combine, of_magnitudes=False):
    def run(source, out, dim=-1, clear=True, **options):
        values, out = _numbers(source), Window.of(out)
        if of_magnitudes:
            dtype = Window.of(source).buffer.dtype
            if dtype in INTEGERS and RANGE[dtype].start < 0 and RANGE[dtype].start in values:
                raise Invalid("abs(MIN) depends on the width")
            values = abs(values)
        lines = np.moveaxis(values, dim, -1).reshape(-1, values.shape[dim]).tolist()
        if not clear:
            lines = [[*line, before] for line, before in zip(lines, _numbers(out).flat, strict=True)]
        out.write(np.array([combine(line, **options) for line in lines], object))

    return run


def _scan(combine):
    def run(src, dst=None, dim=0, reverse=False):
        values = np.moveaxis(_numbers(src), dim, -1)
        results = np.empty(values.shape, object)
        for *line, at in np.ndindex(values.shape):
            results[*line, at] = combine(values[*line, slice(at, None) if reverse else slice(at + 1)].tolist())
        Window.of(src if dst is None else dst).write(np.moveaxis(results, -1, dim))

    return run


def gemm(a, b, c, transpose_A=False, transpose_B=False, clear_accum=False):
    left, right = (_numbers(factor).astype(np.float64) for factor in (a, b))
    total = (left.T if transpose_A else left) @ (right.T if transpose_B else right)
    if not clear_accum:
        total += _numbers(c).astype(np.float64)
    if not all(((abs(factor) <= 128) & (factor % 0.25 == 0)).all() for factor in (left, right)):
        raise Invalid("a product depends on its order")
    Window.of(c).write((total if c.dtype in FLOATS else total.astype(np.int64)).astype(object))


OPERATIONS = {
    "copy": copy,
    "transpose": lambda source, destination: copy(source, destination, transpose=True),
    "atomic_add": lambda destination, source: copy(source, destination, adds=True),
    "fill": fill,
    "clear": lambda tile: fill(tile, 0),
    "gemm": gemm,
    "cumsum": _scan(_sum),
    "cummax": _scan(_extreme(max)),
    "reduce_sum": _reduction(_sum),
    "reduce_max": _reduction(_extreme(max)),
    "reduce_min": _reduction(_extreme(min)),
    "reduce_abssum": _reduction(_sum, of_magnitudes=True),
    "reduce_absmax": _reduction(_extreme(max), of_magnitudes=True),
    "reduce_bitand": _reduction(lambda line: reduce(operator.and_, line)),
    "reduce_bitor": _reduction(lambda line: reduce(operator.or_, line)),
    "reduce_bitxor": _reduction(lambda line: reduce(operator.xor, line)),
    "reduce_argmax": _reduction(_place_of(max)),
    "reduce_argmin": _reduction(_place_of(min)),
}
