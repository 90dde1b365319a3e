"""Prints the SASS instructions that a warp executes in one trip of each workload's main loop, with fast math.

The count follows the longest way through the trip, multiplies each inner loop by its trips, and divides an unrolled
main loop by its factor. A kernel without a loop is counted whole.

Shortest way: the count if every branch goes the cheaper way. Other loops: one trip of a producer's loop, or of a second
pass. Stack: each thread's bytes of spills or arrays. Loads: `producer` if other warps load; `ahead` or `waited for` if
the loop's own copies are asynchronous, by whether arithmetic comes before the wait; then the plain loads in a trip.
Narrowest load and store: over the whole kernel, indices and scales included, with how many instructions are that
narrow.
"""

import argparse
import tempfile
from pathlib import Path

import tilemlir
import tilemlir.language as T
from benchmarks.llm import CASES, FAST_MATH, Case
from benchmarks.llm.code import read_trip
from benchmarks.machine_code import dump
from tilemlir.driver.nvrtc import compile_source

COLUMNS = "Workload|Instructions|Mark|Shortest way|Other loops|Unit|Registers|Stack|Loads|Narrowest load, store"
FACTORS = {"half": 0.5, "twice": 2}


def row(label: str, case: Case, target: str, folder: Path, simulate: bool) -> list[object]:
    stem = folder / f"{label.replace(' ', '-')}-{target}"
    kernel = tilemlir.compile(case.program(T), target=target, pass_configs=FAST_MATH)
    source, cubin = kernel._executable.build.source, stem.with_suffix(".cubin")
    stem.with_suffix(".cu").write_text(source)
    cubin.write_bytes(compile_source(source, target, 0).cubin)  # what a call with aligned tensors loads
    stem.with_suffix(".sass").write_text(dump("-sass", cubin))
    trip = read_trip(cubin, case.trips)
    if simulate:
        case.check(tilemlir.compile(case.program(T, small=True), target=target, pass_configs=FAST_MATH).simulate)
    counts = [trip.count(), case.mark if target == "sm_90a" and case.mark else "", trip.shortest]
    counts.append(", ".join(map(str, trip.other_loops)))
    return [*counts, ", ".join(trip.units), trip.registers, trip.stack_bytes, trip.loads, trip.narrowest]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llm", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--tiles", nargs="+", choices=FACTORS, default=[], help="change each tile size in turn")
    parser.add_argument("--set", nargs="+", metavar="NAME=N", default=[], help="give these sizes to the factory")
    parser.add_argument("--simulate", action="store_true", help="also check the results, on small tensors")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="leave each .cu, .cubin and .sass file there")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in CASES]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(CASES)}")
    sizes = {name: int(value) for name, _, value in (text.partition("=") for text in options.set)}
    print(f"| {COLUMNS.replace('|', ' | ')} |\n{'|---' * (COLUMNS.count('|') + 1)}|")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := options.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for name in options.workloads or CASES:
            usual = CASES[name].sizes
            changes = [{tile: int(usual[tile] * FACTORS[f])} for tile in CASES[name].tiles for f in options.tiles]
            changes = [change for change in changes if all(change.values())]
            for change in changes or [{}]:
                label = " ".join([name, *(f"{key}={value}" for key, value in (sizes | change).items())])
                try:
                    cells = row(label, CASES[name].resized(sizes | change), options.target, folder, options.simulate)
                except (tilemlir.CompileError, tilemlir.SimulationError, AssertionError) as error:
                    cells = [f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"]
                print(f"| {' | '.join(map(str, [label, *cells]))} |", flush=True)


if __name__ == "__main__":
    main()
