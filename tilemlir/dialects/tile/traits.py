"""Rules that all tile ops share: their attributes, where they may stand, and what they read and write."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, OpTrait
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.operand_lists import SEGMENT_SIZES, takes_mixed_list
from tilemlir.dialects.tile.decisions import DECISIONS, Number
from tilemlir.dialects.tile.fields import Field

STAGES_HINT = Number("tile.stages", "on a loop: how many buffers its streamed tiles should have")
INTEGER_DIVISIONS = (
    arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp, arith.CeilDivSIOp, arith.CeilDivUIOp, arith.FloorDivSIOp
)  # fmt: skip
"""They fail on a divisor of 0, so they must not run where the program would not run them."""
_Op = TypeVar("_Op", bound=Operation)


def constant_int(value: SSAValue) -> int | None:
    """The value of an integer `arith.constant`. True is nonzero."""
    if isinstance(value, OpResult) and type(value.op) is arith.ConstantOp:
        attribute = value.op.properties.get("value")
        if isinstance(attribute, IntegerAttr):
            return attribute.value.data
    return None


def enclosing_ops(op: Operation) -> Iterator[Operation]:
    """The ops around `op`, innermost first."""
    while (block := op.parent) is not None and (region := block.parent) is not None and region.parent is not None:
        yield (op := region.parent)


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def predicate_of(comparison: arith.CmpiOp | arith.CmpfOp) -> str:
    names = arith.CMPI_COMPARISON_OPERATIONS if type(comparison) is arith.CmpiOp else arith.CMPF_COMPARISON_OPERATIONS
    return names[comparison.predicate.value.data]


def ops_of(root: Operation, *kinds: type[_Op]) -> list[_Op]:
    """Those of `root.walk()` that are of one of these kinds, in a fraction of the time."""
    is_wanted = _subclass_test(kinds)
    found: list[Any] = [root] if is_wanted(type(root)) else []
    if root.regions:
        _gather(root, is_wanted, found)
    return found


@cache
def _subclass_test(kinds: tuple[type, ...]) -> Callable[[type], bool]:
    """`isinstance` and `issubclass` are slow for abstract classes, which xDSL's are."""
    return cache(lambda kind: not set(kinds).isdisjoint(kind.__mro__))


def _gather(parent: Operation, is_wanted: Callable[[type], bool], found: list[Operation]) -> None:
    for region in parent.regions:
        block = region.first_block
        while block is not None:
            op = block.first_op
            while op is not None:
                if is_wanted(type(op)):
                    found.append(op)
                if op.regions:
                    _gather(op, is_wanted, found)
                op = op.next_op
            block = block.next_block


def is_control_flow(op: Operation) -> bool:
    return _dialect_of(type(op)) == "scf"


def is_arithmetic(op: Operation) -> bool:
    """Whether `op` only computes scalars from scalars."""
    return is_arithmetic_class(type(op))


@cache
def is_arithmetic_class(kind: type[Operation]) -> bool:
    """xDSL's ops cannot declare our traits, so they go by their dialect."""
    return _dialect_of(kind) in ("arith", "math") or kind.has_trait(Arithmetic, value_if_unregistered=False)


@cache
def _dialect_of(kind: type[Operation]) -> str:
    return kind.dialect_name()


def enclosing_construct(op: Operation) -> str | None:
    """The name of the nearest op around `op` that is not plain control flow."""
    return next((parent.name for parent in enclosing_ops(op) if not is_control_flow(parent)), None)


def _unknown_attribute(op: Operation, name: str, known: Sequence[str]) -> VerifyException:
    if close := get_close_matches(name, known, n=1):
        advice = f"did you mean '{close[0]}'?"
    else:
        advice = f"it takes {', '.join(known)}" if known else "it takes none"
    return VerifyException(f"unknown attribute '{name}' on {op.name}; {advice}")


def _is_decision(op: Operation, name: str) -> bool:
    if (decision := DECISIONS.get(name)) and not decision.is_on(op):
        raise VerifyException(f"'{name}' takes {decision.NOUN}, not {op.attributes[name]}")
    return decision is not None


def check_control_flow_attributes(op: Operation) -> None:
    """Refuses a misspelt hint on an scf op, which would otherwise be ignored in silence."""
    for name in op.attributes:
        if name.startswith("tile.") and name != STAGES_HINT.name and not _is_decision(op, name):
            raise _unknown_attribute(op, name, [STAGES_HINT.name])


class KnownAttributes(OpTrait):
    """An attribute is the op's own with a legal value, one of `DECISIONS`, or has another dialect's prefix."""

    def verify(self, op: Operation) -> None:
        assert isinstance(op, IRDLOperation)
        own = op.get_irdl_definition().attributes
        for name in op.attributes:
            if isinstance(field := getattr(type(op), name, None), Field):
                field.verify(op)
            foreign = "." in name[1:] and not name.startswith("tile.")
            for_irdl = name == SEGMENT_SIZES and takes_mixed_list(type(op))
            if not (foreign or for_irdl or name in own or _is_decision(op, name)):
                raise _unknown_attribute(op, name, [known for known in own if known != "operandSegmentSizes"])


class InLanguage(OpTrait):
    """Users may write the op. Only the compiler writes the others."""


class Arithmetic(OpTrait):
    """The op may stand wherever those of `arith` and `math` may."""


@dataclass(frozen=True)
class InLaunch(OpTrait):
    """The op runs on the device. Only a `scalar` op may also stand in a `tile.parallel`."""

    scalar: bool = False

    def verify(self, op: Operation) -> None:
        construct = enclosing_construct(op)
        if construct in ("func.func", "builtin.module"):
            raise VerifyException(f"{op.name} must be inside a tile.launch")
        if construct in ("tile.parallel", "tile.threads") and not self.scalar:
            raise VerifyException(f"{op.name} cannot be inside a {construct}, whose body works on single elements")


class TileAccess(IRDLOperation):
    """An op that lists the tiles and memrefs that it reads and writes. It needs the `DeclaredEffects` trait."""

    @property
    def reads(self) -> tuple[SSAValue, ...]:
        return ()

    @property
    def writes(self) -> tuple[SSAValue, ...]:
        return ()

    @property
    def overwrites(self) -> bool:
        """Whether every element of each view that it writes gets a new value."""
        return False

    @property
    def accumulator(self) -> SSAValue | None:
        """The tile that a matrix unit sums into, if this is a gemm in any form."""
        return None

    def keep_signs(self) -> None:
        """Called before its unsigned tiles become signless. An op that compares elements notes here how to."""

    @property
    def holds_barrier(self) -> bool:
        """Whether it expands to instructions with a barrier of its engine among them."""
        return False


class DeclaredEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        assert isinstance(op, TileAccess)
        reads = {EffectInstance(MemoryEffectKind.READ, value) for value in op.reads}
        return reads | {EffectInstance(MemoryEffectKind.WRITE, value) for value in op.writes}


class AllocatesResult(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        return {EffectInstance(MemoryEffectKind.ALLOC, op.results[0])}
