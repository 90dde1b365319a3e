"""Reads the names for a simulator's reports from the comments in emitted source, so that they survive hand edits.

// gemm.mlir:27                                     the user's line, until the next such comment or the function's end
... = shared + 0;  // tile %a: shared bytes 0..65536
float acc[128];  // tile %acc: fragment
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tilemlir.sim.labels import Labels, TileLabel

_ORIGIN = re.compile(r"\s*// ([^/]+:\d+)\s*")
_TILE = re.compile(r"// tile (?P<name>\S+): (?P<memory>\w+)(?: bytes (?P<start>\d+)\.\.(?P<end>\d+))?\s*$")
# The first name before a bracket that is no qualifier, such as __launch_bounds__(384, 1) or __mix__(1, 2).
_KERNEL = re.compile(r"\b__global__\b.*?\b(?!__)(\w+)\s*\(", re.DOTALL)
_DECLARED = re.compile(r"(\w+)\s*[\[=;{]")
_HEADING_LINES = 4


@lru_cache(maxsize=16)
def read_labels(source: str) -> Labels:
    lines = source.split("\n")
    code = [line.partition("//")[0] for line in lines]
    tiles, origins = [], {}
    kernel = origin = ""
    for at, line in enumerate(lines):
        if "__global__" in code[at] and (heading := _KERNEL.search("\n".join(code[at : at + _HEADING_LINES]))):
            kernel = heading[1]
        if comment := _ORIGIN.fullmatch(line):
            origin = comment[1]
        elif line.startswith("}"):
            origin = ""
        elif origin:
            origins[at + 1] = origin
        if tile := _TILE.search(line):
            uses = frozenset(_uses(code, at) if tile["memory"] == "fragment" else ())
            start, end = int(tile["start"] or 0), int(tile["end"] or 0)
            tiles.append(TileLabel(kernel, tile["name"], tile["memory"], start, end, uses))
    return Labels(tuple(tiles), origins)


def _uses(code: Sequence[str], declaration: int) -> Iterator[int]:
    """The numbers of the lines that mention the variable declared on a line, up to the end of its block."""
    if not (declared := _DECLARED.search(code[declaration])):
        return
    mention, depth = re.compile(rf"\b{declared[1]}\b"), 0
    for at in range(declaration, len(code)):
        if depth == 0 and code[at].lstrip().startswith("}"):
            return
        if mention.search(code[at]):
            yield at + 1
        depth += code[at].count("{") - code[at].count("}")
