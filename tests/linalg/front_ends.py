"""Functions in the forms that front ends emit. Each is its text, its arguments, and what NumPy says it returns."""

import numpy as np

RANDOM = np.random.default_rng(0)
MAPS = """
#all = affine_map<(r, c) -> (r, c)>
#row = affine_map<(r, c) -> (r)>
"""
CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


def floats(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def generic(maps, kinds="parallel reduction"):
    spelt = ", ".join(f'"{kind}"' for kind in kinds.split())
    return f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{spelt}]}}"


def check(name, run):
    """Calls `run(text, *arrays)`."""
    text, arguments, wanted = CASES[name]()
    results = [np.full_like(array, 77) for array in wanted]
    run(MAPS + text, *arguments, *results)
    for got, array in zip(results, wanted, strict=True):
        if array.dtype.kind == "f":
            np.testing.assert_allclose(got, array, 0, 2e-5 if array.dtype == np.float32 else 1e-12)
        else:
            np.testing.assert_array_equal(got, array)


def search(update, predicate, start, type="f32"):
    compare = "cmpf" if type == "f32" else "cmpi"
    return f"""
    func.func @f(%x: tensor<5x?x{type}>) -> (tensor<5x{type}>, tensor<5xi64>) {{
      %start = arith.constant dense<{start}> : tensor<5x{type}>
      %nowhere = arith.constant dense<-1> : tensor<5xi64>
      %r:2 = {generic("#all, #row, #row")} ins(%x : tensor<5x?x{type}>)
          outs(%start, %nowhere : tensor<5x{type}>, tensor<5xi64>) {{
      ^bb0(%v: {type}, %best: {type}, %at: i64):
        %c = linalg.index 1 : index
        %here = arith.index_cast %c : index to i64
        %wins = arith.{compare} {predicate} : {type}
        %better = arith.{update} : {type}
        %where = arith.select %wins, %here, %at : i64
        linalg.yield %better, %where : {type}, i64
      }} -> (tensor<5x{type}>, tensor<5xi64>)
      return %r#0, %r#1 : tensor<5x{type}>, tensor<5xi64>
    }}"""


def searched(x, start, wins, better):
    best, at = np.full(len(x), start, x.dtype), np.full(len(x), -1)
    for column, terms in enumerate(x.T):
        best, at = better(terms, best), np.where(wins(terms, best), column, at)
    return [best, at]


def ties_and_nans():
    x = np.round(floats(5, 70) * 4)
    x[1, 3], x[2, 0], x[3] = np.nan, np.nan, -np.inf
    return x


@case
def argmax_that_spreads_nan():
    x = ties_and_nans()
    return (
        search("maximumf %v, %best", "ogt, %v, %best", "0xFF800000"),
        [x],
        searched(x, -np.inf, np.greater, np.maximum),
    )


@case
def last_argmin_by_selects():
    x, text = ties_and_nans(), search("select %wins, %v, %best", "oge, %best, %v", "0x7F800000")
    return text, [x], searched(x, np.inf, np.less_equal, np.fmin)


@case
def argmax_of_i64():
    x = RANDOM.integers(-4, 4, (5, 70)) * 2**40
    x[2] = -(2**50)
    return (
        search("maxsi %v, %best", "sgt, %v, %best", -(2**45), "i64"),
        [x],
        searched(x, -(2**45), np.greater, np.maximum),
    )


@case
def sum_through_f64():
    text = """
    func.func @f(%x: tensor<5x70xf32>) -> tensor<5xf32> {
      %zero = arith.constant dense<0.0> : tensor<5xf64>
      %count = arith.constant dense<70.0> : tensor<5xf64>
      %wide = arith.extf %x : tensor<5x70xf32> to tensor<5x70xf64>
      %sum = linalg.reduce {arith.addf} ins(%wide : tensor<5x70xf64>) outs(%zero : tensor<5xf64>) dimensions = [1]
      %mean = arith.divf %sum, %count : tensor<5xf64>
      %r = arith.truncf %mean : tensor<5xf64> to tensor<5xf32>
      return %r : tensor<5xf32>
    }"""
    x = floats(5, 70)
    return text, [x], [x.mean(1)]


