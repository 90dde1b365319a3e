// RUN: tile-opt %s --verify-diagnostics -p tile-expand-scales,tile-split-live-ranges,tile-place,tile-infer-layout \
// RUN:   | filecheck %s

!a = !tile.buf<128x128xi8, shared>
!b = !tile.buf<48x128xi8, shared>
!sa = !tile.buf<128x2xi8, shared>
!sb = !tile.buf<48x8xi8, shared>
!fine = !tile.buf<48x16xi8, shared>
!floats = !tile.buf<48x8xf16, shared>
!fp8 = !tile.buf<48x256xf8E5M2, shared>
!acc = !tile.buf<128x48xf32, fragment>

builtin.module attributes {tile.target = "sm_100a"} {

// Scales are repeated to one for 32 elements, padded to 128 rows, and fetched by the thread that issues the gemm.
// CHECK-LABEL: func.func @in_the_unit
// CHECK: %sa_laid_out = tile.alloc : !tile.buf<128x8xi8, shared, #tile.layout<"[4:4, 32:16] [2:512, 4:1]">>
// CHECK: %sa_tmem = tile.alloc : !tile.buf<128x8xi8, tmem, #tile.layout<"[4:4, 32:1w] [2:16, 4:1]">>
// CHECK: tile.copy %sa_laid_out to %sa_tmem {tile.engine = "tcgen05"}
// CHECK: %sb_tmem = tile.alloc : !tile.buf<128x8xi8, tmem
// CHECK: tile.scaled_gemm %a, %b, %acc, %{{.*}} clear %first {transpose_b, fp4_a, fp4_b, tile.engine = "tcgen05"}
func.func @in_the_unit(%n: index, %first: i1) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %sa = tile.alloc : !sa
    %sb = tile.alloc : !sb
    %acc = tile.alloc : !acc
    tile.scaled_gemm %a, %b, %acc, %sa, %sb clear %first {transpose_b, fp4_a, fp4_b} : !a, !b, !acc, !sa, !sb
  }
  return
}

// Products that bf16 holds exactly are made in it, 64 of K at a time, and only the first slab clears.
// CHECK-LABEL: func.func @multiplied_first
// CHECK: scf.for %slab
// CHECK: %a_scaled = tile.alloc : !tile.buf<128x64xbf16
// CHECK: tile.unpack_fp4
// CHECK: arith.cmpi eq, %slab
// CHECK: tile.gemm %a_scaled, %b_scaled, %acc clear
// CHECK: tile.alloc : !tile.buf<128x64xbf16
// CHECK-NOT: tile.scaled_gemm
func.func @multiplied_first(%n: index, %first: i1) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %fp8 = tile.alloc : !fp8
    %sa = tile.alloc : !sa
    %sb = tile.alloc : !sb
    %fine = tile.alloc : !fine
    %acc = tile.alloc : !acc
    // expected-remark @below {{multiplied by their scales first, since its scales do not cover multiples of 32 elements}}
    tile.scaled_gemm %a, %b, %acc, %sa, %fine clear %first {transpose_b, fp4_a, fp4_b} : !a, !b, !acc, !sa, !fine
    // expected-remark @below {{since tcgen05 is given scales only for fp8 by fp8, or fp4 by fp4}}
    tile.scaled_gemm %a, %fp8, %acc, %sa, %sb {transpose_b, fp4_a} : !a, !fp8, !acc, !sa, !sb
  }
  return
}

// CHECK-LABEL: func.func @float_scales
// CHECK: %b_scaled = tile.alloc : !tile.buf<48x64xf32
func.func @float_scales(%n: index) {
  tile.launch (%x) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b
    %sa = tile.alloc : !sa
    %sb = tile.alloc : !floats
    %acc = tile.alloc : !acc
    // expected-remark @below {{since tcgen05 takes scales of e8m0, or for fp4 of e4m3, and of one type for both operands}}
    // expected-remark @below {{with mma.sync instead of tcgen05}}
    tile.scaled_gemm %a, %b, %acc, %sa, %sb {transpose_b, fp4_a, fp4_b} : !a, !b, !acc, !sa, !floats
  }
  return
}

}
