"""robomimic's HDF5 layout: the format in which lpslib stores its own episodes."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lpslib.episodes import IMAGE_SUFFIX, Episode
from lpslib.errors import LpsError
from lpslib.store import write_atomically

VERSION_KEY = "lpslib_format"
VERSION = 2  # version 1 has no `failed`, `action_type` or `crops` attributes


def write(path: Path, episodes: Iterable[Episode], env_args: dict[str, Any]) -> None:
    """Write `episodes` to `path` atomically, holding one episode in memory at a time.

    `env_args` is robomimic's description of the environment, with `env_name` and `env_kwargs`.
    """
    with write_atomically(path) as temporary_path, h5py.File(temporary_path, "w") as file:
        data = file.create_group("data")
        step_count = 0
        for index, episode in enumerate(episodes):
            _write_demo(data.create_group(f"demo_{index}"), episode)
            step_count += len(episode)
        data.attrs.update(
            {VERSION_KEY: VERSION, "total": step_count, "env_args": json.dumps(env_args)}
        )


def _write_demo(demo: h5py.Group, episode: Episode) -> None:
    demo.attrs.update({"num_samples": len(episode), "fps": episode.fps, "name": episode.name})
    demo.attrs.update(
        {
            "failed": episode.failed,
            "action_type": episode.action_type,
            "crops": json.dumps(episode.crops),
        }
    )
    if episode.seed is not None:
        demo.attrs["seed"] = episode.seed
    for camera, video in episode.frames.items():
        demo[f"obs/{camera}{IMAGE_SUFFIX}"] = video
    for key, column in episode.proprio.items():
        demo[f"obs/{key}"] = column
    for key in ("actions", "rewards", "states"):
        if getattr(episode, key) is not None:
            demo[key] = getattr(episode, key)
    demo["dones"] = (np.arange(len(episode)) == len(episode) - 1).astype(np.int64)


def require_version(path: Path, data: h5py.Group) -> None:
    """Raise `LpsError` if the `/data` group has a newer format version than `VERSION`."""
    if data.attrs.get(VERSION_KEY, VERSION) > VERSION:
        raise LpsError(f"{path} was written by a newer lpslib")


def read_labels(demo: h5py.Group) -> dict[str, Any]:
    """Return the `Episode` fields that version 2 added, with their version 1 defaults."""
    return {
        "failed": bool(demo.attrs.get("failed", False)),
        "action_type": demo.attrs.get("action_type", "delta_pose"),
        "crops": json.loads(demo.attrs.get("crops", "{}")),
    }


def read(path: Path) -> Iterator[Episode]:
    """Yield the episodes that `write` stored in `path`, in order."""
    with h5py.File(path, "r") as file:
        data = file["data"]
        require_version(path, data)
        for key in sorted(data, key=lambda key: int(key.removeprefix("demo_"))):
            demo = data[key]
            obs = {name: column[:] for name, column in demo["obs"].items()}
            cameras = [name for name in obs if name.endswith(IMAGE_SUFFIX)]
            yield Episode(
                frames={name.removesuffix(IMAGE_SUFFIX): obs.pop(name) for name in cameras},
                proprio=obs,
                **{
                    name: demo[name][:] for name in ("actions", "rewards", "states") if name in demo
                },
                fps=float(demo.attrs["fps"]),
                seed=int(demo.attrs["seed"]) if "seed" in demo.attrs else None,
                name=demo.attrs["name"],
                **read_labels(demo),
            )


def read_env_args(path: Path) -> dict[str, Any]:
    """Return the `env_args` that `write` stored in `path`."""
    with h5py.File(path, "r") as file:
        return json.loads(file["data"].attrs["env_args"])
