"""Scans and reductions by a combiner over random types, shapes, axes, scopes and thread counts, against NumPy."""

import math
from random import Random

import pytest

from tests.support.folds import DTYPES, argmax, by_op, check, numbers, scan, welford
from tests.support.targets import PROGRAM_TARGETS

SIZES = (1, 1, 2, 3, 5, 8, 16, 17, 31, 33, 64, 96, 100, 128, 257, 1000, 1024, 3000)


def any_shape(random):
    while True:
        shape = tuple(random.choices(SIZES, k=random.choice([1, 2, 2, 2, 3, 4])))
        if math.prod(shape[:-1]) * max(shape[-1], 16) <= 4096:
            return shape


def any_fold(random, element, elements):
    shape, is_float = any_shape(random), "f" in element
    axis, scopes = random.randrange(len(shape)), tuple(random.choices(["shared", "fragment"], k=2))
    values = numbers(element, shape, random.randrange(100))
    if random.random() < 0.6:
        alike = [other for other in elements if ("f" in other) == is_float]
        into = random.choice([element, random.choice(alike)])
        kind, reverse = random.choice(["add", "add", "max", "min"]), random.random() < 0.5
        return scan(kind, values, axis, scopes, reverse=reverse, into=into, in_place=into == element and reverse)
    if element == "f32":
        return welford(values, axis, scopes)
    if is_float or (element != "i1" and random.random() < 0.5):
        return argmax(values, axis, scopes)
    return by_op(random.choice(["xori", "andi"]), values, axis, scopes)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("target", PROGRAM_TARGETS)
def test_every_element_type(target, first):
    random = Random(f"{target}-{first}")
    elements = [element for element in DTYPES if element != "f64" or target.startswith("sm")]
    elements = [element for element in elements if not element.startswith("f8")]
    folds = [any_fold(random, element, elements) for element in elements[first::3]]
    check(folds, target, random.choice([None, 32, 64, 512]))
