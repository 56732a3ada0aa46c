"""Copy trained checkpoints into a grid's run, so that their stages count as complete."""

import filecmp
import shutil
from itertools import groupby
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.pipeline.checksums import ChecksumManifest
from lpslib.store import write_atomically


def _list_checkpoints(source: Path) -> list[Path]:
    return sorted(source.rglob("*.safetensors"), key=lambda file: file.name)


def import_checkpoints(source: Path, directory: Path) -> None:
    """Copy every checkpoint under `source`. A stage uses one only if its key is in the name."""
    for name, files in groupby(_list_checkpoints(source), lambda file: file.name.split(".")[0]):
        manifest = ChecksumManifest(directory, f"checkpoints/{name}.safetensors", name)
        if not manifest.is_complete():
            manifest.delete()
            for file in files:
                with write_atomically(directory / "checkpoints" / file.name) as partial:
                    shutil.copyfile(file, partial)
            manifest.write()


def require_no_imported_checkpoints(source: Path, directory: Path) -> None:
    """Refuse to retrain in a run that already holds a copy of a checkpoint under `source`."""
    for file in _list_checkpoints(source):
        if (copy := directory / "checkpoints" / file.name).exists() and filecmp.cmp(file, copy):
            raise LpsError(
                f"{directory} already holds checkpoints from {source}; give another --out"
            )
