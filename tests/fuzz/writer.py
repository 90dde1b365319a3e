"""The text being written, what is in scope at its end, and scalars with known ranges."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from tests.fuzz.program import DTYPES, Scalar
from tests.support.typed_programs import scalar


@dataclass(frozen=True)
class Value:
    """A scalar. An index that is kept in a scope lies between 0 and `high`."""

    name: str
    type: str
    high: int = 0

    def __str__(self):
        return self.name


@dataclass
class Scope:
    """A region. `trips` is the most times that it runs for each run of its parent."""

    kind: str
    trips: int = 1
    lines: list = field(default_factory=list)
    values: list = field(default_factory=list)
    tiles: list = field(default_factory=list)
    defined: list = field(default_factory=list)


def is_float(element):
    return element[0] in "fb"


def is_fp8(element):
    return element.startswith("f8")


def literal(number, element):
    return f"{number}.0" if is_float(element) else str(number & 1 if element == "i1" else number)


class Writer:
    def __init__(self, random, lacking):
        self.random, self.lacking = random, lacking
        self.no_atomics = ("i1", "i64") if "f64" in lacking else ("i1",)
        # Almost any oddity rules out the fast instructions, so half of the programs have few.
        self.plain = self.chance(0.5)
        self.scopes = [Scope("function")]
        self.parameters = []  # (name, type, argument)
        self.features = set()
        self._constants = {}
        self._names = Counter()

    def chance(self, probability):
        return self.random.randint(0, 99) >= 100 - 100 * probability

    def oddity(self, probability):
        return self.chance(probability / 4 if self.plain else probability)

    def element(self, weights):
        return self.weighted({name: weight for name, weight in weights.items() if name not in self.lacking})

    def between(self, low, high):
        return self.random.randint(low, high)

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def weighted(self, weights):
        return self.pick([option for option, weight in weights.items() for _ in range(weight)])

    def recent(self, options):
        """Prefers the last few, so that statements feed each other."""
        return self.pick(options[-2:] if self.chance(0.5) else options)

    def note(self, feature, present=True):
        if present:
            self.features.add(feature)

    def name(self, stem):
        self._names[stem] += 1
        return f"%{stem}{self._names[stem]}"

    def line(self, text):
        self.scopes[-1].lines.append(text)

    def compute(self, text, element, stem="v"):
        value = Value(self.name(stem), scalar(element))
        self.line(f"{value} = {text}")
        return value

    def keep(self, value, high=0):
        """Offers `value` to later statements."""
        self.scopes[-1].values.append(Value(value.name, value.type, high))
        return self.scopes[-1].values[-1]

    def visible(self, element):
        return [value for scope in self.scopes for value in scope.values if value.type == scalar(element)]

    @contextmanager
    def region(self, kind, trips=1):
        """Collects a region's lines. The op that owns it is written afterwards, by `enclose`."""
        self.scopes.append(Scope(kind, trips))
        yield self.scopes[-1]
        self.scopes.pop()

    def enclose(self, opening, scope, closing="}"):
        self.scopes[-1].lines += [opening, *(f"  {line}" for line in scope.lines), *filter(None, [closing])]

    @contextmanager
    def outside(self, depth):
        """Writes just before the op that owns the open region at `depth`."""
        self.scopes, inner = self.scopes[:depth], self.scopes[depth:]
        yield
        self.scopes += inner

    def constant(self, number, element="index"):
        element = scalar(element)
        name = f"%c{number}".replace("-", "m") + ("" if element == "index" else f"_{element}")
        self._constants[name] = f"{name} = arith.constant {literal(number, element)} : {element}"
        return Value(name, element, number)

    def parameter(self, stem, type_text, argument):
        self.parameters.append((self.name(stem), type_text, argument))
        return self.parameters[-1][0]

    def scalar_argument(self, element, number):
        return Value(self.parameter("s", element, Scalar(element, number)), element, number)

    def binary(self, op, left, right):
        """`right` may be a number."""
        right = self.constant(right, left.type) if isinstance(right, int) else right
        return self.compute(
            f"arith.{op} {left}, {right} : {left.type}", left.type, "n" if left.type == "index" else "v"
        )

    def affine(self, value, factor=1, offset=0):
        value = value if factor == 1 else self.binary("muli", value, factor)
        return value if offset == 0 else self.binary("addi", value, offset)

    def compare(self, left, right):
        right = self.constant(right, left.type) if isinstance(right, int) else right
        op, names = ("cmpf", "olt oge one ogt ole oeq") if is_float(left.type) else ("cmpi", "slt sge ne sgt sle eq")
        return self.compute(f"arith.{op} {self.pick(names.split())}, {left}, {right} : {left.type}", "i1", "p")

    def convert(self, value, element):
        source, element = value.type, scalar(element)
        if source == element:
            return value
        if element == "i1":
            return self.compare(value, 0)
        if source == "i1":
            return self.convert(self.compute(f"arith.extui {value} : i1 to i32", "i32"), element)
        if "index" in (source, element):
            if "i32" not in (source, element):
                return self.convert(self.convert(value, "i32"), element)
            op = "index_cast"
        else:
            widens = DTYPES[element].itemsize - DTYPES[source].itemsize
            floats = is_float(source), is_float(element)
            if all(floats) and not widens:
                return self.convert(self.convert(value, "f32"), element)
            same_kind = ("ext" if widens > 0 else "trunc") + ("f" if all(floats) else "si" if widens > 0 else "i")
            op = {(True, False): "fptosi", (False, True): "sitofp"}.get(floats, same_kind)
        return self.compute(f"arith.{op} {value} : {source} to {element}", element)

    def index_up_to(self, most, multiple=1, varying=0.6):
        """A multiple of `multiple` from 0 to `most`, which is a constant or follows some index in scope."""
        count, sources = most // multiple + 1, self.visible("index")
        if count == 1 or not sources or not self.chance(varying):
            return self.constant(self.between(0, count - 1) * multiple)
        source = self.recent(sources)
        if source.high >= count:
            source = self.binary(
                *self.pick([("remsi", source, count), ("remui", source, count), ("minsi", source, count - 1)])
            )
        return Value(self.affine(source, multiple).name, "index", most)

    def text(self):
        parameters = ", ".join(f"{name}: {type_text}" for name, type_text, _ in self.parameters)
        body = "".join(f"  {line}\n" for line in [*self._constants.values(), *self.scopes[0].lines, "return"])
        return f"func.func @generated({parameters}) {{\n{body}}}\n"
