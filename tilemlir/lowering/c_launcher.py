"""Prints a function's host code, which is the launch plan, as its two C entry points."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects import cf, func, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StridedLayoutAttr, bf16, f16
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import written_memrefs
from tilemlir.analysis.loops import Loop
from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import FAILED_ASSERTION, WORKSPACE_TOO_SMALL
from tilemlir.dialects.tile import LaunchOp, bytes_of, constant_int, element_type_of, marks, shape_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.host import MAX_REGULAR_PITCH, MAX_REGULAR_SIZE, CoreCountOp, IsRegularOp, StrideOp
from tilemlir.dialects.tile.traits import enclosing_ops, ops_of
from tilemlir.lowering.c_names import comment_text, function_identifier, global_names
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import AND, ATOM, PRODUCT, Expr, ScalarSyntax, call
from tilemlir.transforms.cleanup import clean, erase


class HostSyntax(ScalarSyntax):
    """The host holds narrow floats as their bits."""

    NARROW_FLOATS: ClassVar = {f16: "uint16_t", bf16: "uint16_t", f8E4M3FN: "uint8_t", f8E5M2: "uint8_t"}

    def widen(self, value: Expr, type: Attribute) -> Expr:
        return call(f"tl::widen_{type}", value) if type in (f16, bf16) else super().widen(value, type)

    def narrow(self, value: Expr, type: Attribute) -> Expr:
        return call(f"tl::round_to_{type}", value) if type in (f16, bf16) else super().narrow(value, type)


def _strides(array: SSAValue) -> list[int | None] | None:
    """Those of a strided memref, with None for `?`."""
    assert isinstance(array.type, MemRefType)
    layout: Attribute = array.type.layout
    return list(layout.get_strides()) if isinstance(layout, StridedLayoutAttr) else None


def _asserts_after_a_launch(function: func.FuncOp) -> bool:
    ops = ops_of(function, LaunchOp, cf.AssertOp)
    return any(
        not _exclude_each_other(launch, check) and (ops.index(launch) < at or _is_in_loop(launch))
        for at, check in enumerate(ops)
        if isinstance(check, cf.AssertOp)
        for launch in launches(function)
    )


def _is_in_loop(op: Operation) -> bool:
    return any(isinstance(parent, Loop) for parent in enclosing_ops(op))


def _exclude_each_other(one: Operation, other: Operation) -> bool:
    """As the two variants of a launch do."""
    branch = next(parent for parent in enclosing_ops(one) if parent.is_ancestor(other))
    apart = isinstance(branch, scf.IfOp) and branch.true_region.is_ancestor(one) != branch.true_region.is_ancestor(
        other
    )
    return apart and not _is_in_loop(branch)


class LauncherPrinter(CPrinter):
    """A back end says how to count cores and how to launch. Both may `return` a nonzero status."""

    def __init__(self, function: func.FuncOp, syntax: ScalarSyntax | None = None) -> None:
        super().__init__(syntax or HostSyntax())
        self.function = function
        self.name = function_identifier(function.sym_name.data)
        self.names.reserve(global_names(function))
        self.sizes: dict[SSAValue, list[str]] = {}
        self.strides: dict[SSAValue, list[str]] = {}

    def count_cores(self, op: CoreCountOp, variable: str) -> str:
        """A call that sets the `int64_t` variable and gives a status."""
        raise NotImplementedError

    def launch(self, op: LaunchOp, blocks: Expr) -> None:
        raise NotImplementedError

    def print_entry_points(self) -> str:
        self._print_workspace_size()
        self.lines.append("")
        self.names.open()
        parameters = [*self._parameters(pointers=True), "void* workspace", "size_t workspace_bytes", "void* stream"]
        with self.braces(f'extern "C" int {self.name}({", ".join(parameters)})'):
            if self._needs_workspace():
                arguments = ", ".join(parameter.split()[-1] for parameter in parameters if "*" not in parameter)
                needed = f"{self.name}_workspace_size({arguments.rpartition(',')[0]})"
                self.line(f"if (workspace_bytes < {needed}) return {WORKSPACE_TOO_SMALL};")
            if _asserts_after_a_launch(self.function):
                self.line("// Every assertion comes first, so that a call that fails has launched nothing.")
                with self.braces(""):
                    self._print_without(LaunchOp)
                self._print_without(cf.AssertOp)
            else:
                self.block(self.function.body.block)
            self.line("return 0;")
        self.names.close()
        return "\n".join(self.lines)

    def _print_without(self, kind: type[Operation]) -> None:
        """Host code reads no memory, so it gives the same values each time that it runs."""
        copy = self.function.clone()
        for op in ops_of(copy, kind):
            erase(op)
        clean(copy)
        for argument, own in zip(copy.args, self.function.args, strict=True):
            self.values[argument] = self[own]
            if own in self.sizes:
                self.sizes[argument], self.strides[argument] = self.sizes[own], self.strides[own]
        self.block(copy.body.block)

    def _needs_workspace(self) -> bool:
        return any(marks.WORKSPACE_BYTES.of(launch) for launch in launches(self.function))

    def _print_workspace_size(self) -> None:
        """No grid is larger than the cores allow, so the size depends on the device alone."""
        self.names.open()
        with self.braces(
            f'extern "C" size_t {self.name}_workspace_size({", ".join(self._parameters(pointers=False))})'
        ):
            if self._needs_workspace():
                most = max(marks.WORKSPACE_BYTES.of(launch) for launch in launches(self.function))
                cores = self.names.fresh("cores")
                self.line(f"int64_t {cores};")
                self.line(f"if ({self.count_cores(CoreCountOp(kind='cube'), cores)}) return 0;")
                self.line(f"return size_t({cores}) * {most};")
            else:
                self.line("return 0;")
        self.names.close()

    def _parameters(self, pointers: bool) -> list[str]:
        written = written_memrefs(self.function) if pointers else ()
        parameters = []
        self._op = self.function
        for argument in self.function.args:
            name = self.declare(argument, f"arg{argument.index}")
            if not isinstance(argument.type, MemRefType):
                parameters.append(f"{self.type_name(argument)} {name}")
                continue
            if pointers:
                parameters.append(f"{'' if argument in written else 'const '}void* {name}")
            sizes = [None if size == DYNAMIC_INDEX else size for size in shape_of(argument)]
            self.sizes[argument] = self._extents(f"{name}_size", sizes, parameters)
            if (strides := _strides(argument)) is not None:
                self.strides[argument] = self._extents(f"{name}_stride", strides, parameters)
            else:
                inner = self.sizes[argument]
                self.strides[argument] = [" * ".join(inner[dim + 1 :]) or "1" for dim in range(len(inner))]
        return parameters

    def _extents(self, prefix: str, extents: list[int | None], parameters: list[str]) -> list[str]:
        texts = []
        for dim, extent in enumerate(extents):
            if extent is None:
                texts.append(self.names.fresh(f"{prefix}{dim}"))
                parameters.append(f"int64_t {texts[-1]}")
            else:
                texts.append(f"{extent}LL")
        return texts

    def statement(self, op: Operation) -> None:
        match op:
            case memref.DimOp():
                sizes, dim = self.sizes[op.source], constant_int(op.index)
                chosen = " : ".join([*(f"{self[op.index]} == {at} ? {size}" for at, size in enumerate(sizes)), "0"])
                self.values[op.result] = Expr(
                    sizes[dim] if dim is not None and 0 <= dim < len(sizes) else f"({chosen})"
                )
            case StrideOp():
                self.values[op.result] = Expr(self.strides[op.memref][op.dim], PRODUCT)
            case IsRegularOp():
                self.line(f"const bool {self.declare(op.result, 'regular')} = {self._is_regular(op)};")
            case CoreCountOp():
                self.line(f"int64_t {self.declare(op.result, 'cores')};")
                self.line(f"if (int status = {self.count_cores(op, self[op.result].text)}) return status;")
            case cf.AssertOp():
                self.line(
                    f"if (!{self[op.arg].at_least(ATOM)}) return {FAILED_ASSERTION};  // {comment_text(op.msg.data)}"
                )
            case LaunchOp():
                blocks = self[op.grid[0]]
                with self.braces(f"if ({blocks.at_least(PRODUCT)} > 0)"):
                    self.launch(op, blocks)
            case _:
                super().statement(op)

    def _is_regular(self, op: IsRegularOp) -> Expr:
        sizes, pitches = self.sizes[op.memref], self.strides[op.memref][:-1]
        alignment = op.alignment
        elements = max(alignment // bytes_of(element_type_of(op.memref)), 1)
        row_step, tested = (1, []) if op.ragged else (elements, sizes[-1:])
        tests = [f"tl::in_steps({size}, 1, {MAX_REGULAR_SIZE})" for size in sizes[:-1]]
        tests += [f"tl::in_steps({size}, {row_step}, {MAX_REGULAR_SIZE})" for size in sizes[-1:]]
        tests += [f"tl::in_steps({pitch}, {elements}, {MAX_REGULAR_PITCH})" for pitch in pitches if pitch not in tested]
        if alignment > 1:
            tests.append(f"uintptr_t({self[op.memref]}) % {alignment} == 0")
        return Expr(" && ".join(tests) or "true", AND)


HOST_HELPERS = {
    "in_steps": "inline bool in_steps(int64_t n, int64_t step, int64_t most) "
    "{ return n > 0 && n <= most && n % step == 0; }",
    "widen_bf16": "inline float widen_bf16(uint16_t x) { return tl::bit_cast<float>(uint32_t(x) << 16); }",
    "round_to_bf16": """\
inline uint16_t round_to_bf16(float x) {
  const uint32_t bits = tl::bit_cast<uint32_t>(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}""",
    "widen_f16": """\
inline float widen_f16(uint16_t x) {
  const uint32_t size = x & 0x7FFF, bias = size < 0x7C00 ? 0x38000000 : 0x70000000;
  const float wide = size < 0x400 ? size / 16777216.0f : tl::bit_cast<float>((size << 13) + bias);
  return x >> 15 ? -wide : wide;
}""",
    "round_to_f16": """\
inline uint16_t round_to_f16(float x) {
  const uint32_t bits = tl::bit_cast<uint32_t>(x), sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
  if (size >= 0x477FF000) return sign | (x != x ? 0x7E00 : 0x7C00);
  // Floats next to 0.5 lie as far apart as f16's denormals, so the sum does the rounding.
  if (size < 0x38800000) return sign | (tl::bit_cast<uint32_t>(tl::bit_cast<float>(size) + 0.5f) & 0x7FF);
  return sign | (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
}""",
}
