"""`kernel.export`: the files from which a C++ project builds a kernel."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import StringAttr

from tilemlir.api.loading import describe
from tilemlir.driver.preparing import Written, only_function
from tilemlir.ir.arguments import MemrefParameter, Signature
from tilemlir.ir.interface import Interface
from tilemlir.lowering.c_names import comment_text, function_identifier, string_literal

_OURS = "Exported by tilemlir"
_CUDA_PROJECT = """\
project({library} LANGUAGES CUDA)
add_library({library} SHARED {sources})
set_target_properties({library} PROPERTIES CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF CUDA_SEPARABLE_COMPILATION OFF)
target_compile_options({library} PRIVATE -gencode=arch=compute_{number},code={target})
"""
_ASCEND_PROJECT = """\
set(CMAKE_ASC_ARCHITECTURES "{target}" CACHE STRING "NPU architecture")
find_package(ASC REQUIRED)
project({library} LANGUAGES ASC CXX)
add_library({library} SHARED {sources})
target_compile_options({library} PRIVATE -O2 --cce-auto-sync=off)
"""
_HEADER = """\
// {ours} for {target}.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// The bytes of device memory that a call needs as its workspace. That is often 0.
{workspace_size};

// Queues the kernel on `stream`. Returns 0, -1 for a failed assertion, -2 for a workspace that is too small, or the
// runtime's own status. A tensor is its device pointer, then each size that is ? below, then each such stride, in
// elements. A float of under 32 bits is passed as its bits. A tensor that is written must not overlap another.
{arguments}
{launcher};

#ifdef __cplusplus
}}
#endif
"""


def renamed(written: Written, name: str) -> Written:
    """The names of the launcher and of all kernels follow from the function's."""
    if not isinstance(name, str) or not name.isidentifier() or function_identifier(name) != name:
        raise ValueError(f"name: {name!r} cannot be a function's name in C")
    module = written.module().clone()
    only_function(module).sym_name = StringAttr(name)
    return replace(written, module=lambda: module, key=lambda: f"as {name}: {written.key()}")


def export(folder: Path, name: str, target: str, source: str, interface: Interface, signature: Signature) -> None:
    suffix, heading = ".cu" if target.startswith("sm_") else ".asc", f"// {_OURS} for {target}.\n"
    sources = {f"{name}{suffix}"}
    for other in (*folder.glob("*.cu"), *folder.glob("*.asc")):
        if (first := _first_line(other)).startswith(f"// {_OURS}") and other.name not in sources:
            if first != heading:
                raise ValueError(f"{other} is for another chip than {target}; export each chip to a folder of its own")
            sources.add(other.name)
    library = re.sub(r"\W", "_", folder.resolve().name, flags=re.ASCII) or "kernels"
    project = (_CUDA_PROJECT if suffix == ".cu" else _ASCEND_PROJECT).format(
        library=library, sources=" ".join(sorted(sources)), target=target, number=target.removeprefix("sm_")
    )
    description = string_literal(describe(target, interface, signature))
    files = {
        f"{name}{suffix}": f"{heading}{source}\n// For tilemlir.load.\n"
        f'extern "C" const char* {name}_description() {{ return {description}; }}\n',
        f"{name}.h": _header(name, target, source, signature),
        "CMakeLists.txt": f"# {_OURS}, which writes this file again at each export to this folder.\n"
        f"cmake_minimum_required(VERSION 3.18)\n{project}"
        f"target_include_directories({library} INTERFACE ${{CMAKE_CURRENT_SOURCE_DIR}})\n",
    }
    for path in map(folder.joinpath, files):
        if path.exists() and _OURS not in _first_line(path):
            raise ValueError(f"{path} was not written by export, so it is left alone; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text, "utf-8", "backslashreplace")


def _first_line(path: Path) -> str:
    with path.open(errors="replace") as file:
        return file.readline()


def _header(name: str, target: str, source: str, signature: Signature) -> str:
    def prototype(function: str) -> str:
        if not (found := re.search(rf'^extern "C" ((?:int|size_t) {function}\([^)]*\))', source, re.MULTILINE)):
            raise ValueError(f"the source must define {function}")
        return found[1].replace("()", "(void)")

    def spell(sizes: tuple[int | None, ...]) -> str:
        return f"({', '.join('?' if size is None else str(size) for size in sizes)})"

    arguments = [
        f"//   {comment_text(each.name.removeprefix('%'))}: {each.dtype} {spell(each.shape)}"
        + (", contiguous" if each.strides is None else f", with the strides {spell(each.strides)}")
        + ", written" * each.written
        if isinstance(each, MemrefParameter)
        else f"//   {comment_text(each.name.removeprefix('%'))}: {each.dtype}"
        for each in signature.parameters
    ]
    return _HEADER.format(
        ours=_OURS,
        target=target,
        workspace_size=prototype(f"{name}_workspace_size"),
        launcher=prototype(name),
        arguments="\n".join(arguments) or "//",
    )
