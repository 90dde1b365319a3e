"""Writes a linalg function, on tensors or memrefs, while NumPy works out what it must give."""

import math
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

from tests.support.end_to_end import assert_guards_intact, guarded

DTYPES = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "f64": np.float64, "i8": np.int8, "i32": np.int32}
TOLERANCES = {"f16": 4e-3, "bf16": 3e-2, "f32": 1e-4}
OPS = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.negf": np.negative,
    "arith.addi": np.add,
    "arith.muli": np.multiply,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.floordivsi": np.floor_divide,
    "math.absf": np.abs,
    "math.exp": np.exp,
    "math.log": np.log,
    "math.sin": np.sin,
    "math.cos": np.cos,
    "math.powf": np.power,
    "math.sqrt": np.sqrt,
    "math.tanh": np.tanh,
    "math.rsqrt": lambda x: x**-0.5,
    "math.erf": np.vectorize(math.erf, otypes=[float]),
}


@dataclass
class Value:
    name: str
    type: str
    element: str
    data: np.ndarray

    @property
    def wide(self):
        return self.data.astype(np.int64 if self.element[0] == "i" else np.float64)


def spread(array, letters, loops):
    """`array`, whose dimensions are `letters`, with one dimension for each of `loops`."""
    ordered = array.transpose([letters.index(loop) for loop in loops if loop in letters])
    return ordered[tuple(slice(None) if loop in letters else None for loop in loops)]


