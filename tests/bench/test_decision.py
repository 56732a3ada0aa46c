"""The optimized agent agrees with the benchmark's baseline agent. Nothing here is timed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from lpslib.agents import BFLOAT16_MIN_PLANS, Run, build_agent, quickened
from lpslib.bench.decision import BaselineAgent
from lpslib.sim import shared_env
from lpslib.train import has_bfloat16


def decide_with_both_agents(plan_count):
    """Return the optimized agent's decision, then the baseline's plans and scores."""
    run, observation = Run.shipped("can"), shared_env("can", "panda", 64).reset(seed=70000)[0]
    checkpoints = run.checkpoints("lps-sim")
    agent = quickened(
        build_agent(replace(run.steering("lps-sim"), plans=plan_count), **checkpoints)
    )
    agent.reset(observation, seed=5)
    noise = torch.randn(plan_count, 16, 7, generator=torch.Generator().manual_seed(5))
    plans, scores = BaselineAgent(**checkpoints).decide(observation, noise)
    return agent.decide(), plans.numpy(), scores.numpy()


def test_float32_plans_scores_and_choice_equal_the_baselines():
    decision, plans, scores = decide_with_both_agents(BFLOAT16_MIN_PLANS - 1)
    np.testing.assert_allclose(decision.plans, plans, atol=1e-4, equal_nan=False)
    # Only differences between scores affect a decision, so the tolerance is relative to their std.
    assert np.abs(decision.scores - scores).max() < 1e-3 * scores.std()
    np.testing.assert_allclose(decision.plan, plans[scores.argmax()], atol=1e-4)


@pytest.mark.parametrize("plan_count", [1, BFLOAT16_MIN_PLANS, 400])
def test_evaluated_agents_use_float32_at_every_plan_count(plan_count, monkeypatch):
    monkeypatch.setattr("lpslib.agents.has_bfloat16", lambda device: True)
    run = Run.shipped("can")
    agent = build_agent(
        replace(run.steering("lps-sim"), plans=plan_count), **run.checkpoints("lps-sim")
    )
    models = agent.policy, agent.judge.value
    assert {weight.dtype for model in models for weight in model.parameters()} == {torch.float32}


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="this CPU has no bfloat16")
def test_bfloat16_plans_and_ranking_are_close_to_the_baselines():
    decision, plans, scores = decide_with_both_agents(256)
    # The lower bound fails if the agent falls back to float32.
    assert 1e-3 < np.abs(decision.plans - plans).mean() / plans.std(0).mean() < 0.06
    assert spearmanr(decision.scores, scores).statistic > 0.98
    assert (decision.scores - scores).std() < 0.15 * scores.std()
    assert scores[decision.scores.argmax()] >= np.sort(scores)[-5]
