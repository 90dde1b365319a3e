"""Vector arithmetic, logic, casts and Duplicate."""

from collections.abc import Callable, Sequence

import numpy as np

from tilemlir.sim.ascend.calls import Array, Fault, Tensor
from tilemlir.sim.ascend.cells import JUNK_BITS, decode, encode, join_nibbles, split_nibbles, worst
from tilemlir.sim.ascend.lanes import Lanes, Layout, read_lanes, write_lanes
from tilemlir.sim.ascend.rounding import ROUND_MODES, convert, keep_fraction_bits, to_whole
from tilemlir.sim.ascend.step import Step


def _precisely(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def _shift_count(x: Array, count: Array) -> int:
    if not 0 <= count[0] <= 8 * x.itemsize:
        raise Fault(f"the shift is {count[0]}, outside its range of 0 to {8 * x.itemsize}")
    return int(count[0])


def _shift_left(x: Array, count: Array) -> Array:
    """A signed type keeps its sign bit."""
    sign = np.iinfo(x.dtype).min
    shifted: Array = x << _shift_count(x, count) & np.iinfo(x.dtype).max | x & sign
    return shifted


def _divide(x: Array, y: Array) -> Array:
    """Integers round towards zero."""
    quotient: Array = (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y
    return quotient


def _extreme(upwards: bool) -> Callable[[Array, Array], Array]:
    """NaN wins, and +0 is above -0."""
    pick = np.maximum if upwards else np.minimum
    return lambda x, y: np.where((x == y) & (np.signbit(x) != upwards), x, np.where(x == y, y, pick(x, y)))


def _flushed(x: Array) -> Array:
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, x * 0, x)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Adds": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Muls": np.multiply,
    "Subs": np.subtract,
    "Div": _divide,
    "Divs": _divide,
    "Neg": np.negative,
    "Max": _extreme(upwards=True),
    "Maxs": _extreme(upwards=True),
    "Min": _extreme(upwards=False),
    "Mins": _extreme(upwards=False),
    "Abs": np.abs,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "Exp": _precisely(np.exp),
    "ExpSub": lambda x, y: _precisely(np.exp)(x.astype(np.float32) - y),
    "Ln": _precisely(np.log),
    "Sqrt": np.sqrt,
    "Reciprocal": lambda x: 1 / x.astype(np.float32),
    "Rsqrt": lambda x: 1 / np.sqrt(x.astype(np.float32)),
    "ShiftLeft": _shift_left,
    "ShiftRight": lambda x, count: x >> _shift_count(x, count),
    "MulAddDst": lambda old, x, y: x.astype(old.dtype) * y + old,
    "Axpy": lambda old, x, scale: x.astype(old.dtype) * scale + old,
    "FusedMulAdd": lambda old, x, y: old * x + y,
}
_READS_DESTINATION = ("MulAddDst", "Axpy", "FusedMulAdd")
_ESTIMATES = ("Reciprocal", "Rsqrt")
_FLUSH_SUBNORMALS = ("Exp", "Ln", "Sqrt", "Rsqrt", "Reciprocal", "Div", "Divs", "ExpSub")
_MOST_FOR_AN_EXACT_ROOT = 2.0**126
"""The manual gives 0 as the result beyond this."""
_CAN_FOLD = ("Add", "Sub", "Mul", "Max", "Min")


def _bitwise(name: str, first: Array, second: Array | None = None) -> Array:
    """Works on cells, since a good 0 clears a junk bit in And and a good 1 does in Or."""
    if second is None:
        return first ^ 0xFF
    decisive = 0 if name == "Or" else 0xFF
    settled = ((first ^ decisive) & ~(first >> 8) | (second ^ decisive) & ~(second >> 8)) << 8
    junk = (first | second) & JUNK_BITS & ~settled
    value = (first | second if name == "Or" else first & second) & 0xFF
    cells: Array = np.where(junk, np.maximum(first, second) & 0xFFFF0000 | junk | value, value)
    return cells


def _evaluate(step: Step, dst: Tensor, sources: Sequence[Tensor], cells: Sequence[Array]) -> Array:
    name = step.call.name
    if name not in _FUNCTIONS:
        return _bitwise(name, *cells)
    values, junk = zip(*(decode(some, source.dtype) for some, source in zip(cells, sources, strict=True)), strict=True)
    operands = [*values, *([step.call.scalar("scalar")] if "scalar" in step.call else [])]
    integers = dst.dtype.kind in "iu"
    flushes = step.core.arch.vectors_in_registers and name in _FLUSH_SUBNORMALS and not integers
    flushes = flushes and not step.call.get("keepsSubnormals", 0)
    result = _FUNCTIONS[name](*(map(_flushed, operands) if flushes and name != "ExpSub" else operands))
    if integers and name in ("Div", "Divs") and not operands[1].all():
        junk += (np.where(operands[1], 0, step.junk("a division by zero in")).astype(np.uint32),)
    if name == "Sqrt" and step.call.get("roundsCorrectly", 0):
        result = np.where(np.isfinite(result) & (operands[0] > _MOST_FOR_AN_EXACT_ROOT), np.float32(0), result)
    if name in _ESTIMATES:
        result = keep_fraction_bits(result, step.core.arch.estimate_fraction_bits).astype(dst.dtype)
    return encode(_flushed(result) if flushes else result, worst(*junk))


