"""This sets our estimates beside Huawei's measurements of its own operators. None of our kernels has been timed."""

import argparse
import statistics
import sys
from pathlib import Path

from benchmarks.huawei.estimates import estimate
from benchmarks.huawei.measured import DRAWN, TABLES, draw
from tilemlir.performance.report import Report

PACKAGE = Path(__file__).resolve().parents[2] / ".venv-msopmodeling"
CLOSE = 1.3
SHAPES = "Operator | Shape | Chip | Huawei's, measured µs | Its DRAM use | Ours, estimated µs | Ratio | Tiles | Bound"
SUMMARY = f"Our estimate over Huawei's measurement | Geometric mean | With no lead counted | At most {CLOSE} | Worst"


def heading(names: str) -> str:
    return f"\n| {names} |\n|" + "---|" * len(names.split("|"))


def memory_seconds(report: Report) -> float:
    """The least bytes that must move, at the rate that DRAM sustains."""
    rate = report.figures["dram_gb_per_s"].value * report.figures["dram_efficiency"].value * 1e9
    return report.kernels[0].estimate.work.least_bytes / rate


def summary(name: str, ratios: list[float]) -> str:
    mean, modest = statistics.geometric_mean(ratios), statistics.geometric_mean([max(ratio, 1) for ratio in ratios])
    close = sum(ratio <= CLOSE for ratio in ratios)
    return f"| {name} | {mean:.2f} | {modest:.2f} | {close} of {len(ratios)} | {max(ratios):.2f} |"


def print_tables(package: Path, operators: list[str]) -> None:
    ratios: dict[str, list[float]] = {}
    print(f"\n{__doc__}\n{heading(SHAPES)}")
    for shape, measured in draw(package).items():
        if shape.operator in operators:
            config, report = estimate(shape)
            ours, name = report.seconds * 1e6, shape.operator * (shape.operator not in ratios)
            ratios.setdefault(shape.operator, []).append(ours / measured)
            tiles, bound = "x".join(map(str, config.values())), report.kernels[0].estimate.bottleneck
            use = memory_seconds(report) * 1e6 / measured
            times = f"{measured:.1f} | {use:.0%} | {ours:.1f} | {ours / measured:.2f}"
            print(f"| {name} | {shape} | {shape.chip} | {times} | {tiles} | {bound} |", flush=True)
    print(heading(SUMMARY))
    ratios["All"] = [ratio for own in ratios.values() for ratio in own]
    for name, own in ratios.items():
        print(summary(name, own))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.huawei", description=__doc__)
    parser.add_argument("--operators", nargs="+", choices=DRAWN, default=list(DRAWN))
    parser.add_argument("--package", type=Path, default=PACKAGE, help="the folder where msopmodeling is installed")
    options = parser.parse_args()
    if not (options.package / TABLES).is_dir():
        sys.exit(f"{options.package} does not hold msopmodeling; make bench installs it")
    print_tables(options.package, options.operators)


if __name__ == "__main__":
    main()
