"""Python's `print` and `breakpoint` in a kernel."""

import io
import sys

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

X = np.arange(200, 208, dtype=np.uint8).reshape(4, 2)


def test_print_shows_values_in_the_interpreter_alone(capsys):
    @tilemlir.jit(target="sm_80")
    def chatty(X, scale=1):
        X: T.Tensor((4, 2), T.uint8)
        with T.Kernel(2) as block:
            x = T.alloc_shared((2, 2), T.uint8)
            T.copy(X[2 * block, 0], x)
            print("x =", x, x[1, :], end="!\n")
            for i in T.Parallel(2):
                if i == block:
                    print(i, x[i, i] * scale)

    with pytest.warns(UserWarning, match="in chatty show values only under interpret"):
        kernel = chatty.compile(scale=2)
    assert "printf" not in kernel.source and capsys.readouterr().out == ""
    tilemlir.interpret(chatty, X, scale=2)
    assert capsys.readouterr().out == (
        "block 0: x = \n[[200 201]\n [202 203]] [202 203]!\nblock 0: 0 400\n"
        "block 1: x = \n[[204 205]\n [206 207]] [206 207]!\nblock 1: 1 414\n"
    )


def test_f_strings_and_unwritten_elements(capsys):
    @T.prim_func
    def kernel(X: T.Tensor((4, 2), T.uint8)):
        with T.Kernel(1):
            x, width = T.alloc_fragment((3,), T.float32), 7
            print(x)
            for i in T.Parallel(2):
                x[i] = T.float32(X[i, 0]) / 3
            line = f"{x[0]=:{width}.2f} {'a'!r:>4} {x[0:2]:.1f} {x[2]:.1f} {X[0, 0] > 1}"
            print(line, x[1:3])

    tilemlir.interpret(kernel, X)
    first, second = capsys.readouterr().out.splitlines()
    assert first == "block 0: [-- -- --]"
    assert second.startswith("block 0: x[0]=  66.67  'a' [66.7 67.3] -- True [67.33") and second.endswith(" --]")


def test_each_thread_prints_its_own_array(capsys):
    @T.prim_func
    def kernel():
        with T.Kernel(1, threads=32):
            thread, own = T.get_thread_binding(), T.alloc_local((2,), T.int32)
            own[1] = thread
            if thread > 29:
                print("own", own)

    tilemlir.interpret(kernel)
    assert capsys.readouterr().out == "block 0, thread 30: own [ 0 30]\nblock 0, thread 31: own [ 0 31]\n"


@tilemlir.jit
def summing(X, scale=2):
    X: T.Tensor((4, 2), T.uint8)
    Y = T.empty((2,), T.int32)
    with T.Kernel(1):
        row, total = T.alloc_shared((2,), T.uint8), T.alloc_fragment((2,), T.int32)
        last = -1
        for k in T.serial(2):
            T.copy(X[k, 0], row)
            breakpoint()
            last = k  # noqa: F841
        for i in T.Parallel(2):
            doubled = row[i] * scale
            breakpoint()
            total[i] = doubled
        T.copy(total, Y)
    return Y


def test_a_breakpoint_has_the_values_by_their_names(monkeypatch):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(dict(sys._getframe(1).f_locals)))
    assert tilemlir.interpret(summing, X).tolist() == [404, 406]
    first, second, third = stops
    assert [(each["k"], each["last"], each["row"].tolist()) for each in (first, second)] == [
        (0, -1, [200, 201]),
        (1, 0, [202, 203]),
    ]
    assert first["total"].mask.all() and first["scale"] == 2 and (first["X"] == X).all() and "i" not in first
    assert third["i"].tolist() == [0, 1] and third["doubled"].tolist() == [404, 406]


def test_a_tensor_that_is_shown_is_not_written(monkeypatch):
    monkeypatch.setattr(sys, "breakpointhook", lambda: None)
    assert tilemlir.interpret(summing, np.broadcast_to(X, X.shape)).tolist() == [404, 406]  # which is read-only


def test_pdb_stops_at_the_users_line(monkeypatch, capsys):
    import pdb

    def set_trace():
        pdb.Pdb(stdin=commands, stdout=sys.stdout, readrc=False, nosigint=True).set_trace(sys._getframe(1))

    commands = io.StringIO("p row.sum()\nc\nc\nc\n")
    monkeypatch.setattr(sys, "breakpointhook", set_trace)
    tilemlir.interpret(summing, X)
    shown = capsys.readouterr().out
    assert "test_showing.py" in shown and "401" in shown and shown.count("block 0:") == 3
