"""A Llama decoder layer whose forward and backward passes are tile kernels. It needs PyTorch.

`python examples/llama_layer.py` takes a training step under `torch.compile`, and compares the gradients with PyTorch's.
With no GPU, the kernels run in the simulator. Their tiles are small and plain, and are not tuned for any chip.
"""

import warnings

import torch
from torch import nn
from torch.nn import functional

import tilemlir
import tilemlir.language as T

HALF, SINGLE = T.bfloat16, T.float32
BLOCK, ROWS, EPSILON, ROPE_BASE = 64, 4, 1e-5, 10000.0


@tilemlir.jit
def matmul(A, B, transpose_A=False, transpose_B=False):
    M, N, K = T.dynamic("M, N, K")
    A: T.Tensor((K, M) if transpose_A else (M, K), HALF)
    B: T.Tensor((N, K) if transpose_B else (K, N), HALF)
    C = T.empty((M, N), HALF)
    with T.Kernel(T.ceildiv(M, BLOCK), T.ceildiv(N, BLOCK)) as (row, column):
        a, b = T.alloc_shared((BLOCK, BLOCK), HALF), T.alloc_shared((BLOCK, BLOCK), HALF)
        c = T.alloc_fragment((BLOCK, BLOCK), SINGLE)
        m, n = row * BLOCK, column * BLOCK
        T.clear(c)
        for step in T.Pipelined(T.ceildiv(K, BLOCK), num_stages=2):
            k = step * BLOCK
            T.copy(A[(k, m) if transpose_A else (m, k)], a)
            T.copy(B[(n, k) if transpose_B else (k, n)], b)
            T.gemm(a, b, c, transpose_A, transpose_B)
        T.copy(c, C[m, n])
    return C


@matmul.register_backward
def _(dc, c, a, b, transpose_A, transpose_B):
    da = matmul(b, dc, transpose_B, True) if transpose_A else matmul(dc, b, False, not transpose_B)
    db = matmul(dc, a, True, transpose_A) if transpose_B else matmul(a, dc, not transpose_A, False)
    return da, db


def normalised(X, first):
    """Some rows of X, each divided by its root mean square, and the factors that did so."""
    width = X.shape[1]
    x, squares = T.alloc_fragment((ROWS, width), SINGLE), T.alloc_fragment((ROWS, width), SINGLE)
    factor = T.alloc_fragment((ROWS,), SINGLE)
    T.copy(X[first, 0], x)
    for i, j in T.Parallel(ROWS, width):
        squares[i, j] = x[i, j] * x[i, j]
    T.reduce_sum(squares, factor, dim=1)
    for i in T.Parallel(ROWS):
        factor[i] = T.rsqrt(factor[i] / width + EPSILON)
    for i, j in T.Parallel(ROWS, width):
        x[i, j] *= factor[i]
    return x, factor


@tilemlir.jit
def rms_norm(X, W):
    M, N = T.dynamic("M"), T.const("N")
    X: T.Tensor((M, N), HALF)
    W: T.Tensor((N,), HALF)
    Y = T.empty((M, N), HALF)
    with T.Kernel(T.ceildiv(M, ROWS)) as block:
        x, _ = normalised(X, block * ROWS)
        for i, j in T.Parallel(ROWS, N):
            Y[block * ROWS + i, j] = x[i, j] * W[j]
    return Y


@rms_norm.register_backward
@tilemlir.jit
def rms_norm_backward(DY, Y, X, W):
    M, N = T.dynamic("M"), T.const("N")
    DY: T.Tensor((M, N), HALF)
    Y: T.Tensor((M, N), HALF)
    X: T.Tensor((M, N), HALF)
    W: T.Tensor((N,), HALF)
    DX, DW = T.empty((M, N), HALF), T.empty((N,), HALF)
    Parts = T.alloc_global((T.ceildiv(M, ROWS), N), SINGLE)
    with T.Kernel(T.ceildiv(M, ROWS)) as block:
        x, factor = normalised(X, block * ROWS)
        dy, terms = T.alloc_fragment((ROWS, N), SINGLE), T.alloc_fragment((ROWS, N), SINGLE)
        along, part = T.alloc_fragment((ROWS,), SINGLE), T.alloc_fragment((N,), SINGLE)
        T.copy(DY[block * ROWS, 0], dy)
        for i, j in T.Parallel(ROWS, N):
            terms[i, j] = dy[i, j] * x[i, j]
        T.reduce_sum(terms, part, dim=0)
        T.copy(part, Parts[block, 0])
        for i, j in T.Parallel(ROWS, N):
            terms[i, j] *= W[j]
        T.reduce_sum(terms, along, dim=1)
        for i, j in T.Parallel(ROWS, N):
            DX[block * ROWS + i, j] = (dy[i, j] * W[j] - x[i, j] * along[i] / N) * factor[i]
    with T.Kernel(T.ceildiv(N, BLOCK)) as block:
        total = T.alloc_fragment((BLOCK,), SINGLE)
        T.clear(total)
        for row in T.serial(T.ceildiv(M, ROWS)):
            for j in T.Parallel(BLOCK):
                total[j] += Parts[row, block * BLOCK + j]
        T.copy(total, DW[block * BLOCK])
    return DX, DW


