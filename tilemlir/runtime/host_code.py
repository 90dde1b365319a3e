"""Compiles the checks and the host code of a function to one Python function, for calls of the usual kind.

    %M = memref.dim %A, %c0                      address0, dtype, (size0_0,), ... = describe(x0)
    %blocks = arith.ceildivsi %M, %c64     ->    if not (size0_0 > 0 and ...): return None
    tile.launch (%b) in (%blocks) {...}          v1 = -(-size0_0 // 64)
                                                 if v1 > 0: launches.append((launchers[0], v1, (address0,), ()))

It never refuses a call. Where anything is wrong or unusual, such as an empty tensor, a sum that wraps or a loop, it
gives up, and `Signature.check` and `Plan` decide. No name or text of the user's enters its source.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects import arith, cf, memref, scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilemlir.analysis.structure import launches
from tilemlir.dialects.nvgpu_ext import TensorMapOp, TensorMapType
from tilemlir.dialects.tile import LaunchOp, constant_int, marks
from tilemlir.dialects.tile.host import (
    MAX_REGULAR_PITCH,
    MAX_REGULAR_SIZE,
    MOST_BLOCKS,
    CoreCountOp,
    IsRegularOp,
    StrideOp,
    kernel_parameters,
)
from tilemlir.ir.arguments import MemrefParameter, ScalarParameter, Signature
from tilemlir.ir.numerics import DType, dtype_of
from tilemlir.runtime.plan import LEAST_FITTED_BYTES, LEAST_PIECE
from tilemlir.sim.interpreter.scalar_ops import DIVISIONS, rule_for
from tilemlir.transforms.base import is_general

HostCode = Callable[[Any, type, Callable[[Any], Any], int], list[Any] | None]
"""From a call's arguments, the type of its tensors, their `Framework.describe` and the number of SMs: each launch, as
(launcher, blocks, values, maps). It gives up by returning None, or by raising one of `GIVING_UP`."""
GIVING_UP = (ArithmeticError, KeyError, TypeError, ValueError)

_LARGEST_SIZE = MAX_REGULAR_SIZE - 1  # Python's integers are quickest up to here, and a larger call takes long anyway
_MOST_DEPTH = 90  # Python takes 100 levels of indentation


class Deciding(NamedTuple):
    """The alignments for which a call is given a fitted variant. Better ones would suit that variant too."""

    alignments: Mapping[int, int]
    """By argument, as `tile.fitted` has them."""
    most: int


class _Integer(NamedTuple):
    """An op as Python has it, on operands that are not negative if `naturals`."""

    text: str
    most: Callable[..., int] | None
    """A bound on its result, from those on operands that are not negative. None if it can be negative itself."""
    naturals: bool = False


def _first(most: int, *others: int) -> int:
    return most


_INTEGER = {
    "arith.addi": _Integer("{} + {}", operator.add),
    "arith.subi": _Integer("{} - {}", None),
    "arith.muli": _Integer("{} * {}", operator.mul),
    "arith.minsi": _Integer("{0} if {0} < {1} else {1}", min),
    "arith.maxsi": _Integer("{0} if {0} > {1} else {1}", max),
    **dict.fromkeys(("arith.index_cast", "arith.extsi", "arith.trunci"), _Integer("{}", _first)),
    **dict.fromkeys(("arith.divsi", "arith.floordivsi", "arith.divui"), _Integer("{} // {}", _first, naturals=True)),
    **dict.fromkeys(("arith.ceildivsi", "arith.ceildivui"), _Integer("-(-{} // {})", _first, naturals=True)),
    **dict.fromkeys(("arith.remsi", "arith.remui"), _Integer("{} % {}", _first, naturals=True)),
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), _Integer("{} >> {}", _first, naturals=True)),
}
_OF_ANY = {
    "arith.andi": "{} & {}",
    "arith.ori": "{} | {}",
    "arith.xori": "{} ^ {}",
    "arith.select": "{1} if {0} else {2}",
}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def plain(scalar: Any) -> int | bytes:
    """A NumPy scalar as this code holds it: a signed integer, a bool, or the bits of a float."""
    value: int | bytes = scalar.item() if scalar.dtype.kind in "ib" else scalar.tobytes()
    return value


def compile_host_code(
    function: FuncOp, signature: Signature, device: int, launchers: Mapping[Any, Any], only: Deciding | None = None
) -> HostCode:
    """For tensors on `device`. `launchers` has each kernel that is loaded there, by its position."""
    writer = _Writer(function, signature, only)
    names: dict[str, Any] = {**writer.globals, "device": device, "launchers": launchers}
    exec(compile("\n".join(writer.lines), "<host code>", "exec"), names)
    compiled: HostCode = names["host"]
    return compiled


class _Writer:
    def __init__(self, function: FuncOp, signature: Signature, only: Deciding | None) -> None:
        given = [f"x{argument.index}" for argument in function.args]
        self.lines = ["def host(args, kind, describe, cores):", f" {_tuple(given)} = args"]
        self.globals: dict[str, Any] = {}
        self._most = {"cores": _LARGEST_SIZE}
        """A bound on each name that is known not to be negative, which saves most tests for overflow."""
        self._depth, self._parameters = 1, signature.parameters
        self._names: dict[SSAValue, str] = {}
        self._sizes: dict[int, list[str]] = {}
        self._strides: dict[int, list[str]] = {}
        self._positions = {op: position for position, op in enumerate(launches(function))}
        for argument, parameter in zip(function.args, signature.parameters, strict=True):
            if isinstance(parameter, ScalarParameter):
                self._define(argument, self._scalar(f"x{argument.index}", parameter))
            else:
                self._tensor(argument.index, parameter)
        for one, other in combinations(self._sizes, 2):
            if {one, other} & signature.written:
                self._require(f"end{one} <= address{other} or end{other} <= address{one}")
        if only:
            self._require_fit(only)
        self._line("launches = []")
        self._block(function.body.block)
        self._line("return launches")

    def _line(self, text: str) -> None:
        self.lines.append(" " * self._depth + text)

    def _require(self, *conditions: str) -> None:
        self._line(f"if not ({' and '.join(conditions)}): return None")

    def _require_fit(self, only: Deciding) -> None:
        gaining = ["0"]
        for at, alignment in only.alignments.items():
            sizes, width = self._sizes[at], self._parameters[at].dtype.itemsize
            bits = " | ".join([f"address{at}", *(f"{pitch} * {width}" for pitch in self._strides[at][:-1])])
            if alignment == only.most:
                self._require(f"{sizes[-1]} * {width} % {only.most}")
            elif alignment:
                self._require(f"({bits}) & {2 * alignment - 1} == {alignment}")
            gaining += [" * ".join([*sizes, str(width)])] * (not 0 < alignment < LEAST_PIECE)
        self._require(f"{' + '.join(gaining)} >= {LEAST_FITTED_BYTES}")

    def _global(self, value: object) -> str:
        self.globals[name := f"g{len(self.globals)}"] = value
        return name

    def _define(self, value: SSAValue, text: str) -> None:
        self._line(f"{self._names.setdefault(value, f'v{len(self._names)}')} = {text}")

    @contextmanager
    def _under(self, heading: str) -> Iterator[None]:
        self._line(heading)
        self._depth += 1
        yield
        self._line("pass")
        self._depth -= 1

    def _scalar(self, given: str, parameter: ScalarParameter) -> str:
        checked, dtype = f"{self._global(lambda value: plain(parameter.check(value)))}({given})", parameter.dtype
        if dtype in (np.float32, np.float64):  # it rounds as we do, and raises for what is too large
            pack = self._global(struct.Struct(f"<{dtype.char}").pack)
            return f"{pack}({given}) if type({given}) is float else {checked}"
        if dtype.kind == "i":
            low, high = 0 if parameter.is_unsigned else np.iinfo(dtype).min, np.iinfo(dtype).max
            return f"{given} if type({given}) is int and {low} <= {given} <= {high} else {checked}"
        return f"{given} if type({given}) is bool else {checked}" if dtype.kind == "b" else checked

    def _tensor(self, at: int, parameter: MemrefParameter) -> None:
        """`step` is a stride in bytes as it is given, and `stride` what `Plan.array` makes of it."""
        width, dims = parameter.dtype.itemsize, range(len(parameter.shape))
        sizes, steps, strides = ([f"{kind}{at}_{dim}" for dim in dims] for kind in ("size", "step", "stride"))
        self._require(f"isinstance(x{at}, kind)")
        self._line(f"address{at}, dtype, {_tuple(sizes)}, {_tuple(steps)}, writable, place = describe(x{at})")
        wanted = [f"(dtype is {(dtype := self._global(parameter.dtype))} or dtype == {dtype})", "place == device"]
        wanted += [_divides(width, f"address{at}")] + ["writable"] * parameter.written
        wanted += [f"{size} > 0 and {size} <= {_LARGEST_SIZE}" for size in sizes]
        self._most.update(dict.fromkeys(sizes, _LARGEST_SIZE))
        wanted += [
            f"{size} == {fixed}" for size, fixed in zip(sizes, parameter.shape, strict=True) if fixed is not None
        ]
        packed = "1"
        for dim in reversed(dims):
            size, step, stride = sizes[dim], steps[dim], strides[dim]
            if parameter.strides is None:
                if packed == "1" or packed.isidentifier():
                    strides[dim] = packed
                else:
                    self._line(f"{stride} = {packed}")
                wanted.append(f"({step} == {strides[dim]} * {width} or {size} == 1)")
            else:
                self._line(f"{stride} = {step} // {width} if {size} > 1 else {packed}")
                # Where each stride passes over all that is inside it, no two elements overlap.
                wanted.append(f"{_divides(width, step)} and {stride} >= {packed if parameter.written else 0}")
                if (fixed := parameter.strides[dim]) is not None:
                    wanted.append(f"({stride} == {fixed} or {size} == 1)")
                    strides[dim] = str(fixed)
            inner = strides[dim] if parameter.strides is None else stride
            packed = size if inner == "1" else f"{inner} * {size}"
        self._require(*wanted)
        if parameter.strides is not None:
            packed = " + ".join(
                ["1", *(f"({size} - 1) * {stride}" for size, stride in zip(sizes, strides, strict=True))]
            )
        self._line(f"end{at} = address{at} + ({packed}) * {width}")
        self._sizes[at], self._strides[at] = sizes, strides

    def _block(self, block: Block) -> bool:
        """Whether it reaches its end."""
        for op in list(block.ops)[:-1]:
            if not self._op(op):
                self._line("return None")
                return False
        return True

    def _op(self, op: Operation) -> bool:
        arrays = [value for value in op.operands if isinstance(value.type, MemRefType)]
        if arrays:
            return isinstance(arrays[0], BlockArgument) and self._ask(op, arrays[0].index)
        if any(isinstance(each, MemRefType | TensorMapType) for each in op.result_types):
            return False
        operands = [self._names[value] for value in op.operands]
        match op:
            case CoreCountOp():
                self._names[op.result] = "cores"
            case cf.AssertOp():
                self._require(*operands)
            case LaunchOp():
                return self._launch(op)
            case scf.IfOp():
                if self._depth > _MOST_DEPTH:
                    return False
                for result in op.results:
                    self._define(result, "None")
                for heading, region in zip((f"if {operands[0]}:", "else:"), op.regions, strict=True):
                    with self._under(heading):
                        if region.first_block and self._block(region.block) and (end := region.block.last_op):
                            for result, value in zip(op.results, end.operands, strict=True):
                                self._define(result, self._names[value])
            case _:
                return self._arithmetic(op, operands)
        return True

    def _ask(self, op: Operation, at: int) -> bool:
        sizes, strides, parameter = self._sizes[at], self._strides[at], self._parameters[at]
        width = parameter.dtype.itemsize
        match op:
            case memref.DimOp() if (dim := constant_int(op.index)) is not None:
                self._names[op.result] = sizes[dim]
            case StrideOp():
                self._names[op.result] = strides[op.dim]
            case IsRegularOp():
                whole = dict.fromkeys((*strides[:-1], *([] if op.ragged else sizes[-1:])))
                tests = [_divides(op.alignment, f"address{at}")]
                tests += [f"1 <= {pitch} <= {MAX_REGULAR_PITCH}" for pitch in strides[:-1] if pitch not in sizes]
                tests += [_divides(op.alignment // math.gcd(op.alignment, width), extent) for extent in whole]
                self._define(op.result, " and ".join(tests))
            case TensorMapOp():
                pitches = [f"{stride} * {width}" for stride in strides[-2::-1]]
                self._define(op.result, _tuple([f"address{at}", _tuple([*sizes[::-1], *pitches])]))
            case _:
                return False
        return True

    def _launch(self, op: LaunchOp) -> bool:
        if not marks.KERNEL.is_on(op):
            return False
        if is_general(op):  # a larger call may deserve a kernel of its own
            self._require(f"{' + '.join(f'end{at} - address{at}' for at in self._sizes)} < {LEAST_FITTED_BYTES}")
        values, maps, blocks = [], [], self._names[op.grid[0]]
        for value in kernel_parameters(op):
            if isinstance(value.type, MemRefType):
                assert isinstance(value, BlockArgument)
                values.append(f"address{value.index}")
            elif isinstance(value.type, TensorMapType):
                maps.append(self._names[value])
            else:
                values.append(self._names[value])
        if self._most.get(blocks, math.inf) > MOST_BLOCKS:
            self._require(f"{blocks} <= {MOST_BLOCKS}")
        launch = f"launchers[{self._positions[op]}]", blocks, _tuple(values), _tuple(maps)
        self._line(f"if {blocks} > 0: launches.append({_tuple(list(launch))})")
        return True

    def _arithmetic(self, op: Operation, operands: list[str]) -> bool:
        if len(op.results) != 1 or op.regions:
            return False
        name, result = op.name, op.results[0]
        if name in _OF_ANY:
            self._define(result, _OF_ANY[name].format(*operands))
            return True
        if (rule := rule_for(op)) is None:
            return False
        types, dtype = [dtype_of(value.type) for value in op.operands], dtype_of(result.type)
        on_integers = all(each.kind == "i" for each in types)
        if not operands:
            self._names[result] = f"({(constant := _apply(rule, types))!r})"
            if type(constant) is int and constant >= 0:
                self._most[self._names[result]] = constant
        elif isinstance(op, arith.CmpiOp) and on_integers and op.predicate.value.data < len(_COMPARISONS):
            self._define(result, f" {_COMPARISONS[op.predicate.value.data]} ".join(operands))
        elif on_integers and dtype.kind == "i" and name in _INTEGER:
            self._integer(_INTEGER[name], result, operands)
        else:
            if name in DIVISIONS:
                self._require(operands[1])
            self._define(result, f"{self._global(lru_cache(partial(_apply, rule, types)))}({', '.join(operands)})")
        return True

    def _integer(self, rule: _Integer, result: SSAValue, operands: list[str]) -> None:
        unknown = [operand for operand in operands if operand not in self._most]
        if rule.naturals and unknown:
            self._require(*(f"{operand} >= 0" for operand in unknown))
        self._define(result, rule.text.format(*operands))
        name, limits = self._names[result], np.iinfo(dtype_of(result.type))
        most = rule.most(*(self._most[operand] for operand in operands)) if rule.most and not unknown else None
        if most is None or most > limits.max:
            self._require(f"{limits.min} <= {name} <= {limits.max}")
        if most is not None:
            self._most[name] = min(most, limits.max)


def _divides(divisor: int, number: str) -> str:
    return f"not {number} & {divisor - 1}" if divisor.bit_count() == 1 else f"not {number} % {divisor}"


def _apply(rule: Callable[..., Any], types: list[DType], *operands: int | bytes) -> int | bytes:
    typed = zip(types, operands, strict=True)
    with np.errstate(all="ignore"):
        return plain(rule(*(np.frombuffer(x, kind)[0] if isinstance(x, bytes) else kind.type(x) for kind, x in typed)))


def _tuple(items: list[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
