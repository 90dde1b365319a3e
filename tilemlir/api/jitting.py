"""`tilemlir.jit`."""

from __future__ import annotations

import ast
import contextvars
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from numbers import Number
from typing import Any, NamedTuple, NoReturn
from weakref import WeakSet

from tilemlir.api.kernel import Kernel, check_hints, compile_flags, prepare
from tilemlir.api.targeting import named_chip
from tilemlir.api.watching import check_backward, is_watched, new_handle, outside_graphs
from tilemlir.diagnostics import CompileError, collect_remarks
from tilemlir.ir.fast_math import PassConfigKey, asks_for_fast_math
from tilemlir.language import dtypes
from tilemlir.language.allocation import TensorType
from tilemlir.language.expressions import Expr, Size
from tilemlir.language.frames import Undeclared, deep_stack
from tilemlir.language.functions import PrimFunc, Source, parameter
from tilemlir.language.lowering import Parameter
from tilemlir.language.places import refusal
from tilemlir.language.snapshots import Snapshot, Watch
from tilemlir.language.sources import own_nodes
from tilemlir.language.tracing import Trace, places_own_barriers, recording
from tilemlir.runtime.tracebacks import shorten_traceback

_REMEMBERED_CALLS = 1024
_SAMPLE_SIZE = 256
_changed_by_tracing: WeakSet[Watch] = WeakSet()
_Origin = tuple[str, bool, int, int]
"""Where a `T.const` comes from: a parameter, whether from its strides, a dimension, and a factor for packing."""


def jit(
    func: Any = None, *, target: str | None = None, out_idx: int | Sequence[int] | None = None, **hints: Any
) -> Any:
    """Compiles a function when it is called, once for each set of compile-time arguments.

    A function that returns a `T.prim_func` then returns a kernel. One that annotates its parameters as `T.Tensor`s is
    itself the kernel, and returns its `T.empty` tensors.
    """
    check_hints("jit", hints)
    _check_target(target)
    fast_math, flags = asks_for_fast_math(hints.get("pass_configs")), compile_flags(hints)
    if func is None:
        return functools.partial(jit, target=target, out_idx=out_idx, **hints)
    own_barriers = bool((hints.get("pass_configs") or {}).get(PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC))
    to_kernel = functools.partial(prepare, target=target, entry=None, out_idx=out_idx, fast_math=fast_math, flags=flags)
    return to_kernel(func) if isinstance(func, PrimFunc) else JitFunction(func, to_kernel, own_barriers)


def _check_target(target: str | None) -> None:
    if (chip := named_chip(target)) is not None:
        from tilemlir.targets import find_target

        find_target(chip)


def frozen(name: str, value: Any) -> Hashable:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if type(value) is int or isinstance(value, str):
        return value
    if isinstance(value, tuple | list):
        return type(value), *(frozen(name, part) for part in value)
    if isinstance(value, dict):
        return dict, *((frozen(name, key), frozen(name, part)) for key, part in value.items())
    if isinstance(value, Size):
        return Size, value.name
    if not isinstance(value, Hashable) or hasattr(value, "data_ptr"):
        raise TypeError(
            f"argument {name}: a {type(value).__name__} cannot be a compile-time argument; "
            f"to pass a tensor, declare it with '{name}: T.Tensor(shape, dtype)'"
        )
    if isinstance(value, Number | frozenset) or hasattr(value, "dtype"):
        return type(value), repr(value)
    # An object's own equality may overlook a field, or take 0.0 for -0.0.
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) and not isinstance(value, type) else ()
    return type(value), value, *(repr(getattr(value, field.name)) for field in fields)


class _Specialised(NamedTuple):
    kernel: Kernel
    names: list[str]
    """Of the parameters that it takes."""
    read: Snapshot


class _Enough(BaseException):
    """Ends the run that only looks for the origins of the constants."""


def _only_of_a_kernel(member: str) -> property:
    def refuse(self: JitFunction) -> None:
        raise AttributeError(
            f"{self._name} stands for many kernels; pick one, as in {self._name}.compile(...).{member}"
        )

    return property(refuse)


