"""`tile-opt`: parses, transforms and prints tile programs, after the manner of `mlir-opt`."""

from __future__ import annotations

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilemlir.cli import estimates
from tilemlir.cli.expectations import mismatches, remark_location
from tilemlir.cli.output import write_output
from tilemlir.cli.python_kernels import is_python_kernel, python_kernel
from tilemlir.cli.usage import FAST_MATH_HELP, ArgumentParser, exit_status, read_input
from tilemlir.diagnostics import CompileError, SourceFile, collect_remarks, format_diagnostic, repeat_remarks
from tilemlir.dialects import make_context
from tilemlir.dialects.tile import marks
from tilemlir.driver import passes
from tilemlir.driver.pipeline_text import parse_pipeline, print_pipeline
from tilemlir.driver.pipelines import emit_source, standard_pipeline
from tilemlir.driver.registry import PASSES, Registry, find_pass, purpose_of, with_plugin
from tilemlir.ir.fast_math import allow_approximations
from tilemlir.ir.parsing import parse_module
from tilemlir.ir.printing import print_module

if TYPE_CHECKING:
    from tilemlir.ir.arguments import Signature

_REPORTS = ("report", "report-json")
_FORMATS = ("mlir", "source", "ptx", "cubin", *_REPORTS, "irdl")
_SEPARATOR = "// -----"


def _parse_options(argv: Sequence[str]) -> tuple[argparse.Namespace, Registry]:
    parser = ArgumentParser(
        "tile-opt",
        "Parses, transforms and compiles tile programs. Each pass is a flag too, as in --cse or --tile-place.",
    )
    flags = {"help", "version"}

    def option(name: str, *short: str, help: str, **how: Any) -> None:
        flags.add(name)
        how = how or {"action": "store_true"}
        parser.add_argument(*short, f"--{name}", help=help, **how)
        parser.add_argument(f"-{name}", dest=name.replace("-", "_"), help=argparse.SUPPRESS, **how)  # as mlir-opt does

    parser.add_argument("input", nargs="?", default="-", help="an .mlir file, file.py:kernel, or - for standard input")
    parser.add_argument("-o", dest="output", default="-", metavar="FILE", help="where to write the result")
    option("target", metavar="CHIP", help="run the standard pipeline for a chip, such as sm_90a or dav-2201")
    option("emit", choices=_FORMATS, default="mlir", help="what to write (default: mlir)")
    option("arg", action="append", metavar="VALUE", help="for a report: each argument's shape, .npy file or value")
    option("entry", metavar="NAME", help="for a report: the function, where there are several")
    option("figure", action="append", metavar="NAME=NUMBER", help=f"for a report: {estimates.FIGURE_HELP}")
    timeline_help = f"with a report: {estimates.TIMELINE_HELP}"
    option("timeline", nargs="?", const=estimates.TIMELINE, metavar="NAME", help=timeline_help)
    option("fast-math", help=FAST_MATH_HELP)
    several = {"action": "append", "default": []}
    option("pass-pipeline", "-p", metavar="PASSES", help="passes to run, such as 'a{x=1},b'", **several)
    option("load-pass-plugin", metavar="PLUGIN", help="add the passes of a Python file or module", **several)
    option("print-pipeline", help="write the pipeline instead of running it")
    option("list-passes", help="write the name and purpose of each pass")
    option("remarks", help="print what the compiler had to give up")
    option("split-input-file", help=f"treat the parts between '{_SEPARATOR}' lines as separate programs")
    option("verify-diagnostics", help="check errors and remarks against the input's expected-* comments")
    option("allow-unregistered-dialect", help="accept ops, types and attributes of unknown dialects")
    option("mlir-print-op-generic", help="print the generic form, which upstream MLIR reads")
    option("mlir-print-debuginfo", help="print each op's source location")
    for when in ("before", "after"):
        option(f"mlir-print-ir-{when}", metavar="PASS", help=f"print the IR {when} these passes", **several)
        option(f"mlir-print-ir-{when}-all", help=f"print the IR {when} each pass, to standard error")
    option("mlir-timing", help="print the time that each step took, to standard error")

    words = estimates.join_values(argv)
    plugins = ArgumentParser("tile-opt", add_help=False)  # first, since their passes are flags
    plugins.add_argument("--load-pass-plugin", "-load-pass-plugin", dest="names", action="append", default=[])
    registry = reduce(with_plugin, dict.fromkeys(plugins.parse_known_args(words)[0].names), PASSES)

    def as_pipeline(word: str) -> str:
        """Each flag of a pass becomes a --pass-pipeline, which keeps their order."""
        name, _, settings = word.removeprefix("-").removeprefix("-").partition("=")
        is_pass = word.startswith("-") and name not in flags and (name in registry or name.startswith("tile-"))
        return f"--pass-pipeline={name}{{{settings}}}" if is_pass else word

    return parser.parse_args(list(map(as_pipeline, words))), registry


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("tile-opt", lambda words: _Driver(*_parse_options(words)).run(), argv)


