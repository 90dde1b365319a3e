import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilemlir.sim.checker import Actor, Checker, Extent, Site, join, scattered, span, strided
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.labels import Labels, TileLabel

COPY, ADD = Site(1, "DataCopy"), Site(2, "Add")


@pytest.fixture
def checker():
    labels = Labels([TileLabel("k", "x", "ub", 0, 512), TileLabel("other", "y", "ub", 0, 512)], {2: "add.mlir:7"})
    return Checker(["MTE2", "V", "MTE3"], source="DataCopy(x, a);\n  Add(z, x, x);", labels=labels, kernel="k")


def test_a_report_names_both_accesses_the_tile_and_the_lines(checker):
    ub = checker.on_chip("ub", 1024)
    ub.write(span(0, 512), Actor(0, checker.clock()), COPY)
    with pytest.raises(SimulationError) as error:
        ub.read(span(64, 32), Actor(1, checker.clock()), ADD)
    assert str(error.value).splitlines() == [
        "k: RAW race on tile x (ub, byte 64): nothing orders these accesses",
        "  write by MTE2, DataCopy at line 1: DataCopy(x, a);",
        "  read by V, Add at line 2 (from add.mlir:7): Add(z, x, x);",
    ]


def test_a_queue_does_not_order_its_own_operations(checker):
    ub, clock = checker.on_chip("ub", 1024), checker.clock()
    ub.write(span(0, 32), Actor(0, clock), COPY)
    ub.write(span(0, 32), Actor(0, clock, in_order=True), COPY)
    clock = checker.signal(clock, 0)
    ub.write(span(0, 32), Actor(0, clock), COPY)
    with pytest.raises(SimulationError, match="WAW"):
        ub.write(span(0, 32), Actor(0, clock), COPY)


def test_a_signal_can_cover_older_work_only(checker):
    ub, clock = checker.on_chip("ub", 1024), checker.clock()
    ub.write(span(0, 32), Actor(0, clock), COPY)
    group = checker.now
    ub.write(span(32, 32), Actor(0, clock), COPY)
    reader = Actor(1, checker.signal(clock, 0, group))
    ub.read(span(0, 32), reader, ADD)
    with pytest.raises(SimulationError, match="RAW"):
        ub.read(span(32, 32), reader, ADD)


def test_unwritten_and_out_of_range(checker):
    ub, actor = checker.on_chip("ub", 1024), Actor(0, checker.clock(), in_order=True)
    ub.write(strided(0, 32, (4, 64)), actor, COPY)
    with pytest.raises(SimulationError, match=r"unwritten memory in tile x \(ub, byte 32\)"):
        ub.read(span(0, 64), actor, ADD)
    with pytest.raises(SimulationError, match=r"out-of-range write.*has 1024 bytes"):
        ub.write(span(1000, 32), actor, COPY)
    ub.forget(span(0, 2))
    with pytest.raises(SimulationError, match="unwritten"):
        ub.read(span(0, 32), actor, ADD)


def test_views_of_one_buffer_share_a_shadow_and_own_only_their_rows(checker):
    whole = np.zeros((4, 16), np.float16)
    left, middle = checker.arrays([whole[:, :8], whole[:, 4:12]], ["left", "middle"])
    with pytest.raises(SimulationError, match="rows of 16 that start 32 apart"):
        left.read(span(16, 2), Actor(0, checker.clock()), COPY)
    left.write(span(8, 2), Actor(0, checker.clock()), COPY)
    middle.write(span(2, 2), Actor(1, checker.clock()), COPY)
    with pytest.raises(SimulationError, match=r"WAW race on middle \(global, byte 0\)"):
        middle.write(span(0, 2), Actor(1, checker.clock()), COPY)


def test_extent_of_a_reversed_array():
    assert Extent.of(np.zeros((4, 8), np.int8)[::-1, :3]) == Extent(27, 3, ((4, 8),), 24)


def test_isolated_blocks_race_whatever_their_clocks_say(checker):
    (out,) = checker.arrays([np.zeros(8, np.float32)], ["out"])
    checker.isolate("block 0")
    out.read(span(0, 4), Actor(0, checker.clock(), in_order=True), COPY)
    checker.isolate("block 1")
    with pytest.raises(SimulationError, match=r"(?s)WAR.*block 0.*block 1"):
        out.write(span(0, 4), Actor(0, checker.signal(checker.clock(), 0), in_order=True), COPY)


def test_agents_of_one_write_may_only_store_the_same_bytes(checker):
    ub, actor = checker.on_chip("ub", 64), Actor(np.arange(2), checker.clock(), in_order=True)
    ub.write(scattered(np.array([0, 0]), 4), actor, COPY, np.array([7, 7], np.int32))
    with pytest.raises(SimulationError, match="WAW"):
        ub.write(scattered(np.array([8, 8]), 4), actor, COPY, np.array([7, 8], np.int32))


def test_an_ordered_write_can_still_lack_its_fence(checker):
    ub, nothing = checker.on_chip("ub", 64), checker.clock()
    ub.write(span(0, 32), Actor(0, nothing), COPY)
    with pytest.raises(SimulationError, match="missing proxy fence on tile x"):
        ub.read(span(0, 32), Actor(1, checker.signal(nothing, 0), visible=nothing, fence="proxy fence"), ADD)


def test_an_old_read_survives_the_sweeping_of_records(checker):
    ub, own = checker.on_chip("ub", 64), Actor(0, checker.clock(), in_order=True)
    ub.write(span(0, 64), own, COPY)
    ub.read(span(0, 32), Actor(1, checker.signal(checker.clock(), 0)), ADD)
    for _ in range(4200):
        ub.read(span(32, 32), own, ADD)
        ub.write(span(32, 32), own, COPY)
    with pytest.raises(SimulationError, match="WAR"):
        ub.write(span(0, 32), own, COPY)


agents = st.integers(0, 2)
accesses = st.tuples(st.sampled_from(["read", "write", "atomic"]), agents, st.integers(0, 12), st.integers(1, 4))
signals = st.tuples(st.just("signal"), agents, agents, st.just(0))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(accesses | signals, max_size=30))
def test_agrees_with_comparing_every_pair_of_accesses(steps):
    checker = Checker(["a", "b", "c"])
    (memory,) = checker.arrays([np.zeros(4, np.float32)], ["m"])
    clocks, known, history = [checker.clock()] * 3, [set(), set(), set()], []
    for kind, agent, start, size in steps:
        if kind == "signal":
            clocks[start] = join(clocks[start], checker.signal(clocks[agent], agent))
            known[start] |= known[agent] | {i for i, earlier in enumerate(history) if earlier[1] == agent}
            continue
        touched = set(range(start, start + size))
        races = any(
            i not in known[agent] and touched & theirs and (kind != other or kind == "write")
            for i, (other, _, theirs) in enumerate(history)
        )
        if races:
            with pytest.raises(SimulationError, match="race"):
                getattr(memory, kind)(span(start, size), Actor(agent, clocks[agent]), COPY)
            return
        getattr(memory, kind)(span(start, size), Actor(agent, clocks[agent]), COPY)
        history.append((kind, agent, touched))
