"""The back end for NVIDIA: lowering to `nvgpu_ext`, and the CUDA C++ emitter."""
