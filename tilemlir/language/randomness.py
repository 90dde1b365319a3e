"""Random numbers from Philox 4x32-10 (Salmon and others, 2011), as integer arithmetic, so all targets give the same.

A draw is a function of the seed, the stream and a count. The points of a `T.Parallel` have no order and cannot share a
count, so each uses its own indices instead. Which thread runs a point then makes no difference.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tilemlir.language.buffers import Ref, flat_index, variable
from tilemlir.language.dtypes import float32, float64, int32, int64, uint32, uint64
from tilemlir.language.expressions import Expr, convert, function
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import integer
from tilemlir.language.threads import get_thread_binding, get_thread_extents
from tilemlir.language.tracing import in_kernel

_MULTIPLIERS, _KEY_STEPS, _ROUNDS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85), 10


def philox(counter: Sequence[Any], key: Sequence[Any]) -> list[Any]:
    """Four words from a counter of four and a key of two."""
    words, keys = [uint32(word) for word in counter], [uint32(word) for word in key]
    for _ in range(_ROUNDS):
        (low0, high0), (low2, high2) = (
            _halves(uint64(word) * uint64(factor)) for word, factor in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = [high2 ^ words[1] ^ keys[0], low2, high0 ^ words[3] ^ keys[1], low0]
        keys = [word + uint32(step) for word, step in zip(keys, _KEY_STEPS, strict=True)]
    return words


def _halves(value: Any) -> list[Any]:
    return [uint32(value), uint32(uint64(value) >> 32)]


@dataclass
class _Generator:
    key: list[Any]
    stream: Expr | None
    count: Ref
    calls_in_points: int = 0


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = "curandStatePhilox4_32_10_t") -> None:
    """Starts stream `seq` at draw `off`. By default each thread of the grid has its own. `generator` is a hint."""
    scope = in_kernel("T.rng_init").scope
    if any(outer.generator is not None for outer in list(scope.outwards())[1:]):
        raise refusal("T.rng_init cannot start again inside a loop or a branch; remove the call outside it")
    if seq is None and scope.in_parallel:
        raise refusal("inside T.Parallel, T.rng_init needs a stream for each point, such as its element's number")
    seed, off = (
        uint64(integer(value, f"the {name} of T.rng_init")) for name, value in (("seed", seed), ("offset", off))
    )
    stream = None if seq is None else integer(seq, "the stream of T.rng_init")
    scope.generator = _Generator(_halves(seed), stream, variable(uint64, off))


def _draw(what: str) -> list[Any]:
    scope = in_kernel(what).scope
    inner = list(takewhile(lambda each: each.generator is None, scope.outwards()))
    generator: _Generator | None = next((each.generator for each in scope.outwards() if each.generator), None)
    if generator is None:
        raise refusal(f"{what} needs a T.rng_init before it, which no loop or branch has left since")
    block = flat_index(scope.launch.indices, scope.launch.grid)
    count, stream = generator.count.now().now(), generator.stream
    if not any(each.construct == "T.Parallel" for each in inner):
        stream = block * math.prod(get_thread_extents()) + _thread_number() if stream is None else stream
        generator.count.assign(count + 1)
        return philox([*_halves(count), *_halves(stream)], generator.key)
    if any(each.construct == "loop" and not each.indices for each in inner):
        raise refusal(
            f"{what} in a T.Parallel goes by the indices of the loops around it, and a 'while' has none",
            "call T.rng_init inside the 'while', with another offset on each trip",
        )
    generator.calls_in_points += 1
    place = [generator.calls_in_points, *(index for each in reversed(inner) for index in each.indices)]
    place = [word for at in place for word in (_halves(at) if getattr(at, "high", 0) >= 2**32 else [at])]
    words = philox([*_halves(count), *_halves(block if stream is None else stream)], generator.key)[2:]
    for start in range(0, len(place), 4):
        words = philox([*place[start : start + 4], 0, 0, 0][:4], words[:2])
    return words


def _thread_number() -> Any:
    return flat_index([get_thread_binding(dim) for dim in (2, 1, 0)], get_thread_extents()[::-1])


def rng_rand() -> Any:
    """The stream's next random `uint32`."""
    return _draw("T.rng_rand")[0]


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Any:
    """A random float: uniform in (0, 1], or standard normal by the Box-Muller transform."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise refusal(f"T.rng_rand_float takes bit=32 or 64 and dist='uniform' or 'normal', not {bit!r} and {dist!r}")
    words = _draw("T.rng_rand_float")

    def uniform(high: Any, low: Any) -> Any:
        """A whole number that the type holds, times a power of two, so that nothing is rounded."""
        if bit == 32:
            return convert(int32(high >> 8) + 1, float32) * 2.0**-24
        return convert((int64(high) << 21 | int64(low >> 11)) + 1, float64) * 2.0**-53

    if dist == "uniform":
        return uniform(*words[:2])
    radius = function("sqrt", function("log", uniform(*words[:2])) * -2)
    return radius * function("cos", uniform(*words[2:]) * math.tau)
