"""The passes for a launch that is scheduled by hand. They add nothing between its roles, and no wait for what it
starts with `nvgpu_ext.async`. Within a role, each other tile op is over before the next one needs it:

    tile.gemm %a, %b, %c                  tile.gemm %a, %b, %c; nvgpu_ext.commit_group; nvgpu_ext.wait_group
    tile.copy %c to %s               ->   tile.copy %c to %s
    tile.copy %s to %C[...] {async}       nvgpu_ext.proxy_fence; nvgpu_ext.barrier; tile.copy %s to %C[...] {async}
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects import cf, scf
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilemlir.analysis.accesses import accesses, memory_of
from tilemlir.analysis.copies import CopyAnalysis
from tilemlir.analysis.liveness import boxes_overlap, slice_box
from tilemlir.analysis.loops import Loop, body_of
from tilemlir.analysis.scalars import dependents, steering
from tilemlir.analysis.structure import blocks_of, engine_of
from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import CopyOp, GemmOp, LaunchOp, marks
from tilemlir.dialects.tile.host import IsRegularOp
from tilemlir.dialects.tile.traits import ops_of
from tilemlir.ir.builder import Builder
from tilemlir.lowering.cuda.passes.tensor_memory_by_hand import place_tensor_memory
from tilemlir.targets import find_target
from tilemlir.targets.description import Direct, Target
from tilemlir.targets.nvidia_layouts import WARPGROUP
from tilemlir.transforms.base import LaunchPass
from tilemlir.transforms.specialise import can_be_regular
from tilemlir.transforms.views import allocs


class PlaceAsync(LaunchPass):
    """Gives TMA and tcgen05 the work that a launch scheduled by hand waits for itself, and asserts what those need."""

    name = "tile-place-async"
    FAMILY = "cuda"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        if not launch.block_threads:
            return
        for alloc in allocs(launch):
            marks.EXPOSED.set(alloc, memory_of(alloc.result) != "fragment")
        place_tensor_memory(launch, target)
        for gemm in ops_of(launch, GemmOp) if "wgmma" not in target.engines else ():
            if nv.ASYNC.is_on(gemm) and not engine_of(gemm):
                raise CompileError(f"{target.name} has no wgmma; use T.gemm, which needs no wait", gemm)
        copies = [op for op in ops_of(launch, CopyOp) if nv.ASYNC.is_on(op)]
        for array, copy in {op.memref: op for op in reversed(copies)}.items():
            _assert_regular(array, copy, launch, target.copy_alignment)
        analysis = CopyAnalysis(launch)
        plain = {access.root for access in accesses(launch) if access.op not in copies}
        for copy in copies:
            engine, sides = "tma_load" if copy.is_load else "tma_store", (memory_of(copy.source), memory_of(copy.dest))
            routes = find_target(target.name).routes.get(sides, ())
            route = next((each for each in routes if isinstance(each, Direct) and each.engine == engine), None)
            # Its thread has every scalar. Slices are checked once the tile has a layout.
            is_exclusive = copy.memref not in plain & analysis.written
            facts = replace(analysis.facts(copy), replayable=True, slice_rows=0, exclusive=is_exclusive)
            if objection := route.rule(facts) if route else "its tile is not shared":
                raise CompileError(f"TMA cannot do this copy, since {objection}; use T.copy", copy)
            marks.ENGINE.set(copy, engine)


def _assert_regular(array: SSAValue | None, copy: CopyOp, launch: LaunchOp, alignment: int) -> None:
    if not isinstance(array, BlockArgument):
        raise CompileError("TMA copies between an argument and a shared tile; use T.copy", copy)
    rule = (
        f"TMA needs {name_of(array)} not to be empty, and its rows to start and end on multiples of {alignment} bytes"
    )
    if not can_be_regular(array, alignment):
        raise CompileError(f"{rule}; use T.copy", copy)
    b = Builder.before(launch)
    b.origin = copy
    b.add(cf.AssertOp(b.result(IsRegularOp(array, result=i1, alignment=alignment)), rule))
    marks.ALIGNED.set(launch, sorted({*marks.ALIGNED.of(launch), array.index}))


class SyncRoles(LaunchPass):
    """Orders the tile ops within each role of a launch that is scheduled by hand."""

    name = "tile-sync-roles"
    FAMILY = "cuda"
    AFTER = "tile-plan-memory"
    CLEANS = False

    def run(self, launch: LaunchOp, target: Target) -> None:
        roles = ops_of(launch, nv.InRoleOp)
        taken = {op.id for op in ops_of(launch, nv.NamedBarrierOp)}
        free = [number for number in range(1, 16) if number not in taken]
        if len(free) < len(roles):
            raise CompileError(
                f"each of the {len(roles)} roles needs a barrier, but {len(free)} of 16 are left", launch
            )
        varying = dependents((op.result for op in ops_of(launch, nv.ThreadIdOp)), launch) if roles else set()
        for role, number in zip(roles, free, strict=False):
            for op in list(role.branch.walk()):
                _finish(op, role, marks.RESTRAINT.of(launch))
            _Order(role, number, varying, target).through(role.branch.true_region.block, _Open())


def _finish(op: Operation, role: nv.InRoleOp, restraint: int) -> None:
    """Waits for a tile op that the compiler has made asynchronous."""
    engine = engine_of(op)
    if engine == "wgmma" and role.first % WARPGROUP:
        raise CompileError(f"a role with a gemm starts on a multiple of {WARPGROUP} threads, not at {role.first}", op)
    if nv.ASYNC.is_on(op):
        if isinstance(op, GemmOp) and engine not in ("wgmma", "tcgen05") and restraint < marks.NO_ASYNC_GEMM:
            shape = "x".join(map(str, op.mnk))
            raise CompileError(f"wgmma cannot do this gemm of {shape} with {role.threads} threads; use T.gemm", op)
        return
    after = Builder.after(op)
    if engine in nv.QUEUES:
        after.add(nv.CommitGroupOp(queue=engine))
        after.add(nv.WaitGroupOp(queue=engine, pending=0))
    if isinstance(op, CopyOp) and op.is_load and memory_of(op.dest) == "shared":
        after.add(nv.ProxyFenceOp())  # its author cannot know that it is not TMA


class _Touch(NamedTuple):
    root: SSAValue
    box: tuple[range, ...] | None
    writes: bool

    def clashes(self, other: _Touch) -> bool:
        overlaps = self.root is other.root and not (self.box and other.box and not boxes_overlap(self.box, other.box))
        return overlaps and (self.writes or other.writes)


def _touches(op: Operation) -> frozenset[_Touch]:
    used = (each for each in accesses(op) if memory_of(each.view) != "fragment")
    return frozenset(_Touch(each.root, slice_box(each.view), each.writes) for each in used)


class _Open(NamedTuple):
    """The accesses that no barrier has followed yet, and the ordinary ones to shared tiles that no fence has."""

    unseen: frozenset[_Touch] = frozenset()
    unfenced: frozenset[_Touch] = frozenset()

    def joined(self, other: _Open) -> _Open:
        return _Open(self.unseen | other.unseen, self.unfenced | other.unfenced)

    def fenced(self) -> _Open:
        """Another thread can count on this one's fence only after a barrier."""
        return _Open(self.unseen | self.unfenced)


