"""Describe a data set as a dictionary, as text and as a contact sheet."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from lpslib.errors import LpsError
from lpslib.formats.checks import format_list
from lpslib.formats.source import Source
from lpslib.formats.sources import select_inputs
from lpslib.parallel import show_progress
from lpslib.store import write_atomically

SHEET_ROWS, SHEET_COLUMNS = 8, 8
THUMBNAIL_SIZE = 128  # pixels


def _select_defaults(source: Source) -> tuple[Source, str | None]:
    """Return a copy with the default selection, and any reason why `--demos` would reject it."""
    selection = copy.copy(source)
    selection.notes, selection.cameras = [], source.default_cameras
    if not source.cameras or not source.action_columns:
        return selection, "no images" if source.action_columns else "no actions"
    selection.cameras = source.cameras
    try:
        select_inputs(selection)
    except LpsError as error:
        selection.cameras = source.default_cameras
        return selection, str(error).removeprefix(f"{source.path} has ")
    return selection, None


def _list_successes(source: Source) -> list[bool | None]:
    try:
        return [
            source.get_success(index)
            for index in show_progress(source.episodes, "success", delay=1)
        ]
    except LpsError as error:
        if not source.uses_simulator:
            raise
        # Inspection must work on a machine that cannot start the simulator.
        source.notes.append(f"success is not checked: {error}")
        return [None] * len(source.episodes)


def _list_observations(source: Source, selected: Source) -> dict[str, str]:
    """Map each observation key to "used" or "unused"."""
    used = set(map(source.get_observation_key, (*selected.cameras, *source.proprio_keys)))
    stored = map(source.get_observation_key, (*source.stored_cameras, *source.proprio_candidates))
    keys = sorted({*source.observation_keys, *stored, *used})
    return {key: "used" if key in used else "unused" for key in keys}


def describe_source(source: Source) -> dict[str, Any]:
    """Validate every episode, and return the dictionary that `lps inspect --json` prints."""
    source.check_episodes()
    selected, rejection_reason = _select_defaults(source)
    return {
        "path": str(source.path),
        "format": source.format,
        "episodes": source.names,
        "lengths": source.lengths,
        "successes": _list_successes(source),
        "fps": source.stored_fps,
        "cameras": sorted(source.stored_cameras.keys() - set(source.optional_cameras)),
        "optional_cameras": sorted(source.optional_cameras),
        "crops": source.stored_crops | source.crops,
        "frame_sizes": {name: list(shape) for name, shape in sorted(source.stored_cameras.items())},
        "rendered_cameras": list(source.rendered_cameras),
        "action_dim": source.action_dim or None,
        "action_columns": source.action_columns,
        "action_type": source.action_type if source.actions else None,
        "observations": _list_observations(source, selected),
        "proprio": list(source.proprio_keys),
        "subsets": {name: len(members) for name, members in source.subsets.items()},
        "task": source.task,
        "arm": source.arm,
        "can_pretrain": bool(source.cameras),
        "can_demonstrate": rejection_reason is None,
        "obstacle": rejection_reason,
        "notes": source.notes,
    }


def format_report(report: dict[str, Any]) -> str:
    """Format the result of `describe_source` as the text that `lps inspect` prints."""
    lengths = report["lengths"]
    rendered, successes = report["rendered_cameras"], report["successes"]
    sizes = report["frame_sizes"].items()
    cameras = [
        f"{name} {width}×{height}" for name, (height, width) in sizes if name not in rendered
    ]
    cameras += [f"{name} (rendered from states)" for name in rendered]
    outcomes = {"succeeded": True, "failed": False, "unknown": None}
    counts = [
        f"{successes.count(value)} {label}"
        for label, value in outcomes.items()
        if value in successes
    ]
    observations = report["observations"].items()
    actions = [f"{name} ({width})" for name, width in report["action_columns"].items()]
    rows = [
        ("format", report["format"]),
        (
            "episodes",
            f"{len(lengths)}, of {format_list(lengths, 10)} steps; {sum(lengths)} in total",
        ),
        ("success", ", ".join(counts)),
        ("subsets", ", ".join(f"{name} ({count})" for name, count in report["subsets"].items())),
        ("rate", f"{report['fps']:g} Hz" if report["fps"] else "not stored"),
        ("cameras", ", ".join(cameras) or "none"),
        ("crops", ", ".join(f"{name}={crop}" for name, crop in report["crops"].items())),
        ("actions", format_list(actions) or "none"),
        ("type", report["action_type"]),
        ("proprio", ", ".join(report["proprio"])),
        *(
            (use, ", ".join(key for key, status in observations if status == use))
            for use in ("used", "unused")
        ),
        ("simulator", report["task"] and f"{report['task']} on {report['arm']}"),
        ("--pretrain", "yes" if report["can_pretrain"] else "no: no images"),
        (
            "--demos",
            "yes" if report["can_demonstrate"] else f"not by default: {report['obstacle']}",
        ),
        *(("note", note) for note in report["notes"]),
    ]
    return "\n".join([report["path"], *(f"  {label:<11}{text}" for label, text in rows if text)])


def save_contact_sheet(source: Source, output_path: Path) -> None:
    """Save a grid of frames, cropped as for training, with a row per episode and camera.

    Episodes are sampled evenly from the data set, and steps evenly from each episode.
    """
    from matplotlib.figure import Figure

    cameras = source.default_cameras or source.cameras
    if not cameras:
        raise LpsError(f"{source.path} has no images to draw")
    episode_count = min(len(source.names), max(1, SHEET_ROWS // len(cameras)))
    episodes = np.linspace(0, len(source.names) - 1, episode_count).round().astype(int).tolist()
    rows = [(index, camera) for index in episodes for camera in cameras]
    figure = Figure(figsize=(1.3 * SHEET_COLUMNS, 1.75 * len(rows)), layout="constrained")
    for (index, camera), row in zip(
        rows, figure.subfigures(len(rows), squeeze=False).flat, strict=True
    ):
        row.suptitle(
            f"{source.names[index]} · {camera}", x=0.005, ha="left", size=9, parse_math=False
        )
        axes = list(row.subplots(1, SHEET_COLUMNS))
        for panel in axes:
            panel.set_axis_off()
        sampled_steps = np.linspace(0, source.stored_lengths[index] - 1, SHEET_COLUMNS).round()
        for step, (_, image) in enumerate(source.read_frames(index, camera, THUMBNAIL_SIZE)):
            if step in sampled_steps:
                panel = axes.pop(0)
                panel.imshow(image)
                panel.set_title(f"step {step}", size=7, pad=2)
    with write_atomically(output_path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
