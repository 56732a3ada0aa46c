"""Check, record, steer and score on a Franka. None of this has run on hardware."""

import argparse
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from lpslib.errors import LpsError
from lpslib.pipeline.methods import parse_methods


def _build_count_parser(minimum: int, maximum: int = 1000) -> Callable[[str], int]:
    def parse_count(text: str) -> int:
        if not minimum <= int(text) <= maximum:
            raise argparse.ArgumentTypeError(f"must be from {minimum} to {maximum}, not {text}")
        return int(text)

    return parse_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommands of `lps franka` to `parser`."""
    subparsers = parser.add_subparsers(required=True, metavar="JOB")

    def add_subcommand(
        name: str, handler: Callable[[argparse.Namespace], None], needs_rig: bool = True
    ) -> Callable[..., object]:
        subparser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        subparser.set_defaults(job=handler)
        if needs_rig:
            subparser.add_argument(
                "rig", type=Path, metavar="RIG.toml", help="see docs/franka_rig.toml"
            )
        return subparser.add_argument

    def add_steering_arguments(add_argument: Callable[..., object]) -> None:
        add_argument("--method", default="lps-plus", help="default: lps-plus")
        add_argument(
            "--plans",
            type=_build_count_parser(1, 4096),
            metavar="N",
            help="candidates; default: as trained",
        )
        add_argument(
            "--execute", type=int, metavar="K", help="steps between plans; default: as trained"
        )

    add_argument = add_subcommand("check", _check_rig)
    add_argument(
        "--seconds",
        type=_build_count_parser(1, 60),
        default=3,
        metavar="S",
        help="duration; default: 3",
    )
    add_argument("--views", type=Path, metavar="FILE.png", help="save one frame of each camera")
    add_argument(
        "--run", type=Path, metavar="RUN_DIR", help="also time this run's agent on the live frames"
    )
    add_steering_arguments(add_argument)
    add_argument = add_subcommand("record", _record_demonstrations)
    add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="a new or existing recording"
    )
    add_argument(
        "--episodes",
        type=_build_count_parser(1),
        default=50,
        metavar="N",
        help="successes to add; default: 50",
    )
    add_argument("--device", choices=("keyboard", "spacemouse"), default="keyboard")
    add_argument = add_subcommand("run", _run_agent)
    add_argument("run", type=Path, metavar="RUN_DIR")
    add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="directory for the episodes"
    )
    add_argument(
        "--episodes", type=_build_count_parser(1), default=1, metavar="N", help="default: 1"
    )
    add_steering_arguments(add_argument)
    add_argument = add_subcommand("trials", _run_trials)
    add_argument("run", type=Path, metavar="RUN_DIR")
    add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="existing trials there resume"
    )
    add_argument(
        "--methods", type=parse_methods, metavar="A,B", help="default: all that were trained"
    )
    add_argument(
        "--trials",
        type=_build_count_parser(1),
        default=20,
        metavar="N",
        help="of each method; default: 20",
    )
    add_argument("--task", metavar="NAME", help="for the table; default: the run's directory name")
    add_argument("--seed", type=int, help="of the order; default: a secret one, which is saved")
    add_argument = add_subcommand("table", _print_trial_report, needs_rig=False)
    add_argument(
        "directories", type=Path, nargs="+", metavar="DIR", help="finished trials, one task each"
    )
    add_argument = add_subcommand("simulate", _serve_simulator, needs_rig=False)
    add_argument(
        "--out", type=Path, required=True, metavar="RIG.toml", help="the rig file to create"
    )
    add_argument = add_subcommand("rehearse", _run_rehearsal, needs_rig=False)
    add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="an existing rehearsal resumes"
    )
    add_argument(
        "--demos", type=_build_count_parser(2), default=30, metavar="N", help="default: 30"
    )
    add_argument(
        "--trials",
        type=_build_count_parser(1),
        default=20,
        metavar="N",
        help="of each method; default: 20",
    )
    add_argument("--preset", choices=("smoke", "quick", "laptop"), default="quick")
    add_argument(
        "--timed-steps",
        type=_build_count_parser(0, 10_000),
        default=600,
        metavar="N",
        help="default: 600",
    )


def run(args: argparse.Namespace) -> None:
    """Run the selected subcommand, with termination signals raising KeyboardInterrupt."""
    from lpslib.franka.stops import interrupt_on_signals

    with interrupt_on_signals():
        args.job(args)


def _check_rig(args: argparse.Namespace) -> None:
    """Test the connection, cameras, limits and loop timing. Nothing moves."""
    from lpslib.agents import Run
    from lpslib.formats.checks import require_output
    from lpslib.franka import check, hardware, session
    from lpslib.franka.pilot import Pilot, load_agent
    from lpslib.franka.rig import read_rig

    rig, agents = read_rig(args.rig), []
    if args.views:
        require_output(args.views, (".png", ".jpg"), args.rig)
    if args.run:
        agent = load_agent(Run.open(args.run), args.method, rig)
        agents.append(session.override_steering(agent, args.plans, args.execute))
    with session.planning(agents) as planner, hardware.connect(rig) as devices:
        pilot = Pilot(agents[0], 0, rig, planner, devices.now) if agents else None
        readings = check.collect_readings(rig, devices, args.seconds, pilot)
    print(check.format_report(rig, readings, pilot.latencies if pilot else []))
    if args.views:
        check.save_camera_frames(args.views, readings[-1])
    check.require_ready(rig, readings)
    print("\nReady.")


def _record_demonstrations(args: argparse.Namespace) -> None:
    """Record demonstrations by keyboard or SpaceMouse."""
    from lpslib.franka import hardware, session, teleop
    from lpslib.franka.drive import record_episodes
    from lpslib.franka.recording import open_recorder
    from lpslib.franka.rig import read_rig

    rig = read_rig(args.rig)
    rig.require_workspace()
    with ExitStack() as stack:
        window = stack.enter_context(closing(teleop.Window()))
        create_driver: Callable[[], teleop.Keyboard] = partial(teleop.Keyboard, window)
        if args.device == "spacemouse":
            device = stack.enter_context(teleop.open_spacemouse())
            create_driver = partial(teleop.SpaceMouse, window, device)
        recorder = stack.enter_context(open_recorder(args.out, rig, args.device))
        env = stack.enter_context(session.robot(rig, partial(hardware.connect, rig), window))
        window.cameras = env.devices.cameras
        print("Answer and steer in the window. Escape stops the arm and ends the session.")
        record_episodes(env, create_driver, recorder, args.episodes)


def _run_agent(args: argparse.Namespace) -> None:
    """Run one trained agent on the robot. Enter ends an episode."""
    from lpslib.agents import Run
    from lpslib.franka import hardware, session, timing
    from lpslib.franka.drive import drive
    from lpslib.franka.operator import Operator
    from lpslib.franka.pilot import Pilot, load_agent
    from lpslib.franka.recording import open_recorder
    from lpslib.franka.rig import read_rig

    rig = read_rig(args.rig)
    rig.require_workspace()
    agent = load_agent(Run.open(args.run), args.method, rig)
    agent = session.override_steering(agent, args.plans, args.execute)
    with (
        open_recorder(args.out, rig, "agent") as recorder,
        session.planning([agent]) as planner,
        session.robot(rig, partial(hardware.connect, rig), Operator()) as env,
    ):
        for _ in range(args.episodes):
            env.prepare()
            pilot = Pilot(agent, recorder.episode_count, rig, planner, env.devices.now)
            stop = drive(env, pilot, recorder).stop
            print(timing.format_table({"planning": pilot.latencies, "control period": env.periods}))
            if stop:
                raise LpsError(f"safety stop: {stop}")


def _run_trials(args: argparse.Namespace) -> None:
    """Compare methods blind and interleaved, as for the paper's Table I."""
    from lpslib.agents import Run
    from lpslib.franka import hardware, session, trials
    from lpslib.franka.operator import Operator
    from lpslib.franka.rig import read_rig

    rig, trained_run = read_rig(args.rig), Run.open(args.run)
    methods, task = args.methods or list(trained_run.agents), args.task or args.run.resolve().name
    design = trials.build_design(trained_run, methods, rig, task, args.trials)
    connect = partial(hardware.connect, rig)
    print(
        session.run_trial_session(
            args.out, trained_run, rig, connect, Operator(), design, args.seed
        )
    )


