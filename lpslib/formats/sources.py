"""Open any supported data set, and load it as demonstrations or as videos."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from lpslib.episodes import DEFAULT_CROP, Episode
from lpslib.errors import LpsError
from lpslib.formats import recording
from lpslib.formats.checks import (
    MAX_EPISODE_BYTES,
    format_list,
    require_content,
    require_frame_count,
    wrap_read_errors,
)
from lpslib.formats.lerobot import MARKER, LeRobotSource
from lpslib.formats.resample import TIME_TOLERANCE, resample_frames
from lpslib.formats.robosuite_source import RobosuiteSource
from lpslib.formats.source import DEFAULT_FPS, Source
from lpslib.formats.video_files import VIDEO_SUFFIXES, VideoFileSource, list_visible_files
from lpslib.images import CENTER_CROP, FULL_CROP, parse_crop
from lpslib.parallel import show_progress
from lpslib.sim.tasks import TASKS

type Names = Sequence[str] | str | None  # a sequence, or one comma-separated string
HDF5_SUFFIXES = {".hdf5", ".h5", ".hdf"}
ZARR_MARKERS = (".zgroup", "zarr.json")
MAX_DEFAULT_CAMERAS = 2  # with more than a scene and a wrist camera, the user must choose

logger = logging.getLogger(__name__)


def _is_zarr(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".zip"
    return path.suffix.lower() == ".zarr" or any((path / name).exists() for name in ZARR_MARKERS)


def _open_directory(directory: Path) -> Source:
    if (directory / MARKER).exists():
        return LeRobotSource(directory)
    if (directory / recording.MARKER).exists():
        return recording.RecordingSource(directory)
    if (directory / "features.json").exists():
        from lpslib.formats.rlds import RldsSource  # tfrecord imports torch, which is slow

        return RldsSource(directory)
    files = list_visible_files(directory)
    dataset_paths = [file.parents[1] for file in files if file.match(str(MARKER))]
    dataset_paths += [file.parent for file in files if file.name == "features.json"]
    if not any(file.suffix.lower() in VIDEO_SUFFIXES for file in files):
        dataset_paths += [file for file in files if file.suffix.lower() in HDF5_SUFFIXES]
        dataset_paths += [file for file in files if file.name.lower().endswith(".zarr.zip")]
        dataset_paths += [child for child in sorted(directory.glob("[!.]*/")) if _is_zarr(child)]
    if len(dataset_paths) > 1:
        raise LpsError(
            f"{directory} holds several data sets; pass one of {format_list(dataset_paths)}"
        )
    if not dataset_paths:
        return VideoFileSource(directory, files)
    source = _open_path(dataset_paths[0])
    source.notes.append(f"only {dataset_paths[0]} is read")
    return source


def _open_path(path: Path) -> Source:
    if not path.is_dir():
        require_content(path)
    if _is_zarr(path):
        from lpslib.formats.pusht_source import PushtSource  # importing zarr is slow

        return PushtSource(path)
    if path.is_dir():
        return _open_directory(path)
    if path.suffix.lower() in HDF5_SUFFIXES:
        with wrap_read_errors(path):
            return RobosuiteSource(path)
    if path.suffix == ".parquet" or path.suffix.startswith((".json", ".tfrecord")):
        raise LpsError(f"{path} is only part of a data set; pass the data set's directory")
    return VideoFileSource(path, [path])


def scan_source(path: Path | str) -> Source:
    """Read the metadata of the data set at `path`, detecting its format.

    All episodes and cameras are selected, and so is the default action column if there is one.
    """
    with wrap_read_errors(path):
        source = _open_path(Path(path))
    source.check_contents()
    source.episodes = range(len(source.names))
    source.cameras = tuple(sorted({*source.stored_cameras, *source.rendered_cameras}))
    columns = tuple(source.action_columns)
    default_columns = tuple(name for name in columns if name in ("action", "actions"))
    source.actions = columns if len(columns) == 1 else default_columns[:1]
    return source


def _parse_names(
    source: Source, option: str, requested: Names, choices: Collection[str]
) -> tuple[str, ...]:
    names = tuple(
        dict.fromkeys(requested.split(",") if isinstance(requested, str) else requested or ())
    )
    for name in names:
        if name not in choices:
            hint = f"choose from {', '.join(choices)}" if choices else "it has none"
            raise LpsError(f"{source.path} has no {name!r} for {option}; {hint}")
    return names


def _require_images(source: Source) -> None:
    if not source.cameras:
        raise LpsError("; ".join([f"{source.path} has no images", *source.notes]))


def select_proprio(source: Source, proprio: Names) -> None:
    """Replace the default proprioception keys with `proprio`, unless it is None."""
    if proprio is None:
        return
    candidates = sorted({*source.proprio_candidates, *source.proprio_keys})
    keys = tuple(sorted(_parse_names(source, "--proprio", proprio or None, candidates)))
    if set(keys) != set(source.proprio_keys):
        _disable_simulation(source, "this proprioception")
    source.proprio_keys = keys


def select_crops(source: Source, crop: str | None) -> None:
    """Set the selected cameras' crops from "CROP" or "CAMERA=CROP,CAMERA=CROP"."""
    if crop is None:
        return
    crops: dict[str, str] = {}
    for entry in crop.split(",") if "=" in crop else [crop]:
        camera, separator, text = entry.strip().rpartition("=")
        if "=" in crop and not separator:
            raise LpsError(f"--crop {crop!r} must be one crop, or CAMERA=CROP for each entry")
        cameras = (
            _parse_names(source, "--crop", [camera], source.cameras)
            if separator
            else source.cameras
        )
        crops |= dict.fromkeys(cameras, parse_crop(text))
    source.crops = {camera: text for camera, text in crops.items() if text != DEFAULT_CROP}
    if cropped := sorted(source.crops.keys() & source.stored_crops.keys()):
        raise LpsError(f"{source.path} stores {format_list(cropped)} already cropped; omit --crop")
    if source.crops:
        _disable_simulation(source, "this crop")


