"""Tiles and memrefs, made when a statement asks for one, and the copies between them.

Blocks must be independent, so a memref has one role in each launch. An input is only read, anywhere. A sum is only
added to, anywhere. An owned memref is cut into bands along some dimensions, and a block stays inside its own band.
"""

import math
from dataclasses import dataclass, field

from tests.fuzz.program import DTYPES, Array, spell_shape
from tests.fuzz.writer import is_fp8, literal
from tests.support.typed_programs import scalar

ELEMENTS = {"f32": 10, "f16": 8, "bf16": 3, "i32": 3, "i8": 2, "f8E4M3FN": 1, "f8E5M2": 1}
ELEMENTS |= {"i1": 1, "ui8": 2, "i16": 1, "i64": 2, "f64": 1}
ROUND_SIZES = (16, 16, 32, 32, 32, 64, 64, 64, 48, 8, 128)
ODD_SIZES = (1, 2, 3, 5, 7, 12, 17, 24, 31, 33, 40, 65, 72, 100)
MOST_ELEMENTS = 64 * 128


@dataclass(eq=False)
class Tile:
    """An allocation, or a view of `root`."""

    name: str
    shape: tuple
    element: str
    scope: str
    root: "Tile" = None
    unseen: bool = False  # written since it was last stored
    accumulates: bool = False

    def __post_init__(self):
        self.root = self.root or self

    def __str__(self):
        return self.name

    @property
    def type(self):
        return f"!tile.buf<{spell_shape(self.shape)}x{self.element}, {self.scope}>"


@dataclass(eq=False)
class Memref:
    name: str
    type: str
    shape: tuple
    element: str
    role: str = "input"
    bands: dict = field(default_factory=dict)  # dimension: (the index where this block's band starts, its width)
    written: bool = False

    def __str__(self):
        return self.name


