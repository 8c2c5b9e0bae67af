"""Small ONNX detectors with YOLO's output layouts."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save_model


def write_onnx_detector(path, *outputs, input_shape=(1, 3, 64, 64), is_half=False, **metadata):
    """Write a model that returns the constant `outputs`, with `metadata` as Ultralytics has it."""
    dtype, element_type = (
        (np.float16, TensorProto.FLOAT16) if is_half else (np.float32, TensorProto.FLOAT)
    )
    constants = {
        f"output{index}": numpy_helper.from_array(np.asarray(output, dtype))
        for index, output in enumerate(outputs)
    }
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=item) for name, item in constants.items()],
        "detector",
        [helper.make_tensor_value_info("images", element_type, input_shape)],
        [helper.make_tensor_value_info(name, element_type, None) for name in constants],
    )
    return save_graph(graph, path, **metadata)


def save_graph(graph, path, **metadata):
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, {key: repr(value) for key, value in metadata.items()})
    save_model(model, path)
    return str(path)


def pad_rows(rows, row_count):
    """Return `rows` as 1×`row_count`×columns, padded with zeros."""
    return np.pad(rows, ((0, row_count - len(rows)), (0, 0)))[None]
