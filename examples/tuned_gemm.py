"""One GEMM for any shape. `autotune` picks its tiles, and whether the blocks of a cluster split K between them.

    python examples/tuned_gemm.py 512 512 16384

It needs only the shapes. With a GPU and PyTorch it times each choice, and otherwise it goes by the estimate.
"""

import sys
from itertools import product

import tilemlir
import tilemlir.language as T

TILES = ((128, 256), (128, 128), (64, 128), (64, 64))
MOST_SPLIT_BLOCKS = 320  # about two for each SM: splitting pays only where some would be idle


def choices(A, B, C):
    (m, n), k = C.shape, A.shape[1]
    return [
        {"rows": rows, "columns": columns, "splits": splits}
        for (rows, columns), splits in product(TILES, (1, 2, 4))
        if splits == 1 or (-(-m // rows) * -(-n // columns) * splits <= MOST_SPLIT_BLOCKS and k >= 512 * splits)
    ]


@tilemlir.jit
def gemm(A, B, C, rows: int = 128, columns: int = 128, splits: int = 1):
    M, N, K = T.dynamic("M, N, K")
    A: T.Tensor((M, K), T.float16)
    B: T.Tensor((K, N), T.float16)
    C: T.Tensor((M, N), T.float16)
    share = rows // splits
    grid = splits, T.ceildiv(N, columns), T.ceildiv(M, rows)
    with T.Kernel(*grid[splits == 1 :], cluster_dims=splits if splits > 1 else None) as blocks:
        split, bn, bm = (0, *blocks)[-3:]
        a = T.alloc_shared((rows, 64), T.float16)
        b = T.alloc_shared((64, columns), T.float16)
        acc = T.alloc_fragment((rows, columns), T.float32)
        T.clear(acc)
        for step in T.Pipelined(T.ceildiv(K, 64 * splits)):
            k = (step * splits + split) * 64
            T.copy(A[bm * rows, k], a)
            T.copy(B[k, bn * columns], b)
            T.gemm(a, b, acc)
        if splits == 1:
            T.copy(acc, C[bm * rows, bn * columns])
        else:
            # Each block sums a share of the rows, which the others send to its shared memory.
            mine = T.alloc_shared((rows, columns), T.float32)
            parts = T.alloc_shared((rows, columns), T.float32)
            total = T.alloc_fragment((share, columns), T.float32)
            T.copy(acc, mine)
            for peer in T.unroll(splits):
                sent, place = mine[peer * share : (peer + 1) * share, :], parts[split * share : (split + 1) * share, :]
                T.copy_cluster(sent, place, dst_block=peer)
            T.cluster_sync()
            T.clear(total)
            for peer in T.unroll(splits):
                for i, j in T.Parallel(share, columns):
                    total[i, j] += parts[peer * share + i, j]
            T.copy(total, C[bm * rows + split * share, bn * columns])


tuned_gemm = tilemlir.autotune(choices)(gemm)

if __name__ == "__main__":
    m, n, k = map(int, sys.argv[1:] or (1024, 1024, 1024))
    print(tuned_gemm.compile((m, k), (k, n), (m, n)).config)
