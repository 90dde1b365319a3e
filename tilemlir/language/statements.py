"""What tracing records: a tree that is close to the tile dialect, but with variables and Python's expressions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tilemlir.language.expressions import Expr, Named, Symbol
from tilemlir.language.places import Place, here

if TYPE_CHECKING:
    from tilemlir.language.buffers import Memory, Variable


@dataclass(eq=False)
class View:
    """Part of a tile, as `tile.slice` takes it. The whole has no `starts`."""

    tile: Memory
    shape: tuple[int, ...]
    starts: tuple[Expr, ...] = ()


@dataclass(eq=False)
class Statement:
    at: Place = field(default_factory=here, kw_only=True)

    def blocks(self) -> list[list[Statement]]:
        return []

    def expressions(self) -> Iterator[Expr]:
        """Its own, with all their parts."""
        pending: list[Any] = [value for value in vars(self).values() if not isinstance(value, list)]
        while pending:
            match pending.pop():
                case Expr() as value:
                    yield from value.walk()
                case tuple() as values:
                    pending += values
                case View() as view:
                    pending += view.starts


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for block in statement.blocks():
            yield from walk(block)


@dataclass(eq=False)
class Let(Statement):
    name: Named
    value: Expr


@dataclass(eq=False)
class Assign(Statement):
    variable: Variable
    value: Expr
    declares: bool = False


@dataclass(eq=False)
class Store(Statement):
    memory: Memory
    indices: tuple[Expr, ...]
    value: Expr
    add: bool = False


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
    pad: float | None = None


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


@dataclass(eq=False)
class Reduce(Statement):
    kind: str
    source: View
    dest: View
    axis: int


@dataclass(eq=False)
class Assert(Statement):
    condition: Expr
    message: str


@dataclass(eq=False)
class Leave(Statement):
    """`break` or `continue`. It is gone once its loop is complete."""

    breaks: bool


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)

    def blocks(self) -> list[list[Statement]]:
        return [self.then, self.otherwise]


@dataclass(eq=False)
class Nest(Statement):
    """A statement with indices and one body."""

    indices: list[Symbol] = field(default_factory=list, kw_only=True)
    body: list[Statement] = field(default_factory=list, kw_only=True)

    def blocks(self) -> list[list[Statement]]:
        return [self.body]


@dataclass(eq=False)
class For(Nest):
    start: Expr
    stop: Expr
    step: Expr
    stages: int | None = None


@dataclass(eq=False)
class Parallel(Nest):
    extents: tuple[int, ...]
    vector: str | None = None


@dataclass(eq=False)
class Launch(Nest):
    grid: tuple[Expr, ...]
    threads: int | None = None
    cluster_dims: tuple[int, ...] = ()
