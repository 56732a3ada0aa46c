"""A directory of episode records that cells are appended to. A written row never changes."""

from pathlib import Path

from filelock import FileLock

from lpslib.errors import LpsError
from lpslib.evaluate.simulation import EVALUATION_VERSION
from lpslib.grid.cells import Cell
from lpslib.pipeline.stages import Stage
from lpslib.records import Label, Record, read_records, write_records
from lpslib.sim import TASKS

LOCK_FILE = ".records.lock"


class ResultStore:
    """The records files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._cache: dict[str, dict[Label, list[Record]]] = {}

    def _read_file(self, file: str) -> list[Record]:
        return read_records(self.directory / file) if (self.directory / file).exists() else []

    def get_records(self, cell: Cell) -> list[Record]:
        """Return the recorded episodes of `cell`; raise if other settings or code made any."""
        if cell.file not in self._cache:
            by_label: dict[Label, list[Record]] = {}
            for record in self._read_file(cell.file):
                by_label.setdefault(record.label, []).append(record)
            self._cache[cell.file] = by_label
        records = self._cache[cell.file].get(cell.label, [])
        for record in records:
            expected = cell.config_hash, TASKS[record.task].simulator_version, EVALUATION_VERSION
            if (actual := (record.config, record.simulator, record.evaluation_version)) != expected:
                raise LpsError(
                    f"{cell} is already recorded in {self.directory} with other settings or code "
                    f"(config, simulator and evaluation version {actual}, now {expected}); "
                    "give another --records directory"
                )
        return [record for record in records if record.episode_seed in cell.episode_seeds]

    def find_pending_batches(self, cell: Cell) -> list[Stage]:
        """Return the evaluation stages of `cell` that have an unrecorded episode."""
        seeds = set(cell.episode_seeds) - {record.episode_seed for record in self.get_records(cell)}
        batches = cell.evaluation_stages if seeds else []
        return [batch for batch in batches if seeds.intersection(batch.arguments["seeds"])]

    def add_records(self, cell: Cell, records: list[Record]) -> None:
        """Append those of `records` that are new. Several grids may share the directory."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with FileLock(self.directory / LOCK_FILE):
            self._cache.pop(cell.file, None)
            known_seeds = {record.episode_seed for record in self.get_records(cell)}
            new_records = [record for record in records if record.episode_seed not in known_seeds]
            write_records(self.directory / cell.file, self._read_file(cell.file) + new_records)
            del self._cache[cell.file]
