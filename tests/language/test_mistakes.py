"""What a user is told about the usual mistakes of a first kernel."""

import linecache
import re
import traceback
import warnings

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import refused


@tilemlir.jit(target="sm_80")
def fill(blocks, step=1, dtype="int32", value=-1):
    Y = T.empty((4, 8), dtype)
    with T.Kernel(blocks) as row:
        for j in T.Parallel(8 // step):
            Y[row, j * step] = value
    return Y


@pytest.mark.parametrize("run", [lambda *args: tilemlir.interpret(fill, *args), fill.simulate])
def test_the_unwritten_part_of_a_result_is_named(run):
    with pytest.warns(tilemlir.UnwrittenWarning, match=re.escape("fill never wrote Y[3:4, 0:8], which is 8 of")) as got:
        run(3)
    assert got[0].filename == __file__
    with pytest.warns(
        tilemlir.UnwrittenWarning, match=r"16 of the 32 elements .* Y\[0:4, 1:8\] and start at Y\[0, 1\]"
    ):
        run(4, 2, "bool", True)
    with warnings.catch_warnings(action="error"):
        assert (run(4) == -1).all()  # the bits that a result starts with


def test_a_forgotten_store_needs_no_run():
    @tilemlir.jit
    def lazy():
        Y = T.empty((8,), "float32")
        with T.Kernel(1):
            T.clear(T.alloc_fragment((8,), "float32"))
        return Y

    with pytest.warns(tilemlir.UnwrittenWarning, match="lazy returns Y, but has no statement that writes it"):
        lazy.compile()


def test_a_forgotten_return():
    @tilemlir.jit
    def mute():
        Y = T.empty((8,), "float32")  # here
        with T.Kernel(1):
            T.fill(Y, 1)

    with refused("(?s)mute makes Y with T.empty, but returns nothing.*'return Y'"):
        mute()


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda x: T.dot(x, x), "T.gemm"),
        (lambda x: x @ x, "T.gemm"),
        (lambda x: T.sum(x), "T.reduce_sum"),
        (lambda x: x.sum(1), "T.reduce_sum"),
        (lambda x: x[0, :].amax(), "T.reduce_max"),
        (lambda x: x.argmin(), "T.reduce_argmin"),
        (lambda x: T.where(x, x, x), "T.if_then_else"),
        (lambda x: x[0, 0].to(T.float16), "T.Cast"),
        (lambda x: T.reduce_mean(x), "T.reduce_sum"),
        (lambda x: T.exp(x), "T.Parallel"),
        (lambda x: x[:, None], "to broadcast"),
        (lambda x: x.stride(0), r"\.strides"),
        (lambda x: T.empty_like(x), r"T.empty\(X.shape"),
        (lambda x: T.device_print(x), "T.print"),
        (lambda x: T.static_range(4), "T.unroll"),
        (lambda x: T.gelu(x), "T.erf"),
        (lambda x: x > 0, "T.Parallel"),
        (lambda x: T.reduce_summ(x), "did you mean T.reduce_sum"),
        (lambda x: T.gemm(x, x, T.alloc_fragment((16, 16), "float32")), "fit with transpose_B=True"),
        (lambda x: T.gemm(x, x, T.alloc_fragment((32, 32), "float32"), True, True), "fit with transpose_B=False"),
    ],
)
def test_a_habit_from_elsewhere_is_told_what_to_write(habit, advice):
    with pytest.raises(tilemlir.CompileError, match=f"test_mistakes.py.*{advice}"):

        @T.prim_func
        def kernel():
            with T.Kernel(1):
                habit(T.alloc_shared((16, 32), "float32"))


@tilemlir.jit
def doing(habit):
    with T.Kernel(1):
        for _ in range(2):
            habit(T.alloc_shared((16, 32), "float32"))


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda x: T.copy(x, x, mask=True), "needs no mask"),
        (lambda x: T.max(x, axis=1), "T.reduce_max"),
        (lambda x: T.reduce_sum(x, dim=1), r"T.reduce_sum\(tile, out"),
        (lambda x: np.exp(x[0, 0]), "T's maths"),
        (lambda x: doing[(4,)], "T.Kernel gives the grid"),
        (lambda x: fill(4, num_warps=4), "threads="),
    ],
)
def test_a_call_as_in_triton_is_told_what_to_write(habit, advice):
    with pytest.raises(TypeError, match=advice):
        doing(habit)


