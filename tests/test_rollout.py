from unittest.mock import Mock

import numpy as np
import pytest
import torch
from steering_fakes import ConstantPlanPolicy, DistanceJudge, RampPolicy

from lpslib.rollout import iterate_decisions, iterate_steps, run_episode, run_scored_episode
from lpslib.steering import Agent, SteeringConfig


class AccumulatorEnv:
    """The task is solved when the actions sum to at least 9."""

    max_steps = 7

    def reset(self, *, seed=None):
        self.seed, self.step_count, self.action_sum = seed, 0, 0
        return self.observe(), {}

    def advance(self, action):
        self.step_count += 1
        self.action_sum += action[0]
        return self.action_sum >= 9

    def observe(self):
        return {"step": self.step_count}


@pytest.mark.parametrize(
    ("needs_every_frame", "expected"),
    [(True, [(1, 1), (2, 2), (3, 3), (4, 1)]), (False, [(3, 3)])],
)
def test_the_judge_observes_frames_with_the_actions_that_led_to_them(needs_every_frame, expected):
    judge = DistanceJudge(2, needs_every_frame)
    agent = Agent(RampPolicy(), judge, SteeringConfig(plans=3, execute=3))
    assert run_episode(AccumulatorEnv(), agent, 0) == (True, 5)
    assert judge.observed == [(0, None), *expected]


def test_an_episode_ends_at_the_step_limit():
    agent = Agent(ConstantPlanPolicy(), None, SteeringConfig(execute=4))
    assert run_episode(AccumulatorEnv(), agent, 0) == (False, 7)


def test_steps_are_yielded_after_execution_and_decisions_before():
    env, agent = AccumulatorEnv(), Agent(RampPolicy(), None, SteeringConfig(execute=3))
    assert list(iterate_steps(env, agent, 0)) == [False] * 4 + [True]
    assert [env.step_count for _ in iterate_decisions(env, agent, 0)] == [0, 3]


def test_the_episode_seed_reaches_the_environment_and_the_policy():
    class RandomPolicy:
        def sample(self, observation, count, generator):
            return torch.rand(count, 8, 1, generator=generator)

    env = AccumulatorEnv()
    decision = next(iterate_decisions(env, Agent(RandomPolicy()), 5))
    expected = torch.rand(8, 1, generator=torch.Generator().manual_seed(5))
    assert (env.seed, decision.plan.tolist()) == (5, expected.tolist())


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.5, 0.9, 0.9, 1, 1], (True, 2, 1)),
        ([0.9] * 5, (True, 1, 0.9)),
        ([0.3] * 5, (False, 5, 0.3)),
    ],
)
def test_a_scored_episode_continues_past_success_until_its_score_is_full(scores, expected):
    class ScoredEnv:
        max_steps, score, steps = 5, 0.0, 0

        def reset(self, *, seed=None):
            return {}, {}

        def advance(self, action):
            self.score, self.steps = scores[self.steps], self.steps + 1
            return self.score > 0.8

        def observe(self):
            return {}

    env, policy = ScoredEnv(), Mock(sample=Mock(return_value=np.zeros((1, 8, 1))))
    assert run_scored_episode(env, Agent(policy), 0) == expected
    assert env.steps == (4 if 1 in scores else 5)
