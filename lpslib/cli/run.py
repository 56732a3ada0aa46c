"""Collect, train, and compare a cloned policy with steering on the same start states."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.pipeline.methods import METHODS, parse_methods
from lpslib.sim.tasks import PLANAR_TASKS, TASKS

_CONFIG_OPTIONS = (
    *("task", "videos", "seed", "episodes", "first_seed", "image_size"),
    *("methods", "effort", "execute"),
)
_DEMO_OPTIONS = ("cameras", "actions", "proprio", "crop", "subset")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `lps run` to `parser`."""
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="a run resumes in its directory")
    add("--preset", choices=("smoke", "quick", "laptop", "paper"), default="quick")
    add("--task", choices=TASKS)
    add("--demos", nargs="+", metavar="N|PATH", help="a number of scripted ones, or your files")
    add("--methods", type=parse_methods, metavar="A,B", help=f"from {', '.join(METHODS)}")
    add("--episodes", type=int, metavar="N", help="to evaluate each method on")
    add("--first-seed", type=int, metavar="S", help="of those episodes")
    add("--execute", type=int, metavar="K", help="steps between decisions, for every method")
    add("--videos", type=int, metavar="N", help="of each other simulated arm, to pretrain on")
    add("--effort", type=float, metavar="F", help="multiplies every number of training updates")
    add("--seed", type=int, help="of training")
    add("--image-size", type=int, metavar="PIXELS")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if there is one")
    add = parser.add_argument_group("your own data").add_argument
    add(
        "--demo-count", type=int, metavar="N", help="use the first N; default: all, or 50 on Push-T"
    )
    add("--pretrain", type=Path, nargs="+", default=[], metavar="PATH", help="videos or data sets")
    add("--weights", type=float, nargs="+", default=[], metavar="W", help="one per path; default 1")
    add("--cameras", metavar="A,B", help="of the demonstrations")
    add("--actions", metavar="A,B", help="the demonstrations' action columns")
    add("--proprio", metavar="A,B", help="the demonstrations' proprioception keys")
    add("--crop", metavar="CROP", help="of the demonstrations: center, full or L:T:R:B in 0 to 1")
    add("--pretrain-crop", metavar="CROP", help="the same for the --pretrain videos")
    add("--source-fps", type=float, metavar="F", help="the rate of data that states none")
    add("--subset", metavar="NAME", help="a mask or split of the demonstrations")


def _format_command(args: argparse.Namespace) -> str:
    words = ["lps", "run"]
    for name, value in vars(args).items():
        if name != "command" and value not in (None, []):
            values = [",".join(value)] if isinstance(value, tuple) else value
            words += [f"--{name.replace('_', '-')}"]
            words += map(str, values if isinstance(values, list) else [values])
    return shlex.join(words)


def _select_device(requested: str | None) -> str:
    import torch

    if requested == "cuda" and not torch.cuda.is_available():
        raise LpsError("--device cuda was requested, but torch finds no GPU")
    return requested or ("cuda" if torch.cuda.is_available() else "cpu")


def run(args: argparse.Namespace) -> None:
    """Run `lps run` with the parsed `args`."""
    from lpslib.pipeline.experiment import run_experiment
    from lpslib.pipeline.presets import get_preset
    from lpslib.pipeline.spec import RunSpec
    from lpslib.pipeline.user_data import UserData
    from lpslib.pipeline.user_files import UserFile

    config_options = {name: getattr(args, name) for name in _CONFIG_OPTIONS}
    config = get_preset(args.preset, args.task).with_options(**config_options)
    user_data, demos = UserData(), args.demos or []
    options = {name: getattr(args, name) for name in _DEMO_OPTIONS}
    if demos and not (len(demos) == 1 and demos[0].lstrip("+-").isdecimal()):
        for path in demos:
            file = UserFile.from_path(Path(path), source_fps=args.source_fps, **options)
            user_data = user_data.with_demos(file, config.image_size)
        config = get_preset(args.preset, args.task or user_data.task).with_options(**config_options)
        demo_count = args.demo_count
        if demo_count is None and user_data.task in PLANAR_TASKS:  # the rest become videos
            demo_count = min(config.demos, user_data.episode_count)
        user_data = user_data.with_selection(args.task, demo_count)
    elif unused := [name for name in (*options, "demo_count") if getattr(args, name) is not None]:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        raise LpsError(f"--demos PATH is needed for {flags}")
    elif demos:
        config = replace(config, demos=int(demos[0]))
    if args.pretrain_crop and not args.pretrain:
        raise LpsError("--pretrain PATH is needed for --pretrain-crop")
    options = {"source_fps": args.source_fps, "crop": args.pretrain_crop}
    videos = [UserFile.from_path(path, as_video=True, **options) for path in args.pretrain]
    spec = RunSpec(config, user_data.with_videos(videos, args.weights), _select_device(args.device))
    if args.methods is None:
        spec = spec.with_methods_for_data()
    print(run_experiment(spec, args.out, _format_command(args)))
