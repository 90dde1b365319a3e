"""Fixpipe: results leave L0C, through a ReLU and a conversion, as rows or as fractals."""

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK
from tilemlir.sim.ascend.calls import Array, Fault, Tensor, from_bits
from tilemlir.sim.ascend.cells import decode, encode
from tilemlir.sim.ascend.mmad import RESULT_FRACTAL, await_unit_flags, flip_unit_flags
from tilemlir.sim.ascend.rounding import saturate
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import span, strided

_QUANT_MODES = ("NoQuant", "F322F16", "F322BF16", "DEQF16", "QF322B8_PRE", "REQ8")
_ROW = 64
"""Bytes in a row of a fractal of L0C."""


def _quantise(values: Array, word: int, dst: Tensor) -> Array:
    """`word` packs a scale with 10 bits of fraction, a shift, an offset and the result's sign."""
    scale = from_bits("float32", word & 0xFFFFE000)
    if not np.isfinite(scale[0]):
        raise Fault(f"the scale in deqScalar is {scale[0]}")
    if values.dtype == np.int32 and word >> 36 & 1:
        values = np.clip(values >> (word >> 32 & 15) + 1, -(2**15), 2**15 - 1)
    scaled: Array = values.astype(np.float32) * scale
    if dst.type == "float16":
        return scaled.astype(np.float16)
    if bool(word >> 46 & 1) != (dst.type == "int8"):
        raise Fault(f"bit 46 of deqScalar says whether the result is signed, and it does not match {dst.type}")
    offset = ((word >> 37 & 0x1FF) ^ 0x100) - 0x100
    return saturate(np.clip(np.rint(scaled), -256, 255) + offset, dst.dtype)


def _take(step: Step, dst: Tensor, matrices: int) -> Array | None:
    """The converted cells, a row for each row of each matrix. None if the call does nothing."""
    call, src = step.call, step.tensor("src")
    mode, m, n = _QUANT_MODES[call["quantPre"]], call["mSize"], call["nSize"]
    if (src.type, dst.type) not in step.core.arch.conversions[mode]:
        raise Fault(f"quantPre is {mode}, which does not take {src.type} to {dst.type}")
    if not matrices * m * n:
        return None
    across = -(-n // 16)
    if across > 1 and call["srcStride"] < m:
        raise Fault(f"srcStride is {call['srcStride']}, less than the {m} rows of a column of fractals")
    source = strided(
        src.address, m * _ROW, (across, call["srcStride"] * _ROW), (matrices, call["srcNdStride"] * RESULT_FRACTAL)
    )
    step.core.check_bounds(src, source.low, source.high)
    fractals = np.unique(source.cells(6) // (RESULT_FRACTAL // _ROW)).tolist()
    clock = await_unit_flags(step, fractals, readable=True)
    cells = step.read(src, source, clock).reshape(matrices, across, m, _ROW).swapaxes(1, 2)
    flip_unit_flags(step, fractals, False, clock)
    values, junk = decode(cells.reshape(matrices * m, -1)[:, : n * 4], src.dtype)
    if call["reluEn"]:
        values = np.maximum(values, 0)
    scaled = mode in ("DEQF16", "QF322B8_PRE", "REQ8")
    return encode(_quantise(values, call["deqScalar"], dst) if scaled else values.astype(dst.dtype), junk)


def to_rows(step: Step) -> None:
    call, dst = step.call, step.tensor("dst")
    if call["isChannelSplit"]:
        raise Fault("isChannelSplit needs CFG_NZ")
    if (cells := _take(step, dst, call["ndNum"])) is not None:
        item = dst.itemsize
        rows, matrices = (call["mSize"], call["dstStride"] * item), (call["ndNum"], call["dstNdStride"] * item)
        target = strided(dst.address, call["nSize"] * item, rows, matrices)
        step.require_disjoint(target)
        step.write(dst, target, cells)


def to_fractals(step: Step) -> None:
    """Columns go out in groups of 16; of 8 when channels are split; and of 32 for bytes, but for an odd last 16."""
    call, dst = step.call, step.tensor("dst", alignment=BLOCK)
    if dst.memory == "l1" and dst.itemsize == 4:
        raise Fault(f"Fixpipe cannot write {dst.type} to L1")
    if call["isChannelSplit"] and dst.type != "float32":
        raise Fault(f"isChannelSplit needs float32, not {dst.type}")
    multiple = 8 if call["isChannelSplit"] else 16
    if call["nSize"] % multiple:
        raise Fault(f"nSize is {call['nSize']}, but must be a multiple of {multiple} with CFG_NZ")
    if (cells := _take(step, dst, min(call["ndNum"], 1))) is None:
        return
    m, width, pitch = call["mSize"], max(multiple * dst.itemsize, BLOCK), call["dstStride"] * BLOCK
    groups, rest = divmod(cells.shape[1], width)
    step.require_disjoint(strided(dst.address, m * width, (groups + bool(rest), pitch)))
    if groups:
        ordered = cells[:, : groups * width].reshape(m, groups, width).swapaxes(0, 1)
        step.write(dst, strided(dst.address, m * width, (groups, pitch)), ordered)
    if rest:
        step.write(dst, span(dst.address + groups * pitch, m * rest), cells[:, -rest:])
