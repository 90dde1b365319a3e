"""Prints assertions, prints, atomics, fences, calls of C and accesses through pointers."""

from __future__ import annotations

import os
import re

from xdsl.dialects.builtin import IndexType, MemRefType, f16, f32, f64, i1
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import memory_of
from tilemlir.analysis.structure import launch_of
from tilemlir.diagnostics import location_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import bytes_of, element_type_of
from tilemlir.dialects.tile.effects import AssertOp, MemoryFenceOp, PrintOp
from tilemlir.dialects.tile.foreign import CallOp, LoadAtOp, PointerOp, StoreAtOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import is_float
from tilemlir.lowering.c_names import string_literal
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import ATOM, Expr, call

_WORDS = {2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}
_NATIVE = {"add": "Add", "max": "Max", "min": "Min", "and": "And", "or": "Or", "xor": "Xor"}
_NATIVE |= dict.fromkeys(("exchange", "store"), "Exch")
_OPERATORS = {"add": "+", "and": "&", "or": "|", "xor": "^"}
EFFECT_HELPERS = {
    "fail": """\
// Unlike assert, it stays under NDEBUG.
TL_DEVICE void fail(const char* message, const char* file, unsigned line) {
#if defined(__CUDACC_RTC__)
  __assertfail(message, file, line, "kernel", 1);
#elif defined(__CUDA_ARCH__)
  printf("%s:%u: assertion failed: %s\\n", file, line, message);
  __trap();
#endif
}""",
    "pointer": """\
template <class T> TL_DEVICE T* pointer(int64_t address) {
  __builtin_assume(__isGlobal(reinterpret_cast<T*>(address)));
  return reinterpret_cast<T*>(address);
}""",
    "retry": """\
// For an update that has no instruction. Gives the value from before.
template <class Word, class T, class Change> TL_DEVICE T retry(T* p, Change change) {
  Word expected, seen = 0;
  do {
    expected = seen;
    seen = atomicCAS(reinterpret_cast<Word*>(p), expected, tl::bit_cast<Word, T>(change(tl::bit_cast<T, Word>(seen))));
  } while (seen != expected);
  return tl::bit_cast<T, Word>(seen);
}""",
}


def print_effect(printer: CPrinter, op: Operation, helpers: dict[str, str]) -> None:
    match op:
        case AssertOp():
            printer.line(f"if (!{printer[op.condition].at_least(ATOM)}) {_failure(op)};")
        case PrintOp():
            text, values = "", iter(op.values)
            arguments: list[object] = []
            for plain, mark in op.pieces:
                text += plain.replace("%", "%%").replace("\0", "?")
                if mark is not None:
                    conversion, argument = _printed(printer, next(values), mark == "u")
                    text, arguments = text + conversion, [*arguments, argument]
            printer.line(f"{call('printf', string_literal(text + chr(10)), *arguments)};")
        case MemoryFenceOp():
            printer.line("__threadfence();")
        case nv.AtomOp():
            _atom(printer, op, helpers)
        case LoadAtOp():
            printer.define(op.result, Expr(_pointed(printer, op, op.result)), pure=False)
        case StoreAtOp():
            printer.line(f"{_pointed(printer, op, op.value)} = {printer[op.value]};")
        case CallOp():
            arguments = [_argument(printer, each, at in op.unsigned) for at, each in enumerate(op.arguments)]
            if op.result is None:
                printer.line(f"{call(op.callee, *arguments)};")
            else:
                printer.define(op.result, call(op.callee, *arguments), pure=False)


def imported_sources(module: Operation) -> list[str]:
    return list(dict.fromkeys(text.data for op in ops_of(module, CallOp) for text in op.sources or ()))


def called_names(launch: Operation) -> set[str]:
    """A variable must not hide one of these."""
    return {name for op in ops_of(launch, CallOp) for name in re.findall(r"\w+", op.callee)}


def _pointed(printer: CPrinter, op: PointerOp, scalar: SSAValue) -> str:
    return f"tl::pointer<{printer.type_name(scalar)}>({printer[op.address]})[{printer[op.offset]}]"


def _argument(printer: CPrinter, argument: tuple[SSAValue, ...], is_unsigned: bool) -> object:
    """It has exactly its type, since C++ chooses between overloads by that."""
    first, *indices = argument
    is_address = isinstance(first.type, MemRefType)
    element = element_type_of(first) if is_address else first.type
    type = printer.syntax.type_name(element)
    type = f"u{type}" if is_unsigned and type.startswith("int") else type
    if not is_address:
        return printer[first] if is_float(element) else call(type, printer[first])
    offset = "".join(f" + {printer[at].at_least(ATOM)}" for at in indices[-1:])
    return f"reinterpret_cast<{type}*>({printer[first]}{offset})"


