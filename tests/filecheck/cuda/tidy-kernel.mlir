// RUN: tile-opt %s -p tile-tidy-kernel | filecheck %s

module attributes {tile.target = "sm_90a", tile.passed = "tile-convert-to-nvgpu"} {
  // CHECK-LABEL: @branches
  // CHECK: scf.if %p {
  // CHECK-NEXT: nvgpu_ext.proxy_fence
  // CHECK-NEXT: nvgpu_ext.commit_group
  // CHECK-NEXT: }
  // CHECK-NEXT: scf.if %q {
  func.func @branches(%n: index, %p: i1, %q: i1) {
    tile.launch (%block) in (%n) {
      scf.if %p {
        nvgpu_ext.proxy_fence()
      }
      scf.if %p {
        nvgpu_ext.commit_group() {queue = "cp_async"}
      }
      scf.if %q {
        nvgpu_ext.proxy_fence()
      }
    }
    return
  }

  // CHECK-LABEL: @scalars
  // CHECK: %[[FACTOR:.*]] = arith.constant 32 : i32
  // CHECK: %exact = arith.muli %x, %[[FACTOR]]
  // CHECK: %[[WRAPS:.*]] = arith.muli %y, %c4 : i32
  // CHECK: %wrapped = arith.shrsi %[[WRAPS]], %c1
  // CHECK: %not_less = arith.cmpi sge, %exact, %wrapped
  func.func @scalars(%n: index, %x: i32, %y: i32) {
    %c1 = arith.constant 1 : i32
    %c4 = arith.constant 4 : i32
    %c8 = arith.constant 8 : i32
    %true = arith.constant true
    tile.launch (%block) in (%n) {
      %0 = arith.muli %x, %c4 overflow<nsw> : i32
      %exact = arith.muli %0, %c8 overflow<nsw> : i32
      %1 = arith.muli %y, %c4 : i32
      %wrapped = arith.shrsi %1, %c1 : i32
      %less = arith.cmpi slt, %exact, %wrapped : i32
      %not_less = arith.xori %less, %true : i1
      scf.if %not_less {
        nvgpu_ext.proxy_fence()
      }
    }
    return
  }
}
