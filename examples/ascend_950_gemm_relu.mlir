// C = relu(A @ B^T) in bf16 on the Ascend 950, with every tile pinned to its memory.
// Each of %workers blocks takes every %workers-th tile of C. Fixpipe hands each vector core half of the accumulator's
// rows, and SIMT threads apply the ReLU there while the cube core goes on to the next tile.
//
//   tile-run examples/ascend_950_gemm_relu.mlir --target=dav-3510 --arg 300x200 --arg 260x200 --arg 300x260 --arg 2
!matrix = memref<?x?xbf16>
!panel = !tile.buf<128x128xbf16, l1>
!left = !tile.buf<128x128xbf16, l0a>
!right = !tile.buf<128x128xbf16, l0b>
!acc = !tile.buf<128x128xf32, l0c>
!sum = !tile.buf<128x128xf32, ub>
!out = !tile.buf<128x128xbf16, ub>

func.func @gemm_relu(%A: !matrix, %B: !matrix, %C: !matrix, %workers: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  %M = memref.dim %A, %c0 : !matrix
  %K = memref.dim %A, %c1 : !matrix
  %N = memref.dim %B, %c0 : !matrix
  %some_workers = arith.cmpi sgt, %workers, %c0 : index
  cf.assert %some_workers, "workers must be positive"
  %down = arith.ceildivsi %M, %c128 : index
  %across = arith.ceildivsi %N, %c128 : index
  %tiles = arith.muli %down, %across : index
  tile.launch (%first) in (%workers) {
    %a = tile.alloc : !panel
    %b = tile.alloc : !panel
    %a0 = tile.alloc : !left
    %b0 = tile.alloc : !right
    %acc = tile.alloc : !acc
    %sum = tile.alloc : !sum
    %out = tile.alloc : !out
    scf.for %tile = %first to %tiles step %workers {
      %tile_row = arith.divsi %tile, %across : index
      %tile_column = arith.remsi %tile, %across : index
      %m = arith.muli %tile_row, %c128 : index
      %n = arith.muli %tile_column, %c128 : index
      tile.fill %zero, %acc : !acc
      scf.for %k = %c0 to %K step %c128 {
        tile.copy %A[%m, %k] to %a : !matrix, !panel
        tile.copy %B[%n, %k] to %b : !matrix, !panel
        tile.copy %a to %a0 : !panel, !left
        tile.copy %b to %b0 : !panel, !right
        tile.gemm %a0, %b0, %acc {transpose_b} : !left, !right, !acc
      }
      tile.copy %acc to %sum : !acc, !sum
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %sum[%i, %j] : !sum
        %y = arith.maxnumf %x, %zero : f32
        %rounded = arith.truncf %y : f32 to bf16
        tile.store %rounded, %out[%i, %j] : !out
      } {vector = "simt"}
      tile.copy %out to %C[%m, %n] : !out, !matrix
    }
  }
  return
}
