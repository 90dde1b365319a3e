"""Elementwise work as calls of the vector unit. docs/ascend-vector.md describes them."""
