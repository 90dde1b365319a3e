"""Checks a lowered kernel against its chip before it is printed. Ours pass; one written by hand may not.

What depends on run-time values (most offsets, and all ordering) is left to the emulator.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from itertools import combinations

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from tilemlir.analysis.memory import byte_range
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import AllocOp, LaunchOp, buf_type, bytes_of, constant_int, element_type_of, marks
from tilemlir.dialects.tile.layout import layout_of
from tilemlir.dialects.tile.traits import ops_of, predicate_of
from tilemlir.targets.description import Target
from tilemlir.targets.nvidia import BARRIER_BYTES
from tilemlir.targets.nvidia_layouts import WARP, WARPGROUP, entry_registers
from tilemlir.transforms.cleanup import is_scalar_math

_FROM_HOPPER = (
    nv.ElectOp, nv.StmatrixOp, nv.DescriptorOp, nv.MbarriersOp, nv.TmaLoadOp,
    nv.TmaStoreOp, nv.PrefetchMapOp, nv.ProxyFenceOp, nv.SetMaxRegistersOp, nv.PdlWaitOp, nv.PdlTriggerOp,
)  # fmt: skip
_WHOLE_WARPS = (nv.WarpIdOp, nv.ElectOp, nv.ShuffleOp, nv.SyncWarpOp, nv.LdmatrixOp, nv.StmatrixOp, nv.MmaOp)
_WHOLE_WARPGROUPS = (nv.WgmmaOp, nv.SetMaxRegistersOp)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    **dict.fromkeys(("arith.shrsi", "arith.shrui"), operator.rshift),
    **dict.fromkeys(("arith.divsi", "arith.divui"), operator.floordiv),
    **{"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.addi": operator.add},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


def check_kernel(launch: LaunchOp, target: Target) -> None:
    if not marks.KERNEL.of(launch):
        raise CompileError("this launch has no kernel yet: run tile-lower-to-nvgpu first", launch)
    threads = marks.BLOCK_SIZE.of(launch)
    if launch.is_dependent and not any(isinstance(op, nv.PdlWaitOp) for op in launch.body.ops):
        raise CompileError("a lowered launch with 'pdl_sync' needs an nvgpu_ext.pdl_wait that all threads run", launch)
    if len(launch.grid) != 1:
        raise CompileError(f"the grid of a lowered launch has 1 dimension, not {len(launch.grid)}", launch)
    if not 1 <= threads <= 1024:
        raise CompileError(f"a lowered launch needs a {marks.BLOCK_SIZE} from 1 to 1024, not {threads}", launch)
    blocks = marks.CLUSTER_SIZE.of(launch, 1)
    if not 1 <= blocks <= target.most_cluster_blocks:
        limit = f"from 1 to {target.most_cluster_blocks}"
        raise CompileError(f"on {target.name}, {marks.CLUSTER_SIZE} is {limit}, not {blocks}", launch)
    if marks.JOINT.is_on(launch) and blocks != 2:
        raise CompileError(f"a launch with {marks.JOINT} needs a {marks.CLUSTER_SIZE} of 2, not {blocks}", launch)
    for op in ops_of(launch, Operation)[1:]:
        if is_scalar_math(op):  # most of a kernel
            continue
        _check_availability(op, target)
        _check_cluster(op, blocks)
        _check_pair(op, marks.JOINT.is_on(launch))
        _check_threads(op, threads)
    _check_shared_memory(launch, ops_of(launch, nv.MbarriersOp, AllocOp), target)
    for op in ops_of(launch, nv.NvgpuOp):
        _check_places(op, target)
    _check_register_pool(ops_of(launch, nv.SetMaxRegistersOp), threads // WARPGROUP)


def _check_availability(op: Operation, target: Target) -> None:
    queue = op.queue if isinstance(op, nv.CommitGroupOp | nv.WaitGroupOp) else ""
    multiplies = isinstance(op, nv.WgmmaOp | nv.WgmmaFenceOp) or queue == "wgmma"
    pairs_f32 = isinstance(op, nv.PairedOp) and bytes_of(op.low.type) == 4
    for applies, engine, chip in (
        (multiplies, "wgmma", "sm_90a"),
        (isinstance(op, _FROM_HOPPER) or queue == "tma_store", "tma_store", "sm_90a"),
        (isinstance(op, nv.TmemOp | nv.PeerCommitOp) or pairs_f32, "tcgen05", "sm_100a"),
    ):
        if applies and engine not in target.engines:
            raise CompileError(f"{op.name}{queue and f' on {queue}'} needs {chip}; {target.name} does not have it", op)
    if isinstance(op, nv.MmaOp) and (element := element_type_of(op.a)) not in target.elements:
        raise CompileError(f"{target.name} has no gemm of {element}", op)
    if isinstance(op, (nv.TensorMapOp, *nv.FOLD_OPS)):
        advice = "belongs on the host, before the launch" if op.results else "must be lowered first"
        raise CompileError(f"{op.name} {advice}", op)


def _check_cluster(op: Operation, blocks: int) -> None:
    if blocks == 1 and (isinstance(op, nv.CLUSTER_OPS) or {"multicast", "from_peers"} & op.attributes.keys()):
        raise CompileError(f"{op.name} needs a cluster here, but the launch has no {marks.CLUSTER_SIZE}", op)
    if isinstance(op, nv.PeerOp | nv.PeerArriveOp | nv.PeerCommitOp) and not 0 <= (constant_int(op.rank) or 0) < blocks:
        raise CompileError(f"the cluster has ranks from 0 to {blocks - 1}, not {constant_int(op.rank)}", op)
    reaches_peer = any(isinstance(operand.owner, nv.PeerOp) for operand in op.operands)
    if reaches_peer and not isinstance(op, nv.ReadOp | nv.WriteOp | nv.LoadVectorOp | nv.StoreVectorOp):
        raise CompileError(f"{op.name} cannot reach another block's tile; read, write and the vector copies can", op)


def _check_pair(op: Operation, is_joint: bool) -> None:
    """A kernel has one `cta_group`."""
    if not is_joint and ("to_leader" in op.attributes or (isinstance(op, nv.TmemCommitOp) and op.multicast)):
        raise CompileError(f"{op.name} serves a pair here, but the launch has no {marks.JOINT}", op)
    if is_joint and isinstance(op, nv.PeerCommitOp):
        raise CompileError(f"with {marks.JOINT}, use {nv.TmemCommitOp.name} with 'multicast' for {op.name}", op)
    if is_joint and isinstance(op, nv.TmemScaledMmaOp | nv.TmemCopyOp):
        raise CompileError(f"{op.name} has no form for a launch with {marks.JOINT}", op)
    if is_joint and isinstance(op, nv.TmemMmaOp) and (op.m != 128 or op.n % 32):
        raise CompileError(f"with {marks.JOINT}, 'm' is 128 and 'n' a multiple of 32, not {op.m} and {op.n}", op)


def _check_threads(op: Operation, threads: int) -> None:
    unit = WARPGROUP if isinstance(op, _WHOLE_WARPGROUPS) else WARP if isinstance(op, _WHOLE_WARPS) else 1
    if threads < unit or (threads % unit and not isinstance(op, nv.WgmmaOp)):
        raise CompileError(f"{op.name} is run by whole groups of {unit} threads, but the block has {threads}", op)
    if isinstance(op, nv.NamedBarrierOp) and op.threads > threads:
        raise CompileError(f"this barrier waits for {op.threads} threads, but the block has {threads}", op)


def _check_shared_memory(launch: LaunchOp, ops: list[Operation], target: Target) -> None:
    size = marks.SHARED_BYTES.of(launch)
    capacity = (target.memories["shared"].capacity or 0) + BARRIER_BYTES * bool(target.tokens)
    if not 0 <= size <= capacity:
        raise CompileError(
            f"the launch asks for {size} bytes of shared memory, but {target.name} has {capacity}", launch
        )
    tiles, barriers = {}, {}
    for op in ops:
        if isinstance(op, nv.MbarriersOp):
            barriers[op.result] = range(op.address, op.address + 8 * op.count)
        elif isinstance(op, AllocOp) and op.result.type.scope == "tmem" and "tmem" in target.memories:
            if (end := byte_range(op, target).stop) > (most := target.memories["tmem"].capacity or 0):
                raise CompileError(f"{name_of(op.result)} ends at column {end // 4} of tmem, which has {most // 4}", op)
        elif isinstance(op, AllocOp) and op.result.type.scope != "fragment":
            if op.result.type.scope != "shared" or not marks.ADDRESS.is_on(op):
                raise CompileError(
                    f"in a kernel, {name_of(op.result)} is a fragment, or shared with a {marks.ADDRESS}", op
                )
            tiles[op.result] = byte_range(op, target)
            _require_alignment(op, op.result, op.result.type.element_bytes, "its elements")
    for value, where in (*tiles.items(), *barriers.items()):
        if where.start < 0 or where.stop > size:
            problem = f"{name_of(value)} takes bytes {where.start}..{where.stop} of shared memory"
            raise CompileError(f"{problem}, but the launch's {marks.SHARED_BYTES} is {size}", value.op)
    # Tiles may share bytes, one after the other. An mbarrier stays live to the end.
    pairs = [*combinations(barriers.items(), 2), *((one, tile) for one in barriers.items() for tile in tiles.items())]
    for (one, here), (other, there) in pairs:
        if here.start < there.stop and there.start < here.stop:
            raise CompileError(
                f"the mbarriers {name_of(one)} at bytes {here.start}..{here.stop} overlap "
                f"{name_of(other)} at {there.start}..{there.stop}",
                one.op,
            )


def _require_alignment(op: Operation, tile: SSAValue, alignment: int, user: str, offset: int = 0) -> None:
    if isinstance(tile.owner, AllocOp) and (start := marks.ADDRESS.of(tile.owner) + offset) % alignment:
        where = f"byte {offset} of {name_of(tile)}" if offset else name_of(tile)
        raise CompileError(f"{where} is at address {start}, but a multiple of {alignment} is needed for {user}", op)


def _check_places(op: nv.NvgpuOp, target: Target) -> None:
    barriers, slot = getattr(op, "barriers", None), getattr(op, "slot", None)
    if barriers is not None and slot is not None and isinstance(barriers.owner, nv.MbarriersOp):
        number, count = constant_int(slot) or 0, barriers.owner.count
        if not 0 <= number < count:
            raise CompileError(f"{name_of(barriers)} has slots 0 to {count - 1}, not {number}", op)
    match op:
        case nv.DescriptorOp():
            _require_alignment(op, op.tile, max(8 * op.swizzle, 16), f"a swizzle of {op.swizzle}")
        case nv.TmaLoadOp() | nv.TmaStoreOp() if isinstance(made := op.map.owner, nv.TensorMapOp):
            swizzle, element = made.swizzle, element_type_of(made.memref)
            if element != element_type_of(op.tile):
                raise CompileError(f"TMA cannot convert between {element} and {element_type_of(op.tile)}", op)
            user = f"TMA with a swizzle of {swizzle}" if swizzle else "TMA"
            size = math.prod(made.box) * bytes_of(element)
            _check_shared(op, op.tile, op.offset, size, max(8 * swizzle, 128), user, target)
        case nv.CpAsyncOp():
            _check_shared(op, op.tile, op.offset, op.size, op.size, op.name, target)
        case nv.LdmatrixOp() | nv.StmatrixOp() | nv.LoadVectorOp() | nv.StoreVectorOp():
            size = op.bytes if isinstance(op, nv.LoadVectorOp | nv.StoreVectorOp) else 16
            _check_shared(op, op.memory, op.offset, size, size, op.name, target)
            _check_registers(op, op.fragment, op.element, 4 * op.count if isinstance(op, nv.LdmatrixOp) else size)
        case nv.MmaOp():
            _check_registers(op, op.c, op.c_element, 16)
            _check_registers(op, op.a, op.a_element, 16)
            _check_registers(op, op.b, op.b_element, 8)
        case nv.WgmmaOp():
            _check_registers(op, op.c, op.c_element, 2 * op.n)
            _check_registers(op, op.a, op.a_at, 16)
        case nv.ReadOp() | nv.WriteOp():
            holder = op.source if isinstance(op, nv.ReadOp) else op.dest
            size = bytes_of((op.result if isinstance(op, nv.ReadOp) else op.value).type)
            _check_shared(op, holder, op.offset, size, size, op.name, target)
            _check_registers(op, holder, op.offset, size)


def _check_shared(
    op: Operation, tile: SSAValue, offset: SSAValue, size: int, alignment: int, user: str, target: Target
) -> None:
    if isinstance(tile.owner, AllocOp) and buf_type(tile).scope == "shared":
        start, length = constant_int(offset) or 0, len(byte_range(tile.owner, target))
        _require_alignment(op, tile, alignment, user, start)
        if start < 0 or start + size > length:
            raise CompileError(
                f"{op.name} takes bytes {start}..{start + size} of {name_of(tile)}, which has {length}", op
            )


def _check_registers(op: Operation, tile: SSAValue, element: SSAValue, size: int) -> None:
    if isinstance(tile.owner, AllocOp) and buf_type(tile).scope == "fragment":
        start, count, held = constant_int(element) or 0, size // buf_type(tile).element_bytes, layout_of(tile).span
        if start < 0 or start + count > held:
            raise CompileError(
                f"{op.name} takes elements {start}..{start + count} of {name_of(tile)}, but a thread holds {held}", op
            )


def _check_register_pool(ops: list[nv.SetMaxRegistersOp], groups: int) -> None:
    """ptxas does not add the counts up, and a warpgroup that asks for more than the others gave back waits for ever."""
    if not ops:
        return
    entry, counts = entry_registers(groups), []
    for group in range(groups):
        runs = {op: _runs_in(op, group * WARPGROUP) for op in ops}
        if None in runs.values():
            return
        counts.append(entry)
        for op in filter(runs.get, ops):
            count, way = op.count, op.direction
            if count > counts[-1] if way == "dec" else count < counts[-1]:
                raise CompileError(f"'{way}' cannot take a thread from {counts[-1]} registers to {count}", op)
            counts[-1] = count
    if sum(counts) > entry * groups:
        raise CompileError(
            f"the warpgroups ask for {' + '.join(map(str, counts))} registers a thread, "
            f"but the block starts with {groups} x {entry} = {groups * entry}",
            max(ops, key=lambda op: op.count),
        )


def _runs_in(op: Operation, thread: int) -> bool | None:
    """None if that depends on more than the thread's number."""
    while isinstance(parent := op.parent_op(), scf.IfOp):
        if (taken := _evaluate(parent.cond, thread)) is None:
            return None
        if bool(taken) != (op.parent_region() is parent.true_region):
            return False
        op = parent
    return True if isinstance(parent, LaunchOp) else None


def _evaluate(value: SSAValue, thread: int, depth: int = 8) -> int | None:
    op = value.owner
    if isinstance(op, nv.ThreadIdOp | nv.WarpIdOp):
        return thread if isinstance(op, nv.ThreadIdOp) else thread // WARP
    if not isinstance(op, Operation) or not op.operands or not depth:
        return constant_int(value)
    operands = [found for operand in op.operands if (found := _evaluate(operand, thread, depth - 1)) is not None]
    if len(operands) < len(op.operands) or min(operands) < 0:
        return None
    if isinstance(op, arith.IndexCastOp):
        return operands[0]
    name = predicate_of(op)[-2:] if isinstance(op, arith.CmpiOp) else op.name
    return _ARITHMETIC[name](*operands) if name in _ARITHMETIC and ("div" not in name or operands[1]) else None
