"""Times the samples and the LLM workloads on a GPU, beside what a PyTorch user would otherwise run, and the estimate.

Every contender's answer is checked before it is timed. Contenders take turns, so that they see the same clocks, and
the L2 cache is overwritten before each timed call. A time is the median over CUDA events.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH, peers
from benchmarks.workloads import A_COPY, WORKLOADS, Contender, Workload
from examples.tuned_gemm import gemm, tuned_gemm
from tilemlir.api.kernel import Kernel
from tilemlir.api.targeting import target_of_device
from tilemlir.runtime.cuda_driver import find_card

KERNELS = Path(__file__).resolve().parents[1] / "examples" / "kernels"
EVERY = {**WORKLOADS, **{name: partial(peers.workloads, name) for name in CASES}}
# More than any L2. Writing it also keeps the card busy while Python prepares the call that is timed.
FLUSH_BYTES = 512 << 20
OURS = "tilemlir"
CUDA = SimpleNamespace(
    kind="cuda", Event=torch.cuda.Event, synchronize=torch.cuda.synchronize, call=lambda kernel, args: kernel(*args)
)
"""What a rehearsal with no card replaces."""


def error_of(got: torch.Tensor, expected: torch.Tensor) -> float:
    """As in examples/kernels/cases.py: the largest |got - expected| / (|expected| + rms of expected)."""
    expected = expected.float()
    scale = expected.abs() + expected.square().mean().sqrt() + 1e-30
    return ((got.float() - expected).abs() / scale).nan_to_num(nan=float("inf")).max().item()


def for_the_model(argument: object) -> object:
    """Integers steer a kernel, so it gets their values. Of other tensors it needs only the shape."""
    if not torch.is_tensor(argument):
        return argument
    return argument.cpu().numpy() if argument.dtype == torch.int32 else tuple(argument.shape)


def estimate_us(ir: str, target: str, args: Sequence[object], cores: int) -> float:
    return tilemlir.compile(ir, target=target).report(*args, figures={"cores": cores}).seconds * 1e6


class Bench:
    def __init__(self, device: SimpleNamespace, repeats: int, small: bool) -> None:
        self._device, self._repeats = device, repeats
        self._flush = torch.empty(1024 if small else FLUSH_BYTES, dtype=torch.uint8, device=device.kind)
        self.failures: list[str] = []
        self.speeds: dict[str, float] = {}
        """The best peer's time over ours."""
        self.times: dict[str, tuple[float, Future[float]]] = {}
        """Ours, and the model's. It can take seconds, so other processes work that out meanwhile."""
        self._pool = ProcessPoolExecutor(min(4, (os.cpu_count() or 1) // 2 or 1), multiprocessing.get_context("spawn"))

    def run(self, name: str, workload: Workload, kernel: Kernel) -> None:
        print(f"\n{(label := f'{name} {workload.label}')}", flush=True)
        right = []
        for contender in [Contender(OURS, partial(self._device.call, kernel, workload.args)), *workload.peers]:
            if problem := self._check(contender, workload):
                print(f"  {contender.name:44} {problem}", flush=True)
                self.failures += [f"{label}, {contender.name}"] * (contender.name == OURS or "WRONG" in problem)
            else:
                right.append(contender)
        medians = {}
        for contender, times in zip(right, self._device_times([c.run for c in right]), strict=True):
            low, medians[contender.name], high = statistics.quantiles(times, n=4, method="inclusive")
            spread = f"{medians[contender.name]:9.1f} us ({low:.1f} to {high:.1f})"
            rate = f"{workload.work / medians[contender.name] / 1e6:8.2f} {workload.unit}"
            print(f"  {contender.name:44} {spread} {rate}; host {self._host_time(contender.run):.0f} us", flush=True)
        medians.pop(A_COPY, None)
        if ours := medians.pop(OURS, None):
            described = list(map(for_the_model, workload.args))
            estimate = self._pool.submit(estimate_us, kernel.ir, kernel.target, described, find_card(0).cores)
            self.times[label] = ours, estimate
            if medians:
                self.speeds[label] = min(medians.values()) / ours

    def summarise(self) -> None:
        print(
            "\n| Workload | us | Speed, as a share of the best peer's | Estimated, us | Error |\n|---|---|---|---|---|"
        )
        for label, (ours, estimate) in self.times.items():
            speed = f"{self.speeds[label]:.2f}" if label in self.speeds else "no peer"
            if error := estimate.exception():
                self.failures.append(f"the estimate of {label} ({error})")
            model = "none | " if error else f"{estimate.result():.1f} | {estimate.result() / ours - 1:+.0%}"
            print(f"| {label} | {ours:.1f} | {speed} | {model} |")
        self._pool.shutdown()
        if self.speeds:
            mean, slowest = statistics.geometric_mean(self.speeds.values()), min(self.speeds, key=self.speeds.get)
            print(f"\nThe geometric mean is {mean:.2f}, and the least is {self.speeds[slowest]:.2f} ({slowest}).")
        if self.failures:
            print(f"These failed: {'; '.join(self.failures)}")

    def _check(self, contender: Contender, workload: Workload) -> str:
        """What is wrong with the contender's answer, if anything."""
        outputs = [(workload.args[position], expected) for position, expected in workload.expected.items()]
        for position in workload.expected:
            workload.args[position].view(torch.uint8).fill_(0 if position in workload.summed else 0xFF)  # NaN, or -1
        try:
            with warnings.catch_warnings(action="ignore"):  # SDPA gives each reason why a back end is unavailable
                contender.run()
                self._device.synchronize()
                error = max(error_of(*pair) for pair in (contender.answers() if contender.answers else outputs))
        except Exception as failure:  # the other rows are still worth having
            reason = f"{type(failure).__name__}: {failure}"
            return f"FAILED: {reason}" if contender.name == OURS else f"unavailable: {reason.splitlines()[0][:100]}"
        return "" if error <= workload.tolerance else f"WRONG: error {error:.3g}, tolerance {workload.tolerance:.3g}"

    def _device_times(self, calls: list[Callable[[], object]]) -> list[list[float]]:
        """For each call, its microseconds on each repeat."""
        events = [[] for _ in calls]
        warm_up = self._repeats // 5
        for _ in range(warm_up + self._repeats):
            for call, pairs in zip(calls, events, strict=True):
                start, end = (self._device.Event(enable_timing=True) for _ in range(2))
                self._flush.zero_()
                start.record()
                call()
                end.record()
                pairs.append((start, end))
        self._device.synchronize()
        return [[1000 * start.elapsed_time(end) for start, end in pairs[warm_up:]] for pairs in events]

    def _host_time(self, call: Callable[[], object]) -> float:
        """The microseconds for which a call holds up Python."""
        times = []
        for _ in range(self._repeats // 2):
            started = time.perf_counter()
            call()
            times.append(1e6 * (time.perf_counter() - started))
        self._device.synchronize()
        return statistics.median(times)


def compile_kernel(name: str, target: str, small: bool, args: Sequence[object]) -> Kernel:
    if name == "tuned_gemm":
        return tilemlir.compile(gemm.get_tir(**tuned_gemm.compile(*args).config), target=target)
    if name in CASES:
        return tilemlir.compile(CASES[name].program(T, small), target=target, pass_configs=FAST_MATH)
    return tilemlir.compile(KERNELS / f"{name}.mlir", target=target)


def main(arguments: Sequence[str] | None = None, device: SimpleNamespace = CUDA) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of {', '.join(EVERY)} (default: all)")
    parser.add_argument("--target", help="the default is the card's own")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see quickly that everything runs")
    options, started = parser.parse_args(arguments), time.monotonic()
    if unknown := set(options.kernels) - set(EVERY):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if options.repeats < 2:
        parser.error("--repeats is at least 2")
    if device is CUDA and not torch.cuda.is_available():
        sys.exit("PyTorch sees no NVIDIA GPU, so nothing was run.")

    target = options.target or target_of_device("cuda", 0)
    print(f"{find_card(0).name}, target {target}, PyTorch {torch.__version__}")
    print(f"The median of {options.repeats} calls (and the quartiles); then the time that a call takes in Python.")
    torch.manual_seed(0)
    bench = Bench(device, options.repeats, options.small)
    for name in options.kernels or EVERY:
        if name in CASES and not CASES[name].runs_on(target):
            print(f"\n{name} needs fp8, which {target} lacks")
            continue
        try:
            for workload in made_on(device.kind, EVERY[name](options.small)):
                bench.run(name, workload, compile_kernel(name, target, options.small, workload.args))
        except tilemlir.CompileError as error:
            print(f"\n{name} does not compile for {target}:\n{error}")
            bench.failures.append(name)
    bench.summarise()
    print(f"It took {time.monotonic() - started:.0f} seconds.")
    return int(bool(bench.failures))


def made_on(kind: str, workloads: Iterator[Workload]) -> Iterator[Workload]:
    """A default device slows every call of PyTorch's, so it holds only while the tensors are made."""
    while True:
        with torch.device(kind):
            workload = next(workloads, None)
        if workload is None:
            return
        yield workload


if __name__ == "__main__":
    sys.exit(main())
