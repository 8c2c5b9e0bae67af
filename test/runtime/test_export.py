import numpy as np
import onnxruntime
import pytest
import torch

from uw_enhance.cli.main import main
from uw_enhance.models.metadata import read_metadata
from uw_enhance.models.serialization import load_network


@pytest.mark.parametrize("model", ["lite", "metaue", "mtur"])
@pytest.mark.slow
def test_onnx_matches_pytorch(model, scene, tmp_path):
    path = tmp_path / "model.onnx"
    assert main(["export", str(path), "--model", model, "--size", "301x203"]) == 0
    image = (scene[:203, :301].transpose(2, 0, 1)[None] / 255).astype("f")
    names = ["enhanced", "transmission", "background_light"]
    session, weights = onnxruntime.InferenceSession(path), read_metadata(model)
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["weights_hash"] == weights.hash
    assert tuple(metadata["terms"].splitlines()) == weights.terms
    outputs = session.run(names, {"image": image})
    with torch.no_grad():
        expected = load_network(weights)(torch.tensor(image))
    for output, reference in zip(outputs, expected[:3], strict=True):
        assert np.abs(output - reference.clamp(0, 1).numpy()).max() < 1e-3
    assert b"uw_enhance/models" not in path.read_bytes()
    assert main(["export", str(path), "--model", model]) == 1  # it exists
