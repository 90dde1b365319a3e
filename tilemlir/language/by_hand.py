"""Kernels that are scheduled by hand: warp roles, mbarriers, and copies and gemms that the kernel itself waits for."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.language.conditionals import If, Then
from tilemlir.language.copies import copy
from tilemlir.language.dtypes import int32
from tilemlir.language.expressions import Constant, Expr, convert, plain
from tilemlir.language.gemms import GemmWarpPolicy, gemm
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import integer
from tilemlir.language.statements import Gemm, Mbarriers, Transfer, record_effect
from tilemlir.language.threads import get_warp_group_idx
from tilemlir.language.tracing import Trace, check_alive, in_block
from tilemlir.targets.nvidia_layouts import WARPGROUP

_MOST_MBARRIERS = 128


def _by_hand(what: str) -> Trace:
    trace = in_block(what)
    trace.scope.launch.is_by_hand = True
    return trace


def _number(value: Any, what: str, legal: range) -> int:
    if not isinstance(known := plain(value) if isinstance(value, Expr) else value, int) or known not in legal:
        steps = f" in steps of {legal.step}" if legal.step > 1 else ""
        raise refusal(f"{what} is a number from {legal[0]} to {legal[-1]}{steps}, known when compiling, not {value!r}")
    return known


@contextmanager
def ws(*groups: Any) -> Iterator[None]:
    """`with T.ws(0, 1):` is run by those warpgroups alone, of 128 threads each."""
    threads = math.prod(_by_hand("T.ws").scope.launch.thread_shape)
    if not groups:
        raise refusal("T.ws takes the number of at least one warpgroup")
    legal = range(-(-threads // WARPGROUP))
    numbers = [_number(group, f"with {threads} threads, a warpgroup of T.ws", legal) for group in groups]
    with If(reduce(operator.or_, (get_warp_group_idx() == number for number in numbers))), Then():
        yield


class Mbarrier(NamedTuple):
    array: MbarrierArray
    slot: Expr


class MbarrierArray:
    """What `T.alloc_barrier` gives. Without an index it means its first mbarrier."""

    def __init__(self, count: int, trace: Trace) -> None:
        self.count, self.scope = count, trace.scope
        self.name: str | None = None

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Mbarrier]:
        return (self[at] for at in range(self.count))

    def __getitem__(self, at: Any) -> Mbarrier:
        slot = integer(at, "the index of an mbarrier")
        if isinstance(slot, Constant):
            _number(slot, f"an index of {self.name or 'these mbarriers'}", range(self.count))
        return Mbarrier(self, convert(slot, int32))


def _mbarrier(given: Any, what: str) -> Mbarrier:
    found = given[0] if isinstance(given, MbarrierArray) else given
    if not isinstance(found, Mbarrier):
        raise refusal(f"{what} takes an mbarrier from T.alloc_barrier, not {type(given).__name__}")
    check_alive(found.array)
    return found


def alloc_barrier(arrive_count: Any) -> MbarrierArray:
    """One mbarrier, or one for each count in a list. A phase ends once that many threads have arrived."""
    trace = in_block("T.alloc_barrier")
    if trace.scope.construct != "T.Kernel":
        raise refusal("mbarriers are set up once, so T.alloc_barrier belongs outside every loop, branch and role")
    counts = arrive_count if isinstance(arrive_count, list | tuple) else [arrive_count]
    made = MbarrierArray(_number(len(counts), "the length of 'arrive_count'", range(1, _MOST_MBARRIERS + 1)), trace)
    trace.add(Mbarriers(made, tuple(_number(count, "'arrive_count'", range(1, 2**20)) for count in counts)))
    return made


def mbarrier_wait_parity(mbarrier: Any, parity: Any) -> None:
    """Waits until the phase with this parity is over. On a fresh mbarrier, a wait for parity 1 passes at once."""
    _by_hand("a wait for an mbarrier")
    bit = convert(integer(parity, "a parity") & 1, int32)
    record_effect(nv.MbarrierWaitOp, [*_mbarrier(mbarrier, "a wait"), bit])


def mbarrier_arrive(mbarrier: Any, cta_id: Any = None) -> None:
    """Each thread that reaches it arrives once."""
    _by_hand("an arrival at an mbarrier")
    if cta_id is not None:
        raise refusal("an arrival at another block's mbarrier is not supported: use T.copy_cluster and T.cluster_sync")
    record_effect(nv.MbarrierArriveOp, _mbarrier(mbarrier, "an arrival"))


def _only_statement(trace: Trace, start: int) -> Any:
    made = [node for node in trace.scope.body[start:] if not isinstance(node, Expr)]
    return made[0] if len(made) == 1 else None


def tma_copy(src: Any, dst: Any, *, barrier: Any = None, eviction_policy: Any = None, **options: Any) -> None:
    """The first thread that reaches it starts the copy.

    A load announces its bytes at `barrier`, and does not arrive there. A store is a group for `T.tma_store_wait`.
    """
    trace = _by_hand("T.tma_copy")
    if given := [name for name, value in options.items() if value is not None and name != "annotations"]:
        raise refusal(f"T.tma_copy does not take '{given[0]}'; one thread starts the copy, for its own block")
    start = len(trace.scope.body)
    copy(src, dst, eviction_policy=eviction_policy)
    if not isinstance(made := _only_statement(trace, start), Transfer) or made.view.tile.space != "shared":
        raise refusal("T.tma_copy moves a window of a tensor to or from a shared tile; for anything else use T.copy")
    made.is_async = True
    if made.loads:
        record_effect(nv.LandsOnOp, _mbarrier(barrier, "the 'barrier' of a T.tma_copy that loads"))
    else:
        record_effect(nv.CommitGroupOp, [], queue="tma_store")


def tma_store_wait(count: Any = 0, read: bool = True) -> None:
    """Waits until all but `count` of this thread's stores have read their tiles, or without `read` have landed."""
    _by_hand("T.tma_store_wait")
    pending = _number(count, "the count of T.tma_store_wait", range(64))
    record_effect(nv.WaitGroupOp, [], queue="tma_store", pending=pending, landed=not read)


