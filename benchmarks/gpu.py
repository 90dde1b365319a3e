"""Times the samples and the LLM workloads on a GPU, beside what a PyTorch user would otherwise run, and the estimate.

Every contender's answer is checked before it is timed. Contenders take turns, so that they see the same clocks, and
the L2 cache is overwritten before each timed call. A time is the median over CUDA events.

The run ends within `--minutes`. Other processes compile our kernels meanwhile, and each workload may take twice its
share of the time that is left. A slow contender is called fewer times, and a further peer that finds that share spent
is left out. A peer's compilation cannot be interrupted, so at the limit a timer prints the results and ends the run.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.pool import AsyncResult
from pathlib import Path
from types import SimpleNamespace

import torch

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH, peers
from benchmarks.workloads import A_COPY, WORKLOADS, Contender, Workload
from examples.tuned_gemm import TILES, gemm, tuned_gemm
from tilemlir.api.kernel import Kernel
from tilemlir.api.targeting import target_of_device
from tilemlir.runtime.cuda_driver import find_card

KERNELS = Path(__file__).resolve().parents[1] / "examples" / "kernels"
EVERY = {**WORKLOADS, **{name: partial(peers.workloads, name) for name in CASES}}
TUNED = [{"rows": rows, "columns": columns, "splits": splits} for rows, columns in TILES for splits in (1, 2, 4)]
# More than any L2. Writing it also keeps the card busy while Python prepares the call that is timed.
FLUSH_BYTES = 512 << 20
OURS = "tilemlir"
TIMING_SECONDS, LEAST_REPEATS, SUMMARY_SECONDS = 0.3, 2, 20
"""For one contender's timed calls, and for the last estimates."""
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


def compile_ahead(name: str, target: str, small: bool, config: dict[str, int] | None) -> None:
    """Leaves in the cache what a call with aligned tensors loads."""
    executable = (gemm.compile(**config) if config else compile_kernel(name, target, small))._executable_for(target)
    for kernel in executable.build.kernels:
        executable.cubin(target, kernel.position)


