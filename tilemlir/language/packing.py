"""Buffers of the types in `codes`, which are bytes to the IR. Of two 4-bit elements the first is the low half.

Nothing ever stores half of a byte, since the other half may be another point's or another block's:

    for j in T.Parallel(64):                for p in T.Parallel(32):
        Y[j] = f(j)                 ->          bytes_of_Y[p] = f(2 * p) | f(2 * p + 1) << 4

A store is first recorded as a `HalfStore`, which the store of its neighbour takes back. A loop in which one is left is
traced again with two trips in one. If any is left at the end, the function is traced again with a byte for each element
of that buffer. A tensor then has a stand-in, which launches before and after the kernel's own fill and pack.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.language.buffers import Buffer, Memory, Region, Spaced, is_one
from tilemlir.language.codes import byte_of, code_of, from_code
from tilemlir.language.dtypes import dtype, int32, uint8
from tilemlir.language.expressions import Expr, Size, Symbol, convert, plain
from tilemlir.language.places import Place, refusal
from tilemlir.language.polynomials import are_equal, difference, halved, is_even
from tilemlir.language.promotion import is_integer
from tilemlir.language.statements import For, HalfStore, If, Load, Statement, Store
from tilemlir.language.tracing import Node, Scope, Trace, check_alive, current, in_kernel, walk

UNCHANGED = 16
"""Set in the bytes of a stand-in that the kernel has not written."""


class Coded(Buffer):
    """It has a byte for each element."""

    def __init__(self, base: Buffer, kind: dtype, shape: tuple[Any, ...] | None = None) -> None:
        self.base = base
        super().__init__(shape or base.shape, kind)
        self.root, self.scope, self.is_tile = base.root, base.scope, base.is_tile

    @property
    def name(self) -> str | None:
        return self.base.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.base.name = self.base.name or name

    def load(self, indices: Sequence[Expr]) -> Any:
        return from_code(self.base.load(indices), self.dtype)

    def _code(self, value: Any, add: bool) -> Any:
        if add:
            raise refusal(f"there is no atomic add of {self.dtype}; sum in a wider type, and then convert")
        return code_of(convert(value, self.dtype))

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        self.base.store(indices, self._code(value, add))

    def bytes_in(self, region: Region) -> Region | None:
        """The same part of the base, if it is made of whole bytes."""
        return replace(region, buffer=self.base)

    def byte_of(self, value: Any) -> Any:
        """A byte in which each element has this value."""
        return self._code(value, False)


class StandIn(Coded):
    """For a tensor whose elements are written one at a time."""

    def __init__(self, base: Memory, tensor: Packed) -> None:
        self.tensor = tensor
        super().__init__(base, tensor.dtype)

    @property
    def name(self) -> str | None:
        return self.tensor.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.tensor.name = name

    def load(self, indices: Sequence[Expr]) -> Any:
        return from_code(self.base.load(indices) & 15, self.dtype)

    def bytes_in(self, region: Region) -> None:
        return None


class Packed(Coded):
    """It has two elements in each byte. `origin` is the declaration that could give it a byte for each instead."""

    def __init__(self, base: Buffer, kind: dtype, shape: tuple[Any, ...], origin: Hashable = None) -> None:
        super().__init__(base, kind, shape)
        self.origin = origin

    def load(self, indices: Sequence[Expr]) -> Any:
        column, half = halved(indices[-1])
        position = len(body := current().scope.body)
        byte = self.base.load([*indices[:-1], column])
        for load in body[position:]:
            if isinstance(load, Load) and isinstance(half, int):
                load.half = half
        return from_code(convert(byte, int32) >> convert(half * 4, int32) & 15, self.dtype)

    def store(self, indices: Sequence[Expr], value: Any, add: bool = False) -> None:
        body, code = in_kernel(f"a store to {self.name}").scope.body, self._code(value, add)
        check_alive(self)
        column, half = halved(indices[-1])
        made = HalfStore(self, (*indices[:-1], column), half, code)
        if (other := self._take_neighbour(made)) is None:
            body.append(made)  # it does not count as a statement, since memory is not yet changed
        else:
            self.base.store(made.indices, byte_of(other, code) if half else byte_of(code, other))

    def _take_neighbour(self, store: HalfStore) -> Any:
        """Takes back the store of the byte's other half and gives its code, if nothing since then could tell."""
        arms: list[tuple[Expr, bool]] = []
        if isinstance(store.half, int):
            _equate_loads(next(scope for scope in current().scope.outwards() if scope.condition is None).body)
        for scope in current().scope.outwards() if isinstance(store.half, int) else ():
            if (found := self._take_from(scope.body, len(scope.body) - bool(arms), store, arms, scope)) is not None:
                return found
            if scope.condition is None or any(self._may_notice(node, store) for node in walk(scope.body)):
                break
            arms.insert(0, scope.condition)
        return None

    def _take_from(self, body: list[Node], end: int, store: HalfStore, arms: list[Any], scope: Scope) -> Any:
        """The neighbour must stand under branches that go the same way as `arms`."""
        for position in reversed(range(end)):
            if isinstance(other := body[position], HalfStore) and not arms and other.buffer is self:
                is_other_half = isinstance(other.half, int) and other.half != store.half
                if is_other_half and all(map(are_equal, other.indices, store.indices)):
                    del body[position]
                    return other.code
            elif isinstance(other, If) and arms and _agree(other.condition, arms[0][0]):
                arm = other.then if arms[0][1] else other.otherwise
                if (code := self._take_from(arm, len(arm), store, arms[1:], scope)) is not None:
                    other.results.append(result := Symbol(None, int32, scope))
                    result.sources = [code, int32(0)] if arms[0][1] else [int32(0), code]
                    return result
            if any(self._may_notice(node, store) for node in walk([other])):
                break
        return None

    def _may_notice(self, node: Node, store: HalfStore) -> bool:
        """Whether it matters to `node` that the neighbour of `store` is written later."""
        if isinstance(node, Load):
            return node.memory is self.root and node.half != store.half
        is_byte = isinstance(node, Store) and node.memory is self.base
        if isinstance(node, Store | HalfStore) and (is_byte or getattr(node, "buffer", None) is self):
            gaps = map(difference, node.indices, store.indices)
            return not any(isinstance(gap, int) and gap for gap in gaps)
        if isinstance(node, Store | HalfStore):
            return _written_by(node) is self.root
        return isinstance(node, Statement) and not isinstance(node, If | For)

    def bytes_in(self, region: Region) -> Region | None:
        start, length = region.starts[-1], region.shape[-1]
        if region.long_dims[-1:] != [len(self.shape) - 1] or not (is_even(start) and is_even(length)):
            return None
        starts, extents = (*region.starts[:-1], halved(start)[0]), (*region.extents[:-1], plain(halved(length)[0]))
        return replace(region, buffer=self.base, starts=starts, extents=extents)

    def byte_of(self, value: Any) -> Any:
        return self._code(value, False) * 0x11


