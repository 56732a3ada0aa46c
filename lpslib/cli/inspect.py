"""Report a data set's contents and whether it can be used for training."""

import argparse
import json
from contextlib import closing
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps inspect` to `parser`."""
    parser.add_argument("path", type=Path, help="a data set or video, as a file or directory")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument("--sheet", type=Path, metavar="FILE.png", help="draw a contact sheet")
    parser.add_argument(
        "--proprio", metavar="A,B", help="observation keys to use as proprioception"
    )
    parser.add_argument(
        "--crop",
        help="center (the default), full, or LEFT:TOP:RIGHT:BOTTOM in fractions of the view; "
        "or CAMERA=CROP,CAMERA=CROP",
    )


def run(args: argparse.Namespace) -> None:
    """Validate the data set at `args.path`, print its report, and save any contact sheet."""
    from lpslib.formats import report
    from lpslib.formats.checks import require_output
    from lpslib.formats.sources import scan_source, select_crops, select_proprio

    if args.sheet:
        require_output(args.sheet, (".png", ".jpg", ".pdf"), args.path)
    with closing(scan_source(args.path)) as source:
        select_proprio(source, args.proprio)
        select_crops(source, args.crop)
        description = report.describe_source(source)
        print(json.dumps(description, indent=2) if args.json else report.format_report(description))
        if args.sheet:
            report.save_contact_sheet(source, args.sheet)
