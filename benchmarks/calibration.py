"""The performance model beside measurements on hardware, with its error.

A point marked `fit` chose a figure in tilemlir/targets/figures.py. One marked `check` chose none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilemlir.cli.estimates import model_of
from tilemlir.performance.report import Estimate

KERNELS = Path(__file__).resolve().parents[1] / "examples" / "kernels"
FIT, CHECK = "fit", "check"


@dataclass(frozen=True)
class Point:
    group: str
    name: str
    use: str
    measured_us: float
    estimated_us: float

    @property
    def error(self) -> float:
        return self.estimated_us / self.measured_us - 1


model = cache(model_of)


def estimate(program: str | Path, target: str, *args: object) -> Estimate:
    (kernel,) = model(program, target).analyse(args).report.kernels
    return kernel.estimate


def gemm(m: int, n: int, k: int) -> tuple[object, ...]:
    return (m, k), (k, n), (m, n)


def attention(heads: int, length: int) -> tuple[object, ...]:
    return ((heads, length, 128),) * 4


ROWS = (32768, 4096)
# Ours, from docs/running-on-a-gpu.md. They belong to the kernels that were timed: measure again after tuning.
ON_H100 = [
    ("gemm_relu", "1024x1024x1024", gemm(1024, 1024, 1024), FIT, 17.0),
    ("gemm_relu", "2048x2048x2048", gemm(2048, 2048, 2048), CHECK, 28.3),
    ("gemm_relu", "4096x4096x4096", gemm(4096, 4096, 4096), FIT, 181.8),
    ("gemm_relu", "8192x8192x8192", gemm(8192, 8192, 8192), CHECK, 1634.5),
    ("gemm_relu", "8192x8192x1024", gemm(8192, 8192, 1024), CHECK, 203.1),
    ("gemm_relu", "128x32768x4096", gemm(128, 32768, 4096), CHECK, 105),
    ("gemm_relu", "512x512x16384", gemm(512, 512, 16384), CHECK, 149),
    ("gemm_relu", "4095x4097x4099", gemm(4095, 4097, 4099), CHECK, 1204.2),
    ("attention", "256x512x128", attention(256, 512), CHECK, 61.3),
    ("attention", "128x1024x128", attention(128, 1024), FIT, 81.3),
    ("attention", "96x2048x128", attention(96, 2048), CHECK, 194),
    ("attention", "32x4096x128", attention(32, 4096), CHECK, 229.2),
    ("attention", "16x8192x128", attention(16, 8192), CHECK, 434.1),
    ("softmax", "32768x4096", (ROWS, ROWS), FIT, 184.6),
    ("rmsnorm", "32768x4096", (ROWS, (4096,), ROWS, 1e-6), CHECK, 182.7),
]
# Other people's GEMMs on Hopper, from TileLang's benchmark/matmul (an H800) and Gluon's tutorial on persistence.
PUBLISHED_ON_HOPPER = [
    ("TileLang, 8192x8192x4096", gemm(8192, 8192, 4096), 746.8),
    ("TileLang, 8192x8192x8192", gemm(8192, 8192, 8192), 1449.9),
    ("cuBLAS, 8192x8192x8192", gemm(8192, 8192, 8192), 1663),
]
# Huawei's matmul_basic_api_high_performance, scenario 1: a tile's rows, then means over the cores.
VENDOR_GEMMS = {
    "dav-2201": (128, {"core time": 3670.7, "M": 3081.7, "MTE1": 2538.3, "MTE2": 3552.2, "FIX": 160.4}),
    "dav-3510": (256, {"core time": 2571.4, "M": 2564.8, "MTE1": 828.0, "MTE2": 1874.3, "FIX": 222.0}),
}
# Huawei's add_high_performance, cases 1, 2 and 4: cores, elements in a tile, stages, and the whole task's time.
VENDOR_ADDS = {
    "dav-2201": [(1, 4096, 1, 6909.6), (48, 4096, 1, 306.6), (48, 16384, 2, 264.0)],
    "dav-3510": [(1, 4096, 1, 8924.0), (64, 4096, 1, 310.5), (64, 16384, 2, 247.7)],
}


def vendor_gemm(rows: int) -> str:
    """The vendor's tiles, with four steps of K in each copy, and B stored by columns."""
    return f"""
!mat = memref<8192x8192xf16>
!a = !tile.buf<{rows}x256xf16, shared>
!b = !tile.buf<256x256xf16, shared>
!acc = !tile.buf<{rows}x256xf32, fragment>
func.func @gemm(%A: !mat, %B: !mat, %C: !mat) {{
  %c0 = arith.constant 0 : index
  %c256 = arith.constant 256 : index
  %size = arith.constant 8192 : index
  %rows = arith.constant {rows} : index
  %down = arith.constant {8192 // rows} : index
  %across = arith.constant 32 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%bn, %bm) in (%across, %down) {{
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %bm, %rows : index
    %n = arith.muli %bn, %c256 : index
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %size step %c256 {{
      tile.copy %A[%m, %k] to %a : !mat, !a
      tile.copy %B[%n, %k] to %b : !mat, !b
      tile.gemm %a, %b, %acc {{transpose_b}} : !a, !b, !acc
    }}
    tile.copy %acc to %C[%m, %n] : !acc, !mat
  }}
  return
}}"""


