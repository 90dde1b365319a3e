"""Names, calls and exits mean what they do in Python. Each function runs in CPython on lists, and as a kernel."""

import functools
import math
import random
from collections import namedtuple

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.language.support import refused

Ints = T.Tensor((8,), T.int32)
INPUTS = [[3, 0, -5, 7, 2, 2, -1, 4], [0, 0, 0, 0, 0, 0, 0, 0], [-2, 5, 1, -7, 0, 6, 3, -3]]
Pair = namedtuple("Pair", "low high")
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def branches_choose(X, Y, loop):
    for b in loop(8):
        if X[b] > 0:
            s = 1
        elif X[b] == 0:
            s, _unused = X[7 - b], "text"
        else:
            s = -1
        Y[b] = s


@case
def loops_carry(X, Y, loop):
    previous, first, (a, b) = 0, True, (0, 1)
    for i in loop(7):
        Y[i] = X[i] - previous + a + (100 if first else 0)
        previous, first, a, b = X[i], False, b, a + b
    Y[7] = previous + i


@case
def types_widen(X, Y, loop):
    total, a, b, c = 0, 0, 0, 0
    for i in loop(8):
        for j in loop(2):
            total += X[i] * 0.5 * j
        a, b, c = b, c, X[i]
    Y[0], Y[1] = int(total * 2), a


@case
def empty_and_backward_loops(X, Y, loop):
    n = 5
    for i in loop(X[0]):
        n = i
    for i in loop(3, 3):
        n = Y[100 + i]
    Y[0] = n
    for i in loop(7, X[1], -2):
        Y[i] += 1
    for i in loop(3, X[3], X[2] | 1):
        Y[1] += i
    for i in reversed(loop(1, X[3], 2)):
        Y[2] = Y[2] * 10 + i
    for i in reversed(range(X[0])):
        Y[3] = Y[3] * 10 + functools.reduce(max, map(int, [X[i], 1]))


@case
def none_is_a_value(X, Y, loop):
    best, seen = None, None
    for i in loop(8):
        if best is None or X[i] > best:
            best = X[i]
        if X[i] < 0:
            seen = i
    Y[0] = best
    Y[1] = -1 if seen is None else seen
    Y[2] = seen or 9
    if seen is not None and seen > 2:
        Y[3] = seen


@case
def searches(X, Y, loop):
    for i in loop(8):
        if X[i] > 4 and X[7 - i] != 0:
            found = X[i]
            break
    else:
        found = -1
    Y[0], Y[1] = found, i
    n = 0
    while True:
        n += 1
        if n > X[0]:
            doubled = 2 * n
            break
    Y[2] = doubled
    while (n := n - 1) > 1:
        if n == X[4]:
            break
    else:
        Y[3] = 5
    Y[4] = n


@case
def continues(X, Y, loop):
    kept = 0
    for i in loop(8):
        if X[i] > 0:
            if X[i] == 2:
                continue
            x = X[i]
        elif X[i] < -2:
            x = 50
        else:
            continue
        kept += x
        Y[i] = kept


@case
def python_loops_end_early(X, Y, loop):
    for at, weight in enumerate([5, 6, 7, 8]):
        if X[at] < 0:
            break
        Y[at] = weight
    Y[7] = weight


def sign(x):
    if x > 0:
        return 1
    if x < 0:
        return -1
    return 0


def find(X, wanted, loop):
    for i in loop(4):
        for j in loop(2):
            if X[2 * i + j] == wanted:
                return Pair(j, i)
    return None


def swap(t, i, j):
    x = t[i]
    t[i] = t[j]
    t[j] = x


def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)


class Scaler:
    def __init__(self, by):
        self.__by = by

    def __call__(self, x):
        return x * self.__by if x > 0 else x


class Doubler(Scaler):
    def __call__(self, x):
        try:
            if x == 7:
                return 0
            return super().__call__(x) if x else 1
        finally:
            self.calls = 1


@case
def helpers(X, Y, loop):
    for i in loop(4):
        Y[i] = sign(X[i]) * factorial(3) + functools.partial(Scaler(10), x=X[i + 4])()
    found = find(X, 2, loop)
    if found is not None:
        Y[4], Y[5] = found
    Y[6] = Doubler(2)(X[0]) + Doubler(3)(X[3])
    swap(Y, 0, 7)


@case
def closures(X, Y, loop):
    n = 0

    def following():
        nonlocal n
        n += 1
        return n

    for i in loop(8):
        if X[i]:
            Y[i] = following() * 10 + following() + sum(n for _ in range(2)) + (lambda: n)()


@case
def values_are_read_where_they_stand(X, Y, loop):
    for i in loop(8):
        Y[i] = X[i]
    old = [Y[j] for j in range(8)]
    table = {"first": Y[0]}
    for j in range(1):
        Y[j] = 99
    for j, value in enumerate(reversed(old)):
        Y[j] = value
    if (x := Y[1]) != 0:
        Y[1] = 0
        Y[2] = x + table["first"]