def _equate_loads(body: list[Node]) -> None:
    """Loads from what `body` does not write all see the same memory, whatever else is stored between them."""
    nodes = list(walk(body))
    if all(isinstance(node, Expr | If | For | Store | HalfStore) for node in nodes):
        written = {_written_by(node) for node in nodes if isinstance(node, Store | HalfStore)}
        firsts: dict[Buffer, int] = {}
        for load in (node for node in nodes if isinstance(node, Load) and node.memory not in written):
            load.after = firsts.setdefault(load.memory, load.after)


def _written_by(store: Store | HalfStore) -> Any:
    return store.memory if isinstance(store, Store) else store.buffer.root


def _agree(a: Expr, b: Expr) -> bool:
    """Whether two conditions are sure to be equal, as `2 * p < 64` and `2 * p + 1 < 64` are."""
    if a.op == b.op and a.op in ("and", "or"):
        return all(map(_agree, a.operands, b.operands))
    if a.op == b.op and a.op in ("lt", "le", "gt", "ge") and all(map(is_integer, (*a.operands, *b.operands))):
        x, y = (difference(each.operands[0], each.operands[1], True) + (a.op in ("lt", "ge")) for each in (a, b))
        gap = difference(y, x, exact=True)  # both now ask whether a number is positive
        if isinstance(gap, int) and abs(gap) == 1:
            return is_even(y if gap == 1 else x)
    return isinstance(gap := difference(a, b, exact=True), int) and gap == 0


def _half_of(size: Any, what: str) -> Any:
    if isinstance(size, int) and size % 2:
        raise refusal(f"two 4-bit elements share each byte, so {what} must be even, not {size}")
    return plain(halved(size)[0])


def tensor(shape: tuple[Any, ...], kind: dtype, strides: tuple[Any, ...] | None, name: str | None) -> Buffer:
    """As the kernel sees it. Its `argument` is what a call passes."""
    trace = current("a tensor")
    # A last stride that is left open must turn out to be 1, which each call checks.
    if strides and not (is_one(strides[-1]) or isinstance(strides[-1], Size)):
        if kind.is_coded:
            raise refusal(f"the last stride of a tensor of {kind} must be 1, not {strides[-1]!r}")
        memory = Memory((*shape, 1), kind, "global", (*strides, 1))
        memory.declared = Spaced(memory, shape)
        memory.name = memory.declared.name = name
        return memory.declared
    if kind.bits == 4 and strides:
        strides = (*(_half_of(stride, "each stride but the last") for stride in strides[:-1]), strides[-1])
    stored = (*shape[:-1], _half_of(shape[-1], "a tensor's last size")) if kind.bits == 4 else shape
    memory = Memory(stored, uint8 if kind.is_coded else kind, "global", strides)
    memory.name = name
    if kind.bits > 4:
        memory.declared = Coded(memory, kind) if kind.is_coded else memory
        return memory.declared
    memory.declared = packed = Packed(memory, kind, shape, (memory.at, name))
    if isinstance(shape[-1], Size):
        trace.even[shape[-1].name] = shape[-1]
    if packed.origin not in trace.unpacked:
        return packed
    trace.made.append(scratch := Memory(shape, uint8, "global"))
    trace.stand_ins.append(stand_in := StandIn(scratch, packed))
    return stand_in


def argument(buffer: Any) -> Any:
    """The memory that is passed or returned for a tensor. Anything else stays."""
    if isinstance(buffer, StandIn):
        return buffer.tensor.base
    return buffer.base if isinstance(buffer, Coded | Spaced) else buffer


def unpaired(trace: Trace) -> dict[Hashable, Place]:
    """The declarations whose buffers are still written half a byte at a time, each with the place of such a store."""
    found = {node.buffer.origin: node for node in walk(trace.root.body) if isinstance(node, HalfStore)}
    if (store := found.get(None)) is not None:
        raise CompileError(
            "this would write 4 bits of a byte, whose others may be another point's",
            store.at,
            [f"declare {store.buffer.name} as {store.buffer.dtype}, and view that as bytes"],
        )
    return {origin: store.at for origin, store in found.items()}
