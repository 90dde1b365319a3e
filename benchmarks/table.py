"""One table: tilemlir beside Triton and TileLang, all compiled in this run, and its estimates beside their marks.

It needs Linux and no device. docs/performance.md has the method and the main figures.
"""

import argparse
import compileall
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import COLUMNS, HEADS, LENGTH, ROWS, SIZE
from benchmarks.cpu import processor
from benchmarks.llm import CASES
from benchmarks.llm.code import Trip, read_trip
from benchmarks.machine_code import MachineCode, read_cubin

ROOT = Path(__file__).resolve().parents[1]
KERNELS = ("gemm_relu", "attention", "softmax", "rmsnorm")
NVIDIA, ASCEND = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a"), ("dav-2201", "dav-3510")
PARTS = ("compile", "code", "llm", "estimates", "growth", "huawei")


@dataclass(frozen=True)
class Row:
    measure: str
    case: str
    cells: tuple[str, ...]
    mark: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Contender:
    name: str
    python: str | None

    def version(self) -> str:
        if self.python is None:
            return "not installed"
        script = f"from importlib.metadata import version; print(version('{self.name.lower()}'))"
        return subprocess.run([self.python, "-c", script], capture_output=True, text=True).stdout.strip()

    def compile(self, folder: str, jobs: list[str], **settings: str) -> tuple[float, float] | None:
        """The CPU seconds and peak MiB of one new process and those that it starts. `folder` also holds its cache."""
        if self.python is None:
            return None
        caches = dict.fromkeys(("XDG_CACHE_HOME", "TILEMLIR_CACHE_DIR", "TRITON_HOME", "TRITON_CACHE_DIR"), folder)
        environment = {**os.environ, **caches, "TILELANG_CACHE_DIR": folder, "TILEMLIR_DISABLE_CACHE": "0", **settings}
        environment |= {"TRITON_DEFAULT_FP_FUSION": "1", "CUDA_CACHE_DISABLE": "1"}
        command = [self.python, "-m", f"benchmarks.contenders.with_{self.name.lower()}", folder, *jobs]
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        built = all(cubin_in(folder, *job.split(":")).exists() for job in jobs)
        return (usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024) if built else None


def cubin_in(folder: str, kernel: str, target: str) -> Path:
    return Path(folder, f"{kernel}-{target}.cubin")


def compile_rows(contenders: list[Contender], runs: int) -> Iterator[Row]:
    """The contenders take turns, so that they see the same load."""
    for kernel in KERNELS[:2]:
        found: dict[str, list[tuple[float, float] | None]] = {}
        job = [f"{kernel}:sm_90a"]
        for _ in range(runs):
            for contender in contenders:
                with tempfile.TemporaryDirectory() as folder:
                    for state in ("cold", "hit"):
                        found.setdefault(f"{contender.name} {state}", []).append(contender.compile(folder, job))
            with tempfile.TemporaryDirectory() as folder:
                found.setdefault("both", []).append(contenders[0].compile(folder, job, BOTH_VARIANTS="1"))
        medians = {
            name: [statistics.median(column) for column in zip(*values, strict=True)] if all(values) else None
            for name, values in found.items()
        }
        yield from _beside_triton(kernel, medians, [contender.name for contender in contenders])


def _beside_triton(kernel: str, medians: dict[str, list[float] | None], names: list[str]) -> Iterator[Row]:
    cold, hit = ([medians[f"{name} {state}"] for name in names] for state in ("cold", "hit"))
    for measure, values, at, most in (
        ("Cold compile, CPU seconds", cold, 0, 1.0),
        ("The same for `kernel.cubin`, with both variants", [medians["both"]], 0, None),
        ("Cold compile, peak MiB", cold, 1, 1.0),
        ("Cache hit, CPU seconds", hit, 0, 0.25),
    ):
        cells = [f"{value[at]:.{2 - 2 * at}f}" if value else "none" for value in values]
        ratio = values[0][at] / cold[1][at] if values[0] and cold[1] else None
        cells[0] += f" ({ratio:.2f})" if ratio else ""
        mark = f"at most {most} of Triton's, cold" if most else ""
        yield Row(measure, f"`{kernel}`, `sm_90a`", tuple(cells), mark, ratio <= most if ratio and most else None)


