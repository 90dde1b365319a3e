"""Programs that are long or deep, each with its answer."""

from itertools import pairwise

import numpy as np

CHAINS = ("host", "halves", "block", "window", "points", "indices", "hash", "branches")
_TYPES = "!vec = memref<?xf32>\n!t = !tile.buf<64xf32, shared>\n"
_CONSTANTS = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 63, 64)]
_CONSTANTS += ["%one = arith.constant 1.0 : f32", "%true = arith.constant true"]


def _function(host, body):
    launch = ["tile.launch (%b) in (%c1) {", "%t = tile.alloc : !t", *body, "}"]
    return "\n".join(
        [f"{_TYPES}func.func @f(%X: !vec, %Y: !vec, %n: index, %s: f32) {{", *_CONSTANTS, *host, *launch, "return\n}"]
    )


def _floats(first, length):
    """Adds 1 twice and takes it away once. The last value is `%sum`."""
    names = [first, *(f"%v.{at}" for at in range(length - 1)), "%sum"]
    return [
        f"{names[at + 1]} = arith.{'subf' if at % 3 == 2 else 'addf'} {names[at]}, %one : f32" for at in range(length)
    ]


def _indices(first, length):
    """Adds `%n` and takes it away again. The last value is `%at`."""
    names = [first, *(f"%w.{at}" for at in range(length - 1)), "%at"]
    return [f"{names[at + 1]} = arith.{'subi' if at % 2 else 'addi'} {names[at]}, %n : index" for at in range(length)]


def chain(place, length):
    """With a length that 6 divides, and `%s` zero, it sets `Y` to `X + length / 3`."""
    load, store = "tile.copy %X[%c0] to %t : !vec, !t", "tile.copy %t to %Y[%c0] : !t, !vec"
    each = "tile.parallel (%i) in (64) {"
    add = [each, "%x = tile.load %t[%i] : !t", "%y = arith.addf %x, %sum : f32", "tile.store %y, %t[%i] : !t", "}"]
    total = [f"%sum = arith.constant {length // 3}.0 : f32"]
    moved = "tile.copy %X[%at] to %t : !vec, !t"
    if place == "host":
        return _function(_floats("%s", length), [load, *add, store])
    if place == "block":
        return _function([], [load, *_floats("%s", length), *add, store])
    if place == "window":
        loop = ["scf.for %k = %c0 to %n step %c64 {", *_indices("%k", length), moved, *total, *add, store, "}"]
        return _function([], loop)
    if place == "points":
        body = ["%x = tile.load %t[%i] : !t", *_floats("%x", length), "tile.store %sum, %t[%i] : !t"]
        return _function([], [load, each, *body, "}", store])
    keep = "tile.store %sum, %t[%i] : !t"
    if place == "halves":
        narrow = [line.replace("%one : f32", "%h : f16") for line in _floats("%start", length)]
        host = ["%h = arith.constant 1.0 : f16", "%start = arith.truncf %s : f32 to f16", *narrow]
        host = [line.replace("%sum", "%last") for line in host] + ["%sum = arith.extf %last : f16 to f32"]
        return _function(host, [load, *add, store])
    if place == "hash":
        body = ["%h.0 = arith.index_cast %i : index to i64", "%big = arith.constant 6364136223846793005 : i64"]
        for at in range(length // 2):
            body += [f"%m.{at} = arith.muli %h.{at}, %big : i64", f"%h.{at + 1} = arith.xori %m.{at}, %h.{at} : i64"]
        body += [f"%f = arith.sitofp %h.{length // 2} : i64 to f32", "%none = arith.mulf %f, %s : f32", *total]
        body += ["%x = tile.load %t[%i] : !t", "%y = arith.addf %x, %sum : f32", "%z = arith.addf %y, %none : f32"]
        return _function([], [load, each, *body, "tile.store %z, %t[%i] : !t", "}", store])
    if place == "branches":
        body = ["%x = tile.load %t[%i] : !t", "%p = arith.cmpi sgt, %n, %c0 : index"]
        for before, after in pairwise(["%x", *(f"%v.{at}" for at in range(length // 3 - 1)), "%sum"]):
            body += [f"{after} = scf.if %p -> (f32) {{", f"%size = math.absf {before} : f32"]
            body += ["%more = arith.addf %size, %one : f32", "scf.yield %more : f32"]
            body += [f"}} else {{\nscf.yield {before} : f32\n}}"]
        return _function([], [load, each, *body, keep, "}", store])
    assert place == "indices"
    body = [*_indices("%i", length), "%x = tile.load %X[%at] : !vec", *total, "%y = arith.addf %x, %sum : f32"]
    return _function([], [each, *body, "tile.store %y, %t[%i] : !t", "}", store])


def nest(place, depth):
    """Loops of one trip and branches that are taken, `depth` regions deep in all. It sets `Y` to `X + 1`."""
    opening, closing = [], []
    for level in range(depth - 3):
        if level % 3 == 0:
            opening += [f"scf.for %k{level} = %c0 to %n step %c64 {{"]
            closing += ["}"]
        elif level % 3 == 1:
            opening += [f"%p{level} = arith.cmpi slt, %k{level - 1}, %n : index", f"scf.if %p{level} {{"]
            closing += ["}"]
        else:
            opening += [f"scf.while (%go{level} = %p{level - 1}) : (i1) -> () {{\nscf.condition(%go{level})\n}} do {{"]
            closing += [f"%stop{level} = arith.cmpi sgt, %k{level - 2}, %n : index\nscf.yield %stop{level} : i1\n}}"]
    load, store = "tile.copy %X[%c0] to %t : !vec, !t", "tile.copy %t to %Y[%c0] : !t, !vec"
    add = ["%x = tile.load %t[%i] : !t", "%y = arith.addf %x, %one : f32", "tile.store %y, %t[%i] : !t"]
    each = "tile.parallel (%i) in (64) {"
    if place == "host":
        text = _function(opening, [load, each, *add, "}", store])
        return text.replace("return\n", "\n".join([*reversed(closing), "return\n"]))
    if place == "tests":  # each loop reads memory in its test, so its body moves under a branch
        for level in range(depth - 3):
            opening[level] = f"""scf.while (%go{level} = %true) : (i1) -> () {{
              %x = tile.load %X[%c1] : !vec
              %p = arith.cmpf oeq, %x, %one : f32
              %both = arith.andi %p, %go{level} : i1
              scf.condition(%both)
            }} do {{"""
        closing = ["%false = arith.constant false\nscf.yield %false : i1\n}"] * (depth - 3)
        return _function([], [*opening[: depth - 3], load, each, *add, "}", store, *closing])
    if place == "block":
        return _function([], [*opening, load, each, *add, "}", store, *reversed(closing)])
    return _function([], [load, each, *opening, *add, *reversed(closing), "}", store])


def arguments():
    return np.arange(64, dtype=np.float32), np.zeros(64, np.float32), 64, 0.0
