// Y = X through two slots of UB, written by hand in the `ascend` dialect with its own addresses and flags.
// It has a bug: MTE2 tells MTE3 that a slot is ready, but MTE3 never says that the slot is free again.
// Removing the marks "FIX:" puts the missing signal in.
!vec = memref<4096xf32>
!slots = !tile.buf<2x512xf32, ub>

module attributes {tile.target = "dav-2201"} {
  func.func @stream_copy(%X: !vec, %Y: !vec) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c8 = arith.constant 8 : index
    %c512 = arith.constant 512 : index
    tile.launch (%block) in (%c1) {
      tile.role "vector" {
        %buffer = tile.alloc {tile.address = 0} : !slots
        // FIX: ascend.set_flag(%c0) {event = "MTE3_MTE2"}
        // FIX: ascend.set_flag(%c1) {event = "MTE3_MTE2"}
        scf.for %trip = %c0 to %c8 step %c1 {
          %slot = arith.andi %trip, %c1 : index
          %start = arith.muli %slot, %c512 : index
          %first = arith.muli %trip, %c512 : index
          %here = ascend.at(%buffer, %start) : !slots
          %from = ascend.at(%X, %first) : !vec
          %to = ascend.at(%Y, %first) : !vec
          // FIX: ascend.wait_flag(%slot) {event = "MTE3_MTE2"}
          ascend.copy_in(%here, %from, %c1, %c512, %c512) {pitch = 512}
          ascend.set_flag(%slot) {event = "MTE2_MTE3"}
          ascend.wait_flag(%slot) {event = "MTE2_MTE3"}
          ascend.copy_out(%to, %here, %c1, %c512, %c512) {pitch = 512}
          // FIX: ascend.set_flag(%slot) {event = "MTE3_MTE2"}
        }
        // FIX: ascend.wait_flag(%c0) {event = "MTE3_MTE2"}
        // FIX: ascend.wait_flag(%c1) {event = "MTE3_MTE2"}
      }
    } {tile.kernel = "stream_copy_kernel"}
    return
  }
}
