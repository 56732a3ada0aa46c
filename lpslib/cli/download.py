"""Download the official human demonstrations of a task."""

import argparse
import os
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.sim.tasks import PLANAR_TASKS, TASKS

PUSHT_URL = "https://diffusion-policy.cs.columbia.edu/data/training/pusht.zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps download` to `parser`."""
    parser.add_argument("task", choices=TASKS)
    parser.add_argument(
        "--kind",
        choices=("ph", "mh"),
        default="ph",
        help="from one proficient human (the default), or from several of mixed skill",
    )
    parser.add_argument(
        "--out",
        type=Path,
        help="the output directory (default: data/robomimic, or data/pusht)",
    )
    parser.add_argument(
        "--hub",
        metavar="URL",
        default=os.environ.get("HF_ENDPOINT", "https://huggingface.co"),
        help="the Hugging Face hub, or a mirror of it (default: %(default)s)",
    )
    parser.add_argument("--url", help=f"of Push-T's archive (default: {PUSHT_URL})")


def run(args: argparse.Namespace) -> None:
    """Download the demonstrations of `args.task`, and print the file's path."""
    from lpslib.formats.official import download_demonstrations, download_pusht

    if args.task in PLANAR_TASKS:
        if args.kind != "ph":
            raise LpsError(f"Push-T has one data set, so --kind {args.kind} does not apply")
        print(download_pusht(args.out or Path("data/pusht"), args.url or PUSHT_URL))
    elif args.url:
        raise LpsError(f"--url applies to Push-T; use --hub for a mirror of {args.task}")
    else:
        directory = args.out or Path("data/robomimic")
        print(download_demonstrations(args.task, args.kind, directory, args.hub))
