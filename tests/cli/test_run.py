"""The main job through the command line, at the `smoke` preset."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import av
import h5py
import pytest
from filelock import FileLock
from paths import SAMPLES, STORED

from lpslib.agents import Run
from lpslib.cli import main
from lpslib.formats import robomimic
from lpslib.pipeline.methods import METHODS
from lpslib.records import read_records
from lpslib.train.dataset import Dataset

needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="../shared/samples is absent")
STORED_DEMOS = STORED / "1" / "demos.hdf5"
SMOKE = ("run", "--preset", "smoke", "--episodes", "1")
EVERY_METHOD = (*SMOKE, "--methods", ",".join(METHODS))


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """The run's path is relative and has a colon, which FFmpeg could take for a protocol."""
    with contextlib.chdir(parent := tmp_path_factory.mktemp("run")):
        assert main([*EVERY_METHOD, "--out", "run:1"]) == 0
    return parent / "run:1"


def test_a_run_leaves_records_a_figure_and_a_video(finished_run):
    records = read_records(finished_run / "episodes.csv")
    assert [(r.method, r.episode_seed) for r in records] == [(name, 100_000) for name in METHODS]
    assert (finished_run / "success.png").read_bytes().startswith(b"\x89PNG")
    with av.open(str(finished_run / "side_by_side.mp4")) as video:
        assert next(video.decode(video=0)).width == 2 * 256
    (demos,) = finished_run.glob("demos-*.hdf5")
    assert [episode.success for episode in robomimic.read(demos)] == [True, True]


def test_no_model_can_see_the_other_arms_actions(finished_run):
    caches = list(finished_run.glob("cache/flow-[iuk]*"))
    assert caches
    assert all(Dataset(cache).actions.shape[1] == 0 for cache in caches)


def test_a_second_run_recomputes_only_what_is_missing(finished_run, lps):
    before = (finished_run / "episodes.csv").read_text()
    next(finished_run.glob("records/evaluate-lps-plus-flow-*")).unlink()
    status, output, _ = lps(*EVERY_METHOD, "--out", finished_run)
    assert status == 0
    assert [line.split()[-1] for line in output.splitlines() if line.startswith("[")] == [
        "evaluate-lps-plus-flow"
    ]
    assert "points over bc" in output
    assert (finished_run / "episodes.csv").read_text() == before


def test_evaluate_repeats_the_runs_own_episodes(finished_run, lps):
    status, output, _ = lps(
        "evaluate", finished_run, "--methods", "bc,lps-plus", "--episodes", 1, "--json"
    )
    assert status == 0
    assert json.loads(output)["episodes"] == [
        {"method": r.method, "seed": r.episode_seed, "success": r.success, "steps": r.steps}
        for r in read_records(finished_run / "episodes.csv")
        if r.method in ("bc", "lps-plus")
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--first-seed", 3], "at least 60000"), (["--episodes", 10**9], "10,000")],
)
def test_evaluate_refuses_collection_seeds_and_too_many_episodes(
    arguments, cause, finished_run, lps
):
    assert cause in lps("evaluate", finished_run, *arguments)[2]


def test_the_seeds_of_a_users_demonstrations_are_refused_for_evaluation(lps, tmp_path):
    (episode,) = robomimic.read(STORED_DEMOS)
    demos, arguments = tmp_path / "demos.hdf5", robomimic.read_env_args(STORED_DEMOS)
    robomimic.write(demos, [replace(episode, seed=100_000)], arguments)
    assert "--first-seed 100001" in lps(*SMOKE, "--demos", demos, "--out", tmp_path / "run")[2]


