"""Builds a kernel for a call whose tensors are not all aligned, so that each slows only its own copies.

Alignments have too many combinations to compile them all ahead, and a program meets only a few.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from xdsl.ir import BlockArgument

from tilemlir.analysis.structure import launch_of
from tilemlir.diagnostics import collect_remarks
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.driver.building import Build, build
from tilemlir.driver.preparing import only_function
from tilemlir.ir.arguments import ArrayInfo, MemrefParameter
from tilemlir.runtime.host_code import Deciding
from tilemlir.runtime.plan import LEAST_FITTED_BYTES, LEAST_PIECE, Array, Plan
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.evaluator import Evaluator
from tilemlir.transforms.repack import operand_loads, repack, repeating_dims

_MOST_BUILDS, _REMEMBERED_CALLS = 16, 4096
_REGULAR, _ANY = 0, -1
# Repacking reads and writes an operand once more, and costs a launch and an allocation.
_LEAST_READS, _LEAST_READ_BYTES = 4, 64 * 2**20
_SCRATCH_ROW_BYTES = 128


class Fit(NamedTuple):
    alignments: tuple[int, ...]
    """As `tile.fitted` has them."""
    repacked: tuple[int, ...]
    """The arguments that are first copied to scratch arrays, which follow the function's own."""

    def scratch(self, checked: Sequence[Any]) -> Iterator[tuple[tuple[int, ...], str]]:
        """The shape and the type of each."""
        for at in self.repacked:
            (*rows, columns), dtype = checked[at].shape, checked[at].dtype
            yield (*rows, columns + -columns % (_SCRATCH_ROW_BYTES // dtype.itemsize)), dtype.name


class Fitter:
    def __init__(self, first: Build, plan: Plan) -> None:
        self._first, self._plan, self._builds = first, plan, dict[Fit, Build]()
        self._tested = {op.memref.index for op in plan.tests if isinstance(op.memref, BlockArgument)}
        self._fit = lru_cache(_REMEMBERED_CALLS)(self._alignments)
        self._repacked = lru_cache(_REMEMBERED_CALLS)(self._worth_repacking)
        self._loads = cache(lambda at: operand_loads(first.written.function.args[at], plan.alignment))

    def fit(self, checked: Sequence[Any], may_allocate: bool) -> Fit | None:
        """None if the first build serves the call as well. Of an array, it needs only a tested one's description."""
        arrays = tuple(
            (at, checked[at].address % self._plan.alignment, checked[at].shape, checked[at].strides)
            for at in self._tested
        )
        if (found := self._fit(arrays)) is None:
            return None
        alignments, gaining = found
        repacked: tuple[int, ...] = ()
        if may_allocate and (odd := self._repackable(alignments)):
            sizes = tuple(_Sized(value.shape) if hasattr(value, "address") else value for value in checked)
            repacked = self._repacked(odd, sizes)
        fit = Fit(alignments, repacked)
        has_room = fit in self._builds or len(self._builds) < _MOST_BUILDS
        return fit if has_room and (repacked or gaining >= LEAST_FITTED_BYTES) else None

    def deciding(self, fit: Fit) -> Deciding | None:
        """None if more decides, such as whether the call's sizes make repacking pay."""
        alignments = {at: fit.alignments[at] for at in self._tested}
        if _ANY in alignments.values() or self._repackable(fit.alignments):
            return None
        return Deciding(alignments, self._plan.alignment)

    def _repackable(self, alignments: Sequence[int]) -> tuple[int, ...]:
        return tuple(at for at, each in enumerate(alignments) if 0 < each < self._plan.alignment and self._loads(at))

    def build(self, fit: Fit) -> Build:
        if fit not in self._builds:
            written = self._first.written
            marks.FITTED.set(module := written.module().clone(), [*fit.alignments, *(_REGULAR for _ in fit.repacked)])
            with collect_remarks() as remarks:
                for at in fit.repacked:
                    repack(only_function(module), at, self._plan.alignment)
            changed = replace(
                written,
                module=lambda: module,
                key=lambda: f"{fit}: {written.key()}",
                remarks=(*written.remarks, *remarks),
            )
            self._builds[fit] = build(changed, self._first.target).settled(every=True)
        return self._builds[fit]

    def _alignments(self, described: tuple[Any, ...]) -> tuple[tuple[int, ...], int] | None:
        """And the bytes that a fitted kernel would move in pieces. None if every test passes, or a rank is wrong."""
        parameters, most = self._plan.signature.parameters, self._plan.alignment
        arrays: dict[int, Array] = {}
        for at, address, shape, strides in described:
            parameter = parameters[at]
            if not isinstance(parameter, MemrefParameter) or len(shape) != len(parameter.shape):
                return None
            arrays[at] = self._plan.array(at, ArrayInfo(address, parameter.dtype, shape, strides))
        tests = ((op, op.memref.index) for op in self._plan.tests if isinstance(op.memref, BlockArgument))
        if all(arrays[at].is_regular(op.alignment, op.ragged) for op, at in tests):
            return None
        found, gaining = [_ANY] * len(parameters), 0
        for at, array in arrays.items():
            width = array.dtype.itemsize
            alignment = math.gcd(most, array.misalignment, *(pitch * width for pitch in array.strides[:-1]))
            if array.is_regular(alignment, ragged=True):
                found[at] = _REGULAR if array.is_regular(most) else alignment
                gaining += math.prod(array.shape) * width if alignment >= LEAST_PIECE else 0
        return tuple(found), gaining

    def _worth_repacking(self, odd: tuple[int, ...], arguments: tuple[Any, ...]) -> tuple[int, ...]:
        """Those that the blocks of a gemm would read over and over."""
        function, grids = self._first.written.function, dict[LaunchOp, Any]()
        try:
            Evaluator({LaunchOp.name: lambda op, *grid: grids.update({op: grid})}).run(function.body.block, arguments)
        except (ValueError, IndexError, SimulationError):  # the plan will say what is wrong with the call
            return ()

        def is_worth(at: int) -> bool:
            launched = [(load, grid) for load in self._loads(at) if (grid := grids.get(launch_of(load)))]
            reads = sum(math.prod(int(grid[dim]) for dim in repeating_dims(load)) for load, grid in launched)
            size = math.prod(arguments[at].shape) * self._plan.signature.parameters[at].dtype.itemsize
            return reads >= _LEAST_READS and reads * size >= _LEAST_READ_BYTES

        return tuple(filter(is_worth, odd))


class _Sized(NamedTuple):
    shape: tuple[int, ...]
