"""The `lps` command. Each subcommand is a module of `lpslib.cli`."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from typing import NoReturn

from tqdm import tqdm

from lpslib import __version__
from lpslib.errors import LpsError

COMMANDS = ("run", "grid", "evaluate", "inspect", "flow", "download", "bench", "franka", "course")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LpsError(f"{message} (see {self.prog} --help)")


class _ConsoleHandler(logging.Handler):
    """Writes progress to stdout and warnings to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        tqdm.write(self.format(record), stream)
        stream.flush()


def _configure_logging() -> None:
    logger = logging.getLogger("lpslib")
    logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_ConsoleHandler())


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `lps` and all of its subcommands."""
    parser = _Parser(prog="lps", description="Latent Policy Steering on two cores.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"lpslib.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `lps` with `arguments`, by default the process's own, and return its exit status."""
    _configure_logging()
    try:
        args = build_parser().parse_args(arguments)
        args.command(args)
    except (LpsError, OSError) as error:
        print("lps:", " ".join(str(error).split()), file=sys.stderr)
        return 2
    except BrokenExecutor:
        print("lps: a worker was killed, perhaps for memory; run again to resume", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lps: stopped; finished work is kept", file=sys.stderr)
        return 130
    return 0
