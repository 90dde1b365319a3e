"""Instruction choice: the `ascend` ops that each tile op becomes."""
