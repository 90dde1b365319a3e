"""The call of Ascend C, or of a small helper around one, that each op outside the vector unit stands for."""

from __future__ import annotations

from xdsl.dialects.builtin import f32, i8
from xdsl.ir import Attribute, Operation

from tilemlir.dialects.ascend import cube, flags, transfers
from tilemlir.dialects.ascend.base import BLOCK_BYTES, GM, AscendOp, TransferOp, per_block, position_of
from tilemlir.dialects.tile import element_type_of
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.lowering.ascend.emit.printer import KernelPrinter
from tilemlir.lowering.c_scalars import Expr, call

FP8_NAMES: dict[Attribute, str] = {f8E4M3FN: "fp8_e4m3fn_t", f8E5M2: "fp8_e5m2_t"}
"""Everywhere but in a gemm or a conversion of registers, these are bytes."""
_MX_NAMES = {**FP8_NAMES, i8: "fp4x2_e2m1_t"}


def _bool(flag: bool) -> str:
    return "true" if flag else "false"


def _fields(op: AscendOp, *names: str) -> list[str]:
    return [f"/*{name}=*/{getattr(op, name)}" for name in names]


def _sync_call(p: KernelPrinter, op: Operation) -> Expr | None:
    match op:
        case flags.FlagOp():
            verb = "Set" if isinstance(op, flags.SetFlagOp) else "Wait"
            number = op.field("id")
            flag = p[op.id] if number is None else f"EVENT_ID{number}"
            return call(f"AscendC::{verb}Flag<AscendC::HardEvent::{op.event}>", flag)
        case flags.MutexOp():
            verb = "Lock" if isinstance(op, flags.LockOp) else "Unlock"
            return call(f"AscendC::Mutex::{verb}<PIPE_{op.pipe}>", p[op.id])
        case flags.PipeBarrierOp():
            return call(f"AscendC::PipeBarrier<PIPE_{op.pipe}>")
        case flags.CrossSetOp():
            return call(f"AscendC::CrossCoreSetFlag<2, PIPE_{op.pipe}>", p[op.id])
        case flags.CrossWaitOp() if op.pipe:
            return call(f"AscendC::CrossCoreWaitFlag<2, PIPE_{op.pipe}>", p[op.id])
        case flags.CrossWaitOp():
            return call("AscendC::CrossCoreWaitFlag", p[op.id])
        case cube.Hf32Op():
            return call("AscendC::SetHF32Mode", f"AscendC::HF32Mode::{'ENABLE' if op.on else 'DISABLE'}")
    return None


def _delivery(op: cube.FixpipeToUbOp, ends: list[Expr]) -> Expr:
    rows, columns, *_ = sizes = op.rows, op.columns, op.pitch, op.height
    second = op.second_row, op.second_column
    if len(set(op.types)) == 1 and not op.relu:
        if second == (rows, 0):
            return call("tl::split_to_ub", *ends, *sizes)
        if second == (0, columns) and 2 * columns <= 4095:
            return call("tl::split_columns_to_ub", *ends, *sizes)
    options = [f"QuantMode_t::{cube.CONVERSIONS[op.types]}", f"/*relu=*/{_bool(op.relu)}"]
    across = _fields(op, "second_column") if "second_column" in op.attributes else []
    return call("tl::l0c_to_ub", *ends, *sizes, *_fields(op, "second_row"), *options, *across)


