"""Finds the live array that an address points into, so that a simulation never touches any other memory."""

from __future__ import annotations

import gc
import sys
from functools import cached_property
from traceback import walk_stack
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def _instances(kinds: set[type]) -> list[Any]:
    """The collector lists no NumPy array, no container that holds only such, and no running function's variables."""
    variables = [value for frame, _ in walk_stack(sys._getframe(1)) for value in frame.f_locals.values()]
    listed, wanted = gc.get_objects(), {dict, tuple, *kinds}
    found = [each for each in listed if type(each) in kinds]
    pending = [*gc.get_referents(*listed), *variables]
    while pending := [each for each in pending if type(each) in wanted and not gc.is_tracked(each)]:
        found += [each for each in pending if type(each) in kinds]
        pending = gc.get_referents(*pending)
    return found


def _bytes_of(owner: Any) -> Bytes:
    if isinstance(owner, np.ndarray):
        return np.asarray(owner).ravel("K").view(np.uint8)
    torch = sys.modules["torch"]
    found: Bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(owner).numpy()
    return found


class Allocations:
    """Those of the NumPy arrays and the PyTorch tensors on the CPU that are alive when it is first asked."""

    def __init__(self) -> None:
        self._bytes: dict[int, Bytes] = {}

    @cached_property
    def _owners(self) -> dict[range, Any]:
        torch, owners = sys.modules.get("torch"), {}
        tensors = (torch.Tensor, torch.nn.Parameter) if torch else ()
        for found in _instances({np.ndarray, *np.ndarray.__subclasses__(), *tensors}):
            while issubclass(type(found), np.ndarray) and found.base is not None:
                found = found.base
            if issubclass(type(found), np.ndarray) and found.flags.owndata and found.flags.forc:
                start = found.__array_interface__["data"][0]
                owners[range(start, start + found.nbytes * (not found.dtype.hasobject))] = found
            elif torch and type(found) in tensors and found.is_cpu and torch._C._has_storage(found):
                storage = found.untyped_storage()
                owners[range(start := storage.data_ptr(), start + storage.nbytes() * bool(start))] = storage
        return owners

    def find(self, address: int) -> tuple[int, Bytes] | None:
        """The first address and the bytes of the whole allocation that holds `address`."""
        span = max((span for span in self._owners if address in span), key=len, default=None)
        if span is None:
            return None
        if span.start not in self._bytes:
            self._bytes[span.start] = _bytes_of(self._owners[span])
        return span.start, self._bytes[span.start]

    def pointed_to(self, addresses: NDArray[np.int64]) -> list[Bytes]:
        ordered = np.unique(addresses)
        inside = (ordered[slice(*np.searchsorted(ordered, (span.start, span.stop)))][:1] for span in self._owners)
        return list(dict(filter(None, (self.find(int(each)) for first in inside for each in first))).values())
