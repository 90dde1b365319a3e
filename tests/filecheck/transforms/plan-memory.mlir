// RUN: tile-opt %s -p tile-plan-memory --split-input-file --verify-diagnostics | filecheck %s

!m = memref<?x?xf32>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!swizzled = !tile.buf<8x32xf32, shared, #tile.layout<"[8:32] [32:1] ^128">>
!small = !tile.buf<3xf32, shared>
!huge = !tile.buf<224x256xf32, shared>

builtin.module attributes {tile.target = "sm_90a", tile.passed = "tile-pipeline"} {

// CHECK-LABEL: func.func @one_after_another(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 0 :
func.func @one_after_another(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !s
    tile.fill %one, %x {tile.engine = "threads"} : !s
    tile.fill %one, %y {tile.engine = "threads"} : !s
  }
  return
}

// CHECK-LABEL: func.func @together(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 16384 :
func.func @together(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !s
    tile.fill %one, %x {tile.engine = "threads"} : !s
    tile.fill %one, %y {tile.engine = "threads"} : !s
    tile.fill %one, %x {tile.engine = "threads"} : !s
  }
  return
}

// Both are allocated outside the loop, so both may carry a value round it.
// CHECK-LABEL: func.func @across_a_back_edge(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 16384 :
func.func @across_a_back_edge(%n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !s
    scf.for %k = %c0 to %n step %c64 {
      tile.fill %one, %x {tile.engine = "threads"} : !s
      tile.fill %one, %y {tile.engine = "threads"} : !s
    }
  }
  return
}

// CHECK-LABEL: func.func @within_a_trip(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 0 :
func.func @within_a_trip(%n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    scf.for %k = %c0 to %n step %c64 {
      %x = tile.alloc : !s
      %y = tile.alloc : !s
      tile.fill %one, %x {tile.engine = "threads"} : !s
      tile.fill %one, %y {tile.engine = "threads"} : !s
    }
  }
  return
}

// CHECK-LABEL: func.func @buffers(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 49152 :
func.func @buffers(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc {tile.versions = 3} : !s
    %y = tile.alloc : !s
    tile.fill %one, %x {tile.engine = "threads"} : !s
    tile.fill %one, %y {tile.engine = "threads"} : !s
    tile.fill %one, %x {tile.engine = "threads"} : !s
  }
  return
}

// A swizzled tile starts on a multiple of 1024 bytes.
// CHECK-LABEL: func.func @swizzled_first(
// CHECK: %x = tile.alloc {{.*}}tile.address = 1024 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %z = tile.alloc {{.*}}tile.address = 17408 :
func.func @swizzled_first(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !swizzled
    %z = tile.alloc : !small
    tile.fill %one, %z {tile.engine = "threads"} : !small
    tile.fill %one, %x {tile.engine = "threads"} : !s
    tile.fill %one, %y {tile.engine = "threads"} : !swizzled
    tile.fill %one, %x {tile.engine = "threads"} : !s
    tile.fill %one, %z {tile.engine = "threads"} : !small
  }
  return
}

// Sharing bytes would hold back the next block's load.
// CHECK-LABEL: func.func @persistent(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 16384 :
func.func @persistent(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !s
    tile.copy %Y[%block, %c0] to %x {tile.engine = "tma_load"} : !m, !s
    tile.fill %one, %y {tile.engine = "threads"} : !s
  } {tile.resident = 1}
  return
}

// CHECK-LABEL: func.func @persistent_and_full(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 0 :
func.func @persistent_and_full(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !s
    %y = tile.alloc : !huge
    tile.copy %Y[%block, %c0] to %x {tile.engine = "tma_load"} : !m, !s
    tile.fill %one, %y {tile.engine = "threads"} : !huge
  } {tile.resident = 1}
  return
}

// CHECK-LABEL: func.func @registers(
// CHECK: %c = tile.alloc :
func.func @registers(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %one, %c {tile.engine = "threads"} : !acc
  }
  return
}

}

// -----

!ub = !tile.buf<64x64xf32, ub>
!l1 = !tile.buf<64x64xf32, l1>
!gm = !tile.buf<64x64xf32, workspace>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-pipeline"} {

