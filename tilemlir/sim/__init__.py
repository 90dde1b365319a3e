"""The interpreter, and the simulators that run emitted code on a CPU."""
