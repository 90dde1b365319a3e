// RUN: tile-opt %s -p tile-split-live-ranges,tile-place --split-input-file --verify-diagnostics

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!odd = !tile.buf<64x12xf16, shared>
!bytes = !tile.buf<64x64xi8, shared>
!left = !tile.buf<64x32xf32, fragment>
!few = !tile.buf<8xf16, fragment>
!part = !tile.buf<32x64xf16, shared>
!six = memref<?x?x?x?x?x?xf16>
!tall = !tile.buf<257x64xf16, shared>

builtin.module attributes {tile.target = "sm_90a"} {

func.func @transposed(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{this copy is done element by element, since its window does not run along the memref's rows}}
    tile.copy %X[%block, %c0] to %a {dims = array<i64: 1, 0>} : !h, !a
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @odd_row(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !odd
    // expected-remark @below {{this copy is done element by element, since a row of the tile has 24 bytes, which is no multiple of 16}}
    tile.copy %X[%block, %c0] to %a : !h, !odd
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @odd_column(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{this copy is done element by element, since its first column is not known to be a multiple of 16 bytes}}
    tile.copy %X[%c0, %block] to %a : !h, !a
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @irregular(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{this copy is done element by element, since the memref may be empty, or its rows may not start and end on multiples of 16 bytes}}
    tile.copy %X[%block, %c0] to %a : !h, !a
  }
  return
}

// The general variant exists to take the slower routes, so it says nothing.
func.func @general_variant(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    tile.copy %X[%block, %c0] to %a : !h, !a
  } {tile.variant = "general"}
  return
}

// There is nothing to gain here, so nothing to say.
func.func @less_than_a_vector(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !few
    tile.copy %X[%c0, %block] to %a : !h, !few
  }
  return
}

func.func @converts(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !s
    // expected-remark @below {{through registers, with no prefetch, since it converts f16 to f32}}
    tile.copy %X[%block, %c0] to %a : !h, !s
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @pads(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{through registers, with no prefetch, since it pads with a value other than 0}}
    tile.copy %X[%block, %c0] to %a {pad = -0.0 : f16} : !h, !a
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @limited(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{with cp.async instead of TMA, since it has a limit}}
    tile.copy %X[%block, %c0] to %a limit [%n, %n] : !h, !a
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @into_a_slice(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %top = tile.slice %a[%n, %c0] : !a to !part
    // expected-remark @below {{with cp.async instead of TMA, since its tile is a slice that is not made of aligned bands}}
    tile.copy %X[%block, %c0] to %top : !h, !part
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @in_place(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{with cp.async instead of TMA, since the launch both writes the memref and uses it elsewhere}}
    tile.copy %X[%block, %c0] to %a : !h, !a
    // expected-remark @below {{by the threads instead of TMA, since the launch both writes}}
    tile.copy %a to %X[%block, %c0] : !a, !h
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @store_at_any_row(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    tile.fill %half_one, %a : !a
    // expected-remark @below {{by the threads instead of TMA, since an offset may be negative}}
    tile.copy %a to %X[%n, %c0] : !a, !h
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @adds_bytes(%X: memref<?x?xi8>, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !bytes
    %byte = arith.constant 1 : i8
    tile.fill %byte, %a : !bytes
    // expected-remark @below {{by the threads instead of TMA, since TMA cannot add i8}}
    tile.copy %a to %X[%block, %c0] {add} : !bytes, memref<?x?xi8>
  } {tile.aligned = array<i64: 0>}
  return
}

func.func @limited_result(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    // expected-remark @below {{by the threads instead of TMA, since it has a limit}}
    tile.copy %c to %Y[%block, %c0] limit [%n, %n] : !acc, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @part_of_a_result(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    %left = tile.slice %c[%c0, %c0] : !acc to !left
    // expected-remark @below {{in pairs of elements, since its source is no whole accumulator}}
    tile.copy %left to %Y[%block, %c0] : !left, !m
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @rank_6(%X: !six, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    // expected-remark @below {{with cp.async instead of TMA, since the memref has rank 6, and TMA takes at most 5}}
    tile.copy %X[%c0, %c0, %c0, %c0, %block, %c0] to %a : !six, !a
  } {tile.aligned = array<i64: 0>}
  return
}

func.func @tall(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !tall
    // expected-remark @below {{with cp.async instead of TMA, since the tile does not divide into boxes of at most 256 elements a side}}
    tile.copy %X[%block, %c0] to %a : !h, !tall
  } {tile.aligned = array<i64: 0, 1>}
  return
}

func.func @computed_offset(%X: !h, %I: memref<?xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %next = tile.load %I[%block] : memref<?xi32>
    tile.store %next, %I[%block] {add} : memref<?xi32>
    %row = arith.index_cast %next : i32 to index
    // expected-remark @below {{with cp.async instead of TMA, since whether or where it copies depends on a computed value}}
    tile.copy %X[%row, %c0] to %a : !h, !a
  } {tile.aligned = array<i64: 0, 1>}
  return
}

}

