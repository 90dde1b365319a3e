"""Which samples run on which targets. The simulated tests and the GPU tests both follow these tables."""

from examples.kernels.cases import KERNELS

KERNEL_TARGETS = dict.fromkeys(
    KERNELS, ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120a", "dav-2201", "dav-3510")
)
# These differ little from others, so test_later_blackwells.py simulates only some cases on them.
LATER_BLACKWELLS = ("sm_103a", "sm_120a")

# Every ARGS line of every file in examples/programs runs on each of these.
PROGRAM_TARGETS = ("sm_80", "sm_90a", "sm_100a", "dav-2201", "dav-3510")
