"""The `ascend` dialect: one op for each call of Ascend C that we emit. docs/ascend.md lists them."""

from xdsl.ir import Dialect

from tilemlir.dialects.ascend.base import BASE_OPS
from tilemlir.dialects.ascend.cube import CUBE_OPS
from tilemlir.dialects.ascend.flags import FLAG_OPS
from tilemlir.dialects.ascend.registers import REGISTER_OPS
from tilemlir.dialects.ascend.transfers import TRANSFER_OPS
from tilemlir.dialects.ascend.vector import VECTOR_OPS

Ascend = Dialect("ascend", [*BASE_OPS, *TRANSFER_OPS, *CUBE_OPS, *VECTOR_OPS, *REGISTER_OPS, *FLAG_OPS])
