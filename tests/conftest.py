import gc
import os
from functools import cache

import pytest

from tilemlir.driver import libnvrtc

# Tests patch passes and count compilations, and must leave the user's cache alone. Subprocesses inherit this.
os.environ["TILEMLIR_DISABLE_CACHE"] = "1"
# The tests' gemms are small, and BLAS threads that wait for work take the cores from other tests.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# IR is many small objects in cycles, which Python's own threshold would have scanned again and again.
gc.set_threshold(50_000, 10, 20)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def nvrtc_builds_each_source_once():
    """Many test files use the same samples, and the compiler itself remembers only the last few."""
    run = cache(libnvrtc.run_nvrtc)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libnvrtc, "run_nvrtc", lambda text, name, flags, product: run(text, name, tuple(flags), product))
        yield
