"""The kernels that are set beside Huawei's measurements compute those operators."""

import numpy as np
import pytest

from benchmarks.huawei.estimates import jitted, problem_of
from benchmarks.huawei.kernels import SCALE
from benchmarks.huawei.measured import Shape


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def from_nz(w, n):
    return np.moveaxis(w, -4, -2).reshape(*w.shape[:-4], w.shape[-3] * 16, -1)[..., :n]


def matmul(shape, a, w, bias, by_column, by_row, _):
    c = a @ (from_nz(w, len(bias)) if "i8" in shape.form else w.T) + bias * ("bias" in shape.form)
    return [c * (by_column if "i8" in shape.form else 1) * (by_row[:, None] if shape.form == "i8" else 1)]


def grouped_matmul(shape, a, w, _starts, by_column, by_row, _):
    experts = np.repeat(range(len(w)), shape.groups)
    c = np.einsum("mk,mkn->mn", a, (from_nz(w, shape.sizes[1]) if shape.form else w)[experts])
    return [c * by_column[experts] * by_row[:, None] if shape.form else c]


def rmsnorm(_shape, x, w, *_):
    scale = (np.mean(x**2, 1) + 1e-6) ** -0.5
    return [x * scale[:, None] * w, scale]


def quantise(_shape, x, *_):
    scale = np.abs(x).max(1) / 127
    return [x / scale[:, None], scale]


def gating(shape, x, bias, y, *_):
    weights = 1 / (1 + np.exp(-x)) if shape.form else softmax(x)
    score = weights + bias * bool(shape.form)
    if shape.form:
        sums = np.sort(score.reshape(len(x), 8, -1))[..., -2:].sum(-1)
        score = np.where((np.argsort(-sums, stable=True).argsort() < 4).repeat(x.shape[1] // 8, 1), score, -np.inf)
    index = np.argsort(-score, stable=True)[:, : y.shape[1]]
    chosen = np.take_along_axis(weights, index, 1)
    return [chosen / chosen.sum(1, keepdims=True), index, weights]


def prefill(_shape, q, q_rope, k, k_rope, v, _):
    s = (np.einsum("bihd,bjhd->bhij", q, k) + np.einsum("bihd,bjhd->bhij", q_rope, k_rope)) * SCALE * np.log(2)
    return [np.einsum("bhij,bjhd->bihd", softmax(np.where(np.tri(q.shape[1]), s, -np.inf)), v)]


def decode(shape, q, q_rope, cache, rope, *_):
    kv, rope = (each.reshape(len(q), -1, each.shape[-1])[:, : shape.sizes[1]] for each in (cache, rope))
    return [softmax((q @ kv.swapaxes(1, 2) + q_rope @ rope.swapaxes(1, 2)) * SCALE * np.log(2)) @ kv]


CASES = [
    (matmul, "matmul", (40, 70, 100), "bias"),
    (matmul, "quantised matmul", (8, 70, 96), "i8"),
    (matmul, "quantised matmul", (40, 70, 96), "i8 bias"),
    (grouped_matmul, "grouped matmul", (23, 70, 96), "i8", (18, 5)),
    (rmsnorm, "RMSNorm", (11, 128)),
    (quantise, "dynamic quantisation", (11, 256)),
    (lambda _, x, y: [softmax(x)], "softmax", (1, 9000)),
    (gating, "top-k gating", (2, 128)),
    (gating, "top-k gating", (2, 256), "grouped"),
    (prefill, "prefill attention", (1, 70)),
    (decode, "decode attention", (1, 200)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, case[1:4])))
def test_operator(case):
    answer, shape, rng = case[0], Shape(case[1], "910B1", *case[2:]), np.random.default_rng(0)
    problem = problem_of(shape)
    kernel = jitted(problem.kernel)(**problem.fixed, **problem.configs[-1])
    args = [
        (rng.standard_normal(given) * (9 if p.dtype.kind == "i" else 1)).astype(p.dtype)
        if isinstance(given, tuple)
        else given
        for given, p in zip(problem.args, kernel._plan.signature.parameters, strict=True)
    ]
    expected = answer(shape, *(each.astype(np.float64) for each in args))
    kernel.simulate(*args, cores=2)
    for got, wanted in zip(args[-len(expected) :], expected, strict=True):
        allowed = 0.01 * np.abs(wanted).max() * (got.dtype != np.int32)
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=0, atol=allowed)