def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    annotations: Any = None,
) -> None:
    """Starts a `T.gemm` as one group for `T.wait_wgmma`."""
    if _start_gemm("T.wgmma_gemm", A, B, C, transpose_A, transpose_B, policy, clear_accum) == "tmem":
        raise refusal("T.wgmma_gemm sums in a fragment; for tensor memory use T.tcgen05_gemm")
    record_effect(nv.CommitGroupOp, [], queue="wgmma")


def _start_gemm(what: str, *arguments: Any) -> str:
    """Returns the memory in which it sums."""
    trace = _by_hand(what)
    start = len(trace.scope.body)
    gemm(*arguments)
    if not isinstance(made := _only_statement(trace, start), Gemm):
        raise refusal(f"{what} takes tiles or plain slices of them, with operands of one type; or use T.gemm")
    made.is_async = True
    return str(made.c.tile.space)


def tcgen05_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    mbar: Any = None,
    use_2cta: bool = False,
    annotations: Any = None,
) -> None:
    """The first thread that reaches it starts a `T.gemm` into tensor memory, whose end arrives at `mbar`."""
    _refuse_pairs(use_2cta)
    if _start_gemm("T.tcgen05_gemm", A, B, C, transpose_A, transpose_B, policy, clear_accum) != "tmem":
        raise refusal("T.tcgen05_gemm sums in a tile from T.alloc_tmem; for a fragment use T.gemm")
    if mbar is not None:
        tcgen05_mma_arrive(mbar)


def tcgen05_mma_arrive(mbar: Any, arrive_2cta: bool = False) -> None:
    """The first thread that reaches it arrives once, when the gemms that it has started are over."""
    _by_hand("T.tcgen05_mma_arrive")
    _refuse_pairs(arrive_2cta)
    record_effect(nv.TmemCommitOp, _mbarrier(mbar, "the arrival of a tcgen05 gemm"))


def _refuse_pairs(is_asked: bool) -> None:
    if is_asked:
        raise refusal(
            "two blocks cannot share a gemm that is scheduled by hand; use T.gemm, and the compiler pairs them"
        )


def wait_wgmma(id: Any) -> None:
    """Waits until all but the last `id` gemms of this warpgroup are over."""
    _by_hand("T.wait_wgmma")
    record_effect(nv.WaitGroupOp, [], queue="wgmma", pending=_number(id, "the count of T.wait_wgmma", range(64)))


def fence_proxy_async() -> None:
    """Orders this thread's accesses to shared tiles before those of TMA and wgmma."""
    _by_hand("T.fence_proxy_async")
    record_effect(nv.ProxyFenceOp, [])


def set_max_nreg(reg_count: Any, is_inc: Any) -> None:
    """A warpgroup claims registers, or gives some up, until each of its threads has `reg_count`."""
    _by_hand("T.set_max_nreg")
    count = _number(reg_count, "a count of registers", range(24, 257, 8))
    record_effect(nv.SetMaxRegistersOp, [], count=count, direction="inc" if is_inc else "dec")


def inc_max_nreg(reg_count: Any) -> None:
    """A warpgroup claims registers, until each of its threads has that many."""
    set_max_nreg(reg_count, True)


def dec_max_nreg(reg_count: Any) -> None:
    """A warpgroup gives up registers, until each of its threads has that many."""
    set_max_nreg(reg_count, False)
