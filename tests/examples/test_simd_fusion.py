"""Random runs of statements on the same rows, fused into SIMD functions on dav-3510, against the interpreter."""

import random

import tilemlir
from tests.e2e.test_ascend_3510_simd import kinds, on_tiles
from tests.support.ascend_programs import check, program

# Rows in one register, in several with and without a tail, and too long to unroll; even, odd and single rows.
SHAPES = [(4, 128), (3, 100), (1, 200), (6, 40), (2, 1100), (8, 64), (1, 1216), (5, 320), (2, 520)]


def statement(rng, rows, columns):
    """On the matrices %a, %b and %t, the columns %m and %u, and the row %w. All values stay small whole numbers."""
    source, other, dest = rng.choices("abt", k=3)
    column, second = rng.choices("mu", k=2)
    loaded = f"%x = tile.load %{source}[%i, %j] : !{source}"
    operation = rng.choice(["addf", "subf", "maximumf", "minimumf"])
    points = f"tile.parallel (%i, %j) in ({rows}, {columns})"

    def combined(load):
        store = f"tile.store %z, %{dest}[%i, %j] : !{dest}"
        return f"{points} {{ {loaded}\n{load}\n%z = arith.{operation} %x, %y : f32\n{store} }}"

    kind = rng.choice(["add", "max", "min"])
    reduction = f"tile.reduce {kind} %{'h' if kind == 'add' else source}, %{column} {{axis = 1}}"
    reduction += f" : !{'h' if kind == 'add' else source}, !{column}"
    by_row = combined(f"%y = tile.load %{column}[%i] : !{column}")
    return rng.choice(
        [
            reduction,
            f"{reduction}\n{by_row}",
            f"{reduction.replace('= 1}', '= 1, fastmath}')}\n{by_row}",
            combined(f"%y = tile.load %{other}[%i, %j] : !{other}"),
            combined("%y = tile.load %w[%j] : !w"),
            combined("%n = arith.index_cast %j : index to i32\n%y = arith.sitofp %n : i32 to f32"),
            combined("%n = arith.index_cast %i : index to i32\n%y = arith.sitofp %n : i32 to f32"),
            combined(f"%k = arith.subi #{rows - 1}, %i : index\n%y = tile.load %{column}[%k] : !{column}"),
            combined(f"%y = tile.load %{column}[#0] : !{column}"),
            f"""tile.parallel (%i) in ({rows}) {{ %x = tile.load %{column}[%i] : !{column}
                %y = tile.load %{second}[%i] : !{second}
                %z = arith.{operation} %x, %y : f32
                tile.store %z, %{second}[%i] : !{second} }}""",
            f"""{points} {{ {loaded}
                %low = arith.cmpf olt, %x, %two : f32
                scf.if %low {{ tile.store %two, %{dest}[%i, %j] : !{dest} }} }}""",
            f"tile.reduce max %{source}, %w {{axis = 0}} : !{source}, !w",
            f"tile.copy %h to %{dest} : !h, !{dest}",
            f"tile.fill %two, %{column} : !{column}",
        ]
    )


def run_of_statements(seed):
    rng, (rows, columns) = random.Random(seed), SHAPES[seed % len(SHAPES)]
    matrix, column = f"{rows}x{columns}xf32", f"{rows}xf32"
    # Nothing reads %t and %u afterwards.
    start = """%two = arith.constant 2.0 : f32
        %t = tile.alloc : !a
        %u = tile.alloc : !m
        tile.copy %h to %t : !h, !a
        tile.fill %two, %u : !m"""
    code = "\n".join(statement(rng, rows, columns) for _ in range(7))
    code = f"scf.for %trip = #0 to #2 step #1 {{ {code} }}" if seed % 4 == 3 else code
    half = matrix.replace("f32", rng.choice(["f16", "bf16"]))
    tiles = {"a": matrix, "b": matrix, "h": half, "m": column, "w": f"{columns}xf32"}
    return on_tiles(tiles, f"{start}\n{code}".replace("!t", "!a").replace("!u", "!m"))


def check_runs(seeds):
    parts = [run_of_statements(seed) for seed in seeds]
    return check(parts, tilemlir.compile(program(parts), "dav-3510"))


def test_random_runs_of_statements():
    kernel = check_runs(range(len(SHAPES)))
    assert sum(map(len, kinds(kernel))) < 6 * len(SHAPES)
    assert "LocalMemBar" in kernel.source and "Reg::Reduce" in kernel.source
