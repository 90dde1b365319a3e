"""Generated kernels with code for each thread, against CPython running each thread as a generator."""
