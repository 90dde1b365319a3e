"""xDSL's `tensor` dialect, but for `reshape` and `pad`, whose verifiers refuse dynamic sizes that MLIR allows."""

from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def


@irdl_op_definition
class ReshapeOp(IRDLOperation):
    name = "tensor.reshape"
    source = operand_def(TensorType)
    shape = operand_def(TensorType)
    result = result_def(TensorType)
    assembly_format = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"


class PadOp(tensor.PadOp):
    def verify_(self) -> None:
        """`tile-from-linalg` checks the sizes and the body."""
        self.get_irdl_definition().verify(self)


_OWN = {op.name: op for op in (ReshapeOp, PadOp)}
Tensor = Dialect("tensor", [_OWN.get(op.name, op) for op in tensor.Tensor.operations])
