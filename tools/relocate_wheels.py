"""Replaces the build machine's paths in the ROS wheels' CMake files with this environment's."""

import re
import sys
import sysconfig
from pathlib import Path

import numpy

_BUILD_PREFIX = r"/opt/python/cp[\w-]+"


def main() -> None:
    """Rewrite the CMake files below the `share` directory of the running Python environment."""
    paths = sysconfig.get_paths()
    for file in Path(sys.prefix, "share").rglob("*.cmake"):
        text = original = file.read_text("utf-8")
        text = re.sub(_BUILD_PREFIX + r"/lib/python[\d.]+/site-packages", paths["platlib"], text)
        text = re.sub(_BUILD_PREFIX + r"/include/python[\d.]+", paths["include"], text)
        text = text.replace(paths["platlib"] + "/numpy/_core/include", numpy.get_include())
        if text != original:
            file.unlink()  # it may be a hard link into the installer's cache
            file.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
