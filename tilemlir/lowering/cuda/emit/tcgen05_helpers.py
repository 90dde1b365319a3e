"""The inline PTX that only sm_100a has: tensor memory, and the gemms that write it."""

from __future__ import annotations

import textwrap

from tilemlir.lowering.cuda.emit.helpers import asm_helper, box_corner, register_list, with_policy, word_operands

_KINDS = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "i8", "e4m3": "f8f6f4", "e5m2": "f8f6f4"}
_FORMATS = {"f16": 0, "bf16": 1, "tf32": 2, "s8": 1, "e4m3": 0, "e5m2": 1, "e2m1": 1}


def for_group(name: str, group: int) -> str:
    """The name of a helper for `cta_group::1` or `cta_group::2`."""
    return name if group == 1 else f"{name}_2cta"


def mma_helper(a: str, b: str, m: int, n: int, a_mn_major: bool, b_mn_major: bool, group: int) -> tuple[str, str]:
    """The name and the text of the helper for one form of tcgen05.mma."""
    m *= group
    name = f"tcgen05_m{m}n{n}_{a if a == b else f'{a}_{b}'}_{'m' if a_mn_major else 'k'}{'n' if b_mn_major else 'k'}"
    form = (
        f"{2 if a == 's8' else 1} << 4 | {_FORMATS[a]} << 7 | {_FORMATS[b]} << 10 | "
        f"{int(a_mn_major)} << 15 | {int(b_mn_major)} << 16 | {n} / 8 << 17 | {m} / 16 << 24"
    )
    return name, "// The fields: the types of C, A and B; whether A and B are MN-major; N; M.\n" + asm_helper(
        f"{name}(uint32_t c, int64_t a, int64_t b, bool accumulate)",
        f"{{ .reg .pred p; setp.ne.b32 p, %4, 0;\n"
        f" tcgen05.mma.cta_group::{group}.kind::{_KINDS[a]} [%0], %1, %2, %3, p; }}",
        inputs=f'"r"(c), "l"(a), "l"(b),\n                "r"({form}),\n                "r"(int32_t(accumulate))',
    )


def scaled_mma_helper(a: str, b: str, scale: str, n: int, target: str) -> tuple[str, str]:
    """The same with block scales. `scale` is empty for e8m0."""
    # CUDA 12.8 has only the first spelling, and only sm_100a takes that.
    of_16 = "scale_vec::4X" if target == "sm_100a" else "block16"
    kind = f"mxf4nvf4.block_scale.{of_16}" if scale else "mxf4.block_scale" if a == "e2m1" else "mxf8f6f4.block_scale"
    name = f"tcgen05_m128n{n}_{a if a == b else f'{a}_{b}'}_by_{scale or 'e8m0'}"
    form = (
        f"first << 4 | {_FORMATS[a]} << 7 | {_FORMATS[b]} << 10 | {n} / 8 << 17 | {int(not scale)} << 23 | "
        "128 / 16 << 24 | first << 29"
    )
    return name, "// The fields: B's first scale; the types of A and B; N; the scales' type; M; A's first scale.\n" + (
        asm_helper(
            f"{name}(uint32_t c, int64_t a, int64_t b, bool accumulate,\n"
            "    uint32_t a_scales, uint32_t b_scales, uint32_t first)",
            "{ .reg .pred p; setp.ne.b32 p, %4, 0;\n"
            f" tcgen05.mma.cta_group::1.kind::{kind} [%0], %1, %2, %3, [%5], [%6], p; }}",
            inputs=f'"r"(c), "l"(a), "l"(b),\n                "r"({form}),\n'
            '                "r"(int32_t(accumulate)), "r"(a_scales), "r"(b_scales)',
        )
    )


def _load(atoms: int) -> str:
    registers = "\n ".join(textwrap.wrap(f"{register_list(4 * atoms)}, [%{4 * atoms}];", 96))
    return asm_helper(
        f"tmem_load_x{atoms}(uint32_t* w, uint32_t at)",
        f"tcgen05.ld.sync.aligned.16x256b.x{atoms}.b32\n {registers}",
        "\n                ".join(textwrap.wrap(word_operands("=r", "w", 4 * atoms), 96)),
        '"r"(at)',
    )


def _of_group(group: int) -> dict[str, str]:
    allocate, free, commit = (for_group(name, group) for name in ("tmem_allocate", "tmem_free", "tcgen05_commit"))
    synced = f"cta_group::{group}.sync.aligned"
    return {
        allocate: "// Writes the address of the first column to `cell`.\n"
        + asm_helper(
            f"{allocate}(uint64_t* cell, uint32_t columns)",
            f"tcgen05.alloc.{synced}.shared::cta.b32 [%0], %1;\n tcgen05.relinquish_alloc_permit.{synced};",
            inputs='"r"(tl::address(cell)), "r"(columns)',
        ),
        free: asm_helper(
            f"{free}(uint32_t first, uint32_t columns)",
            f"tcgen05.dealloc.{synced}.b32 %0, %1;",
            inputs='"r"(first), "r"(columns)',
        ),
        commit: "// Arrives once this thread's earlier gemms have finished.\n"
        + asm_helper(
            f"{commit}(uint64_t* barrier)",
            f"tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster.b64 [%0];",
            inputs='"r"(tl::address(barrier))',
        ),
    }


def _load_for_leader(rank: int) -> dict[str, str]:
    parameters, coordinates = box_corner(rank)
    return with_policy(
        f"tma_load_2cta_{rank}d",
        f"const tl::TensorMap& map, void* tile, uint64_t* barrier, {parameters}",
        "{ .reg .b32 leaders; mapa.shared::cluster.u32 leaders, %2, 0;\n"
        f" cp.async.bulk.tensor.{rank}d.cta_group::2.shared::cluster.global.mbarrier::complete_tx::bytesCACHE\n"
        f" [%1], [%0, {register_list(rank, 3)}], [leaders]POLICY; }}",
        "",
        f'"l"(&map), "r"(tl::address(tile)), "r"(tl::address(barrier)), {coordinates}',
    )


TCGEN05_HELPERS = {
    **{name: text for rank in range(1, 6) for name, text in _load_for_leader(rank).items()},
    **{f"tmem_load_x{atoms}": _load(atoms) for atoms in (1, 2, 4, 8)},
    **{
        f"tmem_fence_{side}": asm_helper(f"tmem_fence_{side}()", f"tcgen05.fence::{side}_thread_sync;")
        for side in ("before", "after")
    },
    "tmem_load_wait": asm_helper("tmem_load_wait()", "tcgen05.wait::ld.sync.aligned;"),
    "tmem_copy_scales": asm_helper(
        "tmem_copy_scales(uint32_t to, int64_t from)",
        "tcgen05.cp.cta_group::1.32x128b.warpx4 [%0], %1;",
        inputs='"r"(to), "l"(from)',
    ),
    **_of_group(1),
    **_of_group(2),
    "tcgen05_commit_both": asm_helper(
        "tcgen05_commit_both(uint64_t* barrier)",
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;",
        inputs='"r"(tl::address(barrier)), "h"(uint16_t(0b11))',
    ),
}
