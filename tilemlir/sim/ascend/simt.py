"""SIMT vector functions. To the rest of the core, each is one instruction of pipe V.

When that pipe reaches one, the C++ side runs its threads one after another and sends a log of their accesses. The log
is checked for races between threads, so the order that they ran in does not matter, and then applied to memory.

A function may use helpers, `asc_syncthreads`, 32-bit atomics, C's float maths and conversions of 16-bit floats. It may
not use warp calls, arithmetic on `half` or `__ubuf__` arrays. It may load junk, drop it or store it to UB, but junk may
not reach global memory or decide which accesses are made: see trials.py.
"""

from collections.abc import Callable

import numpy as np

from tilemlir.sim.ascend import trials
from tilemlir.sim.ascend.arch import BLOCK
from tilemlir.sim.ascend.calls import Array, Call, Fault, Tensor
from tilemlir.sim.ascend.cells import JUNK_BITS, UNWRITTEN, gather, has_junk, scatter
from tilemlir.sim.ascend.core import Blocked, Core
from tilemlir.sim.ascend.global_memory import Buffer
from tilemlir.sim.ascend.process import Process
from tilemlir.sim.ascend.step import check_dirty_lines
from tilemlir.sim.checker import Actor, Clock, Memory, Region, Site, scattered

_RECORD = np.dtype(
    [
        *[(name, "i8") for name in ("address", "origin", "bits")],
        *[(name, "i4") for name in ("line", "phase", "thread")],
        *[(name, "u1") for name in ("size", "kind", "global", "unused")],
    ]
)
_LOAD, _VOLATILE_LOAD, _STORE, _ATOMIC = range(4)
_KINDS = ("a load", "a load", "a store", "an atomic update")
_STOP, _AGAIN, _PROBE = range(3)
_TENSOR_MARK = 1 << 60
_PROBLEMS = {
    "outside": "SIMT code runs only through asc_vf_call",
    "endless": "the SIMT function does not end: it has made {0} accesses",
    "mixed": "the model has no blockIdx or gridDim in a __mix__(1, 2) kernel: pass GetBlockIdx() as an argument",
    "bound": "the SIMT function is called with {0} threads, but its __launch_bounds__ is {1}",
    "barrier": "deadlock: thread {0} waits at an asc_syncthreads that thread {1} does not reach",
}


def simt_problem(call: Call) -> Fault:
    return Fault(_PROBLEMS[call.text("problem")].format(call["first"], call["second"]))


def _run_starts(*keys: Array) -> Array:
    """Where any of the keys differs from the one before."""
    changes = np.zeros(keys[0].size, np.bool_)
    changes[:1] = True
    for key in keys:
        changes[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changes)


def _first_other_access(log: Array, other: Array) -> int | None:
    """Where two logs first differ in more than the values moved."""
    common = min(log.size, other.size)
    fields = ("address", "origin", "phase", "thread", "size", "kind", "global")
    differs = np.any([log[field][:common] != other[field][:common] for field in fields], axis=0)
    if differs.any():
        return int(differs.argmax())
    return None if log.size == other.size else common


