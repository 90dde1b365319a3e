"""CPU seconds to compile the GEMM, and to simulate it at 512x512x512 with every check on.

Each run is a new process with an empty cache, and counts the time of the compilers and programs that it starts.
"""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / "examples" / "kernels" / "gemm_relu.mlir"
TARGETS = ("sm_90a", "dav-2201")
SIZE = 512


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(target: str) -> dict[str, float]:
    """Imports are part of what is measured."""
    seconds = {}

    def timed(step, action):
        started = cpu_seconds()
        result = action()
        seconds[step] = cpu_seconds() - started
        return result

    import tilemlir

    def compile_both_variants():
        kernel = tilemlir.compile(PROGRAM, target=target)
        assert kernel.source
        return kernel

    kernel = timed("import and compile to source", compile_both_variants)
    timed("compile to source again", compile_both_variants)

    import numpy as np

    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype(np.float16)
    expected = np.maximum(a.astype(np.float64) @ b.astype(np.float64), 0)
    for step in ("first simulation, with its build", "second simulation"):
        c = np.full((SIZE, SIZE), np.nan, np.float16)
        timed(step, lambda c=c: kernel.simulate(a, b, c))
        np.testing.assert_allclose(c, expected, rtol=2e-3, atol=1e-3)
    if target.startswith("sm_"):
        timed("source to cubin, both variants", lambda: kernel.cubin)
    return seconds


def measure_afresh(target: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = {
            **os.environ,
            "XDG_CACHE_HOME": cache,
            "OPENBLAS_NUM_THREADS": "1",
            "TILEMLIR_DISABLE_CACHE": "1",
        }
        command = [sys.executable, __file__, "--one", target]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--one", metavar="TARGET", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(options.one)))
        return
    print(f"{PROGRAM.name} at {SIZE}x{SIZE}x{SIZE}; {processor()}, Python {platform.python_version()}")
    print(f"CPU seconds: the median of {options.runs} runs (least to most)")
    for target in TARGETS:
        runs = [measure_afresh(target) for _ in range(options.runs)]
        for step in runs[0]:
            values = [run[step] for run in runs]
            print(f"{target:9} {step:34} {statistics.median(values):6.2f}  ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
