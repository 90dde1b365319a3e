"""Kernels with code for each thread. Each takes X and Y, int32 of 256, and comes with what Y must become."""

import numpy as np

import tilemlir.language as T

SIZE = 256
Ints = T.Tensor((SIZE,), "int32")
PROGRAMS = {}


def inputs():
    return np.random.default_rng(5).integers(-50, 50, SIZE).astype(np.int32)


def program(expected):
    def register(function):
        def padded(x):
            values = np.ravel(expected(x))
            return np.pad(values, (0, SIZE - len(values))).astype(np.int32)

        PROGRAMS[function.__name__] = lambda: T.prim_func(function), padded
        return function

    return register


@program(lambda x: x.reshape(32, 8)[:, ::-1] * 2)
def vectors_and_local_arrays(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        own = T.alloc_local((8,), "int32")
        t = T.get_thread_binding()
        for k in T.vectorized(8):
            own[k] = X[t * 8 + k]
        for k in T.vectorized(8):
            Y[t * 8 + k] = own[7 - k] * 2


@program(lambda x: x.reshape(2, 128).sum(1))
def tree_with_barriers(X: Ints, Y: Ints):
    with T.Kernel(2, threads=128) as block:
        t, sums = T.get_thread_binding(), T.alloc_shared((128,), "int32")
        sums[t] = X[block * 128 + t]
        T.sync_threads()
        for step in T.serial(7):
            if t < 64 >> step:
                sums[t] += sums[t + (64 >> step)]
            T.sync_threads()
        if t == 0:
            Y[block] = sums[0]


@program(lambda x: np.roll(x[:96], -3) + 3 * x[:96])
def barriers_left_to_the_compiler(X: Ints, Y: Ints):
    with T.Kernel(1, threads=96):
        t, ring = T.get_thread_binding(), T.alloc_shared((96,), "int32")
        passed = mine = X[t]
        total = 0
        for _ in T.serial(3):
            ring[t] = passed
            passed = ring[(t + 1) % 96]
            total += mine
        Y[t] = passed + total


@program(lambda x: np.cumsum(x.reshape(8, 32), 1) + x.reshape(8, 32).max(1, keepdims=True))
def warp_scan_and_maximum(X: Ints, Y: Ints):
    with T.Kernel(4, threads=(32, 2)) as block:
        lane, warp, _ = T.get_thread_bindings()
        total = x = X[block * 64 + warp * 32 + lane]
        for step in T.unroll(5):
            before = T.shfl_up(total, 1 << step)
            if lane >= 1 << step:
                total += before
        Y[block * 64 + warp * 32 + lane] = total + T.warp_reduce_max(x)


@program(
    lambda x: np.concatenate([x[:32].reshape(4, 8)[:, [3] * 8], x[:32].reshape(4, 8)[:, [2, 3, 4, 5, 6, 7, 6, 7]]])
)
def shuffles_of_other_types(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        t = T.get_lane_idx()
        Y[t] = T.shfl_sync(T.float16(X[t]), 3, width=8)
        Y[32 + t] = T.shfl_down(T.int64(X[t]) << 33, 2, width=8) >> 33


@program(lambda x: [(x[:32] > 0)[:t].sum() + 100 * (x[:32] % 4 == x[t] % 4).sum() + 10000 for t in range(32)])
def votes_and_matches(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        before = T.popcount(T.ballot_sync(X[t] > 0) & (1 << t) - 1)
        alike = T.popcount(T.match_any_sync(X[t] % 4))
        Y[t] = before + 100 * alike + 10000 * T.any_sync(t == 5) + 20000 * T.all_sync(t != 5)


@program(lambda x: x[:40][::-1] + x[[0] * 32 + [32] * 8])
def threads_that_return(X: Ints, Y: Ints):
    with T.Kernel(2, threads=64) as block:
        t, flipped = T.get_thread_binding(), T.alloc_shared((64,), "int32")
        if block * 64 + t >= 40:
            T.thread_return()
        flipped[39 - t] = X[t]
        T.sync_threads()
        Y[t] = flipped[t] + T.shfl_sync(X[t], 0)


@program(lambda x: x.reshape(4, 64).sum(0) * np.arange(64) + 1)
def beside_a_pipeline(X: Ints, Y: Ints):
    with T.Kernel(1, threads=64):
        t, row, out = T.get_thread_binding(), T.alloc_shared((64,), "int32"), T.alloc_fragment((64,), "int32")
        total = T.alloc_var("int32")
        for k in T.Pipelined(4, num_stages=2):
            T.async_copy(X[k * 64], row)
            T.ptx_wait_group(0)
            total += row[t] * t
        out[t] = total
        for i in T.Parallel(64):
            out[i] += 1
        T.copy(out, Y[0])


@program(lambda x: [x[:64].sum(), x[64:128].max(), 7 * (x[:64] > 40).any(), (x[:64] > 0).sum()])
def tile_ops_in_some_threads(X: Ints, Y: Ints):
    with T.Kernel(1, threads=64):
        t = T.get_thread_binding()
        part, result = T.alloc_fragment((64,), "int32"), T.alloc_fragment((1,), "int32")
        if t < 32:
            T.copy(X[0], part)
            T.reduce_sum(part, result, dim=0)
            Y[0] = result[0]
        else:
            T.copy(X[64], part)
            T.reduce_max(part, result, dim=0)
            Y[1] = result[0]
        for bound in (40, 90):
            if X[t] > bound:
                T.fill(result, 7 if bound == 40 else 9)
                T.copy(result, Y[2])
        Y[3] = T.syncthreads_count(X[t] > 0)


@program(lambda x: np.sort(x.reshape(64, 4), 1))
def scratch_of_each_point(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        order = T.alloc_local((4,), "int32")
        for i in T.Parallel(64):
            for k in T.serial(4):
                rank = 0
                for other in T.serial(4):
                    rank += X[i * 4 + other] * 4 + other < X[i * 4 + k] * 4 + k
                order[rank] = X[i * 4 + k]
            for k in T.serial(4):
                Y[i * 4 + k] = order[k]


@program(lambda x: [np.bincount(part + 50, minlength=100) for part in x.reshape(2, 128)])
def large_local_array(X: Ints, Y: Ints):
    with T.Kernel(1, threads=2):
        t, counts = T.get_thread_binding(), T.alloc_local((100,), "int32")
        for i in T.serial(128):
            counts[X[t * 128 + i] + 50] += 1
        T.copy(counts, Y[t * 100])


@program(lambda x: [x[w * 32 : 224].reshape(-1, 32)[::2].sum() for w in range(2)])
def loops_that_differ_by_warp(X: Ints, Y: Ints):
    with T.Kernel(1, threads=64):
        t, total = T.get_thread_binding(), 0
        for i in T.serial(t, 224, 64):
            total += T.warp_reduce_sum(X[i])
        Y[T.get_warp_idx()] = total


@program(lambda x: x.reshape(4, 64) + x.reshape(4, 64)[:, ::-1] + x[::64].sum() + x[1::64, None])
def blocks_that_meet(X: Ints, Y: Ints):
    Firsts = T.alloc_global((4,), "int32")
    with T.Kernel(4, threads=64) as block:
        t, row, own = T.get_thread_binding(), T.alloc_shared((64,), "int32"), T.alloc_local((1,), "int32")
        row[t] = mine = X[block * 64 + t]
        own[0], second = mine, X[block * 64 + 1]
        if t == 0:
            Firsts[block] = mine
        T.sync_grid()
        for other in T.serial(4):
            own[0] += Firsts[other]
        Y[block * 64 + t] = own[0] + row[63 - t] + second + mine - X[block * 64 + t]


@program(lambda x: x.reshape(2, 32, 4).max((0, 2)))
def points_that_meet_in_one_thread(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        most = T.alloc_fragment((32,), "int32")
        T.annotate_layout({most: T.Fragment((32,), forward_fn=lambda i: (i, 0))})
        T.fill(most, -99)
        for i in T.Parallel(256):
            most[i // 4 % 32] = T.max(most[i // 4 % 32], X[i])
        T.copy(most, Y[0])


@program(lambda x: [np.arange(64) // 2, np.arange(64) % 32])
def points_that_know_their_thread(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        for i in T.Parallel(64, loop_layout=T.Fragment((64,), forward_fn=lambda i: (i // 2, i % 2))):
            Y[i] = t
        for i in T.Parallel(64):
            Y[64 + i] = t


@program(lambda x: [np.abs(x[:128].reshape(32, 2, 2)).max(1).repeat(2, 0).ravel(), x[128:] + 1])
def packed_pairs(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        t, most = T.get_thread_binding(), T.alloc_local((1,), T.bfloat16x2)
        for k in T.serial(2):
            most[0] = T.max2(most[0], T.abs2(T.bfloat16x2(X[t * 4 + k * 2], X[t * 4 + k * 2 + 1])))
        for k in T.vectorized(4):
            Y[t * 4 + k] = T.view(most, (2,), T.bfloat16)[k % 2]
        T.stg128(Y[128 + t * 4], T.reinterpret(T.ldg128(X[128 + t * 4]), "int32x4") + 1)


@program(lambda x: x.reshape(16, 16) % 4 @ (x.reshape(16, 16) % 4).T + np.arange(256).reshape(16, 16) // 4)
def around_a_gemm(X: Ints, Y: Ints):
    with T.Kernel(1, threads=64):
        t, a, c = T.get_thread_binding(), T.alloc_shared((16, 16), "float16"), T.alloc_fragment((16, 16), "float32")
        for k in T.vectorized(4):
            a[t // 4, t % 4 * 4 + k] = X[t * 4 + k] % 4
        T.gemm(a, a, c, transpose_B=True, clear_accum=True)
        for k in T.vectorized(4):
            Y[t * 4 + k] = c[t // 4, t % 4 * 4 + k] + t


@program(lambda x: x.reshape(2, 128).sum(0)[::-1])
def as_many_threads_as_a_block_has(X: Ints, Y: Ints):
    with T.Kernel(1, threads=1024):
        t, row, total = T.get_thread_binding(), T.alloc_shared((128,), "int32"), 0
        for k in T.Pipelined(2, num_stages=2):
            T.copy(X[k * 128], row)
            total += row[t % 128]
        if t >= 896:
            Y[1023 - t] = total


@program(lambda x: [(x[:t] % 4 == x[t] % 4).sum() * (x[t] % 4 > 0) for t in range(128)])
def lanes_that_read_before_one_writes(X: Ints, Y: Ints):
    with T.Kernel(1, threads=32):
        t, seen = T.get_thread_binding(), T.alloc_shared((4,), "int32")
        T.clear(seen)
        for i in T.serial(t, 128, 32):
            alike = T.match_any_sync(kind := X[i] % 4)
            if kind > 0:
                Y[i] = place = seen[kind] + T.popcount(alike & (1 << t) - 1)
                if alike >> t == 1:
                    seen[kind] = place + 1
            T.sync_warp()
