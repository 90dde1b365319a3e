// RUN: tile-opt %s --target=sm_80 --emit=source | filecheck %s

// CHECK-LABEL: extern "C" int early(
// CHECK-NOT: Every assertion
// CHECK: if (!small) return -1;  // n is too large
// CHECK: tl::launch(early_kernel,
func.func @early(%Y: memref<?xf32>, %n: index, %x: f32) {
  %c8 = arith.constant 8 : index
  %small = arith.cmpi slt, %n, %c8 : index
  cf.assert %small, "n is too large"
  tile.launch (%block) in (%n) {
    tile.store %x, %Y[%block] : memref<?xf32>
  }
  return
}

// CHECK-LABEL: extern "C" int late(
// CHECK: // Every assertion comes first
// CHECK-NOT: tl::launch
// CHECK: const bool positive = tl::widen_f16(h) > tl::widen_f16(tl::round_to_f16(0.5f));
// CHECK: if (!positive) return -1;  // h is too small
// CHECK-NOT: tl::launch
// CHECK: {{^  }$}}
// CHECK-NOT: return -1
// CHECK: tl::launch(late_kernel,
// CHECK-NOT: return -1
func.func @late(%Y: memref<?xf32>, %n: index, %x: f32, %h: f16) {
  tile.launch (%block) in (%n) {
    tile.store %x, %Y[%block] : memref<?xf32>
  }
  %half = arith.constant 0.5 : f16
  %positive = arith.cmpf ogt, %h, %half : f16
  cf.assert %positive, "h is too small"
  return
}
