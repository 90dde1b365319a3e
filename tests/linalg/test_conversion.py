"""`tile-from-linalg` against NumPy, mostly by way of the interpreter. tests/peers/test_linalg.py simulates more."""

from functools import partial

import numpy as np
import pytest

import tilemlir
from tests.linalg.generator import generate
from tests.linalg.programs import FORMS, PROGRAMS, written
from tests.linalg.writing import Function
from tests.support.samples import EXAMPLES
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module, read_module
from tilemlir.interop import FromLinalg


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_answer(name, form):
    function = written(name, form)
    module = load_module(function.text)
    # Unknown sizes are taken to be large, where it pays to store more.
    assert function.dynamic or PROGRAMS[name][1] in (None, sum(op.name == "tile.launch" for op in module.walk()))
    function.check(partial(tilemlir.interpret, module))


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_program_gives_numpys_answer(seed):
    function = generate(seed)
    function.check(partial(tilemlir.interpret, function.text))


@pytest.mark.parametrize("name", ["linear_that_starts_from_its_bias", "norm_then_linear", "softmax_in_place"])
def test_odd_tile_sizes_change_no_result(name):
    function = written(name, "memrefs")
    module = read_module(function.text)
    FromLinalg(tile_m=7, tile_n=19, tile_k=25).apply(make_context(), module)
    function.check(partial(tilemlir.interpret, module))


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_a_kernel_is_right(target):
    function = written("linear_that_starts_from_its_bias", "tensors")
    function.check(partial(tilemlir.compile(function.text, target).simulate, cores=2))


def test_compile_picks_tiles_for_its_target_and_keeps_the_remarks():
    f = Function()
    f.give(f.matmul(f.argument((768, 1024), "f16"), f.argument((1024, 1024), "f16"), into=f.empty((768, 1024), "f32")))
    hopper, ascend = (tilemlir.compile(f.text, target) for target in ("sm_90a", "dav-2201"))
    assert "<128x256xf32" in ascend.ir and "<128x256xf32" not in hopper.ir  # 132 cores want more blocks than 24
    assert any("read before anything" in remark.message for remark in hopper.remarks)


def test_sizes_that_disagree_are_refused_at_the_call():
    x, y = np.ones((3, 8), np.float32), np.full((3, 8), -77, np.float32)
    with pytest.raises(ValueError, match=r"(?s)rmsnorm.mlir:23.*dimension 1 of %X must equal dimension 0 of %W"):
        tilemlir.interpret(EXAMPLES / "linalg" / "rmsnorm.mlir", x, np.ones(7, np.float32), y, 0.0)
    assert (y == -77).all()


def test_several_outputs_booleans_and_arithmetic_on_tensors():
    text = """
    #all = affine_map<(m, n) -> (m, n)>
    #row = affine_map<(m, n) -> (m)>
    !v = tensor<3xf32>
    func.func @f(%X: memref<?x50xf32>, %start: tensor<f32>, %Y: memref<3xf32>) -> !v {
      %any = bufferization.to_tensor %X restrict : memref<?x50xf32> to tensor<?x50xf32>
      %x = tensor.cast %any : tensor<?x50xf32> to tensor<3x50xf32>
      %first = tensor.extract %start[] : tensor<f32>
      %starts = tensor.splat %first : !v
      %true = arith.constant dense<true> : tensor<3xi1>
      %r:2 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
          ins(%x : tensor<3x50xf32>) outs(%starts, %true : !v, tensor<3xi1>) {
      ^bb0(%a: f32, %sum: f32, %all: i1):
        %more = arith.addf %a, %sum : f32
        %above = arith.cmpf ogt, %a, %first : f32
        %still = arith.andi %all, %above : i1
        linalg.yield %more, %still : f32, i1
      } -> (!v, tensor<3xi1>)
      %flags = linalg.copy {cast = #linalg.type_fn<cast_unsigned>} ins(%r#1 : tensor<3xi1>) outs(%starts : !v) -> !v
      bufferization.materialize_in_destination %flags in writable %Y : (!v, memref<3xf32>) -> ()
      %twos = arith.constant dense<2.0> : !v
      %twice = arith.mulf %r#0, %twos : !v
      return %twice : !v
    }"""
    x, flags, sums = np.arange(150, dtype=np.float32).reshape(3, 50), np.empty(3, np.float32), np.empty(3, np.float32)
    tilemlir.interpret(text, x, np.array(60, np.float32), flags, sums)
    assert (flags.tolist(), sums.tolist()) == ([0, 0, 1], (2 * (60 + x.sum(1))).tolist())


def test_a_chain_too_long_to_fuse_is_a_located_error():
    f = Function()
    x = f.argument((4,))
    for _ in range(400):
        x = f.convert(x, "f32")
    f.give(x)
    with pytest.raises(tilemlir.CompileError, match="<string>:1:1: error: @f chains too many ops"):
        load_module(f.text)


def scratch_of(function):
    arguments = next(iter(load_module(function.text, "sm_90a").ops)).args
    return [str(argument.type) for argument in arguments if argument.name_hint.startswith("scratch")]


def chain(rows, *widths):
    f = Function()
    x = f.argument((rows, widths[0]))
    for width in widths[1:]:
        x = f.map("math.tanh", f.matmul(x, f.argument((x.data.shape[1], width))))
    f.give(x)
    return f


