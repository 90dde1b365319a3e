"""`python -m tests.fuzz_python`: compares generated Python kernels with CPython's run of the same text."""

import argparse
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.fuzz_python.generator import program_from
from tests.fuzz_python.shrink import shrink
from tests.fuzz_python.trial import TOO_SLOW, find_failure, script
from tilemlir.targets import all_targets

TARGETS = ["interpret", *all_targets()]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz_python", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("--targets", type=lambda text: text.split(","), default=["interpret"], help="with commas; default: interpret")
    add("--count", type=int, default=1000, help="programs for each target")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    add("--first", type=int, default=0, help="the number of the seed's first program to try")
    add("--jobs", type=int, default=1, help="processes")
    add("--shrink", type=int, default=150, metavar="N", help="attempts at shrinking each failure; 0 skips it")
    add("--out", type=Path, default=Path("build/fuzz-python"), help="where failures are saved")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"unknown target {min(unknown)}; the targets are {', '.join(TARGETS)}")
    if min(options.count, options.jobs) < 1:
        parser.error("--count and --jobs must be at least 1")
    return options


def try_program(options, target, name):
    """The failure, if there is one, and the script that shows it."""
    program = program_from(name, target)
    if not (failure := find_failure(program, target)):
        return None, ""
    if failure.cause != TOO_SLOW:  # each attempt would take as long
        program, failure = shrink(program, failure, target, options.shrink)
    return failure, script(program, target, failure)


def run_target(options, target, run, causes):
    names = [f"{options.seed}-{options.first + number}" for number in range(options.count)]
    verdicts, started = Counter(), time.monotonic()
    for name, (failure, text) in zip(names, run(partial(try_program, options, target), names), strict=True):
        verdicts[failure.verdict if failure else "agreed"] += 1
        if failure:
            causes[f"{target}: {failure.cause}"].append(name)
            options.out.mkdir(parents=True, exist_ok=True)
            (path := options.out / f"{name}-{target}.py").write_text(text)
            print(f"{path}: {failure.cause}", *[text] * bool(options.shrink), sep="\n", flush=True)
        if verdicts.total() % (500 if target == "interpret" else 50) == 0:
            print(f"{target}: {verdicts.total()} programs, {verdicts['agreed']} agreed", flush=True)
    counts = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in ("agreed", "refused", "wrong"))
    return f"  {target}: {counts}, in {time.monotonic() - started:.0f} s"


def main():
    options, causes = parse_options(), defaultdict(list)
    print(title := f"seed {options.seed}, programs {options.first} to {options.first + options.count - 1}", flush=True)
    with ProcessPoolExecutor(options.jobs) as pool:
        totals = [run_target(options, t, pool.map if options.jobs > 1 else map, causes) for t in options.targets]
    if causes:
        print("\nFailures by cause:")
    for cause, names in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):6}  {cause} ({', '.join(names[:3])})")
    print(f"\n{title}", *totals, sep="\n")
    return 1 if causes else 0


if __name__ == "__main__":
    # The compiler and the Ascend model cache each program that they build, and these will not come again.
    with tempfile.TemporaryDirectory() as cache:
        os.environ |= {"XDG_CACHE_HOME": cache, "TILEMLIR_DISABLE_CACHE": "1"}
        sys.exit(main())
