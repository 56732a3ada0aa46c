"""The `lps` command: `main` parses the arguments, and each other module is one subcommand."""

from lpslib.cli.main import main

__all__ = ["main"]
