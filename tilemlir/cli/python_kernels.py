"""Finds the kernel that `file.py:name` or `file.py:name(N=256)` means on a command line."""

from __future__ import annotations

import ast
import re
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from tilemlir.diagnostics import CompileError, SourceFile, remark
from tilemlir.ir.interface import Traced
from tilemlir.ir.reading import read_source

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_FORM = re.compile(r"(?P<file>.+?\.py)(?::(?P<name>\w+)(?P<call>\(.*\))?)?", re.DOTALL)


def is_python_kernel(word: str) -> bool:
    return _FORM.fullmatch(word) is not None


def python_kernel(word: str) -> ModuleOp:
    """Runs the file, as an import would. What is in parentheses is for a function, with or without `jit`."""
    from tilemlir.api.jitting import JitFunction
    from tilemlir.api.kernel import Kernel

    found = _FORM.fullmatch(word)
    assert found
    file, name = found["file"], found["name"]
    read_source(file)  # for its errors
    try:
        call = ast.parse(f"f{found['call'] or '()'}", mode="eval").body
        assert isinstance(call, ast.Call)
        args = list(map(ast.literal_eval, call.args))
        kwargs = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError, AssertionError):
        raise CompileError(
            f"the arguments in '{word}' must be literals, as in {name}(N=256, dtype='float16')"
        ) from None
    sys.path.insert(0, folder := str(Path(file).resolve().parent))
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the result
            names = runpy.run_path(file, run_name=Path(file).stem)
            if name not in names:
                known = [key for key, value in names.items() if isinstance(value, Traced | JitFunction | Kernel)]
                others = f"; it has {', '.join(known)}" if known else ""
                raise CompileError(
                    f"{f'{file} has no {name}' if name else f'name a kernel, as in {file}:name'}{others}"
                )
            program = names[name]
            if hasattr(program, "__wrapped__") and isinstance(program.__wrapped__, JitFunction):  # under autotune
                program = program.__wrapped__
            if callable(program) and not isinstance(program, Kernel | JitFunction):
                program = program(*args, **kwargs)
            elif isinstance(program, JitFunction):
                program = program._remembered(args, kwargs).kernel  # which has the options of jit
    except CompileError:
        raise
    except Exception as error:
        raise CompileError(f"'{word}' raised {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    if not isinstance(program, Traced | Kernel):
        raise CompileError(f"'{word}' is no T.prim_func, jit function or kernel, but a {type(program).__name__}")
    module, remarks = (
        (program.module, program.remarks)
        if isinstance(program, Traced)
        else (program._written.module(), program._written.remarks)
    )
    for each in remarks:
        remark(SourceFile(each.file).location(each.line, each.column), each.message)
    return module.clone()
