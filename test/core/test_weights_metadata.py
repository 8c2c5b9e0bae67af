from pathlib import Path

import pytest

from uw_enhance.errors import InputError
from uw_enhance.models.metadata import BUNDLED_MODELS, read_metadata
from uw_enhance.models.serialization import load_network, save_network
from uw_training.cli import main

STORED_LITE = Path(__file__).parents[1] / "stored/weights-1-lite.safetensors"


@pytest.fixture(scope="module")
def network():
    return load_network(read_metadata("lite"))


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ([{"terms": ["b: MIT", "a: CC0"]}, {"terms": ["b: MIT"]}], ("a: CC0", "b: MIT")),
        ([{"data": ["x", "y"]}, {"terms": ["b: MIT"]}], ("b: MIT", "x, y: terms not recorded")),
        ([{"terms": ["Küste: MIT"]}, {"data": ["dive.mp4"], "terms": []}], ("Küste: MIT",)),
        ([], ("training data: terms not recorded",)),
    ],
)
def test_terms_are_collected_from_every_stage(network, training, expected, tmp_path):
    save_network(network, tmp_path / "weights", training)
    assert read_metadata(tmp_path / "weights").terms == expected


@pytest.mark.parametrize("training", [[{"terms": "MIT"}], [{"terms": [1]}], ["fit"]])
def test_malformed_history_is_rejected(network, training, tmp_path):
    save_network(network, tmp_path / "weights", training)
    with pytest.raises(InputError, match="not a uw_enhance weights file"):
        read_metadata(tmp_path / "weights")


def test_info_reports_unrecorded_terms_of_format_1(capsys):
    assert main(["info", str(STORED_LITE)]) == 0
    output = capsys.readouterr().out
    assert "  lsui/train, nyu/train, uieb/train: terms not recorded\n" in output
    assert read_metadata(STORED_LITE).hash in output


def test_identical_networks_have_identical_hashes(network, tmp_path):
    paths = [tmp_path / str(index) for index in range(5)]
    for path in paths:
        save_network(network, path, [{"stage": "fit"}])
    assert len({read_metadata(path).hash for path in paths}) == 1


def test_bundled_names_resolve_to_their_files():
    assert {"lite", "metaue", "mtur"} <= set(BUNDLED_MODELS)
    assert tuple(read_metadata(name).name for name in BUNDLED_MODELS) == BUNDLED_MODELS
