"""Runs PTX on the CPU and checks it for races, missing fences, deadlock and bad addresses.

Threads at the same instruction run together as NumPy vectors, and so do whole waves of blocks. Asynchronous
work is done when it is issued. The happens-before checker then says whether any other order could have differed.

Only barriers, `bar.warp.sync`, mbarriers, waits for groups and flags order memory. One thread's `wgmma.wait_group`
covers its whole warpgroup, as CUTLASS assumes. A generic *read* before a bulk copy needs order but no proxy fence. A
16-bit `atom.cas` that changes one byte touches only that byte, since that is how 8-bit atomics are made.
"""

from tilemlir.sim.ptx.launcher import launch
from tilemlir.sim.ptx.stats import Stats
from tilemlir.sim.ptx.tensormap import TensorMap

__all__ = ["Stats", "TensorMap", "launch"]
