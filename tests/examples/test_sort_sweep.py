"""Sorts over every element type and random shapes, axes, scopes and thread counts, against NumPy."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.examples.test_fold_sweep import any_shape
from tests.support.folds import DTYPES, awkward, check, sort
from tests.support.targets import PROGRAM_TARGETS


def any_sort(random, element):
    while np.prod(shape := any_shape(random)) > (200 if "64" in element else 1100):
        pass
    axis, scopes = random.randrange(len(shape)), tuple(random.choices(["shared", "fragment"], k=2))
    keep = random.choice([None, None, random.randint(1, shape[axis])])
    values, indices = awkward(element, shape, random.randrange(100)), random.choice(["i32", "i32", "i64", None])
    made = sort(values, axis, scopes, descending=random.random() < 0.5, keep=keep, indices=indices)
    return replace(made, in_place=keep is None and random.random() < 0.3)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("target", PROGRAM_TARGETS)
def test_every_element_type(target, first):
    random = Random(f"{target}-{first}")
    elements = [element for element in DTYPES if not (element.startswith("f8") and target == "sm_80")]
    check([any_sort(random, element) for element in elements[first::3]], target, random.choice([None, 32, 64, 512]))


@pytest.mark.parametrize("shape", [(4096,), (70, 130)])
@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_large_tiles(target, shape):
    check([sort(awkward("f32", shape), len(shape) - 1)], target)


def test_ascend_merges_any_number_of_runs_with_and_without_nan():
    sorts = []
    for length, keep in (1, None), (129, 1), (530, 5), (700, 200):
        values = awkward("f32", (2, length))
        values[np.isnan(values) | (values == np.inf)] = -0.0
        sorts.append(sort(values, 1, descending=length < 500, keep=keep))
    check(
        [*sorts, sort(awkward("f32", (2, 300)), 1, keep=290), sort(awkward("i8", (8200,)), 0, indices=None)], "dav-3510"
    )


@pytest.mark.parametrize("target", PROGRAM_TARGETS)
def test_the_largest_scores_of_a_gemm_in_a_pipelined_loop(target):
    @T.prim_func
    def main(
        A: T.Tensor((256, 32), T.float16),
        B: T.Tensor((32, 32), T.float16),
        Best: T.Tensor((256, 8), T.float32),
        At: T.Tensor((256, 8), T.int32),
    ):
        with T.Kernel(1):
            a, b = T.alloc_shared((128, 32), T.float16), T.alloc_shared((32, 32), T.float16)
            scores = T.alloc_fragment((128, 32), T.float32)
            best, at = T.alloc_fragment((128, 8), T.float32), T.alloc_shared((128, 8), T.int32)
            T.copy(B, b)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[k * 128, 0], a)
                T.gemm(a, b, scores, clear_accum=True)
                T.topk(scores, best, at)
                T.copy(best, Best[k * 128, 0])
                T.copy(at, At[k * 128, 0])

    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 32)).astype(np.float16) for rows in (256, 32))
    best, at = np.zeros((256, 8), np.float32), np.zeros((256, 8), np.int32)
    tilemlir.compile(main, target=target).simulate(a, b, best, at)
    scores = a.astype(np.float32) @ b.astype(np.float32)
    np.testing.assert_array_equal(at, np.argsort(-scores, 1, kind="stable")[:, :8])
    np.testing.assert_array_equal(best, np.take_along_axis(scores, at, 1))
