// RUN: tile-opt %s --target=dav-2201 | filecheck %s

!h = memref<1024x1024xf16>
!f = memref<1024x256xf32>
!a = !tile.buf<128x64xf16, shared>
!b = !tile.buf<64x256xf16, shared>
!acc = !tile.buf<128x256xf32, fragment>

// Every block is known to be whole, so no flag between M and FIX is left.
// CHECK-LABEL: @whole
// CHECK-NOT: FIX
// CHECK: ascend.mmad({{(%[a-z_0-9]+, ){4}%[a-z_0-9]+}})
// CHECK-NOT: FIX
// CHECK: ascend.fixpipe({{(%[a-z_0-9]+, ){5}%[a-z_0-9]+}})
// CHECK-NOT: FIX
func.func @whole(%A: !h, %C: !f) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c8) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %block, %c128 : index
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %c256 step %c64 {
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %A[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !f
  }
  return
}

// No gemm is sure to be the last.
// CHECK-LABEL: @maybe_no_trips
// CHECK: ascend.wait_flag({{.*}}) {event = "M_FIX"}
// CHECK: ascend.fixpipe({{(%[a-z_0-9]+, ){4}%[a-z_0-9]+}})
func.func @maybe_no_trips(%A: !h, %C: !f, %end: i32) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c8) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %block, %c128 : index
    tile.fill %zero, %acc : !acc
    %stop = arith.index_cast %end : i32 to index
    scf.for %k = %c0 to %stop step %c64 {
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %A[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !f
  }
  return
}

// FIX has more to do than one copy.
// CHECK-LABEL: @stored_twice
// CHECK: ascend.wait_flag({{.*}}) {event = "M_FIX"}
// CHECK: ascend.fixpipe({{(%[a-z_0-9]+, ){4}%[a-z_0-9]+}})
func.func @stored_twice(%A: !h, %C: !f, %D: !f) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c8) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %acc = tile.alloc : !acc
    %m = arith.muli %block, %c128 : index
    tile.fill %zero, %acc : !acc
    scf.for %k = %c0 to %c256 step %c64 {
      tile.copy %A[%m, %k] to %a : !h, !a
      tile.copy %A[%k, %c0] to %b : !h, !b
      tile.gemm %a, %b, %acc : !a, !b, !acc
    }
    tile.copy %acc to %C[%m, %c0] : !acc, !f
    tile.copy %acc to %D[%m, %c0] : !acc, !f
  }
  return
}
