"""The Push-T tasks through `lps run`, `lps evaluate` and `lps grid`, on a generated store."""

import json

import pytest
import torch
from model_fixtures import assert_close
from pusht_fixtures import write_store

from lpslib.agents import Run
from lpslib.formats.sources import scan_source
from lpslib.records import read_records
from lpslib.sim.pusht.drawing import PUSHERS
from lpslib.studies import ladder
from lpslib.train.dataset import Dataset

pytestmark = pytest.mark.usefixtures("in_process_workers")
SMOKE = ("--preset", "smoke", "--episodes", 1, "--image-size", 32)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("store") / "push.zarr")


def open_cache(directory, name):
    (path,) = directory.glob(f"cache/flow-{name}-*")
    return Dataset(path)


@pytest.mark.parametrize("task", ["pusht", "pusht-state"])
def test_a_run_splits_the_file_into_demonstrations_and_videos(task, store, lps, tmp_path):
    methods = (
        "bc,lps-scratch,lps-sim,lps-eef,lps-plus" if task == "pusht-state" else "lps-sim,lps-plus"
    )
    options = ("--task", task, "--demos", store, "--methods", methods, "--out", tmp_path)
    status, stdout, _ = lps("run", *SMOKE, *options)
    assert (status, "score" in stdout) == (0, True)
    records = read_records(tmp_path / "episodes.csv")
    assert [(r.task, r.demos, r.method) for r in records] == [
        (task, 2, name) for name in methods.split(",")
    ]

    demos, videos = open_cache(tmp_path, "demos"), open_cache(tmp_path, "videos")
    positions = torch.cat(
        [torch.tensor(scan_source(store).read_column(i, "agent_pos")) for i in range(5)]
    )
    assert_close(demos.positions, positions[:60])
    assert (len(videos), videos.actions.numel(), videos.rewards.any()) == (90, 0, False)
    if task == "pusht":
        assert (demos.layout.proprio_keys, videos.layout.proprio_keys) == (("agent_pos",), ())
        for row, (_, color) in zip((0, 30, 60), list(PUSHERS.values())[1:], strict=True):
            x, y = (positions[60 + row] / 16).long()
            assert_close(videos.images[torch.tensor(row)][0, y, x].float(), color, atol=110)
    else:
        assert_close(videos.positions, positions[60:])

    _, stdout, _ = lps("evaluate", tmp_path, "--episodes", 1, "--json")
    assert [episode["score"] for episode in json.loads(stdout)["episodes"]] == [
        r.score for r in records
    ]
    assert Run.open(tmp_path).task == task


def test_a_grid_takes_its_demonstrations_from_a_file(store, lps, tmp_path):
    axes = ("--task", "pusht-state", "--method", "bc", "--demos", "2,4", "--out", tmp_path)
    assert lps("grid", *SMOKE, *axes, "--demo-files", store)[0] == 0
    records = read_records(tmp_path / "results/pusht-state.csv")
    assert sorted(record.demos for record in records) == [2, 4]  # cells can end in either order
    assert "lps download pusht" in lps("grid", *SMOKE, *axes)[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--task pusht", "lps download pusht"),
        ("--demos {0} --task can", "does not show the simulator's can task"),
        ("--demos {0} --demo-count 6", "from 1 to 5"),
        ("--demos {0} {0}", "has the same contents"),
        ("--demos {0} --methods bc-flow", "bc-flow is not defined for pusht"),
        ("--demos {0} --pretrain {0}", "--pretrain is not used"),
        ("--demo-count 3", "--demos PATH is needed for --demo-count"),
    ],
)
def test_unsupported_options_are_refused(options, cause, store, lps, tmp_path):
    status, _, stderr = lps("run", *SMOKE, "--out", tmp_path, *options.format(store).split())
    assert (status != 0, cause in stderr) == (True, True)


def test_every_rung_and_control_is_recorded(store, tmp_path, monkeypatch):
    monkeypatch.setattr(ladder, "OUTCOME_EPISODES", 1)
    monkeypatch.setattr(ladder, "LADDER_PLANS", 2)
    specs = ladder.build_specs(store, "smoke", episodes=1)
    for study in ("ladder", "controls", "controls"):  # a repeated study replaces its records
        ladder.run_study(study, specs, tmp_path, tmp_path)
    rungs = read_records(tmp_path / "ladder.csv")
    assert [record.method for record in rungs] == list(ladder.define_rungs(*specs))
    assert [(r.task, r.method) for r in read_records(tmp_path / "controls.csv")] == [
        (task, name) for task in ("pusht", "pusht-state") for name in ("bc-video", "static-block")
    ]
