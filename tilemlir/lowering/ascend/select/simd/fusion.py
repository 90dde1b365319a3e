"""Decides which neighbouring statements share a SIMD function, and which of those share a nest of loops.

    tile.reduce max %x, %m                          for each row:
    tile.parallel { e[i, j] = exp(x[i, j] - m[i]) }  ->   load x once; max, exp and sum in registers
    tile.reduce add %e, %s                            store s, and e or m only if something reads them later

A *run* is the statements that could stand side by side. They move down past other work, but never past what touches
their tiles, so a copy that waits for one ends its run. Nor does a run mix statements that wait for different gemms:
attention's softmax would then wait for the second gemm of the trip before, and the cube and the vector cores would
take turns.

Within a run, a statement joins a *nest* if the report's rules find that no slower. Arithmetic on one value for each
row often is slower, since alone it takes 64 rows at once. The nests of a run then share a function, with a barrier
where one needs what another stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, takewhile

from xdsl.dialects import scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.accesses import accesses, overwrites, users
from tilemlir.analysis.costs.ascend.vector_unit import function_cycles, ub_accesses
from tilemlir.analysis.structure import block_of, engines_under, in_order
from tilemlir.dialects.ascend.registers import MemoryBarrierOp, RegisterOp, lanes_of, scalar_type
from tilemlir.dialects.tile import AllocOp, GemmOp, ParallelOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.ascend.select.simd.memory import RegisterMemory
from tilemlir.lowering.ascend.select.simd.statements import Compiler, Statement
from tilemlir.lowering.ascend.select.vector.scalar_loops import Unvectorisable
from tilemlir.targets.figures import figures_of
from tilemlir.transforms.cleanup import erase, inline_block

# Each statement that joins a nest compiles all of it again, and a function has to fit the instruction cache.
_MOST_STATEMENTS = 16
# The cycles that saving a load or a store is worth, though the estimate hides it behind arithmetic: copies need UB too.
_ACCESS_CYCLES = 0.5


@dataclass(frozen=True)
class _Effects:
    touched: frozenset[SSAValue] = frozenset()
    written: frozenset[SSAValue] = frozenset()

    @staticmethod
    def of(*ops: Operation) -> _Effects:
        found = [access for op in ops for access in accesses(op)]
        return _Effects(frozenset(each.root for each in found), frozenset(each.root for each in found if each.writes))

    def meets(self, other: _Effects) -> bool:
        return bool(self.written & other.touched or self.touched & other.written)


@dataclass
class _Run:
    gemms: frozenset[Operation]
    ops: list[Statement] = field(default_factory=list)


@dataclass
class _Nest:
    ops: list[Statement]
    cost: float


class Fusion:
    def __init__(self, compiler: Compiler, fits: Callable[[Operation, Operation], bool]) -> None:
        """`fits` says whether UB holds all tiles that are live anywhere between two ops."""
        self._compiler, self._fits = compiler, fits
        self._figures = figures_of(compiler.target.name)
        self._effects = cache(_Effects.of)
        self._alone = cache(self._cost)

    def run(self, statements: Sequence[Statement]) -> list[RegisterMemory]:
        """Replaces those that have neighbours. The result says how each nest reads its tiles."""
        blocks: dict[Block, set[Operation]] = {}
        for op in statements:
            if self._compiler.written.isdisjoint(self._effects(op).touched):  # another block may be the writer
                blocks.setdefault(block_of(op), set()).add(op)
        runs = [run for block, ops in blocks.items() if len(ops) > 1 for run in self._runs(block, ops)]
        for ops, place in runs:
            for op in ops:
                block_of(op).detach_op(op)
                block_of(place).insert_op_before(op, place)
        return [memory for ops, _ in runs if len(ops) > 1 for memory in self._compile(ops)]

    # Runs

    def _runs(self, block: Block, candidates: set[Operation]) -> Iterator[tuple[list[Statement], Operation]]:
        """Each run, in order, with the op that it is to stand before."""
        time, gemms = {op: number for number, op in enumerate(block.ops)}, self._awaited_gemms(block, candidates)
        unended: list[_Run] = []
        place = next(iter(time))
        ended: list[tuple[list[Statement], Operation]] = []

        def end(count: int) -> None:
            nonlocal place
            for run in unended[:count]:
                place = max(place, run.ops[-1].next_op or place, key=time.__getitem__)
                ended.append((run.ops, place))
            del unended[:count]

        for op in time:
            effects = self._effects(op)
            met = [at for at, run in enumerate(unended, 1) if any(self._effects(own).meets(effects) for own in run.ops)]
            if not (op in candidates and isinstance(op, Statement) and self._alone(op) is not None):
                end(len(unended) if op.regions else max(met, default=0))
                continue
            if unended and not self._fits(unended[0].ops[0], op):
                end(len(unended))
            alike = (run for run in unended[max(met, default=1) - 1 :] if run.gemms == gemms[op])
            if (run := next((run for run in alike if len(run.ops) < _MOST_STATEMENTS), None)) is None:
                unended.append(run := _Run(gemms[op]))
            run.ops.append(op)
        end(len(unended))
        # An op that a run stands before must stay where it is, so it is none of the statements.
        moved = {op for ops, _ in ended for op in ops}
        for ops, place in ended:
            while place in moved and place.next_op is not None:
                place = place.next_op
            yield ops, place

    def _awaited_gemms(self, block: Block, candidates: set[Operation]) -> dict[Operation, frozenset[Operation]]:
        """The gemms of the block that each op has to wait for, in this trip or an earlier one."""
        behind: dict[SSAValue, frozenset[Operation]] = {}
        awaited: dict[Operation, frozenset[Operation]] = {}
        own = {op: frozenset[Operation](ops_of(op, GemmOp)) for op in block.ops}
        for op in [*own] * (1 + isinstance(block.parent_op(), scf.ForOp | scf.WhileOp)):
            if isinstance(op, AllocOp):
                behind.pop(op.result, None)
            effects = self._effects(op)
            awaited[op] = own[op].union(*(behind.get(tile, ()) for tile in effects.touched))
            behind.update(dict.fromkeys(effects.written, awaited[op]))
        # One that waits for none, such as a fill, goes with the statement that takes its result.
        taker: dict[SSAValue, Operation] = {}
        for op in reversed(own):
            takers = [taker[tile] for tile in self._effects(op).written if tile in taker]
            if op in candidates and not awaited[op] and takers and candidates.issuperset(takers):
                awaited[op] = frozenset.intersection(*(awaited[each] for each in takers))
            taker.update(dict.fromkeys(self._effects(op).touched, op))
        return awaited

    # Nests

    def _nests(self, ops: Sequence[Statement]) -> list[_Nest]:
        nests: list[_Nest] = []
        for op in ops:
            alone = self._alone(op) or 0.0
            for nest in reversed(nests):
                depends = any(self._effects(own).meets(self._effects(op)) for own in nest.ops)
                # Apart they would share a call too, but a barrier between them takes as long.
                apart = nest.cost + alone - (0 if depends else self._figures["vector_latency_cycles"])
                if (together := self._cost(*nest.ops, op)) is not None and together <= apart:
                    nest.ops, nest.cost = [*nest.ops, op], together
                    break
                if depends:
                    nests.append(_Nest([op], alone))
                    break
            else:
                nests.append(_Nest([op], alone))
        return nests

    def _cost(self, *ops: Statement) -> float | None:
        """In cycles, if they can be one nest."""
        b, block = Builder.before(ops[-1]), Block([scf.YieldOp()])
        trial = b.add(scf.IfOp(condition := b.true.value, [], Region(block)))
        try:
            function = self._compiler.compile(Builder.at_end(block, trial), ops, _unread(ops), paired=False).function
            if function is None:
                return 0.0
            return function_cycles(function, self._figures)[1] + _ACCESS_CYCLES * ub_accesses(function)
        except Unvectorisable:
            return None
        finally:
            erase(trial)
            assert isinstance(condition.owner, Operation)
            erase(condition.owner)

    # Functions

    def _compile(self, ops: Sequence[Statement]) -> Iterator[RegisterMemory]:
        nests = [(nest.ops, _unread(nest.ops)) for nest in self._nests(ops)]
        tiles = _Effects.of(*ops).written
        compiled = [self._compiler.compile(Builder.before(ops[0]), *nest) for nest in nests]
        for op in ops:
            erase(op)
        functions = [each.function for each in compiled if each.function is not None]
        for earlier, later in pairwise(functions):
            if self._may_join(earlier, later):
                _join(earlier, later)
        for tile in tiles:
            if isinstance(tile.owner, AllocOp) and not users(tile):
                _erase_with_views(tile.owner)
        return (each.memory for each in compiled)

    def _may_join(self, earlier: ParallelOp, later: ParallelOp) -> bool:
        """Not if another pipe waits for the earlier one alone, as the scalar unit does if it loads for the later."""
        block, engine = block_of(earlier), self._compiler.target.elementwise_engine
        between, effects = _between(earlier, later), _Effects.of(earlier)
        if _lanes(earlier) != _lanes(later) or effects.meets(_Effects.of(*between)):
            return False
        for tile in effects.written - _Effects.of(later).written:
            holders = in_order(block, (user for user in users(tile) if block.is_ancestor(user)))
            following = [op for op in holders[holders.index(earlier) + 1 :] if op is not later]
            if following and not following[0].regions and engines_under(following[0]) != [engine]:
                return False
        return True


def _unread(ops: Sequence[Statement]) -> set[SSAValue]:
    """The tiles of which no other op reads what these leave in them."""
    block, unread = block_of(ops[0]), set[SSAValue]()
    for tile, writer in {tile: op for op in ops for tile in _Effects.of(op).written}.items():
        if isinstance(tile.owner, AllocOp) and block_of(tile.owner) is block:
            holders = in_order(block, users(tile))
            later = [op for op in holders[holders.index(writer) :] if op not in ops]
            if not later or overwrites(later[0], tile):
                unread.add(tile)
    return unread


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    while (following := first.next_op) is not last and following is not None:
        yield (first := following)


def _lanes(function: ParallelOp) -> set[int]:
    held = (value for op in ops_of(function, RegisterOp) for value in op.registers)
    return {lanes_of(value) for value in held if scalar_type(value) != i1}


def _join(earlier: ParallelOp, later: ParallelOp) -> None:
    """Moves the body of one function to the start of the next."""
    body = list(earlier.body.block.ops)
    unordered = takewhile(lambda op: not isinstance(op, MemoryBarrierOp), reversed(body))
    if _Effects.of(*unordered).meets(_Effects.of(later)):
        Builder.at_start(later.body.block, later).add(MemoryBarrierOp())
    inline_block(earlier.body.block, InsertPoint.at_start(later.body.block), later.indices)
    later.location = earlier.location
    erase(earlier)


def _erase_with_views(op: Operation) -> None:
    for use in list(op.results[0].uses):
        _erase_with_views(use.operation)
    erase(op)
