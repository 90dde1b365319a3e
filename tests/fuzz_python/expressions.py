"""Writes scalar expressions of a wanted kind: a type, `int` (a small Python int or position) or `test` (any truth).

CPython cannot see which values are chosen at run time. So whatever is chosen between has one kind, or is converted
at once to a type that holds both; and a comparison of positions, a Python bool there, serves only as a `test`.
"""

import math

from tests.fuzz_python.program import first_binding, piece
from tests.fuzz_python.scalars import (
    DTYPES,
    FLOATS,
    FP8,
    HALVES,
    INTEGERS,
    LARGE_LITERALS,
    NUMPY,
    common_type,
    type_beside,
)
from tests.fuzz_python.scope import Place

COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")
# The kinds whose every value the key holds, and whose common type does too.
HELD_BY = {
    "int64": ("int", "bool", *INTEGERS[:-1]),
    "float32": ("float", "int8", "uint8", *FP8, *HALVES, "float32"),
}


def literal(number):
    if isinstance(number, float) and not math.isfinite(number):
        return f"float('{number}')"
    return f"({number})"


class Expressions:
    def __init__(self, draft):
        self.draft, self.random = draft, draft.random
        self.chance, self.pick = draft.chance, draft.pick

    def of(self, kind, scope, depth=2):
        if kind == "None":
            return "None"
        if kind == "float":
            return literal(self.pick(0.5, -1.5, 2.0, 0.25, 3.0, -7.75))
        if kind == "test":
            return piece(kind, f"({self._test(scope, depth)})")
        if depth <= 0 or self.chance(0.15):
            return piece(kind, self._leaf(kind, scope))
        forms = {self._choice: 2, self._call: 4 * bool(scope.functions), self._walrus: 0.3, self._from_container: 0.4}
        if kind == "int":
            forms |= {self._position_arithmetic: 5, self._position_from_value: 3}
        else:
            forms |= {self._conversion: 2, self._mixed_choice: 0.8 * (kind in HELD_BY)}
        if kind == "bool":
            forms |= {self._comparison: 5, self._logic: 2}
        elif kind in INTEGERS:
            forms |= {self._arithmetic: 9, self._number_first: 1, self._unary: 2, self._integer_function: 1}
        elif kind != "int" and kind not in FP8:
            forms |= {self._arithmetic: 7, self._number_first: 1, self._unary: 1.5, self._float_function: 2}
        text = self.draft.weighted(forms)(kind, scope, depth - 1)
        return piece(kind, f"({text})" if text else self._leaf(kind, scope))

    def kind(self):
        return "int" if self.chance(0.2) else self.draft.dtype()

    def any(self, scope, depth=2):
        """A value for a store, which converts it."""
        if self.chance(0.12):
            return literal(self.pick(0, 1, -1, 300, -129, 2**31, 2**40 + 3, 0.1, -2.5, 1e10, -1e30, math.inf, math.nan))
        return self.of(self.kind(), scope, depth)

    def below(self, limit, scope, depth=1):
        """An integer from 0 to `limit - 1`."""
        kind = "int" if self.chance(0.7) else self.draft.dtype(INTEGERS)
        return f"({self.of(kind, scope, depth)} % {limit})"

    def position_below(self, limit, scope, depth=1):
        """The same as an `int`, from which something may be subtracted."""
        if self.chance(0.7):
            return f"({self.of('int', scope, depth)} % {limit})"
        return f"int({self.of(self.draft.dtype(INTEGERS), scope, depth)} % {limit})"

    def index(self, array, axis, scope, depth=0):
        """Inside a tile. For a tensor it may be outside, and is then negative only at run time."""
        size = array.shape[axis]
        if self.chance(0.4):
            return str(self.random.randrange(-size, size) if array.is_tile else self.random.randrange(size))
        if array.is_tile or self.chance(0.4):
            return self.below(size, scope, depth)
        position = self.pick(*scope.positions[-2:])
        offset = self.pick(0, 0, 1, 1, 2, -1) if self.chance(0.6) else self.position_below(size, scope, depth)
        return self.pick(f"({position} + {offset})", f"({position} + {offset})", f"({offset} - {position})")

    def element(self, array, scope, depth=0):
        return array.at(*(self.index(array, axis, scope, depth) for axis in range(len(array.shape))))

    def constant(self, dtype):
        return f"T.{dtype}({literal(self.draft.number(dtype))})"

    def _leaf(self, kind, scope):
        places = [place.text for place in scope.places if place.kind == kind]
        if places and self.chance(0.65):
            return self.pick(*places, *places[-2:])
        if kind == "int":
            sizes = [parameter.dynamic_size for parameter in self.draft.parameters if parameter.dynamic_size]
            return self.pick(literal(self.random.randint(-3, 7)), self.pick(*scope.positions, *sizes))
        if self.chance(0.15):
            return self.constant(kind) if self.chance(0.6) else self.draft.scalar_argument(kind)
        tiles = [tile for tile in scope.tiles if tile.dtype == kind]
        array = self.pick(*tiles) if tiles and self.chance(0.6) else self.draft.tensor(kind)
        if scope.point and len(array.shape) <= len(scope.point) and self.chance(0.6):
            point = self.random.sample(scope.point, len(array.shape))
            fits = [n <= size or not array.is_tile for (_, n), size in zip(point, array.shape, strict=True)]
            if all(fits):
                return array.at(*(name for name, _ in point))
        return self.element(array, scope)

    def _test(self, scope, depth):
        def test():
            return self.of("test", scope, depth - 1)

        if depth > 0 and self.chance(0.3):
            return self.pick(
                lambda: f"{test()} and {test()}",
                lambda: f"{test()} or {test()}",
                lambda: f"not {test()}",
                lambda: f"{self.pick('any', 'all')}([{test()}, {test()}])",
                lambda: f"{self.pick('any', 'all')}({self.comprehension('test', scope, 0)})",
                lambda: f"bool({self.of(self.kind(), scope, depth)})",
            )()
        integer = self.pick("int", self.draft.dtype(INTEGERS))
        return self.draft.weighted(
            {
                lambda: self._comparison("bool", scope, depth - 1): 5,
                lambda: f"{self.of(self.kind(), scope, depth - 1)} {self.pick('<', '>')} {self.pick(0, 1, 2)}": 4,
                lambda: f"{self.of('int', scope, depth - 1)} {self.pick(*COMPARISONS)} {self.of('int', scope, 0)}": 2,
                lambda: f"0 <= {self.of(integer, scope, depth - 1)} < {self.of(integer, scope, 0)}": 1,
                lambda: (
                    f"{self.of(integer, scope, 0)} {self.pick('in', 'not in')} (1, -2, {self.of('int', scope, 0)})"
                ): 1,
                lambda: self.of(self.kind(), scope, depth - 1): 1,
            }
        )()

    def _comparison(self, _, scope, depth):
        dtype = self.draft.dtype()
        if dtype in FLOATS and self.chance(0.2):
            return f"T.{self.pick('isnan', 'isinf', 'isfinite')}({self.of(dtype, scope, depth)})"
        other = literal(self._literal()) if self.chance(0.3) else self.of(self.kind(), scope, depth)
        return f" {self.pick(*COMPARISONS)} ".join(self.random.sample([self.of(dtype, scope, depth), other], 2))

    def _logic(self, _, scope, depth):
        if self.chance(0.25):
            return f"~{self.of('bool', scope, depth)}"
        return f"{self.of('bool', scope, depth)} {self.pick('&', '|', '^')} {self.of('bool', scope, depth)}"

    def _choice(self, kind, scope, depth):
        form = self.pick("if", "if", "and", "or", "min", "max", "T.if_then_else")
        if form == "T.if_then_else":
            scope = scope.nested(is_pure=True)  # CPython evaluates both sides
        a, b = self.of(kind, scope, depth), self.of(kind, scope, depth)
        if form == "if":
            return f"{a} if {self.of('test', scope, depth)} else {b}"
        if form == "T.if_then_else":
            return f"{form}({self.of('bool', scope, depth + 1)}, {a}, {b})"
        return f"{a} {form} {b}" if form in ("and", "or") else f"{form}({a}, {b})"

    def held_by(self, dtype):
        return self.pick(
            HELD_BY[dtype][0], self.draft.dtype(HELD_BY[dtype][1:]), self.pick(*self.draft.usable(HELD_BY[dtype]))
        )

    def _mixed_choice(self, dtype, scope, depth):
        a, b = (self.of(self.held_by(dtype), scope, depth) for _ in "ab")
        choice = self.pick(f"{a} if {self.of('test', scope, 0)} else {b}", f"{a} or {b}", f"{a} and {b}")
        return f"T.{dtype}({choice})" if self.chance(0.7) else f"T.{dtype}({self.pick('min', 'max')}({a}, {b}))"

    def call(self, function, scope, depth):
        arguments = [*"…" * function.is_outside, *(self.of(kind, scope, depth) for kind in function.kinds)]
        return f"{function.name}({', '.join(arguments)}){'[0]' * function.returns_pair}"

    def may_call(self, function, scope):
        return function.is_pure or not (scope.is_pure or scope.point)

    def _call(self, kind, scope, depth):
        functions = [f for f in scope.functions if f.result == kind and self.may_call(f, scope)]
        return functions and self.call(self.pick(*functions), scope, min(depth, 1))

    def _walrus(self, kind, scope, depth):
        names = [p.text for p in scope.places if p.kind == kind != "int" and p.is_plain and p.text.isidentifier()]
        return names and not scope.is_pure and f"{self.pick(*names)} := {self.of(kind, scope, depth)}"

    def comprehension(self, kind, scope, depth):
        name, inner = self.draft.name("item"), scope.nested(is_pure=True)
        item_kind = self.pick("int", self.kind() if kind == "test" else kind)
        items = "".join(f"{self.of(item_kind, inner, 0)}, " for _ in "ab")
        inner.places.append(Place(name, item_kind))
        items = "range(2)" if item_kind == "int" and self.chance(0.6) else f"({items})"
        return f"{self.of(kind, inner, depth)} for {first_binding(name)} in {items}"

    def sequence(self, kind, scope):
        """A list of two."""
        if self.chance(0.5):
            return f"[{self.comprehension(kind, scope, 1)}]"
        return f"[{self.of(kind, scope, 1)}, {self.of(kind, scope, 1)}]"

    def _from_container(self, kind, scope, _):
        sums_to_itself = kind == "int" or common_type(kind, type_beside(0, kind)) == kind
        form = self.pick("max({})", "min({})", "{}[-1]", *["sum({})"] * 3 * sums_to_itself)
        return form.format(self.sequence(kind, scope))

    def _position_arithmetic(self, _, scope, depth):
        a, symbol = self.of("int", scope, depth), self.pick(*"++--*&|^%", "//", "<<", ">>", "abs", "T.ceildiv")
        if symbol == "abs":
            return self.pick(f"abs({a})", f"-{a}", f"~{a}")
        if symbol == "T.ceildiv":
            return f"T.ceildiv({a}, {self.pick(2, 3, 4)})"
        if symbol in ("<<", ">>"):
            return f"{a} {symbol} {self.pick(0, 1, 2)}"
        b = self.of("int", scope, 0)
        return f"{a} {symbol} ({b} or -3)" if symbol in ("//", "%") else f"{a} {symbol} {b}"

    def _position_from_value(self, _, scope, depth):
        dtype = self.draft.dtype()
        if self.chance(0.15):
            return f"int(bool({self.of('test', scope, depth)}))"
        if self.chance(0.15):
            return f"({self.of('int', scope, depth)} * 3000000007 + {2**33}) % 13"
        value = self.of(dtype, scope, depth)
        if dtype in FLOATS:
            return f"int(T.max(T.min({value}, 20), -20))"
        return f"int({value} % 7)" if dtype == "uint64" else f"int({value}) % 11 - 3"

    def _conversion(self, dtype, scope, depth):
        value = self.any(scope, depth)
        if self.chance(0.15):
            position = self.of("int", scope, depth)
            value = self.pick(f"{position} * 0.5", f"{position} * 3000000007", f"({position} > 1) + 2")
        elif dtype == "float32" and self.chance(0.15):
            value = f"float({self.of(self.draft.dtype((*INTEGERS[:6], *FLOATS)), scope, depth)})"
        elif self.chance(0.08) and dtype not in ("bool", *FP8):
            source = f"{self.pick('', 'u')}int{8 * NUMPY[dtype].itemsize}"
            return f"T.reinterpret({self.of(source, scope, depth)}, '{dtype}')"
        return self.pick(f"T.{dtype}({value})", f"T.Cast('{dtype}', {value})", f"T.cast({value}, '{dtype}')")

    def _literal(self):
        if self.chance(0.3):
            return self.pick(0.5, 2.0, -1.5, 0.1, 448.0, 1e-3, *[1e300, 1e-60] * ("float64" not in self.draft.lacking))
        return self.pick(*LARGE_LITERALS) if self.chance(0.3) else self.pick(1, 2, 3, 7, -1, -3, 255, 256, 2049)

    def operand(self, dtype, beside, symbol, scope, depth):
        """What `symbol` may take after a `beside` to give a `dtype`, or nothing if none is found."""
        for _ in range(8):
            if self.chance(0.35):
                number = self.pick(0, 1, 3, 7, 8, 31, 32, 33, 64) if symbol in ("<<", ">>") else self._literal()
                is_refused = number < 0 and dtype == "uint64" and symbol not in "+-*&|^"
                is_ambiguous = number >= 2**63 and beside.startswith("int") and symbol not in "+-*&|^"
                if common_type(beside, type_beside(number, beside)) == dtype and not (is_refused or is_ambiguous):
                    return literal(number)
                continue
            kind = self.pick(dtype, self.kind())
            if common_type(beside, type_beside(1, beside) if kind == "int" else kind) != dtype:
                continue
            if kind == beside == "bool" and symbol not in "+-*":
                continue
            text = self.of(kind, scope, depth)
            if kind == "int" and (dtype.startswith("u") or symbol in ("<<", ">>")):
                text = f"abs({text})"
            elif symbol in ("<<", ">>") and kind.startswith("int"):
                text = f"({text} & T.{kind}({self.pick(7, 39, 127)}))"
            if symbol in ("/", "//", "%") and kind in INTEGERS and self.chance(0.5):
                text = f"({text} | T.{kind}(1))"
            elif symbol in ("/", "//", "%"):
                text = f"({text} or {3 if kind == 'int' else f'T.{kind}(3)'})"
            return text
        return None

    def symbol(self, dtype):
        if dtype in FLOATS:
            return self.pick(*"++--**//%", "//")
        return self.pick(*"++--**&|^%", "//", "<<", ">>")

    def _number_first(self, dtype, scope, depth):
        """A Python number or position on the left of an operator that does not commute."""
        if common_type(dtype, type_beside(1, dtype)) != dtype:
            return None
        a, b = self.pick(1, 7, 1000, f"abs({self.of('int', scope, 0)})"), self.of(dtype, scope, depth)
        if dtype == "float32" and self.chance(0.5):
            a = self.pick(0.1, -7.5, f"(0.1 if {self.of('test', scope, 0)} else -3.0)")
        if dtype in INTEGERS and self.chance(0.4):
            return f"{a} {self.pick('<<', '>>')} ({b} & 71)"
        return f"{a} {self.pick('//', '%', '/' if dtype in FLOATS else '-')} ({b} or T.{dtype}(3))"

    def _arithmetic(self, dtype, scope, depth):
        symbol, beside = self.symbol(dtype), self.pick(dtype, self.draft.dtype())
        if not (b := self.operand(dtype, beside, symbol, scope, depth)):
            beside, b = dtype, self.operand(dtype, dtype, symbol, scope, depth)
        if not b:
            return None
        a = self.of(beside, scope, depth)
        if symbol in "+-*&|^" and self.chance(0.4):
            a, b = b, a
        if symbol in ("//", "%") and self.chance(0.25):
            function = "T.floordiv" if symbol == "//" else "T.floormod"
            return self.pick(f"divmod({a}, {b})[{int(symbol == '%')}]", f"{function}({a}, {b})")
        return f"{a} {symbol} {b}"

    def of_two_types(self, scope):
        """An operation on any two types, and the type of its result, which `of` would seldom be asked for."""
        first = self.draft.dtype()
        second = self.pick(self.draft.dtype(), self.pick(*self.draft.usable(DTYPES)))
        dtype = common_type(first, second)
        symbol = self.pick(*"+-*/") if dtype in FLOATS else self.pick(*"+-*%", "//")
        a, b = self.of(first, scope, 0), self.of(second, scope, 0)
        return piece(dtype, f"({a} {symbol} {b if symbol in '+-*' else f'({b} or T.{second}(3))'})"), dtype

    def _unary(self, dtype, scope, depth):
        if dtype == "int32" and "bool" in self.draft.dtypes and self.chance(0.5):
            return f"-{self.of('bool', scope, depth)}"
        return f"{self.pick('-', 'abs', 'T.abs', '-' if dtype in FLOATS else '~')}({self.of(dtype, scope, depth)})"

    def _extreme(self, dtype, scope, depth):
        b = self.operand(dtype, dtype, "min", scope, depth)
        return b and f"T.{self.pick('min', 'max')}({self.of(dtype, scope, depth)}, {b})"

    def _integer_function(self, dtype, scope, depth):
        a = self.of(dtype, scope, depth)
        return self.pick(
            lambda: self._extreme(dtype, scope, depth),
            lambda: f"{a} ** T.{dtype}({self.pick(0, 2, 3, self.below(5, scope, 0))})",
            lambda: f"T.{self.pick('truncdiv', 'truncmod')}({a}, {self.of(dtype, scope, 0)} or T.{dtype}(3))",
            lambda: f"T.clamp({a}, T.{dtype}(2), T.{dtype}(100))",
            lambda: f"T.{dtype}(T.popcount({a}))",
        )()

    def _float_function(self, dtype, scope, depth):
        a, b = self.of(dtype, scope, depth), f"{self.of(dtype, scope, 0)} or T.{dtype}(-3)"
        forms = [
            lambda: self._extreme(dtype, scope, depth),
            lambda: f"T.{self.pick('floor', 'ceil', 'trunc')}({a})",
            lambda: self.pick(f"T.sqrt({a})", f"T.sqrt(abs({a}))"),
            lambda: f"T.{self.pick('fmod', 'remainder', 'copysign')}({a}, {b})",
            lambda: f"T.ldexp({a}, {self.of('int', scope, 0)})",
            lambda: f"T.{dtype}({self.below(8, scope, 0)}) ** {self.pick(2, 3, f'T.{dtype}(2)')}",
        ]
        if dtype not in HALVES:
            forms.append(lambda: f"T.nextafter({a}, {b})")
        return self.pick(*forms)()
