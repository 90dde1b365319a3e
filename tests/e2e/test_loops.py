"""`scf.while` and carried scalars on every target, against the same loops in Python."""

import numpy as np
import pytest

import tilemlir

# tests/examples/test_loops_on_other_targets.py has the rest.
TARGETS = ("sm_90a", "dav-2201")
PRELUDE = """!mat = memref<?x?xf16>
!out = memref<?x?xf32>
!ints = memref<?xi32>
!operand = !tile.buf<64x64xf16, shared>
!sums = !tile.buf<64x64xf32, fragment>
!peaks = !tile.buf<64xf32, fragment>
!row = !tile.buf<64xi32, shared>
"""


def function(parameters, body):
    constants = [f"%c{n} = arith.constant {n} : index\n%i{n} = arith.constant {n} : i32" for n in (0, 1, 2, 3, 64)]
    constants += ["%zero = arith.constant 0.0 : f32", "%true = arith.constant true"]
    return "\n".join([f"{PRELUDE}func.func @f({parameters}) {{", *constants, body, "return\n}"])


def gemm(ends_early):
    """Each block adds gemms until its columns run out, or its first row has reached 40."""
    test = """%peaks = tile.alloc : !peaks
      tile.reduce max %acc, %peaks {axis = 1} : !sums, !peaks
      %peak = tile.load %peaks[%c0] : !peaks
      %enough = arith.constant 40.0 : f32
      %low = arith.cmpf olt, %peak, %enough : f32"""
    return function(
        "%A: !mat, %B: !mat, %C: !out, %depth: index",
        f"""tile.launch (%b) in (%c3) {{
    %acc = tile.alloc : !sums
    tile.fill %zero, %acc : !sums
    %top = arith.muli %b, %c64 : index
    %any = arith.cmpi slt, %c0, %depth : index
    %end = scf.while (%go = %any, %at = %c0) : (i1, index) -> index {{
      scf.condition(%go) %at : index
    }} do {{
    ^bb0(%k: index):
      %a = tile.alloc : !operand
      %w = tile.alloc : !operand
      tile.copy %A[%top, %k] to %a : !mat, !operand
      tile.copy %B[%k, %c0] to %w : !mat, !operand
      tile.gemm %a, %w, %acc : !operand, !operand, !sums
      {test if ends_early else "%low = arith.constant true"}
      %next = arith.addi %k, %c64 : index
      %more = arith.cmpi slt, %next, %depth : index
      %again = arith.andi %more, %low : i1
      scf.yield %again, %next : i1, index
    }} attributes {{tile.stages = 3}}
    tile.copy %acc to %C[%top, %c0] : !sums, !out
    }}""",
    )


@pytest.mark.parametrize("ends_early", [False, True], ids=["counted", "steered by the sums"])
@pytest.mark.parametrize("target", TARGETS)
def test_every_role_makes_the_same_trips(target, ends_early):
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 2, shape).astype(np.float16) for shape in ((192, 320), (320, 64)))
    a[64], a[128] = 1, 0
    kernel = tilemlir.compile(gemm(ends_early), target)
    for depth in (0, 320):
        got, wanted = np.ones((192, 64), np.float32), np.zeros((192, 64), np.float32)
        for rows in (slice(top, top + 64) for top in (0, 64, 128)):
            k = 0
            while k < depth and not (ends_early and wanted[rows][0].max() >= 40):
                wanted[rows] += a[rows, k : k + 64] @ b[k : k + 64]
                k += 64
        kernel.simulate(a, b, got, depth, cores=2)
        np.testing.assert_array_equal(got, wanted)


def test_a_counted_while_keeps_its_ring_and_its_producer():
    kernel = tilemlir.compile(gemm(ends_early=False), "sm_90a")
    assert "tl::Ring<3>" in kernel.source
    assert "tl::tma_load" in kernel.source


def test_the_report_counts_the_trips_of_a_while():
    a, b, c = np.ones((192, 320), np.float16), np.ones((320, 64), np.float16), np.ones((192, 64), np.float32)
    for target, zeroing in (("sm_90a", 0), ("dav-2201", 16)):  # the cube core zeroes with a thin gemm
        report = tilemlir.compile(gemm(ends_early=False), target).report(a, b, c, 320)
        assert report.kernels[0].estimate.work.matrix_flops == 2 * 192 * 64 * (320 + zeroing)


