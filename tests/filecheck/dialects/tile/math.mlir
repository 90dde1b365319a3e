// RUN: tile-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK-LABEL: @functions
func.func @functions(%x: f32, %h: f16, %n: i32) {
  // CHECK: tile.math fmod %x, %x : f32
  %a = tile.math fmod %x, %x : f32
  // CHECK: tile.math ldexp %h, %n : f16
  %b = tile.math ldexp %h, %n : f16
  // CHECK: tile.math erfc %x : f32
  %c = "tile.math"(%x) {function = "erfc"} : (f32) -> f32
  return
}

// -----

func.func @unknown(%x: f32) {
  // expected-error @below {{tile.math has no function 'sine'; it has erfc, lgamma}}
  %a = tile.math sine %x : f32
  return
}

// -----

func.func @too_few(%x: f32) {
  // expected-error @below {{tile.math hypot of f32 takes (f32, f32), not (f32)}}
  %a = tile.math hypot %x : f32
  return
}

// -----

func.func @integers(%n: i32) {
  // expected-error @below {{tile.math fmod gives a float, not i32}}
  %a = tile.math fmod %n, %n : i32
  return
}

// -----

func.func @rounded_in_a_narrow_type(%x: f16) {
  // expected-error @below {{tile.math fma_rz gives f32 or f64, not f16}}
  %a = tile.math fma_rz %x, %x, %x : f16
  return
}
