// RUN: tile-opt %s -p 'cse, dce' | filecheck %s
// RUN: tile-opt %s --pass-pipeline='builtin.module(func.func(),func.func(cse),canonicalize)' | filecheck %s
// RUN: tile-opt %s -pass-pipeline='builtin.module()' | filecheck %s --check-prefix=UNCHANGED
// RUN: tile-opt %s -p cse,dce --mlir-print-ir-after-all --mlir-timing 2>&1 | filecheck %s --check-prefix=STEPS
// RUN: tile-opt -p 'cse, dce' --print-pipeline | filecheck %s --check-prefix=PRINTED
// RUN: tile-opt --cse %s -dce | filecheck %s
// RUN: tile-opt --dce --tile-set-target=target=sm_80 -p cse,dce --canonicalize --print-pipeline \
// RUN:   | filecheck %s --check-prefix=FLAGS
// RUN: tile-opt %s --cse --dce --mlir-print-ir-before=cse --mlir-print-ir-after cse 2>&1 \
// RUN:   | filecheck %s --check-prefix=DUMPS
// RUN: tile-opt %s --target=sm_80 --mlir-print-ir-before=tile-lower-to-nvgpu 2>&1 \
// RUN:   --mlir-print-ir-after=tile-lower-to-nvgpu,tile-peel | filecheck %s --check-prefix=GROUP

// CHECK-LABEL: @twice
// CHECK-NEXT: %a = arith.cmpi
// CHECK-NEXT: %both = arith.xori %c, %a
// CHECK-NEXT: %again = arith.andi %both, %a
// UNCHANGED: %b = arith.cmpi
// STEPS: IR Dump After cse
// STEPS: IR Dump After dce
// STEPS: {{[0-9.]+}}% parse
// STEPS: 100.0% total
// PRINTED: builtin.module(cse,dce)
// FLAGS: builtin.module(dce,tile-set-target{target="sm_80"},cse,dce,canonicalize)
// DUMPS: IR Dump Before cse
// DUMPS: %b = arith.cmpi
// DUMPS: IR Dump After cse
// DUMPS-NOT: {{%b =|IR Dump}}
// GROUP: IR Dump After tile-peel
// GROUP: IR Dump Before tile-drain-wgmma
// GROUP: IR Dump After tile-finish-kernels
func.func @twice(%m: index, %n: index, %c: i1) {
  %a = arith.cmpi slt, %m, %n : index
  %b = arith.cmpi slt, %m, %n : index
  %both = arith.xori %c, %a : i1
  %again = arith.andi %both, %b : i1
  cf.assert %again, "in order"
  return
}
