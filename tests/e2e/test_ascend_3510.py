"""What dav-3510 does differently, against the interpreter: its loads, the wires between cores, fp8 and L2 hints."""

import itertools
import re

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.e2e.test_ascend_cube import ADD_RELU, DEQUANTISE, gemm, is_cube_only, squared
from tests.e2e.test_ascend_mutations import without
from tests.support import ascend_programs
from tests.support.ascend_programs import DTYPES, Part, epilogue, numbers, program
from tests.support.end_to_end import compiled, kernel_path
from tests.support.samples import EXAMPLES, SAMPLE_FILES

TARGET = "dav-3510"
FLIPS = list(itertools.product([False, True], repeat=2))


def check(parts, target=TARGET, rtol=0.0):
    return ascend_programs.check(parts, tilemlir.compile(program(parts), target), rtol)


def remarks(kernel):
    return " ".join(remark.message for remark in kernel.remarks)


def test_a_gather_runs_on_threads_that_wait_for_their_indices():
    kernel = compiled(kernel_path("gather"), TARGET)
    assert "asc_vf_call" in kernel.source and "GetValue" not in kernel.source and "on SIMT threads" in remarks(kernel)
    with pytest.raises(tilemlir.SimulationError, match="race on tile %where"):
        without(kernel, "HardEvent::MTE2_V>").simulate(*next(KERNELS["gather"]()).args)


def look_up(rows, columns, element="f16", out="%Y", ballast=0):
    """Elements from anywhere in %X, halved. A tile of `ballast` KiB is alive meanwhile."""
    places, found, heavy = f"<{rows}x{columns}xi32>", f"<{rows}x{columns}x{element}>", f"<{ballast or 1}x256xf32>"
    body = f"""
        %places = tile.alloc : {places}
        %found = tile.alloc : {found}
        %heavy = tile.alloc : {heavy}
        %half = arith.constant 0.5 : {element}
        tile.copy %H[#0, #0] to %heavy : !H, {heavy}
        tile.copy %I[#0, #0] to %places : !I, {places}
        tile.parallel (%i, %j) in ({rows}, {columns}) {{
          %raw = tile.load %places[%i, %j] : {places}
          %at = arith.index_cast %raw : i32 to index
          %x = tile.load %X[%i, %at] : !X
          %y = arith.mulf %x, %half : {element}
          tile.store %y, %found[%i, %j] : {found}
        }}
        tile.copy %found to {out}[#0, #0] : {found}, !X
        tile.copy %heavy to %H[#1, #0] : {heavy}, !H"""
    arrays = {name: numbers(element, rows, columns, seed=seed) for seed, name in enumerate("XY")}
    return Part(body, arrays | {"I": numbers("i32", rows, columns), "H": numbers("f32", 3, 9)})


def test_threads_take_a_loop_unless_it_is_short_or_their_cache_is_in_the_way():
    parts = [look_up(23, 31), look_up(8, 8, "bf16", ballast=200), look_up(3, 9), look_up(8, 8, out="%X")]
    parts.append(look_up(8, 8, ballast=220))
    # With an assertion, the launcher is printed from copies of the function.
    text = program(parts).replace("return }", '%ok = arith.cmpi ne, %c0, %c1 : index cf.assert %ok, "" return }')
    kernels = ascend_programs.check(parts, tilemlir.compile(text, TARGET)).source.split("__global__")[1:]
    assert ["asc_vf_call" in kernel for kernel in kernels] == [True, True, False, False, False]


@pytest.mark.parametrize("path", SAMPLE_FILES, ids=lambda path: path.stem)
def test_no_sample_needs_the_workspace_or_a_barrier_between_vector_calls(path):
    kernels = compiled(path, TARGET).source.split("__global__", 1)[1]
    assert "__gm__ uint8_t* workspace" not in kernels and "PipeBarrier<PIPE_V>" not in kernels