class JitFunction:
    source, report, export = map(_only_of_a_kernel, ("source", "report", "export"))

    def __init__(self, function: Callable[..., Any], to_kernel: Callable[..., Kernel], own_barriers: bool) -> None:
        self._own_barriers = own_barriers
        self._source, self._to_kernel = Source(function, "tilemlir.jit"), to_kernel
        functools.update_wrapper(self, function)
        self.signature = self._source.signature
        nodes = list(own_nodes(self._source.definition)) if self._source.definition else []
        self._declared = self._source.declared
        launches = any(
            isinstance(node, ast.withitem) and ast.unparse(node.context_expr).partition("(")[0].endswith("Kernel")
            for node in nodes
        )
        returns_inner = any(isinstance(node, ast.FunctionDef) and "prim_func" in ast.unparse(node) for node in nodes)
        self._annotations = {} if returns_inner else self._annotated()
        self.passed = [
            name for name in self.signature.parameters if name in self._declared or name in self._annotations
        ]
        """The parameters that are given at run time."""
        self.is_kernel = bool(self.passed or launches)
        self._origins: dict[Hashable, tuple[dict[str, _Origin | None], Snapshot]] = {}
        self._kernels: dict[Hashable, _Specialised] = {}
        self._calls: dict[Hashable, _Specialised] = {}
        self._for_targets: dict[str | None, JitFunction] = {}
        parameters = self.signature.parameters.values()
        self._positional = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._reads_strides = False
        self._measured: dict[str, set[int]] = {}
        self._handle = new_handle(self) if self.is_kernel else None
        self._backward: Callable[..., Any] | None = None

    def __reduce__(self) -> str:
        """By its name, as for any function."""
        return self._source.function.__qualname__

    def _annotated(self) -> dict[str, Any]:
        found = {}
        for name in self.signature.parameters:
            with suppress(NameError):  # a postponed annotation may name what only a type checker imports
                found[name] = self._source.annotation(name)
        return {name: each for name, each in found.items() if isinstance(each, TensorType | dtypes.dtype)}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.is_kernel:
            return self.compile(*args, **kwargs)
        if is_watched(*args, **kwargs):
            from tilemlir.api import torch_op

            return torch_op.call(self, args, kwargs)
        try:
            kernel, arguments = self.specialise(args, kwargs)
            return kernel._run(arguments)
        except Exception as error:
            shorten_traceback(error)
            raise

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError(f"T.Kernel gives the grid, so call {self._name}(...) without one")

    def _to_interpret(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not self.is_kernel:
            raise TypeError(f"{self._name} returns a kernel, so call it first: interpret({self._name}(...), ...)")
        kernel, arguments = self.specialise(args, kwargs)
        return kernel._to_interpret(arguments, {})

    def _watched_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from tilemlir.api import torch_op

        return torch_op.launch(*self._specialise_traced(args, kwargs))

    def _specialise_traced(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kernel, list[Any]]:
        """Like `specialise`, for sizes and numbers that may be PyTorch's symbols."""
        from tilemlir.api.torch_op import concrete

        try:
            return self.specialise(args, kwargs)
        except TypeError:  # a symbol has no hash
            given = self.bind(args, kwargs)
        given = {name: value if name in self.passed else concrete(value) for name, value in given.items()}
        kernel, names, _ = self._kernel(given)
        return kernel, self._pick(names, given)

    def register_backward(self, backward: Any) -> Any:
        """As for a kernel. `backward` also gets each compile-time argument that it names as a parameter."""
        check_backward(backward)
        self._backward = backward
        self._kernels.clear()
        self._calls.clear()
        self._for_targets.clear()
        return backward

    def as_torch_op(self, name: str, /, **settings: Any) -> Any:
        """Registers one op for all shapes, as "namespace::name". It takes the run-time arguments, in their order.

        `settings` are the compile-time arguments. The function is traced once to learn what it writes and returns,
        with each `T.const` as 256 unless `settings` has it.
        """
        from tilemlir.api.torch_op import register

        self._require_kernel("as_torch_op")
        given = self.bind((), settings)
        origins = self._origins_for(given, self._key(given))
        sample, names, _ = self._kernel({each: _SAMPLE_SIZE for each in origins if origins[each]} | given)
        fixed = {each: value for each, value in settings.items() if not origins.get(each)}
        return register(
            name, sample, lambda *args: self._specialise_traced((), fixed | dict(zip(names, args, strict=True)))
        )

    def _require_kernel(self, method: str) -> None:
        if not self.is_kernel:
            raise TypeError(f"{self._name} returns a kernel, so call it first: {self._name}(...).{method}(...)")

    @outside_graphs
    def simulate(self, *args: Any, cores: int | None = None, **kwargs: Any) -> Any:
        """Like a call, but in the simulator. It takes `target` as `compile` does."""
        self._require_kernel("simulate")
        kernel, arguments = self._retargeted(kwargs).specialise(args, kwargs)
        return kernel.simulate(*arguments, cores=cores)

    @outside_graphs
    def compile(self, *args: Any, **kwargs: Any) -> Kernel:
        """The kernel for these arguments. Tensors may be left out, if each `T.const` is given by its name.

        `target` replaces the decorator's, unless the function has a parameter of that name.
        """
        return self._retargeted(kwargs)._remembered(args, kwargs)[0]._compiled()

    def _retargeted(self, kwargs: dict[str, Any]) -> JitFunction:
        """Takes `target` out of `kwargs`."""
        parameters = self.signature.parameters.values()
        if "target" not in kwargs or any(each.name == "target" or each.kind == each.VAR_KEYWORD for each in parameters):
            return self
        _check_target(target := kwargs.pop("target"))
        if target not in self._for_targets:
            other = self._for_targets[target] = object.__new__(JitFunction)
            to_kernel = functools.partial(self._to_kernel, target=target)
            vars(other).update(vars(self), _to_kernel=to_kernel, _kernels={}, _calls={})
        return self._for_targets[target]

    def par_compile(self, configs: Iterable[Any], num_workers: Any = None, ignore_error: bool = False) -> list[Any]:
        """`compile` for each tuple or dictionary of arguments, in turn. With `ignore_error`, a failure gives None."""

        def compiled(config: Any) -> Kernel | None:
            with suppress(*[CompileError] * ignore_error):
                return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)
            return None

        return list(map(compiled, configs))

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).source

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The program for these arguments, to give to `tilemlir.compile` or `tilemlir.interpret`."""
        given = self.bind(args, kwargs)
        return self._program(given, self._constants(given, self._key(given)))[0]

    def specialise(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Kernel, list[Any]]:
        """The kernel for a call, and its arguments."""
        given = {**self._defaults, **dict(zip(self._positional, args, strict=False)), **kwargs}
        kernel, names, _ = self._remembered(args, kwargs)
        return kernel, self._pick(names, given)

    def _pick(self, names: Sequence[str], given: Mapping[str, Any]) -> list[Any]:
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"{self._name}() is missing the argument '{missing[0]}'; .compile(...) needs no tensors")
        return [given[name] for name in names]

    def _remembered(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Specialised:
        """A call like an earlier one is one look-up, which is several times quicker than binding its arguments."""
        if len(args) > len(self._positional) or self._reads_strides:
            return self._kernel(self.bind(args, kwargs))
        found = self._calls.get(self._call_key(args, kwargs))
        if found is None or found.read.has_changed():
            if len(self._calls) >= _REMEMBERED_CALLS:
                self._calls.clear()
            found = self._kernel(self.bind(args, kwargs))
            self._calls[self._call_key(args, kwargs)] = found  # tracing may have found more sizes that matter
        return found

    def _call_key(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Hashable:
        """Of a tensor it has only the sizes that give a `T.const`, since a `T.dynamic` may change with every call."""
        key: list[Hashable] = [len(args)]
        for name, value in (*zip(self._positional, args, strict=False), *kwargs.items()):
            if name not in self.passed:
                key.append((name, frozen(name, value)))
            else:
                shape = getattr(value, "shape", ()) if (dims := self._measured.get(name, ())) else ()
                key.append((name, value is None, *[(dim, shape[dim]) for dim in dims if dim < len(shape)]))
        return tuple(key)

    @property
    def _name(self) -> str:
        return self._source.function.__name__

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument by its name, with the defaults. A keyword that is no parameter may name a `T.const`."""
        parameters = self.signature.parameters
        takes_any = not self.is_kernel or any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        own = {name: value for name, value in kwargs.items() if takes_any or name in parameters}
        try:
            bound = self.signature.bind_partial(*args, **own)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        bound.apply_defaults()
        if missing := [name for name in parameters if name not in bound.arguments and name not in self.passed]:
            raise TypeError(f"{self._name}() is missing the argument '{missing[0]}'")
        return {**bound.arguments, **{name: value for name, value in kwargs.items() if name not in own}}

    def _key(self, given: Mapping[str, Any]) -> Hashable:
        return tuple(
            (name, value is None if name in self.passed else frozen(name, value))
            for name, value in given.items()
            if name in self.signature.parameters and (name not in self.passed or value is None)
        )

    def _kernel(self, given: Mapping[str, Any]) -> _Specialised:
        settings = self._key(given)
        constants = self._constants(given, settings)
        key = settings, frozen("constants", constants)
        if key not in self._kernels or self._kernels[key].read.has_changed():
            with self.reading(given) as read:
                program, names = self._program(given, constants)
            self._kernels[key] = _Specialised(kernel := self._to_kernel(program), names, read)
            if self._backward is not None:
                wanted = inspect.signature(self._backward).parameters
                own = {name: value for name, value in given.items() if name in wanted and name not in self.passed}
                kernel.register_backward(functools.partial(self._backward, **own))
        return self._kernels[key]

    @contextmanager
    def reading(self, given: Mapping[str, Any]) -> Iterator[Snapshot]:
        """What the function can read beside its tensors. What tracing itself does to that is no change."""
        read = Snapshot(follows_code=True)
        read.add((self._source.function, *(value for name, value in given.items() if name not in self.passed)), "")
        current = [watch for watch in _changed_by_tracing if not watch.has_changed()]
        yield read
        _changed_by_tracing.update(changed := list(read.changes()))
        for watch in (*current, *changed):
            watch.seen = watch.look()

    def _origins_for(self, given: Mapping[str, Any], settings: Hashable) -> dict[str, _Origin | None]:
        if settings not in self._origins or self._origins[settings][1].has_changed():
            with self.reading(given) as read:
                self._origins[settings] = self._find_origins(given), read
        return self._origins[settings][0]

    def _constants(self, given: Mapping[str, Any], settings: Hashable) -> dict[str, Any]:
        if not self.is_kernel:
            return {}
        origins, constants = self._origins_for(given, settings), {}
        if unknown := [name for name in given if name not in self.signature.parameters and name not in origins]:
            advice = {
                "target": f"; write @tilemlir.jit(target=...), or {self._name}.compile(..., target=...)",
                "num_warps": "; the compiler chooses, or write T.Kernel(..., threads=...)",
                "num_stages": "; the compiler chooses, or write T.Pipelined(..., num_stages=...)",
            }.get(unknown[0], "")
            raise TypeError(f"{self._name}() got an unexpected keyword argument '{unknown[0]}'{advice}")
        for name, origin in origins.items():
            if name in given and name not in self.passed:
                if isinstance(given[name], bool) or not hasattr(given[name], "__index__"):
                    raise TypeError(f"the constant {name}: expected an integer, got {type(given[name]).__name__}")
                constants[name] = given[name] if isinstance(given[name], Size) else int(given[name])
            elif origin is not None and origin[0] in given:
                constants[name] = _measure(given[origin[0]], *origin)
            else:
                tensor = f", or the tensor {origin[0]}" if origin else "; no tensor has it as a size of its own"
                raise TypeError(f"{self._name}() needs the constant {name}: pass {name}=...{tensor}")
        return constants

    def _find_origins(self, given: Mapping[str, Any]) -> dict[str, _Origin | None]:
        """Runs the function up to its first launch, with a symbol for each constant."""
        origins: dict[str, _Origin | None] = {}
        symbols: dict[str, Size] = {}

        def constant(name: str) -> Size:
            origins.setdefault(name, None)
            return symbols.setdefault(name, Size(name))

        def declared(made: Any, annotation: Any) -> None:
            for is_stride, sizes in enumerate(
                (annotation.shape, annotation.strides or ()) if isinstance(annotation, TensorType) else ()
            ):
                for dim, size in enumerate(sizes):
                    if isinstance(size, Size) and size.name in symbols and origins[size.name] is None:
                        is_packed = annotation.dtype.bits == 4 and (dim == len(sizes) - 1) != is_stride
                        origins[size.name] = str(made.name), bool(is_stride), dim, 1 + is_packed
                        self._reads_strides |= bool(is_stride)
                        self._measured.setdefault(str(made.name), set()).add(dim)

        def enough() -> None:
            raise _Enough

        trace = Trace(constant)
        trace.before_launch = enough
        try:
            with suppress(_Enough), collect_remarks(), deep_stack(), recording(trace):
                self._run(given, declared)
        except Exception:
            # Python may compute with a constant, which fails on a symbol. A real mistake comes back in the next run.
            if not origins or not all(origin or name in given for name, origin in origins.items()):
                raise
        return origins

    def _run(self, given: Mapping[str, Any], declared: Callable[[Any, Any], None]) -> Any:
        def declare(name: str, annotation: Any) -> Any:
            if (made := parameter(name, annotation)) is None:
                raise refusal(f"'{name}' needs an annotation such as T.Tensor((M, N), T.float16) or T.int32")
            declared(made, annotation)
            return made

        bound = self.signature.bind_partial()
        for name in self.signature.parameters:
            if name in self._annotations and name not in self._declared:
                bound.arguments[name] = declare(name, self._annotations[name])
            else:
                is_absent = name not in self.passed or given.get(name, True) is None
                bound.arguments[name] = given[name] if is_absent else Undeclared(name, functools.partial(declare, name))
        return self._source.run(bound.args, bound.kwargs)

    def _program(self, given: Mapping[str, Any], constants: Mapping[str, Any]) -> tuple[PrimFunc, list[str]]:
        context = contextvars.copy_context()
        context.run(places_own_barriers.set, self._own_barriers)
        return context.run(self._traced, given, constants)

    def _traced(self, given: Mapping[str, Any], constants: Mapping[str, Any]) -> tuple[PrimFunc, list[str]]:
        if not self.is_kernel:
            bound = inspect.BoundArguments(self.signature, dict(given))
            program = self._source.function(*bound.args, **bound.kwargs)
            if not isinstance(program, PrimFunc):
                raise CompileError(
                    f"{self._name} must return a T.prim_func or launch a T.Kernel; got {type(program).__name__}",
                    self._source.at,
                    ["a function that kernels call needs no decorator"] * isinstance(program, Expr),
                )
            return program, []
        made: dict[str | None, Parameter] = {}

        def constant(name: str) -> Any:
            if name not in constants:
                raise refusal(f"the constant {name} must be declared before the first T.Kernel")
            return constants[name]

        def run(trace: Trace) -> tuple[list[Parameter], Any]:
            returned = self._run(given, lambda each, annotation: made.update({each.name: each}))
            return [made[name] for name in self.passed if name in made], returned

        return PrimFunc(self._source, run, Trace(constant)), [name for name in self.passed if name in made]


def _measure(tensor: Any, name: str, is_stride: bool, dim: int, factor: int) -> int:
    shape = getattr(tensor, "shape", None)
    if shape is None:
        raise TypeError(f"argument {name}: expected a tensor, got {type(tensor).__name__}")
    if dim >= len(shape):
        raise ValueError(f"argument {name}: expected a rank of at least {dim + 1}, got the shape {(*shape,)}")
    if not is_stride:
        return int(shape[dim]) * factor
    return int(tensor.stride()[dim] if hasattr(tensor, "stride") else tensor.strides[dim] // tensor.itemsize) * factor
