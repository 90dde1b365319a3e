"""Lets an op bring its own canonicalisation, which xDSL's `canonicalize` and `tile-simplify` apply."""

from __future__ import annotations

from xdsl.interfaces import HasCanonicalizationPatternsInterface
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern


class HasCanonicalForm(HasCanonicalizationPatternsInterface):
    def canonicalize(self, rewriter: PatternRewriter) -> None:
        """Rewrites the op if it has a simpler form. That must be right for every target, and after any pass."""
        raise NotImplementedError

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (Canonicalize(),)


class Canonicalize(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, HasCanonicalForm):
            op.canonicalize(rewriter)
