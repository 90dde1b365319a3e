"""A kernel as a repository for TileLang would hold it. Nothing in this folder names tilemlir."""

import tilelang
from tilelang import language as T


@tilelang.jit(pass_configs={tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True})
def scale_rows(hidden: int, with_bias: bool = False) -> tilelang.JITKernel:
    tokens = T.dynamic("tokens")

    @T.prim_func
    def kernel(
        x: T.Tensor[(tokens, hidden), T.float32],
        scale: T.Tensor[(tokens,), T.float32],
        out: T.Tensor[(tokens, hidden), T.float32],
        bias: T.Tensor[(hidden,), T.float32],
    ):
        with T.Kernel(tokens, threads=128) as token:
            for j in T.Parallel(hidden):
                out[token, j] = x[token, j] * scale[token] + (bias[j] if with_bias else 0)

    return kernel
