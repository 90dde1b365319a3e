// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-load-fractals' | filecheck %s

!w = memref<?x?x16xf16>
!t = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>

// The offsets are a row and a column of the matrix.
// CHECK-LABEL: @fractals
// CHECK: tile.copy %W[%[[ZERO:.*]], %[[ZERO]], %first] to %w {tile.engine = "cube.mte2", ascend.nz = 3 : i64}
// CHECK-NOT: tile.parallel
func.func @fractals(%W: !w, %C: memref<?x?xf32>, %n: index) {
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %w = tile.alloc : !t
    %acc = tile.alloc : !acc
    %first = arith.muli %block, %c64 : index
    tile.parallel (%i, %j) in (64, 64) {
      %column = arith.addi %first, %j : index
      %band = arith.divui %column, %c16 : index
      %within = arith.remui %column, %c16 : index
      %x = tile.load %W[%band, %i, %within] : !w
      tile.store %x, %w[%i, %j] : !t
    }
    tile.gemm %w, %w, %acc clear %true : !t, !t, !acc
    tile.copy %acc to %C[%first, %first] : !acc, memref<?x?xf32>
  }
  return
}

// The window may start within a fractal.
// CHECK-LABEL: @off_the_fractals
// CHECK-NOT: ascend.nz
// CHECK: tile.parallel
func.func @off_the_fractals(%W: !w, %C: memref<?x?xf32>, %n: index) {
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %w = tile.alloc : !t
    %acc = tile.alloc : !acc
    %first = arith.muli %block, %c8 : index
    tile.parallel (%i, %j) in (64, 64) {
      %column = arith.addi %first, %j : index
      %band = arith.divui %column, %c16 : index
      %within = arith.remui %column, %c16 : index
      %x = tile.load %W[%band, %i, %within] : !w
      tile.store %x, %w[%i, %j] : !t
    }
    tile.gemm %w, %w, %acc clear %true : !t, !t, !acc
    tile.copy %acc to %C[%first, %first] : !acc, memref<?x?xf32>
  }
  return
}

// The rows do not follow each other.
// CHECK-LABEL: @not_a_window
// CHECK-NOT: ascend.nz
// CHECK: tile.parallel
func.func @not_a_window(%W: !w, %C: memref<?x?xf32>, %n: index) {
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %w = tile.alloc : !t
    %acc = tile.alloc : !acc
    %first = arith.muli %block, %c64 : index
    tile.parallel (%i, %j) in (64, 64) {
      %column = arith.addi %first, %j : index
      %band = arith.divui %column, %c16 : index
      %within = arith.remui %column, %c16 : index
      %x = tile.load %W[%band, %j, %within] : !w
      tile.store %x, %w[%i, %j] : !t
    }
    tile.gemm %w, %w, %acc clear %true : !t, !t, !acc
    tile.copy %acc to %C[%first, %first] : !acc, memref<?x?xf32>
  }
  return
}

// Nothing but a gemm can read L1.
// CHECK-LABEL: @also_stored
// CHECK-NOT: ascend.nz
// CHECK: tile.parallel
func.func @also_stored(%W: !w, %C: memref<?x?xf32>, %n: index) {
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %w = tile.alloc : !t
    %acc = tile.alloc : !acc
    %first = arith.muli %block, %c64 : index
    tile.parallel (%i, %j) in (64, 64) {
      %column = arith.addi %first, %j : index
      %band = arith.divui %column, %c16 : index
      %within = arith.remui %column, %c16 : index
      %x = tile.load %W[%band, %i, %within] : !w
      tile.store %x, %w[%i, %j] : !t
    }
    tile.gemm %w, %w, %acc clear %true : !t, !t, !acc
    tile.copy %w to %C[%c8, %c8] : !t, memref<?x?xf32>
    tile.copy %acc to %C[%first, %first] : !acc, memref<?x?xf32>
  }
  return
}
