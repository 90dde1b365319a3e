// Ops take the position of their name. A location in the text wins, even through an alias defined later.
// RUN: tile-opt %s --mlir-print-debuginfo | filecheck %s
// RUN: tile-opt %s --mlir-print-debuginfo --mlir-print-op-generic | tile-opt --mlir-print-debuginfo | filecheck %s

func.func @f() {
  // CHECK: %here = arith.constant 0 : index loc("{{.*}}locations.mlir":7:11)
  %here = arith.constant 0 : index
  // CHECK-NEXT: loc("kernel.py":3:4)
  %aliased = arith.constant 1 : index loc(#loc1)
  // CHECK-NEXT: loc("inner"("kernel.py":3:4))
  %nested = arith.constant 2 : index loc(#loc2)
  // CHECK-NEXT: loc("kernel.py":5:6)
  %range = arith.constant 3 : index loc("kernel.py":5:6 to :9)
  return
}
#loc1 = loc("kernel.py":3:4)
#loc2 = loc("inner"(#loc1))