def to_type(name, value, element):
    if element == "i32":
        return f"{name} = arith.addi {value}, %i0 : i32"
    op = {"index": "index_cast", "i64": "extsi"}.get(element, "trunci" if element[0] == "i" else "sitofp")
    return f"{name} = arith.{op} {value} : i32 to {element}"


def from_type(name, value, element):
    if element == "i32":
        return f"{name} = arith.addi {value}, %i0 : i32"
    op = {"index": "index_cast", "i64": "trunci", "i1": "extui"}.get(
        element, "extsi" if element[0] == "i" else "fptosi"
    )
    return f"{name} = arith.{op} {value} : {element} to i32"


def carrying(element, at, result):
    """A `for` that swaps two values and a `while` that chooses, both steered by `X[at]`, which is overwritten first."""
    add = "arith.addi" if element[0] == "i" else "arith.addf"
    text = f"""%x$ = tile.load %x[{at}] : !row
      tile.store %i0, %x[{at}] : !row
      {to_type("%s$", "%x$", element)}
      {to_type("%one$", "%i1", element)}
      %p$, %q$ = scf.for %k$ = %i1 to %x$ step %step iter_args(%u$ = %s$, %v$ = %one$) -> (@, @) : i32 {{
        %sum$ = {add} %u$, %v$ : @
        scf.yield %v$, %sum$ : @, @
      }}
      %n$, %r$ = scf.while (%left$ = %x$, %y$ = %p$) : (i32, @) -> (i32, @) {{
        %more$ = arith.cmpi sgt, %left$, %i0 : i32
        scf.condition(%more$) %left$, %y$ : i32, @
      }} do {{
      ^bb0(%m$: i32, %z$: @):
        %odd$ = arith.trunci %m$ : i32 to i1
        %new$ = scf.if %odd$ -> (@) {{
          %seen$ = tile.load %x[{at}] : !row
          %calls$ = arith.addi %seen$, %i1 : i32
          tile.store %calls$, %x[{at}] : !row
          %plus$ = {add} %z$, %q$ : @
          scf.yield %plus$ : @
        }} else {{
          %large$ = arith.cmpi sgt, %m$, %i3 : i32
          %chosen$ = arith.select %large$, %s$, %z$ : @
          scf.yield %chosen$ : @
        }}
        %half$ = arith.shrsi %m$, %i1 : i32
        scf.yield %half$, %new$ : i32, @
      }}
      {from_type("%out$", "%r$", element)}
      %count$ = tile.load %x[{at}] : !row
      %both$ = arith.addi %out$, %count$ : i32
      tile.store %both$, {result} : !ints
      tile.store %x$, %x[{at}] : !row"""
    return text.replace("$", f"_{element}").replace("@", element)


def carried_in_python(x, step, element):
    p, q, count = x, 1, 0
    for _ in range(1, x, step):
        p, q = q, p + q
    left = x
    while left > 0:
        p, count = (p + q, count + 1) if left % 2 else (x if left > 3 else p, count)
        left //= 2
    return {"i1": p % 2, "i8": (p + 128) % 256 - 128}.get(element, p) + count


@pytest.mark.parametrize("target", TARGETS)
def test_scalars_of_every_type_are_carried_by_blocks_and_by_points(target):
    elements = ["i1", "i8", "i16", "i32", "i64", "index", "f16", "bf16", "f32", *["f64"] * target.startswith("sm_")]
    parts = []
    for number, element in enumerate(elements):
        parts += [
            f"%at{number} = arith.constant {65 * number} : index",
            f"%last{number} = arith.constant {65 * number + 64} : index",
            f"tile.parallel (%i) in (64) {{\n%to = arith.addi %at{number}, %i : index",
            carrying(element, "%i", "%Y[%to]"),
            "}",
            carrying(element, "%c3", f"%Y[%last{number}]"),
        ]
    body = "\n".join(["%x = tile.alloc : !row", "tile.copy %X[%c0] to %x : !ints, !row", *parts])
    text = function("%X: !ints, %Y: !ints, %step: i32", f"tile.launch (%b) in (%c1) {{\n{body}\n}}")
    x, y = (np.arange(64, dtype=np.int32) * 7 + 3) % 13 - 2, np.zeros(65 * len(elements), np.int32)
    tilemlir.compile(text, target).simulate(x, y, 3)
    for element, got in zip(elements, y.reshape(-1, 65).tolist(), strict=True):
        assert got == [carried_in_python(start, 3, element) for start in [*x.tolist(), int(x[3])]], element


