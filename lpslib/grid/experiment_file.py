"""The schema of an experiment's TOML file, and its reader."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, create_model

from lpslib.errors import LpsError, require_choice, wrap_validation_errors
from lpslib.grid.cells import Experiment
from lpslib.grid.settings import SETTINGS
from lpslib.pipeline.content_hash import hash_bytes
from lpslib.pipeline.user_data import UserData
from lpslib.pipeline.user_files import PinnedFile
from lpslib.sim import TASKS


def _convert_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


type _OneOrMore[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(_convert_to_list)]


class _Table(BaseModel, extra="forbid", strict=True):
    pass


class _Video(_Table):
    path: str
    weight: float = 1.0
    digest: str | None = None


class _Directories(_Table):
    records: str | None = None
    checkpoints: str | None = None
    real_video: str = "."


class _TaskDefaults(_Table):
    effort: float | None = None
    videos: int | None = None


_AXES: dict[str, Any] = {
    name: (_OneOrMore[kind], None)  # type: ignore[valid-type]
    for name, kind in (SETTINGS | {"records": str}).items()
}
_Grid = create_model("_Grid", __base__=_Table, **_AXES)


class _ExperimentFile(_Table):
    format: Literal[1]
    grid: list[_Grid] = Field(min_length=1)  # type: ignore[valid-type]
    task: dict[str, _TaskDefaults] = {}
    folders: _Directories = _Directories()
    pretrain: Annotated[list[_Video], BeforeValidator(_convert_to_list)] = []


def _pin_videos(videos: list[_Video], directory: Path) -> UserData:
    paths = [(directory / video.path).resolve() for video in videos]
    files = [
        PinnedFile(str(path), video.digest or hash_bytes(path))
        for path, video in zip(paths, videos, strict=True)
    ]
    return UserData().with_videos(files, [float(video.weight) for video in videos])


def read_experiment(path: Path, video_directory: Path | None = None) -> Experiment:
    """Read the experiment at `path`. `video_directory` overrides the file's `real_video`."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise LpsError(f"{path} is not TOML: {error}") from error
    with wrap_validation_errors(str(path)):
        file = _ExperimentFile.model_validate(document)
    for task in file.task:
        require_choice("task in [task]", task, TASKS)
    records, checkpoints = (
        None if name is None else path.parent / name
        for name in (file.folders.records, file.folders.checkpoints)
    )
    if checkpoints and not checkpoints.is_dir():
        raise LpsError(f"the checkpoints directory {checkpoints} does not exist")
    videos = _pin_videos(file.pretrain, video_directory or path.parent / file.folders.real_video)
    # The document's own tables keep the order of their keys, which is the order of the axes.
    return Experiment(document["grid"], document.get("task", {}), videos, records, checkpoints)
