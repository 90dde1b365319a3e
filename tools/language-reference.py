#!/usr/bin/env python3
"""Writes docs/reference.md from the signatures and docstrings of `tilemlir.language`."""

import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import tilemlir.language as T  # noqa: E402

PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """\
# Reference of `T`

`make reference-docs` writes this page from the docstrings; do not edit it by hand.

These are the names in `import tilemlir.language as T`. [Kernels in Python](front-end.md) has the rules that they share.
Names with a slash between them are the same thing.
"""
SECTIONS = {
    "Programs": ["functions"],
    "Types": ["dtypes"],
    "Tensors and tiles": ["allocation", "buffers"],
    "Launches, loops and branches": ["loops", "parallels", "conditionals", "schedulers"],
    "Copies": ["copies"],
    "Gemms": ["gemms", "scaled_gemms"],
    "Reductions, scans and sorting": ["reductions", "sorting"],
    "Scalars": ["maths", "expressions", "rounding"],
    "Atomics, assertions and random numbers": ["atomics", "effects", "randomness"],
    "C and pointers": ["calls", "pointers"],
    "Threads and warps": ["threads", "allreduce", "layouts", "packed", "wide_accesses"],
    "Clusters": ["clusters"],
    "Scheduling by hand": ["by_hand"],
    "Hints": ["hints"],
}
"""The modules of `tilemlir.language` that each section covers."""


def names_by_value():
    found = defaultdict(list)
    for name, value in vars(T).items():
        if name in T.__all__ or (name.startswith("__") and not name.endswith("__")):
            found[id(value)].append(name)
    return found.values()


def parameters(value):
    """As one would write the call, with no annotations."""
    if isinstance(value, T.dtype) or value in (T.PrimFunc, T.Ref, T.GemmWarpPolicy):
        return ""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
    return re.sub(r"<([\w.]+): \d+>", r"\1", str(inspect.Signature(bare))).replace(str(2**32 - 1), "0xFFFFFFFF")


def entries():
    """For each module, the names that share their parameters and their text."""
    found = defaultdict(lambda: defaultdict(list))
    for names in names_by_value():
        value = getattr(T, names[0])
        module = value.__module__.rpartition(".")[2]
        if not value.__doc__:
            raise SystemExit(f"T.{names[0]} needs a docstring")
        if not any(module in modules for modules in SECTIONS.values()):
            raise SystemExit(f"T.{names[0]} is from {module}.py, which needs a place in SECTIONS of {__file__}")
        found[module][parameters(value), " ".join(value.__doc__.split())].append(names)
    return found


def item(groups, arguments, text):
    if len(groups) > 1 or len(groups[0]) > 2:
        listed = ", ".join(" / ".join(f"`{name}`" for name in names) for names in groups)
        return f"- {listed}{f', each with `{arguments}`' if arguments else ''}: {text}"
    name, *others = groups[0]
    return f"- `{name}{arguments}`{''.join(f' / `{other}`' for other in others)}: {text}"


def render():
    found, blocks = entries(), [INTRODUCTION.strip()]
    for title, modules in SECTIONS.items():
        items = [item(groups, *key) for module in modules for key, groups in found[module].items()]
        blocks += [f"## {title}", "\n".join(items)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
