"""Attention, in the many ways that front ends spell it."""

import numpy as np

from tests.linalg.writing import Function

# For each: the lines that give %keep from the row %i and the column %j, and the same in NumPy.
MASKS = {
    "causal": ("%keep = arith.cmpi sle, %j, %i : index", lambda i, j: j <= i),
    "causal_in_i64": (
        """%d = arith.subi %j, %i : index
        %wide = arith.index_cast %d : index to i64
        %one = arith.constant 1 : i64
        %drop = arith.cmpi sge, %wide, %one : i64
        %true = arith.constant true
        %keep = arith.xori %drop, %true : i1""",
        lambda i, j: j <= i,
    ),
    "window": (
        """%c = arith.constant 40 : index
        %first = arith.subi %i, %c : index
        %a = arith.cmpi sgt, %j, %first : index
        %b = arith.cmpi sge, %i, %j : index
        %keep = arith.andi %a, %b : i1""",
        lambda i, j: (j > i - 40) & (j <= i),
    ),
    "empties_rows": (
        """%c = arith.constant 70 : index
        %sum = arith.addi %i, %j : index
        %keep = arith.cmpi slt, %sum, %c : index""",
        lambda i, j: i + j < 70,
    ),
    "endless_window": (
        f"""%limit = arith.constant {2**63 - 1} : index
        %ahead = arith.subi %j, %i : index
        %keep = arith.cmpi sle, %ahead, %limit : index""",
        lambda i, j: j >= 0,
    ),
    "either": (
        """%c = arith.constant 3 : index
        %a = arith.cmpi slt, %j, %c : index
        %b = arith.cmpi sge, %j, %i : index
        %keep = arith.ori %a, %b : i1""",
        lambda i, j: (j < 3) | (j >= i),
    ),
}
_MINUS_INFINITY = {"f32": "0xFF800000", "f16": "0xFC00", "bf16": "0xFF80"}


def _each(f, spec, inputs, body, data, into=None):
    """A generic whose body takes %x0, %x1 and so on, then %out, and ends in %y."""
    *_, maps, kinds = f.parse(spec, inputs)
    into = into or f.empty(data.shape, inputs[0].element)
    arguments = "".join(f"%x{n}: {value.element}, " for n, value in enumerate(inputs)) + f"%out: {into.element}"
    tail = f"{{\n^bb0({arguments}):\n{body}\nlinalg.yield %y : {into.element}\n}}"
    return f.op(f"generic {{{maps}, {kinds}}}", inputs, into, data, tail)


def _scaled(f, x, factor):
    body = f"%c = arith.constant {factor} : {x.element}\n%y = arith.mulf %x0, %c : {x.element}"
    return _each(f, "bhij->bhij", [x], body, x.wide * factor)


def _masked(f, s, mask, adds):
    (lines, keeps), type = MASKS[mask], s.element
    chosen = f"%m = arith.select %keep, %zero, %low : {type}\n%y = arith.addf %x0, %m : {type}"
    body = f"""%i = linalg.index 2 : index
        %j = linalg.index 3 : index
        {lines}
        %low = arith.constant {_MINUS_INFINITY[type]} : {type}
        %zero = arith.constant 0.0 : {type}
        {chosen if adds else f"%y = arith.select %keep, %x0, %low : {type}"}"""
    return _each(f, "bhij->bhij", [s], body, np.where(keeps(*np.indices(s.data.shape[2:])), s.wide, -np.inf))


def _guarded(f, s, p):
    """A row that is all masked gives 0, as in PyTorch."""
    body = """%low = arith.constant 0xFF800000 : f32
        %live = arith.cmpf une, %x0, %low : f32
        %n = arith.extui %live : i1 to i32
        %y = arith.maxsi %n, %out : i32"""
    live = _each(f, "bhij->bhi", [s], body, (s.wide != -np.inf).any(3), f.full(s.data.shape[:3], "i32", 0))
    body = """%none = arith.constant 0 : i32
        %zero = arith.constant 0.0 : f32
        %live = arith.cmpi ne, %x1, %none : i32
        %y = arith.select %live, %x0, %zero : f32"""
    return _each(f, "bhij,bhi->bhij", [p, live], body, np.where(live.data[..., None], p.wide, 0))


