"""Each element type against NumPy, on the targets in turn. tests/e2e/test_element_types.py is the quick share."""

import pytest

from tests.support.typed_programs import FLOATS, INTEGERS, arithmetic, atomics, computed_on, copies, folds

NVIDIA, ASCEND = ("sm_80", "sm_90a", "sm_100a"), ("dav-2201", "dav-3510")


def in_turn(elements, start):
    """Each element type on one chip of each vendor."""
    chosen = [
        (chips[turn % len(chips)], element)
        for turn, element in enumerate(elements, start)
        for chips in (NVIDIA, ASCEND)
    ]
    return pytest.mark.parametrize(("target", "element"), [pair for pair in chosen if pair[1] in computed_on(pair[0])])


SCALARS = ("i1", "ui8", "i16", "ui32", "i64", *FLOATS)


@in_turn(SCALARS, 0)
def test_arithmetic_of_points(target, element):
    arithmetic(element, True, computed_on(target)).check(target)


@in_turn(SCALARS, 1)
def test_arithmetic_in_a_loop(target, element):
    arithmetic(element, False, computed_on(target)).check(target)


@in_turn([*INTEGERS, *FLOATS], 0)
def test_copies(target, element):
    fp8 = ["f8E4M3FN", "f8E5M2"]
    copies(element, computed_on(target) + fp8, scope="fragment" if "u" in element else "shared").check(target)


def check_folds(target, element, op):
    dests = ("f16", "f64") if element in FLOATS else (element, "i1" if "u" in element else "ui64")
    folds(element, [dest for dest in dests if dest in computed_on(target)], op, axis=len(element) % 2).check(target)


@in_turn([*INTEGERS, "f32", "f64"], 1)
def test_reductions(target, element):
    check_folds(target, element, "reduce")


@in_turn(["i1", "ui8", "i16", "ui32", "ui64", "f64"], 0)
def test_scans(target, element):
    check_folds(target, element, "scan")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "dav-2201"])
def test_atomic_adds(target):
    lacking = ("i1", "i64", "ui64") if target in ASCEND else ("i1",)
    atomics([element for element in computed_on(target) if element not in lacking]).check(target)
