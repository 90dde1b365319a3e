"""Generated programs, compiled and simulated against the interpreter. docs/testing.md says how to run them."""