// CHECK-LABEL: func.func @memories_apart(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %w = tile.alloc {{.*}}tile.address = 0 :
// CHECK: tile.workspace_bytes = 16384
func.func @memories_apart(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc : !ub
    %y = tile.alloc : !l1
    %w = tile.alloc : !gm
    tile.fill %one, %x {tile.engine = "vector.v"} : !ub
    tile.fill %one, %y {tile.engine = "cube.mte2"} : !l1
    tile.fill %one, %w {tile.engine = "vector.mte3"} : !gm
    tile.fill %one, %x {tile.engine = "vector.v"} : !ub
  }
  return
}

// Nothing orders one vector core's write of %second after the other's of %first, so they share no bytes.
// CHECK-LABEL: func.func @workspace_is_not_reused(
// CHECK: %first = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %second = tile.alloc {{.*}}tile.address = 16384 :
func.func @workspace_is_not_reused(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %first = tile.alloc : !gm
    %second = tile.alloc : !gm
    tile.fill %one, %first {tile.engine = "vector.mte3"} : !gm
    tile.fill %one, %second {tile.engine = "vector.mte3"} : !gm
  }
  return
}

}

// -----

!big = !tile.buf<128x256xf32, shared>
!half = !tile.buf<64x256xf32, shared>

builtin.module attributes {tile.target = "sm_80", tile.passed = "tile-pipeline"} {

func.func @too_large(%n: index) {
  %one = arith.constant 1.0 : f32
  // expected-error @below {{the tiles need 196608 bytes of shared, but sm_80 has 166912; make them smaller}}
  tile.launch (%block) in (%n) {
    // expected-note @below {{%x, 128x256xf32, takes 131072 bytes}}
    %x = tile.alloc : !big
    // expected-note @below {{%y, 64x256xf32, takes 65536 bytes}}
    %y = tile.alloc : !half
    tile.fill %one, %x {tile.engine = "threads"} : !big
    tile.fill %one, %y {tile.engine = "threads"} : !half
    tile.fill %one, %x {tile.engine = "threads"} : !big
  }
  return
}

}

// -----

!big = !tile.buf<128x256xf32, ub>
!half = !tile.buf<64x256xf32, ub>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-pipeline"} {

func.func @too_large(%n: index) {
  %one = arith.constant 1.0 : f32
  // expected-error @below {{the tiles need 196608 bytes of ub, but dav-2201 has 188160; make them smaller}}
  tile.launch (%block) in (%n) {
    // expected-note @below {{%x, 128x256xf32, takes 131072 bytes}}
    %x = tile.alloc : !big
    // expected-note @below {{%y, 64x256xf32, takes 65536 bytes}}
    %y = tile.alloc : !half
    tile.fill %one, %x {tile.engine = "vector.v"} : !big
    tile.fill %one, %y {tile.engine = "vector.v"} : !half
    tile.fill %one, %x {tile.engine = "vector.v"} : !big
  }
  return
}

}

// -----

!x = !tile.buf<4096xf32, ub>
!rest = !tile.buf<42944xf32, ub>

builtin.module attributes {tile.target = "dav-2201", tile.passed = "tile-pipeline"} {

// CHECK-LABEL: func.func @staggered(
// CHECK: %x = tile.alloc {{.*}}tile.address = 0 :
// CHECK: %y = tile.alloc {{.*}}tile.address = 131328 :
func.func @staggered(%n: index) {
  tile.launch (%block) in (%n) {
    %x = tile.alloc {tile.bank_offset = 0} : !x
    %y = tile.alloc {tile.bank_offset = 256} : !x
    tile.copy %x to %y {tile.engine = "vector.v"} : !x, !x
  }
  return
}

// CHECK-LABEL: func.func @no_room_to_stagger(
// CHECK: %x = tile.alloc {{.*}}tile.address = 171776 :
func.func @no_room_to_stagger(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %x = tile.alloc {tile.bank_offset = 0} : !x
    %y = tile.alloc {tile.bank_offset = 0} : !rest
    tile.fill %one, %y {tile.engine = "vector.v"} : !rest
    tile.fill %one, %x {tile.engine = "vector.v"} : !x
    tile.fill %one, %y {tile.engine = "vector.v"} : !rest
  }
  return
}

}
