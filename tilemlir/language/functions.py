"""`T.prim_func` and `T.macro`: running a Python function to get a program."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tilemlir.diagnostics import CompileError, collect_remarks
from tilemlir.driver.preparing import only_function
from tilemlir.ir.arguments import Signature
from tilemlir.ir.interface import Argument, Interface, Traced
from tilemlir.ir.printing import print_module
from tilemlir.language import dtypes, packing
from tilemlir.language.allocation import TensorType
from tilemlir.language.buffers import Buffer, Element, Ref, Region, Spaced
from tilemlir.language.expressions import Size, Symbol
from tilemlir.language.frames import Undeclared, deep_stack, is_rewritten, now, rewritten
from tilemlir.language.habits import UnknownName, advise_on_call
from tilemlir.language.lowering import Parameter, lower
from tilemlir.language.places import Place, here, refusal, source_file
from tilemlir.language.pointers import ptr
from tilemlir.language.shapes import given_shape, shapes_of
from tilemlir.language.sources import POSTPONED_ANNOTATIONS, definition_of, own_nodes
from tilemlir.language.stand_ins import surround_launches
from tilemlir.language.tracing import Trace, current, recording
from tilemlir.runtime.tracebacks import shorten_traceback

_PYTHON_TYPES = ("int", "float", "bool", "str", "tuple", "list", "dtype")


def locals_around() -> dict[str, Any]:
    """Those of the user's frame that is applying a decorator."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("tilemlir."):
        frame = frame.f_back
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


class Source:
    """A user's function, ready to be traced."""

    def __init__(self, function: Any, decorator: str) -> None:
        if not isinstance(function, types.FunctionType):
            raise TypeError(f"{decorator} takes a function, not {type(function).__name__}")
        with deep_stack():
            self.function, self.definition = function, None if is_rewritten(function) else definition_of(function)
        self.signature = inspect.signature(function, follow_wrapped=False)
        is_postponed = function.__code__.co_flags & POSTPONED_ANNOTATIONS
        quotes = any(type(each) is str for each in function.__annotations__.values())
        self._outer = locals_around() if is_postponed or quotes else {}
        line = self.definition.lineno if self.definition else function.__code__.co_firstlineno
        column = self.definition.col_offset + 1 if self.definition else 1
        self.at: Place = source_file(function.__code__.co_filename).location(line, column)

    @functools.cached_property
    def declared(self) -> set[str]:
        """The names that a line of its body, such as `A: T.Tensor(...)`, declares as passed at run time."""
        return {
            node.target.id
            for node in (own_nodes(self.definition) if self.definition else ())
            if isinstance(node, ast.AnnAssign) and node.value is None and isinstance(node.target, ast.Name)
            if ast.unparse(node.annotation).removeprefix("T.dtype") not in ("", *_PYTHON_TYPES)
        }

    def annotation(self, name: str) -> Any:
        found = self.function.__annotations__.get(name)
        return eval(found, self.function.__globals__, self._outer) if type(found) is str else found

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        current(f"a call of {self.function.__name__}")
        function = self.function if self.definition is None else rewritten(self.function, self.definition, self._outer)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            advise_on_call(error)
            raise


def parameter(name: str, annotation: Any) -> Buffer | Symbol | None:
    """What a function sees of an argument that is passed at run time."""
    if isinstance(annotation, dtypes.dtype):
        if annotation.is_coded:
            raise refusal(f"'{name}' cannot be passed as {annotation}; pass a float32 or an int32, and convert that")
        return Symbol(name, annotation)
    return annotation.make(name) if isinstance(annotation, TensorType) else None


def _traced(run: Callable[[Trace], Any], trace: Trace) -> tuple[Trace, Any]:
    """A buffer may come before the line that shows how it has to be kept. The function then runs again."""
    while True:
        unpacked = trace.unpacked
        try:
            with collect_remarks() as remarks, deep_stack(), recording(trace):
                outcome = run(trace)
                unpacked = packing.unpaired(trace) | unpacked
                surround_launches(trace)
        except CompileError:
            if (wanted := trace.wanting_arrays | trace.with_scratch) <= trace.with_arrays:
                raise
        else:
            if (wanted := trace.wanting_arrays) <= trace.with_arrays and len(unpacked) == len(trace.unpacked):
                return trace, (*outcome, remarks)
        wanted, is_for_interpreter, trace = wanted | trace.with_arrays, trace.is_for_interpreter, Trace(trace.constant)
        trace.with_arrays, trace.unpacked, trace.is_for_interpreter = wanted, unpacked, is_for_interpreter


