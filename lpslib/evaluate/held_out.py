"""Validate agents without a simulator, on demonstrations that were held out of training."""

import math
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lpslib.agents import Run
from lpslib.policy import DiffusionPolicy
from lpslib.records import format_markdown_table
from lpslib.steering import Agent
from lpslib.train.dataset import Dataset

FORMAT = 1
MAX_DECISIONS = 200
TRAINING_PLAN_COUNT = 1000
NEGATIVE_PLAN_COUNT = 32


def _validate_agent(agent: Agent, data: Dataset, training_plans: Tensor) -> dict[str, float | None]:
    policy, judge = agent.policy, agent.judge
    assert isinstance(policy, DiffusionPolicy)
    normalize = policy.actions.robot
    plan_errors, baseline_errors, preferences = [], [], []
    frames = data.get_expert_frames()
    stride = math.ceil(len(frames) / MAX_DECISIONS)
    for index, frame in enumerate(frames):
        if frame == data.episode_start[frame]:
            agent.reset(data.observation(frame))
        elif agent.needs_every_frame or index % stride == 0:
            agent.observe(data.observation(frame), data.actions[frame - 1].numpy())
        if index % stride:
            continue
        target = data.actions[data.get_window(frame, policy.config.horizon)]
        plans = torch.stack([torch.as_tensor(agent.decide().plan), training_plans.mean(0)])
        errors = (normalize(plans) - normalize(target)).abs().mean((1, 2))
        plan_errors.append(float(errors[0]))
        baseline_errors.append(float(errors[1]))
        if judge:
            negatives = training_plans[torch.randint(len(training_plans), (NEGATIVE_PLAN_COUNT,))]
            scores = judge.score(torch.cat([target[None], negatives])).numpy()
            preferences.append(float(np.mean(np.sign(scores[0] - scores[1:]) + 1) / 2))
    return {
        "decisions": len(plan_errors),
        "plan_error": fmean(plan_errors),
        "average_plan_error": fmean(baseline_errors),
        "prefers_demonstrated": fmean(preferences) if preferences else None,
    }


@torch.no_grad()
def validate_agents(run: Run, training: Path, held_out: Path) -> dict[str, Any]:
    """Return the contents of `held_out.json`, given the two caches of demonstrations."""
    training_data, held_out_data, methods = Dataset(training), Dataset(held_out), {}
    for method in run.agents:
        torch.manual_seed(0)
        agent = run.agent(method)
        assert isinstance(agent.policy, DiffusionPolicy)
        frames = training_data.sample_expert_frames(TRAINING_PLAN_COUNT)
        plans = training_data.actions[training_data.get_window(frames, agent.policy.config.horizon)]
        methods[method] = _validate_agent(agent, held_out_data, plans)
    episode_count = int((~held_out_data.failed[held_out_data.episode_start.unique()]).sum())
    return {"format": FORMAT, "held_out_episodes": episode_count, "methods": methods}


def format_report(validation: dict[str, Any]) -> str:
    """Format the result of `validate_agents` as a table, with a note on how to read it."""
    rows = [["method", "decisions", "plan error", "of the average plan", "prefers demonstrated"]]
    for method, metrics in validation["methods"].items():
        errors = (f"{metrics[key]:.3f}" for key in ("plan_error", "average_plan_error"))
        fraction = metrics["prefers_demonstrated"]
        preference = "" if fraction is None else f"{fraction:.0%}"
        rows.append([method, str(metrics["decisions"]), *errors, preference])
    return (
        "No simulator has this task, so these are not success rates. "
        f"Held-out demonstrations: {validation['held_out_episodes']}.\n\n"
        f"{format_markdown_table(rows)}\n\n"
        "Plan error should be below the average plan's. A judge that guesses prefers the "
        "demonstrated plan to one from another time step 50% of the time."
    )
