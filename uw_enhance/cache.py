"""Checksums for cached files, so that a file which a power failure corrupted is never loaded."""

import hashlib
from pathlib import Path

_CHECKSUM_SUFFIX = ".sha256"


def read_verified(path: Path) -> bytes | None:
    """Return the content of `path`; None if it is unreadable or does not match its checksum."""
    try:
        content, expected = path.read_bytes(), Path(f"{path}{_CHECKSUM_SUFFIX}").read_bytes()
    except OSError:
        return None
    return content if hashlib.sha256(content).digest() == expected else None


def write_checksum(path: Path, content: bytes) -> None:
    """Record `content` as the valid content of `path`."""
    Path(f"{path}{_CHECKSUM_SUFFIX}").write_bytes(hashlib.sha256(content).digest())


def find_unverified(directory: Path) -> list[Path]:
    """Return the files below `directory` whose checksum is missing or does not match."""
    files = (path for path in directory.rglob("*") if path.suffix != _CHECKSUM_SUFFIX)
    return [path for path in files if path.is_file() and read_verified(path) is None]