@tilemlir.jit
def rotate(X, direction: T.float32):
    """The rotary embedding, which pairs each element of a head's first half with one of its second."""
    B, S, H = T.dynamic("B, S, H")
    D = T.const("D")
    X: T.Tensor((B, S, H, D), HALF)
    Y = T.empty((B, S, H, D), HALF)
    with T.Kernel(B, T.ceildiv(S, ROWS), H) as (b, block, h):
        for i, j in T.Parallel(ROWS, D // 2):
            s = block * ROWS + i
            angle = direction * T.float32(s) * T.pow(ROPE_BASE, T.float32(j) * (-2 / D))
            x, y = T.float32(X[b, s, h, j]), T.float32(X[b, s, h, j + D // 2])
            Y[b, s, h, j] = x * T.cos(angle) - y * T.sin(angle)
            Y[b, s, h, j + D // 2] = y * T.cos(angle) + x * T.sin(angle)
    return Y


rotate.register_backward(lambda dy, y, x, direction: rotate(dy, -direction))


@tilemlir.jit
def swiglu(Gate, Up):
    M, N = T.dynamic("M, N")
    Gate: T.Tensor((M, N), HALF)
    Up: T.Tensor((M, N), HALF)
    Y = T.empty((M, N), HALF)
    with T.Kernel(T.ceildiv(M, ROWS), T.ceildiv(N, BLOCK)) as (row, column):
        for i, j in T.Parallel(ROWS, BLOCK):
            at = row * ROWS + i, column * BLOCK + j
            gate = T.float32(Gate[at])
            Y[at] = gate * T.sigmoid(gate) * Up[at]
    return Y


@swiglu.register_backward
@tilemlir.jit
def swiglu_backward(DY, Y, Gate, Up):
    M, N = T.dynamic("M, N")
    DY: T.Tensor((M, N), HALF)
    Y: T.Tensor((M, N), HALF)
    Gate: T.Tensor((M, N), HALF)
    Up: T.Tensor((M, N), HALF)
    DGate, DUp = T.empty((M, N), HALF), T.empty((M, N), HALF)
    with T.Kernel(T.ceildiv(M, ROWS), T.ceildiv(N, BLOCK)) as (row, column):
        for i, j in T.Parallel(ROWS, BLOCK):
            at = row * ROWS + i, column * BLOCK + j
            gate = T.float32(Gate[at])
            sigmoid = T.sigmoid(gate)
            DGate[at] = sigmoid * (1 + gate * (1 - sigmoid)) * DY[at] * Up[at]
            DUp[at] = gate * sigmoid * DY[at]
    return DGate, DUp


def head_rows(X, b, block, h):
    return X[b, block * BLOCK : (block + 1) * BLOCK, h, :]


def load(X, b, block, h):
    tile = T.alloc_shared((BLOCK, X.shape[3]), HALF)
    T.copy(head_rows(X, b, block, h), tile)
    return tile


def zeros(*shape):
    tile = T.alloc_fragment(shape, SINGLE)
    T.clear(tile)
    return tile


def as_operand(fragment):
    tile = T.alloc_shared(fragment.shape, HALF)
    T.copy(fragment, tile)
    return tile


def causal_scores(q, k, row, column):
    scores = zeros(BLOCK, BLOCK)
    T.gemm(q, k, scores, transpose_B=True)
    for i, j in T.Parallel(BLOCK, BLOCK):
        is_seen = column * BLOCK + j <= row * BLOCK + i
        scores[i, j] = scores[i, j] * q.shape[1] ** -0.5 if is_seen else -T.infinity(SINGLE)
    return scores


@tilemlir.jit
def attention(Q, K, V):
    """Causal. It also returns the logarithm of each row's sum, from which the backward pass recomputes the softmax."""
    B, S, H = T.dynamic("B, S, H")
    D = T.const("D")
    Q: T.Tensor((B, S, H, D), HALF)
    K: T.Tensor((B, S, H, D), HALF)
    V: T.Tensor((B, S, H, D), HALF)
    Out, Log = T.empty((B, S, H, D), HALF), T.empty((B, H, S), SINGLE)
    with T.Kernel(B, T.ceildiv(S, BLOCK), H) as (b, row, h):
        q, out, total = load(Q, b, row, h), zeros(BLOCK, D), zeros(BLOCK)
        largest, decay, found = (T.alloc_fragment((BLOCK,), SINGLE) for _ in range(3))
        T.fill(largest, -T.infinity(SINGLE))
        for column in T.serial(row + 1):
            scores = causal_scores(q, load(K, b, column, h), row, column)
            T.reduce_max(scores, found, dim=1)
            for i in T.Parallel(BLOCK):
                decay[i] = T.exp(largest[i] - T.max(largest[i], found[i]))
                largest[i] = T.max(largest[i], found[i])
            for i, j in T.Parallel(BLOCK, BLOCK):
                scores[i, j] = T.exp(scores[i, j] - largest[i])
            T.reduce_sum(scores, found, dim=1)
            for i in T.Parallel(BLOCK):
                total[i] = total[i] * decay[i] + found[i]
            for i, j in T.Parallel(BLOCK, D):
                out[i, j] *= decay[i]
            T.gemm(as_operand(scores), load(V, b, column, h), out)
        for i, j in T.Parallel(BLOCK, D):
            out[i, j] /= total[i]
        T.copy(out, head_rows(Out, b, row, h))
        for i in T.Parallel(BLOCK):
            Log[b, h, row * BLOCK + i] = largest[i] + T.log(total[i])
    return Out, Log


@attention.register_backward
@tilemlir.jit
def attention_backward(DOut, DLog, Out, Log, Q, K, V):
    B, S, H = T.dynamic("B, S, H")
    D = T.const("D")
    DOut: T.Tensor((B, S, H, D), HALF)
    DLog: T.Tensor((B, H, S), SINGLE)
    Out: T.Tensor((B, S, H, D), HALF)
    Log: T.Tensor((B, H, S), SINGLE)
    Q: T.Tensor((B, S, H, D), HALF)
    K: T.Tensor((B, S, H, D), HALF)
    V: T.Tensor((B, S, H, D), HALF)
    DQ, DK, DV = (T.empty((B, S, H, D), HALF) for _ in range(3))
    Shift, blocks = T.alloc_global((B, H, S), SINGLE), T.ceildiv(S, BLOCK)

    def weights_and_gradient(q, k, v, dout, b, row, column, h):
        """The softmax of one block of scores, and the gradient of q @ k.T there."""
        weights, gradient = causal_scores(q, k, row, column), zeros(BLOCK, BLOCK)
        T.gemm(dout, v, gradient, transpose_B=True)
        for i, j in T.Parallel(BLOCK, BLOCK):
            weights[i, j] = T.exp(weights[i, j] - Log[b, h, row * BLOCK + i])
            gradient[i, j] = weights[i, j] * (gradient[i, j] - Shift[b, h, row * BLOCK + i]) * D**-0.5
        return weights, gradient

    with T.Kernel(B, blocks, H) as (b, row, h):
        terms, shift = T.alloc_fragment((BLOCK, D), SINGLE), T.alloc_fragment((BLOCK,), SINGLE)
        for i, j in T.Parallel(BLOCK, D):
            terms[i, j] = T.float32(Out[b, row * BLOCK + i, h, j]) * DOut[b, row * BLOCK + i, h, j]
        T.reduce_sum(terms, shift, dim=1)
        for i in T.Parallel(BLOCK):
            Shift[b, h, row * BLOCK + i] = shift[i] - DLog[b, h, row * BLOCK + i]
    with T.Kernel(B, blocks, H) as (b, row, h):
        q, dout, dq = load(Q, b, row, h), load(DOut, b, row, h), zeros(BLOCK, D)
        for column in T.serial(row + 1):
            k = load(K, b, column, h)
            _, gradient = weights_and_gradient(q, k, load(V, b, column, h), dout, b, row, column, h)
            T.gemm(as_operand(gradient), k, dq)
        T.copy(dq, head_rows(DQ, b, row, h))
    with T.Kernel(B, blocks, H) as (b, column, h):
        k, v, dk, dv = load(K, b, column, h), load(V, b, column, h), zeros(BLOCK, D), zeros(BLOCK, D)
        for row in T.serial(column, blocks):
            q, dout = load(Q, b, row, h), load(DOut, b, row, h)
            weights, gradient = weights_and_gradient(q, k, v, dout, b, row, column, h)
            T.gemm(as_operand(weights), dout, dv, transpose_A=True)
            T.gemm(as_operand(gradient), q, dk, transpose_A=True)
        T.copy(dk, head_rows(DK, b, column, h))
        T.copy(dv, head_rows(DV, b, column, h))
    return DQ, DK, DV


class DecoderLayer(nn.Module):
    """Only the residual sums are PyTorch's own."""

    def __init__(self, width, heads, inner):
        super().__init__()
        self.heads = heads
        shapes = dict.fromkeys("qkvo", (width, width)) | {"gate": (inner, width), "up": (inner, width)}
        for name, shape in (shapes | {"down": (width, inner)}).items():
            setattr(self, name, nn.Parameter(torch.randn(shape) * shape[1] ** -0.5))
        self.first_norm, self.second_norm = (nn.Parameter(torch.rand(width) + 0.5) for _ in range(2))

    def forward(self, x):
        def linear(x, weight):
            return matmul(x, weight, transpose_B=True)

        batch, length, width = x.shape
        x = x.reshape(-1, width)
        y = rms_norm(x, self.first_norm)
        q, k, v = (linear(y, weight).view(batch, length, self.heads, -1) for weight in (self.q, self.k, self.v))
        mixed, _ = attention(rotate(q, 1.0), rotate(k, 1.0), v)
        x = x + linear(mixed.view(-1, width), self.o)
        y = rms_norm(x, self.second_norm)
        x = x + linear(swiglu(linear(y, self.gate), linear(y, self.up)), self.down)
        return x.view(batch, length, width)


def reference(x, heads, w):
    """The same layer in PyTorch's own ops, with the weights `w`."""

    def rotated(x):
        half = x.shape[3] // 2
        steps, positions = torch.arange(half, device=x.device), torch.arange(x.shape[2], device=x.device)
        angle, (a, b) = positions[:, None] * ROPE_BASE ** (-steps / half), x.chunk(2, dim=3)
        return torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], dim=3)

    y = functional.rms_norm(x, x.shape[2:], w["first_norm"], EPSILON)
    q, k, v = ((y @ w[name].T).unflatten(2, (heads, -1)).transpose(1, 2) for name in "qkv")
    mixed = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    x = x + mixed.transpose(1, 2).flatten(2) @ w["o"].T
    y = functional.rms_norm(x, x.shape[2:], w["second_norm"], EPSILON)
    return x + (functional.silu(y @ w["gate"].T) * (y @ w["up"].T)) @ w["down"].T


def training_step(backend="inductor", device="cpu"):
    """Returns how far each gradient is from PyTorch's in float32, as a share of its norm."""
    torch.manual_seed(0)
    layer = DecoderLayer(width=64, heads=2, inner=96).to(device, torch.bfloat16)
    x, wanted = torch.randn(2, 1, 72, 64).to(device, torch.bfloat16)
    ours = {"x": x.requires_grad_(), **dict(layer.named_parameters())}
    exact = {name: value.detach().float().requires_grad_() for name, value in ours.items()}
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.1)
    functional.mse_loss(torch.compile(layer, backend=backend, fullgraph=True)(x), wanted).backward()
    optimiser.step()
    functional.mse_loss(reference(exact["x"], layer.heads, exact), wanted.float()).backward()
    return {name: float((ours[name].grad - each.grad).norm() / each.grad.norm()) for name, each in exact.items()}


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "the arrays are on the CPU")
    for name, error in training_step(device="cuda" if torch.cuda.is_available() else "cpu").items():
        print(f"the gradient of {name} is within {error:.1%} of PyTorch's")
