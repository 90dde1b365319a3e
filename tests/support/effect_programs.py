"""Kernels with atomics, each with a check of `Y` that holds in whatever order the atomics run."""

import numpy as np

import tilemlir.language as T

SIZE, BINS = 256, 8
Ints = T.Tensor((SIZE,), T.int32)


def inputs():
    return np.random.default_rng(0).integers(0, BINS, SIZE).astype(np.int32)


def is_ranked(x, ranks):
    """Whether the elements of each bin have got the numbers from 0 up, in any order."""
    return all(sorted(ranks[x == bin]) == list(range((x == bin).sum())) for bin in range(BINS))


def histogram_by_points():
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(2) as block:
            counts = T.alloc_fragment((BINS,), T.int32)
            T.clear(counts)
            for i in T.Parallel(128):
                T.device_assert(X[block * 128 + i] < BINS, "no such bin")
                T.atomic_add(counts[X[block * 128 + i]], 1)
            T.atomic_add(Y[0:BINS], counts)

    return main


def ranks_by_threads():
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(1, threads=64):
            counts = T.alloc_shared((BINS,), T.int32)
            T.clear(counts)
            T.sync_threads()
            for i in range(T.get_thread_binding(), SIZE, 64):
                assert X[i] >= 0
                Y[i] = T.atomic_add(counts[X[i]], 1, return_prev=True)

    return main


def ranks_in_a_tensor():
    @T.prim_func
    def main(X: Ints, Y: Ints):
        counts = T.alloc_global((BINS,), T.int32)
        with T.Kernel(1):
            T.clear(counts)
        with T.Kernel(16) as block:
            ranks = T.alloc_fragment((16,), T.int32)  # fewer points than threads
            for i in T.Parallel(16):
                ranks[i] = T.atomic_add(counts[X[block * 16 + i]], 1, return_prev=True)
            T.copy(ranks, Y[block * 16])

    return main


def blocks_take_tickets():
    @T.prim_func
    def main(X: Ints, Y: Ints):
        counter = T.alloc_global((1,), T.int32)
        with T.Kernel(1):
            counter[0] = 0
        with T.Kernel(3):
            part = T.alloc_shared((32,), T.int32)
            while (ticket := T.atomic_add(counter[0], 1, return_prev=True)) < SIZE // 32:
                T.copy(X[ticket * 32], part)
                T.atomic_add(Y[ticket * 32], part)

    return main


def last_block_sums(order="acq_rel"):
    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(3) as block:
            for i in T.Parallel(64):
                Y[64 + block * 64 + i] = X[block * 64 + i]
            if T.atomic_add(Y[63], 1, memory_order=order, return_prev=True) == 2:
                for i in T.Parallel(32):
                    Y[i] = Y[95 - i] + Y[159 - i] + Y[223 - i]

    return main


def chain_of_blocks(step=1):
    """Each block waits for its neighbour, and doubles what that has written."""

    @T.prim_func
    def main(X: Ints, Y: Ints):
        with T.Kernel(3) as block:
            turn = block if step > 0 else 2 - block
            while T.atomic_load(Y[255], "acquire") != turn:
                pass
            for i in T.Parallel(128):
                Y[127 - i] = Y[127 - i] * 2 + X[i]
            T.atomic_store(Y[255], turn + 1, "release")

    return main


IN_A_BLOCK = {
    "histogram_by_points": (histogram_by_points, lambda x, y: (y[:BINS] == np.bincount(x)).all()),
    "ranks_by_threads": (ranks_by_threads, is_ranked),
}
PROGRAMS = {
    **IN_A_BLOCK,
    "ranks_in_a_tensor": (ranks_in_a_tensor, is_ranked),
    "blocks_take_tickets": (blocks_take_tickets, lambda x, y: (y == x).all()),
    "last_block_sums": (last_block_sums, lambda x, y: (y[:32] == x[:192].reshape(3, 64).sum(0)[31::-1]).all()),
    "chain_of_blocks": (chain_of_blocks, lambda x, y: (y[:128] == 7 * x[127::-1]).all()),
}
