"""The workloads as `make bench-gpu` times them: tensors of real sizes, answers in f32, and what PyTorch offers.

Each function takes `small` and the factory's sizes. A peer that does less or other work says so in its name.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate, pairwise

import torch
from torch.nn import functional

from benchmarks.llm import CASES
from benchmarks.llm.reference import LOG2E
from benchmarks.workloads import TERABYTES, TFLOPS, Workload, each_back_end, normal, returning

F16, BF16, F32, FP8 = torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn
sdpa = functional.scaled_dot_product_attention


def _integers(values):
    return torch.as_tensor(values).to(torch.int32).contiguous()


def _attend(q, k, v, causal=False):
    """The output and the log-sum-exp in base 2."""
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), float("-inf"))
    return scores.softmax(-1) @ v.float(), scores.logsumexp(-1) * LOG2E


def _compiled(function, args, *expected):
    """The first call compiles, and is not timed."""
    return returning("torch.compile", partial(torch.compile(function, dynamic=False), *args), *expected)


def _both(function, args, *expected):
    return [returning("PyTorch", partial(function, *args), *expected), _compiled(function, args, *expected)]


def attention_backward(small, heads, d, swapped, **_):
    n = 128 if small else 4096
    q, k, v, do = (normal(F16, heads, n, d) for _ in range(4))

    def one_head(*tensors):
        *inputs, gradient = (tensor.float().requires_grad_() for tensor in tensors)
        out, lse = _attend(*inputs, causal=True)
        return lse.detach(), (out * gradient).sum(-1).detach(), *torch.autograd.grad(out, inputs, gradient)

    lse, delta, dq, dk, dv = map(torch.stack, zip(*map(one_head, q, k, v, do), strict=True))
    inputs = [tensor[None].detach().requires_grad_() for tensor in (q, k, v)]

    def backward():
        forward = cache(lambda: sdpa(*inputs, is_causal=True))
        return lambda: torch.autograd.grad(forward(), inputs, do[None], retain_graph=True)

    peers = each_back_end("with its row sums and casts", backward, dq, dk, dv)
    expected = {6: dq.mT if swapped else dq, 7: dk, 8: dv}
    args = (q, k, v, do, lse, delta, torch.empty(expected[6].shape), torch.empty_like(k), torch.empty_like(v))
    return Workload(f"{heads}x{n}x{d}", args, expected, 2e-2, 5 * heads * n * n * d, TFLOPS, peers, summed=(6,))


def varlen_attention(small, heads, d, **_):
    lengths = (150, 40) if small else (4000, 2900, 1100, 700, 300, 90)
    edges = [0, *accumulate(lengths)]
    (q, k, v, out), starts = (normal(F16, edges[-1], heads, d) for _ in range(4)), _integers(edges)
    sequences = [[x[None, lo:hi].transpose(1, 2) for x in (q, k, v)] for lo, hi in pairwise(edges)]
    parts = [_attend(*sequence, causal=True)[0] for sequence in sequences]
    expected = torch.cat(parts, 2)[0].transpose(0, 1)

    def packed():
        longest = max(lengths)
        return torch.ops.aten._flash_attention_forward(q, k, v, starts, starts, longest, longest, 0.0, True, False)[0]

    peers = each_back_end("by sequences", lambda: lambda: [sdpa(*each, is_causal=True) for each in sequences], *parts)
    peers.append(returning("FlashAttention, packed", packed, expected))
    work = 2 * heads * d * sum(length**2 for length in lengths)
    return Workload(f"{heads} heads of {lengths}", (q, k, v, starts, out), {4: expected}, 1e-2, work, TFLOPS, peers)


def paged_decode(small, kv_heads, splits, page, group, step, d, **_):
    (batch, length), page = (1, 256) if small else (32, 4096), page or step
    q, table = normal(F16, batch, kv_heads, group, d), torch.randperm(batch * length // page).view(batch, -1)
    k, v = (normal(F16, table.numel(), page, kv_heads, d) for _ in "kv")
    keys, values = (x[table].flatten(1, 2).transpose(1, 2).contiguous() for x in (k, v))
    parts = _attend(q[:, None], *(x.unflatten(2, (splits, -1)).transpose(1, 2) for x in (keys, values)))
    peers = each_back_end("not paged", lambda: lambda: sdpa(q, keys, values), _attend(q, keys, values)[0])
    outputs = (torch.empty(part.shape) for part in parts)
    args = (q.flatten(1, 2), k, v, _integers(table), _integers([length] * batch), *outputs)
    return Workload(f"{batch}x{length}", args, dict(enumerate(parts, 5)), 1e-2, 2 * k.nbytes, TERABYTES, peers)


def mla_decode(small, heads, step, d, rope, **_):
    batch, length = (1, 128) if small else (64, 4096)
    q, table = normal(BF16, batch, heads, d + rope), torch.randperm(batch * length // step).view(batch, -1)
    pages = normal(BF16, table.numel(), step, d + rope)
    keys = pages[table].flatten(1, 2)[:, None]
    unpaged = q[:, None], keys, keys[..., :d].contiguous()
    expected = _attend(*unpaged)[0][:, 0]
    peers = each_back_end("not paged", lambda: lambda: sdpa(*unpaged), expected)
    args = (q, pages, _integers(table), _integers([length] * batch), normal(BF16, batch, heads, d))
    work = 2 * batch * heads * length * (2 * d + rope)
    return Workload(f"{batch}x{length}", args, {4: expected}, 3e-2, work, TFLOPS, peers)


def fp8_block_gemm(small, N, K, **_):
    M = 128 if small else 4096
    a, b, one = normal(F32, M, K).to(FP8), normal(F32, N, K).to(FP8), torch.ones(())
    sa, sb = torch.rand(K // 128, M) + 0.5, torch.rand(N // 128, K // 128) + 0.5
    scaled = b.float() * sb.repeat_interleave(128, 0).repeat_interleave(128, 1)
    expected = (a.float() * sa.T.repeat_interleave(128, 1)) @ scaled.T
    product = partial(torch._scaled_mm, a, b.T, out_dtype=BF16)
    peers = [
        returning("cuBLAS", partial(product, sa.T, sb.T), expected),
        returning("cuBLAS, one scale a tensor", partial(product, one, one), a.float() @ b.float().T),
    ]
    args = (a, b, sa, sb, normal(BF16, M, N))
    return Workload(f"{M}x{N}x{K}", args, {4: expected}, 2e-2, 2 * M * N * K, TFLOPS, peers)


def w4a16_gemm(small, N, K, bm, bk, **_):
    M = bm if small or bm == 16 else 1024
    a, packed = normal(F16, M, K), torch.randint(256, (N, K // 2), dtype=torch.uint8)
    scales = (torch.rand(K // bk, N) / 100 + 0.01).half()

    def unpack(packed, scales):
        nibbles = torch.stack([packed & 15, packed >> 4], -1).view(N, -1, bk)
        return ((nibbles.half() - 8) * scales.T[..., None]).reshape(N, K)

    w = unpack(packed, scales)
    expected = a.float() @ w.float().T
    peers = [
        returning("cuBLAS, weights in f16", lambda: a @ w.T, expected),
        _compiled(lambda a, *weights: a @ unpack(*weights).T, (a, packed, scales), expected),
    ]
    work = (packed.nbytes, TERABYTES) if M == 16 else (2 * M * N * K, TFLOPS)
    return Workload(f"{M}x{N}x{K}", (a, packed, scales, normal(F16, M, N)), {3: expected}, 1e-2, *work, peers)


def moe_gemm(small, experts, N, K, top, bm, gather, **_):
    """Every expert has as many rows, which lets cuBLAS do it as one batch."""
    each = bm if small else 2 * bm
    pairs = experts * each
    x, w, rows = normal(BF16, pairs // top, K), normal(BF16, experts, N, K), torch.randperm(pairs)
    ordered = x[rows // top].view(experts, each, K)
    product = torch.cat([a.float() @ b.float().T for a, b in zip(ordered, w, strict=True)])
    expected = product[rows.argsort()] if gather else product

    def routed(x, w, rows):
        y = (x[rows // top].view(experts, each, K) @ w.mT).flatten(0, 1)
        return torch.empty_like(y).index_copy_(0, rows, y)

    peers = [returning("cuBLAS, rows in order", lambda: ordered @ w.mT, product)]
    peers += [_compiled(routed, (x, w, rows), expected)] if gather else []
    blocks = _integers(torch.arange(pairs // bm) // (each // bm))
    args = (x if gather else ordered.flatten(0, 1), w, _integers(rows), blocks, normal(BF16, pairs, N))
    return Workload(f"{experts} of {each}x{N}x{K}", args, {4: expected}, 2e-2, 2 * pairs * N * K, TFLOPS, peers)


def swiglu_gemm(small, N, K, **_):
    def swiglu(x, gate, up):
        return functional.silu(x @ gate.T) * (x @ up.T)

    M = 128 if small else 4096
    inputs = normal(BF16, M, K), *(normal(BF16, N, K) * K**-0.5 for _ in range(2))
    expected = swiglu(*(tensor.float() for tensor in inputs))
    peers = _both(swiglu, inputs, expected)
    return Workload(f"{M}x{N}x{K}", (*inputs, normal(BF16, M, N)), {3: expected}, 3e-2, 4 * M * N * K, TFLOPS, peers)


def gemv(small, N, K, **_):
    w, x = normal(F16, N, K), normal(F16, K)
    expected = w.float() @ x.float()
    peers = [
        returning("cuBLAS", lambda: w @ x, expected),
        _compiled(lambda w, x: (w.float() * x.float()).sum(-1).half(), (w, x), expected),
    ]
    return Workload(f"{N}x{K}", (w, x, normal(F16, N)), {2: expected}, 1e-2, w.nbytes, TERABYTES, peers)


def skinny_gemm(small, N, K, bm, **_):
    x, w = normal(F16, bm, K), normal(F16, N, K)
    expected = x.float() @ w.float().T
    peers = [returning("cuBLAS", lambda: x @ w.T, expected)]
    return Workload(f"{bm}x{N}x{K}", (x, w, normal(F16, bm, N)), {2: expected}, 1e-2, w.nbytes, TERABYTES, peers)


def _along_rows(function, inputs, tolerance):
    """The function's own results give the outputs' shapes and types, and the answers."""
    expected = function(*inputs)
    args = (*inputs, *(torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in expected))
    peers = _both(function, inputs, *expected)
    label, moved = "x".join(map(str, inputs[0].shape)), sum(tensor.nbytes for tensor in args)
    return Workload(label, args, dict(enumerate(expected, len(inputs))), tolerance, moved, TERABYTES, peers)


def quantise_fp8(small, N, group, **_):
    def quantise(x):
        groups = x.float().unflatten(1, (-1, group))
        scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
        return (groups / scale).clamp(-448, 448).flatten(1).to(FP8), scale[..., 0]

    return _along_rows(quantise, [normal(BF16, 3 if small else 16384, N)], 0.13)  # neighbours in fp8 are 1/8 apart


def cross_entropy(small, vocabulary, **_):
    def with_gradient(x, label):
        wide, is_label = x.float(), torch.arange(vocabulary, device=x.device) == label[:, None]
        lse = wide.logsumexp(-1, keepdim=True)
        return (lse - wide.gather(1, label[:, None].long()))[:, 0], ((wide - lse).exp() - is_label.float()).to(BF16)

    M = 2 if small else 2048
    return _along_rows(with_gradient, [normal(BF16, M, vocabulary), _integers(torch.randint(vocabulary, (M,)))], 2e-2)


def router_top_k(small, experts, top, **_):
    def top_k(x):
        values, positions = x.topk(top)
        return values, positions.int()

    return _along_rows(top_k, [torch.rand(20 if small else 32768, experts).argsort().float()], 1e-6)  # with no ties


def cumsum(small, N, **_):
    return _along_rows(lambda x: (x.cumsum(-1),), [torch.rand(1 if small else 512, N)], 1e-4)


def workloads(name: str, small: bool) -> Iterator[Workload]:
    case = CASES[name]
    yield globals()[case.factory.__name__](small, **case.sizes | (case.small if small else {}))
