import numpy as np
import pytest

from tilemlir.sim.ptx import cluster, machine


@pytest.fixture(params=["usual order", "random order"])
def interleaving(request, monkeypatch):
    """The scheduler runs the `min` of the blocks and of the places where threads stand. Any other is as legal."""
    if request.param == "random order":
        random = np.random.default_rng(0)
        for module in (cluster, machine):
            monkeypatch.setattr(module, "min", lambda ready: list(ready)[random.integers(len(ready))], raising=False)