def _disable_simulation(source: Source, reason: str) -> None:
    if source.task:
        source.notes.append(f"it cannot be evaluated in simulation with {reason}")
        source.task = source.arm = None
        if source.action_type == "position":  # its models need the task's proprioception
            source.action_type = "generic"
        rendered = source.rendered_cameras
        source.rendered_cameras = tuple(
            name for name in rendered if name not in source.stored_cameras
        )


def _get_default_cameras(source: Source, option: str) -> tuple[str, ...]:
    if not source.default_cameras:
        choices = ", ".join(source.cameras)
        raise LpsError(f"{source.path} has no color camera; select with {option} from {choices}")
    return source.default_cameras


def select_inputs(
    source: Source, cameras: Names = None, actions: Names = None, *, as_video: bool = False
) -> None:
    """Select the cameras and action columns of `source`, as documented for `open_source`.

    Raises:
        LpsError: A name is unknown, or a default is ambiguous. The message lists the choices.
    """
    _require_images(source)
    source.as_video = as_video
    selected_cameras = _parse_names(source, "--cameras", cameras, source.cameras)
    task_cameras = set(TASKS[source.task].cameras) if source.task else set()
    if not selected_cameras and task_cameras and task_cameras <= set(source.cameras):
        selected_cameras = tuple(task_cameras)
    if not selected_cameras and not as_video and len(source.default_cameras) > MAX_DEFAULT_CAMERAS:
        choices = ", ".join(source.cameras)
        raise LpsError(f"{source.path} has several cameras; select with --cameras from {choices}")
    selected_actions = (
        _parse_names(source, "--actions", actions, source.action_columns) or source.actions
    )
    if not selected_actions and not as_video and source.action_columns:
        columns = ", ".join(f"{name} ({width})" for name, width in source.action_columns.items())
        raise LpsError(
            f"{source.path} has several action columns; select with --actions from {columns}"
        )
    if selected_actions != source.actions:
        source.action_type = "generic"
    source.cameras = tuple(sorted(selected_cameras or _get_default_cameras(source, "--cameras")))
    source.actions = selected_actions
    if set(source.cameras) != task_cameras or selected_actions not in (("action",), ("actions",)):
        _disable_simulation(source, "these cameras and actions")


