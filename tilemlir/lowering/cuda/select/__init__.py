"""Instruction choice: the `nvgpu_ext` ops that each tile op becomes."""
