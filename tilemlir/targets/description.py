"""What the shared passes may know about a chip. They read this and never a vendor's name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from xdsl.ir import Attribute

from tilemlir.dialects.tile import BufType, bytes_of
from tilemlir.dialects.tile.layout import Layout

GLOBAL = "global"
"""The memory of memrefs. Every other memory is named by the scope of its tiles."""


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@dataclass(frozen=True)
class Memory:
    capacity: int | None
    """In bytes; None where the planner sets no bound."""
    alignment: int = 1
    buffers: int = 1
    """How many buffers of a streamed tile to aim for, without a hint."""
    private: bool = False
    """Registers: only their owner sees them, and they have no address."""
    single_proxy: bool = False
    """Every engine reaches it in the same way, so none needs a fence after another."""
    reused: bool = True
    """A dead tile's bytes may go to another. Not where several cores run one stream, whose signals order only each."""
    bank_row: int = 0
    bank_span: int = 0
    """Where a tile's place matters: the bytes after which the banks come round, and after which others take over."""


class Finish(Enum):
    """How others learn that one of an engine's operations is over."""

    IN_ORDER = auto()  # before its next one starts
    BARRIER = auto()  # by a barrier, or by a signal from its stream
    GROUP = auto()  # its stream waits on a counter of groups
    TOKEN = auto()  # it sets a token itself


@dataclass(frozen=True)
class Engine:
    role: str
    """The kind of warp or core that issues its operations."""
    stream: str
    """The sequence in which they, and its signals and waits, are issued."""
    finish: Finish = Finish.BARRIER
    asynchronous: bool = False
    """It works beside the engine that does elementwise work, so its tiles gain from having several buffers."""
    async_proxy: bool = False
    """It reaches memory by another way than ordinary accesses do, so it needs a fence after them."""
    ends_with_trip: bool = False
    """Its work cannot stay in flight over the back edge of a loop whose other ops use its registers."""
    multicast_rows: int = 0
    """If not 0, it can load a part of a tile into both blocks of a pair, in multiples of this many rows."""


@dataclass(frozen=True)
class Link:
    """Tokens can pass from the stream `source` to the stream `dest`."""

    source: str
    dest: str
    pool: str
    stalls_role: bool = False
    """The wait holds back every stream of the destination's role."""


@dataclass(frozen=True)
class CopyFacts:
    """What is proved about one copy. The fields about a window have harmless values between two tiles."""

    tile: BufType
    source_element: Attribute
    dest_element: Attribute
    whole: bool
    """No side is a slice."""
    from_accumulator: bool
    spare_bytes: float
    """The room for a hidden tile that would only make the copy faster."""
    add: bool = False
    padded: bool = False
    """Elements outside the memref read as something other than zero bits."""
    limited: bool = False
    memref_rank: int = 0
    in_order: bool = True
    """The window's dimensions are in the memref's order, and the last is the memref's last."""
    regular: bool = True
    """The memref passes `tile.is_regular`."""
    ragged: int = 0
    """If not 0, the memref is not regular: its rows start on multiples of this many bytes, and end anywhere."""
    column_divisor: int = 0
    """The offset in the memref's last dimension is a multiple of this many elements; 0 if it is 0."""
    negative_column: bool = False
    negative_offset: bool = False
    """Some offset may be below zero."""
    exclusive: bool = True
    """A load's memref is not written in this launch; a store's has no other access in it."""
    replayable: bool = True
    """Another role can work out when and where it copies, as that depends on nothing that the block computes."""
    repeated: bool = False
    """It stands in a loop that may have several trips."""
    slice_columns: int = 0
    """If its tile is a slice, each row starts on a multiple of this many elements of the whole tile."""
    slice_rows: int = 0
    """If its tile is a slice, it is made of aligned bands of this many whole rows; 1 if it is not."""
    read_next: bool = False
    """Between tiles: it fills a whole tile, and the next step of its block that uses that tile only reads it."""
    column_step: int = 1
    """A slice of its source leaves no worker out if it is a multiple of this many columns wide."""

    @property
    def converts(self) -> bool:
        return self.source_element != self.dest_element


Objection = str | None
"""Why an instruction does not apply, as a clause that a remark can quote."""


def _no_objection(facts: object) -> Objection:
    return None


@dataclass(frozen=True)
class Direct:
    """One operation of `engine` does the copy."""

    engine: str
    rule: Callable[[CopyFacts], Objection] = _no_objection
    slow: str = ""
    """How the copy is done, for the remark, if this is a slower route."""