@contextmanager
def _as_compile_errors() -> Iterator[None]:
    """For the errors that wrong arguments raise."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise CompileError(str(error)) from None


def _split(source: SourceFile) -> Iterator[SourceFile]:
    """The parts of a file, each behind enough blank lines to keep its line numbers."""
    lines_before = 0
    for part in re.split(rf"^[ \t]*{_SEPARATOR}[ \t]*$", source.text, flags=re.MULTILINE):
        yield SourceFile(source, "\n" * lines_before + part)
        lines_before += part.count("\n")


def _describe_passes(registry: Registry) -> str:
    width = max(map(len, registry))
    return "".join(f"{name:{width}}  {purpose_of(load())}".rstrip() + "\n" for name, load in registry.items())


class _Driver:
    def __init__(self, options: argparse.Namespace, registry: Registry) -> None:
        self._options, self._registry = options, registry
        self._pipeline = [instance for text in options.pass_pipeline for instance in parse_pipeline(text, registry)]
        if options.target is not None:
            self._pipeline += standard_pipeline(options.target)
        self._dumps = {
            "Before": self._steps_named(options.mlir_print_ir_before, options.mlir_print_ir_before_all, 0),
            "After": self._steps_named(options.mlir_print_ir_after, options.mlir_print_ir_after_all, -1),
        }
        self._seconds: dict[str, float] = {}
        self._step_started = time.perf_counter()

    def _steps_named(self, lists: Sequence[str], every: bool, end: int) -> set[str]:
        """The name of a group stands for its step at that `end`."""
        steps = {step.name: step.name for step in passes.flatten(self._pipeline)}
        steps |= {instance.name: passes.flatten([instance])[end].name for instance in self._pipeline}
        names = [find_pass(name.strip(), self._registry).name for text in lists for name in text.split(",")]
        if absent := [name for name in names if name not in steps]:
            raise CompileError(f"cannot print the IR at {absent[0]}, which is not in the pipeline")
        return {steps[name] for name in (steps if every else names)}

    def run(self) -> bool:
        options = self._options
        if (listing := self._listing()) is not None:
            write_output(listing.encode(), options.output)
            return True
        self._check_format()
        source = SourceFile(options.input) if is_python_kernel(options.input) else read_input(options.input)
        outcomes = [self._process(part) for part in (_split(source) if options.split_input_file else [source])]
        succeeded = all(passed for passed, _ in outcomes)
        if succeeded or options.output == "-":
            write_output(f"{_SEPARATOR}\n".encode().join(output for _, output in outcomes), options.output)
        if options.mlir_timing:
            self._print_timing()
        return succeeded

    def _listing(self) -> str | None:
        """The output of a run that reads no input."""
        options = self._options
        if options.list_passes:
            return _describe_passes(self._registry)
        if options.print_pipeline:
            if options.target is None and not options.pass_pipeline:
                raise CompileError("--print-pipeline needs --target or --pass-pipeline")
            return print_pipeline(self._pipeline) + "\n"
        if options.emit == "irdl":
            from tilemlir.dialects.irdl import export_irdl

            return export_irdl()
        return None

    def _check_format(self) -> None:
        options = self._options
        if options.emit in ("ptx", "cubin") and not (options.target or "").startswith("sm_"):
            raise CompileError(f"--emit={options.emit} needs an NVIDIA target, such as --target=sm_90a")
        for name in ("arg", "entry", "figure", "timeline"):
            if getattr(options, name) is not None and options.emit not in _REPORTS:
                raise CompileError(f"--{name} is for a report, so it needs --emit=report or --emit=report-json")
        if options.timeline is not None and options.split_input_file:
            raise CompileError("--timeline draws one program, so it cannot be used with --split-input-file")
        if options.emit == "cubin" and options.split_input_file:
            raise CompileError("--emit=cubin writes one binary, so it cannot be used with --split-input-file")
        if options.emit == "cubin" and options.output == "-" and sys.stdout.isatty():
            raise CompileError("--emit=cubin writes a binary; name a file with -o")

    def _process(self, source: SourceFile) -> tuple[bool, bytes]:
        """Compiles one program and prints its diagnostics. Returns whether it passed, and its output."""
        output, failure = b"", None
        with collect_remarks() as remarks:
            try:
                output = self._compile(source)
            except CompileError as error:
                failure = error
        if self._options.verify_diagnostics:
            errors = mismatches(source, failure, remarks)
        else:
            errors = [failure] if failure else []
            for remark in remarks if self._options.remarks else ():
                print(format_diagnostic("remark", remark.message, remark_location(remark)), file=sys.stderr)
        for reported in errors:
            print(reported, file=sys.stderr)
        return not errors, output

    def _compile(self, source: SourceFile) -> bytes:
        context = make_context(self._options.allow_unregistered_dialect)
        module = (
            python_kernel(source) if is_python_kernel(source) else parse_module(source.text, source, context=context)
        )
        # A module that names its target is the output of earlier passes, which the rules for input do not bind.
        if self._options.target is not None and not marks.TARGET.is_on(module):
            from tilemlir.driver.loading import check_input
            from tilemlir.transforms.base import SetTarget

            check_input(module)
            SetTarget(self._options.target).apply(context, module)  # for the passes that precede the standard ones
        if self._options.fast_math:
            from tilemlir.driver.loading import convert_linalg

            allow_approximations(convert_linalg(module, self._options.target))
        signature = None
        if self._options.emit in _REPORTS:
            with _as_compile_errors():
                module, signature = estimates.one_function(module, self._options.target, self._options.entry)
        self._finish_step("parse")
        run, use = partial(self._run_passes, context), partial(self._output, signature)
        if self._options.emit != "mlir" and self._options.target is not None:
            from tilemlir.driver.restraining import with_retreats

            return with_retreats(module, self._options.target, run, use)
        run(module, lambda *_: None)
        return use(module)

    def _run_passes(self, context: Context, module: ModuleOp, hook: passes.Hook) -> None:
        after = partial(self._after_pass, hook)
        passes.run_passes(context, module, self._pipeline, before=partial(self._dump, "Before"), after=after)

    def _output(self, signature: Signature | None, module: ModuleOp) -> bytes:
        with passes.internal_errors(f"--emit={self._options.emit}", module):
            output = self._report(module, signature) if signature else self._emit(module)
        self._finish_step(f"emit {self._options.emit}")
        return output

    def _dump(self, when: str, instance: ModulePass, module: ModuleOp) -> None:
        if instance.name in self._dumps[when]:
            print(f"// -----// IR Dump {when} {instance.name} //----- //\n{self._print(module)}", file=sys.stderr)
            self._finish_step("print")

    def _after_pass(self, hook: passes.Hook, instance: ModulePass, module: ModuleOp) -> None:
        hook(instance, module)
        self._finish_step(instance.name)
        self._dump("After", instance, module)
        passes.verify_after(instance, module)
        self._finish_step("verify")

    def _print(self, module: ModuleOp) -> str:
        return print_module(module, self._options.mlir_print_op_generic, locations=self._options.mlir_print_debuginfo)

    def _emit(self, module: ModuleOp) -> bytes:
        kind = self._options.emit
        if kind == "mlir":
            return self._print(module).encode(errors="backslashreplace")
        source = emit_source(module)
        if kind == "source":
            return source.encode(errors="backslashreplace")
        from tilemlir.driver.assembling import spill_remarks
        from tilemlir.driver.nvrtc import compile_source
        from tilemlir.driver.restraining import Restrainer

        compiled = compile_source(source, self._options.target)
        if kind == "ptx":
            return compiled.ptx.encode()
        repeat_remarks(spill_remarks(Restrainer({}).kernels(module), compiled.log))
        return compiled.cubin

    def _report(self, module: ModuleOp, signature: Signature) -> bytes:
        from tilemlir.cli.values import describe_arguments

        options, model = self._options, estimates.model_of_lowered(module, signature)
        with _as_compile_errors():
            args = describe_arguments(signature, options.arg) if options.arg else []
            analysis = model.analyse(args, estimates.read_figures(options.figure or ()))
            if options.timeline is not None:
                if analysis.report.seconds is None:
                    raise ValueError(f"--timeline needs an --arg for each argument of @{signature.name}")
                files = estimates.timeline_files(options.timeline, options.input, options.output)
                estimates.write_timeline(analysis.timelines, files)
        return (analysis.report.json() if options.emit == "report-json" else f"{analysis.report}\n").encode()

    def _finish_step(self, name: str) -> None:
        started, self._step_started = self._step_started, time.perf_counter()
        self._seconds[name] = self._seconds.get(name, 0.0) + self._step_started - started

    def _print_timing(self) -> None:
        total = sum(self._seconds.values())
        print("  seconds   share  step", file=sys.stderr)
        for name, seconds in (*self._seconds.items(), ("total", total)):
            print(f"{seconds:9.4f} {seconds / (total or 1):7.1%}  {name}", file=sys.stderr)
