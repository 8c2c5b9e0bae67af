"""ONNX export. Run as a module, it writes the graph for a weights file to standard output."""

import contextlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx_ir
import onnxscript.optimizer
import torch
from torch import Tensor, nn

from uw_enhance.atomic_io import atomic_output
from uw_enhance.errors import run_command
from uw_enhance.models.metadata import WeightsMetadata, read_metadata
from uw_enhance.models.serialization import build_network, load_network
from uw_enhance.models.settings import Settings
from uw_enhance.runtime.onnx_rewrites import reduce_node_count
from uw_enhance.runtime.wrappers import FullFrameWrapper, ThumbnailWrapper


def _trace_module(module: nn.Module, example: Tensor, output_names: Sequence[str]) -> onnx_ir.Model:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(sys.stderr):
        program = torch.onnx.export(
            module.eval(),
            (example,),
            input_names=["image"],
            output_names=output_names,
            opset_version=18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program.model


def _serialize_model(model: onnx_ir.Model) -> bytes:
    graph = model.graph
    # The metadata contains stack traces, with the paths of the exporting machine.
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
    return bytes(onnx_ir.to_proto(model).SerializeToString())


def export_model(weights: WeightsMetadata, path: Path, width: int, height: int) -> None:
    """Write the self-contained model for 1×3×`height`×`width` RGB input in [0, 1] to `path`.

    Its metadata has the `weights_hash`, and the `terms` of the training data, one per line.
    """
    module, example = FullFrameWrapper(load_network(weights)), torch.zeros(1, 3, height, width)
    model = _trace_module(module, example, ["enhanced", "transmission", "background_light"])
    model.metadata_props.update(weights_hash=weights.hash, terms="\n".join(weights.terms))
    with atomic_output(path) as partial:
        partial.write_bytes(_serialize_model(onnxscript.optimizer.optimize(model)))


def export_graph(settings: Settings) -> bytes:
    """Return the thumbnail network of `settings`, with its weights as external initializers.

    The graph contains no weights, so it serves every weights file that has these settings.
    """
    module = ThumbnailWrapper(build_network(settings))
    model = _trace_module(
        module, torch.zeros(settings.size, settings.size, 3), settings.output_names
    )
    graph = model.graph
    weights = [
        graph.initializers.pop(name) for name in module.state_dict() if name in graph.initializers
    ]
    for value in weights:  # as inputs, the optimizer cannot fold them into constants
        value.const_value = None
    graph.inputs.extend(weights)
    onnxscript.optimizer.optimize(model)
    reduce_node_count(model)
    for value in weights:
        graph.inputs.remove(value)
        if value.uses():
            assert value.name and value.dtype and value.shape  # noqa: PT018
            value.const_value = onnx_ir.ExternalTensor(
                "weights", None, None, value.dtype, shape=value.shape, name=value.name
            )
            graph.register_initializer(value)
    return _serialize_model(model)


def _write_graph(model: str) -> int:
    def exit_with_parent() -> None:
        os.read(0, 1)  # returns when the parent closes the pipe or dies
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.stdout.buffer.write(export_graph(load_network(read_metadata(model)).settings))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("cannot export the model", lambda: _write_graph(sys.argv[1])))
