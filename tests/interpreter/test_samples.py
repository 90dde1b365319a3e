"""The interpreter against answers that NumPy computes directly."""

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.samples import EXAMPLES, all_calls
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes, verify_after
from tilemlir.driver.pipeline_text import parse_pipeline


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    for case in KERNELS[name]():
        tilemlir.interpret(EXAMPLES / "kernels" / f"{name}.mlir", *case.args)
        assert case.error() <= case.tolerance, case.label


def window(array, starts, shape, pad=0):
    """`array[start : start + size, ...]`, with `pad` where that lies outside."""
    margin = max(map(abs, starts)) + max(shape)
    padded = np.pad(array, margin, constant_values=pad)
    return padded[tuple(slice(margin + at, margin + at + size) for at, size in zip(starts, shape, strict=True))]


# Each of these updates float64 copies of a program's arguments as the comment at the program's top says.


def matmul(a, b, c, *_):
    c[:] = a @ b


def refill_after_read(seed, x, y):
    y[:] = np.vstack([seed, x])
    y[:-1] *= 2


def symbolic_loop_bounds(a, w, y, begin, end):
    for t in range(begin, end):
        y[t] += np.maximum(a[t] @ w, 0) + t


def block_sparse_skip(a, b, keep, c, cut):
    c[:] = (a * np.kron(keep > cut, np.ones((64, 32)))[: a.shape[0], : a.shape[1]]) @ b


def clear_on_reused_bytes(x, y, z):
    y[:], z[:] = x.swapaxes(1, 2), x * np.eye(64)


def misaligned_start(x, y, shift):
    y[:] = [window(x, [start], y.shape[1:]) for start in (3, shift)]


def prime_width_fragment(x, y, total):
    y[:] = x**2 + 1
    total[:] = y.sum(1)


def int8_dequant_gemm(a, q, zero, scale, c):
    group = np.arange(q.shape[1]) // 64
    c[:] = a @ ((q.T - zero[group]) * scale[group])


def limited_copy(x, y, s, rows, cols):
    y[:rows, :cols], s[0] = 2 * x[:rows, :cols], x[:rows, :cols].sum()


def paged_gqa_decode(q, k, v, pages, extra, o, base, temp):
    for b, h in np.ndindex(q.shape[:2]):
        length, head = base + 13 * int(extra[b]), h // (q.shape[1] // k.shape[2])
        table = window(pages[b], [0], [-(-length // 32)]).astype(int)
        keys, values = (cache[table, :, head].reshape(-1, 64)[:length] for cache in (k, v))
        weights = np.exp(keys @ q[b, h] * temp)
        o[b, h] = weights @ values / weights.sum()


def rope_in_place(x, start, cos, sin):
    rows = start.astype(int)[:, None] + np.arange(x.shape[1])
    turned = (x[..., :32] + 1j * x[..., 32:]) * (cos + 1j * sin)[rows][:, :, None]
    x[:] = np.concatenate([turned.real, turned.imag], -1)


ANSWERS = {
    "a1": refill_after_read,
    "a3": symbolic_loop_bounds,
    "a4": lambda a, b, c, trips: matmul(a[:, : 32 * trips], b[: 32 * trips], c),
    "a5": block_sparse_skip,
    "b1": matmul,
    "b2": lambda x, y: np.copyto(y, 2 * x + 1),
    "c1": lambda w, x, y: np.copyto(y, w + (w * x).sum(0)),
    "c3": matmul,
    "c4": lambda a, b, c: matmul(np.maximum(a, 0), b, c),
    "d1": lambda x, y, z: np.copyto(z, x * y + x),
    "e1": clear_on_reused_bytes,
    "f1": lambda x, y, shift: np.copyto(y, window(x, [-shift] * 2, y.shape, pad=7)),
    "f3": matmul,
    "g1": lambda bias, a, b, c: np.copyto(c, a @ b + bias[np.arange(c.shape[1]) % 24]),
    "g3": misaligned_start,
    "g4": lambda x, y: np.copyto(y, window(x, [0, 0], y.shape) + 1),
    "i2": prime_width_fragment,
    "int8": int8_dequant_gemm,
    "j2": lambda a, b, total: np.copyto(total, (a @ b).sum(1)),
    "limited": limited_copy,
    "paged": paged_gqa_decode,
    "rope": rope_in_place,
}


def check(call, program):
    args = call.arguments()
    expected = [arg.astype(np.float64) if isinstance(arg, np.ndarray) else arg for arg in args]
    key = call.path.stem.partition("_")[0]
    ANSWERS[key](*expected)
    tilemlir.interpret(program, *args)
    for got, wanted in zip(args, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-3 if key == "paged" else 0)


@pytest.mark.parametrize("call", all_calls(), ids=str)
def test_program(call):
    check(call, call.path)


@pytest.mark.parametrize("call", list({call.path: call for call in all_calls()}.values()), ids=str)
def test_upstream_passes_keep_the_meaning(call):
    module = load_module(call.path)
    run_passes(make_context(), module, parse_pipeline("canonicalize,cse,dce"), after=verify_after)
    check(call, module)


def test_the_example_in_the_manual():
    page = (EXAMPLES.parent / "docs" / "language.md").read_text()
    program, script = (page.split(f"```{language}\n")[1].split("```")[0] for language in ("mlir", "python"))
    exec(script, names := {"text": program})
    assert names["total"].tolist() == [400] * 3
