"""Runs a program through tilemlir, and makes one that fails as short as it can."""

import runpy
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import tilemlir
from tests.fuzz_threads.generator import INPUTS
from tests.fuzz_threads.oracle import expected_results


def find_failure(program, target):
    """The empty text if tilemlir agrees with CPython."""
    x = np.random.default_rng(0).integers(0, 200, INPUTS).astype(np.int32)
    expected = expected_results(program, x)
    results = [np.zeros_like(each) for each in expected]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "generated.py")).write_text(program.source())
        try:
            kernel = runpy.run_path(str(path))["kernel"]
            if target == "interpret":
                tilemlir.interpret(kernel, x, *results)
            else:
                tilemlir.compile(kernel, target).simulate(x, *results)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
    return "" if all(map(np.array_equal, results, expected)) else "wrong result"


def shrink(program, target, attempts):
    """Deletes statements, other than barriers, for as long as the kind of failure stays."""
    kind, lines = find_failure(program, target).partition(":")[0], program.body.splitlines()
    for at in [at for at in range(len(lines)) if "sync_" not in lines[at]][:10:-1][:attempts]:
        depth = len(lines[at]) - len(lines[at].lstrip())
        end = next(
            (
                later
                for later in range(at + 1, len(lines))
                if lines[later][depth] != " " or lines[later][:depth].strip()
            ),
            len(lines),
        )
        shorter = lines[:at] + lines[end:]
        with suppress(SyntaxError, NameError, ValueError):
            compile(replace(program, body="\n".join(shorter)).source(), "", "exec")
            if find_failure(replace(program, body="\n".join(shorter)), target).partition(":")[0] == kind:
                lines = shorter
    return replace(program, body="\n".join(lines))
