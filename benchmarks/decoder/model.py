"""The layer in PyTorch. Exporting it needs torch-mlir too."""

import sys

import torch
from torch import nn
from torch.nn import functional


def rms_norm(x, weight):
    y = x.float()
    return weight * (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-5)).to(x.dtype)


def rope(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


class DecoderLayer(nn.Module):
    """Its weights are arguments."""

    def forward(self, x, cos, sin, first_norm, wq, wk, wv, wo, second_norm, gate, up, down):
        y = rms_norm(x, first_norm)
        q, k, v = (functional.linear(y, w).view(*x.shape[:2], -1, cos.shape[1]).transpose(1, 2) for w in (wq, wk, wv))
        q, k = rope(q, cos, sin), rope(k, cos, sin)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), wo)
        y = rms_norm(x, second_norm)
        return x + functional.linear(functional.silu(functional.linear(y, gate)) * functional.linear(y, up), down)


def argument_shapes(batch, tokens, width, inner, key_heads, depth):
    keys, square = (key_heads * depth, width), (width, width)
    attention = [(tokens, depth), (tokens, depth), (width,), square, keys, keys, square]
    return [(batch, tokens, width), *attention, (width,), (inner, width), (inner, width), (width, inner)]


def export(module, arguments, **options):
    sys.modules.setdefault("triton", None)  # PyTorch would import it, and its LLVM clashes with torch-mlir's
    from torch_mlir import fx

    return fx.export_and_import(module, *arguments, output_type="linalg-on-tensors", **options)
