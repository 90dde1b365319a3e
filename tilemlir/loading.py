"""Turns whatever the Python API accepts as a program into a verified module of our own."""

from __future__ import annotations

import os

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tilemlir.diagnostics import CompileError
from tilemlir.parsing import parse_module, read_source, verify

Program = str | os.PathLike[str] | ModuleOp


def load_module(program: Program) -> ModuleOp:
    """Parses IR text or a file. A module is cloned, so that the caller's is never changed."""
    if isinstance(program, ModuleOp):
        verify(program)
        return program.clone()
    if isinstance(program, os.PathLike):
        return parse_module(read_source(program), os.fspath(program))
    if not isinstance(program, str):
        raise TypeError(f"a program is IR text, a Path or a ModuleOp, not {type(program).__name__}")
    if program.endswith(".mlir") and "\n" not in program:
        raise CompileError(f"a string is taken as IR text; to read a file, pass Path({program!r})")
    return parse_module(program)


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
