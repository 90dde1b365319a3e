"""The back end for Ascend A2/A3: legal copies, instruction choice, and the Ascend C emitter."""
