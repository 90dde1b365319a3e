"""DataCopy and DataCopyPad."""

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK
from tilemlir.sim.ascend.calls import PACKED, Fault, Tensor, round_up
from tilemlir.sim.ascend.cells import decode, encode, gather
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Region, strided

_BIAS_BLOCK = 64


def _operands(step: Step) -> tuple[Tensor, Tensor, int]:
    """The destination, the source, and the bytes that blockLen counts in."""
    dst, src = step.tensor("dst", "copy"), step.tensor("src", "copy")
    arch = step.core.arch
    allowed = (src.type, dst.type) in arch.bias_types if dst.memory == "bt" else src.type == dst.type
    if not allowed:
        raise Fault(f"this path cannot copy {src.type} to {dst.type}")
    for tensor in (dst, src):
        if tensor.memory == "global" and "ub" in (dst.memory, src.memory):
            step.tensor(tensor.role, alignment=tensor.itemsize)
    dst = dst._replace(sub_block=step.call.get("subBlockId", 0))
    return dst, src, arch.bias_unit if dst.memory == "bt" else BLOCK


def copy_count(step: Step) -> None:
    dst, src, unit = _operands(step)
    size = step.call["count"] * src.itemsize
    if size % unit:
        raise Fault(f"count gives {size} bytes, which is no multiple of {unit}: the hardware silently drops the rest")
    _copy(step, dst, src, 1, size, 0, 0)


def copy_blocks(step: Step) -> None:
    (dst, src, unit), call = _operands(step), step.call
    _copy(
        step, dst, src, call["blockCount"], call["blockLen"] * unit, call["dstStride"] * unit, call["srcStride"] * BLOCK
    )


def _copy(step: Step, dst: Tensor, src: Tensor, count: int, size: int, dst_gap: int, src_gap: int) -> None:
    if not count or not size:
        return
    if dst.memory == "bt" and (size % _BIAS_BLOCK or (count > 1 and dst_gap % _BIAS_BLOCK)):
        raise Fault(f"the bias table takes whole blocks of {_BIAS_BLOCK} bytes, not {size} with gaps of {dst_gap}")
    source = strided(src.address, size, (count, size + src_gap))
    size = size * dst.itemsize // src.itemsize
    target = strided(dst.address, size, (count, size + dst_gap))
    cells = step.read(src, source)
    if src.type != dst.type:
        values, junk = decode(cells, src.dtype)
        cells = encode(values.astype(dst.dtype), junk)
    if src.memory == dst.memory:
        step.core.check_bounds(dst, target.low, target.high)
        _require_apart(source, target)
    step.write(dst, target, cells)


def _require_apart(source: Region, target: Region) -> None:
    if source.low < target.high and target.low < source.high and not np.array_equal(source.starts, target.starts):
        read = np.zeros(max(source.high, target.high), np.bool_)
        read[source.cells(0)] = True
        if gather(read, target).any():
            raise Fault("the source and the destination overlap in part")


def _row_size(step: Step, tensor: Tensor) -> int:
    if step.call["blockLen"] % tensor.itemsize:
        raise Fault(f"blockLen is {step.call['blockLen']} bytes, which is no whole number of {tensor.type} elements")
    return step.call["blockLen"] if step.call["blockCount"] else 0


def copy_pad_in(step: Step) -> None:
    call, dst, src = step.call, step.tensor("dst", "copy"), step.tensor("src")
    left, right = call["leftPadding"] * dst.itemsize, call["rightPadding"] * dst.itemsize
    if max(left, right) > BLOCK:
        raise Fault(f"the padding is {left} bytes on the left and {right} on the right, but at most {BLOCK} on each")
    value = call.scalar("paddingValue") if call["isPad"] else step.modes.pad_value
    if value is not None and (value.itemsize != dst.itemsize or (value.itemsize == 8 and any(value.tobytes()))):
        raise Fault(f"the padding value must have the size of {dst.type}, and be 0 for a 64-bit type")
    if not (size := _row_size(step, src)):
        return
    if call["srcStride"] < -size:
        raise Fault(f"srcStride is {call['srcStride']}, but can go back no more than blockLen, which is {size}")
    rows, padded = call["blockCount"], round_up(left + size + right, BLOCK)
    target = strided(dst.address, padded, (rows, padded + call["dstStride"] * BLOCK))
    step.core.check_bounds(dst, target.low, target.high)
    cells = np.empty((rows, padded), np.uint32)
    if value is not None and (left or right):
        cells[:] = np.tile(encode(value), padded // dst.itemsize)
    elif padded > size:
        cells[:] = step.junk("the padding of")
    cells[:, left : left + size] = step.read(src, strided(src.address, size, (rows, size + call["srcStride"])))
    step.write(dst, target, cells)


def copy_pad_out(step: Step) -> None:
    call, dst, src = step.call, step.tensor("dst", "copy"), step.tensor("src")
    if size := _row_size(step, src):
        rows, pitch = call["blockCount"], round_up(size, BLOCK) + call["srcStride"] * BLOCK
        cells = step.read(src, strided(src.address, size, (rows, pitch)))
        step.write(dst, strided(dst.address, size, (rows, size + call["dstStride"])), cells)


def copy_to_nz(step: Step) -> None:
    """Each block of a row goes to a column of its own. The last is filled out with zeros.

    A DN source holds the matrix transposed, so its rows have nValue elements and not dValue.
    """
    call, dst, src = step.call, step.tensor("dst", step.call.form), step.tensor("src")
    transposed = "dnNum" in call
    matrices, rows, item = call["dnNum" if transposed else "ndNum"], call["nValue"], dst.itemsize
    if transposed and src.type in PACKED and rows % 2:
        raise Fault(f"nValue is {rows}, but must be even for {src.type}")
    size = call["dValue"] * item
    if not matrices * rows * size:
        return
    if matrices > 1 and call["dstNzMatrixStride"] * item % BLOCK:
        raise Fault(f"dstNzMatrixStride gives {call['dstNzMatrixStride'] * item} bytes, no multiple of {BLOCK}")
    padded = round_up(size, BLOCK)
    step.core.check_bounds(dst, dst.address, dst.address + matrices * rows * padded)
    target = strided(
        dst.address,
        BLOCK,
        (padded // BLOCK, call["dstNzC0Stride"] * BLOCK),
        (rows, call["dstNzNStride"] * BLOCK),
        (matrices, call["dstNzMatrixStride"] * item),
    )
    step.require_disjoint(target)
    height, width = (call["dValue"], rows) if transposed else (rows, call["dValue"])
    between = call["srcDnMatrixStride" if transposed else "srcNdMatrixStride"] * item
    read = step.read(src, strided(src.address, width * item, (height, call["srcDValue"] * item), (matrices, between)))
    if transposed:
        read = read.reshape(matrices, height, width, item).swapaxes(1, 2).reshape(-1, size)
    cells = np.zeros((matrices * rows, padded), np.uint32)
    cells[:, :size] = read
    step.write(dst, target, cells)
