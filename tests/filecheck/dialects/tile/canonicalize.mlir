// RUN: tile-opt %s -p canonicalize | filecheck %s

!t = !tile.buf<16x16xf16, shared>
!half = !tile.buf<8x16xf16, shared>
!acc = !tile.buf<16x16xf32, fragment>

// CHECK-LABEL: @a_slice_of_everything_is_its_tile
func.func @a_slice_of_everything_is_its_tile(%n: index, %v: f16) {
  %c0 = arith.constant 0 : index
  tile.launch (%b) in (%n) {
    // CHECK:      %t = tile.alloc
    // CHECK-NEXT: %top = tile.slice %t
    // CHECK-NEXT: tile.fill %v, %t :
    // CHECK-NEXT: tile.fill %v, %top :
    %t = tile.alloc : !t
    %all = tile.slice %t[%c0, %c0] : !t to !t
    %top = tile.slice %all[%c0, %c0] : !t to !half
    tile.fill %v, %all : !t
    tile.fill %v, %top : !half
  }
  return
}

// CHECK-LABEL: @a_copy_to_itself_goes_unless_it_is_another_blocks
func.func @a_copy_to_itself_goes_unless_it_is_another_blocks(%n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%b) in (%n) {
    // CHECK:      %t = tile.alloc
    // CHECK-NEXT: tile.copy %t on %c1 to %t
    // CHECK-NEXT: }
    %t = tile.alloc : !t
    tile.copy %t to %t : !t, !t
    tile.copy %t on %c1 to %t : !t, !t
  } {cluster_dims = array<i64: 2>}
  return
}

// CHECK-LABEL: @a_gemm_that_never_clears
func.func @a_gemm_that_never_clears(%n: index, %maybe: i1) {
  %never = arith.constant false
  tile.launch (%b) in (%n) {
    // CHECK:      tile.gemm %a, %a, %c :
    // CHECK-NEXT: tile.gemm %a, %a, %c clear %maybe
    %a = tile.alloc : !t
    %c = tile.alloc : !acc
    tile.gemm %a, %a, %c clear %never : !t, !t, !acc
    tile.gemm %a, %a, %c clear %maybe : !t, !t, !acc
  }
  return
}
