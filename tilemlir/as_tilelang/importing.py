"""Answers every import of `tilelang`, and of the `tvm` that it brings.

What tilemlir lacks can still be imported, and is refused where it is used. So one unused import does not stop a file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from tilemlir.diagnostics import CompileError

Modules = Mapping[str, Callable[[], Mapping[str, Any]]]
"""The names in each module."""
LANGUAGES = ("tilelang.language", "tilelang.cuda.language", "tilelang.ascend.language")


class Missing:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, which tilemlir lacks>"

    def __getattr__(self, name: str) -> Missing:
        if name.startswith("_"):
            raise AttributeError(name)
        return Missing(f"{self._name}.{name}")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise CompileError(
            f"{self._name} is not supported: tilemlir has TileLang's language, jit and compile, but not the inside of "
            "its compiler; see a kernel's .ir and .source instead"
        )

    __call__ = __bool__ = __getitem__ = __iter__ = __instancecheck__ = __mro_entries__ = _refuse


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """`import tilelang.jit.kernel` must not replace the function `tilelang.jit`."""
        if not (isinstance(value, _Package) and name in vars(self)):
            super().__setattr__(name, value)


class Finder(MetaPathFinder, Loader):
    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ("tilelang", "tvm") else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Package(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        prefix = module.__name__
        is_language = any(f"{prefix}.".startswith(f"{language}.") for language in LANGUAGES)

        def look_up(name: str) -> Any:
            if prefix in LANGUAGES:
                return getattr(import_module("tilemlir.language"), name)  # its refusal says what to write instead
            if name.startswith("_"):
                raise AttributeError(f"module '{prefix}' has no attribute '{name}'")
            if any(f"{known}.".startswith(f"{prefix}.{name}.") for known in (*self._modules, *LANGUAGES)):
                return import_module(f"{prefix}.{name}")
            return Missing(f"{prefix}.{name}")

        if is_language:
            language = vars(import_module("tilemlir.language"))
            vars(module).update({name: language[name] for name in ("__all__", *language["__all__"])})
        vars(module).update(self._modules.get(prefix, dict)(), __getattr__=look_up)
