"""Finds the function to compile in a program. Text that the cache knows is not parsed until its IR is needed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from tilemlir.diagnostics import Remark, collect_remarks
from tilemlir.driver import cache as disk
from tilemlir.ir.fast_math import allow_approximations
from tilemlir.ir.interface import Interface, Traced
from tilemlir.ir.reading import read_source

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.dialects.func import FuncOp

    from tilemlir.driver.loading import Program
    from tilemlir.ir.arguments import Signature


@dataclass(frozen=True)
class Written:
    """A function that has passed the language's checks, before any pass."""

    module: Callable[[], ModuleOp]
    """It holds this function alone, and is never changed."""
    key: Callable[[], str]
    """All that decides the module, for the cache."""
    interface: Interface
    remarks: tuple[Remark, ...]
    scopes: frozenset[str]
    """Those of its tiles."""

    def __reduce__(self) -> tuple[object, ...]:
        from tilemlir.ir.printing import print_module

        return _unpickle, (print_module(self.module(), locations=True), _encode(self))

    @property
    def function(self) -> FuncOp:
        return only_function(self.module())

    @cached_property
    def signature(self) -> Signature:
        from tilemlir.ir.arguments import Signature

        return Signature.of(self.function)


def only_function(module: ModuleOp) -> FuncOp:
    from xdsl.dialects.func import FuncOp

    return next(op for op in module.ops if isinstance(op, FuncOp))


def prepare_function(program: Program | Traced, target: str | None, entry: str | None) -> Written:
    """`target` is a chip, or None if each call will choose one."""
    if disk.directory() is None or not isinstance(program, str | os.PathLike):
        return _load(program, target, entry)
    # A file is read once, since it may have changed by the time that it is parsed.
    path, text = (None, program) if isinstance(program, str) else (os.fspath(program), read_source(program))
    key = ascii((text, path, target, entry))
    kept = disk.Entry("function", disk.own_version(), key)
    load = cache(lambda: _load(text, target, entry, path))
    if found := kept.read():  # only a call that has passed every check leaves one
        return _decode(found, lambda: load().module(), key)
    kept.write(_encode(load()))
    return replace(load(), key=lambda: key)


def with_fast_math(written: Written) -> Written:
    @cache
    def module() -> ModuleOp:
        copy = written.module().clone()
        allow_approximations(copy)
        return copy

    return replace(written, module=module, key=lambda: f"fast math: {written.key()}")


def _load(program: Program | Traced, target: str | None, entry: str | None, path: str | None = None) -> Written:
    """`path` is the file that the program's text is from."""
    from tilemlir.dialects.tile import marks
    from tilemlir.dialects.tile.language import check_module
    from tilemlir.driver.loading import convert_linalg, read_module, select_function
    from tilemlir.ir.parsing import parse_module

    if target is not None:
        from tilemlir.targets import find_target

        find_target(target)
    if isinstance(program, Traced):
        select_function(program.module, entry)
        return _written(program.module, program.interface, program.remarks)
    if hasattr(program, "__wrapped__") and hasattr(program, "compile"):
        name = getattr(program, "__name__", "it")
        raise TypeError(f"{name} is under @tilemlir.jit, so call it, or {name}.compile(...), with its arguments")
    module = read_module(program) if path is None else parse_module(str(program), path)
    with collect_remarks() as remarks:
        convert_linalg(module, target)
    if not marks.TARGET.is_on(module):  # one that names its target may hold kernels written by hand
        check_module(module)
    function = select_function(module, entry)
    for other in [op for op in module.ops if op is not function]:
        module.body.block.erase_op(other)
    return _written(module, Interface.of(function), remarks)


def _written(module: ModuleOp, interface: Interface, remarks: Sequence[Remark]) -> Written:
    from tilemlir.dialects.tile import AllocOp
    from tilemlir.ir.printing import print_module

    scopes = frozenset(op.result.type.scope for op in module.walk() if isinstance(op, AllocOp))
    key = cache(lambda: print_module(module, locations=True))
    return Written(lambda: module, key, interface, tuple(remarks), scopes)


def _encode(written: Written) -> bytes:
    remarks = list(map(astuple, written.remarks))
    return json.dumps([written.interface.as_data(), remarks, sorted(written.scopes)]).encode()


def _decode(data: bytes, module: Callable[[], ModuleOp], key: str) -> Written:
    described, remarks, scopes = json.loads(data)
    interface = Interface.from_data(described)
    return Written(module, lambda: key, interface, tuple(Remark(*fields) for fields in remarks), frozenset(scopes))


def _unpickle(text: str, data: bytes) -> Written:
    from tilemlir.ir.parsing import parse_module

    return _decode(data, cache(lambda: parse_module(text)), text)
