import numpy as np
import pytest
from detectors import pad_rows, save_graph, write_onnx_detector
from onnx import TensorProto, helper, numpy_helper

from uw_enhance import InputError
from uw_enhance.quality.detection import Detector

NAMES = {0: "urchin", 1: "star"}
# Center, size and two class scores. The second box is a duplicate of the first.
CANDIDATES = np.array(
    [
        [20, 30, 16, 8, 0.875, 0],
        [21, 30, 16, 8, 0.75, 0],
        [20, 30, 16, 8, 0, 0.5],
        [60, 46, 16, 8, 0.25, 0],  # it extends past the frame
        [30, 5, 8, 8, 0.125, 0],  # it is in the padding
    ]
)
COLUMNS = pad_rows(CANDIDATES, 84).transpose(0, 2, 1)
LAYOUTS = {
    "v8": COLUMNS,
    "v5": pad_rows(np.insert(CANDIDATES, 4, 1, axis=1), 252),
    "end_to_end": pad_rows(
        [[12, 26, 28, 34, 0.875, 0], [12, 26, 28, 34, 0.5, 1], [52, 42, 68, 50, 0.25, 0]], 300
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({"names": NAMES}, ["urchin", "star"]),
        ({"is_half": True}, ["0", "1"]),
        ({"input_shape": ("batch", 3, "height", "width"), "imgsz": [64, 64]}, ["0", "1"]),
    ],
)
def test_onnx_detections_are_in_frame_pixels(layout, options, labels, tmp_path):
    detector = Detector(write_onnx_detector(tmp_path / "a.onnx", LAYOUTS[layout], **options))
    assert detector(np.zeros((320, 640, 3), np.uint8)) == [
        {"box": [120, 100, 280, 180], "confidence": 0.875, "label": labels[0]},
        {"box": [120, 100, 280, 180], "confidence": 0.5, "label": labels[1]},
        {"box": [520, 260, 640, 320], "confidence": 0.25, "label": labels[0]},
    ]


def test_onnx_input_is_padded_rgb_from_0_to_1(tmp_path):
    """The model's three class scores are the means of its input's channels."""
    constants = {
        "axes": np.array([2, 3]),
        "shape": np.array([1, 3, 1]),
        "selection": np.eye(3, 10, dtype=np.float32),
        "boxes": np.full((1, 4, 10), 32, np.float32),
    }
    nodes = [
        helper.make_node("ReduceMean", ["images", "axes"], ["means"]),
        helper.make_node("Reshape", ["means", "shape"], ["column"]),
        helper.make_node("Mul", ["column", "selection"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["output"], axis=1),
    ]
    graph = helper.make_graph(
        nodes,
        "means",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, 64, 64))],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(values, name) for name, values in constants.items()],
    )
    detector = Detector(save_graph(graph, tmp_path / "a.onnx"))
    detections = detector(np.full((50, 100, 3), (200, 100, 0), np.uint8))
    assert [item["label"] for item in detections] == ["0", "1", "2"]
    expected = [(level + 114) / 2 / 255 for level in (200, 100, 0)]
    assert [item["confidence"] for item in detections] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("outputs", "options", "cause"),
    [
        ([np.zeros((1, 1000))], {}, "returns 1×1000, which is not"),
        ([np.zeros((1, 100, 4))], {}, "returns 1×100×4,"),
        ([np.zeros((1, 84, 7))], {}, "returns 1×84×7,"),
        ([COLUMNS, np.zeros((1, 32, 16, 16))], {}, "1×6×84 and 1×32×16×16"),
        ([np.zeros((1, 7, 84))], {"names": NAMES}, r"1×7×84.*1×\(4 \+ 2\)×N"),
        ([COLUMNS - 3], {}, "scores from 0 to 1"),
        ([COLUMNS * np.nan], {}, "scores from 0 to 1"),
        ([COLUMNS.transpose(0, 2, 1)], {}, "returns 1×84×6,"),
        ([COLUMNS], {"input_shape": (1, 64, 64, 3)}, "expected one float input of 1×3×H×W"),
    ],
)
def test_other_onnx_layouts_are_rejected_on_load(outputs, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        Detector(write_onnx_detector(tmp_path / "a.onnx", *outputs, **options))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.onnx", "does not exist"), ("text.onnx", "cannot load"), ("best.pt", "FILE.onnx")],
)
def test_unusable_detector_file_is_rejected(name, cause, tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(InputError, match=cause):
        Detector(str(tmp_path / name))
