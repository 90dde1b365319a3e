// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  %c6 = arith.constant 6 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      // expected-error @+1 {{'id' of ascend.set_flag is from 0 to 5, not 6}}
      ascend.set_flag(%c6) {event = "V_MTE3"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      // expected-error @+1 {{a vector core has no event MTE1_M; it has S_MTE2,}}
      ascend.wait_flag(%c0) {event = "MTE1_M"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      // expected-error @+1 {{a cube core has no event S_MTE2}}
      ascend.set_flag(%c0) {event = "S_MTE2"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      // expected-error @+1 {{Expected one of "FIX_M"}}
      ascend.set_flag(%c0) {event = "M_V"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      // expected-error @+1 {{a cube core has no pipe V; it has MTE2, MTE1, M, FIX}}
      ascend.pipe_barrier() {pipe = "V"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      // expected-error @+1 {{a vector core has no pipe FIX}}
      ascend.cross_set(%c0) {pipe = "FIX"}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c11 = arith.constant 11 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      // expected-error @+1 {{'id' of ascend.cross_wait is from 0 to 10, not 11}}
      ascend.cross_wait(%c11)
    }
  }
  return
}

// -----

func.func @f(%X: memref<?xf16>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{ascend.copy_in runs on a vector core, but stands in the role 'cube'}}
      ascend.copy_in(%u, %X, %c1, %c1, %n) {pitch = 32}
    }
  }
  return
}

// -----

func.func @f(%X: memref<?xf16>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      // expected-error @+1 {{the dst of ascend.copy_in lies in ub, but %t is in l1}}
      ascend.copy_in(%t, %X, %c1, %c1, %n) {pitch = 32}
    }
  }
  return
}

// -----

func.func @f(%Q: memref<?xi8>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{the dst of ascend.copy_out holds f16, but %Q holds i8}}
      ascend.copy_out(%Q, %u, %c1, %c1, %n) {pitch = 32}
    }
  }
  return
}

// -----

func.func @f(%X: memref<?xf16>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{'pitch' of ascend.copy_in is a multiple of 16, not 20}}
      ascend.copy_in(%u, %X, %c1, %c1, %n) {pitch = 20}
    }
  }
  return
}

// -----

func.func @f(%X: memref<?xf16>, %n: index) {
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      %v = ascend.at(%u, %c6) : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{the src of ascend.copy_out starts on a multiple of 32 bytes, but this part of %u starts at byte 12}}
      ascend.copy_out(%X, %v, %c1, %c1, %n) {pitch = 32}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{ascend.at keeps its tensor's memory and element type, f16 in ub, but this one is f16 in l1}}
      %v = ascend.at(%u, %c0) : !tile.buf<4x32xf16, l1>
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "vector" {
      %u = tile.alloc : !tile.buf<4x32xf16, ub>
      // expected-error @+1 {{the value of ascend.set_value has the type f16, not index}}
      ascend.set_value(%u, %c0, %n)
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      // expected-error @+1 {{the src of ascend.get_value lies in gm or ub, but %t is in l1}}
      %v = ascend.get_value(%t, %c0) : f16
    }
  }
  return
}

// -----

func.func @f(%X: memref<?xf16>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      // expected-error @+1 {{'height' of ascend.nd2nz is from 1 to 16384, not 20000}}
      ascend.nd2nz(%t, %X, %c1, %c1, %n) {height = 20000}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      // expected-error @+1 {{'repeats' of ascend.load_2d is from 0 to 255, not 256}}
      ascend.load_2d(%a, %t) {repeats = 256, src_stride = 1, dst_gap = 0}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %bytes = tile.alloc : !tile.buf<32x32xi8, l1>
      %b8 = tile.alloc : !tile.buf<32x32xi8, l0b>
      // expected-error @+1 {{the src of ascend.load_2d holds f16 or bf16, but %bytes holds i8}}
      ascend.load_2d(%b8, %bytes) {repeats = 2, src_stride = 1, dst_gap = 0, transpose}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c0 = arith.constant 0 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      %b = tile.alloc : !tile.buf<32x32xf16, l0b>
      // expected-error @+1 {{ascend.load_3d always transposes on the way to l0b}}
      ascend.load_3d(%b, %t, %c0) {rows = 32, columns = 32, height = 32}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  %c6 = arith.constant 6 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      // expected-error @+1 {{'first_row' of ascend.load_3d is from 0 to 0, not 6}}
      ascend.load_3d(%a, %t, %c6) {rows = 32, columns = 32, height = 32}
    }
  }
  return
}

// -----

func.func @f(%n: index, %clear: i1) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      %b = tile.alloc : !tile.buf<32x32xf16, l0b>
      %c = tile.alloc : !tile.buf<32x32xf32, l0c>
      // expected-error @+1 {{the a of ascend.mmad lies in l0a, but %b is in l0b}}
      ascend.mmad(%c, %b, %a, %clear) {m = 32, n = 32, k = 32}
    }
  }
  return
}

// -----

func.func @f(%n: index, %clear: i1) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      %b = tile.alloc : !tile.buf<32x32xf16, l0b>
      %ci = tile.alloc : !tile.buf<32x32xi32, l0c>
      // expected-error @+1 {{the c of ascend.mmad holds f32, but %ci holds i32}}
      ascend.mmad(%ci, %a, %b, %clear) {m = 32, n = 32, k = 32}
    }
  }
  return
}

// -----

func.func @f(%n: index, %clear: i1) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      %b = tile.alloc : !tile.buf<32x32xf16, l0b>
      %c = tile.alloc : !tile.buf<32x32xf32, l0c>
      // expected-error @+1 {{'k' of ascend.mmad is from 1 to 4095, not 4096}}
      ascend.mmad(%c, %a, %b, %clear) {m = 32, n = 32, k = 4096}
    }
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %t = tile.alloc : !tile.buf<32x32xf16, l1>
      %table = tile.alloc : !tile.buf<32xf32, bt>
      // expected-error @+1 {{'count' of ascend.copy_bias is a multiple of 32, not 16}}
      ascend.copy_bias(%table, %t) {count = 16}
    }
  }
  return
}

// -----

func.func @f(%Q: memref<?xi8>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %c = tile.alloc : !tile.buf<32x32xf32, l0c>
      // expected-error @+1 {{ascend.fixpipe cannot convert f32 to i8 without a scale}}
      ascend.fixpipe(%Q, %c, %c1, %c1, %n) {height = 32}
    }
  }
  return
}

// -----

func.func @f(%Q: memref<?xi8>, %n: index) {
  %c1 = arith.constant 1 : index
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %c = tile.alloc : !tile.buf<32x32xf32, l0c>
      // expected-error @+1 {{the scale of ascend.fixpipe is a normal number with 10 bits of fraction}}
      ascend.fixpipe(%Q, %c, %c1, %c1, %n) {height = 32, scale = 0.3 : f32}
    }
  }
  return
}

// -----

func.func @f(%n: index, %clear: i1) {
  tile.launch (%block) in (%n) {
    tile.role "cube" {
      %a = tile.alloc : !tile.buf<32x32xf16, l0a>
      %b = tile.alloc : !tile.buf<32x32xf16, l0b>
      %c = tile.alloc : !tile.buf<32x32xf32, l0c>
      %reserved = arith.constant 1 : i32
      // expected-error @+1 {{'unit_flag' of ascend.mmad is 0, 2 or 3, not 1}}
      ascend.mmad(%c, %a, %b, %clear, %reserved) {m = 32, n = 32, k = 32}
    }
  }
  return
}
