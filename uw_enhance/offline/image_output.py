"""The encoding and writing of an enhanced image and its maps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from uw_enhance.media.image_io import encode_image
from uw_enhance.media.images.records import ImageFile
from uw_enhance.offline.job import Job
from uw_enhance.stream import Result


def get_map_paths(job: Job, target: Path) -> dict[str, Path]:
    """Return the output path of each requested map, by its attribute name in `Result`.

    The paths include the suffix of `target`, so the maps of a.jpg and a.png do not collide.
    """
    names = ("transmission", "background_light") if job.maps else ()
    return {name: Path(f"{target}.{name}.png") for name in names}


def encode_result(
    job: Job, result: Result, target: Path, template: ImageFile | None = None
) -> tuple[dict[Path, bytes], list[str]]:
    """Encode `result` with the alpha channel and metadata of `template`.

    Returns:
        The content of each map and, last, of `target`, by path; and what it lacks of `template`.
    """
    contents = {}
    for name, path in get_map_paths(job, target).items():
        values = np.rint(getattr(result, name) * 65535).astype(np.uint16)
        contents[path], _ = encode_image(ImageFile(values), path)
    image = replace(template, pixels=result.image) if template else ImageFile(result.image)
    contents[target], omissions = encode_image(image, target)
    return contents, omissions


def write_files(contents: dict[Path, bytes], directory: Path) -> None:
    """Write each of `contents` at its path relative to `directory`."""
    for path, content in contents.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
