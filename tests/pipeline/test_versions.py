"""A stage whose smoke output changes must get a new version, or caches would go stale.

Each stage runs on fixed inputs, and a summary of its output is compared with `stage_outputs.json`.
After incrementing a version, record the new output with LPS_RECORD_STAGES=1.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from paths import STORED
from pusht_fixtures import write_store

from lpslib.agents import Run
from lpslib.evaluate import simulation
from lpslib.formats import robomimic
from lpslib.pipeline import data_jobs, keypoint_jobs, training_jobs
from lpslib.pipeline.evaluation_stages import define_evaluation
from lpslib.pipeline.methods import METHODS
from lpslib.pipeline.presets import PRESETS
from lpslib.pipeline.scheduler import find_pending_stages
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.training_stages import define_checkpoints, define_policy
from lpslib.pipeline.user_files import UserFile
from lpslib.pipeline.versions import STAGE_VERSIONS
from lpslib.records import read_records
from lpslib.sim import TASKS, shared_env
from lpslib.train import Schedule
from lpslib.train.cache import INDEX_FILE
from lpslib.train.checkpoint import read_tensors
from lpslib.train.dataset import Dataset

RECORDED = Path(__file__).with_name("stage_outputs.json")
STORED_RUN = STORED / "1"
DEMOS, CACHE = STORED_RUN / "demos.hdf5", STORED_RUN / "cache" / INDEX_FILE
SMOKE = PRESETS["smoke"]
TRAINING = {"training": training_jobs.TrainingConfig(Schedule(6, 4), seed=0), "device": "cpu"}
SIMULATED = ("collect_shard", "cache_demonstrations", "evaluate_to_file")


def summarize_array(values, tolerance=1e-3):
    """The mean magnitude and two random projections, in units of the allowed rounding error."""
    values = np.asarray(values, np.float64).ravel()
    if not values.size:
        return []
    directions = np.random.default_rng(0).standard_normal((2, values.size))
    summary = [np.abs(values).mean(), *(directions @ values / np.sqrt(values.size))]
    return [values.size * 10, *(round(value / tolerance, 2) for value in summary)]


def summarize_episodes(path):
    episodes = list(robomimic.read(path))
    summary = {
        name: summarize_array(np.concatenate([getattr(episode, name) for episode in episodes]))
        for name in ("actions", "rewards", "states")
    }
    frames = np.concatenate([video for episode in episodes for video in episode.frames.values()])
    return summary | {"frames": summarize_array(frames, tolerance=4)}  # renderers differ a little


def summarize_cache(path, tolerance=1e-3):
    data = Dataset(path.parent)
    rows = torch.arange(len(data))
    columns = {
        name: summarize_array(getattr(data, name), tolerance)
        for name in ("actions", "proprio", "rewards")
    }
    return columns | {
        "images": summarize_array(data.images[rows], tolerance=4),
        "flow": summarize_array(data.flow[rows], tolerance=0.02),
    }


def summarize_model(path):
    history = json.loads(path.with_suffix(".losses.json").read_text())
    losses = [np.arcsinh(row[name]) for row in history for name in row]
    files = sorted(path.parent.glob("*.safetensors"))
    tensors = [tensor for file in files for tensor in read_tensors(file)[0].values()]
    weights = torch.cat([tensor.double().flatten() for tensor in tensors]).sort().values
    return {"losses": summarize_array(losses, 1e-4), "weights": summarize_array(weights, 2e-4)}


def get_stored_checkpoint(role):
    run = Run.open(STORED_RUN)
    return next(run.checkpoints(name)[role] for name in run.agents if role in run.checkpoints(name))


def run_data_stage(name, directory):
    file, index = directory / "episodes.hdf5", directory / INDEX_FILE
    if name == "collect_shard":
        data_jobs.collect_shard(file, "lift", "panda", "demo", image_size=32, shard=0, count=1)
        return summarize_episodes(file)
    if name == "join_shards":
        data_jobs.join_shards(file, [DEMOS, DEMOS])
        return summarize_episodes(file)
    if name == "cache_recordings":
        data_jobs.cache_recordings(index, [DEMOS], "all")
    elif name == "cache_demonstrations":
        data_jobs.cache_demonstrations(index, [UserFile.from_path(DEMOS)], 1, 32, "all")
    else:
        video = UserFile.from_path(DEMOS, as_video=True)
        data_jobs.cache_videos(index, video, image_size=32, fps=10, cameras=["scene", "wrist"])
    return summarize_cache(index)


def run_training_stage(name, directory):
    videos = {"videos": [CACHE], "weights": None}
    world_model = {"config": SMOKE.world_model}
    arguments = {
        "train_policy": {"demos": CACHE, "config": SMOKE.policy},
        "pretrain_world_model": videos | world_model | {"action_dim": 7, "on_flow": True},
        "fine_tune_world_model": world_model
        | {"demos": CACHE, "policy": get_stored_checkpoint("policy"), "pretrained": None}
        | {"value_config": SMOKE.value},
        "train_flow_alignment": {"demos": CACHE, "config": SMOKE.alignment},
        "train_foresight": videos | {"demos": CACHE, "config": SMOKE.foresight},
    }[name]
    if name == "train_foresight":
        arguments["alignment"] = directory / "input" / "alignment.safetensors"
        training_jobs.train_flow_alignment(
            arguments["alignment"], CACHE, SMOKE.alignment, **TRAINING
        )
    getattr(training_jobs, name)(directory / "model.safetensors", **arguments, **TRAINING)
    return summarize_model(directory / "model.safetensors")


def run_planar_stage(name, directory):
    """Run the stages of `lps-plus` on Push-T up to `name`, each on the previous one's output."""
    frames, points = (directory / cache / INDEX_FILE for cache in ("frames", "points"))
    encoder, dynamics, cost = (directory / model / "m.safetensors" for model in "abc")
    files = [UserFile.from_path(write_store(directory / "push.zarr"))]
    steps = {
        "cache_redrawn": (frames, files, (0, 2), "pusht", ["disk", "square"], 32, "all"),
        "train_keypoint_encoder": (encoder, frames, [], SMOKE.keypoint_encoder, *TRAINING.values()),
        "cache_keypoints": (points, frames, encoder),
        "train_keypoint_dynamics": (
            dynamics,
            points,
            [],
            SMOKE.keypoint_dynamics,
            *TRAINING.values(),
        ),
        "train_cost_to_go": (cost, [points], [], dynamics, SMOKE.cost_to_go, *TRAINING.values()),
    }
    for job, (path, *arguments) in steps.items():
        getattr(data_jobs if job == "cache_redrawn" else keypoint_jobs, job)(path, *arguments)
        if job == name:
            return summarize_model(path) if job.startswith("train") else summarize_cache(path, 0.5)
    raise AssertionError(name)


