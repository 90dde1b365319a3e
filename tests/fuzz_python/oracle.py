"""The right answer: CPython runs the program's text, once for each block, with a stand-in for `T`.

Nothing here or in the modules below imports tilemlir.
"""

import builtins
import itertools
import math
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.fuzz_python.buffers import Buffer, Workers
from tests.fuzz_python.scalars import DTYPES, FLOATS, NUMPY, Invalid, Scalar, Variable, apply, common_type, convert
from tests.fuzz_python.tile_ops import OPERATIONS


def _rounding(function):
    def run(x):
        dtype = common_type(x.dtype, x.dtype)
        return convert(float(function(np.float64(x.value))), dtype)

    return run


def _truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(x, y):
    return math.remainder(x, y) if math.isfinite(x) else math.nan


def _copysign(x, sign):
    if not abs(sign) > 0:
        raise Invalid("the sign of a zero or a NaN is read")
    return np.copysign(x, sign)


def _reinterpret(x, dtype):
    return convert(np.array(x.value, NUMPY[x.dtype]).view(NUMPY[dtype]).item(), dtype)


def _alloc_var(dtype, init=0):
    value = convert(init, dtype)
    return Variable(dtype, value.value, value.may_fuse)


_minimum, _maximum = partial(apply, min, np.fmin), partial(apply, max, np.fmax)

_SCALAR_FUNCTIONS = {
    **{dtype: partial(convert, dtype=dtype) for dtype in DTYPES},
    **{name: _rounding(getattr(np, name)) for name in ("floor", "ceil", "trunc", "sqrt")},
    "Cast": lambda dtype, x: convert(x, dtype),
    "cast": convert,
    "reinterpret": _reinterpret,
    "alloc_var": _alloc_var,
    "if_then_else": lambda condition, a, b: a if condition else b,
    "infinity": lambda dtype: Scalar(dtype, math.inf),
    "abs": abs,
    "min": _minimum,
    "max": _maximum,
    "clamp": lambda x, low, high: _minimum(_maximum(x, low), high),
    "floordiv": lambda a, b: a // b,
    "floormod": lambda a, b: a % b,
    "ceildiv": lambda a, b: -(-a // b),
    "truncdiv": partial(apply, _truncated_quotient, None),
    "truncmod": partial(apply, lambda a, b: a - b * _truncated_quotient(a, b), None),
    "fmod": partial(apply, None, np.fmod),
    "remainder": partial(apply, None, _remainder),
    "copysign": partial(apply, None, _copysign),
    "nextafter": partial(apply, None, np.nextafter),
    "ldexp": lambda x, exponent: convert(float(np.ldexp(x.value, int(exponent))), x.dtype),
    "popcount": lambda x: convert((x.value % 256 ** NUMPY[x.dtype].itemsize).bit_count(), x.dtype),
    "isnan": lambda x: convert(math.isnan(x), "bool"),
    "isinf": lambda x: convert(math.isinf(x), "bool"),
    "isfinite": lambda x: convert(math.isfinite(x), "bool"),
}


class StandIn:
    """What the program imports as `T`."""

    serial = unroll = range

    def __init__(self, sizes):
        vars(self).update(_SCALAR_FUNCTIONS | OPERATIONS)
        self.prim_func = self.macro = lambda function: function
        self.Tensor = lambda shape, dtype: None
        self.dynamic = sizes.__getitem__
        self.blocks, self.launched = Workers(), (1,)
        self.nest = [self.blocks]

    def Kernel(self, *grid, threads=None):
        self.launched = grid
        coordinates = [int(at) for at in np.unravel_index(self.blocks.current, grid)]
        return nullcontext(coordinates if len(grid) > 1 else coordinates[0])

    def alloc_shared(self, shape, dtype):
        return Buffer(shape, dtype, self.nest, is_tile=True)

    alloc_fragment = alloc_local = alloc_shared

    def Pipelined(self, *bounds, num_stages=0):
        return range(*bounds)

    def grid(self, *sizes):
        return itertools.product(*map(range, sizes))

    def Parallel(self, *sizes):
        self.nest.append(points := Workers())
        for points.current in self.grid(*sizes):
            yield points.current if len(sizes) > 1 else points.current[0]
        self.nest.pop()


def expected_results(source, parameters):
    """The tensors after the run of `source`'s `kernel`, by name. Raises `Invalid`."""
    stand_in = StandIn({p.dynamic_size: len(p.value) for p in parameters if p.dynamic_size})
    names = {"__builtins__": vars(builtins) | {"__import__": lambda *_: SimpleNamespace(language=stand_in)}}
    exec(source, names)
    arguments = {parameter.name: _argument(parameter, stand_in.nest) for parameter in parameters}
    stand_in.blocks.current = 0
    with np.errstate(all="ignore"):
        while stand_in.blocks.current < math.prod(stand_in.launched):
            names["kernel"](**arguments)
            stand_in.blocks.current += 1
    return {name: _array(argument) for name, argument in arguments.items() if isinstance(argument, Buffer)}


def _argument(parameter, nest):
    if not isinstance(parameter.value, np.ndarray):
        return convert(parameter.value, parameter.dtype)
    tensor = Buffer(parameter.value.shape, parameter.dtype, nest, is_tile=False)
    plain = float if parameter.dtype in FLOATS else int
    tensor.cells.flat = [Scalar(parameter.dtype, plain(x)) for x in parameter.value.flat]
    return tensor


def _array(tensor):
    return np.array([cell.value for cell in tensor.cells.flat], NUMPY[tensor.dtype]).reshape(tensor.shape)
