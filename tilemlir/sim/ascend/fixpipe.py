"""Fixpipe: results leave L0C, through a ReLU and a conversion, as rows or as fractals."""

from functools import reduce

import numpy as np

from tilemlir.sim.ascend import unit_flags
from tilemlir.sim.ascend.arch import BLOCK, RESULT_FRACTAL
from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor, from_bits, round_up
from tilemlir.sim.ascend.cells import Junk, decode, encode, worst
from tilemlir.sim.ascend.rounding import saturate
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Region, join, span, strided

_CASTS = ("NoQuant", "F322F16", "F322BF16")
_QUANT_MODES = (
    *_CASTS,
    *("DEQF16", "QF322B8_PRE", "REQ8"),
    *("QF322FP8_PRE", "QS322BF16_PRE", "QF322F16_PRE", "QF322BF16_PRE", "QF322F32_PRE"),
)
_PER_COLUMN = 16
"""What quantPre adds for the same mode with a scale for each column."""
_SCALE_BLOCK = 128
_WHOLE, _BY_ROWS, _BY_COLUMNS = range(3)
"""The values of dualDstCtl."""
_ROW = 64
"""Bytes in a row of a fractal of L0C."""


def _is_3510_form(call: Call) -> bool:
    """FixpipeParamsArch3510 counts two strides in other units than FixpipeParamsV220."""
    return call.form.endswith("3510")


def _scales(step: Step, columns: int) -> tuple[Array, Junk]:
    """The word for each column. The call first copies them from L1 to the Fixpipe buffer, then waits for its pipe."""
    if "cbufWorkspace" not in step.call:
        return from_bits("uint64", step.call["deqScalar"]), None
    table = step.tensor("cbufWorkspace")
    cells = step.read(table, span(table.address, round_up(columns * 8, _SCALE_BLOCK))).reshape(-1, 8)[:columns]
    step.pipe.clock = step.core.completed(step.pipe)
    cells[:, 6:] = 0  # No mode uses these bytes.
    return decode(cells.ravel(), table.dtype)


def _quantise(step: Step, values: Array, scales: tuple[Array, Junk], dst: Tensor) -> Array:
    """Each word packs a scale with 10 bits of fraction, a shift, an offset and the result's sign."""
    words, known = scales[0].astype(np.int64), True if scales[1] is None else scales[1] == 0
    where = "cbufWorkspace" if "cbufWorkspace" in step.call else "deqScalar"
    scale = (words & 0xFFFFE000).astype(np.uint32).view(np.float32)
    subnormal = (scale != 0) & (np.abs(scale) < np.finfo(np.float32).smallest_normal)
    if (bad := (~np.isfinite(scale) | subnormal) & known).any():
        raise Fault(f"the scale in {where} is {scale[bad][0]}, but must be finite and not subnormal")
    if values.dtype == np.int32 and step.core.arch.shifts_sums:
        values = np.where(words >> 36 & 1, np.clip(values >> (words >> 32 & 15) + 1, -(2**15), 2**15 - 1), values)
    scaled: Array = values.astype(np.float32) * scale
    if dst.dtype.kind not in "iu":
        return scaled.astype(dst.dtype)
    if (((words >> 46 & 1) != (dst.type == "int8")) & known).any():
        raise Fault(f"bit 46 of {where} says whether the result is signed, and it does not match {dst.type}")
    offset = ((words >> 37 & 0x1FF) ^ 0x100) - 0x100
    return saturate(np.clip(np.rint(scaled), -256, 255) + offset, dst.dtype)


