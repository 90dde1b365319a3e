// RUN: tile-opt %s -p 'cse, dce' | filecheck %s
// RUN: tile-opt %s --pass-pipeline='builtin.module(func.func(cse),canonicalize)' | filecheck %s
// RUN: tile-opt %s -pass-pipeline='builtin.module()' | filecheck %s --check-prefix=UNCHANGED
// RUN: tile-opt %s -p cse,dce --mlir-print-ir-after-all --mlir-timing 2>&1 | filecheck %s --check-prefix=STEPS
// RUN: tile-opt -p 'cse, dce' --print-pipeline | filecheck %s --check-prefix=PRINTED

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
func.func @twice(%m: index, %n: index, %c: i1) {
  %a = arith.cmpi slt, %m, %n : index
  %b = arith.cmpi slt, %m, %n : index
  %both = arith.xori %c, %a : i1
  %again = arith.andi %both, %b : i1
  cf.assert %again, "in order"
  return
}