def padded_size(shape):
    return math.prod(shape[:-2]) * math.prod(-(-size // 16) * 16 for size in shape[-2:])


def commas(items):
    return ", ".join(map(str, items))


class Memory:
    def __init__(self, writer):
        self.w = writer
        self.aligned = writer.chance(0.8 if writer.plain else 0.25)
        writer.note("aligned call" if self.aligned else "unaligned call")
        self.memrefs = []

    def begin_launch(self, coordinates, block):
        """`coordinates` are the grid's, and `block` numbers all of its blocks."""
        w, self.coordinates, self.block, self.tile_bytes = self.w, coordinates, block, 0
        odd = w.pick([0, 0, 0.3, 0.8])
        self.sizes = [w.pick(ODD_SIZES if w.chance(odd) else ROUND_SIZES) for _ in range(w.between(2, 3))]
        if w.plain and w.chance(0.7):
            self.sizes = w.pick([[64], [64, 32], [64, 16], [64, 32, 16], [128, 32], [64, 32, 128]])
        self.elements = [w.element(ELEMENTS) for _ in range(2)] + ["f32"]
        for memref in self.memrefs:
            memref.role, memref.bands = "input", {}
            if w.chance(0.3) and (width := memref.shape[0] // (block.high + 1)):
                memref.role, memref.bands = "owned", {0: (w.affine(block, width), width)}

    def any_element(self):
        return self.w.pick(self.elements)

    def any_shape(self):
        rank = self.w.weighted({2: 7, 1: 2, 3: 1})
        shape = [self.w.pick(self.sizes) for _ in range(min(rank, 2))]
        shape = [self.w.between(1, 4), min(shape[0], 17), shape[1]] if rank == 3 else shape
        while padded_size(shape) > MOST_ELEMENTS:
            shape[-2] //= 2
        return tuple(shape)

    def tiles(self, defined=True):
        return [tile for scope in self.w.scopes for tile in (scope.defined if defined else scope.tiles)]

    def allocate(self, shape, element, scope=None):
        w = self.w
        scope = scope if scope and not w.oddity(0.2) else w.pick(["shared", "fragment"])
        tile = Tile(w.name("t"), tuple(shape), element, scope)
        with w.outside(self._some_depth()):
            w.line(f"{tile} = tile.alloc : {tile.type}")
            w.scopes[-1].tiles.append(tile)
        self.tile_bytes += padded_size(shape) * max(DTYPES[element].itemsize, 2)
        for feature in (f"{scope} tile", f"{element} tile", f"tile of rank {len(shape)}"):
            w.note(feature)
        w.note("odd tile size", any(size % 8 for size in shape[-2:]))
        return tile

    def _some_depth(self):
        return 2 if self.w.chance(0.5) else self.w.between(2, len(self.w.scopes))

    def wrote(self, tile):
        tile.root.unseen = True
        if tile.root is tile:
            defined = self.w.scopes[-1].defined
            defined[:] = [*(other for other in defined if other is not tile), tile]

    def view(self, tile, shape):
        """A slice of `tile` with this shape, at any offsets."""
        w = self.w
        if tile.shape == tuple(shape) and not w.chance(0.03):
            return tile
        extents = (1,) * (len(tile.shape) - len(shape)) + tuple(shape)
        offsets = [
            w.index_up_to(size - extent, extent if w.chance(0.7) else 1)
            for size, extent in zip(tile.shape, extents, strict=True)
        ]
        view = Tile(w.name("w"), tuple(shape), tile.element, tile.scope, tile.root)
        w.line(f"{view} = tile.slice {tile}[{commas(offsets)}] : {tile.type} to {view.type}")
        w.note("slice at constant offsets" if all(at.name[1] == "c" for at in offsets) else "slice at run-time offsets")
        return view

    def _existing(self, shape, element, avoid, defined, reuse):
        def holds(tile):
            return len(tile.shape) >= len(shape) and all(map(int.__ge__, tile.shape[::-1], shape[::-1]))

        roots = [tile.root for tile in avoid]
        usable = [t for t in self.tiles(defined) if element in (None, t.element) and t not in roots and holds(t)]
        whole = [tile for tile in usable if tile.shape == tuple(shape)]
        if whole and self.w.chance(reuse):
            return self.view(self.w.recent(whole), shape)
        larger = [tile for tile in usable if tile in self.tiles()]
        return self.view(self.w.recent(larger), shape) if larger and self.w.chance(reuse / 3) else None

    def readable(self, shape, element=None, scope=None, avoid=(), reuse=0.75, early=0.3):
        """A view whose elements are all defined. With the chance `early`, a new one is set in an outer region."""
        w = self.w
        if found := self._existing(shape, element, avoid, True, reuse):
            return found
        whole = list(shape)
        if w.oddity(0.15):
            axis = w.between(0, len(shape) - 1)
            whole[axis] += w.pick([whole[axis], whole[axis], 16, 3])
            whole = [w.between(2, 3), *shape] if len(shape) < 3 and w.chance(0.2) else whole
        with w.outside(self._some_depth() if w.chance(early) else len(w.scopes)):
            tile = self.allocate(whole, element or self.any_element(), scope)
            self.fill(tile) if w.chance(0.6 if scope == "fragment" else 0.1) else self.load(tile)
        return self.view(tile, shape)

    def writable(self, shape, element=None, scope=None, avoid=(), reuse=0.5):
        """A view to overwrite. It is a slice only of a tile that is defined already."""
        found = self._existing(shape, element, avoid, False, reuse)
        if found and found.root is not found and found.root not in self.tiles():
            return found.root
        return found or self.allocate(shape, element or self.any_element(), scope)

    def any_readable(self):
        if not self.tiles():
            return self.readable(self.any_shape())
        tile = self.w.recent(self.tiles())
        if not self.w.chance(0.2):
            return tile
        shape = [self.w.pick([size, max(size // 2, 1), self.w.between(1, size)]) for size in tile.shape]
        return self.view(tile, shape[1:] if len(shape) > 1 and self.w.chance(0.3) else shape)

    def fill(self, tile):
        w = self.w
        value = w.constant(w.pick([0, 0, 1, -2]), tile.element)
        if (values := w.visible(tile.element)) and w.chance(0.5):
            value = w.recent(values)
        w.line(f"tile.fill {value}, {tile} : {tile.type}")
        self.wrote(tile)

    def new_memref(self, shape, element, low=-2, high=2):
        w, shape = self.w, list(shape)
        if self.aligned:
            shape[-1] = -(-shape[-1] // 16) * 16
        strided, static = len(shape) > 1 and w.chance(0.2), w.pick([0, 0, 0, 0.5, 1])
        gap = w.pick([0, 16, 32] if self.aligned else [0, 1, 3, 8]) if strided else 0
        skew = 0 if self.aligned else w.pick([0, 0, 1, 3, 8])
        sizes = spell_shape(size if w.chance(static) else "?" for size in shape)
        layout = f", strided<[{'?, ' * (len(shape) - 1)}1]>" if strided else ""
        type_text = f"memref<{sizes}x{element}{layout}>"
        array = Array(element, tuple(shape), len(w.parameters), low, high, gap, skew)
        w.note("strided memref", strided)
        w.note("odd pitch", len(shape) > 1 and (shape[-1] + gap) * DTYPES[element].itemsize % 16)
        return Memref(w.parameter("M", type_text, array), type_text, tuple(shape), element)

    def _new_for(self, shape, element, role):
        """A memref for windows of this shape, and the dimensions along which they run."""
        w = self.w
        rank = len(shape) + (len(shape) < 3 and w.chance(0.2))
        dims = list(range(rank - len(shape), rank))
        if rank > 1 and w.oddity(0.2):
            spare = list(range(rank))
            dims = [spare.pop(w.between(0, len(spare) - 1)) for _ in shape]
        extents = [shape[dims.index(axis)] if axis in dims else 1 for axis in range(rank)]
        most = 4 if role == "input" else 2
        sizes = [extent * w.between(1, most) if extent > 1 else w.between(1, 5) for extent in extents]
        bands = {}
        if role == "owned":
            owners = self.coordinates if len(self.coordinates) <= rank and w.chance(0.6) else [self.block]
            first = w.between(0, rank - len(owners))
            for axis, owner in enumerate(owners, first):
                with w.outside(2):
                    shift = w.pick([0, 0, 0, 0, -16, 16] if self.aligned and axis == rank - 1 else [0] * 5 + [-1, 3])
                    bands[axis] = w.affine(owner, sizes[axis], shift), sizes[axis]
                sizes[axis] *= owner.high + 1
        sizes = [max(size - w.pick([0, 0, 0, 1, 5, -3]), 1) for size in sizes]
        memref = self.new_memref(sizes, element)
        memref.role, memref.bands = role, bands
        self.memrefs.append(memref)
        return memref, dims

    def window(self, shape, element, roles, reuse=0.4):
        """A memref in one of `roles`, the dimensions that a window of this shape runs along, and its offsets."""
        w = self.w

        def extents(memref):
            return (1,) * (len(memref.shape) - len(shape)) + tuple(shape)

        fitting = [
            memref
            for memref in self.memrefs
            if memref.role in roles
            and element in (None, memref.element)
            and len(memref.shape) >= len(shape)
            and all(extents(memref)[axis] <= width for axis, (_, width) in memref.bands.items())
        ]
        written = [memref for memref in fitting if memref.written]
        if fitting and w.chance(0.7 if written and "input" in roles else reuse):
            memref = w.recent(written or fitting)
            dims = list(range(len(memref.shape) - len(shape), len(memref.shape)))
        else:
            memref, dims = self._new_for(shape, element or self.any_element(), w.pick(roles))
        if memref.written and "input" in roles:
            w.note("tensor both written and read" if memref.role == "owned" else "read of an earlier launch's result")
        memref.written |= "input" not in roles
        offsets = [
            self._offset(memref, axis, shape[dims.index(axis)] if axis in dims else 1)
            for axis in range(len(memref.shape))
        ]
        return memref, dims, offsets

    def _offset(self, memref, axis, extent):
        w = self.w
        step = extent if not w.oddity(0.3) else 16 if self.aligned and axis == len(memref.shape) - 1 else 1
        if axis in memref.bands:
            start, width = memref.bands[axis]
            inside = w.index_up_to(width - extent, step)
            return start if inside.name == "%c0" else w.binary("addi", start, inside)
        offset = w.index_up_to(memref.shape[axis] - 1 + (extent if w.chance(0.05) else 0), step, 0.75)
        if extent > 1 and w.oddity(0.15):
            w.note("negative offset")
            return w.affine(offset, 1, -w.pick([16, extent] if self.aligned else [1, 3, extent]))
        return offset

    def _additions(self, tile, memref, dims, attributes):
        w, limit = self.w, ""
        if w.oddity(0.15):
            w.note("limit")
            bounds = [
                w.affine(w.index_up_to(size + 2), -1, size + 1) if w.chance(0.6) else w.constant(size)
                for size in tile.shape
            ]
            limit = f" limit [{commas(bounds)}]"
        if dims != list(range(len(memref.shape) - len(dims), len(memref.shape))):
            w.note("dims")
            attributes = [*attributes, f"dims = array<i64: {commas(dims)}>"]
        if w.chance(0.04):
            attributes = [*attributes, f'cache = "{w.pick(["keep", "stream"])}"']
        w.note("converting copy", tile.element != memref.element)
        return limit + (f" {{{commas(attributes)}}}" if attributes else "")

    def load(self, tile):
        w = self.w
        element = None if w.oddity(0.2) else tile.element
        memref, dims, offsets = self.window(tile.shape, element, ["input"] * 5 + ["owned"])
        pad = [f"pad = {literal(w.pick([1, -1, 3]), tile.element)} : {scalar(tile.element)}"] if w.oddity(0.15) else []
        w.note("pad", pad)
        additions = self._additions(tile, memref, dims, pad)
        w.line(f"tile.copy {memref}[{commas(offsets)}] to {tile}{additions} : {memref.type}, {tile.type}")
        self.wrote(tile)
        tile.root.unseen = tile.root is not tile or w.chance(0.2)

    def target(self, shape, element, reuse=0.4):
        """Where to store: a window, and whether to add. Only wide types take sums from several blocks exactly."""
        add = not is_fp8(element) and element not in self.w.no_atomics and self.w.chance(0.15)
        role = "sum" if add and element in ("f32", "i32") and self.w.chance(0.6) else "owned"
        self.w.note("add", add)
        return *self.window(shape, element, [role], reuse), add

    def store(self, tile, reuse=0.4):
        element = self.any_element() if self.w.chance(0.2) else tile.element
        memref, dims, offsets, add = self.target(tile.shape, element, reuse)
        additions = self._additions(tile, memref, dims, ["add"] * add)
        self.w.line(f"tile.copy {tile} to {memref}[{commas(offsets)}]{additions} : {tile.type}, {memref.type}")
        tile.unseen = False