def open_source(
    path: Path | str,
    cameras: Names = None,
    actions: Names = None,
    *,
    as_video: bool = False,
    subset: str | None = None,
    source_fps: float | None = None,
    proprio: Names = None,
    crop: str | None = None,
) -> Source:
    """Open a data set and validate a selection from it, without loading its episodes.

    Args:
        path: A file or directory in any supported format.
        cameras: Camera names. The default is the task's cameras, or else the color cameras.
        actions: Action columns, which are concatenated in this order.
        as_video: If true, no action column is needed and any number of cameras is a valid default.
        subset: The name of a robomimic mask or an RLDS split.
        source_fps: The frame rate in Hz, for data that stores none.
        proprio: Observation keys that replace the default proprioception.
        crop: One crop for all cameras, or "CAMERA=CROP,CAMERA=CROP".
    """
    source = scan_source(path)
    select_inputs(source, cameras, actions, as_video=as_video)
    select_proprio(source, proprio)
    select_crops(source, crop)
    if masks := _parse_names(source, "--subset", subset, source.subsets):
        source.episodes = sorted({index for mask in masks for index in source.subsets[mask]})
        if not source.episodes:
            raise LpsError(f"{path} has no episodes in subset {subset}")
    if source.stored_fps is None:
        source.stored_fps = source_fps
        source.check_contents()
    if source.stored_fps is None:
        source.notes.append(f"it states no frame rate, so {DEFAULT_FPS:g} Hz is assumed")
    return source


def open_clip(path: Path, episode: int | None, camera: str | None) -> tuple[Source, int, str]:
    """Return the source, episode index and camera name of one clip at `path`.

    `episode` and `camera` may each be None if the data set has only one.
    """
    source = scan_source(path)
    _require_images(source)
    episode_count = len(source.names)
    if (episode is None and episode_count > 1) or not 0 <= (episode or 0) < episode_count:
        raise LpsError(
            f"{path} has {episode_count} episode{'s' * (episode_count > 1)} "
            f"({format_list(source.names)}); select with --episode from 0 to {episode_count - 1}"
        )
    cameras = _parse_names(source, "--camera", camera, source.cameras)
    cameras = cameras or _get_default_cameras(source, "--camera")
    if len(cameras) > 1:
        raise LpsError(
            f"{path} has several cameras; select with --camera from {', '.join(cameras)}"
        )
    source.task = source.arm = None  # nothing is evaluated, so stored frames are read
    _log_notes(source)
    return source, episode or 0, cameras[0]


def _log_notes(source: Source) -> None:
    for note in source.notes:
        logger.warning("%s: %s", source.path, note)


def _require_episode_size(source: Source, index: int, frame_count: int, image_size: int) -> None:
    if frame_count * len(source.cameras) * image_size**2 * 3 > MAX_EPISODE_BYTES:
        raise LpsError(
            f"{source.describe_episode(index)} is over the limit of "
            f"{MAX_EPISODE_BYTES / 2**30:g} GiB per episode at {image_size} pixels; "
            "split it, or use fewer cameras or smaller images"
        )


def _stack_frames(images: Iterable[np.ndarray], image_size: int, expected_count: int) -> np.ndarray:
    """Fill one preallocated array from `images`, so that no second copy of them is held."""
    video = np.empty((expected_count, image_size, image_size, 3), np.uint8)
    count = 0
    for count, image in enumerate(images, 1):
        if count > len(video):  # a resampled length is estimated from a rounded frame rate
            video.resize((count, *image.shape), refcheck=False)
        video[count - 1] = image
    return video[:count]


