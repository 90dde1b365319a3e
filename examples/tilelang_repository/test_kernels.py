"""Run these with no GPU: pytest --tilemlir-target=sm_90a test_kernels.py"""

import pytest
import tilelang.testing
import torch
from kernels import scale_rows


def check(tokens, hidden, with_bias):
    x, scale = torch.randn(tokens, hidden, device="cuda"), torch.randn(tokens, device="cuda")
    bias = torch.randn(hidden).cuda() if with_bias else None
    out = torch.empty_like(x)
    scale_rows(hidden, with_bias)(x, scale, out, bias)
    torch.cuda.synchronize()
    torch.testing.assert_close(out, x * scale[:, None] + (bias if with_bias else 0))


@tilelang.testing.requires_cuda
@pytest.mark.parametrize("with_bias", [False, True])
def test_scale_rows(with_bias):
    check(5, 256, with_bias)


@tilelang.testing.requires_cuda_compute_version_ge(10)
def test_odd_rows_on_blackwell():
    check(3, 77, True)
