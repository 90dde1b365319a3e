"""Gives each value of a strip its place in UB, with as few copies and as little scratch as it can.

The steps copy every tile that they load and every value that they store. Here a loaded value stays in its tile if
nothing overwrites it while it is needed, and a stored value is computed straight into its destination, along with the
chain of values that it replaces one by one. So `s = exp(s * t - m)` takes three instructions and no scratch for `s`.
What is left goes into scratch tiles, each reused as soon as its value is dead.
"""

from __future__ import annotations

from collections import defaultdict

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilemlir.analysis.accesses import root_of
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.scalars import defining_ops
from tilemlir.analysis.structure import ancestor_in, block_of
from tilemlir.dialects.ascend import vector
from tilemlir.dialects.tile import LoadOp, StoreOp
from tilemlir.dialects.tile.traits import enclosing_ops, is_arithmetic, terminator
from tilemlir.lowering.ascend.select.vector.arrays import Array, Lanes, Step
from tilemlir.lowering.ascend.select.vector.unit import VectorUnit

# Scratch leaves most of the free memory to tiles that want a second buffer, but tiny strips waste instructions.
SHARE_OF_FREE, LEAST_SCRATCH = 4, 8 * 1024
_NEVER_IN_PLACE = (vector.GatherOp, vector.BroadcastBlocksOp, vector.ReductionOp)


def place_values(unit: VectorUnit, container: Operation) -> list[Step]:
    """Sets the array of every value. Returns the steps that are still needed, whose anchors are in `container`."""
    return _Placer(unit, container).run()


def _may_replace(step: Step, source: Lanes) -> bool:
    """Whether the step may write its result over one of its inputs."""
    result = step.result
    alike = (source.shape, source.size, source.blocked) == (result.shape, result.size, result.blocked)
    return alike and not issubclass(step.op_type, _NEVER_IN_PLACE)


class _Placer:
    def __init__(self, unit: VectorUnit, container: Operation) -> None:
        self.unit = unit
        self.ops = list(container.walk())
        self.steps = self._needed([unit.steps[op] for op in self.ops if op in unit.steps])
        self.step_at = {step.anchor: step for step in self.steps}
        self.time = {op: time for time, op in enumerate(self.ops)}
        self.maker = {step.result: step for step in self.steps}
        self.death: dict[Lanes, int] = {}
        for step in self.steps:
            for source in step.inputs:
                if not source.fixed:
                    self.death[source] = max(self.death.get(source, 0), self._end_of_use(source, step))

    @staticmethod
    def _needed(steps: list[Step]) -> list[Step]:
        wanted: set[Lanes] = set()
        kept = []
        for step in reversed(steps):
            if step.result.fixed or step.result in wanted:
                kept.append(step)
                wanted.update(step.inputs)
        return kept[::-1]

    def _end_of_use(self, value: Lanes, user: Step) -> int:
        """A value from outside a loop is needed until the loop's end."""
        holder = ancestor_in(block_of(self.maker[value].anchor), user.anchor)
        loops = [op for op in enclosing_ops(user.anchor) if isinstance(op, Loop) and holder.is_ancestor(op)]
        return self.time[terminator(body_of(loops[-1])) if loops else user.anchor]

    def _is_touched(self, array: Array, after: int, until: int, *, writes_only: bool) -> bool:
        for op in self.ops[after + 1 : until + 1]:
            if op in self.step_at:
                step = self.step_at[op]
                values = (step.result,) if writes_only else (step.result, *step.inputs)
                if any(value.array is not None and value.array.overlaps(array) for value in values):
                    return True
            elif (
                isinstance(op, LoadOp | StoreOp) and root_of(op.holder) is array.tile and (op.writes or not writes_only)
            ):
                return True
        return False

    def _make_available(self, value: SSAValue | None, anchor: Operation) -> bool:
        """Moves the arithmetic that gives `value` above `anchor`, if it is below."""

        def is_ready(used: SSAValue) -> bool:
            op = used.owner
            return not isinstance(op, Operation) or op.parent is not anchor.parent or self.time[op] <= self.time[anchor]

        below = defining_ops(filter(None, [value]), is_ready)
        if not all(map(is_arithmetic, below)):
            return False
        for op in below:
            Rewriter.insert_op(block_of(op).detach_op(op), InsertPoint.before(anchor))
            self.time[op] = self.time[anchor]
        return True

    def run(self) -> list[Step]:
        copies = [step for step in self.steps if step.op_type is vector.CopyLanesOp]
        for copy in copies:
            if copy.inputs[0].fixed:
                self._leave_in_tile(copy)
        for copy in copies:
            if copy.result.fixed and copy.result.array is not None:
                self._compute_chain_into(copy.result.array, copy)
        self._share_scratch()
        idle = {copy for copy in copies if copy.result.array is copy.inputs[0].array}
        return [step for step in self.steps if step not in idle]

    def _leave_in_tile(self, load: Step) -> None:
        value, array = load.result, load.inputs[0].array
        assert array is not None
        overwritten = self._is_touched(array, self.time[load.anchor], self.death[value], writes_only=True)
        if not overwritten and self.unit.layout.suits(value, array):
            value.array = array

    def _compute_chain_into(self, array: Array, step: Step) -> None:
        """Follows the stored value back through those that it replaces one by one."""
        sources = step.inputs[:1]
        while value := next((source for source in sources if self._compute_into(array, source, step)), None):
            step = self.maker[value]
            if any(source.array is not None and source.array.overlaps(array) for source in step.inputs):
                return
            sources = tuple(source for source in step.inputs if self.death.get(source) == self.time[step.anchor])

    def _compute_into(self, array: Array, value: Lanes, user: Step) -> bool:
        """Puts `value` where `user` will leave its result."""
        if value.array is not None or not _may_replace(user, value) or not self.unit.layout.suits(value, array):
            return False
        maker = self.maker[value]
        if maker.op_type is vector.RampOp or maker.anchor.parent is not user.anchor.parent:
            return False
        born, used = self.time[maker.anchor], self.time[user.anchor]
        sharers = [source for source in maker.inputs if source.array is not None and source.array.overlaps(array)]
        if not all(
            source.array and source.array.coincides(array) and _may_replace(maker, source) for source in sharers
        ):
            return False
        if self._is_touched(array, born, used - 1, writes_only=False):
            return False
        if self._is_touched(array, used, self.death[value], writes_only=True):
            return False
        if not self._make_available(array.offset, maker.anchor):
            return False
        value.array = array
        return True

    def _share_scratch(self) -> None:
        layout = self.unit.layout
        free: defaultdict[int, list[SSAValue]] = defaultdict(list)
        held: dict[Lanes, SSAValue] = {}
        for step in self.steps:
            now, result = self.time[step.anchor], step.result
            for value in [value for value in held if self.death[value] < now]:
                free[layout.bytes(value)].append(held.pop(value))
            if result.array is not None:
                continue
            dying = (source for source in step.inputs if source in held and self.death[source] == now)
            if replaced := next((source for source in dying if _may_replace(step, source)), None):
                held[result] = held.pop(replaced)
            else:
                spare = free[layout.bytes(result)]
                held[result] = spare.pop() if spare else self.unit.new_tile(result)
            result.array = layout.array(result, held[result])
