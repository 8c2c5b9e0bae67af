import json

import pytest

from uw_enhance import InputError
from uw_enhance.quality.annotations import read_annotations

YOLO_LINE = "1 0.25 0.5 0.3 0.4"


def write_coco(path, file_names=("a.png",), **annotation):
    content = {
        "categories": [{"id": 7, "name": "star"}, {"id": 3, "name": "urchin"}],
        "images": [
            {"id": index, "file_name": name, "width": 200, "height": 100}
            for index, name in enumerate(file_names)
        ],
        "annotations": [{"image_id": 0, "category_id": 7, "bbox": [20, 30, 60, 40]} | annotation],
    }
    path.write_text(json.dumps(content), "utf-8-sig")
    return path


def assert_has_the_box(annotations, name):
    (box,) = annotations.get_boxes(name, 200, 100)
    assert (box.corners, box.class_index) == (pytest.approx([20, 30, 80, 70]), 1)


@pytest.mark.parametrize(
    ("file_names", "name"),
    [
        (["a.png", "other.png"], "a.png"),
        (["C:\\dive\\images\\a.png"], "a.png"),
        (["./a.png"], "test/a.png"),
        (["images/left/a.png", "images/right/a.png"], "left/a.png"),
        (["a.png", "right/a.png"], "a.png"),
    ],
)
def test_coco_entry_is_found_by_its_path(file_names, name, tmp_path):
    annotations = read_annotations(write_coco(tmp_path / "a.json", file_names), [name])
    assert_has_the_box(annotations, name)
    assert (annotations.class_ids, annotations.class_names) == ([3, 7], ["urchin", "star"])


@pytest.mark.parametrize(
    ("options", "names", "cause"),
    [
        ({}, ["a.png", "b.png"], "no entry for 1 of 2, such as 'b.png'"),
        ({}, ["left/a.png", "right/a.png"], "ambiguous"),
        ({"file_names": ["left/a.png", "right/a.png"]}, ["a.png"], "ambiguous"),
        ({"bbox": [400, 30, 60, 40]}, ["a.png"], "within 'a.png', which is 200×100"),
        ({"bbox": [0.1, 0.3, 0.3, 0.4]}, ["a.png"], "fractions"),
        ({"bbox": [1, 2]}, ["a.png"], "neither a COCO JSON file"),
        ({"category_id": 1}, ["a.png"], "category_id 1 is not in categories"),
        ({"image_id": 9}, ["a.png"], "no object"),
    ],
)
def test_mismatched_coco_file_is_rejected(options, names, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_annotations(write_coco(tmp_path / "a.json", **options), names)


def test_coco_numbers_may_be_strings(tmp_path):
    path = write_coco(tmp_path / "a.json", bbox=["20", "30", "60.0", "40"], category_id="7")
    assert_has_the_box(read_annotations(path, ["a.png"]), "a.png")


def test_image_of_another_size_is_rejected(tmp_path):
    annotations = read_annotations(write_coco(tmp_path / "a.json"), ["a.png"])
    with pytest.raises(InputError, match=r"100×200 pixels.*labelled at 200×100"):
        annotations.get_boxes("a.png", 100, 200)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (YOLO_LINE, "utf-8"),
        (f"\r\n{YOLO_LINE} \r\n\r\n", "utf-8-sig"),
        ("1.0\t0.1 0.3 0.4 0.35 0.2 0.7", "utf-8"),  # a polygon
    ],
)
def test_yolo_files_are_read(text, encoding, tmp_path):
    (tmp_path / "a.rf.1.txt").write_text(text, encoding)
    (tmp_path / "classes.txt").write_text("sea urchin\r\nstar\r\n\r\n", encoding)
    annotations = read_annotations(tmp_path, ["a.rf.1.png", "background.png"])
    assert_has_the_box(annotations, "a.rf.1.png")
    assert annotations.get_boxes("background.png", 200, 100) == []
    assert (annotations.class_names, annotations.unlabelled_count) == (["sea urchin", "star"], 1)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.xml": ""}, "no YOLO .txt files"),
        ({"b.txt": YOLO_LINE}, r"no file for 1 of 1, such as 'a.png', and .*b.txt has no image"),
        ({"a.txt": f"{YOLO_LINE}\n0 50 50 60 40"}, "a.txt, line 2: .* fractions"),
        ({"a.txt": f"{YOLO_LINE} 0.9"}, "line 1"),
        ({"a.txt": "star 0.25 0.5 0.3 0.4"}, "line 1"),
        ({"a.txt": "0 nan 0.5 0.3 0.4"}, "line 1"),
        ({"a.txt": YOLO_LINE, "classes.txt": "star"}, "no line for class 1"),
        ({"a.txt": ""}, "no object"),
    ],
)
def test_mismatched_yolo_directory_is_rejected(files, cause, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_annotations(tmp_path, ["a.png"])
