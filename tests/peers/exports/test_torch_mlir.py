"""PyTorch programs, exported by torch-mlir and given as its own module object."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import tilemlir
from benchmarks.decoder.model import DecoderLayer, argument_shapes, export, rms_norm, rope
from tilemlir.dialects.tile import GemmOp
from tilemlir.driver.loading import load_module

F = nn.functional
torch.manual_seed(0)
f32 = torch.randn


def f16(*shape):
    return f32(*shape).half()


def causal_by_hand(q, k, v):
    seen = torch.ones(q.shape[2], k.shape[2]).tril()
    return (q @ k.mT * 0.17).masked_fill(seen == 0, -torch.inf).softmax(-1) @ v


ROWS, HEADS = (f32(6, 64),), tuple(f16(2, 4, 16, 32) for _ in range(3))
# For each: the program, the arguments that have a batch, and the others.
PROGRAMS = {
    "mlp": (nn.Sequential(nn.Linear(64, 48), nn.GELU(), nn.LayerNorm(48), nn.Linear(48, 8)), ROWS, ()),
    "log_softmax": (partial(F.log_softmax, dim=-1), ROWS, ()),
    "statistics": (lambda x: (x.amax(-1), x.argmax(-1), x.mean(-1), (x + 3000).var(-1)), ROWS, ()),
    "slices": (lambda x: torch.cat([x[:, 1::2], x.tril().masked_fill(x > 1, 0)], 1), ROWS, ()),
    "embedding_and_norm": (
        lambda ids, table, weight: rms_norm(F.embedding(ids, table), weight),
        (torch.randint(0, 50, (2, 16)),),
        (f16(50, 64), f16(64)),
    ),
    "rope": (rope, HEADS[:1], (f16(16, 32), f16(16, 32))),
    "causal_by_hand": (causal_by_hand, HEADS, ()),
    "causal_sdpa": (partial(F.scaled_dot_product_attention, is_causal=True), HEADS, ()),
}


class Wrapper(nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program

    def forward(self, *inputs):
        return self.program(*inputs)


def exported(program, batched, others, dynamic):
    sizes = (*[{0: torch.export.Dim.AUTO} if dynamic else None] * len(batched), *[None] * len(others))
    return export(Wrapper(program), (*batched, *others), dynamic_shapes=(sizes,))


def check(run, program, arguments):
    wanted = program(*arguments)
    wanted = [each.detach().numpy() for each in (wanted if isinstance(wanted, tuple) else [wanted])]
    results = [np.full_like(each, 77) for each in wanted]
    run(*(each.numpy() for each in arguments), *results)
    for got, each in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, each, 0, (4e-3 if each.dtype == np.float16 else 1e-5) * np.abs(each).max())


@pytest.mark.parametrize(("dynamic", "target"), [(False, "sm_90a"), (True, "dav-2201")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_pytorchs_answer(name, dynamic, target):
    program, batched, others = PROGRAMS[name]
    module = load_module(exported(program, batched, others, dynamic), target)
    check(partial(tilemlir.interpret, module), program, (*batched, *others))
    assert "causal" not in name or sum(isinstance(op, GemmOp) for op in module.walk()) == 2


@pytest.mark.parametrize(("dynamic", "target"), [(False, "sm_90a"), (True, "dav-2201")])
def test_a_decoder_layer_is_right(dynamic, target):
    x, *others = (f16(*shape) for shape in argument_shapes(2, 40, 128, 192, 2, 32))
    others = [each * each.shape[1] ** -0.5 if each.ndim == 2 and len(each) != 40 else each for each in others]
    kernel = tilemlir.compile(exported(DecoderLayer(), [x], others, dynamic), target)
    check(partial(kernel.simulate, cores=2), DecoderLayer(), (x, *others))


def test_a_layer_of_llamas_size_is_cut_into_the_kernels_that_one_would_write():
    arguments = [torch.empty(shape, dtype=torch.bfloat16) for shape in argument_shapes(1, 4096, 4096, 14336, 8, 128)]
    launches = [
        op for op in load_module(export(DecoderLayer(), arguments), "sm_90a").walk() if op.name == "tile.launch"
    ]
    gemms = [[op.b.type.shape for op in launch.walk() if isinstance(op, GemmOp)] for launch in launches]
    assert launches[8].is_fallback and gemms.pop(8)
    wide, square, narrow = [(256, 64)], [(128, 128)] * 2, [(128, 64)] * 2
    assert gemms == [[], wide, wide, wide, [], [], [], square, wide, [], narrow, wide]
