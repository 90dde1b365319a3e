"""The cube core against the interpreter: every element type, orientation, odd size and window."""

import itertools
import re

import numpy as np
import pytest

import tilemlir
from tests.support.ascend_programs import Part, check, epilogue, numbers, program

FAST_MATH = {"tl.enable_fast_math": True}


def gemm(element, m, n, k, ta=False, tb=False, *, at=(0, 0, 0), short=(0, 0, 0), out=None, extra="", store=""):
    """One gemm at the offsets `at`, of matrices that are `short` smaller than the tiles."""
    wide = "i32" if element == "i8" else "f32"
    rows, columns, depth = m - short[0], n - short[1], k - short[2]
    a, b = (
        f"<{'x'.join(map(str, shape[:: -1 if flip else 1]))}x{element}>" for shape, flip in (((m, k), ta), ((k, n), tb))
    )
    flags = ", ".join(filter(None, ["transpose_a" * ta, "transpose_b" * tb, extra]))
    body = f"""
        %a = tile.alloc : {a}
        %b = tile.alloc : {b}
        %acc = tile.alloc : <{m}x{n}x{wide}>
        %true = arith.constant true
        %i = arith.addi %I, #0 : index
        %j = arith.muli %J, #32 : index
        %l = arith.muli %L, #32 : index
        %row = arith.muli %i, #{32 if ta else 1} : index
        tile.copy %A[{"%l, %row" if ta else "%row, %l"}] to %a : !A, {a}
        tile.copy %B[{"%j, %l" if tb else "%l, %j"}] to %b : !B, {b}
        tile.gemm %a, %b, %acc clear %true {{{flags}}} : {a}, {b}, <{m}x{n}x{wide}>
        tile.copy %acc to %C[%row, %j] {store} : <{m}x{n}x{wide}>, !C"""
    arrays = {
        "A": numbers(element, *(rows, depth)[:: -1 if ta else 1]),
        "B": numbers(element, *(depth, columns)[:: -1 if tb else 1], seed=1),
        "C": numbers(out or wide, rows, columns, seed=2),
    }
    return Part(body, arrays | dict(zip("IJL", at, strict=True)))


def is_cube_only(kernel):
    return "__cube__" in kernel.source and "__mix__" not in kernel.source and "__vector__" not in kernel.source


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "i8"])
def test_every_orientation_and_odd_size(element):
    sizes = [(64, 96, 64), (1, 40, 36), (35, 7, 100), (24, 112, 600)]
    flips = list(itertools.product([False, True], repeat=2))
    # bf16 takes the same instructions as f16, so one orientation for each size will do.
    cases = zip(sizes, flips, strict=True) if element == "bf16" else itertools.product(sizes[1:], flips)
    parts = [gemm(element, *size, *flip, short=(0, 1, 3)) for size, flip in cases]
    kernel = check(parts)
    assert is_cube_only(kernel) and not kernel.remarks


def test_windows_before_and_beyond_the_matrices():
    offsets = [(-5, 0, 0), (0, -1, 0), (3, 1, -1), (-200, 0, 0), (0, -9, 9), (70, 0, 0), (-63, -1, -1)]
    parts = [gemm("f16", 64, 64, 64, at=offsets[0], short=(9, 7, 5)), gemm("i8", 64, 64, 64, True, at=offsets[0])]
    kernel = check(parts)
    for at in offsets[1:]:
        check([gemm("f16", 64, 64, 64, at=at, short=(9, 7, 5)), gemm("i8", 64, 64, 64, True, at=at)], kernel)
    assert is_cube_only(kernel)


def test_conversions_limits_and_atomic_adds_stay_in_fixpipe():
    stores = ["", "{add}", "limit [#20, #-1]", "limit [#20, #33] {add}"]
    parts = [gemm("f16", 32, 48, 32, out=out, store=store) for out in ("f16", "bf16", "f32") for store in stores]
    parts += [
        gemm("f16", 32, 48, 512, out="i8"),
        gemm("i8", 32, 48, 64, out="f16"),
        gemm("i8", 32, 48, 64, store="{add}"),
    ]
    assert is_cube_only(check(parts))


