"""relu(A @ B) in Triton, in the two usual ways: with masked pointers, and persistent with TMA descriptors."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BAND = tl.constexpr(8)


def _set_boxes(arguments):
    if "c_map" in arguments:
        rows, columns, depth = arguments["ROWS"], arguments["COLUMNS"], arguments["DEPTH"]
        for name, box in (("a_map", [rows, depth]), ("b_map", [depth, columns]), ("c_map", [rows, columns])):
            arguments[name].block_shape = box


# Those that do not fit a card's shared memory are passed over by the tuner.
CONFIGS = [
    triton.Config({"ROWS": r, "COLUMNS": c, "DEPTH": d}, num_warps=warps, num_stages=stages, pre_hook=_set_boxes)
    for r, c, d, warps, stages in [
        (128, 256, 64, 8, 3),
        (128, 256, 64, 8, 4),
        (256, 128, 64, 8, 3),
        (128, 128, 64, 4, 4),
        (128, 128, 32, 4, 4),
        (64, 128, 64, 4, 4),
    ]
]


@triton.jit
def _corner(tile, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Tiles are taken in bands of rows, so that neighbours share their operands in L2."""
    per_band = BAND * tl.cdiv(n, COLUMNS)
    top = tile // per_band * BAND
    height = tl.minimum(tl.cdiv(m, ROWS) - top, BAND)
    return (top + tile % per_band % height) * ROWS, tile % per_band // height * COLUMNS


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def _pointer_kernel(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    row, column = _corner(tl.program_id(0), m, n, ROWS, COLUMNS)
    i, j, steps = row + tl.arange(0, ROWS)[:, None], column + tl.arange(0, COLUMNS)[None, :], tl.arange(0, DEPTH)
    a += i * k + steps[None, :]
    b += steps[:, None] * n + j
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for done in range(0, k, DEPTH):
        left = tl.load(a, (i < m) & (steps[None, :] < k - done), 0.0)
        right = tl.load(b, (steps[:, None] < k - done) & (j < n), 0.0)
        total = tl.dot(left, right, total)
        a += DEPTH
        b += DEPTH * n
    tl.store(c + i * n + j, tl.maximum(total, 0.0).to(tl.float16), (i < m) & (j < n))


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def _descriptor_kernel(
    a_map, b_map, c_map, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr, CORES: tl.constexpr
):
    for tile in tl.range(tl.program_id(0), tl.cdiv(m, ROWS) * tl.cdiv(n, COLUMNS), CORES, flatten=True):
        row, column = _corner(tile, m, n, ROWS, COLUMNS)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(tl.cdiv(k, DEPTH)):
            total = tl.dot(a_map.load([row, step * DEPTH]), b_map.load([step * DEPTH, column]), total)
        c_map.store([row, column], tl.maximum(total, 0.0).to(tl.float16))


def _tiles(c, config):
    return triton.cdiv(c.shape[0], config["ROWS"]) * triton.cdiv(c.shape[1], config["COLUMNS"])


def by_pointers(a, b, c):
    _pointer_kernel[lambda config: (_tiles(c, config),)](a, b, c, *c.shape, a.shape[1])


def by_descriptors(a, b, c):
    cores = torch.cuda.get_device_properties(c.device).multi_processor_count
    maps = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, b, c)]
    _descriptor_kernel[lambda config: (min(_tiles(c, config), cores),)](*maps, *c.shape, a.shape[1], CORES=cores)
