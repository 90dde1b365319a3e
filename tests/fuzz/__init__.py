"""Generated programs, compiled and simulated against the interpreter. docs/testing.md says how to run them.

Programs have up to three launches, with nested loops and branches that memory may steer, tiles of every type and of odd
sizes, slices, every option of copies and gemms, gathers, reductions and clusters. Half the calls are aligned.

Every value is an integer, so that results compare exactly. The generator therefore says nothing about rounding, NaN,
infinities, float division or transcendental functions. Nor does it reach capacity limits: a launch's tiles take at most
64 KiB. `make test-slow` draws its programs with Hypothesis, and `make fuzz` from a plain seeded source, so that they
are independent of each other.

`found` holds a shrunk program for each fault that has been fixed. To add one, copy the saved file there, drop the
report at its end, and start it with a line `// TARGET: what went wrong`. Its `// ARG:` lines give a scalar's type and
value, or an array's type and shape, the seed and range of its contents, the gap after each row and its distance from an
aligned address, both in elements.
"""