class Bench:
    def __init__(self, device: SimpleNamespace, repeats: int, small: bool, seconds: float) -> None:
        self._device, self._repeats, self._end = device, repeats, time.monotonic() + seconds
        self._flush = torch.empty(1024 if small else FLUSH_BYTES, dtype=torch.uint8, device=device.kind)
        self.failures: list[str] = []
        self.left_out: list[str] = []
        self.speeds: dict[str, float] = {}
        """The best peer's time over ours."""
        self.times: dict[str, tuple[float, AsyncResult]] = {}
        """Ours, and the model's. It can take seconds, so other processes work that out meanwhile."""
        self.pool = multiprocessing.get_context("spawn").Pool(max(min(8, len(os.sched_getaffinity(0)) - 2), 1))
        self._timer = threading.Timer(seconds, self._give_up)
        self._timer.daemon = True
        self._timer.start()

    def seconds_left(self) -> float:
        """For the workloads."""
        return self._end - SUMMARY_SECONDS - time.monotonic()

    def _give_up(self) -> None:
        self.failures.append("the time ran out")
        self.summarise()
        sys.stdout.flush()
        os._exit(1)

    def run(self, name: str, workload: Workload, kernel: Kernel, until: float) -> None:
        """After `until`, it starts no peer if it has one already."""
        print(f"\n{(label := f'{name} {workload.label}')}", flush=True)
        right = []
        for contender in [Contender(OURS, partial(self._device.call, kernel, workload.args)), *workload.peers]:
            if time.monotonic() > until and any(each.name not in (OURS, A_COPY) for each in right):
                print(f"  {contender.name:44} left out, as this workload's time is spent", flush=True)
                self.left_out += [f"{label}, {contender.name}"]
            elif problem := self._check(contender, workload):
                print(f"  {contender.name:44} {problem}", flush=True)
                self.failures += [f"{label}, {contender.name}"] * (contender.name == OURS or "WRONG" in problem)
            else:
                right.append(contender)
        medians, repeats = {}, {each.run: self._affordable(each.run) for each in right}
        for contender, times in zip(right, self._device_times(repeats), strict=True):
            low, medians[contender.name], high = statistics.quantiles(times, n=4, method="inclusive")
            spread = f"{medians[contender.name]:9.1f} us ({low:.1f} to {high:.1f})"
            rate = f"{workload.work / medians[contender.name] / 1e6:8.2f} {workload.unit}"
            host = self._host_time(contender.run, repeats[contender.run] // 2)
            print(f"  {contender.name:44} {spread} {rate}; host {host:.0f} us; {len(times)} calls", flush=True)
        medians.pop(A_COPY, None)
        if ours := medians.pop(OURS, None):
            described = list(map(for_the_model, workload.args))
            estimate = self.pool.apply_async(estimate_us, (kernel.ir, kernel.target, described, find_card(0).cores))
            self.times[label] = ours, estimate
            if medians:
                self.speeds[label] = min(medians.values()) / ours

    def summarise(self) -> None:
        for _, estimate in list(self.times.values()):
            estimate.wait(max(self._end - 1 - time.monotonic(), 0))
        self._timer.cancel()
        print(
            "\n| Workload | us | Speed, as a share of the best peer's | Estimated, us | Error |\n|---|---|---|---|---|"
        )
        for label, (ours, estimate) in list(self.times.items()):
            speed = f"{self.speeds[label]:.2f}" if label in self.speeds else "no peer"
            try:
                model = f"{estimate.get(0):.1f} | {estimate.get(0) / ours - 1:+.0%}"
            except Exception as error:
                model = "none | "
                self.failures.append(f"the estimate of {label} ({str(error) or 'no time was left'})")
            print(f"| {label} | {ours:.1f} | {speed} | {model} |")
        self.pool.terminate()
        for group, names in (("samples", WORKLOADS), ("LLM workloads", CASES)):
            if speeds := {label: speed for label, speed in self.speeds.items() if label.split()[0] in names}:
                mean, slowest = statistics.geometric_mean(speeds.values()), min(speeds, key=speeds.get)
                least = f"the least is {speeds[slowest]:.2f} ({slowest})"
                print(f"\nThe geometric mean is {mean:.2f} for the {group}, and {least}.")
        if self.left_out:
            print(f"There was no time for: {'; '.join(self.left_out)}")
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

    def _affordable(self, call: Callable[[], object]) -> int:
        """The number of calls to time."""
        started = time.perf_counter()
        call()
        self._device.synchronize()
        return max(min(int(TIMING_SECONDS / (time.perf_counter() - started)), self._repeats), LEAST_REPEATS)

    def _device_times(self, repeats: dict[Callable[[], object], int]) -> list[list[float]]:
        """For each call, its microseconds on each repeat. A fifth as many calls warm up."""
        events = {call: [] for call in repeats}
        for turn in range(-(self._repeats // 5), self._repeats):
            for call in (call for call, count in repeats.items() if -(count // 5) <= turn < count):
                start, end = (self._device.Event(enable_timing=True) for _ in range(2))
                self._flush.zero_()
                start.record()
                call()
                end.record()
                events[call] += [(start, end)] * (turn >= 0)
        self._device.synchronize()
        return [[1000 * start.elapsed_time(end) for start, end in pairs] for pairs in events.values()]

    def _host_time(self, call: Callable[[], object], repeats: int) -> float:
        """The microseconds for which a call holds up Python."""
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            call()
            times.append(1e6 * (time.perf_counter() - started))
        self._device.synchronize()
        return statistics.median(times)


def compile_kernel(name: str, target: str, small: bool, args: Sequence[object] = ()) -> Kernel:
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
    parser.add_argument("--minutes", type=float, default=7.5, help="the most that the run may take (default: 7.5)")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see quickly that everything runs")
    options, started = parser.parse_args(arguments), time.monotonic()
    if unknown := set(options.kernels) - set(EVERY):
        parser.error(f"no benchmark for {', '.join(unknown)}")
    if options.repeats < LEAST_REPEATS:
        parser.error(f"--repeats is at least {LEAST_REPEATS}")
    if not 60 * options.minutes > SUMMARY_SECONDS:
        parser.error(f"--minutes must come to more than {SUMMARY_SECONDS} seconds")
    if device is CUDA and not torch.cuda.is_available():
        sys.exit("PyTorch sees no NVIDIA GPU, so nothing was run.")

    target = options.target or target_of_device("cuda", 0)
    print(f"{find_card(0).name}, target {target}, PyTorch {torch.__version__}")
    print(f"The median of up to {options.repeats} calls (and the quartiles); then what a call takes in Python.")
    torch.manual_seed(0)
    bench, names, ahead = Bench(device, options.repeats, options.small, 60 * options.minutes), [], {}
    for name in options.kernels or EVERY:
        if name in CASES and not CASES[name].runs_on(target):
            print(f"\n{name} needs fp8, which {target} lacks")
        else:
            names.append(name)
    # The tuner's kernels are the most, so they come last. This process compiles the first kernel itself.
    names.sort(key=lambda name: name == "tuned_gemm")
    for name in names[1:]:
        jobs = [(name, target, options.small, config) for config in (TUNED if name == "tuned_gemm" else [None])]
        ahead[name] = bench.pool.starmap_async(compile_ahead, jobs, chunksize=1)
    for done, name in enumerate(names):
        if (share := bench.seconds_left() / (len(names) - done)) <= 0:
            bench.failures.append(f"{name}, for which no time was left")
            continue
        if name in ahead:  # if that has failed or is late, this process compiles too
            ahead[name].wait(share / 2)
        try:
            for workload in made_on(device.kind, EVERY[name](options.small)):
                until = time.monotonic() + min(2 * share, bench.seconds_left())
                bench.run(name, workload, compile_kernel(name, target, options.small, workload.args), until)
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
