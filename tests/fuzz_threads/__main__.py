"""`python -m tests.fuzz_threads`: compares generated kernels with code for each thread with CPython's run of them."""

import argparse
import os
import random
import sys
import tempfile
from itertools import islice

from tests.fuzz_threads.generator import SHORTEST, programs
from tests.fuzz_threads.trial import find_failure, shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz_threads", description=__doc__.partition(": ")[2])
    parser.add_argument("--target", default="interpret")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=random.randrange(10**6), help="the first program's seed")
    parser.add_argument("--shrink", type=int, default=60, metavar="N", help="attempts; 0 does not print the program")
    parser.add_argument("--lines", type=int, metavar="N", help="skip longer programs, which take most of the time")
    options, failed = parser.parse_args(), 0
    if options.lines is not None and options.lines < SHORTEST:
        parser.error(f"--lines must be at least {SHORTEST}")
    for seed, program in islice(programs(options.first, options.lines), options.count):
        if failure := find_failure(program, options.target):
            failed += 1
            print(f"program {seed}: {failure}", flush=True)
            if options.shrink:
                print(shrink(program, options.target, options.shrink).source(), flush=True)
    print(f"{options.target}: {options.count - failed} of {options.count} programs agreed, from {options.first} on")
    return 1 if failed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # these programs will not come again
        os.environ |= {"XDG_CACHE_HOME": cache, "TILEMLIR_DISABLE_CACHE": "1"}
        sys.exit(main())
