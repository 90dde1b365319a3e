"""Writes our dialects as IRDL, so that upstream MLIR can parse and verify their generic form.

All but `_tightened` is derived from the definitions of the ops, types and attributes. IRDL has no way to say that an
attribute is optional, nor to run a verifier, so those rules stay with tile-opt.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from io import StringIO

from xdsl import irdl
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.printer import Printer

from tilemlir.dialects import OWN_DIALECTS, load_dialect
from tilemlir.dialects.operand_lists import PLACES, is_mixed, member_constraint, takes_mixed_list
from tilemlir.dialects.tile import BufType
from tilemlir.dialects.tile.elements import ELEMENT_TYPES, GEMM_OPERAND_TYPES, scalar_type

# MLIR's names for the builtin classes, which differ from xDSL's.
_BUILTIN_BASES: Mapping[type[Attribute], str] = {
    builtin.IntegerType: "!builtin.integer",
    builtin.MemRefType: "!builtin.memref",
    builtin.VectorType: "!builtin.vector",
    builtin.FunctionType: "!builtin.function",
    builtin.ArrayAttr: "#builtin.array",
    builtin.DenseArrayBase: "#builtin.dense_array",
    builtin.DictionaryAttr: "#builtin.dictionary",
    builtin.FloatAttr: "#builtin.float",
    builtin.IntegerAttr: "#builtin.integer",
    builtin.StringAttr: "#builtin.string",
    builtin.SymbolRefAttr: "#builtin.symbol_ref",
}
_SINGLETONS = (
    builtin.IndexType(),
    builtin.UnitAttr(),
    builtin.f16,
    builtin.bf16,
    builtin.f32,
    builtin.f64,
    builtin.Float8E4M3FNType(),
    builtin.Float8E5M2Type(),
)


def _spell(attribute: Attribute) -> str:
    stream = StringIO()
    Printer(stream, print_generic_format=True).print_attribute(attribute)
    return stream.getvalue()


def _symbol(qualified_name: str) -> str:
    return "@" + qualified_name.partition(".")[2]


class _Either(irdl.AnyOf[Attribute]):
    """Only for printing: xDSL refuses alternatives of one class, such as two sets of integer types. IRDL does not."""

    def __init__(self, *alternatives: irdl.AttrConstraint) -> None:
        object.__setattr__(self, "attr_constrs", alternatives)


class _Definition:
    """The body of one `irdl.operation`, `irdl.type` or `irdl.attribute`.

    An IRDL value must match the same attribute everywhere it is used. So each use gets fresh values, and only a
    constraint variable is shared.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._variables: dict[str, str] = {}

    def value(self, expression: str) -> str:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = irdl.{expression}")
        return name

    def declare(self, kind: str, entries: Iterable[tuple[str, str]]) -> None:
        if spelt := ", ".join(f"{name}: {value}" for name, value in entries):
            self.lines.append(f"irdl.{kind}({spelt})")

    def constraint(self, constraint: irdl.AttrConstraint) -> str:
        match constraint:
            case irdl.EqAttrConstraint():
                return self.value(f"is {_spell(constraint.attr)}")
            case irdl.AttrSetConstraint():
                choices = [self.value(f"is {choice}") for choice in sorted(map(_spell, constraint.values))]
                return self.value(f"any_of({', '.join(choices)})")
            case irdl.AnyOf() | irdl.AllOf():
                parts = ", ".join(map(self.constraint, constraint.attr_constrs))
                return self.value(f"{'any_of' if isinstance(constraint, irdl.AnyOf) else 'all_of'}({parts})")
            case irdl.VarConstraint():
                if constraint.name not in self._variables:
                    self._variables[constraint.name] = self.constraint(constraint.constraint)
                return self._variables[constraint.name]
            case irdl.MessageConstraint():
                return self.constraint(constraint.constr)
            case irdl.ParamAttrConstraint() if _is_ours(constraint.base_attr):
                parameters = ", ".join(map(self.constraint, constraint.param_constrs))
                return self.value(f"parametric {_reference(constraint.base_attr)}<{parameters}>")
        bases = sorted(constraint.get_bases() or (), key=lambda base: base.name)
        choices = [self._base(base) for base in bases] or [self.value("any")]
        return choices[0] if len(choices) == 1 else self.value(f"any_of({', '.join(choices)})")

    def _base(self, base: type[Attribute]) -> str:
        if _is_ours(base):
            return self.value(f"base {_reference(base)}")
        if base in _BUILTIN_BASES:
            return self.value(f'base "{_BUILTIN_BASES[base]}"')
        only = next((attribute for attribute in _SINGLETONS if type(attribute) is base), None)
        return self.value("any" if only is None else f"is {_spell(only)}")

    def values(self, definition: irdl.OperandDef | irdl.ResultDef, tighter: irdl.AttrConstraint | None) -> str:
        """The constraint on one operand or result, with its count."""
        value = self.constraint(tighter or member_constraint(definition))
        if isinstance(definition, irdl.OptionalDef):
            return f"optional {value}"
        return f"variadic {value}" if isinstance(definition, irdl.VariadicDef) else value