def code_rows(contenders: list[Contender], targets: list[str]) -> Iterator[Row]:
    def codes(contender: Contender, kernel: str, **settings: str) -> list[MachineCode | None]:
        with tempfile.TemporaryDirectory() as folder:
            contender.compile(folder, [f"{kernel}:{target}" for target in targets], **settings)
            cubins = (cubin_in(folder, kernel, target) for target in targets)
            return [read_cubin(cubin) if cubin.exists() else None for cubin in cubins]

    in_python = []
    for kernel in KERNELS:
        columns = [codes(contender, kernel) for contender in contenders]
        in_python.append(_beside_mlir(kernel, codes(contenders[0], kernel, IN_PYTHON="1"), columns[0]))
        for target, (ours, *peers) in zip(targets, zip(*columns, strict=True), strict=True):
            counts = [peer.per_step_of(ours) for peer in peers if peer and ours]
            marked = kernel in KERNELS[:2] and target in ("sm_90a", "sm_100a") and bool(ours and counts)
            yield Row(
                "Instructions, registers, stack bytes",
                f"`{kernel}`, `{target}`",
                tuple(str(code or "none") for code in (ours, *peers)),
                "no longer than the better peer" * marked,
                ours.instructions <= min(counts) if marked else None,
            )
    yield from in_python


def _beside_mlir(kernel: str, python: list[MachineCode | None], mlir: list[MachineCode | None]) -> Row:
    cell = ", ".join(str(code.instructions if code else "none") for code in python)
    met = all(a and b and abs(a.instructions / b.instructions - 1) <= 0.02 for a, b in zip(python, mlir, strict=True))
    return Row("Instructions in Python, on the same targets", f"`{kernel}`", (cell,), "within 2% of the MLIR", met)


def llm_rows(contenders: list[Contender]) -> Iterator[Row]:
    """TileLang compiles the same sources. Triton cannot."""

    def trips(contender: Contender) -> list[Trip | None]:
        with tempfile.TemporaryDirectory() as folder:
            contender.compile(folder, [f"{name}:sm_90a" for name in CASES])
            cubins = {name: cubin_in(folder, name, "sm_90a") for name in CASES}
            return [read_trip(cubin, CASES[name].trips) if cubin.exists() else None for name, cubin in cubins.items()]

    for (name, case), ours, theirs in zip(CASES.items(), trips(contenders[0]), trips(contenders[2]), strict=True):
        met = bool(ours and ours.is_complete and ours.instructions <= (case.mark or 0) and not ours.stack_bytes)
        cells, mark = (str(ours or "none"), "", str(theirs or "none")), f"{case.mark}, no spills" * bool(case.mark)
        yield Row("Executed instructions in a trip, `sm_90a`", f"`{name}`", cells, mark, met if mark else None)


