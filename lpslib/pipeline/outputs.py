"""The files of a run that people read. Only those that a run wrote are replaced or deleted."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from lpslib.agents import MANIFEST
from lpslib.errors import LpsError
from lpslib.pipeline.checksums import CHECKSUM_DIRECTORY
from lpslib.pipeline.content_hash import hash_bytes
from lpslib.records import Record, RecordTable, read_records, write_records
from lpslib.store import hash_config, write_atomically, write_text

FORMAT = 1
RECORDS, FIGURE, VIDEO = "episodes.csv", "success.png", "side_by_side.mp4"
VALIDATION = "held_out.json"
OUTPUT_NAMES = (RECORDS, FIGURE, VIDEO, VALIDATION, MANIFEST)

logger = logging.getLogger(__name__)


def _hash_records(records: Sequence[Record]) -> str:
    """Unchanged when a spreadsheet sorts the rows, changes the delimiter or adds a column."""
    return hash_config(sorted(map(astuple, records)))


class RunOutputs:
    """Writes the outputs in `directory`, and remembers the hash of each before it appears."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._index = directory / CHECKSUM_DIRECTORY / "outputs.json"

    def _read_hashes(self) -> list[str]:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return list(json.loads(self._index.read_bytes())["hashes"])
        return []

    def _add_hash(self, value: str) -> None:
        hashes = sorted({*self._read_hashes(), value})
        write_text(self._index, json.dumps({"format": FORMAT, "hashes": hashes}))

    def _was_written(self, path: Path) -> bool:
        with suppress(LpsError, OSError):
            actual_hash = (
                _hash_records(read_records(path)) if path.name == RECORDS else hash_bytes(path)
            )
            return actual_hash in self._read_hashes()
        return False

    def _find_unknown(self) -> list[Path]:
        paths = (self.directory / name for name in OUTPUT_NAMES)
        return [path for path in paths if path.exists() and not self._was_written(path)]

    def _is_format_1_run(self) -> bool:
        """Such a run has no index of hashes, and its stages cannot be computed again."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads((self.directory / MANIFEST).read_bytes())
            return manifest["format"] == 1 and "agents" in manifest
        return False

    def _back_up(self, path: Path) -> None:
        backup = path.with_stem(f"{path.stem}-{hash_bytes(path)}")
        with write_atomically(backup) as partial:
            shutil.copyfile(path, partial)
        logger.info("The previous %s is kept as %s", path.name, backup)

    def require_replaceable(self) -> None:
        """Refuse a directory in which a run would replace a file that it did not write."""
        if (unknown := self._find_unknown()) and not self._is_format_1_run():
            raise LpsError(
                f"{self.directory} holds {', '.join(path.name for path in unknown)}, which this "
                "run did not write or which changed since, and would be lost; move each away or "
                "give another --out"
            )

    def replace_records(self, records: Sequence[Record]) -> None:
        """Remove the previous command's outputs, and write `records` if there are any."""
        self.require_replaceable()
        for path in self._find_unknown():
            self._back_up(path)
            path.unlink()
        for name in (FIGURE, VIDEO, VALIDATION):
            (self.directory / name).unlink(missing_ok=True)
        path = self.directory / RECORDS
        if path.exists() and RecordTable.read(path).annotated_records - set(records):
            self._back_up(path)
        if records:
            self._add_hash(_hash_records(records))
            write_records(path, records)
        else:
            path.unlink(missing_ok=True)

    @contextmanager
    def create(self, name: str) -> Iterator[Path]:
        """Yield a temporary path to write, which then becomes the output `name`."""
        with write_atomically(self.directory / name) as partial:
            yield partial
            self._add_hash(hash_bytes(partial))
