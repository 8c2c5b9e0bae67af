"""An adapter for a user-supplied object detector."""

import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from uw_enhance.errors import InputError
from uw_enhance.frame import ImageArray
from uw_enhance.quality.yolo import YoloModel

DEFAULT_MIN_CONFIDENCE = 0.25  # YOLO's default for prediction


class Detection(TypedDict):
    """One detected object. The field names are report keys."""

    box: list[float]  # x1, y1, x2, y2 in pixels of the full frame
    confidence: float
    label: str


class Detector:
    """Loads `name`: an ONNX file with YOLO's output layout, or `module:function`.

    The function takes H×W×3 uint8 RGB. It returns rows of (x1, y1, x2, y2, confidence) with an
    optional label, or torchvision's mapping of `boxes`, `scores` and `labels`.

    Attributes:
        model: The ONNX model; None for a function.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.model: YoloModel | None = None
        if name.lower().endswith(".onnx"):
            self.model = YoloModel(Path(name).expanduser())
            return
        module, _, function = name.partition(":")
        if not function:
            raise InputError(f"the detector '{name}' is neither FILE.onnx nor MODULE:FUNCTION")
        sys.path.append(os.getcwd())
        try:
            self._function = getattr(importlib.import_module(module), function)
        except Exception as error:  # user code can raise any exception
            message = f"cannot load the detector {name} (module:function): {error!r}"
            raise InputError(message) from error

    def __call__(self, rgb: ImageArray) -> list[Detection]:
        """Return the detections in `rgb`. Raises `InputError` if the detector fails."""
        if self.model is None:
            return self._call_function(rgb)
        names = self.model.class_names
        return [
            Detection(box=box, confidence=score, label=names[int(index)] if names else f"{index:g}")
            for *box, score, index in self.model(rgb).tolist()
        ]

    def _call_function(self, rgb: ImageArray) -> list[Detection]:
        try:
            rows = self._function(rgb.copy())  # the function may modify its input
            if isinstance(rows, Mapping):
                labels = rows.get("labels", [""] * len(rows["boxes"]))
                columns = zip(rows["boxes"], rows["scores"], labels, strict=True)
                rows = [(*box, score, label) for box, score, label in columns]
            return [
                Detection(
                    box=[float(edge) for edge in (x1, y1, x2, y2)],
                    confidence=float(confidence),
                    label=" ".join(
                        str(part.item() if hasattr(part, "item") else part) for part in label
                    ),
                )
                for x1, y1, x2, y2, confidence, *label in rows
            ]
        except Exception as error:  # user code can raise any exception
            raise InputError(
                f"the detector {self.name} failed, or did not return rows of "
                f"(x1, y1, x2, y2, confidence[, label]): {error!r}"
            ) from error
