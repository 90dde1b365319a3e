"""Builds small programs for the Ascend back end. Several share one function, since each source costs a C++ build."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import tilemlir
from tests.support.end_to_end import assert_guards_intact, guarded
from tilemlir.dialects import make_context
from tilemlir.dialects.ascend.registers import SIMD
from tilemlir.dialects.tile import ParallelOp, StoreOp
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline

DTYPES = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "i8": np.int8, "i32": np.int32}
DTYPES |= {"f8E4M3FN": float8_e4m3fn, "f8E5M2": float8_e5m2}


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


def epilogue(element, code, result, out, bias=None, depth=100):
    """A K loop, and then `code`, which makes %y of type `result` from the sum %x and the bias %w."""
    wide = "i32" if element == "i8" else "f32"
    operand, acc = f"<32x32x{element}>", f"<32x32x{wide}>"
    dest, dest_type = ("%acc", acc) if result == wide else ("%out", f"<32x32x{result}>")
    row = f"<32x{bias}>"
    body = f"""
        %a = tile.alloc : {operand}
        %b = tile.alloc : {operand}
        %acc = tile.alloc : {acc}
        %out = tile.alloc : <32x32x{result}>
        %zero = arith.constant {"0" if wide == "i32" else "0.0"} : {wide}
        %depth = memref.dim %A, #1 : !A
        tile.fill %zero, %acc : {acc}
        scf.for %k = #0 to %depth step #32 {{
          %n = arith.muli %block, #32 : index
          tile.copy %A[#0, %k] to %a : !A, {operand}
          tile.copy %B[%k, %n] to %b : !B, {operand}
          tile.gemm %a, %b, %acc : {operand}, {operand}, {acc}
        }}
        %column = arith.muli %block, #32 : index
        {f"%bias = tile.alloc : {row} tile.copy %W[%column] to %bias : !W, {row}" if bias else ""}
        tile.parallel (%i, %j) in (32, 32) {{
          %x = tile.load %acc[%i, %j] : {acc}
          {f"%w = tile.load %bias[%j] : {row}" if bias else ""}
          {code}
          tile.store %y, {dest}[%i, %j] : {dest_type}
        }}
        tile.copy {dest} to %C[#0, %column] : {dest_type}, !C"""
    arrays = {"A": numbers(element, 30, depth), "B": numbers(element, depth, 150), "C": numbers(out, 30, 150)}
    return Part(body, arrays | ({"W": numbers(bias, 141)} if bias else {}), blocks=5)


def element_loops(program, target):
    """What the scalar unit or SIMT threads would do one element at a time."""
    pipeline, module = standard_pipeline(target), load_module(getattr(program, "module", program))
    run_passes(make_context(), module, pipeline[: [step.name for step in pipeline].index("tile-vectorize") + 1])
    loops = [op for op in module.walk() if isinstance(op, ParallelOp) and not SIMD.is_on(op)]
    return loops + [op for op in module.walk() if isinstance(op, StoreOp)]
