// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-split-live-ranges' | filecheck %s

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!part = !tile.buf<32x64xf32, fragment>

// CHECK-LABEL: func.func @two_values(
// CHECK: %c = tile.alloc
// CHECK-NEXT: to %c :
// CHECK-NEXT: tile.copy %c to
// CHECK-NEXT: %c_1 = tile.alloc
// CHECK-NEXT: tile.fill %zero, %c_1
// CHECK-NEXT: tile.copy %c_1 to
func.func @two_values(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %c : !h, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.fill %zero, %c : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @one_value_a_trip(
// CHECK-NOT: tile.alloc
// CHECK: scf.for
// CHECK-NEXT: tile.alloc
func.func @one_value_a_trip(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %c : !h, !acc
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @carried_to_next_trip(
// CHECK: tile.alloc
// CHECK-NOT: tile.alloc
// CHECK: tile.fill
// CHECK-NOT: tile.alloc
func.func @carried_to_next_trip(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %c to %Y[%block, %c0] : !acc, !m
      tile.copy %X[%block, %k] to %c : !h, !acc
    }
  }
  return
}

// CHECK-LABEL: func.func @read_after_a_loop_that_may_be_empty(
// CHECK: %c = tile.alloc
// CHECK-NEXT: tile.fill %zero, %c :
// CHECK-NOT: tile.alloc
// CHECK: tile.copy %c to
func.func @read_after_a_loop_that_may_be_empty(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %c : !h, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @read_after_a_loop_with_trips(
// CHECK: tile.fill %zero, %c :
// CHECK-NEXT: %c_1 = tile.alloc
// CHECK-NEXT: scf.for
// CHECK: tile.copy %c_1 to
func.func @read_after_a_loop_with_trips(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %c128 step %c64 {
      tile.copy %X[%block, %k] to %c : !h, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @written_in_some_trips(
// CHECK: tile.alloc
// CHECK-NEXT: scf.for
// CHECK-NOT: tile.alloc
func.func @written_in_some_trips(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      %first = arith.cmpi eq, %k, %c0 : index
      scf.if %first {
        tile.copy %X[%block, %k] to %c : !h, !acc
      }
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @written_on_both_sides(
// CHECK: scf.for
// CHECK-NEXT: tile.alloc
// CHECK-NEXT: scf.if
// CHECK-NOT: tile.alloc
func.func @written_on_both_sides(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.for %k = %c0 to %n step %c64 {
      scf.if %flag {
        tile.copy %X[%block, %k] to %c : !h, !acc
      } else {
        tile.fill %zero, %c : !acc
      }
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @within_each_side(
// CHECK: scf.if
// CHECK-NEXT: tile.alloc
// CHECK: else
// CHECK-NEXT: tile.alloc
func.func @within_each_side(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    scf.if %flag {
      tile.copy %X[%block, %c0] to %c : !h, !acc
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    } else {
      tile.fill %zero, %c : !acc
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// Neither a slice nor a smaller parallel ends the old value.
// CHECK-LABEL: func.func @partly_written(
// CHECK: tile.alloc
// CHECK-NOT: tile.alloc
func.func @partly_written(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %top = tile.slice %c[%c0, %c0] : !acc to !part
    tile.fill %zero, %c : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.fill %one, %top : !part
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.parallel (%i, %j) in (32, 64) {
      tile.store %one, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @overwritten_by_points(
// CHECK: %c_1 = tile.alloc
// CHECK-NEXT: tile.parallel
func.func @overwritten_by_points(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.parallel (%i, %j) in (64, 64) {
      tile.store %one, %c[%j, %i] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @overwritten_by_some_points(
// CHECK: tile.alloc
// CHECK-NOT: tile.alloc
func.func @overwritten_by_some_points(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.parallel (%i, %j) in (64, 64) {
      scf.if %flag { tile.store %one, %c[%i, %j] : !acc }
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @slice_follows_its_tile(
// CHECK: scf.for
// CHECK-NEXT: %c = tile.alloc
// CHECK: %top = tile.slice %c[
// CHECK-NEXT: tile.copy %top
func.func @slice_follows_its_tile(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %top = tile.slice %c[%c0, %c0] : !acc to !part
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %c : !h, !acc
      tile.copy %top to %Y[%block, %k] : !part, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @cleared_on_first_trip(
// CHECK: scf.for %outer
// CHECK-NEXT: %c = tile.alloc
// CHECK-NEXT: scf.for %k
func.func @cleared_on_first_trip(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    scf.for %outer = %c0 to %n step %c1 {
      scf.for %k = %c0 to %c128 step %c64 {
        %first = arith.cmpi eq, %k, %c0 : index
        tile.gemm %a, %a, %c clear %first : !a, !a, !acc
      }
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}

// CHECK-LABEL: func.func @cleared_on_another_trip(
// CHECK: %c = tile.alloc
// CHECK-NEXT: tile.fill
// CHECK-NOT: tile.alloc
func.func @cleared_on_another_trip(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %zero, %c : !acc
    scf.for %outer = %c0 to %n step %c1 {
      scf.for %k = %c0 to %c128 step %c64 {
        %second = arith.cmpi eq, %k, %c64 : index
        tile.gemm %a, %a, %c clear %second : !a, !a, !acc
      }
      tile.copy %c to %Y[%block, %c0] : !acc, !m
    }
  }
  return
}
