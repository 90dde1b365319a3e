"""Runs nvcc, which `make test` puts on the PATH."""

import shutil
import subprocess


def nvcc(*arguments):
    """Returns what it printed."""
    assert shutil.which("nvcc"), "these tests need nvcc 13 on the PATH; `make test` installs it where it is missing"
    done = subprocess.run(["nvcc", *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def shared_library(source, library, *options):
    return nvcc("-shared", "-Xcompiler=-fPIC", "-std=c++17", source, "-o", library, *options)
