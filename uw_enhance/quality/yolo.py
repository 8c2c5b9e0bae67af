"""Running an ONNX detector that has one of YOLO's output layouts."""

import ast
import os
from pathlib import Path

import cv2
import numpy as np

from uw_enhance.errors import InputError
from uw_enhance.frame import FloatArray, ImageArray

# ONNX Runtime's official builds send telemetry unless this is set when the library loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

# Ultralytics' defaults for validation.
_DEFAULT_SIZE, _PADDING_LEVEL = 640, 114
_MIN_CONFIDENCE, _NMS_IOU, _MAX_DETECTIONS = 0.001, 0.7, 300
_MAX_CANDIDATES = 3000  # the time of non-maximum suppression is quadratic in this
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


def _suppress_overlaps(boxes: FloatArray, scores: FloatArray) -> FloatArray:
    """Return rows of corners, confidence and class index for the best of overlapping boxes.

    `boxes` is N×4: center and size. `scores` is N×classes.
    """
    classes, confidences = scores.argmax(1), scores.max(1)
    origins, sizes = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]
    # The offset separates the classes. OpenCV 4.6 has no NMSBoxesBatched.
    rectangles = np.hstack([origins + 1e5 * classes[:, None], sizes])
    kept = cv2.dnn.NMSBoxes(
        rectangles,  # type: ignore[arg-type]
        confidences,  # type: ignore[arg-type]
        _MIN_CONFIDENCE,
        _NMS_IOU,
        top_k=_MAX_CANDIDATES,
    )
    rows = np.column_stack([origins, origins + sizes, confidences, classes])
    return rows[list(kept[:_MAX_DETECTIONS])]


class YoloModel:
    """A detector whose input is 1×3×H×W RGB in [0, 1], and whose output is one of these:

    - 1×(4 + classes)×N: center, size and class scores, as in YOLOv8 and YOLO11;
    - 1×N×(5 + classes): center, size, objectness and class scores, as in YOLOv5;
    - 1×N×6: corners, confidence and class index, as in YOLOv10 and YOLO26.

    Attributes:
        class_names: The names in the file's `names` metadata, by class index; empty without it.
        class_count: The number of classes; None if neither the names nor the layout give it.

    Raises:
        InputError: `path` is not such a model.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_file():
            raise InputError(f"the detector {path} does not exist")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            metadata = self._session.get_modelmeta().custom_metadata_map
            names = ast.literal_eval(metadata.get("names", "[]"))
            self.class_names = [str(names[index]) for index in range(len(names))]
            default_size = ast.literal_eval(metadata.get("imgsz", str(_DEFAULT_SIZE)))
            default_height, default_width = np.broadcast_to(default_size, 2).tolist()
        except Exception as error:  # its error types share no base class
            raise InputError(f"cannot load the detector {path}: {error}") from error
        inputs = self._session.get_inputs()
        shapes = [[size if isinstance(size, int) else 0 for size in item.shape] for item in inputs]
        match shapes:  # 0 is a dynamic size
            case [[0 | 1, 0 | 3, height, width]] if inputs[0].type in _INPUT_TYPES:
                self._height, self._width = height or default_height, width or default_width
            case _:
                actual = ", ".join(f"{item.type} {item.shape}" for item in inputs)
                raise InputError(
                    f"the detector {path} takes {actual}: expected one float input of 1×3×H×W"
                )
        self._input_name, self._input_type = inputs[0].name, _INPUT_TYPES[inputs[0].type]
        self.class_count = len(self.class_names) or None
        self(np.full((8, 8, 3), _PADDING_LEVEL, np.uint8))  # checks the output's layout

    def __call__(self, rgb: ImageArray) -> FloatArray:
        """Return rows of corners, confidence and class index for H×W×3 uint8 `rgb`."""
        frame_size = np.array([rgb.shape[1], rgb.shape[0]])
        input_size = np.array([self._width, self._height])
        scaled_size = np.rint(frame_size * (input_size / frame_size).min()).astype(int).clip(1)
        (left, top), (width, height) = (input_size - scaled_size) // 2, scaled_size.tolist()
        padded = np.full((self._height, self._width, 3), _PADDING_LEVEL, np.uint8)
        padded[top : top + height, left : left + width] = cv2.resize(rgb, (width, height))
        tensor = padded.transpose(2, 0, 1)[None].astype(self._input_type, order="C") / 255
        try:
            outputs = self._session.run(None, {self._input_name: tensor})
        except Exception as error:  # its error types share no base class
            raise InputError(f"the detector {self._path} failed: {error}") from error
        if (rows := self._decode_outputs(outputs)) is None:
            shapes = " and ".join("×".join(map(str, np.shape(output))) for output in outputs)
            classes = len(self.class_names) or "classes"
            raise InputError(
                f"the detector {self._path} returns {shapes}, which is not a YOLO detection "
                f"layout: expected one output of 1×(4 + {classes})×N, 1×N×(5 + {classes}) or "
                "1×N×6, with scores from 0 to 1. For another model, pass MODULE:FUNCTION"
            )
        corners = (rows[:, :4].reshape(-1, 2, 2) - (left, top)) * (frame_size / scaled_size)
        corners = corners.clip(0, frame_size)
        rows[:, :4] = corners.reshape(-1, 4)
        is_in_frame = (corners[:, 1] > corners[:, 0]).all(1)
        detections: FloatArray = rows[is_in_frame & (rows[:, 4] >= _MIN_CONFIDENCE)]
        return detections

    def _decode_outputs(self, outputs: list[FloatArray]) -> FloatArray | None:
        """Return the detections in pixels of the input tensor; None if the layout is unknown."""
        if len(outputs) != 1 or np.ndim(outputs[0]) != 3 or len(outputs[0]) != 1:
            return None
        output = np.asarray(outputs[0][0], np.float32)
        row_count, column_count = output.shape
        # YOLOv5 has three anchors per cell at strides of 8, 16 and 32, and optionally 64.
        cell_counts = [self._height * self._width // stride**2 for stride in (8, 16, 32, 64)]
        if row_count in (3 * sum(cell_counts[:3]), 3 * sum(cell_counts)) and column_count > 5:
            boxes, scores = output[:, :4], output[:, 5:] * output[:, 4:5]
        elif column_count == 6:
            confidences, classes = output[:, 4:].T
            is_index = (classes % 1 == 0) & (classes >= 0) & (classes < (self.class_count or 1e9))
            return output if is_index.all() and _is_probability(confidences) else None
        elif row_count > 4 and (self.class_names or row_count < column_count):
            boxes, scores = output[:4].T, output[4:].T
        else:
            return None
        self.class_count = self.class_count or scores.shape[1]
        if scores.shape[1] != self.class_count or not _is_probability(scores):
            return None
        return _suppress_overlaps(boxes, scores)


def _is_probability(values: FloatArray) -> bool:
    return bool((np.abs(values - 0.5) < 0.501).all())  # an approximate sigmoid can exceed [0, 1]
