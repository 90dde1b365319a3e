"""`Ranges` is sound: whatever the interpreter computes lies in the range and is a multiple of the divisor."""

import math
import random

import numpy as np
import pytest
from xdsl.dialects import scf

import tilemlir
from tilemlir.analysis.ranges import Range, Ranges
from tilemlir.analysis.structure import launches
from tilemlir.dialects.tile import StoreOp
from tilemlir.driver.loading import load_module

TOTAL = ("addi", "subi", "muli", "minsi", "maxsi", "andi", "ori", "xori")
DIVIDING = ("divsi", "divui", "floordivsi", "ceildivsi", "ceildivui", "remsi", "remui")
CONSTANTS = {"m6": -6, "m1": -1, "c0": 0, "c1": 1, "c3": 3, "c4": 4, "c6": 6, "c8": 8, "c48": 48}
BLOCKS, TRIPS = 3, 4


def program(lines):
    constants = "\n".join(f"%{name} = arith.constant {value} : index" for name, value in CONSTANTS.items())
    return f"""func.func @f(%Y: memref<?x?x?xi32>, %n: index) {{
        {constants}
        %size = memref.dim %Y, %c1 : memref<?x?x?xi32>
        tile.launch (%block) in (%c3) {{
          scf.for %k = %m6 to %c8 step %c4 {{
            %up = arith.subi %k, %m6 : index
            %trip = arith.divsi %up, %c4 : index
            {chr(10).join(lines)}
          }}
        }}
        return
    }}"""


def random_lines(rng, count):
    values, lines = ["%block", "%k", "%up", "%trip", "%n", "%size", *(f"%{name}" for name in CONSTANTS)], []
    for number in range(count):
        new, (a, b) = f"%v{number}", rng.choices(values, k=2)
        match rng.choice(("total", "total", "divide", "shift", "select", "narrow")):
            case "total":
                lines.append(f"{new} = arith.{rng.choice(TOTAL)} {a}, {b} : index")
            case "divide":
                lines.append(f"{new}b = arith.maxsi {b}, %c1 : index")
                lines.append(f"{new} = arith.{rng.choice(DIVIDING)} {a}, {new}b : index")
            case "shift":
                lines.append(f"{new} = arith.{rng.choice(('shrsi', 'shrui', 'shli'))} {a}, %trip : index")
            case "select":
                lines.append(f"{new}c = arith.cmpi slt, %k, %block : index")
                lines.append(f"{new} = arith.select {new}c, {a}, {b} : index")
            case "narrow":  # it often wraps
                lines.append(f"{new}a = arith.index_cast {a} : index to i8")
                lines.append(f"{new}b = arith.muli {new}a, {new}a : i8")
                lines.append(f"{new} = arith.index_cast {new}b : i8 to index")
        lines.append(f"{new}i = arith.index_cast {new} : index to i32")
        lines.append(f"{new}back = arith.index_cast {new}i : i32 to index")
        lines.append(f"{new}at = arith.constant {number} : index")
        lines.append(f"tile.store {new}i, %Y[%block, %trip, {new}at] : memref<?x?x?xi32>")
        # An unsigned op on a negative number gives a huge one, and `index` is taken not to overflow.
        values.append(f"{new}back" if any("ui " in line for line in lines[-5:]) else new)
    return lines


@pytest.mark.parametrize("seed", range(12))
def test_random_arithmetic(seed):
    rng, count = random.Random(seed), 60
    module = load_module(program(random_lines(rng, count)))
    seen = np.zeros((BLOCKS, TRIPS, count), np.int32)
    tilemlir.interpret(module, seen, rng.randint(-20, 20))
    (launch,) = launches(module)
    ranges, bounded = Ranges(launch), 0
    for number, store in enumerate(op for op in launch.walk() if isinstance(op, StoreOp)):
        claim = ranges[store.value]
        bounded += claim.high - claim.low < 2**20
        for value in map(int, seen[..., number].flat):
            assert claim.low <= value <= claim.high and math.gcd(value, claim.divisor) == claim.divisor, number
    assert bounded > count // 4


def range_of_last(*lines):
    (launch,) = launches(load_module(program(lines)))
    return Ranges(launch)[[op for op in launch.walk() if op.results][-1].results[0]]


def test_a_row_offset_is_known_exactly():
    assert range_of_last("%row = arith.muli %block, %c48 : index") == Range(0, 96, 48)
    assert range_of_last("%row = arith.muli %size, %c48 : index") == Range(0, math.inf, 48)


@pytest.mark.parametrize(
    ("division", "of_block", "of_any"),
    [
        ("floordivsi %row, %c4", 12, 12),
        ("ceildivsi %row, %c6", 8, 8),
        ("shrsi %row, %c3", 6, 6),
        ("divui %row, %c3", 16, 1),
        ("shrsi %row, %c6", 1, 1),
        ("divsi %row, %size", 1, 1),
    ],
)
def test_a_division_without_remainder_keeps_the_other_factors(division, of_block, of_any):
    for value, divisor in (("%block", of_block), ("%n", of_any)):
        lines = f"%row = arith.muli {value}, %c48 : index", f"%column = arith.{division} : index"
        assert range_of_last(*lines).divisor == divisor


@pytest.mark.parametrize(
    ("following", "expected"),
    [
        ("arith.addi %x, %c48", Range(8, math.inf, 8)),
        ("arith.addi %m6, %x", Range(-math.inf, 8, 2)),
        ("arith.select %go, %x, %c4", Range(4, 8, 4)),
        ("arith.addi %x, %n", Range()),
        ("arith.addi %x, %x", Range(divisor=8)),
        ("arith.remsi %x, %c6", Range(divisor=2)),
        ("arith.muli %n, %c4", Range(divisor=4)),
        ("arith.divsi %x, %c4", Range()),
        ("arith.muli %x, %m1", Range()),
    ],
)
def test_a_carried_value(following, expected):
    loop = f"""%r = scf.while (%y = %c8) : (index) -> index {{
      %more = arith.cmpi ne, %y, %n : index
      scf.condition(%more) %y : index
    }} do {{
    ^bb0(%x: index):
      %go = arith.cmpi slt, %x, %n : index
      %next = {following} : index
      scf.yield %next : index
    }}"""
    assert range_of_last(loop, "%same = arith.addi %r, %c0 : index") == expected


def test_a_hash_may_wrap_to_a_negative_number():
    factor = "%factor = arith.constant 7046029254386353131 : index"
    assert range_of_last(factor, "%hash = arith.muli %block, %factor : index") == Range()


def test_bounds_do_not_grow_without_end():
    squares = [f"%s{number + 1} = arith.muli %s{number}, %s{number} : index" for number in range(40)]
    assert range_of_last("%s0 = arith.muli %block, %c6 : index", *squares).divisor == 2**63


@pytest.mark.parametrize(
    ("bounds", "has_trips", "most_trips"),
    [
        ("%c0 to %c8 step %c3", True, 3),
        ("%c8 to %c8 step %c1", False, 0),
        ("%block to %c3 step %c1", True, 3),
        ("%c0 to %block step %c1", False, 2),
        ("%c0 to %size step %c1", False, math.inf),
        ("%n to %end step %c4", True, 2),
    ],
)
def test_trips(bounds, has_trips, most_trips):
    (launch,) = launches(load_module(program(["%end = arith.addi %n, %c6 : index", f"scf.for %i = {bounds} {{}}"])))
    loop = [op for op in launch.walk() if isinstance(op, scf.ForOp)][-1]
    assert (Ranges(launch).has_trips(loop), Ranges(launch).most_trips(loop)) == (has_trips, most_trips)
