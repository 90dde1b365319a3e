"""Prints CUDA C++, and decides nothing."""
