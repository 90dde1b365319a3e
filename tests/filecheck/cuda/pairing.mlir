// RUN: tile-opt %s --target=sm_100a | filecheck %s
// RUN: tile-opt %s --target=sm_100a | tile-opt --target=sm_100a --emit=source | filecheck %s --check-prefix=SOURCE
// RUN: tile-opt %s --target=sm_90a | filecheck %s --check-prefix=HOPPER

// HOPPER: tile.launch
// HOPPER-NOT: nvgpu_ext.paired

!m = memref<32x64xf32>
!t = !tile.buf<32x64xf32, fragment>
!few = !tile.buf<1x64xf32, fragment>
!odd = !tile.buf<5x32xf32, fragment>

// What has no paired form is done for each half. The product within an approximate `exp` has one.
// CHECK-LABEL: @elementwise
// CHECK: %[[D:.*]], %[[E:.*]] = nvgpu_ext.paired(%{{.*}}, %{{.*}}, %s, %s) {kind = "sub"} : f32, f32
// CHECK: %[[P:.*]], %[[Q:.*]] = nvgpu_ext.paired(%[[D]], %[[E]], {{.*}}) {kind = "mul"}
// CHECK-NEXT: math.exp2 %[[P]]
// CHECK-NEXT: math.exp2 %[[Q]]
// CHECK-NEXT: {kind = "fma"}
// CHECK-COUNT-2: math.exp %
// SOURCE: const float2 d = tl::paired_sub({x, x_{{.}}}, {s, s});
// SOURCE: tl::paired_mul({d.x, d.y}, {1.442695f, 1.442695f});
func.func @elementwise(%X: !m, %s: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !t
    tile.copy %X[%c0, %c0] to %t : !m, !t
    tile.parallel (%i, %j) in (32, 64) {
      %x = tile.load %t[%i, %j] : !t
      %d = arith.subf %x, %s : f32
      %e = math.exp %d fastmath<afn> : f32
      %y = math.fma %e, %x, %s : f32
      %accurate = math.exp %y : f32
      tile.store %accurate, %t[%i, %j] : !t
    }
    tile.copy %t to %X[%c0, %c0] : !t, !m
  } {threads = 32}
  return
}

// CHECK-LABEL: @sum
// CHECK: nvgpu_ext.read(%halves
// CHECK: nvgpu_ext.paired({{.*}}) {kind = "add"}
// CHECK: arith.addf
func.func @sum(%X: memref<32x512xf32>, %Y: memref<1xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    %t = tile.alloc : !tile.buf<512xf32, fragment>
    %r = tile.alloc : !tile.buf<1xf32, fragment>
    tile.copy %X[%c0, %c0] to %t : memref<32x512xf32>, !tile.buf<512xf32, fragment>
    tile.reduce add %t, %r {axis = 0} : !tile.buf<512xf32, fragment>, !tile.buf<1xf32, fragment>
    tile.copy %r to %Y[%c0] : !tile.buf<1xf32, fragment>, memref<1xf32>
  } {threads = 32}
  return
}

// A thread has two elements of one tile, and five of the other, since the rows are too odd for vectors.
// CHECK-LABEL: @too_few_or_odd
// CHECK-NOT: nvgpu_ext.paired
func.func @too_few_or_odd(%X: memref<32x65xf32>, %Y: !m) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %two = arith.constant 2.0 : f32
  tile.launch (%block) in (%c1) {
    %few = tile.alloc : !few
    %odd = tile.alloc : !odd
    tile.parallel (%i, %j) in (1, 64) {
      %x = tile.load %X[%i, %j] : memref<32x65xf32>
      %y = arith.mulf %x, %two : f32
      tile.store %y, %few[%i, %j] : !few
    }
    tile.parallel (%i, %j) in (5, 32) {
      %x = tile.load %X[%i, %j] : memref<32x65xf32>
      %y = arith.mulf %x, %two : f32
      tile.store %y, %odd[%i, %j] : !odd
    }
    tile.parallel (%i, %j) in (1, 64) {
      %x = tile.load %few[%i, %j] : !few
      tile.store %x, %Y[%i, %j] {add} : !m
    }
    tile.parallel (%i, %j) in (5, 32) {
      %x = tile.load %odd[%i, %j] : !odd
      tile.store %x, %Y[%i, %j] {add} : !m
    }
  } {threads = 32}
  return
}
