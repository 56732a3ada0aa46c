"""Checksums of a stage's output, so that a damaged file is refused and never trained on."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.store import write_text

FORMAT = 1
CHECKSUM_DIRECTORY = "checksums"
BLOCK_BYTES = 2**20


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


@dataclass(frozen=True)
class ChecksumManifest:
    """The checksums of a stage's main file and its sidecars. Writing it completes the stage."""

    directory: Path  # of the run
    file: str  # the main file, relative to `directory`
    name: str  # the stage's name and key, which is part of `file`

    @property
    def _path(self) -> Path:
        return self.directory / CHECKSUM_DIRECTORY / f"{self.name}.json"

    def _read(self) -> dict[str, int]:
        try:
            manifest = json.loads(self._path.read_bytes())
            if manifest["format"] != FORMAT:
                raise ValueError(f"format {manifest['format']}; this release reads {FORMAT}")
            return dict(manifest["checksums"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise LpsError(f"{self._path} is damaged; delete it and run again") from error

    def is_complete(self) -> bool:
        """Return whether the manifest and all of its files exist, without reading those files."""
        files = self._read()
        return self.file in files and all((self.directory / file).exists() for file in files)

    def delete(self) -> None:
        """Mark the stage as incomplete, before its files are written again."""
        self._path.unlink(missing_ok=True)

    def write(self) -> None:
        """Record the main file with the files that share its name or its own directory."""
        parent = (self.directory / self.file).parent
        checksums = {
            path.relative_to(self.directory).as_posix(): _compute_checksum(path)
            for path in parent.glob("[!.]*" if parent.name == self.name else f"{self.name}.*")
            if path.suffix != ".json"  # loss curves, which no stage reads
        }
        write_text(self._path, json.dumps({"format": FORMAT, "checksums": checksums}))

    def verify(self) -> None:
        """Raise `LpsError` if any of the files has changed."""
        for file, checksum in self._read().items():
            if _compute_checksum(path := self.directory / file) != checksum:
                raise LpsError(f"{path} is damaged or was edited; delete it and run again")
