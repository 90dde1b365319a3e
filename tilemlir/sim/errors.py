"""The error that the interpreter and both simulators raise."""


class SimulationError(Exception):
    """A program broke a rule while it ran on the CPU. The message names the source line."""
