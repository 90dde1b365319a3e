"""Kernels that reduce along rows. Each block takes one row."""

import tilemlir.language as T

WIDTH = 4096
rows, columns = T.dynamic("rows, columns")


@T.prim_func
def softmax(X: T.Tensor((rows, columns), T.float16), Y: T.Tensor((rows, columns), T.float16)):
    """Y = softmax(X) along rows."""
    T.annotate_pass_configs({"tl.enable_fast_math": True})
    assert columns <= WIDTH, f"rows must have at most {WIDTH} columns"
    with T.Kernel(rows) as row:
        x = T.alloc_fragment((1, WIDTH), T.float32)
        largest = T.alloc_fragment((1,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        T.copy(X[row, 0], x, pad_value=-T.infinity(T.float32))
        T.reduce_max(x, largest, dim=1)
        for i, j in T.Parallel(1, WIDTH):
            x[i, j] = T.exp(x[i, j] - largest[i])
        T.reduce_sum(x, total, dim=1)
        for i, j in T.Parallel(1, WIDTH):
            x[i, j] /= total[i]
        T.copy(x, Y[row, 0])


@T.prim_func
def rmsnorm(
    X: T.Tensor((rows, WIDTH), T.bfloat16),
    W: T.Tensor((WIDTH,), T.bfloat16),
    Y: T.Tensor((rows, WIDTH), T.bfloat16),
    eps: T.float32,
):
    """Y = X * rsqrt(mean(X^2) + eps) * W."""
    T.annotate_pass_configs({"tl.enable_fast_math": True})
    with T.Kernel(rows) as row:
        x = T.alloc_fragment((1, WIDTH), T.float32)
        square = T.alloc_fragment((1, WIDTH), T.float32)
        w = T.alloc_fragment((WIDTH,), T.float32)
        scale = T.alloc_fragment((1,), T.float32)
        T.copy(X[row, 0], x)
        T.copy(W, w)
        for i, j in T.Parallel(1, WIDTH):
            square[i, j] = x[i, j] * x[i, j]
        T.reduce_sum(square, scale, dim=1)
        for i in T.Parallel(1):
            scale[i] = T.rsqrt(scale[i] / WIDTH + eps)
        for i, j in T.Parallel(1, WIDTH):
            x[i, j] = x[i, j] * scale[i] * w[j]
        T.copy(x, Y[row, 0])
