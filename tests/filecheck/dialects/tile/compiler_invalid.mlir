// RUN: tile-opt %s --split-input-file --verify-diagnostics


func.func @empty_ring(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @below {{tile.ring needs at least 1 slot, not 0}}
    %ring = tile.ring() {slots = 0} : !tile.counter
  }
  return
}

// -----


func.func @empty_channel(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @below {{tile.channel needs at least 1 slot, not 0}}
    %ready = tile.channel() {source = "a", dest = "b", slots = 0} : !tile.tokens
  }
  return
}

// -----


func.func @too_far_ahead(%n: index) {
  tile.launch (%block) in (%n) {
    %ring = tile.ring() {slots = 2} : !tile.counter
    // expected-error @below {{'ahead' is 3, but the ring has 2 slots}}
    %at = tile.position(%ring) {ahead = 3} : i32
  }
  return
}

// -----


func.func @foreign_ring(%ring: !tile.counter, %n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @below {{the ring of tile.position must come from a tile.ring}}
    %at = tile.position(%ring) : i32
  }
  return
}

// -----


func.func @foreign_channel(%ready: !tile.tokens, %n: index) {
  tile.launch (%block) in (%n) {
    %ring = tile.ring() {slots = 2} : !tile.counter
    // expected-error @below {{the channel of tile.wait must come from a tile.channel}}
    tile.wait(%ready, %ring)
  }
  return
}

// -----


func.func @other_size(%n: index) {
  tile.launch (%block) in (%n) {
    %ring = tile.ring() {slots = 2} : !tile.counter
    %ready = tile.channel() {source = "a", dest = "b", slots = 3} : !tile.tokens
    // expected-error @below {{the channel has 3 slots but the ring has 2}}
    tile.signal(%ready, %ring)
  }
  return
}

// -----

!a = !tile.buf<64x64xf16, shared>
!s = !tile.buf<64x64xf32, shared>

func.func @slot_type(%n: index) {
  tile.launch (%block) in (%n) {
    %ring = tile.ring() {slots = 2} : !tile.counter
    %t = tile.alloc : !a
    // expected-error @below {{a slot has its tile's type}}
    %slot = tile.slot(%t, %ring) : !s
  }
  return
}

// -----


func.func @either_type(%n: index) {
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    // expected-error @below {{tile.either takes and gives one type, not index and f32}}
    %mine = tile.either(%n, %one) : f32
  }
  return
}

// -----


func.func @undefined_operand(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @below {{%ring is not defined here}}
    tile.advance(%ring)
  }
  return
}

// -----


func.func @unknown_attribute(%n: index) {
  tile.launch (%block) in (%n) {
    // expected-error @below {{colour}}
    tile.fence() {engine = "threads", colour = 1}
  }
  return
}

// -----

!m = memref<?x?xf32>

func.func @stride(%X: !m) {
  // expected-error @below {{a memref of rank 2 has no dimension 2}}
  %pitch = tile.stride(%X) {dim = 2} : index
  return
}

// -----


func.func @on_the_host() {
  // expected-error @below {{tile.launch}}
  tile.barrier() {engine = "threads"}
  return
}

// -----

// expected-error @below {{is not a layout; one looks like}}
!t = !tile.buf<8xf32, shared, #tile.layout<"[8:0]">>

// -----

// expected-error @below {{is not a layout; one looks like}}
!t = !tile.buf<8xf32, shared, #tile.layout<"[8:1] ^16">>
