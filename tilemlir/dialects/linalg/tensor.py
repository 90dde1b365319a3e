"""xDSL's `tensor` dialect, but for its `reshape`, whose verifier refuses dynamic sizes."""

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


Tensor = Dialect("tensor", [ReshapeOp if op is tensor.ReshapeOp else op for op in tensor.Tensor.operations])
