"""Names of values that stay as the user wrote them, through cloning, printing and parsing.

xDSL refuses a name that is not ASCII, and strips a suffix such as `_1` each time that it copies one. So a name hint
holds both escaped: `块` is `$5757$`, and `x_1` is `x$5f$1`. `diagnostics.read_name` gives the user's name back.
"""

from __future__ import annotations

import re
from functools import lru_cache

from xdsl.ir import SSAValue

from tilemlir.diagnostics import read_name

_UNSPELLABLE = re.compile(r"[^A-Za-z0-9_$.-]")
_SUFFIX = re.compile(r"_(?=[0-9]+$)")


def named(value: SSAValue, name: str | None) -> SSAValue:
    """Any text will do, as will another value's hint."""
    value.name_hint = _hint(name) if name else None
    return value


@lru_cache(maxsize=4096)
def _hint(name: str) -> str:
    return _SUFFIX.sub("$5f$", spell_name(name))


@lru_cache(maxsize=4096)
def spell_name(name: str) -> str:
    """What follows the `%` in text."""
    text = _UNSPELLABLE.sub(lambda match: "_" if match[0].isascii() else f"${ord(match[0]):x}$", read_name(name))
    return f"_{text}" if text[0].isdigit() else text
