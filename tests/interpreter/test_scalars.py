"""Scalar ops against Python's exact integers and fractions."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from xdsl.dialects import arith
from xdsl.dialects import math as math_dialect

from tests.support.scalars import DTYPE_OF, evaluate
from tilemlir.driver.loading import select_function
from tilemlir.ir.numerics import convert_as_copy
from tilemlir.ir.parsing import parse_module
from tilemlir.sim.interpreter.evaluator import Evaluator

NAN, INF = math.nan, math.inf
WIDTHS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}
FLOATS = ("f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64")

SIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": lambda a, b: math.trunc(Fraction(a, b)),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: math.ceil(Fraction(a, b)),
    "remsi": lambda a, b: a - b * math.trunc(Fraction(a, b)),
    "minsi": min,
    "maxsi": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shrsi": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
UNSIGNED = {
    "divui": operator.floordiv,
    "ceildivui": lambda a, b: math.ceil(Fraction(a, b)),
    "remui": operator.mod,
    "minui": min,
    "maxui": max,
    "shli": lambda a, b: a << min(b, 64),
    "shrui": lambda a, b: a >> min(b, 64),
}


def wrap(value, width):
    return (value + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def same(got, expected):
    """Equal, with NaN equal to itself and the two zeros different."""
    return repr(float(got)) == repr(float(expected))


@pytest.mark.parametrize("name", SIGNED | UNSIGNED)
def test_integer_arithmetic_wraps(name):
    for kind, width in WIDTHS.items():
        edges = [-(2 ** (width - 1)), -7, -2, -1, 0, 1, 3, 7, width, 2 ** (width - 1) - 1]
        pairs = [(a, b) for a, b in itertools.product(edges, edges) if b or not ("div" in name or "rem" in name)]
        exact = [SIGNED[name](a, b) if name in SIGNED else UNSIGNED[name](a % 2**width, b % 2**width) for a, b in pairs]
        got = evaluate(f"arith.{name} %a, %b : {kind}", [kind] * 2, kind, *zip(*pairs, strict=True))
        assert got.tolist() == [wrap(value, width) for value in exact], kind


@pytest.mark.parametrize(
    ("op", "source", "result", "value", "expected"),
    [
        ("extsi", "i1", "i32", True, -1),
        ("extui", "i1", "i32", True, 1),
        ("extui", "i8", "i32", -1, 255),
        ("trunci", "i32", "i8", 200, -56),
        ("trunci", "i32", "i1", 2, False),
        ("index_cast", "i32", "index", -5, -5),
        ("index_cast", "index", "i32", 2**32 + 3, 3),
        ("bitcast", "f32", "i32", -2.0, -(2**30)),
        ("bitcast", "i16", "bf16", 0x3F80, 1.0),
        ("fptosi", "f32", "i32", -2.9, -2),
        ("fptosi", "f32", "i64", 1e30, 2**63 - 1),
        ("fptosi", "f16", "i8", NAN, 0),
        ("fptoui", "f32", "i8", 255.5, -1),
        ("sitofp", "i1", "f32", True, -1.0),
        ("uitofp", "i8", "f16", -1, 255.0),
        ("sitofp", "i32", "f16", 70000, INF),
        # Just above a tie, by less than f32 or f64 can hold: rounding twice would go down.
        ("sitofp", "i32", "bf16", 2**30 + 2**22 + 1, 2**30 + 2**23),
        ("sitofp", "i64", "bf16", 2**62 + 2**54 + 1, 2**62 + 2**55),
        ("sitofp", "i64", "bf16", -(2**62) - 2**54 - 1, -(2**62) - 2**55),
        ("truncf", "f64", "bf16", 1 + 2**-8 + 2**-40, 1 + 2**-7),
        ("truncf", "f32", "bf16", 1 + 2**-8, 1.0),
        ("truncf", "f32", "f8E5M2", 1e6, INF),
        ("truncf", "f32", "f8E4M3FN", 1e6, NAN),
        ("extf", "f8E4M3FN", "f16", 448, 448),
    ],
)
def test_casts(op, source, result, value, expected):
    got = evaluate(f"arith.{op} %a : {source} to {result}", [source], result, value)
    assert got == expected or same(got, expected)


@pytest.mark.parametrize(
    ("source", "result", "values", "expected"),
    [
        ("f32", "i8", [0.5, 1.5, -2.5, 127.5, -1e9, INF, NAN], [0, 2, -2, 127, -128, 127, 0]),
        ("f32", "i32", [2.0**31, -(2.0**31), -INF], [2**31 - 1, -(2**31), -(2**31)]),
        ("f32", "f8E4M3FN", [1e6, -INF, NAN, 17.0, 19.0], [448, -448, NAN, 16, 20]),
        ("i32", "f8E5M2", [10**6, -3], [57344, -3]),
        ("f32", "f16", [1e6, 2049.0], [INF, 2048]),
        ("f16", "bf16", [257.0, 259.0], [256, 260]),
        ("i32", "i8", [200, -129], [-56, 127]),
    ],
)
def test_conversions_of_a_copy(source, result, values, expected):
    with np.errstate(all="ignore"):
        got = convert_as_copy(np.array(values, DTYPE_OF[source]), DTYPE_OF[result])
    assert got.dtype == DTYPE_OF[result]
    np.testing.assert_array_equal(got.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        ("arith.addf", (1.5, 0.5), 2),
        ("arith.subf", (1, 1), 0.0),
        ("arith.mulf", (-1.5, 0), -0.0),
        ("arith.divf", (0, 0), NAN),
        ("arith.negf", (0,), -0.0),
        ("arith.maxnumf", (NAN, 1), 1),
        ("arith.minnumf", (2, NAN), 2),
        ("arith.maximumf", (1, NAN), NAN),
        ("arith.minimumf", (NAN, 1), NAN),
        ("arith.maximumf", (-0.0, 0.0), 0.0),
        ("arith.minimumf", (0.0, -0.0), -0.0),
        ("math.round", (-2.5,), -3),
        ("math.round", (-0.25,), -0.0),
        ("math.roundeven", (2.5,), 2),
        ("math.rsqrt", (4,), 0.5),
        ("math.sqrt", (-1,), NAN),
        ("math.powf", (2, 3), 8),
        ("math.copysign", (2, -0.0), -2),
        ("math.fma", (2, 3, -2), 4),
    ],
)
def test_float_rules_hold_in_every_type(op, operands, expected):
    names = ", ".join(["%a", "%b", "%c"][: len(operands)])
    for kind in FLOATS:
        assert same(evaluate(f"{op} {names} : {kind}", [kind] * len(operands), kind, *operands), expected), kind


def test_math_functions():
    binary = {"math.atan2", "math.copysign"}
    known = [op.name for op in math_dialect.Math.operations if hasattr(math, op.name[5:]) and op.name != "math.fma"]
    assert len(known) > 20
    for name in known:
        operands = [0.5, -2.0] if name in binary else [1.5 if name == "math.acosh" else 0.75]
        op = f"{name} {'%a, %b' if name in binary else '%a'} : f32"
        assert evaluate(op, ["f32"] * len(operands), "f32", *operands) == np.float32(getattr(math, name[5:])(*operands))


@pytest.mark.parametrize(("kind", "bits"), [("f32", 24), ("f64", 53), ("f16", 11)])
def test_fma_rounds_once(kind, bits):
    step = 2.0 ** (1 - bits)
    got = evaluate(f"math.fma %a, %b, %c : {kind}", [kind] * 3, kind, 1 + step, 1 - step, -1)
    assert got == -step * step


def test_fma_keeps_an_addend_that_f64_would_lose():
    # The product lies exactly between two f32 values, so the tiny addend decides.
    got = evaluate("math.fma %a, %b, %c : f32", ["f32"] * 3, "f32", 1 + 2**-12, 1 + 2**-12, 2.0**-100)
    assert got == 1 + 2**-11 + 2**-23


def test_comparisons():
    a, b = [-1, 0, 1], [0, 0, 0]
    integers = {"eq": "010", "ne": "101", "slt": "100", "sle": "110", "sgt": "001", "sge": "011"}
    integers |= {"ult": "000", "ule": "010", "ugt": "101", "uge": "111"}
    floats = {"false": "0000", "true": "1111", "ord": "1110", "uno": "0001"}
    for test, ordered in {"eq": "010", "ne": "101", "lt": "100", "le": "110", "gt": "001", "ge": "011"}.items():
        floats |= {f"o{test}": ordered + "0", f"u{test}": ordered + "1"}
    assert set(integers) == set(arith.CMPI_COMPARISON_OPERATIONS)
    assert set(floats) == set(arith.CMPF_COMPARISON_OPERATIONS)
    for op, kind, table, operands in (("cmpi", "i8", integers, (a, b)), ("cmpf", "bf16", floats, ([*a, NAN], [*b, 0]))):
        for predicate, expected in table.items():
            got = evaluate(f"arith.{op} {predicate}, %a, %b : {kind}", [kind] * 2, "i1", *operands)
            assert "".join(str(int(bit)) for bit in got) == expected, predicate


def test_integer_math():
    for name, expected in {"ctpop": [0, 2, 1], "ctlz": [8, 4, 0], "cttz": [8, 2, 7], "absi": [0, 12, -128]}.items():
        assert evaluate(f"math.{name} %a : i8", ["i8"], "i8", [0, 12, -128]).tolist() == expected
    powers = evaluate("math.ipowi %a, %b : i8", ["i8"] * 2, "i8", [3, -2, 2, -1], [5, 3, -1, -3])
    assert powers.tolist() == [-13, -8, 0, -1]
    assert evaluate("math.fpowi %a, %b : f32, i32", ["f32", "i32"], "f32", -2, -3) == -0.125
    assert evaluate("arith.addi %a, %b : i1", ["i1"] * 2, "i1", [1, 1], [1, 0]).tolist() == [False, True]


def test_ops_with_two_results():
    text = """func.func @f(%a: i8, %b: i8) -> (i8, i1, i8, i8, i8, i8) {
      %sum, %carry = arith.addui_extended %a, %b : i8, i1
      %u:2 = arith.mului_extended %a, %b : i8
      %s:2 = arith.mulsi_extended %a, %b : i8
      return %sum, %carry, %u#0, %u#1, %s#0, %s#1 : i8, i1, i8, i8, i8, i8
    }"""
    block = select_function(parse_module(text)).body.block
    assert Evaluator().run(block, [np.int8(-2), np.int8(3)]) == [1, True, -6, 2, -6, -1]
