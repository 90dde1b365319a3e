"""The matrix instructions of one warp: `ldmatrix`, `stmatrix` and `mma.sync`.

Lane `4 * g + t` holds, of each 8-row slab, row `g`. In 32-bit words the operand layouts are the same for every element
type: A's register `j` is word `4 * (j // 2) + t` of row `8 * (j % 2) + g`, and B's is word `4 * j + t` of column `g`.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ptx.access import Access, load, store
from tilemlir.sim.ptx.decoder import Decoder, Step, UnsupportedError, compiles
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.instructions.loads import state_space
from tilemlir.sim.ptx.machine import Machine
from tilemlir.sim.ptx.operands import Register, items
from tilemlir.sim.ptx.poison import in_product, whole
from tilemlir.sim.ptx.registers import DTYPES, Row
from tilemlir.sim.ptx.rounding import widen_halves

# The result's type, and the types of which A and B may each have any.
_FAMILIES = [("f32", {"f16"}), ("f32", {"bf16"}), ("f32", {"tf32"}), ("f32", {"e4m3", "e5m2"}), ("s32", {"s8", "u8"})]
# Looking a byte up is quicker than converting it.
_BYTES = {name: np.arange(256, dtype=np.uint8).view(DTYPES[name]).astype(np.float32) for name in ("e4m3", "e5m2")}


class Fragment:
    """A vector operand of 32-bit registers."""

    def __init__(self, decoder: Decoder, which: int, count: int) -> None:
        operands = items(decoder.operand(which))
        if len(operands) != count:
            raise UnsupportedError(f"operand {which + 1} needs {count} registers, not {len(operands)}")
        self.registers = [item for item in operands if isinstance(item, Register) and item.bits == 32]
        self._rows = [decoder.source(item, "b32") for item in operands]
        self._bank = decoder.registers.banks[32]
        self._numbers = np.array([decoder.registers.rows[register] for register in self.registers])

    def read(self, group: Group) -> Row:
        """Words by register, block and thread."""
        if len(self.registers) == len(self._rows) and group.is_view:
            words: Row = self._bank[self._numbers, *group.index]
            return words
        return np.array([row[group.index] for row in self._rows])

    def write(self, group: Group, words: Row) -> None:
        if group.is_view:
            self._bank[self._numbers, *group.index] = words
        else:
            for row, values in zip(self._rows, words, strict=True):
                row[group.index] = values


def result_fragment(decoder: Decoder, count: int) -> Fragment:
    fragment = Fragment(decoder, 0, count)
    if len(fragment.registers) != count:
        raise UnsupportedError("its results must be 32-bit registers")
    return fragment


def shape_and_types(decoder: Decoder) -> tuple[int, int, int, str, str]:
    """M, N, K and the types of A and B."""
    shape = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word) for word in decoder.modifiers)), None)
    if shape is None or len(decoder.types) < 3:
        raise UnsupportedError("it needs a shape and three known types")
    decoder.ignore(shape[0], "sync", "aligned")
    result, a, b, *addend = decoder.types
    if not any({result, *addend} == {total} and {a, b} <= inputs for total, inputs in _FAMILIES):
        raise UnsupportedError("only f16, bf16, tf32 and fp8 into f32, and 8-bit integers into s32, are known")
    return int(shape[1]), int(shape[2]), int(shape[3]), a, b


def numbers(raw: NDArray[Any], type_name: str) -> NDArray[np.float32]:
    """The values in contiguous bytes. Singles hold one instruction's integer sums exactly."""
    if type_name == "tf32":
        return (raw.view(np.uint32) & 0xFFFFE000).view(np.float32)
    if type_name == "f16":
        return widen_halves(raw.view(np.float16))
    if type_name in _BYTES:
        return _BYTES[type_name].take(raw.view(np.uint8))
    return raw.view(DTYPES[type_name]).astype(np.float32)


def unsigned(type_name: str) -> str:
    """The type as which the twin of an element is read."""
    return f"b{8 * DTYPES[type_name].itemsize}"


