"""Decides which outputs share a kernel, in which order the kernels run, and what each does with its axes.

A tensor that is not an output is computed inside each kernel that needs it. `storing` makes outputs of some.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice

from xdsl.dialects import arith
from xdsl.dialects.builtin import bf16
from xdsl.ir import Operation, SSAValue

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.from_linalg.expressions import (
    Axis,
    Expr,
    Load,
    Reduce,
    Stream,
    Unscaled,
    has_gemm,
    is_op,
    is_window,
    known,
    outer_reductions,
    walk,
)
from tilemlir.from_linalg.reader import Output
from tilemlir.from_linalg.streaming import with_stream
from tilemlir.from_linalg.tensors import Evaluator, Indices, Sizes, Tensor

_LONG_ROW = 32


@dataclass(frozen=True)
class Kernel:
    """Stores `values[n]` in `outputs[n]`, at `indices`. Or it has no outputs, and asserts each value instead."""

    outputs: tuple[Output, ...]
    indices: Indices
    values: tuple[Expr, ...]
    parts: tuple[Indices, ...]
    """The axes that each of `indices` is merged from. Only the last of each can run along a tile."""
    assertions: tuple[tuple[Tensor, str], ...] = ()

    @property
    def origin(self) -> Operation:
        return (self.outputs[-1].tensor if self.outputs else self.assertions[0][0]).origin

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(at for group in self.parts for at in group if isinstance(at, Axis))

    @cached_property
    def stream(self) -> Stream | None:
        return next((found for found in outer_reductions(self.values) if isinstance(found, Stream)), None)

    @cached_property
    def moderate(self) -> tuple[Expr, ...]:
        """The operands that must hold no huge element. A stream's values join them, since that saves it work."""
        gemms = (found for found in walk(self.values) if isinstance(found, Unscaled))
        operands = [operand for gemm in gemms for operand in gemm.multiplied or ()]
        if operands and (stream := self.stream) and stream.weight == bf16 and not outer_reductions(stream.operands[1:]):
            operands.append(stream.operands[1])
        return tuple(dict.fromkeys(operands))

    @cached_property
    def tiled(self) -> tuple[Axis, ...]:
        """The axes that its tiles run along, two at most. A block takes the others one index at a time."""
        if self.stream:
            return self.stream.rows, self.stream.columns
        reductions, axes = outer_reductions(self.values), _last_axes(self.parts)
        for columns, rows in combinations(reversed(axes), 2):
            if any(reduction.is_gemm(rows, columns) for reduction in reductions):
                return rows, columns
        if len(axes) < 2:
            return axes
        last = axes[-2:]
        if any(_gathers_rows(value, *last) for value in walk(self.values)):
            return last[-1:]  # a row at a time is a plain copy
        if any(reduction.axes.issuperset(last) for reduction in reductions):
            return last[-1:]  # a reduction adds an axis to the tile
        if reductions or (known(axes[-1].size) or _LONG_ROW) < _LONG_ROW:
            return last
        return min([*((rows, axes[-1]) for rows in axes[-2::-1]), axes[-1:]], key=self._single_loads)

    def gemms_beside(self, gemm: Reduce) -> list[Reduce]:
        """`gemm`, then the others that take one of its operands along the same axes, if no reduction uses any."""
        outer = outer_reductions(self.values)
        inner = set(walk(operand for found in outer for operand in found.operands))
        free = [found for found in outer if found not in inner and not isinstance(found, Stream)]
        if gemm not in free:
            return [gemm]
        alike = (found for found in free if found is not gemm and (found.axis, found.axes) == (gemm.axis, gemm.axes))
        return [gemm, *(found for found in alike if set(found.multiplied or ()) & set(gemm.multiplied or ()))]

    def _single_loads(self, tiled: Sequence[Axis]) -> int:
        """How many of its loads tiles along these axes could not copy."""
        loads = (value for value in walk(self.values) if isinstance(value, Load) and value.axes.intersection(tiled))
        return sum(not is_window(load, lambda at: at.axes.intersection(tiled)) for load in loads)

    def gains_from_parts(self, axis: Axis, last: Expr) -> bool:
        """Whether to run over the parts into which a reshape divides `axis`, of which the last has the size `last`."""
        values = list(walk(self.values))
        if any(isinstance(value, Load) and any(value.array is each.array for each in self.outputs) for value in values):
            return False  # `overwritten_load` compares whole axes
        if not any(is_op(value, arith.DivSIOp, arith.RemSIOp) and value.operands[0] is axis for value in values):
            return False
        hidden = (found for found in outer_reductions(self.values) if found.multiplied and not found.multiplies)
        is_long = axis in self.tiled and (known(last) or _LONG_ROW) >= _LONG_ROW
        return is_long or any(axis in found.axes for found in hidden)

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


