"""Kernels as `torch.library` custom ops, which is how `torch.compile` and autograd come to know them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tilemlir.api.watching import callables
from tilemlir.diagnostics import GradientWarning, warn
from tilemlir.ir.arguments import MemrefParameter
from tilemlir.runtime.tracebacks import shorten_traceback

if TYPE_CHECKING:
    from tilemlir.api.kernel import Kernel

try:
    import torch
except ImportError as error:
    raise RuntimeError("a custom op needs PyTorch 2.6 or later, which is not installed") from error

_IN_GRAPHS = (torch.Tensor, int, float, str, type(None), torch.dtype, torch.SymInt, torch.SymFloat)
Specialise = Callable[..., tuple["Kernel", Sequence[Any]]]
"""From an op's arguments to the kernel for them, and its own."""


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call of a kernel or a `jit` function while PyTorch watches. Dynamo traces this much, and no deeper."""
    if torch.compiler.is_dynamo_compiling() and function._handle and all(map(_is_plain, (*args, *kwargs.values()))):
        return _in_graph(function._handle, *args, **kwargs)
    return _outside(function, args, kwargs)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, torch.Tensor) or type(value) in (bool, *_IN_GRAPHS)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(handle: str, /, *args: Any, **kwargs: Any) -> Any:
    return callables[handle]._watched_call(args, kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return function._watched_call(args, kwargs)
    except Exception as error:
        shorten_traceback(error)
        raise


def concrete(value: Any) -> Any:
    """A compile-time argument's own value. The graph then holds for that value alone."""
    if type(value) in (tuple, list):
        return type(value)(map(concrete, value))
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if kind is None else kind(value)


def launch(kernel: Kernel, args: Sequence[Any]) -> Any:
    kernel._interface.check_count(args)
    needs_gradient = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
    if needs_gradient and kernel._backward is not None:
        return _own_op(kernel, args)(*args)
    if needs_gradient:
        _warn_of_gradient(kernel, args)
    with torch.no_grad():
        return _own_op(kernel, args)(*args) if torch._C._len_torch_dispatch_stack() else kernel._run(args)


def _warn_of_gradient(kernel: Kernel, args: Sequence[Any]) -> None:
    interface = kernel._interface
    outputs = kernel._written.signature.written - {*interface.scratch}
    if any("float" in interface.arguments[at].type for at in outputs):
        passed = zip(interface.passed, args, strict=True)
        wanting = (interface.arguments[at] for at, value in passed if torch._C._any_requires_grad(value))
        names = [each.name.removeprefix("%") for each in wanting]
        warn(
            f"{interface.name} has no backward pass, so no gradient will reach {', '.join(names)} through it; give it "
            "one with register_backward, or call it under torch.no_grad() or on detached tensors",
            GradientWarning,
        )


def _own_op(kernel: Kernel, args: Sequence[Any]) -> Any:
    pointers = frozenset(
        at for at, value in zip(kernel._interface.passed, args, strict=True) if isinstance(value, torch.Tensor)
    ).intersection(kernel._interface.addresses)
    if (key := (pointers, kernel._backward)) not in kernel._ops:
        # Inductor keeps its code on disk by the op's name, so the name must change with the results' shapes.
        digest = hashlib.sha256(ascii((kernel._written.key(), kernel._interface)).encode()).hexdigest()[:12]
        stem = re.sub(r"\W", "_", kernel._interface.name, flags=re.ASCII)
        name = f"tilemlir::k_{stem}_{digest}_{kernel._handle}_{len(kernel._ops)}"
        kernel._ops[key] = register(name, kernel, lambda *args: (kernel, args), pointers)
    return kernel._ops[key]


def _schema(kernel: Kernel, pointers: frozenset[int]) -> tuple[str, list[str]]:
    """And the arguments that it writes. `pointers` are the addresses that are given as tensors."""
    interface, declared, mutated = kernel._interface, [], []
    for position in interface.passed:
        # The position keeps a name unique, and apart from the schema's own words.
        argument, parameter = interface.arguments[position], kernel._written.signature.parameters[position]
        label = f"{re.sub(r'[^A-Za-z0-9_]|^%[0-9]+', '', argument.name) or 'arg'}_{position}"
        if position in pointers or position in kernel._written.signature.written:
            kind = f"Tensor(a{position}!)"
            mutated.append(label)
        elif isinstance(parameter, MemrefParameter):
            kind = "Tensor?" if position in interface.shapes.unused else "Tensor"
        else:
            kind = "float" if "float" in argument.type else "bool" if argument.type == "bool" else "SymInt"
        declared.append(f"{kind} {label}")
    results = ", ".join(["Tensor"] * len(interface.returned))
    return f"({', '.join(declared)}) -> {results if len(interface.returned) == 1 else f'({results})'}", mutated


def register(name: str, sample: Kernel, specialise: Specialise, pointers: frozenset[int] = frozenset()) -> Any:
    """`sample` gives the op's schema and its backward pass."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"an op's name has the form 'namespace::name', not {name!r}")
    schema, mutated = _schema(sample, pointers)

    def kernel_for(args: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        kernel, own = specialise(*args)
        if kernel is not sample:
            other, written = _schema(kernel, pointers)
            if not {*written} <= {*mutated} or other.partition("->")[2] != schema.partition("->")[2]:
                raise ValueError(f"{name} is declared as {schema}, but for these sizes it is {other}")
        return kernel, own

    def run(*args: Any) -> Any:
        kernel, own = kernel_for(args)
        return kernel._run(own)

    def describe(*args: Any) -> Any:
        kernel, own = kernel_for(args)
        device = next((value.device for value in args if isinstance(value, torch.Tensor)), None)

        def empty(shape: tuple[Any, ...], type: str) -> Any:
            return torch.empty(shape, dtype=getattr(torch, type), device=device)

        return kernel._interface.results(kernel._interface.allocate(own, empty))

    if sample._backward is not None and (mutated or not sample._interface.returned):
        raise TypeError(
            f"{sample._interface.name} can have a backward pass only if it returns its results and writes none of its "
            "arguments; make them with T.empty or out_idx, or call it in a torch.autograd.Function"
        )
    op = torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)
    op.register_fake(describe)
    if sample._backward is not None:
        _differentiate(op, sample._interface.name, sample._backward)
    return op


def _differentiate(op: Any, name: str, backward: Callable[..., Any]) -> None:
    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        values = (*(output if isinstance(output, tuple) else (output,)), *inputs)
        ctx.save_for_backward(*(value if isinstance(value, torch.Tensor) else None for value in values))
        ctx.scalars = [None if isinstance(value, torch.Tensor) else value for value in values]

    def gradients(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        values = [old if new is None else new for old, new in zip(ctx.scalars, ctx.saved_tensors, strict=True)]
        try:
            found = backward(*incoming, *values)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # the call itself has failed
                error.add_note(
                    f"the backward pass of {name} gets no ctx, but the gradients of its {len(incoming)} results, those "
                    f"results, and its {len(values) - len(incoming)} arguments"
                )
            raise
        found = found if isinstance(found, tuple | list) else (found,)
        is_tensor = [scalar is None for scalar in ctx.scalars[len(incoming) :]]
        if len(found) != sum(is_tensor):
            raise TypeError(
                f"the backward pass of {name} must return a gradient or None for each of its {sum(is_tensor)} tensor "
                f"arguments, but it returned {len(found)}"
            )
        remaining = iter(found)
        return tuple(next(remaining) if each else None for each in is_tensor)

    op.register_autograd(gradients, setup_context=save)
