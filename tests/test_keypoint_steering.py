"""The cost-to-go, the keypoint judge, and the oracles that replace their parts."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from model_fixtures import assert_close, build_dataset
from pusht_fixtures import build_play_dataset

from lpslib import oracles, paper
from lpslib.episodes import Episode
from lpslib.keypoint_steering import CostToGo, CostToGoConfig, KeypointJudge, list_anchors
from lpslib.sim import make_env
from lpslib.steering import Agent, SteeringConfig
from lpslib.train import Schedule, train
from lpslib.value import Value, ValueConfig
from lpslib.world_model.keypoint_dynamics import (
    KeypointDynamics,
    KeypointDynamicsConfig,
    get_points,
)

pytestmark = pytest.mark.usefixtures("seeded_torch")


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    return build_play_dataset(tmp_path_factory.mktemp("play"), range(3))


def build_dynamics(dataset):
    model = KeypointDynamics(KeypointDynamicsConfig(width=8), dataset.layout)
    model.fit_scales(dataset)
    model.fit_demonstrations(dataset)
    return model.requires_grad_(False)


def build_straight_episode(final_x, length=3):
    """Return an episode in which the effector and one object move along x, at 1 per step."""
    positions = np.stack([final_x - np.arange(length)[::-1], np.zeros(length)], axis=1)
    proprio = {"agent_pos": positions, "keypoints": positions + np.array([0, 1])}
    return Episode({}, positions + np.array([1, 0]), proprio, action_type="position")


def test_anchors_cost_their_steps_to_go_and_their_episodes_distance_from_the_goal(tmp_path):
    demos = build_dataset(tmp_path / "demos", map(build_straight_episode, [10, 14]))
    videos = build_dataset(tmp_path / "videos", [build_straight_episode(7)])
    anchors, costs = list_anchors([demos, videos], torch.tensor(2.0))
    # The goal is x = 12. Each episode adds a final state with the object there, at no cost.
    assert (anchors[:, 2] / 2).tolist() == [8, 9, 10, 12, 13, 14, 12, 12, 5, 6, 7, 12]
    assert costs.tolist() == [6, 5, 4, 6, 5, 4, 0, 0, 12, 11, 10, 0]


def test_the_cost_prefers_progress_along_the_experts_path(tmp_path):
    demos = build_dataset(tmp_path, [build_straight_episode(40, length=40)])
    model = build_dynamics(demos)
    model.effector_head.weight.copy_(torch.eye(2))
    cost = CostToGo(CostToGoConfig(width=32, rollouts=500), demos.layout)
    examples = cost.build_examples(model, [demos], [demos])
    train(cost, lambda batch: cost.loss(*examples, batch), Schedule(300, 128, 1e-2))
    early, late = get_points(demos)[[5, 30]]
    deviated = late + torch.tensor([[0, 12], [0, 0]])
    scores = cost.score(model.to_states(torch.stack([late, early, deviated])[:, None]))
    assert scores[0] > scores[1:].max() + 1


def test_the_judge_imagines_the_states_that_the_value_trains_on(play):
    model, plans = build_dynamics(play), 512 * torch.rand(3, 4, 2)
    judge = KeypointJudge(model, Value(ValueConfig(model.state_size), play.layout))
    for index in range(4):
        judge.observe(play.observation(index), play.actions[index - 1].numpy() if index else None)
    _, imagined = paper.imagine_branches(model, play, torch.tensor([3, 3, 3]), plans)
    assert_close(judge.imagine(plans), imagined[:, 1:-1], atol=1e-4)
    assert_close(judge.score(plans), judge.value.score(imagined[:, 1:-1]), atol=1e-4)


def test_the_judge_encodes_only_the_frames_that_it_scores(play):
    model, locate_objects = build_dynamics(play), Mock(return_value=torch.zeros(4, 2))
    judge = KeypointJudge(model, CostToGo(CostToGoConfig(), play.layout), locate_objects)
    for index in range(4):
        judge.observe(play.observation(index), np.zeros(2) if index else None)
    judge.score(torch.zeros(2, 4, 2))
    judge.score(torch.zeros(2, 4, 2))
    assert locate_objects.call_count == 1
    assert_close(model.to_points(judge.state)[0, 0], play.positions[3], atol=1e-3)


def test_the_oracles_read_the_truth_and_leave_the_episode_unchanged(play):
    env, model = make_env("pusht"), build_dynamics(play)
    judge = oracles.SimulatorJudge(env, model, Value(ValueConfig(model.state_size), play.layout))
    judge.observe(env.reset(seed=0)[0], None)
    points = get_points(play)
    assert_close(model.to_points(judge.state)[0], points[0], atol=1e-3)
    for _ in range(2):
        imagined = judge.imagine(play.actions[None, :60])
        assert_close(model.to_points(imagined)[0], points[1:61], atol=0.01)


def test_true_returns_discount_the_steps_until_success(monkeypatch):
    env = make_env("pusht-state")
    env.max_steps = 4
    outcomes = iter([False, False, True] + [False] * 4)
    monkeypatch.setattr(env, "advance", lambda action: next(outcomes))
    policy = Mock(sample=Mock(return_value=np.zeros((1, 2, 2))))
    agent = Agent(policy, None, SteeringConfig(execute=2))
    points, returns = oracles.record_outcomes(env, agent, [0, 1], discount=0.5)
    assert (points.shape, returns.tolist()) == ((7, 5, 2), [0.25, 0.5, 1, 0, 0, 0, 0])
