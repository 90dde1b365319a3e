"""Prints the ops of Blackwell's tensor memory."""

from __future__ import annotations

from xdsl.ir import SSAValue

from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LaunchOp, element_type_of, marks
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.lowering.c_printer import CPrinter
from tilemlir.lowering.c_scalars import PRODUCT, Expr, call
from tilemlir.lowering.cuda.emit.tcgen05_helpers import for_group, mma_helper, scaled_mma_helper
from tilemlir.targets.description import Target

_FP8_NAMES = {type: nv.GEMM_OPERAND_TYPES[type] for type in nv.GEMM_OPERAND_TYPES.keys() & {f8E4M3FN, f8E5M2}}


class TensorMemoryPrinter(CPrinter):
    """The base of the kernel's printer, with the spelling of a helper's call that both need."""

    _launch: LaunchOp
    _target: Target
    _helpers: dict[str, str]

    def _pointer(self, holder: SSAValue, offset: SSAValue) -> str:
        at = self[offset]
        return self[holder].text if at.text == "0" else f"{self[holder]} + {at.at_least(PRODUCT)}"

    def _words(self, fragment: SSAValue, element: SSAValue) -> str:
        return f"tl::words({self._pointer(fragment, element)})"

    def _call(self, helper: str, *arguments: object) -> None:
        self.line(f"{call(f'tl::{helper}', *arguments)};")

    def _tensor_memory(self, op: nv.TmemOp) -> None:
        group = 2 if marks.JOINT.is_on(self._launch) else 1
        match op:
            case nv.TmemAllocateOp():
                self._call(for_group("tmem_allocate", group), self[op.cell], op.columns)
            case nv.TmemStartOp():
                self.define(op.result, Expr(f"*reinterpret_cast<volatile int32_t*>({self[op.cell]})"), pure=False)
            case nv.TmemFreeOp():
                self._call(for_group("tmem_free", group), self[op.start], op.columns)
            case nv.TmemMmaOp():
                a, b = (nv.GEMM_OPERAND_TYPES[element_type_of(operand)] for operand in (op.a, op.b))
                majors = op.a_mn_major, op.b_mn_major
                name, self._helpers[name] = mma_helper(a, b, op.m, op.n, *majors, group)
                self._call(name, self._pointer(op.c, op.c_at), self[op.a_at], self[op.b_at], self[op.accumulate])
            case nv.TmemScaledMmaOp():
                a, b, scale = (_FP8_NAMES.get(element_type_of(tile), "") for tile in (op.a, op.b, op.a_scales))
                name, self._helpers[name] = scaled_mma_helper(a or "e2m1", b or "e2m1", scale, op.n, self._target.name)
                scales = self._pointer(op.a_scales, op.a_scales_at), self._pointer(op.b_scales, op.b_scales_at)
                operands = self[op.a_at], self[op.b_at], self[op.accumulate]
                self._call(name, self._pointer(op.c, op.c_at), *operands, *scales, self[op.first])
            case nv.TmemCopyOp():
                self._call("tmem_copy_scales", self._pointer(op.tile, op.at), self[op.descriptor])
            case nv.TmemCommitOp():
                helper = "tcgen05_commit_both" if op.multicast else for_group("tcgen05_commit", group)
                self._call(helper, self._pointer(op.barriers, op.slot))
            case nv.TmemLoadOp():
                words = self._words(op.fragment, op.element)
                self._call(f"tmem_load_x{op.atoms}", words, self._pointer(op.tile, op.at))
            case nv.TmemWaitOp():
                self._call("tmem_load_wait")
                self._call("pin", self[op.fragment])
            case nv.TmemFenceOp():
                self._call(f"tmem_fence_{op.side}")
