"""The inputs of the benchmarks, and the timing loop."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from lpslib.episodes import Episode
from lpslib.formats import robomimic
from lpslib.pipeline import data_jobs
from lpslib.train.cache import INDEX_FILE, write_cache
from lpslib.train.dataset import Dataset

Seconds = dict[str, float]  # "ours", "baseline", and optionally "floor"
DISTINCT_EPISODES = 2


@dataclass(frozen=True)
class Case:
    """The options of one `lps bench` run, and the data generated from them."""

    directory: Path  # temporary directory, shared by the rows
    tasks: tuple[str, ...]  # rows that need one take the first
    image_size: int
    demos: int
    plans: int

    def iterate_episodes(self) -> Iterator[Episode]:
        """Yield `demos` episodes. They repeat, since their content does not affect timing."""
        if not (file := self.directory / "scripted.hdf5").exists():
            scene = self.tasks[0], "panda", "demo", self.image_size
            data_jobs.collect_shard(file, *scene, shard=0, count=DISTINCT_EPISODES)
        return islice(cycle(robomimic.read(file)), self.demos)

    def load_dataset(self) -> Dataset:
        """Return `episodes` as a training dataset, writing its cache on first use."""
        if not (self.directory / "cache" / INDEX_FILE).exists():
            write_cache(self.directory / "cache", self.iterate_episodes())
        return Dataset(self.directory / "cache")


def time_against_baseline(
    rounds: int, repeats: int = 1, **functions: Callable[[], object]
) -> Seconds:
    """Return each function's median wall time, in seconds.

    Args:
        rounds: The number of rounds. The functions alternate, so that background load affects them
            equally. The first of several rounds is a warm-up and is discarded.
        repeats: The number of consecutive calls to a function in each round.
        functions: The functions to time, by name.
    """
    times: dict[str, list[float]] = {name: [] for name in functions}
    for name in islice(cycle(functions), rounds * len(functions)):
        for _ in range(repeats):
            start_time = time.perf_counter()
            functions[name]()
            times[name].append(time.perf_counter() - start_time)
    return {
        name: statistics.median(samples[repeats:] or samples) for name, samples in times.items()
    }