class Cells:
    """The log cut into pieces of its smallest access, sorted by address and then by time."""

    def __init__(self, log: Array) -> None:
        self._log, self.size = log, int(log["size"].min())
        counts = log["size"] // self.size
        records = np.repeat(np.arange(log.size), counts)
        offsets = (np.arange(records.size) - (np.cumsum(counts, dtype=np.int64) - counts)[records]) * self.size
        addresses = log["address"][records] + offsets
        order = np.argsort(addresses, kind="stable")
        self.records, self.addresses, self._offsets = records[order], addresses[order], offsets[order]
        self._kinds = log["kind"][self.records]

    def race(self) -> tuple[int, int, int] | None:
        """An address, and two records that reach it from different threads with no barrier between."""
        threads, kinds = self._log["thread"][self.records], np.maximum(self._kinds, _VOLATILE_LOAD)
        starts = _run_starts(self.addresses, self._log["phase"][self.records])
        shared = np.minimum.reduceat(threads, starts) != np.maximum.reduceat(threads, starts)
        least, most = np.minimum.reduceat(kinds, starts), np.maximum.reduceat(kinds, starts)
        racing = np.flatnonzero(shared & ((least != most) | (most == _STORE)))
        if not racing.size:
            return None
        run = np.arange(starts[racing[0]], np.append(starts, threads.size)[racing[0] + 1])
        for first in run[kinds[run] >= _STORE]:
            others = run[(threads[run] != threads[first]) & ((kinds[run] != _ATOMIC) | (kinds[first] == _STORE))]
            if others.size:
                return int(self.addresses[first]), int(self.records[first]), int(self.records[others[0]])
        raise AssertionError("a racing run has a racing pair")

    def inputs(self) -> Array:
        """The pieces that see what memory held before the call."""
        starts = _run_starts(self.addresses)
        pieces: Array = starts[self._kinds[starts] != _STORE]
        return pieces

    def outputs(self) -> Array:
        """The last write to each address."""
        writes = np.flatnonzero(self._kinds >= _STORE)[::-1]
        pieces: Array = writes[_run_starts(self.addresses[writes])]
        return pieces

    def data(self, pieces: Array, elements: Array | None = None) -> Array:
        """The bytes of each piece, out of the element that its access moved or the one given for it."""
        whole = self._log["bits"][self.records[pieces]] if elements is None else elements.view(np.int64)
        bits = whole >> 8 * self._offsets[pieces]
        data: Array = bits.view(np.uint8).reshape(-1, 8)[:, : self.size]
        return data