def _is_ours(attribute: type[Attribute]) -> bool:
    return getattr(attribute, "name", "").partition(".")[0] in OWN_DIALECTS


def _reference(attribute: type[Attribute]) -> str:
    return f"@{attribute.name.partition('.')[0]}::{_symbol(attribute.name)}"


def _block(heading: str, lines: Iterable[str]) -> list[str]:
    return [f"{heading} {{", *(f"  {line}" for line in lines), "}"]


def _attribute(attribute: type[Attribute]) -> list[str]:
    if not issubclass(attribute, ParametrizedAttribute):
        raise TypeError(f"IRDL cannot describe {attribute.name}, which is not a ParametrizedAttribute")
    body = _Definition()
    parameters = attribute.get_irdl_definition().parameters
    body.declare("parameters", [(name.removesuffix("_attr"), body.constraint(p.constr)) for name, p in parameters])
    kind = "type" if issubclass(attribute, TypeAttribute) else "attribute"
    return _block(f"irdl.{kind} {_symbol(attribute.name)}", body.lines or ["irdl.parameters()"])


def _tightened(op: str) -> Mapping[str, irdl.AttrConstraint]:
    """What the verifiers ask of an op's types, where IRDL can say it. As declarations these would blur the errors."""

    def tile(element: irdl.AttrConstraint, scope: irdl.AttrConstraint | None = None) -> irdl.AttrConstraint:
        return irdl.ParamAttrConstraint(BufType, (irdl.AnyAttr(), element, scope or irdl.AnyAttr(), irdl.AnyAttr()))

    def among(types: Iterable[Attribute]) -> irdl.AttrConstraint:
        return irdl.AttrSetConstraint(frozenset(types))

    element = irdl.VarConstraint("element", among(ELEMENT_TYPES))
    scalar = irdl.VarConstraint("scalar", among(map(scalar_type, ELEMENT_TYPES)))
    # IRDL cannot say that the scalar of a ui8 is an i8, so an unsigned tile takes any scalar here.
    its_tile = tile(_Either(scalar, among(type for type in ELEMENT_TYPES if scalar_type(type) != type)))
    holder = irdl.AnyOf((its_tile, irdl.base(builtin.MemRefType)))
    view, operand = (
        tile(element, irdl.VarConstraint("scope", irdl.AnyAttr())),
        tile(among(GEMM_OPERAND_TYPES)),
    )
    return {
        "tile.fill": {"value": scalar, "dest": its_tile},
        "tile.load": {"source": holder, "result": scalar},
        "tile.store": {"value": scalar, "dest": holder},
        "tile.slice": {"source": view, "result": view},
        "tile.gemm": {"a": operand, "b": operand, "c": tile(among((builtin.f32, builtin.i32)))},
    }.get(op, {})


def _operation(op: type[irdl.IRDLOperation]) -> list[str]:
    definition = op.get_irdl_definition()
    if definition.properties:
        raise TypeError(f"IRDL cannot describe {definition.name}, which has properties instead of attributes")
    body = _Definition()
    tighter = _tightened(definition.name)
    operands = definition.operands
    if takes_mixed_list(op):
        ((name, listed),) = operands
        operands = [(f"{name}{place}", irdl.OptOperandDef(member_constraint(listed))) for place in range(PLACES)]
    for kind, values in (("operands", operands), ("results", definition.results)):
        if any(is_mixed(value) for _, value in values):
            raise TypeError(f"IRDL cannot describe {op.name}: a list of mixed types must be its op's only operand")
        body.declare(kind, [(name, body.values(value, tighter.get(name))) for name, value in values])
    required = [
        f'"{name}" = {body.constraint(attribute.constr)}'
        for name, attribute in definition.attributes.items()
        if not isinstance(attribute, irdl.OptionalDef) and not name.endswith("SegmentSizes")
    ]
    if required:
        body.lines.append(f"irdl.attributes {{{', '.join(required)}}}")
    regions = [
        (name, body.value("region with size 1" if isinstance(region, irdl.SingleBlockRegionDef) else "region"))
        for name, region in definition.regions
    ]
    body.declare("regions", regions)
    return _block(f"irdl.operation {_symbol(definition.name)}", body.lines or ["irdl.operands()"])


def _dialect(dialect: Dialect) -> list[str]:
    lines = [line for attribute in dialect.attributes for line in _attribute(attribute)]
    for op in dialect.operations:
        assert issubclass(op, irdl.IRDLOperation)
        lines += _operation(op)
    return _block(f"irdl.dialect @{dialect.name}", lines)


def export_irdl() -> str:
    """The text of a file for `mlir-opt --irdl-file`."""
    return "\n".join(_block("module", (line for name in OWN_DIALECTS for line in _dialect(load_dialect(name))))) + "\n"
