"""Turns the text of each `--arg` into an array or a scalar of its parameter's type."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilemlir.ir.arguments import MemrefParameter, ScalarParameter, Signature
from tilemlir.ir.numerics import Numbers, is_integer, round_to_float
from tilemlir.performance.call import element_strides

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def make_arguments(signature: Signature, texts: Sequence[str]) -> list[Any]:
    """Fresh arguments, which are the same for the same texts."""
    return _read_all(signature, texts, partial(_random, np.random.default_rng(0)))


def describe_arguments(signature: Signature, texts: Sequence[str]) -> list[Any]:
    """The same, but a shape stays a shape."""
    return _read_all(signature, texts, lambda parameter, shape: shape)


def _read_all(
    signature: Signature, texts: Sequence[str], of_shape: Callable[[MemrefParameter, tuple[int, ...]], object]
) -> list[Any]:
    if len(texts) != len(signature.parameters):
        names = ", ".join(parameter.name for parameter in signature.parameters)
        raise ValueError(f"@{signature.name}({names}) needs {len(signature.parameters)} --arg, got {len(texts)}")
    arguments = []
    for parameter, text in zip(signature.parameters, texts, strict=True):
        try:
            if isinstance(parameter, ScalarParameter):
                arguments.append(_scalar(parameter, text))
            elif text.endswith(".npy"):
                arguments.append(_laid_out(parameter, _load(parameter, text)))
            else:
                arguments.append(of_shape(parameter, _shape(text)))
        except (ValueError, MemoryError) as error:
            raise ValueError(f"argument {parameter.name}: {error}") from None
    return arguments


def _scalar(parameter: ScalarParameter, text: str) -> object:
    try:
        if parameter.dtype == np.bool_:
            return _BOOLEANS[text.lower()]
        return int(text) if is_integer(parameter.dtype) else float(text)
    except (KeyError, ValueError):
        kind = "true or false" if parameter.dtype == np.bool_ else f"a number of the type {parameter.dtype}"
        raise ValueError(f"expected {kind}, got '{text}'") from None


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"([0-9]+(x[0-9]+)*)?", text):
        raise ValueError(f"expected a shape such as 200x72 or a .npy file, got '{text}'")
    return tuple(int(size) for size in text.split("x") if size)


def _random(rng: np.random.Generator, parameter: MemrefParameter, shape: tuple[int, ...]) -> Numbers:
    values = rng.integers(0, 4, shape) if is_integer(parameter.dtype) else rng.standard_normal(shape, np.float32)
    return _laid_out(parameter, np.asarray(values).astype(parameter.dtype))


def _load(parameter: MemrefParameter, path: str) -> Numbers:
    try:
        with open(path, "rb") as file:
            array = np.lib.format.read_array(file)
    except OSError as error:
        raise ValueError(f"cannot read '{path}': {error.strerror}") from None
    except (ValueError, EOFError, SyntaxError) as error:
        raise ValueError(f"'{path}' is not a .npy file of numbers: {error}") from None
    dtype = parameter.dtype
    # The format has no bf16 or fp8: NumPy saves their bytes with no type, and people save them as float32.
    if dtype.type.__module__ != "numpy" and array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    if dtype.type.__module__ != "numpy" and array.dtype.kind == "f":
        return np.asarray(round_to_float(array, dtype))
    return array


def _laid_out(parameter: MemrefParameter, contents: Numbers) -> Numbers:
    """A copy with the strides that the type fixes, and packed elsewhere."""
    if parameter.strides is None or len(parameter.strides) != contents.ndim:
        return np.array(contents, order="C")
    strides, reach = element_strides(parameter, contents.shape)
    memory = np.zeros(reach, contents.dtype)
    array = np.ndarray(contents.shape, contents.dtype, memory, 0, [stride * memory.itemsize for stride in strides])
    array[...] = contents
    return array
