"""What a function must be for the compiler or the interpreter to take it.

The op verifiers hold at every stage of compilation. These rules hold for the input only.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile.clusters import ClusterBarrierOp
from tilemlir.dialects.tile.compute import GemmOp
from tilemlir.dialects.tile.decisions import DECISIONS
from tilemlir.dialects.tile.elements import SCALAR_TYPES
from tilemlir.dialects.tile.memory import AllocOp, CopyOp, SliceOp, root_tile
from tilemlir.dialects.tile.operands import check_memref, shape_of
from tilemlir.dialects.tile.regions import LaunchOp
from tilemlir.dialects.tile.scalars import MathOp
from tilemlir.dialects.tile.traits import (
    STAGES_HINT,
    InLanguage,
    TileAccess,
    constant_int,
    enclosing_construct,
    enclosing_ops,
    is_arithmetic,
)

_LOOPS = ("scf.for", "scf.while")
_OTHER_OPS = (*_LOOPS, "scf.if", "scf.condition", "scf.yield", "memref.dim", "cf.assert", "func.return", "gpu.yield")
_BY_HAND = frozenset(
    f"nvgpu_ext.{name}"
    for name in (
        "in_role", "thread_id", "mbarriers", "mbarrier_init", "mbarrier_arrive", "mbarrier_wait", "lands_on",
        "commit_group", "wait_group", "barrier", "sync_warp", "proxy_fence", "set_max_registers", "tmem_commit",
    )
)  # fmt: skip


def check_module(module: ModuleOp) -> None:
    """Raises a `CompileError` unless a verified `module` holds only functions of the tile language."""
    for op in module.ops:
        if not isinstance(op, FuncOp):
            raise CompileError(f"a program holds only func.func at its top level, not {op.name}", op)
        check_language(op)
    for op in module.body.walk():
        if mark := next((name for name in op.attributes if name in DECISIONS), None):
            raise CompileError(f"only the compiler may set '{mark}'", op, [f"the hint on a loop is '{STAGES_HINT}'"])
        if op.name.startswith("tile.") and not op.has_trait(InLanguage):
            raise CompileError(f"only the compiler may write {op.name}", op)
        if isinstance(op, AllocOp) and op.result.type.scope == "workspace":
            raise CompileError("only the compiler may put a tile in the workspace", op)
        if isinstance(op, AllocOp) and op.result.type.scope == "bt":
            raise CompileError("only the compiler may put a tile in the bias table", op)


def check_language(function: FuncOp) -> None:
    """Raises a `CompileError` unless a verified `function` is written in the tile language."""
    name = f"@{function.sym_name.data}"
    if len(function.body.blocks) != 1:
        raise CompileError(f"{name} must have a body of one block; branch with scf.if and scf.for", function)
    if function.function_type.outputs.data:
        raise CompileError(f"{name} cannot return values; write them to a memref argument", function)
    for argument in function.body.block.args:
        if not isinstance(argument.type, MemRefType):
            _check_scalar(argument, function, "an argument is a memref or a scalar")
            continue
        try:
            check_memref(argument)
        except VerifyException as error:
            raise CompileError(str(error), function) from None
    for op in function.body.walk():
        _check_op(op)
    _check_reads_follow_writes(function)


def _check_scalar(value: SSAValue, op: Operation, rule: str) -> None:
    if value.type not in SCALAR_TYPES:
        types = ", ".join(map(str, SCALAR_TYPES))
        raise CompileError(f"{rule}, but {name_of(value)} is {value.type}", op, [f"the scalar types are {types}"])


def _is_by_hand(op: Operation) -> bool:
    return any(isinstance(launch, LaunchOp) and launch.block_threads for launch in enclosing_ops(op))


def schedules_by_hand(op: Operation) -> bool:
    """Whether it is one of the instructions with which a launch is scheduled by hand."""
    return op.name in _BY_HAND and _is_by_hand(op)


def _check_op(op: Operation) -> None:
    if schedules_by_hand(op):
        return
    if isinstance(op, ClusterBarrierOp) and op.tiles:
        raise CompileError("only the compiler may give tile.cluster_barrier operands", op)
    if isinstance(op, CopyOp) and op.peer is not None:
        _check_peer(op)
    if op.name.startswith("tile.") and not isinstance(op, MathOp):
        return
    if not is_arithmetic(op) and op.name not in _OTHER_OPS:
        name = op.attributes.get("op_name__", op.name)
        note = "it has the tile, arith and math dialects, scf.for, scf.while, scf.if, memref.dim and cf.assert"
        raise CompileError(f"{name} is not part of the tile language", op, [note])
    if op.name == "memref.dim":
        rank, dimension = len(shape_of(op.operands[0])), constant_int(op.operands[1])
        if dimension is None or not 0 <= dimension < rank:
            found = "not a constant" if dimension is None else dimension
            raise CompileError(f"memref.dim needs a constant dimension below the rank, {rank}, but it is {found}", op)
        return
    if op.name == "cf.assert" and enclosing_construct(op) != "func.func":
        raise CompileError("cf.assert is checked at launch, so it must be outside tile.launch", op)
    for value in (*op.operands, *op.results):
        _check_scalar(value, op, f"{op.name} works on scalars")


def _check_peer(copy: CopyOp) -> None:
    launch = next(op for op in enclosing_ops(copy) if isinstance(op, LaunchOp))
    blocks, rank = math.prod(launch.cluster_shape), constant_int(copy.offsets[0])
    if rank is not None and not 0 <= rank < blocks:
        raise CompileError(f"this launch's 'cluster_dims' give ranks from 0 to {blocks - 1}, not {rank}", copy)
    assert copy.peer_view is not None
    tile = root_tile(copy.peer_view)
    if isinstance(tile.owner, AllocOp) and tile.owner.parent_op() is not launch:
        rule = "other blocks reach it, so it must be allocated outside every loop and branch of the launch"
        raise CompileError(f"{name_of(tile)} may not exist in the other block; {rule}", copy)


def _check_reads_follow_writes(function: FuncOp) -> None:
    """Refuses a read of a tile that no op can have written yet."""
    position = {op: number for number, op in enumerate(function.walk())}
    for alloc in (op for op in position if isinstance(op, AllocOp)):
        users = sorted(set(_users(alloc.result)), key=position.__getitem__)
        if any(isinstance(op, CopyOp) and op.peer_view and root_tile(op.peer_view) is alloc.result for op in users):
            continue  # another block may be further on in the text
        if alloc.result.type.scope != "fragment" and _is_by_hand(alloc):
            continue  # and so may another role
        writers = [op for op in users if not isinstance(op, TileAccess) or alloc.result in map(root_tile, op.writes)]
        for reader in users:
            if writers and position[writers[0]] < position[reader]:
                break
            if not _surely_reads(reader, alloc.result):
                continue
            repeats = [op for op in enclosing_ops(reader) if op.name in _LOOPS and not op.is_ancestor(alloc)]
            if not any(loop.is_ancestor(writer) for loop in repeats for writer in writers):
                name = name_of(alloc.result)
                note = (f"{name} is allocated here, with undefined contents", alloc)
                raise CompileError(f"{reader.name} reads {name} before anything has written it", reader, [note])


def _users(tile: SSAValue) -> Iterator[Operation]:
    views = [tile]
    while views:
        for use in views.pop().uses:
            if isinstance(use.operation, SliceOp):
                views.append(use.operation.result)
            else:
                yield use.operation


def _surely_reads(op: Operation, tile: SSAValue) -> bool:
    if isinstance(op, GemmOp) and op.clear is not None and constant_int(op.clear) is None:
        return tile in (root_tile(op.a), root_tile(op.b))
    return isinstance(op, TileAccess) and tile in map(root_tile, op.reads)
