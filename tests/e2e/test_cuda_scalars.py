"""Each `arith` and `math` op, each conversion and each atomic add on NVIDIA, against the interpreter."""

import numpy as np
import pytest

import tilemlir
from tests.support.scalars import DTYPE_OF

FP8 = ("f8E4M3FN", "f8E5M2")
TYPES = ("f32", "f16", "bf16", "i32", "i8", *FP8)
POINTS = 512
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 3.0, -3.0, np.inf, -np.inf, np.nan]
EDGES = [126.5, 127.5, -128.5, 255.5, 300, -300, 448, 465, 57344, 61440, 65519.9, 65520, 2.0**31, -3e9, 1e-3, 1e-7]


def program(source, result, bodies):
    """Row k of the output is `bodies[k]`, which computes %r from %a and %b. Its own names end in #."""
    statements = "".join(
        f"""
        {body.replace("%r =", "%r# =").replace("#", f"_{k}")}
        %row{k} = arith.constant {k} : index
        tile.store %r_{k}, %Z[%row{k}, %i] : !Z"""
        for k, body in enumerate(bodies)
    )
    return f"""
    !X = memref<{POINTS}x{source}>
    !Z = memref<{len(bodies)}x{POINTS}x{result}>
    func.func @ops(%X: !X, %Y: !X, %Z: !Z) {{
      %c1 = arith.constant 1 : index
      tile.launch (%block) in (%c1) {{
        tile.parallel (%i) in ({POINTS}) {{
          %a = tile.load %X[%i] : !X
          %b = tile.load %Y[%i] : !X
          {statements}
        }}
      }} {{threads = {POINTS}}}
      return
    }}"""


def operands(type):
    """Every pair of special values, then random ones of many sizes."""
    rng, dtype = np.random.default_rng(0), DTYPE_OF[type]
    if type[0] == "i":
        info = np.iinfo(dtype)
        special = [0, 1, -1, 2, 7, -7, info.min, info.max, info.min + 1, info.max - 1]
        x, y = rng.integers(info.min, info.max, (2, POINTS)) >> rng.integers(0, info.bits, (2, POINTS))
    else:
        special = SPECIAL
        x, y = rng.standard_normal((2, POINTS)) * 10 ** rng.uniform(-3, 1.3, (2, POINTS))
    pairs = len(special) ** 2
    x[:pairs], y[:pairs] = np.repeat(special, len(special)), np.tile(special, len(special))
    return [values.astype(dtype) for values in (x, y)]


def both(text, inputs, outputs, target="sm_89"):
    """For each output, what the emulator gave and what the interpreter did."""
    got, expected = [array.copy() for array in outputs], [array.copy() for array in outputs]
    tilemlir.interpret(text, *inputs, *expected)
    tilemlir.compile(text, target).simulate(*inputs, *got)
    return [(one.astype(np.float64), other.astype(np.float64)) for one, other in zip(got, expected, strict=True)]


def run(source, result, bodies, inputs=None):
    blank = np.zeros((len(bodies), POINTS), DTYPE_OF[result])
    ((got, expected),) = both(program(source, result, bodies), inputs or operands(source), [blank])
    return zip(bodies, got, expected, strict=True)


def assert_exact(*args):
    for body, got, expected in run(*args):
        np.testing.assert_array_equal(got, expected, err_msg=body)


def compared(op, predicates, type):
    return [
        f"%p# = {op} {name}, %a, %b : {type}\n%r = arith.select %p#, %a, %b : {type}" for name in predicates.split()
    ]


EXACT_BINARY = (
    "arith.addf arith.subf arith.mulf arith.divf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf"
    " math.copysign"
)
EXACT_UNARY = "arith.negf math.absf math.floor math.ceil math.trunc math.round math.roundeven math.sqrt"
FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"


def exact_float_ops(type):
    bodies = [f"%r = {op} %a, %b : {type}" for op in EXACT_BINARY.split()]
    return (
        bodies
        + [f"%r = {op} %a : {type}" for op in EXACT_UNARY.split()]
        + compared("arith.cmpf", FLOAT_PREDICATES, type)
    )


@pytest.mark.parametrize("type", ["f32", "f16", "bf16"])
def test_exact_float_ops(type):
    assert_exact(type, type, exact_float_ops(type))


