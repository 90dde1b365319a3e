"""`tile-run`: compiles a program, simulates or runs it, and compares the result with the interpreter's."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tilemlir.cli import estimates
from tilemlir.cli.python_kernels import is_python_kernel, python_kernel
from tilemlir.cli.usage import FAST_MATH_HELP, ArgumentParser, exit_status, read_input
from tilemlir.diagnostics import CompileError, PerformanceWarning, collect_remarks
from tilemlir.ir.fast_math import PassConfigKey, allow_approximations
from tilemlir.ir.parsing import parse_module
from tilemlir.sim.errors import SimulationError

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

    from tilemlir.ir.arguments import MemrefParameter


def _parse_options(argv: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser(
        "tile-run", "Compiles a tile program, simulates or runs it, and compares the result with the interpreter's."
    )
    parser.add_argument(
        "input", help="an .mlir file from any stage of the pipeline, file.py:kernel, or - for standard input"
    )
    parser.add_argument(
        "--target", metavar="CHIP", help="such as sm_90a or dav-2201 (default: the one that the input names)"
    )
    parser.add_argument("--reference", metavar="FILE", help="the program to interpret, if not the input itself")
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="VALUE",
        help="one for each argument, in order: a shape to fill with random data (200x72), a .npy file or a scalar",
    )
    parser.add_argument("--entry", metavar="NAME", help="the function to run, where there are several")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--cores", type=int, metavar="N", help="simulate a chip with this many SMs or AI cores")
    where.add_argument("--device", action="store_true", help="run on the first GPU instead of simulating")
    parser.add_argument("--fast-math", action="store_true", help=FAST_MATH_HELP)
    parser.add_argument("--remarks", action="store_true", help="print what the compiler had to give up")
    parser.add_argument("--timeline", nargs="?", const=estimates.TIMELINE, metavar="NAME", help=estimates.TIMELINE_HELP)
    parser.add_argument(
        "--figure", action="append", default=[], metavar="NAME=NUMBER", help=f"for --timeline: {estimates.FIGURE_HELP}"
    )
    return parser.parse_args(estimates.join_values(argv))


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("tile-run", _succeeds, argv)


def _succeeds(argv: Sequence[str]) -> bool:
    try:
        with warnings.catch_warnings(action="ignore", category=PerformanceWarning):  # --remarks prints them
            return _run(_parse_options(argv))
    except (SimulationError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        message = str(error) or "out of memory"
        print(message if "error: " in message.partition("\n")[0] else f"error: {message}", file=sys.stderr)
        return False


def _run(options: argparse.Namespace) -> bool:
    from tilemlir.api.interpreting import interpret
    from tilemlir.api.kernel import compile
    from tilemlir.cli.values import make_arguments
    from tilemlir.dialects.tile import marks
    from tilemlir.driver.loading import load_module, select_function
    from tilemlir.ir.arguments import MemrefParameter, Signature
    from tilemlir.ir.interface import Interface
    from tilemlir.runtime.mistakes import is_interpretable
    from tilemlir.runtime.staging import on_device

    if options.figure and options.timeline is None:
        raise ValueError("--figure is for the estimate, so it needs --timeline")
    if options.input == options.reference == "-":
        raise ValueError("the input and --reference cannot both be standard input")
    with collect_remarks() as traced:
        module = _read(options.input)
    options.target = options.target or marks.TARGET.of(module)
    if not options.target:
        raise ValueError("--target is required, since the input names no chip; try --target=sm_90a")
    kernel = compile(
        module, options.target, entry=options.entry, pass_configs={PassConfigKey.TL_ENABLE_FAST_MATH: options.fast_math}
    )
    if options.remarks and options.target.startswith("sm_"):
        with suppress(CompileError):  # what ptxas refuses can still be simulated
            _ = kernel.cubin  # only ptxas knows of spills
    for remark in (*traced, *kernel.remarks) if options.remarks else ():
        print(remark, file=sys.stderr)
    module = load_module(module, options.target)  # converts linalg, whose results become arguments
    if options.fast_math:  # for the timeline
        allow_approximations(module)
    reference = module if options.reference is None else load_module(_read(options.reference), options.target)
    function = select_function(reference, options.entry)
    is_source = is_interpretable(function)
    if options.reference is not None and not is_source:
        raise ValueError(f"--reference takes a program in the tile language, but '{options.reference}' is lowered")
    signature, interface = Signature.of(function), Interface.of(function)
    signature = Signature(signature.name, tuple(signature.parameters[at] for at in interface.passed))
    got, expected = make_arguments(signature, options.arg), make_arguments(signature, options.arg)
    if options.device and not options.target.startswith("sm_"):
        raise ValueError(
            f"--device runs only on NVIDIA GPUs; for {options.target}, build the source and its C launcher"
        )
    if is_source:  # first, since it tells a fault of the program itself in the program's own terms
        interpret(reference, *expected, entry=options.entry)
    if options.timeline is not None:  # before the run, which may fail or take long
        _write_timeline(module, interface.all_shapes(got), options)
    if options.device:
        with on_device(got) as tensors:
            kernel(*tensors)
    else:
        kernel.simulate(*got, cores=options.cores)
    how = "run on the GPU" if options.device else "simulated with no report from the checker"
    if not is_source:
        print(f"ok: @{signature.name} for {options.target}, {how}; not compared, as no --reference gives its source")
        return True
    arrays = [
        row for row in zip(signature.parameters, got, expected, strict=True) if isinstance(row[0], MemrefParameter)
    ]
    if not all([_report(function, *row) for row in arrays]):  # type: ignore[arg-type]
        return False
    print(f"ok: @{signature.name} for {options.target}, {how}, matches the interpreter")
    return True


def _write_timeline(module: ModuleOp, args: Sequence[object], options: argparse.Namespace) -> None:
    files = estimates.timeline_files(options.timeline, options.input)
    figures = ({} if options.cores is None else {"cores": options.cores}) | estimates.read_figures(options.figure)
    analysis = estimates.with_model(module, options.target, options.entry, lambda model: model.analyse(args, figures))
    estimates.write_timeline(analysis.timelines, files)


def _read(path: str) -> ModuleOp:
    if is_python_kernel(path):
        return python_kernel(path)
    source = read_input(path)
    return parse_module(source.text, source)


def _report(function: FuncOp, parameter: MemrefParameter, got: Any, expected: Any) -> bool:
    from tilemlir.cli.comparison import compare

    if not parameter.written:
        unchanged = bool(got.tobytes() == expected.tobytes())
        if not unchanged:
            print(f"error: {parameter.name} has changed, though the program only reads it", file=sys.stderr)
        return unchanged
    outcome = compare(function, got, expected)
    figures = f"largest error {outcome.error:.2g}, tolerance {outcome.tolerance:.2g}"
    if outcome.wrong:
        at = outcome.worst
        print(
            f"error: {parameter.name} differs from the interpreter in {outcome.wrong} of {got.size} elements "
            f"({figures}): {parameter.name}{list(at)} is {got[at]}, not {expected[at]}",
            file=sys.stderr,
        )
    else:
        print(f"{parameter.name}: {got.size} elements, {figures}")
    return not outcome.wrong


if __name__ == "__main__":
    sys.exit(main())
