// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-specialise,tile-version-masks' | filecheck %s

!m = memref<16x64xf16>

// Only the bound gets a second version. An equality may hold in the middle of a run, which its ends do not show.
// CHECK-LABEL: @masked
// CHECK: %[[FIRST:.*]] = arith.cmpi slt, %{{[0-9]+}}, %n
// CHECK-NEXT: %[[LAST:.*]] = arith.cmpi slt, %{{[0-9]+}}, %n
// CHECK-NEXT: %[[WHOLE:.*]] = arith.cmpi eq, %[[FIRST]], %[[LAST]]
// CHECK-NEXT: scf.if %[[WHOLE]] {
// CHECK-NEXT: scf.if %[[FIRST]] {
// CHECK: } else {
// CHECK-NEXT: scf.if %below {
// CHECK: scf.if %other {
// CHECK-NEXT: tile.store %x, %Z
// CHECK-NOT: tile.store
// CHECK: tile.variant = "fast"
func.func @masked(%Y: !m, %Z: !m, %n: index, %x: f16) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%c1) {
    tile.parallel (%i, %j) in (16, 64) {
      %below = arith.cmpi slt, %j, %n : index
      scf.if %below {
        tile.store %x, %Y[%i, %j] : !m
      }
      %other = arith.cmpi ne, %j, %n : index
      scf.if %other {
        tile.store %x, %Z[%i, %j] : !m
      }
    }
  } {threads = 64}
  return
}
