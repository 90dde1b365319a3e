"""A pytest plugin (`-p tests.support.on_card`) that makes the simulator's tests judge a real card.

A call that passes in the emulator runs again on the GPU, from the same inputs, and the test gets the GPU's results.
So a kernel that hangs or faults on purpose never reaches the card.
"""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilemlir
from tests.support import sass
from tilemlir.api.kernel import Kernel
from tilemlir.runtime.arrays import HOST, as_numpy, complete
from tilemlir.runtime.cuda_driver import find_card
from tilemlir.runtime.staging import on_device

CHIPS = re.compile(r"sm_\d+a?|dav-\d+")
NOT_TWICE = re.compile(r"tl::pointer<|printf")
"""A pointer holds an address of the host, and lines would be printed again."""
RAN_ON_CARD = "ran on the card"
emulate = Kernel.simulate


def runs(target):
    return target.startswith("sm_") and find_card(0).runs(target)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not (chips := CHIPS.findall(item.name)) or any(map(runs, chips))]


@pytest.fixture(autouse=True)
def card_follows_the_emulator(monkeypatch, record_property):
    def simulate(kernel, *args, cores=None):
        arrays = [each for each in map(as_numpy, args) if isinstance(each, np.ndarray) and each.flags.writeable]
        inputs = [array.copy() for array in arrays]
        results = emulate(kernel, *args, cores=cores)
        if not runs(kernel.target) or NOT_TWICE.search(kernel.source):
            return results
        for array, given in zip(arrays, inputs, strict=True):
            array[...] = given
        arguments, results = complete(kernel._interface, kernel._written.signature, args, HOST)
        record_property(RAN_ON_CARD, kernel.target)
        tilemlir.limit_sms(cores)
        try:
            with on_device(arguments) as tensors:
                kernel._assembling(kernel.target, lambda: kernel._executable.device_call(tensors))
        except RuntimeError as error:
            if re.search("ILLEGAL|MISALIGNED|LAUNCH_FAILED", str(error)) and "PYTEST_XDIST_WORKER" in os.environ:
                os._exit(1)  # the context is lost, so xdist must name this test and start a new process
            raise
        finally:
            tilemlir.limit_sms(None)
        return results

    monkeypatch.setattr(Kernel, "simulate", simulate)
    monkeypatch.setattr(sass, "_tool", lambda name: Path(shutil.which(name)))  # the toolkit's, in place of a wheel's


def pytest_terminal_summary(terminalreporter):
    calls = [
        sum(name == RAN_ON_CARD for name, _ in report.user_properties)
        for outcome in ("passed", "failed")
        for report in terminalreporter.getreports(outcome)
    ]
    terminalreporter.write_line(f"{sum(map(bool, calls))} tests made {sum(calls)} calls on {find_card(0)}")
