"""Prints structured IR as C++ statements. Each emitter adds its own dialect's ops. Nothing is decided here."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from tilemlir.analysis.loops import Loop, body_of, is_normal, starts_of, yielded
from tilemlir.diagnostics import CompileError, location_of, name_of
from tilemlir.dialects.tile import marks
from tilemlir.dialects.tile.sync import AdvanceOp, PhaseOp, PositionOp, RingOp
from tilemlir.dialects.tile.traits import is_arithmetic
from tilemlir.lowering.c_names import Names, comment_text
from tilemlir.lowering.c_scalars import ATOM, SUM, Expr, ScalarSyntax, UnsupportedScalar

RING_HELPER = """\
// One running counter for a ring of N slots. It outlives every loop, so any trip count leaves it right.
template <int N> struct Ring {
  int32_t slot = 0, phase = 0;
  TL_MEMBER int32_t ahead(int32_t steps) const {
    return (N & (N - 1)) == 0 ? (slot + steps) & (N - 1) : slot + steps < N ? slot + steps : slot + steps - N;
  }
  TL_MEMBER void advance() {
    if (++slot == N) slot = 0, phase ^= 1;
  }
};"""
_LONGEST_INLINE = 90


def used_helpers(helpers: Mapping[str, str], text: str) -> list[str]:
    """The definitions of the `tl::` names that `text` mentions, each after those that it needs."""
    ordered: dict[str, str] = {}

    def visit(code: str, path: tuple[str, ...]) -> None:
        for name in re.findall(r"\btl::(\w+)", code):
            if name in helpers and name not in ordered and name not in path:
                visit(helpers[name], (*path, name))
                ordered[name] = helpers[name]

    visit(text, ())
    return list(ordered.values())


def tile_label(tile: SSAValue, memory: str, start: int = 0, end: int = 0) -> str:
    """The comment from which a simulator's report learns a tile's name. A fragment has no bytes."""
    where = f" bytes {start}..{end}" if end else ""
    return f"  // tile {comment_text(name_of(tile))}: {memory}{where}"


def _unless_used(*values: SSAValue) -> str:
    return "" if any(value.first_use is not None for value in values) else "[[maybe_unused]] "


class CPrinter:
    """Prints one function's body into `lines`. A `// file:line` comment stands wherever the source line changes."""

    def __init__(self, syntax: ScalarSyntax) -> None:
        self.syntax = syntax
        self.lines: list[str] = []
        self.names = Names()
        self.values: dict[SSAValue, Expr] = {}
        self._depth = 0
        self._origin = ""
        self._op: Operation | None = None

    def __getitem__(self, value: SSAValue) -> Expr:
        if value not in self.values:  # a constant
            assert isinstance(value.owner, Operation) and not value.owner.operands, name_of(value)
            self.values[value] = self.syntax.expression(value.owner, [])
        return self.values[value]

    def type_name(self, value: SSAValue) -> str:
        try:
            return self.syntax.type_name(value.type)
        except UnsupportedScalar as error:
            raise CompileError(str(error), self._op) from None

    def declare(self, value: SSAValue, hint: str = "v") -> str:
        """Gives a value an identifier."""
        name = self.names.fresh(value.name_hint or hint)
        self.values[value] = Expr(name)
        return name

    def line(self, text: str) -> None:
        location = location_of(self._op)
        if location is not None and self._depth:
            origin = f"{comment_text(os.path.basename(location.filename.data))}:{location.line.data}"
            if origin != self._origin:
                self._origin = origin
                self.lines.append(f"{'  ' * self._depth}// {origin}")
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        if heading.startswith("else") and self.lines[-1].strip() == "}":
            self.lines[-1] += f" {heading} {{"
        else:
            self.line(f"{heading} {{".lstrip())
        self._depth += 1
        self.names.open()
        yield
        self.names.close()
        self._depth -= 1
        self.lines.append("  " * self._depth + "}")

    def define(self, value: SSAValue, expr: Expr, *, pure: bool = True) -> None:
        """A pure value with no name and one use is spelt out where it is used."""
        user = value.get_user_of_unique_use()
        # The loop's test would compute it again on every trip.
        bound = isinstance(user, scf.ForOp) and value is not user.lb
        if pure and user and not bound and value.name_hint is None and len(expr.text) <= _LONGEST_INLINE:
            self.values[value] = expr
        else:
            self.line(f"{_unless_used(value)}const {self.type_name(value)} {self.declare(value)} = {expr};")

    def block(self, block: Block) -> None:
        outer = self._op
        for op in block.ops:
            if op.next_op is not None or not op.has_trait(IsTerminator):
                self._op = op
                self.statement(op)
        self._op = outer

    def statement(self, op: Operation) -> None:
        match op:
            case _ if op.name == "arith.constant":
                pass  # spelt where it is used, since the host may have no such type
            case _ if is_arithmetic(op):
                expr = self.syntax.expression(op, [self[operand] for operand in op.operands])
                self.define(op.results[0], expr)
            case scf.ForOp():
                self._loop(op)
            case scf.WhileOp():
                self._while(op)
            case scf.IfOp():
                self._branch(op)
            case RingOp():
                self.line(f"tl::Ring<{op.slots}> {self.declare(op.result, 'ring')};")
            case AdvanceOp():
                self.line(f"{self[op.ring]}.advance();")
            case PositionOp():
                ahead = op.ahead % op.slots
                self._read_ring(op, f"{self[op.ring]}.{f'ahead({ahead})' if ahead else 'slot'}")
            case PhaseOp():
                self._read_ring(op, f"{self[op.ring]}.phase")
            case _:
                raise CompileError(f"{op.name} cannot be emitted here: it must be lowered first", op)

    def _read_ring(self, op: PositionOp | PhaseOp, text: str) -> None:
        # The counter is a variable, so its value can be spelt at the use only if nothing advances it in between.
        user, later = op.result.get_user_of_unique_use(), op.next_op
        while later is not None and later is not user and not isinstance(later, AdvanceOp) and not later.regions:
            later = later.next_op
        self.define(op.result, Expr(text), pure=later is user and user is not None and not user.results)

    def _assign(self, variables: Sequence[SSAValue], values: Sequence[SSAValue], *, at_once: bool = False) -> None:
        """`at_once` is for values that may be spelt with the variables themselves."""
        changes = [(name, self[new]) for name, new in zip(variables, values, strict=True) if self[name] != self[new]]
        if at_once and len(changes) > 1:
            for position, (variable, new) in enumerate(changes):
                temporary = self.names.fresh(f"next_{self[variable]}")
                self.line(f"const {self.type_name(variable)} {temporary} = {new};")
                changes[position] = variable, Expr(temporary)
        for variable, new in changes:
            self.line(f"{self[variable]} = {new};")

    def _carry(self, op: Loop, carried: Sequence[SSAValue]) -> None:
        """Declares one variable for each result and the argument that becomes it."""
        for result, argument, start in zip(op.results, carried, starts_of(op), strict=True):
            name = self.declare(result, argument.name_hint or "v")
            self.line(f"{_unless_used(result, argument)}{self.type_name(result)} {name} = {self[start]};")
            self.values[argument] = self[result]

    def _while(self, op: scf.WhileOp) -> None:
        test, body = op.before_region.block, body_of(op)
        if is_normal(op):
            self._carry(op, body.args)
            self._unrolling(op)
            with self.braces(f"while ({self[op.results[0]]})"):
                self.block(body)
                self._assign(op.results, yielded(body), at_once=True)
            return
        for argument, start in zip(test.args, op.arguments, strict=True):
            self.line(f"{_unless_used(argument)}{self.type_name(argument)} {self.declare(argument)} = {self[start]};")
        for result, argument in zip(op.results, body.args, strict=True):
            self.line(f"{_unless_used(result, argument)}{self.type_name(result)} {self.declare(result)};")
            self.values[argument] = self[result]
        with self.braces("while (true)"):
            self.block(test)
            going_on, *passed = yielded(test)
            self._assign(op.results, passed)
            self.line(f"if (!{self[going_on].at_least(ATOM)}) break;")
            self.block(body)
            self._assign(test.args, yielded(body), at_once=True)

    def _unrolling(self, op: Loop) -> None:
        if marks.UNROLL.is_on(op):
            self.line("#pragma unroll")
        elif marks.ROLLED.is_on(op):
            self.line("#pragma unroll 1")

    def _loop(self, op: scf.ForOp) -> None:
        counter, *carried = op.body.block.args
        self._carry(op, carried)
        self.names.open()
        name, step = self.declare(counter, "i"), self[op.step]
        self._unrolling(op)
        advance = f"++{name}" if step.text == "1" else f"{name} += {step}"
        test = f"{name} < {self[op.ub].at_least(SUM)}"
        with self.braces(f"for ({self.type_name(counter)} {name} = {self[op.lb]}; {test}; {advance})"):
            self.block(op.body.block)
            self._assign(op.results, yielded(op.body.block), at_once=True)
        self.names.close()

    def _branch(self, op: scf.IfOp) -> None:
        for result in op.results:
            self.line(f"{_unless_used(result)}{self.type_name(result)} {self.declare(result)};")
        for heading, region in ((f"if ({self[op.cond]})", op.true_region), ("else", op.false_region)):
            if heading != "else" or (region.blocks and (op.results or len(region.block.ops) > 1)):
                with self.braces(heading):
                    self.block(region.block)
                    self._assign(op.results, yielded(region.block))
