"""A few rows of `make test-npu`, on the stand-ins."""

import pytest

from tests.npu.probes import PROBES
from tests.npu.run import main


def test_the_table_has_a_row_for_each_check(capsys):
    assert main(["--rehearse=dav-2201", "Kernel gather", "ReLU"]) == 0
    printed = capsys.readouterr().out
    assert "says nothing of any chip. Ascend910B1 as dav-2201; bisheng stand-in 1" in printed
    assert "| Kernel gather | passed |\n| Fixpipe's ReLU keeps NaN | passed |" in printed


def test_the_checks_go_on_after_a_failure(capsys):
    assert main(["--rehearse=dav-2201", "--target=dav-3510", "Fixpipe takes"]) == 1
    printed = capsys.readouterr().out
    assert printed.count("| FAILED |") == printed.count("which needs dav-2201") == 2 and "0 of 2 passed" in printed


def test_a_probe_notices_a_store_that_is_rounded_down_to_16_columns():
    def run(kernel, args):
        kernel.with_source(kernel.source.replace("nSize = columns", "nSize = columns / 16 * 16")).simulate(*args)

    with pytest.raises(AssertionError, match=r"128 wrong in argument 2: -77.0 for .* at \(0, 16\)"):
        next(probe for probe in PROBES if "ragged nSize" in probe.assumption).check("dav-2201", run, 1)