// -----

!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!s = !tile.buf<64x64xf32, shared>
!a3 = !tile.buf<3x64xf16, shared>
!acc3 = !tile.buf<3x64xf32, fragment>
!a32 = !tile.buf<32x64xf16, shared>
!bytes = !tile.buf<64x64xi8, shared>
!ints = !tile.buf<64x64xi32, fragment>
!b24 = !tile.buf<64x24xf16, shared>
!acc24 = !tile.buf<64x24xf32, fragment>
!b512 = !tile.buf<64x512xf16, shared>
!a65 = !tile.buf<72x64xf16, shared>

builtin.module attributes {tile.target = "sm_90a"} {

func.func @true_f32(%n: index) {
  %one = arith.constant 1.0 : f32
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !s
    %b = tile.alloc : !s
    %c = tile.alloc : !acc
    tile.fill %one, %a : !s
    tile.fill %one, %b : !s
    // expected-remark @below {{with mma.sync instead of wgmma, since true f32 is split into TF32 parts in registers}}
    tile.gemm %a, %b, %c clear %true : !s, !s, !acc
  }
  return
}

func.func @three_rows(%n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a3
    %b = tile.alloc : !a
    %c = tile.alloc : !acc3
    tile.fill %half_one, %a : !a3
    tile.fill %half_one, %b : !a
    // expected-remark @below {{without the matrix unit, since 3x64x64 is no multiple of 16x8x16}}
    tile.gemm %a, %b, %c clear %true : !a3, !a, !acc3
  }
  return
}

func.func @few_rows(%n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a32
    %c = tile.alloc : !tile.buf<32x32xf32, fragment>
    tile.fill %half_one, %a : !a32
    // expected-remark @below {{with mma.sync instead of wgmma, since 32x32x64 is no multiple of 64x8x16}}
    tile.gemm %a, %a, %c clear %true {transpose_b} : !a32, !a32, !tile.buf<32x32xf32, fragment>
  }
  return
}

func.func @bytes_by_rows(%n: index) {
  %true = arith.constant true
  %byte = arith.constant 1 : i8
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !bytes
    %b = tile.alloc : !bytes
    %c = tile.alloc : !ints
    tile.fill %byte, %a : !bytes
    tile.fill %byte, %b : !bytes
    // expected-remark @below {{with mma.sync instead of wgmma, since wgmma takes i8 only as A[M,K] and B[N,K]}}
    tile.gemm %a, %b, %c clear %true : !bytes, !bytes, !ints
  }
  return
}

func.func @narrow(%n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %b = tile.alloc : !b24
    %c = tile.alloc : !acc24
    tile.fill %half_one, %a : !a
    tile.fill %half_one, %b : !b24
    // expected-remark @below {{with mma.sync instead of wgmma, since N is 24, which is no multiple of 16}}
    tile.gemm %a, %b, %c clear %true : !a, !b24, !acc24
  }
  return
}

