"""The attributes in which one pass leaves its decisions for the next."""

from tilemlir.dialects.tile.traits import COMPILER_ATTRIBUTES


def _declare(name: str, meaning: str) -> str:
    COMPILER_ATTRIBUTES[name] = meaning
    return name


TARGET = _declare("tile.target", "on the module: the chip that it is compiled for")
PASSED = _declare("tile.passed", "on the module: the passes that have run")
VARIANT = _declare("tile.variant", "on a launch: fast, general or batched")
ALIGNED = _declare("tile.aligned", "on a launch: the arguments that are known to pass tile.is_regular")
ENGINE = _declare("tile.engine", "on an op that touches memory: the engine that runs it")
RELU = _declare("tile.relu", "on a copy: negative elements become zero on the way")
WORKERS = _declare("tile.workers", "on a launch: how many workers share each elementwise op")
POINTS = _declare("tile.points", "on an op that workers share: the layout that deals its points out to them")
UNROLL = _declare("tile.unroll", "on a loop: each trip must be compiled on its own, since it indexes registers")
ROLLED = _declare("tile.rolled", "on a loop: it is already pipelined, so unrolling it would only cost registers")
VERSIONS = _declare("tile.versions", "on an alloc: how many slots its ring has")
STAGE = _declare("tile.stage", "on an op in a loop: how many trips late it runs")
ORDER = _declare("tile.order", "on an op in a pipelined loop: its place in the new body")
SKEW = _declare("tile.skew", "on a software-pipelined loop: how many trips it has gained, which is its last stage")
GUARD = _declare("tile.guard", "on an scf.if around one op: the stage that it keeps within the loop's own trips")
GUARDED = _declare("tile.guarded", "on an arith.maxsi: wherever its result is used, that is its first operand")
IN_BOUNDS = _declare("tile.in_bounds", "on a cp.async copy: the dimensions along which it stays inside its memref")
RESIDENT = _declare("tile.resident", "on a launch: persistent blocks for each core; absent for one block per point")
SWEEP = _declare("tile.sweep", "on a launch: blocks run in bands this many rows of the grid high")
REVERSED = _declare("tile.reversed", "on a launch: the grid dimension whose last blocks have the most work")
PAIRED = _declare("tile.paired", "on a launch: the grid dimension along which neighbours run as a cluster of two")
MULTICAST = _declare("tile.multicast", "on a load: each block of a pair loads half; on a channel: it goes to both")
EXPOSED = _declare("tile.exposed", "on an alloc: other blocks of the cluster copy to or from it")
APART = _declare("tile.apart", "on an alloc: sharing its few bytes would cost a barrier, so it does so only to fit")
CLUSTER_SIZE = _declare("tile.cluster_size", "on a launch with a flat grid: how many blocks form a cluster")
BLOCKS = _declare("tile.blocks", "on a loop: its trips are independent blocks of the user's grid")
COORDINATE = _declare("tile.coordinate", "on a cast to index: it gives a place in the grid, from 0 to this")
ROOM = _declare("tile.room", "on a launch: the bytes of elementwise memory that its tiles may use, if not all")
BANK_OFFSET = _declare(
    "tile.bank_offset", "on an alloc: its start in a row of banks, given room; unless 0, in far banks"
)
ADDRESS = _declare("tile.address", "on an alloc: the byte address of its first slot")
KERNEL = _declare("tile.kernel", "on a lowered launch: the name of its kernel")
BLOCK_SIZE = _declare("tile.block_size", "on a lowered launch: threads in a block")
SHARED_BYTES = _declare("tile.shared_bytes", "on a lowered launch: dynamic shared memory of a block")
WORKSPACE_BYTES = _declare("tile.workspace_bytes", "on a launch: bytes of the workspace that each block uses")