def test_a_pitch_beyond_sixteen_bits():
    part = gemm("f16", 16, 16, 32, short=(13, 0, 0))
    wide = np.zeros((3, 70000), np.float16)
    wide[:, :32] = part.arguments["A"]
    part.arguments["A"] = wide[:, :32]
    check([part])


def test_only_tf32_rounds_the_operands():
    parts = [gemm("f32", 16, 16, 16, extra=extra) for extra in ("tf32", "")]
    for part in parts:
        part.arguments["A"] = np.eye(16, dtype=np.float32) * np.float32(1 + 2**-20)
    kernel = check(parts, rtol=1e-5)
    arguments = [value for part in parts for value in part.arguments.values()]
    kernel.simulate(*arguments)
    rounded, exact = (part.arguments for part in parts)
    assert (rounded["C"] == rounded["B"]).all() and (exact["C"] == exact["A"] @ exact["B"]).all()


@pytest.mark.parametrize("element", ["f16", "f32", "i8"])
def test_operands_that_are_slices_of_a_larger_tile(element):
    wide = "i32" if element == "i8" else "f32"
    whole, part, acc = f"<128x128x{element}>", f"<32x64x{element}>", f"<32x32x{wide}>"
    tall = f"<64x32x{element}>"
    body = f"""
        %t = tile.alloc : {whole}
        %acc = tile.alloc : {acc}
        tile.copy %A[#0, #0] to %t : !A, {whole}
        scf.for %s = #0 to #96 step #32 {{
          %first = arith.cmpi eq, %s, #0 : index
          %x = tile.slice %t[%s, #64] : {whole} to {part}
          %y = tile.slice %t[#32, %s] : {whole} to {tall}
          tile.gemm %x, %y, %acc clear %first : {part}, {tall}, {acc}
          tile.gemm %y, %x, %acc {{transpose_a, transpose_b}} : {tall}, {part}, {acc}
        }}
        tile.copy %acc to %C[#0, #0] : {acc}, !C"""
    assert is_cube_only(check([Part(body, {"A": numbers(element, 120, 125), "C": numbers(wide, 32, 32)})]))


ADD = "%y = arith.addf %x, %w : f32"
ADD_RELU = "%h = arith.addf %w, %x : f32 %y = arith.maximumf %h, %zero : f32"
SCALE = "%s = arith.constant {} : f32 %y = arith.mulf %x, %s : f32"
DEQUANTISE = """%h = arith.addi %x, %w : i32 %f = arith.sitofp %h : i32 to f32
    %s = arith.constant -0.375 : f32 %g = arith.mulf %s, %f : f32 %y = arith.truncf %g : f32 to f16"""


def test_bias_relu_scale_and_conversion_need_no_vector_core():
    parts = [
        epilogue("f16", ADD, "f32", "f32", "f32"),
        epilogue("f16", ADD, "f32", "f32", "f32", depth=0),
        epilogue("bf16", ADD_RELU, "f32", "bf16", "f32"),
        epilogue("f16", "%v = arith.extf %w : f16 to f32 %y = arith.addf %x, %v : f32", "f32", "f16", "f16"),
        epilogue("f16", SCALE.format(2.5), "f32", "i8"),
        epilogue("i8", DEQUANTISE, "f16", "f16", "i32"),
    ]
    kernel = check(parts)
    assert is_cube_only(kernel) and not kernel.remarks


