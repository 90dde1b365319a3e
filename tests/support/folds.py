"""Programs of `tile.scan`, `tile.multi_reduce` and `tile.sort`, several to a kernel, each with NumPy's answer."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tilemlir

DTYPES = {
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64, "i1": np.bool_,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2,
    **{f"i{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"u{bits // 8}" for bits in (8, 16, 32, 64)},
}  # fmt: skip
ELEMENTS = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


@dataclass
class Fold:
    """`op` names its tiles `{0}`, `{1}`, ... (the inputs, then the outputs) and their types `{types}`."""

    op: str
    inputs: list
    outputs: list
    scopes: tuple
    in_place: bool = False
    rtol: float = 0.0
    same_bits: bool = False


def numbers(element, shape, seed=0):
    """Floats are small whole numbers, so that any order of additions gives one sum."""
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[element])
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.integers(0, 2, shape).astype(dtype) if dtype.kind == "b" else rng.integers(-99, 99, shape).astype(dtype)


def scan(kind, values, axis, scopes=("shared", "shared"), *, reverse=False, into=None, in_place=False):
    combine = {"add": np.add, "max": np.fmax, "min": np.fmin}[kind]
    wide = values.astype({"u": np.uint64, "i": np.int64, "b": np.int64}.get(values.dtype.kind, np.float64))
    flipped = (axis,) if reverse else ()
    result = np.flip(combine.accumulate(np.flip(wide, flipped), axis), flipped)
    op = f"tile.scan {kind} {{0}}, {{1}} {{{{axis = {axis}{', reverse' * reverse}}}}} : {{types}}"
    return Fold(op, [values], [result.astype(DTYPES[into] if into else values.dtype)], scopes, in_place)


def _multi_reduce(inputs, outputs, axis, scopes, body, rtol=0.0):
    count = len(inputs)
    scalars = [ELEMENTS[values.dtype].removeprefix("u") for values in inputs]
    sources, dests = (", ".join(f"{{{first + n}}}" for n in range(count)) for first in (0, count))
    arguments = ", ".join(f"%{side}{n}: {scalar}" for side in "ab" for n, scalar in enumerate(scalars))
    results = ", ".join(f"%r{n}" for n in range(count))
    op = (
        f"tile.multi_reduce {sources} to {dests} {{{{axis = {axis}}}}} : {{types}} ({arguments}) {{{{\n"
        f"{body}\ngpu.yield {results} : {', '.join(scalars)}\n}}}}"
    )
    outputs = [np.atleast_1d(result).astype(values.dtype) for result, values in zip(outputs, inputs, strict=True)]
    return Fold(op, inputs, outputs, scopes, rtol=rtol)


def argmax(values, axis, scopes=("shared", "shared")):
    """The lowest index wins a tie."""
    element = ELEMENTS[values.dtype]
    scalar = element.removeprefix("u")
    greater, equal = {"u": ("cmpi ugt", "cmpi eq"), "i": ("cmpi sgt", "cmpi eq")}.get(
        element[0], ("cmpf ogt", "cmpf oeq")
    )
    body = f"""%greater = arith.{greater}, %a0, %b0 : {scalar}
    %equal = arith.{equal}, %a0, %b0 : {scalar}
    %earlier = arith.cmpi slt, %a1, %b1 : i32
    %tie = arith.andi %equal, %earlier : i1
    %first = arith.ori %greater, %tie : i1
    %r0 = arith.select %first, %a0, %b0 : {scalar}
    %r1 = arith.select %first, %a1, %b1 : i32"""
    places = np.indices(values.shape, np.int32)[axis]
    return _multi_reduce([values, places], [values.max(axis), values.argmax(axis)], axis, scopes, body)


def by_op(name, values, axis, scopes=("shared", "shared")):
    """None of these ops may see an element twice, or a zero that pads the tile."""
    combine = {"xori": np.bitwise_xor, "andi": np.bitwise_and, "addi": np.add, "maximumf": np.maximum}[name]
    body = f"%r0 = arith.{name} %a0, %b0 : {ELEMENTS[values.dtype].removeprefix('u')}"
    return _multi_reduce([values], [combine.reduce(values, axis)], axis, scopes, body)


def welford(values, axis, scopes=("shared", "shared")):
    """The mean, the sum of squared deviations and the count."""
    body = """%r2 = arith.addf %a2, %b2 : f32
    %delta = arith.subf %b0, %a0 : f32
    %share = arith.divf %b2, %r2 : f32
    %move = arith.mulf %delta, %share : f32
    %r0 = arith.addf %a0, %move : f32
    %both = arith.addf %a1, %b1 : f32
    %square = arith.mulf %delta, %move : f32
    %extra = arith.mulf %square, %a2 : f32
    %r1 = arith.addf %both, %extra : f32"""
    wide, count = values.astype(np.float64), values.shape[axis]
    outputs = [wide.mean(axis), wide.var(axis) * count, np.ones_like(wide).sum(axis)]
    return _multi_reduce([values, np.zeros_like(values), np.ones_like(values)], outputs, axis, scopes, body, 1e-4)


def program(folds, threads=None):
    parameters, lines = [], []
    for number, fold in enumerate(folds):
        tiles, types, stores = [], [], []
        for place, array in enumerate(fold.inputs + fold.outputs):
            is_output = place >= len(fold.inputs)
            spelt = "x".join([*map(str, array.shape), ELEMENTS[array.dtype]])
            memref, window = f"memref<{spelt}>", f"%M{number}_{place}[{', '.join(['%c0'] * array.ndim)}]"
            parameters.append(f"%M{number}_{place}: {memref}")
            if place == len(fold.inputs) and fold.in_place:
                tile, buf = tiles[0], types[0]
            else:
                tile, buf = f"%t{number}_{place}", f"!tile.buf<{spelt}, {fold.scopes[is_output]}>"
                lines.append(f"{tile} = tile.alloc : {buf}")
            tiles.append(tile)
            types.append(buf)
            if is_output:
                stores.append(f"tile.copy {tile} to {window} : {buf}, {memref}")
            else:
                lines.append(f"tile.copy {window} to {tile} : {memref}, {buf}")
        lines += [fold.op.format(*tiles, types=", ".join(types)), *stores]
    body, hint = "\n".join(lines), f" {{threads = {threads}}}" if threads else ""
    return f"""func.func @folds({", ".join(parameters)}) {{
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
tile.launch (%block) in (%c1) {{
{body}
}}{hint}
return
}}"""


def check(folds, target=None, threads=None):
    """Interprets, or simulates on `target`. Returns what the simulator reports."""
    text = program(folds, threads)
    outputs = [[np.zeros_like(array, order="C") for array in fold.outputs] for fold in folds]
    arguments = [array for fold, got in zip(folds, outputs, strict=True) for array in (*fold.inputs, *got)]
    if target is None:
        report = tilemlir.interpret(text, *arguments)
    else:
        report = tilemlir.compile(text, target=target).simulate(*arguments)
    for number, (fold, results) in enumerate(zip(folds, outputs, strict=True)):
        for got, wanted in zip(results, fold.outputs, strict=True):
            about = f"fold {number}, of {fold.inputs[0].shape}: {fold.op}"
            if fold.same_bits:
                bits = f"u{got.itemsize}"
                np.testing.assert_array_equal(got.view(bits), wanted.view(bits), about)
            elif got.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted, about)
            else:
                got, wanted = got.astype(np.float64), wanted.astype(np.float64)
                np.testing.assert_allclose(got, wanted, fold.rtol, fold.rtol, err_msg=about)
    return report


def awkward(element, shape, seed=0):
    """Any bits, with many ties. Floats include both zeros, both infinities, and NaNs of either sign."""
    rng, dtype = np.random.default_rng(seed), np.dtype(DTYPES[element])
    if element == "i1":
        return numbers(element, shape, seed)
    pool = np.frombuffer(rng.bytes(dtype.itemsize * (2 + np.prod(shape) // 3)), dtype)
    if dtype.kind in "iu":
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
        if dtype.itemsize == 8:  # these differ only in the low word's top bit
            edges = np.append(edges, np.array([2**31, 2**31 - 1], dtype))
    else:
        largest = float(ml_dtypes.finfo(dtype).max)
        edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, largest, -largest]).astype(dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), rng.choice(pool, shape))


def sort(values, axis, scopes=("shared", "shared"), *, descending=False, keep=None, indices="i32"):
    """By ranks, so that descending needs no reversal: NaN is the largest, and ties keep their order."""
    with np.errstate(invalid="ignore"):
        comparable = values if values.dtype.kind in "iub" else values.astype(np.float64)
    ranks = np.unique(comparable, return_inverse=True)[1].reshape(values.shape)
    order = np.argsort(-ranks if descending else ranks, axis, kind="stable")
    order = order.take(range(keep or values.shape[axis]), axis)
    outputs = [np.take_along_axis(values, order, axis), *([order.astype(DTYPES[indices])] if indices else [])]
    tiles = ", ".join(f"{{{n}}}" for n in range(1 + len(outputs)))
    op = f"tile.sort {tiles} {{{{axis = {axis}{', descending' * descending}}}}} : {{types}}"
    return Fold(op, [values], outputs, scopes, same_bits=True)
