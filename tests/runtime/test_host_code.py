"""Compiled host code may give up. Where it does not, it must agree with `Signature.check` and `Plan`."""

import random
from collections import defaultdict

import numpy as np
import pytest

from tests.runtime.test_plan import HOST
from tilemlir.driver.loading import load_module, select_function
from tilemlir.ir.arguments import Signature
from tilemlir.runtime.device import _as_array, _parameters
from tilemlir.runtime.host_code import _INTEGER, _OF_ANY, GIVING_UP, compile_host_code
from tilemlir.runtime.plan import Plan
from tilemlir.runtime.tensors import Tensor

LAUNCH = """\
  tile.launch (%b) in (%blocks) {{
    %use = builtin.unrealized_conversion_cast {} to i1
  }} {{tile.kernel = "k"}}
"""
TENSORS = """\
!a = memref<?x?x?xf16>
!b = memref<?x8xf16, strided<[?, 1]>>
func.func @f(%A: !a, %B: !b, %C: memref<f16>) {
  %blocks = arith.constant 1 : index
  %a = tile.is_regular(%A) {alignment = 16} : i1
  %r = tile.is_regular(%B) {alignment = 4} : i1
  %rows = memref.dim %A, %blocks : !a
  %s0 = tile.stride(%B) {dim = 0} : index
  %s1 = memref.dim %B, %blocks : !b
  tile.launch (%b) in (%rows) {
    %x = tile.load %A[%s0, %s1, %b] : !a
    %both = arith.andi %a, %r : i1
    %y = tile.load %C[] : memref<f16>
    %z = arith.select %both, %x, %y : f16
    tile.store %z, %B[%b, %b] : !b
  } {tile.kernel = "k"}
  return
}
"""


def share_taken(text, calls):
    """Of the calls that are right, after comparing each call that the compiled code takes."""
    function = select_function(load_module(text))
    signature = Signature.of(function)
    plan, host = Plan(function, signature), compile_host_code(function, signature, 0, {0: 0, 1: 1})
    outcomes = defaultdict(int)
    for args in calls:
        try:
            planned = plan.launches(checked := signature.check(args, _as_array), 3)
            expected = [(launch.position, launch.blocks, *_parameters(launch, checked)) for launch in planned]
        except (TypeError, ValueError):
            expected = None
        try:
            found = host(args, Tensor, lambda tensor: tensor, 3)
        except GIVING_UP:
            found = None
        assert found in (None, expected), args
        outcomes[expected is not None, found is not None] += 1
    return outcomes[True, True] / (outcomes[True, True] + outcomes[True, False])


def tensor(rng, rank, last=None):
    def rarely(usual, *odd):
        return rng.choice(odd) if rng.random() < 0.06 else usual

    shape = [rarely(rng.choice((1, 2, 8, 12)), 0, 2**30 + 8) for _ in range(rank)]
    shape[-1:] = [rarely(last, 7)] if last else shape[-1:]
    strides, step = [], 2
    for size in reversed(shape):
        strides.insert(0, step := rarely(step, 0, -step, step + 1, step + 2, step + 16, step // 2, 2**40))
        step *= max(size, 1)
    address = rarely(4096 + 512 * rng.randrange(24), 4097, 4098, 4100)
    return Tensor(address, np.dtype(rarely("f2", "i2")), tuple(shape), tuple(strides), rarely(True, False), 0)


def test_tensors():
    rng = random.Random(0)
    assert share_taken(TENSORS, ([tensor(rng, 3), tensor(rng, 2, 8), tensor(rng, 0)] for _ in range(1500))) > 0.6


@pytest.mark.parametrize("test", ["alignment = 16", "alignment = 16, ragged"])
def test_variants_and_tensor_maps(test):
    rng, text = random.Random(1), HOST.replace('"vector"', '"sm"').replace("alignment = 16", test)
    floats, counts = (0.1, -0.0, 1e39, float("inf"), 3, np.float16(2), True, "1"), (240, 0, -40, 2**40, 2**63, 1.0)
    calls = ([tensor(rng, 2), rng.choice(floats), rng.choice(counts)] for _ in range(600))
    assert share_taken(text, calls) > 0.6


CASTS = {"arith.index_cast": "i32 to index", "arith.extsi": "i32 to i64", "arith.trunci": "i32 to i8"}
BINARY = [name for name in (*_INTEGER, *_OF_ANY, "arith.shli", "arith.minui") if name not in (*CASTS, "arith.select")]


@pytest.mark.parametrize(
    ("op", "type"),
    [
        *((f"{name} %x, %y : i32", "i32") for name in BINARY),
        *((f"{name} %x : {types}", types.split()[-1]) for name, types in CASTS.items()),
        *((f"arith.cmpi {test}, %x, %y : i32", "i1") for test in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult")),
        ("arith.sitofp %x : i32 to bf16", "bf16"),
    ],
)
@pytest.mark.parametrize("from_sizes", [False, True])
def test_arithmetic(op, type, from_sizes):
    """Sizes are known to be positive, so their results get fewer tests."""
    operands, values = "%x: i32, %y: i32) {", (0, 1, 7, 33, -1, -7, 2**31 - 1, -(2**31))
    calls = [(x, y) for x in values for y in values]
    if from_sizes:
        operands, values = "%A: memref<?x?xi8>) {", (1, 7, 33, 200, 2**30 - 1)
        calls = [[Tensor(64, np.dtype("i1"), (x, y), (y, 1), True, 0)] for x in values for y in values]
        for dim, name in enumerate("xy"):
            operands += f"%d{dim} = arith.constant {dim} : index %n{dim} = memref.dim %A, %d{dim} : memref<?x?xi8>"
            operands += f" %{name} = arith.index_cast %n{dim} : index to i32\n"
    body = f"%blocks = arith.constant 1 : index\n%z = {op}\n{LAUNCH.format(f'%z : {type}')}"
    assert share_taken(f"func.func @f({operands}\n{body} return }}", calls) > 0.25
