"""Keeps Python's garbage collector from slowing a compilation down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Importing the compiler and running it make many objects that live on, which Python would scan again and again."""
    youngest, *older = gc.get_threshold()
    is_frequent = 0 < youngest < _OBJECTS_BETWEEN_COLLECTIONS  # not if another thread is in here, and will restore it
    if is_frequent:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *older)
    try:
        yield
    finally:
        if is_frequent:
            gc.set_threshold(youngest, *older)