def run_evaluation_stage(directory, monkeypatch):
    run, env, summary = Run.open(STORED_RUN), shared_env("lift", "panda", 32), {}
    monkeypatch.setattr(env, "max_steps", 8)
    for method in run.agents:
        steering = replace(run.steering(method), execute=4)
        config, path = (
            simulation.EvaluationConfig("lift", "panda", 1, method, 0, steering),
            directory / "r.csv",
        )
        simulation.evaluate_to_file(path, config, [70_000], "cpu", **run.checkpoints(method))
        (record,) = read_records(path)
        summary[method] = [record.success * 10, record.steps * 10, *summarize_array(env.state())]
    return summary


def find_changes(recorded, current):
    return sorted(
        key
        for key in recorded.keys() | current.keys()
        if len(recorded.get(key, ())) != len(current.get(key, ()))
        or not np.allclose(recorded[key], current[key], rtol=0, atol=1)
    )


@pytest.mark.parametrize("name", STAGE_VERSIONS)
def test_output_changes_only_with_the_version(name, tmp_path, monkeypatch):
    # Train in float32, so that every CPU gives the same output.
    monkeypatch.setattr("lpslib.train.loop.has_bfloat16", lambda device: False)
    monkeypatch.setattr("lpslib.pipeline.training_jobs.release_shared_env", lambda: None)
    if name == "evaluate_to_file":
        output = run_evaluation_stage(tmp_path, monkeypatch)
    elif name == "cache_redrawn" or hasattr(keypoint_jobs, name):
        output = run_planar_stage(name, tmp_path)
    else:
        output = (run_training_stage if hasattr(training_jobs, name) else run_data_stage)(
            name, tmp_path
        )
    version = [STAGE_VERSIONS[name], TASKS["lift"].simulator_version if name in SIMULATED else None]
    stages = json.loads(RECORDED.read_text())
    if stages.get(name, {}).get("version") != version and os.environ.get("LPS_RECORD_STAGES"):
        stages[name] = {"version": version, "output": output}
        lines = (
            f"{json.dumps(key)}: {json.dumps(stages[key])}"
            for key in STAGE_VERSIONS
            if key in stages
        )
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if stages[name]["version"][1] != version[1]:
        pytest.skip(f"recorded under {stages[name]['version'][1]}; set LPS_RECORD_STAGES=1")
    assert stages[name]["version"] == version, "record the new version with LPS_RECORD_STAGES=1"
    changes = find_changes(stages[name]["output"], output)
    assert not changes, f"the output changed in {changes}; increment STAGE_VERSIONS[{name!r}]"


def list_keys(method, directory):
    stages = find_pending_stages([define_evaluation(RunSpec(SMOKE), method)], directory)
    return {stage.name: stage.key for stage in stages}


def test_a_new_version_changes_the_keys_of_its_stage_and_those_after_it(tmp_path, monkeypatch):
    before = list_keys("lps-sim", tmp_path)
    monkeypatch.setitem(STAGE_VERSIONS, "pretrain_world_model", 99)
    changed = {name for name, key in list_keys("lps-sim", tmp_path).items() if key != before[name]}
    assert changed == {"pretrained-sim", "world-model-sim", "evaluate-lps-sim"}


@pytest.mark.parametrize("method", METHODS)
def test_a_new_simulator_changes_every_key_of_a_simulated_run(method, tmp_path, monkeypatch):
    before = list_keys(method, tmp_path)
    monkeypatch.setattr(type(TASKS["lift"]), "simulator_version", "mujoco-9")
    assert set(before.values()).isdisjoint(list_keys(method, tmp_path).values())


@pytest.mark.parametrize("method", METHODS)
def test_changing_the_steering_changes_only_the_evaluation_keys(method):
    specs = RunSpec(SMOKE), RunSpec(SMOKE.with_options(execute=1))
    first, second = ([s.key for s in define_checkpoints(spec, method).values()] for spec in specs)
    assert first == second
    assert len({define_evaluation(spec, method)[0].key for spec in specs}) == 2


def test_methods_share_a_policy_and_training_seeds_do_not():
    spec = RunSpec(SMOKE)
    assert define_checkpoints(spec, "lps-plus")["policy"].key == define_policy(spec).key
    assert define_policy(RunSpec(replace(SMOKE, seed=1))).key != define_policy(spec).key