def test_every_orientation_and_element_size():
    sizes = {"f16": (35, 7, 100), "f32": (24, 40, 36), "i8": (35, 112, 600), "f8E4M3FN": (1, 24, 70)}
    kernel = check([gemm(element, *size, *flip, short=(0, 1, 3)) for element, size in sizes.items() for flip in FLIPS])
    assert is_cube_only(kernel) and not kernel.remarks


def test_the_bias_table_and_fixpipe_do_the_epilogue():
    parts = [
        epilogue("bf16", ADD_RELU, "f32", "bf16", "f32"),
        epilogue("f8E5M2", "%v = arith.extf %w : f16 to f32 %y = arith.addf %x, %v : f32", "f32", "f16", "f16", 0),
        epilogue("i8", DEQUANTISE, "f16", "f16", "i32"),
    ]
    assert is_cube_only(check(parts))


def round_trip(rows, columns, moved="f32", mix="%i", hint=""):
    """A result goes to the vector cores as `moved`, and comes back as an operand. Each row adds the row `mix`."""
    a, b, acc = f"<{rows}x32xf16>", f"<32x{columns}xf16>", f"<{rows}x{columns}xf32>"
    near, back, out = f"<{rows}x{columns}x{moved}>", f"<{rows}x{columns}xf16>", f"<{rows}x32xf32>"
    body = f"""
        %a = tile.alloc : {a}
        %b = tile.alloc : {b}
        %acc = tile.alloc : {acc}
        %near = tile.alloc : {near}
        %sum = tile.alloc : {near}
        %back = tile.alloc : {back}
        %out = tile.alloc : {out}
        %true = arith.constant true
        %row = arith.muli %block, #{rows} : index
        tile.copy %A[%row, #0] to %a : !A, {a}
        tile.copy %B[#0, #0] to %b : !B, {b}
        tile.gemm %a, %b, %acc clear %true : {a}, {b}, {acc}
        tile.copy %acc to %near : {acc}, {near}
        tile.parallel (%i, %j) in ({rows}, {columns}) {{
          %x = tile.load %near[%i, %j] : {near}
          %y = tile.load %near[{mix}, %j] : {near}
          %z = arith.{"addi" if moved == "i32" else "addf"} %x, %y : {moved}
          tile.store %z, %sum[%i, %j] : {near}
        }} {hint}
        tile.copy %sum to %back : {near}, {back}
        tile.gemm %back, %b, %out clear %true {{transpose_b}} : {back}, {b}, {out}
        tile.copy %out to %C[%row, #0] : {out}, !C"""
    arrays = {"A": numbers("f16", 5 * rows, 30), "B": numbers("f16", 32, columns), "C": numbers("f32", 5 * rows, 32)}
    return Part(body, arrays, blocks=5)


def test_tiles_go_straight_between_the_cores():
    calls = {
        "split_to_ub(near, acc, 12, 48,": round_trip(24, 48),
        "/*second_row=*/3, QuantMode_t::NoQuant": round_trip(7, 29),
        "/*second_row=*/16, QuantMode_t::F322F16": round_trip(32, 20, "f16"),
        "/*second_row=*/0,": round_trip(16, 16, mix="#9"),
        "l0c_to_ub(near, acc, 1, 48,": round_trip(1, 48),
        "split_columns_to_ub(near, acc, 1, 16,": round_trip(1, 32),
        "split_columns_to_ub(near, acc, 24, 32,": round_trip(24, 64, mix="#9"),
        "F322F16, /*relu=*/false, /*second_column=*/48": round_trip(7, 96, "f16"),
        "split_to_ub(acc_ub, acc,": round_trip(32, 32, "i32"),
    }
    source = check(list(calls.values())).source
    kernels = [kernel.split("\n}\n")[0] for kernel in source.split("__global__")[1:]]
    for call, kernel in zip(calls, kernels, strict=True):
        assert call in re.sub(r"\[.*?\]", "", kernel) and "tl::ub_to_l1" in kernel and "workspace" not in kernel


