"""Data for the course: new scripted episodes, and the pretrained checkpoints and their records."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from lpslib.agents import Run
from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.records import REPORT_SEEDS, Record, read_records
from lpslib.sim import collect, shared_env
from lpslib.sim.tasks import ROBOSUITE_TASKS
from lpslib.store import DATA
from lpslib.train import History
from lpslib.train.cache import write_cache
from lpslib.train.dataset import Dataset

UNSEEN_SEEDS = range(60_000, REPORT_SEEDS.start)  # disjoint from all training seeds
ACTION_NAMES = ("x", "y", "z", "roll", "pitch", "yaw", "grip")


def collect_episodes(
    count: int, arm: str = "panda", task: str = "can", skip: int = 0
) -> list[Episode]:
    """Record successful scripted demonstrations with 64-pixel frames on `UNSEEN_SEEDS`.

    Args:
        count: The number of episodes to return. Failed episodes are discarded.
        arm: A key of `lpslib.sim.ARMS`.
        task: A key of `lpslib.sim.TASKS`.
        skip: The number of seeds to skip. A large value gives a disjoint, held-out set.
    """
    env = shared_env(task, arm, 64)
    episodes = (collect.record(env, seed) for seed in UNSEEN_SEEDS[skip:])
    return list(islice((episode for episode in episodes if episode.success), count))


def build_dataset(episodes: Iterable[Episode]) -> Dataset:
    """Return a dataset of `episodes` and their optical flow.

    Its cache is in a temporary directory that is deleted when the dataset is garbage-collected.
    """
    directory = Path(tempfile.mkdtemp(prefix="lpslib-lesson-"))
    write_cache(directory, episodes)
    dataset = Dataset(directory)
    weakref.finalize(dataset, shutil.rmtree, directory, ignore_errors=True)
    return dataset


def find_checkpoint(stage: str) -> Path:
    """Return the path of the pretrained Can checkpoint of `stage`, such as "pretrained-sim".

    Raises:
        LpsError: The number of checkpoints of `stage`, with any config hash, is not 1.
    """
    directory = Run.shipped("can").directory / "checkpoints"
    paths = list(directory.glob(f"{stage}-{'[0-9a-f]' * 10}.safetensors"))
    if len(paths) != 1:
        raise LpsError(f"expected one {stage} checkpoint, but {directory} has {len(paths)}")
    return paths[0]


def load_history(stage: str) -> History:
    """Load the training losses of the pretrained Can checkpoint of `stage`."""
    return json.loads(find_checkpoint(stage).with_suffix(".losses.json").read_text())


def load_records(*tasks: str) -> list[Record]:
    """Load the pretrained agents' per-episode records for `tasks` (default: robosuite's)."""
    runs = map(Run.shipped, tasks or ROBOSUITE_TASKS)
    return [
        record
        for run in runs
        for record in filter(run.has_record, read_records(DATA / "results" / f"{run.task}.csv"))
    ]


def iterate_start_seeds(
    records: Iterable[Record], expected_outcomes: dict[str, bool]
) -> Iterator[int]:
    """Yield episode seeds, sorted by how many recorded outcomes differ from the expected ones.

    Ties are sorted by seed. Floating-point rounding and the MuJoCo version can change an episode's
    outcome, so the caller must replay a seed to confirm it.

    Args:
        records: The per-episode records of one task.
        expected_outcomes: The expected `success` of each method. Other methods are ignored.
    """
    mismatch_counts: dict[int, int] = {}
    for record in records:
        if record.method in expected_outcomes:
            is_mismatch = record.success != expected_outcomes[record.method]
            mismatch_counts[record.episode_seed] = (
                mismatch_counts.get(record.episode_seed, 0) + is_mismatch
            )
    yield from sorted(mismatch_counts, key=lambda seed: (mismatch_counts[seed], seed))
