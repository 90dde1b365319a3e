"""Pass pipelines: their text form, and running them."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any, get_args, get_type_hints

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tilemlir.diagnostics import CompileError, location_of
from tilemlir.ir.verification import verify

_UPSTREAM_PASSES = {
    "canonicalize": ("xdsl.transforms.canonicalize", "CanonicalizePass"),
    "cse": ("xdsl.transforms.common_subexpression_elimination", "CommonSubexpressionElimination"),
    "dce": ("xdsl.transforms.dead_code_elimination", "DeadCodeElimination"),
}
_BARE_VALUE = r'[^\s{}(),="]+'
_PIECE = re.compile(r'\s*(?P<name>[\w.-]+)\s*(?:(?P<open>\()|\{(?P<options>(?:[^{}"]|"[^"]*")*)\})?\s*')
_OPTION = re.compile(rf'[\s,]*(?P<key>[\w-]+)(?:\s*=\s*(?:"(?P<quoted>[^"]*)"|(?P<bare>{_BARE_VALUE})))?[\s,]*')


def _own_passes() -> Mapping[str, Callable[[], type[ModulePass]]]:
    from tilemlir.driver.pipelines import PASSES

    return PASSES


def pass_names() -> list[str]:
    return [*_UPSTREAM_PASSES, *_own_passes()]


def pass_class(name: str) -> type[ModulePass]:
    if name in _UPSTREAM_PASSES:
        module, attribute = _UPSTREAM_PASSES[name]
        upstream: type[ModulePass] = getattr(import_module(module), attribute)
        return upstream
    if name not in _own_passes():
        close = get_close_matches(name, pass_names(), n=1)
        advice = f"did you mean '{close[0]}'?" if close else f"the passes are {', '.join(pass_names())}"
        raise CompileError(f"unknown pass '{name}'; {advice}")
    return _own_passes()[name]()


def parse_pipeline(text: str) -> tuple[ModulePass, ...]:
    """Reads `builtin.module(a{x=1 y=2},b)` or the flat `a{x=1 y=2},b`."""

    def malformed(expected: str) -> CompileError:
        return CompileError(f"malformed pass pipeline: expected {expected} at column {position + 1} of '{text}'")

    passes: list[ModulePass] = []
    anchors: list[str] = []
    position, end = 0, len(text.rstrip())
    while position < end:
        piece = _PIECE.match(text, position)
        if piece is None:
            raise malformed("a pass name")
        name, position = piece["name"], piece.end()
        if piece["open"]:
            if (*anchors, name) not in (("builtin.module",), ("builtin.module", "func.func")):
                raise CompileError(f"a pipeline nests only as builtin.module(func.func(...)), not under '{name}' here")
            anchors.append(name)
            if not text.startswith(")", position):
                continue
        else:
            passes.append(_instantiate(pass_class(name), piece["options"] or ""))
            if "func.func" in anchors and name not in _UPSTREAM_PASSES:
                raise CompileError(f"{name} runs on a whole module, so it cannot be nested under func.func")
        while anchors and text.startswith(")", position):
            anchors.pop()
            position = len(text) - len(text[position + 1 :].lstrip())
        if position < end:
            if text[position] != ",":
                raise malformed("','")
            position += 1
            if position == end:
                raise malformed("a pass name")
    if anchors:
        raise malformed("')'")
    return tuple(passes)


def _options_of(pass_type: type[ModulePass]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name.replace("_", "-"): field for field in dataclasses.fields(pass_type) if field.name != "name"}


def _instantiate(pass_type: type[ModulePass], text: str) -> ModulePass:
    known, types = _options_of(pass_type), get_type_hints(pass_type)
    values: dict[str, object] = {}
    position = 0
    while text[position:].strip():
        option = _OPTION.match(text, position)
        if option is None:
            raise CompileError(f"the options of {pass_type.name} are written 'key=value key=value', not '{text}'")
        key, position = option["key"].replace("_", "-"), option.end()
        if key not in known:
            raise CompileError(f"{pass_type.name} has no option '{key}'; it takes {', '.join(known) or 'none'}")
        field, spelt = known[key].name, option["bare"] or option["quoted"]
        values[field] = _option_value(f"the option '{key}' of {pass_type.name}", types[field], spelt)
    required = pass_type.required_fields()
    for key, missing in known.items():
        if missing.name in required and missing.name not in values:
            raise CompileError(f"{pass_type.name} needs the option '{key}', as in {pass_type.name}{{{key}=...}}")
    return pass_type(**values)


def _option_value(label: str, annotation: object, spelt: str | None) -> object:
    kinds = get_args(annotation) or (annotation,)
    if bool in kinds:
        if spelt not in (None, "true", "false", "1", "0"):
            raise CompileError(f"{label} is true or false, not '{spelt}'")
        return spelt not in ("false", "0")
    if spelt is None:
        raise CompileError(f"{label} needs a value")
    if int in kinds:
        if not re.fullmatch(r"-?[0-9]{1,18}", spelt):
            raise CompileError(f"{label} is an integer, not '{spelt}'")
        return int(spelt)
    return spelt


def spell_pass(instance: ModulePass) -> str:
    options = []
    for key, field in _options_of(type(instance)).items():
        value = getattr(instance, field.name)
        if value != field.default:
            spelt = str(value).lower() if isinstance(value, bool) else str(value)
            options.append(f"{key}={spelt}" if re.fullmatch(_BARE_VALUE, spelt) else f'{key}="{spelt}"')
    return f"{instance.name}{{{' '.join(options)}}}" if options else instance.name


def print_pipeline(passes: Iterable[ModulePass]) -> str:
    return f"builtin.module({','.join(map(spell_pass, passes))})"


def debugging() -> bool:
    return os.environ.get("TILEMLIR_DEBUG", "") not in ("", "0")


@contextmanager
def internal_errors(stage: str, module: ModuleOp | None = None) -> Iterator[None]:
    """Turns a bug of ours into a `CompileError` at the op that was being worked on."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        if debugging():
            raise
        at, frames = module.body.block.first_op if module else None, error.__traceback__
        while frames:
            ops = (value for value in frames.tb_frame.f_locals.values() if isinstance(value, Operation))
            at = next((op for op in ops if not isinstance(op, ModuleOp) and location_of(op)), at)
            frames = frames.tb_next
        summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        note = "this is a bug in tilemlir; set TILEMLIR_DEBUG=1 for the traceback"
        raise CompileError(f"internal error in {stage}: {summary}", at, [note]) from error


@dataclasses.dataclass(frozen=True)
class PassGroup(ModulePass):
    """One name for several passes, each of which also runs alone."""

    def steps(self) -> tuple[ModulePass, ...]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_passes(ctx, op, self.steps())


def flatten(passes: Iterable[ModulePass]) -> list[ModulePass]:
    return [step for each in passes for step in (flatten(each.steps()) if isinstance(each, PassGroup) else [each])]


def run_passes(
    context: Context,
    module: ModuleOp,
    passes: Iterable[ModulePass],
    *,
    after: Callable[[ModulePass, ModuleOp], None] | None = None,
) -> None:
    """Applies each pass to `module` in place, calling `after` behind each one."""
    for instance in flatten(passes):
        with internal_errors(f"pass {instance.name}", module):
            instance.apply(context, module)
            if after is not None:
                after(instance, module)


def verify_after(instance: ModulePass, module: ModuleOp) -> None:
    """An `after` for `run_passes` that blames the pass for invalid IR."""
    try:
        verify(module)
    except CompileError as error:
        note = f"found in the output of pass {instance.name}"
        raise CompileError(error.message, error.location, [*error.notes, note]) from error