@pytest.mark.parametrize("run", [doing, doing.compile, lambda habit: tilemlir.interpret(doing, habit)])
@pytest.mark.parametrize("habit", [lambda x: x + 1, lambda x: 1 // 0])
def test_a_traceback_has_only_the_users_lines(run, habit):
    with pytest.raises((tilemlir.CompileError, ZeroDivisionError)) as caught:
        run(habit)
    frames = traceback.extract_tb(caught.tb)
    assert {frame.filename for frame in frames} == {__file__}
    assert [frame.line for frame in frames if frame.name == "doing"] == ['habit(T.alloc_shared((16, 32), "float32"))']


def test_the_whole_traceback_can_be_had(monkeypatch):
    x = np.ones(256, np.float32)
    for debug in ("", "1"):
        monkeypatch.setenv("TILEMLIR_DEBUG", debug)
        with pytest.raises(tilemlir.SimulationError) as caught:
            tilemlir.interpret(reverse, x, x.copy(), 256)
        assert (len(traceback.extract_tb(caught.tb)) > 1) == bool(debug)


def test_a_fault_of_ours_keeps_its_frames(monkeypatch):
    monkeypatch.setattr("tilemlir.language.allocation._fixed", None)
    with pytest.raises(TypeError) as caught:
        doing(print)
    assert traceback.extract_tb(caught.tb)[-1].filename.endswith("allocation.py")


def test_a_step_in_the_place_of_the_stages():
    with pytest.warns(UserWarning, match="steps by 1; for a step, write step=32") as got:

        @T.prim_func
        def kernel(Y: T.Tensor((64,), "float32")):
            with T.Kernel(1):
                for k in T.Pipelined(0, 64, 32):
                    Y[k] = 1

    assert got[0].filename == __file__


@T.prim_func
def reverse(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32"), last: T.int32):
    with T.Kernel(1):
        staged = T.alloc_shared((256,), "float32")
        for i in T.Parallel(256):
            staged[i] = X[i] * 2
        for i in T.Parallel(256):
            Y[i] = staged[last - i]


def test_errors_and_races_are_told_in_pythons_terms():
    x = np.ones(256, np.float32)
    with pytest.raises(tilemlir.SimulationError, match=r"error: this reaches staged\[256\], outside"):
        tilemlir.interpret(reverse, x, x.copy(), 256)
    kernel = tilemlir.compile(reverse, "sm_80")
    racing = kernel.with_source(kernel.source.replace("tl::barrier<0, 128>();", ""))
    with pytest.raises(tilemlir.SimulationError) as report:
        racing.simulate(x, x.copy(), 255)
    first, _, detail = str(report.value).partition("in the emitted code")
    assert re.match(r"\S+test_mistakes.py:\d+:\d+: error: .* tile staged", first) and "Y[i] = staged[last - i]" in first
    assert ".shared" in detail and ".shared" not in first


def test_a_costly_remark_is_one_warning_for_all_sizes():
    @tilemlir.jit(target="sm_80")
    def shift(X):
        X: T.Tensor((T.const("n"),), "float32")
        with T.Kernel(1):
            T.copy(X[0:50_000], X[1:50_001])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        costly = [[each for each in shift.compile(n=n).remarks if each.is_costly] for n in (60_000, 70_000)]
    assert costly[0] == costly[1] and len(costly[0]) == 1
    seen = [(each.category, each.filename, each.lineno) for each in caught]
    assert seen == [(tilemlir.PerformanceWarning, __file__, costly[0][0].line)]


@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_each_hint_that_is_not_met_leaves_a_remark_at_its_line(target):
    @T.prim_func
    def hinted(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.pdl_sync()
            T.use_swizzle(8)
            T.annotate_layout({a: None})
            for _ in T.Pipelined(1, order=[0, 1]):
                T.copy(A, a, disable_tma=True)
                T.gemm(a, a, c, policy=T.GemmWarpPolicy.FullRow, clear_accum=True)
            with T.SimtVF():
                for i, j in T.Parallel(64, 64, coalesced_width=4):
                    C[i, j] = c[i, j] + 1

    remarks = [each for each in tilemlir.compile(hinted, target).remarks if "ignored" in each.message]
    for word, line in {
        **{"pdl_sync": "T.Kernel", "this hint": "use_swizzle", "annotate_layout": "annotate_layout", "order": "order"},
        **{"disable_tma": "T.copy", "policy": "T.gemm", "coalesced_width": "T.Parallel", "vector =": "T.Parallel"},
    }.items():
        assert any(word in each.message and line in linecache.getline(each.file, each.line) for each in remarks), word
