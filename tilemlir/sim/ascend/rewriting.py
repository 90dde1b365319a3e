"""Turns Ascend C text into C++ on the same lines, and refuses the forms that only its text shows."""

import re
from functools import lru_cache
from typing import NamedTuple, NoReturn

from tilemlir.sim.ascend.arch import Arch
from tilemlir.sim.errors import SimulationError

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_LAUNCH = re.compile(r"\b(?:\w+::)*(\w+)\s*(?:<[^;{}]*?>\s*)?(<<<)[^;]*?(>>>)")
_KERNEL = re.compile(r"((?:__\w+__(?:\([^()]*\))?\s+)+)void\s+(\w+)\s*\(")
_HELPER_CALL = re.compile(r"(?<![\w:])tl::\w+(?:<[\w\s,]*>)?\(")
_SIMT_FUNCTION = re.compile(r"\b(?:__simt_vf__|__simt_callee__|__callee__)\b")
_SIMD_FUNCTION = re.compile(r"\b(?:__simd_vf__|__simd_callee__)\b")
_MOST_SIMD_LOOPS = 4
_QUALIFIED_POINTER = re.compile(
    r"(?P<cast>\breinterpret_cast\s*<\s*)?(?P<before>(?:\b(?:const|volatile)\s+)*)\b__(?P<space>ubuf|gm)__\b"
    r"(?P<type>[\w:\s]+)\*(?:[ \t]*__restrict(?:__)?\b)?|\bGM_ADDR\b"
)
_UB_ARRAY = re.compile(r"\b__ubuf__\b[\w:\s]+[\[;=]")


def _code_only(source: str) -> str:
    """The source with blanks for its comments and strings, so that positions stay the same."""
    return _COMMENT_OR_STRING.sub(lambda match: " " * len(match[0]), source)


def kernel_kinds(source: str) -> dict[str, str]:
    """The qualifier beside `__global__` on each kernel, such as "__mix__(1,2)"; empty if it has none."""
    kinds = {}
    for qualifiers, name in _KERNEL.findall(_code_only(source)):
        if "__global__" in qualifiers:
            kind = re.search(r"__cube__|__vector__|__mix__\([^()]*\)", qualifiers)
            kinds[name] = "".join(kind[0].split()) if kind else ""
    return kinds


def _rewrite_launches(source: str) -> str:
    pieces, done = [], 0
    for match in _LAUNCH.finditer(_code_only(source)):
        kernel, settings = source[match.start() : match.start(2)], source[match.end(2) : match.start(3)]
        pieces += [source[done : match.start()], f'tilemlir_model::launch("{match[1]}", {kernel}, {settings})']
        done = match.end()
    return "".join(pieces) + source[done:]


def _past_group(code: str, start: int, brackets: str) -> int:
    """The position after the first pair of `brackets` from `start` on."""
    depth = 0
    for bracket in re.compile(f"[{brackets}]").finditer(code, start):
        depth += 1 if bracket[0] == brackets[0] else -1
        if depth <= 0:
            return bracket.end()
    return len(code)


def _mark_helper_calls(source: str) -> str:
    """A report should name the kernel's line, which leads to the user's, and not one inside a helper of `tl`."""
    code, pieces, done = _code_only(source), [], 0
    for kernel in (match for match in _KERNEL.finditer(code) if "__global__" in match[1]):
        for call in _HELPER_CALL.finditer(code, kernel.end(), _past_group(code, kernel.end(), "{}")):
            if call.start() >= done:
                end = _past_group(code, call.start(), "()")
                pieces += [
                    source[done : call.start()],
                    f"(tilemlir_model::Caller(__LINE__), {source[call.start() : end]})",
                ]
                done = end
    return "".join(pieces) + source[done:]


def _checked_pointer(match: re.Match[str]) -> str:
    element = match["before"] + match["type"] if match["space"] else "uint8_t"
    cast = (match["cast"] or "").replace("reinterpret", "static")
    return f"{cast}tilemlir_model::Pointer<{element}, tilemlir_model::{match['space'] or 'gm'}> "


def _rewrite_simt_functions(source: str) -> str:
    """Their pointers become objects that log each access, and each first checks its __launch_bounds__."""
    code, pieces, done = _code_only(source), [], 0
    if array := _UB_ARRAY.search(code):
        _refuse_at(source, array.start(), "the model has no __ubuf__ variables; use a LocalTensor's GetPhyAddr()")
    for function in _SIMT_FUNCTION.finditer(code):
        head_end = re.compile("[{;]").search(code, function.start())
        if function.start() < done or not head_end:
            continue
        start = max(done, *(code.rfind(mark, 0, function.start()) + 1 for mark in ";{}\n"))
        head, body, end = source[start : head_end.end()], "", head_end.end()
        if head_end[0] == "{":
            end = _past_group(code, head_end.start(), "{}")
            body = source[head_end.end() : end]
            if function[0] == "__simt_vf__":
                at = code.find("__launch_bounds__", start, head_end.start())
                bound = code[code.find("(", at) : _past_group(code, at, "()")] if at >= 0 else "1024"
                body = f"tilemlir_model::enter_simt_function({' '.join(bound.split())}, {{__LINE__}});{body}"
        pieces += [source[done:start], _QUALIFIED_POINTER.sub(_checked_pointer, head + body)]
        done = end
    return "".join(pieces) + source[done:]


