"""The resumable steps of the rehearsal: recording, training, trials and latency measurement."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path

import numpy as np

from lpslib.agents import Run
from lpslib.errors import LpsError
from lpslib.formats.recording import list_episode_files
from lpslib.franka import session, timing, trials
from lpslib.franka.drive import drive, record_episodes
from lpslib.franka.pilot import Pilot, load_agent
from lpslib.franka.recording import open_recorder
from lpslib.franka.rehearsal import protocol
from lpslib.franka.rehearsal.stage import ScriptedDriver, SimulatedOperator, Simulator
from lpslib.records import REPORT_SEEDS

METHODS = ("bc", "lps-scratch", "lps-plus")
TIMED_PLAN_COUNT, TIMED_STARTS = 256, range(60_000, 70_000)
LATENCY_FILENAME = "latency.csv"


def start_simulator(timeout: float = 1.0) -> AbstractContextManager[Simulator]:
    """Start franky-sim if it is installed, and otherwise robosuite. `timeout` is in seconds."""
    if protocol.is_installed():
        return protocol.start_franky_simulator(timeout)
    from lpslib.sim import require_renderer

    require_renderer()  # before MuJoCo is imported
    from lpslib.franka.rehearsal.suite import RobosuiteSimulator

    return closing(RobosuiteSimulator(timeout))


def record_demonstrations(
    simulator: Simulator, output_directory: Path, count: int, quiet: bool = False
) -> None:
    """Record scripted demonstrations until `output_directory` has `count` successes."""
    if len(list_episode_files(output_directory)) >= count:
        return  # taking the lock would make `lps run` detect a changed recording
    with open_recorder(output_directory, simulator.rig, "scripted") as recorder:
        rng, operator = (
            np.random.default_rng(recorder.episode_count),
            SimulatedOperator(simulator, recorder.episode_count, quiet),
        )
        with session.robot(simulator.rig, simulator.connect, operator) as env:
            record_episodes(
                env,
                lambda: ScriptedDriver(simulator, rng),
                recorder,
                count - recorder.success_count,
                2 * count + 2,
            )
        if recorder.success_count < count:
            raise LpsError(
                f"the script lifted the cube only {recorder.success_count} times of {count}"
            )


def train_agents(
    demo_directory: Path,
    output_directory: Path,
    preset: str,
    methods: Sequence[str] = METHODS,
    quiet: bool = False,
) -> Run:
    """Train `methods` with `lps run` in a subprocess, and return the run."""
    options = [
        "--preset",
        preset,
        "--methods",
        ",".join(methods),
        "--demos",
        demo_directory,
        "--out",
        output_directory,
    ]
    command = [sys.executable, "-m", "lpslib", "run", *map(str, options)]
    if (process := subprocess.run(command, capture_output=quiet, text=True)).returncode:
        raise LpsError(f"`lps run` failed. {process.stderr or ''}")
    return Run.open(output_directory)


def compare_methods(
    simulator: Simulator,
    run: Run,
    output_directory: Path,
    trials_per_method: int,
    quiet: bool = False,
) -> str:
    """Run blind trials of every agent of `run`, and return the report."""
    task = f"Lifting a cube in {simulator.name}"
    design = trials.build_design(
        run, list(run.agents), simulator.rig, task, trials_per_method, REPORT_SEEDS.start
    )
    operator = SimulatedOperator(simulator, quiet=quiet)
    return session.run_trial_session(
        output_directory, run, simulator.rig, simulator.connect, operator, design, seed=0
    )


def time_planning(simulator: Simulator, run: Run, method: str, step_count: int) -> timing.Timings:
    """Return the planning latencies and control periods of at least `step_count` steps.

    The agent scores `TIMED_PLAN_COUNT` candidates and replans whenever the planner is idle.
    """
    agent = session.override_steering(
        load_agent(run, method, simulator.rig), TIMED_PLAN_COUNT, execute=1
    )
    latencies: list[float] = []
    periods: list[float] = []
    with (
        session.planning([agent]) as planner,
        session.robot(simulator.rig, simulator.connect, SimulatedOperator(simulator)) as env,
    ):
        for start in TIMED_STARTS:
            env.prepare(start)
            pilot = Pilot(agent, start, simulator.rig, planner, env.devices.now)
            if stop := drive(env, pilot).stop:
                raise stop
            latencies += pilot.latencies
            periods += env.periods
            if len(periods) >= step_count:
                break
    return {f"{method}: planning": latencies, f"{method}: control period": periods}


def run_rehearsal(
    output_directory: Path,
    demo_count: int,
    trials_per_method: int,
    preset: str,
    timed_steps: int,
) -> str:
    """Run or resume all steps on franky-sim, and return the report.

    Args:
        output_directory: The directory for the recording, the run, the trials and the timings.
        demo_count: The number of scripted demonstrations.
        trials_per_method: The number of trials of each method.
        preset: The training preset of `lps run`.
        timed_steps: The minimum step count of each latency measurement, or 0 to skip them.
    """
    with protocol.start_franky_simulator() as simulator:
        record_demonstrations(simulator, output_directory / "demos", demo_count)
    run = train_agents(output_directory / "demos", output_directory / "run", preset)
    with protocol.start_franky_simulator() as simulator:
        report = compare_methods(simulator, run, output_directory / "trials", trials_per_method)
        if timed_steps and not (output_directory / LATENCY_FILENAME).exists():
            method_timings = [
                time_planning(simulator, run, method, timed_steps) for method in METHODS[1:]
            ]
            timing.write_timings(
                output_directory / LATENCY_FILENAME,
                {
                    name: durations
                    for timings in method_timings
                    for name, durations in timings.items()
                },
            )
    if timed_steps:
        table = timing.format_table(timing.read_timings(output_directory / LATENCY_FILENAME))
        report += f"\n\nWith {TIMED_PLAN_COUNT} plans:\n\n{table}"
    return f"\nThe demonstrations were scripted, and the robot was simulated.\n\n{report}"
