"""How a program asks for a chip's quick approximations: by MLIR's `fastmath` flags on its ops."""

from __future__ import annotations

from collections.abc import Mapping
from enum import EnumType, StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xdsl.ir import Operation


class _AnyKey(EnumType):
    def __getattr__(cls, name: str) -> str:
        """TileLang's other keys tune its own compiler, and change nothing here."""
        if name in cls.__members__:
            return cls.__members__[name]
        if not name.isupper():
            raise AttributeError(name)
        return name.lower().replace("_", ".", 1)


class PassConfigKey(StrEnum, metaclass=_AnyKey):
    """The keys of `pass_configs`."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"


def asks_for_fast_math(pass_configs: Mapping[Any, Any] | None) -> bool:
    if pass_configs is None:
        return False
    if not isinstance(pass_configs, Mapping):
        raise TypeError(f"pass_configs is a dict, not {type(pass_configs).__name__}")
    key = PassConfigKey.TL_ENABLE_FAST_MATH.value
    asked = pass_configs.get(key, False)
    if asked not in (True, False, None):
        raise TypeError(f"pass_configs['{key}'] is True or False, not {asked!r}")
    return bool(asked)


def allow_approximations(op: Operation) -> None:
    """Adds `afn` and `arcp` to the flags of `op` and of every op inside it that takes flags, and marks reductions."""
    from xdsl.dialects.arith import FastMathFlagsAttr
    from xdsl.dialects.builtin import UnitAttr
    from xdsl.dialects.utils import FastMathFlag

    for inner in op.walk():
        if isinstance(flags := inner.properties.get("fastmath"), FastMathFlagsAttr):
            wider = {*flags.data, FastMathFlag.APPROX_FUNC, FastMathFlag.ALLOW_RECIP}
            inner.properties["fastmath"] = FastMathFlagsAttr(wider)
        elif inner.name == "tile.reduce":
            inner.attributes["fastmath"] = UnitAttr()


def may_approximate(op: Operation) -> bool:
    """Whether `op` has `afn`, or is a division with `arcp`."""
    flags = getattr(op.properties.get("fastmath"), "data", ())
    return "afn" in flags or (op.name == "arith.divf" and "arcp" in flags)
