"""The dialects that tilemlir reads and writes. Each is imported when a program first uses it."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.context import Context
    from xdsl.ir import Dialect

OWN_DIALECTS = {
    "tile": "tilemlir.dialects.tile:Tile",
    "nvgpu_ext": "tilemlir.dialects.nvgpu_ext:NvgpuExt",
    "ascend": "tilemlir.dialects.ascend:Ascend",
}
_UPSTREAM_DIALECTS = {
    "builtin": "xdsl.dialects.builtin:Builtin",
    "func": "xdsl.dialects.func:Func",
    "arith": "xdsl.dialects.arith:Arith",
    "math": "xdsl.dialects.math:Math",
    "scf": "xdsl.dialects.scf:Scf",
    "memref": "xdsl.dialects.memref:MemRef",
    "cf": "xdsl.dialects.cf:Cf",
    "gpu": "tilemlir.dialects.tile:GpuTerminator",
    "linalg": "tilemlir.dialects.linalg:Linalg",
    "tensor": "tilemlir.dialects.linalg.tensor:Tensor",
    "bufferization": "xdsl.dialects.bufferization:Bufferization",
    "affine": "xdsl.dialects.affine:Affine",
    "ml_program": "xdsl.dialects.ml_program:MLProgram",
    "util": "tilemlir.dialects.util:Util",
}
_DIALECTS = _UPSTREAM_DIALECTS | OWN_DIALECTS


def load_dialect(name: str) -> Dialect:
    module, _, attribute = _DIALECTS[name].partition(":")
    dialect: Dialect = getattr(import_module(module), attribute)
    if name == "arith" or name in OWN_DIALECTS:  # another's context loads arith without us
        _declare_missing_effects()
    return dialect


def _declare_missing_effects() -> None:
    """xDSL declares none for these two ops, which would make the effects of every loop around them unknown."""
    from xdsl.dialects import arith
    from xdsl.traits import NoMemoryEffect

    for op in (arith.ExtSIOp, arith.RemUIOp):
        op.traits.add_trait(NoMemoryEffect())


DIALECT_FACTORIES = {name: partial(load_dialect, name) for name in _DIALECTS}


def make_context(allow_unregistered: bool = False) -> Context:
    from xdsl.context import Context

    context = Context(allow_unregistered=allow_unregistered)
    for name, factory in DIALECT_FACTORIES.items():
        context.register_dialect(name, factory)
    return context
