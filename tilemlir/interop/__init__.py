"""For compilers that produce our dialects or call us as a back end. docs/embedding.md shows each function in use."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from tilemlir.diagnostics import CompileError
from tilemlir.dialects import DIALECT_FACTORIES
from tilemlir.driver.loading import MlirModule, Program, read_module
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.from_linalg import FromLinalg
from tilemlir.ir.printing import print_module

__all__ = ["FromLinalg", "from_mlir", "register_dialects", "standard_pipeline", "to_mlir"]


def register_dialects(context: Context) -> None:
    """Registers `tile`, `nvgpu_ext`, `ascend` and the upstream dialects that programs use, unless already there."""
    for name, factory in DIALECT_FACTORIES.items():
        if name not in context.registered_dialect_names:
            context.register_dialect(name, factory)


def from_mlir(module: MlirModule) -> ModuleOp:
    """A verified xDSL copy of an `mlir.ir.Module`, with its locations. Raises `CompileError`."""
    return read_module(module)


def to_mlir(program: Program, context: Any = None) -> Any:
    """An `mlir.ir.Module` with the ops and locations of `program` (IR text, a `Path` or a module).

    It belongs to `context`, or else to a new `mlir.ir.Context`. The context is made to allow unregistered dialects.
    """
    text = print_module(read_module(program), generic=True, locations=True)
    ir = _bindings(context)
    context = ir.Context() if context is None else context
    context.allow_unregistered_dialects = True
    try:
        return ir.Module.parse(text, context)
    except ir.MLIRError as error:
        raise CompileError(f"MLIR's Python bindings refuse the module: {error}") from None


def _bindings(context: object) -> Any:
    """The `ir` module that `context` comes from. Projects ship the bindings under package names of their own."""
    if context is not None and not hasattr(context, "allow_unregistered_dialects"):
        raise TypeError(f"context: expected an mlir.ir.Context, got {type(context).__name__}")
    homes = (kind.__module__.partition("._mlir_libs") for kind in type(context).__mro__)
    package = next((before for before, found, _ in homes if found), "mlir")
    try:
        return import_module(f"{package}.ir")
    except ImportError as error:
        raise ImportError(
            f"to_mlir needs MLIR's Python bindings ({error}). They are conda-forge's mlir-python-bindings; "
            "the PyPI package of that name is a placeholder"
        ) from None
