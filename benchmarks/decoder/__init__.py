"""A Llama decoder layer as torch-mlir exports it, beside hand-written kernels for the same work."""

TOKENS, WIDTH, INNER, HEADS, KEY_HEADS, DEPTH = 4096, 4096, 14336, 32, 8, 128
