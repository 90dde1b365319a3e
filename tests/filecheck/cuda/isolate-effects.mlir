// RUN: tile-opt %s --mlir-print-op-generic | tile-opt -p 'tile-set-target{target=sm_80},tile-isolate-effects' | tile-opt | filecheck %s

!counts = !tile.buf<8xi32, fragment>

func.func @effects(%N: memref<1xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  tile.launch (%b) in (%n) {
    // A block's atomic is made by one point, and all threads read its result.
    // CHECK:      %ticket_shared = tile.alloc : !tile.buf<1xi32, shared>
    // CHECK-NEXT: tile.parallel (%[[ONLY:.*]]) in (1) {
    // CHECK-NEXT:   %[[OLD:.*]] = tile.atomic(%N, %c0, %one) {kind = "add"} : i32
    // CHECK-NEXT:   tile.store %[[OLD]], %ticket_shared[%[[ONLY]]]
    // CHECK:      %[[TICKET:.*]] = tile.load %ticket_shared[
    // CHECK-NEXT: tile.parallel (%{{.*}}) in (1) {
    // CHECK-NEXT:   tile.print(%[[TICKET]]) {line = "ticket {}"}
    %ticket = tile.atomic(%N, %c0, %one) {kind = "add"} : i32
    tile.print(%ticket) {line = "ticket {}"}

    // A point's atomic stays where it is, and its tile leaves the registers.
    // CHECK:      %counts = tile.alloc : !tile.buf<8xi32, shared>
    // CHECK:      tile.parallel (%i) in (64) {
    // CHECK-NEXT:   tile.atomic(%counts, %c0, %one) {kind = "max"} : i32
    %counts = tile.alloc : !counts
    tile.fill %one, %counts : !counts
    tile.parallel (%i) in (64) {
      %old = tile.atomic(%counts, %c0, %one) {kind = "max"} : i32
    }
  }
  return
}