def streaming_add(blocks: int, width: int, stages: int | None = None, times: int = 1) -> str:
    """Z = X + Y on `times` x 8192x8192 elements of f16, as rows of `width` that the blocks take in turn."""
    rows, hint = times * 8192 * 8192 // width, f"{{tile.stages = {stages}}}" if stages else ""
    return f"""
!mat = memref<{rows}x{width}xf16>
!row = !tile.buf<1x{width}xf16, shared>
func.func @add(%X: !mat, %Y: !mat, %Z: !mat) {{
  %c0 = arith.constant 0 : index
  %blocks = arith.constant {blocks} : index
  %rows = arith.constant {rows} : index
  tile.launch (%block) in (%blocks) {{
    %x = tile.alloc : !row
    %y = tile.alloc : !row
    %z = tile.alloc : !row
    scf.for %row = %block to %rows step %blocks {{
      tile.copy %X[%row, %c0] to %x : !mat, !row
      tile.copy %Y[%row, %c0] to %y : !mat, !row
      tile.parallel (%i, %j) in (1, {width}) {{
        %a = tile.load %x[%i, %j] : !row
        %b = tile.load %y[%i, %j] : !row
        %sum = arith.addf %a, %b : f16
        tile.store %sum, %z[%i, %j] : !row
      }}
      tile.copy %z to %Z[%row, %c0] : !row, !mat
    }} {hint}
  }}
  return
}}"""


def on_h100() -> Iterator[Point]:
    for kernel, size, args, use, measured in ON_H100:
        seconds = estimate(KERNELS / f"{kernel}.mlir", "sm_90a", *args).seconds
        yield Point("H100, our kernels", f"`{kernel}` {size}", use, measured, seconds * 1e6)
    for name, args, measured in PUBLISHED_ON_HOPPER:
        seconds = estimate(KERNELS / "gemm_relu.mlir", "sm_90a", *args).seconds
        yield Point("Hopper, others' GEMMs", name, CHECK, measured, seconds * 1e6)


def vendor_gemm_points(target: str) -> Iterator[Point]:
    rows, measured = VENDOR_GEMMS[target]
    found = estimate(vendor_gemm(rows), target)
    for name, time in measured.items():
        share = 1 if name == "core time" else found.busy[f"cube {name}"]
        use = FIT if (target, name) in (("dav-2201", "MTE2"), ("dav-2201", "core time")) else CHECK
        yield Point(f"`{target}`, the vendor's GEMM", name, use, time, found.core_seconds * share * 1e6)


def vendor_add_points(target: str) -> Iterator[Point]:
    for cores, width, stages, measured in VENDOR_ADDS[target]:
        name = f"{cores} core{'s' * (cores > 1)}, {stages} stage{'s' * (stages > 1)}"
        seconds = estimate(streaming_add(cores, width, stages), target).seconds
        use = FIT if (target, cores) == ("dav-2201", 1) else CHECK
        yield Point(f"`{target}`, the vendor's add", name, use, measured, seconds * 1e6)


def points() -> Iterator[Point]:
    yield from on_h100()
    for target in VENDOR_GEMMS:
        yield from vendor_gemm_points(target)
        yield from vendor_add_points(target)


def main() -> None:
    print("| Chip | Work | Use | Measured, µs | Estimated, µs | Error |\n|---|---|---|---|---|---|")
    group = ""
    for point in points():
        heading, group = point.group * (point.group != group), point.group
        times = f"{point.measured_us:.1f} | {point.estimated_us:.1f}"
        print(f"| {heading} | {point.name} | {point.use} | {times} | {point.error:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
