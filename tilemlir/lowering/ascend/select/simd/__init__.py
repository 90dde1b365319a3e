"""Elementwise work as SIMD vector functions, whose values stay in registers. docs/ascend-vector.md describes them."""
