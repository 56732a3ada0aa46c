"""Time each costly part beside its baseline, on this machine."""

import argparse
import importlib
import json
import platform
import tempfile
from pathlib import Path
from typing import Any

from lpslib.bench import ROWS
from lpslib.errors import LpsError, require_choice
from lpslib.pipeline.methods import parse_methods
from lpslib.sim import require_renderer
from lpslib.sim.tasks import ROBOSUITE_TASKS

MAX_PLANS = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `lps bench` to `parser`."""
    add = parser.add_argument
    add("--json", action="store_true", help="print {rows: [{name, ours, baseline, speedup}]}")
    add("--rows", type=parse_methods, default=ROWS, metavar="A,B", help=f"from {', '.join(ROWS)}")
    add("--task", choices=ROBOSUITE_TASKS, help="default: can, and all four for sim-step")
    add("--image-size", type=int, default=64, metavar="PIXELS")
    add("--demos", type=int, default=10, metavar="N", help="episodes to read and train on")
    add("--plans", type=int, default=256, metavar="N", help="in a decision")


def _measure_row(name: str, case: Any) -> dict[str, Any]:
    require_renderer()
    module, function = ROWS[name].split(".")
    seconds = getattr(importlib.import_module(f"lpslib.bench.{module}"), function)(case)
    return {"name": name, **seconds, "speedup": seconds["baseline"] / seconds["ours"]}


def run(args: argparse.Namespace) -> None:
    """Time the selected rows, and print a Markdown table or JSON."""
    for name in args.rows:
        require_choice("row", name, ROWS)
    if not 1 <= args.plans <= MAX_PLANS:
        raise LpsError(f"--plans must be from 1 to {MAX_PLANS}, not {args.plans}")
    require_renderer()
    from lpslib.bench.case import Case
    from lpslib.parallel import get_worker_count, open_worker_pool, show_progress
    from lpslib.pipeline.config import ExperimentConfig
    from lpslib.records import format_markdown_table

    ExperimentConfig(demos=args.demos, image_size=args.image_size)  # validates both options
    tasks = (args.task,) if args.task else tuple(dict.fromkeys(("can", *ROBOSUITE_TASKS)))
    # A worker process has the same allocator and thread settings as a real run.
    with tempfile.TemporaryDirectory() as directory, open_worker_pool() as pool:
        case = Case(Path(directory), tasks, args.image_size, args.demos, args.plans)
        rows = [
            pool.submit(_measure_row, name, case).result()
            for name in show_progress(args.rows, "bench")
        ]
    machine = {"system": platform.platform(), "cores": get_worker_count()}
    if args.json:
        print(json.dumps(machine | {"rows": rows}))
        return
    table = [["row", "ours, ms", "baseline, ms", "speed-up", "floor, ms"]]
    for row in rows:
        ours, baseline, floor = (
            f"{1000 * row[key]:,.1f}" if key in row else "" for key in ("ours", "baseline", "floor")
        )
        table.append([row["name"], ours, baseline, f"{row['speedup']:.1f}×", floor])
    print(f"{format_markdown_table(table)}\n\n{machine['cores']} cores, {machine['system']}")
