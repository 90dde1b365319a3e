"""SIMD and SIMT functions on dav-3510, and the hint that chooses between them, against the interpreter."""

import re

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.e2e.test_ascend_3510 import TARGET, check, remarks
from tests.e2e.test_ascend_mutations import without
from tests.support import ascend_programs
from tests.support.ascend_programs import Part, epilogue, numbers, program
from tests.support.end_to_end import compiled, kernel_path


def on_tiles(tiles, code, blocks=1):
    """Each tile, such as `x="4x8xf32"`, is loaded before `code` and stored after it. `!x` is its type."""
    arrays, loads, stores = {}, [], []
    for seed, (name, tile) in enumerate(tiles.items()):
        *shape, element = tile.split("x")
        arrays[name.upper()] = numbers(element, blocks, *map(int, shape), seed=seed)
        window, memref = f"%{name.upper()}[%block{', #0' * len(shape)}]", f"!{name.upper()}"
        loads.append(f"%{name} = tile.alloc : <{tile}> tile.copy {window} to %{name} : {memref}, <{tile}>")
        stores.append(f"tile.copy %{name} to {window} : <{tile}>, {memref}")
        code = re.sub(rf"!{name}\b", f"<{tile}>", code)
    return Part("\n".join([*loads, code, *stores]), arrays, blocks)


def kinds(kernel):
    """Of the functions that each launch calls, in order."""
    defined = {name: kind for kind, name in re.findall(r"__(sim[dt])_vf__.* void (\w+)", kernel.source)}
    launches = kernel.source.split("__global__")[1:]
    return [[defined[name] for name in re.findall(r"asc_vf_call<(\w+)>", launch)] for launch in launches]


@pytest.mark.parametrize("name", [name for name in KERNELS if "gemm" not in name])
def test_the_kernels_compute_in_registers_and_only_a_gather_on_threads(name):
    kernel = compiled(kernel_path(name), TARGET)
    assert {kind for launch in kinds(kernel) for kind in launch} == {"simt" if name == "gather" else "simd"}
    assert not re.search(r"AscendC::(Add|Mul|RoundMode|Exp|Brcb|Copy)\b", kernel.source.split("__global__", 1)[1])
    assert len(kernel.remarks) == (name == "gather")


def test_attentions_softmax_shares_no_function_with_what_waits_for_the_second_gemm():
    source = compiled(kernel_path("attention"), TARGET).source
    functions = re.findall(r"__simd_vf__.*?\n}", source, re.DOTALL)
    (softmax,) = {function for function in functions if "Reg::Exp" in function}
    assert all(call in softmax for call in ("ReduceType::MAX", "ReduceType::SUM", "Cast<half"))
    assert not re.search(r"\bo\b", softmax)
    assert any("Reg::Mul(" in function and "o_product_moved" in function for function in functions)


def test_a_chain_of_ops_touches_memory_only_at_its_ends():
    code = """tile.parallel (%i, %j) in (8, 128) {
        %a = tile.load %x[%i, %j] : !x
        %b = math.tanh %a : f32
        tile.store %b, %x[%i, %j] : !x
      }
      tile.parallel (%i, %j) in (8, 128) {
        %a = tile.load %x[%i, %j] : !x
        %b = math.erf %a : f32
        tile.store %b, %x[%i, %j] : !x
      }"""
    source = tilemlir.compile(program([on_tiles({"x": "8x128xf32"}, code)]), TARGET).source
    calls = ("LoadAlign", "StoreAlign", "LocalMemBar", "AscendC::LocalTensor<float> x", "// tile %", "i < 16; ++i")
    assert [source.count(call) for call in calls] == [1, 1, 0, 1, 1, 1]


def test_ragged_rows_of_every_width_never_read_the_next_buffer():
    def doubled(element, columns):
        code = f"""tile.parallel (%i, %j) in (3, {columns}) {{
            %a = tile.load %x[%i, %j] : !x
            %b = arith.{"addi" if element[0] == "i" else "addf"} %a, %a : {element}
            tile.store %b, %x[%i, %j] : !x
          }}"""
        return on_tiles({"x": f"3x{columns}x{element}"}, code, blocks=7)

    kernel = check([doubled(*each) for each in (("f32", 70), ("f16", 130), ("bf16", 5), ("i8", 67))])
    assert kinds(kernel) == [["simd"]] * 4 and kernel.source.count("DATA_BLOCK_COPY") == 4


def test_reductions_along_each_axis():
    def reduced(kind, shape, axis, element):
        kept = [size for dim, size in enumerate(shape) if dim != axis] or [1]
        tiles = {name: "x".join([*map(str, sizes), element]) for name, sizes in (("x", shape), ("y", kept))}
        part = on_tiles(tiles, f"tile.reduce {kind} %x, %y {{axis = {axis}}} : !x, !y")
        if kind != "add" and element[0] != "i":
            part.arguments["X"].flat[::17] = np.nan
        return part

    cases = [("max", (5, 130), 1, "f32"), ("add", (9, 70), 0, "f16"), ("min", (3, 4, 20), 1, "bf16")]
    kernel = check([reduced(*case) for case in (*cases, ("add", (200,), 0, "i8"), ("max", (6, 3), 1, "i32"))])
    assert kinds(kernel) == [["simd"]] * 5 and not kernel.remarks