def test_what_the_wires_cannot_carry_goes_through_the_workspace_with_a_remark():
    overwritten = """tile.copy %A[#0, #0] to %a {pad = 1.0 : f16} : !A, <32x32xf16>
        %again = arith.cmpi eq, %block, #0 : index
        scf.if %again { tile.copy %A[#1, #9] to %a : !A, <32x32xf16> }"""
    parts = {
        "workspace, since Fixpipe writes 16 columns at a time, which rows of 20 in UB": round_trip(16, 20),
        "workspace, since it does not fill a whole matrix that the cube core reads next": squared(overwritten),
    }
    messages = remarks(check(list(parts.values())))
    assert [cause for cause in parts if cause not in messages] == []


def test_column_sums_of_a_gemm_are_split_by_columns():
    a, acc, row = "<64x32xf16>", "<64x64xf32>", "<64xf32>"
    body = f"""%a = tile.alloc : {a}
        %acc = tile.alloc : {acc}
        %sums = tile.alloc : {row}
        %true = arith.constant true
        %column = arith.muli %block, #64 : index
        tile.copy %A[%column, #0] to %a : !A, {a}
        tile.gemm %a, %a, %acc clear %true {{transpose_b}} : {a}, {a}, {acc}
        tile.reduce add %acc, %sums {{axis = 0}} : {acc}, {row}
        tile.parallel (%i, %j) in (64, 64) {{
          %x = tile.load %acc[%i, %j] : {acc}
          %sum = tile.load %sums[%j] : {row}
          %number = arith.index_cast %j : index to i32
          %factor = arith.sitofp %number : i32 to f32
          %y = math.fma %x, %factor, %sum : f32
          tile.store %y, %acc[%i, %j] : {acc}
        }}
        tile.copy %acc to %C[#0, %column] limit [#50, #40] : {acc}, !C
        tile.copy %sums to %S[%column] : {row}, !S"""
    arrays = {"A": numbers("f16", 300, 32), "C": numbers("f32", 60, 270), "S": numbers("f32", 270)}
    kernel = check([Part(body, arrays, blocks=5)])
    assert "tl::split_columns_to_ub(acc" in kernel.source and not kernel.remarks


def test_the_vector_cores_meet_before_they_write_bytes_of_l1_that_another_tile_had():
    def load(name, tile):
        return f"%{name} = tile.alloc : {tile} tile.copy %A[#0, #0] to %{name} {{pad = 1.0 : f16}} : !A, {tile}"

    def square(name, tile, acc):
        return f"""%{name}_acc = tile.alloc : {acc}
            tile.gemm %{name}, %{name}, %{name}_acc clear %true {{transpose_b}} : {tile}, {tile}, {acc}
            tile.copy %{name}_acc to %C[#0, #0] : {acc}, !C"""

    # With no trip, no signal passes between the first tile's write and the last one's.
    body = f"""%true = arith.constant true
        {load("tall", "<64x32xf16>")}
        scf.for %k = #0 to %trips step #1 {{
          {load("small", "<16x16xf16>")} {square("small", "<16x16xf16>", "<16x16xf32>")}
          {square("tall", "<64x32xf16>", "<64x64xf32>")}
        }}
        {load("wide", "<31x64xf16>")} {square("wide", "<31x64xf16>", "<31x31xf32>")}"""
    parts = [Part(body, {"A": numbers("f16", 60, 60), "C": numbers("f32", 64, 64), "trips": 0})]
    kernel = check(parts)
    assert "since %wide and %tall share L1" in remarks(kernel)
    with pytest.raises(tilemlir.SimulationError, match="WAW race on tiles %tall, %wide"):
        ascend_programs.check(parts, without(kernel, "Flag<1, PIPE_MTE3>"))


def test_the_example_splits_its_accumulator_for_a_relu_on_threads():
    kernel = compiled(EXAMPLES / "ascend_950_gemm_relu.mlir", TARGET)
    assert "tl::split_to_ub(sum" in kernel.source and "__simt_vf__" in kernel.source and not kernel.remarks
    a, b, c = numbers("bf16", 130, 150), numbers("bf16", 140, 150), numbers("bf16", 130, 140)
    kernel.simulate(a, b, c, 1)
    assert (c == np.maximum(a.astype(np.float32) @ b.astype(np.float32).T, 0).astype(c.dtype)).all()


