"""The instruction set, a family to a module. Importing a module registers its compilers."""

from tilemlir.sim.ptx.instructions import (  # noqa: F401
    atomics,
    bits,
    bulk,
    calls,
    clusters,
    conversions,
    floats,
    integers,
    loads,
    mma,
    moves,
    synchronisation,
    tcgen05,
    tcgen05_allocation,
    tcgen05_mma,
    warps,
    wgmma,
)
