"""Compiles one GEMM for Hopper and for Ascend, simulates both on the CPU, and compares them with the interpreter."""

import sys
import time
from pathlib import Path

import numpy as np

import tilemlir

PROGRAM = Path(__file__).parent / "kernels" / "gemm_relu.mlir"
SOURCES = {"sm_90a": Path("build/demo/gemm_relu.cu"), "dav-2201": Path("build/demo/gemm_relu.asc")}
M, N, K = 200, 520, 328  # no multiple of a tile, and more tiles than the two cores that are simulated


def main() -> None:
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((M, K)).astype(np.float16), rng.standard_normal((K, N)).astype(np.float16)
    expected = np.empty((M, N), np.float16)
    tilemlir.interpret(PROGRAM, a, b, expected)
    print(f"{PROGRAM.name}: C = relu(A @ B), with M = {M}, N = {N} and K = {K}")

    for target, path in SOURCES.items():
        started = time.perf_counter()
        kernel = tilemlir.compile(PROGRAM, target=target)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(kernel.source)
        compiled = time.perf_counter()
        print(f"\n{target}\n  compiled in {compiled - started:.1f} s to {path} ({kernel.source.count(chr(10))} lines)")

        c = np.full((M, N), np.nan, np.float16)
        kernel.simulate(a, b, c, cores=2)  # raises SimulationError for a race or any other broken rule
        print(f"  simulated in {time.perf_counter() - compiled:.1f} s, with no report from the checker")
        difference = np.abs(c.astype(np.float32) - expected).max()
        if not np.allclose(c, expected, rtol=2e-3, atol=1e-3):
            sys.exit(f"  DIFFERS from the interpreter, by up to {difference:.3g}")
        print(f"  matches the interpreter: values up to {expected.max():.3g} differ by {difference:.3g} at most")


if __name__ == "__main__":
    main()
