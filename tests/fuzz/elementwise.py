"""Writes a `tile.parallel`: an expression over tiles, memrefs and scalars, stored at each point."""

from tests.fuzz.memory import commas
from tests.fuzz.writer import Value, is_float, is_fp8
from tests.support.typed_programs import scalar

FLOAT_OPS = ("addf", "addf", "subf", "mulf", "maxnumf", "minnumf", "maximumf", "minimumf")
INTEGER_OPS = ("addi", "addi", "subi", "muli", "maxsi", "minsi", "andi", "ori", "xori")


def arithmetic(w, left, right):
    return w.binary(w.pick(FLOAT_OPS if is_float(left.type) else INTEGER_OPS), left, right)


def working_type(w, element):
    return "f32" if is_fp8(element) or w.chance(0.25) else "i32" if element == "i1" else scalar(element)


class Elementwise:
    """Points are independent: the destination is read only at the point's own element, through the same view."""

    def __init__(self, memory, dest, source=None):
        self.w, self.memory, self.dest, self.source = memory.w, memory, dest, source
        self.shape = dest.shape
        self.depth = len(self.w.scopes)
        self.in_place = dest.root in memory.tiles()
        self.points = [Value(self.w.name("i"), "index", size - 1) for size in self.shape]
        self.read = []

    def write(self):
        w = self.w
        with w.region("parallel") as body:
            element = working_type(w, self.dest.element)
            value = self._expression(element, w.weighted({1: 4, 2: 3, 0: 1, 3: 1}))
            if self.source:
                value = arithmetic(w, self._load(self.source, self.points, element), value)
            if self.in_place and w.chance(0.12):
                w.note("guarded element store")
                condition = self._condition(element)
                with w.region("if") as branch:
                    self._store(value, self.dest, self.points)
                w.enclose(f"scf.if {condition} {{", branch)
            else:
                self._store(value, self.dest, self.points)
            others = self._second_store(value) if w.chance(0.2) else []
        w.enclose(f"tile.parallel ({commas(self.points)}) in ({commas(self.shape)}) {{", body)
        for tile in (*others, self.dest):
            self.memory.wrote(tile)

    def _second_store(self, value):
        w, memory = self.w, self.memory
        if w.chance(0.5):
            w.note("element store to a memref")
            with w.outside(self.depth):
                memref, dims, offsets, add = memory.target(self.shape, memory.any_element())
            value, indices = w.convert(value, memref.element), self._in_window(dims, offsets)
            w.line(f"tile.store {value}, {memref}[{commas(indices)}]{' {add}' * add} : {memref.type}")
            return []
        order = self.points[::-1] if w.chance(0.3) else self.points
        with w.outside(self.depth):
            other = memory.writable([point.high + 1 for point in order], avoid=[self.dest, *self.read])
        self._store(value, other, order)
        return [other]

    def _store(self, value, tile, indices):
        self.w.line(f"tile.store {self.w.convert(value, tile.element)}, {tile}[{commas(indices)}] : {tile.type}")

    def _load(self, source, indices, element):
        if hasattr(source, "root"):
            self.read.append(source)
        value = self.w.compute(f"tile.load {source}[{commas(indices)}] : {source.type}", source.element)
        return self.w.convert(value, element)

    def _tile(self, shape, element):
        with self.w.outside(self.depth):
            return self.memory.readable(shape, element if self.w.chance(0.5) else None, avoid=[self.dest])

    def _in_window(self, dims, offsets):
        return [
            self.w.binary("addi", offset, self.points[dims.index(axis)]) if axis in dims else offset
            for axis, offset in enumerate(offsets)
        ]

    def _condition(self, element):
        w = self.w
        if w.chance(0.5):
            return w.compare(self._leaf(element), w.between(-1, 1))
        point = w.pick(self.points)
        with w.outside(self.depth):
            bound = w.index_up_to(point.high + 1)
        return w.compare(point, w.pick([bound, bound, *self.points]))

    def _expression(self, element, depth):
        w = self.w
        if depth == 0:
            return self._leaf(element)
        kind = w.weighted({"binary": 12, "select": 2, "unary": 2, "if": 1, "sum": 1, "while": 2})
        if kind == "while":
            return self._while(element)
        if kind == "sum":
            return self._serial_sum(element)
        if kind == "if":
            w.note("branch in a parallel")
            condition, result = self._condition(element), Value(w.name("v"), element)
            for opening, closing in ((f"{result} = scf.if {condition} -> ({element}) {{", ""), ("} else {", "}")):
                with w.region("if") as branch:
                    w.line(f"scf.yield {self._leaf(element)} : {element}")
                w.enclose(opening, branch, closing)
            return result
        value = self._expression(element, depth - 1)
        if kind == "unary":
            if is_float(element):
                op = w.pick(["arith.negf", "math.absf", "math.floor"])
                return w.compute(f"{op} {value} : {element}", element)
            return w.binary(w.pick(["divsi", "remsi", "shli", "shrsi", "floordivsi"]), value, w.between(1, 3))
        other = self._leaf(element)
        if kind == "select":
            return w.compute(f"arith.select {self._condition(element)}, {value}, {other} : {element}", element)
        return arithmetic(w, *w.pick([(value, other), (other, value)]))

    def _serial_sum(self, element):
        w = self.w
        w.note("loop in a parallel")
        trips, point = w.between(1, 5), w.pick(self.points)
        tile = self._tile((point.high + 1, trips), element)
        total, partial, trip = Value(w.name("v"), element), Value(w.name("v"), element), w.name("k")
        with w.region("for") as body:
            w.line(f"scf.yield {arithmetic(w, partial, self._load(tile, [point, trip], element))} : {element}")
        bounds = f"{w.constant(0)} to {w.constant(trips)} step {w.constant(1)}"
        start = w.constant(1, element)
        w.enclose(f"{total} = scf.for {trip} = {bounds} iter_args({partial} = {start}) -> ({element}) {{", body)
        return total

    def _while(self, element):
        """Makes up to three trips: as many for every point, or as many as each point's own data says."""
        w, signature = self.w, f"(i32, {element})"
        w.note("while in a parallel")
        with w.outside(self.depth):
            same = w.convert(w.index_up_to(3), "i32")
        trips = same if w.chance(0.4) else w.binary("andi", self._leaf("i32"), 3)
        start = self._leaf(element)
        left, so_far, count, partial, total = (Value(w.name("v"), kind) for kind in ("i32", element) * 2 + (element,))
        with w.region("for") as test:
            more = w.compute(f"arith.cmpi sgt, {left}, {w.constant(0, 'i32')} : i32", "i1", "p")
            w.line(f"scf.condition({more}) {left}, {so_far} : i32, {element}")
        with w.region("for") as body:
            w.line(f"^body({count}: i32, {partial}: {element}):")
            following = arithmetic(w, partial, self._leaf(element))
            w.line(f"scf.yield {w.binary('subi', count, 1)}, {following} : i32, {element}")
        starts = f"({left} = {trips}, {so_far} = {start})"
        w.enclose(f"{w.name('r')}, {total} = scf.while {starts} : {signature} -> {signature} {{", test, "")
        w.enclose("} do {", body)
        return total

    def _leaf(self, element):
        w, points = self.w, self.points
        many = len(points) > 1
        kind = w.weighted(
            {"same": 7, "own": 6 * self.in_place, "broadcast": 4 * many, "transposed": many, "computed": 2}
            | {"memref": 2, "scalar": 3, "coordinate": 1}
        )
        if kind == "own":
            w.note("in-place update")
            return self._load(self.dest, points, element)
        if kind == "scalar":
            values = w.visible(element)
            return w.recent(values) if values and w.chance(0.7) else w.constant(w.between(-2, 3), element)
        if kind == "coordinate":
            return w.convert(w.binary("remsi", w.pick(points), 5) if w.chance(0.5) else w.pick(points), element)
        if kind == "memref":
            w.note("element load from a memref")
            with w.outside(self.depth):
                memref, dims, offsets = self.memory.window(self.shape, None, ["input"])
            return self._load(memref, self._in_window(dims, offsets), element)
        if kind == "broadcast":
            dropped = w.pick(points)
            points = [point for point in points if point is not dropped]
        elif kind == "transposed":
            points = [*points[:-2], points[-1], points[-2]]
        elif kind == "computed":
            changed = w.pick(points)
            points = [self._computed(point) if point is changed else point for point in points]
        w.note(f"{kind} index", kind != "same")
        return self._load(self._tile([point.high + 1 for point in points], element), points, element)

    def _computed(self, point):
        w, size = self.w, point.high + 1
        kind = w.pick(["reversed", "rotated", "halved", "shifted", "fixed", "gathered", "paired", "doubled"])
        if kind == "reversed":
            index = w.binary("subi", w.constant(point.high), point)
        elif kind == "rotated":
            index = w.binary("remsi", w.affine(point, 1, w.between(1, size)), size)
        elif kind == "halved":
            index, size = w.binary("divsi", point, 2), (size + 1) // 2
        elif kind == "shifted":
            shift = w.pick([1, 8, 16])
            index, size = w.affine(point, 1, shift), size + shift
        elif kind == "fixed":
            with w.outside(self.depth):
                index = w.index_up_to(point.high)
        elif kind == "gathered":
            loaded = self._load(self._tile([size], "i32"), [point], "i32")
            index, size = w.convert(w.binary("andi", loaded, 3), "index"), max(size, 4)
        elif kind == "paired":
            index, size = w.binary("xori", point, 1), size + size % 2
        else:
            index, size = w.affine(point, 2), size * 2
        return Value(index.name, "index", size - 1)
