"""A pipeline as text. xDSL reads the flat `a{x=1 y=2},b`; `mlir-opt`'s nesting and spaces are taken out before that."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import get_type_hints

from xdsl.passes import ModulePass, get_pass_option_infos
from xdsl.utils import arg_spec
from xdsl.utils.exceptions import ArgSpecParseError, ParseError
from xdsl.utils.hints import isa, type_repr

from tilemlir.diagnostics import CompileError
from tilemlir.driver.passes import flatten, summary_of
from tilemlir.driver.registry import PASSES, XDSL_PASSES, Registry, find_pass

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_SPARE_SPACE = re.compile(rf"({_QUOTED})|\s*([(){{}},=])\s*")
_NESTED = re.compile(rf'{_QUOTED}|(?P<anchor>[\w.]+)\((?P<inner>(?:{_QUOTED}|[^()"])*+)\)')


def parse_pipeline(text: str, registry: Registry = PASSES) -> tuple[ModulePass, ...]:
    """Reads `builtin.module(a{x=1 y=2},b)` or the flat `a{x=1 y=2},b`."""
    text = _SPARE_SPACE.sub(lambda match: match[1] or match[2], text.strip())
    if whole := re.fullmatch(r"builtin\.module\((.*)\)", text, re.DOTALL):
        text = whole[1]
    text = re.sub(r"(?<![^,])func\.func\(\)(?:,|$)", "", text)  # it would leave a comma alone
    flat = _NESTED.sub(lambda match: _unnested(match, registry) if match["anchor"] else match[0], text)
    return tuple(_instantiate(spec, registry) for spec in _specs(flat))


def print_pipeline(passes: Iterable[ModulePass]) -> str:
    return f"builtin.module({','.join(map(str, flatten(passes)))})"


def _unnested(match: re.Match[str], registry: Registry) -> str:
    if match["anchor"] != "func.func":
        raise CompileError(f"a pipeline nests only as builtin.module(func.func(...)), not under '{match['anchor']}'")
    for spec in _specs(match["inner"]):
        if find_pass(spec.name, registry).name not in XDSL_PASSES:
            raise CompileError(f"{spec.name} runs on a whole module, so it cannot be nested under func.func")
    return match["inner"]


def _specs(text: str) -> list[arg_spec.ArgSpec]:
    try:
        return list(arg_spec.parse_pipeline(text))
    except ArgSpecParseError as error:
        unquoted = re.sub(_QUOTED, "", text)
        *_, carets, message = str(error).rstrip().split("\n")  # all that it keeps of the place is this picture
        problem = f"{message.strip().lower().removesuffix(' here')} at column {carets.find('^') + 1}"
        if unquoted.count("(") != unquoted.count(")"):
            problem = "unmatched parenthesis"
    except (ParseError, ValueError):
        problem = "a value that cannot be read"
    raise CompileError(f"malformed pass pipeline '{text}': {problem}", None, ["write it as 'a{x=1 y=\"some text\"},b'"])


def _instantiate(spec: arg_spec.ArgSpec, registry: Registry) -> ModulePass:
    kind = find_pass(spec.name, registry)
    try:
        types, given = get_type_hints(kind), spec.normalize_parameter_names().parameters
    except NameError as error:
        raise CompileError(f"the types of the options of {kind.name} cannot be read: {summary_of(error)}") from error
    known = {info.name: info.name.replace("_", "-") for info in get_pass_option_infos(kind) if info.name != "name"}
    for key, values in given.items():
        if key not in known:
            raise CompileError(f"{kind.name} has no option '{key}'; it takes {', '.join(known.values()) or 'none'}")
        if types[key] is bool and not values:
            given[key] = (True,)
        elif not isa(values[0] if len(values) == 1 else values or None, types[key]) and not isa(values, types[key]):
            found = f"not '{','.join(map(str, values))}'" if values else "but has no value"
            raise CompileError(f"the option '{known[key]}' of {kind.name} has type {type_repr(types[key])}, {found}")
    for key in sorted(kind.required_fields() - {"name", *given}):
        raise CompileError(f"{kind.name} needs the option '{known[key]}', as in {kind.name}{{{known[key]}=...}}")
    try:
        return kind.from_spec(arg_spec.ArgSpec(kind.name, given))
    except (TypeError, ValueError) as error:
        raise CompileError(f"{kind.name} refuses these options: {summary_of(error)}") from error
