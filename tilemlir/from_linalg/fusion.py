"""Decides which outputs share a kernel, in which order the kernels run, and what each does with its axes.

A tensor that is not an output is computed inside each kernel that needs it. `storing` makes outputs of some.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from xdsl.ir import Operation, SSAValue

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.from_linalg.expressions import Axis, Expr, Load, Reduce, has_gemm, outer_reductions, walk
from tilemlir.from_linalg.reader import Output
from tilemlir.from_linalg.tensors import Evaluator, Indices, Sizes, Tensor


@dataclass(frozen=True)
class Kernel:
    """Stores `values[n]` in `outputs[n]`, at `indices`. Or it has no outputs, and asserts each value instead."""

    outputs: tuple[Output, ...]
    indices: Indices
    values: tuple[Expr, ...]
    assertions: tuple[tuple[Tensor, str], ...] = ()

    @property
    def origin(self) -> Operation:
        return (self.outputs[-1].tensor if self.outputs else self.assertions[0][0]).origin

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(at for at in self.indices if isinstance(at, Axis))

    @cached_property
    def tiled(self) -> tuple[Axis, ...]:
        """The axes that its tiles run along, two at most. A block takes the others one index at a time."""
        reductions = outer_reductions(self.values)
        for columns, rows in combinations(reversed(self.axes), 2):
            if any(reduction.is_gemm(rows, columns) for reduction in reductions):
                return rows, columns
        last = self.axes[-2:]
        if len(last) == 2 and any(_gathers_rows(value, *last) for value in walk(self.values)):
            return last[-1:]  # a row at a time is a plain copy
        # A reduction adds an axis to the tile.
        return last[-1:] if any(reduction.axes.issuperset(last) for reduction in reductions) else last

    @cached_property
    def looped(self) -> tuple[Axis, ...]:
        """The axes that each block runs through, since it would be a waste to repeat its reductions along them."""
        reductions = outer_reductions(self.values)
        costly = [found for found in reductions if not found.multiplies and has_gemm([found])] or reductions
        return tuple(axis for axis in self.axes if costly and not any(axis in found.axes for found in costly))

    def overwritten_load(self) -> Load | None:
        """A load of something that this kernel may already have replaced."""
        arrays = {output.array for output in self.outputs}
        grid = [axis for axis in self.axes if axis not in self.looped]
        for root in walk(self.values, into_reductions=False):
            # Such a reduction is over before the block stores anything.
            early = isinstance(root, Reduce) and root.axes.isdisjoint(self.looped)
            for load, hidden in _loads(root) if isinstance(root, Load | Reduce) else ():
                if load.array not in arrays:
                    continue
                for at, own in zip(load.operands, self.indices, strict=True):
                    if own in (grid if early else self.axes) and (at is not own or own in hidden):
                        return load
        return None


def _gathers_rows(value: Expr, rows: Axis, columns: Axis) -> bool:
    if not isinstance(value, Load) or value.operands[-1:] != (columns,):
        return False
    return any(isinstance(part, Load) and part.axes & {rows, columns} == {rows} for part in walk(value.operands))


def _loads(root: Expr) -> Iterator[tuple[Load, frozenset[Axis]]]:
    """Each load, with the axes of the reductions around it."""
    pending = [(root, frozenset[Axis]())]
    seen = set(pending)
    while pending:
        value, hidden = pending.pop()
        if isinstance(value, Load):
            yield value, hidden
        inner = hidden | {value.axis} if isinstance(value, Reduce) else hidden
        fresh = [(operand, inner) for operand in value.operands if (operand, inner) not in seen]
        seen.update(fresh)
        pending += fresh


class _Planner:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.stored: dict[Tensor, SSAValue] = {}

    def _kernel(self, outputs: Sequence[Output], stored: Mapping[Tensor, SSAValue]) -> tuple[Kernel, Evaluator]:
        ev = Evaluator(self._sizes, stored)
        indices = ev.axes(outputs[0].tensor.shape)
        return Kernel(tuple(outputs), indices, tuple(ev.at(output.tensor, indices) for output in outputs)), ev

    def _same_shape(self, first: Output, second: Output) -> bool:
        return [*map(self._sizes.find, first.tensor.shape)] == [*map(self._sizes.find, second.tensor.shape)]

    def _gains(self, group: Sequence[Output], other: Output, pending: Sequence[Output]) -> bool:
        """Whether `other` shares work or loads with the group, and would repeat none of its work."""
        kernel, ev = self._kernel([*group, other], self.stored)
        *own, new = kernel.values
        if any(len(ev.requests[output.tensor]) > 1 for output in group):
            return False
        if any(ev.requests[output.tensor] for output in pending[: pending.index(other)] if output not in group):
            return False
        if has_gemm(
            set(walk(outer_reductions([new]))).intersection(own).difference(walk([new], into_reductions=False))
        ):
            return False
        shared = set(walk(own, into_reductions=False)).intersection(walk([new], into_reductions=False))
        return any(isinstance(value, Load | Reduce) for value in shared) and not kernel.overwritten_load()

    def _fused_with(self, first: Output, pending: Sequence[Output]) -> list[Output]:
        group = [first]
        for other in pending[pending.index(first) + 1 :]:
            if self._same_shape(first, other) and self._gains(group, other, pending):
                group.append(other)
        return group

    def _obstacle(self, kernel: Kernel, pending: Sequence[Output]) -> Load | None:
        """A load, in this kernel or a later one, of what this one overwrites."""
        arrays = {output.array for output in kernel.outputs}
        stored = self.stored | {output.tensor: output.array for output in kernel.outputs}
        later = (self._kernel([other], stored)[0].values[0] for other in pending if other not in kernel.outputs)
        loads = (value for value in walk(later) if isinstance(value, Load) and value.original)
        return kernel.overwritten_load() or next((load for load in loads if load.array in arrays), None)

    def next_kernel(self, pending: Sequence[Output]) -> Kernel:
        def candidates() -> Iterator[Sequence[Output]]:
            for first in pending:
                yield self._fused_with(first, pending)
                yield [first]
            for first in pending:  # two arrays that trade contents must be written together
                yield [other for other in pending if self._same_shape(first, other)]

        refused: list[tuple[Kernel, Load]] = []
        for group in candidates():
            kernel = self._kernel(group, self.stored)[0]
            if (obstacle := self._obstacle(kernel, pending)) is None:
                return kernel
            refused.append((kernel, obstacle))
        kernel, load = refused[0]
        writer = next(output for output in kernel.outputs if output.array is load.array)
        raise CompileError(
            f"this overwrites {name_of(load.array)} while its earlier contents are still needed elsewhere",
            writer.tensor.origin,
            ["temporaries are fused away and get no memory; write to another argument, or make the temporary one"],
        )


def checking_kernel(assertions: Sequence[tuple[Tensor, str]], sizes: Sizes) -> Kernel:
    """It runs before anything is stored, and only along the loops that its conditions depend on."""
    ev = Evaluator(sizes, {})
    indices = ev.axes(assertions[0][0].shape)
    values = tuple(ev.at(condition, indices) for condition, _ in assertions)
    used = tuple(at for at in indices if any(at in value.axes for value in values))
    return Kernel((), used, values, tuple(assertions))


def plan_kernels(outputs: Sequence[Output], sizes: Sizes) -> Iterator[Kernel]:
    planner, pending = _Planner(sizes), list(outputs)
    while pending:
        kernel = planner.next_kernel(pending)
        yield kernel
        planner.stored |= {output.tensor: output.array for output in kernel.outputs}
        pending = [output for output in pending if output not in kernel.outputs]