def test_what_fixpipe_or_the_bias_table_cannot_do_exactly_stays_on_the_vector_unit():
    negative_then_relu = SCALE.format(-2.0).replace("%y", "%h") + " %y = arith.maxnumf %h, %zero : f32"
    parts = [
        epilogue("f16", SCALE.format(0.3), "f32", "i8"),
        epilogue("f16", negative_then_relu, "f32", "i8"),
        epilogue("f16", SCALE.format(0.5), "f32", "f16"),
        epilogue("f16", "%h = arith.addf %x, %w : f32 %y = arith.mulf %h, %x : f32", "f32", "f32", "f32"),
        epilogue("f16", "%v = arith.extf %w : bf16 to f32 %y = arith.addf %x, %v : f32", "f32", "f32", "bf16"),
    ]
    kernel = check(parts)
    assert "__cube__" not in kernel.source and "TPosition::C2" not in kernel.source
    messages = " ".join(remark.message for remark in kernel.remarks)
    assert "keeps only 10 bits" in messages and "the bias table takes no bf16" in messages


def relu(code, out="f16"):
    part = epilogue("f16", code, "f32", out)
    part.arguments["A"][:3, 0] = np.nan, np.inf, -np.inf
    return part


def selected(predicate, sides="%x, %zero", arms="%x, %zero"):
    return relu(f"%p = arith.cmpf {predicate}, {sides} : f32 %y = arith.select %p, {arms} : f32")


@np.errstate(invalid="ignore")
def test_fixpipe_takes_a_relu_only_if_that_gives_the_same_for_nan():
    turned, strict = "%zero, %x", "%y = arith.maxnumf %x, %zero : f32"
    keeping = relu(strict.replace("maxnumf", "maximumf")), selected("ogt", turned, turned)
    assert is_cube_only(check([*keeping, relu(strict, out="i8")]))
    kernel = check([relu(strict), selected("ogt"), selected("ult")])
    assert "/*relu=*/true" not in kernel.source
    assert sum("Fixpipe's keeps NaN" in remark.message for remark in kernel.remarks) == 2
    assert is_cube_only(tilemlir.compile(program([relu(strict)]), "dav-3510", pass_configs=FAST_MATH))


def test_accumulators_that_do_not_fit_together_take_turns():
    """%c is only stored, %d has an epilogue, and %e lives for one trip."""
    left, right, acc = "<128x32xf16>", "<32x144xf16>", "<128x144xf32>"
    body = f"""
        %a = tile.alloc : {left}
        %b = tile.alloc : {right}
        %c = tile.alloc : {acc}
        %d = tile.alloc : {acc}
        %e = tile.alloc : {acc}
        %zero = arith.constant 0.0 : f32
        %true = arith.constant true
        tile.fill %zero, %c : {acc}
        tile.fill %zero, %d : {acc}
        scf.for %k = #0 to %depth step #32 {{
          %first = arith.cmpi eq, %k, #32 : index
          tile.copy %A[#0, %k] to %a : !A, {left}
          tile.copy %B[%k, #0] to %b : !B, {right}
          tile.gemm %a, %b, %c : {left}, {right}, {acc}
          tile.gemm %a, %b, %d clear %first : {left}, {right}, {acc}
          tile.gemm %a, %b, %e clear %true : {left}, {right}, {acc}
          tile.copy %e to %E[#0, #0] {{add}} : {acc}, !E
        }}
        tile.parallel (%i, %j) in (128, 144) {{
          %x = tile.load %d[%i, %j] : {acc}
          %y = arith.addf %x, %x : f32
          tile.store %y, %d[%i, %j] : {acc}
        }}
        tile.copy %c to %C[#0, #0] : {acc}, !C
        tile.copy %d to %D[#0, #0] : {acc}, !D"""
    arrays = {"A": numbers("f16", 120, 96), "B": numbers("f16", 96, 140)}
    arrays |= {name: numbers("f32", 120, 140) for name in "CDE"}
    kernel = check([Part(body, arrays | {"depth": 96})])
    check([Part(body, arrays | {"depth": 0})], kernel)
    assert sum("outside the matrix unit" in remark.message for remark in kernel.remarks) == 2


