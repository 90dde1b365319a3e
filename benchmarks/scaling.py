"""How the compiler's time and memory grow with the number of operations in a kernel.

Each figure comes from a new process, which first compiles a tiny kernel so that imports are not counted.

Some steps are still quadratic, but do not dominate at 1,000 operations: packing the tiles of a memory, giving up
buffers until they fit, and comparing the windows of a block's accesses to a memref that it writes.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

TARGETS = ("sm_80", "sm_90a", "dav-2201")
SIZES = (100, 300, 1000)

_TYPES = """\
!in = memref<?x64xf16>
!out = memref<?x64xf32>
!operand = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!rows = !tile.buf<16x64xf32, fragment>
!sums = !tile.buf<16xf32, fragment>
"""


def _chain_step(n: int) -> str:
    """Four statements in a straight line, on two fresh tiles and on one that every step shares."""
    return f"""
    %row{n} = arith.constant {16 * n} : index
    %x{n} = tile.alloc : !rows
    %sum{n} = tile.alloc : !sums
    tile.copy %A[%row{n}, %c0] to %x{n} : !in, !rows
    tile.reduce add %x{n}, %sum{n} {{axis = 1}} : !rows, !sums
    tile.parallel (%i, %j) in (16, 64) {{
      %v = tile.load %kept[%i, %j] : !rows
      %s = tile.load %sum{n}[%i] : !sums
      %w = arith.addf %v, %s : f32
      tile.store %w, %kept[%i, %j] : !rows
    }}
    tile.copy %kept to %C[%row{n}, %c0] : !rows, !out"""


def _gemm_step(n: int) -> str:
    """A pipelined loop of a run-time length, with tiles of its own."""
    return f"""
    %row{n} = arith.constant {64 * n} : index
    %a{n} = tile.alloc : !operand
    %b{n} = tile.alloc : !operand
    %acc{n} = tile.alloc : !acc
    tile.fill %zero, %acc{n} : !acc
    scf.for %k = %c0 to %K step %c64 {{
      tile.copy %A[%k, %c0] to %a{n} : !in, !operand
      tile.copy %B[%k, %c0] to %b{n} : !in, !operand
      tile.gemm %a{n}, %b{n}, %acc{n} : !operand, !operand, !acc
    }}
    tile.copy %acc{n} to %C[%row{n}, %c0] : !acc, !out"""


def _copy_step(n: int) -> str:
    """Nothing but statements: the most that a number of operations can hold."""
    return f"""
    %row{n} = arith.constant {16 * n} : index
    tile.copy %A[%row{n}, %c0] to %kept : !in, !rows
    tile.copy %kept to %C[%row{n}, %c0] : !rows, !out"""


SHAPES: dict[str, Callable[[int], str]] = {"chain": _chain_step, "gemms": _gemm_step, "copies": _copy_step}


def program(shape: str, operations: int) -> str:
    """A kernel of about that many operations, one to a line."""
    steps = ""
    for n in count():
        if sum(line.strip() not in ("", "}") for line in steps.splitlines()) >= operations:
            break
        steps += SHAPES[shape](n)
    return f"""{_TYPES}
func.func @{shape}(%A: !in, %B: !in, %C: !out) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %K = memref.dim %A, %c0 : !in
  tile.launch (%block) in (%c1) {{
    %kept = tile.alloc : !rows
    tile.fill %zero, %kept : !rows{steps}
  }}
  return
}}
"""


class Cost(NamedTuple):
    seconds: dict[str, float]
    megabytes: float
    """How far the peak resident size rose."""

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


def time_stages(text: str, target: str) -> dict[str, float]:
    """The steps of `tilemlir.compile`, each with its CPU seconds."""
    from tilemlir.dialects import make_context
    from tilemlir.dialects.tile.language import check_module
    from tilemlir.driver.loading import load_module
    from tilemlir.driver.passes import run_passes
    from tilemlir.driver.pipelines import emit_source, standard_pipeline

    seconds: dict[str, float] = {}
    started = time.process_time()

    def finish(stage: str) -> None:
        seconds[stage] = time.process_time() - started - sum(seconds.values())

    module = load_module(text)
    check_module(module)
    finish("parse and verify")
    run_passes(make_context(), module, standard_pipeline(target), after=lambda done, _: finish(done.name))
    emit_source(module)
    finish("emit")
    return seconds


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(shape: str, target: str, operations: int) -> Cost:
    time_stages(program(shape, 1), target)
    before = peak_megabytes()
    return Cost(time_stages(program(shape, operations), target), peak_megabytes() - before)


def measure_afresh(shape: str, target: str, operations: int) -> Cost:
    command = [sys.executable, __file__, "--one", shape, target, str(operations)]
    return Cost(*json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, metavar="OPERATIONS")
    parser.add_argument("--passes", type=int, default=3, help="how many of the slowest passes to list (default: 3)")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        shape, target, operations = options.one
        print(json.dumps(measure(shape, target, int(operations))))
        return

    def row(label: str, values: list[float]) -> None:
        print(f"{label:36}" + "".join(f"{value:8.2f}" for value in values), flush=True)

    print(f"{'operations':36}" + "".join(f"{size:8}" for size in options.sizes))
    for shape in options.shapes:
        for target in options.targets:
            costs = [measure_afresh(shape, target, size) for size in options.sizes]
            row(f"{shape} on {target}: CPU seconds", [cost.total for cost in costs])
            largest = costs[-1].seconds
            for stage in sorted(largest, key=largest.__getitem__, reverse=True)[: options.passes]:
                row(f"    {stage}", [cost.seconds[stage] for cost in costs])
            row("  rise in peak memory, MiB", [cost.megabytes for cost in costs])


if __name__ == "__main__":
    main()