SWAP = """tile.parallel (%i) in (100) {
    %a = tile.load %x[%i] : !x
    %b = tile.load %y[%i] : !y
    tile.store %b, %x[%i] : !x
    tile.store %a, %y[%i] : !y
  }"""


def test_a_store_that_does_not_depend_on_a_load_of_its_bytes_needs_a_barrier():
    parts = [on_tiles({"x": "100xf32", "y": "100xf32"}, SWAP)]
    mutant = without(check(parts), "LocalMemBar")
    with pytest.raises(tilemlir.SimulationError, match="LocalMemBar"):
        ascend_programs.check(parts, mutant)


def branch(hint="", store="tile.store %b, %x[%i, %j] : !x"):
    code = f"""tile.parallel (%i, %j) in (4, 40) {{
        %a = tile.load %x[%i, %j] : !x
        %b = tile.load %y[%j] : !y
        %less = arith.cmpf olt, %a, %b : f32
        scf.if %less {{ {store} }}
        %c = tile.load %x[%i, %j] : !x
        tile.store %c, %z[%i, %j] : !z
      }} {hint}"""
    return on_tiles({"x": "4x40xf32", "y": "40xf32", "z": "4x40xf32"}, code)


def gather(hint="", element="f16"):
    code = f"""tile.parallel (%i) in (70) {{
        %raw = tile.load %at[%i] : !at
        %signed = arith.index_cast %raw : i32 to index
        %place = arith.addi %signed, #3 : index
        %a = tile.load %x[%place] : !x
        tile.store %a, %y[%i] : !y
      }} {hint}"""
    return on_tiles({"at": "70xi32", "x": f"7x{element}", "y": f"70x{element}"}, code)


def relu(hint):
    part = epilogue("f16", "%y = arith.maximumf %x, %zero : f32", "f32", "f16", depth=32)
    part.body = re.sub(r"(tile.store .*\s*})", rf"\1 {hint}", part.body).replace("to %depth", "to #32")
    return part


SIMD, SIMT = '{vector = "simd"}', '{vector = "simt"}'


def test_irregular_loops_take_threads_unless_a_hint_says_otherwise():
    long = branch(store="scf.for %k = #0 to #2 step #1 { tile.store %b, %x[%i, %j] : !x }")
    kernel = check([long, gather(), branch(), gather(SIMD), gather(SIMD, "f32"), gather(SIMD, "i8")])
    assert kinds(kernel) == [["simt"]] * 2 + [["simd"]] * 4
    assert "since its points take different branches" in remarks(kernel) and "is not met" not in remarks(kernel)


def test_a_hinted_loop_is_neither_fused_nor_folded_and_both_kinds_mix():
    mixed = on_tiles({"x": "100xf32", "y": "100xf32"}, f"{SWAP} {SIMT} {SWAP} {SWAP} {SIMD}")
    kernel = check([mixed])
    assert kinds(kernel) == [["simt", "simd", "simd"]] and not kernel.remarks
    plain, hinted = kinds(tilemlir.compile(program([relu(""), relu(SIMT)]), TARGET))
    assert not plain and "simt" in hinted


def test_a_hint_that_cannot_be_met_gives_a_remark():
    crowded = on_tiles({"x": "100xf32", "y": "100xf32", "heavy": "220x256xf32"}, f"{SWAP} {SIMT}")
    scatter = Part(
        f"tile.parallel (%i) in (40) {{ %v = arith.constant 1.0 : f32 %at = arith.muli %i, %i : index "
        f"tile.store %v, %X[%at] {{add}} : !X }} {SIMT}",
        {"X": numbers("f32", 99)},
    )
    parts = {
        '"simt" is not met, since the tiles need more than the 221184 bytes of UB': crowded,
        '"simt" is not met, since its points store to a memref one at a time': scatter,
        '"simd" is not met, since a register cannot gather the f8E5M2 elements of %x': gather(SIMD, "f8E5M2"),
        'vector = 7 : i64 is ignored, since it is neither "simd" nor "simt"': branch("{vector = 7}"),
    }
    messages = remarks(tilemlir.compile(program(list(parts.values())), TARGET))
    assert [cause for cause in parts if cause not in messages] == []


@pytest.mark.parametrize("target", ["dav-2201", "sm_90a"])
def test_other_targets_ignore_the_hint(target):
    plain, hinted = (tilemlir.compile(program([relu(hint)]), target) for hint in ("", SIMT))
    assert plain.source == hinted.source and f"is ignored, since {target} has no vector" in remarks(hinted)
