"""Prints the calls of the vector unit."""

from __future__ import annotations

from contextlib import ExitStack

from xdsl.ir import Operation

from tilemlir.dialects.ascend import sorting, vector
from tilemlir.dialects.tile import constant_int
from tilemlir.lowering.ascend.emit.printer import KernelPrinter
from tilemlir.lowering.c_scalars import PRODUCT, SUM, Expr, infix
from tilemlir.targets.ascend import Chip

_FLUSHING = ("Exp", "Ln", "Sqrt", "Div")
VECTOR_HELPERS = {
    "ramp": """\
// 0, 1, 2, ...: each bit of the lane number is added under a mask, then the finished part is doubled.
template <class T> TL_INLINE void ramp(const AscendC::LocalTensor<T>& dest, int32_t count) {
  AscendC::Duplicate(dest, T(0), 64);
  for (int32_t done = 1; done < count; done *= 2) {
    AscendC::PipeBarrier<PIPE_V>();
    if (done < 64) {
      uint64_t lanes[2] = {~0ull / ((1ull << done) + 1) << done, 0};
      AscendC::Adds(dest, dest, T(done), lanes, 1, {1, 1, 8, 8});
    } else {
      AscendC::Adds(dest[done], dest, T(done), count - done < done ? count - done : done);
    }
  }
}""",
    "merge": """\
// Up to four sorted lists, each `spacing` records after the last. A record takes two floats.
TL_INLINE void merge(const AscendC::LocalTensor<float>& dest, const AscendC::LocalTensor<float>& source,
                     int32_t spacing, uint16_t first, uint16_t second, uint16_t third = 0, uint16_t fourth = 0) {
  const uint16_t lengths[4] = {first, second, third, fourth};
  AscendC::MrgSortSrcList<float> lists(source, source[2 * spacing], source[third ? 4 * spacing : 0],
                                       source[fourth ? 6 * spacing : 0]);
  AscendC::MrgSort(dest, lists, AscendC::MrgSort4Info(lengths, false, fourth ? 15 : third ? 7 : 3, 1));
}""",
    **{
        f"{name.upper()}_{ulps}ULP": f"constexpr AscendC::{name}Config {name.upper()}_{ulps}ULP = "
        f"{{AscendC::{name}Algo::PRECISION_{ulps}ULP_FTZ_FALSE}};  // Keeps subnormals."
        for name in _FLUSHING
        for ulps in (0, 1)
    },
}
_C_TYPES = {
    "i8": "int8_t", "u8": "uint8_t", "i16": "int16_t", "u16": "uint16_t", "i32": "int32_t", "u32": "uint32_t",
    "i64": "int64_t", "f16": "half", "bf16": "bfloat16_t", "f32": "float",
}  # fmt: skip


def emit_vector(printer: KernelPrinter, op: Operation) -> bool:
    """Prints `op` if it is one of the vector unit's, and says whether it was."""
    if isinstance(op, vector.MeetOp):
        printer.line(f"AscendC::CrossCoreSetFlag<1, PIPE_MTE3>({op.flag});")
        held = "<1, PIPE_MTE3>" if printer.chip.waits_on_pipes else ""
        printer.line(f"AscendC::CrossCoreWaitFlag{held}({op.flag});")
        return True
    if not isinstance(op, vector.VectorOp):
        return False
    printer.names.open()
    with ExitStack() as loops:
        counters = [printer.names.fresh("part") for _ in op.trips]
        for counter, trips in zip(counters, op.trips, strict=True):
            loops.enter_context(printer.braces(f"for (int32_t {counter} = 0; {counter} < {trips}; ++{counter})"))
        arguments = [_tensor(printer, op, position, counters) for position in range(len(op.roles))]
        if (scalar := getattr(op, "scalar", None)) is not None:
            plain = op.type in ("f16", "bf16", "f32") or isinstance(op, vector.GatherOp)
            arguments.append(str(printer[scalar]) if plain else f"{_C_TYPES[op.type]}({printer[scalar]})")
        printer.line(f"{_callee(op, printer.chip)}({', '.join([*arguments, *_settings(op, printer.chip)])});")
    printer.names.close()
    return True


def _tensor(printer: KernelPrinter, op: vector.VectorOp, position: int, counters: list[str]) -> str:
    terms = [printer[offset] for offset in op.offsets[position : position + 1] if constant_int(offset) != 0]
    steps = op.steps[position :: len(op.roles)]
    terms += [Expr(f"{counter} * {step}", PRODUCT) for counter, step in zip(counters, steps, strict=True) if step]
    terms += [Expr(str(start)) for start in op.starts[position : position + 1] if start]
    offset = None
    for term in terms:
        offset = term if offset is None else infix(offset, "+", term, SUM)
    return printer.tensor(op.tensors[position], offset, _C_TYPES[op.type_of(op.roles[position])]).text


def precision_of(function: str, type: str, mode: str, chip: Chip) -> int | None:
    """The error, in units in the last place, of the form to ask for. Those forms keep subnormals, in software."""
    if not chip.flushes_subnormals or function not in _FLUSHING:
        return None
    if mode == "EXACT":
        return int(function == "Exp")
    return None if (function, type) == ("Exp", "f32") else 1  # that loses only results below 1.2e-38


def _callee(op: vector.VectorOp, chip: Chip) -> str:
    function, type, mode = op.function, op.type, op.mode if isinstance(op, vector.ArithmeticOp) else ""
    if (ulps := precision_of(function, type, mode, chip)) is not None:
        return f"AscendC::{function}<{_C_TYPES[type]}, {'' if op.count else 'true, '}tl::{function.upper()}_{ulps}ULP>"
    if isinstance(op, vector.ReductionOp):
        return f"AscendC::{function}<AscendC::ReduceType::{op.mode}>"
    if isinstance(op, sorting.MergeOp):
        return "tl::merge"
    return f"{'tl' if isinstance(op, vector.RampOp) else 'AscendC'}::{op.function}"


def _settings(op: vector.VectorOp, chip: Chip) -> list[str]:
    """The arguments after the tensors and the scalar."""
    blocks, repeats = list(map(str, op.block_strides)), list(map(str, op.repeat_strides))
    lanes = [str(op.mask), str(op.repeats)]
    extent = [str(op.count)] if op.count else [*lanes, f"{{{', '.join(blocks + repeats)}}}"]
    match op:
        case vector.CastOp():
            mode = "RINT" if chip.names_rounding and op.rounds_by_default else op.mode
            return [f"AscendC::RoundMode::CAST_{mode}", *extent]
        case vector.ComparisonOp():
            return [f"AscendC::CMPMODE::{op.mode}", *extent]
        case vector.SelectOp():
            return ["AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE", *extent]
        case vector.SelectScalarOp():
            return ["AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE", *extent]
        case vector.BroadcastBlocksOp():
            return [str(op.count // 8), "{1, 8}"]
        case sorting.SortRunsOp():
            return [str(op.count // sorting.RUN)]
        case sorting.MergeOp():
            return [str(number) for number in (op.spacing, *op.lengths)]
        case vector.DuplicateOp() if not op.count:
            return [*lanes, *blocks, *repeats]
        case vector.ReductionOp():
            has_index = isinstance(op, vector.ReduceRepeatOp) and op.mode != "SUM"
            order = ["AscendC::ReduceOrder::ORDER_ONLY_VALUE"] * has_index
            return [*lanes, repeats[0], blocks[1], repeats[1], *order]
    return extent
