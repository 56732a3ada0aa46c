"""The target limiter, and the safety stop for each fault."""

import io
import os
import re
import select
import signal
import threading
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from franka_fakes import (
    FORWARD,
    RIG,
    ConstantDriver,
    DelayedPlanner,
    FakeOperator,
    FakeRobot,
    build_indexed_agent,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from paths import ROOT
from scipy.spatial.transform import Rotation

from lpslib.errors import LpsError
from lpslib.franka import session
from lpslib.franka.drive import drive
from lpslib.franka.hardware import FrankyGripper
from lpslib.franka.limiter import limit_target
from lpslib.franka.operator import Operator
from lpslib.franka.pilot import Pilot
from lpslib.franka.pose import Pose
from lpslib.franka.recording import open_recorder
from lpslib.franka.rig import Control, Limits
from lpslib.franka.stops import SIGNALS, SafetyStop, defer_signals, interrupt_on_signals
from lpslib.franka.threads import Worker
from lpslib.rollout import run_episode

WORKSPACE, HOME, TOLERANCE = RIG.workspace, RIG.workspace.home_pose, 1e-9
property_settings = settings(deadline=None, derandomize=True, database=None, max_examples=300)


def open_session(robot, operator=None, rig=RIG):
    return session.robot(rig, robot.connect, operator or FakeOperator())


def compute_angle(first, second):
    return (first.rotation * second.rotation.inv()).magnitude()


def compute_workspace_excess(position):
    return np.maximum(0, np.maximum(WORKSPACE.low - position, position - WORKSPACE.high))


def assert_within_limits(target, previous, measured, seconds, limits):
    step = min(limits.step, limits.speed * seconds)
    assert np.linalg.norm(target.position - previous.position) <= step + TOLERANCE
    assert (
        compute_angle(target, previous)
        <= min(limits.turn_step, limits.turn_speed * seconds) + TOLERANCE
    )
    assert np.linalg.norm(target.position - measured.position) <= limits.lead + TOLERANCE
    assert compute_angle(target, measured) <= limits.turn_lead + TOLERANCE
    assert (
        compute_workspace_excess(target.position) <= compute_workspace_excess(previous.position)
    ).all()
    assert (
        compute_angle(target, HOME)
        <= max(WORKSPACE.turn, compute_angle(previous, HOME)) + TOLERANCE
    )


def generate_deltas(max_translation, max_rotation):
    scale = np.repeat([max_translation, max_rotation], 3)
    return arrays(float, 6, elements=st.floats(-1, 1), fill=st.nothing()).map(
        lambda vector: vector * scale
    )


limits_strategy = st.builds(
    Limits,
    step=st.floats(0.0001, 0.05),
    turn_step=st.floats(0.001, 0.25),
    speed=st.floats(0.005, 1.7),
    turn_speed=st.floats(0.02, 2.5),
    lead=st.floats(0.005, 0.1),
    turn_lead=st.floats(0.02, 0.5),
)


@property_settings
@given(
    generate_deltas(5, 4),
    generate_deltas(0.2, 1),
    generate_deltas(1, 1),
    st.floats(0, 10),
    limits_strategy,
)
def test_the_limiter_returns_a_target_within_limits_or_raises(
    requested_delta, start, tracking_error, seconds, limits
):
    previous = HOME.apply_delta(start)  # often outside the workspace
    measured = previous.apply_delta(tracking_error * np.repeat([limits.lead, limits.turn_lead], 3))
    try:
        target = limit_target(
            previous.apply_delta(requested_delta), previous, measured, seconds, limits, WORKSPACE
        )
    except SafetyStop:
        exceeds_tracking_limit = (
            np.linalg.norm(tracking_error.reshape(2, 3), axis=1).max() > 1 - 1e-6
        )
        assert exceeds_tracking_limit or WORKSPACE.compute_distance_outside(measured.position) > 0
    else:
        assert_within_limits(target, previous, measured, seconds, limits)


@property_settings
@given(generate_deltas(0.007, 0.028))
def test_the_limiter_does_not_change_a_step_within_limits(delta):
    requested = HOME.apply_delta(delta)
    assert (
        max(
            limit_target(requested, HOME, HOME, 0.05, RIG.limits, WORKSPACE).compute_distance(
                requested
            )
        )
        < TOLERANCE
    )


action_strategy = arrays(float, 7, elements=st.floats(-2, 2) | st.floats(), fill=st.nothing())
segment_strategy = st.tuples(action_strategy, st.integers(1, 25), st.floats(0, 0.15), st.booleans())


@settings(property_settings, max_examples=40)
@given(generate_deltas(0.13, 0.7), st.lists(segment_strategy, min_size=1, max_size=4))
def test_commands_stay_within_limits_for_any_actions_and_initial_pose(start, segments):
    robot = FakeRobot()
    robot.pose, commands = HOME.apply_delta(start), robot.commands
    robot.start = lambda: (FakeRobot.start(robot), commands.append(build_initial_command()))

    def build_initial_command():
        return SimpleNamespace(time=robot.time, target=robot.pose, measured=None)

    with open_session(robot, rig=replace(RIG, control=Control())) as env:
        try:
            env.reset()
            for action, repeats, delay, robot.blocked in segments:
                for _ in range(repeats):
                    robot.time += delay
                    env.advance(action)
        except SafetyStop:
            assert not robot.running
    for previous, current in pairwise(commands):
        if current.measured:
            assert_within_limits(
                current.target,
                previous.target,
                current.measured,
                current.time - previous.time,
                RIG.limits,
            )


def test_the_target_saturates_at_the_workspace_boundary():
    robot = FakeRobot()
    with open_session(robot, rig=replace(RIG, control=Control())) as env:
        env.reset()
        for _ in range(40):
            env.advance(np.array([9, 0, -9, 0, 0, 9, -1]))
    assert np.allclose(robot.commands[-1].target.position, [0.6, 0, 0.02])
    assert WORKSPACE.turn - 0.05 < compute_angle(robot.commands[-1].target, HOME) <= WORKSPACE.turn


def test_only_the_environment_starts_the_arm_or_sends_it_a_target():
    call_pattern = re.compile(
        r"arm\.(?:send|start)\(|\.set_(?:target|reference)\(|= limit_target\("
    )
    matches = {
        path.relative_to(ROOT).as_posix(): call_pattern.findall(path.read_text())
        for path in ROOT.glob("lpslib/**/*.py")
    }
    assert {name: file_matches for name, file_matches in matches.items() if file_matches} == {
        "lpslib/franka/env.py": ["arm.start(", "= limit_target(", "arm.send("],
        "lpslib/franka/motions.py": [".set_reference("],
    }


def test_homing_starts_only_within_the_tracking_limit_of_the_workspace():
    near_robot, far_robot = FakeRobot([0.62, 0, 0.15]), FakeRobot([0.7, 0, 0.15])
    with open_session(near_robot) as env:
        env.reset()
    assert near_robot.pose.compute_distance(HOME)[0] < 0.01
    with (
        open_session(far_robot) as env,
        pytest.raises(SafetyStop, match=r"0\.100 m outside the workspace"),
    ):
        env.reset()
    assert (far_robot.start_count, far_robot.gripper_commands) == (0, [])


def test_blocked_homing_raises_a_safety_stop():
    robot = FakeRobot([0.5, 0, 0.05])
    robot.blocked = True
    with open_session(robot) as env, pytest.raises(SafetyStop, match="from home"):
        env.reset()


@pytest.mark.parametrize("input_text", ["", "\n", "y\n", "yes\n", "GO\n", "go on\n", "no\ngo\n"])
def test_any_input_except_the_confirmation_word_declines_the_motion(monkeypatch, input_text):
    monkeypatch.setattr("sys.stdin", io.StringIO(input_text))
    robot = FakeRobot()
    with open_session(robot, Operator()) as env, pytest.raises(LpsError, match="not confirmed"):
        env.reset()
    assert (robot.start_count, robot.commands, robot.gripper_commands) == (0, [], [])


def test_one_confirmation_allows_one_motion(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("go\n"))
    robot = FakeRobot()
    with open_session(robot, Operator()) as env:
        for move in (
            lambda: env.advance(FORWARD),
            env.begin_episode,
            env.reset,
            env.begin_episode,
        ):
            with pytest.raises(LpsError, match=r"call reset|not confirmed"):
                move()
    assert (robot.start_count, robot.running) == (1, False)


def test_a_rig_without_a_workspace_is_rejected_before_connecting():
    rig = replace(RIG, workspace=None)
    with pytest.raises(LpsError, match="workspace"), session.robot(rig, None, FakeOperator()):
        pass


def _raise_error(error):
    raise error


def _displace_hand(robot, *_):
    robot.pose = robot.pose.apply_delta(np.array([0, 0.08, 0, 0, 0, 0]))


def _block_control_loop(robot, *_):
    robot.time += 1
    assert robot.stopped.wait(60), "the watchdog did not stop the arm"


CONNECTION_ERROR, REFLEX_ERROR = SafetyStop("connection closed"), SafetyStop("cartesian_reflex")
PROPAGATED_ERRORS = {"interrupted": KeyboardInterrupt, "ZeroDivisionError": ZeroDivisionError}
FAULTS = {
    "agent failed.*finite plans": lambda robot, agent, _: setattr(
        agent.policy, "returns_nan", True
    ),
    "no plan arrived": lambda robot, _, planner: setattr(planner, "latency", 9),
    "wrist camera's frame is": lambda robot, *_: setattr(
        robot.cameras["wrist"], "frozen_time", robot.time
    ),
    "camera is lost": lambda robot, *_: setattr(
        robot.cameras["side"], "error", SafetyStop("camera is lost")
    ),
    "cartesian_reflex": lambda robot, *_: setattr(robot, "error", REFLEX_ERROR),
    "connection closed": lambda robot, *_: setattr(robot, "error", CONNECTION_ERROR),
    "no new state": lambda robot, *_: setattr(robot, "frozen_clock", robot.time),
    "state is not finite": lambda robot, *_: setattr(robot, "get_width", lambda: np.nan),
    "from its target": _displace_hand,
    "sent no command": _block_control_loop,
    "ZeroDivisionError": lambda *_: _raise_error(ZeroDivisionError()),
    **{
        f"interrupted|{signal_number.name}": lambda *_, signal_number=signal_number: os.kill(
            os.getpid(), signal_number
        )
        for signal_number in SIGNALS
    },
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_the_arm_discards_the_plan_and_saves_the_episode(tmp_path, fault):
    robot, agent, rig = FakeRobot(), build_indexed_agent(), replace(RIG, control=Control())
    planner = DelayedPlanner(robot)
    with open_recorder(tmp_path, rig, "test") as recorder, open_session(robot, rig=rig) as env:
        env.prepare()
        drive(
            env,
            SimpleNamespace(act=lambda _: FORWARD if env.steps < 5 else None, close=int),
            recorder,
        )
        env.prepare()
        initial_count, pilot = len(robot.commands), Pilot(agent, 0, rig, planner, env.devices.now)
        robot.callbacks[initial_count + 12] = lambda: FAULTS[fault](robot, agent, planner)
        if expected_error := PROPAGATED_ERRORS.get(fault.split("|")[0]):
            with pytest.raises(expected_error):
                drive(env, pilot, recorder)
        else:
            assert not drive(env, pilot, recorder).success
        assert not robot.running
        assert pilot._plan is None
        command_count = len(robot.commands)
        assert 12 <= command_count - initial_count <= 12 + 4 + 7  # the next plan, and a timeout
        with pytest.raises(SafetyStop):
            env.advance(FORWARD)
        assert len(robot.commands) == command_count
    assert (tmp_path / "demo_0000.hdf5").exists()
    with h5py.File(tmp_path / "unfinished" / "demo_0001.hdf5") as file:
        demo = file["data/demo_0"]
        assert re.search(fault, demo.attrs["outcome"])
        assert len(demo["actions"]) >= 5
        assert not demo["rewards"][:].any()


@pytest.mark.parametrize("action", [FORWARD * np.nan, FORWARD + np.inf, FORWARD[:6], [FORWARD]])
def test_an_invalid_action_is_never_sent(action):
    robot = FakeRobot()
    with open_session(robot) as env:
        env.prepare()
        command_count, driver = len(robot.commands), ConstantDriver(action)
        assert "7 finite numbers" in str(drive(env, driver).stop)
        assert (len(robot.commands), robot.running, driver.closed) == (command_count, False, True)


def test_a_signal_is_deferred_until_the_block_ends():
    events = []

    def stop_with_signal():
        with interrupt_on_signals(), defer_signals():
            os.kill(os.getpid(), signal.SIGTERM)
            events.append("stopped")

    with pytest.raises(KeyboardInterrupt):
        stop_with_signal()
    assert events == ["stopped"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_terminal_discards_input_before_the_prompt_and_enter_ends_an_episode(monkeypatch):
    controller_fd, terminal_fd = os.openpty()
    with os.fdopen(terminal_fd) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        assert not Operator().is_episode_finished()
        os.write(controller_fd, b"go\n")
        select.select([stdin], [], [], 60)
        assert Operator().is_episode_finished()
        monkeypatch.setattr(
            "builtins.input", lambda _: os.write(controller_fd, b"no\n") and next(stdin)
        )
        assert not Operator().confirm_motion("Move?")
    os.close(controller_fd)


def test_run_episode_controls_the_robot_until_max_steps():
    robot = FakeRobot()
    with open_session(robot) as env:
        assert run_episode(env, build_indexed_agent(), seed=0) == (False, 20)
        assert not robot.running
        assert env.observation_space.contains(env.reset()[0])
        assert env.step(FORWARD)[1:4] == (0.0, False, False)
        assert np.allclose(env.periods, 0.05)


def test_the_quaternion_sign_is_stable_near_the_downward_orientation():
    for sign in (1, -1):
        perturbed_pose = Pose(HOME.position, Rotation.from_quat([sign, 0, 0, 0.01]))
        assert perturbed_pose.to_quaternion(HOME)[0] > 0.99


def _collect_actions(latency, agent, step_count):
    robot = FakeRobot()
    pilot, actions = Pilot(agent, 0, RIG, DelayedPlanner(robot, latency), lambda: robot.time), []
    with open_session(robot) as env:
        for _ in range(step_count):
            actions.append(pilot.act(env.read()))
            robot.time += 0.05
    return [tuple((100 * action[:2]).round().astype(int)) for action in actions]


def test_a_new_plan_starts_at_the_current_step_and_the_start_delay_hides_latency():
    hold_actions = [(0, 0)] * 6
    first_plan = [(1, step) for step in range(8)]
    assert _collect_actions(0.01, build_indexed_agent(), 14) == [
        *hold_actions,
        *first_plan[:5],
        (2, 1),
        (2, 2),
        (2, 3),
    ]
    assert _collect_actions(0.15, build_indexed_agent(), 14) == [
        *hold_actions,
        *first_plan[:7],
        (2, 3),
    ]
    assert _collect_actions(0.01, build_indexed_agent(16), 16)[-2:] == [(1, 8), (2, 1)]


def test_the_world_model_observes_every_frame_with_the_preceding_action():
    observed_actions = []
    judge = SimpleNamespace(
        needs_every_frame=True,
        action_range=torch.ones(7),
        observe=lambda _, action: observed_actions.append(action),
        score=lambda plans: torch.zeros(len(plans)),
    )
    executed_actions = _collect_actions(0.1, build_indexed_agent(judge=judge), 16)[6:]
    assert observed_actions[0] is None
    assert [
        tuple((100 * action[:2]).round()) for action in observed_actions[1:]
    ] == executed_actions[:-1]


def test_a_blocked_planner_does_not_block_the_control_loop():
    robot, agent, release, planner = FakeRobot(), build_indexed_agent(), threading.Event(), Worker()
    agent.policy.sample = lambda *_: release.wait(60)
    with open_session(robot) as env:
        env.prepare()
        outcome = drive(env, Pilot(agent, 0, RIG, planner, env.devices.now))
    release.set()
    planner.close()
    assert "no plan arrived within 0.3 s" in str(outcome.stop)
    assert env.steps in (6, 7)


def test_gripper_requests_neither_block_nor_queue(monkeypatch):
    calls, release = [], threading.Event()
    fake_gripper = SimpleNamespace(
        width=0.08,
        grasp=lambda *_, **__: (calls.append("grasp"), release.wait(60)),
        open=lambda _: calls.append("open"),  # and fails
    )
    franky = SimpleNamespace(Gripper=lambda _: fake_gripper)
    monkeypatch.setattr("lpslib.franka.hardware.import_optional", lambda _: franky)
    gripper = FrankyGripper(RIG.robot)
    assert not any(gripper.request_grip(close) for close in (True, False, True, False))
    release.set()
    gripper._motion.result(60)
    assert gripper.request_grip(True)
    assert calls == ["grasp"]
    gripper.request_grip(False)
    gripper._motion.exception(60)
    with pytest.raises(SafetyStop, match="did not open"):
        gripper.request_grip(False)
    gripper.close()
