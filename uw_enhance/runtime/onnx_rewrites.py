"""Replacements of ONNX nodes with fewer, equivalent ones.

On a thumbnail, ONNX Runtime takes longer to dispatch most nodes than to compute them.
"""

from typing import Any

import numpy as np
import onnx_ir
from onnx_ir import Node, Value
from onnx_ir.passes.common import IdentityEliminationPass, RemoveUnusedNodesPass


def _get_constant(value: Value | None) -> Any:
    tensor = None if value is None else onnx_ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _get_scalars(node: Node) -> list[float | None]:
    """Return the value of each input of `node` that is a constant scalar, and None for the rest."""
    constants = map(_get_constant, node.inputs)
    return [None if item is None or item.ndim else float(item) for item in constants]


def _trace_affine(value: Any) -> tuple[Value, float, float]:
    """Return the earliest source, and scalars such that `value` = scale · source + offset."""
    node = value.producer()
    match node and (node.op_type, *_get_scalars(node)):
        case "Add", None, float(term):
            index, factor = 0, 1.0
        case "Sub", None, float(subtrahend):
            index, factor, term = 0, 1.0, -subtrahend
        case "Sub", float(term), None:
            index, factor = 1, -1.0
        case "Mul", None, float(factor):
            index, term = 0, 0.0
        case "Div", None, float(divisor):
            index, factor, term = 0, 1 / divisor, 0.0
        case _:
            return value, 1.0, 0.0
    source, scale, offset = _trace_affine(node.inputs[index])
    return source, scale * factor, offset * factor + term


def _find_replacement(node: Any) -> tuple[str, list[Value], dict[str, float]] | None:
    """Return the operator, the inputs and the attributes of a node to use in place of `node`."""
    source, shape = node.inputs[0], tuple(node.outputs[0].shape)
    producer = source.producer()
    match node.op_type, producer and producer.op_type:
        case "Clip", _ if _get_scalars(node)[1:] == [0, 1]:
            source, scale, offset = _trace_affine(source)
            return "HardSigmoid", [source], {"alpha": scale, "beta": offset}
        case "Mul", "Reciprocal":  # PyTorch's form of `scalar / tensor`
            return "Div", [node.inputs[1], producer.inputs[0]], {}
        case "ReduceMean", _ if len(source.shape) == 4 and shape == (*source.shape[:2], 1, 1):
            return "GlobalAveragePool", [source], {}  # it accepts the convolutions' blocked layout
        case "Gather", "Reshape" if shape == tuple(producer.inputs[0].shape):
            indices = np.arange(np.prod(shape)).reshape(shape)
            if np.array_equal(_get_constant(node.inputs[1]), indices):  # it only changes strides
                return "Identity", [producer.inputs[0]], {}
    return None


def reduce_node_count(model: onnx_ir.Model) -> None:
    """Rewrite the graph of `model` in place. Each of its values must have a static shape."""
    for node in model.graph:
        if node.inputs and (replacement := _find_replacement(node)):
            node.op_type, inputs, attributes = replacement
            node.resize_inputs(len(inputs))
            for index, value in enumerate(inputs):
                node.replace_input_with(index, value)
            node.attributes.clear()
            for attribute in onnx_ir.convenience.convert_attributes(attributes):
                node.attributes.add(attribute)
    IdentityEliminationPass()(model)
    RemoveUnusedNodesPass()(model)
