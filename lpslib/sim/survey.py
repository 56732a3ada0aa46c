"""Measure the scripted demonstrators: `python -m lpslib.sim.survey --help`."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np
from PIL import Image

from lpslib.sim import ARMS, make_env
from lpslib.sim.collect import record, rehearse
from lpslib.sim.tasks import CONTROL_HZ, ROBOSUITE_TASKS
from lpslib.stats import wilson_interval
from lpslib.store import write_atomically, write_text

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

SEEDS = range(100_000, 100_030)
PAUSE_SPEED_THRESHOLD = 0.01  # meters per second
SHEET_COLUMNS = 7


def _generate_success_rows(tasks: Sequence[str], arms: Sequence[str]) -> Iterator[str]:
    yield "task,arm,gripper,episode_seed,success,steps"
    for task, arm in product(tasks, arms):
        env = make_env(task, arm)
        gripper = type(env.suite.robots[0].gripper["right"]).__name__
        success_count = 0
        for seed in SEEDS:
            _, rewards = rehearse(env, seed)
            success_count += int(rewards.any())
            yield f"{task},{arm},{gripper},{seed},{rewards.any():d},{len(rewards)}"
        env.close()
        low, high = wilson_interval(success_count, len(SEEDS))
        print(
            f"{task} {arm} {gripper}: {success_count}/{len(SEEDS)} ({low:.0%}-{high:.0%})",
            flush=True,
        )


def compute_motion_statistics(path: np.ndarray, actions: np.ndarray) -> dict[str, float]:
    """Summarize an episode from its (T, 3) end-effector `path` and (T, 7) `actions`.

    The keys are `steps`, `speed` (m/s), `paused` (the fraction of steps below 1 cm/s),
    `straightness` (displacement over path length until the gripper first closes) and
    `autocorrelation` (of the translation actions at lag 1).
    """
    step_distances = np.linalg.norm(np.diff(path, axis=0), axis=1)
    grasp_step = max(int(np.argmax(actions[:, 6] > 0)), 1)  # until the fingers first close
    translations = actions[:, :3].clip(-1, 1)
    translations = translations - translations.mean(axis=0)
    return {
        "steps": len(actions),
        "speed": step_distances.mean() * CONTROL_HZ,
        "paused": (step_distances * CONTROL_HZ < PAUSE_SPEED_THRESHOLD).mean(),
        "straightness": np.linalg.norm(path[grasp_step] - path[0])
        / step_distances[:grasp_step].sum(),
        "autocorrelation": (translations[1:] * translations[:-1]).sum() / (translations**2).sum(),
    }


def _compute_eef_positions(env: RobosuiteEnv, states: np.ndarray) -> np.ndarray:
    path = []
    for state in states:
        env.set_state(state)
        path.append(env.proprio()["robot0_eef_pos"])
    return np.array(path)


def _generate_motion_rows(human_files: Sequence[Path]) -> Iterator[str]:
    env = make_env("lift")
    episodes = [record(env, seed) for seed in SEEDS]
    demos = [("scripted", episode.states, episode.actions) for episode in episodes]
    for path in human_files:
        with h5py.File(path) as file:
            demos += [
                ("human", demo["states"][:], demo["actions"][:]) for demo in file["data"].values()
            ]
    for index, (source, states, actions) in enumerate(demos):
        assert states is not None
        assert actions is not None
        statistics = compute_motion_statistics(_compute_eef_positions(env, states), actions)
        if index == 0:
            yield ",".join(["source", *statistics])
        yield ",".join([source, *(f"{value:.4g}" for value in statistics.values())])


def _render_contact_sheet() -> np.ndarray:
    """Return a grid of frames with one row per task, each with a different arm."""
    rows = []
    for task, arm in zip(ROBOSUITE_TASKS, reversed(ARMS), strict=True):
        env = make_env(task, arm)
        states = record(env, SEEDS[0]).states
        assert states is not None
        frames = []
        for step in np.linspace(0, len(states) - 1, SHEET_COLUMNS, dtype=int):
            env.set_state(states[step])
            frames.append(np.array(Image.fromarray(env.render()).resize((128, 128))))
        rows.append(np.hstack(frames))
        env.close()
    return np.vstack(rows)


def main() -> None:
    """Run the measurement that the command line names, and write its output file."""
    parser = argparse.ArgumentParser(description="Measure the scripted demonstrators.")
    parser.add_argument("what", choices=("rates", "default-grippers", "motion", "sheet"))
    parser.add_argument("out", type=Path, help="the CSV file or, for sheet, the image to write")
    parser.add_argument("--human", type=Path, nargs="*", default=[], help="Panda Lift HDF5 files")
    arguments = parser.parse_args()
    if arguments.what == "sheet":
        with write_atomically(arguments.out) as temporary_path:
            Image.fromarray(_render_contact_sheet()).quantize(
                method=Image.Quantize.FASTOCTREE
            ).save(temporary_path)
        return
    if arguments.what == "motion":
        lines = _generate_motion_rows(arguments.human)
    elif arguments.what == "rates":
        lines = _generate_success_rows(list(ROBOSUITE_TASKS), list(ARMS))
    else:
        ARMS.update({name: replace(arm, gripper="default") for name, arm in ARMS.items()})
        lines = _generate_success_rows(["can"], ["iiwa", "ur5e", "kinova3"])
    write_text(arguments.out, "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
