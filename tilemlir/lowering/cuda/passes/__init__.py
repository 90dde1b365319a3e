"""The passes that only NVIDIA targets run."""
