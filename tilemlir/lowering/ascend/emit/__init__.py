"""Prints Ascend C, and decides nothing."""
