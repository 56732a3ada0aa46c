"""The stages that provide a run's demonstrations and videos. `data_jobs` computes them."""

from typing import Any

from lpslib.pipeline import costs, data_jobs
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.sim import TASKS
from lpslib.train.cache import INDEX_FILE

CACHE_TEMPLATE = "cache/{}/" + INDEX_FILE


def _define_shards(spec: RunSpec, arm: str, kind: str, episode_count: int) -> list[Stage]:
    task, shard_size = str(spec.task), data_jobs.EPISODES_PER_SHARD
    arguments = {"task": task, "arm": arm, "kind": kind, "image_size": spec.config.image_size}
    counts = [min(shard_size, left) for left in range(episode_count, 0, -shard_size)]
    return [
        Stage(
            f"collect-{arm}-{kind}",
            "episodes/{}.hdf5",
            data_jobs.collect_shard,
            arguments | {"shard": index, "count": count},
            cost=costs.estimate_collection(task, count),
            simulator=TASKS[task].simulator_version,
        )
        for index, count in enumerate(counts)
    ]


def _define_cache(name: str, files: list[Stage], keep: str) -> Stage:
    cost = costs.CACHING_FRACTION * sum(stage.cost for stage in files[0].inputs or files)
    arguments = {"files": files, "keep": keep}
    return Stage(f"flow-{name}", CACHE_TEMPLATE, data_jobs.cache_recordings, arguments, cost=cost)


def define_user_demos(spec: RunSpec, split: str) -> Stage:
    """Define the cache of a user's demonstrations; `split` is "all", "training" or "held out"."""
    arguments = {"files": spec.user_data.demos, "count": spec.demo_count, "split": split}
    arguments["image_size"] = spec.config.image_size
    job = data_jobs.cache_demonstrations
    return Stage("flow-demos", CACHE_TEMPLATE, job, arguments, cost=costs.USER_DEMOS_SECONDS)


def _define_redrawn(
    spec: RunSpec, name: str, span: tuple[int, int], arms: tuple[str, ...], keep: str
) -> Stage:
    arguments = {
        "files": spec.user_data.demos,
        "span": span,
        "task": spec.task,
        "arms": arms,
        "image_size": spec.config.image_size,
        "keep": keep,
    }
    job, cost = data_jobs.cache_redrawn, costs.USER_DEMOS_SECONDS
    return Stage(f"flow-{name}", CACHE_TEMPLATE, job, arguments, cost=cost)


def define_demos(spec: RunSpec) -> Stage:
    """Define the cache of the demonstrations that the models train on."""
    if spec.is_planar:
        return _define_redrawn(spec, "demos", (0, spec.demo_count), (str(spec.arm),), "all")
    if spec.user_data.demos:
        return define_user_demos(spec, "all" if spec.task else "training")
    shards = _define_shards(spec, str(spec.arm), "demo", spec.config.demos)
    joined = Stage("demos", "{}.hdf5", data_jobs.join_shards, {"shards": shards})
    return _define_cache("demos", [joined], "all")


def define_other_arm_videos(
    spec: RunSpec, kind: str, episode_count: int, keep: str = "frames"
) -> list[Stage]:
    """Define one cache of scripted episodes for each simulated arm except the target one."""
    if not spec.task or not episode_count:
        return []
    return [
        _define_cache(f"{arm}-{kind}", _define_shards(spec, arm, kind, episode_count), keep)
        for arm in TASKS[spec.task].arms
        if arm != spec.arm
    ]


def define_expert_videos(spec: RunSpec, keep: str = "frames") -> list[Stage]:
    """Define the caches in which other arms solve the task.

    On a planar task, these are the recorded episodes that follow the demonstrations, redrawn.
    """
    if not spec.is_planar:
        return define_other_arm_videos(spec, "demo", spec.config.videos, keep)
    arms, start = TASKS[str(spec.task)].arms[1:], spec.demo_count
    stop = min(spec.user_data.episode_count, start + len(arms) * spec.config.videos)
    return [_define_redrawn(spec, "videos", (start, stop), arms, keep)] if stop > start else []


def define_video_mixture(spec: RunSpec, simulated: list[Stage]) -> dict[str, Any]:
    """Return a training job's `videos` and `weights`: `simulated`, and the user's videos.

    The simulated sources share a weight of 1 by size. The user's videos depend only on the robot's
    image size, frame rate and cameras, so that other demonstrations do not invalidate their flow.
    """
    user_data, task = spec.user_data, TASKS[spec.config.task]
    target = {
        "image_size": spec.config.image_size,
        "fps": float(user_data.fps or task.fps),
    }
    cameras = sorted(user_data.cameras or task.cameras)
    videos = [
        Stage(
            "flow-source",
            CACHE_TEMPLATE,
            data_jobs.cache_videos,
            target
            | {"file": file, "cameras": data_jobs.anonymize_cameras(cameras, file.view_names)},
        )
        for file in user_data.videos
    ]
    weights = (*(None for _ in simulated), *user_data.weights)
    return {"videos": simulated + videos, "weights": weights if videos else None}