def test_division_keeps_denormal_divisors():
    inputs = [np.resize(np.float32(values), POINTS) for values in ([0, 2.0**-125], [2.0**-130, 2.0**-128])]
    assert_exact("f32", "f32", [f"%r = arith.divf %a, %b {flags} : f32" for flags in ("", "fastmath<arcp>")], inputs)


@pytest.mark.parametrize("op", ["arith.addf %a, %b", "arith.subf %a, %b", "arith.mulf %a, %b", "math.fma %a, %b, %b"])
def test_paired_ops_are_exact(op):
    text = f"""
    !X = memref<{POINTS}xf32>
    !t = !tile.buf<{POINTS}xf32, fragment>
    func.func @pairs(%X: !X, %Y: !X, %Z: !X) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      tile.launch (%block) in (%c1) {{
        %t = tile.alloc : !t
        tile.copy %X[%c0] to %t : !X, !t
        tile.parallel (%i) in ({POINTS}) {{
          %a = tile.load %t[%i] : !t
          %b = tile.load %Y[%i] : !X
          %r = {op} : f32
          tile.store %r, %Z[%i] : !X
        }}
      }} {{threads = 32}}
      return
    }}"""
    x, y = operands("f32")
    x[-2:], y[-2:] = 3e-41, (1e-42, 0.5)
    assert "tl::paired_" in tilemlir.compile(text, "sm_100a").source
    ((got, expected),) = both(text, [x, y], [np.zeros_like(x)], "sm_100a")
    np.testing.assert_array_equal(got, expected)


def integer_ops(type):
    binary = "addi subi muli andi ori xori minsi maxsi minui maxui"
    bodies = [f"%r = arith.{op} %a, %b : {type}" for op in binary.split()]
    # 3 to 7, or -6 to -2: no division is by zero or overflows, and no shift is by the whole width.
    for sign, ops in ((1, "shli shrsi shrui"), (-1, "divsi divui remsi remui floordivsi ceildivsi ceildivui")):
        small = f"%k# = arith.constant {7 if sign > 0 else -123} : {type}\n%two# = arith.constant 2 : {type}\n"
        small += f"%low# = arith.andi %b, %k# : {type}\n%d# = arith.ori %low#, %two# : {type}\n"
        bodies += [f"{small}%r = arith.{op} %a, %d# : {type}" for op in ops.split()]
    bodies += [f"%r = math.{op} %a : {type}" for op in ("absi", "ctlz", "cttz", "ctpop")]
    bodies += [f"%r = math.ipowi %a, %b : {type}"]
    return bodies + compared("arith.cmpi", "eq ne slt sle sgt sge ult ule ugt uge", type)


@pytest.mark.parametrize("type", ["i32", "i8"])
def test_integer_ops(type):
    x, y = operands(type)
    assert_exact(type, type, integer_ops(type), [np.where(x == 0, 1, x), y])


@pytest.mark.parametrize(("type", "widen", "narrow"), [("i64", "extsi", "trunci"), ("i16", "trunci", "extsi")])
def test_integer_widths_that_no_memref_holds(type, widen, narrow):
    start = f"%x# = arith.{widen} %a : i32 to {type}\n%y# = arith.{widen} %b : i32 to {type}\n"
    start += f"%s# = arith.muli %x#, %y# : {type}\n"
    bodies = [body.replace("%a", "%s#").replace("%b", "%y#").replace("%r =", "%w# =") for body in integer_ops(type)]
    end = f"\n%r = arith.{narrow} %w# : {type} to i32"
    assert_exact("i32", "i32", [start + body + end for body in bodies if "ipowi" not in body])


def test_logic_on_conditions():
    conditions = (
        "%z# = arith.constant 0 : i32\n%p# = arith.cmpi slt, %a, %b : i32\n%q# = arith.cmpi sgt, %a, %z# : i32\n"
    )
    names = (
        "andi",
        "ori",
        "xori",
        "addi",
        "subi",
        "muli",
        "maxsi",
        "minsi",
        "maxui",
        "minui",
        "cmpi ult,",
        "cmpi slt,",
    )
    ops = [f"arith.{name} %p#, %q# : i1" for name in names] + ["arith.trunci %a : i32 to i1"]
    bodies = [f"{conditions}%s# = {op}\n%r = arith.extui %s# : i1 to i32" for op in ops]
    assert_exact("i32", "i32", [*bodies, f"{conditions}%r = arith.extsi %p# : i1 to i32"])


