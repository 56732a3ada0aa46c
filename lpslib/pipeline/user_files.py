"""References to a user's data sets, which stages are keyed by and read from."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.formats import sources
from lpslib.formats.source import Source
from lpslib.pipeline.content_hash import hash_bytes, hash_contents
from lpslib.sim import TASKS
from lpslib.store import hash_config


@dataclass(frozen=True)
class UserFile:
    """A user's data set, identified by its contents, with the options for reading it."""

    path: str
    content_hash: str
    cameras: str | None = None
    actions: str | None = None
    subset: str | None = None
    source_fps: float | None = None  # for data that states no frame rate
    proprio: str | None = None
    crop: str | None = None
    view_names: tuple[str, ...] = ()  # a single video's comes from its file name
    simulators: tuple[str, ...] = ()  # their versions, if frames or rewards come from stored states

    @classmethod
    def from_path(cls, path: Path, as_video: bool = False, **options: Any) -> UserFile:
        """Check the data set at `path` and the reading `options`, and hash its contents."""
        file = cls(str(path.resolve()), "", **options)
        versions = tuple(sorted({task.simulator_version for task in TASKS.values()}))
        with closing(file.open(as_video)) as source:
            linked_hashes = sorted(map(hash_contents, source.list_linked_files()))
            return replace(
                file,
                content_hash=hash_config(hash_contents(path), linked_hashes),
                view_names=source.cameras,
                simulators=versions if source.uses_simulator else (),
            )

    @property
    def identity(self) -> Any:
        """What a stage's key includes: everything except the location."""
        return asdict(self) | {"path": None}

    def _call_reader(self, reader: Callable[..., Any], **arguments: Any) -> Any:
        options = {"cameras": self.cameras, "subset": self.subset, "source_fps": self.source_fps}
        return reader(self.path, crop=self.crop, **options, **arguments)

    def open(self, as_video: bool = False) -> Source:
        """Open the data set without loading its episodes."""
        columns = {"actions": self.actions, "proprio": self.proprio}
        return self._call_reader(sources.open_source, as_video=as_video, **columns)

    def load_demonstrations(self, image_size: int) -> Iterator[Episode]:
        """Check every episode now, and return an iterator that loads one at a time."""
        columns = {"actions": self.actions, "proprio": self.proprio}
        return self._call_reader(sources.load_demonstrations, image_size=image_size, **columns)

    def load_videos(self, image_size: int, fps: float) -> Iterator[Episode]:
        """Return an iterator over its frames alone, resampled to `fps`."""
        return self._call_reader(sources.load_videos, image_size=image_size, fps=fps)


class PinnedFile(UserFile):
    """Videos whose `hash_bytes` an experiment file states. They must exist only to be read."""

    @property
    def identity(self) -> str:
        return self.content_hash

    def load_videos(self, image_size: int, fps: float) -> Iterator[Episode]:
        if not Path(self.path).exists():
            raise LpsError(f"{self.path} is missing; docs/grid.md says where the videos come from")
        if (actual_hash := hash_bytes(Path(self.path))) != self.content_hash:
            raise LpsError(f"{self.path} has the digest {actual_hash}, not {self.content_hash}")
        return super().load_videos(image_size, fps)