def test_a_checkpoint_for_another_robot_is_refused(finished_run, lps, tmp_path):
    shutil.copytree(finished_run / "checkpoints", tmp_path / "checkpoints")
    replace(Run.open(finished_run), directory=tmp_path, task="transport").save()
    status, _, error = lps("evaluate", tmp_path, "--methods", "bc", "--episodes", 1)
    assert (status, error.count("\n")) == (2, 1)
    assert "made for cameras" in error


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--task", "stack"], "stack"),
        (["--demos", "0"], "demos must be from 1"),
        (["--demos", "-3"], "demos must be from 1"),
        (["--demos", "missing.hdf5"], "missing.hdf5"),
        (["--pretrain", "missing.mp4"], "missing.mp4"),
        (["--weights", "2"], "weight"),
        (["--methods", "bc,best"], "unknown method 'best'"),
        (["--methods", "lps-sim", "--videos", "0"], "no videos"),
        (["--episodes", "0"], "episodes"),
        (["--episodes", "10001"], "from 1 to 10,000"),
        (["--first-seed", "59999"], "at least 60000"),
        (["--crop", "full"], "--demos PATH is needed for --crop"),
        (["--pretrain", STORED_DEMOS, "--methods", "bc,lps-sim"], "--pretrain is not used"),
        (["--demos", STORED_DEMOS, "--cameras", "top"], "has no 'top'"),
        (["--execute", "17"], "only 16 steps"),
        (["--image-size", "50"], "multiple of 16"),
    ],
)
def test_bad_input_gives_a_one_line_error_before_any_work(arguments, cause, lps, tmp_path):
    status, _, error = lps(*SMOKE, "--out", tmp_path / "run", *arguments)
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert not (tmp_path / "run").exists()


def test_a_locked_directory_or_one_with_a_users_results_is_refused(lps, tmp_path):
    (tmp_path / "episodes.csv").write_text("mine")
    (tmp_path / "cache").mkdir()
    assert "would be lost" in lps(*SMOKE, "--out", tmp_path)[2]
    assert "is a file" in lps(*SMOKE, "--out", tmp_path / "episodes.csv")[2]
    assert (tmp_path / "episodes.csv").read_text() == "mine"
    with FileLock(tmp_path / "busy" / ".lps.lock"):
        assert "another run" in lps(*SMOKE, "--out", tmp_path / "busy")[2]


def test_a_missing_renderer_gives_a_one_line_error(tmp_path):
    command = [sys.executable, "-m", "lpslib", *SMOKE, "--out", tmp_path]
    no_driver = os.environ | {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "absent.json"}
    result = subprocess.run(command, env=no_driver, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "apt-get install" in result.stderr


@needs_samples
def test_human_demonstrations_train_with_robot_and_human_video(lps, tmp_path):
    sources = [SAMPLES / "video", SAMPLES / "rlds"]
    demos = SAMPLES / "robomimic" / "lift_panda_v140_raw.hdf5"
    status, _, error = lps(*SMOKE, "--demos", demos, "--pretrain", *sources, "--out", tmp_path)
    assert status == 0, error
    records = read_records(tmp_path / "episodes.csv")
    assert {(r.task, r.demos) for r in records} == {("lift", 3)}
    assert "lps-mix" in {record.method for record in records}
    assert len(list(tmp_path.glob("cache/flow-source-*"))) == 2


def test_a_task_with_no_simulator_trains_and_reports_held_out_checks(
    lps, tmp_path, sliding_episode
):
    demos = tmp_path / "my démos.hdf5"
    robomimic.write(demos, map(sliding_episode, range(3)), {"env_name": "Sliding"})
    status, output, error = lps(
        *SMOKE, "--demos", demos, "--pretrain", demos, "--out", tmp_path / "run"
    )
    assert status == 0, error
    assert "not success rates" in output
    checks = json.loads((tmp_path / "run" / "held_out.json").read_text())
    assert checks["held_out_episodes"] == 1
    assert checks["methods"]["lps-mix"]["decisions"] == 12
    assert "does not have" in lps("evaluate", tmp_path / "run")[2]


def test_a_bad_episode_or_an_output_inside_the_input_is_refused_first(
    lps, tmp_path, sliding_episode
):
    demos = tmp_path / "demos.hdf5"
    robomimic.write(demos, map(sliding_episode, range(3)), {"env_name": "Sliding"})
    assert "inside the input" in lps(*SMOKE, "--demos", tmp_path, "--out", tmp_path / "run")[2]
    with h5py.File(demos, "r+") as file:
        file["data/demo_2/actions"][4, 0] = float("nan")
    status, _, error = lps(*SMOKE, "--demos", demos, "--out", tmp_path / "run")
    assert (status, error.count("\n")) == (2, 1)
    assert all(word in error for word in ("demos.hdf5", "demo_2", "NaN"))
    assert not (tmp_path / "run").exists()
