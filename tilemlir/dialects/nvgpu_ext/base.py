"""The types of `nvgpu_ext`, and what its ops have in common."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType, i32
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import base, eq, irdl_attr_definition, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of
from tilemlir.dialects.tile import BufType
from tilemlir.dialects.tile.plain import Ordered, PlainOp
from tilemlir.dialects.tile.traits import DeclaredEffects, InLaunch, KnownAttributes

MEMORY = base(BufType) | base(MemRefType)


OFFSET = eq(i32) | base(IndexType)


@irdl_attr_definition
class TensorMapType(ParametrizedAttribute, TypeAttribute):
    """The value of a `nvgpu_ext.tensor_map`."""

    name = "nvgpu_ext.map"


@irdl_attr_definition
class MbarriersType(ParametrizedAttribute, TypeAttribute):
    """The value of a `nvgpu_ext.mbarriers`."""

    name = "nvgpu_ext.barriers"


class NvgpuOp(PlainOp):
    SHARED: ClassVar[tuple[str, ...]] = ()
    """The operands that, if they are tiles, must be in shared memory."""
    FRAGMENTS: ClassVar[tuple[str, ...]] = ()

    def verify_(self) -> None:
        for names, scope in ((self.SHARED, "shared"), (self.FRAGMENTS, "fragment")):
            for value in (getattr(self, name) for name in names):
                if isinstance(value.type, BufType) and value.type.scope != scope:
                    raise VerifyException(f"{self.name} needs {name_of(value)} in {scope}, not {value.type.scope}")


class PureOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), Pure())


class AccessOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(scalar=True), DeclaredEffects())


class OrderedOp(NvgpuOp):
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())


def check_result(op: NvgpuOp, wanted: Attribute) -> None:
    if op.results[0].type != wanted:
        raise VerifyException(f"{op.name} gives {wanted} here, not {op.results[0].type}")
