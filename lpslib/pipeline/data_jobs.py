"""The jobs that turn scripted episodes and users' files into caches of frames and flow."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.formats import robomimic
from lpslib.formats.source import Source
from lpslib.pipeline.user_files import UserFile
from lpslib.records import COLLECTION_SEEDS
from lpslib.sim import TASKS, collect, make_env, shared_env
from lpslib.train.cache import write_cache

EPISODES_PER_SHARD, SEEDS_PER_SHARD = 10, 25
HELD_OUT_INTERVAL = 10
_WRIST_CAMERA = re.compile("wrist|in_hand|gripper", re.IGNORECASE)


def get_first_seed(task: str, arm: str, kind: str) -> int:
    """Return the start of the equal share of `COLLECTION_SEEDS` that `arm` and `kind` have."""
    arms = TASKS[task].arms
    share = len(COLLECTION_SEEDS) // (len(arms) * len(collect.KINDS))
    return share * (arms.index(arm) + len(arms) * collect.KINDS.index(kind))


def collect_shard(
    path: Path, task: str, arm: str, kind: str, image_size: int, shard: int, count: int
) -> None:
    """Record `count` scripted episodes to `path`. A demonstration counts only if it succeeds."""
    env = shared_env(task, arm, image_size)
    first_seed = get_first_seed(task, arm, kind) + shard * SEEDS_PER_SHARD
    seeds = range(first_seed, first_seed + SEEDS_PER_SHARD)
    attempts = (collect.record(env, seed, kind) for seed in seeds)
    accepted = (episode for episode in attempts if episode.success or kind != "demo")
    episodes = list(itertools.islice(accepted, count))
    if len(episodes) < count:
        raise LpsError(
            f"the {task} demonstrator succeeded in only {len(episodes)} of {len(seeds)} attempts "
            f"on the {arm}; {count} are needed"
        )
    robomimic.write(path, episodes, TASKS[task].get_env_args(arm))


def _read_episodes(files: Sequence[Path]) -> Iterator[Episode]:
    return itertools.chain.from_iterable(map(robomimic.read, files))


def join_shards(path: Path, shards: Sequence[Path]) -> None:
    """Concatenate robomimic files into one at `path`."""
    robomimic.write(path, _read_episodes(shards), robomimic.read_env_args(shards[0]))


def _cache_episodes(path: Path, episodes: Iterator[Episode], keep: str) -> None:
    """Cache `episodes`. No model can see what `keep` ("all", "proprio", "frames") omits."""
    if keep == "proprio":
        episodes = (replace(episode.as_video(), proprio=episode.proprio) for episode in episodes)
    write_cache(path.parent, map(Episode.as_video, episodes) if keep == "frames" else episodes)


def cache_recordings(path: Path, files: Sequence[Path], keep: str) -> None:
    """Cache scripted episodes, with only the columns that `keep` names."""
    _cache_episodes(path, _read_episodes(files), keep)


def cache_redrawn(
    path: Path,
    files: Sequence[UserFile],
    span: tuple[int, int],
    task: str,
    arms: Sequence[str],
    image_size: int,
    keep: str,
) -> None:
    """Cache a span of a planar task's recorded episodes, drawn with each of `arms` in turn."""
    envs = itertools.cycle([make_env(task, arm, image_size=image_size) for arm in arms])

    def iterate_recordings() -> Iterator[tuple[Source, int]]:
        for file in files:
            with closing(file.open()) as source:
                yield from ((source, index) for index in source.episodes)

    def redraw(source: Source, index: int) -> Episode:
        env, data = next(envs), source.read_low_dim_data(index)
        assert data.states is not None
        observations = [env.observe_state(state) for state in data.states]
        episode = collect.stack_episode(env.layout, observations, data.actions, data.rewards)
        name, failed = source.describe_episode(index), source.get_success(index) is False
        return replace(episode, name=name, failed=failed)

    recordings = itertools.islice(iterate_recordings(), *span)
    _cache_episodes(path, itertools.starmap(redraw, recordings), keep)


def is_held_out(index: int) -> bool:
    """Select the second episode and every tenth after it, so that two episodes give one of each."""
    return index % HELD_OUT_INTERVAL == 1


def cache_demonstrations(
    path: Path, files: Sequence[UserFile], count: int, image_size: int, split: str
) -> None:
    """Cache a user's first `count` demonstrations; `split` is "all", "training" or "held out"."""
    readers = (file.load_demonstrations(image_size) for file in files)
    episodes: Iterator[Episode] = itertools.islice(itertools.chain.from_iterable(readers), count)
    if split != "all":
        indices = itertools.count()  # failed episodes are not counted, and never held out
        episodes = (
            episode
            for episode in episodes
            if (not episode.failed and is_held_out(next(indices))) == (split == "held out")
        )
    write_cache(path.parent, episodes)


def _is_wrist_camera(name: str) -> bool:
    return bool(_WRIST_CAMERA.search(name))


def anonymize_cameras(cameras: Sequence[str], view_names: Sequence[str]) -> list[str]:
    """Reduce sorted `cameras` to their positions and kinds, unless a view has one's name.

    `assign_cameras` then gives the same frames, and renaming a camera keeps the video's cache.
    """
    if not set(cameras).isdisjoint(view_names):
        return list(cameras)
    kinds = ("wrist" if _is_wrist_camera(camera) else "scene" for camera in cameras)
    return [f"camera{index:02d}_{kind}" for index, kind in enumerate(kinds)]


def assign_cameras(video: Episode, cameras: Sequence[str]) -> Iterator[Episode]:
    """Yield `video` under the robot's camera names, as often as it takes to use all its views.

    A view goes to the camera with its name, else to one of its kind (wrist or scene), else to any.
    A camera without a view is black, and so has no flow.
    """
    views = dict(sorted(video.frames.items()))
    black = np.zeros_like(next(iter(views.values())))
    while views:
        assigned = {camera: views.pop(camera) for camera in cameras if camera in views}
        for view in list(views):
            same_kind = [c for c in cameras if _is_wrist_camera(c) == _is_wrist_camera(view)]
            if available := [camera for camera in same_kind or cameras if camera not in assigned]:
                assigned[available[0]] = views.pop(view)
        yield replace(video, frames={camera: assigned.get(camera, black) for camera in cameras})


def cache_videos(
    path: Path, file: UserFile, image_size: int, fps: float, cameras: Sequence[str]
) -> None:
    """Cache a user's videos at the robot's image size and frame rate, under its camera names."""
    videos = file.load_videos(image_size, fps)
    write_cache(path.parent, (clip for video in videos for clip in assign_cameras(video, cameras)))
