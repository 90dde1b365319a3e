"""The race checker that both simulators share: happens-before with vector clocks, over shadow memory.

An *agent* is anything that touches memory: a thread, an Ascend pipe, a queue of copies. Time is one counter that every
access advances. A *clock* is a NumPy vector: `clock[a] == t` says that whatever agent `a` began up to time `t` is
known to be complete. Clocks are never changed in place, and two are joined with `join`. The simulator keeps the
clocks and runs each operation at once, in any legal order; the checker says whether another order could differ.

    checker = Checker(["MTE2", "V"], source=text, labels=labels, kernel="add")
    ub = checker.on_chip("ub", 192 * 1024)
    mte2 = v = checker.clock()
    ub.write(span(0, 512), Actor(0, mte2), Site(12, "DataCopy"))
    flag = checker.signal(mte2, 0)                   # SetFlag: all that MTE2 began, and all that it knew
    v = join(v, flag)                                # WaitFlag; without it the next line raises
    ub.read(span(0, 512), Actor(1, v), Site(15, "Add"))
    v = checker.signal(v, 1)                         # PipeBarrier: V learns of its own earlier work

An agent does not know that its own operations are complete until it is told, so two operations of one queue race
unless a signal lies between them. `Actor(..., in_order=True)` is for agents that finish each access before the next
(threads, a scalar unit). To signal only older work, keep `checker.now` and pass it later as `upto`. Work that a
scalar unit hands to a queue should carry the join of both clocks.

Memories are `checker.on_chip(...)`, which also reports reads of unwritten bytes, and `checker.arrays(...)` for global
memory, where overlapping views share one shadow and the bytes between rows are out of range. An access is `read`,
`write` or `atomic` (atomics may meet each other) of a `span`, `strided` or `scattered` region, in bytes. Shadow cells
shrink to the finest alignment seen, so results are byte-exact. The checker holds no data.

Every report is a `SimulationError`. `checker.fail(...)` and `memory.describe(...)` word the simulator's own reports
in the same way.
"""

from tilemlir.sim.checker.clocks import COPY_SHIFT, WITHIN_COPY, Actor, Clock, Site, join
from tilemlir.sim.checker.memory import Checker, Memory
from tilemlir.sim.checker.regions import Extent, Region, scattered, span, strided

__all__ = [
    "COPY_SHIFT",
    "WITHIN_COPY",
    "Actor",
    "Checker",
    "Clock",
    "Extent",
    "Memory",
    "Region",
    "Site",
    "join",
    "scattered",
    "span",
    "strided",
]
