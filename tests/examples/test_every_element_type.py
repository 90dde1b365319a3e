"""Each element type on each target, against NumPy. tests/e2e/test_element_types.py is the quick share."""

import pytest

from tests.support.typed_programs import FLOATS, INTEGERS, arithmetic, atomics, copies, folds

TARGETS = ("interpreter", "sm_80", "sm_90a", "sm_100a", "dav-2201", "dav-3510")


def computed_on(target):
    return [element for element in (*INTEGERS, *FLOATS) if element != "f64" or not target.startswith("dav")]


every_type = pytest.mark.parametrize(
    ("target", "element"), [(target, element) for target in TARGETS for element in computed_on(target)]
)


@every_type
@pytest.mark.parametrize("in_points", [True, False], ids=["points", "loop"])
def test_arithmetic(target, element, in_points):
    arithmetic(element, in_points, computed_on(target)).check(target)


@every_type
def test_copies(target, element):
    scope = "fragment" if len(element) % 2 else "shared"
    narrowest = ["f8E4M3FN", "f8E5M2"] * (target not in ("sm_80", "dav-2201"))
    copies(element, computed_on(target) + narrowest, scope=scope).check(target)


@every_type
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["reduce", "scan"])
def test_folds(target, element, op, axis):
    dests = ("f16", "f32", "f64") if element in FLOATS else (element, "i1", "i32", "ui64")
    folds(element, [dest for dest in dests if dest in computed_on(target)], op, axis=axis).check(target)


@pytest.mark.parametrize("target", TARGETS)
def test_atomic_adds(target):
    wide = ("i64", "ui64") if target.startswith("dav") else ()
    atomics([element for element in computed_on(target) if element not in ("i1", *wide)]).check(target)
