"""Runs PTX on the CPU and checks it for races, missing fences, deadlock and bad addresses.

Threads at the same instruction run together as NumPy vectors, and so do whole waves of blocks. Asynchronous
work is done when it is issued. The happens-before checker then says whether any other order could have differed.
"""

from tilemlir.sim.ptx.launcher import launch
from tilemlir.sim.ptx.stats import Stats
from tilemlir.sim.ptx.tensormap import TensorMap

__all__ = ["Stats", "TensorMap", "launch"]
