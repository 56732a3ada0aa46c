"""Run trained agents, yours or the pretrained ones, on the same start states."""

import argparse
import json
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.pipeline.methods import parse_methods
from lpslib.sim import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps evaluate` to `parser`."""
    add = parser.add_argument
    add("run", type=Path, nargs="?", metavar="RUN_DIR", help="default: the pretrained agents")
    add("--task", choices=TASKS, help="needed for the pretrained agents")
    add("--methods", type=parse_methods, metavar="A,B", help="default: all that were trained")
    add("--episodes", type=int, default=50, metavar="N", help="default: 50")
    add("--first-seed", type=int, default=100_000, metavar="S", help="default: 100000")
    add("--execute", type=int, metavar="K", help="steps between decisions; default: as trained")
    add("--backend", choices=("fast", "stock"), default="fast", help="stock is robosuite's own")
    add("--out", type=Path, metavar="FILE.csv", help="also save one row per episode")
    add("--json", action="store_true", help="print every episode as JSON")


def run(args: argparse.Namespace) -> None:
    """Run `lps evaluate` with the parsed `args`."""
    if args.run is None and args.task is None:
        raise LpsError(f"give a run's directory, or --task from {', '.join(TASKS)}")
    if args.out and args.out.exists():
        raise LpsError(f"{args.out} exists; give a new file")
    from lpslib.agents import Run
    from lpslib.evaluate import evaluate_run
    from lpslib.records import format_summary, write_records

    trained_run = Run.open(args.run) if args.run else Run.shipped(args.task)
    if args.task not in (None, trained_run.task):
        raise LpsError(f"{args.run} was trained on {trained_run.task}, not {args.task}")
    if trained_run.task:
        TASKS[trained_run.task].require_renderer()
    records = evaluate_run(
        trained_run, args.methods, args.episodes, args.first_seed, args.execute, args.backend
    )
    if args.json:
        episodes = [
            {
                "method": record.method,
                "seed": record.episode_seed,
                "success": bool(record.success),
                "steps": record.steps,
            }
            | ({} if record.score is None else {"score": record.score})
            for record in records
        ]
        print(json.dumps({"task": trained_run.task, "episodes": episodes}))
    else:
        print(format_summary(records))
    if args.out:
        write_records(args.out, records)
