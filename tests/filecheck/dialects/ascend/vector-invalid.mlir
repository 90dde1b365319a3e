// RUN: tile-opt %s --split-input-file --verify-diagnostics

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{Add takes f16, f32, i16, i32, not bf16}}
    ascend.binary(%x, %x, %x) {function = "Add", type = "bf16", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{ascend.unary is one of Exp, Ln, Sqrt, Abs, Not, not Sin}}
    ascend.unary(%x, %x) {function = "Sin", type = "f32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{the scalar of this Adds is f32, but %n is index}}
    ascend.binary_scalar(%x, %x, %n) {function = "Adds", type = "f32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    %k = arith.constant 33 : i32
    // expected-error @below {{'scalar' of ascend.binary_scalar is from 0 to 32, not 33}}
    ascend.binary_scalar(%x, %x, %k) {function = "ShiftRight", type = "i32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    %a = tile.alloc : !tile.buf<16x16xf32, l1>
    // expected-error @below {{the source of ascend.unary lies in ub, but %a is in l1}}
    ascend.unary(%x, %a) {function = "Exp", type = "f32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{ascend.copy_lanes takes 'mask' and 'repeats'}}
    ascend.copy_lanes(%x, %x) {function = "Copy", type = "f32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{'mask' of ascend.cast is from 1 to 64, not 128}}
    ascend.cast(%x, %x) {function = "Cast", type = "f16", source_type = "f32", mode = "RINT", mask = 128, repeats = 1, block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 8, 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{'repeats' of ascend.unary is from 1 to 255, not 256}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", mask = 64, repeats = 256, block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 8, 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{a stride of ascend.unary is from 0 to 255, not 256}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", mask = 64, repeats = 1, block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 8, 256>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{the destination's block stride cannot be 0}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", mask = 64, repeats = 1, block_strides = array<i64: 0, 1>, repeat_strides = array<i64: 8, 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{'steps' needs 2 entries here, not 1}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", count = 8, trips = array<i64: 2>, steps = array<i64: 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{ascend.unary takes 0 or 2 offsets, not 1}}
    ascend.unary(%x, %x, %n) {function = "Exp", type = "f32", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{the source of ascend.unary starts on 32 bytes, not at byte 12}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", count = 8, starts = array<i64: 64, 3>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{ascend.unary touches bytes 0 to 768 of %x, which has 512}}
    ascend.unary(%x, %x) {function = "Exp", type = "f32", mask = 64, repeats = 3, block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 8, 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{there is no Cast from f16 to bf16}}
    ascend.cast(%x, %x) {function = "Cast", type = "bf16", source_type = "f16", mode = "RINT", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{a Cast from f32 to bf16 rounds by RINT, FLOOR, CEIL, ROUND, TRUNC, not NONE}}
    ascend.cast(%x, %x) {function = "Cast", type = "bf16", source_type = "f32", mode = "NONE", count = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{i32 is compared by EQ, not LT}}
    ascend.compare(%x, %x, %x) {function = "Compare", type = "i32", mode = "LT", count = 64}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{a comparison takes whole repeats of 64 elements, not 100}}
    ascend.compare(%x, %x, %x) {function = "Compare", type = "f32", mode = "LT", count = 100}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{Brcb takes 1 to 255 repeats of 8 elements, not 12 elements}}
    ascend.broadcast_blocks(%x, %x) {function = "Brcb", type = "f32", count = 12}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{the mode of ascend.reduce_repeat is SUM, MAX or MIN, not MUL}}
    ascend.reduce_repeat(%x, %x) {function = "ReduceRepeat", type = "f32", mode = "MUL", mask = 64, repeats = 1, block_strides = array<i64: 1, 1>, repeat_strides = array<i64: 8, 8>}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{the only mode of ascend.unary is EXACT, for Exp, Sqrt, Div of f32}}
    ascend.unary(%x, %x) {function = "Ln", type = "f32", count = 8, mode = "EXACT"}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{Sort32 takes 1 to 255 runs of 32 elements, not 40 elements}}
    ascend.sort_runs(%x, %x, %x) {function = "Sort32", type = "f32", count = 40}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{MrgSort takes 2 to 4 lists of 1 to 4095 records, not [8]}}
    ascend.merge(%x, %x) {function = "MrgSort", type = "f32", count = 8, lengths = array<i64: 8>, spacing = 8}
  }
  return
}

// -----

func.func @f(%n: index) {
  tile.launch (%b) in (%n) {
    %x = tile.alloc : !tile.buf<128xf32, ub, #tile.layout<"[128:1]">>
    // expected-error @below {{these lists have 16 records, not 8}}
    ascend.merge(%x, %x) {function = "MrgSort", type = "f32", count = 8, lengths = array<i64: 8, 8>, spacing = 8}
  }
  return
}
