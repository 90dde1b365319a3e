"""Applying rewrite patterns, and the steps that many of them share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import GreedyRewritePatternApplier, PatternRewriter, PatternRewriteWalker, RewritePattern
from xdsl.rewriter import InsertPoint

from tilemlir.analysis.structure import block_of, engine_of
from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile.traits import terminator


def apply_patterns(root: Operation, *patterns: RewritePattern, inner_first: bool = False) -> None:
    """Offers each op in `root` to the patterns once: in program order, or else backwards and from the inside out."""
    one = patterns[0] if len(patterns) == 1 else GreedyRewritePatternApplier(list(patterns), dce_enabled=False)
    walker = PatternRewriteWalker(one, inner_first, apply_recursively=False, walk_reverse=inner_first)
    try:
        walker.rewrite_region(root.regions[0])
    except CompileError as error:
        vars(error).pop("__notes__", None)  # the walker attaches the whole module, which tells a user nothing
        raise


def apply_to(ops: Sequence[Operation], pattern: RewritePattern) -> None:
    """For lowered kernels, where the walker would add 9 ms to attention's 4. The pattern may erase no later op."""
    for op in ops:
        pattern.match_and_rewrite(op, PatternRewriter(op))


SiteMaker = Callable[[Operation, PatternRewriter], Any]
Lowering = Callable[[SiteMaker], RewritePattern]
"""Makes a pattern for one kernel, given what makes that back end's `Site` for an op."""


def lowers(
    *kinds: type[Operation], engine: str = "", when: Callable[[Any], bool] | None = None
) -> Callable[[Callable[[Any, Any], None]], Lowering]:
    """Makes a `Lowering` of a function `(op, site)` that builds the replacement of `op` before it."""
    return lambda build: partial(_LowerOp, kinds, engine, when, build)


@dataclass
class _LowerOp(RewritePattern):
    kinds: tuple[type[Operation], ...]
    engine: str
    when: Callable[[Any], bool] | None
    build: Callable[[Any, Any], None]
    site_of: SiteMaker

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if type(op) in self.kinds and self.engine in ("", engine_of(op)) and (self.when is None or self.when(op)):
            self.build(op, self.site_of(op, rewriter))
            rewriter.erase(op)


def set_operand(rewriter: PatternRewriter, op: Operation, position: int, value: SSAValue) -> None:
    op.operands[position] = value
    rewriter.notify_op_modified(op)


def move(rewriter: PatternRewriter, op: Operation, point: InsertPoint) -> None:
    rewriter.insert(block_of(op).detach_op(op), point)


def inline_body(rewriter: PatternRewriter, body: Block, point: InsertPoint, arguments: Sequence[SSAValue] = ()) -> None:
    """Moves all but the terminator to `point`."""
    rewriter.erase(terminator(body))
    for argument, value in zip(body.args, arguments, strict=True):
        rewriter.replace_all_uses_with(argument, value)
    rewriter.inline_block(body, point)


def before_end(block: Block) -> InsertPoint:
    return InsertPoint.before(terminator(block))
