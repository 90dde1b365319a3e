"""Each `arith` and `math` op and each conversion on dav-2201's vector unit, against the interpreter."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilemlir

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "i8": np.int8, "i32": np.int32}
FP8 = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
ROWS, COLUMNS = 7, 70
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 3.0, -3.0, np.inf, -np.inf, np.nan]


def program(source, result, bodies):
    """Plane k of the output is `bodies[k]`, which computes %r from %a and %b. None stands for a `tile.copy`."""
    statements = ""
    for k, body in enumerate(bodies):
        work = f"""tile.parallel (%i, %j) in ({ROWS}, {COLUMNS}) {{
          %a = tile.load %x[%i, %j] : !in
          %b = tile.load %y[%i, %j] : !in
          {body}
          tile.store %r, %z{k}[%i, %j] : !plane
        }}"""
        statements += f"""
        %k{k} = arith.constant {k} : index
        %z{k} = tile.slice %z[%k{k}, %c0, %c0] : !out to !plane
        {work if body else f"tile.copy %x to %z{k} : !in, !plane"}"""
    return f"""
    !in = !tile.buf<{ROWS}x{COLUMNS}x{source}, shared>
    !plane = !tile.buf<{ROWS}x{COLUMNS}x{result}, shared>
    !out = !tile.buf<{len(bodies)}x{ROWS}x{COLUMNS}x{result}, shared>
    !X = memref<{ROWS}x{COLUMNS}x{source}>
    !Z = memref<{len(bodies)}x{ROWS}x{COLUMNS}x{result}>
    func.func @ops(%X: !X, %Y: !X, %Z: !Z) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      tile.launch (%block) in (%c1) {{
        %x = tile.alloc : !in
        %y = tile.alloc : !in
        %z = tile.alloc : !out
        tile.copy %X[%c0, %c0] to %x : !X, !in
        tile.copy %Y[%c0, %c0] to %y : !X, !in
        {statements}
        tile.copy %z to %Z[%c0, %c0, %c0] : !out, !Z
      }}
      return
    }}"""


def operands(type, seed=0):
    """Every pair of special values, then random ones of many sizes."""
    rng, dtype = np.random.default_rng(seed), DTYPES[type]
    if type[0] == "i":
        info = np.iinfo(dtype)
        special = [0, 1, -1, 2, 7, -7, info.min, info.max, info.min + 1, info.max - 1]
        special += [2**24 + 2**16 + 1, -(2**30) - 2**22 - 1, 65520] * (type == "i32")
        x, y = rng.integers(info.min, info.max, (2, ROWS * COLUMNS)) >> rng.integers(0, info.bits, (2, ROWS * COLUMNS))
    else:
        special = SPECIAL
        x, y = rng.standard_normal((2, ROWS * COLUMNS)) * 10 ** rng.uniform(-3, 1.3, (2, ROWS * COLUMNS))
    pairs = len(special) ** 2
    x[:pairs], y[:pairs] = np.repeat(special, len(special)), np.tile(special, len(special))
    return [values.reshape(ROWS, COLUMNS).astype(dtype) for values in (x, y)]


def run(source, result, bodies, inputs=None, scalar_loops=0):
    """For each body: it, what the chip's model gave, and what the interpreter did."""
    text, (x, y) = program(source, result, bodies), inputs or operands(source)
    got, expected = np.zeros((2, len(bodies), ROWS, COLUMNS), (DTYPES | FP8)[result])
    tilemlir.interpret(text, x, y, expected)
    kernel = tilemlir.compile(text, target="dav-2201")
    assert sum("scalar unit" in remark.message for remark in kernel.remarks) == scalar_loops, kernel.remarks
    kernel.simulate(x, y, got)
    return zip(bodies, got.astype(np.float64), expected.astype(np.float64), strict=True)


def assert_exact(*args, **options):
    for body, got, expected in run(*args, **options):
        np.testing.assert_array_equal(got, expected, err_msg=body or "tile.copy")


def with_constants(op, type, constants):
    """`op` on two vectors, and with each constant on either side."""
    bodies = [f"%r = {op} %a, %b : {type}"]
    for constant in constants:
        bodies += [
            f"%k = arith.constant {constant} : {type}\n%r = {op} {order} : {type}" for order in ("%a, %k", "%k, %a")
        ]
    return bodies


def compared(op, predicates, type, constant):
    choice = f"%r = arith.select %p, %a, %b : {type}"
    sides = ("%a, %b", "%a, %k")
    k = f"%k = arith.constant {constant} : {type}"
    return [
        f"{k}\n%p = {op} {predicate}, {side} : {type}\n{choice}" for predicate in predicates.split() for side in sides
    ]