def _transfer_call(p: KernelPrinter, op: TransferOp) -> Expr | None:
    ends = [
        call("tl::uncached", p.tensor(end)) if "uncached" in op.attributes and position_of(end) == GM else p.tensor(end)
        for end in (op.dst, op.src)
    ]
    scalars = [p[operand] for operand in op.operands[len(op.READS) + 1 :]]
    match op:
        case transfers.CopyInOp():
            return call("tl::gm_to_ub", *ends, *scalars, op.pitch)
        case transfers.CopyInPaddedOp():
            return call(f"tl::gm_to_ub<{p.element_name(op.dst)}>", *ends, *scalars[:3], op.pitch, *scalars[3:])
        case transfers.CopyOutOp():
            return call("tl::ub_to_gm", *ends, *scalars, op.pitch)
        case transfers.CopyToL1Op():
            return call("tl::ub_to_l1", *ends, op.rows, op.columns, op.pitch, op.height)
        case cube.LoadBlockOp():
            fields = _fields(op, "down", "across", "src_stride", "dst_stride")
            params = call("AscendC::LoadData2DParamsV2", 0, 0, *fields, _bool(op.transpose), 0)
            return call("AscendC::LoadData", *ends, params)
        case cube.FixpipeToUbOp():
            return _delivery(op, ends)
        case cube.Nd2NzOp():
            return call("tl::gm_to_l1", *ends, *scalars, op.height)
        case cube.CopyScalesOp():
            return call("tl::scales_to_l1", *ends, *scalars, op.pair_stride)
        case cube.LoadScaledOp():
            ends = [p.tensor(end, as_type=_MX_NAMES[op.types[0]]) for end in (op.dst, op.src)]
            fields = _fields(op, "down", "across", "src_stride", "pairs", "pair_stride")
            return call("tl::load_scaled", *ends, p.tensor(op.scales, as_type="fp8_e8m0_t"), p[op.first], *fields)
        case cube.CopyNzOp():
            return call("tl::nz_to_l1", *ends, *scalars, op.height)
        case cube.Load3dOp():
            sizes = op.rows, op.columns, op.height
            return call("tl::load_3d", *ends, *scalars, *sizes, f"/*transpose=*/{_bool(op.transpose)}")
        case cube.Load2dOp():
            repeats, stride, gap = _fields(op, "repeats", "src_stride", "dst_gap")
            params = call("AscendC::LoadData2DParams", 0, repeats, stride, 0, gap, _bool(op.transpose), 0)
            return call("AscendC::LoadData", *ends, params)
        case cube.LoadTransposedOp():
            fields = _fields(op, "repeats", "src_stride", "dst_gap", "fractal_gap")
            return call("AscendC::LoadDataWithTranspose", *ends, call("AscendC::LoadData2dTransposeParams", 0, *fields))
        case cube.FixpipeOp():
            mode = (cube.CONVERSIONS | cube.SCALED_CONVERSIONS)[op.types]
            options = [f"QuantMode_t::{mode}", f"/*relu=*/{_bool(op.relu)}"]
            if op.scale is not None or op.unit_flag is not None:
                options.append(f"/*scale=*/{p.syntax.literal(op.scale.value.data if op.scale else 0.0, f32)}")
            return call("tl::l0c_to_gm", *ends, *scalars[:3], op.height, *options, *scalars[3:])
        case cube.FixpipeColumnsOp():
            mode, table = f"QuantMode_t::{cube.COLUMN_CONVERSIONS[op.types]}", p.tensor(op.scales, as_type="uint64_t")
            return call("tl::l0c_to_gm", *ends, *scalars, op.height, mode, "/*relu=*/false", 0, 0, table)
        case cube.CopyBiasOp():
            unit = p.chip.bias_block_bytes
            blocks = f"/*{unit}-byte blocks=*/{op.count // per_block(op.src) * BLOCK_BYTES // unit}"
            return call("AscendC::DataCopy", *ends, call("AscendC::DataCopyParams", 1, blocks, 0, 0))
    return None


def _other_call(p: KernelPrinter, op: Operation) -> Expr | None:
    match op:
        case transfers.SetValueOp():
            tile, offset = p.place(op.dst, p[op.offset])
            return call(f"{tile}.SetValue", offset or 0, p[op.value])
        case transfers.PadWindowOp():
            ends = [op.bottom, op.right, *([] if op.field("top") == op.field("left") == 0 else [op.top, op.left])]
            sizes = op.rows, op.columns, op.pitch
            name = f"tl::pad_window<{p.element_name(op.dst)}>"
            return call(name, p.tensor(op.dst), p[op.value], *sizes, *(p[end] for end in ends))
        case cube.ZeroOutsideOp():
            sizes = op.tile_rows, op.tile_columns, op.height
            return call("tl::zero_outside", p.tensor(op.dst), p[op.rows], p[op.columns], *sizes)
        case cube.FillBlocksOp():
            name = f"tl::fill_blocks<{p.element_name(op.dst)}>"
            return call(name, p.tensor(op.dst), p[op.value], *_fields(op, "repeats", "blocks", "gap"))
        case cube.MatrixOp():
            clear = p[op.clear] if isinstance(op, cube.MmadOp) else "false"
            tiles = op.operands[: 3 if isinstance(op, cube.MmadOp) else 4]
            options = [f"/*clear=*/{clear}", *(["/*align_k=*/true"] if op.align_k else [])]
            params = call("tl::mmad_params", op.m, op.n, op.k, *options)
            params = call("tl::without_gemv", params) if op.no_gemv else params
            params = params if op.unit_flag is None else call("tl::with_unit_flag", params, p[op.unit_flag])
            name, types = ("AscendC::MmadMx", _MX_NAMES) if op.scaled else ("AscendC::Mmad", FP8_NAMES)
            return call(name, *(p.tensor(tile, as_type=types.get(element_type_of(tile))) for tile in tiles), params)
    return None


def emit_call(p: KernelPrinter, op: Operation) -> bool:
    """Prints `op` if it is one of ours."""
    if isinstance(op, transfers.GetValueOp):
        tensor, offset = p.place(op.src, p[op.offset])
        value = call("tl::get_fresh", tensor, offset or 0) if op.fresh else call(f"{tensor}.GetValue", offset or 0)
        user = op.result.get_user_of_unique_use()
        p.define(op.result, value, pure=user is op.next_op and user is not None and user.name == "scf.yield")
        return True
    text = _transfer_call(p, op) if isinstance(op, TransferOp) else _sync_call(p, op) or _other_call(p, op)
    if text is None:
        return False
    atomic = isinstance(op, transfers.CopyOutOp | cube.FixpipeOp) and op.add
    if atomic:
        p.line(f"AscendC::SetAtomicAdd<{p.element_name(op.operands[0])}>();")
    p.line(f"{text};")
    if atomic:
        p.line("AscendC::DisableDmaAtomic();")
    return True
