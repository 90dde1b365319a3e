"""What both tools need for a report or a timeline."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

from tilemlir.cli.output import write_output
from tilemlir.cli.python_kernels import is_python_kernel

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilemlir.driver.loading import Program
    from tilemlir.ir.arguments import Signature
    from tilemlir.performance.analyse import Model
    from tilemlir.performance.timeline import Timeline

_Product = TypeVar("_Product")
FIGURE_HELP = "estimate for another model of the chip, such as cores=114 or dram_gb_per_s=2000"
TIMELINE_HELP = "write a Perfetto trace and a picture, as NAME.json and NAME.svg (default: timeline)"
TIMELINE = "timeline"


def join_values(argv: Sequence[str]) -> list[str]:
    """argparse would take an --arg such as -1e-3 or -inf for an option, and the input for the name of a timeline."""
    words = iter(argv)
    joined = [f"{w}={v}" if w in ("--arg", "-arg") and (v := next(words, None)) is not None else w for w in words]
    return [
        f"{word}={TIMELINE}" if word in ("--timeline", "-timeline") and _is_input(following) else word
        for word, following in pairwise([*joined, ""])
    ]


def _is_input(word: str) -> bool:
    return word.endswith(".mlir") or is_python_kernel(word)


def one_function(program: Program, target: str | None, entry: str | None) -> tuple[ModuleOp, Signature]:
    """A module that holds only the chosen function, and its signature, which lowering would blur."""
    from tilemlir.driver.loading import load_module, select_function
    from tilemlir.ir.arguments import Signature

    module = load_module(program, target)
    function = select_function(module, entry)
    for other in [op for op in module.ops if op is not function]:
        module.body.block.erase_op(other)
    return module, Signature.of(function)


def model_of_lowered(module: ModuleOp, signature: Signature) -> Model:
    from tilemlir.diagnostics import CompileError
    from tilemlir.dialects.tile import marks
    from tilemlir.driver.loading import select_function
    from tilemlir.driver.pipelines import emit_source
    from tilemlir.performance.analyse import Model
    from tilemlir.runtime.plan import Plan
    from tilemlir.targets import target_of

    if not marks.TARGET.is_on(module):
        raise CompileError("a report is for one chip, so it needs a target, such as --target=sm_90a")
    function = select_function(module)
    return Model(emit_source(module), target_of(module), function, Plan(function, signature))


def with_model(program: Program, target: str, entry: str | None, use: Callable[[Model], _Product]) -> _Product:
    """For a program that is known to be valid. If ptxas refuses a kernel in `use`, that kernel changes form."""
    from tilemlir.dialects import make_context
    from tilemlir.driver.passes import run_passes
    from tilemlir.driver.pipelines import standard_pipeline
    from tilemlir.driver.restraining import with_retreats

    module, signature = one_function(program, target, entry)
    return with_retreats(
        module,
        target,
        lambda copy, hook: run_passes(make_context(), copy, standard_pipeline(target), after=hook),
        lambda lowered: use(model_of_lowered(lowered, signature)),
    )


def model_of(program: Program, target: str, entry: str | None = None) -> Model:
    return with_model(program, target, entry, lambda model: model)


def read_figures(texts: Sequence[str]) -> dict[str, float]:
    figures = {}
    for text in texts:
        name, _, value = text.partition("=")
        try:
            number = float(value if name.strip() else "")
        except ValueError:
            raise ValueError(f"--figure takes NAME=NUMBER, such as cores=114, not '{text}'") from None
        figures[name.strip()] = int(number) if number.is_integer() and abs(number) < 2**53 else number
    return figures


def timeline_files(name: str, *others: str) -> tuple[str, str]:
    """`others` are the files that the run reads or writes besides."""
    stem = name.rpartition(".")[0] if name.lower().endswith((".json", ".svg")) else name
    if os.path.basename(stem) in ("", "-", ".", "..") or name.endswith(".mlir"):
        raise ValueError(f"--timeline takes a name for its two files, such as out/gemm, not '{name}'")
    files = f"{stem}.json", f"{stem}.svg"
    if clash := next((file for file in files if os.path.realpath(file) in map(os.path.realpath, others)), None):
        raise ValueError(f"--timeline would overwrite '{clash}', which this run also uses; give it another name")
    if folder := next(filter(os.path.isdir, files), None):
        raise ValueError(f"--timeline cannot write '{folder}', which is a folder; give it another name")
    return files


def write_timeline(timelines: Sequence[Timeline], files: tuple[str, str]) -> None:
    from tilemlir.performance.picture import as_picture
    from tilemlir.performance.timeline import as_trace

    for file, text in zip(files, (as_trace(timelines), as_picture(timelines)), strict=True):
        write_output(text.encode(), file)
    print(f"timeline: {files[0]} for ui.perfetto.dev, and the picture {files[1]}", file=sys.stderr)
