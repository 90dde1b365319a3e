"""The `ascend` dialect: one op for each call of Ascend C that we emit.

A module with `tile.target` may hold launches that are already lowered. Such a launch has a `tile.kernel` name and one
dimension, and holds `tile.role "cube"`, `tile.role "vector"` or both. Each tile has a pinned scope (`bt` for the bias
table) and a `tile.address` in bytes.

- Sizes, offsets and pitches count elements, and `height` is the number of rows in a column of an NZ tile.
- Flags have the ids 0 to 5, cross-core flags 0 to 10, and locks 0 to 27. `unit_flag` is 0, 2 or 3. `uncached` makes a
  copy bypass L2.
- Only `dav-3510` has `fixpipe_to_ub`, `copy_to_l1`, locks and a `pipe` on `cross_wait`. It has `load_block` in place of
  the other three loads, and `no_gemv` in place of `align_k`.
- A vector op takes its tiles in the order of the call, then any scalar, then either no run-time offsets or one for each
  tile. `function` names the call, and `type` says what the tiles are read as. It covers `count` elements, or `repeats`
  repeats of `mask` lanes with `block_strides` and `repeat_strides`. `starts` are constant offsets, and `trips` and
  `steps` put loops around it. `mode` is the call's own, such as `"RINT"`, or `"EXACT"` for the most accurate `Exp`,
  `Sqrt` or `Div`.
- On `dav-3510`, a `tile.parallel` with `ascend.threads` is a SIMT function. One of a single point with `ascend.simd` is
  a SIMD function. That holds `ascend.reg*` ops, sums and products of i32, and `scf.for` loops from 0 to a constant,
  each of which may carry one register that its last op updates. A register is a `vector<64xT>` or a `vector<128xT>`,
  and a mask has `T = i1`.
"""

from xdsl.ir import Dialect

from tilemlir.dialects.ascend import base, cube, flags, registers, sorting, transfers, vector
from tilemlir.dialects.tile.plain import ops_in

Ascend = Dialect("ascend", ops_in(base, transfers, cube, vector, sorting, registers, flags))
