"""Prints a SIMD vector function, in the vendor's register API."""

from __future__ import annotations

import re

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import f32, i1, i32
from xdsl.ir import Block, Operation, SSAValue

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.ascend import registers
from tilemlir.dialects.ascend.base import AtOp
from tilemlir.dialects.ascend.registers import REGISTER_BYTES, lanes_of, scalar_type
from tilemlir.dialects.tile import ParallelOp, constant_int
from tilemlir.dialects.tile.traits import terminator
from tilemlir.ir.builder import is_float
from tilemlir.lowering.ascend.emit.calls import FP8_NAMES
from tilemlir.lowering.ascend.emit.functions import NAME, Function, arguments, captured, parameters
from tilemlir.lowering.ascend.emit.printer import KernelPrinter
from tilemlir.lowering.ascend.emit.vector import precision_of
from tilemlir.lowering.c_scalars import SUM, Expr, bits_of, call, infix
from tilemlir.targets.ascend import Chip

_PLAIN_NUMBER = re.compile(r"[-+ ().\def]+")
_MASK_TYPES = {64: "uint32_t", 128: "uint16_t", 256: "uint8_t"}


def simd_function(kernel: KernelPrinter, function: ParallelOp) -> Function:
    if not kernel.chip.has_registers:
        raise CompileError(f"{kernel.chip.name} has no SIMD functions", function)
    if function.extents != (1,) or function.indices[0].first_use is not None:
        raise CompileError("a SIMD function has one point, and does not use its index", function)
    # Its own scalar unit only counts and adds up addresses, so other constants come as arguments.
    values = [
        value
        for value in captured(function)
        if not (isinstance(value.owner, arith.ConstantOp) and _PLAIN_NUMBER.fullmatch(kernel[value].text))
    ]
    return Function(_Function(kernel.chip, function).print(values), arguments(kernel, values))


