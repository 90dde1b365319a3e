"""Mmad: the product of L0A and L0B is written or added to L0C."""

from functools import reduce

import numpy as np

from tilemlir.sim.ascend import unit_flags
from tilemlir.sim.ascend.arch import BLOCK, FRACTAL, RESULT_FRACTAL
from tilemlir.sim.ascend.calls import Array, Fault, Tensor, round_up
from tilemlir.sim.ascend.cells import JUNK_BITS, Junk, decode, encode, split_nibbles, worst
from tilemlir.sim.ascend.loads import scales_of
from tilemlir.sim.ascend.rounding import keep_fraction_bits, saturate
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import Clock, Region, join, scattered, span, strided

HOMES = {"dst": "l0c", "fm": "l0a", "filter": "l0b", "bias": "bt"}
_FP4 = {"float4_e2m1": np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]), "float4_e1m2": np.arange(8) / 4}
"""The magnitudes that the three bits below the sign give."""
_MX_DEPTH = 64
"""The stretch of k that one block of scales covers, with two scales for each row."""


def _matrix(step: Step, tensor: Tensor, cells: Array, rows: int, depth: int) -> tuple[Array, Junk]:
    """The first `depth` elements of the first `rows` rows, and for each row its junk."""
    values, junk = decode(cells[:rows, : depth * tensor.itemsize], tensor.dtype)
    if tensor.type == "float32" and step.modes.hf32:
        values = keep_fraction_bits(values, step.core.arch.hf32_fraction_bits, step.modes.hf32_ties_to_even)
    return values.astype(np.float64 if tensor.type == "int8" else np.float32), None if junk is None else junk.max(
        axis=1
    )


