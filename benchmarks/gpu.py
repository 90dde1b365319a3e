"""Times the sample kernels on a GPU, each beside what a PyTorch user would otherwise run.

Every contender's answer is checked before it is timed. Contenders take turns, so that they see the same clocks, and
the L2 cache is overwritten before each timed call. A time is the median over CUDA events.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import tilemlir
from benchmarks.workloads import WORKLOADS, Contender, Workload

KERNELS = Path(__file__).resolve().parents[1] / "examples" / "kernels"
TARGETS = {(8, 0): "sm_80", (8, 6): "sm_86", (8, 9): "sm_89", (9, 0): "sm_90a"}
# More than any L2. Writing it also keeps the card busy while Python prepares the call that is timed.
FLUSH_BYTES = 512 << 20


def error_of(got: torch.Tensor, expected: torch.Tensor) -> float:
    """As in examples/kernels/cases.py: the largest |got - expected| / (|expected| + rms of expected)."""
    scale = expected.abs() + expected.square().mean().sqrt() + 1e-30
    return ((got.to(expected.dtype) - expected).abs() / scale).nan_to_num(nan=float("inf")).max().item()


def check(contender: Contender, workload: Workload) -> str:
    """What is wrong with the contender's answer, if anything."""
    workload.output.fill_(float("nan"))
    try:
        contender.run()
        torch.cuda.synchronize()
        error = error_of(*contender.answers()) if contender.answers else error_of(workload.output, workload.expected)
    except Exception as failure:  # the other rows are still worth having
        return f"FAILED: {type(failure).__name__}: {failure}"
    return "" if error <= workload.tolerance else f"WRONG: error {error:.3g}, tolerance {workload.tolerance:.3g}"


def device_times(calls: list[Callable[[], object]], repeats: int, flush: torch.Tensor) -> list[list[float]]:
    """For each call, its microseconds on each repeat."""
    events = [[] for _ in calls]
    warm_up = max(repeats // 5, 1)
    for _ in range(warm_up + repeats):
        for call, pairs in zip(calls, events, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            flush.zero_()
            start.record()
            call()
            end.record()
            pairs.append((start, end))
    torch.cuda.synchronize()
    return [[1000 * start.elapsed_time(end) for start, end in pairs[warm_up:]] for pairs in events]


def host_time(call: Callable[[], object], repeats: int) -> float:
    """The microseconds for which a call holds up Python."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - started))
    torch.cuda.synchronize()
    return statistics.median(times)


def run(workload: Workload, kernel: Callable[..., None], repeats: int, flush: torch.Tensor) -> bool:
    """Prints the workload's rows. Returns whether every contender was right."""
    print(f"\n{workload.label}", flush=True)
    contenders = [Contender("tilemlir", lambda: kernel(*workload.args)), *workload.peers]
    right = []
    for contender in contenders:
        if problem := check(contender, workload):
            print(f"  {contender.name:26} {problem}", flush=True)
        else:
            right.append(contender)
    for contender, times in zip(right, device_times([c.run for c in right], repeats, flush), strict=True):
        low, median, high = statistics.quantiles(times, n=4)
        rate = f"{workload.work / median / 1e6:8.2f} {workload.unit}"
        host = host_time(contender.run, repeats)
        print(
            f"  {contender.name:26} {median:9.1f} us ({low:.1f} to {high:.1f}) {rate}; host {host:.0f} us", flush=True
        )
    return len(right) == len(contenders)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--target", help="the default is the card's own")
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see quickly that everything runs")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(WORKLOADS):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if options.repeats < 2:
        parser.error("--repeats is at least 2")
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no NVIDIA GPU, so nothing was run.")

    target = options.target or TARGETS.get(torch.cuda.get_device_capability(), "sm_80")
    print(f"{torch.cuda.get_device_name()}, target {target}, PyTorch {torch.__version__}")
    print(f"The median of {options.repeats} calls (and the quartiles); then the time that a call takes in Python.")
    torch.manual_seed(0)
    flush = torch.empty(1024 if options.small else FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    outcomes = []
    for name in options.kernels or WORKLOADS:
        try:
            kernel = tilemlir.compile(KERNELS / f"{name}.mlir", target=target)
        except tilemlir.CompileError as error:
            print(f"\n{name} does not compile for {target}:\n{error}")
            outcomes.append(False)
            continue
        outcomes += [run(workload, kernel, options.repeats, flush) for workload in WORKLOADS[name](options.small)]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
