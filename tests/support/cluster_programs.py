"""Programs whose blocks run in clusters, with calls of each. Their values are small integers, so sums are exact."""

import numpy as np
import pytest

import tilemlir
from tests.support.end_to_end import assert_guards_intact, compiled, guarded, kernel_path
from tests.support.samples import EXAMPLES

CLUSTER_TARGETS = ("sm_90a", "sm_100a")
SPLIT_K = EXAMPLES / "split_k_cluster.mlir"

PASS_ROUND = """
!x = memref<?x?xf32>
!t = !tile.buf<8x64xf32, shared>
!half = !tile.buf<4x64xf32, shared>
!narrow = !tile.buf<4x64xf16, fragment>
func.func @pass_round(%X: !x, %Y: !x, %blocks: index, %rounds: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tile.launch (%block) in (%blocks) {
    %own = tile.alloc : !t
    %inbox = tile.alloc : !t
    %held = tile.alloc : !narrow
    %rank = tile.cluster_rank
    %after = arith.addi %rank, %c1 : index
    %next = arith.remsi %after, %c3 : index
    %row = arith.muli %block, %c8 : index
    tile.copy %X[%row, %c0] to %own : !x, !t
    scf.for %round = %c0 to %rounds step %c1 {
      tile.copy %own to %inbox on %next : !t, !t
      tile.cluster_barrier
      tile.parallel (%i, %j) in (8, 64) {
        %a = tile.load %own[%i, %j] : !t
        %b = tile.load %inbox[%i, %j] : !t
        %sum = arith.addf %a, %b : f32
        tile.store %sum, %own[%i, %j] : !t
      }
      tile.cluster_barrier
    }
    tile.copy %own to %Y[%row, %c0] : !t, !x
    tile.cluster_barrier
    %lower = tile.slice %own[%c4, %c0] : !t to !half
    tile.copy %lower on %next to %held : !half, !narrow
    %c64 = arith.constant 64 : index
    tile.copy %held to %Y[%row, %c64] : !narrow, !x
  } {cluster_dims = array<i64: 3>}
  return
}
"""

# Each block loads half of B and gives it to both blocks of its column, on every trip.
SHARE_BY_HAND = """
!x = memref<?x?xf16>
!y = memref<?x?xf32>
!a = !tile.buf<64x64xf16, shared>
!half = !tile.buf<32x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
func.func @share_by_hand(%A: !x, %B: !x, %C: !y) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %K = memref.dim %A, %c1 : !x
  tile.launch (%bn, %bm) in (%c2, %c2) {
    %a = tile.alloc : !a
    %b = tile.alloc : !a
    %loaded = tile.alloc : !half
    %acc = tile.alloc : !acc
    %m = arith.muli %bm, %c64 : index
    %n = arith.muli %bn, %c64 : index
    %top = arith.muli %bm, %c32 : index
    %mine = tile.slice %b[%top, %c0] : !a to !half
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %K step %c64 {
      %from = arith.addi %k, %top : index
      tile.copy %A[%m, %k] to %a : !x, !a
      tile.copy %B[%from, %n] to %loaded : !x, !half
      scf.for %other = %c0 to %c2 step %c1 {
        %start = arith.muli %other, %c2 : index
        %rank = arith.addi %start, %bn : index
        tile.copy %loaded to %mine on %rank : !half, !half
      }
      tile.cluster_barrier
      tile.gemm %a, %b, %acc : !a, !a, !acc
      tile.cluster_barrier
    }
    tile.copy %acc to %C[%m, %n] : !acc, !y
  } {cluster_dims = array<i64: 2, 2>}
  return
}
"""


def integers(dtype, *shape):
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def product(m, n, k, result=np.float16):
    return [integers(np.float16, m, k), integers(np.float16, k, n), np.full((m, n), -77, result)]


def round_arguments(blocks, rounds, columns=64):
    return [integers(np.float32, 8 * blocks, columns), np.full((8 * blocks, 128), -77, np.float32), blocks, rounds]


_CALLS = {
    "split K": (SPLIT_K, lambda: product(136, 64, 584)),
    "split K, one step for two blocks": (SPLIT_K, lambda: product(40, 24, 72)),
    "split K, odd": (SPLIT_K, lambda: product(33, 7, 131)),
    "pass round": (PASS_ROUND, lambda: round_arguments(6, 3)),
    "pass round, no rounds": (PASS_ROUND, lambda: round_arguments(3, 0)),
    "pass round, odd": (PASS_ROUND, lambda: round_arguments(3, 2, 63)),
    "share by hand": (SHARE_BY_HAND, lambda: product(128, 128, 192, np.float32)),
    "one block": (kernel_path("gemm_relu"), lambda: product(8, 8, 328)),
    "pairs, then odd ones": (kernel_path("gemm_relu"), lambda: product(264, 520, 136)),
}
CLUSTER_CALLS = [
    pytest.param(program, arguments, target, id=f"{label}-{target}")
    for label, (program, arguments) in _CALLS.items()
    for target in CLUSTER_TARGETS
]


def check_exactly(program, arguments, target, run):
    args, expected = [guarded(value) for value in arguments()], arguments()
    tilemlir.interpret(program, *expected)
    run(compiled(program, target), args)
    for got, wanted in zip(args, expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert_guards_intact(args)
