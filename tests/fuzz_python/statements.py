"""Writes statements on scalars: names, containers, branches, loops and helper functions."""

import re
from dataclasses import replace

from tests.fuzz_python.expressions import Expressions
from tests.fuzz_python.program import first_binding, piece, suite
from tests.fuzz_python.scalars import DTYPES, FLOATS, FP8
from tests.fuzz_python.scope import Function, Place, Scope
from tests.fuzz_python.tile_statements import TileStatements

_DEEPEST = 3


class Statements:
    def __init__(self, draft):
        self.draft, self.random = draft, draft.random
        self.chance, self.pick = draft.chance, draft.pick
        self.values = Expressions(draft)
        self.of = self.values.of
        self.tiles = TileStatements(self)
        # Each program stresses some kinds of statement and leaves out others.
        self.stress = {group: self.pick(0, 1, 1, 3) for group in ("containers", "control", "helpers", "tiles")}

    def block(self, scope, count=None):
        """Statements, and then stores that show the names and tiles which they made."""
        places, tiles, lines = len(scope.places), len(scope.tiles), []
        for _ in range(count or self.pick(1, 1, 2, 2, 3)):
            if lines and self.draft.statements_left <= 0:
                break
            self.draft.statements_left -= 1
            while not (text := self._form(scope)(scope)):
                pass
            lines.append(piece("do", text))
            if re.search(r"\b(break|continue|return)\b", text):
                scope.freeze_containers()  # what follows a jump is under its condition
        if not scope.is_pure:
            lines += [self.show(place.text, place.kind, scope) for place in scope.places[places:][-8:]]
            lines += [self.tiles.show(tile) for tile in scope.tiles[tiles:]]
        return piece("do", "".join(lines))

    def _form(self, scope):
        if not scope.places and self.chance(0.8):  # so that what follows has a name to rebind
            return self.pick(self._define, self._define, self._define_loose)
        containers, control, helpers, tiles = self.stress.values()
        may_nest = scope.depth < _DEEPEST and self.draft.statements_left > 0
        may_write = not (scope.is_pure or scope.point)
        forms = {
            self._define: 1 if scope.depth else 3,
            self._define_loose: 0.5 if scope.depth else 1.5,
            self._assign: 7 if scope.depth else 2,
            self._update: 4 if scope.depth else 1,
            self._swap: 1,
            self._store: 2 * may_write,
            self._read_then_write: 1 * may_write,
            self._evaluate: 2 * (not scope.is_pure),
            self._define_container: containers,
            self._use_container: 3 * containers,
            self._jump: 3,
            self._branch: (1 + 1.5 * control) * may_nest,
            self._constant_branch: 0.3 * may_nest,
            self._for: (0.7 + 1.5 * control) * may_nest,
            self._while: 0.7 * control * may_nest,
            self._constant_loop: (0.2 + 0.3 * containers) * may_nest,
            self._helper: 1.2 * helpers * may_nest * (not scope.is_in_helper),
            self._call: 3,
            self.tiles.statement: 5 * tiles * may_write,
        }
        return self.draft.weighted(forms)

    def show(self, text, kind, scope):
        """Stores a value where nothing else will, mostly in a wider type so that a wrong width shows."""
        wide = "float32" if kind in FLOATS[:-1] else "float64" if kind in FLOATS else "int64"
        dtype = wide if kind == "int" or self.chance(0.7) else kind
        if scope.point:
            names, sizes = zip(*scope.point, strict=True)
            return piece("do", f"{self.draft.new_output(dtype, sizes).at(*names)} = {text}\n")
        log, slot = self.draft.log_slots(dtype, 3 if scope.trip else 1)
        return piece("do", f"{log.at(f'{slot} + {scope.trip} % 3' if scope.trip else slot)} = {text}\n")

    def _evaluate(self, scope):
        if self.chance(0.35):
            return self.show(*self.values.of_two_types(scope), scope)
        kind = self.values.kind()
        return self.show(self.of(kind, scope, 3), kind, scope)

    def value(self, kind, scope, depth=2):
        text = self.of(kind, scope, depth)
        return f"{text} % 23 - 7" if kind == "int" and "*" in text else text  # or a loop could square it past 64 bits

    def _define(self, scope):
        kind, name = self.values.kind(), self.draft.name("x")
        text, place = self.value(kind, scope), Place(name, kind, name)
        if kind != "int" and self.chance(0.3):
            name = self.draft.name("var")
            text, place = f"T.alloc_var('{kind}', {self.values.any(scope, 1)})", Place(name, kind, name)
            if self.chance(0.3):
                place = replace(place, accepts=("+=",))
        scope.places.append(place)
        return f"{first_binding(name)} = {text}\n"

    def _define_loose(self, scope):
        """A name whose type differs between paths, which is read in a way that hides the difference."""
        name, form = self.draft.name("x"), self.pick("sum", "sum", "mixed", "mixed", "optional", "local")
        dtype = self.draft.dtype()
        if form == "sum":
            dtype = self.draft.dtype(("int32", "int64", "float32"))
            text = self.pick("0", "1", "0.0" if dtype in FLOATS else "-1")
            place = Place(f"T.{dtype}({name})", dtype, name, (dtype,))
        elif form == "mixed":
            dtype = "float32" if dtype in FLOATS else "int64"
            text = self.value(self.values.held_by(dtype), scope, 1)
            place = Place(f"T.{dtype}({name})", dtype, name, tuple(self.values.held_by(dtype) for _ in "abc"))
        elif form == "optional":
            text, default = "None", self.values.constant(dtype)
            read = self.pick(
                f"({default} if {name} is None else {name})", f"({name} if {name} is not None else {default})"
            )
            place = Place(read, dtype, name, (dtype, dtype, dtype, "None"))
        else:
            stores = "".join(f"\n{name}[{at}] = {self.values.any(scope, 1)}" for at in range(2))
            text, element = f"T.alloc_local((2,), '{dtype}'){stores}", f"{name}[{self.pick(*scope.positions)} % 2]"
            place = Place(element, dtype, element, DTYPES)
        scope.places.append(place)
        return f"{first_binding(name)} = {text}\n"

    def assignment(self, place, scope):
        if place.accepts == ("+=",):
            return f"{place.target} {self.pick(*'+-*')}= {self.of(self.draft.dtype(), scope, 1)}\n"
        if place.accepts == ("pair",):
            first, second = self.value(place.kind, scope, 1), self.value(place.kind, scope, 1)
            return f"{place.target} = {self.pick(first, f'{place.target}[1]')}, {second}\n"
        if place.accepts == DTYPES:
            return f"{place.target} = {self.values.any(scope)}\n"
        if "None" in place.accepts and self.chance(0.5):
            name, value = self.draft.name("x"), self.of(place.kind, scope, 1)
            header = f"if {place.target} is None or {name} {self.pick('<', '>')} {place.target}"
            return f"{first_binding(name)} = {value}\n" + suite(header, f"{place.target} = {name}\n")
        kind = self.pick(*place.accepts or [place.kind])
        if place.accepts == (kind,) and kind in ("int32", "int64", "float32") and self.chance(0.7):
            return f"{place.target} {self.pick(*'++-')}= {self.of(kind, scope, 1)}\n"
        if kind == "int" and self.chance(0.4):
            return f"{place.target} = {self.random.randint(-3, 7)}\n"
        return f"{place.target} = {self.value(kind, scope)}\n"

    def _assign(self, scope):
        places = [place for place in scope.places if place.target]
        return places and self.assignment(self.pick(*places), scope)

    def _update(self, scope):
        if not (places := [place for place in scope.places if place.is_plain and place.kind not in FP8]):
            return None
        place = self.pick(*places)
        if place.kind == "int":
            return f"{place.target} {self.pick(*'++-^')}= {self.pick(1, 2, self.of('int', scope, 0))}\n"
        if place.kind == "bool":
            return f"{place.target} {self.pick(*'&|^')}= {self.of('bool', scope, 1)}\n"
        symbol = self.values.symbol(place.kind)
        operand = self.values.operand(place.kind, place.kind, symbol, scope, 1)
        return operand and f"{place.target} {symbol}= {operand}\n"

    def _swap(self, scope):
        dtype = self.values.kind()
        targets = [place.target for place in scope.places if place.is_plain and place.kind == dtype]
        if dtype != "int" and not (scope.is_pure or scope.point):
            array = self.writable(scope, dtype)
            targets += [self.values.element(array, scope.nested(is_pure=True)) for _ in "ab"]
        if len(targets) < 2:
            return None
        a, b = self.random.sample(targets, 2)
        other = self.value(dtype, scope, 1)
        return self.pick(f"{a}, {b} = {b}, {a}\n", f"{a}, {b} = {b}, {other}\n", f"{a} = {b} = {other}\n")

    def writable(self, scope, dtype=None):
        tiles = [tile for tile in scope.tiles if dtype in (None, tile.dtype)]
        return self.pick(*tiles) if tiles and self.chance(0.5) else self.draft.tensor(dtype, is_written=True)

    def _store(self, scope):
        array = self.writable(scope)
        element = self.values.element(array, scope, 1)
        if self.chance(0.3):
            return f"{element} {self.pick(*'+-*')}= {self.of(self.values.kind(), scope, 1)}\n"
        return f"{element} = {self.values.any(scope)}\n"

    def _read_then_write(self, scope):
        """A value that is kept in some way, and a later write that must not reach it."""
        variables = [place for place in scope.places if place.target == place.text and place.kind != "int"]
        if variables and self.chance(0.4):
            place = self.pick(*variables)
        else:
            array = self.writable(scope)
            element = array.at(*(self.random.randrange(size) for size in array.shape))
            place = Place(element, array.dtype, element, DTYPES)
        name = self.draft.name("old")
        keep, read = self.pick(("{}", ""), ("[{}]", "[0]"), ("(1, {})", "[1]"), ("dict(a={})", "['a']"))
        text = f"{first_binding(name)} = {keep.format(place.text)}\n" + piece("do", self.assignment(place, scope))
        scope.places.append(Place(name + read, place.kind))
        return text

    def _define_container(self, scope):
        kind, form = self.values.kind(), self.pick("list", "list", "tuple", "tuple", "dict")
        name, items = self.draft.name(form), self.values.sequence(kind, scope)
        keys = ("'a'", "'b'") if form == "dict" else (0, self.pick(1, -1))
        places = [Place(f"{name}[{key}]", kind, f"{name}[{key}]", is_in_container=True) for key in keys]
        if form == "tuple":
            items, places = f"tuple({items})", [replace(place, target="") for place in places]
            places[0] = Place(places[0].text, kind, name, ("pair",))
        elif form == "dict":
            a, b = self.value(kind, scope, 1), self.value(kind, scope, 1)
            items = self.pick(f"dict(zip('ab', {items}))", f"{{'a': {a}, 'b': {b}}}")
        scope.places.extend(places)
        return f"{first_binding(name)} = {items}\n"

    def _use_container(self, scope):
        if not (places := [p for p in scope.places if p.text.startswith(("list_", "tuple_", "dict_"))]):
            return None
        place = self.pick(*places)
        name = place.text.partition("[")[0]
        if name.startswith("list") and place.target and self.chance(0.6):
            value = self.value(place.kind, scope, 1)
            changes = (f"append({value})", f"insert(0, {value})", "reverse()", f"append({name}.pop(0))")
            return f"{name}.{self.pick(*changes)}\n"
        if place.target and self.chance(0.7):
            return self.assignment(place, scope)
        a, b, rest = self.draft.name("x"), self.draft.name("x"), self.draft.name("rest")
        items = f"{name}.values()" if name.startswith("dict") else self.pick(name, f"{name}[::-1]", f"reversed({name})")
        scope.places.extend(Place(new, place.kind, new) for new in (a, b))
        return f"{first_binding(a)}, *{first_binding(rest)}, {first_binding(b)} = {items}\n"

    def _jump_text(self, scope):
        jump = self.pick(*scope.jumps)
        return self._return(scope) if jump == "return" else f"{jump}\n"

    def _return(self, scope):
        second = f", {self.of('int', scope, 0)}" if scope.returns_pair else ""
        return f"return {self.value(scope.result, scope, 1)}{second}\n"

    def _jump(self, scope):
        if not scope.jumps:
            return None
        test, inner = self.of("test", scope, 1), scope.under_run_time_control()
        before = self.block(inner, 1) if self.chance(0.3) and scope.depth < _DEEPEST else ""
        return suite(f"if {test}", before + self._jump_text(inner))

    def _branch(self, scope):
        headers = [f"if {self.of('test', scope, self.pick(1, 1, 2))}"]
        if self.chance(0.2):
            headers.append(f"elif {self.of('test', scope, 1)}")
        if self.chance(0.55):
            headers.append("else")
        is_defining = headers[-1] == "else" and self.chance(0.5)
        kind, name, text = self.values.kind(), self.draft.name("x"), ""
        for header in headers:
            inner = scope.under_run_time_control()
            body = self.block(inner) if not is_defining or self.chance(0.4) else ""
            if is_defining:
                body += f"{first_binding(name)} = {self.value(kind, inner, self.pick(0, 1))}\n"
            text += suite(header, body)
        if is_defining:
            scope.places.append(Place(name, kind, name))
        return text

    def _constant_branch(self, scope):
        name = self.draft.name("LEVEL")
        self.draft.preamble.append(piece("do", f"{first_binding(name)} = {self.pick(0, 1, 2)}\n"))
        test = self.pick(name, f"{name} == 1", f"{name} / 2 < 0.75", f"{name} in (0, 2)")
        return suite(f"if {test}", self.block(scope.nested())) + suite("else", self.block(scope.nested(), 1))

    def _loop_scope(self, scope, trip, is_position):
        jumps = ("break", "continue", *{"return"}.intersection(scope.jumps))
        inner = scope.under_run_time_control(jumps=jumps, trip=trip)
        inner.places.append(Place(trip, "int"))
        return replace(inner, positions=(*scope.positions, trip)) if is_position else inner

    def _else(self, scope):
        return suite("else", self.block(scope.under_run_time_control(), 1)) if self.chance(0.2) else ""

    def _bounds(self, loop, scope):
        if loop == "T.unroll" or self.chance(0.45):
            usual = ["2", "3", "1", "0", "1, 4", "-2, 1", "3, 1", "-1"]
            stepped = ["0, 5, 2", "2, -1, -1", "5, 0, -3", "0, 3, -1", "-3, 4, 3"]
            return self.pick(*usual[:3], *usual, *stepped * (loop != "T.Pipelined"))
        stop = f"{self.values.position_below(6, scope)} - 1" if self.chance(0.5) else self.values.below(4, scope)
        if self.chance(0.5):
            return stop
        start = f"{self.values.position_below(4, scope, 0)} - 2"
        if loop == "T.Pipelined" or self.chance(0.3):
            return f"{start}, {stop}"
        step = self.pick("2", "-1", "-2", f"({self.of('int', scope, 0)} % 5 - 2 or 3)")
        return f"{stop}, {start}, {step}" if step[0] == "-" or self.chance(0.3) else f"{start}, {stop}, {step}"

    def _for(self, scope):
        loops = ["range", "range", "T.serial", "T.serial", "T.unroll", "T.grid", *["T.Pipelined"] * (not scope.point)]
        loop, trip = self.pick(*loops), self.draft.name("i")
        inner = self._loop_scope(scope, trip, is_position=loop != "range" or not scope.is_in_helper)
        if loop == "T.grid":
            outer = self.draft.name("i")
            inner.places.append(Place(outer, "int"))
            header = f"for {first_binding(outer)}, {first_binding(trip)} in T.grid(2, {self.pick(1, 2, 3)})"
            return suite(header, self.block(inner))
        bounds = self._bounds(loop, scope)
        hint = f", num_stages={self.pick(1, 2, 3)}" if loop == "T.Pipelined" and self.chance(0.7) else ""
        body = self.block(inner)
        if self.chance(0.2):
            body = piece("do", self._jump(self._loop_scope(scope, trip, is_position=False))) + body
        ending = self._else(scope)
        if bounds in ("2", "3", "1, 4") and not re.search(r"\b(break|continue|return)\b", body) and self.chance(0.4):
            kind, name = self.values.kind(), self.draft.name("last")
            body += f"{first_binding(name)} = {self.value(kind, inner, 1)}\n"
            scope.places.extend([Place(name, kind, name), Place(trip, "int")])
        if self.chance(0.1):  # which does not change the trips
            body += piece("do", f"{trip} {self.pick('=', '+=')} {self.of('int', inner, 0)}\n")
        return suite(f"for {first_binding(trip)} in {loop}({bounds}{hint})", body) + ending

    def _while(self, scope):
        trip = self.draft.name("n")
        inner = self._loop_scope(scope, trip, is_position=False)
        limit = self.pick("2", "3", self.values.below(5, inner), self.values.below(5, inner))
        step, form = f"{trip} += 1\n", self.pick("bounded", "tested", "endless")
        if form == "endless":
            header, step, ending = "while True", step + suite(f"if {trip} > {limit}", "break\n"), ""
        else:
            test = f" and {self.of('test', inner, 1)}" if form == "tested" else ""
            header, ending = f"while {trip} < {limit}{test}", self._else(scope)
        text = f"{first_binding(trip)} = 0\n" + suite(header, step + self.block(inner)) + ending
        scope.places.append(Place(trip, "int"))
        return text

    def _constant_loop(self, scope):
        kind, trip, item = self.values.kind(), self.draft.name("i"), self.draft.name("item")
        items = self.values.sequence(kind, scope)
        if self.chance(0.3):  # each item is computed when its trip starts
            items = f"({self.values.comprehension(kind, scope, 1)})"
        inner = self._loop_scope(scope, trip, False) if self.chance(0.4) else scope.nested(jumps=(), trip=trip)
        inner.places.extend([Place(trip, "int"), Place(item, kind)])
        pairs = self.pick(f"enumerate({items})", f"zip((2, 0), {items})", f"zip(reversed(range(3)), {items})")
        return suite(f"for {first_binding(trip)}, {first_binding(item)} in {pairs}", self.block(inner))

    def _helper(self, scope):
        form = self.pick("outside", "outside", "macro", "closure", "lambda")
        name, result = self.draft.name(form), self.values.kind()
        kinds = tuple(self.pick(result, self.values.kind()) for _ in range(self.pick(1, 1, 2)))
        names = [self.draft.name("p") for _ in kinds]
        is_pure = form == "lambda" or bool(scope.point) or self.chance(0.5)
        changes = {"jumps": ("return",), "result": result, "is_pure": is_pure, "is_in_helper": True, "trip": ""}
        changes["returns_pair"] = form != "lambda" and self.chance(0.25)
        is_outside = form in ("outside", "macro")
        inner = (
            Scope(self.draft.block, tiles=[*scope.tiles], depth=1, **changes)
            if is_outside
            else scope.read_only(**changes)
        )
        declaration = ""
        if form == "closure" and not is_pure and self.chance(0.5):
            shared = [place for place in scope.places if place.is_plain and place.text.isidentifier()][-1:]
            declaration = "".join(f"nonlocal {place.text}\n" for place in shared)
            inner.places.extend(shared)
        inner.places.extend(Place(each, kind, each) for each, kind in zip(names, kinds, strict=True))
        parameters = [*"…" * is_outside, *map(first_binding, names)]
        if not is_outside and self.chance(0.3):  # a default, which is evaluated once, at the definition
            parameters[-1] += f"={self.of(kinds[-1], scope.nested(is_pure=True), 1)}"
            kinds = kinds[:-1]
        if form == "lambda":
            text = f"{first_binding(name)} = lambda {', '.join(parameters)}: {self.value(result, inner)}\n"
        else:
            body = declaration + self.block(inner) + self._return(inner)
            decorator = "@T.macro\n" if form == "macro" else ""
            text = suite(f"{decorator}def {first_binding(name)}({', '.join(parameters)})", body)
        if is_outside:
            self.draft.preamble.append(piece("do", text))
        function = Function(name, kinds, result, is_pure, is_outside, inner.returns_pair)
        call = self._call(scope, function)
        scope.functions.append(function)
        return call if is_outside else text + piece("do", call)

    def _call(self, scope, function=None):
        functions = [function] if function else [f for f in scope.functions if self.values.may_call(f, scope)]
        if not functions:
            return None
        function, name = self.pick(*functions), self.draft.name("x")
        text = f"{first_binding(name)} = {self.values.call(function, scope, 1)}\n"
        scope.places.append(Place(name, function.result, name))
        return text