def converted(values, element):
    tile = f"<{len(values)}x{element}>"
    body = f"""%t = tile.alloc : {tile}
        tile.copy %X[#0] to %t : !X, {tile}
        tile.copy %t to %Y[#0] : {tile}, !Y"""
    return Part(body, {"X": values, "Y": np.zeros(len(values), DTYPES[element])})


def fp8_conversions(element):
    every = np.arange(256, dtype=np.uint8).view(DTYPES[element])
    exact = np.sort(every.astype(np.float32))
    with np.errstate(invalid="ignore"):
        ties = (exact[1:] + exact[:-1]) / 2
    wide = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), np.float32([1e9, -np.inf])])
    return [converted(every, "f32"), converted(wide, element), converted(numbers("i32", 9) * 301, element)]


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_every_fp8_widens_and_every_tie_narrows():
    check([*fp8_conversions("f8E4M3FN"), *fp8_conversions("f8E5M2")])


def test_the_two_fp8_types_multiply_each_other():
    part = gemm("f8E4M3FN", 32, 48, 64, short=(1, 2, 3))
    part.body = part.body.replace("<64x48xf8E4M3FN>", "<64x48xf8E5M2>")
    part.arguments["B"] = part.arguments["B"].astype(np.float32).astype(DTYPES["f8E5M2"])
    assert is_cube_only(check([part]))


@pytest.mark.parametrize("target", ["dav-2201", TARGET])
def test_streamed_copies_bypass_l2(target):
    cube, copy = gemm("f16", 32, 32, 32, store='{cache = "stream"}'), converted(numbers("f32", 40), "f32")
    cube.body = cube.body.replace("to %a :", 'to %a {cache = "stream"} :')
    copy.body = copy.body.replace("to %t :", 'to %t {cache = "stream"} :')
    kernel = check([cube, copy], target)
    assert kernel.source.count("tl::uncached(") == 3 and not kernel.remarks


def test_subnormals_survive_the_vector_unit():
    body = """%t = tile.alloc : <64xf32>
        tile.copy %X[#0] to %t : !X, <64xf32>
        tile.parallel (%i) in (64) {
          %x = tile.load %t[%i] : <64xf32>
          %root = math.sqrt %x : f32
          %log = math.log %x : f32
          %ratio = arith.divf %x, %root : f32
          %y = arith.mulf %log, %ratio : f32
          tile.store %y, %t[%i] : <64xf32>
        }
        tile.copy %t to %X[#0] : <64xf32>, !X"""
    check([Part(body, {"X": np.arange(1, 65, dtype=np.float32) * np.float32(1e-40)})], rtol=1e-5)


def test_a_gemm_with_every_scope_pinned():
    a, b, acc, near = (f"!tile.buf<32x32x{rest}>" for rest in ("bf16, l0a", "bf16, l0b", "f32, l0c", "f32, ub"))
    body = f"""
        %a = tile.alloc : {a}
        %b = tile.alloc : {b}
        %acc = tile.alloc : {acc}
        %near = tile.alloc : {near}
        %true = arith.constant true
        %zero = arith.constant 0.0 : f32
        %row = arith.muli %block, #32 : index
        %v = tile.load %A[%block, #2] : !A
        tile.fill %v, %b : {b}
        tile.copy %A[%row, #0] to %a : !A, {a}
        tile.gemm %a, %b, %acc clear %true : {a}, {b}, {acc}
        tile.copy %acc to %near : {acc}, {near}
        tile.parallel (%i, %j) in (32, 32) {{
          %x = tile.load %near[%i, %j] : {near}
          %y = arith.maximumf %x, %zero : f32
          tile.store %y, %near[%i, %j] : {near}
        }}
        tile.copy %near to %C[%row, #0] : {near}, !C"""
    kernel = check([Part(body, {"A": numbers("bf16", 150, 30), "C": numbers("f32", 150, 30)}, blocks=5)])
    assert "tl::split_to_ub(near" in kernel.source and not kernel.remarks
