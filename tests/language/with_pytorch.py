"""Checks that run with PyTorch's tensors on any device. The inputs are small integers, so each answer is exact."""

import pytest

import tilemlir
import tilemlir.language as T


@tilemlir.jit
def matmul(A, B, block_M=64, block_N=64, stages=2):
    M, (N, K) = T.dynamic("M"), T.const("N, K")
    A: T.Tensor((M, K), T.bfloat16)
    B: T.Tensor((K, N), T.bfloat16)
    C = T.empty((M, N), T.float32)
    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), threads=128) as (bx, by):
        a, b = T.alloc_shared((block_M, 32), T.bfloat16), T.alloc_shared((32, block_N), T.bfloat16)
        c = T.alloc_fragment((block_M, block_N), T.float32)
        T.clear(c)
        for k in T.Pipelined(T.ceildiv(K, 32), num_stages=stages):
            T.copy(A[by * block_M, k * 32], a)
            T.copy(B[k * 32, bx * block_N], b)
            T.gemm(a, b, c)
        T.copy(c, C[by * block_M, bx * block_N])
    return C


@tilemlir.jit
def tally(X, Rows, Total, weight: T.float32, shift: T.int32, block=64):
    """Adds to `Total`, and returns the rows that were picked and which of them are positive."""
    n, count = T.dynamic("n, count")
    X: T.Tensor((n,), T.float32)
    Rows: T.Tensor((count,), T.int64)
    Total: T.Tensor((1,), T.float32)
    Picked, Positive = T.empty((count,), T.float32), T.empty((count,), T.bool)
    with T.Kernel(T.ceildiv(count, block)) as bx:
        for i in T.Parallel(block):
            at = bx * block + i
            if at < count:
                value = X[Rows[at] + shift]
                Picked[at], Positive[at] = value, value > 0
                T.atomic_add(Total[0], value * weight)
    return Picked, Positive


def factors(torch, device, rows=72):
    return [torch.randint(-3, 4, shape, device=device).bfloat16() for shape in ((rows, 40), (40, 80))]


def product(a, b):
    return (a.double() @ b.double()).float()


def tally_inputs(torch, device):
    x, rows = torch.randint(-3, 4, (50,), device=device).float(), torch.randint(0, 49, (70,), device=device)
    return x, rows, torch.zeros(1, device=device)


def check_results(torch, device):
    a, b = factors(torch, device)
    c = matmul(a, b)
    assert c.device == a.device and torch.equal(c, product(a, b))
    assert matmul(a[:0], b).shape == (0, 80)
    x, rows, total = tally_inputs(torch, device)
    picked, positive = tally(x, rows, total, 2.0, 1)
    assert torch.equal(picked, x[rows + 1]) and torch.equal(positive, picked > 0) and total == 2 * picked.sum()


def check_compiled_op(torch, device, backend):
    op = matmul.compile(N=80, K=40).as_torch_op(f"tilemlir_tests::matmul_{backend}")

    def model(a, b):
        return op(a * 2, b.t().contiguous().t() + 1).relu() + 1

    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for rows in (72, 9):
        a, b = factors(torch, device, rows)
        assert torch.equal(compiled(a, b), product(a * 2, b + 1).relu() + 1)


def check_mutating_op(torch, device, backend):
    op = tally.compile().as_torch_op(f"tilemlir_tests::tally_{backend}")
    x, rows, total = tally_inputs(torch, device)
    torch.library.opcheck(op, (x, rows, total.clone(), 2.0, 1), test_utils=("test_schema", "test_faketensor"))

    def model(x, rows, total):
        picked, positive = op(x, rows, total, 2.0, 1)
        return picked * positive + total

    picked = x[rows + 1]
    got = torch.compile(model, backend=backend, fullgraph=True)(x, rows, total)
    assert total == 2 * picked.sum() and torch.equal(got, picked.relu() + total)
    with pytest.raises(ValueError, match="the form 'namespace::name'"):
        tally.compile().as_torch_op("tally")


def check_versions(torch, device, call):
    """`call` takes the arguments of `tally`. Autograd must notice that a tensor which it saved has been written."""
    x, rows, total = tally_inputs(torch, device)
    weight = torch.ones(1, device=device, requires_grad=True)
    of_input, of_total = (weight * x).sum(), (weight * total).sum()
    call(x, rows, total, 2.0, 1)
    of_input.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_total.backward()
    with torch.inference_mode():
        x, rows, total = tally_inputs(torch, device)
        picked, _ = call(x, rows, total, 2.0, 1)
        assert total == 2 * picked.sum()
