"""Generated Python kernels, compared with CPython's run of the same text. docs/testing.md says how to run them."""
