"""math.h's functions over their whole range, and the flags that ask for approximations."""

import numpy as np
import pytest

import tilemlir
from tests.support.function_bounds import EXP2, check_bounds_and_exact_results
from tests.support.functions import errors, program

FAST = {"tl.enable_fast_math": True}


@pytest.mark.parametrize("route", ["sm_80", "vector"])
def test_functions_keep_their_bounds_and_their_exact_results(route):
    check_bounds_and_exact_results(route, 90)


def test_flags_select_the_instructions_of_approximations():
    names = {"exp": "ex2", "log": "lg2", "sin": "sin", "cos": "cos", "tanh": "tanh", "sqrt": "sqrt", "rsqrt": "rsqrt"}
    bodies = [f"math.{name} %a FLAGS : f32" for name in names] + ["arith.divf %a, %b FLAGS : f32"]
    text = program(bodies, 64, "", "f32", "f32")
    plain, flagged = text.replace("FLAGS", ""), text.replace("FLAGS", "fastmath<afn>")
    accurate = tilemlir.compile(plain, "sm_80").ptx
    assert "div.rn.f32" in accurate and "sqrt.rn.f32" in accurate and "tanh.approx" not in accurate
    for kernel in (tilemlir.compile(flagged, "sm_80"), tilemlir.compile(plain, "sm_80", pass_configs=FAST)):
        assert all(f"{name}.approx" in kernel.ptx for name in names.values())
        assert "rcp.approx" in kernel.ptx and "div.rn" not in kernel.ptx
    assert tilemlir.compile(plain, "sm_80").ptx == accurate  # the cache keeps the two apart


def test_the_950_divides_and_takes_roots_by_its_exact_calls():
    text = program(["arith.divf %a, %b : f32", "math.sqrt %a : f32"], 64, "", "f32", "f32")
    source = tilemlir.compile(text, "dav-3510").source
    assert "DivAlgo::PRECISION_0ULP_FTZ_FALSE" in source and "SqrtAlgo::PRECISION_0ULP_FTZ_FALSE" in source
    assert "0ULP" not in tilemlir.compile(text, "dav-3510", pass_configs=FAST).source


@pytest.mark.parametrize("target", ["sm_80", "dav-2201", "dav-3510"])
def test_extremes_of_nan_and_of_zeros(target):
    rows = [[np.nan], [np.nan, -np.inf], [np.inf, np.nan], [-0.0, 0.0], [0.0, -0.0], [-0.0, np.nan], [-3, -1e-45, -2]]
    x = np.float32([np.resize(row, 72) for row in [*rows, [5, np.nan, -7]]])
    statements = [
        f"tile.reduce {kind} %{tile}, %r {{axis = {axis}}} : !{tile}, !r\ntile.copy %r to %Z[%c{k}, %c0] : !r, !Z"
        for k, (kind, tile, axis) in enumerate([("max", "x", 1), ("min", "x", 1), ("max", "y", 0), ("min", "y", 0)])
    ]
    text = f"""
    !x = !tile.buf<8x72xf32, shared>
    !y = !tile.buf<72x8xf32, shared>
    !r = !tile.buf<8xf32, shared>
    !Z = memref<4x8xf32>
    func.func @extremes(%X: memref<8x72xf32>, %Y: memref<72x8xf32>, %Z: !Z) {{
      {" ".join(f"%c{number} = arith.constant {number} : index" for number in range(4))}
      tile.launch (%block) in (%c1) {{
        %x = tile.alloc : !x
        %y = tile.alloc : !y
        %r = tile.alloc : !r
        tile.copy %X[%c0, %c0] to %x : memref<8x72xf32>, !x
        tile.copy %Y[%c0, %c0] to %y : memref<72x8xf32>, !y
        {" ".join(statements)}
      }}
      return
    }}"""
    most, least = [np.nan, -np.inf, np.inf, 0, 0, -0.0, -1e-45, 5], [np.nan, -np.inf, np.inf, -0.0, -0.0, -0.0, -3, -7]
    for execute in (tilemlir.compile(text, target).simulate, lambda *args: tilemlir.interpret(text, *args)):
        got = np.ones((4, 8), np.float32)
        execute(x, x.T.copy(), got)
        assert not errors(got, np.float32([most, least] * 2)).any(), got


@pytest.mark.parametrize("configs", [["tl.enable_fast_math"], {"tl.enable_fast_math": "no"}])
def test_a_malformed_request_is_refused(configs):
    with pytest.raises(TypeError, match="pass_configs"):
        tilemlir.compile(program([EXP2], 64, "", "f32", "f32"), "sm_80", pass_configs=configs)
