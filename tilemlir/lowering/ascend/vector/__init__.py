"""Elementwise work on the vector cores. docs/ascend-vector.md describes the passes and what they emit."""

from tilemlir.lowering.ascend.vector.emit import VECTOR_HELPERS, emit_vector

__all__ = ["VECTOR_HELPERS", "emit_vector"]
