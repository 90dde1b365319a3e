"""The inline PTX by which the blocks of a cluster reach each other."""

from __future__ import annotations

from tilemlir.lowering.cuda.emit.helpers import asm_helper

_PLACE = '"r"(tl::address(barrier)), "r"(rank)'


def _arrive(name: str, order: str) -> str:
    return asm_helper(
        f"{name}(uint64_t* barrier, int32_t rank)",
        "{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;\n"
        f" mbarrier.arrive{order}.shared::cluster.b64 _, [theirs]; }}",
        inputs=_PLACE,
    )


CLUSTER_HELPERS = {
    "cluster_rank": "TL_DEVICE int32_t cluster_rank() {\n  int32_t rank;\n"
    '  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));\n  return rank;\n}',
    "cluster_sync": asm_helper(
        "cluster_sync()",
        "fence.mbarrier_init.release.cluster;\n barrier.cluster.arrive.relaxed;\n barrier.cluster.wait;",
    ),
    "peer": "TL_DEVICE uint8_t* peer(uint8_t* tile, int32_t rank) {\n  uint8_t* theirs;\n"
    '  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(tile), "r"(rank));\n  return theirs;\n}',
    "peer_arrive": _arrive("peer_arrive", ""),
    "peer_publish": _arrive("peer_publish", ".release.cluster"),
    "peer_wait": asm_helper(
        "peer_wait(uint64_t* barrier, int32_t parity)",
        "{ .reg .pred done;\n RETRY: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
        " @!done bra RETRY; }",
        inputs='"r"(tl::address(barrier)), "r"(parity)',
    ),
    "peer_commit": asm_helper(
        "peer_commit(uint64_t* barrier, int32_t rank)",
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;",
        inputs='"r"(tl::address(barrier)), "h"(uint16_t(1 << rank))',
    ),
}
