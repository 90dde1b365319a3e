"""Gemms in the MX formats on the 950's cube core, against NumPy."""

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.narrow_programs import packed
from tests.support.scaled_gemms import FP4, FP8, POWER

M, N = T.dynamic("M, N")
K = 704
"""No multiple of a trip's depth, so the last window of scales is ragged."""


def mx_gemm(left, right, bm, bn, bk, keeps_scales):
    """With `keeps_scales`, those for all of K are loaded once, and the vector cores double the result."""
    trips, each = -(-K // bk), bk // 32
    width = each * trips if keeps_scales else each

    @T.prim_func
    def mx_gemm(
        A: T.Tensor((M, K), left),
        B: T.Tensor((N, K), right),
        SA: T.Tensor((M, K // 32), POWER),
        SB: T.Tensor((N, K // 32), POWER),
        C: T.Tensor((M, N), T.float32),
    ):
        with T.Kernel(T.ceildiv(N, bn), T.ceildiv(M, bm)) as (x, y):
            a, b = T.alloc_shared((bm, bk), left), T.alloc_shared((bn, bk), right)
            sa, sb = T.alloc_shared((bm, width), POWER), T.alloc_shared((bn, width), POWER)
            c = T.alloc_fragment((bm, bn), T.float32)
            T.clear(c)
            if keeps_scales:
                T.copy(SA[y * bm, 0], sa)
                T.copy(SB[x * bn, 0], sb)
            for k in T.Pipelined(trips):
                T.copy(A[y * bm, k * bk], a)
                T.copy(B[x * bn, k * bk], b)
                first = k * each if keeps_scales else 0
                if not keeps_scales:
                    T.copy(SA[y * bm, k * each], sa)
                    T.copy(SB[x * bn, k * each], sb)
                T.gemm_blockscaled(a, b, c, sa[:, first : first + each], sb[:, first : first + each], transpose_B=True)
            if keeps_scales:
                for i, j in T.Parallel(bm, bn):
                    c[i, j] *= 2
            T.copy(c, C[y * bm, x * bn])

    return mx_gemm


@pytest.mark.parametrize(
    "case", [(FP8, "float8_e5m2", 48, 256, 256, False), (FP4, FP4, 32, 48, 128, False), (FP4, FP4, 200, 24, 384, True)]
)
def test_the_cube_core_applies_the_scales(case):
    kernel, random = tilemlir.compile(mx_gemm(*case), "dav-3510"), np.random.default_rng(0)
    a, b = (random.choice([-6, -1.5, 0, 0.5, 1, 3], (rows, K)) for rows in (53, 70))
    sa, sb = (random.choice([0.5, 1, 2, 4], (len(each), K // 32)) for each in (a, b))
    given = [x.astype(kind) for x, kind in zip((a, b), case, strict=False)]
    c = np.zeros((53, 70), np.float32)
    kernel.simulate(
        *(packed(x) if case[0] == FP4 else x for x in given), sa.astype(POWER), sb.astype(POWER), c, cores=2
    )
    np.testing.assert_array_equal(c, (a * sa.repeat(32, 1)) @ (b * sb.repeat(32, 1)).T * (1 + case[-1]))
    assert "MmadMx" in kernel.source and ("__cube__" in kernel.source) != case[-1]
    assert not any("scales" in remark.message for remark in kernel.remarks)