def with_edges(type):
    x, y = operands(type)
    if type[0] != "i":
        with np.errstate(over="ignore"):
            x[-len(EDGES) :] = np.array(EDGES).astype(x.dtype)
    elif type == "i32":  # rounding these to f32 first would round them twice
        x[-2:] = 2**24 + 2**16 + 1, -(2**30) - 2**22 - 1
    return [x, y]


def arith_conversions(source, result):
    bits, kinds = {type: DTYPE_OF[type].itemsize for type in TYPES}, (source[0] == "i", result[0] == "i")
    if kinds[0] != kinds[1]:
        ops = ["sitofp", "uitofp"] if kinds[0] else ["fptosi", "fptoui"]
    elif bits[source] == bits[result]:
        ops = []
    elif kinds[0]:
        ops = ["extsi", "extui"] if bits[source] < bits[result] else ["trunci"]
    else:
        ops = ["extf" if bits[source] < bits[result] else "truncf"]
    return ops + ["bitcast"] * (bits[source] == bits[result] and source != result)


def conversions(source):
    """Output k has a row for a copy through shared memory, one for a copy through registers, and one for each op."""
    parameters, statements = "", ""
    for k, result in enumerate(TYPES):
        out = f"memref<5x{POINTS}x{result}>"
        parameters += f", %Z{k}: {out}"
        statements += f"""
        %t{k} = tile.alloc : !tile.buf<{POINTS}x{result}, fragment>
        tile.copy %x to %Z{k}[%c0, %c0] : !x, {out}
        tile.copy %X[%c0] to %t{k} : !X, !tile.buf<{POINTS}x{result}, fragment>
        tile.copy %t{k} to %Z{k}[%c1, %c0] : !tile.buf<{POINTS}x{result}, fragment>, {out}
        tile.parallel (%i) in ({POINTS}) {{
          %a = tile.load %x[%i] : !x"""
        for row, op in enumerate(arith_conversions(source, result), 2):
            statements += f"""
          %r{row} = arith.{op} %a : {source} to {result}
          tile.store %r{row}, %Z{k}[%c{row}, %i] : {out}"""
        statements += "}"
    return f"""
    !X = memref<{POINTS}x{source}>
    !x = !tile.buf<{POINTS}x{source}, shared>
    func.func @convert(%X: !X{parameters}) {{
      {" ".join(f"%c{number} = arith.constant {number} : index" for number in range(5))}
      tile.launch (%block) in (%c1) {{
        %x = tile.alloc : !x
        tile.copy %X[%c0] to %x : !X, !x
        {statements}
      }}
      return
    }}"""


@pytest.mark.parametrize("source", TYPES)
def test_conversions(source):
    x, _ = with_edges(source)
    outputs = [np.zeros((5, POINTS), DTYPE_OF[result]) for result in TYPES]
    for result, (got, expected) in zip(TYPES, both(conversions(source), [x], outputs), strict=True):
        for row, op in enumerate(["a copy", "a copy", *arith_conversions(source, result)]):
            defined = np.full(POINTS, True)
            if op.startswith("fpto"):  # MLIR leaves the result open where it does not fit
                limits = np.iinfo(DTYPE_OF[result] if op == "fptosi" else f"u{DTYPE_OF[result].itemsize}")
                defined = (x.astype(np.float64) > limits.min - 1) & (x.astype(np.float64) < limits.max + 1)
            np.testing.assert_array_equal(got[row, defined], expected[row, defined], err_msg=f"{op} to {result}")


def atomic_adds(types):
    """Three blocks add to each output: by a copy from shared memory, by one from registers, and by single stores."""
    parameters, statements = [], ""
    for k, type in enumerate(types):
        out, tiles = f"memref<3x64x{type}>", [f"!tile.buf<64x{type}, {scope}>" for scope in ("shared", "fragment")]
        parameters.append(f"%Z{k}: {out}")
        for row, tile in enumerate(tiles):
            statements += f"""
            %t{k}_{row} = tile.alloc : {tile}
            tile.copy %X[%block, %c0] to %t{k}_{row} : !X, {tile}
            tile.copy %t{k}_{row} to %Z{k}[%c{row}, %c0] {{add}} : {tile}, {out}"""
        statements += f"""
        tile.parallel (%i) in (64) {{
          %x = tile.load %t{k}_0[%i] : {tiles[0]}
          %half = arith.shrui %i, %c1 : index
          tile.store %x, %Z{k}[%c2, %half] {{add}} : {out}
        }}"""
    return f"""
    !X = memref<3x64xf32>
    func.func @accumulate(%X: !X, {", ".join(parameters)}) {{
      {" ".join(f"%c{number} = arith.constant {number} : index" for number in range(4))}
      tile.launch (%block) in (%c3) {{{statements}
      }}
      return
    }}"""