def test_operands_that_are_loaded_together_share_flags_and_alternate_in_l0():
    """Four operands of three buffers would take 12 flags, and each fills half of L0A."""
    tile, acc = "<128x128xf16>", "<128x128xf32>"
    loads = (f"%t{n} = tile.alloc : {tile} tile.copy %A[#{n}, %k] to %t{n} : !A, {tile}" for n in range(4))
    gemms = (f"tile.gemm %t{n}, %t{n}, %c : {tile}, {tile}, {acc}" for n in range(4))
    body = f"""
        %c = tile.alloc : {acc}
        %zero = arith.constant 0.0 : f32
        tile.fill %zero, %c : {acc}
        scf.for %k = #0 to #640 step #128 {{ {" ".join((*loads, *gemms))} }} {{tile.stages = 3}}
        tile.copy %c to %C[#0, #0] : {acc}, !C"""
    kernel = check([Part(body, {"A": numbers("f16", 130, 600), "C": numbers("f32", 128, 128)})])
    assert not kernel.remarks
    starts = re.findall(r"tile %t\d_l0a: l0a bytes (\d+)", kernel.source)
    assert sorted(starts[:4]) == ["0", "0", "32768", "32768"]


def squared(before, after="tile.copy %c to %C[#0, #0] : <32x32xf32>, !C", tile="<32x32xf16>", view="", **arguments):
    """`before` fills %a. Then %c is the square of that, or of the 32x32 slice of it at `view`."""
    operand = tile.replace(re.search(r"(\d+x)+", tile)[0], "32x32x")
    body = f"""
        %a = tile.alloc : {tile}
        %c = tile.alloc : <32x32xf32>
        %true = arith.constant true
        {before}
        %p = tile.slice %a[{view or "#0, #0"}] : {tile} to {operand}
        tile.gemm %p, %p, %c clear %true : {operand}, {operand}, <32x32xf32>
        {after}"""
    return Part(body, {"A": numbers("f16", 30, 40), "C": numbers("f32", 30, 31)} | arguments)


def test_what_the_cube_core_cannot_copy_takes_a_detour_with_a_remark():
    load, store = "tile.copy %A[{}] to %a {} : !A, <32x32xf16>", "tile.copy %c to %C[{}] {} : <32x32xf32>, !C"
    turned = "{dims = array<i64: 1, 0>}"
    parts = {
        "it pads with a value other than 0": squared(load.format("#0, #20", "{pad = 1.0 : f16}")),
        "it converts f32 to f16": squared(load.format("#0, #0", ""), A=numbers("f32", 20, 50)),
        "its window is not rows": squared(load.format("#0, #0", turned), store.format("#0, #0", turned)),
        "may be negative": squared(load.format("%at, %at", ""), store.format("%at, %at", "{add}"), at=-3),
        "Fixpipe cannot convert": squared(load.format("#0, #0", ""), C=numbers("i32", 30, 30)),
        "is copied before each gemm": squared(
            "tile.copy %A[#0, #0] to %a : !A, <48x48xf16>", tile="<48x48xf16>", view="%at, #5", at=3
        ),
        "do not fit in L0": gemm("f16", 1, 3000, 8),
    }
    messages = " ".join(remark.message for remark in check(list(parts.values())).remarks)
    assert [cause for cause in parts if cause not in messages] == []


def test_tiles_pinned_to_l1_are_filled_and_sliced_there():
    square, stack, band = (f"!tile.buf<{shape}xf16, l1>" for shape in ("32x32", "2x32x32", "5x16"))
    filled = f"%v = tile.load %A[#1, #2] : !A tile.fill %v, %a : {square}"
    patched = f"""tile.copy %A[#0, #0] to %a : !A, {square}
        %v = arith.constant 2.0 : f16
        %part = tile.slice %a[#3, #16] : {square} to {band} tile.fill %v, %part : {band}"""
    planes = f"tile.copy %A[%at, #1, #0] to %a : !A, {stack}"
    parts = [squared(filled, tile=square), squared(patched, tile=square)]
    parts += [squared(planes, tile=stack, view=f"#{at}, #0, #0", A=numbers("f16", 3, 30, 30), at=-1) for at in (0, 1)]
    assert is_cube_only(check(parts))
