"""Time flow extraction and each reader against a loop over its library with no validation."""

import io
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from tfrecord.reader import tfrecord_loader

from lpslib import flow
from lpslib.bench import files, writers
from lpslib.bench.case import Case, Seconds, time_against_baseline
from lpslib.formats.sources import load_demonstrations, load_videos
from lpslib.images import crop_and_resize
from lpslib.sim.tasks import CONTROL_HZ
from lpslib.train.cache import write_cache


def _time_iterators(case: Case, **factories: Callable[[], Iterable[object]]) -> Seconds:
    """Return the seconds needed to exhaust the iterable that each factory returns."""
    consumers = {
        name: lambda factory=factory: deque(factory(), 0) for name, factory in factories.items()
    }
    return time_against_baseline(4 if case.demos <= 50 else 1, 1, **consumers)


def time_optical_flow(case: Case) -> Seconds:
    """Time `write_cache`, which uses all cores and stores its output, against flow alone."""

    def run_lpslib() -> Iterator[None]:
        yield write_cache(case.directory / "flow", case.iterate_episodes())  # type: ignore[func-returns-value]

    def run_baseline() -> Iterator[np.ndarray]:
        return (
            flow.estimate_coarse_flow(video)
            for episode in case.iterate_episodes()
            for video in episode.frames.values()
        )

    return _time_iterators(case, ours=run_lpslib, baseline=run_baseline)


def _resize_images(images: Iterable[np.ndarray], case: Case) -> np.ndarray:
    return np.stack([crop_and_resize(image, case.image_size) for image in images])


def _decode_video(path: Path, case: Case) -> np.ndarray:
    with av.open(str(path)) as video:
        return _resize_images(
            (frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)), case
        )


def time_robomimic_reader(case: Case) -> Seconds:
    """Time `load_demonstrations` on an HDF5 file against h5py."""
    files.write_robomimic(path := case.directory / "demos.hdf5", case.iterate_episodes())
    logging.disable(logging.WARNING)  # silences the note that the task has no simulator

    def run_baseline() -> Iterator[object]:
        with h5py.File(path) as file:
            for demo in file["data"].values():
                yield demo["actions"][:], _resize_images(demo[f"obs/{files.CAMERA}_image"][:], case)

    return _time_iterators(
        case, ours=lambda: load_demonstrations(path, case.image_size), baseline=run_baseline
    )


def time_lerobot_reader(case: Case) -> Seconds:
    """Time `load_demonstrations` on a LeRobot data set against PyArrow and PyAV."""
    files.write_lerobot(path := case.directory / "lerobot", case.iterate_episodes(), case.demos)

    def run_baseline() -> Iterator[object]:
        for index in range(case.demos):
            table = pq.read_table(writers.get_lerobot_v2_path(path, index))
            frames = _decode_video(writers.get_lerobot_v2_path(path, index, files.CAMERA), case)
            yield np.array(table["action"].to_pylist()), frames

    return _time_iterators(
        case, ours=lambda: load_demonstrations(path, case.image_size), baseline=run_baseline
    )


def time_rlds_reader(case: Case) -> Seconds:
    """Time `load_demonstrations` on an RLDS data set against tfrecord and Pillow."""
    shard = files.write_rlds(path := case.directory / "rlds", case.iterate_episodes())

    def run_baseline() -> Iterator[object]:
        for record in tfrecord_loader(str(shard), None):
            images = map(io.BytesIO, record[f"steps/observation/{files.CAMERA}"])
            yield (
                record["steps/action"],
                _resize_images((np.asarray(Image.open(image)) for image in images), case),
            )

    def run_lpslib() -> Iterable[object]:
        return load_demonstrations(path, case.image_size, source_fps=CONTROL_HZ)

    return _time_iterators(case, ours=run_lpslib, baseline=run_baseline)


def time_video_reader(case: Case) -> Seconds:
    """Time `load_videos` on MP4 files against PyAV."""
    path = case.directory / "videos"
    clips = [path / f"{index}.mp4" for index in range(case.demos)]
    files.write_videos(clips, case.iterate_episodes())
    return _time_iterators(
        case,
        ours=lambda: load_videos(path, case.image_size, CONTROL_HZ),
        baseline=lambda: (_decode_video(clip, case) for clip in clips),
    )
