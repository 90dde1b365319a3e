"""Random linalg functions. Sizes repeat on purpose, so that an index taken from the wrong loop still fits."""

import random

from tests.linalg.writing import Function

SIZES = (1, 2, 3, 5, 24, 40, 136, 300)
MOST_ELEMENTS = 50_000


class _Generator:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.f = Function(memrefs=dice.random() < 0.5, dynamic=dice.random() < 0.4, seed=seed)
        self.sizes = [dice.choice(SIZES[:4]), *dice.sample(SIZES[2:], 2)]
        shape = [dice.choice(self.sizes[1:]) for _ in range(dice.choice((1, 2, 2, 2)))]
        self.values = [self.f.argument([self.sizes[0]] * dice.choice((0, 0, 1)) + shape)]
        self.products = 0

    def shaped(self, shape):
        """An earlier value, or a new argument."""
        found = [value for value in self.values if value.data.shape == tuple(shape)]
        if not found or self.dice.random() < 0.3:
            found = [self.f.argument(shape)]
            self.values.insert(0, found[0])
        return self.dice.choice(found)

    def some(self, letters, least=0):
        chosen = self.dice.sample(letters, self.dice.randint(least, len(letters)))
        return "".join(chosen if self.dice.random() < 0.2 else sorted(chosen))

    def destination(self, shape, *unusable):
        """Now and then something that holds a value already."""
        found = self.shaped(shape) if self.dice.random() < 0.3 else None
        return None if any(found is other for other in unusable) else found

    def reshaped(self, x):
        """Merges two dimensions, and mostly takes them apart again in another way."""
        shape, at = x.data.shape, self.dice.randrange(x.data.ndim - 1)
        groups = [[dim] for dim in range(at)] + [[at, at + 1]] + [[dim] for dim in range(at + 2, len(shape))]
        size = shape[at] * shape[at + 1]
        x = self.f.reshape(x, (*shape[:at], size, *shape[at + 2 :]), groups)
        last = self.dice.choice([part for part in (*SIZES, 8, 32, 100, shape[at]) if size % part == 0])
        return (
            x
            if self.dice.random() < 0.4
            else self.f.reshape(x, (*shape[:at], size // last, last, *shape[at + 2 :]), groups)
        )

    def step(self):
        f, dice = self.f, self.dice
        x = self.values[-1] if dice.random() < 0.7 else dice.choice(self.values)
        shape, letters = x.data.shape, "abcde"[: x.data.ndim]

        def sized(word):
            return [shape[letters.index(letter)] for letter in word]

        kind = dice.choice(["unary", "binary", "binary", "binary", "reduce", "softmax", "transpose", "product", "grow"])
        if len(shape) > 1 and not f.memrefs and dice.random() < 0.25:
            return self.reshaped(x)
        if kind == "unary":
            return f.map(dice.choice(["math.tanh", "arith.negf", "math.absf"]), x, into=self.destination(shape))
        if kind == "binary" or not shape:
            word, op = self.some(letters), dice.choice(["arith.addf", "arith.subf", "arith.maximumf"])
            y = self.shaped(sized(word))
            into = self.destination(shape, *[y] * (word != letters))
            return f.generic(f"{letters},{word}->{letters}", op, x, y, into=into)
        if kind == "reduce":
            word = self.some(letters.replace(dice.choice(letters), ""))
            fold = dice.choice(["arith.addf", "arith.maxnumf", "arith.minimumf"])
            total = f.generic(f"{letters}->{word}", None, x, fold=fold, into=self.destination(sized(word), x))
            return f.generic(f"{letters},{word}->{letters}", "arith.subf", x, total) if dice.random() < 0.5 else total
        if kind == "softmax":
            return f.softmax(x, dice.randrange(len(shape)), into=self.destination(shape))
        if kind == "transpose":
            return f.transpose(x, *dice.sample(range(len(shape)), len(shape)))
        size = dice.choice(self.sizes)
        if x.data.size * size // (shape[-1] if kind == "product" else 1) > MOST_ELEMENTS or len(shape) > 3:
            return x
        if kind == "grow" or self.products == 2:
            at = dice.randint(0, len(shape))
            return f.broadcast(x, (*shape[:at], size, *shape[at:]), at) if x.data.size * size <= MOST_ELEMENTS else x
        self.products += 1
        depth, word = letters[-1], dice.choice(["kn", "nk"])
        y = self.shaped([{"k": shape[-1], "n": size}[letter] for letter in word])
        into = self.destination((*shape[:-1], size), x, y)
        if dice.random() < 0.5:
            x, y = f.convert(x, "f16"), f.convert(y, "f16")
        return f.product(f"{letters},{word.replace('k', depth)}->{letters[:-1]}n", x, y, into=into)


def generate(seed):
    generator = _Generator(seed)
    for _ in range(generator.dice.randint(1, 6)):
        generator.values.append(generator.step())
    generator.f.give(*generator.dice.sample(generator.values, generator.dice.choice((0, 0, 1))), generator.values[-1])
    return generator.f
