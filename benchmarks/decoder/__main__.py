"""Prints the estimated time of each launch of a Llama-8B decoder layer, over 4096 tokens in bf16.

The exported layer is compiled with no options. Each hand-written step has fast math, and is the fastest of its forms.
"""

import argparse
import operator
from pathlib import Path

import tilemlir
from benchmarks.decoder import DEPTH, HEADS, INNER, KEY_HEADS, TOKENS, WIDTH, kernels
from benchmarks.huawei.kernels import rmsnorm
from benchmarks.llm import FAST_MATH

GEMM_TILES = ((128, 256, 64), (256, 128, 64), (128, 128, 64))


def exported():
    import torch

    from benchmarks.decoder.model import DecoderLayer, argument_shapes, export

    shapes = argument_shapes(1, TOKENS, WIDTH, INNER, KEY_HEADS, DEPTH)
    return export(DecoderLayer(), [torch.empty(shape, dtype=torch.bfloat16) for shape in shapes])


def by_hand(target):
    """The seconds of each step."""

    def best(programs, *shapes):
        reports = (tilemlir.compile(each, target, pass_configs=FAST_MATH).report(*shapes) for each in programs)
        return min(report.seconds for report in reports)

    def linear(n, k, combine=None):
        return best(kernels.linear(n, k, tiles, combine) for tiles in GEMM_TILES)

    def rope(heads):
        return best(kernels.rope(heads, rows) for rows in (32, 64))

    norm = best((rmsnorm(WIDTH, rows) for rows in (1, 2)), (TOKENS, WIDTH), (WIDTH,), (TOKENS, WIDTH), (TOKENS,))
    gate = linear(INNER, WIDTH)
    return {
        "Two norms": 2 * norm,
        "Q, K and V": linear(WIDTH, WIDTH) + 2 * linear(KEY_HEADS * DEPTH, WIDTH),
        "RoPE of Q and K": rope(HEADS) + rope(KEY_HEADS),
        "Attention": best(kernels.attention(128, keys) for keys in (64, 128, 256)),
        "Output, residual": linear(WIDTH, WIDTH, operator.add),
        "Gate, up, SwiGLU": min(
            best([kernels.swiglu((128, 128, 64))]),
            gate + linear(INNER, WIDTH, kernels.gated),
            2 * gate + best([kernels.pointwise(INNER, kernels.gated)]),
        ),
        "Down, residual": linear(WIDTH, INNER, operator.add),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoder", description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["sm_90a", "dav-2201"])
    parser.add_argument("--layer", type=Path, help="linalg of static sizes; the default needs PyTorch and torch-mlir")
    options = parser.parse_args()
    layer = options.layer or exported()
    for target in options.targets:
        report, steps = tilemlir.compile(layer, target).report(), by_hand(target)
        print(f"\n| On `{target}` | Estimated µs | Bottleneck |\n|---|---|---|")
        for number, kernel in enumerate(report.kernels, 1):
            print(f"| Exported, launch {number} | {kernel.estimate.seconds * 1e6:.0f} | {kernel.estimate.bottleneck} |")
        for step, seconds in steps.items():
            print(f"| By hand: {step} | {seconds * 1e6:.0f} | |")
        ours, total = report.seconds * 1e6, sum(steps.values()) * 1e6
        print(f"| Exported over by hand | {ours:.0f} / {total:.0f} = {ours / total:.2f} | |")


if __name__ == "__main__":
    main()
