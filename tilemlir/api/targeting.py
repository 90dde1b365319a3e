"""Picks a target where the user has named none, or only a vendor."""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Set
from functools import cache
from importlib.util import find_spec

OPEN_TARGETS = {None: None, "auto": None, "cuda": "cuda", "ascend": "npu"}
"""The names that leave the choice to us, and the kind of device that each allows."""
_ON_A_CPU = {"cuda": "sm_90a", "npu": "dav-3510"}
_BY_CAPABILITY = {
    80: "sm_80", 86: "sm_86", 87: "sm_86", 88: "sm_86", 89: "sm_89", 90: "sm_90a",
    100: "sm_100a", 103: "sm_103a", 120: "sm_120a", 121: "sm_120a",
}  # fmt: skip
# The first generation has a chip called Ascend910B, with no digit after it.
_BY_CHIP = {r"Ascend910(B\d|_93)": "dav-2201", r"Ascend(950|910_95)": "dav-3510"}
_OLDER_CHIP = r"Ascend(310|610|910(Pro|Premium)?[AB]?$)"


def named_chip(target: object) -> str | None:
    """None if `target` leaves the choice to us."""
    if target is not None and not isinstance(target, str):
        raise TypeError(f"a target is a name such as 'sm_90a', not {type(target).__name__}")
    return None if target in OPEN_TARGETS else target


def _npu(ordinal: int) -> tuple[str, str | None]:
    """Its name, and its target if we know the chip."""
    chip = sys.modules["torch"].npu.get_device_name(ordinal)
    if re.match(_OLDER_CHIP, chip):
        raise RuntimeError(f"npu:{ordinal} is an {chip}, and the targets are for the Ascend A2, A3 and 950")
    return chip, next((target for start, target in _BY_CHIP.items() if re.match(start, chip)), None)


@cache
def check_npu(target: str, ordinal: int) -> None:
    """A chip that we do not know is taken to be what the user says."""
    chip, own = _npu(ordinal)
    if own not in (None, target):
        raise RuntimeError(f"the kernel is compiled for {target}, but npu:{ordinal} is an {chip}, which needs {own}")


@cache
def target_of_device(kind: str, ordinal: int) -> str:
    if kind == "npu":
        chip, target = _npu(ordinal)
        if target:
            return target
        raise RuntimeError(f"no target is known for the {chip}; name one with target='dav-2201' or 'dav-3510'")
    from tilemlir.runtime.cuda_driver import capability_of

    capability = capability_of(ordinal)
    if capability < 80:
        raise RuntimeError(f"cuda:{ordinal} is an sm_{capability} card, and the oldest target is sm_80")
    if capability not in _BY_CAPABILITY:
        slower = "so it gets sm_89's code, with no TMA and the oldest tensor core instructions"
        warnings.warn(f"cuda:{ordinal} is an sm_{capability} card, which has no target yet, {slower}", stacklevel=1)
    return _BY_CAPABILITY.get(capability, "sm_89")


def _present(kind: str) -> str | None:
    """The target of the machine's own device."""
    from tilemlir.runtime.arrays import torch_backend

    if backend := torch_backend(kind):
        return target_of_device(kind, backend.current_device())
    try:
        return target_of_device(kind, 0) if kind == "cuda" else None
    except RuntimeError:
        return None


def default_target(scopes: Set[str], kind: str | None) -> str:
    """For a call with no tensor on a device: the machine's own device, or else a chip that can be simulated here.

    `scopes` are those of the program's tiles.
    """
    if kind is None and scopes & {"l1", "l0a", "l0b", "l0c", "ub"}:
        kind = "npu"
    if kind != "npu" and "tmem" in scopes:
        return "sm_103a" if _present("cuda") == "sm_103a" else "sm_100a"
    for each in (kind,) if kind else _ON_A_CPU:
        if target := _present(each):
            return target
    has_nvrtc = find_spec("cuda") is not None and find_spec("cuda.bindings") is not None
    return _ON_A_CPU[kind] if kind else "sm_90a" if has_nvrtc else "dav-2201"