@case
def f64_arrays():
    text = """
    func.func @f(%a: tensor<5x7xf64>, %b: tensor<7x3xf64>, %c: tensor<5x3xf64>, %low: tensor<5xf64>)
        -> (tensor<5x3xf64>, tensor<5xf64>) {
      %r = linalg.matmul ins(%a, %b : tensor<5x7xf64>, tensor<7x3xf64>) outs(%c : tensor<5x3xf64>) -> tensor<5x3xf64>
      %top = linalg.reduce {arith.maximumf} ins(%a : tensor<5x7xf64>) outs(%low : tensor<5xf64>) dimensions = [1]
      return %r, %top : tensor<5x3xf64>, tensor<5xf64>
    }"""
    a, b, c = (-RANDOM.random(shape) for shape in ((5, 7), (7, 3), (5, 3)))
    return text, [a, b, c, np.full(5, -9.0)], [a @ b + c, a.max(1)]


@case
def slices():
    text = """
    func.func @f(%x: tensor<?x70xf32>, %from: tensor<i32>, %rows: index)
        -> (tensor<?x20xf32>, tensor<4xf32>, tensor<9xf32>) {
      %steps = tensor.extract_slice %x[1, 65] [%rows, 20] [2, -3] : tensor<?x70xf32> to tensor<?x20xf32>
      %loaded = tensor.extract %from[] : tensor<i32>
      %at = arith.index_cast %loaded : i32 to index
      %part = tensor.extract_slice %x[2, %at] [4, 21] [1, 1] : tensor<?x70xf32> to tensor<4x21xf32>
      %zero = arith.constant dense<0.0> : tensor<4xf32>
      %sums = linalg.reduce {arith.addf} ins(%part : tensor<4x21xf32>) outs(%zero : tensor<4xf32>) dimensions = [1]
      %column = tensor.extract_slice %x[0, 7] [9, 1] [1, 1] : tensor<?x70xf32> to tensor<9xf32>
      return %steps, %sums, %column : tensor<?x20xf32>, tensor<4xf32>, tensor<9xf32>
    }"""
    x = floats(9, 70)
    return text, [x, np.array(5, np.int32), 4], [x[1::2, 65:5:-3].copy(), x[2:6, 5:26].sum(1), x[:, 7].copy()]


@case
def gemm_of_slices():
    text = """
    func.func @f(%x: tensor<40x72xf16>) -> tensor<24x16xf32> {
      %a = tensor.extract_slice %x[3, 5] [24, 21] [1, 1] : tensor<40x72xf16> to tensor<24x21xf16>
      %b = tensor.extract_slice %x[9, 48] [21, 16] [1, 1] : tensor<40x72xf16> to tensor<21x16xf16>
      %zero = arith.constant dense<0.0> : tensor<24x16xf32>
      %r = linalg.matmul ins(%a, %b : tensor<24x21xf16>, tensor<21x16xf16>)
          outs(%zero : tensor<24x16xf32>) -> tensor<24x16xf32>
      return %r : tensor<24x16xf32>
    }"""
    x = floats(40, 72).astype(np.float16)
    return text, [x], [x[3:27, 5:26].astype(np.float32) @ x[9:30, 48:64]]


