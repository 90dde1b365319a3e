"""Finds casts between floats and unsigned integers, which the vendor's compiler refuses in an `__aicore__` function.

C++ has no way to forbid a cast between its own types, so this reads two of GCC's dumps. Only the one of the control
flow tells apart variables of one name, and only the SSA dump gives the types of temporaries.
"""

import re
from collections.abc import Container

DUMPS = ("cfg", "ssa")
_FLOATS = ("float", "double")
_UNSIGNED = re.compile(r"\b(?:unsigned|bool|uint\d+_t|size_t)\b")
_DECLARED = re.compile(r"(?:^  |[(,] ?)(?:const |volatile )*(\w[\w ]*)D\.\d+ ([\w.]+)(?=[;,)])", re.M)
_CAST = re.compile(r":(\d+):\d+(?: discrim \d+)?\] [\w.]+ = \((?:const )?([\w ]+)D\.\d+\) ([\w.]+);")


def _functions(dump: str) -> dict[str, str]:
    pieces = re.split(r";; Function .*funcdef_no=(\d+)", dump)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def first_unsigned_cast(cfg: str, ssa: str, file: str, lines: Container[int]) -> tuple[int, str] | None:
    """The line of such a cast among `lines` of `file`, and its types. The dumps have the options `lineno` and `uid`."""
    flows = _functions(cfg)
    for number, function in _functions(ssa).items():
        flow = flows.get(number, "")
        casts = [match for line in flow.splitlines() if f"[{file}:" in line and (match := _CAST.search(line))]
        types = {name: declared for declared, name in _DECLARED.findall(function + flow)} if casts else {}
        for line, target, name in (cast.groups() for cast in casts):
            origin = types.get(name, "")
            mixes = any(
                one in _FLOATS and _UNSIGNED.search(other) for one, other in ((origin, target), (target, origin))
            )
            if mixes and int(line) in lines:
                return int(line), f"{origin} to {target}"
    return None
