"""The formula that replaces an evenly growing scalar gives what the sums give, wrapping included."""

import random

import numpy as np
import pytest

import tilemlir
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipeline_text import parse_pipeline
from tilemlir.ir.printing import print_module

WIDTHS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64}
MOST_TRIPS = 40


def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("seed", range(24))
def test_an_even_step(seed):
    rng = random.Random(seed)
    type, counter = rng.choice(list(WIDTHS)), rng.choice([*WIDTHS, "index"])
    bits, step = WIDTHS[type], rng.choice([1, 2, 3, 100])
    first = rng.randint(-128, 100)
    trips = range(first, min(first + rng.randint(-3, MOST_TRIPS * step), 127), step)
    start, amount = (wrapped(rng.getrandbits(bits) * rng.choice([1, step]), bits) for _ in range(2))
    sign, change = rng.choice([(1, "addi %x, %"), (-1, "subi %x, %")])
    text = f"""func.func @f(%Y: memref<?x{type}>, %start: {type}, %given: {type}, %stop: {counter}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %first = arith.constant {first} : {counter}
      %step = arith.constant {step} : {counter}
      tile.launch (%b) in (%c1) {{
        %count, %last = scf.for %k = %first to %stop step %step iter_args(%at = %c0, %x = %start)
            -> (index, {type}) : {counter} {{
          tile.store %x, %Y[%at] : memref<?x{type}>
          %known = arith.constant {amount} : {type}
          %next = arith.{change}{rng.choice(["known", "given"])} : {type}
          %after = arith.addi %c1, %at : index
          scf.yield %after, %next : index, {type}
        }}
        tile.store %last, %Y[%count] : memref<?x{type}>
      }}
      return
    }}"""
    module = load_module(text)
    run_passes(make_context(), module, parse_pipeline("tile-set-target{target=sm_80},tile-normalise-loops"))
    assert "iter_args" not in print_module(module)
    got = np.zeros(len(trips) + 1, f"int{bits}")
    tilemlir.interpret(module, got, start, amount, trips.stop if trips.stop >= -128 else -128)
    assert got.tolist() == [wrapped(start + sign * amount * trip, bits) for trip in range(len(got))]
