"""Linalg programs with the number of kernels that each must become. Every one is written in all four `FORMS`."""

import numpy as np

from tests.linalg.writing import Function

FORMS = {
    "tensors": {},
    "dynamic-tensors": {"dynamic": True},
    "memrefs": {"memrefs": True},
    "dynamic-memrefs": {"memrefs": True, "dynamic": True},
}
PROGRAMS = {}


def program(kernels=1):
    def register(write):
        PROGRAMS[write.__name__] = write, kernels
        return write

    return register


def written(name, form):
    function = Function(**FORMS[form])
    PROGRAMS[name][0](function)
    return function


def gelu_like(f, x):
    return f.map("arith.mulf", x, f.map("math.erf", x))


def rms_scaled(f, x):
    squares = f.generic("mn,mn->m", "arith.mulf", x, x, fold="arith.addf")
    return f.generic("mn,m->mn", "arith.mulf", x, f.map("math.rsqrt", squares))


@program()
def accumulating_matmul(f):
    f.give(f.matmul(f.argument((136, 72), "f16"), f.argument((72, 152), "f16"), into=f.argument((136, 152))))


@program()
def narrow_matmul(f):
    f.give(f.matmul(f.argument((40, 33), "bf16"), f.argument((33, 21), "bf16"), element="bf16"))


@program()
def square_matmul_with_both_transposed(f):
    f.give(f.product("km,nk->mn", f.argument((48, 48), "f16"), f.argument((48, 48), "f16"), "matmul indexed"))


@program()
def f32_matmul(f):
    f.give(f.matmul(f.argument((20, 40)), f.argument((40, 24))))


@program()
def int8_matmul(f):
    f.give(f.product("mk,nk->mn", f.argument((70, 160), "i8"), f.argument((48, 160), "i8"), "matmul indexed"))


@program()
def int32_matmul(f):
    f.give(f.matmul(f.argument((9, 5), "i32"), f.argument((5, 12), "i32"), element="i32"))


@program()
def matmul_of_one_row(f):
    f.give(f.matmul(f.argument((1, 72), "f16"), f.argument((72, 136), "f16")))


@program()
def matmul_of_no_terms(f):
    f.give(f.matmul(f.argument((8, 0), "f16"), f.argument((0, 16), "f16"), into=f.argument((8, 16))))


@program()
def batch_matmul(f):
    f.give(f.product("bmk,bkn->bmn", f.argument((3, 40, 72), "f16"), f.argument((3, 72, 24), "f16"), "batch_matmul"))


@program()
def heads_between_rows_and_columns(f):
    f.give(f.product("amhk,anhk->ahmn", f.argument((2, 20, 3, 32), "f16"), f.argument((2, 24, 3, 32), "f16")))


@program()
def product_over_two_loops(f):
    f.give(f.product("bmk,bkn->mn", f.argument((3, 20, 32), "f16"), f.argument((3, 32, 24), "f16")))


@program()
def transposed_product(f):
    f.give(f.transpose(f.matmul(f.transpose(f.argument((32, 40), "f16"), 1, 0), f.argument((32, 24), "f16")), 1, 0))


@program()
def matvec_and_dot(f):
    y = f.product("mk,k->m", f.argument((37, 100), "f16"), f.argument((100,), "f16"), "matvec")
    f.give(f.product("k,k->", y, f.argument((37,)), "dot"))


@program()
def linear_that_starts_from_its_bias(f):
    bias = f.broadcast(f.argument((152,)), (40, 152), 0)
    y = f.matmul(f.argument((40, 72), "f16"), f.argument((72, 152), "f16"), into=bias)
    f.give(f.convert(f.map("arith.maximumf", y, f.full((40, 152), "f32", 0)), "f16"))


@program()
def linear_that_keeps_its_product(f):
    product = f.full((40, 24), "f32", 0, into=f.argument((40, 24)))
    product = f.matmul(f.argument((40, 72), "f16"), f.argument((72, 24), "f16"), into=product)
    f.give(product, gelu_like(f, f.generic("mn,n->mn", "arith.addf", product, f.argument((24,)))))


@program()
def linear_on_a_flattened_batch(f):
    rows = f.reshape(f.argument((3, 20, 32), "f16"), (60, 32), [[0, 1], [2]])
    f.give(f.reshape(f.matmul(rows, f.argument((32, 24), "f16")), (3, 20, 24), [[0, 1], [2]]))


@program()
def gated_linear(f):
    x = f.argument((40, 72), "f16")
    gate, up = (f.matmul(x, f.argument((72, 136), "f16")) for _ in range(2))
    f.give(f.map("arith.mulf", f.map("math.tanh", gate), up))


@program()
def two_layers(f):
    hidden = f.convert(
        f.map("math.exp", f.map("math.tanh", f.matmul(f.argument((40, 32), "f16"), f.argument((32, 72), "f16")))), "f16"
    )
    f.give(f.matmul(hidden, f.argument((72, 24), "f16")))


