"""Lowers programs of ATen ops with torch-mlir, as its exporter does, and checks them in both simulators.

It is a script, since torch-mlir brings an LLVM of its own, which must not share a process with Triton's.
"""

import sys

import numpy as np
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.passmanager import PassManager

import tilemlir

PIPELINE = "torchdynamo-export-to-torch-backend-pipeline, torch-backend-to-linalg-on-tensors-backend-pipeline"
RANDOM = np.random.default_rng(0)
X, WEIGHTS = (RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in ((5, 32), (8, 32)))
# For each: the rest of its result's type, the ops that compute %r from %x, and what NumPy gives.
PROGRAMS = {
    "softmax": (
        ",32],f32",
        "%r = torch.aten.softmax.int %x, %one, %none : !x, !torch.int, !torch.none -> !r",
        np.exp(X) / np.exp(X).sum(1, keepdims=True),
    ),
    "argmax": ("],si64", "%r = torch.aten.argmax %x, %one, %false : !x, !torch.int, !torch.bool -> !r", X.argmax(1)),
    "variance": (
        "],f32",
        """%dims = torch.prim.ListConstruct %one : (!torch.int) -> !torch.list<int>
        %r = torch.aten.var.dim %x, %dims, %false, %false : !x, !torch.list<int>, !torch.bool, !torch.bool -> !r""",
        X.var(1),
    ),
    "linear": (
        ",8],f32",
        """%w = torch.vtensor.literal(dense_resource<weights> : tensor<8x32xf32>) : !torch.vtensor<[8,32],f32>
        %r = torch.aten.linear %x, %w, %none : !x, !torch.vtensor<[8,32],f32>, !torch.none -> !r""",
        X @ WEIGHTS.T,
    ),
    "slice_and_concat": (
        ",48],f32",
        """%two = torch.constant.int 2
        %odd = torch.aten.slice.Tensor %x, %one, %one, %none, %two
            : !x, !torch.int, !torch.int, !torch.none, !torch.int -> !half
        %both = torch.prim.ListConstruct %odd, %x : (!half, !x) -> !torch.list<vtensor>
        %r = torch.aten.cat %both, %one : !torch.list<vtensor>, !torch.int -> !r""",
        np.hstack([X[:, 1::2], X]),
    ),
}


def lowered(name, batch):
    result, body, _ = PROGRAMS[name]
    module = ir.Module.parse(f"""
    !x = !torch.vtensor<[{batch},32],f32>
    !half = !torch.vtensor<[{batch},16],f32>
    !r = !torch.vtensor<[{batch}{result}>
    func.func @main(%x: !x) -> !r {{
      %one = torch.constant.int 1
      %none = torch.constant.none
      %false = torch.constant.bool false
      {body}
      return %r : !r
    }}
    {{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{WEIGHTS.tobytes().hex()}" }} }} #-}}""")
    PassManager.parse(f"builtin.module({PIPELINE})").run(module.operation)
    return module


if __name__ == "__main__":
    with ir.Context() as context:
        torch_dialect.register_dialect(context)
        for name, (_, _, wanted) in PROGRAMS.items():
            for target in ("sm_90a", "dav-2201"):
                got = np.full(wanted.shape, 77, wanted.dtype)
                tilemlir.compile(lowered(name, sys.argv[1]), target).simulate(X, got, cores=2)
                np.testing.assert_allclose(got, wanted, 0, 1e-5, err_msg=f"{name} on {target}")
                print("right:", name, target)