@pytest.mark.parametrize("type", ["f32", "f16", "bf16"])
def test_exact_float_ops(type):
    binary = "addf subf mulf divf maximumf minimumf maxnumf minnumf"
    unary = "arith.negf math.absf math.floor math.ceil math.trunc math.round math.roundeven math.sqrt"
    bodies = [body for op in binary.split() for body in with_constants(f"arith.{op}", type, ["1.5"])]
    bodies += [f"%r = {op} %a : {type}" for op in unary.split()] + [f"%r = math.copysign %a, %b : {type}"]
    predicates = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true" if type == "f32" else "olt une"
    assert_exact(type, type, bodies + compared("arith.cmpf", predicates, type, "0.5"))


@pytest.mark.parametrize("type", ["i32", "i8"])
def test_integer_ops(type):
    binary = "addi subi muli andi ori xori minsi maxsi minui maxui"
    bodies = [body for op in binary.split() for body in with_constants(f"arith.{op}", type, [-7])]
    for op in ("shli", "shrsi", "shrui"):
        bodies += [f"%k = arith.constant {bits} : {type}\n%r = arith.{op} %a, %k : {type}" for bits in (0, 3, 40)]
        bodies += [f"%k = arith.constant 6 : {type}\n%n = arith.andi %b, %k : {type}\n%r = arith.{op} %a, %n : {type}"]
        bodies += [f"%r = arith.{op} %a, %b : {type}"]
    bodies += [
        f"%r = math.absi %a : {type}",
        *compared("arith.cmpi", "eq ne slt sle sgt sge ult ule ugt uge", type, -1),
    ]
    assert_exact(type, type, bodies)


def test_logic_on_conditions():
    conditions = (
        "%zero = arith.constant 0 : i32\n%p = arith.cmpi slt, %a, %b : i32\n%q = arith.cmpi sgt, %a, %zero : i32"
    )
    ops = [
        f"arith.{op} %p, %q : i1" for op in ("andi", "ori", "xori", "addi", "maxsi", "minui", "cmpi ult,", "cmpi eq,")
    ]
    ops += ["arith.select %p, %q, %p : i1", "arith.trunci %a : i32 to i1"]
    bodies = [f"{conditions}\n%s = {op}\n%r = arith.extui %s : i1 to i32" for op in ops]
    assert_exact("i32", "i32", [*bodies, f"{conditions}\n%r = arith.extsi %p : i1 to i32"])


def test_integer_ops_that_take_the_scalar_unit():
    odd = "%one = arith.constant 1 : i32\n%low = arith.constant 30 : i32\n%some = arith.andi %b, %low : i32\n"
    odd += "%d = arith.ori %some, %one : i32\n"
    ops = "divsi divui remsi remui floordivsi ceildivsi"
    bodies = [f"{odd}%r = arith.{op} %a, %d : i32" for op in ops.split()] + ["%r = math.ctpop %a : i32"]
    assert_exact("i32", "i32", bodies, scalar_loops=len(bodies))


def conversions(source, result):
    """`tile.copy`, and the `arith` ops between the two types."""
    bits = {type: np.dtype(dtype).itemsize for type, dtype in DTYPES.items()}
    kinds = (source[0] == "i", result[0] == "i")
    if kinds[0] != kinds[1]:
        ops = ["sitofp", "uitofp"] if kinds[0] else ["fptosi", "fptoui"]
        ops = ops[:1] if (source, result) == ("i32", "bf16") else ops  # uitofp takes the scalar unit there
    elif bits[source] == bits[result]:
        ops = []
    elif kinds[0]:
        ops = ["extsi", "extui"] if bits[source] < bits[result] else ["trunci"]
    else:
        ops = ["extf" if bits[source] < bits[result] else "truncf"]
    ops += ["bitcast"] * (bits[source] == bits[result] and source != result)
    return [None, *(f"%r = arith.{op} %a : {source} to {result}" for op in ops)]


@pytest.mark.parametrize("result", DTYPES)
@pytest.mark.parametrize("source", DTYPES)
def test_conversions(source, result):
    x, y = operands(source)
    if source[0] != "i":
        with np.errstate(over="ignore"):
            x[-1, :10] = [126.5, 127.5, -128.5, 255.5, 300, -300, 65519.9, 2.0**31, -3e9, 5e9]
    assert_exact(source, result, conversions(source, result), [x, y])