class _Order:
    """Follows a role's program, and puts a fence or a barrier right before each statement that needs one."""

    def __init__(self, role: nv.InRoleOp, barrier: int, varying: set[SSAValue], target: Target) -> None:
        self._threads, self._barrier, self._varying, self._target = role.threads, barrier, varying, target
        self._started: dict[str, frozenset[_Touch]] = dict.fromkeys(nv.QUEUES, frozenset())
        """What each queue may be using until the kernel's own wait. Each thread learns of the end for itself."""
        for op in role.branch.walk():
            if nv.ASYNC.is_on(op) and engine_of(op) in nv.QUEUES:
                self._started[engine_of(op)] |= _touches(op)

    def through(self, block: Block, state: _Open) -> _Open:
        for op in list(block.ops):
            if isinstance(op, nv.NamedBarrierOp) and op.threads >= self._threads:
                state = _Open(unfenced=state.unfenced)
            elif isinstance(op, nv.ProxyFenceOp):
                state = state.fenced()
            elif not isinstance(op, Loop | scf.IfOp) or not self._varying.isdisjoint(steering(op)):
                state = self._step(op, state)
            elif isinstance(op, Loop):
                while (more := state.joined(self.through(body_of(op), state))) != state:
                    state = more
            else:
                arms = [self.through(arm, state) for arm in blocks_of(op)]
                state = arms[0].joined(arms[1] if len(arms) > 1 else state)
        return state

    def _step(self, op: Operation, state: _Open) -> _Open:
        """`op` is a statement, or a branch or a loop that only some of the role's threads take."""
        own, b = _touches(op), Builder.before(op)
        parts = [inner for inner in op.walk() if engine_of(inner)]
        by_proxy = [inner for inner in parts if self._target.engines[engine_of(inner)].async_proxy]
        if by_proxy and any(old.writes or any(map(old.clashes, own)) for old in state.unfenced):
            b.add(nv.ProxyFenceOp())
            state = state.fenced()
        if any(old.clashes(new) for old in state.unseen for new in own):
            b.add(nv.NamedBarrierOp(id=self._barrier, threads=self._threads))
            state = _Open(unfenced=state.unfenced)
        over = [_touches(inner) for inner in parts if not (inner in by_proxy and nv.ASYNC.is_on(inner))]
        over += [self._started[wait.queue] for wait in ops_of(op, nv.WaitGroupOp)]
        plain = (touch for inner in parts if inner not in by_proxy for touch in _touches(inner))
        shared = frozenset(touch for touch in plain if memory_of(touch.root) == "shared")
        return state.joined(_Open(frozenset().union(*over), shared))
