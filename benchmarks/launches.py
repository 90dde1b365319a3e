"""What a call costs in Python, where the stand-in driver does nothing: python -m benchmarks.launches"""

import ctypes
import time
from pathlib import Path
from typing import Any

import numpy as np

import tilemlir
from tests.support.stub_card import stub_card
from tilemlir.runtime.tensors import Tensor

CALLS, ROUNDS = 5000, 4
"""A round has more different calls than are remembered."""
N = K = 4096
F16 = np.dtype(np.float16)


def arguments(m: int, offset: int, skew: int = 0) -> list[Tensor]:
    """`skew` moves the result off its alignment."""
    shapes = (m, K), (K, N), (m, N)
    return [
        Tensor((number << 40) + offset + skew * (number == 3), F16, shape, (2 * shape[1], 2), True, 0)
        for number, shape in enumerate(shapes, 1)
    ]


def main() -> None:
    stub: Any = stub_card()
    stub.executes = False
    stub.cuTensorMapEncodeTiled = lambda *arguments: None  # the tensors have no memory
    kernel = tilemlir.compile(Path(__file__).parents[1] / "examples/kernels/gemm_relu.mlir", "sm_90a")
    kernel(*arguments(128, 0))
    kernel(*arguments(128, 0, 4))
    ctypes.CDLL(str(stub.library)).stub_set_handler(None)
    kinds = {
        "repeated": [arguments(128, 0)] * CALLS,
        "three new addresses": [arguments(128, 256 * step) for step in range(CALLS)],
        "a new M": [arguments(1 + step, 0) for step in range(CALLS)],
        "both": [arguments(1 + step, 256 * step) for step in range(CALLS)],
        "unaligned, repeated": [arguments(128, 0, 4)] * CALLS,
        "unaligned, both": [arguments(1 + step, 256 * step, 4) for step in range(CALLS)],
    }
    best = dict.fromkeys(kinds, float("inf"))
    for _ in range(ROUNDS):
        for kind, calls in kinds.items():
            start = time.process_time()
            for tensors in calls:
                kernel(*tensors)
            best[kind] = min(best[kind], (time.process_time() - start) / CALLS)
    for kind, seconds in best.items():
        print(f"{kind:20} {seconds * 1e6:6.1f} us of CPU, {seconds / best['repeated']:4.1f} times a repeated call")


if __name__ == "__main__":
    main()