class PrimFunc(Traced):
    """A program, to give to `tilemlir.compile`."""

    def __init__(self, source: Source, run: Callable[[Trace], tuple[list[Any], Any]], trace: Trace) -> None:
        self.__name__ = source.function.__name__
        with collect_remarks() as remarks:
            trace, (passed, returned, earlier) = _traced(run, trace)
            results = list(returned) if isinstance(returned, tuple | list) else [] if returned is None else [returned]
            passed, results = ([packing.argument(each) for each in group] for group in (passed, results))
            if not all(any(result is made for made in trace.made) for result in results):
                raise CompileError(f"{self.__name__} can return only the tensors that it makes with T.empty", source.at)
            for position, made in enumerate(trace.made):
                made.name = made.name or f"result{position}"
            self._parameters: list[Parameter] = [*passed, *trace.made]
            self.module = lower(self.__name__, self._parameters, trace.root.body, source.at, trace.fast_math)
        self.remarks = (*earlier, *remarks)
        positions = {made: position for position, made in enumerate(self._parameters) if position >= len(passed)}
        self.interface = Interface(
            self.__name__,
            tuple(map(_argument, self._parameters)),
            shapes_of(self._parameters, trace.root.body, only_function(self.module)),
            returned=tuple(positions[result] for result in results),
            scratch=tuple(position for made, position in positions.items() if made not in results),
        )
        if not results:
            self._check_results_are_used(trace)
        if trace.shows_values_at and not trace.is_for_interpreter:
            again = Trace(trace.constant)
            again.is_for_interpreter = True
            try:
                self.showing = PrimFunc(source, run, again)
            except CompileError as error:  # which must not keep the kernel from compiling
                self.showing = error

    def _check_results_are_used(self, trace: Trace) -> None:
        function = only_function(self.module)
        for made, place in trace.results:
            argument = function.args[next(at for at, each in enumerate(self._parameters) if each is made)]
            is_read = any(argument in getattr(use.operation, "reads", ()) for use in argument.uses)
            if not is_read or Signature.of(function).written.isdisjoint(self.interface.passed):
                advice = f"end the function with 'return {made.name}', or make a scratch tensor with T.alloc_global"
                raise CompileError(
                    f"{self.__name__} makes {made.name} with T.empty, but returns nothing", place, [advice]
                )

    def script(self) -> str:
        """Its text in the tile dialect."""
        return print_module(self.module)

    __repr__ = script

    @property
    def body(self) -> NoReturn:
        advice = "a program holds no TVM IR, such as a body, attrs or a buffer_map; see .script(), or xDSL's .module"
        raise UnknownName(advice, here())

    attrs = buffer_map = params = with_attr = body


def _argument(parameter: Parameter) -> Argument:
    if isinstance(parameter, Symbol):
        return Argument(f"{parameter.name}", parameter.dtype.array_name, None, is_address=parameter.dtype is ptr)
    kind, rank, is_spaced = parameter.declared.dtype, len(given_shape(parameter)), type(parameter.declared) is Spaced
    return Argument(f"{parameter.name}", kind.array_name, rank, is_bytes=kind.is_coded, is_spaced=is_spaced)


def prim_func(func: Callable[..., Any] | None = None) -> Any:
    """Makes a program of a function whose parameters are annotated with `T.Tensor(...)` or a scalar type.

    The annotations may stand in its body, and it may return what it makes with `T.empty`.
    """
    if func is None:
        return prim_func
    source = Source(func, "T.prim_func")

    def run(trace: Trace) -> tuple[list[Any], Any]:
        passed: dict[str, Buffer | Symbol] = {}

        def declare(name: str, annotation: Any) -> Buffer | Symbol:
            found = parameter(name, dtypes.dtype(annotation) if annotation in (int, float, bool) else annotation)
            if found is None:
                message = f"the parameter '{name}' needs an annotation such as T.Tensor((M, N), T.float16) or T.int32"
                raise CompileError(message, source.at)
            return passed.setdefault(name, found)

        bound = source.signature.bind_partial()
        for name in source.signature.parameters:
            try:
                annotation = source.annotation(name)
            except NameError as error:
                advice = "with 'from __future__ import annotations', it sees only globals and the enclosing function"
                raise CompileError(f"the annotation of '{name}' fails, since {error}", source.at, [advice]) from None
            is_later = annotation is None and name in source.declared
            own = functools.partial(declare, name)
            bound.arguments[name] = Undeclared(name, own) if is_later else own(annotation)
        returned = source.run(bound.args, bound.kwargs)
        return [passed[name] if name in passed else declare(name, None) for name in bound.arguments], returned

    try:
        return PrimFunc(source, run, Trace())
    except Exception as error:
        shorten_traceback(error)
        raise


def macro(func: Callable[..., Any] | None = None) -> Any:
    """Makes a function that kernels can call. Its statements are written out at each call."""
    if func is None:
        return macro
    source = Source(func, "T.macro")

    def is_reference(annotation: Any) -> bool:
        if type(annotation) is str:
            return annotation.rpartition(".")[2] in ("Ref", "Var")
        return annotation is Ref or annotation is Size

    references = [name for name, annotation in func.__annotations__.items() if is_reference(annotation)]

    @functools.wraps(func)
    def expand(*args: Any, **kwargs: Any) -> Any:
        bound = source.signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if name in references and not isinstance(value, Element | Ref | Region | Buffer):
                raise refusal(f"'{name}' is a T.Ref, so it takes a variable, an element or a slice")
            if name in references and getattr(value, "bound_as", None):
                raise refusal(f"'{name}' is a T.Ref, but it is given a name that holds only a value")
            is_place = name in references and isinstance(value, Element | Ref)
            bound.arguments[name] = Ref(value.buffer, value.indices, is_new=True) if is_place else now(value)
        return source.run(bound.args, bound.kwargs)

    return expand
