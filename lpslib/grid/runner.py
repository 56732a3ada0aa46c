"""Run the unrecorded cells of a grid, sharing their stages, and record each cell as it ends."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.grid.cells import Cell
from lpslib.grid.imported_checkpoints import import_checkpoints
from lpslib.grid.result_store import ResultStore
from lpslib.parallel import get_worker_count, open_worker_pool
from lpslib.pipeline.locks import lock_run_directory
from lpslib.pipeline.scheduler import find_pending_stages, run_stages
from lpslib.pipeline.stages import Stage
from lpslib.records import compute_rates, read_records

MAX_RESTARTS = 3
type PendingCells = list[tuple[Cell, list[Stage]]]  # each with its unrecorded batches of episodes
logger = logging.getLogger(__name__)


def _format_duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{max(minutes, 1)} min"


def _find_pending_work(
    cells: Sequence[Cell], store: ResultStore, directory: Path
) -> tuple[PendingCells, list[Stage]]:
    pending = [(cell, batches) for cell in cells if (batches := store.find_pending_batches(cell))]
    return pending, find_pending_stages((batches for _, batches in pending), directory)


def _format_pending_work(
    cell_count: int, store: ResultStore, pending: PendingCells, stages: list[Stage]
) -> str:
    if not pending:
        return f"All {cell_count} cells are recorded in {store.directory}."
    seconds, worker_count = sum(stage.cost for stage in stages), get_worker_count()
    videos = {file.path for cell, _ in pending for file in cell.spec.user_data.videos}
    missing_videos = "".join(
        f"\n{path} is missing, and lps-mix needs it (see docs/grid.md)"
        for path in sorted(videos)
        if not Path(path).exists()
    )
    return (
        f"{cell_count} cells, {cell_count - len(pending)} recorded. The other {len(pending)} share "
        f"{len(stages)} stages: about {_format_duration(seconds)} on one core, or "
        f"{_format_duration(seconds / worker_count)} on this machine's {worker_count}."
        f"{missing_videos}"
    )


def describe_pending_work(cells: Sequence[Cell], store: ResultStore, directory: Path) -> str:
    """Describe how many cells and stages remain, and estimate their time. Nothing is written."""
    return _format_pending_work(len(cells), store, *_find_pending_work(cells, store, directory))


def run_grid(
    cells: Sequence[Cell],
    store: ResultStore,
    directory: Path,
    scheduler: str | None = None,
    checkpoints: Path | None = None,
) -> dict[str, str]:
    """Run and record `cells`, and return the cause of each failed cell, by its description.

    Args:
        cells: The cells; those that `store` already has are skipped.
        store: Where the episode records go.
        directory: Where the stages are cached.
        scheduler: The address of a Dask scheduler; by default, local processes do the work.
        checkpoints: A directory of trained models to use instead of training them.
    """
    directory = directory.resolve()
    if not any(map(store.find_pending_batches, cells)):
        logger.info(describe_pending_work(cells, store, directory))
        return {}
    with lock_run_directory(directory):
        if checkpoints:
            import_checkpoints(checkpoints, directory)
        for _ in range(MAX_RESTARTS):
            try:
                return _run_cells(cells, store, directory, scheduler)
            except BrokenExecutor:  # one dead local worker breaks the whole pool
                logger.info("A worker was killed, perhaps for memory. Restarting the workers.")
        return _run_cells(cells, store, directory, scheduler)


def _run_cells(
    cells: Sequence[Cell], store: ResultStore, directory: Path, scheduler: str | None
) -> dict[str, str]:
    pending, stages = _find_pending_work(cells, store, directory)
    logger.info(_format_pending_work(len(cells), store, pending, stages))
    if scheduler:
        from lpslib.grid.cluster import open_cluster_pool

        workers, max_running = open_cluster_pool(scheduler, directory), len(stages)
    else:
        workers, max_running = open_worker_pool(), get_worker_count()
    tracker = _ProgressTracker(pending, stages, store, directory)
    with workers as pool, closing(run_stages(stages, directory, pool, max_running)) as results:
        for stage, error in results:
            tracker.finish_stage(stage, error)
    return tracker.failures


class _ProgressTracker:
    """Records or reports each cell as soon as its last stage has ended."""

    def __init__(
        self, pending: PendingCells, stages: list[Stage], store: ResultStore, directory: Path
    ) -> None:
        self.failures: dict[str, str] = {}
        self._pending, self._store, self._directory = pending, store, directory
        self._remaining_costs = {stage.file: stage.cost for stage in stages}
        self._errors: dict[str, BaseException] = {}
        self._cell_count, self._total_cost = len(pending), sum(self._remaining_costs.values())
        self._start_time = time.monotonic()
        self._report_finished_cells()  # an interrupted grid may have run but not recorded some

    def finish_stage(self, stage: Stage, error: BaseException | None) -> None:
        del self._remaining_costs[stage.file]
        if error:
            self._errors[stage.file] = error
        self._report_finished_cells()

    def _report_finished_cells(self) -> None:
        for cell, batches in list(self._pending):
            if not any(batch.file in self._remaining_costs for batch in batches):
                self._pending.remove((cell, batches))
                outcome = self._record_cell(cell, batches)
                position = f"{self._cell_count - len(self._pending)}/{self._cell_count}"
                logger.info("[%s%s] %s: %s", position, self._format_time_left(), cell, outcome)

    def _format_time_left(self) -> str:
        remaining = sum(self._remaining_costs.values())
        if not 0 < remaining < self._total_cost:
            return ""
        seconds_per_cost = (time.monotonic() - self._start_time) / (self._total_cost - remaining)
        return f", {_format_duration(remaining * seconds_per_cost)} left"

    def _record_cell(self, cell: Cell, batches: list[Stage]) -> str:
        errors = [self._errors[batch.file] for batch in batches if batch.file in self._errors]
        if not errors:
            try:
                paths = (batch.verify_output(self._directory) for batch in batches)
                self._store.add_records(cell, read_records(*paths))
                rate = compute_rates(self._store.get_records(cell))[cell.method]
                return f"{rate}, n = {rate.episodes}"
            except LpsError as error:
                errors.append(error)
        is_user_error = isinstance(errors[0], LpsError | OSError)
        self.failures[str(cell)] = str(errors[0]) if is_user_error else repr(errors[0])
        return f"FAILED: {self.failures[str(cell)]}"
