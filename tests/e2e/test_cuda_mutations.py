"""Every kind of wait, arrival, commit, barrier and fence in emitted CUDA is needed, and a report says where."""

import re
from functools import partial

import numpy as np
import pytest

import tilemlir
from tests.support.end_to_end import compiled, kernel_path
from tilemlir.sim import ptx

HOPPER = [
    "mbarrier_init", "mbarrier_expect", "peer_arrive", r"mbarrier_wait\(\w+_ready", r"mbarrier_wait\(\w+_free",
    "wgmma_fence", "wgmma_commit", "wgmma_wait<1>", "wgmma_wait<0>", "tma_store_commit", "tma_store_wait<0>",
    "proxy_fence", "cluster_sync", "barrier<1",
]  # fmt: skip
# The kernel, the target, whether its rows are aligned, and the calls to take out, one kind at a time.
MUTATIONS = {
    ("gemm_relu", "sm_90a", True): [*HOPPER, "tma_store_wait<1>"],
    ("gemm_relu", "sm_90a", False): ["wgmma_wait<1>", "proxy_fence", "barrier<"],
    ("gemm_relu", "sm_80", True): ["cp_async_commit", "cp_async_wait", "barrier<"],
    ("attention", "sm_90a", True): [
        "wgmma_wait<1>", "wgmma_wait<0>", "mbarrier_arrive", "barrier<0",
        *(rf"mbarrier_wait\({name}" for name in ("q_ready", "k_ready", "v_ready", "k_free", "v_free")),
    ],
    ("gemm_relu", "sm_100a", True): [
        r"tcgen05_commit_both\(a_free", r"tcgen05_commit_both\(acc_product_ready", "tmem_load_wait", "mbarrier_expect",
        r"peer_arrive\(acc_product_free", "tma_store_wait<1>", "proxy_fence", "peer_wait",
        *(rf"mbarrier_wait\({name}" for name in ("a_ready", "a_free", "acc_product_ready", "acc_product_free")),
    ],
    ("gemm_relu", "sm_100a", False): ["proxy_fence", "tcgen05_commit", "tmem_fence_after"],
    ("attention", "sm_100a", True): ["tmem_fence_before"],
    ("softmax", "sm_80", True): ["barrier<"],
}  # fmt: skip


@pytest.fixture(autouse=True)
def with_the_fences_of_tensor_memory(monkeypatch):
    monkeypatch.setattr(ptx, "launch", partial(ptx.launch, require_fences=True))


def arguments(name, aligned):
    """With one core or one pair, these send a block round its rings and on to a further tile."""
    shapes = {
        "gemm_relu": [(520, 328), (328, 256), (520, 256)] if aligned else [(8, 199), (199, 8), (8, 8)],
        "attention": [(1, 384, 128)] * 4,
        "softmax": [(1, 4096)] * 2,
    }
    return [np.ones(shape, np.float16) for shape in shapes[name]]


@pytest.mark.parametrize(("name", "target", "aligned"), MUTATIONS)
def test_the_source_as_emitted_is_silent(name, target, aligned):
    compiled(kernel_path(name), target).simulate(*arguments(name, aligned), cores=1)


@pytest.mark.parametrize(
    ("name", "target", "aligned", "call"), [(*kernel, call) for kernel, calls in MUTATIONS.items() for call in calls]
)
def test_a_missing_signal_is_reported_with_its_tile_and_line(name, target, aligned, call):
    kernel = compiled(kernel_path(name), target)
    source, removed = re.subn(rf"tl::{call}.*;$", ";", kernel.source, flags=re.MULTILINE)
    assert removed
    with pytest.raises(tilemlir.SimulationError) as report:
        kernel.with_source(source).simulate(*arguments(name, aligned), cores=1)
    assert re.search(r"(tiles?|fragment) %\w+", str(report.value)), report.value
    assert re.search(rf"at line \d+ \(from {name}\.mlir:\d+\)", str(report.value)), report.value


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_mutations_cover_every_kind(target):
    source = compiled(kernel_path("gemm_relu"), target).source
    calls = set(re.findall(r"tl::(\w*(?:wait|commit|fence|barrier|arrive|_sync)\w*[<(].*)", source))
    patterns = [call for (_, chip, _), each in MUTATIONS.items() if chip == target for call in each]
    assert calls and [call for call in calls if not any(re.match(pattern, call) for pattern in patterns)] == []
