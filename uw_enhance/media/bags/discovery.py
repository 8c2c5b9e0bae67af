"""The rules that decide which paths are bags, and which storage files belong to one."""

import filecmp
import re
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

import zstandard
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from uw_enhance.errors import InputError
from uw_enhance.media.file_search import walk_directory
from uw_enhance.media.suffixes import IMAGE_SUFFIXES, VIDEO_INPUT_SUFFIXES

_STORAGES_BY_SUFFIX = {".mcap": "mcap", ".db3": "sqlite3", ".bag": "ros1"}
METADATA_FILE, METADATA_KEY = "metadata.yaml", "rosbag2_bagfile_information"
ZSTD_SUFFIX = ".zstd"


def strip_zstd_suffix(path: Path) -> Path:
    """Return the path that `path` has when it is decompressed."""
    return path.with_suffix("") if path.suffix == ZSTD_SUFFIX else path


def get_storage(path: Path) -> str | None:
    """Return "mcap", "sqlite3", "ros1" or None, from the suffix of `path` before any `.zstd`."""
    return _STORAGES_BY_SUFFIX.get(strip_zstd_suffix(path).suffix.lower())


def is_ros2_file(path: Path) -> bool:
    """Return whether `path` has the suffix of a ROS 2 storage file."""
    return get_storage(path) in ("mcap", "sqlite3")


def get_bag_path(path: Path) -> Path:
    """Return the directory of `path` if it is a metadata.yaml, and otherwise `path`."""
    return path.parent if path.name == METADATA_FILE else path


def parse_metadata(text: bytes | str) -> dict[str, Any]:
    """Parse rosbag2's metadata YAML. Raises `InputError` if `text` is empty or malformed."""
    try:
        tree = YAML(typ="safe").load(text)
        tree = tree.get(METADATA_KEY, tree)
        for entry in tree.get("topics_with_message_count") or []:
            itemgetter("name", "type")(entry["topic_metadata"])
        return {**tree, "version": int(tree["version"])}
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"is not valid YAML{f' at line {mark.line + 1}' if mark else ''}"
        ) from error
    except KeyError as error:
        raise InputError(f"lacks the key {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("is empty, or does not have rosbag2's structure") from error


def is_one_recording(files: list[Path]) -> bool:
    """Return whether `files` are one file, or the splits `NAME_0`, `NAME_1` and so on."""
    return len({re.sub(r"_\d+$", "", strip_zstd_suffix(file).stem) for file in files}) == 1


def list_ros2_files(directory: Path) -> list[Path]:
    """Return every ROS 2 storage file in `directory`, with `_10` after `_9`."""
    files = (path for path in directory.glob("[!.]*") if is_ros2_file(path) and not path.is_dir())
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), file.name))


def has_storage_files(path: Path) -> bool:
    """Return whether `path` is a storage file, or a ROS 2 directory or its metadata.yaml."""
    path = get_bag_path(path)
    return bool(list_ros2_files(path) if path.is_dir() else get_storage(path))


def is_bag_directory(directory: Path) -> bool:
    """Return whether `directory` is one ROS 2 bag, as opposed to a directory that has bags in it.

    Without a metadata.yaml, its storage files must be one recording, and it has no other bag.
    """
    files = list_ros2_files(directory)
    if not files or (directory / METADATA_FILE).exists():
        return bool(files)
    others = (path for path in directory.glob("[!.]*") if path not in files)
    return is_one_recording(_drop_copies(files)) and not any(map(has_storage_files, others))


def is_media_directory(path: Path) -> bool:
    """Return whether `path` is a directory that has images or videos, and no metadata.yaml.

    A storage file in it, such as a telemetry log, does not make it a bag.
    """
    if not path.is_dir() or (path / METADATA_FILE).exists():
        return False
    names = (name for _, _, names in walk_directory(path) for name in names)
    return any(name.lower().endswith(IMAGE_SUFFIXES + VIDEO_INPUT_SUFFIXES) for name in names)


def select_storage_files(
    directory: Path, metadata: dict[str, Any]
) -> tuple[list[Path], list[Path]]:
    """Return the storage files of the ROS 2 `directory` in order, and those that are missing.

    They are the files that `metadata` lists. If it lists no existing file, they are all files
    except for duplicates.
    """
    existing, files, missing = list_ros2_files(directory), [], []
    for name in dict.fromkeys(metadata.get("relative_file_paths") or []):
        listed = directory / Path(name).name  # before version 4, it began with the directory name
        forms = (listed, strip_zstd_suffix(listed), Path(f"{listed}{ZSTD_SUFFIX}"))
        if file := next((form for form in forms if form in existing), None):
            files.append(file)
        else:
            missing.append(listed)
    return (files, missing) if files else (drop_incomplete_forms(_drop_copies(existing)), [])


def _drop_copies(files: list[Path]) -> list[Path]:
    """Return `files` without each one that has the same content as one with a shorter name."""
    originals: dict[int, list[Path]] = {}
    for file in sorted(files, key=lambda file: len(file.name)):
        same_size = originals.setdefault(file.stat().st_size, [])
        if not any(filecmp.cmp(file, original, shallow=False) for original in same_size):
            same_size.append(file)
    return [file for file in files if file in originals[file.stat().st_size]]


def drop_incomplete_forms(files: list[Path]) -> list[Path]:
    """Return `files` with only the longer of each file that is both compressed and decompressed.

    Either can be the leftover of an interrupted recorder or player.
    """
    dropped = set()
    for file in files:
        if (plain := strip_zstd_suffix(file)) != file and plain in files:
            size = 0
            with file.open("rb") as source, suppress(zstandard.ZstdError):
                for block in zstandard.ZstdDecompressor().read_to_iter(source):
                    size += len(block)
            dropped.add(plain if plain.stat().st_size < size else file)
    return [file for file in files if file not in dropped]
