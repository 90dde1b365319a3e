"""Says in a sentence why the GPU tests or benchmarks cannot run, if so. The arguments name further modules to look for.

It imports nothing of ours, since it must work before anything is installed.
"""

import ctypes
import sys
from importlib.util import find_spec

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit("No NVIDIA GPU here (the driver's libcuda.so.1 is missing), so nothing was run.")
if status := driver.cuInit(0):
    sys.exit(f"No NVIDIA GPU here (the driver's cuInit gave error {status}), so nothing was run.")

modules = ["xdsl", "numpy", "ml_dtypes", "cuda.bindings", *sys.argv[1:]]
if missing := [name for name in modules if not (find_spec(name.partition(".")[0]) and find_spec(name))]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}, so nothing was run. See docs/running-on-a-gpu.md.")