func.func @wide(%n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %b = tile.alloc : !b512
    %a = tile.alloc : !tile.buf<128x64xf16, shared>
    %c = tile.alloc : !tile.buf<128x512xf32, fragment>
    tile.fill %half_one, %a : !tile.buf<128x64xf16, shared>
    tile.fill %half_one, %b : !b512
    // expected-remark @below {{with mma.sync instead of wgmma, since accumulators of 65536 elements do not fit the registers}}
    tile.gemm %a, %b, %c clear %true : !tile.buf<128x64xf16, shared>, !b512, !tile.buf<128x512xf32, fragment>
  }
  return
}

func.func @slice_off_the_grid(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a65
    %b = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.fill %half_one, %a : !a65
    tile.fill %half_one, %b : !a
    %low = tile.slice %a[%c1, %c0] : !a65 to !a
    // expected-remark @below {{%low is copied before each gemm, since it is not known to lie on the grid of 8 rows by 16 columns}}
    tile.gemm %low, %b, %c clear %true : !a, !a, !acc
  }
  return
}

}

// -----

!m = memref<?x?xf32>
!h = memref<?x?xf16>
!a = !tile.buf<64x64xf16, shared>
!acc = !tile.buf<64x64xf32, fragment>
!bytes = memref<?x?xi8>
!row = !tile.buf<1x4xf16, shared>
!wide = !tile.buf<4x4096xf16, shared>
!sums = !tile.buf<1x4096xf32, fragment>

builtin.module attributes {tile.target = "dav-2201"} {

func.func @padded_operand(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    // expected-remark @below {{this copy is done through the vector cores and the workspace, since it pads with a value other than 0}}
    tile.copy %X[%block, %c0] to %a {pad = 1.0 : f16} : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    tile.copy %c to %Y[%block, %c0] : !acc, !m
  }
  return
}

func.func @negative_column(%X: !h, %Y: !m, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    // expected-remark @below {{since its first column may be negative and no multiple of 16}}
    tile.copy %X[%block, %n] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    // expected-remark @below {{since its window is not rows of the memref}}
    tile.copy %c to %Y[%block, %c0] {dims = array<i64: 1, 0>} : !acc, !m
  }
  return
}

func.func @result_as_bytes(%X: !h, %Y: !bytes, %n: index) {
  %c0 = arith.constant 0 : index
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !acc
    tile.copy %X[%block, %c0] to %a : !h, !a
    tile.gemm %a, %a, %c clear %true : !a, !a, !acc
    // expected-remark @below {{since Fixpipe cannot convert f32 to i8}}
    tile.copy %c to %Y[%block, %c0] : !acc, !bytes
  }
  return
}

func.func @thin(%n: index) {
  %true = arith.constant true
  %half_one = arith.constant 1.0 : f16
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !row
    %b = tile.alloc : !wide
    %c = tile.alloc : !sums
    tile.fill %half_one, %a : !row
    tile.fill %half_one, %b : !wide
    // expected-remark @below {{without the matrix unit, since its 1x4096 result, padded to 16x4096, or its operands do not fit in L0}}
    tile.gemm %a, %b, %c clear %true : !row, !wide, !sums
  }
  return
}

}

// -----

!a = !tile.buf<64x64xf8E4M3FN, shared>
!c = !tile.buf<64x64xf32, fragment>

builtin.module attributes {tile.target = "sm_80"} {

func.func @no_fp8_gemm(%C: memref<64x64xf32>, %n: index) {
  %true = arith.constant true
  tile.launch (%block) in (%n) {
    %a = tile.alloc : !a
    %c = tile.alloc : !c
    %one = arith.constant 1.0 : f8E4M3FN
    tile.fill %one, %a : !a
    // expected-remark @below {{the operands of this gemm are converted to f16 first, since sm_80 has no gemm of f8E4M3FN}}
    tile.gemm %a, %a, %c clear %true : !a, !a, !c
    tile.parallel (%i, %j) in (64, 64) {
      %sum = tile.load %c[%i, %j] : !c
      tile.store %sum, %C[%i, %j] : memref<64x64xf32>
    }
  }
  return
}

}