@dataclass(frozen=True)
class Via:
    """The copy becomes two, through a hidden tile in `scope`."""

    scope: str
    convert_first: bool
    rule: Callable[[CopyFacts], Objection] = _no_objection
    slow: str = ""
    chunk_bytes: int = 0
    """If not 0, the hidden tile is this wide and the copy goes column by column."""


def chunk_columns(copy: CopyFacts, chunk_bytes: int) -> int:
    """The width of a `Via`'s hidden tile."""
    width = math.lcm(chunk_bytes // bytes_of(copy.dest_element), copy.column_step)
    return width if width and copy.tile.shape[-1] % width == 0 else copy.tile.shape[-1]


@dataclass(frozen=True)
class Scales:
    """Those of one operand of a gemm."""

    element: Attribute
    count: int
    """Along K."""
    of_fp4: bool
    """The operand has two elements in a byte. The gemm's other facts count its bytes, as elements of fp8."""


@dataclass(frozen=True)
class GemmFacts:
    m: int
    n: int
    k: int
    a_element: Attribute
    b_element: Attribute
    transpose_a: bool
    transpose_b: bool
    tf32: bool
    held: int
    """The elements of all the launch's accumulators that are alive together, at most."""
    common_rows: int
    """The greatest common divisor of the rows of the launch's gemms."""
    replayable: bool = True
    """Another role can work out when it runs and on what."""
    scales: tuple[Scales, ...] = ()
    """Those of `a` and of `b`, if it has any."""

    def swapped(self) -> GemmFacts:
        """The gemm that gives the transpose: C^T = B^T A^T."""
        return replace(
            self,
            m=self.n,
            n=self.m,
            a_element=self.b_element,
            b_element=self.a_element,
            transpose_a=not self.transpose_b,
            transpose_b=not self.transpose_a,
            scales=self.scales[::-1],
        )


@dataclass(frozen=True)
class ScaleFeed:
    """How a matrix unit takes block scales. Its engine fetches them from beside the operands, in order with gemms."""

    scope: str
    blocks: Callable[[GemmFacts], int]
    """How many it takes along K."""
    chunk: tuple[int, int]
    """The rows and blocks of one such copy."""
    chunk_bytes: int
    """What that takes of `scope`."""

    def padded(self, rows: int, blocks: int) -> tuple[int, int]:
        return round_up(rows, self.chunk[0]), round_up(blocks, self.chunk[1])

    def room(self, gemm: GemmFacts) -> int:
        elements = sum(math.prod(self.padded(rows, self.blocks(gemm))) for rows in (gemm.m, gemm.n) if gemm.scales)
        return elements // math.prod(self.chunk) * self.chunk_bytes


@dataclass(frozen=True)
class MatrixUnit:
    """One way to run a gemm."""

    engine: str
    rule: Callable[[GemmFacts], Objection]
    scopes: tuple[str, str, str]
    """Where it takes a, b and c."""
    slow: str = ""
    grids: Callable[[GemmFacts, int], Sequence[Layout]] = lambda gemm, workers: ()
    """On a chip with `Workers`: the layouts in which this many of them can hold its result, best first."""
    takes_fragment: Callable[[int, bool], bool] = lambda size, transposed: False
    """From its element size and whether it is transposed: whether `a` may also be a fragment."""
    overwrites: bool = True
    """It can overwrite its accumulator instead of adding to it, at no cost."""
    chains_types: bool = True
    """Gemms of different element types can follow each other with no wait, as those of one type can."""
    chains_from: int = 0
    """From this many elements on, gemms into one accumulator follow each other with no wait."""
    scales: ScaleFeed | None = None
    """Without it, a scaled gemm that the unit is chosen for is expanded first."""
    pair_rule: Callable[[int, int], Objection] | None = None
    """If one block can issue the gemms of two, each with half of `b`: from M and N of one block, why it cannot here."""


@dataclass(frozen=True)
class Usage:
    """How a tile is used, as far as that decides its layout."""

    engines: frozenset[str]
    depth_dim: int | None = None
    """For a gemm operand, the dimension that is summed over."""
    beside_accumulator: bool = False
    """It is copied to or from an accumulator."""
    swapped: bool = False
    """It is the accumulator of gemms that compute its transpose."""
    feeds_scales: bool = False
    """It holds scales that a matrix unit fetches or reads."""


@dataclass(frozen=True)
class Workers:
    """The threads that share a block's elementwise work and hold its fragments."""

    warp: int
    counts: Sequence[int]
    """Those that a launch with gemms may have."""
    count: Callable[[Sequence[tuple[str, GemmFacts]], int, int | None], int]
    """The best, from the launch's gemms with their engines, the elements of its largest op, and the user's hint."""
    registers: Callable[[int], int]
    """From their count: how many each has for accumulators."""
    left_operand: Callable[[Layout, GemmFacts], Layout | None]
    """The layout of `a` in registers, given the accumulator's; None if workers would hold copies of it."""


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    """The back end that lowers for it."""
    memories: Mapping[str, Memory]
    engines: Mapping[str, Engine]
    links: Sequence[Link]
    routes: Mapping[tuple[str, str], Sequence[Direct | Via]]
    """For a pair of memories, the ways to copy, best first."""
    matrix_units: Sequence[MatrixUnit]
    elements: frozenset[Attribute]
    """The types that it has instructions for. Others are converted by arithmetic on their bits."""
    elementwise_scope: Mapping[str, str]
    """Where each portable scope lies when elementwise ops use it."""
    operand_scope: str
    """Where a tile lies that is only loaded and multiplied."""
    elementwise_engine: str
    scalar_engine: str
    memory_layout: Callable[[BufType, Usage], Layout]
    view_granule: Callable[[int, bool], tuple[int, int]]
    """From the element size and whether the columns are summed over: the rows and columns at which an operand's
    slice may start."""
    core_kind: Callable[[frozenset[str]], str]
    """From the roles of a kernel: the kind of core of which it takes one for each block."""
    fill_engines: Mapping[str, str] = field(default_factory=dict)
    """For memories out of the elementwise engine's reach."""
    workers: Workers | None = None
    tokens: Mapping[str, int] = field(default_factory=dict)
    """How many tokens each pool has, if there is a bound."""
    computes_f64: bool = True
    """False where f64 elements can only be moved."""
    drains_tokens: bool = False
    """A token left set would outlive the kernel."""
    copy_alignment: int = 1
    """What the fast copies ask of a memref, in bytes."""
    burst_bytes: int = 1
    """Rows of global memory move best in multiples of this."""
    queued_ops: int = 0
    """With their barriers and flags, this many elementwise ops fit in their engine's queue."""
    relu_on_exit: bool = False
    """A copy out of the accumulator's memory can apply a ReLU."""
    schedules_blocks: bool = False
    """The chip deals out more blocks than it has cores, cheaply."""
    timings: str = ""
    """The `module:class` that times its statements; none if its instructions are chosen only after scheduling."""
    most_cluster_blocks: int = 1
    has_dependent_launches: bool = False
    vector_kinds: tuple[str, ...] = ()
    """The values of the hint `vector` that mean something here."""

    def with_room(self, size: int) -> Target:
        """The same chip, with only `size` bytes of the memory in which elementwise work keeps shared tiles."""
        scope = self.elementwise_scope["shared"]
        return replace(self, memories={**self.memories, scope: replace(self.memories[scope], capacity=size)})

    def pool(self, source: str, dest: str) -> str:
        link = self.link(source, dest)
        assert link is not None
        return link.pool

    def role_of_stream(self, stream: str) -> str:
        return next(engine.role for engine in self.engines.values() if engine.stream == stream)

    def link(self, source: str, dest: str) -> Link | None:
        return self._links.get((source, dest))

    @cached_property
    def _links(self) -> dict[tuple[str, str], Link]:
        return {(link.source, link.dest): link for link in self.links}

    def for_roles_of(self, threads: int) -> Target:
        """The same chip for a launch scheduled by hand: a role does all its own work, and stages nothing."""
        assert self.workers is not None

        def is_own(way: Direct | Via) -> bool:
            return isinstance(way, Direct) and not self.engines[way.engine].async_proxy

        own = {pair: list(filter(is_own, ways)) for pair, ways in self.routes.items()}
        workers = self.engines[self.elementwise_engine].role
        units = [unit for unit in self.matrix_units if self.engines[unit.engine].role == workers]
        asked_for = [
            replace(unit, rule=lambda gemm: "only the kernel itself can wait for it")
            for unit in self.matrix_units
            if unit not in units
        ]
        return replace(
            self,
            memories={name: replace(memory, reused=False) for name, memory in self.memories.items()},
            routes={pair: [replace(ways[0], slow=""), *ways[1:]] for pair, ways in own.items() if ways},
            matrix_units=[*asked_for, replace(units[0], slow=""), *units[1:]],
            workers=replace(self.workers, counts=(threads,), count=lambda gemms, elements, hint: threads),
        )

    def without_async_gemms(self) -> Target:
        """The same chip, whose matrix units refuse every gemm that would stay in flight on registers."""
        units = [
            replace(unit, rule=lambda gemm: "the assembler would serialise this kernel's asynchronous gemms")
            if self.engines[unit.engine].finish is Finish.GROUP
            else unit
            for unit in self.matrix_units
        ]
        return replace(self, matrix_units=units)
