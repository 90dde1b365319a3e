"""What TileLang has and the tile language has not, each with the way to say it here."""

from __future__ import annotations

import re
from typing import NoReturn

from tilemlir.language.habits import UnknownName, advice_for
from tilemlir.language.places import here

_ADVICE = {
    r"thread_binding|launch_thread|env_thread": "use 'with T.Kernel(..., threads=n)' and T.get_thread_binding",
    r"tvm_warp_.*": "use T.shfl_sync and T.warp_reduce_sum, or T.reduce_sum on a tile",
    r".*cluster_barrier": "call T.cluster_sync() between a copy to another block and its use",
    r"sync_?.*|.*barrier.*|.*fence.*|wait_.*|.*_(wait|arrive|commit).*|(set|wait)_.*flag|.*_sync": (
        "remove it and the compiler places the waits, or use T.alloc_barrier, T.barrier_arrive and T.barrier_wait"
    ),
    r"ws_op|WS\w+|annotate_ws_.*|Cube|Vector|MixedKernel|Stage|Task|PerCoreTask": (
        "write one sequence of operations in a loop over T.Pipelined, or on NVIDIA give warps their roles with T.ws"
    ),
    r"(tma|async)_.*|ptx_cp_async.*|create_tma_descriptor": ("use T.copy, which the compiler waits for, or T.tma_copy"),
    r"tcgen05_(gemm_blockscaled|cp_.*|sf_.*)": "use T.gemm_blockscaled, with the scales in shared memory",
    r"wgmma_.*|tcgen05_.*|ptx_.*|mma_.*": "use T.gemm, which the compiler waits for, T.wgmma_gemm or T.tcgen05_gemm",
    r"gemm_sp": "expand the operands in a loop over T.Parallel, then use T.gemm",
    r"atomic_.*": "the atomics are add, max, min, and, or, xor, exchange, load and store",
    r"match_buffer": "declare the argument as a T.Tensor, or as a T.ptr for T.make_tensor",
    r"call_.*|CUDASourceCodeKernel|simd|vmi": "use T's maths, or on NVIDIA T.import_source and T.call_extern",
    r"\w*TileScheduler|clc_.*": "use T.Persistent or T.PersistentTileScheduler, or launch a block for each tile",
    r"Ramp|Shuffle": "index with a slice such as A[i : i + 4], or make a vector such as T.float32x2(a, b)",
    r"let|LetStmt|s?block": "write the statements themselves, and name a value with Python's =",
    r"__fns": "clear the lowest bits with mask & (mask - 1), then use T.__ffs",
    r"alloc_buffer|allocate": "use T.alloc_shared, T.alloc_fragment or T.alloc_global",
    r"float[46]_.*|float8_.*|\w+\d+x\d+": "keep such elements packed in T.uint8, and unpack them with shifts",
}


def look_up(name: str, known: list[str]) -> NoReturn:
    import difflib

    advice = next((text for pattern, text in _ADVICE.items() if re.fullmatch(pattern, name)), None)
    if advice is not None:
        raise UnknownName(f"T.{name} is not supported: {advice}", here())
    if advice := advice_for(name):
        raise UnknownName(f"there is no T.{name}: {advice}", here())
    similar = difflib.get_close_matches(name, known, 1, cutoff=0.7)
    raise UnknownName(f"there is no T.{name}" + (f"; did you mean T.{similar[0]}?" if similar else ""), here())
