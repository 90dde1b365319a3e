"""Every layout that the compiler can choose gives each element of its tile a place of its own."""

import itertools
import math
import random

import numpy as np
import pytest
from xdsl.dialects.builtin import f16, f32, i8, i32

from tilemlir.analysis.points import blocked_layout
from tilemlir.dialects.tile import BufType
from tilemlir.dialects.tile.layout import Layout, Mode
from tilemlir.targets import find_target
from tilemlir.targets.description import GemmFacts, Usage
from tilemlir.targets.nvidia_layouts import mma_grids, tcgen05_grids, wgmma_grids

SIZES = (1, 2, 3, 5, 8, 12, 16, 24, 32, 40, 64, 96, 229)


def places(layout, shape):
    """The worker and the offset or register of each element, as two arrays of that shape."""
    assert all(padded >= size for padded, size in zip(layout.padded_shape, shape, strict=True))
    found = np.zeros((2, *shape), int)
    for modes, rest in zip(layout.dims, np.indices(shape), strict=True):
        for mode in reversed(modes):
            rest, digit = divmod(rest, mode.extent)
            found[int(not mode.worker)] += digit * mode.stride
    return found


def assert_one_place_each(layout, shape, workers=1):
    worker, offset = places(layout, shape)
    assert worker.max() < workers and offset.max() < layout.span, (str(layout), shape)
    assert np.unique(worker * layout.span + offset).size == math.prod(shape), (str(layout), shape)
    assert Layout.parse(str(layout)) == layout


def random_shape(rng, ranks=(1, 2, 3)):
    rank = rng.choice(ranks)
    return (*rng.choices(SIZES[:5], k=max(rank - 2, 0)), *rng.choices(SIZES, k=min(rank, 2)))


def fragments():
    """Layouts with their shapes and worker counts."""
    rng = random.Random(0)
    for _ in range(200):
        shape, workers = random_shape(rng), rng.choice((32, 64, 128, 384, 1024))
        yield blocked_layout(shape, workers, rng.choice((1, 4, 8, 16))), shape, workers
    for m, n, workers in itertools.product((16, 48, 128), (8, 24, 64), (32, 128, 256, 384)):
        gemm = GemmFacts(m, n, 16, f16, f16, False, True, False, m * n, m)
        on_tensor_memory = tcgen05_grids(gemm, workers) if (m % 64, n % 16) == (0, 0) else []
        for layout in (*mma_grids(gemm, workers)[:2], *wgmma_grids(gemm, workers), *on_tensor_memory):
            yield layout, (m, n), workers


def test_a_worked_example():
    layout = Layout.parse("[128:64] [4:8192, 64:1] ^128")
    assert layout == Layout.panels((128, 256), 64, 128)
    assert places(layout, (128, 256))[1, 2, 70] == 2 * 64 + 8192 + 6
    assert (layout.span, layout.run, layout.workers) == (128 * 256, 64, 1)


def test_equal_maps_compare_equal():
    assert Layout([[Mode(4, 8), Mode(1, 3), Mode(8, 1)]]) == Layout.parse("[32:1]")
    assert Layout([[Mode(4, 8, worker=True), Mode(8, 1)]]) != Layout.parse("[32:1]")


@pytest.mark.parametrize(
    ("target", "scope"), [("sm_90a", "shared"), *(("dav-2201", scope) for scope in ("ub", "l1", "l0a", "l0b", "l0c"))]
)
def test_tiles_in_memory(target, scope):
    rng = random.Random(scope)
    for _ in range(100):
        shape = random_shape(rng, (2,) if scope.startswith("l0") else (1, 2, 3))
        tile = BufType(shape, rng.choice((f32, i32) if scope == "l0c" else (f16, f32, i8)), scope)
        usage = Usage(frozenset([rng.choice(("tma_load", "threads"))]), rng.choice((0, 1)), rng.random() < 0.5)
        assert_one_place_each(find_target(target).memory_layout(tile, usage), shape)


def test_fragments():
    for layout, shape, workers in fragments():
        assert_one_place_each(layout, shape, workers)
        # Nothing but padding is wasted: no register is left out.
        assert layout.workers * layout.span == math.prod(layout.padded_shape)


def test_a_projection_stays_with_the_owners_of_the_first_row():
    for layout, shape, workers in fragments():
        if len(shape) > 1:
            row = layout.project(range(1, len(shape)))
            assert_one_place_each(row, shape[1:], workers)
            assert (places(row, shape[1:])[0] == places(layout, shape)[0, 0]).all()


def test_same_owners_means_what_it_says():
    by_shape = {}
    for layout, shape, _ in fragments():
        by_shape.setdefault(shape, set()).add(layout)
    answers = set()
    for shape, layouts in by_shape.items():
        for one, other in itertools.product(layouts, repeat=2):
            answers.add(same := one.same_owners(other))
            assert not same or (places(one, shape)[0] == places(other, shape)[0]).all()
    assert answers == {False, True}


def test_every_aligned_window_has_the_windows_owners():
    checked = 0
    for layout, shape, _ in fragments():
        for width in (width for width in SIZES if width < shape[-1] and shape[-1] % width == 0):
            if (window := layout.window((*shape[:-1], width), shape)) is not None:
                checked += 1
                for part in np.split(places(layout, shape)[0], shape[-1] // width, axis=-1):
                    assert (part == places(window, part.shape)[0]).all()
    assert checked > 50