def _read(step: Step, src: Tensor, source: Region) -> Array:
    fractals = [
        fractal
        for start in source.starts.tolist()
        for fractal in range(start // RESULT_FRACTAL, -(-(start + source.width) // RESULT_FRACTAL))
    ]
    if step.call["unitFlag"] == unit_flags.FLIP and len(set(fractals)) < len(fractals):
        raise Fault("the strides come to a fractal twice, so with unitFlag 3 the call waits for a flag that it cleared")
    clock = reduce(join, (clock for _, clock in unit_flags.wait(step, fractals, readable=True)))
    unit_flags.require_agreement(step, fractals, reads=True)
    cells = step.read(src, source, clock)
    unit_flags.flip(step, fractals, False, clock)
    return cells


def _take(step: Step, dst: Tensor, matrices: int) -> Array | None:
    """The converted cells, a row for each row of each matrix. None if the call does nothing."""
    call, src = step.call, step.tensor("src")
    mode, m, n = _QUANT_MODES[call["quantPre"] % _PER_COLUMN], call["mSize"], call["nSize"]
    name = "V" * (call["quantPre"] >= _PER_COLUMN) + mode
    if (name != mode) != ("cbufWorkspace" in call):
        raise Fault(f"quantPre is {name}, but cbufWorkspace goes with the modes that begin with V, and only with them")
    if (src.type, dst.type) not in step.core.arch.conversions[mode]:
        raise Fault(f"quantPre is {name}, which does not take {src.type} to {dst.type}")
    if not matrices * m * n:
        return None
    across = -(-n // 16)
    if across > 1 and call["srcStride"] < m:
        raise Fault(f"srcStride is {call['srcStride']}, less than the {m} rows of a column of fractals")
    matrix_stride = call["srcNdStride"] * (_ROW if _is_3510_form(call) else RESULT_FRACTAL)
    source = strided(src.address, m * _ROW, (across, call["srcStride"] * _ROW), (matrices, matrix_stride))
    step.core.check_bounds(src, source.low, source.high)
    scales = _scales(step, n)
    cells = _read(step, src, source).reshape(matrices, across, m, _ROW).swapaxes(1, 2)
    values, junk = decode(cells.reshape(matrices * m, -1)[:, : n * 4], src.dtype)
    if call["reluEn"]:
        values = np.maximum(values, 0)
    results = values.astype(dst.dtype) if mode in _CASTS else _quantise(step, values, scales, dst)
    return encode(results, worst(junk, scales[1]))


def _check_destination(call: Call, dst: Tensor) -> None:
    split = call.get("dualDstCtl", _WHOLE)
    if call.get("isToUB", 0) != (dst.memory == "ub"):
        raise Fault("isToUB in the FixpipeConfig must be true when dst is in UB, and only then")
    if dst.memory == "ub" and call["isChannelSplit"]:
        raise Fault("isChannelSplit works only on the way to GM")
    if split == _WHOLE:
        return
    if dst.memory != "ub":
        raise Fault(f"dualDstCtl is {split}, but only a result that goes to UB can be split")
    if call["quantPre"] or call["reluEn"]:
        raise Fault(f"dualDstCtl is {split}, which allows neither a conversion nor a ReLU on the way")
    field, multiple = ("mSize", 2) if split == _BY_ROWS else ("nSize", 32)
    if call[field] % multiple:
        raise Fault(f"{field} is {call[field]}, but must be a multiple of {multiple} when dualDstCtl is {split}")


def _shares(step: Step, dst: Tensor, matrices: int) -> list[tuple[Tensor, Array]]:
    """Each destination with its cells, by matrix and row."""
    call = step.call
    _check_destination(call, dst)
    if (cells := _take(step, dst, matrices)) is None:
        return []
    cells = cells.reshape(matrices, call["mSize"], -1)
    if (split := call.get("dualDstCtl", _WHOLE)) == _WHOLE:
        return [(dst._replace(sub_block=call["subBlockId"]) if dst.memory == "ub" else dst, cells)]
    halves = np.split(cells, 2, axis=1 if split == _BY_ROWS else 2)
    return [(dst._replace(sub_block=sub_block), half) for sub_block, half in enumerate(halves)]


def to_rows(step: Step) -> None:
    call, dst = step.call, step.tensor("dst")
    item = dst.itemsize
    if call["isChannelSplit"]:
        raise Fault("isChannelSplit needs CFG_NZ")
    if dst.memory == "ub" and call["nSize"] * item % BLOCK:
        raise Fault(f"nSize gives rows of {call['nSize'] * item} bytes, but in UB they must be a multiple of {BLOCK}")
    for tensor, cells in _shares(step, dst, call["ndNum"]):
        matrices, rows, size = cells.shape
        target = strided(dst.address, size, (rows, call["dstStride"] * item), (matrices, call["dstNdStride"] * item))
        step.require_disjoint(target)
        step.write(tensor, target, cells)


def to_fractals(step: Step) -> None:
    """Columns go out in groups of 16; of 8 when channels are split; and of 32 for bytes, but for an odd last 16."""
    call, dst = step.call, step.tensor("dst", alignment=BLOCK)
    if dst.memory == "l1" and dst.itemsize == 4 and not _is_3510_form(call):
        raise Fault(f"Fixpipe cannot write {dst.type} to L1")
    if call["isChannelSplit"] and dst.type != "float32":
        raise Fault(f"isChannelSplit needs float32, not {dst.type}")
    if call["isChannelSplit"] and call["unitFlag"]:
        raise Fault(f"isChannelSplit needs unitFlag 0, not {call['unitFlag']}")
    multiple = 8 if call["isChannelSplit"] else 16
    if call["nSize"] % multiple:
        raise Fault(f"nSize is {call['nSize']}, but must be a multiple of {multiple} with CFG_NZ")
    width = max(multiple * dst.itemsize, BLOCK)
    pitch = call["dstStride"] * (dst.itemsize if _is_3510_form(call) else BLOCK)
    for tensor, (cells,) in _shares(step, dst, min(call["ndNum"], 1)):
        m, (groups, rest) = len(cells), divmod(cells.shape[1], width)
        step.require_disjoint(strided(dst.address, m * width, (groups + bool(rest), pitch)))
        if groups:
            ordered = cells[:, : groups * width].reshape(m, groups, width).swapaxes(0, 1)
            step.write(tensor, strided(dst.address, m * width, (groups, pitch)), ordered)
        if rest:
            step.write(tensor, span(dst.address + groups * pitch, m * rest), cells[:, -rest:])
