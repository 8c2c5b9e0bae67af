"""The CPU backend: ONNX Runtime for the network, and the Numba kernel for the frame."""

import functools
import os
from typing import NoReturn

import numpy as np

from uw_enhance.correction.apply_numba import apply_correction, compile_kernel
from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, Frame, PixelFormat
from uw_enhance.models.metadata import WeightsMetadata, read_tensors
from uw_enhance.runtime.base import CorrectionFunction
from uw_enhance.runtime.graph_cache import load_graph

# ONNX Runtime's official builds send telemetry unless this is set when the library loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime


class OnnxBackend:
    """A `Backend` that needs no PyTorch. The kernel uses up to `thread_count` threads."""

    device = "cpu"

    def __init__(self, weights: WeightsMetadata, thread_count: int) -> None:
        self._settings, self._thread_count = weights.settings, thread_count
        self._initializers = {  # the session does not own this memory
            f"network.{name}": onnxruntime.OrtValue.ortvalue_from_numpy(values.astype(np.float32))
            for name, values in read_tensors(weights).items()
            if values.dtype.kind == "f"
        }
        options = onnxruntime.SessionOptions()
        # A thumbnail is too small to parallelize, and busy-waiting threads would slow the kernel.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.add_external_initializers([*self._initializers], [*self._initializers.values()])
        graph = load_graph(weights)
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its error types share no base class
            raise InputError(
                f"{weights.path}: the tensors do not match {weights.settings}"
            ) from error
        compile_kernel()

    def compute_thumbnail(self, frame: Frame) -> FloatArray:
        if not isinstance(frame.pixels, np.ndarray):
            raise InputError("a tensor needs device='cuda': on the CPU, pass a NumPy array")
        return frame.compute_thumbnail(self._settings.size)

    def predict(self, thumbnail: FloatArray) -> dict[str, FloatArray]:
        names = self._settings.output_names
        return dict(zip(names, self._session.run(names, {"image": thumbnail}), strict=True))

    def stage_frame(self, frame: Frame) -> CorrectionFunction:
        return functools.partial(apply_correction, frame, thread_count=self._thread_count)

    def predict_native(self, frame: Frame, strength: float, pixel_format: PixelFormat) -> NoReturn:
        raise InputError("native resolution needs the PyTorch backend")
