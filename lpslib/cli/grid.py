"""Run many tasks, methods and seeds as one job, here or on a Dask cluster."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.grid.settings import SETTINGS


def _make_list_parser(kind: type) -> Callable[[str], list[object]]:
    def parse_values(text: str) -> list[object]:
        return [kind(word.strip()) for word in text.split(",")]

    parse_values.__name__ = kind.__name__  # argparse names it in its error
    return parse_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps grid` to `parser`."""
    add = parser.add_argument
    add("experiment", type=Path, nargs="?", metavar="FILE", help="such as experiments/tables.toml")
    add("--out", type=Path, default=Path("runs/grid"), metavar="DIR", help="default: runs/grid")
    add("--records", type=Path, metavar="DIR", help="default: the file's, or else DIR/results")
    add("--dry-run", action="store_true", help="list what is left to do, and estimate its time")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster; default: local processes")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    add("--real-video", type=Path, metavar="DIR", help="where the file's [[pretrain]] paths start")
    add(
        "--demo-files", type=Path, nargs="+", metavar="PATH", help="replace scripted demonstrations"
    )
    add("--retrain", action="store_true", help="ignore the file's directory of trained checkpoints")
    title = "axes, with commas between values; with FILE, they select some of its cells"
    add = parser.add_argument_group(title).add_argument
    for name, kind in SETTINGS.items():
        plural = [f"--{name}s"] if name in ("task", "seed", "method") else []
        add(f"--{name.replace('_', '-')}", *plural, type=_make_list_parser(kind), metavar="A,B")


def run(args: argparse.Namespace) -> None:
    """Run `lps grid` with the parsed `args`."""
    from lpslib.grid.cells import Experiment
    from lpslib.grid.experiment_file import read_experiment
    from lpslib.grid.imported_checkpoints import require_no_imported_checkpoints
    from lpslib.grid.result_store import ResultStore
    from lpslib.grid.runner import describe_pending_work, run_grid

    axes = {name: values for name in SETTINGS if (values := getattr(args, name))}
    if args.experiment:
        experiment = read_experiment(args.experiment, args.real_video)
    elif axes:
        experiment = Experiment([axes])
    else:
        raise LpsError("give an experiment's file, or axes such as --method bc,lps-plus --seed 0,1")
    experiment = replace(experiment, demo_files=tuple(args.demo_files or ()))
    cells = experiment.list_cells(axes if args.experiment else {}, args.device)
    store = ResultStore(args.records or experiment.records or args.out / "results")
    if args.dry_run:
        pending = (cell for cell in cells if store.find_pending_batches(cell))
        print(*pending, describe_pending_work(cells, store, args.out), sep="\n")
        return
    if args.retrain and experiment.checkpoints:
        require_no_imported_checkpoints(experiment.checkpoints, args.out)
    checkpoints = None if args.retrain else experiment.checkpoints
    failures = run_grid(cells, store, args.out, args.scheduler, checkpoints)
    for cell, cause in failures.items():
        print(f"failed: {cell}: {cause}", file=sys.stderr)
    if failures:
        raise LpsError(f"{len(failures)} of {len(cells)} cells failed; the others are recorded")
