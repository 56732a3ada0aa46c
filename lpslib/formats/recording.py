"""The format of `lps franka record`: a directory with one robomimic file per episode."""

import json
import re
from pathlib import Path
from typing import Any

import h5py

from lpslib.errors import LpsError
from lpslib.formats import robomimic
from lpslib.formats.checks import wrap_read_errors
from lpslib.formats.hdf5 import Hdf5Source

FORMAT = 2  # adds `stiffness`, which is unknown in format 1
MARKER, UNFINISHED = "recording.json", "unfinished"
_EPISODE_FILENAME = re.compile(r"demo_(\d+)\.hdf5")


def get_episode_number(file: Path) -> int:
    """Return the number in an episode's file name, such as 3 for `demo_0003.hdf5`."""
    return int(file.stem.removeprefix("demo_"))


def list_episode_files(directory: Path) -> list[Path]:
    """Return the episode files directly in `directory`, sorted by number."""
    return sorted(
        (file for file in directory.glob("*") if _EPISODE_FILENAME.fullmatch(file.name)),
        key=get_episode_number,
    )


def read_marker(directory: Path) -> dict[str, Any]:
    """Read the settings that all episodes share from `recording.json`, and check its version."""
    with wrap_read_errors(directory / MARKER):
        settings = json.loads((directory / MARKER).read_text(encoding="utf-8-sig"))
        if (version := settings.pop("format")) not in (1, FORMAT):
            raise LpsError(
                f"{directory / MARKER} has format {version}; this release reads 1 and {FORMAT}"
            )
    return settings


class RecordingSource(Hdf5Source):
    """The successful episodes of a recording directory."""

    format = "recording of robomimic files"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.notes.clear()  # a real robot needs no note about a missing simulator task
        self.action_type = "delta_pose"
        self.stiffness: tuple[float, ...] | None = None  # translational, then rotational
        if stiffness := read_marker(directory).get("stiffness"):
            self.stiffness = tuple(map(float, stiffness))
        else:
            self.notes.append("its stiffness was not recorded, so it cannot be checked on a robot")
        if unfinished_count := len(list_episode_files(directory / UNFINISHED)):
            self.notes.append(
                f"failed or stopped, so left out: {unfinished_count} in {UNFINISHED}/"
            )

    def _open_file(self) -> h5py.File:
        """Check that all episodes have the marker's settings, and open the first for metadata."""
        settings, self._files = read_marker(self.path), list_episode_files(self.path)
        if not self._files:
            raise LpsError(f"{self.path} has no successful episodes")
        for path in self._files:
            with wrap_read_errors(path), h5py.File(path, "r") as file:
                robomimic.require_version(path, file["data"])
                if json.loads(file["data"].attrs["env_args"])["env_kwargs"] != settings:
                    raise LpsError(f"{path} was recorded with other settings than {MARKER} has")
        return h5py.File(self._files[0], "r")

    def _list_episode_names(self) -> list[str]:
        return [file.stem for file in self._files]

    def _get_demo_group(self, index: int) -> h5py.Group:
        """Return the group of episode `index`. Its file closes when the group is released."""
        return h5py.File(self._files[index], "r")["data/demo_0"]
