"""Atomic file writes, hashes of configurations, and the location of packaged resources."""

import errno
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

# The pretrained agents, records and course: inside the package in a wheel, beside it in a checkout.
_PACKAGED = Path(__file__).parent / "resources"
RESOURCES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[1]
DATA = RESOURCES / "data"
HASH_LENGTH = 10
PARTIAL_PATTERN = f".*.{'[0-9a-f]' * 8}.partial.*"  # matches the files of `write_atomically`


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and move it to `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix stays last because libraries select a format by it.
    partial = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.partial{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as RuntimeError
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(f"the disk is full, so {path} was not written") from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def hash_config(*parts: object) -> str:
    """Return `HASH_LENGTH` hexadecimal digits that identify JSON values and dataclasses.

    A dataclass with an `identity` attribute is represented by that attribute alone.
    """
    text = json.dumps(parts, default=lambda x: getattr(x, "identity", asdict(x)), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]
