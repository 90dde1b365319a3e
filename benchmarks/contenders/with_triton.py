"""Tensors go by descriptor where the chip has TMA, and by pointer elsewhere."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.contenders import COLUMNS, DEPTH, LENGTH, SIZE, serve, stages


@triton.jit
def _window(row, column, ROWS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr):
    return (row + tl.arange(0, ROWS))[:, None] * PITCH + (column + tl.arange(0, WIDTH))[None, :]


@triton.jit
def _load(x, row, column, ROWS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr, TMA: tl.constexpr):
    return x.load([row, column]) if TMA else tl.load(x + _window(row, column, ROWS, WIDTH, PITCH))


@triton.jit
def _store(x, row, column, tile, PITCH: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        x.store([row, column], tile.to(tl.float16))
    else:
        tl.store(x + _window(row, column, tile.shape[0], tile.shape[1], PITCH), tile.to(tl.float16))


@triton.jit
def gemm_relu(a, b, c, SIZE: tl.constexpr, TMA: tl.constexpr):
    row, column = tl.program_id(1) * 128, tl.program_id(0) * 256
    total = tl.zeros((128, 256), tl.float32)
    for k in range(0, SIZE, 64):
        total = tl.dot(_load(a, row, k, 128, 64, SIZE, TMA), _load(b, k, column, 64, 256, SIZE, TMA), total)
    _store(c, row, column, tl.maximum(total, 0.0), SIZE, TMA)


@triton.jit
def _attend(queries, k, v, at, most, weight, total, DIAGONAL: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr):
    scores = tl.dot(queries, _load(k, at, 0, 128, DEPTH, DEPTH, TMA).T)
    if DIAGONAL:
        scores = tl.where(tl.arange(0, 128)[None, :] <= tl.arange(0, 128)[:, None], scores, float("-inf"))
    new = tl.maximum(most, tl.max(scores, 1) * 0.12751743)
    shares, decay = tl.math.exp2(scores * 0.12751743 - new[:, None]), tl.math.exp2(most - new)
    total = tl.dot(shares.to(tl.float16), _load(v, at, 0, 128, DEPTH, DEPTH, TMA), total * decay[:, None])
    return new, weight * decay + tl.sum(shares, 1), total


@triton.jit
def attention(q, k, v, o, LENGTH: tl.constexpr, DEPTH: tl.constexpr, TMA: tl.constexpr):
    head = tl.program_id(1) * LENGTH
    row = head + tl.program_id(0) * 128
    queries = _load(q, row, 0, 128, DEPTH, DEPTH, TMA)
    most, weight = tl.full((128,), float("-inf"), tl.float32), tl.zeros((128,), tl.float32)
    total = tl.zeros((128, DEPTH), tl.float32)
    for at in range(head, row, 128):
        most, weight, total = _attend(queries, k, v, at, most, weight, total, False, DEPTH, TMA)
    most, weight, total = _attend(queries, k, v, row, most, weight, total, True, DEPTH, TMA)
    _store(o, row, 0, total / weight[:, None], DEPTH, TMA)


@triton.jit
def softmax(x, y, COLUMNS: tl.constexpr):
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row = tl.load(x + places).to(tl.float32)
    shares = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, (shares / tl.sum(shares, 0)).to(tl.float16))


@triton.jit
def rmsnorm(x, w, y, eps, COLUMNS: tl.constexpr):
    places = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    row, weights = tl.load(x + places).to(tl.float32), tl.load(w + tl.arange(0, COLUMNS)).to(tl.float32)
    tl.store(y + places, (row * tl.rsqrt(tl.sum(row * row, 0) / COLUMNS + eps) * weights).to(tl.bfloat16))


def cubin(kernel: str, target: str) -> bytes:
    capability = int(target.removeprefix("sm_").rstrip("a"))
    tma = capability >= 90

    def tensors(*boxes: tuple[int, int]) -> list[str]:
        return [f"tensordesc<fp16{list(box)}>" if tma else "*fp16" for box in boxes]

    function, types, constants = {
        "gemm_relu": (gemm_relu, tensors((128, 64), (64, 256), (128, 256)), {"SIZE": SIZE, "TMA": tma}),
        "attention": (attention, tensors(*[(128, DEPTH)] * 4), {"LENGTH": LENGTH, "DEPTH": DEPTH, "TMA": tma}),
        "softmax": (softmax, ["*fp16"] * 2, {"COLUMNS": COLUMNS}),
        "rmsnorm": (rmsnorm, [*["*bf16"] * 3, "fp32"], {"COLUMNS": COLUMNS}),
    }[kernel]
    signature = dict(zip(function.arg_names, types, strict=False)) | dict.fromkeys(constants, "constexpr")
    aligned = {(at,): [["tt.divisibility", 16]] for at, type in enumerate(types) if type.startswith("*")}
    source, options = ASTSource(function, signature, constants, aligned), {"num_stages": stages(kernel, target)}
    return triton.compile(source, GPUTarget("cuda", capability, 32), options | {"num_warps": 8}).asm["cubin"]


if __name__ == "__main__":
    serve(cubin)
