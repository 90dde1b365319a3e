// RUN: tile-opt %s -p 'tile-set-target{target=sm_90a},tile-simplify' | filecheck %s --check-prefixes=CHECK,FREE
// RUN: tile-opt %s -p 'tile-set-target{target=dav-2201},tile-simplify' | filecheck %s --check-prefixes=CHECK,FREE
// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-simplify' | filecheck %s --check-prefixes=CHECK,COSTLY

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!v = memref<?xf32>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!part = !tile.buf<32x64xf32, fragment>

// CHECK-LABEL: func.func @fill_then_gemm(
// CHECK-NOT: tile.fill
// CHECK: %[[TRUE:.*]] = arith.constant true
// CHECK: tile.gemm %a, %a, %c clear %[[TRUE]]
func.func @fill_then_gemm(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %zero, %c : !acc
    tile.gemm %a, %a, %c : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// mma.sync cannot overwrite, so it keeps the fill rather than test every trip.
// CHECK-LABEL: func.func @fill_then_loop(
// FREE-NOT: tile.fill
// FREE: %[[FIRST:.*]] = arith.cmpi eq, %k, %c0
// FREE: tile.gemm %a, %a, %c clear %[[FIRST]]
// COSTLY: tile.fill
// COSTLY: tile.gemm %a, %a, %c :
func.func @fill_then_loop(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %c128 step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @own_clear(
// FREE: %[[EITHER:.*]] = arith.ori %{{.*}}, %flag
// FREE: clear %[[EITHER]]
// COSTLY: clear %flag
func.func @own_clear(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %c128 step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c clear %flag : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @loop_may_be_empty(
// CHECK: tile.fill
// CHECK: tile.gemm %a, %a, %c :
func.func @loop_may_be_empty(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %n step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @gemm_may_be_skipped(
// CHECK: tile.fill
// CHECK: tile.gemm %a, %a, %c :
func.func @gemm_may_be_skipped(%X: !h, %Y: !m, %flag: i1, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %zero, %c : !acc
    scf.if %flag {
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @read_before_gemm(
// CHECK: tile.fill
// CHECK: tile.gemm %a, %a, %c :
func.func @read_before_gemm(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %zero, %c : !acc
    scf.for %k = %c0 to %c128 step %c64 {
      tile.copy %X[%block, %k] to %a : !h, !a
      tile.copy %c to %Y[%block, %c0] : !acc, !m
      tile.gemm %a, %a, %c : !a, !a, !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @not_zero(
// CHECK: tile.fill
// CHECK: tile.gemm %a, %a, %c :
func.func @not_zero(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %one, %c : !acc
    tile.gemm %a, %a, %c : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @part_is_zeroed(
// CHECK: tile.fill %zero, %top
// CHECK: tile.gemm %a, %a, %c :
func.func @part_is_zeroed(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.fill %one, %c : !acc
    %top = tile.slice %c[%c0, %c0] : !acc to !part
    tile.fill %zero, %top : !part
    tile.gemm %a, %a, %c : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @same_points(
// CHECK: tile.parallel
// CHECK-NOT: tile.parallel
// CHECK: tile.store {{.*}}, %c[
// CHECK-NOT: tile.parallel
// CHECK: tile.store {{.*}}, %d[
func.func @same_points(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.fill %one, %c : !acc
    tile.fill %one, %d : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %d[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @reads_other_points(
// CHECK-COUNT-2: tile.parallel
func.func @reads_other_points(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.fill %one, %c : !acc
    tile.fill %one, %d : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%j, %i] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %d[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @overwrites_other_points(
// CHECK-COUNT-2: tile.parallel
func.func @overwrites_other_points(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.fill %one, %c : !acc
    tile.fill %one, %d : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%j, %i] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %d[%i, %j] : !acc
    }
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @other_extents(
// CHECK-COUNT-2: tile.parallel
func.func @other_extents(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.fill %one, %c : !acc
    tile.fill %one, %d : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.parallel (%i, %j) in (32, 64) {
      %x = tile.load %d[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %d[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @copy_between(
// CHECK-COUNT-2: tile.parallel
func.func @copy_between(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %d = tile.alloc : !acc
    tile.fill %one, %c : !acc
    tile.fill %one, %d : !acc
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.parallel (%i, %j) in (64, 64) {
      %x = tile.load %c[%i, %j] : !acc
      %y = arith.mulf %x, %x : f32
      tile.store %y, %c[%i, %j] : !acc
    }
    tile.copy %c to %Y[%block, %c0] : !acc, !m
    tile.copy %d to %Y[%block, %c0] : !acc, !m
  }
  return
}

// CHECK-LABEL: func.func @through_a_memref(
// CHECK-COUNT-2: tile.parallel
func.func @through_a_memref(%Y: !v) {
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  tile.launch (%block) in (%c1) {
    tile.parallel (%i) in (64) {
      tile.store %one, %Y[%i] : !v
    }
    tile.parallel (%i) in (64) {
      tile.store %one, %Y[%i] {add} : !v
    }
  }
  return
}

// Every pass ends by merging equal scalars, deciding constant branches and dropping what nothing uses.
// CHECK-LABEL: func.func @leftovers(
// CHECK: tile.launch
// CHECK-NEXT: %row = arith.muli
// CHECK-NEXT: %plus = arith.constant 0.0
// CHECK-NEXT: %minus = arith.constant -0.0
// CHECK-NEXT: tile.store %plus, %Y[%row, %c0]
// CHECK-NEXT: tile.store %minus, %Y[%row, %c1]
// CHECK-NEXT: }
func.func @leftovers(%Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %c = tile.alloc : !acc
    %unused = tile.alloc : !acc
    %row = arith.muli %block, %c64 : index
    %again = arith.muli %block, %c64 : index
    %plus = arith.constant 0.0 : f32
    %minus = arith.constant -0.0 : f32
    scf.for %k = %c0 to %n step %c64 {
      %dead = tile.load %Y[%k, %k] : !m
    }
    scf.if %true {
      tile.store %plus, %Y[%row, %c0] : !m
    }
    tile.store %minus, %Y[%again, %c1] : !m
  }
  return
}
