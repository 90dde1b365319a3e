"""Runs passes, and turns what goes wrong in one into an error that names it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tilemlir.diagnostics import CompileError, debugging, location_of
from tilemlir.ir.verification import verify

Hook = Callable[[ModulePass, ModuleOp], None]


def summary_of(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@contextmanager
def internal_errors(stage: str, module: ModuleOp | None = None, *, is_ours: bool = True) -> Iterator[None]:
    """Turns a bug, ours or in a user's pass, into a `CompileError` at the op that was being worked on."""
    try:
        yield
    except CompileError:
        raise
    except Exception as error:
        if debugging():
            raise
        at, frames = module.body.block.first_op if module else None, error.__traceback__
        while frames:
            ops = (value for value in frames.tb_frame.f_locals.values() if isinstance(value, Operation))
            at = next((op for op in ops if not isinstance(op, ModuleOp) and location_of(op)), at)
            frames = frames.tb_next
        problem, blame = (f"internal error in {stage}", "tilemlir") if is_ours else (f"{stage} failed", "that pass")
        note = f"this is a bug in {blame}; set TILEMLIR_DEBUG=1 for the traceback"
        raise CompileError(f"{problem}: {summary_of(error)}", at, [note]) from error


@dataclass(frozen=True)
class PassGroup(ModulePass):
    """One name for several passes, each of which also runs alone."""

    def steps(self) -> tuple[ModulePass, ...]:
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        run_passes(ctx, op, self.steps())


def flatten(passes: Iterable[ModulePass]) -> list[ModulePass]:
    return [step for each in passes for step in (flatten(each.steps()) if isinstance(each, PassGroup) else [each])]


def run_passes(
    context: Context,
    module: ModuleOp,
    passes: Iterable[ModulePass],
    *,
    before: Hook | None = None,
    after: Hook | None = None,
) -> None:
    """Applies each pass to `module` in place, with a call of `before` and `after` around each one."""
    for instance in flatten(passes):
        is_ours = type(instance).__module__.startswith(("tilemlir.", "xdsl."))
        with internal_errors(f"pass {instance.name}", module, is_ours=is_ours):
            if before is not None:
                before(instance, module)
            instance.apply(context, module)
            if after is not None:
                after(instance, module)


def verify_after(instance: ModulePass, module: ModuleOp) -> None:
    """An `after` for `run_passes` that blames the pass for invalid IR."""
    try:
        verify(module)
    except CompileError as error:
        note = f"found in the output of pass {instance.name}"
        raise CompileError(error.message, error.location, [*error.notes, note]) from error
