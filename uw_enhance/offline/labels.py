"""The label files of a dataset, which `images` copies beside the enhanced images."""

import codecs
import io
import os
import re
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

_YAML_SUFFIXES = (".yaml", ".yml")
_TEXT_SUFFIXES = (*_YAML_SUFFIXES, ".txt", ".json", ".jsonl", ".xml", ".csv", ".names", ".data")
_MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
# The directories of segmentation masks in the YOLO, COCO and Pascal VOC layouts.
_MASK_DIRECTORY = r"labels?|masks?|annotations?|segmentation(class|object)\w*|(panoptic|stuff)_\w+"
_SPLIT_KEYS = ("train", "val", "test")


def is_mask(name: Path) -> bool:
    """Return whether the relative path `name` is an image whose pixel values are labels."""
    is_in_mask_directory = any(
        re.fullmatch(_MASK_DIRECTORY, part, re.IGNORECASE) for part in name.parent.parts
    )
    return is_in_mask_directory and name.suffix.lower() in _MASK_SUFFIXES


def is_label_file(name: Path) -> bool:
    """Return whether the relative path `name` is an annotation, a mask or a dataset description."""
    return name.suffix.lower() in _TEXT_SUFFIXES or is_mask(name)


def read_label_file(name: Path, input_root: Path, output_root: Path) -> bytes:
    """Return the file `input_root / name`, with its paths to the input redirected to the output.

    Otherwise a YOLO dataset's description would still select the original images.
    """
    content = (input_root / name).read_bytes()
    if is_mask(name):
        return content
    if name.suffix.lower() in _YAML_SUFFIXES:
        content = _make_root_absolute(content, input_root / name.parent)
    roots = {os.fsencode(root) for root in (os.path.abspath(input_root), input_root.resolve())}
    alternatives, target = b"|".join(map(re.escape, roots)), os.path.abspath(output_root)
    pattern = rb"(?<![\w./-])(?:%s)(?=[/\"'<,\r\n]|[ \t]+#|[ \t]*$)" % alternatives
    return re.sub(pattern, lambda _: os.fsencode(target), content)


def _make_root_absolute(content: bytes, directory: Path) -> bytes:
    """Return a YOLO description as UTF-8, with `directory` as its `path` if the data is there.

    Its `path` may be relative to YOLO's own data directory, or be from another computer. Any other
    YAML `content` is returned unchanged.
    """
    yaml, file = YAML(), io.BytesIO()
    try:
        tree = yaml.load(content)
    except YAMLError:
        return content
    if not isinstance(tree, dict) or not any(key in tree for key in _SPLIT_KEYS):
        return content
    values = (tree.get(key) for key in _SPLIT_KEYS)
    splits = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if "path" in tree and any(item and (directory / str(item)).exists() for item in splits):
        tree["path"] = os.path.abspath(directory)
    elif not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content
    yaml.width = 1 << 16  # a folded line would split a path
    yaml.dump(tree, file)
    return file.getvalue()
