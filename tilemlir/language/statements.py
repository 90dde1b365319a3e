"""What tracing records beside values: a tree that is close to the tile dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilemlir.language.dtypes import dtype, index
from tilemlir.language.expressions import Apply, Constant, Expr, Symbol, is_available
from tilemlir.language.places import Place, here
from tilemlir.language.tracing import Node, current, postorder, walk

Memory = Any
"""A tile or a tensor."""


class Load(Apply):
    def __init__(self, memory: Memory, kind: dtype, indices: Sequence[Expr], after: int) -> None:
        """`after` counts the statements before it. Loads that agree in that see the same memory."""
        super().__init__("load", kind, *indices, pinned=True)
        self.memory, self.after = memory, after
        self.half: int | None = None
        """Which of a byte's two elements is wanted, if only that one is."""

    def __repr__(self) -> str:
        return f"{self.memory.name}{list(self.operands)}"


@dataclass(eq=False)
class View:
    """Part of a tile, as `tile.slice` takes it. The whole has no `starts`."""

    tile: Memory
    shape: tuple[int, ...]
    starts: tuple[Expr, ...] = ()


@dataclass(eq=False)
class Statement(Node):
    at: Place = field(default_factory=here, kw_only=True)

    def _fields(self) -> list[Any]:
        return [part for value in vars(self).values() for part in (value if isinstance(value, tuple) else [value])]

    def views(self) -> list[View]:
        return [part for part in self._fields() if isinstance(part, View)]

    def inputs(self) -> list[Expr]:
        own = [part for part in self._fields() if isinstance(part, Expr)]
        return own + [start for view in self.views() for start in view.starts]


def used_values(roots: Sequence[Expr], inner_only: bool = False) -> dict[int, Expr]:
    """What the roots are computed from, by identity. `inner_only` stops at what is still in scope."""

    def inputs(value: Expr) -> Sequence[Expr]:
        if inner_only and is_available(value):
            return ()
        return value.sources if isinstance(value, Symbol) else value.operands

    return {id(value): value for value in postorder(roots, inputs)}


def recomputed(value: Expr, substitute: Callable[[Expr], Expr | None]) -> Expr:
    """Computes `value` again here, down to the parts for which `substitute` gives a value."""
    made: dict[int, Any] = {}

    def inputs(part: Expr) -> Sequence[Expr]:
        made[id(part)] = substitute(part)
        return part.operands if made[id(part)] is None else ()

    for part in postorder([value], inputs):
        if made[id(part)] is None:
            assert isinstance(part, Apply)
            operands = [made[id(each)] for each in part.operands]
            if isinstance(part, Load):
                made[id(part)] = Load(part.memory, part.dtype, operands, current().statements)
            else:
                made[id(part)] = Apply(part.op, part.dtype, *operands, pinned=part.is_pinned)
    found: Expr = made[id(value)]
    return found


def inputs_of(body: Sequence[Node]) -> list[Expr]:
    return [value for node in walk(body) if isinstance(node, Statement) for value in node.inputs()]


@dataclass(eq=False)
class Store(Statement):
    memory: Memory
    indices: tuple[Expr, ...]
    value: Expr
    add: bool = False
    """For a tensor, an atomic add. For a tile, `value` is the sum, and the points that make it must take turns."""


@dataclass(eq=False)
class HalfStore(Statement):
    """Of one of the two elements in the byte at `indices`. None is left when tracing ends."""

    buffer: Any
    indices: tuple[Expr, ...]
    half: Expr | int
    code: Expr


@dataclass(eq=False)
class Allocate(Statement):
    tile: Memory


@dataclass(eq=False)
class Transfer(Statement):
    """A copy between a tile and a tensor."""

    view: View
    tensor: Memory
    offsets: tuple[Expr, ...]
    dims: tuple[int, ...]
    limits: tuple[Expr, ...]
    loads: bool
    add: bool = False
    cache: str | None = None
    pad: Constant | None = None
    is_async: bool = False


@dataclass(eq=False)
class Move(Statement):
    source: View
    dest: View
    peer: Expr | None = None
    """The block of the cluster whose `dest` is meant."""


@dataclass(eq=False)
class ClusterBarrier(Statement):
    pass


@dataclass(eq=False)
class Check(Statement):
    """Computes a value that can fail, even if nothing uses it."""

    value: Expr


@dataclass(eq=False)
class Effect(Statement):
    """An `EffectOp`. The `values` may be tensors too. `memory` is what it writes, and an atomic's first operand."""

    op: Any
    values: tuple[Any, ...]
    settings: dict[str, Any]
    memory: Memory = None
    results: list[Symbol] = field(default_factory=list)


