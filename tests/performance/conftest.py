import pytest

from tilemlir.performance.cuda import occupancy


@pytest.fixture(autouse=True)
def registers_only_where_asked(request, monkeypatch):
    """ptxas takes longer than all the rest, and matters only to the tests that name it."""
    if "ptxas" not in request.node.name:
        monkeypatch.setattr(occupancy, "_ask_ptxas", lambda *args: [None] * 4)
