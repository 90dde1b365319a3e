"""Huge and tiny elements, infinities and NaN. Each element of a result is held to its own magnitude."""

from functools import partial

import numpy as np
import pytest

import tilemlir
from tests.linalg.attention import _each, attention
from tests.linalg.test_attention import gemms
from tests.linalg.test_doubles import NOISE, mean, variance, written
from tests.linalg.writing import Function
from tilemlir.driver.loading import load_module
from tilemlir.from_linalg.costs import CostModel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SIZES = np.random.default_rng(0).uniform(0.5, 1, (150, 150))


def check(f, target="sm_90a", tolerance=1e-5):
    module, (wanted,) = load_module(f.text, target), f.results
    got = np.full_like(wanted.data, 77)
    tilemlir.interpret(module, *f.passed, got)
    np.testing.assert_allclose(got.astype(float), wanted.wide, tolerance)
    return module


def scaled(f, x, factor, op="arith.mulf"):
    bits = hex(np.float32(factor).view(np.uint32))
    constant = f.scalar(f"arith.constant {bits} : f32")
    data = x.wide * np.float32(factor) if op == "arith.mulf" else x.wide / np.float32(factor)
    axes = "hij"[-data.ndim :]
    return _each(f, f"{axes}->{axes}", [x], f"%y = {op} %x0, {constant} : f32", data)


def scaled_product(f, element, a, b, first, second, op="arith.mulf"):
    a, b = (f.convert(f.argument(each.shape, element, each), "f32") for each in (a, b))
    return f.matmul(scaled(f, a, first, op), scaled(f, b, second, op))


