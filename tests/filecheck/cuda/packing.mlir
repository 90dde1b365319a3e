// RUN: tile-opt %s --target=sm_90a | filecheck %s
// RUN: tile-opt %s --target=sm_90a | tile-opt --target=sm_90a --emit=source | filecheck %s --check-prefix=SOURCE

!bytes = !tile.buf<8x32xi8, shared>
!halves = !tile.buf<8x64xf16, fragment>

// Both nibbles come from one read of a word, with no shift, mask or conversion of their own. A narrow fma rounds
// twice, so it has no paired form.
// CHECK-LABEL: @nibbles
// CHECK: %[[WORD:.*]] = nvgpu_ext.read(%q, %{{.*}}) : i32
// CHECK-NOT: arith.sitofp
// CHECK: nvgpu_ext.splice(%[[WORD]], {{.*}}) {mask = 15728655 : i64, flips = 1409311744 : i64} : f16, f16
// CHECK-DAG: arith.constant -1.032000e+03 : f16
// CHECK-DAG: arith.constant -7.200000e+01 : f16
// CHECK: nvgpu_ext.paired({{.*}}) {kind = "add"} : f16, f16
// CHECK-NEXT: nvgpu_ext.paired({{.*}}, %s, %s) {kind = "mul"} : f16, f16
// CHECK-COUNT-2: math.fma
// SOURCE: tl::splice_f16({{.*}}, 0xf0000f, 0x54006400);
func.func @nibbles(%Q: memref<8x32xi8>, %Y: memref<8x64xf16>, %s: f16) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : i32
  %c8 = arith.constant 8 : i32
  %c15 = arith.constant 15 : i32
  tile.launch (%block) in (%c1) {
    %q = tile.alloc : !bytes
    %w = tile.alloc : !halves
    tile.copy %Q[%c0, %c0] to %q : memref<8x32xi8>, !bytes
    tile.parallel (%i, %j) in (8, 64) {
      %at = arith.divui %j, %c2 : index
      %half = arith.remui %j, %c2 : index
      %which = arith.index_cast %half : index to i32
      %shift = arith.muli %which, %c4 : i32
      %byte = tile.load %q[%i, %at] : !bytes
      %wide = arith.extui %byte : i8 to i32
      %moved = arith.shrui %wide, %shift : i32
      %nibble = arith.andi %moved, %c15 : i32
      %centred = arith.subi %nibble, %c8 : i32
      %x = arith.sitofp %centred : i32 to f16
      %scaled = arith.mulf %x, %s : f16
      %y = math.fma %scaled, %s, %s : f16
      tile.store %y, %w[%i, %j] : !halves
    }
    tile.copy %w to %Y[%c0, %c0] : !halves, memref<8x64xf16>
  } {threads = 32}
  return
}

// A masked load of narrow elements is predicated, and a copy converts two at a time. A test against a multiple of the
// run's length is the same for the whole run, so it loses the `& 7`.
// CHECK-LABEL: @quantise
// CHECK: nvgpu_ext.load_vector(%X, %{{[^,]*}}, %in, %{{[^,]*}}, %{{[^,]*}}) {bytes = 16
// CHECK-NOT: arith.andi
// CHECK: arith.select
// CHECK: %[[LOW:.*]], %[[HIGH:.*]] = nvgpu_ext.paired({{.*}}) {kind = "saturate"} : f8E4M3FN, f8E4M3FN
// CHECK-NEXT: nvgpu_ext.write_pair(%[[LOW]], %[[HIGH]], %out,
// SOURCE: tl::load_global_16_if(
func.func @quantise(%X: memref<504xbf16>, %Y: memref<512xf8E4M3FN>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = arith.constant 504 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%c1) {
    %x = tile.alloc : !tile.buf<512xf32, fragment>
    tile.copy %X[%c0] to %x : memref<504xbf16>, !tile.buf<512xf32, fragment>
    tile.parallel (%j) in (512) {
      %inside = arith.cmpi slt, %j, %end : index
      %value = tile.load %x[%j] : !tile.buf<512xf32, fragment>
      %kept = arith.select %inside, %value, %one : f32
      tile.store %kept, %x[%j] : !tile.buf<512xf32, fragment>
    }
    tile.copy %x to %Y[%c0] : !tile.buf<512xf32, fragment>, memref<512xf8E4M3FN>
  } {threads = 32}
  return
}

// Only a clamp to the type's own range is what the instruction does.
// CHECK-LABEL: @clamped
// CHECK: arith.maximumf
// CHECK: nvgpu_ext.paired({{.*}}) {kind = "saturate"} : f8E4M3FN, f8E4M3FN
// CHECK: nvgpu_ext.paired({{.*}}) {kind = "round"} : f8E5M2, f8E5M2
func.func @clamped(%X: memref<2048xf32>, %Y: memref<2048xf8E4M3FN>, %Z: memref<2048xf8E5M2>) {
  %c1 = arith.constant 1 : index
  %most = arith.constant 448.0 : f32
  %least = arith.constant -448.0 : f32
  tile.launch (%block) in (%c1) {
    tile.parallel (%i) in (2048) {
      %x = tile.load %X[%i] : memref<2048xf32>
      %low = arith.minimumf %x, %most : f32
      %both = arith.maximumf %low, %least : f32
      %y = arith.truncf %both : f32 to f8E4M3FN
      tile.store %y, %Y[%i] : memref<2048xf8E4M3FN>
      %z = arith.truncf %both : f32 to f8E5M2
      tile.store %z, %Z[%i] : memref<2048xf8E5M2>
    }
  }
  return
}
