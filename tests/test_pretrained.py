"""The pretrained agents, their records, and the diagnostics and examples that use them."""

import json
import re
from itertools import islice

import numpy as np
import pytest
import torch

from lpslib import diagnostics
from lpslib.agents import Run
from lpslib.evaluate import hash_agent_config
from lpslib.records import REPORT_SEEDS, read_records
from lpslib.rollout import run_episode
from lpslib.sim import TASKS, make_env, shared_env
from lpslib.sim.pusht.drawing import PUSHERS, draw_state
from lpslib.sim.pusht.env import sample_start_state
from lpslib.sim.tasks import PLANAR_TASKS
from lpslib.store import DATA
from lpslib.world_model.keypoint_encoder import KeypointEncoder


@pytest.mark.parametrize("task", TASKS)
def test_records_match_the_config_hashes_of_the_pretrained_agents(task):
    run, records = Run.shipped(task), read_records(DATA / "results" / f"{task}.csv")
    for method in run.agents:
        run.agent(method)
        agent_records = [
            record for record in records if run.has_record(record) and record.method == method
        ]
        assert [record.episode_seed for record in agent_records] == list(
            REPORT_SEEDS[: run.experiment_config["episodes"]]
        )
        expected = hash_agent_config(run.checkpoints(method), run.steering(method), "fast")
        assert {record.config for record in agent_records} == {expected}


def test_the_pretrained_agents_fit_in_32_megabytes():
    assert 0 < sum(file.stat().st_size for file in DATA.glob("agents/**/*.*")) < 32e6


def test_evaluate_uses_the_pretrained_agents(lps):
    arguments = "--task can --methods lps-plus --episodes 4 --first-seed 70000 --json"
    status, stdout, _ = lps("evaluate", *arguments.split())
    episodes = json.loads(stdout)["episodes"]
    assert (status, [episode["seed"] for episode in episodes]) == (0, [70000, 70001, 70002, 70003])
    assert sum(episode["success"] for episode in episodes) >= 3


def run_examples(page_name):
    page, namespace = (DATA.parent / "docs" / page_name).read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    return namespace


def test_the_manuals_examples_run():
    assert run_examples("steering.md")["outcomes"].shape == (4,)
    assert 0 < run_examples("pusht.md")["step_count"] <= 300


@pytest.mark.parametrize("task", PLANAR_TASKS)
def test_the_pretrained_push_t_agents_solve_new_start_states(task):
    env, agent = make_env(task), Run.shipped(task).agent("lps-plus")
    assert sum(run_episode(env, agent, seed)[0] for seed in range(70_000, 70_008)) >= 5


@pytest.mark.parametrize("pusher", PUSHERS)
def test_the_pretrained_keypoints_stay_on_the_same_parts_with_every_pusher(pusher):
    encoder = KeypointEncoder.load(Run.shipped("pusht").checkpoints("lps-plus")["keypoint_encoder"])
    states = np.stack([sample_start_state(np.random.default_rng(seed)) for seed in range(50)])
    frames = np.stack([draw_state(state, 64, pusher) for state in states])
    points = encoder(torch.as_tensor(frames)[:, None]).detach().numpy() @ [1, 1j]
    in_block = (points[:, 1:] - (states[:, 2:4] @ [1, 1j])[:, None]) * np.exp(-1j * states[:, 4:])
    assert np.median(abs(points[:, 0] - states[:, :2] @ [1, 1j])) < 4  # half a pixel
    assert np.median(abs(in_block - in_block.mean(0)), axis=0).max() < 4


def test_diagnostics_match_hand_computed_values():
    assert diagnostics.diversity(np.array([[[1.0, 5]], [[3, 5]]])) == 0.5
    assert diagnostics.headroom(np.array([-10.0, -20, -30])) == 10
    for outcomes, agreement in (([1, 5, 6], 1), ([3, 2, 1], -1), ([2, 2, 2], 0)):
        assert diagnostics.rank_agreement(np.arange(3), np.array(outcomes)) == agreement


def test_probes_rank_a_reversed_plan_lower_and_do_not_alter_the_episode():
    env, agent = shared_env("can", "panda", 64), Run.shipped("can").agent("lps-plus")
    expected_steps = run_episode(env, agent, 70000)[1]
    episode = diagnostics.probes(env, agent, 70000)
    probe = next(islice(episode, 1, None))
    chosen_plan = probe.decision.plan
    reversed_plan = chosen_plan * [-1, -1, -1, 1, 1, 1, 1]
    assert probe.outcome(chosen_plan) == probe.outcome(chosen_plan) > probe.outcome(reversed_plan)
    plans = [chosen_plan, reversed_plan.astype(np.float32)]
    real = [diagnostics.real_flow(probe.real_frames(plan)) for plan in plans]
    imagined = diagnostics.imagined_flow(agent.judge, chosen_plan)
    assert np.abs(imagined - real[0]).mean() < np.abs(imagined - real[1]).mean()
    for _ in episode:
        pass
    assert env.steps == expected_steps


def test_plans_longer_than_the_forecast_are_scored_by_their_prefix():
    agent, plans = Run.shipped("can").agent("lps-plus"), torch.rand(3, 24, 7)
    agent.reset(shared_env("can", "panda", 64).reset(seed=70000)[0])
    with torch.inference_mode():
        assert torch.equal(agent.judge.score(plans), agent.judge.score(plans[:, :16]))
