"""Runs a program through tilemlir, and compares every tensor with the oracle's."""

import re
import runpy
import signal
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tilemlir
from tests.fuzz_python.oracle import expected_results
from tests.fuzz_python.program import NAME
from tests.fuzz_python.scalars import FLOATS

_CPU_SECONDS = 30
TOO_SLOW = f"not finished in {_CPU_SECONDS} CPU seconds"


@dataclass(frozen=True)
class Failure:
    """`verdict` is `refused` or `wrong`. `cause` leaves out names and numbers, so that failures of a kind share it."""

    verdict: str
    cause: str
    message: str


def find_failure(program, target):
    """`None` if tilemlir agrees with CPython. Raises `Invalid` if the program has no one right answer."""
    source, parameters = program.source(), program.parameters
    expected = expected_results(source, parameters)
    arguments = {p.name: p.value.copy() if p.name in expected else p.value for p in parameters}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "generated.py")).write_text(source)
        try:
            with _time_limit():
                kernel = runpy.run_path(str(path))["kernel"]
                if target == "interpret":
                    tilemlir.interpret(kernel, *arguments.values())
                else:
                    tilemlir.compile(kernel, target).simulate(*arguments.values())
        except Exception as error:
            return _describe(error)
    for name, wanted in expected.items():
        got = arguments[name]
        if len(wrong := np.argwhere((got != wanted) & ((got == got) | (wanted == wanted)))):
            at = tuple(map(int, wrong[0]))
            message = f"{len(wrong)} of {got.size} elements differ; {name}{list(at)} is {got[at]}, not {wanted[at]}"
            return Failure("wrong", "wrong result", message)
    return None


@contextmanager
def _time_limit():
    def stop(*_):
        raise TimeoutError(TOO_SLOW)

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _describe(error):
    crash = error.__cause__ or error if "internal error" in str(error) else error
    if isinstance(crash, tilemlir.CompileError | tilemlir.SimulationError):
        line = NAME.sub("_", str(error).splitlines()[0].rpartition("error: ")[2])
        words = re.sub(r"\S+\.py\S*|%\w+|`.*?`|\[.*?\]|\(.*?\)|(?<![A-Za-z\d])-?\d\w*", "_", line).split()
        return Failure(
            "refused" if isinstance(crash, tilemlir.CompileError) else "wrong", " ".join(words[:12]), str(error)
        )
    if isinstance(crash, TimeoutError):
        return Failure("refused", TOO_SLOW, "".join(traceback.format_exception(crash, limit=-6)))
    frames = traceback.extract_tb(crash.__traceback__)
    frame = [frame for frame in frames if not re.search(r"site-packages|builder\.py", frame.filename)][-1]
    cause = f"{type(crash).__name__} in {Path(frame.filename).name}, {frame.name}"
    return Failure("refused", cause, "".join(traceback.format_exception(crash, limit=-6)))


def script(program, target, failure):
    """A file that needs nothing of the generator, and fails as long as the fault is there."""
    source, parameters = program.source(), program.parameters
    expected = expected_results(source, parameters)

    def spelled(value, dtype):
        if not isinstance(value, np.ndarray):
            return repr(value)
        return f"np.array({(value.astype(float) if dtype in FLOATS else value).tolist()}, '{dtype}')"

    names = ", ".join(parameter.name for parameter in parameters)
    lines = [f"# {line}" for line in f"{target}: {failure.message}".strip().splitlines()]
    lines += ["from math import inf, nan", "import ml_dtypes", "import numpy as np", "import tilemlir", source]
    lines += [f"{p.name} = {spelled(p.value, p.dtype)}" for p in parameters]
    if target == "interpret":
        lines.append(f"tilemlir.interpret(kernel, {names})")
    else:
        lines.append(f"tilemlir.compile(kernel, '{target}').simulate({names})")
    for p in parameters:
        if p.name.startswith("Y"):
            plain = ".astype(float)" * (p.dtype in FLOATS)
            lines.append(f"np.testing.assert_array_equal({p.name}{plain}, {spelled(expected[p.name], p.dtype)}{plain})")
    return "\n".join(lines) + "\n"