@program(kernels=2)
def two_layers_that_keep_the_first(f):
    hidden = f.matmul(f.argument((40, 40), "f16"), f.argument((40, 40), "f16"), element="f16")
    f.give(hidden, f.matmul(hidden, f.argument((40, 40), "f16")))


@program()
def norm_then_linear(f):
    f.give(f.matmul(f.convert(rms_scaled(f, f.argument((40, 72))), "f16"), f.argument((72, 24), "f16")))


@program()
def linear_then_softmax(f):
    f.give(f.softmax(f.matmul(f.argument((40, 32), "f16"), f.argument((32, 152), "f16")), 1))


@program()
def attention(f):
    q, k, v = (f.argument((2, rows, 32), "f16") for rows in (40, 72, 72))
    weights = f.softmax(f.product("bmk,bnk->bmn", q, k, "batch_matmul indexed"), 2)
    f.give(f.product("bmk,bkn->bmn", f.convert(weights, "f16"), v, "batch_matmul"))


@program()
def fill(f):
    f.give(f.full((5, 70), "i32", 7, into=f.argument((5, 70), "i32")))


@program()
def long_vectors(f):
    f.give(f.map("arith.addf", f.argument((5000,), "bf16"), f.argument((5000,), "bf16")))


@program()
def broadcasts_of_rank_five(f):
    scaled = f.generic("abcde,b->abcde", "arith.mulf", f.argument((2, 3, 2, 5, 9)), f.argument((3,)))
    f.give(f.generic("abcde,->abcde", "arith.subf", scaled, f.argument(())))


@program()
def outer_product(f):
    f.give(f.generic("m,n->mn", "arith.mulf", f.argument((19,)), f.argument((45,))))


@program()
def transposes(f):
    f.give(
        f.generic("abc,cab->abc", "arith.addf", f.transpose(f.argument((20, 3, 70)), 1, 2, 0), f.argument((20, 3, 70)))
    )


@program()
def integer_division_at_a_ragged_edge(f):
    f.give(f.map("arith.floordivsi", f.argument((3, 7), "i32"), f.argument((3, 7), "i32", np.full((3, 7), 3))))


@program()
def flattening(f):
    f.give(f.reshape(f.map("math.exp", f.argument((3, 5, 7))), (3, 35), [[0], [1, 2]]))


@program()
def row_sums_of_a_batch(f):
    f.give(f.generic("bmn->bm", "math.exp", f.argument((2, 9, 70), "f16"), fold="arith.addf"))


@program()
def column_minima(f):
    f.give(
        f.generic("mn->n", None, f.argument((70, 45), "i32", np.arange(1, 3151).reshape(70, 45)), fold="arith.minsi")
    )


@program()
def maxima_with_and_without_nan(f):
    data = -np.arange(1.0, 5 * 37 + 1).reshape(5, 37)
    data[2, 11] = np.nan
    x = f.argument((5, 37), data=data)
    f.give(*(f.generic("mn->m", None, x, fold=fold) for fold in ("arith.maximumf", "arith.maxnumf")))


@program()
def row_products(f):
    f.give(f.generic("mn->m", "math.exp", f.argument((9, 6)), fold="arith.mulf"))


@program()
def share_of_the_total(f):
    x = f.map("math.exp", f.argument((3, 5, 40)))
    f.give(f.generic("abc,->abc", "arith.divf", x, f.generic("abc->", None, x, fold="arith.addf")))


@program()
def softmax_in_place(f):
    x = f.argument((5, 77), "f16")
    f.give(f.softmax(x, 1, into=x))


@program()
def softmax_of_long_rows(f):
    f.give(f.softmax(f.argument((2, 4500)), 1))


@program()
def softmax_of_columns(f):
    f.give(f.softmax(f.argument((2, 50, 40)), 1))


@program()
def layer_norm_with_kept_dimensions(f):
    x = f.argument((2, 5, 100))
    mean = f.reshape(f.generic("bmn->bm", None, x, fold="arith.addf"), (2, 5, 1), [[0], [1, 2]])
    mean = f.reshape(f.map("arith.divf", mean, f.full((2, 5, 1), "f32", 100)), (2, 5), [[0], [1, 2]])
    centred = f.generic("bmn,bm->bmn", "arith.subf", x, mean)
    scale = f.map("math.rsqrt", f.generic("bmn,bmn->bm", "arith.mulf", centred, centred, fold="arith.addf"))
    f.give(
        f.generic(
            "bmn,n->bmn", "arith.mulf", f.generic("bmn,bm->bmn", "arith.mulf", centred, scale), f.argument((100,))
        )
    )


@program()
def residual_and_norm(f):
    residual = f.argument((9, 1100))
    residual = f.map("arith.addf", residual, f.argument((9, 1100)), into=residual)
    f.give(residual, rms_scaled(f, residual))