class _Function(KernelPrinter):
    def __init__(self, chip: Chip, function: ParallelOp) -> None:
        super().__init__(chip)
        self._op = self._function = function
        self.names.reserve({"Reg"})
        self._all = self.names.fresh("all")
        self._settings: dict[str, str] = {}
        """The constants that calls take as template arguments: their names, by their definitions."""

    def print(self, values: list[SSAValue]) -> str:
        calls = (op for op in self._function.walk() if isinstance(op, registers.RegisterOp))
        held = (value for op in calls for value in op.registers if scalar_type(value) != i1)
        widths = set(map(lanes_of, held)) or {64}
        if len(widths) > 1:
            raise CompileError("the registers of a SIMD function all have one number of lanes", self._function)
        with self.braces(f"__simd_vf__ inline void {NAME}(\n    {', '.join(parameters(self, values))})"):
            self.lines.append("  namespace Reg = AscendC::Reg;")
            top = len(self.lines)
            self.line(f"Reg::MaskReg {self._all} = Reg::CreateMask<{_MASK_TYPES[widths.pop()]}>();")
            self.block(self._function.body.block)
        self.lines[top:top] = [
            f"  static constexpr {text.replace('@', name)};" for text, name in self._settings.items()
        ]
        return "\n".join(self.lines)

    def statement(self, op: Operation) -> None:
        match op:
            case scf.ForOp():
                self._hardware_loop(op)
            case registers.ComputeOp():
                self._compute(op)
            case registers.LoadRegisterOp() if op.mask is not None:
                self._load_blocks(op, op.mask)
            case registers.LoadRegisterOp():
                bits, lane = _widths(op.result)
                spread = (
                    f"BRC_B{bits}" if op.broadcast else {1: "", 2: f"UNPACK_B{bits}", 4: "UNPACK4_B8"}[lane // bits]
                )
                callee = self._with_distribution("Load", op.tile, spread)
                self._call(callee, self._declare(op.result), self._pointer(op.tile, op.offset))
            case registers.StoreRegisterOp():
                bits, lane = _widths(op.value)
                packed = (
                    f"FIRST_ELEMENT_B{bits}" if op.first else {1: "", 2: f"PACK_B{lane}", 4: "PACK4_B32"}[lane // bits]
                )
                callee = self._with_distribution("Store", op.tile, packed)
                self._call(callee, self._pointer(op.tile, op.offset), self[op.value], self._mask(op.mask))
            case registers.GatherRegisterOp():
                offsets = _viewed(self[op.offsets], f"uint{16 if op.widens else _widths(op.result)[0]}_t")
                result = _viewed(self._declare(op.result), "int16_t") if op.widens else self._declare(op.result)
                self._call("Gather", result, self._pointer(op.tile), offsets, self._mask(op.mask))
            case registers.MemoryBarrierOp():
                self._call("LocalMemBar<Reg::MemType::VEC_ALL, Reg::MemType::VEC_ALL>")
            case arith.AddiOp() | arith.SubiOp() | arith.MuliOp() if op.result.type == i32:
                super().statement(op)
            case arith.ConstantOp() | AtOp():
                super().statement(op)
            case _:
                raise CompileError(f"a SIMD function has loops, register calls and sums of i32, but no {op.name}", op)

    def _call(self, callee: str, *inputs: object) -> None:
        self.line(f"Reg::{callee}({', '.join(map(str, inputs))});")

    def _element(self, register: SSAValue) -> str:
        return self.syntax.type_name(scalar_type(register))

    def _declare(self, register: SSAValue) -> Expr:
        if register not in self.values:
            kind = "MaskReg" if scalar_type(register) == i1 else f"RegTensor<{self._element(register)}>"
            self.line(f"Reg::{kind} {self.declare(register, 'r')};")
        return self[register]

    def _mask(self, mask: SSAValue | None) -> str:
        return self._all if mask is None else self[mask].text

    def _pointer(self, tile: SSAValue, offset: SSAValue | None = None) -> Expr:
        base, start = self.place(tile, None if offset is None else self[offset])
        return base if start is None else infix(base, "+", start, SUM)

    def _with_distribution(self, verb: str, tile: SSAValue, distribution: str) -> str:
        return f"{verb}Align" + f"<{self.element_name(tile)}, Reg::{verb}Dist::DIST_{distribution}>" * bool(
            distribution
        )

    def _load_blocks(self, op: registers.LoadRegisterOp, mask: SSAValue) -> None:
        """This form cannot spread narrow elements over the lanes, so that is done afterwards."""
        (bits, lane), register = _widths(op.result), self._declare(op.result)
        callee = f"LoadAlign<{self.element_name(op.tile)}, Reg::DataCopyMode::DATA_BLOCK_COPY>"
        self._call(callee, register, self._pointer(op.tile, op.offset), 1, self[mask])
        while bits < lane:
            self._call("UnPack", _viewed(register, f"uint{2 * bits}_t"), _viewed(register, f"uint{bits}_t"))
            bits *= 2

    def _setting(self, type: str, hint: str, *fields: str) -> str:
        text = f"Reg::{type} @ = {{{', '.join(fields)}}}"
        if text not in self._settings:
            self._settings[text] = self.names.fresh(f"{hint}_{len(self._settings)}")
            self.names.reserve({self._settings[text]})
        return self._settings[text]

    def _hardware_loop(self, loop: scf.ForOp) -> None:
        """A carried register is updated in place, so nothing else may need its old contents."""
        body, end, trips = loop.body.block, terminator(loop.body.block), constant_int(loop.ub)
        if (constant_int(loop.lb), constant_int(loop.step)) != (0, 1) or trips is None or not 0 <= trips < 2**16:
            raise CompileError("a loop of a SIMD function counts from 0 in steps of 1, to a constant below 65536", loop)
        for start, held, new, result in zip(loop.iter_args, body.args[1:], end.operands, loop.results, strict=True):
            is_fresh = start.has_one_use() and isinstance(start.owner, registers.AccessOp | registers.ComputeOp)
            is_update = isinstance(new.owner, registers.ComputeOp) and new.owner.parent is body and new.has_one_use()
            if not (is_fresh and start.owner.parent is loop.parent and is_update and _is_last_use(held, new.owner)):
                raise CompileError("a loop carries a register that is made for it, and that its last use updates", loop)
            self.values[held] = self.values[new] = self.values[result] = self[start]
        self.names.open()
        counter = self.declare(body.args[0], "i")
        with self.braces(f"for (uint16_t {counter} = 0; {counter} < {trips}; ++{counter})"):
            self.block(body)
        self.names.close()

    def _compute(self, op: registers.ComputeOp) -> None:
        function, mode, inputs = op.function, op.mode, [self[value] for value in op.inputs]
        type = self._element(op.inputs[0])
        if function == "Bits":
            self.values[op.result] = _viewed(inputs[0], self._element(op.result))
            return
        if function == "UpdateMask":
            left = self.names.fresh("left")
            self.line(f"uint32_t {left} = {inputs[0]};")
            mask = self.declare(op.result, "mask")
            self.line(f"Reg::MaskReg {mask} = Reg::UpdateMask<{_MASK_TYPES[lanes_of(op.result)]}>({left});")
            return
        inputs.insert(0, self._declare(op.result))
        if function.startswith("Shift"):
            inputs = [*(_viewed(x, "uint32_t") if mode else x for x in inputs[:2]), call("int16_t", inputs[2])]
        elif function == "Cast":
            ends = op.result, op.inputs[0]
            names = [FP8_NAMES.get(scalar_type(end), self._element(end)) for end in ends]
            inputs = [
                self[end] if name == self._element(end) else _viewed(self[end], name)
                for end, name in zip(ends, names, strict=True)
            ]
            function += f"<{', '.join(names)}, {self._cast_trait(op)}>"
        elif function == "Reduce":
            function += f"<Reg::ReduceType::{mode}>"
        elif mode == "FAST":
            pass  # the call's own default
        elif (ulps := precision_of(function, str(scalar_type(op.result)), mode, self.chip)) is not None:
            fields = ["false" if ulps else "true"] * (function in ("Div", "Sqrt")) + [
                f"AscendC::{function}Algo::PRECISION_{ulps}ULP_FTZ_FALSE"
            ]
            exact = self._setting(f"{function}SpecificMode", "exact", "Reg::MaskMergeMode::ZEROING", *fields)
            function += f"<{type}, &{exact}>"
        elif mode:
            function += f"<{type}, AscendC::{'RoundMode::CAST_' if function == 'Truncate' else 'CMPMODE::'}{mode}>"
        masks = [self._all] * (function not in ("Select", "Duplicate", "Arange"))
        self._call("Duplicate" if function == "Spread" else function, *inputs, *masks)

    def _cast_trait(self, op: registers.ComputeOp) -> str:
        """A field that a conversion has no use for must be UNKNOWN."""
        source, result = scalar_type(op.inputs[0]), scalar_type(op.result)
        layout = "UNKNOWN" if bits_of(source) == bits_of(result) else "ZERO"
        if is_float(result):
            saturation = "NO_SAT" if source == f32 else "UNKNOWN"
        else:
            saturation = "UNKNOWN" if str(source) in ("i8", "f16") else "SAT"
        rounding = f"CAST_{op.mode}" if op.mode else "UNKNOWN"
        fields = f"Reg::RegLayout::{layout}", f"Reg::SatMode::{saturation}", "Reg::MaskMergeMode::ZEROING"
        return self._setting("CastTrait", f"to_{result}", *fields, f"AscendC::RoundMode::{rounding}")


def _is_last_use(value: SSAValue, op: Operation | Block) -> bool:
    """Nothing behind `op` reads `value`, under any type."""
    views = [value]
    for view in views:
        users = (use.operation for use in view.uses)
        views += [user.result for user in users if isinstance(user, registers.ComputeOp) and user.function == "Bits"]
    while isinstance(op, Operation) and (following := op.next_op) is not None:
        if any(operand in views for inner in following.walk() for operand in inner.operands):
            return False
        op = following
    return True


def _widths(register: SSAValue) -> tuple[int, int]:
    """The bits of an element, and of its lane."""
    return bits_of(scalar_type(register)), 8 * REGISTER_BYTES // lanes_of(register)


def _viewed(register: Expr, type: str) -> Expr:
    return Expr(f"(Reg::RegTensor<{type}>&){register}")
