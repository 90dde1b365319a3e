"""Kernels with no reduction."""

import tilemlir.language as T

Matrix = T.Tensor((1024, 1024), T.float32)
size, count = T.dynamic("size, count")


@T.prim_func
def add(X: Matrix, Y: Matrix, Z: Matrix):
    """Z = X + Y. Each block streams 64 rows through on-chip memory, four rows at a time."""
    with T.Kernel(16) as block:
        x = T.alloc_shared((4, 1024), T.float32)
        y = T.alloc_shared((4, 1024), T.float32)
        z = T.alloc_shared((4, 1024), T.float32)
        for step in T.Pipelined(16, num_stages=2):
            row = block * 64 + step * 4
            T.copy(X[row : row + 4, :], x)
            T.copy(Y[row : row + 4, :], y)
            for i, j in T.Parallel(4, 1024):
                z[i, j] = x[i, j] + y[i, j]
            T.copy(z, Z[row : row + 4, :])


@T.prim_func
def gather(X: T.Tensor((size,), T.float32), Index: T.Tensor((count,), T.int32), Y: T.Tensor((count,), T.float32)):
    """Y[i] = X[Index[i]]. An index outside X reads as 0."""
    with T.Kernel(T.ceildiv(count, 256)) as block:
        where = T.alloc_fragment((256,), T.int32)
        found = T.alloc_fragment((256,), T.float32)
        T.copy(Index[block * 256], where)
        for i in T.Parallel(256):
            found[i] = X[where[i]]
        T.copy(found, Y[block * 256])
