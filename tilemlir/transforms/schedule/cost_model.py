"""Estimates how long a loop would take under a schedule, by playing its trips against the clock.

It is the report's model in small: each role issues its statements in order to the queues of its engines, a wait for
another role may hold up all issue, and the copies share the core's part of L2. Signals are taken to be free to have.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.costs.timing import Timing, Timings
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.ranges import Ranges
from tilemlir.analysis.structure import CONTROL_FLOW, blocks_of, engine_of
from tilemlir.dialects.tile import AllocOp, GemmOp, buf_type
from tilemlir.targets.description import GLOBAL, Finish, Target
from tilemlir.targets.figures import figures_of
from tilemlir.transforms.schedule.stages import Body

# What a loop of unknown length is taken to run, and the most that are played.
_TRIPS = 16
_LONGEST_KNOWN_LOOP = 1024
# A statement's barrier or flag takes a place in the queue too.
_PLACES_OF_A_STATEMENT = 2


@dataclass(eq=False)
class _Task:
    engine: str
    role: str
    timing: Timing
    needs: list[_Task] = field(default_factory=list)
    issued: float | None = None
    start: float | None = None
    done: float = 0.0


def _statements(op: Operation, runs: float, ranges: Ranges) -> Iterator[tuple[Operation, float]]:
    if isinstance(op, CONTROL_FLOW):
        trips = ranges.most_trips(op) if isinstance(op, Loop) else 0.5
        for inner in (inner for block in blocks_of(op) for inner in block.ops):
            yield from _statements(inner, runs * (trips if trips <= _LONGEST_KNOWN_LOOP else _TRIPS), ranges)
    elif engine_of(op):
        yield op, runs


def _on_each_engine(ops: Iterable[Operation], ranges: Ranges, timings: Timings) -> dict[str, Timing]:
    """The engines of an inner loop are taken to overlap fully."""
    found: dict[str, Timing] = {}
    for statement, runs in (each for op in ops for each in _statements(op, 1, ranges)):
        before, own = found.get(engine_of(statement), Timing(0)), timings.of(statement)
        cycles, shared = before.cycles + own.cycles * runs, before.shared_cycles + own.shared_cycles * runs
        found[engine_of(statement)] = Timing(cycles, own.latency, shared)
    return found


def _turns(op: Operation, ranges: Ranges, timings: Timings) -> dict[SSAValue, dict[str, float]]:
    """For each tile that passes between engines within `op`, the cycles until each has handed it on."""
    held: dict[SSAValue, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for statement, runs in _statements(op, 1, ranges):
        for tile in {use.root for use in accesses(statement)}:
            if isinstance(tile.owner, AllocOp) and op.is_ancestor(tile.owner):
                own = timings.of(statement)
                held[tile][engine_of(statement)] += (own.cycles + own.latency + timings.signal_cycles) * runs
    return {tile: engines for tile, engines in held.items() if len(engines) > 1}


def buffers_to_hide(loader: str, loop: Loop, ranges: Ranges, target: Target, timings: Timings) -> int:
    """The trips that pass while the engine `loader` brings one trip's tiles and the elementwise work uses them."""
    work = _on_each_engine(body_of(loop).ops, ranges, timings)
    period = max(sum(each.shared_cycles for each in work.values()), *(each.cycles for each in work.values()), 1)
    load, use = work[loader], work.get(target.elementwise_engine, Timing(0))
    return math.ceil((max(load.cycles, load.shared_cycles) + load.latency + use.cycles) / period)


def gemm_cycles(gemms: Iterable[GemmOp], target: Target) -> float:
    """At the rate that the matrix unit sustains, which is in proportion to the operands' bytes."""
    figures = figures_of(target.name)
    rate = figures["matrix_flops_per_cycle"] * figures["matrix_efficiency"]
    return sum(math.prod(op.mnk) * buf_type(op.a).element_bytes / rate for op in gemms)


