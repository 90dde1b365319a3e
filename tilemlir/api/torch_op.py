"""Registers a kernel as a `torch.library` custom op."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tilemlir.ir.arguments import MemrefParameter, Signature
from tilemlir.ir.interface import Interface


def register(name: str, call: Callable[..., Any], interface: Interface, signature: Signature) -> Any:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"an op's name has the form 'namespace::name', not {name!r}")
    try:
        import torch
    except ImportError as error:
        raise RuntimeError("a custom op needs PyTorch 2.4 or later, which is not installed") from error
    declared, mutated = [], []
    for position in interface.passed:
        # The position keeps a name unique, and apart from the schema's own words.
        argument, parameter = interface.arguments[position], signature.parameters[position]
        label = f"{re.sub(r'[^A-Za-z0-9_]|^%[0-9]+', '', argument.name) or 'arg'}_{position}"
        if not isinstance(parameter, MemrefParameter):
            kind = "float" if "float" in argument.type else "bool" if argument.type == "bool" else "SymInt"
        elif parameter.written:
            kind = f"Tensor(a{position}!)"
            mutated.append(label)
        else:
            kind = "Tensor"
        declared.append(f"{kind} {label}")
    results = ", ".join(["Tensor"] * len(interface.returned))
    schema = f"({', '.join(declared)}) -> {results if len(interface.returned) == 1 else f'({results})'}"
    # PyTorch's own ops take any strides, and a compiled graph may choose others than the eager one had.
    parameters = [signature.parameters[position] for position in interface.passed]
    packs = [isinstance(each, MemrefParameter) and not each.written and each.strides is None for each in parameters]

    def run(*args: Any) -> Any:
        return call(*(value.contiguous() if pack else value for value, pack in zip(args, packs, strict=True)))

    def describe(*args: Any) -> Any:
        device = next((value.device for value in args if isinstance(value, torch.Tensor)), None)

        def empty(shape: tuple[Any, ...], type: str) -> Any:
            return torch.empty(shape, dtype=getattr(torch, type), device=device)

        return interface.results(interface.allocate(args, empty))

    op = torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)
    op.register_fake(describe)
    return op
