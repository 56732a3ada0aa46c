"""Videos of two agents from one start state, side by side."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from lpslib.agents import Run
from lpslib.evaluate import get_agent_env
from lpslib.records import Record
from lpslib.rollout import iterate_steps
from lpslib.video import write_video

STEPS_PER_FRAME = 2
FPS = 10  # real time for a task that is controlled at 20 Hz


def _add_caption(image: np.ndarray, text: str) -> np.ndarray:
    strip = np.full((24, image.shape[1], 3), 255, np.uint8)
    cv2.putText(strip, text, (5, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([strip, image])


def render_episode(run: Run, method: str, seed: int) -> list[np.ndarray]:
    """Return one episode's captioned (H, W, 3) frames. The last caption states the outcome."""
    agent = run.agent(method)
    env = get_agent_env(agent, str(run.task), run.arm)
    frames, is_solved = [], False
    for success in iterate_steps(env, agent, seed):
        is_solved = success
        if env.steps % STEPS_PER_FRAME == 1:
            frames.append(_add_caption(env.render(), f"{method}: step {env.steps}"))
    outcome = f"solved in {env.steps}" if is_solved else "failed"
    return [*frames, _add_caption(env.render(), f"{method}: {outcome}")]


def render_side_by_side(run: Run, methods: Sequence[str], seed: int) -> list[np.ndarray]:
    """Return frames with one panel per method. Each repeats its last frame until all have ended."""
    videos = [render_episode(run, method, seed) for method in methods]
    return [
        np.hstack([video[min(index, len(video) - 1)] for video in videos])
        for index in range(max(map(len, videos)) + FPS)
    ]


def find_first_disagreement(records: Sequence[Record], methods: Sequence[str]) -> int:
    """Return the first episode seed on which the outcomes of `methods` differ, in either way."""
    outcomes: dict[int, set[int]] = {}
    for record in records:
        if record.method in methods:
            outcomes.setdefault(record.episode_seed, set()).add(record.success)
    return max(outcomes, key=lambda seed: len(outcomes[seed]))


def write_side_by_side(path: Path, run: Run, records: Sequence[Record]) -> None:
    """Write a video of the first method in `records` beside the last."""
    methods = list(dict.fromkeys([records[0].method, records[-1].method]))
    seed = find_first_disagreement(records, methods)
    write_video(path, render_side_by_side(run, methods, seed), FPS)
