"""From a program to its source and its binary: loading, running the passes, building, and the cache."""
