// kernels/attention.mlir with 64 keys to a trip instead of 128, so that its values fit the registers of sm_80.
!seq = memref<?x?x128xf16>
!in = !tile.buf<128x128xf16, shared>
!keys = !tile.buf<64x128xf16, shared>
!acc = !tile.buf<128x128xf32, fragment>
!scores = !tile.buf<128x64xf32, fragment>
!prob = !tile.buf<128x64xf16, fragment>
!col = !tile.buf<128xf32, fragment>

func.func @attention(%Q: !seq, %K: !seq, %V: !seq, %O: !seq) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %temp = arith.constant 0.12751743 : f32  // log2(e) / sqrt(128)
  %heads = memref.dim %Q, %c0 : !seq
  %length = memref.dim %Q, %c1 : !seq
  %tiles = arith.ceildivsi %length, %c128 : index
  tile.launch (%bq, %h) in (%tiles, %heads) {
    %q = tile.alloc : !in
    %k = tile.alloc : !keys
    %v = tile.alloc : !keys
    %s = tile.alloc : !scores
    %p = tile.alloc : !prob
    %o = tile.alloc : !acc
    %max = tile.alloc : !col
    %sum = tile.alloc : !col
    %part = tile.alloc : !col
    %decay = tile.alloc : !col
    %row0 = arith.muli %bq, %c128 : index
    %end = arith.addi %row0, %c128 : index
    tile.copy %Q[%h, %row0, %c0] to %q : !seq, !in
    tile.fill %zero, %o : !acc
    tile.fill %zero, %sum : !col
    tile.fill %lowest, %max : !col
    scf.for %col0 = %c0 to %end step %c64 {
      tile.copy %K[%h, %col0, %c0] to %k : !seq, !keys
      tile.copy %V[%h, %col0, %c0] to %v : !seq, !keys
      tile.fill %zero, %s : !scores
      tile.gemm %q, %k, %s {transpose_b} : !in, !keys, !scores
      %diagonal = arith.cmpi sge, %col0, %row0 : index
      scf.if %diagonal {
        %skipped = arith.subi %col0, %row0 : index
        tile.parallel (%i, %j) in (128, 64) {
          %x = tile.load %s[%i, %j] : !scores
          %key = arith.addi %skipped, %j : index
          %visible = arith.cmpi sle, %key, %i : index
          %y = arith.select %visible, %x, %lowest : f32
          tile.store %y, %s[%i, %j] : !scores
        }
      }
      tile.reduce max %s, %part {axis = 1, fastmath} : !scores, !col
      tile.parallel (%i) in (128) {
        %old = tile.load %max[%i] : !col
        %raw = tile.load %part[%i] : !col
        %seen = arith.mulf %raw, %temp : f32
        %new = arith.maxnumf %old, %seen fastmath<afn> : f32
        %drop = arith.subf %old, %new : f32
        %d = math.exp2 %drop fastmath<afn> : f32
        tile.store %new, %max[%i] : !col
        tile.store %d, %decay[%i] : !col
      }
      tile.parallel (%i, %j) in (128, 64) {
        %x = tile.load %s[%i, %j] : !scores
        %m = tile.load %max[%i] : !col
        %scaled = arith.mulf %x, %temp : f32
        %shifted = arith.subf %scaled, %m : f32
        %e = math.exp2 %shifted fastmath<afn> : f32
        tile.store %e, %s[%i, %j] : !scores
      }
      tile.reduce add %s, %part {axis = 1} : !scores, !col
      tile.parallel (%i) in (128) {
        %old = tile.load %sum[%i] : !col
        %d = tile.load %decay[%i] : !col
        %more = tile.load %part[%i] : !col
        %kept = arith.mulf %old, %d : f32
        %new = arith.addf %kept, %more : f32
        tile.store %new, %sum[%i] : !col
      }
      tile.parallel (%i, %j) in (128, 128) {
        %x = tile.load %o[%i, %j] : !acc
        %d = tile.load %decay[%i] : !col
        %y = arith.mulf %x, %d : f32
        tile.store %y, %o[%i, %j] : !acc
      }
      tile.copy %s to %p : !scores, !prob
      tile.gemm %p, %v, %o : !prob, !keys, !acc
    }
    tile.parallel (%i, %j) in (128, 128) {
      %x = tile.load %o[%i, %j] : !acc
      %total = tile.load %sum[%i] : !col
      %y = arith.divf %x, %total fastmath<afn> : f32
      tile.store %y, %o[%i, %j] : !acc
    }
    tile.copy %o to %O[%h, %row0, %c0] : !acc, !seq
  }
  return
}
