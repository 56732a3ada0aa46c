"""A run that is killed, runs out of disk, or finds its files damaged ends right or says why."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from paths import STORED

from lpslib import store
from lpslib.agents import Run
from lpslib.cli import main
from lpslib.errors import LpsError
from lpslib.formats import robomimic
from lpslib.pipeline import experiment
from lpslib.policy import DiffusionPolicy
from lpslib.sim import tasks
from lpslib.train.checkpoint import read_tensors
from lpslib.train.dataset import Dataset

RUN = ("run", "--preset", "smoke", "--image-size", "32", "--episodes", "1", "--demos", "1")
RUN += ("--videos", "0", "--methods", "bc,lps-scratch,lps-plus")
STAGE_FILES = [
    "episodes/collect-*",
    "demos-*",
    "cache/*/images.u8",
    "cache/*/flow.f16",
    "cache/*/index.safetensors",
    "checkpoints/policy-*.safetensors",
    "checkpoints/world-model-*.value.safetensors",
    "checkpoints/foresight-*.safetensors",
    "records/evaluate-bc-*",
]


class Killed(BaseException):
    """No handler of lpslib's catches this."""


@pytest.fixture(scope="module")
def short_runs(in_process_workers):
    """Episodes are short, and no video is rendered."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment.film, "write_side_by_side", lambda path, *_: path.touch())
        patch.setitem(tasks.TASKS, "lift", replace(tasks.TASKS["lift"], max_steps=64))
        yield


@pytest.fixture(scope="module")
def clean_run(short_runs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("clean_run")
    assert main([*RUN, "--out", str(directory)]) == 0
    return directory


def read_outcome(directory):
    """The records, and every weight of every model."""
    models = sorted(directory.glob("checkpoints/*.safetensors"))
    weights = [(f.name, [t.tolist() for t in read_tensors(f)[0].values()]) for f in models]
    return (directory / "episodes.csv").read_text(), weights, list(directory.rglob("*.partial*"))


@pytest.mark.parametrize(
    "pattern",
    [*STAGE_FILES, "checksums/policy-*", "checksums/outputs.json", "run.json", "episodes.csv"],
)
def test_a_run_killed_in_the_middle_of_a_write_resumes_to_the_same_result(
    pattern, clean_run, lps, tmp_path, monkeypatch
):
    def kill_during_write(partial, path):
        if not path.match(pattern):
            return os.replace(partial, path)  # noqa: PTH105
        half = partial.read_bytes()[: partial.stat().st_size // 2]
        partial.with_name(re.sub(r"\w{8}(?=\.partial)", "0" * 8, partial.name)).write_bytes(half)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", kill_during_write)
        with pytest.raises(Killed):
            lps(*RUN, "--out", tmp_path)
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("checksums/[!.]*-*")}
    assert list(tmp_path.rglob("*.partial*"))
    assert lps(*RUN, "--out", tmp_path)[0] == 0
    assert read_outcome(tmp_path) == read_outcome(clean_run)
    assert finished == {file: file.stat().st_mtime_ns for file in finished}


@pytest.mark.parametrize("damage", ["a flipped bit", "truncated"])
@pytest.mark.parametrize("pattern", STAGE_FILES)
def test_a_damaged_file_is_named_and_deleting_it_repairs_the_run(
    pattern, damage, clean_run, lps, tmp_path
):
    shutil.copytree(clean_run, tmp_path, dirs_exist_ok=True)
    file = min(tmp_path.glob(pattern))
    if not pattern.startswith(("checkpoints", "records")):  # it is read only to make the next file
        later = {"episodes": "demos-*", "demos-*": "cache/*/index*"}.get(pattern.split("/")[0])
        for later_pattern in filter(
            None, (later, later and "cache/*/index*", "checkpoints/policy-*")
        ):
            for output in list(tmp_path.glob(later_pattern)):
                output.unlink()
    content = bytearray(file.read_bytes())
    content[-20] ^= 1
    file.write_bytes(content if damage == "a flipped bit" else content[: len(content) // 2])
    status, _, error = lps(*RUN, "--out", tmp_path)
    assert (status, error.count("\n")) == (2, 1)
    assert f"{file} is damaged" in error
    assert (tmp_path / "episodes.csv").read_text() == (clean_run / "episodes.csv").read_text()
    file.unlink()
    assert lps(*RUN, "--out", tmp_path)[0] == 0
    assert read_outcome(tmp_path) == read_outcome(clean_run)


@pytest.mark.parametrize(
    "pattern",
    ["checksums/policy-*", "checksums/outputs.json", "run.json", "success.png", "episodes.csv"],
)
def test_following_the_advice_for_a_damaged_index_or_output_repairs_the_run(
    pattern, clean_run, lps, tmp_path
):
    shutil.copytree(clean_run, tmp_path, dirs_exist_ok=True)
    min(tmp_path.glob(pattern)).write_text("{")
    status, _, error = lps(*RUN, "--out", tmp_path)
    assert (status, error.count("\n")) == (2, 1)
    for file in [*tmp_path.glob("*.*"), *tmp_path.glob("checksums/*")]:
        if file.name in error:
            file.unlink()
    assert lps(*RUN, "--out", tmp_path)[0] == 0
    assert read_outcome(tmp_path) == read_outcome(clean_run)


def test_following_the_advice_for_damaged_training_progress_repairs_the_run(
    clean_run, lps, tmp_path
):
    shutil.copytree(clean_run, tmp_path, dirs_exist_ok=True)
    policy = min(tmp_path.glob("checkpoints/policy-*.safetensors"))
    progress = policy.rename(policy.with_suffix(".unfinished.safetensors"))
    progress.write_bytes(progress.read_bytes()[:100])
    assert f"{progress}" in lps(*RUN, "--out", tmp_path)[2]
    progress.unlink()
    assert lps(*RUN, "--out", tmp_path)[0] == 0
    assert read_outcome(tmp_path) == read_outcome(clean_run)


def test_a_run_with_no_simulator_rebuilds_a_deleted_cache(
    short_runs, lps, tmp_path, sliding_episode
):
    robomimic.write(demos := tmp_path / "demos.hdf5", map(sliding_episode, range(3)), {})
    arguments = *RUN, "--methods", "bc", "--demos", demos, "--out", tmp_path / "run"
    assert lps(*arguments)[0] == 0
    expected = (tmp_path / "run" / "held_out.json").read_text()
    for file in tmp_path.glob("run/cache/*/images.u8"):
        file.unlink()
    assert lps(*arguments)[0] == 0
    assert (tmp_path / "run" / "held_out.json").read_text() == expected
    manifest = json.loads((tmp_path / "run" / "run.json").read_text())
    assert [manifest["task"], manifest["arm"], manifest["recipe"]["task"]] == [None] * 3
    assert manifest["recipe"]["demos"] == 3


def test_failed_episodes_are_trained_on_and_never_held_out(
    short_runs, lps, tmp_path, sliding_episode
):
    def run_with_failures(name, failed_indices):
        episodes = [sliding_episode(index, 12 + index) for index in range(4)]
        for index in failed_indices:
            episodes[index] = replace(episodes[index], failed=True, rewards=np.zeros(12 + index))
        robomimic.write(demos := tmp_path / f"{name}.hdf5", episodes, {})
        return lps(*RUN, "--methods", "bc", "--demos", demos, "--out", tmp_path / name)

    assert run_with_failures("some", [1])[0] == 0
    caches = map(Dataset, tmp_path.glob("some/cache/*"))
    assert sorted(cache.lengths.tolist() for cache in caches) == [[12, 13, 15], [14]]
    assert "none to clone" in run_with_failures("all", range(4))[2]


def test_a_crop_reaches_the_agent_and_is_refused_where_raw_frames_would_be_ambiguous(
    short_runs, lps, tmp_path, sliding_episode
):
    for size in (48, 32):
        episodes = [sliding_episode(index, size=size) for index in range(2)]
        robomimic.write(demos := tmp_path / f"{size}.hdf5", episodes, {})
        arguments = "--methods", "bc", "--demos", demos, "--crop", "0.5:0:1:0.5"
        error = lps(*RUN, *arguments, "--out", tmp_path / str(size))[2]
    assert "could not tell raw frames from cropped ones" in error
    assert Run.open(tmp_path / "48").agent("bc").policy.layout.crops == ("0.5:0:1:0.5",)


def test_a_users_column_is_kept_in_the_records_or_in_a_backup(clean_run, lps, tmp_path):
    shutil.copytree(clean_run, tmp_path, dirs_exist_ok=True)
    header, *rows = (path := tmp_path / "episodes.csv").read_text().replace(",", ";").splitlines()
    annotated = f"{header};note\n" + "".join(f"{row};seen\n" for row in rows)
    path.write_text(annotated)
    (own := tmp_path / ".notes.partial.txt").write_text("mine")
    assert lps(*RUN, "--out", tmp_path)[0] == 0
    assert (path.read_text(), own.read_text()) == (annotated, "mine")
    assert lps(*RUN, "--methods", "bc", "--out", tmp_path)[0] == 0
    assert path.read_text() == f"{header};note\n{rows[0]};seen\n"
    assert [backup.read_text() for backup in tmp_path.glob("episodes-*.csv")] == [annotated]


def test_running_again_in_a_format_1_run_keeps_its_results(short_runs, lps, tmp_path):
    shutil.copytree(stored := STORED / "1", tmp_path, dirs_exist_ok=True)
    assert lps(*RUN, "--methods", "bc", "--out", tmp_path)[0] == 0
    for name, backup in (("run.json", "run-*.json"), ("episodes.csv", "episodes-*.csv")):
        assert min(tmp_path.glob(backup)).read_bytes() == (stored / name).read_bytes()


def test_a_checkpoint_detects_its_own_damage_outside_its_run(clean_run, tmp_path):
    content = bytearray(min(clean_run.glob("checkpoints/policy-*.safetensors")).read_bytes())
    content[-20] ^= 1
    (tmp_path / "mine.safetensors").write_bytes(content)
    with pytest.raises(LpsError, match="is damaged"):
        DiffusionPolicy.load(tmp_path / "mine.safetensors")


@pytest.mark.parametrize("kind", [OSError, RuntimeError])
def test_a_write_to_a_full_disk_names_the_file_and_keeps_the_old_one(kind, tmp_path):
    def write_file():
        with store.write_atomically(path) as partial:
            partial.write_text("ne")
            raise kind(f"write failed: {os.strerror(errno.ENOSPC)}")

    store.write_text(path := tmp_path / "kept.txt", "old")
    with pytest.raises(OSError, match=r"disk is full, so .*kept\.txt"):
        write_file()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.txt", "old")]


def test_a_refused_write_gives_a_one_line_error_and_leaves_nothing_half_written(tmp_path):
    resource = pytest.importorskip("resource")  # a limit on file size stands in for the disk

    def run_with_limit(max_bytes):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

        command = [sys.executable, "-m", "lpslib", *RUN, "--methods", "bc", "--out", tmp_path]
        environment = os.environ | {"LPS_WORKERS": "1"}
        return subprocess.run(
            command, env=environment, preexec_fn=limit_file_size, capture_output=True, text=True
        )

    result = run_with_limit(150_000)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "File too large" in result.stderr
    assert not list(tmp_path.rglob("*.partial*"))
