// RUN: tile-opt %s | tile-opt | filecheck %s
// RUN: tile-opt %s --mlir-print-op-generic | tile-opt | filecheck %s
// RUN: tile-opt %s --target=dav-2201 --emit=source | filecheck %s --check-prefix=SOURCE

!half = memref<?x?xf16>
!l1 = !tile.buf<32x32xf16, l1>
!row = !tile.buf<32xf32, l1>
!rows = !tile.buf<4x32xf16, ub>

module attributes {tile.target = "dav-2201"} {
  // SOURCE: __global__ __mix__(1, 2) void by_hand(
  // SOURCE: const int64_t block = AscendC::GetBlockIdx() / AscendC::GetTaskRatio();
  func.func @every_op(%X: !half, %n: index, %clear: i1, %pad: f16) {
    %c0 = arith.constant 0 : index
    %c4 = arith.constant 4 : index
    %c32 = arith.constant 32 : index
    tile.launch (%block) in (%n) {
      // SOURCE: if ASCEND_IS_AIC {
      tile.role "cube" {
        // SOURCE: AscendC::LocalTensor<half> a(AscendC::TPosition::A2, 512, 1024); // tile %a: l0a bytes 512..2560
        %t = tile.alloc {tile.address = 0} : !l1
        %w = tile.alloc {tile.address = 2048} : !row
        %a = tile.alloc {tile.address = 512} : !tile.buf<32x32xf16, l0a>
        %b = tile.alloc {tile.address = 0} : !tile.buf<32x32xf16, l0b>
        %c = tile.alloc {tile.address = 0} : !tile.buf<32x32xf32, l0c>
        %table = tile.alloc {tile.address = 0} : !tile.buf<32xf32, bt>
        // CHECK:      %x = ascend.at(%X, %block) : memref<?x?xf16>
        // CHECK-NEXT: ascend.nd2nz(%t, %x, %c4, %c32, %n) {height = 32 : i64}
        // CHECK-NEXT: ascend.zero_outside(%t, %c4, %c32)
        // SOURCE:     tl::gm_to_l1(t, X[block], 4, 32, n, 32);
        // SOURCE:     tl::zero_outside(t, 4, 32, 32, 32, 32);
        %x = ascend.at(%X, %block) : !half
        ascend.nd2nz(%t, %x, %c4, %c32, %n) {height = 32}
        ascend.zero_outside(%t, %c4, %c32) {tile_rows = 32, tile_columns = 32, height = 32}
        // CHECK-NEXT: ascend.set_flag(%c4) {event = "MTE2_MTE1"}
        // CHECK-NEXT: ascend.wait_flag(%c4) {event = "MTE2_MTE1"}
        // SOURCE:     AscendC::SetFlag<AscendC::HardEvent::MTE2_MTE1>(EVENT_ID4);
        ascend.set_flag(%c4) {event = "MTE2_MTE1"}
        ascend.wait_flag(%c4) {event = "MTE2_MTE1"}
        // CHECK-NEXT: ascend.fill_blocks(%a, %pad)
        // CHECK-NEXT: ascend.pipe_barrier() {pipe = "MTE1"}
        // CHECK-NEXT: ascend.load_3d(%a, %t, %c0)
        // CHECK-NEXT: ascend.load_2d(%b, %t) {{.*}}transpose}
        // CHECK-NEXT: ascend.load_transposed(%b, %t)
        // CHECK-NEXT: ascend.copy_bias(%table, %w) {count = 32 : i64}
        // SOURCE:     AscendC::LoadData(b, t, AscendC::LoadData2DParams(0, /*repeats=*/4, /*src_stride=*/1, 0, /*dst_gap=*/0, true, 0));
        // SOURCE:     AscendC::DataCopy(table, w, AscendC::DataCopyParams(1, /*64-byte blocks=*/2, 0, 0));
        ascend.fill_blocks(%a, %pad) {repeats = 1, blocks = 4, gap = 0}
        ascend.pipe_barrier() {pipe = "MTE1"}
        ascend.load_3d(%a, %t, %c0) {rows = 32, columns = 32, height = 32}
        ascend.load_2d(%b, %t) {repeats = 4, src_stride = 1, dst_gap = 0, transpose}
        ascend.load_transposed(%b, %t) {repeats = 4, src_stride = 1, dst_gap = 0, fractal_gap = 0}
        ascend.copy_bias(%table, %w) {count = 32}
        // CHECK-NEXT: ascend.hf32() {on}
        // CHECK-NEXT: ascend.mmad_bias(%c, %a, %b, %table)
        // CHECK-NEXT: ascend.mmad(%c, %a, %b, %clear)
        // CHECK-NEXT: ascend.fixpipe(%X, %c, %c32, %c32, %n) {height = 32 : i64, relu, add}
        // CHECK-NEXT: ascend.cross_set(%c0) {pipe = "FIX"}
        // SOURCE:     AscendC::Mmad(c, a, b, table, tl::mmad_params(32, 32, 32, /*clear=*/false));
        // SOURCE:     AscendC::SetAtomicAdd<half>();
        // SOURCE-NEXT: tl::l0c_to_gm(X, c, 32, 32, n, 32, QuantMode_t::F322F16, /*relu=*/true);
        // SOURCE-NEXT: AscendC::DisableDmaAtomic();
        // SOURCE:     AscendC::CrossCoreSetFlag<2, PIPE_FIX>(0);
        ascend.hf32() {on}
        ascend.mmad_bias(%c, %a, %b, %table) {m = 32, n = 32, k = 32}
        ascend.mmad(%c, %a, %b, %clear) {m = 32, n = 32, k = 32}
        ascend.fixpipe(%X, %c, %c32, %c32, %n) {height = 32, relu, add}
        ascend.cross_set(%c0) {pipe = "FIX"}
      }
      // SOURCE: if ASCEND_IS_AIV {
      tile.role "vector" {
        %u = tile.alloc {tile.address = 0} : !rows
        // CHECK:      %part = ascend.sub_block() : index
        // CHECK-NEXT: ascend.cross_wait(%c0)
        // CHECK-NEXT: ascend.copy_in(%u, %X, %c4, %c32, %n) {pitch = 32 : i64}
        // CHECK-NEXT: ascend.copy_in_padded(%u, %X, %c4, %c4, %n, %pad, %c4)
        // CHECK-NEXT: ascend.pad_window(%u, %pad, %c0, %c4, %c0, %c4)
        // CHECK-NEXT: %v = ascend.get_value(%X, %part) {fresh} : f16
        // CHECK-NEXT: ascend.set_value(%u, %c4, %v)
        // CHECK-NEXT: ascend.copy_out(%X, %u, %c4, %c32, %n)
        // SOURCE:     tl::gm_to_ub<half>(u, X, 4, 4, n, 32, pad, 4);
        // SOURCE:     const half v = tl::get_fresh(X, part);
        // SOURCE:     u.SetValue(4, v);
        %part = ascend.sub_block() : index
        ascend.cross_wait(%c0)
        ascend.copy_in(%u, %X, %c4, %c32, %n) {pitch = 32}
        ascend.copy_in_padded(%u, %X, %c4, %c4, %n, %pad, %c4) {pitch = 32}
        ascend.pad_window(%u, %pad, %c0, %c4, %c0, %c4) {rows = 4, columns = 32, pitch = 32}
        %v = ascend.get_value(%X, %part) {fresh} : f16
        ascend.set_value(%u, %c4, %v)
        ascend.copy_out(%X, %u, %c4, %c32, %n) {pitch = 32}
      }
      // SOURCE: AscendC::PipeBarrier<PIPE_ALL>();
      // SOURCE-NEXT: }
      // SOURCE: extern "C" int every_op(void* X, int64_t X_size0, int64_t X_size1, int64_t n, bool clear, uint16_t pad, void* workspace, size_t workspace_bytes, void* stream)
      // SOURCE: by_hand<<<uint32_t(n), 0, stream>>>((uint8_t*)X, n, clear, pad);
    } {tile.kernel = "by_hand"}
    return
  }
}