def _last_axes(parts: Sequence[Indices]) -> tuple[Axis, ...]:
    return tuple(group[-1] for group in parts if isinstance(group[-1], Axis))


def kernel_of(
    outputs: Sequence[Output], sizes: Sizes, stored: Mapping[Tensor, SSAValue], *, whole_axes: bool = False
) -> tuple[Kernel, Evaluator]:
    """Where a dimension was merged from several, as heads are, the kernel may run over those."""
    stored = {tensor: array for tensor, array in stored.items() if all(array is not each.array for each in outputs)}
    shape = [[size] for size in outputs[0].tensor.shape]
    while True:
        ev = Evaluator(sizes, stored)
        axes = iter(ev.axes(size for group in shape for size in group))
        parts = tuple(tuple(islice(axes, len(group))) for group in shape)
        indices = tuple(map(ev.merge, parts, shape))
        values = with_stream(ev.graph, tuple(ev.at(output.tensor, indices) for output in outputs), _last_axes(parts))
        kernel = Kernel(tuple(outputs), indices, values, parts)
        cuts = (
            (group, place, [first, last])
            for group, own in zip(shape, parts, strict=True)
            for place, axis in enumerate(own)
            if isinstance(axis, Axis) and (last := ev.cuts.get(axis)) and kernel.gains_from_parts(axis, last)
            if (first := sizes.quotient(group[place], last))
        )
        if whole_axes or (cut := next(cuts, None)) is None:
            return kernel, ev
        cut[0][cut[1] : cut[1] + 1] = cut[2]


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
    def __init__(self, sizes: Sizes, scratch: Sequence[Output]) -> None:
        self._sizes, self._scratch = sizes, scratch
        self.stored = {output.tensor: output.array for output in scratch}

    def _kernel(self, outputs: Sequence[Output], stored: Mapping[Tensor, SSAValue]) -> tuple[Kernel, Evaluator]:
        return kernel_of(outputs, self._sizes, stored)

    def _same_shape(self, first: Output, second: Output) -> bool:
        """A scratch array has a kernel to itself."""
        if first is not second and (first in self._scratch or second in self._scratch):
            return False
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
        if kernel.outputs[0] in self._scratch:
            return None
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
            unwritten = {output.array for output in pending if output in self._scratch}
            if any(isinstance(value, Load) and value.array in unwritten for value in walk(kernel.values)):
                continue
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
    return Kernel((), used, values, tuple((at,) for at in used), tuple(assertions))


def plan_kernels(outputs: Sequence[Output], scratch: Sequence[Output], sizes: Sizes) -> Iterator[tuple[Kernel, Kernel]]:
    """Each kernel, and its careful form. `scratch` are those of the outputs that only later kernels read."""
    planner, pending = _Planner(sizes, scratch), list(outputs)
    while pending:
        with sizes.graph.hopeful():
            kernel = planner.next_kernel(pending)
        yield kernel, kernel_of(kernel.outputs, sizes, planner.stored)[0] if kernel.moderate else kernel
        planner.stored |= {output.tensor: output.array for output in kernel.outputs}
        pending = [output for output in pending if output not in kernel.outputs]
