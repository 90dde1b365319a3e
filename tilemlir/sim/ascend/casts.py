"""Finds casts between floats and unsigned integers, which the vendor's compiler refuses in an `__aicore__` function.

C++ has no way to forbid a cast between its own types, so this reads GCC's SSA dump, where each has its types and line.
"""

import re
from collections.abc import Container

_FLOATS = ("float", "double")
_UNSIGNED = re.compile(r"\b(?:unsigned|bool|uint\d+_t|size_t)\b")
_DECLARED = re.compile(r"(?:^  |[(,] ?)(?:const |volatile )*(\w[\w ]*) ([\w.]+)(?=[;,)])", re.M)
_CAST = re.compile(r":(\d+):\d+(?: discrim \d+)?\] [\w.]+ = \((?:const )?([\w ]+)\) ([\w.]*?)(_\d+)?(?:\(D\))?;")


def first_unsigned_cast(dump: str, file: str, lines: Container[int]) -> tuple[int, str] | None:
    """The line of such a cast among `lines` of `file`, and its types."""
    for function in dump.split(";; Function "):
        casts = [match for line in function.splitlines() if f"[{file}:" in line and (match := _CAST.search(line))]
        types = {name: declared for declared, name in _DECLARED.findall(function)} if casts else {}
        for line, target, name, version in (cast.groups("") for cast in casts):
            origin = types.get(name + version) or types.get(name, "")
            mixes = any(
                one in _FLOATS and _UNSIGNED.search(other) for one, other in ((origin, target), (target, origin))
            )
            if mixes and int(line) in lines:
                return int(line), f"{origin} to {target}"
    return None