def _print_trial_report(args: argparse.Namespace) -> None:
    """Print Table I for finished trials, pooling their tasks."""
    from lpslib.franka import trials

    print(trials.format_report([trials.Trials.read(directory) for directory in args.directories]))


def _serve_simulator(args: argparse.Namespace) -> None:
    """Serve a simulated Franka with a cube and cameras, for use with the other commands."""
    from lpslib.franka.rehearsal.protocol import start_franky_simulator
    from lpslib.franka.rehearsal.stage import SimulatedOperator
    from lpslib.franka.rig import Control
    from lpslib.store import write_text

    if args.out.exists():
        raise LpsError(f"{args.out} exists; specify a new file")
    with start_franky_simulator() as simulator:
        try:
            write_text(args.out, replace(simulator.rig, control=Control()).to_toml())
            print(f"Use {args.out} in another terminal. Enter moves the cube, and Ctrl-C ends.")
            operator = SimulatedOperator(simulator)
            for _ in sys.stdin:
                operator.prepare_scene(None)
            signal.pause()  # after the end of input, serve until a signal arrives
        finally:
            args.out.unlink(missing_ok=True)  # its camera ports close with the simulator


def _run_rehearsal(args: argparse.Namespace) -> None:
    """Record, train and run trials on franky-sim, with no hardware."""
    from lpslib.franka.rehearsal.steps import run_rehearsal

    print(run_rehearsal(args.out, args.demos, args.trials, args.preset, args.timed_steps))