# The type, the magnitude of each operand and its scale, and the gemms that NVIDIA's chips then run.
PRODUCTS = {
    "sum_overflows_unscaled": ("bf16", 1e19, 1e19, 0.3, 0.3, ["bf16"] * 2),
    "too_small_to_scale": ("bf16", 3e-39, 1e38, 0.3, -0.3, ["bf16"] * 2),
    "tiny_scales": ("bf16", 1e30, 1e30, 1e-20, 1e-20, ["f32"]),
    "products_vanish_unscaled": ("bf16", 1e-30, 1e-30, 1e20, 1e20, ["f32"]),
    "operand_overflows_scaled": ("bf16", 3e38, 1e-9, 3, 0.1, ["f32"]),
    "no_scale_is_left": ("bf16", 1e18, 1e18, 1, -1, ["bf16"]),
    "f16_has_room": ("f16", 6e4, 6e4, 1e-9, 5, ["f16"]),
    "first_scale_overflows_the_sum": ("f16", 1e3, 1e3, 1e34, 1e-34, ["f32"]),
    "infinite_scale": ("f16", 1, 1, np.inf, 1, ["f32"]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_scale_leaves_a_gemms_operands_only_where_that_changes_nothing(name):
    (element, left, right, *scales, expected), f = PRODUCTS[name], Function()
    a, b = SIZES[:6, :40] * left, SIZES[:40, :8] * right
    a[1, 3], a[2, 4], b[5, 1], b[6, 2] = 0, np.inf, -np.inf, np.nan
    f.give(scaled_product(f, element, a, b, *scales))
    assert gemms(check(f, tolerance=1e-4)) == expected


def test_a_divisor_is_not_inverted():
    f = Function()
    f.give(scaled_product(f, "f16", SIZES[:6, :40] * 1e-4, SIZES[:40, :8] * 1e-2, 1e-40, 1, "arith.divf"))
    check(f)


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_attention_with_scores_that_overflow_unscaled(target):
    f = Function()
    scores = scaled_product(f, "bf16", SIZES[:20, :32] * 1e19, SIZES[:32] * 1e19, 0.3, 0.3)
    f.give(f.matmul(f.softmax(scores, 1), f.argument((150, 8))))
    assert np.isfinite(f.results[0].data).all()
    check(f, target)


@pytest.fixture
def with_fallback(monkeypatch):
    """Otherwise only a large kernel gains enough."""
    monkeypatch.setattr(CostModel, "gains", lambda *_: True)


def launches(module):
    return [(gemms(op), op.is_fallback) for op in module.walk() if op.name == "tile.launch"]


@pytest.mark.parametrize("huge", [None, 0, 1, 2])
def test_a_fallback_repairs_attention_if_any_operand_has_a_huge_element(with_fallback, huge):
    f, data = Function(dynamic=huge == 1), [SIZES[:70, :40].copy(), SIZES[:40].copy(), SIZES[:, :8].copy()]
    if huge == 2:
        data[2][100:, -1] = 3e38
    elif huge is not None:
        data[huge][-1, -1], data[1 - huge][-1, -1] = 3e38, 4
    weights = f.softmax(scaled_product(f, "bf16", *data[:2], 0.3, 0.3), 1)
    f.give(f.convert(f.matmul(weights, f.convert(f.argument((150, 8), "bf16", data[2]), "f32")), "bf16"))
    assert np.isfinite(f.results[0].wide).all()
    assert launches(check(f, tolerance=1e-2)) == [([], False), (["bf16"] * 2, False), (["bf16"] * 3, True)]


def test_a_fallback_scans_every_head_that_queries_share(with_fallback):
    f, keys = Function(), SIZES[:120, :40].reshape(3, 40, 40).copy()
    keys[2, 7, 9] = 3e38
    shared = f.broadcast(f.argument(keys.shape, "bf16", keys), (3, 2, 40, 40), 1)
    k, q = f.reshape(shared, (6, 40, 40), [[0, 1], [2], [3]]), f.argument((6, 40, 40), "bf16", np.full((6, 40, 40), 4))
    f.give(f.product("hid,hjd->hij", *(scaled(f, f.convert(x, "f32"), 0.3) for x in (q, k))))
    assert launches(check(f))[-1] == (["bf16"] * 2, True)


def test_a_gemm_that_adds_to_its_output_is_not_run_twice(with_fallback):
    f = Function(memrefs=True)
    a, b = (scaled(f, f.convert(f.argument((40, 40), "bf16", SIZES[:40, :40] * 1e19), "f32"), 0.3) for _ in "ab")
    f.matmul(a, b, into=f.argument((40, 40)))
    module = load_module(f.text, "sm_90a")
    assert launches(module) == [(["bf16"] * 2, False)]
    f.check(partial(tilemlir.interpret, module))


def test_only_a_large_kernel_gets_a_fallback():
    text = attention(style="wide", element="bf16", queries=7, keys=7, depth=128).text
    assert [len(launches(load_module(text.replace("x7", size), "sm_90a"))) for size in ("x128", "x8192")] == [1, 3]


def attended(scores, values, element):
    f = Function()
    weights = f.softmax(f.argument(scores.shape, data=scores), 1)
    f.give(f.convert(f.matmul(weights, f.convert(f.argument(values.shape, element, values), "f32")), element))
    return f


@pytest.mark.parametrize(("element", "size"), [("bf16", 3e38), ("f32", 3e38), ("f32", 1e-35)])
def test_a_stream_stays_within_the_range_of_its_values(element, size):
    module = check(attended(SIZES[:20], SIZES[:, :8] * size, element), tolerance=1e-2 if element == "bf16" else 1e-5)
    assert gemms(module) == [element] and sum(op.name == "tile.launch" for op in module.walk()) == 1


def test_weights_too_small_for_f16_still_count():
    scores, values = np.full((20, 150), -18.0), np.full((150, 8), 6e4)
    scores[:, 0], values[0] = 0, 1
    assert gemms(check(attended(scores, values, "f16"), tolerance=2e-3)) == ["f16"]


def test_a_stream_finds_an_infinite_maximum():
    f, x = Function(), SIZES[:20].copy()
    x[1, 7], x[2, 149], x[3] = np.inf, np.nan, -np.inf
    x = f.argument(x.shape, data=x)
    largest = f.generic("ij->i", None, x, fold="arith.maximumf")
    terms = f.map("math.exp", f.generic("ij,i->ij", "arith.subf", x, largest))
    body = """%top = arith.constant 0x7F800000 : f32
        %zero = arith.constant 0.0 : f32
        %endless = arith.cmpf oeq, %x1, %top : f32
        %y = arith.select %endless, %zero, %x0 : f32"""
    cleared = _each(f, "ij,i->ij", [terms, largest], body, np.where(largest.data[:, None] == np.inf, 0, terms.wide))
    f.give(f.matmul(cleared, f.argument((150, 8), data=SIZES[:, :8])))
    check(f)


def test_a_product_is_rounded_before_its_maximum_is_subtracted():
    f = Function()
    f.give(f.softmax(scaled(f, f.argument((4, 150), data=SIZES[:4] * 1e12), 0.3), 1))
    subtractions = [op for op in check(f).walk() if op.name == "arith.subf"]
    assert {op.lhs.owner.function for op in subtractions} == {"mul_rn"}


def test_a_sum_of_one_term_starts_from_zero():
    f = Function()
    total = f.generic("ij->i", None, f.argument((2, 1), data=[[-0.0], [2]]), fold="arith.addf")
    f.give(f.map("arith.divf", f.full((2,), "f32", 1), total))
    check(f)


def norm(f, x):
    return f.map("math.sqrt", f.generic("ij,ij->i", "arith.mulf", x, x, fold="arith.addf"))


@pytest.mark.parametrize("program", [mean, variance, norm])
def test_a_sum_in_f64_may_be_one_that_f32_cannot_hold(program):
    check(written(program, NOISE * [[1e-30], [1], [3e18], [0]] + [[0], [0], [0], [1e37]]), "dav-2201")
