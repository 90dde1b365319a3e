"""Which samples run on which targets. The simulated tests and the GPU tests both follow these tables."""

KERNEL_TARGETS = {
    "gemm_relu": ("sm_90a", "dav-2201"),
    "add": ("sm_90a", "dav-2201"),
}

# Every ARGS line of every file in examples/programs runs on each of these.
PROGRAM_TARGETS = ()
