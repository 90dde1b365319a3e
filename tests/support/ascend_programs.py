"""Builds small programs for the Ascend back end. Several share one function, since each source costs a C++ build."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

import tilemlir
from tests.support.end_to_end import assert_guards_intact, guarded

DTYPES = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "i8": np.int8, "i32": np.int32}


@dataclass
class Part:
    """The body of one launch. `arguments` maps a name to an array, or to an int for an index.

    In the body, `#12` is the index 12, `!X` is the type of the argument %X, and `<4x8xf32>` is a shared tile.
    """

    body: str
    arguments: dict
    blocks: int = 1


def numbers(element, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(DTYPES[element])


def _type(value):
    if not isinstance(value, np.ndarray):
        return "index"
    element = next(name for name, dtype in DTYPES.items() if dtype == value.dtype)
    layout = "" if value.flags.c_contiguous else f", strided<[{'?, ' * (value.ndim - 1)}1]>"
    return f"memref<{'?x' * value.ndim}{element}{layout}>"


def program(parts):
    parameters, launches = [], []
    for number, part in enumerate(parts):
        body = re.sub(r"(?<![\w.])<((?:\d+x)+\w+)>", r"!tile.buf<\1, shared>", part.body)
        for name, value in part.arguments.items():
            parameters.append(f"%{name}_{number}x: {_type(value)}")
            body = re.sub(rf"!{name}\b", _type(value), re.sub(rf"%{name}\b", f"%{name}_{number}x", body))
        launches.append(f"tile.launch (%block) in (#{part.blocks}) {{\n{body}\n}}")
    text = "\n".join(launches)
    constants = [f"%c{n} = arith.constant {n} : index" for n in sorted(set(re.findall(r"#(-?\d+)", text)))]
    return "\n".join([f"func.func @parts({', '.join(parameters)}) {{", *constants, text.replace("#", "%c"), "return }"])


def _copy(value):
    """A strided view keeps its strides."""
    if not isinstance(value, np.ndarray) or value.flags.c_contiguous:
        return guarded(value)
    return np.ndarray(value.shape, value.dtype, guarded(value.base), 0, value.strides)


def check(parts, kernel=None, rtol=0.0):
    """Compares the simulated kernel with the interpreter, in every argument. Returns the kernel."""
    text = program(parts)
    kernel = kernel or tilemlir.compile(text, "dav-2201")
    named = list(itertools.chain.from_iterable([(part, *item) for item in part.arguments.items()] for part in parts))
    got, expected = ([_copy(value) for _, _, value in named] for _ in range(2))
    tilemlir.interpret(text, *expected)
    kernel.simulate(*got, cores=2)
    for (part, name, _), ours, wanted in zip(named, got, expected, strict=True):
        ours, wanted = np.asarray(ours, np.float64), np.asarray(wanted, np.float64)
        np.testing.assert_allclose(ours, wanted, rtol, err_msg=f"%{name} of\n{part.body}")
    assert_guards_intact([array for array in got if isinstance(array, np.ndarray) and array.flags.c_contiguous])
    return kernel