def estimate_rows() -> Iterator[Row]:
    from benchmarks import calibration
    from benchmarks.calibration import attention, estimate, gemm, streaming_add
    from tilemlir.targets.figures import figures_of

    def sample(name: str) -> Path:
        return calibration.KERNELS / f"{name}.mlir"

    for target in ASCEND:
        point = next(calibration.vendor_gemm_points(target))
        cell = f"{point.error:+.0%} ({point.use})"
        yield Row("Model's error on the vendor's GEMM", f"`{target}`", (cell,), "within 15%", abs(point.error) <= 0.15)
    for target, least in zip(ASCEND, (0.80, 0.95), strict=True):
        use = estimate(sample("gemm_relu"), target, *gemm(SIZE, SIZE, SIZE)).busy["cube M"]
        yield Row("Estimated cube use", f"`gemm_relu`, `{target}`", (f"{use:.0%}",), f"{least:.0%}", use >= least)
    targets = ("sm_80", "sm_90a", "sm_100a", *ASCEND)
    for target in targets:
        busy = estimate(sample("attention"), target, *attention(HEADS, LENGTH)).busy
        resource, use = max(busy.items(), key=lambda item: item[1])
        cell = f"{use:.0%} ({resource})"
        yield Row("Estimated busiest resource", f"`attention`, `{target}`", (cell,), "80%", use >= 0.8)

    def streams(times: int) -> dict[str, tuple[object, ...]]:
        rows = (ROWS * times, COLUMNS)
        return {
            "add": (streaming_add(2048, 8192, times=times),),
            "softmax": (sample("softmax"), rows, rows),
            "rmsnorm": (sample("rmsnorm"), rows, rows[1:], rows, 1e-6),
        }

    for name in streams(1):
        for target in targets:
            usual, large = (estimate(streams(n)[name][0], target, *streams(n)[name][1:]) for n in (1, 8))
            sustained = figures_of(target)["dram_efficiency"]
            share, later = (found.work.roofline_seconds / sustained / found.seconds for found in (usual, large))
            cell = f"{share:.1%} (DRAM {usual.busy['DRAM']:.0%} busy); {later:.1%} at 8 times the size"
            measure = "Estimated share of the rate that copies sustain"
            yield Row(measure, f"`{name}`, `{target}`", (cell,), "85%", share >= 0.85)


def growth_rows(runs: int) -> Iterator[Row]:
    def measure(target: str, size: str) -> list[float]:
        return [min(column) for column in zip(*(once(target, size) for _ in range(runs)), strict=True)]

    def once(target: str, size: str) -> list[float]:
        command = [sys.executable, "-m", "benchmarks.growth", target, size]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        return json.loads(subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True).stdout)

    for target in ("sm_90a", "dav-2201"):
        seconds, memory = measure(target, "512x512x512")
        for size in ("5120x512x512", "512x512x5120"):
            more_seconds, more_memory = measure(target, size)
            ratios = more_seconds / seconds, more_memory / max(memory, 1)
            cell = f"{ratios[0]:.1f} times the time, {ratios[1]:.1f} the memory"
            yield Row("Simulating ten times 512x512x512", f"{size}, `{target}`", (cell,), "10", max(ratios) <= 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--targets", nargs="+", choices=NVIDIA, default=NVIDIA, help="those whose code is compared")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--triton", metavar="PYTHON", default=ROOT / ".venv-peers/bin/python")
    parser.add_argument("--tilelang", metavar="PYTHON", default=ROOT / ".venv-tilelang/bin/python")
    options = parser.parse_args()
    pythons = {"tilemlir": sys.executable, "Triton": options.triton, "TileLang": options.tilelang}
    contenders = [Contender(name, os.path.abspath(p) if os.path.exists(p) else None) for name, p in pythons.items()]
    compileall.compile_dir(ROOT / "tilemlir", quiet=1)  # as pip has done for the others
    parts = {
        "compile": compile_rows(contenders, options.runs),
        "code": code_rows(contenders, list(options.targets)),
        "llm": llm_rows(contenders),
        "estimates": estimate_rows(),
        "growth": growth_rows(options.runs),
    }
    print(f"{processor()}, Python {platform.python_version()}\n")
    names = " | ".join(f"{contender.name} {contender.version()}" for contender in contenders)
    print(f"| Measure | Case | {names} | Mark | Met |\n|---|---|---|---|---|---|---|")
    measure = ""
    for row in (row for part in parts if part in options.parts for row in parts[part]):
        heading, measure = row.measure * (row.measure != measure), row.measure
        cells = " | ".join((*row.cells, "", "")[:3])
        met = {True: "yes", False: "**no**", None: ""}[row.met]
        print(f"| {heading} | {row.case} | {cells} | {row.mark} | {met} |", flush=True)
    if "huawei" in options.parts:
        sys.exit(subprocess.run([sys.executable, "-m", "benchmarks.huawei"], cwd=ROOT).returncode)


if __name__ == "__main__":
    main()
