"""The back ends: instruction choice, and the emitters."""
