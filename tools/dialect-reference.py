#!/usr/bin/env python3
"""Writes docs/dialects.md from the definitions of the ops, types and attributes."""

import inspect
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from xdsl import irdl  # noqa: E402
from xdsl.dialects import builtin  # noqa: E402
from xdsl.ir import TypeAttribute  # noqa: E402

from tilemlir.dialects import OWN_DIALECTS, load_dialect  # noqa: E402
from tilemlir.dialects.operand_lists import member_constraint  # noqa: E402
from tilemlir.dialects.tile.marks import DECISIONS  # noqa: E402

PAGE = ROOT / "docs" / "dialects.md"
INTRODUCTION = """\
# Dialect reference

`make dialect-docs` writes this page from the op definitions; do not edit it by hand.

Programs use the ops of [the language](language.md). The others are written by the [passes](compiler.md), and appear in
what `--mlir-print-ir-after-all` prints. Most of those are spelt `%result = name(%a, %b) {attributes} : type`.

Operands are listed in order. `?` marks an optional part, and `...` any number of values. The verifiers check more
than the types given here.
"""
WORDS = {
    builtin.ArrayAttr: "array",
    builtin.DenseArrayBase: "integers",
    builtin.FloatAttr: "float",
    builtin.IntegerAttr: "integer",
    builtin.IntegerType: "integer",
    builtin.StringAttr: "string",
    builtin.UnitAttr: "flag",
}


def own_text(definition):
    """Its docstring, unless that is inherited or was made up by `dataclass`."""
    text = inspect.cleandoc(vars(definition).get("__doc__") or "")
    return "" if text.startswith(f"{definition.__name__}(") else text


def kind(attribute):
    if attribute.name.partition(".")[0] in OWN_DIALECTS:
        return f"`{'!' if issubclass(attribute, TypeAttribute) else '#'}{attribute.name}`"
    return WORDS.get(attribute, attribute.name)


def spell(constraint):
    match constraint:
        case irdl.EqAttrConstraint():
            return f"`{constraint.attr}`"
        case irdl.AttrSetConstraint():
            return " / ".join(sorted(f"`{value}`" for value in constraint.values))
        case irdl.AnyOf():
            return " / ".join(map(spell, constraint.attr_constrs))
        case irdl.AllOf():  # the declared class, then the narrower rule
            return spell(constraint.attr_constrs[-1])
        case irdl.VarConstraint():
            return spell(constraint.constraint)
    return " / ".join(sorted(map(kind, constraint.get_bases() or ()))) or "any"


def part(name, definition, constraint):
    count = "?" if isinstance(definition, irdl.OptionalDef) else "..." * isinstance(definition, irdl.VariadicDef)
    return f"`{name}{count}` ({spell(constraint)})"


def section(heading, definition, groups):
    listed = "\n".join(f"- {title}: {', '.join(parts)}" for title, parts in groups.items() if parts)
    return [f"### `{heading}`", own_text(definition), listed]


def attribute_section(attribute):
    parameters = attribute.get_irdl_definition().parameters
    parts = [part(name.removesuffix("_attr"), parameter, parameter.constr) for name, parameter in parameters]
    return section(kind(attribute).strip("`"), attribute, {"Parameters": parts})


def op_section(op):
    definition = op.get_irdl_definition()
    attributes = {name: found for name, found in definition.attributes.items() if not name.endswith("SegmentSizes")}
    groups = {
        "Operands": [part(name, value, member_constraint(value)) for name, value in definition.operands],
        "Attributes": [part(name, value, value.constr) for name, value in attributes.items()],
        "Results": [part(name, value, member_constraint(value)) for name, value in definition.results],
        "Regions": [f"`{name}`" for name, _ in definition.regions],
    }
    return section(op.name, op, groups)


def render():
    blocks = [INTRODUCTION]
    for name in OWN_DIALECTS:
        dialect = load_dialect(name)
        blocks += [f"## {name}", own_text(sys.modules[OWN_DIALECTS[name].partition(":")[0]])]
        blocks += (block for attribute in dialect.attributes for block in attribute_section(attribute))
        blocks += (block for op in dialect.operations for block in op_section(op))
    rows = (f"| `{mark}` | {mark.NOUN} | {mark.meaning} |" for mark in DECISIONS.values())
    blocks += ["## Attributes that passes leave", "\n".join(["| Name | Takes | Meaning |", "|---|---|---|", *rows])]
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
