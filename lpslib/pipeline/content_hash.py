"""Hashes of a data set's contents, which do not depend on its location or its timestamps."""

import hashlib
from pathlib import Path

from lpslib.parallel import show_progress
from lpslib.store import hash_config

_ZARR_METADATA = {".zarray", ".zattrs", ".zgroup", ".zmetadata"}
_SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "__MACOSX"}


def _is_data(name: str) -> bool:
    return name in _ZARR_METADATA or not (name.startswith(".") or name in _SYSTEM_FILES)


def _list_files(path: Path, ancestors: frozenset[Path] = frozenset()) -> list[Path]:
    """Follow symbolic links, except one that leads back to a directory in `ancestors`."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    if path.resolve() in ancestors:
        return []
    children = sorted(child for child in path.iterdir() if _is_data(child.name))
    return [file for child in children for file in _list_files(child, ancestors | {path.resolve()})]


def _hash_files(path: Path) -> dict[str, str]:
    hashes = {}
    for file in show_progress(_list_files(path), f"hash {path.name}", delay=1):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        hashes[file.relative_to(path).as_posix()] = digest
    return hashes


def hash_contents(path: Path) -> str:
    """Hash the bytes and relative names of the files at `path`, ignoring hidden files."""
    return hash_config(_hash_files(path))


def hash_bytes(path: Path) -> str:
    """Hash the bytes alone. This is the `digest` that an experiment file can state."""
    return hash_config(sorted(_hash_files(path).values()))
