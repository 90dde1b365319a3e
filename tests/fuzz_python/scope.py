"""What the generator knows at one point of a program, and what it has declared so far."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from tests.fuzz_python.program import Parameter
from tests.fuzz_python.scalars import DTYPES, FLOATS, FORMAT, FP8, LARGEST, NUMPY, RANGE, convert


@dataclass(frozen=True)
class Place:
    """A scalar that `text` reads. Its `kind` is a type, or `int` for a small Python int or position.

    `target` assigns it, and is empty where nothing may. It takes values of its own kind, or else those of `accepts`.
    """

    text: str
    kind: str
    target: str = ""
    accepts: tuple[str, ...] = ()
    is_in_container: bool = False

    @property
    def is_plain(self):
        return self.target == self.text and not self.accepts


@dataclass(frozen=True)
class Array:
    """A tensor or tile. An output has a part for each block, which `prefix` selects and `shape` describes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    is_tile: bool = False
    is_writable: bool = True
    prefix: str = ""

    def at(self, *indices):
        return f"{self.name}[{self.prefix}{', '.join(map(str, indices))}]"

    @property
    def whole(self):
        return self.at(*":" * len(self.shape)) if self.prefix else self.name


@dataclass(frozen=True)
class Function:
    """A helper that takes one value of each of the `kinds`."""

    name: str
    kinds: tuple[str, ...]
    result: str
    is_pure: bool
    is_outside: bool
    returns_pair: bool


@dataclass(frozen=True)
class Scope:
    """`positions` are the indices whose value is surely a run-time one, and `point` those of a `T.Parallel`."""

    positions: tuple[str, ...]
    places: list[Place] = field(default_factory=list)
    tiles: list[Array] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    jumps: tuple[str, ...] = ()
    result: str = ""
    returns_pair: bool = False
    point: tuple[tuple[str, int], ...] = ()
    trip: str = ""
    depth: int = 0
    is_pure: bool = False
    is_in_helper: bool = False

    def nested(self, **changes):
        copies = {"places": [*self.places], "tiles": [*self.tiles], "functions": [*self.functions]}
        return replace(self, **copies | {"depth": self.depth + 1} | changes)

    def under_run_time_control(self, **changes):
        inner = self.nested(**changes)
        inner.freeze_containers()
        return inner

    def freeze_containers(self):
        self.places[:] = [replace(place, target="") if place.is_in_container else place for place in self.places]

    def read_only(self, **changes):
        return self.nested(places=[replace(place, target="") for place in self.places], **changes)


class Draft:
    """The program being written. It keeps to a few types, so that values of one type meet often."""

    def __init__(self, random, lacking):
        self.random, self.lacking = random, lacking
        usable = self.usable(DTYPES)
        self.dtypes = [random.choice(["int32", "float32"]), *random.sample(usable, random.randint(1, 3))]
        self.grid = random.choice([(1,), (1,), (1,), (2,), (2,), (3,), (1, 2)])
        self._numbers = itertools.count(1)
        self.block = tuple(self.name("block") for _ in self.grid)
        self.preamble, self.parameters, self.tensors = [], [], []
        self.statements_left = random.randint(5, 12)
        self._logs, self._slots_taken = {}, {}

    def name(self, stem):
        return f"{stem}_{next(self._numbers)}"

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def usable(self, kinds):
        return [kind for kind in kinds if kind not in self.lacking]

    def dtype(self, among=DTYPES):
        usual = [dtype for dtype in self.dtypes if dtype in among]
        return self.random.choice(usual or self.usable(among))

    def shape(self):
        if self.chance(0.05):  # long enough for vector instructions
            return self.pick((64,), (130,), (8, 16), (3, 32))
        if self.chance(0.55):
            return (self.pick(1, 3, 4, 5, 8, 8, 12, 16),)
        return self.pick((2, 3), (3, 2), (4, 4), (3, 3), (2, 8), (5, 2), (1, 4))

    def number(self, dtype, is_tame=False):
        """A value of the type. Sums and products of tame ones are exact in float32."""
        random = self.random
        if dtype == "bool":
            return random.random() < 0.5
        if dtype not in FLOATS:
            low, high = RANGE[dtype].start, RANGE[dtype].stop - 1
            if is_tame or self.chance(0.55):
                return random.randint(max(low, -9), 100 if is_tame else 9)
            return self.pick(low, low + 1, high, high - 1, high // 2 + 1, *(random.randint(low, high) for _ in "abc"))
        if is_tame or self.chance(0.6):
            value = random.randint(-150, 250) / 4 if is_tame else random.randint(-12, 12) / 2
        elif self.chance(0.6):
            value = random.uniform(-1, 1) * 2.0 ** self.pick(0, 3, 8, 9, 16, 32, 33, 64)
        else:
            tiny, infinity = float(FORMAT[dtype].smallest_subnormal), LARGEST[dtype] if dtype in FP8 else math.inf
            value = self.pick(math.nan, math.nan, infinity, -infinity, -0.0, LARGEST[dtype], 3 * tiny)
        return convert(value, dtype).value

    def _declare(self, stem, dtype, shape, is_tame=False, dynamic_size=""):
        values = np.array([self.number(dtype, is_tame) for _ in range(math.prod(shape))], NUMPY[dtype])
        self.parameters.append(Parameter(self.name(stem), dtype, values.reshape(shape), dynamic_size))
        return self.parameters[-1].name

    def scalar_argument(self, dtype):
        self.parameters.append(Parameter(self.name("arg"), dtype, self.number(dtype)))
        return self.parameters[-1].name

    def new_input(self, dtype, shape, is_tame=False):
        dynamic_size = self.name("size") if self.chance(0.15) else ""
        return Array(self._declare("X", dtype, shape, is_tame, dynamic_size), dtype, shape, is_writable=False)

    def new_output(self, dtype, shape):
        if self.grid == (1,):
            return Array(self._declare("Y", dtype, shape), dtype, shape)
        prefix = "".join(f"{index}, " for index in self.block)
        return Array(self._declare("Y", dtype, self.grid + shape), dtype, shape, prefix=prefix)

    def tensor(self, dtype=None, rank=None, is_written=False):
        """Mostly one that the program already uses, so that reads and writes meet."""
        known = [
            tensor
            for tensor in self.tensors
            if dtype in (None, tensor.dtype) and rank in (None, len(tensor.shape)) and tensor.is_writable >= is_written
        ]
        if known and self.chance(0.9):
            return self.random.choice(known)
        while rank not in (None, len(shape := self.shape())):
            pass
        make = self.new_output if is_written or self.chance(0.5) else self.new_input
        self.tensors.append(make(dtype or self.dtype(), shape))
        return self.tensors[-1]

    def log_slots(self, dtype, count):
        """A tensor that nothing reads, and the first of `count` elements of it that nothing else writes."""
        if dtype not in self._logs or self._slots_taken[dtype] + count > self._logs[dtype].shape[0]:
            self._logs[dtype], self._slots_taken[dtype] = self.new_output(dtype, (12,)), 0
        self._slots_taken[dtype] += count
        return self._logs[dtype], self._slots_taken[dtype] - count