def _failure(op: AssertOp) -> str:
    """ptxas serialises every wgmma, and ignores setmaxnreg, in a kernel that calls a function."""
    if ops_of(launch_of(op), nv.WgmmaOp, nv.SetMaxRegistersOp):
        return "__trap()"
    at = location_of(op)
    file, line = (os.path.basename(at.filename.data), at.line.data) if at else ("", 0)
    return call("tl::fail", string_literal(op.message), string_literal(file), line).text


def _printed(printer: CPrinter, value: SSAValue, is_unsigned: bool) -> tuple[str, object]:
    """How printf converts it, and its argument."""
    type, text = value.type, printer[value]
    if is_float(type):
        wide = text if type in (f32, f64) else printer.syntax.widen(text, type)
        return "%.17g" if type == f64 else "%.9g", call("double", wide)
    if is_unsigned and type != i1:
        bits = 64 if type == IndexType() else 8 * bytes_of(type)
        return "%llu", call("static_cast<unsigned long long>", call(f"uint{bits}_t", text))
    return "%lld", call("static_cast<long long>", text)


def _atom(printer: CPrinter, op: nv.AtomOp, helpers: dict[str, str]) -> None:
    element, is_shared = element_type_of(op.holder), memory_of(op.holder) == "shared"
    type, is_unsigned = printer.syntax.type_name(element), op.unsigned and op.kind in ("max", "min")
    kind = "poll" if op.kind == "load" and not is_shared else op.kind
    name = f"atomic_{kind}_{'u' * is_unsigned}{element}"
    body = _atomic_body(kind, element, type, is_unsigned)
    helpers[name] = f"TL_DEVICE {type} {name}({type}* p{f', {type} x' * bool(op.value)}) {{\n  {body}\n}}"
    pointer = f"{printer[op.holder]} + {printer[op.offset].at_least(ATOM)}"
    pointer = f"reinterpret_cast<{type}*>({pointer})" if is_shared else pointer
    text = call(f"tl::{name}", pointer, *(printer[value] for value in op.operands[2:]))
    if op.old is not None and op.old.first_use is not None:
        printer.define(op.old, text, pure=False)
    else:
        printer.line(f"{text};")


def _atomic_body(kind: str, element: Attribute, type: str, is_unsigned: bool) -> str:
    size = bytes_of(element)
    word, is_sum = _WORDS[size], kind == "add"
    if kind in ("poll", "load"):
        cell = f"reinterpret_cast<{'volatile ' * (kind == 'poll')}{word}*>(p)"
        found = f"*{cell}" if kind == "poll" else f"atomicCAS({cell}, 0, 0)"
        return f"return tl::bit_cast<{type}, {word}>({found});"
    if is_sum and element in (f32, f64):
        return "return atomicAdd(p, x);"
    if is_sum and element == f16:
        return 'asm volatile("atom.add.noftz.f16 %0, [%1], %0;" : "+h"(x.bits) : "l"(p) : "memory");\n  return x;'
    if size > 2 and (_NATIVE[kind] == "Exch" or not is_float(element)):
        word = {4: "int", 8: "long long"}[size] if kind in ("max", "min") and not is_unsigned else word
        old = f"atomic{_NATIVE[kind]}(reinterpret_cast<{word}*>(p), tl::bit_cast<{word}, {type}>(x))"
        return f"return tl::bit_cast<{type}, {word}>({old});"
    if _NATIVE[kind] == "Exch":
        new = "x"
    elif is_float(element):
        a, b = (name if size > 2 else f"tl::from_{element}({name})" for name in ("old", "x"))
        new = f"{a} + {b}" if is_sum else f"::f{kind}{'f' * (size < 8)}({a}, {b})"
        new = new if size > 2 else f"tl::to_{element}({new})"
    elif kind in _OPERATORS:
        new = f"{type}(old {_OPERATORS[kind]} x)"
    else:
        compared = word if is_unsigned else type
        new = f"({compared})old {'<' if kind == 'max' else '>'} ({compared})x ? x : old"
    return f"return tl::retry<{word}>(p, [x]({type} old) {{ return {new}; }});"
