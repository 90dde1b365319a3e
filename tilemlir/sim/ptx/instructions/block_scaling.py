"""The 4-bit and 6-bit operands of a `tcgen05.mma`, and the scale factors that it reads from tensor memory.

The factors of row `r` of A, or of column `r` of B, are bytes of the word at lane `r % 32` and column `r // 32`. Each of
the four quarters of the lanes has a copy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemlir.sim.ptx.decoder import Decoder, UnsupportedError
from tilemlir.sim.ptx.descriptors import NARROW_BITS
from tilemlir.sim.ptx.registers import DTYPES


def _table(name: str, codes: int) -> NDArray[np.float32]:
    values = np.full(256, np.nan, np.float32)
    values[:codes] = np.arange(codes, dtype=np.uint8).view(DTYPES[name])
    return values


VALUES = {name: _table(name, 1 << bits) for name, bits in NARROW_BITS.items()}
VALUES |= {"ue8m0": _table("ue8m0", 256), "ue4m3": _table("e4m3", 128)}
_COUNTS = {
    "mxf8f6f4": {"": 1, "scale_vec::1X": 1, "block32": 1},
    "mxf4": {"": 2, "scale_vec::2X": 2, "block32": 2},
    "mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}


def scales_in_a_row(decoder: Decoder, kind: str) -> int:
    """How many scale factors one instruction has for each row; 0 for a kind without them."""
    if kind not in _COUNTS:
        return 0
    decoder.choice("block_scale")
    size = decoder.option("scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32")
    if size not in _COUNTS[kind]:
        raise UnsupportedError(f".kind::{kind} takes one of .{', .'.join(filter(None, _COUNTS[kind]))}")
    return _COUNTS[kind][size]


def narrow_numbers(chunks: NDArray[Any], type_name: str, used: int) -> NDArray[np.float32]:
    """By block and row, the values that are packed, lowest bits first, into the first `used` bytes of each 16."""
    raw = chunks.view(np.uint8).reshape(*chunks.shape[:2], 2, 16)[..., :used]
    if type_name == "e2m1":
        codes = np.stack([raw & 15, raw >> 4], -1)
    else:
        triples = raw.reshape(*raw.shape[:3], 4, 3).astype(np.int32) @ np.array([1, 1 << 8, 1 << 16])
        codes = triples[..., None] >> np.arange(0, 24, 6) & 63
    return VALUES[type_name].take(codes).reshape(*chunks.shape[:2], -1)


def scaled(values: NDArray[np.float32], factors: NDArray[np.float32]) -> NDArray[np.float64]:
    """Doubles, since one operand's factor may take it out of the range of singles, and the other's bring it back."""
    runs = values.reshape(*factors.shape, -1).astype(np.float64)
    runs *= factors[..., None]
    return runs.reshape(values.shape)
