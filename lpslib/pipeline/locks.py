"""Locks that give one process at a time the use of an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lpslib.errors import LpsError
from lpslib.pipeline.checksums import CHECKSUM_DIRECTORY
from lpslib.store import PARTIAL_PATTERN

LOCK_FILE = ".lps.lock"
_RUN_SUBDIRECTORIES = (".", "episodes", "cache/*", "checkpoints", "records", CHECKSUM_DIRECTORY)


@contextmanager
def lock_directory(directory: Path, job: str) -> Iterator[None]:
    """Create `directory` if necessary and lock it. `job` names the holder in the error message."""
    if directory.exists() and not directory.is_dir():
        raise LpsError(f"{directory} is a file; --out takes a directory")
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / LOCK_FILE).acquire(blocking=False)
    except Timeout as error:
        raise LpsError(f"another {job} is using {directory}") from error
    with lock:
        yield


def _remove_partial_files(directory: Path) -> None:
    for subdirectory in _RUN_SUBDIRECTORIES:
        for path in directory.glob(f"{subdirectory}/{PARTIAL_PATTERN}"):
            path.unlink()


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Lock a run's directory, and remove the temporary files that killed processes left in it."""
    with lock_directory(directory, "run"):
        _remove_partial_files(directory)
        yield
        _remove_partial_files(directory)  # a worker may have been killed, and its stage repeated
