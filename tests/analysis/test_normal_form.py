"""The normal forms of carried scalars and of counters give what the loop as written gives, wrapping included."""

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


def _index(rng, lines, type, names, unit):
    """A random multiple of one of `names`, plus maybe a constant."""
    at = len(lines)
    factor, constant = unit * rng.choice([1, 1, 1, 2, -1]), rng.choice([0, 0, unit, 3, -unit])
    lines += [f"%f{at} = arith.constant {factor} : {type}", f"%s{at} = arith.constant {constant} : {type}"]
    first, second = rng.choice([("muli", "addi"), ("addi", "muli"), ("muli", "subi")])
    constants = {"muli": f"%f{at}", "addi": f"%s{at}", "subi": f"%s{at}"}
    lines.append(f"%p{at} = arith.{first} {rng.choice(names)}, {constants[first]} : {type}")
    lines.append(f"%v{at} = arith.{second} %p{at}, {constants[second]} : {type}")
    return f"%v{at}"


@pytest.mark.parametrize("seed", range(20))
def test_a_rescaled_counter_visits_the_same_windows(seed):
    rng, lines = random.Random(seed), []
    unit, type = rng.choice([3, 4, 64]), rng.choice(["i8", "i32", "i64"])
    end = rng.choice(["%quotient", "%least", "%b"])
    moving, other = (_index(rng, lines, type, [name], rng.choice([1, unit])) for name in ("%narrow", "%block"))
    offset = _index(rng, lines, type, ["%narrow"], unit)
    text = f"""func.func @f(%Y: memref<2x?xi32>, %given: i8) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %unit = arith.constant {unit} : index
      %first = arith.constant {rng.randint(-2, 1)} : index
      %step = arith.constant {rng.choice([1, 1, 2])} : index
      %middle = arith.constant 2048 : index
      %one = arith.constant 1 : i32
      tile.launch (%b) in (%c5) {{
        %t = tile.alloc : !tile.buf<1xi32, fragment>
        tile.fill %one, %t : !tile.buf<1xi32, fragment>
        %n = arith.index_cast %given : i8 to index
        %quotient = arith.{rng.choice(["ceildivsi", "floordivsi", "divsi"])} %n, %unit : index
        %least = arith.minsi %quotient, %b : index
        scf.for %k = %first to {end} step %step {{
          %narrow = arith.index_cast %k : index to {type}
          %block = arith.index_cast %b : index to {type}
          {chr(10).join(lines)}
          %test = arith.cmpi {rng.choice(["eq", "slt", "sge", "ult"])}, {moving}, {other} : {type}
          %row = arith.select %test, %c1, %c0 : index
          %wide = arith.index_cast {offset} : {type} to index
          %at = arith.addi %wide, %middle : index
          tile.copy %t to %Y[%row, %at] {{add}} : !tile.buf<1xi32, fragment>, memref<2x?xi32>
        }}
      }}
      return
    }}"""
    module = load_module(text)
    run_passes(make_context(), module, parse_pipeline("tile-set-target{target=sm_80},tile-normalise-indices"))
    for given in (-5, 2 * unit - 1, 2 * unit % 128, 13):
        expected, got = np.zeros((2, 2, 4096), np.int32)
        tilemlir.interpret(text, expected, given)
        tilemlir.interpret(module, got, given)
        assert (got == expected).all()
