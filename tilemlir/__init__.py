"""A tile compiler: one source for CUDA and Ascend C, race-checked on a CPU."""
