"""Fill, and the loads that bring fractals into L0A and L0B."""

import numpy as np

from tilemlir.sim.ascend.arch import BLOCK, FRACTAL
from tilemlir.sim.ascend.calls import PACKED, Array, Call, Fault, Tensor, round_up
from tilemlir.sim.ascend.cells import encode, join_nibbles, split_nibbles
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import span, strided

_PLAIN_MATRIX = {
    **dict.fromkeys(("strideW", "strideH", "filterW", "filterH", "dilationFilterW", "dilationFilterH"), 1),
    **dict.fromkeys(("padList", "enSmallK", "filterSizeW", "filterSizeH", "fMatrixCtrl"), 0),
}


def fill(step: Step) -> None:
    call, dst = step.call, step.tensor("dst", "fill")
    unit = BLOCK if dst.memory == "l1" else FRACTAL
    repeats, size = call["repeatTimes"], call["blockNum"] * unit
    if repeats and size:
        target = strided(dst.address, size, (repeats, size + call["dstGap"] * unit))
        step.core.check_bounds(dst, target.low, target.high)
        step.write(dst, target, np.tile(encode(call.scalar("initValue")), repeats * size // dst.itemsize))


def load_2d(step: Step) -> None:
    call, dst, src = step.call, step.tensor("dst", "load_2d"), step.tensor("src")
    if call["ifTranspose"] and (src.itemsize != 2 or src.memory != "l1"):
        raise Fault(f"ifTranspose needs a 16-bit source in L1, not {src.type} in {src.memory}")
    if repeats := call["repeatTimes"]:
        first = src.address + call["startIndex"] * FRACTAL
        cells = step.read(src, strided(first, FRACTAL, (repeats, call["srcStride"] * FRACTAL)))
        if call["ifTranspose"]:
            cells = cells.reshape(repeats, 16, 16, 2).swapaxes(1, 2)
        step.write(dst, strided(dst.address, FRACTAL, (repeats, (call["dstGap"] + 1) * FRACTAL)), cells)


def load_matrix(step: Step) -> None:
    """A block of whole fractals of an NZ matrix, or the transpose of that block, is written as an NZ matrix."""
    call, dst, src = step.call, step.tensor("dst", "load_matrix"), step.tensor("src")
    down, across, item = call["mStep"], call["kStep"], src.itemsize
    if not down * across:
        return
    field, packed = {1: "mStep", 4: "kStep"}.get(item), src.type in PACKED
    if call["ifTranspose"] and field and call[field] % (4 if packed else 2):
        rule = "a multiple of 4" if packed else "even"
        raise Fault(f"{field} is {call[field]}, but must be {rule} to transpose {src.type}")
    first = src.address + (call["kStartPosition"] * call["srcStride"] + call["mStartPosition"]) * FRACTAL
    cells = step.read(src, strided(first, down * FRACTAL, (across, call["srcStride"] * FRACTAL)))
    if call["ifTranspose"]:
        per_block, cells = (2 * BLOCK, split_nibbles(cells)) if packed else (BLOCK // item, cells)
        squares = cells.reshape(across, -1, per_block, per_block, item).transpose(1, 0, 3, 2, 4)
        cells = squares.reshape(len(squares), -1)
        cells = join_nibbles(cells) if packed else cells
    target = strided(dst.address, cells.shape[1], (len(cells), call["dstStride"] * FRACTAL))
    step.require_disjoint(target)
    step.write(dst, target, cells)


def scales_of(step: Step, operand: Tensor) -> Tensor:
    """L0A and L0B each have a buffer for MX scales, in which an operand's start at a sixteenth of its address."""
    memory = f"{operand.memory}_mx"
    size = step.core.arch.memories[memory].capacity
    return Tensor(f"the scales of {operand.role}", "float8_e8m0fnu", memory, 0, size, operand.address // 16)


def load_scaled(step: Step) -> None:
    """A block holds two scales for each of 16 rows, so it serves 64 of k. Blocks lie row by row."""
    call, dst, src = step.call, step.tensor("dst", "MmadMx"), step.tensor("srcMx")
    load_matrix(step)
    if (down := call["xStep"]) and (size := call["yStep"] * BLOCK):
        first = src.address + (call["xStartPosition"] * call["srcMxStride"] + call["yStartPosition"]) * BLOCK
        scales = scales_of(step, dst)
        target = strided(scales.address, size, (down, call["dstMxStride"] * BLOCK))
        step.require_disjoint(target)
        step.write(scales, target, step.read(src, strided(first, size, (down, call["srcMxStride"] * BLOCK))))


def load_transposed(step: Step) -> None:
    """Consecutive fractals make a square, which is transposed and cut into fractals again."""
    call, dst, src = step.call, step.tensor("dst", "load_transposed"), step.tensor("src")
    if not (repeats := call["repeatTimes"]):
        return
    fractals = 1 if src.itemsize == 2 else 2
    square = fractals * FRACTAL
    cells = step.read(
        src, strided(src.address + call["startIndex"] * square, square, (repeats, call["srcStride"] * square))
    )
    if src.itemsize == 4:  # Two fractals of 16 x 8 lie side by side, before and after.
        cells = cells.reshape(repeats, 2, 2, 8, 8, 4).transpose(0, 2, 1, 4, 3, 5)
    else:
        side = BLOCK // src.itemsize
        cells = cells.reshape(repeats, side, side, src.itemsize).swapaxes(1, 2)
    target = strided(
        dst.address, FRACTAL, (fractals, (call["dstFracGap"] + 1) * FRACTAL), (repeats, (call["dstGap"] + 1) * FRACTAL)
    )
    step.require_disjoint(target)
    step.write(dst, target, cells)


def _check_window(call: Call, src: Tensor) -> None:
    for field, value in _PLAIN_MATRIX.items():
        if call[field] != value:
            raise Fault(f"the model loads plain matrices only, not convolution windows: {field} must be {value}")
    rows, columns, per_block = call["l1H"] * call["l1W"], call["channelSize"], BLOCK // src.itemsize
    last_row, last_column = call["mStartPt"] + call["mExtension"], call["kStartPt"] + call["kExtension"]
    if last_row > round_up(rows, 16) or call["mStartPt"] >= rows or last_column > columns:
        raise Fault(f"the load ends at row {last_row} and column {last_column} of a {rows} x {columns} matrix")
    multiples = {"channelSize": per_block, "kStartPt": per_block}
    if round_up(last_column, per_block) < columns:
        multiples["kExtension"] = per_block
    if round_up(last_row, 16) < rows and src.itemsize != 4:
        multiples["mExtension"] = 16
    for field, multiple in multiples.items():
        if call[field] % multiple:
            raise Fault(f"{field} is {call[field]}, but must be a multiple of {multiple} here")


def _padded(matrix: Array, rows: int, columns: int, step: Step) -> Array:
    if matrix.shape[:2] == (rows, columns):
        return matrix
    padded = np.full((rows, columns, matrix.shape[2]), step.junk("the padding of"), np.uint32)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded


def load_3d(step: Step) -> None:
    """With a 1 x 1 window, the feature map is an NZ matrix of l1H * l1W rows, and the call loads a part of it."""
    call, dst, src = step.call, step.tensor("dst", "load_3d"), step.tensor("src")
    if not all(call[field] for field in ("l1H", "l1W", "channelSize", "kExtension", "mExtension")):
        return
    _check_window(call, src)
    item, per_block, all_rows = src.itemsize, BLOCK // src.itemsize, call["l1H"] * call["l1W"]
    transposed = dst.memory == "l0b" or call["enTranspose"]
    if transposed and item == 1:
        raise Fault("this load cannot transpose an 8-bit type, and it always transposes on the way to L0B")
    rows, blocks = min(call["mExtension"], all_rows - call["mStartPt"]), -(-call["kExtension"] // per_block)
    first = src.address + (call["kStartPt"] // per_block * all_rows + call["mStartPt"]) * BLOCK
    cells = step.read(src, strided(first, rows * BLOCK, (blocks, all_rows * BLOCK)))
    matrix = cells.reshape(blocks, rows, per_block, item).swapaxes(0, 1).reshape(rows, -1, item)
    if transposed:
        matrix = matrix.swapaxes(0, 1)
    height = round_up(matrix.shape[0], 16)
    width = round_up(matrix.shape[1], 16 if transposed and dst.memory == "l0a" else per_block)
    fractals = _padded(matrix, height, width, step).reshape(height // 16, 16, width // per_block, BLOCK)
    ordered = fractals.transpose((0, 2, 1, 3) if dst.memory == "l0a" else (2, 0, 1, 3))
    step.write(dst, span(dst.address, ordered.size), ordered)
