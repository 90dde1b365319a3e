"""Tensors and streams of PyTorch and CuPy. The inputs are small integers, so each answer is exact."""

import pytest

from tests.support.end_to_end import compiled, kernel_path
from tests.support.targets import KERNEL_TARGETS

pytestmark = pytest.mark.parametrize("target", [t for t in KERNEL_TARGETS["gemm_relu"] if t.startswith("sm_")])

M, N, K = 200, 264, 72


@pytest.fixture
def gemm(target):
    return compiled(kernel_path("gemm_relu"), target)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def operands(torch):
    a, b = (torch.randint(-3, 4, shape, device="cuda").half() for shape in ((M, K), (K, N)))
    return a, b, torch.full((M, N), float("nan"), dtype=torch.float16, device="cuda")


def is_product(a, b, c):
    return bool((c.double() == (a.double() @ b.double()).relu()).all())


class Foreign:
    """A tensor of a library that tilemlir does not know."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, Foreign], ids=["pytorch", "dlpack"])
def test_waits_for_the_current_stream(gemm, torch, wrap):
    a, b, c = operands(torch)
    late = torch.zeros_like(a)
    gemm(late, b, c)  # compiles, which would take longer than the delay below
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(a)
        gemm(wrap(late), wrap(b), wrap(c))
        assert is_product(a, b, c)


def test_is_captured_in_a_graph(gemm, torch):
    a, b, c = operands(torch)
    gemm(a, b, c)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gemm(a, b, c)
    a.neg_()
    graph.replay()
    assert is_product(a, b, c)


def test_refuses_a_tensor_on_the_cpu(gemm, torch):
    a, b, c = operands(torch)
    with pytest.raises(TypeError, match=r"argument %B: expected a tensor on an NVIDIA GPU, but it is on cpu"):
        gemm(a, b.cpu(), c)


def test_cupy(gemm):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        a, b = ((cupy.arange(r * c).reshape(r, c) % 7 - 3).astype("float16") for r, c in ((M, K), (K, N)))
        c = cupy.full((M, N), float("nan"), "float16")
        gemm(a, b, c)
        got, expected = c.get(), (a.get().astype("float64") @ b.get().astype("float64")).clip(0)
    assert (got == expected).all()