@pytest.mark.parametrize("target", TARGETS)
def test_a_counter_stops_at_the_end_of_its_type(target):
    widths = (8, 16, 32, 64)
    loops = [
        f"""%zero{bits} = arith.constant 0 : i{bits}
        %{bits}:2 = scf.for %k = %from{bits} to %to{bits} step %step{bits}
            iter_args(%n = %i0, %last = %zero{bits}) -> (i32, i{bits}) : i{bits} {{
          %more = arith.addi %n, %i1 : i32
          scf.yield %more, %k : i32, i{bits}
        }}
        %short{bits} = arith.subi %to{bits}, %{bits}#1 : i{bits}
        {from_type(f"%gap{bits}", f"%short{bits}", f"i{bits}")}
        %at{bits} = arith.constant {number} : index
        tile.store %{bits}#0, %Trips[%at{bits}] : !ints
        tile.store %gap{bits}, %Gaps[%at{bits}] : !ints"""
        for number, bits in enumerate(widths)
    ]
    bounds = ", ".join(f"%{name}{bits}: i{bits}" for bits in widths for name in ("from", "to", "step"))
    text = function(f"%Trips: !ints, %Gaps: !ints, {bounds}", "\n".join(["tile.launch (%b) in (%c1) {", *loops, "}"]))
    ranges = [range(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, 2 ** (bits - 1) - 3) for bits in widths]
    trips, gaps = np.zeros(4, np.int32), np.zeros(4, np.int32)
    numbers = [number for each in ranges for number in (each.start, each.stop, each.step)]
    tilemlir.compile(text, target).simulate(trips, gaps, *numbers)
    assert trips.tolist() == [len(each) for each in ranges]
    assert gaps.tolist() == [each.stop - each[-1] for each in ranges]


# The host doubles a length until it covers X. Each launch follows a chain of offsets, loading before it tests.
CHAIN = function(
    "%X: !ints, %Y: !ints",
    """%size = memref.dim %X, %c0 : !ints
    %covered = scf.while (%length = %c64) : (index) -> index {
      %short = arith.cmpi sle, %length, %size : index
      scf.condition(%short) %length : index
    } do {
    ^bb0(%limit: index):
      tile.launch (%b) in (%c1) {
        %t = tile.alloc : !row
        %end = scf.while (%at = %c0) : (index) -> index {
          tile.copy %X[%at] to %t : !ints, !row
          %link = tile.load %t[%c0] : !row
          %next = arith.index_cast %link : i32 to index
          %inside = arith.cmpi slt, %next, %limit : index
          scf.condition(%inside) %next : index
        } do {
        ^bb0(%following: index):
          tile.copy %t to %Y[%c0] {add} : !row, !ints
          scf.yield %following : index
        }
        tile.copy %t to %Y[%end] {add} : !row, !ints
      }
      %twice = arith.muli %limit, %c2 : index
      scf.yield %twice : index
    }""",
)


@pytest.mark.parametrize("target", TARGETS)
def test_a_host_loop_of_launches_that_work_before_their_test(target):
    x, got, wanted = np.arange(320, dtype=np.int32) + 37, np.zeros(400, np.int32), np.zeros(400, np.int32)
    for limit in (64, 128, 256):
        at = 0
        while x[at] < limit:
            wanted[:64] += x[at : at + 64]
            at = x[at]
        wanted[x[at] : x[at] + 64] += x[at : at + 64]
    tilemlir.compile(CHAIN, target).simulate(x, got)
    np.testing.assert_array_equal(got, wanted)