def compute(step: Step) -> None:
    call = step.call
    dst = step.tensor("dst", call.name)
    sources = [step.tensor(role, call.name) for role in ("src", "src0", "src1") if role in call]
    if sources[0].itemsize > dst.itemsize:
        raise Fault(f"{call.name} cannot take {sources[0].type} to {dst.type}")
    lanes = Lanes.of(step, dst.itemsize)
    if not lanes.total:
        return
    if call.name in _READS_DESTINATION:
        sources.insert(0, dst)
    cells = [read_lanes(step, lanes, source) for source in sources]
    if _folds(step, lanes, dst, sources[-1]):
        # The one dependence between repeats that the vendor allows: each adds to what the last one wrote.
        total = cells[1][: cells[1].size // lanes.repeats]
        for some in cells[0].reshape(lanes.repeats, -1):
            total = _evaluate(step, dst, sources, [some, total])
        write_lanes(step, lanes, dst, np.tile(total, lanes.repeats), sources[:1])
    else:
        write_lanes(step, lanes, dst, _evaluate(step, dst, sources, cells), sources)


def _folds(step: Step, lanes: Lanes, dst: Tensor, second: Tensor) -> bool:
    call = step.call
    if call.get("dstRepStride", 1) or call.name not in _CAN_FOLD or dst.type == "int16" or lanes.total % lanes.repeats:
        return False
    return not step.modes.counter and Layout.of(call, lanes, dst) == Layout.of(call, lanes, second)


def cast(step: Step) -> None:
    dst, src, mode = step.tensor("dst"), step.tensor("src"), ROUND_MODES[step.call["roundMode"]]
    casts = step.core.arch.casts
    if (src.type, dst.type) not in casts:
        results = ", ".join(result for source, result in casts if source == src.type) or "nothing"
        raise Fault(f"there is no Cast from {src.type} to {dst.type}; {src.type} casts to {results}")
    if mode not in (modes := casts[src.type, dst.type]):
        raise Fault(f"a Cast from {src.type} to {dst.type} takes CAST_{', CAST_'.join(sorted(modes))}, not CAST_{mode}")
    lanes = Lanes.of(step, max(dst.itemsize, src.itemsize))
    if not lanes.total:
        return
    if "int4" in (src.type, dst.type):
        _cast_nibbles(step, lanes.pairs(), dst, src, mode)
        return
    values, junk = decode(read_lanes(step, lanes, src), src.dtype)
    if (src.type, dst.type) == ("int32", "float16"):
        if step.modes.deq_scale is None:
            raise Fault("a Cast from int32 to float16 needs SetDeqScale first")
        result = (values.astype(np.float32) * step.modes.deq_scale).astype(np.float16)
    elif src.type == dst.type:
        result = to_whole(values, mode).astype(dst.dtype)
    else:
        result = convert(values, dst.dtype, mode)
    write_lanes(step, lanes, dst, encode(result, junk), [src])


def _cast_nibbles(step: Step, pairs: Lanes, dst: Tensor, src: Tensor, mode: str) -> None:
    """The other type has 16 bits, so a pair of its lanes moves as one word."""
    if src.type == "int4":
        nibbles, junk = decode(split_nibbles(read_lanes(step, pairs, src)), np.dtype(np.int8))
        cells, dst = encode(((nibbles ^ 8) - 8).astype(dst.dtype), junk), dst._replace(type="uint32")
    else:
        words = src._replace(type="uint32")
        values, junk = decode(read_lanes(step, pairs, words), src.dtype)
        cells, src = join_nibbles(encode(convert(values, np.dtype(np.int8), mode).clip(-8, 7), junk)), words
    write_lanes(step, pairs, dst, cells, [src])


def duplicate(step: Step) -> None:
    dst = step.tensor("dst", "Duplicate")
    lanes = Lanes.of(step, dst.itemsize)
    if lanes.total:
        write_lanes(step, lanes, dst, np.tile(encode(step.call.scalar("scalar")), lanes.total), [])


def indices(step: Step) -> None:
    dst = step.tensor("dst", "CreateVecIndex")
    lanes = Lanes.of(step, dst.itemsize)
    write_lanes(step, lanes, dst, encode(np.arange(lanes.total).astype(dst.dtype) + step.call.scalar("scalar")), [])