class SimtUnit:
    def __init__(self, core: Core, process: Process, peek: Callable[[int, int], bytes], declared_ub: int) -> None:
        self._core, self._process, self._peek, self._declared_ub = core, process, peek, declared_ub
        self._first: Call | None = None
        self._loaded: dict[int, Clock] = {}
        """For each line in the cache of global memory, what the pipe knew when it loaded it."""

    def issue(self, call: Call) -> None:
        core, arch = self._core, self._core.arch
        pipe, threads = core.pipe("V"), call["x"] * call["y"] * call["z"]
        if not 1 <= threads <= arch.most_threads:
            raise Fault(f"a SIMT function has 1 to {arch.most_threads} threads, not {threads}")
        if self._declared_ub > (most := arch.most_dynamic_ub - arch.least_simt_cache):
            raise Fault(f"the launch declares {self._declared_ub} bytes of UB, but SIMT functions leave only {most}")
        self._first = self._first or call

        def run() -> None:
            if not self._process.is_free:
                raise Blocked("the scalar unit to stop")
            self._process.run_deferred(call["closure"])
            if (log := self._await_log(self._peek)[0]).size:
                self._apply(log, call)
            self._process.answer(_STOP)

        core.issue_work(pipe, call, run)

    def finish(self) -> None:
        end = self._core.shared.ub_ends[self._core.place.group]
        if self._first and end > self._declared_ub:
            self._core.fail(
                f"the kernel uses {end} bytes of UB, but the second value in <<<...>>> declares {self._declared_ub}: "
                "the rest of UB is the cache of SIMT functions",
                self._first,
            )

    def _await_log(self, peek: Callable[[int, int], bytes]) -> tuple[Array, Array]:
        """With the numbers that the probe was compared with."""
        process = self._process
        while (message := process.next_call()).form == "fetch":
            process.send(peek(message["address"], message["size"]))
        if message.form == "simt_log":
            log = np.frombuffer(process.receive(message["size"]), _RECORD)
            return log, np.frombuffer(process.receive(message["compared"]), np.uint64)
        where = self._core.checker.where(Site(message.site.line, "SIMT code"))
        if message.form == "simt_problem":
            raise Fault(f"{simt_problem(message)}\n  {where}")
        raise Fault(f"a SIMT function cannot use {message.name or 'a tensor'}\n  {where}")

    def _apply(self, log: Array, call: Call) -> None:
        """Accesses of one kind through one pointer on one line are checked together."""
        keys = [log[field] for field in ("origin", "line", "kind", "size", "global")]
        order = np.lexsort(keys)
        groups = np.split(order, _run_starts(*(key[order] for key in keys))[1:])
        group_of, homes = np.empty(log.size, np.int32), []
        for number, records in enumerate(groups):
            group_of[records] = number
            site = self._site(log[records[0]], call)
            try:
                homes.append(self._check(log[records[0]], log["address"][records], site))
            except Fault as fault:
                raise Fault(f"{fault}\n  {self._core.checker.where(site)}") from None
        cells = Cells(log)
        if race := cells.race():
            address, *pair = race
            place = self._describe(homes[group_of[pair[0]]], address)
            threads = "".join(f"\n  {self._by(log[record], call)}" for record in pair)
            raise Fault(f"race between threads on {place}: no asc_syncthreads orders these accesses{threads}")
        inputs, outputs = cells.inputs(), cells.outputs()
        held = np.zeros((inputs.size, cells.size), np.uint32)
        for number, home in enumerate(homes):
            if (own := np.flatnonzero(group_of[cells.records[inputs]] == number)).size:
                loaded = self._load(home, scattered(cells.addresses[inputs[own]], cells.size))
                if (unwritten := loaded == UNWRITTEN).any():
                    piece = inputs[own[unwritten.any(axis=1).argmax()]]
                    place, site = (
                        self._describe(home, cells.addresses[piece]),
                        self._site(log[cells.records[piece]], call),
                    )
                    story = f"a read of unwritten memory in {place} by {self._core.checker.where(site)}"
                    loaded[unwritten] = self._core.shared.origins.cell(story)
                held[own] = loaded
        junk = np.zeros(log.size, np.uint32)
        if held.size and has_junk(held):
            bad = held.max(axis=1) > 0xFF
            junk = self._follow_junk(log, cells, inputs[bad], held[bad], call)
        if (escapes := np.flatnonzero(junk * log["global"])).size:
            record = escapes[0]
            place = self._describe(homes[group_of[record]], log["address"][record])
            raise self._junk_fault(f"reaches {place}", junk[record], self._by(log[record], call))
        for number, home in enumerate(homes):
            if (pieces := outputs[group_of[cells.records[outputs]] == number]).size:
                data = cells.data(pieces) | junk[cells.records[pieces], None]
                self._store(home, scattered(cells.addresses[pieces], cells.size), data)

    def _follow_junk(self, log: Array, cells: Cells, pieces: Array, held: Array, call: Call) -> Array:
        """A junk word for each record: 0 unless it writes what depends on the junk `held` in `pieces`.

        A word tells of the junk that was loaded last before the record, which is likely but not sure to be the cause.
        """
        records = cells.records[pieces]
        words = np.zeros(log.size, np.uint32)
        words[records] = held.max(axis=1) & 0xFFFF0000 | JUNK_BITS
        words = words[np.maximum.accumulate(np.where(words, np.arange(log.size), records.min()))]
        addresses = (cells.addresses[pieces, None] + np.arange(cells.size)).ravel()
        masks, changed = (held >> 8).astype(np.uint8).ravel(), np.zeros(log.size, np.bool_)
        loads, load_of = np.unique(records, return_inverse=True)

        def attempt(elements: Array | int, request: int = _AGAIN) -> Array:
            data = cells.data(pieces, np.full(loads.size, elements, np.uint64)[load_of]).ravel()
            self._process.answer(request)
            try:
                other, compared = self._await_log(
                    lambda start, size: trials.replace_junk(self._peek(start, size), start, addresses, masks, data)
                )
            except Fault as fault:
                raise self._junk_fault(
                    "decides how a SIMT function ends", words[-1], f"for some values, {fault}"
                ) from None
            if (record := _first_other_access(log, other)) is not None:
                by = self._by((log if record < log.size else other)[record], call)
                raise self._junk_fault(
                    "decides an address, or whether an access is made", words[max(record - 1, 0)], by
                )
            changed[log["bits"] != other["bits"]] = True
            return compared

        for elements in trials.usual_values(log["size"][loads]):
            attempt(elements)
        for value in trials.values_near(attempt(trials.PROBE, _PROBE)):
            attempt(value)
        return np.where(changed & (log["kind"] >= _STORE), words, 0)

    def _junk_fault(self, effect: str, word: int, detail: str) -> Fault:
        return Fault(f"junk {effect}\n  {detail}\n  it comes from {self._core.shared.origins.story(int(word))}")

    @staticmethod
    def _site(record: Array, call: Call) -> Site:
        return Site(int(record["line"]) or call.site.line, f"{_KINDS[record['kind']]} in a SIMT function")

    def _by(self, record: Array, call: Call) -> str:
        return f"thread {record['thread']}, {self._core.checker.where(self._site(record, call))}"

    def _shadow(self, home: Buffer | None) -> Memory:
        return self._core.shared.shadows[home] if home else self._core.memory("ub")[1]

    def _describe(self, home: Buffer | None, address: int) -> str:
        return self._shadow(home).describe(int(address) - (home.address if home else 0))

    def _load(self, home: Buffer | None, region: Region) -> Array:
        return home.load(home.local(region)) if home else gather(self._core.memory("ub")[0], region)

    def _store(self, home: Buffer | None, region: Region, data: Array) -> None:
        if home:
            home.store(home.local(region), data.astype(np.uint8))
        else:
            scatter(self._core.memory("ub")[0], region, data)

    def _check(self, example: Array, addresses: Array, site: Site) -> Buffer | None:
        """Check the accesses against their bounds and all other pipes. The result is their array; None for UB."""
        core, pipe, home = self._core, self._core.pipe("V"), None
        origin, kind, region = int(example["origin"]), int(example["kind"]), scattered(addresses, int(example["size"]))
        if example["global"]:
            home = core.shared.memory.find(origin, region, kind >= _STORE)
            check_dirty_lines(core.shared, region, kind >= _STORE)
        else:
            start, end = 0, core.arch.memories["ub"].capacity
            if origin & _TENSOR_MARK:
                start, end = (origin >> 32 & 0x1FFF) * BLOCK, (origin >> 45 & 0x1FFF) * BLOCK
            core.check_bounds(Tensor("the pointer", "uint8", "ub", start, end - start, start), region.low, region.high)
        if region.alignment < region.width:
            raise Fault(f"misaligned access of {region.width} bytes")
        shadow, actor = self._shadow(home), Actor(pipe.agent, pipe.clock, in_order=True)
        if home and kind == _LOAD:
            for loaded, some in self._by_load_time(addresses, pipe.clock):
                # The cache is taken to show this core's own SIMT stores.
                actor.visible, actor.fence = core.checker.signal(loaded, pipe.agent), "volatile"
                shadow.read(home.local(scattered(some, region.width)), actor, site)
        else:
            access = shadow.atomic if kind == _ATOMIC else shadow.write if kind == _STORE else shadow.read
            access(home.local(region) if home else region, actor, site)
        return home

    def _by_load_time(self, addresses: Array, now: Clock) -> list[tuple[Clock, Array]]:
        lines, line_of = np.unique(addresses // self._core.arch.simt_cache_line, return_inverse=True)
        clocks = [self._loaded.setdefault(line, now) for line in lines.tolist()]
        identities = np.array([id(clock) for clock in clocks])[line_of]
        return [(clock, addresses[identities == key]) for key, clock in {id(one): one for one in clocks}.items()]