def _refuse_at(source: str, position: int, problem: str) -> NoReturn:
    line = source.count("\n", 0, position) + 1
    raise SimulationError(f"line {line}: {problem}")


def _check_simd_body(source: str, code: str, start: int, end: int, scalar_functions: set[str]) -> None:
    for call in re.compile(r"(?<!Reg::)(?<!MicroAPI::)\b(\w+)(?:<[\w\s,:]*>)?\(").finditer(code, start, end):
        if call[1] in scalar_functions:
            _refuse_at(source, call.start(), f"a SIMD function calls {call[1]}, which is not __simd_callee__")
    loop_ends: list[int] = []
    for word in re.compile(r"\b(?:for|while|do|switch|goto)\b").finditer(code, start, end):
        if word[0] != "for":
            _refuse_at(source, word.start(), f"a SIMD function may use `for` and `if`, but not `{word[0]}`")
        loop_ends = [*(last for last in loop_ends if last > word.start()), _past_statement(code, word.start())]
        if len(loop_ends) > _MOST_SIMD_LOOPS:
            _refuse_at(source, word.start(), f"a SIMD function may nest at most {_MOST_SIMD_LOOPS} loops")


def _scalar_functions(code: str) -> set[str]:
    """The functions that only the scalar unit can run."""
    heads = re.finditer(r"\b__(?:aicore|simd_callee|callee)__\b[^;{}()]*?(\w+)\s*\(", code)
    scalar, shared = set[str](), set[str]()
    for head in heads:
        start = max(code.rfind(mark, 0, head.start()) for mark in ";{}") + 1
        is_shared = re.search(r"callee__|\bconstexpr\b|__simd_vf__", code[start : head.end()])
        (shared if is_shared else scalar).add(head[1])
    return scalar - shared


def scalar_lines(source: str) -> set[int]:
    """The lines of the kernels and other `__aicore__` functions, but for those of SIMT and SIMD functions."""
    code, lines = _code_only(source), set[int]()
    for head in re.finditer(r"\b__(?:aicore|global)__\b[^;{}]*\{", code):
        whole = code[max(code.rfind(mark, 0, head.start()) for mark in ";{}") + 1 : head.end()]
        if not (_SIMT_FUNCTION.search(whole) or _SIMD_FUNCTION.search(whole)):
            first, last = (
                source.count("\n", 0, at) + 1 for at in (head.end(), _past_group(code, head.end() - 1, "{}"))
            )
            lines.update(range(first, last + 1))
    return lines


def _past_statement(code: str, start: int) -> int:
    """The position after the first block or semicolon that lies outside parentheses."""
    while (mark := re.compile("[({;]").search(code, start)) and mark[0] == "(":
        start = _past_group(code, mark.start(), "()")
    return _past_group(code, mark.start(), "{}") if mark and mark[0] == "{" else mark.end() if mark else len(code)


def _rewrite_simd_functions(source: str) -> str:
    """Each checks first that asc_vf_call started it, and asc_vf_call learns its line."""
    code = _code_only(source)
    edits = [
        (*call.span(), "tilemlir_model::simd::Launcher{{__LINE__}}.call")
        for call in re.finditer(r"(?:(?<![\w>])::)?\basc_vf_call\b", code)
    ]
    scalar_functions = _scalar_functions(code)
    for function in _SIMD_FUNCTION.finditer(code):
        head_end = re.compile("[{;]").search(code, function.start())
        if not head_end or head_end[0] == ";":
            continue
        _check_simd_body(source, code, head_end.end(), _past_group(code, head_end.start(), "{}"), scalar_functions)
        if function[0] == "__simd_vf__":
            for pointer in re.compile(r"[^(),]*\*").finditer(code, function.end(), head_end.start()):
                if "__ubuf__" not in pointer[0]:
                    _refuse_at(source, pointer.end(), "each pointer that a SIMD function takes must be __ubuf__")
            edits.append((head_end.end(), head_end.end(), "tilemlir_model::simd::enter({__LINE__});"))
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source


class Rewritten(NamedTuple):
    text: str
    has_simt: bool
    has_simd: bool


@lru_cache(maxsize=16)  # it is slow, and every call of a kernel asks again
def rewrite(source: str, entries: tuple[str, ...], arch: Arch) -> Rewritten:
    """A program's text, which calls the function of `source` at a given position in `entries`."""
    code = _code_only(source)
    if missing := [name for name in entries if not re.search(rf"\b{re.escape(name)}\s*\(", code)]:
        raise SimulationError(f"the source has no function named {missing[0]!r}")
    if simd := _SIMD_FUNCTION.search(code):
        if not arch.vectors_in_registers:
            _refuse_at(source, simd.start(), f"{arch.name} has no SIMD functions")
        source = _rewrite_simd_functions(source)
    calls = [f"if (tilemlir_entry == {at}) tilemlir_model::enter({name});" for at, name in enumerate(entries)]
    text = (
        f"{_rewrite_launches(_mark_helper_calls(_rewrite_simt_functions(source)))}\n"
        f'#include "model/launch.h"\nvoid tilemlir_model_main(int tilemlir_entry) {{ {" ".join(calls)} }}\n'
    )
    return Rewritten(text, bool(_SIMT_FUNCTION.search(code)), bool(simd))
