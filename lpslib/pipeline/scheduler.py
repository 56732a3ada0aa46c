"""Find the stages that a run still needs, and run them in dependency order."""

import logging
import time
from collections import Counter, deque
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from lpslib.parallel import get_worker_count
from lpslib.pipeline.stages import Stage

PROGRESS_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}, about {remaining} left {desc}"
logger = logging.getLogger(__name__)


def find_pending_stages(groups: Iterable[Iterable[Stage]], directory: Path) -> list[Stage]:
    """Return each incomplete stage that `groups` of target stages need, once.

    Stages are ordered by the first group that needs them, then by their longest chain.
    """
    pending: dict[str, Stage] = {}
    for group in groups:
        chains: dict[str, tuple[float, Stage]] = {}
        queue = deque((stage.cost, stage) for stage in group)
        while queue:
            chain_cost, stage = queue.popleft()
            is_known = stage.file in pending or chain_cost <= chains.get(stage.file, (-1,))[0]
            if not is_known and not stage.get_manifest(directory).is_complete():
                chains[stage.file] = chain_cost, stage
                queue.extend((chain_cost + parent.cost, parent) for parent in stage.inputs)
        longest_first = sorted(chains.values(), key=lambda chain: -chain[0])
        pending |= {stage.file: stage for _, stage in longest_first}
    return list(pending.values())


def run_stages(
    stages: list[Stage], directory: Path, pool: Executor, max_running: int
) -> Generator[tuple[Stage, BaseException | None]]:
    """Run `stages`, and yield each as it ends, with its exception if it failed.

    A stage whose input failed fails with the same exception. The other stages continue.
    """
    waiting = {stage.file: stage for stage in stages}
    unfinished, errors = set(waiting), dict[str, BaseException]()
    running: dict[Future[None], Stage] = {}
    total = sum(stage.cost for stage in stages)
    with tqdm(
        total=total, bar_format=PROGRESS_FORMAT, disable=None, leave=False, smoothing=0
    ) as bar:
        while unfinished:
            ended: list[tuple[Stage, BaseException | None]] = []
            ready = (s for s in list(waiting.values()) if unfinished.isdisjoint(s.input_files))
            for stage in islice(ready, max_running - len(running)):
                del waiting[stage.file]
                if failed_inputs := stage.input_files & errors.keys():
                    ended.append((stage, errors[min(failed_inputs)]))
                else:
                    running[stage.submit(pool, directory)] = stage
            bar.set_description_str(", ".join(sorted({stage.name for stage in running.values()})))
            done = wait(running, timeout=0 if ended else 1, return_when=FIRST_COMPLETED).done
            ended += [(running.pop(future), future.exception()) for future in done]
            for stage, error in ended:
                if isinstance(error, BrokenExecutor):
                    raise error
                if error:
                    errors[stage.file] = error
                unfinished.remove(stage.file)
                bar.update(min(stage.cost, total - bar.n))
                yield stage, error


def build_stages(targets: Iterable[Stage], directory: Path, pool: Executor) -> None:
    """Run every incomplete stage that `targets` need, and raise the first failure."""
    stages, start_time = find_pending_stages([targets], directory), time.monotonic()
    remaining = Counter(stage.name for stage in stages)
    with closing(run_stages(stages, directory, pool, get_worker_count())) as results:
        for stage, error in results:
            if error:
                raise error
            remaining[stage.name] -= 1
            if not remaining[stage.name]:
                minutes, seconds = divmod(int(time.monotonic() - start_time), 60)
                logger.info("[%2d:%02d] %s", minutes, seconds, stage.name)
