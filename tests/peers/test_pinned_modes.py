"""Each mode that the compiler may emit is run by a kernel of Triton's, to NumPy's answer."""

import numpy as np
from ml_dtypes import bfloat16

from tests.peers.test_triton import laid_out_gemm, pointer_gemm, tma_gemm
from tests.support.pinned_modes import PINNED, SWIZZLES


def test_the_table_of_modes():
    modes = laid_out_gemm(np.float16, 64, transposed=True, in_registers=True)
    for swizzle in SWIZZLES:
        modes |= laid_out_gemm(np.float16, swizzle, transposed=False)
        modes |= laid_out_gemm(np.float16, swizzle, transposed=True)
        modes |= tma_gemm((64, swizzle // 2, swizzle // 2))[0] | tma_gemm((64, swizzle // 2, 64), split=3)[0]
    modes |= tma_gemm((64, 8, 16), b_major="MN")[0] | tma_gemm((64, 8, 16), split=3)[0]
    for dtype, result in ((bfloat16, np.float32), (np.float32, np.float32), (np.int8, np.int32)):
        modes |= tma_gemm((64, 64, 32), dtype, result=result)[0] | pointer_gemm(80, dtype, "K", "K")
    modes |= pointer_gemm(80, np.float16, "MN", "MN")
    assert PINNED - modes == set()
