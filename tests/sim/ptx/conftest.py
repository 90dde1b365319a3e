import numpy as np
import pytest

from tilemlir.sim.ptx import machine


@pytest.fixture(params=["usual order", "random order"])
def interleaving(request, monkeypatch):
    """The scheduler runs the `min` of the places where threads stand, and any other choice is as legal."""
    if request.param == "random order":
        random = np.random.default_rng(0)
        monkeypatch.setattr(machine, "min", lambda ready: list(ready)[random.integers(len(ready))], raising=False)
