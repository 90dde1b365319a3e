"""Branches, loops, variables and macros, through the interpreter."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import integers, refused

Ints = T.Tensor((16,), T.int32)
X = integers(np.int32, 16)


def run(program):
    out = np.zeros(16, np.int32)
    tilemlir.interpret(program, X, out)
    return out.tolist()


def branches(X, Out, variable, count):
    for i in range(16):
        if -2 < X[i] <= 1 and not i % 3 == 0:  # noqa: SIM201
            Out[i] = 1
        elif X[i] == 3 or i > 12:
            Out[i] = max(X[i], i - 14) if i % 2 else min(X[i], 0, i)
        else:
            Out[i] -= 5


def carried_variables(X, Out, variable, count):
    a = variable(0)
    b = variable(1)
    for i in range(14, 1, -3):
        a, b = b, a + b
        before = a
        if X[i] > 0:
            a += X[i]
        Out[i] = a * 100 + before
    Out[0] = b


def leaving_loops(X, Out, variable, count):
    for i in count(16):
        if X[i] == 0:
            continue
        for j in count(16):
            if j >= i:
                if X[j] < 0:
                    break
                Out[i] += 100
            Out[i] += 1
        if i > 11 and X[i] > 0:
            break
        Out[i] *= 2


def collatz(X, Out, variable, count):
    for i in count(16):
        n = variable(i + 20)
        while n != 1:
            Out[i] += 1
            if Out[i] == 100:
                break
            if n % 2:
                n = 3 * n + 1
                continue
            n //= 2


def python_loops(X, Out, variable, count):
    size = 8
    while size > 1:
        size //= 2
        for at, (scale, shift) in enumerate([(2, 1), (3, 0), (0, 0), (5, 5)]):
            if scale == 0:
                break
            Out[at + size] += sum([X[k] * scale for k in range(size)]) + shift


@pytest.mark.parametrize("count", [T.serial, T.unroll])
@pytest.mark.parametrize("function", [branches, carried_variables, leaving_loops, collatz, python_loops])
def test_a_function_means_what_it_does_in_python(function, count):
    expected = [0] * 16
    function(X.tolist(), expected, int, range)

    @T.prim_func
    def main(X: Ints, Out: Ints):
        with T.Kernel(1):
            T.macro(function)(X, Out, lambda start: T.alloc_var(T.int32, start), count)

    assert run(main) == expected


def test_only_the_chosen_side_is_evaluated():
    @T.prim_func
    def main(X: Ints, Out: Ints):
        with T.Kernel(1):
            x = T.alloc_shared(16, T.int32)
            T.copy(X, x)
            for i in T.Parallel(16):
                Out[i] = T.if_then_else(i > 0 and x[i - 1] != 0, 60 // x[i - 1], 7)

    assert run(main) == [60 // int(X[i - 1]) if i and X[i - 1] else 7 for i in range(16)]


def test_a_macro_takes_values_unless_it_asks_for_references():
    @T.macro
    def bump(value, reference: T.Ref, by=10):
        value += by
        reference += value
        return value, reference

    @T.prim_func
    def main(X: Ints, Out: Ints):
        with T.Kernel(1):
            a = T.alloc_var(T.int32, init=1)
            b = T.alloc_var("int32", 2)
            Out[0], Out[1] = bump(a, b)
            bump(b, Out[2], by=100)
            Out[3], Out[4] = a, b

    assert run(main)[:5] == [11, 13, 113, 1, 13]


def test_local_arrays_and_variables_in_parallel():
    @T.prim_func
    def main(X: Ints, Out: Ints):
        with T.Kernel(1):
            table = T.alloc_local(4, T.int32)
            total = T.alloc_var(T.int32)
            for k in T.serial(4):
                table[k] = k * k
            for i in T.Parallel(16):
                total = 0
                for k in T.serial(i):
                    total += X[k]
                Out[i] = total + table[i % 4]

    assert run(main) == [X[:i].sum() + (i % 4) ** 2 for i in range(16)]


@pytest.mark.parametrize(("domain", "group"), [([7], 8), ([3, 5], 2), ([2, 2, 4], 2)])
def test_persistent_visits_each_point_once_in_groups(domain, group):
    @T.prim_func
    def main(Turn: T.Tensor(domain, T.int32)):
        with T.Kernel(3) as worker:
            trip = T.alloc_var(T.int32)
            for point in T.Persistent(domain, 3, worker, group_size=group):
                trip += 1
                T.atomic_add(Turn[point], trip * 10 + worker)

    turn = np.zeros(domain, np.int32)
    tilemlir.interpret(main, turn)
    assert len(set(turn.flat)) == turn.size and turn.min() == 10
    assert turn.reshape(-1, domain[-1])[:2, :2].tolist() == ([[10, 11]] if len(domain) == 1 else [[10, 11], [12, 20]])


def test_a_parallel_of_unknown_extent_and_nested_ones():
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n,), T.int32), B: T.Tensor((4, 4), T.int32), count: T.int32):
        with T.Kernel(1):
            for i in T.Parallel(count):
                A[i] += i
            for i in T.Parallel(4):
                row = i * 10
                for j in T.Parallel(4):
                    B[i, j] = row + j

    a, b = np.ones(600, np.int32), np.zeros((4, 4), np.int32)
    tilemlir.interpret(main, a, b, 300)
    assert a.tolist() == [i + 1 if i < 300 else 1 for i in range(600)]
    assert (b == np.add.outer([0, 10, 20, 30], range(4))).all() and "in (4, 4)" in repr(main)


def test_points_share_no_variable():
    with refused("'total' is assigned inside a T.Parallel"):

        @T.prim_func
        def main(X: Ints, Out: Ints):
            with T.Kernel(1):
                total = T.alloc_var(T.int32)
                for i in T.Parallel(16):
                    total += X[i]  # here
                Out[0] = total


def test_no_return_from_a_branch():
    with refused("'return' cannot stand in a branch"):

        @T.prim_func
        def main(X: Ints, Out: Ints):
            with T.Kernel(1):
                if X[0] > 0:
                    return  # here
                Out[0] = 1
