"""A policy and a judge with known outputs, for testing the agent and the rollout."""

import numpy as np
import torch


class ConstantPlanPolicy:
    """Plan n has the action n at each of its 4 steps."""

    def sample(self, observation, count, generator):
        return np.arange(count)[:, None, None] * np.ones((count, 4, 1))


class RampPolicy:
    """Every plan has the actions 1, 2, 3, 4."""

    def sample(self, observation, count, generator):
        return np.tile(np.arange(1.0, 5)[:, None], (count, 1, 1))


class DistanceJudge:
    """Scores a plan by its negative mean distance from `target`, and records its inputs."""

    action_range = torch.ones(1)

    def __init__(self, target, needs_every_frame=False):
        self.target, self.needs_every_frame = target, needs_every_frame
        self.observed, self.scored_plans = [], []

    def observe(self, observation, action):
        self.observed.append((observation["step"], None if action is None else float(action[0])))

    def score(self, plans):
        self.scored_plans.append(plans)
        return -(plans - self.target).abs().mean((1, 2))
