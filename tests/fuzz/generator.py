"""Writes valid portable programs, from docs/language.md alone. Every value in them is an integer."""

import math
from functools import partial
from random import Random

from hypothesis import strategies as st

from tests.fuzz.elementwise import Elementwise, arithmetic, working_type
from tests.fuzz.folds import multi_reduce, scan
from tests.fuzz.memory import MOST_ELEMENTS, Memory, commas, padded_size
from tests.fuzz.oracle import Inexact, expected_results
from tests.fuzz.program import Program
from tests.fuzz.writer import Value, Writer, is_float, is_fp8
from tilemlir.dialects.tile.elements import f8E4M3FN
from tilemlir.targets import find_target

OPERANDS = {"f16": 10, "bf16": 3, "f32": 2, "i8": 3, "f8E4M3FN": 1, "f8E5M2": 1}
# A launch stops growing at the first figure. The second leaves room for hidden copies in the smallest shared memory.
ENOUGH_TILE_BYTES, MOST_TILE_BYTES = 44 * 1024, 64 * 1024
MOST_TRIPS, MOST_NESTING = 20, 3
CARRIED = ["f32", "f32", "i32", "i32", "index", "index", "index", "f16", "bf16", "i8", "i1"]


class Generator:
    def __init__(self, random, lacking, clusters):
        self.w = Writer(random, lacking)
        self.memory = Memory(self.w)
        self.fits, self.clusters = True, clusters

    def program(self):
        w = self.w
        launches = w.weighted({1: 7, 2: 2, 3: 1})
        w.note("several launches", launches > 1)
        for _ in range(w.between(0, 2)):
            element = w.pick(["f32", "f32", "i32", "f16", "index", "i1"])
            value = w.scalar_argument(element, w.between(0, 1 if element == "i1" else 3))
            w.keep(value, value.high)
        for _ in range(launches):
            self.launch(w.between(3, 11) if launches == 1 else w.between(2, 5))
        return Program(w.text(), tuple(argument for *_, argument in w.parameters), frozenset(w.features))

    def launch(self, statements):
        w, self.statements = self.w, statements
        grid = w.pick([(1,), (2,), (3,), (3,), (5,), (5,), (2, 2), (3, 1), (1, 3), (3, 2), (2, 1, 2), (1, 3, 1)])
        w.note(f"grid of rank {len(grid)}")
        w.note("more blocks than cores", math.prod(grid) > 2)
        sizes = [w.scalar_argument("index", size) if w.chance(0.5) else w.constant(size) for size in grid]
        shape = [w.pick([1, size, size]) for size in grid] if self.clusters and w.chance(0.2) else []
        self.peers = math.prod(shape) if shape else 0
        with w.region("launch") as body:
            coordinates = [w.keep(Value(w.name("b"), "index"), size - 1) for size in grid]
            block = coordinates[0]
            for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
                block = w.binary("addi", w.binary("muli", block, size), coordinate)
            self.memory.begin_launch(coordinates, Value(block.name, "index", math.prod(grid) - 1))
            self.body(statements)
        self.fits &= self.memory.tile_bytes <= MOST_TILE_BYTES
        settings = {"threads": w.pick([32, 64, 128, 128, 256, 256, 96, 384, 512])} if w.chance(0.25) else {}
        if shape:
            settings["cluster_dims"] = f"array<i64: {commas(shape)}>"
        elif self.clusters and w.chance(0.5):
            settings["cluster"] = w.pick([2, 2, 2, 1, 4])
        for name in settings:
            w.note(f"launch with {name}")
        attributes = f" {{{commas(f'{name} = {value}' for name, value in settings.items())}}}" if settings else ""
        w.enclose(f"tile.launch ({commas(coordinates)}) in ({commas(sizes)}) {{", body, "}" + attributes)

    def body(self, count, first_statement=None):
        """Up to `count` statements, then stores of the region's own tiles, so that a wrong element shows."""
        w, memory = self.w, self.memory
        for position in range(count):
            if position and (self.statements <= 0 or memory.tile_bytes > ENOUGH_TILE_BYTES):
                break
            self.statements -= 1
            nests = len(w.scopes) - 2 < MOST_NESTING and self.statements > 0
            any_tile, in_loop = bool(memory.tiles()), self.trips_so_far() > 1
            weights = {self.loop: (4 if in_loop else 12) * nests, self.branch: 4 * nests, self.gemm: 7}
            weights |= {self.elementwise: 8, self.load: 4, self.store: 3 * any_tile, self.copy: 2, self.fill: 1}
            weights |= {self.reduce: 4, self.chain: 1, self.scalar_load: 2, self.scalar_store: 2}
            weights |= {partial(scan, memory): 2, partial(multi_reduce, memory): 1}
            weights |= {
                self.gemm_loop: (2 if in_loop else 6) * nests,
                self.exchange: 25 * bool(self.peers and len(w.scopes) == 2),
            }
            (first_statement if first_statement and not position else w.weighted(weights))()
        for tile in list(w.scopes[-1].tiles):
            if tile.unseen and tile in memory.tiles() and w.chance(0.9):
                memory.store(tile, reuse=0.1)

    def trips_so_far(self):
        return math.prod(scope.trips for scope in self.w.scopes)

    def loaded_index(self):
        """An index from 0 to 3 that comes from memory."""
        w = self.w
        if w.chance(0.5):
            return w.keep(w.convert(w.binary("andi", w.convert(self.loaded(), "i32"), 3), "index"), 3)
        table = self.memory.new_memref([w.between(4, 12)], "i32", 0, 3)
        entry = w.compute(f"tile.load {table}[{w.index_up_to(table.shape[0], varying=0.9)}] : {table.type}", "i32")
        return w.keep(w.convert(entry, "index"), 3)

    def loaded(self):
        w, memory = self.w, self.memory
        if memory.tiles() and w.chance(0.55):
            source = memory.any_readable()
            indices = [w.index_up_to(size - 1) for size in source.shape]
            w.note("scalar load from a tile")
        else:
            source, _, indices = memory.window((1,), None, ["input", "input", "owned"])
            w.note("scalar load from a memref")
        value = w.compute(f"tile.load {source}[{commas(indices)}] : {source.type}", source.element)
        return w.convert(value, working_type(w, source.element))

    def scalar(self, element):
        w = self.w
        if element == "i1":
            return self.condition()
        if (values := w.visible(element)) and w.chance(0.6):
            return w.recent(values)
        return w.convert(self.loaded(), element) if w.chance(0.6) else w.constant(w.between(-1, 2), element)

    def condition(self):
        w = self.w
        kind = w.weighted({"loaded": 3, "index": 3, "kept": bool(w.visible("i1"))})
        if kind == "kept":
            return w.recent(w.visible("i1"))
        if kind == "loaded":
            w.note("condition on a loaded value")
            return w.keep(w.compare(self.loaded(), w.between(0, 1)))
        index = w.recent(w.visible("index"))
        return (
            w.compare(w.binary("remsi", index, 2), 1) if w.chance(0.3) else w.compare(index, w.between(0, index.high))
        )

    def bounds(self, stages):
        """A loop's start and step as numbers, its three operands, and the most trips that it can make."""
        w = self.w
        room = MOST_TRIPS // self.trips_so_far()
        trips = min(w.between(0, 2 * stages + 1), room)
        start, step = w.pick([0, 0, 0, 0, 1, 3, -2]), w.pick([1, 1, 1, 1, 2, 16])
        stop = start + trips * step - w.between(0, step - 1)
        kind = w.weighted({"constant": 3, "argument": 4, "varying": 2, "loaded": room >= 3})
        w.note(f"loop with a {kind} bound".replace("a arg", "an arg"))
        w.note("loop from a non-zero start", start)
        if kind == "varying":
            last = w.affine(w.index_up_to(trips, varying=1), step, start)
        elif kind == "loaded":
            trips, last = 3, w.affine(self.loaded_index(), step, start)
        else:
            w.note("loop of no trips" if trips == 0 else "loop of fewer trips than stages", trips < stages)
            last = w.constant(stop) if kind == "constant" else w.scalar_argument("index", stop)
        first, stride = (w.scalar_argument("index", n) if w.chance(0.1) else w.constant(n) for n in (start, step))
        return start, step, (first, last, stride), trips

    def loop(self, first_statement=None):
        w = self.w
        stages = w.pick([None, None, 1, 2, 2, 3, 3, 4])
        w.note(f"stages = {stages}" if stages else "loop without a hint")
        w.note("nested loops", any(scope.kind == "for" for scope in w.scopes))
        w.note(
            "successive loops", any(line.startswith("scf.for") or " = scf.for" in line for line in w.scopes[-1].lines)
        )
        start, step, (first, last, stride), trips = self.bounds(stages or 2)
        types = [w.pick(CARRIED) for _ in range(w.weighted({0: 6, 1: 3, 2: 1}))]
        initial = [w.index_up_to(3) if element == "index" else self.scalar(element) for element in types]
        hint = f" {{tile.stages = {stages}}}" if stages else ""
        if w.chance(0.35):
            self.while_loop(start, step, (first, last, stride), trips, initial, first_statement, hint)
            return
        grows = w.chance(0.5)
        counter = Value(w.name("k"), "index")
        with w.region("for", max(trips, 1)) as body:
            carried = [w.keep(Value(w.name("a"), element), 7 + trips * grows) for element in types]
            trip = w.affine(counter, 1, -start)
            w.keep(trip if step == 1 else w.binary("divsi", trip, step), max(trips - 1, 0))
            self.body(w.between(1, 3 if first_statement else 4), first_statement)
            self.yield_values([self.next_value(value, grows) for value in carried])
        opening = f"scf.for {counter} = {first} to {last} step {stride}"
        if types:
            w.note("scalar carried between trips")
            pairs = commas(f"{inside} = {before}" for inside, before in zip(carried, initial, strict=True))
            opening = (
                f"{commas(self.results(types, 7 + trips * grows))} = {opening} iter_args({pairs}) -> ({commas(types)})"
            )
        w.note("tile carried between trips", any(tile in self.memory.tiles() for tile in body.defined))
        w.enclose(f"{opening} {{", body, "}" + hint)

    def while_loop(self, start, step, bounds, trips, initial, first_statement, hint):
        """Counts as the `scf.for` would, and may stop sooner. Its first region may hold statements too."""
        w, (first, last, stride), types = self.w, bounds, [value.type for value in initial]
        signature = f"({commas(['index', *types])})"
        with w.region("for", trips + 1) as test:
            tested = [Value(w.name("k"), "index"), *(w.keep(Value(w.name("a"), element), 7) for element in types)]
            if works := w.chance(0.3):
                self.body(w.between(1, 2))
            going_on = w.compute(f"arith.cmpi slt, {tested[0]}, {last} : index", "i1", "p")
            if w.chance(0.6):
                w.note("while that may stop early")
                early = w.compute(f"arith.cmpi sle, {tested[0]}, {first} : index", "i1", "p")
                going_on = w.binary("andi", going_on, w.binary("ori", early, self.condition()))
            w.line(f"scf.condition({going_on}) {commas(tested)} : {signature[1:-1]}")
        w.note("while with statements before its test" if works else "while")
        with w.region("for", max(trips, 1)) as body:
            counter, carried = Value(w.name("k"), "index"), [w.keep(Value(w.name("a"), kind), 7) for kind in types]
            w.line(f"^body({commas(f'{value}: {value.type}' for value in (counter, *carried))}):")
            trip = w.affine(counter, 1, -start)
            w.keep(trip if step == 1 else w.binary("divsi", trip, step), max(trips - 1, 0))
            self.body(w.between(1, 3 if first_statement else 4), first_statement)
            self.yield_values([w.binary("addi", counter, stride), *map(self.next_value, carried)])
        pairs = commas(f"{inside} = {before}" for inside, before in zip(tested, (first, *initial), strict=True))
        results = commas([w.name("r"), *self.results(types)])
        w.enclose(f"{results} = scf.while ({pairs}) : {signature} -> {signature} {{", test, "")
        w.enclose("} do {", body, "}" + (hint and f" attributes{hint}"))

    def gemm_loop(self):
        """The loop that pipelining is for: it starts with gemms of freshly loaded tiles."""
        self.loop(partial(self.w.pick([self.gemm, self.gemm, self.chain]), reuse=0.1))

    def next_value(self, value, grows=False):
        w = self.w
        if value.type == "i1":
            return w.binary("xori", value, self.condition())
        if grows and not is_float(value.type):
            w.note("scalar that grows with each trip")
            return w.binary("addi", value, 1)
        if value.type != "index":
            return arithmetic(w, value, self.scalar(value.type))
        return w.binary("remsi", w.binary("addi", value, self.loaded_index() if w.chance(0.4) else 1), 8)

    def yield_values(self, values):
        if values:
            self.w.line(f"scf.yield {commas(values)} : {commas(value.type for value in values)}")

    def results(self, types, high=7):
        return [self.w.keep(Value(self.w.name("r"), element), high) for element in types]

    def branch(self):
        w, memory = self.w, self.memory
        condition, types = self.condition(), [w.pick(CARRIED) for _ in range(w.weighted({0: 7, 1: 2, 2: 1}))]
        arms = []
        for _ in range(2 if types or w.chance(0.5) else 1):
            with w.region("if") as arm:
                self.body(w.between(1, 2))
                for tile in arms[0].defined if arms else ():  # so that some tiles are defined on both paths
                    if tile in memory.tiles(defined=False) and tile not in memory.tiles() and w.chance(0.6):
                        memory.fill(tile) if w.chance(0.4) else memory.load(tile)
                self.yield_values([w.index_up_to(7) if kind == "index" else self.scalar(kind) for kind in types])
            arms.append(arm)
        w.note("branch with else" if len(arms) == 2 else "branch without else")
        opening = f"scf.if {condition}"
        opening = f"{commas(self.results(types))} = {opening} -> ({commas(types)})" if types else opening
        w.enclose(f"{opening} {{", arms[0], "}" * (len(arms) == 1))
        if len(arms) == 2:
            w.enclose("} else {", arms[1])
            w.scopes[-1].defined += [tile for tile in arms[0].defined if tile in arms[1].defined]

    def gemm(self, left=None, reuse=0.35):
        w, memory = self.w, self.memory
        element = left.element if left else w.element(OPERANDS)
        if not left and w.chance(0.4):
            element = w.pick([tile.element for tile in memory.tiles() if tile.element in OPERANDS] or [element])
        total = "i32" if element == "i8" else "f32"
        m, n, k = (w.pick(memory.sizes) for _ in range(3))
        m = max(memory.sizes) if w.plain else m
        m, k = left.shape if left else (m, k)
        sums = [tile.shape for tile in memory.tiles() if tile.element == total and len(tile.shape) == 2]
        if sums and not left and w.chance(0.6):
            m, n = w.recent(sums)
        while max(padded_size((m, n)), padded_size((k, n))) > MOST_ELEMENTS:
            n //= 2
        while not left and padded_size((m, k)) > MOST_ELEMENTS:
            k //= 2
        flip_a, flip_b = not left and w.chance(0.25), w.chance(0.4)
        other = w.pick(["f8E4M3FN", "f8E5M2"]) if is_fp8(element) else element
        a = left or memory.readable((k, m) if flip_a else (m, k), element, "shared", reuse=reuse, early=reuse / 2)
        b = memory.readable((n, k) if flip_b else (k, n), other, "shared", reuse=reuse, early=reuse / 2)
        clear = ""
        if w.chance(0.15):
            c = memory.writable((m, n), total, "fragment", [a, b])
            clear = f" clear {w.constant(1, 'i1')}"
        else:
            c = memory.readable((m, n), total, "fragment", [a, b], reuse=0.85, early=0.8)
            if w.chance(0.2):
                w.note("run-time clear")
                clear = f" clear {self.condition()}"
        flags = ["transpose_a"] * flip_a + ["transpose_b"] * flip_b
        for feature in (f"{element} gemm", *flags):
            w.note(feature)
        w.note("slice as a gemm operand", a.root is not a or b.root is not b)
        w.note("slice as an accumulator", c.root is not c)
        w.note("several gemms into one accumulator", c.root.accumulates)
        c.root.accumulates = True
        attributes = f" {{{commas(flags)}}}" if flags else ""
        w.line(f"tile.gemm {a}, {b}, {c}{clear}{attributes} : {a.type}, {b.type}, {c.type}")
        memory.wrote(c)
        return c

    def chain(self, reuse=0.35):
        w, memory = self.w, self.memory
        w.note("gemm, elementwise, gemm")
        first = self.gemm(reuse=reuse)
        middle = memory.writable(first.shape, w.element(OPERANDS), avoid=[first])
        self.copy(first, middle) if w.chance(0.25) else Elementwise(memory, middle, first).write()
        self.gemm(middle, reuse)

    def elementwise(self):
        w, memory = self.w, self.memory
        tile = memory.any_readable()
        if w.chance(0.5):
            Elementwise(memory, tile).write()
        else:
            Elementwise(memory, memory.writable(tile.shape, avoid=[tile]), tile).write()

    def destination(self):
        memory = self.memory
        return memory.any_readable() if memory.tiles() and self.w.chance(0.6) else memory.writable(memory.any_shape())

    def load(self):
        self.memory.load(self.destination())

    def fill(self):
        self.memory.fill(self.destination())

    def store(self):
        self.memory.store(self.memory.any_readable())

    def copy(self, source=None, dest=None):
        source = source or self.memory.any_readable()
        dest = dest or self.memory.writable(source.shape, reuse=0.7)
        self.w.note("copy within a tile" if source.root is dest.root else "copy between tiles")
        self.w.line(f"tile.copy {source} to {dest} : {source.type}, {dest.type}")
        self.memory.wrote(dest)

    def exchange(self):
        """Every block copies from the next one, or to it. Only the top level is sure to run in all of them."""
        w, memory = self.w, self.memory
        theirs = memory.readable(memory.any_shape(), memory.any_element(), "shared", reuse=0.8)
        if theirs.scope != "shared":
            return
        peer = w.binary("remsi", w.affine(w.compute("tile.cluster_rank", "index", "n"), 1, 1), self.peers)
        if gets := w.chance(0.5):
            own = memory.writable(theirs.shape, avoid=[theirs])
            copy = f"{theirs} on {peer} to {own} : {theirs.type}, {own.type}"
        else:
            own = memory.readable(theirs.shape, memory.any_element(), None, [theirs])
            copy = f"{own} to {theirs} on {peer} : {own.type}, {theirs.type}"
        for line in ("tile.cluster_barrier", f"tile.copy {copy}", "tile.cluster_barrier"):
            w.line(line)
        w.note("copy from a peer" if gets else "copy to a peer")
        memory.wrote(own if gets else theirs)

    def reduce(self):
        w, memory = self.w, self.memory
        source = memory.any_readable()
        axis = w.between(0, len(source.shape) - 1)
        shape = source.shape[:axis] + source.shape[axis + 1 :] or (1,)
        element = w.pick([source.element, "f32" if is_float(source.element) else "i32"])
        dest = memory.writable(shape, element, "fragment", [source])
        w.note("reduction along the last axis" if axis == len(source.shape) - 1 else "reduction along another axis")
        kind = w.pick(["add", "add", "max", "min"])
        w.line(f"tile.reduce {kind} {source}, {dest} {{axis = {axis}}} : {source.type}, {dest.type}")
        memory.wrote(dest)

    def scalar_load(self):
        self.loaded_index() if self.w.chance(0.4) else self.w.keep(self.loaded())

    def scalar_store(self):
        w, memory = self.w, self.memory
        value = self.scalar(w.pick(["f32", "i32"]))
        if memory.tiles() and w.chance(0.5):
            dest, add = memory.any_readable(), False
            indices = [w.index_up_to(size - 1) for size in dest.shape]
            dest.root.unseen = True
            w.note("scalar store to a tile")
        else:
            dest, _, indices, add = memory.target((1,), memory.any_element())
            w.note("scalar store to a memref")
        w.line(f"tile.store {w.convert(value, dest.element)}, {dest}[{commas(indices)}]{' {add}' * add} : {dest.type}")


def attempt(random, target):
    """A program, or `None` if it came out too large for some target or its numbers too large to be exact."""
    chip = find_target(target)
    lacking = ["f8E4M3FN", "f8E5M2"] * (f8E4M3FN not in chip.elements) + ["f64"] * (chip.family == "ascend")
    generator = Generator(random, lacking, clusters=chip.most_cluster_blocks > 1)
    program = generator.program()
    try:
        return program if generator.fits and expected_results(program) else None
    except Inexact:
        return None


def program_from(seed, target):
    """The same program for the same seed, with every choice made evenly. The target adds fp8, f64 and clusters."""
    random = Random(seed)
    while not (program := attempt(random, target)):
        pass
    return program


def programs(target):
    """Hypothesis makes every choice, and favours the extremes."""
    return st.randoms(use_true_random=False, note_method_calls=False).map(partial(attempt, target=target)).filter(bool)
