"""Thread block clusters, from TileLang's CUDA dialect."""

from __future__ import annotations

import math
from typing import Any

from tilemlir.language.buffers import Region, coordinates, region_of
from tilemlir.language.copies import move
from tilemlir.language.dtypes import index
from tilemlir.language.expressions import Apply, Expr, binary, expression, select
from tilemlir.language.loops import Kernel, current_launch, get_block_bindings, get_block_extents
from tilemlir.language.places import refusal
from tilemlir.language.polynomials import integer
from tilemlir.language.statements import ClusterBarrier, Move, recomputed, used_values
from tilemlir.language.tracing import in_block


def ClusterKernel(*blocks: Any, cluster_dims: Any, **options: Any) -> Kernel:
    """A `T.Kernel` whose neighbouring blocks form clusters, which can copy to each other's shared tiles."""
    return Kernel(*blocks, cluster_dims=cluster_dims, **options)


def get_cluster_dims() -> list[int]:
    """The blocks of a cluster along each of three dimensions."""
    return [*current_launch("T.get_cluster_dims").cluster_dims, 1, 1, 1][:3]


def get_cluster_size() -> int:
    """The number of blocks in a cluster."""
    return math.prod(get_cluster_dims())


def get_cluster_ids() -> list[Any]:
    """This cluster's index along each dimension of the grid."""
    return [block // size for block, size in zip(get_block_bindings(), get_cluster_dims(), strict=False)]


def get_cluster_id(dim: int = 0) -> Any:
    """This cluster's index along one dimension of the grid."""
    return [*get_cluster_ids(), 0, 0][dim]


def get_cluster_extents() -> list[Any]:
    """The number of clusters along each of three dimensions."""
    return [binary("ceildiv", *sizes) for sizes in zip([*get_block_extents(), 1, 1], get_cluster_dims(), strict=False)]


def get_cluster_extent(dim: int = 0) -> Any:
    """The number of clusters along one dimension of the grid."""
    return get_cluster_extents()[dim]


def block_rank_in_cluster() -> Expr:
    """This block's position in its cluster, from 0."""
    rank = Apply("cluster_rank", index, pinned=True)
    rank.low, rank.high = 0, get_cluster_size() - 1
    return rank


def cluster_sync() -> None:
    """Waits for every block of the cluster. After it, each sees what the others have copied to its tiles."""
    in_block("T.cluster_sync").add(ClusterBarrier())


def cluster_arrive() -> None:
    """The block both arrives and waits at the `T.cluster_wait` that follows."""
    in_block("T.cluster_arrive")


def copy_cluster(
    src: Any,
    dst: Any,
    *,
    dst_block: Any = None,
    cluster_mask: int | None = None,
    eviction_policy: Any = None,
    coalesced_width: Any = None,
    loop_layout: Any = None,
    annotations: Any = None,
) -> None:
    """Copies to the tile `dst` of the block `dst_block`, or gives the blocks in `cluster_mask` the first one's load."""
    body = in_block("T.copy_cluster").scope.body
    if dst_block is not None and cluster_mask is not None:
        raise refusal("T.copy_cluster takes dst_block or cluster_mask, not both")
    position = len(body)
    move(src if not cluster_mask else _multicast(region_of(src, "T.copy_cluster"), cluster_mask), dst, "T.copy_cluster")
    if dst_block is not None:
        if not isinstance(copy := next((node for node in body[position:] if not isinstance(node, Expr)), None), Move):
            raise refusal("with dst_block, T.copy_cluster takes two tiles, or slices of them of one fixed shape")
        copy.peer = integer(dst_block, "dst_block")


def _multicast(source: Region, mask: int) -> Region:
    """Each block makes the load itself, from where the first block of the mask would."""
    dims, rank = get_cluster_dims(), block_rank_in_cluster()
    if not isinstance(mask, int) or not 0 < mask < 1 << math.prod(dims) or source.buffer.is_tile:
        raise refusal(f"cluster_mask takes a load from a tensor, and a bit for each of {math.prod(dims)} blocks")
    first = (mask & -mask).bit_length() - 1
    steps = zip(get_block_bindings(), dims, coordinates(first, dims[::-1])[::-1], strict=False)
    known = {id(block): expression(block // size * size + step) for block, size, step in steps}

    def in_first(value: Expr) -> Expr | None:
        if value.op == "cluster_rank":
            return expression(first)
        if isinstance(value, Apply) or id(value) in known:
            return known.get(id(value))
        conditions = value.choice[:1] if value.choice else ()
        if any(id(part) in known or part.op == "cluster_rank" for part in used_values([value, *conditions]).values()):
            raise refusal("with cluster_mask, the source may depend on the block only through arithmetic and loads")
        return value

    takes_part = (mask >> rank) & 1
    starts = tuple(select(takes_part, recomputed(start, in_first), start) for start in source.starts)
    return Region(source.buffer, starts, source.extents)
