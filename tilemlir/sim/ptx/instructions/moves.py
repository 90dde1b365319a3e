"""Moves, comparisons and selection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles, elementwise
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Vector, items
from tilemlir.sim.ptx.registers import Row, is_float, parts, type_bytes
from tilemlir.sim.ptx.rounding import flush

Comparisons = dict[str, Callable[[Row, Row], Any]]
_ORDERED: Comparisons = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER: Comparisons = {
    **_ORDERED,
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOAT: Comparisons = {
    **_ORDERED,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINE = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


@compiles("mov")
def _move(decoder: Decoder) -> Step:
    target, origin = decoder.operand(0), decoder.operand(1)
    vector = target if isinstance(target, Vector) else origin
    if not isinstance(vector, Vector):
        result, source = decoder.result(), decoder.source(1)

        def copy(machine: Machine, group: Group) -> None:
            group.put(result, source[group.index])

        return copy
    part = f"b{8 * type_bytes(decoder.type) // len(vector.items)}"
    whole = decoder.source(origin) if vector is target else decoder.result(target)
    columns = np.moveaxis(parts(whole, f"u{type_bytes(part)}"), -1, 0)
    if vector is target:
        copies = [(decoder.result(item, part), columns[place]) for place, item in enumerate(vector.items)]
    else:
        copies = [(columns[place], decoder.source(item, part)) for place, item in enumerate(vector.items)]

    def copy_parts(machine: Machine, group: Group) -> None:
        for result, source in copies:
            group.put(result, source[group.index])

    return copy_parts


def _comparison(decoder: Decoder) -> Callable[[Row, Row], Any]:
    table = _FLOAT if is_float(decoder.type) else _INTEGER
    compare = table[decoder.choice(*table)]
    return (lambda a, b: compare(flush(a), flush(b))) if decoder.flag("ftz") else compare


def _combination(decoder: Decoder) -> Callable[[Row, Group], Any]:
    name = decoder.option(*_COMBINE)
    if not name:
        return lambda truth, group: truth
    other, negated = decoder.predicate(3)
    return lambda truth, group: _COMBINE[name](truth.T, (other[group.index] ^ negated).T).T


@compiles("setp")
def _set_predicate(decoder: Decoder) -> Step:
    compare, a, b = _comparison(decoder), decoder.source(1), decoder.source(2)
    results = [decoder.result(item, "pred") for item in items(decoder.operand(0))]
    if len(results) == 1 and not decoder.modifiers:
        return elementwise(compare, results[0], a, b)
    combine = _combination(decoder)

    def step(machine: Machine, group: Group) -> None:
        truth = compare(a[group.index], b[group.index])
        values = [combine(half, group) for half in (np.moveaxis(truth, -1, 0) if truth.ndim == 3 else (truth, ~truth))]
        for result, value in zip(results, values, strict=False):
            group.put(result, value)

    return step


@compiles("set")
def _set(decoder: Decoder) -> Step:
    compare, combine, a, b = _comparison(decoder), _combination(decoder), decoder.source(1), decoder.source(2)
    type_name = decoder.types[0]
    true = 1 if is_float(type_name) else -1
    result = decoder.result(0, "s16x2" if a.ndim == 3 and true == -1 else type_name)

    def step(machine: Machine, group: Group) -> None:
        group.put(result, combine(compare(a[group.index], b[group.index]), group) * true)

    return step


@compiles("selp")
def _select(decoder: Decoder) -> Step:
    return elementwise(np.where, decoder.result(), decoder.source(3, "pred"), decoder.source(1), decoder.source(2))


@compiles("slct")
def _select_by_sign(decoder: Decoder) -> Step:
    if len(decoder.types) != 2:
        raise UnsupportedError("it needs two types")
    type_name, prepare = decoder.types[0], flush if decoder.flag("ftz") else np.asarray
    sources = decoder.source(1, type_name), decoder.source(2, type_name), decoder.source(3)
    return elementwise(lambda a, b, c: np.where(prepare(c) >= 0, a, b), decoder.result(0, type_name), *sources)