class Function:
    """Ops take einsum's notation for their maps. With `dynamic`, every size but 1 is `?`."""

    def __init__(self, *, memrefs=False, dynamic=False, seed=0):
        self.memrefs, self.dynamic, self.random = memrefs, dynamic, np.random.default_rng(seed)
        self.lines, self.arguments, self.passed, self.results = [], [], [], []
        self._sizes, self._count, self._elements = {}, 0, set()

    def _name(self):
        self._count += 1
        return f"%v{self._count}"

    def _type(self, shape, element):
        sizes = "".join("?x" if self.dynamic and size != 1 else f"{size}x" for size in shape)
        self._elements.add(element)
        return f"{'memref' if self.memrefs else 'tensor'}<{sizes}{element}>"

    def scalar(self, text):
        self.lines.append(f"{(name := self._name())} = {text}")
        return name

    def _size(self, size):
        return self._sizes.get(size) or self.scalar(f"arith.constant {size} : index")

    def argument(self, shape, element="f32", data=None):
        if data is None:
            data = self.random.integers(-9, 10, shape) if element[0] == "i" else self.random.uniform(-1, 1, shape)
        value = Value(self._name(), self._type(shape, element), element, np.array(data).astype(DTYPES[element]))
        self.arguments.append(value)
        self.passed.append(value.data.copy())
        for dim, size in enumerate(shape):
            if self.dynamic and size not in self._sizes:
                at = self.scalar(f"arith.constant {dim} : index")
                self._sizes[size] = self.scalar(f"{value.type[:6]}.dim {value.name}, {at} : {value.type}")
        return value

    def empty(self, shape, element):
        sizes = ", ".join(self._size(size) for size in shape if self.dynamic and size != 1)
        type = self._type(shape, element)
        name = self.scalar(f"{'memref.alloc' if self.memrefs else 'tensor.empty'}({sizes}) : {type}")
        return Value(name, type, element, np.zeros(shape, DTYPES[element]))

    def op(self, head, inputs, output, data, tail="", arrow=True):
        """On memrefs, `output` itself is updated."""
        names, types = (", ".join(getattr(value, part) for value in inputs) for part in ("name", "type"))
        ins = f"ins({names} : {types}) " if inputs else ""
        text = f"linalg.{head} {ins}outs({output.name} : {output.type}) {tail}"
        data = np.broadcast_to(data, output.data.shape).astype(output.data.dtype)
        if self.memrefs:
            self.lines.append(text)
            output.data = data
            return output
        return Value(self.scalar(f"{text} -> {output.type}" if arrow else text), output.type, output.element, data)

    def full(self, shape, element, number, into=None):
        spelt = {-math.inf: "-6.0e4", math.inf: "6.0e4"}.get(number) or (int if element[0] == "i" else float)(number)
        constant = Value(self.scalar(f"arith.constant {spelt} : {element}"), element, element, None)
        return self.op("fill", [constant], into or self.empty(shape, element), float(spelt))

    @staticmethod
    def parse(spec, inputs):
        words, result = spec.split("->")[0].split(","), spec.split("->")[1]
        sizes = {
            a: n for word, value in zip(words, inputs, strict=True) for a, n in zip(word, value.data.shape, strict=True)
        }
        loops = result + "".join(letter for letter in sizes if letter not in result)
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(word)})>" for word in (*words, result))
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        return words, result, sizes, loops, f"indexing_maps = [{maps}]", f"iterator_types = [{kinds}]"

    def generic(self, spec, op, *inputs, fold=None, into=None):
        """`op` of the inputs, or the one input if None; then `fold` into the output along the loops that it lacks."""
        words, result, sizes, loops, maps, kinds = self.parse(spec, inputs)
        element, shape = inputs[0].element, [sizes.get(letter) for letter in result]
        terms = [spread(value.wide, word, loops) for word, value in zip(words, inputs, strict=True)]
        names = [self._name() for _ in range(len(inputs) + 3)]
        *operands, carried, term, folded = names
        body = [f"^bb0({', '.join(f'{name}: {element}' for name in (*operands, carried))}):"]
        data, last = terms[0], operands[0]
        if op:
            body.append(f"{term} = {op} {', '.join(operands)} : {element}")
            data, last = OPS[op](*terms), term
        if fold:
            start = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}[fold[6:9]]
            into = into or self.full(shape, element, np.clip(start, -128, 127) if element[0] == "i" else start)
            body.append(f"{folded} = {fold} {last}, {carried} : {element}")
            reduced = OPS[fold].reduce(
                data,
                tuple(range(len(result), len(loops))),
                initial=start if element[0] != "i" else np.clip(start, -(2**31), 2**31),
            )
            data, last = OPS[fold](into.wide, reduced), folded
        tail = "{\n" + "\n".join(body) + f"\nlinalg.yield {last} : {element}\n}}"
        return self.op(f"generic {{{maps}, {kinds}}}", inputs, into or self.empty(shape, element), data, tail)

    def map(self, op, *inputs, into=None):
        letters = "abcde"[: inputs[0].data.ndim]
        return self.generic(f"{','.join([letters] * len(inputs))}->{letters}", op, *inputs, into=into)

    def product(self, spec, a, b, name="contract", element=None, into=None):
        """`name` may be a named op with those maps by default, or `matmul indexed` to spell them."""
        _, result, sizes, _, maps, _ = self.parse(spec, (a, b))
        element = element or ("i32" if a.element == "i8" else "f32")
        into = into or self.full([sizes[letter] for letter in result], element, 0)
        head = f"{name.split()[0]} {maps}" if name == "contract" or "indexed" in name else name
        return self.op(head, (a, b), into, into.wide + np.einsum(spec, a.wide, b.wide))

    def matmul(self, a, b, **how):
        return self.product("mk,kn->mn", a, b, "matmul", **how)

    def convert(self, value, element, into=None):
        return self.op("copy", [value], into or self.empty(value.data.shape, element), value.wide)

    def softmax(self, value, dim, into=None):
        terms = np.exp(value.wide - value.wide.max(dim, keepdims=True, initial=-np.inf))
        into = into or self.empty(value.data.shape, value.element)
        return self.op(f"softmax dimension({dim})", [value], into, terms / terms.sum(dim, keepdims=True))

    def transpose(self, value, *permutation):
        data = value.data.transpose(permutation)
        tail = f"permutation = {list(permutation)}"
        return self.op("transpose", [value], self.empty(data.shape, value.element), data, tail, arrow=False)

    def broadcast(self, value, shape, *added):
        data, tail = np.expand_dims(value.data, added), f"dimensions = {list(added)}"
        return self.op("broadcast", [value], self.empty(shape, value.element), data, tail, arrow=False)

    def reshape(self, value, shape, groups):
        """On memrefs the view does not follow later writes."""
        type, text = self._type(shape, value.element), f"collapse_shape {value.name} {groups}"
        if len(shape) > value.data.ndim:
            sizes = ", ".join(self._size(size) if self.dynamic and size != 1 else str(size) for size in shape)
            text = f"expand_shape {value.name} {groups} output_shape [{sizes}]"
        return Value(
            self.scalar(f"{type[:6]}.{text} : {value.type} into {type}"), type, value.element, value.data.reshape(shape)
        )

    def corner(self, value, shape):
        """The slice of a tensor that starts at its first element."""
        type, spans = self._type(shape, value.element), f"{[0] * len(shape)} {list(shape)} {[1] * len(shape)}"
        name = self.scalar(f"tensor.extract_slice {value.name}{spans} : {value.type} to {type}")
        return Value(name, type, value.element, value.data[tuple(map(slice, shape))])

    def give(self, *values):
        """Returns tensors, and copies memrefs to new arguments."""
        for value in values:
            if not self.memrefs:
                self.results.append(value)
            elif not any(value is argument for argument in self.arguments):
                output = self.argument(value.data.shape, value.element)
                self.lines.append(f"memref.copy {value.name}, {output.name} : {value.type} to {output.type}")
                output.data = value.data

    @property
    def text(self):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        names, types = (", ".join(getattr(value, part) for value in self.results) for part in ("name", "type"))
        end = f"return {names} : {types}" if self.results else "return"
        return "\n".join([f"func.func @f({arguments}) -> ({types}) {{", *self.lines, end, "}", ""])

    def check(self, run):
        """Calls `run(*arrays)`, and compares every array with NumPy's."""
        blanks = [np.full_like(value.data, -77) for value in self.results]
        arrays = [guarded(array) for array in (*self.passed, *blanks)]
        run(*arrays)
        tolerance = max(TOLERANCES.get(element, 0) for element in self._elements)
        for got, value in zip(arrays, (*self.arguments, *self.results), strict=True):
            wanted = value.wide
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) * (value.element[0] != "i")
            np.testing.assert_allclose(got.astype(float), wanted, 0, tolerance * scale, err_msg=value.name)
        assert_guards_intact(arrays)
