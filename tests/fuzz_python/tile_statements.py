"""Writes statements on tiles: fills, copies, `T.Parallel`, reductions, scans and products."""

from dataclasses import replace

from tests.fuzz_python.expressions import literal
from tests.fuzz_python.program import first_binding, piece, suite
from tests.fuzz_python.scalars import DTYPES, FLOATS, HALVES, INTEGERS
from tests.fuzz_python.scope import Array, Place


class TileStatements:
    def __init__(self, statements):
        self.statements, self.values, self.draft = statements, statements.values, statements.draft
        self.random, self.chance, self.pick = self.draft.random, self.draft.chance, self.draft.pick

    def statement(self, scope):
        forms = {self._copy: 8, self._parallel: 5, self._fill: 1, self._reduce: 3, self._scan: 2, self._gemm: 0.3}
        return self.draft.weighted(forms)(scope)

    def show(self, tile):
        return piece("do", f"T.copy({tile.name}, {self.draft.new_output(tile.dtype, tile.shape).whole})\n")

    def _allocate(self, dtype, shape, memory=None):
        tile = Array(self.draft.name("tile"), dtype, shape, is_tile=True)
        memory = memory or self.pick("shared", "fragment")
        return tile, f"{first_binding(tile.name)} = T.alloc_{memory}({shape}, '{dtype}')\n"

    def _loaded(self, dtype, shape, is_tame=False, memory=None):
        tile, text = self._allocate(dtype, shape, memory)
        return tile, f"{text}T.copy({self.draft.new_input(dtype, shape, is_tame).name}, {tile.name})\n"

    def _tile(self, scope, rank=None):
        """A tile that is wholly written, and the lines that make it if it is new."""
        tiles = [tile for tile in scope.tiles if rank in (None, len(tile.shape))]
        if tiles and self.chance(0.75):
            return self.pick(*tiles), ""
        while rank not in (None, len(shape := self.draft.shape())):
            pass
        if self.chance(0.75):
            tile, text = self._loaded(self.draft.dtype(), shape)
        else:
            tile, text = self._allocate(self.draft.dtype(), shape)
            text += f"T.fill({tile.name}, {self.values.any(scope, 1)})\n"
        scope.tiles.append(tile)
        return tile, text

    def _fill(self, scope):
        tile, lines = self._tile(scope)
        part = tile.name
        if self.chance(0.4):
            part, lines = self._slice(tile, [self.random.randint(1, size) for size in tile.shape], scope, lines)
        return lines + piece(
            "do", self.pick(f"T.clear({part})\n", *[f"T.fill({part}, {self.values.any(scope)})\n"] * 3)
        )

    def _slice(self, array, lengths, scope, lines, may_vary=False):
        """A slice of `lengths`, or at most those if it `may_vary`; and `lines` with the names that it needs."""

        def named(stem, text):
            nonlocal lines
            name = self.draft.name(stem)
            lines += f"{first_binding(name)} = {text}\n"
            return name

        rank = len(array.shape)
        axes = sorted(self.random.sample(range(rank), len(lengths)))
        if array.is_tile and len(lengths) < rank and lengths[0] > array.shape[axes[0]]:
            axes = [1 - axes[0]]
        parts = [self.values.index(array, axis, scope) for axis in range(rank)]
        for axis, length in zip(axes, lengths, strict=True):
            size = array.shape[axis]
            room = max(size - length, 0) + 1
            if self.chance(0.55):
                start = self.random.randrange(room if array.is_tile else room + 1)
            elif array.is_tile:
                start = named("start", self.values.below(room, scope))
            else:
                start = named("start", f"{self.pick(*scope.positions)} + {self.values.position_below(size, scope)} - 2")
            if may_vary and self.chance(0.35):
                # The position keeps the length a run-time one, which may be less than the source's.
                below = self.values.position_below if isinstance(start, str) else self.values.below
                varying = f"(abs({self.pick(*scope.positions)}) + {below(length + 1, scope)}) % {length + 1}"
                parts[axis] = f"{start}:{start} + {named('length', varying)}"
            elif isinstance(start, str):
                parts[axis] = f"{start}:{start} + {length}"
            else:
                stop = start + length
                if stop <= size and self.chance(0.4):
                    stop = stop - size or ""
                parts[axis] = f"{start or self.pick('', 0)}:{stop}"
        return array.at(*parts), lines

    def _lengths(self, array, rank):
        """The longest slice of this rank that may be taken."""
        if array.is_tile:
            return list(array.shape) if rank == len(array.shape) else [max(array.shape)]
        return [size + 2 for size in array.shape[-rank:]]

    def _copy(self, scope):
        route = self.pick("load", "load", "load", "store", "store", "tiles", "in tile", "tensors", "in tensor")
        lines = ""
        if route in ("load", "tensors"):
            source = self.draft.tensor()
        elif route == "in tensor":
            source = self.draft.tensor(is_written=True)
        else:
            source, lines = self._tile(scope)
        if route.startswith("in"):
            destination = source
        elif route in ("store", "tensors"):
            destination = self.draft.tensor(is_written=True)
        else:
            destination, more = self._tile(scope)
            lines += more
        rank = min(len(source.shape), len(destination.shape), self.pick(1, 2, 2, 2))
        is_transposed = rank == 2 and self.chance(0.35)
        order = slice(None, None, -1 if is_transposed else 1)
        taken, given = (
            [self.pick(n, self.random.randint(1, n)) for n in self._lengths(side, rank)]
            for side in (source, destination)
        )
        if source.is_tile == destination.is_tile or self.chance(0.4):
            taken = [min(pair) for pair in zip(taken, given[order], strict=True)]
            given = taken[order] if self.chance(0.6) else given
        # Between tensors, one side's fixed length bounds what is held at once.
        varying = self.pick("source", "destination", "both" if source.is_tile or destination.is_tile else "source")
        sides = []
        for array, lengths, role in ((source, taken, "source"), (destination, given, "destination")):
            if list(array.shape) == lengths and self.chance(0.7):
                sides.append(array.whole)
            elif not array.is_tile and route in ("load", "store") and self.chance(0.25):
                sides.append(self.values.element(array, scope))
            else:
                side, lines = self._slice(array, lengths, scope, lines, may_vary=varying in (role, "both"))
                sides.append(side)
        if route == "load" and self.chance(0.4):
            sides.append(f"pad_value={literal(self.pick(1, -1, 7, 300, -2.5, float('-inf')))}")
        if route == "store" and destination.dtype == "int32" and not is_transposed and self.chance(0.4):
            return lines + piece("do", f"T.atomic_add({sides[1]}, {sides[0]})\n")
        if is_transposed and route == "tiles" and self.chance(0.3):
            return lines + piece("do", f"T.transpose({', '.join(sides)})\n")
        return lines + piece("do", f"T.copy({', '.join(sides)}{', transpose=True' * is_transposed})\n")

    def _parallel(self, scope):
        array, lines = self._tile(scope) if self.chance(0.7) else (self.draft.tensor(is_written=True), "")
        sizes = [
            size if self.chance(0.8) else self.random.randint(1, size + (not array.is_tile)) for size in array.shape
        ]
        names = [self.draft.name("j") for _ in sizes]
        indices = [
            name if self.chance(0.85) else f"{size - 1} - {name}" for name, size in zip(names, sizes, strict=True)
        ]
        point = list(zip(names, sizes, strict=True))[:: self.pick(1, 1, 1, -1)]
        inner = scope.read_only(point=tuple(point), positions=(*scope.positions, *names), jumps=("continue",), trip="")
        # A point reads what the loop writes only at its own element.
        inner.tiles[:] = [tile for tile in inner.tiles if tile != array]
        tensors, self.draft.tensors = self.draft.tensors, [tensor for tensor in self.draft.tensors if tensor != array]
        own = Place(array.at(*indices), array.dtype, array.at(*indices), DTYPES)
        inner.places.extend([*(Place(name, "int") for name in names), own])
        body = self.statements.block(inner) if self.chance(0.6) and scope.depth < 3 else ""
        body += piece("do", f"{own.target} {self.pick('=', '=', '+=')} {self.values.of(self.draft.dtype(), inner)}\n")
        self.draft.tensors += [tensor for tensor in tensors if tensor == array]
        variables, extents = ", ".join(first_binding(name) for name, _ in point), ", ".join(str(n) for _, n in point)
        return lines + piece("do", suite(f"for {variables} in T.Parallel({extents})", body))

    def _operand(self, scope, adds):
        """A tile to reduce or scan. Floats that are added are tame, so that the order makes no difference."""
        dtype = self.draft.dtype(HALVES if adds and self.chance(0.25) else (*INTEGERS, *FLOATS))
        usable = [tile for tile in scope.tiles if tile.dtype in INTEGERS or (tile.dtype in FLOATS and not adds)]
        if usable and self.chance(0.6):
            return self.pick(*usable), ""
        shape = self.pick(self.draft.shape(), self.draft.shape(), (self.pick(33, 40, 70),), (2, 35))
        tile, lines = self._loaded(dtype, shape, is_tame=(adds and dtype in FLOATS) or self.chance(0.3))
        if tile.shape[-1] < 32:
            scope.tiles.append(tile)
        return tile, lines

    def _result_type(self, source):
        return self.pick(source.dtype, self.draft.dtype(FLOATS if source.dtype in FLOATS else INTEGERS))

    def _reduce(self, scope):
        operation = self.pick("sum", "sum", "max", "min", "abssum", "absmax", "argmax", "argmin", "bits")
        source, lines = self._operand(scope, adds=operation.endswith("sum"))
        if operation == "bits":
            operation = self.pick("bitand", "bitor", "bitxor") if source.dtype in INTEGERS else "max"
        dim = self.random.randrange(len(source.shape))
        dtype = self.pick("int32", "int32", "int64") if operation.startswith("arg") else self._result_type(source)
        out, allocation = self._allocate(dtype, source.shape[:dim] + source.shape[dim + 1 :] or (1,))
        options = self.pick(f", dim={dim}", f", dim={dim - len(source.shape)}")
        if operation in ("max", "min", "argmax", "argmin") and source.dtype in FLOATS and self.chance(0.4):
            options += ", nan_propagate=True"
        elif operation in ("sum", "max", "min") and dtype == source.dtype and self.chance(0.25):
            allocation, options = f"{allocation}T.fill({out.name}, 3)\n", f"{options}, clear=False"
        scope.tiles.append(out)
        return f"{lines}{allocation}T.reduce_{operation}({source.name}, {out.name}{options})\n"

    def _scan(self, scope):
        operation = self.pick("cumsum", "cumsum", "cummax")
        source, lines = self._operand(scope, adds=operation == "cumsum")
        options = f"dim={self.random.randrange(len(source.shape))}{', reverse=True' * self.chance(0.3)}"
        if self.chance(0.5):
            return lines + piece("do", f"T.{operation}({source.name}, {options})\n") + self.show(source)
        out, allocation = self._allocate(self._result_type(source), source.shape)
        return f"{lines}{allocation}T.{operation}({source.name}, {out.name}, {options})\n{self.show(out)}"

    def _gemm(self, scope):
        dtype = self.pick("float16", "bfloat16", "float32", "int8")
        m, n, k = 16, self.pick(8, 16), 32 if dtype == "int8" else 16
        flip_a, flip_b = self.chance(0.3), self.chance(0.4)
        a, load_a = self._loaded(dtype, (k, m) if flip_a else (m, k), is_tame=True, memory="shared")
        b, load_b = self._loaded(dtype, (n, k) if flip_b else (k, n), is_tame=True, memory="shared")
        c, allocation = self._allocate("int32" if dtype == "int8" else "float32", (m, n), "fragment")
        options = ", transpose_A=True" * flip_a + ", transpose_B=True" * flip_b
        if self.chance(0.3):
            options += f", clear_accum={self.values.of('bool', replace(scope, is_pure=True), 1)}"
        product = piece("do", f"T.gemm({a.name}, {b.name}, {c.name}{options})\n")
        if self.chance(0.5):
            header = self.pick(
                f"if {self.values.of('test', scope, 1)}", f"for _ in range({self.values.below(3, scope)})"
            )
            product = piece("do", suite(header, product))
        return f"{load_a}{load_b}{allocation}T.fill({c.name}, {self.pick(0, 2)})\n{product}{self.show(c)}"
