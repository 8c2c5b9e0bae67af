"""Reading the COCO or YOLO annotations of an image directory."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath

from uw_enhance.errors import InputError
from uw_enhance.media.image_io import find_files
from uw_enhance.quality.average_precision import Box

_CLASS_FILE_NAME = "classes.txt"
_MAX_YOLO_COORDINATE = 1.05  # labelling tools let a box extend slightly past the border


@dataclass
class Annotations:
    """The labelled objects of each image.

    Attributes:
        path: The COCO file or the YOLO directory.
        class_ids: The number that the annotations use for each class index, in ascending order.
        class_names: The name of each class index; empty if the annotations have no names.
        boxes: The objects by the image's relative path, in fractions of its width and height.
        sizes: The width and height that the annotations state for an image, if any.
        unlabelled_count: The number of images without a YOLO file, which have no objects.
    """

    path: Path
    class_ids: Sequence[int]
    class_names: list[str]
    boxes: dict[str, list[Box]]
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    unlabelled_count: int = 0

    def get_boxes(self, name: str, width: int, height: int) -> list[Box]:
        """Return the objects of image `name` in pixels. Raise `InputError` for another size."""
        if (size := self.sizes.get(name, (width, height))) != (width, height):
            raise InputError(
                f"{self.path} does not match the images: '{name}' is {width}×{height} pixels "
                f"when upright, but was labelled at {size[0]}×{size[1]}"
            )
        scales = width, height, width, height
        return [
            box._replace(corners=[a * b for a, b in zip(box.corners, scales, strict=True)])
            for box in self.boxes[name]
        ]


def read_annotations(path: Path, image_names: Sequence[str]) -> Annotations:
    """Read the COCO file or YOLO directory `path` for the images with these relative paths.

    Raises:
        InputError: The annotations are malformed, do not match the images, or have no object.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    try:
        annotations = (_read_yolo if path.is_dir() else _read_coco)(path, image_names)
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} is neither a COCO JSON file nor a directory of YOLO .txt files: {error!r:.200}"
        ) from error
    if all(box.is_crowd for boxes in annotations.boxes.values() for box in boxes):
        raise InputError(f"{path} has no object in any of the {len(image_names)} images")
    return annotations


def _match_entries(path: Path, file_names: Sequence[str], names: Sequence[str]) -> dict[int, str]:
    """Return each of the image `names` by the index of its entry in COCO's `file_names`.

    Either path may have leading directories that the other lacks.
    """
    entries = defaultdict(list)
    for index, file_name in enumerate(file_names):
        parts = PureWindowsPath(file_name).parts  # it splits at both kinds of separator
        entries[parts[-1]].append((index, parts))
    matches: dict[int, str] = {}
    missing = []
    for name in names:
        parts = PurePosixPath(name).parts
        candidates = [index for index, other in entries[parts[-1]] if other == parts] or [
            index
            for index, other in entries[parts[-1]]
            if other[-len(parts) :] == parts[-len(other) :]
        ]
        if not candidates:
            missing.append(name)
        elif len(candidates) > 1 or matches.setdefault(candidates[0], name) != name:
            raise InputError(
                f"{path} is ambiguous: several of its entries, or several images, "
                f"match '{file_names[candidates[0]]}'"
            )
    if missing:
        raise InputError(
            f"{path} does not match the images: it has no entry for {len(missing)} of "
            f"{len(names)}, such as '{missing[0]}'. Its names begin with {list(file_names[:1])}"
        )
    return matches


