"""The `ascend` dialect: one op for each call of Ascend C that we emit. docs/ascend.md lists them."""

from xdsl.ir import Dialect

from tilemlir.dialects.ascend.base import BASE_OPS

Ascend = Dialect("ascend", [*BASE_OPS])
