"""Files that a release wrote, kept as they were. Each directory is one format version."""

import json

import numpy as np
import pytest
from paths import STORED

from lpslib.agents import Run
from lpslib.errors import LpsError
from lpslib.evaluate import hash_agent_config
from lpslib.formats import robomimic
from lpslib.formats.sources import load_demonstrations
from lpslib.records import read_records
from lpslib.train.dataset import Dataset

VERSIONS = sorted(STORED.iterdir())
pytestmark = pytest.mark.parametrize("directory", VERSIONS, ids=lambda directory: directory.name)


def read_expected(directory):
    return json.loads((directory / "expected.json").read_text())


def test_stored_agents_decide_as_they_did(directory):
    run, observation = Run.open(directory), Dataset(directory / "cache").observation(0)
    for method, expected in read_expected(directory)["decisions"].items():
        agent = run.agent(method)
        agent.reset(observation, 0)
        decision = agent.decide()
        assert decision.actions[0] == pytest.approx(expected["action"], abs=1e-4)
        assert decision.scores.max() == pytest.approx(expected["best score"], abs=1e-4)


def test_stored_demonstrations_open_whole(directory):
    path, expected = directory / "demos.hdf5", read_expected(directory)
    for (episode,) in (robomimic.read(path), load_demonstrations(path, 32)):
        assert sum(np.sum(video) for video in episode.frames.values()) == expected["pixel sum"]
        assert episode.actions[-1] == pytest.approx(expected["last action"], abs=1e-6)
        assert episode.success
        assert (episode.action_type, episode.failed) == ("delta_pose", False)


def test_stored_records_still_name_their_agents(directory):
    run, records = Run.open(directory), read_records(directory / "episodes.csv")
    assert {record.method: record.config for record in records} == {
        name: hash_agent_config(run.checkpoints(name), run.steering(name), "fast")
        for name in run.agents
    }


def test_stored_models_are_saved_again_without_change(directory, tmp_path):
    original = Run.open(directory).agent("lps-sim").judge.model
    original.save(tmp_path / "model.safetensors")
    reloaded = type(original).load(tmp_path / "model.safetensors")
    assert (reloaded.config, reloaded.layout) == (original.config, original.layout)
    assert original.config.deterministic_size == 16
    for name, tensor in original.state_dict().items():
        assert tensor.equal(reloaded.state_dict()[name])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "has format 3"),
        ({"demos": "many"}, "demos: Input should be a valid integer"),
        ({"tsk": "lift"}, "unknown key tsk"),
        ({"agents": {"bc": {"checkpoints": {}}}}, "missing key agents.bc.steering"),
    ],
)
def test_an_invalid_manifest_is_refused_by_key(change, cause, directory, tmp_path):
    manifest = json.loads((directory / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(manifest | change))
    with pytest.raises(LpsError, match=cause):
        Run.open(tmp_path)
