"""How a sample's loop is written does not decide its speed."""

import pytest

from examples.kernels.cases import KERNELS
from examples.python import PROGRAMS
from tests.support.spellings import EDITS, check_spellings, compile_spelling, spellings_of


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "dav-2201", "dav-3510"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_all_spellings_cost_the_same(name, target):
    check_spellings(name, target, spellings_of(name))


@pytest.mark.parametrize(("name", "spelling"), [(name, spelling) for name in EDITS for spelling in EDITS[name]])
def test_each_spelling_is_right(name, spelling):
    case = next(KERNELS[name]())
    compile_spelling(name, spelling, "sm_80").simulate(*case.args, cores=2)
    assert case.error() <= case.tolerance
