"""What the real torch-mlir makes of ATen's ops, given as its own module object."""

import subprocess
import sys

import pytest

from tests.support.samples import EXAMPLES


@pytest.mark.parametrize("batch", ["5", "?"])
def test_lowered_programs_are_right_on_both_vendors(batch):
    command = [sys.executable, "-m", "tests.peers.torch_mlir_programs", batch]
    done = subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.count("right:")) == (0, 10), done.stderr
