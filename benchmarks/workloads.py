"""What benchmarks/gpu.py times: random inputs, the answer in higher precision, and the other contenders."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

TFLOPS, TERABYTES = "TFLOP/s", "TB/s"
A_COPY = "a copy of as many bytes"
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False  # the others all sum in f32
BACK_ENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}


@dataclass
class Contender:
    name: str
    run: Callable[[], object]
    answers: Callable[[], Sequence[tuple[torch.Tensor, torch.Tensor]]] | None = None
    """What it gave and what it should give, unless it writes the workload's own outputs."""


@dataclass
class Workload:
    label: str
    args: tuple[object, ...]
    expected: dict[int, torch.Tensor]
    """For the outputs, by their positions in `args`."""
    tolerance: float
    work: int
    """Floating-point operations, or bytes read and written."""
    unit: str
    peers: list[Contender]
    summed: tuple[int, ...] = ()
    """The outputs that the kernel adds to."""


def normal(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype)


def returning(name: str, run: Callable[[], object], *expected: torch.Tensor) -> Contender:
    """A contender that allocates its own results."""

    def answers() -> list[tuple[torch.Tensor, torch.Tensor]]:
        results = [got] if torch.is_tensor(got := run()) else got
        return [(result.reshape(wanted.shape), wanted) for result, wanted in zip(results, expected, strict=True)]

    return Contender(name, run, answers)


def each_back_end(note: str, make: Callable[[], Callable[[], object]], *expected: torch.Tensor) -> list[Contender]:
    """`make` gives a function that uses `scaled_dot_product_attention`, afresh for each back end."""

    def only(back_end: SDPBackend, run: Callable[[], object]) -> object:
        with sdpa_kernel(back_end):
            return run()

    return [
        returning(f"SDPA {name}{', ' * bool(note)}{note}", partial(only, back_end, make()), *expected)
        for name, back_end in BACK_ENDS.items()
    ]


def plain_copy(source: torch.Tensor, dest: torch.Tensor) -> Contender:
    return Contender(A_COPY, lambda: dest.copy_(source), lambda: [(dest, source)])


def gemm_relu(small: bool) -> Iterator[Workload]:
    shapes = [(1024,) * 3, (2048,) * 3, (4096,) * 3, (8192,) * 3, (8192, 8192, 1024), (4095, 4097, 4099)]
    for m, n, k in [(256, 256, 128), (129, 67, 33)] if small else shapes:
        yield _gemm(m, n, k)


def _gemm(m: int, n: int, k: int) -> Workload:
    a, b, c = normal(torch.float16, m, k), normal(torch.float16, k, n), normal(torch.float16, m, n)
    expected = (a.double() @ b.double()).relu_().float()
    peers = [Contender("cuBLAS, without the ReLU", lambda: torch.mm(a, b, out=c), lambda: [(c.relu(), expected)])]
    if a.is_cuda and find_spec("triton"):
        from benchmarks import triton_gemm

        peers.append(Contender("Triton, autotuned", partial(triton_gemm.by_pointers, a, b, c)))
        if torch.cuda.get_device_capability() >= (9, 0) and n % 8 == k % 8 == 0:
            peers.append(Contender("Triton, TMA, persistent", partial(triton_gemm.by_descriptors, a, b, c)))
    return Workload(f"{m}x{n}x{k}, f16", (a, b, c), {2: expected}, 2e-3, 2 * m * n * k, TFLOPS, peers)


def tuned_gemm(small: bool) -> Iterator[Workload]:
    for m, n, k in [(64, 128, 128)] if small else [(1024,) * 3, (4096,) * 3, (512, 512, 16384)]:
        a, b, c = normal(torch.float16, m, k), normal(torch.float16, k, n), normal(torch.float16, m, n)
        peers = [Contender("cuBLAS", partial(torch.mm, a, b, out=c))]
        yield Workload(f"{m}x{n}x{k}, f16", (a, b, c), {2: a.double() @ b.double()}, 2e-3, 2 * m * n * k, TFLOPS, peers)


def attention(small: bool) -> Iterator[Workload]:
    for heads, length in [(1, 256)] if small else [(128, 1024), (32, 4096), (16, 8192)]:
        q, k, v, o = (normal(torch.float16, heads, length, 128) for _ in range(4))
        expected = torch.stack([_attend(*head) for head in zip(q, k, v, strict=True)])
        sdpa = partial(functional.scaled_dot_product_attention, q[None], k[None], v[None], is_causal=True)
        work = 2 * heads * length * length * 128  # two gemms, over the half that the mask leaves
        peers = each_back_end("", lambda sdpa=sdpa: sdpa, expected)
        yield Workload(f"{heads}x{length}x128, causal, f16", (q, k, v, o), {3: expected}, 1e-2, work, TFLOPS, peers)


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    scores = q.double() @ k.double().T / 128**0.5
    scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), float("-inf"))
    return (scores.softmax(-1) @ v.double()).float()


def softmax(small: bool) -> Iterator[Workload]:
    rows = 4 if small else 32768
    x, y = normal(torch.float16, rows, 4096), normal(torch.float16, rows, 4096)
    expected = x.float().softmax(-1)
    peers = [returning("PyTorch", lambda: x.softmax(-1), expected), plain_copy(x, y)]
    yield Workload(f"{rows}x4096, f16", (x, y), {1: expected}, 2e-3, 2 * x.nbytes, TERABYTES, peers)


def rmsnorm(small: bool) -> Iterator[Workload]:
    rows, eps = 4 if small else 32768, 1e-6
    x, w, y = normal(torch.bfloat16, rows, 4096), normal(torch.bfloat16, 4096), normal(torch.bfloat16, rows, 4096)
    expected = x.float() * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt() * w.float()
    peers = [returning("PyTorch", lambda: functional.rms_norm(x, (4096,), w, eps), expected), plain_copy(x, y)]
    yield Workload(f"{rows}x4096, bf16", (x, w, y, eps), {2: expected}, 1e-2, 2 * x.nbytes, TERABYTES, peers)


def add(small: bool) -> Iterator[Workload]:
    """The program fixes the size, and a grid of 16 blocks."""
    x, y, z = (normal(torch.float32, 1024, 1024) for _ in range(3))
    source, dest = (normal(torch.float32, 1536, 1024) for _ in range(2))
    peers = [Contender("PyTorch", lambda: torch.add(x, y, out=z)), plain_copy(source, dest)]
    label = "1024x1024, f32, in 16 blocks"
    yield Workload(label, (x, y, z), {2: x.double() + y.double()}, 1e-6, 3 * x.nbytes, TERABYTES, peers)


WORKLOADS = {workloads.__name__: workloads for workloads in (gemm_relu, tuned_gemm, attention, softmax, rmsnorm, add)}
