import numpy as np
import pytest
from PIL import Image
from recordings import list_files, run_command
from ruamel.yaml import YAML


@pytest.fixture
def dataset(pan, tmp_path):
    root = tmp_path / "fish"
    for name in ("images/train", "labels/train", "annotations/panoptic_train"):
        (root / name).mkdir(parents=True)
    Image.fromarray(pan[0]).save(root / "images/train/a.jpg")
    Image.fromarray(pan[0][..., 1] // 64).save(root / "annotations/panoptic_train/a.png")
    (root / "labels/train/a.txt").write_bytes(b"0 0.5 0.5 0.1 0.1\r\n")
    (root / "annotations/train.json").write_text('{"images": [{"file_name": "a.jpg"}]}')
    return root


def test_labels_and_masks_are_copied_and_other_files_are_named(dataset, tmp_path, capsys):
    (dataset / "labels/train.cache").touch()
    (dataset / "train.txt").write_text(f"{dataset}/images/train/a.jpg\n{dataset}2/b.jpg\n")
    output = tmp_path / "out"
    assert run_command("images", dataset, output) == 0
    assert "labels/train.cache" in capsys.readouterr().err
    assert list_files(output) == list_files(dataset) - {"labels/train.cache"}
    for name in (
        "labels/train/a.txt",
        "annotations/train.json",
        "annotations/panoptic_train/a.png",
    ):
        assert (output / name).read_bytes() == (dataset / name).read_bytes()
    assert (output / "train.txt").read_text() == f"{output}/images/train/a.jpg\n{dataset}2/b.jpg\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "template",
    [
        "path: {root}\ntrain: images/train\nnames: [torsk, sjøstjerne]\n",
        "path: ../fish # root\r\ntrain:\r\n- images/train\r\nnames: [torsk, sjøstjerne]\r\n",
        '{{"train": "{root}/images/train", "names": ["torsk", "sjøstjerne"]}}',
    ],
)
def test_yolo_description_selects_the_enhanced_images(template, encoding, dataset, tmp_path):
    (dataset / "data.yaml").write_text(template.format(root=dataset), encoding, newline="")
    assert run_command("images", dataset, tmp_path / "out") == 0
    description = YAML(typ="safe").load(tmp_path / "out/data.yaml")
    train = tmp_path / description.get("path", "") / np.ravel(description["train"])[0]
    assert (train, description["names"]) == (tmp_path / "out/images/train", ["torsk", "sjøstjerne"])


def test_linked_directories_are_followed_once_and_never_overwritten(dataset, pan, tmp_path):
    (tmp_path / "card").mkdir()
    Image.fromarray(pan[1]).save(tmp_path / "card/b.png")
    (dataset / "day2").symlink_to(tmp_path / "card")
    (dataset / "images/loop").symlink_to(dataset)
    assert run_command("images", dataset, tmp_path / "out") == 0
    assert list_files(tmp_path / "out") == list_files(dataset) | {"day2/b.png"}
    assert run_command("images", dataset, tmp_path / "card", "--overwrite") == 1
