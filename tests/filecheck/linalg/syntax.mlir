// RUN: tile-opt %s | tile-opt | filecheck %s
// Each custom form, printed with the body that it implies. tests/peers/test_linalg.py has mlir-opt confirm those bodies.
!m = tensor<8x8xf32>
!h = tensor<8x8xf16>
!i = tensor<8x8xi8>
!w = tensor<8x8xi32>
!p = tensor<8x8xi1>
!v = tensor<8xf32>
!b = tensor<2x8x8xf32>
!r = tensor<2x8xf32>
#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
#all = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>

func.func @f(%m: !m, %h: !h, %i: !i, %w: !w, %p: !p, %v: !v, %b: !b, %r: !r, %z: tensor<f32>, %s: f32) {
  // CHECK: "linalg.matmul"{{.*}}(d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>
  // CHECK-COUNT-2: arith.extf
  %0 = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%h, %h : !h, !h) outs(%m : !m) -> !m

  // CHECK: "linalg.matmul"
  // CHECK-COUNT-2: arith.uitofp
  %1 = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%i, %i : !i, !i) outs(%m : !m) -> !m

  // CHECK: "linalg.contract"
  // CHECK-COUNT-2: arith.extsi
  %2 = linalg.contract indexing_maps = [#mk, #nk, #mn] ins(%i, %i : !i, !i) outs(%w : !w) -> !w

  // CHECK: "linalg.dot"
  %3 = linalg.batch_matmul ins(%b, %b : !b, !b) outs(%b : !b) -> !b
  %4 = linalg.matvec ins(%m, %v : !m, !v) outs(%v : !v) -> !v
  %5 = linalg.vecmat ins(%v, %m : !v, !m) outs(%v : !v) -> !v
  %6 = linalg.batch_matvec ins(%b, %r : !b, !r) outs(%r : !r) -> !r
  %7 = linalg.batch_vecmat ins(%r, %b : !r, !b) outs(%r : !r) -> !r
  %8 = linalg.dot ins(%v, %v : !v, !v) outs(%z : tensor<f32>) -> tensor<f32>

  // CHECK: "linalg.copy"
  // CHECK: arith.truncf
  // CHECK: arith.fptosi
  // CHECK: arith.trunci
  // CHECK: arith.sitofp
  %9 = linalg.fill ins(%s : f32) outs(%m : !m) -> !m
  %10 = linalg.copy ins(%m : !m) outs(%h : !h) -> !h
  %11 = linalg.copy ins(%m : !m) outs(%w : !w) -> !w
  %12 = linalg.copy ins(%w : !w) outs(%i : !i) -> !i
  %13 = linalg.copy ins(%w : !w) outs(%m : !m) -> !m

  // CHECK: "linalg.erf"
  %14 = linalg.abs ins(%m : !m) outs(%m : !m) -> !m
  %15 = linalg.negf ins(%m : !m) outs(%m : !m) -> !m
  %16 = linalg.reciprocal ins(%m : !m) outs(%m : !m) -> !m
  %17 = linalg.square ins(%m : !m) outs(%m : !m) -> !m
  %18 = linalg.exp ins(%m : !m) outs(%m : !m) -> !m
  %19 = linalg.log ins(%m : !m) outs(%m : !m) -> !m
  %20 = linalg.ceil ins(%m : !m) outs(%m : !m) -> !m
  %21 = linalg.floor ins(%m : !m) outs(%m : !m) -> !m
  %22 = linalg.round ins(%m : !m) outs(%m : !m) -> !m
  %23 = linalg.sqrt ins(%m : !m) outs(%m : !m) -> !m
  %24 = linalg.rsqrt ins(%m : !m) outs(%m : !m) -> !m
  %25 = linalg.tanh ins(%m : !m) outs(%m : !m) -> !m
  %26 = linalg.erf ins(%m : !m) outs(%m : !m) -> !m

  // CHECK: "linalg.max"
  // CHECK: arith.maximumf
  %27 = linalg.add ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %28 = linalg.sub ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %29 = linalg.mul ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %30 = linalg.div ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %31 = linalg.powf ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %32 = linalg.max ins(%m, %m : !m, !m) outs(%m : !m) -> !m
  %33 = linalg.min ins(%m, %m : !m, !m) outs(%m : !m) -> !m

  // CHECK: "linalg.max"
  // CHECK: arith.maxsi
  // CHECK: arith.ori
  %34 = linalg.add ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %35 = linalg.sub ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %36 = linalg.mul ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %37 = linalg.div ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %38 = linalg.div_unsigned ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %39 = linalg.max ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %40 = linalg.min ins(%w, %w : !w, !w) outs(%w : !w) -> !w
  %41 = linalg.add ins(%p, %p : !p, !p) outs(%p : !p) -> !p
  %42 = linalg.select ins(%p, %m, %m : !p, !m, !m) outs(%m : !m) -> !m

  // CHECK: kind = #linalg.elementwise_kind<sub>
  // CHECK: arith.subf
  %43 = linalg.elementwise kind=#linalg.elementwise_kind<exp> ins(%m : !m) outs(%m : !m) -> !m
  %44 = linalg.elementwise kind=#linalg.elementwise_kind<sub> indexing_maps = [#all, #column, #all]
      ins(%m, %v : !m, !v) outs(%m : !m) -> !m

  // CHECK: "linalg.reduce"
  // CHECK-NEXT: (%[[IN:.*]]: f32, %[[SUM:.*]]: f32)
  // CHECK-NEXT: arith.subf %[[SUM]], %[[IN]]
  %45 = linalg.reduce { arith.subf } ins(%m : !m) outs(%v : !v) dimensions = [1]

  // CHECK: "linalg.map"
  // CHECK: arith.cmpf oeq
  %46 = linalg.map { arith.cmpf {predicate = 1} } ins(%m, %m : !m, !m) outs(%p : !p)

  // CHECK: permutation = array<i64: 1, 0>
  // CHECK: dimensions = array<i64: 0>
  // CHECK: dimension = 1
  %47 = linalg.transpose ins(%m : !m) outs(%m : !m) permutation = [1, 0]
  %48 = linalg.broadcast ins(%v : !v) outs(%m : !m) dimensions = [0]
  %49 = linalg.softmax dimension(1) ins(%m : !m) outs(%m : !m) -> !m
  return
}
