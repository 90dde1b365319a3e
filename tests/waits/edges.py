"""Takes the sync edges out of a compiled kernel, one at a time, to see whether the checker misses each."""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import takewhile
from unittest.mock import patch

import numpy as np
from xdsl.dialects.builtin import i1

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import guarded, kernel_path
from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import location_of
from tilemlir.dialects import make_context
from tilemlir.dialects.tile import marks
from tilemlir.dialects.tile.sync import AwaitOp, BarrierOp, ChannelOp, FenceOp, SignalOp
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipelines import standard_pipeline
from tilemlir.ir.builder import Builder
from tilemlir.lowering.cuda.passes.draining import DrainWgmma
from tilemlir.transforms.cleanup import erase


@dataclass(frozen=True)
class Edge:
    launch: int
    position: int
    """Among the launch's edges."""
    variant: str
    text: str


def synchronised(name, target):
    module = load_module(kernel_path(name))
    passes = standard_pipeline(target)
    count = len(list(takewhile(lambda step: step.name != "tile-insert-sync", passes))) + 1
    run_passes(make_context(), module, passes[:count])
    return module


def _edge_ops(launch):
    return [op for op in launch.walk() if isinstance(op, ChannelOp | AwaitOp | BarrierOp | FenceOp)]


def edges(module):
    def describe(op):
        users = [use.operation for result in op.results for use in result.uses]
        lines = sorted({location_of(user).line.data for user in users or [op]})
        return f"{op.name} {' '.join(str(value).split(' :')[0] for value in op.attributes.values())} at lines {lines}"

    return [
        Edge(number, position, marks.VARIANT.of(launch), describe(op))
        for number, launch in enumerate(launches(module))
        for position, op in enumerate(_edge_ops(launch))
    ]


def without(module, edge, target):
    """The kernel less one edge, and less its other variant, which only costs time to compile."""
    module = module.clone()
    for number, launch in enumerate(launches(module)):
        if number != edge.launch:
            erase(launch)
            continue
        if edge.variant == "general":  # it is right for any arguments, so it may take them all
            branch = launch.parent_op()
            branch.operands[0] = Builder.before(branch).constant(0, i1)
        op = _edge_ops(launch)[edge.position]
        if not isinstance(op, ChannelOp):
            erase(op)
            continue
        for user in [use.operation for use in op.result.uses]:
            if not (isinstance(user, SignalOp) and user.carried):  # a TMA copy cannot go without its mbarrier
                erase(user)
    return tilemlir.compile(module, target=target)


def calls(name):
    """The arguments of the kernel's cases, and of some that give each core more blocks or trips."""
    found = [case.args for case in KERNELS[name]()]
    more = {
        "attention": [[(1, 640, 128)] * 4],
        "gather": [[(5000,), (4000,), (4000,)]],
        "gemm_relu": [[(m, k), (k, 512), (m, 512)] for m, k in ((256, 0), (384, 64))],
        "linear_silu": [[(m, k), (512, k), (512,), (m, 512)] for m, k in ((256, 0), (384, 64))],
    }
    for shapes in more.get(name, ()):
        found.append([np.ones(shape, like.dtype) for shape, like in zip(shapes, found[0], strict=True)])
    return found


def is_missed(module, edge, name, target):
    # For ptxas's sake, the lowering would put a wait for wgmma back. That wait is taken out too.
    with patch.object(DrainWgmma, "run") if edge.text.startswith("tile.await") else nullcontext():
        kernel = without(module, edge, target)
    for args in calls(name):
        try:
            kernel.simulate(*map(guarded, args), cores=1)
        except tilemlir.SimulationError:
            return True
    return False
