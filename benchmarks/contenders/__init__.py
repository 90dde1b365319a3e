"""The same four kernels, with the same tiles and 256 computing threads, for each compiler that is compared.

Each module is run in a new process, as `python -m benchmarks.contenders.NAME FOLDER KERNEL:TARGET...`, and leaves
`KERNEL-TARGET.cubin` in the folder. It imports only what its compiler needs, since the import is timed.
"""

import sys
from collections.abc import Callable

SIZE = 8192
HEADS, LENGTH, DEPTH = 32, 4096, 128
ROWS, COLUMNS = 32768, 4096


def stages(kernel: str, target: str) -> int:
    """For the peers, which must be told: as many as their examples use, where shared memory has the room."""
    small = target in ("sm_86", "sm_89")
    return (3 if kernel == "gemm_relu" else 2) - small


def serve(cubin: Callable[[str, str], bytes]) -> None:
    folder, *jobs = sys.argv[1:]
    for job in jobs:
        kernel, target = job.split(":")
        try:
            code = cubin(kernel, target)
        except Exception as error:  # the other rows are still worth having
            print(f"{job}: {type(error).__name__}: {str(error)[-400:]}", file=sys.stderr)
            continue
        with open(f"{folder}/{kernel}-{target}.cubin", "wb") as file:
            file.write(code)
