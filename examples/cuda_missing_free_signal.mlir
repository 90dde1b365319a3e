// Y = X through two slots of shared memory, written by hand in the `nvgpu_ext` dialect with its own mbarriers.
// It has a bug: TMA tells the first warp that a row is ready, but that warp never says that its slot is free again.
// Removing the marks "FIX:" puts the missing signal in.
!mat = memref<4x32xf32>
!slots = !tile.buf<2x32xf32, shared>

module attributes {tile.target = "sm_90a"} {
  func.func @stream_copy(%X: !mat, %Y: !mat) {
    %blocks = arith.constant 1 : index
    %X_map = nvgpu_ext.tensor_map(%X) {box = array<i64: 1, 32>, swizzle = 0} : !nvgpu_ext.map
    tile.launch (%block) in (%blocks) {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      %c2 = arith.constant 2 : i32
      %c4 = arith.constant 4 : i32
      %c32 = arith.constant 32 : i32
      %buffer = tile.alloc {tile.address = 0} : !slots
      %ready = nvgpu_ext.mbarriers() {address = 256, count = 4} : !nvgpu_ext.barriers
      // FIX: %free = nvgpu_ext.mbarriers() {address = 288, count = 4} : !nvgpu_ext.barriers
      %thread = nvgpu_ext.thread_id() : i32
      %produces = arith.cmpi eq, %thread, %c32 : i32
      %consumes = arith.cmpi slt, %thread, %c32 : i32
      scf.if %produces {
        scf.for %row = %c0 to %c4 step %c1 : i32 {
          nvgpu_ext.mbarrier_init(%ready, %row) {arrivals = 1}
          // FIX: nvgpu_ext.mbarrier_init(%free, %row) {arrivals = 32}
        }
      }
      nvgpu_ext.barrier() {id = 0, threads = 64}
      scf.for %row = %c0 to %c4 step %c1 : i32 {
        %slot = arith.andi %row, %c1 : i32
        %first = arith.muli %slot, %c32 : i32
        scf.if %produces {
          // FIX: %reuses = arith.cmpi sge, %row, %c2 : i32
          // FIX: scf.if %reuses {
          // FIX:   %earlier = arith.subi %row, %c2 : i32
          // FIX:   nvgpu_ext.mbarrier_wait(%free, %earlier, %c0)
          // FIX: }
          %start = arith.muli %first, %c4 : i32
          nvgpu_ext.mbarrier_arrive(%ready, %row) {bytes = 128}
          nvgpu_ext.tma_load(%X_map, %buffer, %start, %ready, %row, %row, %c0)
        }
        scf.if %consumes {
          %element = arith.addi %first, %thread : i32
          %byte = arith.muli %element, %c4 : i32
          nvgpu_ext.mbarrier_wait(%ready, %row, %c0)
          %x = nvgpu_ext.read(%buffer, %byte) : f32
          // FIX: nvgpu_ext.mbarrier_arrive(%free, %row)
          %row_start = arith.muli %row, %c32 : i32
          %place = arith.addi %row_start, %thread : i32
          nvgpu_ext.write(%x, %Y, %place)
        }
      }
    } {tile.kernel = "stream_copy_kernel", tile.block_size = 64, tile.shared_bytes = 320}
    return
  }
}
