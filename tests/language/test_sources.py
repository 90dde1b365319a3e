"""Where a kernel's text comes from, and how long and deep it may be."""

import ast
import importlib
import linecache
import sys

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T

START = "@T.prim_func\ndef main(X: T.Tensor(8, 'int32'), Y: T.Tensor(8, 'int32')):\n with T.Kernel(1):\n"
X = np.array([3, 0, -5, 7, 2, 2, -1, 4], np.int32)


@pytest.fixture
def cell(monkeypatch, request):
    """Runs text as a notebook does: its source is kept in memory, and each statement is compiled by itself."""

    def run(text):
        name, names = f"<cell {request.node.name} {len(text)}>", {"T": T}
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        for statement in ast.parse(text).body if text.startswith("import") else [None]:
            exec(compile(ast.Module([statement], []) if statement else text, name, "exec"), names)
        return names["main"]

    return run


def result(program):
    tilemlir.interpret(program, X, y := np.zeros(8, np.int32))
    return y.tolist()


def test_a_notebook_cell(cell):
    text = f"import tilemlir.language as T\n{START}  for i in T.serial(8):\n   if X[i] > 0: Y[i] = 1"
    assert result(cell(text)) == (X > 0).tolist()


@pytest.mark.parametrize("decorator", ["T.prim_func", "T.macro", "tilemlir.jit"])
def test_a_function_with_no_source_is_refused(decorator):
    with pytest.raises(tilemlir.CompileError, match=r"<string>:1:1: error: Python cannot give the source of main"):
        exec(f"@{decorator}\ndef main(): pass", dict(globals()))


def test_a_helper_with_no_source_runs_as_it_is(cell):
    helpers = "def swap(t):\n x = t[0]; t[0] = t[1]; t[1] = x\ndef count():\n global n; n += 1\nn = 0"
    start = f"exec({helpers!r})\n{START}  T.copy(X, Y)\n"
    assert result(cell(start + "  swap(Y)"))[:2] == [0, 3]
    with pytest.raises(tilemlir.CompileError, match="a global of count is a Python object from outside this loop"):
        cell(start + "  for i in range(3): count()")


def test_a_file_that_has_changed(tmp_path, monkeypatch):
    def write(name, value):
        text = f"{START}  Y[0] = {value}\nreturn main".replace("\n", "\n ")
        (tmp_path / f"{name}.py").write_text(f"import tilemlir.language as T\ndef make():\n {text}")

    monkeypatch.syspath_prepend(tmp_path)
    modules = []
    for name in ("edited_after_use", "edited_before_use"):
        write(name, 1)
        importlib.invalidate_caches()
        modules.append(importlib.import_module(name))
        del sys.modules[name]
    modules[0].make()
    write("edited_after_use", 222), write("edited_before_use", 222)
    assert result(modules[0].make())[0] == 1
    with pytest.raises(tilemlir.CompileError, match="the source of main has changed since Python read it"):
        modules[1].make()


def test_long_chains(cell):
    terms, steps = " + ".join(f"X[{at % 8}]" for at in range(800)), "  v = v * 3 + X[1]\n" * 800
    program = cell(f"{START}  Y[0] = {terms}\n  v = X[0]\n{steps}  Y[1] = v & 65535")
    assert result(program)[:2] == [X.sum() * 100, pow(3, 801, 65536)]


def test_a_long_chain_of_conditions(cell):
    arms = "".join(f"  elif x == {at}: y = {at * at}\n" for at in range(100))
    assert result(cell(f"{START}  x = X[3]\n  if x < 0: y = -1\n{arms}  else: y = 0\n  Y[0] = y"))[0] == 49


def test_many_exits_in_a_row(cell):
    exits = "".join(f"   if X[i] == {at}: continue\n   n += 1\n" for at in range(60))
    program = cell(f"{START}  for i in range(8):\n   n = 0\n{exits}   Y[i] = n")
    assert result(program) == [60 * (x < 0) for x in X]


def nested_branches(depth):
    return (
        START + "".join(f"{' ' * (2 + at)}if X[0] > -{at}:\n" for at in range(depth)) + " " * (depth + 2) + "Y[0] = 1"
    )


def test_nesting_up_to_the_limit(cell):
    assert result(cell(nested_branches(39)))[0] == 1
    with pytest.raises(tilemlir.CompileError, match=r":43:\d+: error: loops and branches nest at most 40 deep"):
        cell(nested_branches(40))


def test_a_nest_of_loops_is_not_traced_once_for_each_combination(capsys):
    @T.prim_func
    def main(X: T.Tensor(8, T.int32), Y: T.Tensor(8, T.int32)):
        with T.Kernel(1):
            Y[0] = nest(X, 15)

    assert result(main)[0] == 3
    assert capsys.readouterr().out.count("traced") <= 16 * 17


def nest(X, depth):
    print("traced")
    total = 0
    for _ in T.serial(1):
        total += nest(X, depth - 1) if depth else X[0]
    return total


def test_recursion_must_end_when_compiling(cell):
    with pytest.raises(tilemlir.CompileError, match=r"nest at most|nested Python calls"):
        cell(f"def down(n): return 0 if n == 0 else down(n - 1)\n{START}  Y[0] = down(X[0])")


@pytest.mark.parametrize("name", ["_", "_1", "块1", "α", "x_1", "int", "__global__", "threadIdx"])  # noqa: RUF001
def test_any_identifier_can_name_a_tile(cell, name):
    program = cell(f"{START}  {name} = T.alloc_shared(8, 'int32')\n  T.copy(X, {name})\n  T.copy({name}, Y)")
    assert (tilemlir.compile(program, "sm_80", out_idx=1).simulate(X) == X).all()
