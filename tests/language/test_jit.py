"""`tilemlir.jit`, `out_idx` and `tilemlir.autotune`."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers
from tilemlir.api import autotuning, profiler


@tilemlir.jit(pass_configs={tilemlir.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def scaled(X, scale: T.float32, Bias=None, block: int = 4, dtype: T.dtype = T.float32):
    rows, columns = T.dynamic("rows"), T.const("columns")
    X: T.Tensor((rows, columns), dtype)
    if Bias is not None:
        Bias: T.Tensor[[columns], dtype]
    Y, Sums = T.empty((rows, columns), dtype), T.empty(rows, dtype=dtype)
    with T.Kernel(T.ceildiv(rows, block), threads=32) as (bx,):
        x, sums = T.alloc_shared((block, columns), dtype), T.alloc_fragment(block, dtype)
        T.use_swizzle(10)
        T.copy(X[bx * block, 0], x, disable_tma=True)
        for i, j in T.Parallel(block, columns):
            x[i, j] = x[i, j] * scale + (0 if Bias is None else Bias[j])
        T.reduce_sum(x, sums)
        T.copy(x, Y[bx * block, 0])
        T.copy(sums, Sums[bx * block])
    return Sums, Y


@tilemlir.jit(out_idx=-1, target="dav-2201")
def differences(width, step=1):
    n = T.dynamic("n")

    @T.prim_func
    def main(X: T.Tensor((2 * n + 1, width), "int32"), Y: T.Tensor((n, 4), "int32")):
        with T.Kernel(n) as row:
            for j in T.Parallel(4):
                Y[row, j] = X[2 * row + step, j] - X[2 * row, j]

    return main


X = integers(np.float32, 6, 8)


def test_a_call_with_numpy_arrays_is_simulated_and_says_so():
    with pytest.warns(UserWarning, match="on the CPU, so scaled runs in the sm_90a simulator") as caught:
        sums, y = scaled(X, 2.0)
    assert caught[0].filename == __file__
    assert (y == 2 * X).all() and (sums == 2 * X.sum(1)).all()


def test_an_optional_tensor():
    _, y = tilemlir.interpret(scaled.get_tir(X, Bias=X[0]), X, 1.0, X[0])
    assert (y == X + X[0]).all()


def test_one_kernel_for_each_set_of_constants():
    def kernel(*args, **kwargs):
        return scaled.specialise(args, kwargs)[0]

    assert kernel(X, 1.0) is kernel(X[:3], scale=5.0, block=4) is scaled.compile(columns=8)
    others = [kernel(X[:, :4], 1.0), kernel(X, 1.0, block=2), kernel(X, 1.0, X[0]), kernel(X, 1.0)]
    assert len(set(others)) == 4


GAIN, TABLE, TRACES = 2.0, {"offset": [0]}, []


class Settings:
    scale, steps = 1.0, 0


@dataclass(frozen=True)
class Sign:
    of: float


def offset():
    return TABLE["offset"][0]


def test_a_kernel_is_compiled_again_when_what_it_read_has_changed(monkeypatch):
    bias, settings = 0, Settings()

    @tilemlir.jit
    def constant(settings):
        TRACES.append(None)
        TABLE["traces"] = len(TRACES)
        Y = T.empty(1, T.float32)
        with T.Kernel(1):
            Y[0] = GAIN * settings.scale + offset() + bias
        return Y

    def value():
        return float(re.search(r"constant (\S+) : f32", constant.specialise([settings], {})[0].ir)[1])

    first = constant.specialise([settings], {})[0]
    settings.steps += 1
    monkeypatch.setitem(globals(), "GAIN", float("2"))
    assert constant.specialise([settings], {})[0] is first and value() == 2
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert value() == 3
    settings.scale = 2.0
    assert value() == 6
    monkeypatch.setitem(TABLE, "offset", [10])
    assert value() == 16
    TABLE["offset"][0] = 20
    assert value() == 26
    bias = 100
    assert value() == 126


def test_the_environment_counts_and_an_array_that_is_only_measured_does_not(monkeypatch):
    sample = np.zeros(4)

    @tilemlir.jit
    def constant():
        Y = T.empty(sample.shape, T.int32)
        with T.Kernel(1):
            Y[0] = int(os.getenv("TILE_TEST_VALUE", "1"))
        return Y

    first = constant.specialise([], {})[0]
    sample[0] = 1
    assert constant.specialise([], {})[0] is first
    monkeypatch.setenv("TILE_TEST_VALUE", "77")
    assert "constant 77" in constant.specialise([], {})[0].ir


def test_arguments_that_are_equal_but_not_the_same():
    @tilemlir.jit
    def nothing(setting):
        with T.Kernel(1):
            pass

    settings = [0.0, -0.0, 0, False, np.float32(0), -np.float32(0), (0.0,), (-0.0,), Sign(0.0), Sign(-0.0)]
    assert len({nothing.specialise([each], {})[0] for each in settings * 2}) == len(settings)


def test_jit_asks_for_fast_math():
    assert "afn" in scaled.compile(columns=8).ir and "afn" not in differences(4).ir


def test_python_may_compute_with_a_constant_which_may_also_be_left_open():
    @tilemlir.jit
    def first_row(X):
        rows, columns = T.const("rows"), T.const("columns")
        X: T.Tensor((rows, columns), T.float32)
        Y = T.empty(1 << columns.bit_length(), T.float32)
        with T.Kernel(1):
            T.copy(X[0, 0], Y)
        return Y

    program = first_row.get_tir(rows=T.dynamic("m"), columns=8)
    assert tilemlir.interpret(program, X).tolist() == [*X[0], *[0] * 8]


def test_a_function_that_returns_a_program():
    kernel, x = differences(4), integers(np.int32, 7, 4)
    assert kernel is differences(width=4, step=1) and kernel.target == "dav-2201"
    assert (kernel.simulate(x) == x[1::2] - x[:-1:2]).all()
    with pytest.raises(ValueError, match=r"test_jit.py:\d+:.*dimension 0 of X must be \(\(2 \* n\) \+ 1\)"):
        kernel.simulate(x[:6])


def test_scratch_between_two_launches_and_strides():
    @tilemlir.jit
    def twice(X):
        n, pitch, unit = T.const("n, pitch, unit")
        X: T.StridedTensor((n, 2), (pitch, unit), T.float32)
        Between, Y = T.alloc_global(n, T.float32), T.empty((n,), "float32")
        with T.Kernel(n) as i:
            Between[i] = X[i, 0] + X[i, 1]
        with T.Kernel(n) as i:
            Y[i] = Between[n - 1 - i]
        return Y

    assert (tilemlir.interpret(twice.get_tir(X[:, 2:4]), X[:, 2:4]) == X[::-1, 2:4].sum(1)).all()
    assert len({twice.specialise([x], {})[0] for x in (X[:, :2], X[:, :2].copy(), X[:, 2:4])}) == 2


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: scaled.simulate(X), TypeError, r"scaled\(\) is missing the argument 'scale'"),
        (lambda: scaled.simulate(X, 1.0, blok=2), TypeError, "unexpected keyword argument 'blok'"),
        (lambda: scaled.simulate([1.0], 1.0), TypeError, "argument X: expected a tensor, got list"),
        (lambda: scaled.simulate(X[0], 1.0), ValueError, r"argument X: expected a rank of at least 2"),
        (lambda: scaled.simulate(X.astype("f2"), 1.0), TypeError, "X: expected elements of float32, got float16"),
        (lambda: scaled.simulate(X, 1.0, block=X), TypeError, "argument block: a ndarray cannot be a compile-time"),
        (lambda: scaled.compile(), TypeError, r"needs the constant columns: pass columns=\.\.\., or the tensor X"),
        (lambda: scaled(X, 1.0, target="sm_80"), TypeError, r"'target'; write @tilemlir.jit\(target="),
        (lambda: scaled.report(X, 1.0), AttributeError, r"pick one, as in scaled.compile\(...\).report"),
        (lambda: differences(), TypeError, "is missing the argument 'width'"),
        (lambda: differences(4).simulate(X, X), TypeError, "takes 1 arguments, got 2; it allocates and returns Y"),
        (lambda: tilemlir.compile(differences.get_tir(4), out_idx=2), ValueError, "2 arguments, so there is none at 2"),
        (lambda: tilemlir.compile(differences.get_tir(4), out_idx=[1, -1]), ValueError, "names an argument twice"),
        (lambda: tilemlir.interpret(differences.get_tir(4), out_idx=[0, 1]), ValueError, "X cannot be allocated"),
        (lambda: tilemlir.compile(scaled.get_tir(X), out_idx=0), ValueError, "so it takes no out_idx"),
        (lambda: tilemlir.compile(scaled), TypeError, r"scaled is under @tilemlir.jit.*scaled.compile\(...\)"),
        (lambda: tilemlir.jit(out_index=1), TypeError, "unexpected keyword argument 'out_index'"),
        (lambda: tilemlir.jit(target="hip"), tilemlir.CompileError, "unknown target 'hip'"),
        (lambda: tilemlir.jit(lambda: 3)(), tilemlir.CompileError, "must return a T.prim_func.*got int"),
    ],
)
def test_wrong_calls(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_report_takes_the_shapes_of_the_inputs():
    kernel = differences(4)
    assert kernel.report((2001, 4)).seconds > kernel.report(integers(np.int32, 7, 4)).seconds


TOO_LARGE = {"block": 2**14}


def test_autotune_with_no_device_goes_by_the_estimate():
    tuned, large = tilemlir.autotune([TOO_LARGE, {"block": 1}, {"block": 64}])(scaled), np.empty((2**16, 8), np.float32)
    with pytest.warns(
        UserWarning, match=r"no device to time scaled on.*best estimate: \{'block': 64\}.*1 of 3 did not"
    ):
        kernel = tuned.compile(large, 3.0)
    assert (kernel.config, kernel.latency) == ({"block": 64}, None)
    with pytest.warns(UserWarning, match=r"no sizes to estimate it for.*first configuration that fits: \{'block': 1\}"):
        tuned.compile(columns=8)


def test_autotune_by_the_estimate_avoids_spills(monkeypatch):
    def best(*spills):
        answers = iter([32, size, size, size] for size in spills)
        monkeypatch.setattr("tilemlir.performance.cuda.occupancy._ask_ptxas", lambda *args: next(answers))
        with pytest.warns(UserWarning, match="ref_prog was not run"):
            return tilemlir.autotune([{"block": 64}, {"block": 4}], ref_prog=print)(scaled).compile((2**14, 8), 3.0)

    assert best(0, 0).config != best(4000, 0).config == {"block": 4}


def test_autotune_ranks_from_shapes_and_keeps_the_times_on_disk(monkeypatch, tmp_path, capsys):
    def tune(rows, *blocks, **options):
        tuned = tilemlir.autotune([{"block": block} for block in blocks], on_device=False, **options)(scaled)
        return tuned.compile(X=(rows, 8), scale=3.0)

    def report(kernel, X, scale, figures=None):
        asked.append(X.shape)
        return SimpleNamespace(seconds=1e-5 / len(asked))

    asked = []
    monkeypatch.setenv("TILEMLIR_DISABLE_CACHE", "0")
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("tilemlir.api.kernel.Kernel.report", report)
    assert tune(64, 4, 1).ranking == [({"block": 1}, pytest.approx(0.005)), ({"block": 4}, pytest.approx(0.01))]
    assert re.search(r"(?s)2 of 2: \{'block': 1\} takes an estimated 5.0 us.* 1\. +5.0 us", capsys.readouterr().err)
    assert tune(64, 1, 4, verbose=False).config == {"block": 1} and len(asked) == 2 and not capsys.readouterr().err
    assert tune(64, 1, 4, 64).config == {"block": 64} and len(asked) == 3
    assert tune(65, 1, 4).config == {"block": 4} and asked[3:] == [(65, 8)] * 2
    with pytest.raises(TypeError, match=r"a shape such as \(200, 72\), got \(-1, 8\)"):
        tune(-1, 1, 4)


def test_autotune_takes_the_fastest_and_remembers(monkeypatch):
    times = {scaled.compile(columns=8, block=block): time for block, time in [(4, 3.0), (2, 1.0), (1, 2.0)]}
    monkeypatch.setattr(profiler, "present_device", lambda kinds: "cuda")
    monkeypatch.setattr(profiler, "random_inputs", lambda *args: [])
    monkeypatch.setattr(autotuning.TunedFunction, "_bench", lambda self, kernel, inputs: times[kernel])
    configs = [{"block": 4}, TOO_LARGE, {"block": 2}, {"block": 1}]
    tuned = tilemlir.autotune(configs)(scaled)
    best = tuned.compile(columns=8)
    assert (best.config, best.latency) == ({"block": 2}, 1.0)
    times.clear()
    assert tuned.compile(columns=8) is best
    assert tuned.compile(columns=8, block=1) is scaled.compile(columns=8, block=1)


def test_autotune_says_why_nothing_fits():
    with pytest.raises(tilemlir.CompileError, match=r"(?s)none of the 2 configurations.*\{'block': 16384\}: .*bytes"):
        tilemlir.autotune([TOO_LARGE, {"block": 0}])(scaled).compile(columns=8)


def test_none_stands_for_a_tensor_that_the_kernel_does_not_use():
    def program(uses_size):
        n, m, pitch = T.dynamic("n, m, pitch")

        @T.prim_func
        def main(S: T.StridedTensor((n, m), (pitch, 1)), X: T.Tensor((n,)), Y: T.Tensor((n,))):
            with T.Kernel(n) as i:
                Y[i] = X[i] + (m if uses_size else 1)

        return main

    x, y = np.ones(3, np.float32), np.zeros(3, np.float32)
    tilemlir.compile(program(False), "sm_80").simulate(None, x, y)
    assert y.tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="X: expected a tensor, got None, but the kernel uses it"):
        tilemlir.interpret(program(False), None, None, y)
    with pytest.raises(TypeError, match="S: expected a tensor, got None, but the kernel uses it or its size"):
        tilemlir.interpret(program(True), None, x, y)


def test_a_postponed_annotation_that_names_what_python_has_not_kept():
    size = 4

    def program():
        @T.prim_func
        def main(X: T.Tensor((size,))): ...

    with pytest.raises(tilemlir.CompileError, match=r"annotation of 'X' .* 'size' is not defined"):
        program()


def test_compile_and_simulate_take_another_target_and_keep_the_other_options():
    @tilemlir.jit(target="sm_80", pass_configs={"tl.enable_fast_math": True})
    def inverse(X):
        X: T.Tensor((T.const("N"),), T.float32)
        Y = T.empty(X.shape, T.float32)
        with T.Kernel(1):
            for i in T.Parallel(X.shape[0]):
                Y[i] = 1 / X[i]
        return Y

    kernel = inverse.compile(N=64, target="sm_90a")
    assert kernel is inverse.compile(N=64, target="sm_90a") and "fastmath" in kernel.ir
    assert (kernel.target, inverse.compile(N=64).target) == ("sm_90a", "sm_80")
    assert (inverse.simulate(np.full(64, 4, np.float32), target="sm_90a") == 0.25).all()
    with pytest.raises(tilemlir.CompileError, match="sm_9"):
        inverse.compile(N=64, target="sm_9")
