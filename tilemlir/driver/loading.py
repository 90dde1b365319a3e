"""Turns whatever the Python API accepts as a program into a verified module of our own."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, Protocol

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tilemlir.diagnostics import CompileError
from tilemlir.dialects import make_context
from tilemlir.dialects.tile.language import check_module
from tilemlir.driver.passes import run_passes
from tilemlir.from_linalg import FromLinalg, is_global, is_linalg
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.reading import read_source
from tilemlir.ir.verification import verify


class MlirModule(Protocol):
    """An `mlir.ir.Module`, from any package that ships MLIR's Python bindings."""

    @property
    def operation(self) -> Any: ...


Program = str | os.PathLike[str] | ModuleOp | MlirModule


def read_module(program: Program) -> ModuleOp:
    """Parses IR text or a file. A module is copied, so that the caller's is never changed."""
    if isinstance(program, ModuleOp):
        verify(program)
        return program.clone()
    if isinstance(program, os.PathLike):
        return parse_module(read_source(program), os.fspath(program))
    if hasattr(operation := getattr(program, "operation", None), "get_asm"):
        # Local scope writes aliases out in place, and needs nothing that surrounds the op.
        printed = partial(operation.get_asm, print_generic_op_form=True, enable_debug_info=True)  # type: ignore[union-attr]
        if "dense_resource<" in (text := printed(use_local_scope=True)):  # but it leaves out their data
            text = printed(use_local_scope=False)
        return parse_module(text, "<mlir.ir.Module>")
    if not isinstance(program, str):
        raise TypeError(f"a program is IR text, a Path, a ModuleOp or an mlir.ir.Module, not {type(program).__name__}")
    if program.endswith(".mlir") and "\n" not in program:
        raise CompileError(f"a string is taken as IR text; to read a file, pass Path({program!r})")
    return parse_module(program)


def load_module(program: Program, target: str | None = None) -> ModuleOp:
    return convert_linalg(read_module(program), target)


def convert_linalg(module: ModuleOp, target: str | None) -> ModuleOp:
    """In place, with tiles that suit `target` or else every chip."""
    if any(map(is_linalg, module.ops)):
        run_passes(make_context(), module, [FromLinalg(target)])
    return module


def check_input(module: ModuleOp) -> None:
    """`check_module`, for a module whose linalg functions are still to be converted."""
    if any(map(is_linalg, module.ops)):
        module = ModuleOp([op.clone() for op in module.ops if not (is_linalg(op) or is_global(op))])
    check_module(module)


def select_function(module: ModuleOp, entry: str | None = None) -> FuncOp:
    """The function called `entry`, or the module's only one."""
    functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp) and op.body.blocks}
    if not functions:
        raise CompileError("the program has no func.func with a body", module)
    if entry is None and len(functions) == 1:
        return next(iter(functions.values()))
    if entry is None:
        raise ValueError(f"the program has several functions, so choose one as the entry: {', '.join(functions)}")
    if entry not in functions:
        raise ValueError(f"the program has no function '{entry}'; it has {', '.join(functions)}")
    return functions[entry]
