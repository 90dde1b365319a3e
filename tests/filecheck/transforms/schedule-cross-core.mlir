// RUN: tile-opt %s \
// RUN:   -p 'tile-set-target{target=dav-2201},tile-split-live-ranges,tile-place,tile-stage-memrefs,tile-split-rows,tile-legalize-copies,tile-infer-layout,tile-vectorize,tile-schedule' \
// RUN:   | filecheck %s

!h = memref<?x128xf16>
!in = !tile.buf<128x128xf16, shared>
!acc = !tile.buf<128x128xf32, fragment>

// The second gemm runs three trips late, and its operand and the workspaces get the buffers for that.
// CHECK-LABEL: @there_and_back
// CHECK: %b = tile.alloc {tile.versions = 4
// CHECK: tile.gemm {{.*}}tile.stage = 0
// CHECK: workspace = tile.alloc {tile.versions = 4
// CHECK: tile.gemm {{.*}}tile.stage = 3
func.func @there_and_back(%A: !h, %C: !h, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !in
    %b = tile.alloc : !in
    %p = tile.alloc : !in
    %s = tile.alloc : !acc
    %total = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !h, !in
    tile.fill %zero, %total : !acc
    scf.for %row = %c0 to %end step %c128 {
      tile.copy %A[%row, %c0] to %b : !h, !in
      tile.gemm %a, %b, %s clear %true : !in, !in, !acc
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %s[%i, %j] : !acc
        %y = math.exp %x : f32
        tile.store %y, %s[%i, %j] : !acc
      }
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %total : !in, !in, !acc
    }
    tile.copy %total to %C[%c0, %c0] : !acc, !h
  }
  return
}

// An operand of both gemms may have only two buffers, which bounds the lag.
// CHECK-LABEL: @two_stages
// CHECK: %b = tile.alloc {tile.versions = 2
// CHECK: tile.gemm {{.*}}tile.stage = 0
// CHECK: tile.gemm {{.*}}tile.stage = 1
func.func @two_stages(%A: !h, %C: !h, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !in
    %b = tile.alloc : !in
    %p = tile.alloc : !in
    %s = tile.alloc : !acc
    %total = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !h, !in
    tile.fill %zero, %total : !acc
    scf.for %row = %c0 to %end step %c128 {
      tile.copy %A[%row, %c0] to %b : !h, !in
      tile.gemm %a, %b, %s clear %true : !in, !in, !acc
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %s[%i, %j] : !acc
        %y = math.exp %x : f32
        tile.store %y, %s[%i, %j] : !acc
      }
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %total : !in, !in, !acc
    } {tile.stages = 2}
    tile.copy %total to %C[%c0, %c0] : !acc, !h
  }
  return
}

// Overlap is turned off.
// CHECK-LABEL: @one_stage
// CHECK-NOT: tile.stage =
func.func @one_stage(%A: !h, %C: !h, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !in
    %b = tile.alloc : !in
    %p = tile.alloc : !in
    %s = tile.alloc : !acc
    %total = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !h, !in
    tile.fill %zero, %total : !acc
    scf.for %row = %c0 to %end step %c128 {
      tile.copy %A[%row, %c0] to %b : !h, !in
      tile.gemm %a, %b, %s clear %true : !in, !in, !acc
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %s[%i, %j] : !acc
        %y = math.exp %x : f32
        tile.store %y, %s[%i, %j] : !acc
      }
      tile.copy %s to %p : !acc, !in
      tile.gemm %p, %b, %total : !in, !in, !acc
    } {tile.stages = 1}
    tile.copy %total to %C[%c0, %c0] : !acc, !h
  }
  return
}

// The next trip's first gemm needs this trip's elementwise work.
// CHECK-LABEL: @recurrence
// CHECK-NOT: tile.stage =
func.func @recurrence(%A: !h, %C: !h, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c128 = arith.constant 128 : index
  %true = arith.constant true
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%c1) {
    %a = tile.alloc : !in
    %b = tile.alloc : !in
    %p = tile.alloc : !in
    %s = tile.alloc : !acc
    %total = tile.alloc : !acc
    tile.copy %A[%c0, %c0] to %a : !h, !in
    tile.fill %zero, %total : !acc
    scf.for %row = %c0 to %end step %c128 {
      tile.copy %A[%row, %c0] to %b : !h, !in
      tile.gemm %a, %b, %s clear %true : !in, !in, !acc
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %s[%i, %j] : !acc
        %y = math.exp %x : f32
        tile.store %y, %s[%i, %j] : !acc
      }
      tile.copy %s to %a : !acc, !in
    }
    tile.copy %total to %C[%c0, %c0] : !acc, !h
  }
  return
}
