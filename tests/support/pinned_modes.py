"""The layout-dependent instruction modes that the compiler may emit, as the emulator's `Stats.modes` names them.

tests/peers checks that a peer's kernel pins each of them, and tests/e2e that we emit no other.
"""

from unittest.mock import patch

from tilemlir.sim import ptx

SWIZZLES = (32, 64, 128)

PINNED = {
    *(f"wgmma {side} {major}-major swizzle {width}" for side in "AB" for major in ("K", "MN") for width in SWIZZLES),
    *(f"wgmma {type}" for type in ("f16", "bf16", "tf32", "s8")),
    "wgmma A in registers",
    *(f"TMA {verb} swizzle {width}" for verb in ("load", "store", "add") for width in (0, *SWIZZLES)),
    *(f"mma.sync m16n8k{kind}" for kind in ("16 f16", "16 bf16", "8 tf32", "32 s8")),
    "cp.async",
    "ldmatrix",
    "ldmatrix.trans",
    "stmatrix",
}

PINNED_FP8 = {f"{product} {type}" for product in ("mma.sync m16n8k32", "wgmma") for type in ("e4m3", "e5m2")}

PINNED_BLACKWELL = {
    *(
        f"tcgen05.mma {side} {major}-major swizzle {width}"
        for side in "AB"
        for major in ("K", "MN", "8-bit MN")
        for width in SWIZZLES
    ),
    *(f"tcgen05.mma {type}" for type in ("f16", "bf16", "tf32", "s8", "e4m3", "e5m2")),
    *(f"tcgen05.mma M {rows}" for rows in (64, 128)),
    "tcgen05.mma A in tensor memory",
    *(f"tcgen05.{verb} {shape}" for verb in ("ld", "st") for shape in ("32x32b", "16x256b", "16x32bx2")),
}

# tests/peers/test_triton_tensor_cores.py asserts each of these.
PINNED_PAIRS_AND_SCALES = {
    "tcgen05.mma M 256 in a pair",
    *(f"tcgen05.mma {form}" for form in ("e2m1", "mxf8f6f4 1X ue8m0", "mxf4 2X ue8m0", "mxf4nvf4 4X ue4m3")),
    "tcgen05.cp 32x128b.warpx4 swizzle 0",
}

EVERY_PINNED = PINNED | PINNED_FP8 | PINNED_BLACKWELL | PINNED_PAIRS_AND_SCALES


def simulate_in_pinned_modes(kernel, args):
    """Returns the modes that the call used, which on Ascend are none."""
    modes, launch = set(), ptx.launch

    def recorded(*arguments, **options):
        stats = launch(*arguments, **options)
        modes.update(stats.modes)
        return stats

    with patch.object(ptx, "launch", recorded):
        kernel.simulate(*args, cores=2)
    assert modes <= EVERY_PINNED
    return modes
