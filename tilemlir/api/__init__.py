"""What users call: `compile`, `Kernel`, `interpret`, `jit` and `autotune`."""
