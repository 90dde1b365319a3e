"""Decides which intermediate tensors get memory and a kernel of their own, by the cost model.

In `(A @ B) @ C`, each tile of the result's columns needs all of `A @ B`. With one such tile, fusing costs nothing. With
many, storing `A @ B` saves more than its launch and its bytes cost.

The gemms and the outputs are visited in the program's order, so what lies before each is already cut into kernels, and
no formula grows with the depth of a model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import partial

from xdsl.dialects import arith
from xdsl.ir import Block, BlockArgument, SSAValue

from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.from_linalg.costs import CostModel
from tilemlir.from_linalg.expressions import (
    Apply,
    Axis,
    Dim,
    Expr,
    Load,
    Reduce,
    Stream,
    is_op,
    is_window,
    known,
    outer_reductions,
    unwidened,
    walk,
)
from tilemlir.from_linalg.fusion import Kernel, kernel_of
from tilemlir.from_linalg.reader import Output, Reader
from tilemlir.from_linalg.tensors import Evaluator, Tensor
from tilemlir.from_linalg.tiling import WHOLE_HEAD


def as_product(size: Expr) -> list[int] | None:
    """A factor, then the argument and the dimension of each size that it multiplies. None if it is no such product."""
    if isinstance(size, Dim) and isinstance(size.array, BlockArgument):
        return [1, size.array.index, size.dim]
    if is_op(size, arith.MuliOp):
        left, right = map(as_product, size.operands)
        return [left[0] * right[0], *left[1:], *right[1:]] if left and right else None
    return None if (factor := known(size)) is None else [factor]


def can_store(tensor: Tensor) -> bool:
    return tensor.element in ELEMENT_TYPES and bool(tensor.shape) and all(map(as_product, tensor.shape))


def _is_along(axes: Set[Axis], value: Expr) -> bool:
    return not value.axes.isdisjoint(axes)


def _narrow_source(operand: Expr) -> Expr:
    """The narrow float from which alone an operand is computed, as by scaling. Else the operand."""
    needed = {operand}
    for value in reversed(list(walk([operand], into_reductions=False))):
        if needed == {value} and is_op(value, arith.ExtFOp):
            return unwidened(value)
        if value in needed and isinstance(value, Apply):
            needed = needed - {value} | {each for each in value.operands if not each.on_host}
    return operand


def _gemm_operands(kernel: Kernel) -> Iterator[Expr]:
    for found in walk(kernel.values):
        if isinstance(found, Reduce):
            pair = found.operands[1:2] if isinstance(found, Stream) else found.multiplied or ()
            varies = partial(_is_along, {found.axis, *kernel.tiled})
            for operand in map(unwidened, pair):
                yield from (each for each in (operand, _narrow_source(operand)) if not is_window(each, varies))


class _Chooser:
    def __init__(self, reader: Reader, model: CostModel) -> None:
        self._sizes, self._model = reader.sizes, model
        self._outputs = {output.tensor for output in reader.outputs}
        self._users: dict[Tensor, set[Tensor]] = defaultdict(set)
        live = set(self._outputs)
        for tensor, inputs in reversed(reader.inputs.items()):
            for used in inputs if tensor in live else ():
                live.add(used)
                self._users[used].add(tensor)
        self.tensors = {tensor: place for place, tensor in enumerate(reader.inputs) if tensor in live}
        self._arrays: dict[Tensor, SSAValue] = defaultdict(lambda: Block(arg_types=[reader.block.args[0].type]).args[0])
        """They only stand for the arrays in formulas."""
        self._stored: dict[Tensor, SSAValue] = {}
        self._computed: dict[Tensor, set[Tensor]] = {}
        """For each tensor that has a kernel, those that this kernel computes or loads."""

    def _kernel(
        self, tensor: Tensor, stored: Mapping[Tensor, SSAValue], whole_axes: bool = False
    ) -> tuple[Kernel, Evaluator]:
        return kernel_of([Output(self._arrays[tensor], tensor)], self._sizes, stored, whole_axes=whole_axes)

    def _seconds(self, tensor: Tensor, stored: Mapping[Tensor, SSAValue], whole_axes: bool = False) -> float:
        return self._model.seconds(self._kernel(tensor, stored, whole_axes)[0])

    def _candidates(self, kernel: Kernel, ev: Evaluator, is_gemm: bool) -> list[Tensor]:
        """The operands of gemms. In a kernel that is sure to exist, also each reduction and its users up to a fork."""
        operands = {value for value in _gemm_operands(kernel) if not (is_gemm and isinstance(value, Load))}
        found = {tensor for tensor, made in ev.requests.items() if operands.intersection(made.values())}
        for tensor, made in () if is_gemm else ev.requests.items():
            if tensor.reduces and tensor not in self._stored and made:
                origin = tensor.origin
                while any(each.origin is origin for each in outer_reductions(ev.requests.get(tensor, {}).values())):
                    found.add(tensor)
                    if len(self._users[tensor]) != 1:
                        break
                    (tensor,) = self._users[tensor]
        if (stream := kernel.stream) and (known(stream.columns.size) or 0) <= WHOLE_HEAD:  # scores are never stored
            scores = {stream.rows, stream.axis}
            found = {each for each in found if not any(scores <= value.axes for value in ev.requests[each].values())}
        found -= {kernel.outputs[0].tensor, *self._stored, *self._outputs}
        storable = (each for each in found if each in self.tensors and can_store(each) and ev.graph.has(each.element))
        return sorted(storable, key=self.tensors.__getitem__)

    def settle(self, tensor: Tensor, *, is_gemm: bool = False) -> None:
        """Stores what makes the kernel of `tensor` faster. With `is_gemm`, that kernel is not yet sure to exist."""
        whole = is_gemm and any(
            found.multiplies for found in outer_reductions(self._kernel(tensor, self._stored, True)[0].values)
        )
        launch = self._model.launch_seconds
        while True:
            kernel, ev = self._kernel(tensor, self._stored, whole)
            if is_gemm and not any(found.multiplied or found.multiplies for found in outer_reductions(kernel.values)):
                return
            best, most, before = None, 0.0, {tensor: self._model.seconds(kernel)}
            for candidate in self._candidates(kernel, ev, is_gemm):
                others = [other for other in self._computed if self._repeats(other, tensor, candidate)]
                before |= {other: self._seconds(other, self._stored) for other in others if other not in before}
                if sum(before[each] - launch for each in (tensor, *others)) < most + launch:
                    continue  # not even all their work is worth one more launch
                stored = {**self._stored, candidate: self._arrays[candidate]}
                gain = before[tensor] - self._seconds(tensor, stored, whole) - self._seconds(candidate, stored)
                gain += sum(before[other] - self._seconds(other, stored) for other in others)
                if gain > most + 1e-9:
                    best, most = candidate, gain
            if best is None:
                break
            self._stored[best] = self._arrays[best]
            self.settle(best)
        if not is_gemm:
            self._stored[tensor] = self._arrays[tensor]
            self._computed[tensor] = {each for each, made in ev.requests.items() if made}

    def _repeats(self, other: Tensor, tensor: Tensor, part: Tensor) -> bool:
        """Whether the kernel of `other` computes `part` too. Outputs of one shape that do so will share a kernel."""
        shapes = ([*map(self._sizes.find, each.shape)] for each in (other, tensor))
        return part in self._computed[other] and not ({other, tensor} <= self._outputs and next(shapes) == next(shapes))

    def choose(self) -> list[Tensor]:
        for tensor in self.tensors:
            if tensor.reduces:
                self.settle(tensor, is_gemm=True)
            if tensor in self._outputs:
                self.settle(tensor)
        needed = set(self._outputs)
        for tensor in reversed(self.tensors):
            if tensor in needed and tensor in self._stored:
                needed |= {each for each, made in self._kernel(tensor, self._stored)[1].requests.items() if made}
        return [tensor for tensor in self.tensors if tensor in self._stored and tensor in needed - self._outputs]


def worth_storing(reader: Reader, model: CostModel) -> list[Tensor]:
    with reader.sizes.graph.hopeful():
        return _Chooser(reader, model).choose()