def test_a_gemm_is_stored_only_where_fusing_would_take_longer():
    small, large = chain(20, 16, 24, 136), chain(200, 300, 400, 600)
    assert (scratch_of(small), scratch_of(large)) == ([], ["memref<200x400xf32>"])
    large.check(partial(tilemlir.interpret, large.text))


def test_a_long_chain_of_gemms_is_cut_however_small_they_are():
    function = chain(20, *[16] * 13)
    assert 5 <= len(scratch_of(function)) <= 11
    function.check(partial(tilemlir.interpret, function.text))


@pytest.mark.parametrize("dynamic", [False, True])
def test_merged_heads_are_copied_in_tiles_and_stay_gemms(dynamic):
    f = Function(dynamic=dynamic)
    x = f.reshape(f.argument((3, 70, 300), "f16"), (210, 300), [[0, 1], [2]])
    heads = f.convert(f.product("mk,hkd->mhd", x, f.argument((5, 300, 40), "f16")), "f16")
    f.give(f.matmul(f.reshape(heads, (210, 200), [[0], [1, 2]]), f.argument((200, 600), "f16")))
    module = load_module(f.text, "sm_90a")
    names = [op.name for op in module.walk() if not op.operands or "memref" in str(op.operands[0].type)]
    assert "tile.load" not in names and sum(op.name == "tile.gemm" for op in module.walk()) == 2
    f.check(partial(tilemlir.interpret, module))


def test_a_reduction_stops_at_the_end_of_a_slice_between_reshapes():
    f, groups = Function(), [[0], [1, 2]]
    rows = f.reshape(f.corner(f.reshape(f.argument((3, 96)), (3, 12, 8), groups), (3, 5, 8)), (3, 40), groups)
    columns = f.reshape(f.corner(f.reshape(f.argument((12, 8)), (96,), [[0, 1]]), (40,)), (5, 8), [[0, 1]])
    sums, largest = (
        f.generic("ij->i", None, rows, fold="arith.addf"),
        f.generic("ij->j", None, columns, fold="arith.maxnumf"),
    )
    f.give(sums, largest, f.product("ik,jk->ij", rows, rows))
    f.check(partial(tilemlir.interpret, f.text))


def row_reduction(source, fold, body=""):
    """Folds the rows of `%x`, a 2 x 37 tensor of `source`, into `%start`. `body` makes the i32 `%term` from `%a`."""
    return f"""
      %r = linalg.reduce ins(%x : tensor<2x37x{source}>) outs(%start : tensor<2xi32>) dimensions = [1]
        (%a: {source}, %b: i32) {{
          {body}
          %c = arith.{fold} {"%term" if body else "%a"}, %b : i32
          linalg.yield %c : i32
        }}
      return %r : tensor<2xi32>"""


@pytest.mark.parametrize(("fold", "wanted"), [("addi", [-5, 0]), ("minsi", [-1, 0])])
def test_true_is_minus_one_in_a_reduction_that_extends_its_sign(fold, wanted):
    rest = row_reduction("i1", fold, "%term = arith.extsi %a : i1 to i32")
    text = f"func.func @f(%x: tensor<2x37xi1>, %start: tensor<2xi32>) -> tensor<2xi32> {{ {rest} }}"
    result = np.empty(2, np.int32)
    tilemlir.interpret(text, np.arange(74).reshape(2, 37) < 5, np.zeros(2, np.int32), result)
    assert result.tolist() == wanted


def test_a_maximum_takes_zeros_from_rows_that_a_loaded_offset_puts_outside():
    text = f"""func.func @f(%all: tensor<4x37xi32>, %at: tensor<i32>, %start: tensor<2xi32>) -> tensor<2xi32> {{
      %loaded = tensor.extract %at[] : tensor<i32>
      %row = arith.index_cast %loaded : i32 to index
      %x = tensor.extract_slice %all[%row, 0] [2, 37] [1, 1] : tensor<4x37xi32> to tensor<2x37xi32>
      {row_reduction("i32", "maxsi")} }}"""
    result = np.empty(2, np.int32)
    tilemlir.interpret(text, np.full((4, 37), -3, np.int32), np.array(3, np.int32), np.full(2, -9, np.int32), result)
    assert result.tolist() == [-3, 0]


@pytest.mark.parametrize("columns", [0, 2])
def test_padding_an_empty_tensor_divides_nothing_by_zero(columns):
    text = """func.func @f(%x: tensor<?x?xi32>, %y: tensor<?x?xi32>, %more: index) -> tensor<8xi32> {
      %quotients = arith.divsi %x, %y : tensor<?x?xi32>
      %flat = tensor.collapse_shape %quotients [[0, 1]] : tensor<?x?xi32> into tensor<?xi32>
      %seven = arith.constant 7 : i32
      %padded = tensor.pad %flat low[0] high[%more] {
      ^bb0(%i: index):
        tensor.yield %seven : i32
      } : tensor<?xi32> to tensor<8xi32>
      return %padded : tensor<8xi32>
    }"""
    x, result, more = np.full((3, columns), 6, np.int32), np.empty(8, np.int32), 8 - 3 * columns
    tilemlir.interpret(text, x, x // 2, more, result)
    assert result.tolist() == [2] * x.size + [7] * more
    with pytest.raises(ValueError, match="must equal"):
        tilemlir.interpret(text, x, x // 2, more + 1, result)
