"""Runs a sample through the public API and checks the answer, the inputs and the bytes around every array.

`run(kernel, args)` is `simulate` or `on_gpu`.
"""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.samples import EXAMPLES, all_calls, function_in
from tests.support.targets import KERNEL_TARGETS, LATER_BLACKWELLS, PROGRAM_TARGETS
from tilemlir.cli.comparison import compare
from tilemlir.ir.arguments import Signature
from tilemlir.runtime.staging import on_device

GUARD_BYTES, GUARD = 4096, 0xA5


def simulate(kernel, args):
    kernel.simulate(*args, cores=2)


def on_gpu(kernel, args):
    with on_device(args) as tensors:
        kernel(*tensors)


@cache
def compiled(path, target):
    return tilemlir.compile(path, target=target)


def kernel_path(name):
    return EXAMPLES / "kernels" / f"{name}.mlir"


def guarded(array, offset=0):
    """A copy that lies `offset` bytes past a 512-byte boundary, between guard bytes. A scalar passes through."""
    if not isinstance(array, np.ndarray):
        return array
    memory = np.full(array.nbytes + 2 * GUARD_BYTES + 1024, GUARD, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, GUARD_BYTES + -memory.ctypes.data % 512 + offset)
    copy[...] = array
    return copy


def assert_guards_intact(args):
    for position, array in enumerate(args):
        if isinstance(array, np.ndarray):
            start = array.ctypes.data - array.base.ctypes.data
            around = np.concatenate([array.base[:start], array.base[start + array.nbytes :]])
            assert (around == GUARD).all(), f"bytes outside argument {position} were written"


def kernel_cases(family=""):
    """Parameters (name, target, case) for the targets whose names start with `family`, or one of several."""
    return [
        pytest.param(name, target, case, id=f"{name}-{target}-{case.label}")
        for name, targets in KERNEL_TARGETS.items()
        for case in KERNELS[name]()
        for target in targets
        if target.startswith(family) and (family or target not in LATER_BLACKWELLS)
    ]


def program_calls(family=""):
    """Parameters (call, target)."""
    targets = [target for target in PROGRAM_TARGETS if target.startswith(family)]
    return [pytest.param(call, target, id=f"{call}-{target}") for call in all_calls() for target in targets]


def check_case(name, target, case, run):
    args = [guarded(value) for value in case.args]
    run(compiled(kernel_path(name), target), args)
    assert replace(case, args=args).error() <= case.tolerance
    for position, (after, before) in enumerate(zip(args, case.args, strict=True)):
        if position != case.output and isinstance(before, np.ndarray):
            assert after.tobytes() == before.tobytes(), f"the input at position {position} has changed"
    assert_guards_intact(args)


@lru_cache(maxsize=1)  # the targets of one call follow each other
def interpreted(call):
    args = call.arguments()
    tilemlir.interpret(call.path, *args)
    return args


def check_call(call, target, run):
    args, expected = [guarded(value) for value in call.arguments()], interpreted(call)
    run(compiled(call.path, target), args)
    function = function_in(call.path)
    for parameter, got, wanted in zip(Signature.of(function).parameters, args, expected, strict=True):
        if isinstance(got, np.ndarray) and parameter.written:
            outcome = compare(function, got, wanted)
            assert not outcome.wrong, f"{parameter.name}: {outcome}; {got[outcome.worst]} != {wanted[outcome.worst]}"
        elif isinstance(got, np.ndarray):
            assert got.tobytes() == wanted.tobytes(), f"the input {parameter.name} has changed"
    assert_guards_intact(args)
