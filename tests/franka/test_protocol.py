"""The real client against franky-sim. The tests share one simulator, and the last one kills it."""

import io
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from franka_fakes import ConstantDriver

from lpslib.franka import session, trials
from lpslib.franka.drive import drive
from lpslib.franka.hardware import import_optional
from lpslib.franka.recording import open_recorder
from lpslib.franka.rehearsal import protocol, steps
from lpslib.franka.rehearsal.stage import SUCCESS_HEIGHT, SimulatedOperator
from lpslib.franka.stops import SafetyStop
from lpslib.pipeline.content_hash import hash_contents

needs_simulator = pytest.mark.skipif(
    not protocol.is_installed(), reason="franky-sim is not installed"
)
SIDEWAYS = np.array([0, 0.3, 0, 0, 0, 0.3, -1])


pytestmark = pytest.mark.usefixtures("franky_sim_lock")


@pytest.fixture(scope="module")
def simulator():
    with protocol.start_franky_simulator(timeout=5) as franky_simulator:
        yield franky_simulator


def replace_control(rig, **control):
    return replace(rig, control=replace(rig.control, **control))


def write_rig(path, rig, **control):
    path.write_text(replace_control(rig, **control).to_toml())
    return path


@pytest.fixture(scope="module")
def run(simulator, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rehearsal")
    steps.record_demonstrations(simulator, directory / "demos", 2)
    assert simulator.query_cube()[2] > SUCCESS_HEIGHT - 0.02
    return steps.train_agents(
        directory / "demos", directory / "run", "smoke", ["bc", "lps-scratch"]
    )


def open_session(simulator):
    return session.robot(simulator.rig, simulator.connect, SimulatedOperator(simulator, quiet=True))


def is_in_control(env):
    return env.devices.arm._robot.is_in_control


@needs_simulator
def test_the_simulator_binds_only_to_the_loopback_address(simulator):
    with simulator.connect():
        files = Path(f"/proc/{simulator.process.pid}/fd").iterdir()
        sockets = {str(file.readlink()).removeprefix("socket:[").rstrip("]") for file in files}
        rows = [
            (table.name, *line.split())
            for table in Path("/proc/net").glob("[tu][cd]p*")
            for line in table.read_text().splitlines()[1:]
        ]
    bound_addresses = {(row[0], row[2].split(":")[0]) for row in rows if row[10] in sockets}
    assert bound_addresses == {("tcp", "0100007F"), ("udp", "0100007F")}


@needs_simulator
def test_check_starts_no_controller(simulator, lps, tmp_path, monkeypatch):
    monkeypatch.setattr("franky.Robot.move", None)
    for motion in ("grasp", "open", "move", "homing"):
        monkeypatch.setattr(f"franky.Gripper.{motion}", None)
    monkeypatch.setattr("lpslib.franka.check.require_ready", lambda *_: None)  # load-dependent
    rig = write_rig(tmp_path / "rig.toml", simulator.rig)
    status, stdout, _ = lps("franka", "check", rig, "--seconds", 1)
    assert (status, "at [0.500, " in stdout, "wrist frame's age" in stdout) == (0, True, True)


@needs_simulator
def test_only_the_control_thread_inherits_the_priority_set_on_connection(simulator, monkeypatch):
    franky = import_optional("franky")
    connect = franky.Robot

    def connect_with_priority(*address, **settings):
        robot = connect(*address, **settings)
        # SCHED_BATCH substitutes for real-time priority, and needs no permission.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        return robot

    def list_prioritized_threads():
        threads = (int(task.name) for task in Path("/proc/self/task").iterdir())
        return {thread for thread in threads if os.sched_getscheduler(thread) != os.SCHED_OTHER}

    monkeypatch.setattr(franky, "Robot", connect_with_priority)
    initial_threads = list_prioritized_threads()
    with open_session(simulator) as env:
        assert not list_prioritized_threads() - initial_threads
        env.reset(seed=0)
        assert len(list_prioritized_threads() - initial_threads) == 1
        assert os.sched_getscheduler(0) == os.SCHED_OTHER


@needs_simulator
def test_the_hand_tracks_targets_and_stops_when_the_main_thread_blocks(simulator):
    priority = os.sched_getscheduler(0)
    with open_session(simulator) as env:
        env.reset(seed=0)
        # If the hand does not follow, the episode reaches max_steps and the action raises.
        initial_pose = env.read().pose
        while (initial_pose.compute_delta(env.read().pose)[[1, 5]] < [0.04, 0.15]).any():
            env.advance(SIDEWAYS)
        assert os.sched_getscheduler(0) == priority
        assert is_in_control(env)
        for _ in range(600):
            if not is_in_control(env):
                break
            time.sleep(0.1)
        assert not is_in_control(env)
        with pytest.raises(SafetyStop, match="sent no command"):
            env.advance(SIDEWAYS)


@needs_simulator
def test_control_ended_by_the_robot_is_a_safety_stop_and_can_be_restarted(simulator):
    with open_session(simulator) as env:
        env.prepare()
        driver = ConstantDriver(SIDEWAYS)
        # As for a reflex, libfranka's control thread ends with a ControlException.
        driver.act = lambda _: (env.steps == 3 and env.devices.arm._robot.stop(), SIDEWAYS)[1]
        assert "the robot ended control" in str(drive(env, driver).stop)
        env.reset()
        env.advance(SIDEWAYS)
        assert is_in_control(env)


@needs_simulator
def test_a_hand_outside_the_workspace_is_reset_between_episodes(simulator):
    workspace = simulator.rig.workspace
    distant_rig = replace(
        simulator.rig, workspace=replace(workspace, high=(0.62, 0.15, 0.4), home=(0.5, 0.0, 0.33))
    )
    with session.robot(
        distant_rig, simulator.connect, SimulatedOperator(simulator, quiet=True)
    ) as env:
        env.prepare()
        assert (
            workspace.compute_distance_outside(env.read().pose.position) > simulator.rig.limits.lead
        )
    with open_session(simulator) as env:
        env.prepare()
        assert env.read().pose.compute_distance(workspace.home_pose)[0] < 0.02


@needs_simulator
def test_the_trials_command_runs_and_resumes_with_agents_trained_on_a_recording(
    simulator, run, lps, tmp_path, monkeypatch
):
    assert tuple(run.action_scale) == simulator.rig.control.action_scale
    assert tuple(run.stiffness) == (2500, 100)
    rig, output_directory = (
        write_rig(tmp_path / "rig.toml", simulator.rig, episode_seconds=1.0),
        tmp_path / "trials",
    )
    arguments = "franka", "trials", rig, run.directory, "--out", output_directory, "--trials", 1
    monkeypatch.setattr("sys.stdin", io.StringIO("go\ngo\ny\n"))
    status, stdout, error = lps(*arguments)
    assert (status, "not confirmed" in error, "bc" in stdout) == (2, True, False)
    monkeypatch.setattr("sys.stdin", io.StringIO("go\ngo\nn\n"))
    status, stdout, _ = lps(*arguments)
    assert (status, "Trial 2 of 2" in stdout, "lps-scratch" in stdout) == (0, True, True)
    results = trials.Trials.read(output_directory).results
    assert [(result.success, result.steps, result.stop) for result in results] == [
        (True, 20, None),
        (False, 20, None),
    ]


@needs_simulator
def test_planning_is_timed_with_256_plans(simulator, run, monkeypatch):
    monkeypatch.setattr(simulator, "rig", replace_control(simulator.rig, episode_seconds=3.0))
    timings = steps.time_planning(simulator, run, "lps-scratch", step_count=1)
    assert min(map(len, timings.values())) > 0


@needs_simulator
def test_sighup_ends_a_run_and_saves_its_episode(simulator, run, tmp_path):
    rig, output_directory = (
        write_rig(tmp_path / "rig.toml", simulator.rig, episode_seconds=100),
        tmp_path / "out",
    )
    arguments = ["franka", "run", rig, run.directory, "--method", "bc", "--out", output_directory]
    with subprocess.Popen(
        [sys.executable, "-m", "lpslib", *arguments], stdin=subprocess.PIPE
    ) as child:
        child.stdin.write(b"go\ngo\n")
        child.stdin.flush()
        while (
            child.poll() is None
            and sum(file.stat().st_size for file in output_directory.glob(".j*")) < 100_000
        ):
            time.sleep(0.1)
        child.send_signal(signal.SIGHUP)
        assert child.wait(120) == 130
    with h5py.File(output_directory / "unfinished" / "demo_0000.hdf5") as file:
        assert file["data/demo_0"].attrs["outcome"] == "interrupted"


@needs_simulator
def test_a_lost_connection_stops_the_arm_and_saves_the_episode(simulator, tmp_path):
    with open_recorder(tmp_path, simulator.rig, "test") as recorder, open_session(simulator) as env:
        env.prepare()
        driver = ConstantDriver()
        env.operator.is_episode_finished = lambda: False
        driver.act = lambda _: (env.steps == 5 and simulator.process.kill(), SIDEWAYS)[1]
        assert drive(env, driver, recorder).stop
        assert not env.is_moving
    assert (tmp_path / "unfinished" / "demo_0000.hdf5").exists()


def test_demonstrations_fall_back_to_robosuite_without_franky_sim(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "franky_sim", None)
    with steps.start_simulator(timeout=5) as fallback:
        steps.record_demonstrations(fallback, tmp_path / "demos", 1)
        assert (fallback.name, fallback.query_cube()[2] > SUCCESS_HEIGHT) == ("robosuite", True)
        initial_hash = hash_contents(tmp_path / "demos")
        steps.record_demonstrations(fallback, tmp_path / "demos", 1)
        # An unchanged hash means that a resumed rehearsal does not retrain.
        assert hash_contents(tmp_path / "demos") == initial_hash
        fallback.reset_arm()
        assert fallback.read()[0].position[2] > 0.15
