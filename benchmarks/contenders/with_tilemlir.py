"""The source holds a kernel for aligned tensors and one for any others. A call builds only the one that it needs."""

import os
from pathlib import Path

import tilemlir
from benchmarks.contenders import COLUMNS, HEADS, LENGTH, ROWS, SIZE, serve
from tilemlir.driver.nvrtc import compile_source

KERNELS = Path(__file__).resolve().parents[2] / "examples" / "kernels"
FIXED = {
    "gemm_relu": ("<?x?x", f"<{SIZE}x{SIZE}x"),
    "attention": ("<?x?x", f"<{HEADS}x{LENGTH}x"),
    "softmax": ("<?x?x", f"<{ROWS}x{COLUMNS}x"),
    "rmsnorm": ("<?x", f"<{ROWS}x"),
}


def cubin(kernel: str, target: str) -> bytes:
    if kernel not in FIXED:
        from benchmarks.llm import CASES, FAST_MATH
        from tilemlir import language

        compiled = tilemlir.compile(CASES[kernel].program(language), target=target, pass_configs=FAST_MATH)
    elif os.environ.get("IN_PYTHON"):
        from examples.python import PROGRAMS

        compiled = tilemlir.compile(str(PROGRAMS[kernel]).replace(*FIXED[kernel]), target=target)
    else:
        compiled = tilemlir.compile((KERNELS / f"{kernel}.mlir").read_text().replace(*FIXED[kernel]), target=target)
    if os.environ.get("BOTH_VARIANTS"):
        return compiled.cubin
    return compile_source(compiled._executable.build.source, target, 0).cubin  # what an aligned call loads


if __name__ == "__main__":
    serve(cubin)