def a_matrices(words: Row, type_name: str) -> NDArray[np.float32]:
    """A's 16 rows for each warp."""
    by_part = words.reshape(len(words) // 2, 2, -1, 8, 4)
    return numbers(np.ascontiguousarray(by_part.transpose(2, 1, 3, 0, 4)).reshape(-1, 16, 2 * len(words)), type_name)


def as_words(matrices: Row) -> Row:
    """A view of 16 rows for each warp. Its first three axes count the registers, and the others the threads."""
    return matrices.reshape(-1, 2, 8, matrices.shape[-1] // 8, 4, 2).transpose(3, 1, 5, 0, 2, 4)


def accumulate(product: NDArray[np.float32], addend: Row, integer: bool, saturates: bool) -> Row:
    """Add 16 rows for each warp to accumulator words, which may be overwritten."""
    words = as_words(product)
    return add_to_words(words, addend.reshape(words.shape), integer, saturates).reshape(addend.shape)


def add_to_words(product: NDArray[np.float32], addend: Row, integer: bool, saturates: bool) -> Row:
    """Floats are added in place."""
    if not integer:
        np.add(addend.view(np.float32), product, out=addend.view(np.float32))
        return addend
    total: Row = product.astype(np.int64) + addend.view(np.int32)
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.uint32)


def _b_matrices(words: Row, type_name: str) -> NDArray[np.float32]:
    """B's 8 columns for each warp."""
    columns = np.ascontiguousarray(words.reshape(len(words), -1, 8, 4).transpose(1, 2, 0, 3))
    return np.ascontiguousarray(numbers(columns.reshape(-1, 8, 4 * len(words)), type_name).swapaxes(1, 2))


def _operand(
    machine: Machine, group: Group, fragment: Fragment, convert: Callable[[Row, str], Row], type_name: str
) -> Row:
    """Several instructions in a row take the same operand, and comparing is quicker than converting."""
    key, words, known = (convert, type_name, *fragment.registers), fragment.read(group), machine.mma_operands
    if key not in known or not np.array_equal(known[key][0], words):
        if len(known) > 64:
            known.clear()
        known[key] = words, convert(words, type_name)
    return known[key][1]


@compiles("mma")
def _multiply(decoder: Decoder) -> Step:
    m, n, k, a_type, b_type = shape_and_types(decoder)
    decoder.choice("row")
    decoder.choice("col")
    saturates, depth = decoder.flag("satfinite"), k * DTYPES[a_type].itemsize // 16
    if (m, n) != (16, 8) or depth not in (1, 2):
        raise UnsupportedError("only m16n8 with 16 or 32 bytes of K is known")
    result, addend = result_fragment(decoder, 4), Fragment(decoder, 3, 4)
    a, b = Fragment(decoder, 1, 2 * depth), Fragment(decoder, 2, depth)
    modes = {f"mma.sync m16n8k{k} {type_name}" for type_name in (a_type, b_type)}
    twin, integer = decoder.twin(), decoder.types[0] == "s32"
    twins = [Fragment(twin, at, count) for at, count in enumerate((4, 2 * depth, depth, 4))] if twin else []

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather(group, 32)
        if ready:
            left, right = (
                _operand(machine, ready, a, a_matrices, a_type),
                _operand(machine, ready, b, _b_matrices, b_type),
            )
            result.write(ready, accumulate(left @ right, addend.read(ready), integer, saturates))
            if twins:
                a_marks, b_marks, before = (fragment.read(ready) for fragment in twins[1:])
                marks = a_matrices(a_marks, unsigned(a_type)), _b_matrices(b_marks, unsigned(b_type))
                added = as_words(in_product(left, right, *marks, integer)).reshape(before.shape)
                twins[0].write(ready, added | whole(before, np.uint32))
            machine.stats.modes |= modes
        return ready

    return step


@compiles("ldmatrix", "stmatrix")
def _move_matrices(decoder: Decoder) -> Step:
    decoder.ignore("sync", "aligned")
    decoder.choice("m8n8")
    loads, count = decoder.name == "ldmatrix", int(decoder.choice("x1", "x2", "x4")[1])
    transposes, address = decoder.flag("trans"), decoder.address(int(loads))
    if decoder.type != "b16":
        raise UnsupportedError("only .b16 is known")
    fragment = result_fragment(decoder, count) if loads else Fragment(decoder, 1, count)
    access = Access("read" if loads else "write", state_space(decoder), 16, decoder.site)
    mode = decoder.name + ".trans" * transposes

    def step(machine: Machine, group: Group) -> Group | None:
        ready = machine.gather(group, 32)
        # A row counts as accessed by the lane that gives its address.
        lanes = ready and ready.where(ready.ids & 31 < 8 * count)
        if ready and lanes:
            order = (1, 0, 3, 2) if transposes else (1, 0, 2, 3)
            if loads:
                rows = load(machine, access, lanes, address(lanes), DTYPES["b16"]).reshape(-1, count, 8, 8)
                halves = np.ascontiguousarray(rows.transpose(order))
                fragment.write(ready, halves.view(np.uint32).reshape(count, ready.blocks, -1))
            else:
                halves = np.ascontiguousarray(fragment.read(ready)).view(np.uint16).reshape(count, -1, 8, 8)
                rows = np.ascontiguousarray(halves.transpose(order))
                store(machine, access, lanes, address(lanes), rows.reshape(ready.blocks, -1, 8))
            machine.stats.modes.add(mode)
        return ready

    return step