def _left(step: Step, tensor: Tensor, m: int, k: int) -> tuple[Array, Junk]:
    size = k * tensor.itemsize
    if m == 1 and not step.call.get("disableGemv", 0):  # GEMV reads one plain row.
        return _matrix(step, tensor, step.read(tensor, span(tensor.address, size)), m, k)
    if step.core.arch.left_in_nz:
        return _by_columns(step, tensor, m, k)
    down, across = -(-m // 16), -(-size // BLOCK)
    pitch = round_up(across, 2) if step.call["kDirectionAlign"] and tensor.type == "float32" else across
    cells = step.read(tensor, strided(tensor.address, across * FRACTAL, (down, pitch * FRACTAL)))
    return _matrix(step, tensor, cells.reshape(down, across, 16, BLOCK).swapaxes(1, 2).reshape(down * 16, -1), m, k)


def _by_columns(step: Step, tensor: Tensor, n: int, k: int) -> tuple[Array, Junk]:
    """An NZ matrix of n rows. The right operand is one too, with a row for each of its columns."""
    columns, blocks = round_up(n, 16), -(-k * tensor.itemsize // BLOCK)
    cells = step.read(tensor, span(tensor.address, blocks * columns * BLOCK))
    return _matrix(step, tensor, cells.reshape(blocks, columns, BLOCK).swapaxes(0, 1).reshape(columns, -1), n, k)


def _scaled(step: Step, tensor: Tensor, rows: int, k: int) -> tuple[Array, Junk]:
    """An operand of MmadMx times its scales, in double precision since a scale alone can leave the range of f32."""
    values, junk = _by_columns(step, tensor, rows, k // 2 if tensor.type in _FP4 else k)
    if tensor.type in _FP4:
        codes = split_nibbles(values.astype(np.uint32))
        values = _FP4[tensor.type][codes & 7] * np.where(codes & 8, -1, 1)
    table, down, across = scales_of(step, tensor), -(-rows // 16), k // _MX_DEPTH
    cells = step.read(table, span(table.address, down * across * BLOCK)).reshape(down, across, 16, 2)
    scales, scale_junk = _matrix(step, table, cells.swapaxes(1, 2).reshape(down * 16, -1), rows, 2 * across)
    return values * np.repeat(scales.astype(np.float64), _MX_DEPTH // 2, axis=1), worst(junk, scale_junk)


def _operands(step: Step) -> tuple[Tensor, Tensor, Tensor]:
    call, arch = step.call, step.core.arch
    dst, left, right = step.tensor("dst", alignment=RESULT_FRACTAL), step.tensor("fm"), step.tensor("filter")
    allowed = arch.types["MmadMx"] if call.name == "MmadMx" else arch.accumulators
    left.require_type(allowed)
    family = left.type.partition("_")[0]  # The formats of fp8 mix, and so do those of fp4.
    right.require_type([name for name in allowed if name.partition("_")[0] == family])
    dst.require_type([arch.accumulators.get(left.type, "float32")])
    if call.name == "MmadMx":
        if call["k"] % _MX_DEPTH:
            raise Fault(f"k is {call['k']}, but must be a multiple of {_MX_DEPTH}")
        if call["m"] == 1 and not call["disableGemv"]:
            raise Fault("the model runs MmadMx with m = 1 only with disableGemv")
        for operand in (left, right) if family == "float8" else ():
            step.tensor(operand.role, alignment=2 * FRACTAL)
    return dst, left, right


def _fractals(result: Region) -> range:
    return range(result.low // RESULT_FRACTAL, result.high // RESULT_FRACTAL)


def _start(step: Step, dst: Tensor, m: int, n: int, clock: Clock) -> tuple[Array, Junk]:
    """What the product is added to."""
    call = step.call
    from_bias = "bias" in call or call["cmatrixSource"]
    if call["cmatrixInitVal"] and ("bias" in call or not call["isBias"]):
        if from_bias:
            raise Fault("a bias needs cmatrixInitVal = false; true starts the result from zero")
        return np.zeros(1, dst.dtype), None
    if from_bias:
        table = Tensor("bias", dst.type, "bt", 0, step.core.arch.memories["bt"].capacity, 0)
        bias = step.tensor("bias") if "bias" in call else table
        bias.require_type([dst.type])
        return decode(step.read(bias, span(bias.address, n * 4)), dst.dtype)
    rows, across = round_up(m, 16), -(-n // 16)
    source = span(dst.address, across * rows * 64)
    unit_flags.require_agreement(step, _fractals(source), reads=True)
    cells = step.read(dst, source, clock)
    return decode(cells.reshape(across, rows, 64).swapaxes(0, 1).reshape(rows, -1)[:m, : n * 4], dst.dtype)


def mmad(step: Step) -> None:
    call, core = step.call, step.core
    dst, left, right = _operands(step)
    m, n, k = call["m"], call["n"], call["k"]
    if not m * n * k:
        return
    rows, columns = round_up(m, 16), round_up(n, 16)
    target = span(dst.address, rows * columns * 4)
    core.check_bounds(dst, target.low, target.high)
    fractals = _fractals(target)
    ordered = max(core.self_ordered.get(fractal, 0) for fractal in fractals)
    groups = [
        (group, core.checker.signal(clock, step.pipe.agent, ordered))
        for group, clock in unit_flags.wait(step, fractals, readable=False)
    ]
    unit_flags.require_agreement(step, fractals, reads=False)

    read_left, read_right = (_scaled, _scaled) if call.name == "MmadMx" else (_left, _by_columns)
    (a, a_junk), (b, b_junk) = read_left(step, left, m, k), read_right(step, right, n, k)
    start, junk = _start(step, dst, m, n, reduce(join, (clock for _, clock in groups)))
    junk = worst(junk, None if a_junk is None else a_junk[:, None], b_junk)
    total = np.einsum("mk,nk->mn", a, b) + start  # Not BLAS: its threads take longer to wake than this does to run.
    cells = np.full(
        (rows, columns * 4), step.junk("the padding of") if rows * columns > m * n else JUNK_BITS, np.uint32
    )
    cells[:m, : n * 4] = encode(saturate(total, dst.dtype) if dst.type == "int32" else total.astype(dst.dtype), junk)
    cells = cells.reshape(rows, -1, 64).swapaxes(0, 1).reshape(-1, RESULT_FRACTAL)
    for group, clock in groups:
        if len(groups) == 1:
            step.write(dst, target, cells, clock)
        else:
            numbers = np.array(group)
            step.write(dst, scattered(numbers * RESULT_FRACTAL, RESULT_FRACTAL), cells[numbers - fractals[0]], clock)
        unit_flags.flip(step, group, True, clock)

    large = (m // 16) * (n // 16) >= core.arch.self_ordering_fractals
    core.self_ordered.update(dict.fromkeys(fractals, core.checker.now if large else 0))
    core.last_mmads.update(dict.fromkeys(fractals, call))
