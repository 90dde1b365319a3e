"""How poison passes through the instructions that only compute. Each rule is a step that runs before the real one.

Logic is exact to the bit. An instruction that only moves bits is run on the twins. A carry takes poison upwards, and
anything else poisons its whole result, or the half of a pair that it belongs to.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.sim.ptx.decoder import Decoder, Step, compile_step, elementwise
from tilemlir.sim.ptx.groups import Group
from tilemlir.sim.ptx.operands import Instruction, Operand, Register, items, registers_in, twin_of
from tilemlir.sim.ptx.poison import whole
from tilemlir.sim.ptx.registers import Row, is_float, type_bytes

if TYPE_CHECKING:
    from tilemlir.sim.ptx.machine import Machine

# The operands whose bits are moved. The others say where to.
_MOVES: dict[str, tuple[int, ...]] = dict.fromkeys(("mov", "shl", "shr", "bfe", "brev", "szext", "shfl"), (1,))
_MOVES |= dict.fromkeys(("prmt", "shf", "bfi", "slct"), (1, 2))
_TRUTH_TABLES = {"and": 0xC0, "or": 0xFC, "xor": 0x3C, "not": 0x0F}


def twin_rows(decoder: Decoder, *operands: Operand) -> list[Row]:
    return [row_of(decoder, twin_of(register)) for register in registers_in(*operands)]


def row_of(decoder: Decoder, register: Operand) -> Row:
    assert isinstance(register, Register)
    row: Row = decoder.registers.banks[register.bits][decoder.registers.rows[register]]
    return row


def any_poison(rows: list[Row], group: Group) -> Row:
    """By block and thread, and only for those who take part."""
    marks = np.zeros((group.blocks, group.size), np.bool_)
    for row in rows:
        marks |= row[group.index] != 0
    return marks if group.mask is None else marks & group.mask


def poison_rows(rows: list[Row], group: Group, threads: Row) -> None:
    for row in rows:
        row[group.index] |= whole(threads, row.dtype)


def on_twins(instruction: Instruction, decoder: Decoder, places: tuple[int, ...], opcode: str = "") -> Step:
    """The instruction itself, with twins for the operands at `places`."""
    operands = tuple(twin_of(one) if at in places else one for at, one in enumerate(instruction.operands))
    twin = replace(instruction, opcode=opcode or instruction.opcode, operands=operands)
    return compile_step(twin, decoder.registers, decoder.site)


def _moved(instruction: Instruction, decoder: Decoder, places: tuple[int, ...]) -> Step:
    move, operands = on_twins(instruction, decoder, (0, *places)), instruction.operands
    controls = twin_rows(decoder, *(one for at, one in enumerate(operands) if at and at not in places))
    results, flags = twin_rows(decoder, operands[0]), []
    if instruction.opcode.startswith("shfl"):
        flags = results[1:]
    if not controls and not flags:
        return move

    def step(machine: "Machine", group: Group) -> None:
        steered = any_poison(controls, group)
        move(machine, group)
        for flag in flags:
            group.put(flag, False)
        poison_rows(results, group, steered)

    return step


def _logic(table: int, *rows: Row) -> Any:
    """`rows` are values and their twins in turn. A bit is poisoned if the table can give both 0 and 1 for it."""
    inputs, outcomes = list(zip(rows[::2], rows[1::2], strict=True)), [np.zeros_like(rows[0]) for _ in range(2)]
    for case in range(0, 8, 8 >> len(inputs)):
        can_be = [(value if case & 4 >> at else ~value) | twin for at, (value, twin) in enumerate(inputs)]
        outcomes[table >> case & 1] |= reduce(np.bitwise_and, can_be)
    return outcomes[0] & outcomes[1]


def _selected(a: Row, a_twin: Row, b: Row, b_twin: Row, choice: Row, choice_twin: Row) -> Any:
    return np.where(choice_twin, a ^ b | a_twin | b_twin, np.where(choice, a_twin, b_twin))


def _upwards(*twins: Row) -> Any:
    either = reduce(np.bitwise_or, twins)
    return either | -either


def _added(*rows: Row) -> Any:
    return _upwards(*rows[1::2])


def _multiplied(a: Row, a_twin: Row, b: Row, b_twin: Row, *addend: Row) -> Any:
    """A product has at least as many low zeros as its factors together."""
    return _upwards(_lowest(a_twin) * _lowest(b | b_twin), _lowest(b_twin) * _lowest(a | a_twin), *addend[1:])


def _lowest(values: Row) -> Any:
    return values & -values


def _bits(type_name: str) -> int:
    return 8 if type_name == "e2m1x2" else 8 * type_bytes(type_name)


def _spread(instruction: Instruction, decoder: Decoder, name: str) -> Step:
    """Each *field* of the result is poisoned by any poison in some bits of some operands."""
    result, *operands = instruction.operands
    targets, types = twin_rows(decoder, result), decoder.types or ["b32"]
    target, origin = types[0], types[-1]
    ones = 2**64 - 1
    fields = [(ones, twin_rows(decoder, *operands), (1 << _bits(origin)) - 1 if name == "cvt" else ones)]
    if origin.endswith("x2") and name != "setp":
        low, own = (1 << _bits(target) // 2) - 1, (1 << _bits(origin) // 2) - 1
        fields = [(low, fields[0][1], own), (low * (low + 1), fields[0][1], own * (own + 1))]
    elif name == "cvt" and (target.endswith("x2") or "pack" in decoder.modifiers):
        low = (1 << _bits(target) // (1 + target.endswith("x2"))) - 1
        high, lower, *rest = (twin_rows(decoder, operand) for operand in operands)
        fields = [(low * (low + 1), high, ones), (low, lower, ones)]
        fields += [(0xFF0000 << at, twins, 0xFF << at) for twins in rest for at in (0, 8)]
    elif name == "cvt" and target.startswith("u"):
        fields = [((1 << _bits(target)) - 1, *fields[0][1:])]
    carries = name in ("addc", "subc", "madc")

    def step(machine: "Machine", group: Group) -> None:
        assert machine.poison
        marks = np.zeros((group.blocks, group.size), np.uint64)
        for bits, twins, used in fields:
            for twin in twins:
                marks |= (twin[group.index] & np.uint64(used) != 0) * np.uint64(bits)
        if carries:
            marks |= whole(machine.poison.twin(decoder.registers.carry)[group.index], np.uint64)
        for row in targets + ([machine.poison.twin(decoder.registers.carry)] if "cc" in decoder.modifiers else []):
            group.put(row, marks.astype(row.dtype))

    return step


def rule_for(instruction: Instruction, decoder: Decoder) -> Step:
    """For an instruction whose first operand is its result."""
    name, types, modifiers = instruction.opcode.split(".")[0], decoder.types, set(decoder.modifiers)
    integers = bool(types) and not any(is_float(one) or one.endswith("x2") for one in types)
    plain = integers and modifiers.isdisjoint({"cc", "sat", "hi", "wide"})
    if name in _MOVES or (name == "cvt" and plain):
        return _moved(instruction, decoder, _MOVES.get(name, (1,)))
    if name == "vote" or name == "redux":
        opcode = "redux.sync.or.b32" if name == "redux" else "" if "ballot" in modifiers else "vote.sync.any.pred"
        gather, results = on_twins(instruction, decoder, (0, 1), opcode), twin_rows(decoder, instruction.operands[0])

        def reduce_twins(machine: "Machine", group: Group) -> None:
            if (ready := gather(machine, group)) and opcode:
                poison_rows(results, ready, any_poison(results, ready))

        return reduce_twins
    rule: Callable[..., Any]
    if name in _TRUTH_TABLES or name == "lop3":
        table = _TRUTH_TABLES.get(name) or decoder.integer(4)
        rule = partial(_logic, table)
    elif name == "selp":
        rule = _selected
    elif plain and name in ("add", "sub", "neg"):
        rule = _added
    elif plain and name in ("mul", "mad"):
        rule = _multiplied
    else:
        return _spread(instruction, decoder, name)
    bits, rows = "pred" if decoder.type == "pred" else f"b{_bits(decoder.type)}", []
    for at, operand in enumerate(instruction.operands[1:4]):
        kind = "pred" if name == "selp" and at == 2 else bits
        rows += [decoder.source(operand, kind), decoder.source(twin_of(operand), kind)]
    return elementwise(rule, decoder.result(twin_of(items(instruction.operands[0])[0]), bits), *rows)
