// RUN: tile-opt %s | tile-opt | filecheck %s
// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | filecheck %s

// The ops and attributes that only the compiler writes.

!m = memref<?x?xf16, strided<[?, 1]>>
!t = !tile.buf<8x64xf16, shared, #tile.layout<"[8:64] [64:1] ^128">>

func.func @f(%X: !m, %x: f32) {
  // CHECK: %regular = tile.is_regular(%X) {alignment = 16 : i64} : i1
  %regular = tile.is_regular(%X) {alignment = 16} : i1
  // CHECK-NEXT: %pitch = tile.stride(%X) {dim = 0 : i64} : index
  %pitch = tile.stride(%X) {dim = 0} : index
  // CHECK-NEXT: %cores = tile.core_count() {kind = "sm"} : index
  %cores = tile.core_count() {kind = "sm"} : index
  tile.launch (%worker) in (%cores) {
    // CHECK: %ready = tile.channel() {source = "producer", dest = "consumer", slots = 2 : i64} : !tile.tokens
    %ready = tile.channel() {source = "producer", dest = "consumer", slots = 2} : !tile.tokens
    // CHECK-NEXT: tile.role "producer" {
    tile.role "producer" {
      // CHECK-NEXT: %ring = tile.ring() {slots = 2 : i64} : !tile.counter
      %ring = tile.ring() {slots = 2} : !tile.counter
      // CHECK-NEXT: %t = tile.alloc {tile.versions = 2 : i64} : {{.*}} #tile.layout<"[8:64] [64:1] ^128">>
      %t = tile.alloc {tile.versions = 2} : !t
      // CHECK-NEXT: %slot = tile.slot(%t, %ring) {ahead = 1 : i64} : !tile.buf<8x64xf16
      %slot = tile.slot(%t, %ring) {ahead = 1} : !t
      // CHECK-NEXT: %position = tile.position(%ring) {ahead = 2 : i64} : i32
      %position = tile.position(%ring) {ahead = 2} : i32
      // CHECK-NEXT: %phase = tile.phase(%ring) : i32
      %phase = tile.phase(%ring) : i32
      // CHECK-NEXT: tile.signal(%ready, %ring) {carried}
      tile.signal(%ready, %ring) {carried}
      // CHECK-NEXT: tile.wait(%ready, %ring)
      tile.wait(%ready, %ring)
      // CHECK-NEXT: tile.advance(%ring)
      tile.advance(%ring)
      // CHECK-NEXT: tile.commit() {engine = "tma_store"}
      tile.commit() {engine = "tma_store"}
      // CHECK-NEXT: tile.await() {engine = "tma_store", pending = 1 : i64, landed}
      tile.await() {engine = "tma_store", pending = 1, landed}
      // CHECK-NEXT: tile.fence() {engine = "threads"}
      tile.fence() {engine = "threads"}
      // CHECK-NEXT: tile.barrier() {engine = "threads"}
      tile.barrier() {engine = "threads"}
      // CHECK-NEXT: %mine = tile.either(%x, %x) : f32
      %mine = tile.either(%x, %x) : f32
    }
    // CHECK: tile.role "consumer" {
    // CHECK-NEXT: }
    tile.role "consumer" {}
  }
  return
}