def buffers_to_feed(loader: str, loop: Loop, target: Target) -> int:
    """For a producer that feeds gemms: the trips that pass during a load from DRAM, and two that are in use.

    The ring may take a third of its memory, so a second block still fits the core unless other tiles are large.
    """
    ops, figures = list(body_of(loop).ops), figures_of(target.name)
    tiles = {use.root for op in ops if engine_of(op) == loader for use in accesses(op) if use.writes}
    gemms, size = [op for op in ops if isinstance(op, GemmOp)], sum(buf_type(tile).size_in_bytes for tile in tiles)
    if not gemms or not size or target.engines[loader].finish is not Finish.TOKEN:
        return 1
    period = max(gemm_cycles(gemms, target), size / figures["port_bytes_per_cycle"])
    wanted = math.ceil((figures["dram_latency_cycles"] + figures["tma_latency_cycles"]) / period) + 2
    return min(wanted, (target.memories[target.operand_scope].capacity or 0) // 3 // size)


class ScheduleCost:
    def __init__(self, loop: scf.ForOp, ops: Sequence[Operation], ranges: Ranges, target: Target, timings: Timings):
        self._target, self._timings = target, timings
        pairs = product(target.engines, repeat=2)
        self._stalling = {pair for pair in pairs if (link := target.link(*pair)) and link.stalls_role}
        self._trips = int(min(ranges.most_trips(loop), _TRIPS))
        self._work = {op: _on_each_engine([op], ranges, timings) for op in ops}
        self._turns = {op: _turns(op, ranges, timings) for op in ops}
        self._uses = {
            op: {(use.root, use.writes): None for use in accesses(op) if memory_of(use.view) != GLOBAL} for op in ops
        }

    def _work_of(self, op: Operation, buffers: Mapping[SSAValue, int]) -> dict[str, Timing]:
        """Within an inner loop, the engines that share a tile of one buffer take turns."""
        work = dict(self._work[op])
        for tile, held in self._turns[op].items():
            for engine in held if buffers.get(tile, 1) == 1 else ():
                work[engine] = replace(work[engine], cycles=max(work[engine].cycles, sum(held.values())))
        return work

    def _tasks(self, body: Body, buffers: Mapping[SSAValue, int]) -> Iterator[_Task]:
        work = {op: self._work_of(op, buffers) for op, _ in body}
        writers: dict[tuple[SSAValue, int], list[_Task]] = defaultdict(list)
        readers: dict[tuple[SSAValue, int], dict[str, _Task]] = defaultdict(dict)
        for turn in range(self._trips + max(stage for _, stage in body)):
            for op, stage in body:
                if not 0 <= (trip := turn - stage) < self._trips:
                    continue
                slots = [((tile, trip % buffers.get(tile, 1)), writes) for tile, writes in self._uses[op]]
                needs = [task for slot, _ in slots for task in writers[slot]]
                needs += [task for slot, writes in slots if writes for task in readers[slot].values()]
                tasks = [_Task(name, self._target.engines[name].role, time, needs) for name, time in work[op].items()]
                for slot, writes in slots:
                    if writes:
                        writers[slot], readers[slot] = tasks, {}
                    else:
                        readers[slot].update((task.engine, task) for task in tasks)
                yield from tasks

    def cycles(self, body: Body, buffers: Mapping[SSAValue, int]) -> float:
        programs: dict[str, deque[_Task]] = defaultdict(deque)
        for task in self._tasks(body, buffers):
            programs[task.role].append(task)
        queues: dict[str, list[_Task]] = defaultdict(list)
        started: dict[str, int] = defaultdict(int)
        free: dict[str, float] = defaultdict(float)
        """When each role can issue again, and each engine and L2 can take more."""
        end = 0.0
        while True:
            for role, program in programs.items():
                while program and (time := self._issue_time(program[0], queues[program[0].engine])) is not None:
                    program[0].issued = free[role] = max(free[role], time)
                    queues[program[0].engine].append(program[0])
                    program.popleft()
            heads = (queue[started[engine]] for engine, queue in queues.items() if started[engine] < len(queue))
            ready = {task: time for task in heads if (time := self._arrival(task, task.needs)) is not None}
            starts = {task: max(time, task.issued or 0.0, free[task.engine]) for task, time in ready.items()}
            if not starts:
                return end
            task = min(starts, key=starts.__getitem__)
            task.start = starts[task]
            started[task.engine] += 1
            free[task.engine] = task.start + task.timing.cycles
            if task.timing.shared_cycles:
                free[GLOBAL] = max(free[GLOBAL], task.start) + task.timing.shared_cycles
                free[task.engine] = max(free[task.engine], free[GLOBAL])
            task.done = free[task.engine] + task.timing.latency
            end = max(end, task.done)

    def _issue_time(self, task: _Task, queue: list[_Task]) -> float | None:
        """None until it is known."""
        depth = self._timings.queue_depth // _PLACES_OF_A_STATEMENT
        room = queue[-depth].start if len(queue) >= depth else 0.0
        arrival = self._arrival(task, [need for need in task.needs if (need.engine, task.engine) in self._stalling])
        return None if room is None or arrival is None else max(room, arrival)

    def _arrival(self, task: _Task, needs: Sequence[_Task]) -> float | None:
        """When `task` has heard that all of these are over."""
        time = 0.0
        for need in needs:
            if need.start is None:
                return None
            crosses = need.role != task.role
            delay = self._timings.crossing_cycles if crosses else self._timings.signal_cycles
            time = max(time, need.done + delay * (need.engine != task.engine))
        return time
