"""`python -m tests.fuzz`: tries generated programs for as long as asked, or replays saved ones."""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.fuzz.generator import program_from
from tests.fuzz.oracle import find_failure
from tests.fuzz.program import Program
from tests.fuzz.shrink import shrink
from tests.support.end_to_end import on_gpu, simulate
from tilemlir.targets import all_targets

ALL_TARGETS = list(all_targets())


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__.partition(": ")[2])
    add = parser.add_argument
    add("files", nargs="*", type=Path, help="saved programs to replay, instead of generating any")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a fresh one")
    add("--targets", type=lambda text: text.split(","), default=ALL_TARGETS, help="with commas; default: all")
    add("--count", type=int, help="stop after this many programs")
    add("--minutes", type=float, help="stop after this long; default: 10, unless there is a count")
    add("--first", type=int, default=0, help="the number of the seed's first program to try")
    add("--jobs", type=int, default=1, help="processes")
    add("--assemble", action="store_true", help="on NVIDIA targets, build the cubin too")
    add("--gpu", action="store_true", help="run on this machine's GPU instead of the emulator, and shrink nothing")
    add("--shrink", type=int, default=60, metavar="N", help="attempts on the first failure of each cause")
    add("--out", type=Path, default=Path("build/fuzz"), help="where failures are saved")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(ALL_TARGETS):
        parser.error(f"unknown target {min(unknown)}; the targets are {', '.join(ALL_TARGETS)}")
    if missing := [path for path in options.files if not path.is_file()]:
        parser.error(f"no such file: {missing[0]}")
    if options.minutes is None:
        options.minutes = 10 if options.count is None else float("inf")
    return options


def try_program(options, name):
    trials, run = [], on_gpu if options.gpu else simulate
    for target in options.targets:
        program = Program.parse(name.read_text()) if options.files else program_from(name, target)
        trials.append((target, program, find_failure(program, target, options.assemble, run)))
    return trials


def outcomes(options):
    """Yields each name with its (target, program, failure) trials, until the count or the time is reached."""
    deadline = time.monotonic() + 60 * options.minutes
    numbers = itertools.islice(itertools.count(options.first), options.count)
    names = iter(options.files) if options.files else (f"{options.seed}-{number}" for number in numbers)
    with ProcessPoolExecutor(options.jobs) as pool:
        run, batch_size = (pool.map, 8 * options.jobs) if options.jobs > 1 else (map, 1)
        while time.monotonic() < deadline and (batch := list(itertools.islice(names, batch_size))):
            for name, outcome in zip(batch, run(partial(try_program, options), batch), strict=True):
                yield name.stem if options.files else name, outcome


def save(options, name, program, target, failure, is_new):
    if is_new and not options.gpu:
        program, failure = shrink(program, failure, target, options.assemble, options.shrink)
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"{name}-{target}.mlir"
    path.write_text(f"{program}// {target}: " + failure.message.strip().replace("\n", "\n// ") + "\n")
    print(f"{path}: {failure.cause}", flush=True)


def main():
    options, started = parse_options(), time.monotonic()
    features, causes, failed, count = Counter(), Counter(), Counter(), 0
    source = f"{len(options.files)} files" if options.files else f"seed {options.seed}"
    print(f"{source} on {', '.join(options.targets)}", flush=True)
    try:
        for name, trials in outcomes(options):
            count += 1
            features.update({feature for _, program, _ in trials for feature in program.features})
            for target, program, failure in trials:
                if failure:
                    failed[target] += 1
                    causes[failure.cause] += 1
                    save(options, name, program, target, failure, causes[failure.cause] == 1)
            if count % 50 == 0:
                print(f"{count} programs, {failed.total()} failures, {time.monotonic() - started:.0f} s", flush=True)
    except KeyboardInterrupt:
        print("interrupted")
    for title, counts in (("Programs with each feature", features), ("Failures by cause", causes)):
        if counts:
            print(f"\n{title}:", *(f"{number:6}  {key}" for key, number in counts.most_common()), sep="\n")
    print(f"\n{source}: {count} programs in {time.monotonic() - started:.0f} s")
    for target in options.targets:
        print(f"  {target}: {count - failed[target]} passed, {failed[target]} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    # The Ascend model caches each program that it builds, and these will not come again.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        sys.exit(main())
