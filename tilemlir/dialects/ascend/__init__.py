"""The `ascend` dialect: one op for each call of Ascend C that we emit. docs/ascend.md has their conventions."""

from xdsl.ir import Dialect

from tilemlir.dialects.ascend import base, cube, flags, registers, transfers, vector
from tilemlir.dialects.tile.plain import ops_in

Ascend = Dialect("ascend", ops_in(base, transfers, cube, vector, registers, flags))
