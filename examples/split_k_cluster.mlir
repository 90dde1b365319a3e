// C[M,N] = A[M,K] @ B[K,N] for a long K. The four blocks of a cluster each take a quarter of K, and then each sums
// a quarter of the rows over all four, straight out of the others' shared memory. For sm_90a and sm_100a.
!mat = memref<?x?xf16>
!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x128xf16, shared>
!acc = !tile.buf<128x128xf32, fragment>
!part = !tile.buf<128x128xf32, shared>
!rows = !tile.buf<32x128xf32, shared>
!sum = !tile.buf<32x128xf32, fragment>

func.func @split_k_cluster(%A: !mat, %B: !mat, %C: !mat) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  %M = memref.dim %C, %c0 : !mat
  %N = memref.dim %C, %c1 : !mat
  %K = memref.dim %A, %c1 : !mat
  %tiles_m = arith.ceildivsi %M, %c128 : index
  %tiles_n = arith.ceildivsi %N, %c128 : index
  tile.launch (%bn, %bm, %quarter) in (%tiles_n, %tiles_m, %c4) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %part = tile.alloc : !part
    %theirs = tile.alloc : !sum
    %sum = tile.alloc : !sum
    %rank = tile.cluster_rank
    %m = arith.muli %bm, %c128 : index
    %n = arith.muli %bn, %c128 : index
    %begin = arith.muli %rank, %c64 : index
    tile.fill %zero, %acc : !acc
    scf.for %k = %begin to %K step %c256 {
      tile.copy %A[%m, %k] to %a : !mat, !a
      tile.copy %B[%k, %n] to %b : !mat, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }
    tile.copy %acc to %part : !acc, !part
    tile.cluster_barrier
    %first = arith.muli %rank, %c32 : index
    %mine = tile.slice %part[%first, %c0] : !part to !rows
    tile.fill %zero, %sum : !sum
    scf.for %peer = %c0 to %c4 step %c1 {
      tile.copy %mine on %peer to %theirs : !rows, !sum
      tile.parallel (%i, %j) in (32, 128) {
        %x = tile.load %sum[%i, %j] : !sum
        %y = tile.load %theirs[%i, %j] : !sum
        %z = arith.addf %x, %y : f32
        tile.store %z, %sum[%i, %j] : !sum
      }
    }
    %row = arith.addi %m, %first : index
    tile.copy %sum to %C[%row, %n] : !sum, !mat
  } {cluster_dims = array<i64: 1, 1, 4>}
  return
}
