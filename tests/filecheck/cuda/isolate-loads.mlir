// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-specialise,tile-isolate-loads' | filecheck %s
// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-specialise,tile-isolate-loads' --remarks 2>&1 | filecheck %s --check-prefix=REMARK
// RUN: tile-opt %s --target=sm_90a | filecheck %s --check-prefix=LOWERED

!m = memref<256x512xf16>
!ids = memref<64xi32>
!t = !tile.buf<64x64xf16, shared>
!half = !tile.buf<32x64xf16, shared>
!f = !tile.buf<64x64xf16, fragment>

// The gather leaves the loop that it shared with other work, whose load then comes through a hidden tile.
// CHECK-LABEL: @gather
// CHECK: scf.for
// CHECK: tile.parallel
// CHECK: tile.load %Ids
// CHECK: %[[X:.*]] = scf.if
// CHECK-NEXT: tile.load %X
// CHECK: tile.store %[[X]], %t
// CHECK-NEXT: } {tile.engine = "gather"}
// CHECK: tile.store {{.*}}, %X_shared
// CHECK-NEXT: } {tile.engine = "gather"}
// CHECK: tile.load %X_shared
// CHECK-NEXT: arith.mulf
// LOWERED-LABEL: @gather
// LOWERED: nvgpu_ext.mbarrier_init({{.*}}) {arrivals = 128 : i64}
// LOWERED: nvgpu_ext.cp_async
// LOWERED: nvgpu_ext.mbarrier_arrive({{.*}}) {after_copies}
func.func @gather(%X: !m, %Ids: !ids, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  %zero = arith.constant 0.0 : f16
  tile.launch (%b) in (%c1) {
    %t = tile.alloc : !t
    %f = tile.alloc : !f
    scf.for %k = %c0 to %c512 step %c64 {
      tile.parallel (%i, %j) in (64, 64) {
        %id = tile.load %Ids[%i] : !ids
        %row = arith.index_cast %id : i32 to index
        %column = arith.addi %k, %j : index
        %x = tile.load %X[%row, %column] : !m
        %inside = arith.cmpi slt, %i, %n : index
        %masked = arith.select %inside, %x, %zero : f16
        tile.store %masked, %t[%i, %j] : !t
        %square = arith.mulf %x, %x : f16
        tile.store %square, %f[%i, %j] : !f
      }
      tile.copy %t to %Y[%c0, %k] : !t, !m
      tile.copy %f to %Y[%c64, %k] : !f, !m
    } {tile.stages = 2}
  }
  return
}

// A loop that fills slices is unrolled, and a load into a fragment is split unless it pads or its memref changes.
// CHECK-LABEL: @copies
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: tile.slice %t[%c0, %c0]
// CHECK: tile.slice %t[%c32, %c0]
// CHECK: tile.copy %X[%c0, %k] to %f_shared
// CHECK-NEXT: tile.copy %f_shared to %f
// CHECK: tile.copy %X[%c0, %k] to %f {pad
// CHECK: tile.copy %Y[%c0, %k] to %f :
// REMARK: this load from %X is not prefetched, since it pads with a value other than 0
// REMARK: this load from %Y is not prefetched, since it reads a memref that the launch writes
func.func @copies(%X: !m, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  tile.launch (%b) in (%c1) {
    %t = tile.alloc : !t
    %f = tile.alloc : !f
    scf.for %k = %c0 to %c512 step %c64 {
      scf.for %row = %c0 to %c64 step %c32 {
        %part = tile.slice %t[%row, %c0] : !t to !half
        tile.copy %X[%row, %k] to %part : !m, !half
      }
      tile.copy %t to %Y[%c0, %k] : !t, !m
      tile.copy %X[%c0, %k] to %f : !m, !f
      tile.copy %X[%c0, %k] to %f {pad = 1.0 : f16} : !m, !f
      tile.copy %Y[%c0, %k] to %f : !m, !f
      tile.copy %f to %Y[%c64, %k] : !f, !m
    } {tile.stages = 3}
  }
  return
}

// Two stages need no ring, only a second fragment. The load after the last lies outside, and needs no guard.
// CHECK-LABEL: @in_registers
// CHECK: tile.copy %X[%c0, %c0] to %f_next
// CHECK-NEXT: scf.for
// CHECK-NEXT: tile.copy %f_next to %f
// CHECK-NEXT: %[[NEXT:.*]] = arith.addi %k, %c64
// CHECK-NEXT: tile.copy %X[%c0, %[[NEXT]]] to %f_next
func.func @in_registers(%X: !m, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  tile.launch (%b) in (%c1) {
    %f = tile.alloc : !f
    scf.for %k = %c0 to %c512 step %c64 {
      tile.copy %X[%c0, %k] to %f : !m, !f
      tile.copy %f to %Y[%c0, %k] : !f, !m
    } {tile.stages = 2}
  }
  return
}

// The block has changed an index, so no other warp could know it.
// CHECK-LABEL: @computed
// CHECK-NOT: tile.engine
// REMARK: this load from %X is not prefetched, since it depends on a tile that the block computes
func.func @computed(%X: !m, %Ids: !ids, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c512 = arith.constant 512 : index
  tile.launch (%b) in (%c1) {
    %t = tile.alloc : !t
    %ids = tile.alloc : !tile.buf<64xi32, shared>
    tile.copy %Ids[%c0] to %ids : !ids, !tile.buf<64xi32, shared>
    %first = arith.constant 7 : i32
    tile.store %first, %ids[%c0] : !tile.buf<64xi32, shared>
    scf.for %k = %c0 to %c512 step %c64 {
      tile.parallel (%i, %j) in (64, 64) {
        %id = tile.load %ids[%i] : !tile.buf<64xi32, shared>
        %row = arith.index_cast %id : i32 to index
        %column = arith.addi %k, %j : index
        %x = tile.load %X[%row, %column] : !m
        tile.store %x, %t[%i, %j] : !t
      }
      tile.copy %t to %Y[%c0, %k] : !t, !m
    } {tile.stages = 2}
  }
  return
}
