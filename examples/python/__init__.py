"""The kernels of examples/kernels, in Python. Each takes the same arguments as its twin in MLIR."""

from examples.python.attention import attention
from examples.python.elementwise import add, gather
from examples.python.gemm import gemm_relu, gemm_split_k, linear_silu
from examples.python.rows import rmsnorm, softmax

PROGRAMS = {f.__name__: f for f in (add, gemm_relu, linear_silu, gemm_split_k, softmax, rmsnorm, gather, attention)}
