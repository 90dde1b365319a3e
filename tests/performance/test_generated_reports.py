"""The report of a program that nobody wrote for it must still obey the bounds that it states."""

import json

import numpy as np
import pytest

import tilemlir
from tests.fuzz.generator import program_from
from tilemlir.targets import all_targets


@pytest.mark.parametrize("target", [name for name in all_targets() if name != "sm_103a"])
@pytest.mark.parametrize("seed", ["77-2", "77-12"])
def test_bounds_hold_with_arrays_and_with_their_shapes(seed, target):
    program = program_from(seed, target)
    kernel, arrays = tilemlir.compile(str(program), target), program.make_arguments()
    for arguments in (arrays, [a.shape if isinstance(a, np.ndarray) else a for a in arrays]):
        report = kernel.report(*arguments)
        assert report.kernels
        assert json.loads(report.json())["seconds"] == report.seconds
        for launch in report.kernels:
            work = launch.estimate.work
            assert work.roofline_seconds < launch.estimate.core_seconds < launch.estimate.seconds
            assert work.least_bytes <= work.dram_bytes <= work.requested_bytes
            assert all(use.bytes <= use.capacity for use in launch.memories if use.bytes and use.capacity)
