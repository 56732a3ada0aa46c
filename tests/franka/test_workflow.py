"""Recording, teleoperation, trials and the commands, on a fake robot."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from franka_fakes import (
    FORWARD,
    RIG,
    RIG_FILE,
    ConstantDriver,
    DelayedPlanner,
    FakeOperator,
    FakeRobot,
    build_indexed_agent,
)

from lpslib.agents import Run
from lpslib.episodes import Layout
from lpslib.errors import LpsError
from lpslib.formats import sources
from lpslib.franka import hardware, session, teleop, timing, trials
from lpslib.franka.drive import record_episodes
from lpslib.franka.pilot import Pilot, load_agent
from lpslib.franka.recording import open_recorder
from lpslib.franka.stops import SafetyStop
from lpslib.store import DATA


def record_demonstrations(directory, count, scores=(), rig=RIG):
    with (
        open_recorder(directory, rig, "test") as recorder,
        session.robot(rig, FakeRobot().connect, FakeOperator(scores)) as env,
    ):
        record_episodes(env, ConstantDriver, recorder, count)


def test_a_second_session_appends_and_only_successes_are_loaded(tmp_path, lps):
    record_demonstrations(tmp_path, 2, ["y", "maybe", "n", "y"])
    file_states = {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.rglob("d*5")
    }
    record_demonstrations(tmp_path, 1)
    assert file_states == {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in file_states
    }
    metadata = json.loads(lps("inspect", tmp_path, "--json")[1])
    assert metadata["episodes"] == ["demo_0000", "demo_0002", "demo_0003"]
    assert (metadata["cameras"], metadata["fps"], metadata["action_dim"]) == (
        ["side", "wrist"],
        20,
        7,
    )
    assert "left out: 1 in unfinished" in metadata["notes"][-1]
    for episode in sources.load_demonstrations(tmp_path, 32):
        assert np.array_equal(episode.actions, [FORWARD] * 20)
        assert episode.rewards.tolist() == [0] * 15 + [1] * 5
        assert np.allclose(np.diff(episode.proprio["robot0_eef_pos"][-2:, 0]), 0.005, atol=1e-4)
    (failed_episode,) = sources.load_demonstrations(tmp_path / "unfinished", 32)
    assert not failed_episode.success
    with h5py.File(tmp_path / "demo_0003.hdf5") as file:
        assert np.allclose(file["data/demo_0/timestamps/wrist"], np.arange(20) / 20)


def test_saving_reads_no_earlier_episode(tmp_path, monkeypatch):
    record_demonstrations(tmp_path, 2)
    with (
        open_recorder(tmp_path, RIG, "test") as recorder,
        session.robot(RIG, FakeRobot().connect, FakeOperator()) as env,
    ):
        for path in tmp_path.glob("*.hdf5"):
            path.write_bytes(b"unreadable")
        monkeypatch.setattr(Path, "glob", None)
        record_episodes(env, ConstantDriver, recorder, 1)
    assert h5py.is_hdf5(tmp_path / "demo_0002.hdf5")


def test_two_processes_can_read_a_recording_at_once(tmp_path):
    record_demonstrations(tmp_path, 2)
    frames = sources.scan_source(tmp_path).read_frames(1, "side")
    next(frames)
    code = "import sys, h5py; h5py.File(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "demo_0001.hdf5"]).returncode == 0


def test_the_robomimic_loader_reads_an_episode(tmp_path):
    from robomimic.utils import obs_utils
    from robomimic.utils.dataset import SequenceDataset

    record_demonstrations(tmp_path, 1)
    obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"rgb": ["side_image"]}})
    path = str(tmp_path / "demo_0000.hdf5")
    dataset = SequenceDataset(path, ["side_image"], ["actions"], load_next_obs=False)
    assert (len(dataset), dataset[0]["actions"].shape) == (20, (1, 7))


def test_the_steps_of_a_killed_process_are_recovered(tmp_path):
    with (
        open_recorder(tmp_path, RIG, "test") as recorder,
        session.robot(RIG, FakeRobot().connect, FakeOperator()) as env,
    ):
        for _ in range(4):
            recorder.add(env.read(), FORWARD)
    os.truncate(tmp_path / ".journal", (tmp_path / ".journal").stat().st_size - 100)
    record_demonstrations(tmp_path, 1)
    (recovered_episode,) = sources.load_demonstrations(tmp_path / "unfinished", 32)
    assert (len(recovered_episode), recovered_episode.success) == (3, False)


def test_stiffness_is_recorded_and_must_match_to_append(tmp_path):
    record_demonstrations(tmp_path, 2, ["y", "n", "y"])
    source = sources.scan_source(tmp_path)
    assert (source.stiffness, source.action_type) == ((1000, 50), "delta_pose")
    assert [source.get_success(index) for index in range(2)] == [True, True]
    assert sources.scan_source(tmp_path / "unfinished").get_success(0) is False
    for change in ({"stiffness": 500}, {"turn_stiffness": 25}):
        with pytest.raises(LpsError, match=r"begun with stiffness \[1000.0, 50.0\]"):
            record_demonstrations(tmp_path, 1, rig=replace(RIG, robot=replace(RIG.robot, **change)))


def test_a_format_1_recording_can_be_read_and_appended_with_unknown_stiffness(tmp_path):
    marker = {
        "format": 1,
        "control_freq": 20.0,
        "action_scale": [0.01, 0.01, 0.01, 0.04, 0.04, 0.04],
        "camera_names": ["side", "wrist"],
        "image_size": 32,
        "by_agent": False,
    }
    (tmp_path / "recording.json").write_text(json.dumps(marker))
    record_demonstrations(tmp_path, 2)
    source = sources.scan_source(tmp_path)
    assert (len(source.names), source.stiffness, source.action_type) == (2, None, "delta_pose")
    assert "stiffness was not recorded" in source.notes[0]


@pytest.mark.parametrize("image_size", [16, 48])  # smaller and larger than the recorded frames
def test_the_agent_receives_frames_cropped_as_in_training(tmp_path, monkeypatch, image_size):
    robot, observations = FakeRobot(), []
    frame = robot.cameras["side"].get_latest()[0]
    for camera in robot.cameras.values():
        camera.get_latest = lambda: (frame, robot.time)
    with (
        open_recorder(tmp_path, RIG, "test") as recorder,
        session.robot(RIG, robot.connect, FakeOperator()) as env,
    ):
        record_episodes(env, ConstantDriver, recorder, 1)
        (episode,) = sources.load_demonstrations(tmp_path, image_size, crop="0:0:0.5:0.75")
        agent = build_indexed_agent(layout=Layout.from_episode(episode))
        sample = agent.policy.sample
        agent.policy.sample = lambda observation, *arguments: (
            observations.append(observation) or sample(observation, *arguments)
        )
        monkeypatch.setattr(Run, "agent", lambda *_: agent)
        run = replace(Run.shipped("lift"), action_scale=RIG.control.action_scale)
        Pilot(load_agent(run, "bc", RIG), 0, RIG, DelayedPlanner(robot), time.time).act(env.read())
    assert agent.policy.layout.crops == ("0:0:0.5:0.75",) * 2
    for camera, frames in episode.frames.items():
        assert np.array_equal(observations[0][f"{camera}_image"], frames[0])


def test_a_recording_rejects_different_settings_and_concurrent_sessions(tmp_path):
    first_recording, second_recording = tmp_path / "ours", tmp_path / "theirs"
    rescaled_rig = replace(RIG, control=replace(RIG.control, step_scale=0.005))
    record_demonstrations(first_recording, 1)
    with pytest.raises(LpsError, match="begun with action_scale"):
        record_demonstrations(first_recording, 1, rig=rescaled_rig)
    with pytest.raises(LpsError, match="holds other files"):
        record_demonstrations(tmp_path, 1)
    with (
        open_recorder(first_recording, RIG, "test"),
        pytest.raises(LpsError, match="another session"),
    ):
        record_demonstrations(first_recording, 1)
    record_demonstrations(second_recording, 1, rig=rescaled_rig)
    shutil.copy(second_recording / "demo_0000.hdf5", first_recording / "demo_0001.hdf5")
    with pytest.raises(LpsError, match=r"demo_0001\.hdf5 was recorded with other settings"):
        sources.scan_source(first_recording)


@pytest.fixture
def pygame(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    return pytest.importorskip("pygame")


def post_key_events(pygame, *names, event_type="KEYDOWN"):
    for name in names:
        pygame.event.post(
            pygame.event.Event(getattr(pygame, event_type), key=pygame.key.key_code(name))
        )


@pytest.fixture
def fake_robot(monkeypatch, tmp_path):
    """Return the robot to which the commands connect."""
    robot = FakeRobot()
    monkeypatch.setattr(hardware, "connect", robot.connect)
    robot.rig = tmp_path / "rig.toml"
    robot.rig.write_text(RIG_FILE)
    return robot


def test_the_record_command_saves_keyboard_actions(pygame, fake_robot, lps, tmp_path, monkeypatch):
    answers = iter(["go", "go", "y"])
    monkeypatch.setattr(
        teleop.time, "sleep", lambda _: post_key_events(pygame, *next(answers), "return")
    )
    fake_robot.callbacks = {
        4: lambda: post_key_events(pygame, "s"),
        6: lambda: post_key_events(pygame, "left shift", "space"),
        8: lambda: pygame.event.post(pygame.event.Event(pygame.WINDOWFOCUSLOST)),
        9: lambda: post_key_events(pygame, "f"),
        10: lambda: post_key_events(pygame, "f", event_type="KEYUP"),
        11: lambda: post_key_events(pygame, "return"),
    }
    assert (
        lps("franka", "record", fake_robot.rig, "--out", tmp_path / "demos", "--episodes", 1)[0]
        == 0
    )
    (episode,) = sources.load_demonstrations(tmp_path / "demos", 32)
    x, z, grip = episode.actions[:, [0, 2, 6]].T
    assert x == pytest.approx([0.4, 0.4, 1, 1, 0, 0, 0])
    assert z == pytest.approx([0, 0, 0, 0, 0, -0.4, 0])
    assert grip.tolist() == [-1, -1, 1, 1, 1, 1, 1]


def test_escape_interrupts_and_keys_before_the_prompt_are_discarded(pygame, monkeypatch):
    with closing(teleop.Window()) as window:
        post_key_events(pygame, "g", "o", "return")
        monkeypatch.setattr(teleop.time, "sleep", lambda _: post_key_events(pygame, "return"))
        assert not window.confirm_motion("Move?")
        post_key_events(pygame, "escape")
        with pytest.raises(KeyboardInterrupt):
            window.is_episode_finished()


def test_the_spacemouse_uses_the_latest_report_and_returns_zero_after_a_timeout(monkeypatch):
    queue, now = [], [10.0]
    state = SimpleNamespace(t=-1, x=0, y=0.02, z=0, roll=0, pitch=0, yaw=0, buttons=[0, 0])

    def read():  # like pyspacemouse, each call applies one report to a shared state
        vars(state).update(queue.pop(0) if queue else {})
        return state

    monkeypatch.setattr(teleop, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    device = SimpleNamespace(read=read)
    mouse = teleop.SpaceMouse(SimpleNamespace(gripping=False), device)
    queue += [{"t": 10.01, "x": 0.9}, {"t": 10.02, "x": 0.3, "buttons": [1, 0]}]
    assert mouse.act(None).tolist() == [0.3, 0, 0, 0, 0, 0, 1]
    now[0] = 11
    assert mouse.act(None).tolist() == [0, 0, 0, 0, 0, 0, 1]
    device.read = None
    with pytest.raises(SafetyStop, match="SpaceMouse is lost"):
        mouse.act(None)


METHODS = ("bc", "lps-plus")
DESIGN = {
    "task": "cups",
    "demos": 30,
    "train_seed": 0,
    "agents": {method: {"config": "0", "execute": 4} for method in METHODS},
    "trials": 3,
    "first_start": 1,
}


def run_fake_trials(directory, operator, robot=None, failing_methods=(), seed=7):
    robot, agents = robot or FakeRobot(), {method: build_indexed_agent() for method in METHODS}
    for method in failing_methods:
        agents[method].policy.returns_nan = True
    with (
        trials.open_trials(directory, DESIGN, seed) as trials_state,
        session.robot(RIG, robot.connect, operator) as env,
    ):
        trials.run_trials(trials_state, env, agents, DelayedPlanner(robot))
    return trials_state


def test_the_order_is_seeded_and_pairs_each_method_with_each_start():
    order = trials.sample_order("abc", range(300), seed=1)
    assert (
        order
        == trials.sample_order("abc", range(300), 1)
        != trials.sample_order("abc", range(300), 2)
    )
    assert len(set(order)) == 900
    assert [start for _, start in order] == sorted(list(range(300)) * 3)
    assert min(Counter(method for method, _ in order[::3]).values()) > 70


def test_operator_messages_do_not_depend_on_the_order(tmp_path):
    first, second = FakeOperator(), FakeOperator()
    assert (
        run_fake_trials(tmp_path / "a", first, seed=1).order
        != run_fake_trials(tmp_path / "b", second, seed=2).order
    )
    assert first.messages == second.messages
    assert not any(method in line for method in METHODS for line in first.messages)


def test_a_safety_stop_is_recorded_as_a_failure_without_revealing_the_method(tmp_path):
    operator = FakeOperator()
    table = trials.format_report(
        [run_fake_trials(tmp_path, operator, failing_methods=["lps-plus"])]
    )
    assert "100.0% [43.9, 100.0]" in table
    assert "0.0% [0.0, 56.1]" in table
    assert "counted as failures: lps-plus 3." in table
    assert "the paper's figures, not ours" in table
    assert not [line for line in operator.messages if "finite" in line]
    assert (
        sum("finite" in (result.stop or "") for result in trials.Trials.read(tmp_path).results) == 3
    )


def test_trials_resume_without_resampling_rerunning_or_rescoring(tmp_path, lps):
    with pytest.raises(KeyboardInterrupt):  # at the second score
        run_fake_trials(tmp_path, FakeOperator(["n", KeyboardInterrupt()]), seed=None)
    order = trials.Trials.read(tmp_path).order
    status, stdout, error = lps("franka", "table", tmp_path)
    assert (status, stdout) == (2, "")
    assert "1 of 6 trials; the methods stay hidden" in error

    robot, stored_results = FakeRobot(), []

    def interrupt():
        stored_results.append(trials.Trials.read(tmp_path).results[-1])
        raise KeyboardInterrupt

    robot.callbacks[10] = interrupt  # in the third trial
    with pytest.raises(KeyboardInterrupt):
        run_fake_trials(tmp_path, FakeOperator(["y"]), robot, seed=None)
    assert (stored_results[0].success, stored_results[0].stop) == (False, "the process was killed")

    with pytest.raises(SafetyStop):
        run_fake_trials(tmp_path, FakeOperator(), FakeRobot([0.9, 0, 0.1]), seed=None)
    robot = FakeRobot()
    trials_state = run_fake_trials(tmp_path, FakeOperator("nyn"), robot, seed=None)
    assert robot.start_count == 2 * 3
    assert [[result.method, result.start] for result in trials_state.results] == order
    assert [result.success for result in trials_state.results] == [
        False,
        True,
        False,
        False,
        True,
        False,
    ]
    assert [result.stop for result in trials_state.results] == [
        None,
        None,
        "interrupted",
        None,
        None,
        None,
    ]
    assert "after 3: the hand is" in trials_state.stops_between_trials[0]
    assert "cups, 30 demonstrations" in lps("franka", "table", tmp_path)[1]


def test_a_blocked_planner_consumes_no_trial(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "THREAD_TIMEOUT", 0)
    monkeypatch.setattr(DelayedPlanner, "submit", lambda *_: Future())
    with pytest.raises(LpsError, match="planner thread is blocked"):
        run_fake_trials(tmp_path, FakeOperator())
    assert trials.Trials.read(tmp_path).results == []


def test_trials_refuse_another_design_or_format_and_pool_only_different_tasks(tmp_path):
    trials_state = run_fake_trials(tmp_path, FakeOperator())
    for design, seed, expected_message in (
        (DESIGN | {"trials": 4}, 7, "trials 3"),
        (DESIGN, 8, "another seed"),
    ):
        with (
            pytest.raises(LpsError, match=expected_message),
            trials.open_trials(tmp_path, design, seed),
        ):
            pass
    with pytest.raises(LpsError, match="only different tasks"):
        trials.format_report([trials_state, trials_state])
    assert "| 6 " in trials.format_report(
        [trials_state, replace(trials_state, design=DESIGN | {"task": "pens"})]
    )
    trials_state.path.write_text(
        trials_state.path.read_text().replace('"format": 1', '"format": 2')
    )
    with pytest.raises(LpsError, match="format 2"):
        trials.Trials.read(tmp_path)


def test_check_sends_no_commands_and_reports_problems(fake_robot, lps, tmp_path):
    status, stdout, _ = lps("franka", "check", fake_robot.rig, "--views", tmp_path / "views.png")
    assert (status, stdout.split()[-1]) == (0, "Ready.")
    assert "[0.500, 0.000, 0.150]" in stdout
    assert (tmp_path / "views.png").exists()
    fake_robot.rig.write_text(RIG_FILE.split("[workspace]")[0])
    fake_robot.cameras["wrist"].get_latest = lambda: (
        np.zeros((32, 32, 3), np.uint8),
        fake_robot.time,
    )
    status, stdout, error = lps("franka", "check", fake_robot.rig)
    assert (status, "[0.500, 0.000, 0.150]" in stdout) == (2, True)
    assert "no [workspace]; the wrist camera is dark" in error
    assert (fake_robot.start_count, fake_robot.commands, fake_robot.gripper_commands) == (0, [], [])


@pytest.mark.parametrize("job", ["run", "trials"])
def test_a_checkpoint_for_another_robot_is_refused_before_connecting(
    fake_robot, lps, tmp_path, monkeypatch, job
):
    monkeypatch.setattr(hardware, "connect", lambda _: pytest.fail("hardware.connect was called"))

    def get_refusal_message(directory):
        status, _, error = lps("franka", job, fake_robot.rig, directory, "--out", tmp_path / "out")
        assert (status, (tmp_path / "out").exists()) == (2, False)
        return error

    pretrained_run = Run.shipped("lift")
    assert "action scale is not known" in get_refusal_message(pretrained_run.directory)
    (tmp_path / "checkpoints").symlink_to(pretrained_run.directory / "checkpoints")
    replace(pretrained_run, directory=tmp_path, action_scale=[0.05] * 3 + [0.5] * 3).save()
    assert "made for action scale [0.05" in get_refusal_message(tmp_path)
    matching = replace(pretrained_run, directory=tmp_path, action_scale=RIG.control.action_scale)
    replace(matching, stiffness=(1000.0, 25.0)).save()
    assert "made for stiffness [1000.0, 25.0], not the [1000.0, 50.0]" in get_refusal_message(
        tmp_path
    )
    matching.save()
    assert "made for cameras ('agentview'" in get_refusal_message(tmp_path)
    generic = replace(RIG.layout(), action_type="generic")
    monkeypatch.setattr(Run, "agent", lambda *_: build_indexed_agent(layout=generic))
    assert "made for action_type generic, not delta_pose" in get_refusal_message(tmp_path)
    monkeypatch.setattr(Run, "agent", lambda *_: build_indexed_agent())
    fake_robot.rig.write_text(RIG_FILE + "rate = 10")
    assert "made for fps 20.0, not 10.0" in get_refusal_message(tmp_path)


def test_errors_name_the_missing_library_or_camera(tmp_path, lps, monkeypatch):
    with pytest.raises(LpsError, match=r"cannot open cameras\.side"):
        hardware.OpenCvCamera("side", str(tmp_path / "absent.mp4"), 32)
    (tmp_path / "rig.toml").write_text(RIG_FILE)
    for library, arguments in (
        ("franky", ["check"]),
        ("pygame", ["record", "--out", tmp_path / "x"]),
    ):
        monkeypatch.setitem(sys.modules, library, None)
        status, _, error = lps("franka", *arguments, tmp_path / "rig.toml")
        assert (status, f"cannot load {library}" in error, ".[franka]" in error) == (2, True, True)


def test_a_camera_returns_rgb_frames_and_raises_when_its_stream_ends(monkeypatch):
    frames = [np.zeros((48, 64, 3), np.uint8)]
    frames[0][:24, :, 2] = 255  # the top half is red in BGR order
    stream_ended = hardware.threading.Event()

    def read():
        return (True, frames.pop()) if frames else (not stream_ended.wait(60), None)

    capture = SimpleNamespace(isOpened=lambda: True, set=max, read=read, release=int)
    monkeypatch.setattr(hardware.cv2, "VideoCapture", lambda _: capture)
    start_time = time.monotonic()
    with closing(hardware.OpenCvCamera("side", 0, 32)) as camera:
        frame, arrival_time = camera.get_latest()
        stream_ended.set()
    assert (frame[0, 0].tolist(), frame[-1, 0].tolist(), arrival_time >= start_time) == (
        [255, 0, 0],
        [0, 0, 0],
        True,
    )
    with pytest.raises(SafetyStop, match="side camera is lost"):
        camera.get_latest()


def test_the_command_line_loads_no_heavy_library():
    code = (
        "import sys; from lpslib.cli.main import build_parser; build_parser(); print(*sys.modules)"
    )
    loaded_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"franky", "pygame", "pyspacemouse", "torch", "cv2", "scipy"} & set(loaded_modules)


def test_the_manuals_figures_follow_from_the_records():
    page, results = (DATA.parent / "docs" / "franka.md").read_text("utf-8"), DATA / "results/franka"
    assert trials.format_report([trials.Trials.read(results)]) in page
    assert timing.format_table(timing.read_timings(results / "latency.csv")) in page


def test_agent_episodes_cannot_be_appended_to_demonstrations(tmp_path):
    with open_recorder(tmp_path, RIG, "keyboard"):
        pass
    with pytest.raises(LpsError, match="by_agent"), open_recorder(tmp_path, RIG, "agent"):
        pass