@pytest.mark.parametrize("type", FP8)
def test_fp8_takes_no_scalar_loop(type):
    codes = np.resize(np.arange(256, dtype=np.uint8), (ROWS, COLUMNS)).view(FP8[type])
    mirrored = (
        f"%k = arith.constant {COLUMNS - 1} : index\n%n = arith.subi %k, %j : index\n%m = tile.load %x[%i, %n] : !in"
    )
    widened = f"{mirrored}\n%r = arith.extf %m : {type} to f32"
    for body, got, expected in run(type, "f32", [None, widened], [codes] * 2):
        np.testing.assert_array_equal(got, expected, err_msg=body)
        assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()
    steps = codes.ravel()[:128].astype(np.float32)
    ties = (steps + np.roll(steps, -1)) / 2
    beyond = [464, 465, 61439, 61440, -1e30, 1e-40, *SPECIAL]
    x = np.concatenate([ties, np.nextafter(ties, 1e9), -np.nextafter(ties, 0), beyond], dtype=np.float32)
    assert_exact("f32", type, [None, f"%r = arith.truncf %a : f32 to {type}"], [np.resize(x, codes.shape)] * 2)


def test_sixteen_bit_integers():
    bodies = [
        "%n = arith.bitcast %a : f16 to i16\n%m = arith.muli %n, %n : i16\n%r = arith.sitofp %m : i16 to f16",
        "%n = arith.fptosi %a : f16 to i16\n%k = arith.constant 15360 : i16\n%m = arith.addi %n, %k : i16\n"
        "%r = arith.bitcast %m : i16 to f16",
    ]
    assert_exact("f16", "f16", bodies)


# The bounds of docs/ascend-vector.md, in units of 2^-23 relative to the result.
ERRORS = {
    **dict.fromkeys(["exp", "log", "rsqrt", "cbrt"], 1),
    **dict.fromkeys(["log2", "log10", "expm1", "log1p", "exp2", "asin", "acos", "atan", "atan2", "erf"], 2),
    **dict.fromkeys(["sin", "cos", "tan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 3),
}


def assert_close(got, expected, units, label):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite], err_msg=label)
    error = np.abs(got[finite] - expected[finite]) - 2.0**-126
    allowed = np.broadcast_to(units, got.shape)[finite] * 2.0**-23 * np.abs(expected[finite])
    assert (error <= allowed).all(), f"{label}: {np.max(error / allowed, where=allowed > 0, initial=0)} times the bound"


def test_math_functions_keep_their_error_bounds():
    bodies = [f"%r = math.{name} {'%a, %b' if name == 'atan2' else '%a'} : f32" for name in ERRORS]
    for units, (body, got, expected) in zip(ERRORS.values(), run("f32", "f32", bodies), strict=True):
        assert_close(got, expected, units, body)


def test_errors_of_approximate_powers_grow_with_the_exponent():
    bodies = ["%r = math.exp2 %a : f32", *with_constants("math.powf", "f32", ["3.0", "-2.0", "0.75"])]
    bodies += ["%n = arith.fptosi %b : f32 to i32\n%r = math.fpowi %a, %n : f32, i32"]
    x, y = operands("f32")
    y[np.abs(y) > 100] = 101
    bodies = [re.sub(r"(math\.[^:]*):", r"\1fastmath<afn> :", body) for body in bodies]
    for body, got, expected in run("f32", "f32", bodies, [x, y]):
        with np.errstate(divide="ignore"):
            growth = np.nan_to_num(np.abs(np.log(np.abs(expected))), posinf=0)
        assert_close(got, expected, 2 + growth, body)


def test_approximate_sine_and_cosine_of_large_angles():
    angles = np.random.default_rng(0).uniform(-1e7, 1e7, (ROWS, COLUMNS)).astype(np.float32)
    bodies = [f"%r = math.{name} %a fastmath<afn> : f32" for name in ("sin", "cos")]
    for body, got, expected in run("f32", "f32", bodies, [angles] * 2):
        np.testing.assert_allclose(got, expected, rtol=0, atol=2 * 2.0**-23, err_msg=body)


@pytest.mark.parametrize(("type", "spacing"), [("f16", 2.0**-10), ("bf16", 2.0**-7)])
def test_narrow_floats_round_an_f32_result(type, spacing):
    bodies = [f"%r = math.{name} %a : {type}" for name in ("exp", "log2", "tanh", "erf", "sin", "rsqrt")]
    for body, got, expected in run(type, type, [*bodies, f"%r = math.fma %a, %b, %a : {type}"]):
        np.testing.assert_allclose(got, expected, rtol=spacing, atol=2.0**-24, err_msg=body)
