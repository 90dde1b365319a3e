"""The loops of tests/e2e on the targets that it leaves out, and long and deep programs on both vendors."""

from functools import partial
from itertools import cycle

import numpy as np
import pytest

import tilemlir
from tests.e2e import test_loops as loops
from tests.support.large_programs import CHAINS, arguments, chain, nest
from tests.support.targets import PROGRAM_TARGETS
from tilemlir.ir.parsing import MAX_NESTING

CHECKS = {
    "counted": partial(loops.test_every_role_makes_the_same_trips, ends_early=False),
    "steered": partial(loops.test_every_role_makes_the_same_trips, ends_early=True),
    "types": loops.test_scalars_of_every_type_are_carried_by_blocks_and_by_points,
    "counters": loops.test_a_counter_stops_at_the_end_of_its_type,
    "host": loops.test_a_host_loop_of_launches_that_work_before_their_test,
}


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("target", [target for target in PROGRAM_TARGETS if target not in loops.TARGETS])
def test_loops(target, name):
    CHECKS[name](target)


@pytest.mark.parametrize(("target", "place"), list(zip(cycle(["sm_100a", "dav-2201", "dav-3510"]), CHAINS)))
def test_a_chain_longer_than_the_stack(target, place):
    x, y, *scalars = arguments()
    tilemlir.compile(chain(place, 1200), target).simulate(x, y, *scalars)
    np.testing.assert_array_equal(y, x + 400)


@pytest.mark.parametrize("place", ["host", "block", "tests", "points"])
@pytest.mark.parametrize("target", ["sm_90a", "dav-3510"])
def test_the_deepest_nest(target, place):
    x, y, *scalars = arguments()
    tilemlir.compile(nest(place, MAX_NESTING), target).simulate(x, y, *scalars)
    np.testing.assert_array_equal(y, x + 1)
