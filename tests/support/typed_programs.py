"""Programs that put many operations on one element type into one kernel, with NumPy's answers."""

import numpy as np

import tilemlir
from tilemlir.dialects.tile.elements import ELEMENT_TYPES
from tilemlir.ir.numerics import convert_as_copy, dtype_of

DTYPES = {str(type): dtype_of(type) for type in ELEMENT_TYPES}
INTEGERS = [name for name in DTYPES if "i" in name]
FLOATS = ["f16", "bf16", "f32", "f64"]


def computed_on(target):
    return [element for element in (*INTEGERS, *FLOATS) if element != "f64" or not target.startswith("dav")]


def scalar(element):
    return element.removeprefix("u")


def values(element, shape, seed=0):
    """Random numbers of every size, among which are the ends of each type's range."""
    rng, dtype = np.random.default_rng(seed), DTYPES[element]
    ends = [sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63) for sign in (1, -1) for step in (-1, 0)]
    with np.errstate(all="ignore"):
        if element in INTEGERS:
            random = rng.integers(-(2**63), 2**63, shape) >> rng.integers(0, 64, shape)
            ends = np.array([end % 2**64 for end in [*ends, 2**30 + 2**22 + 1]], np.uint64).astype(np.int64)
        else:
            random = rng.standard_normal(shape) * 2.0 ** rng.integers(-3, 40, shape)
            ends = np.array([*ends, 2.0**64, 0.5, 1.5, 2.5, -0.5, 300, 1 + 2**-8 + 2**-30, np.inf, -np.inf, np.nan])
        mixed = np.where(rng.random(shape) < 0.5, random, rng.choice(ends, shape))
        return mixed & 1 != 0 if element == "i1" else mixed.astype(dtype)


class Program:
    def __init__(self):
        self.lines, self.arrays, self.types, self.expected = [], {}, {}, {}

    def memref(self, element, contents):
        name = f"%M{len(self.arrays)}"
        self.arrays[name], self.types[name] = contents, f"memref<{'x'.join(map(str, contents.shape))}x{element}>"
        return name

    def output(self, label, element, expected, start=None):
        name = self.memref(element, np.zeros(expected.shape, DTYPES[element]) if start is None else start)
        self.expected[name] = label, expected.astype(DTYPES[element])
        return name

    def tile(self, element, shape, scope="shared"):
        name = f"%t{len(self.types)}"
        self.types[name] = f"!tile.buf<{'x'.join(map(str, shape))}x{element}, {scope}>"
        self.lines.append(f"{name} = tile.alloc : {self.types[name]}")
        return name

    def copy(self, source, dest, attributes=""):
        sides = [f"{n}[{', '.join(['%c0'] * self.arrays[n].ndim)}]" if n in self.arrays else n for n in (source, dest)]
        self.lines.append(f"tile.copy {' to '.join(sides)} {attributes} : {self.types[source]}, {self.types[dest]}")

    def loaded(self, element, contents, scope="shared"):
        tile = self.tile(element, contents.shape, scope)
        self.copy(self.memref(element, contents), tile)
        return tile

    @property
    def text(self):
        parameters = ", ".join(f"{name}: {self.types[name]}" for name in self.arrays)
        body = "\n".join(self.lines)
        return f"""func.func @f({parameters}) {{
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
tile.launch (%block) in (%c1) {{
{body}
}}
return
}}"""

    def check(self, target):
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        if target == "interpreter":
            tilemlir.interpret(self.text, *arrays.values())
        else:
            tilemlir.compile(self.text, target=target).simulate(*arrays.values())
        wrong = []
        for name, (label, expected) in self.expected.items():
            got = arrays[name]
            if (differs := (got != expected) & ((got == got) | (expected == expected))).any():
                wrong.append(f"{label} at {np.argwhere(differs)[0]}: {got[differs][0]}, not {expected[differs][0]}")
        assert not wrong, "\n".join(wrong)


