"""A program together with its arguments, and the file that holds both."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.typed_programs import DTYPES

GUARD_BYTES, GUARD = 1024, 0x5A
_PREFIX = "// ARG: "


def spell_shape(shape):
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Array:
    """Random integers from `low` to `high`. The first lies `skew` elements past a 512-byte boundary, and each row is
    followed by `gap` elements that belong to nobody."""

    element: str
    shape: tuple
    seed: int
    low: int = -2
    high: int = 2
    gap: int = 0
    skew: int = 0

    def __str__(self):
        options = (f"{name}={getattr(self, name)}" for name in ("seed", "low", "high", "gap", "skew"))
        return " ".join([self.element, spell_shape(self.shape), *options])

    def make(self):
        dtype = DTYPES[self.element]
        padded = (*self.shape[:-1], self.shape[-1] + self.gap)
        memory = np.full((int(np.prod(padded)) + self.skew) * dtype.itemsize + 2 * GUARD_BYTES + 512, GUARD, np.uint8)
        start = GUARD_BYTES + -memory.ctypes.data % 512 + self.skew * dtype.itemsize
        array = np.ndarray(padded, dtype, memory, start)[..., : self.shape[-1]]
        array[...] = np.random.default_rng(self.seed).integers(self.low, self.high + 1, self.shape).astype(dtype)
        return array


@dataclass(frozen=True)
class Scalar:
    element: str
    value: int

    def __str__(self):
        return f"{self.element} {self.value}"

    def make(self):
        return bool(self.value) if self.element == "i1" else self.value


@dataclass(frozen=True)
class Program:
    text: str
    arguments: tuple
    features: frozenset = field(default=frozenset(), compare=False)

    def __str__(self):
        return "".join(f"{_PREFIX}{argument}\n" for argument in self.arguments) + self.text

    __repr__ = __str__

    @staticmethod
    def parse(text):
        lines = text.splitlines(keepends=True)
        arguments = [_parse_argument(*line.removeprefix(_PREFIX).split()) for line in lines if line.startswith(_PREFIX)]
        return Program("".join(line for line in lines if not line.startswith("//")), tuple(arguments))

    def make_arguments(self):
        return [argument.make() for argument in self.arguments]


def _parse_argument(element, value, *options):
    if not options:
        return Scalar(element, int(value))
    numbers = {name: int(number) for name, number in (option.split("=") for option in options)}
    return Array(element, tuple(map(int, value.split("x"))), **numbers)
