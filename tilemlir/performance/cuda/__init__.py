"""How long an NVIDIA SM takes."""
