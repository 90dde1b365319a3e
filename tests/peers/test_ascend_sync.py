"""Huawei's `bishengir-opt --hivm-inject-sync` as a peer: its flags against ours, and our checker on its flags.

A trip of ours never syncs more than theirs, but we take more flag ids. We give each slot its own *ready* id, because
the manual leaves two sets without a wait between them undefined. In place, our load also waits for an older store than
theirs, which takes a second id.
"""

import re
from functools import cache

import numpy as np
import pytest

import tilemlir
from tests.peers.hivm_support import ARRAYS, TRIPS, WIDTH, Loop, flag_ids, inject_sync, to_ascend_c
from tilemlir.dialects import make_context
from tilemlir.dialects.tile.sync import ChannelOp
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import emit_source, standard_pipeline
from tilemlir.sim import ascend

LOOPS = {
    "add": Loop(("load X x", "load Y y", "add x y z", "store z Z")),
    "in-place": Loop(("load X x", "mul x x x", "store x X")),
    "invariant": Loop(("load X x", "mul x w z", "store z Z"), before=("load Y w",), after=("add w w u", "store u Z")),
    "chain": Loop(("load X x", "load Y y", "add x y s", "mul s x t", "sub t y z", "store z Z")),
}
each_loop = pytest.mark.parametrize("name", LOOPS)


@cache
def ours(name):
    """Our source, and how many ids it takes."""
    module, ids = load_module(LOOPS[name].as_tile_program()), []

    def count_ids(done, module):
        if done.name == "tile-partition":
            ids.extend(op.slots for op in module.walk() if isinstance(op, ChannelOp))

    run_passes(make_context(), module, standard_pipeline("dav-2201"), after=count_ids)
    return emit_source(module), sum(ids)


@cache
def theirs(name):
    """The same of their sync, given the addresses and buffers that we chose."""
    tiles = re.findall(r"// tile %(\w+): ub bytes (\d+)\.\.(\d+)", ours(name)[0])
    addresses = {tile: range(int(start), int(stop), 4 * WIDTH) for tile, start, stop in tiles}
    assert len(addresses["x"]) == 2
    synchronised = inject_sync(LOOPS[name].as_hivm(addresses))
    return to_ascend_c(synchronised), flag_ids(synchronised)


def simulate(name, source, *extra):
    """Checks the answer, and returns what the model counted."""
    arrays = np.random.default_rng(0).standard_normal((len(ARRAYS), TRIPS + 1, WIDTH), np.float32)
    expected = arrays.copy()
    LOOPS[name].run_in_numpy(expected)
    (launch,) = ascend.call(source, "loop", [*arrays, *extra]).launches
    np.testing.assert_array_equal(arrays, expected)
    return launch


def per_trip(launch, call):
    return sum(count for (name, _), count in launch.counts.items() if name == call and count > 1) / TRIPS


@each_loop
def test_their_placement_is_accepted_and_a_trip_of_ours_syncs_no_more(name):
    their_run = simulate(name, theirs(name)[0])
    our_run = simulate(name, ours(name)[0], None, np.uint64(0), np.uint64(0))
    assert 0 < per_trip(our_run, "SetFlag") <= per_trip(their_run, "SetFlag")
    assert per_trip(our_run, "PipeBarrier") <= per_trip(their_run, "PipeBarrier")


def test_ids_are_as_documented():
    """Mostly we take more of them than they do."""
    ids = {name: (ours(name)[1], theirs(name)[1]) for name in LOOPS}
    assert ids == {"add": (8, 6), "in-place": (6, 3), "invariant": (9, 8), "chain": (8, 8)}


@each_loop
def test_each_kind_of_their_flags_is_missed(name):
    source = theirs(name)[0]
    events = sorted(set(re.findall(r"HardEvent::\w+>", source)))
    assert len(events) >= 3
    for event in events:
        without = "\n".join(line for line in source.splitlines() if event not in line)
        with pytest.raises(tilemlir.SimulationError, match="race"):
            simulate(name, without)
