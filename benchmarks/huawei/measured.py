"""Reads the times that Huawei publishes in its PyPI package `msopmodeling`, and draws the shapes to compare on.

The rule of the draw: an operator's distinct shapes are ordered by the product of their sizes, and a fixed number are
taken at even steps, with both ends. A shape's time is the median of its runs.
"""

import csv
import math
import statistics
from ast import literal_eval
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TABLES = "tilesim/tests/st/ops_accuracy/eng_ops_classic"
DRAWN = {
    "matmul": 16,
    "quantised matmul": 8,
    "grouped matmul": 8,
    "RMSNorm": 8,
    "dynamic quantisation": 8,
    "softmax": 4,  # all but one of its shapes are tiny and alike
    "top-k gating": 6,
    "prefill attention": 4,
    "decode attention": 4,
}


@dataclass(frozen=True)
class Shape:
    operator: str
    chip: str
    sizes: tuple[int, ...]
    form: str = ""
    groups: tuple[int, ...] = ()
    """The rows of each expert."""

    def __str__(self) -> str:
        return " ".join(filter(None, ["x".join(map(str, self.sizes)), self.form]))


@dataclass(frozen=True)
class _Run:
    chip: str
    inputs: list[list[int]]
    parameters: str
    microseconds: float


def _runs(root: Path, pattern: str) -> Iterator[_Run]:
    for path in sorted((root / TABLES).glob(pattern)):
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                inputs = [shape for shape in literal_eval(row["inputs_shape"]) if shape]
                chip = "910B1" if path.stem.endswith("910B1") else "910B4-1"
                yield _Run(chip, inputs, row["parameters_input"], float(row["profiling_time"]))


def _shapes(root: Path) -> Iterator[tuple[Shape, _Run]]:
    """Left out: the 910B4's few runs, and tables whose times depend on something that they do not record."""
    for run in _runs(root, "matmul/matmulv*.csv"):
        (m, k), (n, _), *bias = run.inputs
        yield Shape("matmul", run.chip, (m, n, k), "bias" * len(bias)), run
    for run in _runs(root, "quant_batch_matmul/quantbatchmatmulv3_*.csv"):
        (m, k), _, (n,), (last,) = run.inputs
        yield Shape("quantised matmul", run.chip, (m, n, k), "i8 bias" if last == n else "i8"), run
    for run in _runs(root, "grouped_matmul/*910B4_1.csv"):
        options, *rest = literal_eval(run.parameters)
        _, are_counts, *_ = (value for value in rest if isinstance(value, int))
        groups = tuple(map(int, options["group_list"] if are_counts else np.diff([0, *options["group_list"]])))
        _, k, n = run.inputs[1]
        yield Shape("grouped matmul", run.chip, (sum(groups), n, k), "i8" * (len(run.inputs) > 3), groups), run
    for operator, folder in (
        ("RMSNorm", "rms_norm"),
        ("dynamic quantisation", "dynamic_quant"),
        ("softmax", "softmax_v2"),
        ("top-k gating", "moe_gating_topk"),
    ):
        for run in _runs(root, f"{folder}/*.csv"):
            *outer, width = run.inputs[0]
            form = "grouped" * (folder == "moe_gating_topk" and len(run.inputs) > 1)
            yield Shape(operator, run.chip, (math.prod(outer), width), form), run
    batches = {}
    for run in _runs(root, "fused_infer_attention_score/*deepseek_bf16*.csv"):
        lengths = literal_eval(run.parameters)[-1]
        batches[len(lengths) * (lengths[0] - 1)] = len(lengths), lengths[0] - 1
        yield Shape("decode attention", run.chip, (len(lengths), lengths[0])), run
    # A prefill records only its total of tokens. The first decode step of the same batch tells how they were divided.
    for run in _runs(root, "ring_mla_prefill_bf16_kernel/*.csv"):
        yield Shape("prefill attention", run.chip, batches[run.inputs[0][0]]), run


def draw(root: Path) -> dict[Shape, float]:
    """The measured microseconds of each shape."""
    times = defaultdict(list)
    for shape, run in _shapes(root):
        times[shape].append(run.microseconds)
    drawn = {}
    for operator, count in DRAWN.items():
        shapes = [shape for shape in times if shape.operator == operator]
        shapes.sort(key=lambda shape: (math.prod(shape.sizes), shape.sizes, shape.form, shape.chip))
        for at in np.linspace(0, len(shapes) - 1, min(count, len(shapes))).round():
            drawn[shapes[int(at)]] = statistics.median(times[shapes[int(at)]])
    return drawn