@case
def operators(X, Y, loop):
    for i in loop(8):
        x = X[i]
        quotient, rest = divmod(x, -3)
        Y[i] = (
            (x or 9)
            + 10 * (x and 3)
            + 100 * (x in (2, 7))
            + 200 * (x not in range(-5, 5, 2))
            + 1000 * (-2 <= x < X[0] != 0)
            + quotient * rest
            + min(x, 1, key=abs)
            + max([x, i, 2])
            + any(X[k] > x for k in range(8))
            + all(x != 0 and 6 // x for _ in range(2))
            + math.floor(x * 0.5)
            + round(x * 0.5)
            + bool(x)
        )


@case
def none_compares(X, Y, loop):
    a = X[0] if X[0] > 0 else None
    Y[0], Y[1], Y[2], Y[3] = a == None, a != None, None in (a,), a == 3  # noqa: E711


@case
def an_index_keeps_its_width_beside_an_int32(X, Y, loop):
    n = 0
    for _ in loop(4):
        n += 2**31
    Y[0], Y[1], Y[2] = min(n, X[0]), max(n, X[0]) >> 32, (n if X[0] > 0 else X[1]) >> 32


@case
def a_generator_stops_with_its_loop(X, Y, loop):
    def counting():
        for j in range(8):
            Y[7] += 1
            yield j

    for j in counting():
        if X[j] < 0:
            break


@case
def each_loop_has_its_own_types(X, Y, loop):
    first = True
    for _ in loop(2):
        for at, scale in enumerate((1, 0.5)):
            if not first or at == 1:
                total = 0
                for j in loop(2):
                    total += (X[j] + 2**24 * (1 - at)) * scale
                Y[at] = int(total)
        first = False


@case
def a_first_trip_is_not_every_trip(X, Y, loop):
    count, last = 0, -1
    for i in loop(8):
        if i > 0:
            Y[i] = 100 // count + X[last]
        count, last = count + 1, i


@pytest.mark.parametrize("loop", [T.serial, T.unroll])
@pytest.mark.parametrize("function", CASES)
def test_a_function_means_what_it_does_in_python(function, loop):
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(1):
            function(X, Y, loop)

    for x in INPUTS:
        expected, y = [0] * 8, np.zeros(8, np.int32)
        function(x, expected, range)
        tilemlir.interpret(main, np.array(x, np.int32), y)
        assert y.tolist() == expected


def run(body):
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(1):
            T.macro(body)(X, Y)

    y = np.zeros(8, np.int32)
    tilemlir.interpret(main, np.array(INPUTS[0], np.int32), y)
    return y.tolist()


def test_names_merge_before_the_launch_too():
    @T.prim_func
    def main(n: T.int32, Y: Ints):
        if n > 2:  # noqa: SIM108
            m = n + 1
        else:
            m = n - 1
        with T.Kernel(m) as b:
            Y[b] = m

    for n, expected in [(5, [6] * 6 + [0] * 2), (2, [1] + [0] * 7)]:
        tilemlir.interpret(main, n, y := np.zeros(8, np.int32))
        assert y.tolist() == expected


def test_variables_keep_their_type_in_containers_too():
    @T.macro
    def bump(v: T.Ref):
        v += 1
        return v

    def body(X, Y):
        counts, v = [T.alloc_var("int8", 127) for _ in range(2)], T.alloc_var("int32", 1)
        for i in range(4):
            counts[0] += X[i] > 0
            counts[1] = counts[1] - 1.5
        saved = (v, v + 1)
        Y[0], Y[1], Y[2] = *counts, bump(v) * 10 + bump(v)
        Y[3], Y[4] = saved

    assert run(body)[:5] == [-127, 119, 23, 1, 2]


def test_a_variable_can_be_returned_but_not_aliased():
    def make():
        v = T.alloc_var("uint8", 255)
        return v

    def body(X, Y):
        c, listed = make(), [T.alloc_var("int32", 1) for _ in range(2)]
        copied, (_, second) = list(listed), listed
        c += 1
        listed[0], second = 5, 7
        x = X[0]
        Y[0], Y[1], Y[2], Y[3] = c, copied[0], listed[1], second
        T.atomic_add(Y[4:6], x)

    assert run(body)[:6] == [0, 1, 1, 7, 3, 3]


def test_a_name_is_no_reference():
    @T.macro
    def bump(v: T.Ref):
        v += 1

    def body(X, Y):
        x = Y[0]
        bump(x)  # here

    with refused("'v' is a T.Ref, but it is given a name that holds only a value"):
        run(body)


def test_an_index_outside_a_local_array_is_reported():
    def body(X, Y):
        table = T.alloc_local((2, 2), "int32")
        T.fill(table, 1)
        table[0, X[0]] = 9
        Y[0] = table[1, 1]

    with pytest.raises(tilemlir.SimulationError, match="the index 3 is outside table, whose size there is 2"):
        run(body)


def test_a_loop_may_leave_an_iterator_anywhere():
    def body(X, Y):
        rest = iter(range(8))
        for j in rest:
            if X[j] < 0:
                break
        Y[0] = next(rest)  # here

    with refused("the running kernel decides how much of this iterator"):
        run(body)


def test_a_refusal_cannot_be_caught():
    def body(X, Y):
        try:
            Y[0] = math.sqrt(X[0])  # here
        except Exception:
            Y[0] = -1

    with refused("Python needs this value as a number now"):
        run(body)


def test_a_break_ends_its_loop():
    @T.macro
    def stop_at(x):
        if x < 0:
            T.loop_break()

    def body(X, Y):
        for i in range(2**40):
            stop_at(X[i])
            Y[i] = 1

    assert run(body) == [1, 1, 0, 0, 0, 0, 0, 0]


def test_points_may_reuse_a_name_that_each_assigns_before_reading():
    def body(X, Y):
        x = 5
        for i in T.Parallel(8):
            for _ in range(2):
                if X[i] > 0:
                    x = 1
                else:
                    break
                Y[i] += x

    assert run(body) == [2 * (x > 0) for x in INPUTS[0]]


def test_a_vectorized_loop_may_accumulate():
    def body(X, Y):
        total = 0
        for i in T.vectorized(8):
            total += X[i]
        Y[0] = total

    assert run(body)[0] == sum(INPUTS[0])


def test_a_tile_cannot_be_chosen():
    def body(X, Y):
        a, b = T.alloc_shared(8, T.int32), T.alloc_shared(8, T.int32)
        for _ in range(4):
            T.copy(X, a)
            a, b = b, a  # here

    with refused("'a' is chosen by a loop of the running kernel, so it cannot be another tile"):
        run(body)


def test_a_tensor_cannot_be_chosen():
    def body(X, Y):
        if X[0] > 0:
            Y = X  # here
        Y[0] = 1

    with refused("'Y' is chosen by a branch of the running kernel, so it cannot be another tensor"):
        run(body)


@pytest.mark.parametrize("loop", [T.Parallel, T.serial])
def test_a_number_takes_a_tensors_name_for_one_trip(loop):
    def body(X, Y):
        for k in range(2):
            for i in loop(4):
                if X[k * 4 + i] > 0:
                    X = X[k * 4 + i] * 2
                    Y[k * 4 + i] = X

    assert list(run(body)) == [2 * max(x, 0) for x in INPUTS[0]]


def test_a_name_that_a_number_has_taken_is_no_tensor_afterwards():
    def body(X, Y):
        for i in T.Parallel(8):
            X = X[i]
        Y[0] = X[0]  # here

    with refused("'X' is assigned inside a T.Parallel"):
        run(body)


def test_a_name_must_have_a_value():
    def body(X, Y):
        for i in range(X[0]):
            last = X[i]
        Y[0] = last  # here

    with refused("'last' may have no value here"):
        run(body)


def test_none_is_no_number():
    def body(X, Y):
        s = 2 if X[0] else None
        Y[0] = s + 1  # here

    with refused("'s' may be None here"):
        run(body)


class Holder:
    count = 0


def count_in_a_loop(X, Y, change, thing):
    for _ in T.serial(3):
        change(thing)


def assign_item(thing):
    thing[0] = 1


def assign_field(thing):
    thing.count += 1


def add_in_place(thing):
    thing += [1]


@pytest.mark.parametrize(
    ("change", "thing"),
    [
        (lambda thing: thing.append(5), []),
        (lambda thing: thing[0]["inner"].add(5), ({"inner": set()},)),
        (assign_item, [0]),
        (assign_item, {}),
        (assign_item, np.zeros(1)),
        (assign_field, Holder()),
        (assign_field, Holder),
        (add_in_place, []),
        (next, iter([1, 2, 3])),
        (lambda thing: next(thing[0]), [iter([1, 2, 3])]),
    ],
)
def test_python_objects_cannot_change_under_the_kernels_control(change, thing):
    with pytest.raises(tilemlir.CompileError, match=r"test_names.py:\d+:.*'thing' is a Python object from outside"):
        run(lambda X, Y: count_in_a_loop(X, Y, change, thing))


def test_a_loop_cannot_draw_pythons_random_numbers():
    def body(X, Y):
        for i in range(8):
            Y[i] = random.randrange(9)  # here

    with refused("a random number generator is a Python object from outside this loop"):
        run(body)


def test_a_value_cannot_be_a_key():
    with refused("Python needs to hash this value now"):
        run(lambda X, Y: {1: 2}.get(X[0]))  # here


def test_the_kernel_cannot_raise():
    def body(X, Y):
        if X[0] < 0:
            raise ValueError  # here

    with refused("the running kernel cannot raise an exception"):
        run(body)


def test_an_exception_cannot_be_caught_across_a_branch():
    def body(X, Y):
        try:
            if X[0] > 0:  # here
                int("one")
        except ValueError:
            Y[0] = 1

    with refused("an exception cannot be caught outside the branch"):
        run(body)


def test_a_parallel_loop_cannot_be_left():
    def body(X, Y):
        for i in T.Parallel(8):
            if X[i]:
                break  # here

    with refused("the points of T.Parallel have no order, so there is no 'break'"):
        run(body)


def test_a_parallel_loop_cannot_be_wrapped():
    def body(X, Y):
        for at, i in enumerate(T.Parallel(8)):  # here
            Y[i] = at

    with refused("this loop can only be the whole of a 'for' statement"):
        run(body)