@pytest.mark.parametrize(("target", "types"), [("sm_80", TYPES), ("sm_89", FP8), ("sm_90a", TYPES)])
def test_atomic_adds(target, types):
    """No sum passes 7, so even fp8 holds each exactly, in any order."""
    x = np.random.default_rng(0).integers(-1, 2, (3, 64)).astype(np.float32)
    outputs = [np.ones((3, 64), DTYPE_OF[type]) for type in types]
    for type, (got, expected) in zip(types, both(atomic_adds(types), [x], outputs, target), strict=True):
        np.testing.assert_array_equal(got, expected, err_msg=type)
        np.testing.assert_array_equal(got[0], 1 + x.sum(0))


# The bounds of docs/cuda.md, in units in the last place.
ERRORS = {
    **dict.fromkeys(["log", "log2", "log1p", "expm1", "cbrt"], 1),
    **dict.fromkeys(["exp", "exp2", "rsqrt", "log10", "sin", "cos", "asin", "acos", "atan", "cosh", "tanh", "erf"], 2),
    **dict.fromkeys(["sinh", "asinh", "atanh", "atan2"], 3),
    **dict.fromkeys(["tan", "acosh", "powf"], 4),
}


def math_functions(type):
    binary = {"atan2": "math.atan2", "powf": "math.powf"}
    return [
        f"%r = {binary[name]} %a, %b : {type}" if name in binary else f"%r = math.{name} %a : {type}" for name in ERRORS
    ]


def assert_close(got, expected, units, label):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite], err_msg=label)
    error = np.abs(got[finite] - expected[finite]) - 2.0**-126
    assert (error <= (units * 2.0**-23 * np.abs(expected))[finite]).all(), label


def test_math_functions_keep_their_error_bounds():
    x, y = operands("f32")
    power = "%e# = arith.constant -3 : i32\n%r = math.fpowi %a, %e# : f32, i32"
    bodies = [*math_functions("f32"), "%r = math.exp %a fastmath<afn> : f32", "%r = math.fma %a, %b, %a : f32", power]
    bounds = [*ERRORS.values(), 2 + 1.2 * np.abs(np.nan_to_num(x, posinf=0, neginf=0)), 1, 4]
    for units, (body, got, expected) in zip(bounds, run("f32", "f32", bodies, [x, y]), strict=True):
        assert_close(got, expected, units, body)


@pytest.mark.parametrize(("type", "spacing"), [("f16", 2.0**-10), ("bf16", 2.0**-7)])
def test_narrow_floats_round_an_f32_result(type, spacing):
    bodies = [f"%r = math.{name} %a : {type}" for name in ("exp", "log2", "tanh", "erf", "rsqrt")]
    bodies += [f"%r = math.fma %a, %b, %a : {type}", f"%r = arith.divf %a, %b : {type}"]
    for body, got, expected in run(type, type, bodies):
        np.testing.assert_allclose(got, expected, rtol=spacing, atol=2.0**-24, err_msg=body)


def test_doubles():
    start = "%x# = arith.extf %a : f32 to f64\n%y# = arith.extf %b : f32 to f64\n"
    ops = ["arith.divf %x#, %y#", "arith.mulf %x#, %y#", "math.sqrt %x#", "math.exp %x#", "arith.maximumf %x#, %y#"]
    assert_exact("f32", "f32", [f"{start}%w# = {op} : f64\n%r = arith.truncf %w# : f64 to f32" for op in ops])


@pytest.mark.parametrize(("type", "bit"), [("f16", 2.0**-11), ("bf16", 2.0**-8)])
def test_a_double_is_rounded_once(type, bit):
    """The sum lies just above the middle of two neighbours, where f32 cannot tell."""
    body = "%x# = arith.extf %a : f32 to f64\n%y# = arith.extf %b : f32 to f64\n%w# = arith.addf %x#, %y# : f64\n"
    inputs = [np.full(POINTS, value, np.float32) for value in (1 + bit, 2.0**-40)]
    ((_, got, expected),) = run("f32", type, [f"{body}%r = arith.truncf %w# : f64 to {type}"], inputs)
    assert (got == expected).all() and (got == 1 + 2 * bit).all()
