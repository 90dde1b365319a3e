"""CPU seconds for a whole `simulate` call on NVIDIA targets, interpreter included, with every check and in one process.

Each figure is that of a second call, so the build is left out.
"""

import os
import sys
import time

import ml_dtypes
import numpy as np

import tilemlir
import tilemlir.language as T
from examples.python import rows

ROWS, WIDTH, SIDE = 512, 4096, 1024


@T.prim_func
def cast_to_fp8(
    X: T.Tensor((ROWS, WIDTH), T.bfloat16),
    Y: T.Tensor((ROWS, WIDTH), T.float8_e4m3fn),
    Scale: T.Tensor((ROWS, WIDTH // 128), T.float32),
):
    with T.Kernel(ROWS // 32, WIDTH // 128, threads=128) as (row, group):
        x, largest = T.alloc_fragment((32, 128), T.float32), T.alloc_fragment((32,), T.float32)
        y = T.alloc_shared((32, 128), T.float8_e4m3fn)
        T.copy(X[row * 32, group * 128], x)
        T.reduce_absmax(x, largest, dim=1)
        for i in T.Parallel(32):
            Scale[row * 32 + i, group] = T.max(largest[i], 1e-4) / 448
        for i, j in T.Parallel(32, 128):
            y[i, j] = x[i, j] * (448 / T.max(largest[i], 1e-4))
        T.copy(y, Y[row * 32, group * 128])


@T.prim_func
def swiglu(X: T.Tensor((ROWS, 2 * WIDTH), T.bfloat16), Y: T.Tensor((ROWS, WIDTH), T.bfloat16)):
    with T.Kernel(ROWS, WIDTH // 1024, threads=128) as (row, part):
        for j in T.Parallel(1024):
            gate = T.cast(X[row, part * 1024 + j], T.float32)
            Y[row, part * 1024 + j] = gate / (1 + T.exp(-gate)) * T.cast(X[row, WIDTH + part * 1024 + j], T.float32)


Square = T.Tensor((SIDE, SIDE), T.float16)


@T.prim_func
def gemm(A: Square, B: Square, C: Square):
    with T.Kernel(SIDE // 128, SIDE // 128, threads=128) as (n, m):
        a, b = T.alloc_shared((128, 32), T.float16), T.alloc_shared((32, 128), T.float16)
        c = T.alloc_fragment((128, 128), T.float32)
        T.clear(c)
        for k in T.Pipelined(SIDE // 32, num_stages=3):
            T.copy(A[m * 128, k * 32], a)
            T.copy(B[k * 32, n * 128], b)
            T.gemm(a, b, c)
        T.copy(c, C[m * 128, n * 128])


def normal(dtype, *shapes):
    return [np.random.default_rng(0).standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def cases():
    matrix, bf16 = (ROWS, WIDTH), ml_dtypes.bfloat16
    outputs = np.zeros(matrix, ml_dtypes.float8_e4m3fn), np.zeros((ROWS, WIDTH // 128), np.float32)
    yield "cast_to_fp8", cast_to_fp8, "sm_90a", [*normal(bf16, matrix), *outputs]
    yield "swiglu", swiglu, "sm_90a", normal(bf16, (ROWS, 2 * WIDTH), matrix)
    yield "rmsnorm", rows.rmsnorm, "sm_90a", [*normal(bf16, matrix, WIDTH, matrix), 1e-5]
    yield "softmax", rows.softmax, "sm_90a", normal(np.float16, matrix, matrix)
    for target in ("sm_80", "sm_90a", "sm_100a"):
        yield "gemm", gemm, target, normal(np.float16, *[(SIDE, SIDE)] * 3)


def main() -> None:
    os.environ["TILEMLIR_SIMULATION_JOBS"] = "1"
    for name, function, target, arguments in cases():
        if name in sys.argv or len(sys.argv) == 1:
            kernel = tilemlir.compile(function, target)
            kernel.simulate(*arguments)
            began = time.process_time()
            kernel.simulate(*arguments)
            print(f"{name:12} {target:8} {time.process_time() - began:6.2f}", flush=True)


if __name__ == "__main__":
    main()