def _truncated(x, dtype):
    limits = np.iinfo(dtype)
    whole = [0 if n != n else int(max(limits.min, min(limits.max, n))) for n in x.astype(np.float64).tolist()]
    return np.array(whole, dtype)


def _integer_cases(a, b, type):
    """The text, the result's type and the answer of each op. `b` has no 0."""
    p, q = (x.view(f"u{x.itemsize}") for x in (a, b))
    exact = list(zip(a.tolist(), b.tolist(), strict=True))

    def wrapped(numbers):
        return np.array([n % 2**64 for n in numbers], np.uint64)

    same = {
        "addi": a + b, "subi": a - b, "muli": a * b, "andi": a & b, "ori": a | b, "xori": a ^ b,
        "minsi": np.minimum(a, b), "maxsi": np.maximum(a, b), "minui": np.minimum(p, q), "maxui": np.maximum(p, q),
        "floordivsi": a // b, "remsi": np.fmod(a, b), "divui": p // q, "remui": p % q,
        "divsi": wrapped(abs(x) // abs(y) * (-1 if x * y < 0 else 1) for x, y in exact),
        "ceildivsi": wrapped(-(-x // y) for x, y in exact),
        "shli": p << q, "shrui": p >> q, "shrsi": a >> b,
    }  # fmt: skip
    for name, answer in same.items():
        yield f"arith.{name} %a, %b : {type}", type, answer
    yield f"math.absi %a : {type}", type, np.abs(a)
    for name, answer in {"ne": a != b, "slt": a < b, "sge": a >= b, "ult": p < q, "uge": p >= q}.items():
        yield f"arith.cmpi {name}, %a, %b : {type}", "i1", answer
    yield f"arith.addi %a, %b : {type}\n%r2 = arith.cmpi slt, %r, %a : {type}", "i1", a + b < a
    for other in ("i8", "i16", "i32", "i64"):
        if DTYPES[other].itemsize < a.itemsize:
            yield f"arith.trunci %a : {type} to {other}", other, a
        elif other != type:
            yield f"arith.extsi %a : {type} to {other}", other, a
            yield f"arith.extui %a : {type} to {other}", other, p
    for other in FLOATS:
        yield f"arith.sitofp %a : {type} to {other}", other, convert_as_copy(a, DTYPES[other])
        yield f"arith.uitofp %a : {type} to {other}", other, convert_as_copy(p, DTYPES[other])


def _float_cases(a, b, type):
    for name, answer in {"addf": a + b, "subf": a - b, "mulf": a * b, "maxnumf": np.fmax(a, b)}.items():
        yield f"arith.{name} %a, %b : {type}", type, answer
    for name, answer in {"olt": a < b, "une": a != b}.items():
        yield f"arith.cmpf {name}, %a, %b : {type}", "i1", answer
    for other in ("i8", "i16", "i32", "i64"):
        yield f"arith.fptosi %a : {type} to {other}", other, _truncated(a, DTYPES[other])
        yield f"arith.fptoui %a : {type} to {other}", other, _truncated(a, DTYPES[f"u{other}"])


def _bool_cases(a, b, type):
    for name, answer in {"andi": a & b, "ori": a | b, "xori": a ^ b}.items():
        yield f"arith.{name} %a, %b : i1", "i1", answer
    yield "arith.cmpi ult, %a, %b : i1", "i1", a < b
    yield "arith.extui %a : i1 to i64", "i64", a
    yield "arith.uitofp %a : i1 to f16", "f16", a


def arithmetic(element, in_points, types, count=96):
    """Every op on `element` whose result is one of `types`: in a `tile.parallel`, or else in a loop."""
    program, type = Program(), scalar(element)
    a, b = (values(element, (count,), seed) for seed in (1, 2))
    if element in INTEGERS and element != "i1":
        a[0], b[0] = np.array([np.iinfo(DTYPES[type]).min, -1]).astype(a.dtype)
        b[1:16] = np.arange(1, 76, 5)
        b[b == 0] = 3
    tiles = [program.loaded(element, x) for x in (a, b)]
    cases = _bool_cases if element == "i1" else _integer_cases if element in INTEGERS else _float_cases
    program.lines.append(f"%count = arith.constant {count} : index")
    with np.errstate(all="ignore"):
        for text, result, answer in cases(a.view(DTYPES[type]), b.view(DTYPES[type]), type):
            if result not in types:
                continue
            held = element if result == type else result
            out = program.tile(held, (count,))
            program.lines += [
                f"tile.parallel (%i) in ({count}) {{" if in_points else "scf.for %i = %c0 to %count step %c1 {",
                *(f"%{n} = tile.load {tile}[%i] : {program.types[tile]}" for n, tile in zip("ab", tiles, strict=True)),
                f"%r = {text}",
                f"tile.store {'%r2' if '%r2' in text else '%r'}, {out}[%i] : {program.types[out]}\n}}",
            ]
            program.copy(out, program.output(text, held, answer))
    return program


def copies(source, dests, shape=(5, 48), scope="shared"):
    """Converts on the way in with a pad, between tiles, and on the way out."""
    program, x = Program(), values(source, shape)
    memref, tile = program.memref(source, x), program.loaded(source, x, scope)
    for dest in dests:
        with np.errstate(all="ignore"):
            answer = convert_as_copy(x, DTYPES[dest])
        padded, other = program.tile(dest, (shape[0] + 1, shape[1] + 16), scope), program.tile(dest, shape)
        pad = "true" if dest == "i1" else f"-3 : {scalar(dest)}" if dest in INTEGERS else f"-3.0 : {dest}"
        program.copy(memref, padded, f"{{pad = {pad}}}")
        framed = np.full((shape[0] + 1, shape[1] + 16), -3).astype(answer.dtype)
        framed[: shape[0], : shape[1]] = answer
        program.copy(padded, program.output(f"load to {dest}", dest, framed))
        program.copy(tile, other)
        program.copy(other, program.output(f"copy to {dest}", dest, answer))
        program.copy(tile, program.output(f"store to {dest}", dest, answer))
    return program


def folds(source, dests, op="reduce", shape=(6, 80), axis=1):
    program = Program()
    x = values(source, shape)
    if source in FLOATS:  # sums of these are exact in any order
        x = np.random.default_rng(0).integers(-99, 100, shape).astype(x.dtype)
    tile = program.loaded(source, x, "fragment")
    for dest in dests:
        size = max(4, x.itemsize, DTYPES[dest].itemsize)
        working = f"{'f' if source in FLOATS else 'u' if source[0] == 'u' else 'i'}{size}"
        for kind, combine in (("add", np.add), ("max", np.maximum), ("min", np.minimum)):
            answer = (combine.reduce if op == "reduce" else combine.accumulate)(x.astype(working), axis, working)
            out = program.tile(dest, answer.shape, "fragment")
            program.lines.append(
                f"tile.{op} {kind} {tile}, {out} {{axis = {axis}}} : {program.types[tile]}, {program.types[out]}"
            )
            program.copy(out, program.output(f"{kind} to {dest}", dest, answer))
    return program


def atomics(elements, shape=(4, 32)):
    """Adds a tile to a memref, and then one more element."""
    program = Program()
    for number, element in enumerate(elements):
        x, start = (values(element, shape, seed) for seed in (1, 2))
        if element in FLOATS:
            x, start = (np.random.default_rng(seed).integers(-50, 50, shape).astype(x.dtype) for seed in (1, 2))
        tile, answer = program.loaded(element, x), start + x
        answer[0, :1] += x[0, :1]
        total = program.output(f"add of {element}", element, answer, start)
        program.copy(tile, total, "{add}")
        program.lines += [
            f"%v{number} = tile.load {tile}[%c0, %c0] : {program.types[tile]}",
            f"tile.store %v{number}, {total}[%c0, %c0] {{add}} : {program.types[total]}",
        ]
    return program
