import cv2
import h5py
import numpy as np
import pytest

from uw_enhance import InputError
from uw_training.data.datasets import fill_holes, read_pairs, read_rgbd


def write_pixels(path, pixels):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, pixels)
    else:
        path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1])


@pytest.mark.parametrize(
    "layout", [("raw-890", "reference-890"), ("trainA", "trainB"), ("input", "GT")]
)
def test_read_pairs_accepts_published_layouts(layout, scene, tmp_path):
    write_pixels(tmp_path / layout[0] / "1_img_.PNG", scene[..., ::-1])
    write_pixels(tmp_path / layout[1] / "1_img_.JPEG", scene)
    (tmp_path / layout[0] / "._1_img_.PNG").write_text("macOS metadata")
    (pair,) = read_pairs(tmp_path)
    assert np.array_equal(pair.raw, scene)
    assert next(read_pairs(tmp_path, max_side=80)).reference.shape == (60, 80, 3)

    write_pixels(tmp_path / layout[0] / "extra.png", scene)
    with pytest.raises(InputError, match=r"are unpaired.*extra\.png"):
        list(read_pairs(tmp_path))
    (tmp_path / layout[1] / "extra.png").write_text("not an image")
    with pytest.raises(InputError, match=r"extra\.png: the file format is not supported"):
        list(read_pairs(tmp_path))


@pytest.mark.parametrize(
    ("name", "stored", "expected", "is_relative"),
    [
        ("a.png", np.uint16(2500), 2.5, False),
        ("a.tiff", np.float32(2.5), 2.5, False),
        ("a.npy", np.float64(2.5), 2.5, False),
        ("a.png", np.uint8(51), 0.2, True),
    ],
)
def test_depth_dtype_sets_the_unit(name, stored, expected, is_relative, scene, tmp_path):
    depth = np.full(scene.shape[:2], stored)
    depth[0, 0] = np.nan if depth.dtype.kind == "f" else 0
    write_pixels(tmp_path / "rgb/a.jpg", scene)
    write_pixels(tmp_path / "depth" / name, depth)
    (item,) = read_rgbd(tmp_path)
    assert (item.is_relative, item.depth[0, 0]) == (is_relative, 0)
    assert np.allclose(fill_holes(item.depth), expected)


def test_fill_holes_uses_the_nearest_depth():
    depth = np.array([[1, 0, 0, 0, 0, 5], [2, 0, 0, 0, 0, 6]], "f")
    assert fill_holes(depth).tolist() == [[1, 1, 1, 5, 5, 5], [2, 2, 2, 6, 6, 6]]


def test_read_rgbd_accepts_the_nyu_mat_file(scene, tmp_path):
    depth = np.random.default_rng(0).uniform(1, 9, scene.shape[:2]).astype("f")
    with h5py.File(tmp_path / "nyu.mat", "w", userblock_size=512) as file:
        file["images"], file["depths"] = scene.T[None], depth.T[None]
    (item,) = read_rgbd(tmp_path / "nyu.mat")
    assert np.array_equal(item.rgb, scene)
    assert np.array_equal(item.depth, depth)
    (tmp_path / "other.mat").write_text("MATLAB 5")
    with pytest.raises(InputError, match=r"other\.mat"):
        list(read_rgbd(tmp_path / "other.mat"))
