"""Every sync edge of every sample kernel is needed: without it, the checker objects."""

import pytest

from examples.kernels.cases import KERNELS
from tests.waits.edges import edges, is_missed, synchronised

# On NVIDIA a gather touches no shared memory, so it has no edge to take out.
CASES = [
    (name, target)
    for target in ("sm_80", "sm_90a", "dav-2201")
    for name in KERNELS
    if name != "gather" or target == "dav-2201"
]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_each_edge_is_missed(name, target):
    module = synchronised(name, target)
    found = edges(module)
    assert found
    assert [edge for edge in found if not is_missed(module, edge, name, target)] == []