def attention(
    *,
    queries=150,
    keys=150,
    depth=32,
    element="f16",
    mask=None,
    style="op",
    merged=False,
    bias=None,
    result=None,
    **form,
):
    """`style` is `op` for linalg.softmax, `wide` as PyTorch decomposes it, or `late` to divide after the gemm.

    `guarded_first` clears a row that is all masked before it divides.
    With `merged`, the heads of the values and of the result are columns, and their batch and tokens are rows.
    """
    f = Function(**form)
    q, k = (f.argument((2, 2, length, depth), element) for length in (queries, keys))
    if merged:
        v = f.reshape(f.argument((2 * keys, 2 * depth), element), (2, keys, 2, depth), [[0, 1], [2, 3]])
        v = f.transpose(v, 0, 2, 1, 3)
    else:
        v = f.argument((2, 2, keys, depth), element)
    if style == "wide":
        q, k = (_scaled(f, f.convert(x, "f32"), 0.75) for x in (q, k))
    s = f.product("bhid,bhjd->bhij", q, k)
    s = s if style == "wide" else _scaled(f, s, 0.5)
    s = _masked(f, s, mask, style == "wide") if mask else s
    s = s if bias is None else f.generic("bhij,ij->bhij", "arith.addf", s, f.argument(bias.shape, data=bias))
    with np.errstate(invalid="ignore"):
        if style == "op":
            out = f.product("bhij,bhjd->bhid", f.convert(f.softmax(s, 3), element), v)
        else:
            largest = f.generic("bhij->bhi", None, s, fold="arith.maximumf")
            p = f.map("math.exp", f.generic("bhij,bhi->bhij", "arith.subf", s, largest))
            total = f.generic("bhij->bhi", None, p, fold="arith.addf")
            if style == "wide":
                p = _guarded(f, s, f.generic("bhij,bhi->bhij", "arith.divf", p, total))
            elif style == "guarded_first":
                p = f.generic("bhij,bhi->bhij", "arith.divf", _guarded(f, s, p), total)
            out = f.product("bhij,bhjd->bhid", p, f.convert(v, "f32"))
            out = f.generic("bhid,bhi->bhid", "arith.divf", out, total) if style == "late" else out
    out = f.convert(out, result or element)
    f.give(f.reshape(f.transpose(out, 0, 2, 1, 3), (2 * queries, 2 * depth), [[0, 1], [2, 3]]) if merged else out)
    return f


def _hostile_bias():
    """Rows that are all the least f32, all -1e9, masked but for the end, and that hold a NaN."""
    bias = np.zeros((150, 150), np.float32)
    bias[0], bias[1], bias[2, :-1], bias[3, 140] = np.finfo(np.float32).min, -1e9, -np.inf, np.nan
    return bias


CASES = {
    "plain": {},
    "causal": {"mask": "causal", "queries": 256, "keys": 256, "depth": 64},
    "as_many_keys_as_depth": {"mask": "causal", "queries": 64, "keys": 64, "depth": 64, "style": "wide"},
    "as_pytorch_has_it": {"mask": "causal_in_i64", "style": "wide", "element": "bf16"},
    "window": {"mask": "window", "queries": 300, "keys": 290, "style": "late"},
    "empty_rows_give_zero": {"mask": "empties_rows", "style": "wide", "keys": 90},
    "empty_rows_give_nan": {"mask": "empties_rows"},
    "no_bound": {"mask": "either", "element": "f32", "depth": 24},
    "merged_heads": {"mask": "causal", "merged": True, "depth": 40},
    "any_sizes": {"mask": "causal", "merged": True, "dynamic": True, "keys": 170, "style": "wide"},
    "memrefs": {"mask": "window", "memrefs": True},
    "huge_scores": {"bias": _hostile_bias()},
}