@case
def pieces():
    text = """
    func.func @f(%a: tensor<?x6xi32>, %b: tensor<3x2xi32>, %low: index)
        -> (tensor<3x10xi32>, tensor<3x6xi32>, tensor<?x5xi32>) {
      %fixed = tensor.cast %a : tensor<?x6xi32> to tensor<3x6xi32>
      %big = arith.constant dense<1000> : tensor<3x2xi32>
      %quotients = arith.divsi %big, %b : tensor<3x2xi32>
      %joined = tensor.concat dim(1) %b, %fixed, %quotients
          : (tensor<3x2xi32>, tensor<3x6xi32>, tensor<3x2xi32>) -> tensor<3x10xi32>
      %put = tensor.insert_slice %b into %fixed[0, 1] [3, 2] [1, 3] : tensor<3x2xi32> into tensor<3x6xi32>
      %padded = tensor.pad %b low[%low, 1] high[0, 2] {
      ^bb0(%i: index, %j: index):
        %n = affine.apply affine_map<(i, j) -> (i * 10 + (j - 3) mod 2)>(%i, %j)
        %value = arith.index_cast %n : index to i32
        tensor.yield %value : i32
      } : tensor<3x2xi32> to tensor<?x5xi32>
      return %joined, %put, %padded : tensor<3x10xi32>, tensor<3x6xi32>, tensor<?x5xi32>
    }"""
    a, b = (RANDOM.integers(1, 99, (3, columns), np.int32) for columns in (6, 2))
    put, padded = a.copy(), np.fromfunction(lambda i, j: i * 10 + (j - 3) % 2, (5, 5), dtype=np.int32)
    put[:, 1::3], padded[2:, 1:3] = b, b
    return text, [a, b, 2], [np.hstack([b, a, 1000 // b]), put, padded]


@case
def subviews():
    text = """
    !even = memref<4x5xf32, strided<[10, 2]>>
    !odd = memref<4x5xf32, strided<[10, 2], offset: 1>>
    func.func @f(%x: memref<4x10xf32>, %y: memref<4x10xf32>) {
      %from = memref.subview %x[0, 1] [4, 5] [1, 2] : memref<4x10xf32> to !odd
      %to = memref.subview %y[0, 0] [4, 5] [1, 2] : memref<4x10xf32> to !even
      linalg.copy ins(%from : !odd) outs(%to : !even)
      return
    }"""
    x, y = floats(4, 10), np.full((4, 10), 77, np.float32)
    y[:, ::2] = x[:, 1::2]
    return text, [x], [y]


@case
def reshape_by_sizes():
    text = """
    func.func @f(%x: tensor<?x6xf32>, %rows: i64) -> tensor<?x4xf32> {
      %four = arith.constant 4 : i64
      %shape = tensor.from_elements %rows, %four : tensor<2xi64>
      %r = tensor.reshape %x(%shape) : (tensor<?x6xf32>, tensor<2xi64>) -> tensor<?x4xf32>
      return %r : tensor<?x4xf32>
    }"""
    x = floats(6, 6)
    return text, [x, 9], [x.reshape(9, 4)]


@case
def checked_gather():
    text = f"""
    func.func @f(%ids: tensor<5xi64>, %table: tensor<9x40xf32>, %keep: tensor<5x40xi1>) -> tensor<5x40xf32> {{
      %one = arith.constant 1 : i64
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty() : tensor<5x40xf32>
      %r = {generic("#row, #all, #all", "parallel parallel")} ins(%ids, %keep : tensor<5xi64>, tensor<5x40xi1>)
          outs(%empty : tensor<5x40xf32>) {{
      ^bb0(%id: i64, %kept: i1, %out: f32):
        %legal = arith.cmpi sge, %id, %one : i64
        cf.assert %legal, "ids start at 1"
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %value = tensor.extract %table[%row, %column] : tensor<9x40xf32>
        %masked = arith.select %kept, %value, %zero : f32
        linalg.yield %masked : f32
      }} -> tensor<5x40xf32>
      return %r : tensor<5x40xf32>
    }}"""
    ids, table, keep = RANDOM.integers(1, 9, 5), floats(9, 40), floats(5, 40) > 0
    return text, [ids, table, keep], [table[ids] * keep]


@case
def gemm_through_scratch():
    text = """
    !x = tensor<?x16xf32>
    !y = tensor<?x136xf32>
    func.func @f(%x3: tensor<?x4x16xf32>, %a: tensor<16x16xf32>, %b: tensor<16x136xf32>, %start: !y) -> !y {
      %x = tensor.collapse_shape %x3 [[0, 1], [2]] : tensor<?x4x16xf32> into !x
      %h = linalg.matmul ins(%x, %a : !x, tensor<16x16xf32>) outs(%x : !x) -> !x
      %y = linalg.matmul ins(%h, %b : !x, tensor<16x136xf32>) outs(%start : !y) -> !y
      return %y : !y
    }"""
    x, a, b, start = floats(20, 16), floats(16, 16), floats(16, 136), floats(20, 136)
    return text, [x.reshape(5, 4, 16), a, b, start], [start + (x + x @ a) @ b]


@case
def constants_in_wrappers():
    x, weights = floats(5, 8), floats(8, 3)
    text = f"""
    module @model attributes {{torch.debug_module_name = "Model"}} {{
      ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>
      util.global private @weights {{noinline}} = dense_resource<layer.weight> : tensor<8x3xf32>
      util.func public @f(%x: tensor<5x8xf32>) -> (tensor<5x3xf32>, tensor<3xi1>, tensor<2xf32>) {{
        %w = util.global.load immutable @weights : tensor<8x3xf32>
        %start = arith.constant dense<0x3F800000> : tensor<5x3xf32>
        %r = linalg.matmul ins(%x, %w : tensor<5x8xf32>, tensor<8x3xf32>)
            outs(%start : tensor<5x3xf32>) -> tensor<5x3xf32>
        %flags = arith.constant dense<[true, false, true]> : tensor<3xi1>
        %ends = arith.constant dense<[0xFF800000, 2.0]> : tensor<2xf32>
        util.return %r, %flags, %ends : tensor<5x3xf32>, tensor<3xi1>, tensor<2xf32>
      }}
    }}
    {{-# dialect_resources: {{ builtin: {{ layer.weight: "0x04000000{weights.tobytes().hex()}" }} }} #-}}"""
    return text, [x], [x @ weights + 1, np.array([True, False, True]), np.array([-np.inf, 2], np.float32)]
