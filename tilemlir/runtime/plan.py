"""Runs a lowered function's host code for one call, which gives that call's launches as plain data.

Host code cannot read memory, so all of it runs, and every assertion is checked, before the first launch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import LaunchOp, element_type_of, marks
from tilemlir.dialects.tile.host import (
    MAX_REGULAR_PITCH,
    MAX_REGULAR_SIZE,
    MOST_BLOCKS,
    CoreCountOp,
    IsRegularOp,
    StrideOp,
    kernel_parameters,
)
from tilemlir.ir.arguments import ArrayInfo, MemrefParameter, Signature
from tilemlir.ir.numerics import DType, dtype_of
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.evaluator import Evaluator

_REMEMBERED_CALLS = 1024
LEAST_FITTED_BYTES = 64 * 1024
"""Smaller calls take no longer in a general variant than their launch does."""
LEAST_PIECE = 4
"""A tensor that is aligned to fewer bytes moves element by element in any variant."""


@dataclass(frozen=True)
class Array:
    """All that host code can learn of the memref at the position `argument`. A kernel takes it as a pointer."""

    argument: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    misalignment: int
    """Its address, modulo every alignment that the host code asks about."""

    def is_regular(self, alignment: int, ragged: bool = False) -> bool:
        pitches, row = self.strides[:-1], () if ragged else self.shape[-1:]
        return (
            self.misalignment % alignment == 0
            and all(1 <= size <= MAX_REGULAR_SIZE for size in self.shape)
            and all(1 <= pitch <= MAX_REGULAR_PITCH for pitch in pitches)
            and all(extent * self.dtype.itemsize % alignment == 0 for extent in (*pitches, *row))
        )


@dataclass(frozen=True)
class TensorMap:
    """As the driver takes it: innermost dimension first, and strides in bytes, less the innermost."""

    argument: int
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    """Empty if the launch has not been lowered."""
    position: int
    """Among the module's launches; `-DTL_ONLY=position` compiles this kernel alone."""
    blocks: int
    threads: int
    shared_bytes: int
    parameters: tuple[Array | TensorMap | np.generic, ...]
    names: tuple[str, ...]
    dependent: bool = False
    """It may start before the stream's earlier kernels have ended."""


class Plan:
    """`function` is lowered and alone in its module; `signature` is from before lowering."""

    def __init__(self, function: FuncOp, signature: Signature) -> None:
        self.signature = signature
        self.function = function
        self._kernels = {op: (position, kernel_parameters(op)) for position, op in enumerate(launches(function))}
        self.tests = [op for op in function.walk() if isinstance(op, IsRegularOp)]
        self.alignment = math.lcm(*(op.alignment for op in self.tests))
        self._evaluate = lru_cache(_REMEMBERED_CALLS)(self._run_host_code)

    def launches(self, checked: Sequence[ArrayInfo | np.generic], cores: int) -> tuple[Launch, ...]:
        """From the result of `Signature.check`, and the number of SMs or AI cores."""
        # Scalars are remembered by their bits, since -0.0 == 0.0 and NaN != NaN.
        facts = (self.array(at, v) if isinstance(v, ArrayInfo) else v.tobytes() for at, v in enumerate(checked))
        return self._evaluate(tuple(facts), cores)

    def array(self, argument: int, info: ArrayInfo) -> Array:
        parameter, strides = self.signature.parameters[argument], info.element_strides
        assert isinstance(parameter, MemrefParameter)
        if parameter.strides is not None:
            strides = tuple(s if fixed is None else fixed for fixed, s in zip(parameter.strides, strides, strict=True))
        return Array(argument, info.dtype, info.shape, strides, info.address % self.alignment)

    def _run_host_code(self, facts: tuple[Array | bytes, ...], cores: int) -> tuple[Launch, ...]:
        arguments = [
            fact if isinstance(fact, Array) else np.frombuffer(fact, parameter.dtype)[0]
            for parameter, fact in zip(self.signature.parameters, facts, strict=True)
        ]
        planned: list[Launch] = []

        def launch(op: LaunchOp, blocks: np.int64) -> None:
            if blocks > 0:
                planned.append(self._launch(op, int(blocks), host))

        host = Evaluator(
            {
                LaunchOp.name: launch,
                IsRegularOp.name: lambda op, array: np.bool_(array.is_regular(op.alignment, op.ragged)),
                StrideOp.name: lambda op, array: np.int64(array.strides[op.dim]),
                CoreCountOp.name: lambda op: np.int64(cores * (2 if op.kind == "vector" else 1)),
                "nvgpu_ext.tensor_map": _tensor_map,
            }
        )
        try:
            host.run(self.function.body.block, arguments)
        except (ValueError, SimulationError) as error:
            raise ValueError(f"{error}\nin the call {self._spell_call(arguments)}") from None
        return tuple(planned)

    def _launch(self, op: LaunchOp, blocks: int, host: Evaluator) -> Launch:
        kernel, (position, parameters) = marks.KERNEL.of(op), self._kernels[op]
        if blocks > MOST_BLOCKS:
            raise ValueError(
                f"the kernel {kernel} would have {blocks} blocks, and a launch holds {MOST_BLOCKS} at most"
            )
        return Launch(
            kernel,
            position,
            blocks,
            threads=marks.BLOCK_SIZE.of(op),
            shared_bytes=marks.SHARED_BYTES.of(op),
            parameters=tuple(host.values[value] for value in parameters),
            names=tuple(name_of(_behind_map(value)) for value in parameters),
            dependent=op.is_dependent,
        )

    def _spell_call(self, arguments: Sequence[Array | np.generic]) -> str:
        spelt = (
            f"{parameter.name}: {'x'.join(map(str, value.shape))}"
            if isinstance(value, Array)
            else f"{parameter.name} = {value}"
            for parameter, value in zip(self.signature.parameters, arguments, strict=True)
        )
        return f"@{self.signature.name}({', '.join(spelt)})"


def _tensor_map(op: Any, array: Array) -> TensorMap:
    pitches = tuple(stride * array.dtype.itemsize for stride in array.strides[:-1])
    box = op.box
    dtype = dtype_of(element_type_of(op.operands[0]))  # as the kernel sees it, which is never unsigned
    return TensorMap(array.argument, dtype, array.shape[::-1], pitches[::-1], box[::-1], op.swizzle)


def _behind_map(value: SSAValue) -> SSAValue:
    """Reports name the user's memref, not our tensor map of it."""
    owner = value.owner
    return owner.operands[0] if isinstance(owner, Operation) and owner.name == "nvgpu_ext.tensor_map" else value
