"""Runs `make bench-gpu` with no card, on small tensors. Its times mean nothing.

    python -m tests.support.rehearse_benchmarks [KERNEL...]

Our kernels go through the stand-in driver. PyTorch works on the CPU, `torch.compile` stops before it generates code,
and the peers that need a GPU say that they are unavailable.
"""

import sys
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch

from benchmarks import gpu
from tests.support.stub_card import stub_card
from tilemlir.runtime.arrays import as_numpy
from tilemlir.runtime.tensors import Tensor


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = time.perf_counter()

    def elapsed_time(self, end):
        return 1000 * (end.at - self.at)


def on_card(tensor):
    stub_card().adopt(array := as_numpy(tensor))
    return Tensor(array.ctypes.data, array.dtype, array.shape, array.strides, True, 0)


def call(kernel, args):
    kernel(*(on_card(value) if torch.is_tensor(value) else value for value in args))


def rehearse(kernels):
    stub_card()
    device = SimpleNamespace(kind="cpu", Event=Event, synchronize=lambda: None, call=call)
    with mock.patch("torch.compile", partial(torch.compile, backend="eager")):
        return gpu.main([*kernels, "--small", "--repeats=2"], device)


if __name__ == "__main__":
    sys.exit(rehearse(sys.argv[1:]))