def _read_coco(path: Path, image_names: Sequence[str]) -> Annotations:
    content = json.loads(path.read_bytes())
    categories = sorted((int(item["id"]), str(item["name"])) for item in content["categories"])
    class_indices = {class_id: index for index, (class_id, _) in enumerate(categories)}
    images = content["images"]
    names = _match_entries(path, [image["file_name"] for image in images], image_names)
    if len({image["id"] for image in images}) < len(images):
        raise InputError(f"{path} is ambiguous: several images have the same id")
    values = (float(value) for item in content["annotations"] for value in item["bbox"])
    if 0 < max(values, default=0) <= 1:
        raise InputError(f"{path}: each bbox must be in pixels, not in fractions of the image")
    objects = defaultdict(list)
    for item in content["annotations"]:
        objects[item["image_id"]].append(item)
    annotations = Annotations(path, list(class_indices), [name for _, name in categories], {})
    for index, name in names.items():
        width, height = int(images[index]["width"]), int(images[index]["height"])
        annotations.sizes[name], annotations.boxes[name] = (width, height), []
        for item in objects[images[index]["id"]]:
            x, y, box_width, box_height = map(float, item["bbox"])
            corners = x / width, y / height, (x + box_width) / width, (y + box_height) / height
            if not (corners[0] <= 1 and corners[1] <= 1 and min(box_width, box_height) >= 0):
                raise InputError(
                    f"{path} does not match the images: the bbox {item['bbox']} is not "
                    f"x, y, width and height within '{name}', which is {width}×{height}"
                )
            if (class_index := class_indices.get(int(item["category_id"]))) is None:
                raise InputError(f"{path}: category_id {item['category_id']} is not in categories")
            is_crowd = bool(item.get("iscrowd"))
            annotations.boxes[name].append(Box(corners, class_index, is_crowd=is_crowd))
    return annotations


def _read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", "replace").rstrip().splitlines()


def _parse_yolo_line(line: str) -> Box | None:
    """Return the box of `class x y width height`, or around a polygon; None if it is invalid."""
    try:
        class_index, *values = map(float, line.split())
    except ValueError:
        return None
    is_valid = class_index.is_integer() and 0 <= class_index < 10**5
    is_valid = is_valid and len(values) >= 4 and len(values) % 2 == 0
    if not (is_valid and all(abs(value) <= _MAX_YOLO_COORDINATE for value in values)):
        return None
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        xs, ys = ([center - size / 2, center + size / 2] for center, size in (xs, ys))
    return Box((min(xs), min(ys), max(xs), max(ys)), int(class_index))


def _read_yolo_file(path: Path) -> list[Box]:
    boxes = []
    for number, line in enumerate(_read_lines(path), 1):
        if box := _parse_yolo_line(line):
            boxes.append(box)
        elif line.strip():
            raise InputError(
                f"{path}, line {number}: expected a class index, then the center x, center y, "
                f"width and height as fractions of the image, not {line[:80]!r}"
            )
    return boxes


def _read_yolo(directory: Path, image_names: Sequence[str]) -> Annotations:
    files = {
        path.relative_to(directory).with_suffix(""): path
        for path in find_files(directory, (".txt",))
        if path.name != _CLASS_FILE_NAME
    }
    if not files:
        raise InputError(f"{directory} has no YOLO .txt files: for COCO, pass the JSON file")
    stems = {name: Path(name).with_suffix("") for name in image_names}
    unlabelled = [name for name, stem in stems.items() if stem not in files]
    unused = sorted(files.keys() - stems.values())
    if unlabelled and unused:  # either alone is normal: background images, or a subset of images
        raise InputError(
            f"{directory} does not match the images: it has no file for {len(unlabelled)} of "
            f"{len(stems)}, such as '{unlabelled[0]}', and {files[unused[0]]} has no image"
        )
    boxes = {
        name: _read_yolo_file(files[stem]) if stem in files else [] for name, stem in stems.items()
    }
    class_count = 1 + max((box.class_index for row in boxes.values() for box in row), default=0)
    names = []
    if (class_path := directory / _CLASS_FILE_NAME).is_file():
        names = [line.strip() for line in _read_lines(class_path)]
        if class_count > len(names):
            raise InputError(f"{class_path} has no line for class {class_count - 1}")
    class_ids = range(len(names) or class_count)
    return Annotations(directory, class_ids, names, boxes, unlabelled_count=len(unlabelled))
