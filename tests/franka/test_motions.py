"""Stopping distance, the command timeout and joint limits, with the real client on franky-sim."""

import ctypes
import time
from contextlib import closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from franka_fakes import RIG

from lpslib.franka import hardware, motions
from lpslib.franka.rehearsal import protocol
from lpslib.franka.rig import Timeouts
from lpslib.franka.stops import SafetyStop

# The default stiffness, scales and limits. The long timeout tolerates a loaded machine.
SIMULATED_RIG = replace(
    RIG, robot=replace(RIG.robot, realtime=False), timeouts=Timeouts(command=5.0)
)


pytestmark = pytest.mark.usefixtures("franky_sim_lock")


@pytest.fixture(scope="module")
def simulator():
    if not protocol.is_installed():
        pytest.skip("franky-sim is not installed")
    with protocol.start_franky_simulator() as franky_simulator:
        yield franky_simulator


@pytest.fixture
def arm(simulator):
    simulator.reset_arm()
    with closing(hardware.FrankyArm(SIMULATED_RIG)) as connected_arm:
        yield connected_arm
        connected_arm.stop()


def move_to(arm, goal, speed):
    """Send targets at `speed` m/s of simulator time, which load on the machine cannot change."""
    target, due_time = arm.read()
    period = 1 / RIG.control.rate
    while target.compute_distance(goal)[0] > 1e-6:
        target, due_time = target.move_toward(goal, speed * period, 0), due_time + period
        arm.send(target)
        while arm.read()[1] < due_time:
            time.sleep(0.002)


def record_stop_states(monkeypatch):
    """Return a list that receives the robot state of each 1 ms cycle of braking."""
    states, build_stop_motion = [], motions.build_stop_motion

    def build_recorded_motion(franky):
        motion = build_stop_motion(franky)
        motion.register_callback(lambda state, *_: states.append(state))
        return motion

    monkeypatch.setattr(motions, "build_stop_motion", build_recorded_motion)
    return states


@pytest.mark.parametrize("direction", [(-1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1)])
def test_stopping_distance_at_the_default_speed_is_under_1_cm(arm, monkeypatch, direction):
    speed = RIG.control.step_scale * RIG.control.rate
    offset = 0.12 * np.array([*direction, 0, 0, 0])
    arm.start()
    start_pose = arm.read()[0]
    if direction[2] < 0:  # clear the table
        move_to(arm, start_pose := start_pose.apply_delta(-offset), speed)
    move_to(arm, start_pose.apply_delta(offset), speed)
    states = record_stop_states(monkeypatch)
    arm.stop()
    positions = np.array([*(state.O_T_EE.translation for state in states), arm.read()[0].position])
    distances = np.linalg.norm(positions - positions[0], axis=1)
    initial_speed = distances[1] / (states[1].time - states[0].time).to_sec()
    print(f"{direction}: {1000 * distances.max():.1f} mm from {initial_speed:.3f} m/s")
    assert initial_speed > speed / 2
    assert distances.max() < 0.01


def test_the_command_timeout_stops_the_arm_while_native_code_holds_the_gil(arm, monkeypatch):
    timeout = Timeouts().command
    states = record_stop_states(monkeypatch)
    sleep_with_gil = ctypes.PyDLL(None).usleep  # PyDLL does not release the GIL during a call
    arm._rig = replace(SIMULATED_RIG, timeouts=Timeouts())
    pose = arm.read()[0]
    arm.start()
    # A loaded machine may exceed the timeout in wall time before this command.
    with suppress(SafetyStop):
        arm.send(pose.apply_delta(np.array([0, 0.01, 0, 0, 0, 0])))
    command_time = arm._robot.state.time.to_sec()
    sleep_with_gil(4_000_000)
    assert not arm._robot.is_in_control
    release_time = arm._robot.state.time.to_sec()
    with pytest.raises(SafetyStop, match=r"sent no command for 0\.25 s"):
        arm.send(pose)
    assert not arm._robot.is_in_control
    deadline = time.monotonic() + 30
    while not states and time.monotonic() < deadline:  # callbacks queue while the GIL is held
        time.sleep(0.01)
    stop_time = states[0].time.to_sec()
    assert stop_time - command_time < 1.5 * timeout
    assert stop_time + motions.BRAKE_SECONDS < release_time


def test_per_joint_thresholds_and_soft_limits_reach_franky(simulator, monkeypatch):
    franky, thresholds, started_motions = hardware.import_optional("franky"), [], []
    set_collision_behavior, move = franky.Robot.set_collision_behavior, franky.Robot.move

    def record_thresholds(robot, *values):
        thresholds.append(values)
        set_collision_behavior(robot, *values)

    def record_motion(robot, motion, **options):
        started_motions.append(motion)
        move(robot, motion, **options)

    monkeypatch.setattr(franky.Robot, "set_collision_behavior", record_thresholds)
    monkeypatch.setattr(franky.Robot, "move", record_motion)
    with closing(hardware.FrankyArm(SIMULATED_RIG)) as arm:
        arm.start()
        arm.send(arm.read()[0])
        arm.stop()
    assert thresholds == [((20, 20, 20, 20, 8, 8, 8), 30)]
    for motion in started_motions[:2]:
        safety = motion.params.safety
        assert (safety.lower_joint_limits[5], safety.upper_joint_limits[5]) == (0.5445, 4.5169)


@pytest.mark.parametrize("robot", [SimpleNamespace(), SimpleNamespace(model_urdf="panda")])
def test_joint_limits_are_the_intersection_of_both_models_unless_the_urdf_names_the_fr3(robot):
    lower, upper = motions.get_joint_limits(robot)
    assert lower.tolist() == [-2.7437, -1.7628, -2.8973, -3.0421, -2.8065, 0.5445, -2.8973]
    assert upper.tolist() == [2.7437, 1.7628, 2.8973, -0.1518, 2.8065, 3.7525, 2.8973]
