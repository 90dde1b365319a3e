"""It goes to the cubin and no further, so TileLang's host code is not built. Fast math is on, as in its examples."""

import tilelang
import tilelang.language as T
from tilelang import tvm
from tilelang.cuda.backend import tilelang_callback_cuda_compile

from benchmarks.contenders import COLUMNS, DEPTH, HEADS, LENGTH, ROWS, SIZE, serve, stages

SETTINGS = {tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def gemm_relu(stages, in_tensor_memory):
    matrix = T.Tensor((SIZE, SIZE), "float16")

    @T.prim_func
    def main(A: matrix, B: matrix, C: matrix):
        with T.Kernel(SIZE // 256, SIZE // 128, threads=256) as (bn, bm):
            a, b = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 256), "float16")
            total = T.alloc_fragment((128, 256), "float32")
            if in_tensor_memory:
                product, done = T.alloc_tmem((128, 256), "float32"), T.alloc_barrier(1)
            else:
                T.clear(total)
            for k in T.Pipelined(SIZE // 64, num_stages=stages):
                T.copy(A[bm * 128, k * 64], a)
                T.copy(B[k * 64, bn * 256], b)
                if in_tensor_memory:
                    T.gemm(a, b, product, mbar=done, clear_accum=k == 0)
                else:
                    T.gemm(a, b, total)
            if in_tensor_memory:
                T.copy(product, total)
            for i, j in T.Parallel(128, 256):
                total[i, j] = T.max(total[i, j], 0)
            T.copy(total, C[bm * 128, bn * 256])

    return main


def attention(stages, in_tensor_memory):
    heads, by_rows = T.Tensor((HEADS, LENGTH, DEPTH), "float16"), T.GemmWarpPolicy.FullRow

    @T.prim_func
    def main(Q: heads, K: heads, V: heads, Out: heads):
        with T.Kernel(LENGTH // 128, HEADS, threads=256) as (bq, h):
            q, k = T.alloc_shared((128, DEPTH), "float16"), T.alloc_shared((128, DEPTH), "float16")
            v = T.alloc_shared((128, DEPTH), "float16")
            s, p = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128, 128), "float16")
            o = T.alloc_fragment((128, DEPTH), "float32")
            most, weight = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            part, decay = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            T.copy(Q[h, bq * 128, 0], q)
            T.clear(o)
            T.clear(weight)
            T.fill(most, -T.infinity("float32"))
            for step in T.Pipelined(bq + 1, num_stages=stages):
                T.copy(K[h, step * 128, 0], k)
                for i, j in T.Parallel(128, 128):
                    s[i, j] = T.if_then_else(step * 128 + j <= bq * 128 + i, 0, -T.infinity("float32"))
                T.gemm(q, k, s, transpose_B=True, policy=by_rows)
                T.reduce_max(s, part, dim=1)
                for i in T.Parallel(128):
                    larger = T.max(most[i], part[i] * 0.12751743)
                    decay[i] = T.exp2(most[i] - larger)
                    most[i] = larger
                for i, j in T.Parallel(128, 128):
                    s[i, j] = T.exp2(s[i, j] * 0.12751743 - most[i])
                T.reduce_sum(s, part, dim=1)
                for i in T.Parallel(128):
                    weight[i] = weight[i] * decay[i] + part[i]
                for i, j in T.Parallel(128, DEPTH):
                    o[i, j] *= decay[i]
                T.copy(s, p)
                T.copy(V[h, step * 128, 0], v)
                T.gemm(p, v, o, policy=by_rows)
            for i, j in T.Parallel(128, DEPTH):
                o[i, j] /= weight[i]
            T.copy(o, Out[h, bq * 128, 0])

    return main


def softmax(stages, in_tensor_memory):
    matrix = T.Tensor((ROWS, COLUMNS), "float16")

    @T.prim_func
    def main(X: matrix, Y: matrix):
        with T.Kernel(ROWS, threads=256) as row:
            x = T.alloc_fragment((1, COLUMNS), "float32")
            most, total = T.alloc_fragment((1,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], x)
            T.reduce_max(x, most, dim=1)
            for i, j in T.Parallel(1, COLUMNS):
                x[i, j] = T.exp(x[i, j] - most[i])
            T.reduce_sum(x, total, dim=1)
            for i, j in T.Parallel(1, COLUMNS):
                x[i, j] /= total[i]
            T.copy(x, Y[row, 0])

    return main


def rmsnorm(stages, in_tensor_memory):
    matrix = T.Tensor((ROWS, COLUMNS), "bfloat16")

    @T.prim_func
    def main(X: matrix, W: T.Tensor((COLUMNS,), "bfloat16"), Y: matrix, eps: T.float32):
        with T.Kernel(ROWS, threads=256) as row:
            x, square = T.alloc_fragment((1, COLUMNS), "float32"), T.alloc_fragment((1, COLUMNS), "float32")
            total = T.alloc_fragment((1,), "float32")
            T.copy(X[row, 0], x)
            for i, j in T.Parallel(1, COLUMNS):
                square[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(square, total, dim=1)
            for i, j in T.Parallel(1, COLUMNS):
                x[i, j] *= T.rsqrt(total[i] / COLUMNS + eps) * W[j]
            T.copy(x, Y[row, 0])

    return main


def cubin(kernel: str, target: str) -> bytes:
    if kernel in globals():
        function = globals()[kernel](stages(kernel, target), target == "sm_100a")
    else:
        from benchmarks.llm import CASES

        function = CASES[kernel].program(T)
    chip = tvm.target.Target({"kind": "cuda", "arch": target})
    with tvm.transform.PassContext(opt_level=3, config=SETTINGS), chip:
        source = tilelang.lower(function, target=chip).kernel_source
        return bytes(tilelang_callback_cuda_compile(source, chip, SETTINGS))


if __name__ == "__main__":
    serve(cubin)