def record_effect(
    op: Any, values: Sequence[Any], memory: Memory = None, gives: dtype | None = None, **settings: Any
) -> Any:
    """Returns its result, if it `gives` one."""
    trace = current()
    results = [] if gives is None else [Symbol(None, gives, trace.scope)]
    trace.add(Effect(op, tuple(values), settings, memory, results))
    return next(iter(results), None)


@dataclass(eq=False)
class Barrier(Statement):
    """For some lanes of a warp, or without a `mask` for the block, which may be said to have `count` threads."""

    mask: Expr | None
    count: int | None = None
    number: int | None = None


@dataclass(eq=False)
class Mbarriers(Statement):
    array: Any
    arrivals: tuple[int, ...]


@dataclass(eq=False)
class GridBarrier(Statement):
    pass


@dataclass(eq=False)
class Fill(Statement):
    dest: View
    value: Expr


@dataclass(eq=False)
class Gemm(Statement):
    a: View
    b: View
    c: View
    transpose_a: bool
    transpose_b: bool
    clear: Expr | None
    is_async: bool = False
    scales: tuple[View, ...] = ()
    is_fp4: tuple[bool, bool] = (False, False)


@dataclass(eq=False)
class Reduce(Statement):
    kind: str
    source: View
    dest: View
    axis: int


@dataclass(eq=False)
class MultiReduce(Statement):
    """`results` combine `arguments`, which are one element of each source and then another."""

    sources: tuple[View, ...]
    dests: tuple[View, ...]
    axis: int
    arguments: list[Symbol]
    results: list[Expr]


@dataclass(eq=False)
class Scan(Statement):
    kind: str
    source: View
    dest: View
    axis: int
    reverse: bool


@dataclass(eq=False)
class Sort(Statement):
    source: View
    dests: tuple[View, ...]
    """The values, and the indices if they are wanted."""
    axis: int
    descending: bool


@dataclass(eq=False)
class Assert(Statement):
    condition: Expr
    message: str


@dataclass(eq=False)
class If(Statement):
    """The sources of a result are its values in the two arms."""

    condition: Expr
    then: list[Node] = field(default_factory=list)
    otherwise: list[Node] = field(default_factory=list)
    results: list[Symbol] = field(default_factory=list)
    is_for_survivors: bool = False
    """Whether it only keeps out the threads that have returned."""

    def blocks(self) -> list[list[Node]]:
        return [self.then, self.otherwise]


@dataclass(eq=False)
class Nest(Statement):
    """A statement with indices and one body."""

    indices: list[Symbol] = field(default_factory=list, kw_only=True)
    body: list[Node] = field(default_factory=list, kw_only=True)
    carried: list[tuple[Symbol, Symbol]] = field(default_factory=list, kw_only=True)
    """Each value in the body, whose sources are its first value and its next, and the same after the loop."""
    stages: int | None = field(default=None, kw_only=True)

    def blocks(self) -> list[list[Node]]:
        return [self.body]


@dataclass(eq=False)
class For(Nest):
    start: Expr
    stop: Expr
    step: Expr


@dataclass(eq=False)
class While(Nest):
    condition: Symbol
    """One of the carried values."""


@dataclass(eq=False)
class Parallel(Nest):
    extents: tuple[int, ...]
    vector: str | None = None
    is_shared_out: bool = False
    """Whether threads divide the points between them, even if each could mean other ones."""
    owner: Expr | None = None
    """The thread of each point, where the kernel says which."""

    def in_turn(self) -> Node:
        """The same points, one after another."""
        body = self.body
        for own, extent in reversed(list(zip(self.indices, self.extents, strict=True))):
            start, stop, step = (Constant(bound, index) for bound in (0, extent, 1))
            body = [For(start, stop, step, indices=[own], body=body, at=self.at)]
        return body[0]


@dataclass(eq=False)
class Launch(Nest):
    grid: tuple[Expr, ...]
    threads: int | None = None
    cluster_dims: tuple[int, ...] = ()
    two_cta: bool | None = None
    thread_shape: tuple[int, ...] = (128,)
    thread: Symbol | None = None
    """The thread's number, once the kernel has asked for it."""
    syncs_tiles: bool = True
    is_by_hand: bool = False
    has_scalars: bool = False
    """Whether a `T.alloc_local` has become separate variables."""
    flags: tuple[str, ...] = ()
    """The hints that have no value."""
