"""Spreads the blocks of a long launch over the machine's cores.

A launch starts in this process. Once it proves long, forked workers each take a run of the remaining blocks, on their
own copies of memory. If none fails and none touches what another writes, their writes are merged. Otherwise their work
is dropped and this process goes on, so a report is the same as with one core.
"""

import io
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import combinations, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.errors import SimulationError

SHARE_SECONDS = 0.3
"""The least work that is worth a worker."""


class Footprint(NamedTuple):
    """What a worker did to one array. The masks are packed, and one byte stands for all."""

    read: NDArray[np.uint8]
    written: NDArray[np.uint8]
    values: NDArray[Any]

    @staticmethod
    def of(data: NDArray[Any], read: NDArray[np.bool_], written: NDArray[np.bool_]) -> "Footprint":
        return Footprint(np.packbits(read), np.packbits(written), data[written])

    @staticmethod
    def of_input(is_read: bool) -> "Footprint":
        return Footprint(np.array(255 * is_read, np.uint8), np.array(0, np.uint8), np.empty(0))


class Job(Protocol):
    def run_step(self, step: int) -> None: ...

    def arrays(self) -> Sequence[NDArray[Any]] | None:
        """What the steps may write, or None if they must stay in one process."""

    def detach(self, first_step: int) -> None:
        """In a worker. An array may be mapped from a file or shared between processes, so writes must go to copies."""

    def outcome(self) -> tuple[Sequence[Footprint], Any]:
        """In a worker: a footprint for each array, and whatever else is to be handed to `absorb`."""

    def absorb(self, extra: Any) -> None: ...


def overlap(arrays: Sequence[NDArray[Any]]) -> bool:
    return any(np.may_share_memory(one, other) for one, other in combinations(arrays, 2))


def _cores() -> int:
    if sys.platform != "linux":  # Elsewhere a fork is missing or unsafe.
        return 1
    text = os.environ.get("TILEMLIR_SIMULATION_JOBS") or str(len(os.sched_getaffinity(0)))
    if not text.isdecimal() or not int(text):
        raise SimulationError(f"TILEMLIR_SIMULATION_JOBS must be a positive integer, not {text!r}")
    return int(text)


def run_steps(job: Job, count: int) -> None:
    began, cores = time.process_time(), _cores()
    for step in range(count):
        if cores > 1 and step and (spent := time.process_time() - began) > SHARE_SECONDS:
            workers, cores = min(cores, count - step, int(spent / step * (count - step) / SHARE_SECONDS)), 1
            if workers > 1 and _spread(job, np.linspace(step, count, workers + 1).astype(int).tolist()):
                return
        job.run_step(step)


@contextmanager
def _worker(job: Job, steps: range) -> Iterator[io.BufferedReader]:
    """A pipe on which its outcome arrives, unless it fails."""
    source, sink = os.pipe()
    with open(source, "rb") as reader, open(sink, "wb") as writer:
        with warnings.catch_warnings():
            # Other threads, such as those of BLAS, hold no lock that a worker needs.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if not pid:
            try:
                reader.close()
                with redirect_stdout(io.StringIO()) as printed:
                    job.detach(steps[0])
                    for step in steps:
                        job.run_step(step)
                pickle.dump((*job.outcome(), printed.getvalue()), writer)
                writer.close()
            finally:
                os._exit(0)
        try:
            writer.close()
            yield reader
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _spread(job: Job, bounds: list[int]) -> bool:
    if (arrays := job.arrays()) is None:
        return False
    try:
        with ExitStack() as stack:
            pipes = [stack.enter_context(_worker(job, range(*ends))) for ends in pairwise(bounds)]
            outcomes = [pickle.load(pipe) for pipe in pipes]
    except (OSError, EOFError, pickle.UnpicklingError):
        return False
    by_array = list(zip(*(footprints for footprints, _, _ in outcomes), strict=True))
    for footprints in by_array:
        touched = written = np.array(0, np.uint8)
        for one in footprints:
            if (one.written & touched).any() or (one.read & written).any():
                return False
            touched, written = touched | one.read | one.written, written | one.written
    for array, footprints in zip(arrays, by_array, strict=True):
        for one in footprints:
            if one.values.size:
                array[np.unpackbits(one.written, count=array.size).view(np.bool_).reshape(array.shape)] = one.values
    for _, extra, printed in outcomes:
        job.absorb(extra)
        sys.stdout.write(printed)
    return True
