"""The meaning of assertions, printing, atomics and fences."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from xdsl.ir import Operation

from tilemlir.diagnostics import format_diagnostic
from tilemlir.dialects.tile import effects as ops
from tilemlir.dialects.tile.foreign import CallOp
from tilemlir.dialects.tile.inspecting import InspectOp
from tilemlir.dialects.tile.traits import enclosing_ops
from tilemlir.ir.numerics import Numbers, dtype_of, is_integer
from tilemlir.sim.errors import SimulationError
from tilemlir.sim.interpreter.buffers import Memref, Tile
from tilemlir.sim.interpreter.conflicts import Access, ConflictLog
from tilemlir.sim.interpreter.evaluator import Hook, simulation_error

printed: ContextVar[list[str] | None] = ContextVar("printed", default=None)
"""Takes the lines in place of standard output, if it is set."""
_MOST_POLLS = 2**12
_ACCESSES = {"add": Access.ADD, "load": Access.POLL}
_UPDATES: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "max": np.fmax, "min": np.fmin, "and": np.bitwise_and, "or": np.bitwise_or},
    **{"xor": np.bitwise_xor, "load": lambda old, new: old},
    **dict.fromkeys(("exchange", "store"), lambda old, new: new),
}


class UninterpretableError(SimulationError):
    """The program may be valid, but only a simulator can run it."""

    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(format_diagnostic("error", f"{reason}; compile the kernel and simulate it", op))
        self.reason = reason


class Effects:
    def __init__(
        self, active: Callable[[], Numbers], locate: Callable[..., Any], unwatch: Callable[[ConflictLog], None]
    ) -> None:
        """`active` gives a bool for each point or thread, or just one outside them."""
        self._active, self._locate, self._unwatch = active, locate, unwatch
        self._last_poll: tuple[Operation, bytes] | None = None
        self._polls = 0

    def hooks(self) -> dict[str, Hook]:
        return {
            ops.AssertOp.name: self._assert,
            ops.PrintOp.name: self._print,
            InspectOp.name: self._inspect,
            CallOp.name: _call,
            ops.AtomicOp.name: self._atomic,
            ops.MemoryFenceOp.name: self._fence,
        }

    def _assert(self, op: ops.AssertOp, holds: Numbers) -> None:
        if (fails := self._active() & ~holds).any():
            who = "thread" if any(parent.name == "tile.threads" for parent in enclosing_ops(op)) else "point"
            where = f" in {who} {', '.join(map(str, np.argwhere(fails)[0]))}" if fails.ndim else ""
            raise simulation_error(op, f"assertion failed{where}{': ' * bool(op.message)}{op.message}")

    def _print(self, op: ops.PrintOp, *values: Numbers) -> None:
        active, pieces = self._active(), op.pieces
        columns = [np.broadcast_to(value, active.shape)[active] for value in values]
        for at in range(active.sum()):
            numbers = (column[at] for column in columns)
            line = "".join(text + ("" if mark is None else _spelt(next(numbers), mark)) for text, mark in pieces) + "\n"
            (sys.stdout.write if (lines := printed.get()) is None else lines.append)(line)

    def _inspect(self, op: InspectOp, *values: Any) -> None:
        active = self._active()

        def seen(value: Any) -> Numbers:
            if isinstance(value, Tile):
                return _masked(value.data.copy(), ~value.written)
            if isinstance(value, Memref):
                return np.broadcast_to(value.data, value.shape)  # which is read-only
            parts = np.ma.getdata(value), np.ma.getmaskarray(value)
            return _masked(*(np.broadcast_to(part, active.shape)[active] for part in parts))

        if printed.get() is None:
            op.listener.data(*map(seen, values))

    def _fence(self, op: ops.MemoryFenceOp, *memrefs: Memref) -> None:
        """Whether one block has really waited for another is for the simulators to check."""
        for memref in memrefs:
            self._unwatch(memref.blocks)

    def _atomic(self, op: ops.AtomicOp, holder: Tile | Memref, *scalars: Numbers) -> Any:
        """The points go in row-major order. Each turn takes the next of those that meet in an element."""
        rank, kind = len(holder.shape), op.kind
        taking_part, where = self._locate(op, _ACCESSES.get(kind, Access.UPDATE), holder, scalars[:rank])
        if isinstance(holder, Tile) and kind != "store":
            holder.read(where)
        data = holder.data[np.newaxis]  # so that a memref of rank 0 is indexed like any other
        data = data.view(f"u{data.itemsize}") if op.unsigned and is_integer(data.dtype) else data
        values = np.broadcast_to(0 if kind == "load" else scalars[-1], taking_part.shape)[taking_part]
        values, where = values.astype(data.dtype), (np.zeros(len(values), np.intp), *where)
        elements, old = np.ravel_multi_index(where, data.shape) if len(values) else where[0], values.copy()
        order = np.argsort(elements, kind="stable")
        turns = np.arange(len(order)) - np.searchsorted(elements[order], elements[order])
        for points in np.split(order[np.argsort(turns, kind="stable")], np.bincount(turns).cumsum()[:-1]):
            at = tuple(index[points] for index in where)
            old[points] = data[at]
            data[at] = _UPDATES[kind](old[points], values[points])
        if isinstance(holder, Tile):
            holder.written[where[1:]] = True
        self._note_poll(op, elements.tobytes() + old.tobytes())
        results = np.zeros(taking_part.shape, data.dtype)
        results[taking_part] = old
        return None if op.old is None else results.view(dtype_of(op.old.type))[()]

    def _note_poll(self, op: ops.AtomicOp, seen: bytes) -> None:
        self._polls, self._last_poll = (self._polls + 1) * (self._last_poll == (op, seen)), (op, seen)
        is_stuck = self._polls == _MOST_POLLS and op.old is not None and op.old.first_use is not None
        if is_stuck and any(parent.name == "scf.while" for parent in enclosing_ops(op)):
            reason = "this loop seems to wait for another block or thread, and the interpreter runs those in turn"
            raise UninterpretableError(op, reason)


def _masked(values: Numbers, unwritten: Numbers) -> Numbers:
    return np.ma.array(values, mask=unwritten) if unwritten.any() else values


def _call(op: CallOp, *arguments: Any) -> None:
    raise UninterpretableError(op, f"the interpreter cannot run the C function {op.callee}")


def _spelt(number: Numbers, mark: str) -> str:
    """With the digits that tell any two floats of 32 or 64 bits apart."""
    if is_integer(number.dtype) or number.dtype == np.bool_:
        return str(int(number) % 2 ** (8 * number.itemsize) if mark == "u" else int(number))
    return f"{float(number):.{17 if number.itemsize == 8 else 9}g}"
