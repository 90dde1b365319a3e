"""Kernels in Python, called from PyTorch on the card."""

import pytest

import tilemlir
import tilemlir.language as T
from examples.kernels.cases import KERNELS
from examples.python import PROGRAMS
from tests.language import with_pytorch
from tests.language.with_pytorch import factors, matmul, product, tally, tally_inputs
from tests.support.end_to_end import on_gpu

pytestmark = pytest.mark.filterwarnings("error:the arrays are on the CPU", "error:there is no device")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_on_the_cards_own_target(name):
    kernel = tilemlir.compile(PROGRAMS[name])
    for case in KERNELS[name]():
        on_gpu(kernel, case.args)
        assert case.error() <= case.tolerance, case.label


def test_results_are_allocated_and_returned(torch):
    with_pytorch.check_results(torch, "cuda")


def test_autograd_notices_a_write(torch):
    with_pytorch.check_versions(torch, "cuda", tally)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("check", [with_pytorch.check_compiled_op, with_pytorch.check_mutating_op])
def test_a_custom_op_under_torch_compile(torch, check, backend):
    check(torch, "cuda", backend)


def test_a_custom_op_in_a_graph(torch):
    op, (a, b) = matmul.compile(N=80, K=40).as_torch_op("tilemlir_tests::captured"), factors(torch, "cuda")
    op(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        c = op(a, b)
    a.neg_()
    graph.replay()
    assert torch.equal(c, product(a, b))


def test_a_custom_op_in_the_graphs_of_torch_compile(torch):
    op = matmul.compile(N=80, K=40).as_torch_op("tilemlir_tests::replayed")
    compiled = torch.compile(lambda a, b: op(a * 2, b) + 1, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):  # it warms up, records, and then replays
        a, b = factors(torch, "cuda")
        assert torch.equal(compiled(a, b), product(a * 2, b) + 1)


def test_autotune_on_the_calls_own_tensors(torch):
    configs = [{"block_M": 4096, "block_N": 4096}, {"block_M": 64}, {"block_M": 128, "stages": 3}]
    tuned, (a, b) = tilemlir.autotune(configs, warmup=1, rep=2, ref_prog=product)(matmul), factors(torch, "cuda")
    assert torch.equal(tuned(a, b), product(a, b))
    best = tuned.compile(a, b)
    assert best.config in configs[1:] and 0 < best.latency < 50 and best.ref_latency > 0


def test_autotune_leaves_what_a_kernel_adds_to_alone(torch):
    x, rows, total = tally_inputs(torch, "cuda")
    tilemlir.autotune([{"block": 32}, {"block": 64}], warmup=1, rep=2)(tally)(x, rows, total, 1.0, 0)
    assert total == x[rows].sum()


def test_autotune_takes_the_fastest_that_is_right(torch, size=2**22):
    @tilemlir.autotune([{"blocks": 1}, {"blocks": 256}, {"blocks": 256, "share": 8}], rep=2, ref_prog=lambda x: x + 1)
    @tilemlir.jit(out_idx=-1)
    def increment(size, blocks, share=1):
        @T.prim_func
        def main(X: T.Tensor((size,), T.float32), Y: T.Tensor((size,), T.float32)):
            with T.Kernel(blocks // share) as block:
                for start in T.serial(block * 1024, size // share, blocks // share * 1024):
                    for i in T.Parallel(1024):
                        Y[start + i] = X[start + i] + share

        return main

    best = increment(size)
    assert best.config == {"blocks": 256}
    assert best.get_profiler().do_bench(rep=2) < increment(size, 1, 1).get_profiler().do_bench(rep=2)
