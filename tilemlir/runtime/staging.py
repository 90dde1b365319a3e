"""Runs a kernel on a GPU from NumPy arrays, with no framework: for tile-run and the tests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from tilemlir.runtime.cuda_driver import call, find_card
from tilemlir.runtime.tensors import Tensor

_ALIGNMENT = 256


@contextmanager
def on_device(args: Sequence[object], ordinal: int = 0) -> Iterator[list[object]]:
    """Gives `args` with each array copied to a GPU, and copies them back after the block.

    A view travels with the whole contiguous array that it is a view of, and keeps its alignment.
    """
    with find_card(ordinal), ExitStack() as allocations:
        copies: dict[int, tuple[np.ndarray[Any, Any], int]] = {}

        def stage(array: np.ndarray[Any, Any]) -> Tensor:
            whole = array.base if isinstance(array.base, np.ndarray) else array
            assert whole.flags.forc, "only a view of a contiguous array can be staged"
            if id(whole) not in copies:
                allocation = call("cuMemAlloc", whole.nbytes + _ALIGNMENT)
                allocations.callback(call, "cuMemFree", allocation)
                copies[id(whole)] = whole, int(allocation) + whole.ctypes.data % _ALIGNMENT
                call("cuMemcpyHtoD", copies[id(whole)][1], whole.ctypes.data, whole.nbytes)
            address = copies[id(whole)][1] + array.ctypes.data - whole.ctypes.data
            return Tensor(address, array.dtype, array.shape, array.strides, array.flags.writeable, ordinal)

        yield [stage(value) if isinstance(value, np.ndarray) else value for value in args]
        call("cuCtxSynchronize")
        for whole, address in copies.values():
            if whole.flags.writeable:
                call("cuMemcpyDtoH", whole.ctypes.data, address, whole.nbytes)
