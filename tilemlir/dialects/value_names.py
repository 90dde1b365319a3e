"""Names of values that stay as the user wrote them, through cloning, printing and parsing.

xDSL strips a suffix such as `_1` each time that it copies a name, and refuses what is not ASCII. It is told here to
leave a `ValueName` alone; any other name is treated as before. In text, `块1` is spelt `%$5757$1`.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from xdsl.ir import SSAValue

_ESCAPE = re.compile(r"\$([0-9a-f]{2,6})\$")
_UNSPELLABLE = re.compile(r"[^A-Za-z0-9_$.-]")


class ValueName(str):
    __slots__ = ()


def named(value: SSAValue, name: str | None) -> SSAValue:
    """Any text will do."""
    value._name = ValueName(name) if name else None
    return value


def spell_name(name: str) -> str:
    """What follows the `%`."""
    text = _UNSPELLABLE.sub(lambda match: "_" if match[0].isascii() else f"${ord(match[0]):x}$", name)
    return f"_{text}" if text[0].isdigit() else text


def read_name(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = int(match[1], 16)
        return chr(code) if 128 <= code <= sys.maxunicode and f"_{chr(code)}".isidentifier() else match[0]

    return _ESCAPE.sub(character, text)


def _spare_value_names() -> None:
    extract = SSAValue.extract_valid_name
    spared: Any = staticmethod(lambda name: name if type(name) is ValueName else extract(name))
    SSAValue.extract_valid_name = spared  # type: ignore[method-assign]


_spare_value_names()
