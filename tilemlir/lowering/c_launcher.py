"""Prints a function's host code, which is the launch plan, as its two C entry points."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects import cf, func, memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StridedLayoutAttr, bf16, f16
from xdsl.ir import Attribute, Operation, SSAValue

from tilemlir.analysis.accesses import written_memrefs
from tilemlir.analysis.structure import launches
from tilemlir.dialects.tile import ELEMENT_BYTES, LaunchOp, constant_int, element_type_of, marks, shape_of
from tilemlir.dialects.tile.host import MAX_REGULAR_PITCH, MAX_REGULAR_SIZE, CoreCountOp, IsRegularOp, StrideOp
from tilemlir.dialects.tile.plain import int_attribute
from tilemlir.dialects.tile.types import f8E4M3FN, f8E5M2
from tilemlir.lowering.c_names import comment_text, function_identifier
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import AND, ATOM, PRODUCT, Expr, ScalarSyntax

FAILED_ASSERTION = -1
WORKSPACE_TOO_SMALL = -2


class HostSyntax(ScalarSyntax):
    """Narrow floats pass through the host as their bits."""

    NARROW_FLOATS: ClassVar = {f16: "uint16_t", bf16: "uint16_t", f8E4M3FN: "uint8_t", f8E5M2: "uint8_t"}


def _strides(array: SSAValue) -> list[int | None] | None:
    """Those of a strided memref, with None for `?`."""
    assert isinstance(array.type, MemRefType)
    layout: Attribute = array.type.layout
    return list(layout.get_strides()) if isinstance(layout, StridedLayoutAttr) else None


class LauncherPrinter(CPrinter):
    """A back end says how to count cores and how to launch. Both may `return` a nonzero status."""

    def __init__(self, function: func.FuncOp, syntax: ScalarSyntax | None = None) -> None:
        super().__init__(syntax or HostSyntax())
        self.function = function
        self.name = function_identifier(function.sym_name.data)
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
            self.block(self.function.body.block)
            self.line("return 0;")
        self.names.close()
        return "\n".join(self.lines)

    def _needs_workspace(self) -> bool:
        return any(int_attribute(launch, marks.WORKSPACE_BYTES) for launch in launches(self.function))

    def _print_workspace_size(self) -> None:
        """No grid is larger than the cores allow, so the size depends on the device alone."""
        self.names.open()
        with self.braces(
            f'extern "C" size_t {self.name}_workspace_size({", ".join(self._parameters(pointers=False))})'
        ):
            if self._needs_workspace():
                most = max(int_attribute(launch, marks.WORKSPACE_BYTES) for launch in launches(self.function))
                cores = self.names.fresh("cores")
                self.line(f"int64_t {cores};")
                self.line(f"if ({self.count_cores(CoreCountOp(kind='cube'), cores)}) return 0;")
                self.line(f"return size_t({cores}) * {most};")
            else:
                self.line("return 0;")
        self.names.close()

    def _parameters(self, pointers: bool) -> list[str]:
        written = written_memrefs(self.function)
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
                self.values[op.result] = Expr(self.strides[op.memref][op.integer("dim")], PRODUCT)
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
        alignment = op.integer("alignment")
        elements = max(alignment // ELEMENT_BYTES[element_type_of(op.memref)], 1)
        tests = [f"tl::in_steps({size}, 1, {MAX_REGULAR_SIZE})" for size in sizes[:-1]]
        tests += [f"tl::in_steps({size}, {elements}, {MAX_REGULAR_SIZE})" for size in sizes[-1:]]
        tests += [f"tl::in_steps({pitch}, {elements}, {MAX_REGULAR_PITCH})" for pitch in pitches if pitch != sizes[-1]]
        if alignment > 1:
            tests.append(f"uintptr_t({self[op.memref]}) % {alignment} == 0")
        return Expr(" && ".join(tests) or "true", AND)


HOST_HELPERS = {
    "in_steps": "inline bool in_steps(int64_t n, int64_t step, int64_t most) "
    "{ return n > 0 && n <= most && n % step == 0; }"
}
