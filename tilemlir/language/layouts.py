"""The layouts that a kernel gives its fragments and loops. The compiler chooses its own, but keeps their meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tilemlir.language.buffers import Memory
from tilemlir.language.expressions import Expr
from tilemlir.language.places import ignore_hints
from tilemlir.language.polynomials import integer
from tilemlir.language.statements import Load, Parallel, Store
from tilemlir.language.tracing import walk


class Fragment:
    """Says which thread has each element: the first result of `forward_fn`, or that of `forward_thread_fn`."""

    def __init__(
        self,
        shape: Sequence[Any],
        forward_fn: Callable[..., Any] | None = None,
        forward_thread_fn: Callable[..., Any] | None = None,
        replicate: int = 1,
        forward_index_fn: Any = None,
    ) -> None:
        self.shape, self._both, self._thread, self._copies = tuple(shape), forward_fn, forward_thread_fn, replicate

    def map_forward_thread(self, indices: Sequence[Any]) -> Any:
        """Of several threads that have copies, the first."""
        arguments = [*indices, *[0] * (self._copies > 1)]
        return self._both(*arguments)[0] if self._both else self._thread(*arguments) if self._thread else 0


def annotate_layout(layout_map: dict[Any, Any]) -> None:
    """Gives each fragment its `T.Fragment`. Other layouts are ignored."""
    for tile, layout in layout_map.items():
        if isinstance(tile, Memory) and isinstance(layout, Fragment):
            tile.layout = layout
        else:
            ignore_hints(annotate_layout=True)


def owner_of_points(loop: Parallel, given: Any) -> Expr | None:
    """The thread of each point: by the loop's own layout, or else by that of a fragment that it runs over."""
    if not isinstance(given, Fragment):
        accesses = [node for node in walk(loop.body) if isinstance(node, Load | Store) and node.memory.layout]
        own = list(map(id, loop.indices))
        over = (node for node in accesses if own == list(map(id, getattr(node, "indices", None) or node.inputs())))
        given = next((node.memory.layout for node in over), None)
    if given is None or len(given.shape) != len(loop.indices):
        return None
    return integer(given.map_forward_thread(loop.indices), "a layout's thread")
