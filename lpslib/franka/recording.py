"""The recording writer, which appends each step to a journal and saves one file per episode."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lpslib.episodes import IMAGE_SUFFIX, Episode
from lpslib.errors import LpsError
from lpslib.formats import recording, robomimic
from lpslib.formats.source import SOLVED_STEPS
from lpslib.franka.devices import Reading
from lpslib.franka.rig import ACTION_DIM, PROPRIO, Rig
from lpslib.pipeline.locks import lock_directory
from lpslib.store import write_atomically, write_text

SUCCESS, JOURNAL_FILENAME = "success", ".journal"


@contextmanager
def lock_output_directory(directory: Path, marker: str) -> Iterator[None]:
    """Lock `directory`, which must be new, be empty, or contain the file named `marker`."""
    if not (directory / marker).exists() and any(directory.glob("[!.]*")):
        raise LpsError(f"{directory} holds other files and no {marker}; specify a new directory")
    with lock_directory(directory, "session"):
        yield


def require_same_settings(path: Path, stored: dict[str, Any], expected: dict[str, Any]) -> None:
    """Raise `LpsError` naming `path` if a value in `expected` differs from that in `stored`."""
    for key, value in json.loads(json.dumps(expected)).items():
        if stored.get(key) != value:
            raise LpsError(
                f"{path} was begun with {key} {stored.get(key)}, not {value}; "
                "specify a new directory"
            )


def get_recording_settings(rig: Rig) -> dict[str, Any]:
    """Return the rig settings that all episodes of one recording share."""
    return {
        "control_freq": rig.control.rate,
        "action_scale": rig.control.action_scale,
        "stiffness": rig.robot.cartesian_stiffness,
        "camera_names": list(rig.cameras.sources),
        "image_size": rig.cameras.image_size,
    }


class Recorder:
    """Writes successes to `directory`, and other episodes to its `unfinished/` with zero reward.

    Construction saves any journal that a killed process left. Use `open_recorder`, which also locks
    the directory.

    Attributes:
        success_count: The number of successful episodes, including those of earlier sessions.
        episode_count: The number of all episodes, including those of earlier sessions.
    """

    def __init__(self, directory: Path, rig: Rig, source: str) -> None:
        self.directory, self._rig, self._source = directory, rig, source
        self._journal_path = directory / JOURNAL_FILENAME
        marker, image_size = directory / recording.MARKER, rig.cameras.image_size
        # `by_agent` keeps an agent's episodes out of the demonstrations that a policy clones.
        self._settings = settings = get_recording_settings(rig) | {"by_agent": source == "agent"}
        if marker.exists():
            stored = recording.read_marker(directory)
            if "stiffness" not in stored:  # format 1: the earlier episodes leave it unknown
                del settings["stiffness"]
            require_same_settings(directory, stored, settings)
        else:
            write_text(marker, json.dumps({"format": recording.FORMAT} | settings, indent=1))
        self._row_dtype = np.dtype(
            [
                (name + IMAGE_SUFFIX, np.uint8, (image_size, image_size, 3))
                for name in rig.cameras.sources
            ]
            + [(key, np.float32, (width,)) for key, width in PROPRIO.items()]
            + [(name, np.float64, ()) for name in ("robot", *rig.cameras.sources)]
            + [("actions", np.float32, (ACTION_DIM,))]
        )
        successful_files = recording.list_episode_files(directory)
        all_files = successful_files + recording.list_episode_files(
            directory / recording.UNFINISHED
        )
        self.success_count, self.episode_count = len(successful_files), len(all_files)
        self._next_index = max(map(recording.get_episode_number, all_files), default=-1) + 1
        self.save("the process was killed", "unknown")

    def add(self, reading: Reading, action: np.ndarray) -> None:
        """Append `reading` and `action`, clipped to [-1, 1], to the journal."""
        row = np.zeros((), self._row_dtype)
        observation = reading.to_observation(self._rig, self._rig.cameras.image_size)
        extra_fields = {"actions": np.clip(action, -1, 1), "robot": reading.time}
        for key, value in {**observation, **reading.frame_times, **extra_fields}.items():
            row[key] = value
        with self._journal_path.open("ab") as journal:
            journal.write(row.tobytes())

    def save(self, outcome: str, source: str | None = None) -> Path | None:
        """Save the journal as an episode labeled with `outcome`, and delete the journal.

        Returns the episode's path, or None if the journal has fewer than two steps.
        """
        if not self._journal_path.exists():
            return None
        rows, path = np.fromfile(self._journal_path, self._row_dtype), None  # drops a truncated row
        if len(rows) >= 2:
            path = self._allocate_path(outcome == SUCCESS)
            self._write_episode(path, rows, {"outcome": outcome, "source": source or self._source})
            self.episode_count += 1
            self.success_count += outcome == SUCCESS
        self._journal_path.unlink()
        return path

    def _allocate_path(self, success: bool) -> Path:
        directory = self.directory if success else self.directory / recording.UNFINISHED
        while (path := directory / f"demo_{self._next_index:04d}.hdf5").exists():
            self._next_index += 1
        self._next_index += 1
        return path

    def _write_episode(self, path: Path, rows: np.ndarray, labels: dict[str, str]) -> None:
        rig, solved = self._rig, np.arange(len(rows)) >= len(rows) - SOLVED_STEPS
        episode = Episode(
            frames={name: rows[name + IMAGE_SUFFIX] for name in rig.cameras.sources},
            actions=rows["actions"],
            proprio={key: rows[key] for key in PROPRIO},
            rewards=(solved & (labels["outcome"] == SUCCESS)).astype(np.float32),
            fps=rig.control.rate,
            name=path.stem,
        )
        env_args = {"env_name": "Franka", "type": 2, "env_kwargs": self._settings}
        with write_atomically(path) as temporary_path:
            robomimic.write(temporary_path, [episode], env_args)
            with h5py.File(temporary_path, "r+") as file:
                demo = file["data/demo_0"]
                demo.attrs.update(labels)
                for name in ("robot", *rig.cameras.sources):
                    demo[f"timestamps/{name}"] = rows[name] - rows["robot"][0]


@contextmanager
def open_recorder(directory: Path, rig: Rig, source: str) -> Iterator[Recorder]:
    """Lock `directory` and yield a `Recorder`. `source` names the driver, such as "keyboard"."""
    with lock_output_directory(directory, recording.MARKER):
        yield Recorder(directory, rig, source)
