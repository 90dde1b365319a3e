"""The attributes in which one pass leaves its decisions for the next."""

from xdsl.ir import Attribute, Operation

from tilemlir.dialects.tile.decisions import DECISIONS, Decision, Flag, Number, Numbers, Text
from tilemlir.dialects.tile.layout import Layout, LayoutAttr, as_layout


class _Points(Decision[Layout]):
    HOLDS, NOUN = LayoutAttr, "a #tile.layout"

    def of(self, op: Operation) -> Layout | None:
        return as_layout(op.attributes.get(self.name))

    def _encode(self, value: Layout) -> Attribute:
        return LayoutAttr(value)


TARGET = Text("tile.target", "on the module: the chip that it is compiled for")
FITTED = Numbers("tile.fitted", "on the module: for each argument, a ragged alignment, 0 for regular, or -1 for any")
PASSED = Text("tile.passed", "on the module: the passes that have run")
VARIANT = Text("tile.variant", "on a launch: fast, general, batched or unjoined")
ALIGNED = Numbers("tile.aligned", "on a launch: the arguments that are known to pass tile.is_regular")
RAGGED = Numbers("tile.ragged", "on a launch: for each argument, the alignment of the ragged test that it passes, or 0")
ENGINE = Text("tile.engine", "on an op that touches memory: the engine that runs it")
RELU = Flag("tile.relu", "on a copy: negative elements become zero on the way")
WORKERS = Number("tile.workers", "on a launch: how many workers share each elementwise op")
POINTS = _Points("tile.points", "on an op that workers share: the layout that deals its points out to them")
HELD = _Points("tile.held", "on a gemm or a copy of its result, until layouts are inferred: how workers hold that")
SWAPPED = Flag("tile.swapped", "on a gemm: the matrix unit computes the transpose, with the operands swapped")
UNROLL = Flag("tile.unroll", "on a loop: each trip must be compiled on its own, since it indexes registers")
ROLLED = Flag("tile.rolled", "on a loop: it is already pipelined, so unrolling it would only cost registers")
VERSIONS = Number("tile.versions", "on an alloc: how many buffers its ring has")
STAGE = Number("tile.stage", "on an op in a loop: how many trips late it runs")
ORDER = Number("tile.order", "on an op in a pipelined loop: its place in the new body")
SKEW = Number("tile.skew", "on a software-pipelined loop: how many trips it has gained, which is its last stage")
GUARD = Number("tile.guard", "on an scf.if around one op: the stage that it keeps within the loop's own trips")
GUARDED = Flag("tile.guarded", "on an arith.maxsi: wherever its result is used, that is its first operand")
IN_BOUNDS = Numbers("tile.in_bounds", "on a cp.async copy: the dimensions along which it stays inside its memref")
RESIDENT = Number("tile.resident", "on a launch: persistent blocks for each core; absent for one block per point")
SWEEP = Number("tile.sweep", "on a launch: blocks run in bands this many rows of the grid high")
REVERSED = Number("tile.reversed", "on a launch: the grid dimension whose last blocks have the most work")
TAPERED = Number("tile.tapered", "on a launch: the grid dimension whose first blocks have the most work")
PAIRED = Number("tile.paired", "on a launch: the grid dimension along which neighbours run as a cluster of two")
JOINT = Flag("tile.joint", "on a launch: the first block of each pair issues the gemms of both")
MULTICAST = Flag("tile.multicast", "on a load: each block of a pair loads half; on a channel: it goes to both")
EXPOSED = Flag("tile.exposed", "on an alloc: other blocks of the cluster reach it, or roles that are scheduled by hand")
APART = Flag("tile.apart", "on an alloc: sharing its few bytes would cost a barrier, so it does so only to fit")
CLUSTER_SIZE = Number("tile.cluster_size", "on a launch with a flat grid: how many blocks form a cluster")
BLOCKS = Flag("tile.blocks", "on a loop: its trips are independent blocks of the user's grid")
COORDINATE = Number("tile.coordinate", "on a cast to index: it gives a place in the grid, from 0 to this")
ROOM = Number("tile.room", "on a launch: the bytes of elementwise memory that its tiles may use, if not all")
BANK_OFFSET = Number("tile.bank_offset", "on an alloc: its start in a row of banks, given room; unless 0, in far banks")
DISJOINT = Flag("tile.disjoint", "on a loop: each trip's copy to or from a memref moves other elements")
ALIGNMENT = Number("tile.alignment", "on an alloc: it starts on a multiple of these bytes")
ADDRESS = Number("tile.address", "on an alloc: the byte address of its first slot")
RESTRAINT = Number("tile.restraint", "on a launch: how much it gives up for the assembler, from 1 to 4")
CROWDED = Flag("tile.crowded", "on a lowered launch: by the estimate, a thread may need more registers than it has")
SPARE_REGISTERS = Flag("tile.spare_registers", "on a lowered launch: the producer could hand over more registers")
KERNEL = Text("tile.kernel", "on a lowered launch: the name of its kernel")
BLOCK_SIZE = Number("tile.block_size", "on a lowered launch: threads in a block")
LEAST_BLOCKS = Number("tile.least_blocks", "on a lowered launch: the blocks whose registers must fit one core together")
SHARED_BYTES = Number("tile.shared_bytes", "on a lowered launch: dynamic shared memory of a block")
WORKSPACE_BYTES = Number("tile.workspace_bytes", "on a launch: bytes of the workspace that each block uses")

MORE_REGISTERS, NO_ROTATION, NO_OVERLAP, NO_ASYNC_GEMM = 1, 2, 3, 4
"""The values of `RESTRAINT`. Each includes those before it."""
UNJOINED = "unjoined"
"""The `VARIANT` that tile-schedule adds behind a launch with `JOINT`, for grids on which pairs would lose."""

DECISIONS.update({mark.name: mark for mark in list(globals().values()) if isinstance(mark, Decision)})