@program(kernels=2)
def an_input_overwritten_before_its_sum_is_stored(f):
    x = f.argument((9, 40))
    sums = f.generic("mn->m", None, x, fold="arith.addf")
    f.give(f.map("math.exp", x, into=x), f.map("arith.negf", sums))


@program(kernels=None)
def arrays_that_trade_contents(f):
    x, y = f.argument((9, 40)), f.argument((9, 40))
    kept = f.convert(x, "f32")
    f.give(f.convert(y, "f32", into=x), f.convert(kept, "f32", into=y))


def spelt_out(f, maps, inputs, output, data, body):
    """A generic over the loops m and n. Its body names the elements %a, %b, ... in order."""
    kinds = ", ".join('"parallel"' if loop in maps[-1] else '"reduction"' for loop in "mn")
    maps = ", ".join(f"affine_map<(m, n) -> ({indices})>" for indices in maps)
    elements = ", ".join(f"%{name}: {value.element}" for name, value in zip("abc", (*inputs, output), strict=False))
    head = f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    return f.op(head, inputs, output, data, f"{{\n^bb0({elements}):\n{body}\n}}")


@program()
def causal_softmax_with_a_computed_scale(f):
    x, (rows, columns) = f.argument((40, 45)), np.indices((40, 45))
    scale = f.scalar(f"math.rsqrt {f.scalar('arith.constant 0.25 : f32')} : f32")
    body = f"""%m = linalg.index 0 : index
        %n = linalg.index 1 : index
        %seen = arith.cmpi sle, %n, %m : index
        %hidden = arith.constant 0xFF800000 : f32
        %scaled = arith.mulf %a, {scale} : f32
        %y = arith.select %seen, %scaled, %hidden : f32
        linalg.yield %y : f32"""
    masked = np.where(columns <= rows, 2 * x.wide, -np.inf)
    f.give(f.softmax(spelt_out(f, ["m, n", "m, n"], [x], f.empty((40, 45), "f32"), masked, body), 1))


@program()
def rows_picked_by_index(f):
    table, picks = f.argument((10, 40)), f.argument((7,), "i32", [9, 0, 3, 3, 8, 1, 2])
    body = f"""%m = arith.index_cast %a : i32 to index
        %n = linalg.index 1 : index
        %y = {"memref.load" if f.memrefs else "tensor.extract"} {table.name}[%m, %n] : {table.type}
        linalg.yield %y : f32"""
    f.give(spelt_out(f, ["m", "m, n"], [picks], f.empty((7, 40), "f32"), table.data[picks.data], body))


@program()
def constant_indices_and_an_f64_constant(f):
    x = f.argument((9, 70))
    body = "%sum = math.fma %a, %a, %b : f32\nlinalg.yield %sum : f32"
    sums = spelt_out(f, ["m, n", "m, 0"], [x], f.full((9, 1), "f32", 2), 2 + (x.wide**2).sum(1, keepdims=True), body)
    body = """%wide = arith.constant 0.125 : f64
        %eps = arith.truncf %wide : f64 to f32
        %safe = arith.addf %b, %eps : f32
        %y = arith.divf %a, %safe : f32
        linalg.yield %y : f32"""
    data = x.wide[3] / (sums.wide + 0.125)
    f.give(spelt_out(f, ["3, n", "m, 0", "m, n"], [x, sums], f.empty((9, 70), "f32"), data, body))


@program()
def bytes_subtracted_with_wrapping(f):
    x, start = f.argument((5, 300), "i8", np.arange(1500).reshape(5, 300) % 101), f.argument((5,), "i8")
    body = "%rest = arith.subi %b, %a : i8\nlinalg.yield %rest : i8"
    f.give(spelt_out(f, ["m, n", "m"], [x], start, start.wide - x.wide.sum(1), body))


@program()
def products_that_wrap_before_they_are_summed(f):
    x = f.argument((5, 40), "i8", np.arange(200).reshape(5, 40) - 100)
    body = """%square = arith.muli %a, %a : i8
        %term = arith.extsi %square : i8 to i32
        %sum = arith.addi %b, %term : i32
        linalg.yield %sum : i32"""
    f.give(spelt_out(f, ["m, n", "m"], [x], f.full((5,), "i32", 0), (x.data * x.data).sum(1), body))


@program()
def sums_over_a_corner_of_a_larger_table(f):
    table, x = f.argument((10, 64)), f.argument((7, 40))
    body = f"""%m = linalg.index 0 : index
        %n = linalg.index 1 : index
        %y = {"memref.load" if f.memrefs else "tensor.extract"} {table.name}[%m, %n] : {table.type}
        %sum = arith.addf %b, %y : f32
        linalg.yield %sum : f32"""
    f.give(spelt_out(f, ["m, n", "m"], [x], f.full((7,), "f32", 0), table.wide[:7, :40].sum(1), body))
