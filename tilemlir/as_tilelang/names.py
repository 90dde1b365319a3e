"""The names that stand around TileLang's kernels, module by module."""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import tilemlir
from tilemlir.as_tilelang.importing import LANGUAGES, Modules

VERSION = "0.1.16"
"""Of the TileLang whose language tilemlir takes."""


@dataclass(frozen=True)
class Chip:
    """TileLang's `Target`. Code for CUDA takes any other vendor's chip for an sm_90a, so that it picks a path."""

    name: str
    kind = SimpleNamespace(name="cuda")

    @property
    def arch(self) -> str:
        return self.name if self.name.startswith("sm_") else "sm_90a"

    @property
    def attrs(self) -> dict[str, str]:
        return {"arch": self.arch}

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(int(self.arch.removeprefix("sm_").rstrip("af")), 10)

    def __str__(self) -> str:
        return f"cuda -arch={self.arch}"


def _for(chip: Chip, function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` or `compile`, with TileLang's order of arguments, for the chip wherever it is asked for a CUDA card."""

    @wraps(function)
    def call(func: Any = None, out_idx: Any = None, *, target: Any = None, **options: Any) -> Any:
        kind = target.get("kind") if isinstance(target, dict) else target
        is_open = kind is None or str(kind).startswith(("auto", "cuda", "ascend"))
        return function(func, target=chip.name if is_open else target, out_idx=out_idx, **options)

    return call


def _public(module: str) -> dict[str, Any]:
    return {name: value for name, value in vars(import_module(f"tilemlir.{module}")).items() if name[0] != "_"}


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For TileLang's cache and its log. Our cache is never out of date, and we keep no log."""


def _top_level(chip: Chip) -> dict[str, Any]:
    from tilemlir.api.kernel import Kernel
    from tilemlir.api.profiler import Profiler

    shared = ("autotune", "PassConfigKey", "TensorSupplyType", "cdiv", "next_power_of_2")
    compile = _for(chip, tilemlir.compile)

    class JITKernel(metaclass=ABCMeta):  # noqa: B024
        """Every kernel is one, and making one is a `compile`."""

        def __new__(cls, *args: Any, **options: Any) -> Any:
            return compile(*args, **options)

    JITKernel.register(Kernel)
    return {
        **{name: getattr(tilemlir, name) for name in shared},
        **dict.fromkeys(("disable_cache", "enable_cache", "clear_cache", "set_log_level"), _nothing),
        "__version__": VERSION,
        "jit": _for(chip, tilemlir.jit),
        "compile": compile,
        "par_compile": lambda funcs, num_workers=None, **options: [compile(func, **options) for func in funcs],
        "JITKernel": JITKernel,
        "Profiler": Profiler,
        "Layout": tilemlir.language.Layout,
        "Fragment": tilemlir.language.Fragment,
        "dtypes": tilemlir.language,
        "DataType": tilemlir.language.dtype,
    }


def _language() -> dict[str, Any]:
    """In TileLang every thread makes an atomic add outside T.Parallel, even if the kernel never asks which it is."""
    from tilemlir.language.buffers import Buffer, Region
    from tilemlir.language.expressions import Expr
    from tilemlir.language.tracing import in_kernel

    def in_each_thread(name: str) -> Callable[..., Any]:
        @wraps(atomic := getattr(tilemlir.language, name))
        def add(dst: Any, value: Any, *args: Any, **options: Any) -> Any:
            is_tile = name == "atomic_add" and any(isinstance(side, Buffer | Region) for side in (dst, value))
            if not is_tile and not in_kernel(f"T.{name}").scope.in_parallel:
                tilemlir.language.get_thread_binding()
            return atomic(dst, value, *args, **options)

        return add

    return {"PrimExpr": Expr, **{name: in_each_thread(name) for name in ("atomic_add", "atomic_addx2", "atomic_addx4")}}


def _type_names() -> dict[str, Any]:
    names = vars(tilemlir.language)
    return {"_all_dtypes": [name for name, value in names.items() if isinstance(value, names["dtype"])]}


def _scalar_builders() -> dict[str, Any]:
    """Those of `tvm.tirx` that helpers of kernels compute with. The rest of it is TVM's IR."""
    from tilemlir.language.expressions import Expr

    T = tilemlir.language

    def const(value: Any, dtype: Any = None) -> Any:
        return T.Cast(dtype or type(value), value)

    same = "Cast Select And Or Not reinterpret if_then_else call_extern call_pure_extern floordiv floormod truncdiv"
    same += " truncmod ceildiv min_value max_value abs exp exp2 log log2 sqrt rsqrt tanh floor ceil"
    return {
        **{name: getattr(T, name) for name in same.split()},
        **{"const": const, "IntImm": T.Cast, "FloatImm": T.Cast, "Min": T.min, "Max": T.max, "all": T.And, "any": T.Or},
        "PrimExpr": Expr,
    }


def _fp8_types() -> dict[str, Any]:
    def determine_fp8_type(fp8_format: str = "e4m3") -> Any:
        return tilemlir.language.dtype(f"float8_{fp8_format}")

    return {
        "determine_fp8_type": determine_fp8_type,
        "determine_torch_fp8_type": lambda fp8_format="e4m3": determine_fp8_type(fp8_format).as_torch(),
    }


def _driver() -> dict[str, Any]:
    import torch

    def asking(field: str) -> Callable[..., Any]:
        return lambda device_id=0: getattr(torch.cuda.get_device_properties(device_id), field)

    return {
        "get_num_sms": asking("multi_processor_count"),
        "get_device_name": asking("name"),
        "get_shared_memory_per_block": asking("shared_memory_per_block"),
    }


def _nvcc(chip: Chip) -> dict[str, Any]:
    def parse(version: str) -> tuple[int, ...]:
        return tuple(map(int, version.split(".")[:2]))

    since = {"fp16": (5, 3), "int8": (6, 1), "tensorcore": (7, 0), "bf16": (8, 0), "mbarrier": (8, 0)}
    since |= {"fp8": (8, 9), "tma": (9, 0), "pdl": (9, 0)}
    return {
        **{f"have_{name}": lambda *_, first=first, **__: chip.capability >= first for name, first in since.items()},
        "get_target_compute_version": lambda target=None: "{}.{}".format(*chip.capability),
        "parse_compute_version": parse,
        "is_hopper": lambda target=None: chip.capability == (9, 0),
    }


def _target_queries(chip: Chip) -> dict[str, Any]:
    majors = {"volta": 7, "ampere": 8, "hopper": 9, "sm100": 10, "sm120": 12, "cdna": 0, "gfx950": 0, "hip": 0}
    return {
        **{f"target_is_{name}": lambda _, major=major: chip.capability[0] == major for name, major in majors.items()},
        "determine_target": lambda target="auto", return_object=False: chip if return_object else "cuda",
        "target_is_cuda": lambda _: True,
        "check_cuda_availability": lambda: True,
        "check_hip_availability": lambda: False,
        "check_metal_availability": lambda: False,
    }


def modules_for(target: str) -> Modules:
    chip = Chip(target)

    def testing() -> dict[str, Any]:
        from tilemlir.as_tilelang.testing import names_for

        return names_for(chip.capability)

    def top_level(*names: str) -> Callable[[], dict[str, Any]]:
        return lambda: {name: _top_level(chip)[name] for name in names}

    simplifiers = dict.fromkeys(("simplify_prim_func", "apply_simplify"), lambda made, inline_let=False: made)
    swizzles = ("intrinsics", "cuda.intrinsics", "cuda.intrinsics.layout.mma_layout")
    return {
        "tilelang": partial(_top_level, chip),
        "tilelang.math": top_level("cdiv", "next_power_of_2"),
        "tilelang.jit": top_level("jit", "compile", "JITKernel"),
        "tilelang.jit.kernel": top_level("JITKernel"),
        "tilelang.cache": top_level("clear_cache"),
        "tilelang.transform": lambda: {"PassConfigKey": tilemlir.PassConfigKey, **simplifiers},
        "tilelang.transform.simplify": lambda: simplifiers,
        "tilelang.transform.pass_config": top_level("PassConfigKey"),
        "tilelang.contrib.nvcc": partial(_nvcc, chip),
        "tilelang.testing": testing,
        **dict.fromkeys(LANGUAGES, _language),
        "tilelang.language.dtypes": _type_names,
        "tilelang.utils.tensor": lambda: {**testing(), "TensorSupplyType": tilemlir.TensorSupplyType},
        **{f"tilelang.{name}": partial(_public, name) for name in ("autotuner", "layout", "profiler")},
        "tilelang.profiler.bench": partial(_public, "profiler"),
        **{f"tilelang.{name}.target": partial(_target_queries, chip) for name in ("utils", "backend", "cuda", "rocm")},
        **{f"tilelang.{name}": lambda: {"make_mma_swizzle_layout": tilemlir.language.Layout} for name in swizzles},
        **{f"{tvm}.{name}": _scalar_builders for tvm in ("tvm", "tilelang.tvm") for name in ("tir", "tirx")},
        "tilelang.language.fp8": _fp8_types,
        "tilelang.tileop.base": lambda: {"GemmWarpPolicy": tilemlir.language.GemmWarpPolicy},
        "tilelang.carver.arch.driver": _driver,
        "tilelang.tvm": lambda: {"DataType": tilemlir.language.dtype},
        "tvm": lambda: {"DataType": tilemlir.language.dtype},
    }
