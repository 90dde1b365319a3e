"""The part of upstream's `linalg` dialect that `tile-from-linalg` takes, as MLIR 22 prints it in either form.

xDSL's own definitions cannot read several of those forms, and print a transposed `linalg.matmul` as a plain one.
These are printed in the generic form only, which loses nothing.
"""

from xdsl.ir import Dialect

from tilemlir.dialects.linalg.syntax import ATTRIBUTES, OPS

Linalg = Dialect("linalg", OPS, ATTRIBUTES)
