"""What the front end's tests share."""

import inspect
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tilemlir
from examples.python import PROGRAMS
from tests.support.end_to_end import assert_guards_intact, guarded

ROOT = Path(__file__).resolve().parents[2]


@cache
def example(name, target):
    return tilemlir.compile(PROGRAMS[name], target=target)


def check_example(name, target, case):
    args = [guarded(value) for value in case.args]
    example(name, target).simulate(*args, cores=2)
    assert replace(case, args=args).error() <= case.tolerance
    assert_guards_intact(args)


def integers(dtype, *shape, seed=0):
    """Small, so that sums and products are exact."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def line_marked(mark, frame):
    """The number of the first line from the start of the frame's function that ends in the comment `mark`."""
    lines, first = inspect.getsourcelines(frame.f_code)
    return first + next(at for at, line in enumerate(lines) if line.rstrip().endswith(f"# {mark}"))


@contextmanager
def refused(message):
    """Expects a `CompileError` at the line of the calling test that ends in `# here`."""
    frame = inspect.currentframe().f_back.f_back
    with pytest.raises(tilemlir.CompileError, match=message) as caught:
        yield
    location = caught.value.location
    assert (location.filename.data, location.line.data) == (frame.f_code.co_filename, line_marked("here", frame))
    assert "# here\n" in str(caught.value), "the message should quote the line"
