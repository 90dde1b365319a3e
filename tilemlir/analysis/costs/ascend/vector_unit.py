"""How long the vector unit takes over one op."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import AnyFloat, VectorType
from xdsl.ir import Block, Operation

from tilemlir.analysis.costs.units import FLOPS, LATENCY, Cost, add_costs, is_float_arithmetic, longest
from tilemlir.analysis.structure import blocks_of, static_trips
from tilemlir.dialects.ascend import sorting, vector
from tilemlir.dialects.ascend.base import AscendOp
from tilemlir.dialects.ascend.registers import SIMD, AccessOp, ComputeOp, GatherRegisterOp
from tilemlir.dialects.tile import ParallelOp, YieldOp
from tilemlir.targets.description import Finish, Target
from tilemlir.targets.figures import Figures

_SPECIAL = ("Exp", "ExpSub", "Ln", "Sqrt", "Div")
_MOVES = ("Cast", "Bits", "Duplicate", "Spread", "Select")
_ARITHMETIC = (vector.UnaryOp, vector.BinaryOp, vector.BinaryScalarOp, vector.ReductionOp)
_SIMT_LANES = 64
# On the 950, the forms that keep subnormals are routines. These are their cycles for a register, beyond those of the
# plain instruction: within one unit, and exact. They are counted in the vendor's headers, without the constants.
_ROUTINE_CYCLES = {"Div": (80, 108), "Exp": (11, 11), "Ln": (5, 5), "Sqrt": (5, 25)}
_HALF_RATE_CASTS = {"i8", "i16", "i32", "f8E4M3FN", "f8E5M2"}
# The elements of a cycle, from the manual's table of rates. The tables of `msopmodeling` have faster sorts.
_GATHER_LANES, _SORT_LANES = 5, 2


def vector_flops(op: vector.VectorOp) -> int:
    elements = op.count or op.mask * op.repeats
    return elements * math.prod(op.trips) * (isinstance(op, _ARITHMETIC) and op.type[0] == "f")


def vector_cycles(op: vector.VectorOp, target: Target, figures: Figures, bank_cycles: float = 1) -> tuple[float, float]:
    """The cycles for which it holds the unit, and those after which its result is there.

    `bank_cycles` are those that UB's banks need for a repeat, which depend on the addresses of its tiles.
    """
    # Where calls run in order, each is a loop over registers that loads one source at a time.
    in_order = target.engines[target.elementwise_engine].finish is Finish.IN_ORDER
    each = vector.REPEAT_BYTES / figures["vector_bytes_per_cycle"]
    each *= max(len(op.reads), 1) if in_order else bank_cycles
    if op.function in _SPECIAL:
        each = max(each, op.width / figures["special_lanes"])
        if in_order and isinstance(op, vector.ArithmeticOp):
            each += _routine_cycles(op.function, op.type, op.mode)
    elif isinstance(op, vector.ReduceRepeatOp):
        each = max(each, figures["reduce_cycles"])
    elif isinstance(op, vector.GatherOp):
        each = max(each, op.width / _GATHER_LANES)
    elif isinstance(op, sorting.RecordsOp):
        each = op.count / _SORT_LANES / op.repeat_count
    calls, latency = math.prod(op.trips), figures["vector_latency_cycles"]
    if isinstance(op, vector.RampOp):  # each doubling is a call that waits for the one before
        each += (op.count - 1).bit_length() * (1 + latency) / op.repeat_count
    return (calls * (op.repeat_count * each + latency), 0.0) if in_order else (calls * op.repeat_count * each, latency)


def _routine_cycles(function: str, type: str, mode: str) -> int:
    if function not in _ROUTINE_CYCLES or mode == "FAST" or (function, type, mode) == ("Exp", "f32", ""):
        return 0
    return _ROUTINE_CYCLES[function][mode == "EXACT"]


def function_cycles(function: ParallelOp, figures: Figures) -> tuple[str, float, float]:
    """The kind of a vector function, its cycles and its arithmetic.

    A SIMD function issues one instruction of arithmetic a cycle. For 128x128, that gives the vendor's fused softmax
    sample within a tenth of its measured 3424 cycles. With two rows side by side the sample takes 1785 to 2197, since
    it then issues two. Our functions get no credit for that.
    """
    points = math.prod(function.extents)
    if SIMD.is_on(function):  # loads, stores and arithmetic have units of their own
        cost = _total(function.body.block, lambda op: _on_registers(op, figures))
        cycles = longest({unit: cost[unit] for unit in cost if unit != LATENCY}) + cost.get(LATENCY, 0.0)
        return "SIMD", figures["vector_latency_cycles"] + points * cycles, points * cost.get(FLOPS, 0.0)
    cost = _total(function.body.block, _on_threads)
    return "SIMT", figures["simt_start_cycles"] + points * longest(cost), points * cost.get(FLOPS, 0.0)


def ub_accesses(function: ParallelOp) -> float:
    """The loads and stores of a SIMD function."""
    return _total(function.body.block, lambda op: {"accesses": isinstance(op, AccessOp)}).get("accesses", 0.0)


def _total(block: Block, cost_of: Callable[[Operation], Cost]) -> Cost:
    """Both sides of a branch count, and a loop of unknown length counts once."""
    parts: list[tuple[Cost, float]] = []
    for op in block.ops:
        trips = static_trips(op) if isinstance(op, scf.ForOp) else None
        parts.append((cost_of(op), 1))
        parts += [(_total(body, cost_of), 1 if trips is None else trips) for body in blocks_of(op)]
    return add_costs(parts)


def _on_threads(op: Operation) -> Cost:
    if isinstance(op, arith.ConstantOp | arith.IndexCastOp | scf.YieldOp | YieldOp):
        return {}
    return {"threads": 1 / _SIMT_LANES, FLOPS: is_float_arithmetic(op)}


def _on_registers(op: Operation, figures: Figures) -> Cost:
    registers = [value.type for value in (*op.results, *op.operands) if isinstance(value.type, VectorType)]
    if not isinstance(op, AscendOp):
        return {}
    if not registers:  # a barrier; each one in the vendor's unfused softmax sample takes about 30 cycles
        return {LATENCY: figures["vector_latency_cycles"]}
    if not isinstance(op, ComputeOp):
        return {"stores" if op.writes else "loads": 2 if isinstance(op, GatherRegisterOp) else 1}
    lanes, function = registers[0].element_count(), op.function
    computes = isinstance(registers[0].element_type, AnyFloat) and function not in _MOVES
    cycles = lanes / figures["special_lanes"] if function in _SPECIAL else function != "Bits"
    types = [str(register.element_type) for register in registers]
    cycles += _routine_cycles(function, types[0], op.mode)
    cycles += function == "Cast" and not _HALF_RATE_CASTS.isdisjoint(types)
    return {"arithmetic": cycles, FLOPS: lanes * computes}
