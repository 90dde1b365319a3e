"""What the NumPy references share."""

import math

import ml_dtypes
import numpy as np

LOG2E = math.log2(math.e)
F16, BF16, F32, FP8 = np.float16, ml_dtypes.bfloat16, np.float32, ml_dtypes.float8_e4m3fn


def normal(rng, shape, dtype, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(dtype)


def wide(*arrays):
    return [a.astype(np.float64) for a in arrays]


def softmax(s):
    e = np.exp(s - s.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True), np.log(e.sum(-1)) + s.max(-1)
