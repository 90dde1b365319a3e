"""We use xDSL through its public names, which are the ones that an upgrade announces changes to."""

import ast
import re
from pathlib import Path

import xdsl

import tilemlir

OURS, THEIRS = Path(tilemlir.__file__).parent, Path(xdsl.__file__).parent
# The classes of xDSL that we subclass or hold, by their files.
CORE = (
    "parser/*.py",
    "printer.py",
    "ir/core.py",
    "irdl/operations.py",
    "utils/*lexer.py",
    "*rewriter.py",
    "context.py",
)


def private_members():
    classes = (
        node
        for pattern in CORE
        for path in THEIRS.glob(pattern)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ClassDef)
    )
    members = (ast.unparse(member) for node in classes for member in node.body)
    return {found[1] for text in members if (found := re.match(r"(?:@.*\n)*(?:def )?(_[a-z]\w*)", text))}


def test_nothing_overrides_or_reaches_a_private_member():
    names = "|".join(private_members())
    assert "_parse_location" in names and "_ssa_values" in names
    anywhere, in_subclass = re.compile(rf"(?<!self)\.({names})\b"), re.compile(rf"\b({names})\b")
    found = []
    for path in OURS.rglob("*.py"):
        if "from xdsl" in (text := path.read_text()):
            extends = re.search(r"^class \w+\((Parser|Printer|MLIRLexer|Context|\w*Rewrite(r|Walker))\)", text, re.M)
            found += [(path.name, name) for name in (in_subclass if extends else anywhere).findall(text)]
    assert found == []


def test_importing_our_dialects_leaves_the_names_of_other_values_alone():
    from xdsl.ir import SSAValue

    import tilemlir.ir.parsing  # noqa: F401

    assert SSAValue.extract_valid_name.__module__ == "xdsl.ir.core"
