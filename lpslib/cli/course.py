"""Write the course's notebooks, with the manual and figures that they link to."""

import argparse
import shlex
import shutil
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.store import RESOURCES, write_atomically

COURSE_PATTERNS = (
    *(
        "README.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "notebooks/*.ipynb",
        "docs/*.*",
        "figures/*.*",
    ),
    *("experiments/*.toml", "data/results/**/*.*"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps course` to `parser`."""
    parser.add_argument("directory", type=Path, metavar="DIR", help="existing files are kept")


def run(args: argparse.Namespace) -> None:
    """Run `lps course` with the parsed `args`."""
    directory = args.directory
    if directory.exists() and not directory.is_dir():
        raise LpsError(f"{directory} is a file; the course needs a directory")
    files = [file for pattern in COURSE_PATTERNS for file in sorted(RESOURCES.glob(pattern))]
    targets = {directory / file.relative_to(RESOURCES): file for file in files}
    missing = [target for target in targets if not target.exists()]
    for target in missing:
        with write_atomically(target) as partial:
            shutil.copyfile(targets[target], partial)
    print(
        f"Wrote {len(missing)} files to {directory} and kept {len(files) - len(missing)}. "
        "With lpslib's `notebooks` extra installed, open the course with:\n"
        f"cd {shlex.quote(str(directory))} && jupyter lab --ServerApp.root_dir=. "
        "notebooks/00_tour.ipynb"
    )
