"""A user's own demonstrations and videos, checked before any training starts."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.pipeline.user_files import UserFile
from lpslib.sim.tasks import PLANAR_TASKS

_ROBOT_FIELDS = ("task", "arm", "action_dim", "cameras", "fps", "action_scale", "stiffness")


@dataclass(frozen=True)
class UserData:
    """The user's files, and their properties. If it is empty, a run collects its own data."""

    demos: tuple[UserFile, ...] = ()
    task: str | None = None  # the simulator's name for the demonstrated task, if it has one
    arm: str | None = None
    episode_count: int = 0
    demo_count: int = 0  # the first episodes, which are used as demonstrations
    action_dim: int = 0
    cameras: tuple[str, ...] = ()
    fps: float = 0.0
    demo_seeds: tuple[int, ...] = ()
    action_scale: tuple[float, ...] | None = None
    stiffness: tuple[float, ...] | None = None
    videos: tuple[UserFile, ...] = ()
    weights: tuple[float, ...] = ()  # one for each of `videos`

    def with_demos(self, file: UserFile, image_size: int) -> UserData:
        """Return a copy with the demonstrations in `file` added, after checking every episode."""
        with closing(file.open()) as source:
            if not source.action_dim:
                raise LpsError(f"{file.path} has no actions, so it can only go to --pretrain")
            file.load_demonstrations(image_size)
            usable_count = sum(source.get_success(index) is not False for index in source.episodes)
            if not usable_count:
                raise LpsError(f"every episode of {file.path} failed, so there is none to clone")
            if not source.task and usable_count < 2:
                raise LpsError(
                    f"{file.path} has 1 episode that did not fail; with no simulator, 2 are "
                    "needed because one is held out"
                )
            robot = {name: getattr(source, name) for name in _ROBOT_FIELDS}
            for other in self.demos:
                if other.content_hash == file.content_hash:
                    raise LpsError(f"{file.path} has the same contents as {other.path}")
                for name, value in robot.items():
                    if value != (expected := getattr(self, name)):
                        raise LpsError(
                            f"{file.path} has {name} {value}; {other.path} has {expected}"
                        )
            count = self.episode_count + len(source.lengths)
            return replace(
                self,
                demos=(*self.demos, file),
                episode_count=count,
                demo_count=count,
                demo_seeds=self.demo_seeds + source.seeds,
                **robot,
            )

    def with_selection(self, task: str | None, demo_count: int | None) -> UserData:
        """Return a copy that is evaluated on `task` and uses its first `demo_count` episodes.

        An argument of None changes nothing. The planar tasks share their demonstrations.
        """
        paths = ", ".join(file.path for file in self.demos)
        if task not in (None, self.task) and not {task, self.task} <= PLANAR_TASKS.keys():
            raise LpsError(f"{paths} does not show the simulator's {task} task")
        minimum = 1 if self.task else 2  # without a simulator, one is held out
        if demo_count is not None and not minimum <= demo_count <= self.episode_count:
            raise LpsError(
                f"the demonstration count must be from {minimum} to {self.episode_count} for "
                f"{paths}, not {demo_count}"
            )
        return replace(self, task=task or self.task, demo_count=demo_count or self.demo_count)

    def with_videos(self, files: Sequence[UserFile], weights: Sequence[float] = ()) -> UserData:
        """Return a copy with the videos in `files`, sampled by `weights`, by default 1 each."""
        weights = tuple(weights) or (1.0,) * len(files)
        if len(weights) != len(files) or not all(0 < weight < math.inf for weight in weights):
            raise LpsError(
                f"each of the {len(files)} pretrain paths needs a positive weight; "
                f"the weights are {list(weights)}"
            )
        return replace(self, videos=tuple(files), weights=weights)

    def require_outside_inputs(self, directory: Path) -> None:
        """Refuse an output directory inside a data set, whose contents the run would change."""
        for file in (*self.demos, *self.videos):
            if directory.resolve().is_relative_to(file.path):
                raise LpsError(f"--out {directory} is inside the input {file.path}; move it out")