def _count_resampled_frames(source: Source, index: int, fps: float) -> int:
    seconds = (source.stored_lengths[index] - 1) / source.get_episode_fps(index)
    return int(seconds * fps + TIME_TOLERANCE) + 1


def _get_crops(source: Source) -> dict[str, str]:
    crops = source.stored_crops | source.crops
    return {camera: crops[camera] for camera in source.cameras if camera in crops}


def _load_episodes(source: Source, load_episode: Callable[[int], Episode]) -> Iterator[Episode]:
    _log_notes(source)
    with closing(source):
        yield from map(load_episode, show_progress(source.episodes, source.path.name, delay=1))


def load_demonstrations(
    path: Path | str,
    image_size: int,
    cameras: Names = None,
    actions: Names = None,
    *,
    subset: str | None = None,
    source_fps: float | None = None,
    proprio: Names = None,
    crop: str | None = None,
) -> Iterator[Episode]:
    """Validate a data set, and return an iterator that loads one `Episode` at a time.

    Episodes keep their stored frame rate, and have (steps, image_size, image_size, 3) uint8 frames.
    Failed episodes are included, with `failed=True` and all-zero rewards. The other parameters are
    those of `open_source`.
    """
    source = open_source(
        path, cameras, actions, subset=subset, source_fps=source_fps, proprio=proprio, crop=crop
    )
    if not source.actions:
        raise LpsError(f"{path} has no actions, so it can only be pretrained on")
    for index in source.episodes:
        _require_episode_size(source, index, source.stored_lengths[index], image_size)
    for camera, region in _get_crops(source).items():
        is_region = region not in (CENTER_CROP, FULL_CROP)
        if is_region and source.stored_cameras.get(camera) == (image_size, image_size):
            raise LpsError(
                f"{path}: {camera} is already {image_size} pixels square, so an agent could not "
                "tell raw frames from cropped ones; use another --image-size with this --crop"
            )
    source.check_episodes()

    def load_demonstration(index: int) -> Episode:
        frames = {}
        for camera in source.cameras:
            images = (image for _, image in source.read_frames(index, camera, image_size))
            frames[camera] = _stack_frames(images, image_size, source.stored_lengths[index])
        low_dim_data = source.read_low_dim_data(index)
        return Episode(
            {camera: video[: len(low_dim_data.actions)] for camera, video in frames.items()},
            **vars(low_dim_data),
            fps=source.fps,
            name=source.describe_episode(index),
            failed=source.get_success(index) is False,
            action_type=source.action_type,
            crops=_get_crops(source),
        )

    return _load_episodes(source, load_demonstration)


def load_videos(
    path: Path | str,
    image_size: int,
    fps: float,
    cameras: Names = None,
    *,
    subset: str | None = None,
    source_fps: float | None = None,
    crop: str | None = None,
) -> Iterator[Episode]:
    """Validate a data set, and return an iterator of episodes that have only frames.

    Frames are resampled to `fps` Hz, as (steps, image_size, image_size, 3) uint8. The other
    parameters are those of `open_source`.
    """
    source = open_source(
        path, cameras, as_video=True, subset=subset, source_fps=source_fps, crop=crop
    )
    for index in source.episodes:
        frame_count = _count_resampled_frames(source, index, fps)
        require_frame_count(
            f"{source.describe_episode(index)}, at {fps:g} frames per second,", frame_count
        )
        _require_episode_size(source, index, frame_count, image_size)

    def load_video(index: int) -> Episode:
        frames, frame_count = {}, _count_resampled_frames(source, index, fps)
        for camera in source.cameras:
            images = resample_frames(source.read_frames(index, camera, image_size), fps)
            frames[camera] = _stack_frames(images, image_size, frame_count)
        return Episode(
            frames, fps=fps, name=source.describe_episode(index), crops=_get_crops(source)
        )

    return _load_episodes(source, load_video)
