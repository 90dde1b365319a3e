"""Prints the CPU seconds and the rise in peak memory, in MiB, of simulating the GEMM at MxNxK on a target."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import tilemlir
from benchmarks.cpu import PROGRAM, cpu_seconds


def resident_mebibytes(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def measure(target: str, m: int, n: int, k: int) -> tuple[float, float]:
    os.environ["TILEMLIR_SIMULATION_JOBS"] = "1"  # Workers would hide their memory.
    kernel = tilemlir.compile(PROGRAM, target=target)
    kernel.simulate(*np.ones((3, 8, 8), np.float16))  # pays for the imports and the build
    arrays = [np.ones(shape, np.float16) for shape in ((m, k), (k, n), (m, n))]
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    seconds, memory = cpu_seconds(), resident_mebibytes("VmRSS")
    kernel.simulate(*arrays)
    assert (arrays[2] == k).all()
    return cpu_seconds() - seconds, resident_mebibytes("VmHWM") - memory


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2].split("x")))))
