"""Foresight learns a forecast, and its judge prefers demonstrated plans."""

from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from model_fixtures import assert_close, build_dataset

from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.foresight import Foresight, ForesightConfig, ForesightJudge, PlanDataset
from lpslib.train import Schedule, train
from lpslib.train.pauses import find_pauses

pytestmark = pytest.mark.usefixtures("seeded_torch")
HORIZON, EPISODE_LENGTH, ZERO_SHIFT_ACTION = 4, 20, 100
CONFIG = ForesightConfig(channels=8, keypoints=4, appearance=8, horizon=HORIZON, width=32)


def build_cued_episode(seed):
    """Return a sliding texture whose tint shows the direction in which the demonstrator moves it.

    Each shift is 0 to 2 pixels at random, so the frame determines the direction and only the action
    determines the flow. Actions are offset by ZERO_SHIFT_ACTION, so they need normalization.
    """
    rng, direction = np.random.default_rng(seed), (-1) ** seed
    texture = cv2.resize(rng.integers(0, 192, (12, 48, 3), np.uint8), (192, 32))
    texture[..., 1 + direction] += 63
    shifts = direction * rng.choice(3, EPISODE_LENGTH, p=[0.2, 0.3, 0.5])
    offsets = 80 - np.concatenate([[0], shifts[:-1].cumsum()])
    frames = np.stack([texture[:, offset : offset + 32] for offset in offsets])
    return Episode({"scene": frames}, ZERO_SHIFT_ACTION + shifts[:, None], action_type="generic")


def build_model(dataset, config=CONFIG):
    torch.manual_seed(0)
    model = Foresight(config, dataset.layout)
    model.actions.fit(dataset)
    return model


def compute_losses(dataset, config=CONFIG):
    model = build_model(dataset, config)
    plan_dataset = PlanDataset(dataset)
    return model.loss(plan_dataset, plan_dataset, 32)


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    dataset = build_dataset(tmp_path_factory.mktemp("cued"), map(build_cued_episode, range(16)))
    model = build_model(dataset)
    plan_dataset = PlanDataset(dataset)
    train(
        model,
        lambda batch_size: model.loss(plan_dataset, plan_dataset, batch_size),
        Schedule(250, 16, 1e-2),
    )
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    """A dataset of new textures, and its (B, HORIZON) windows that end before an episode does."""
    episodes = map(build_cued_episode, range(100, 106))
    dataset = build_dataset(tmp_path_factory.mktemp("held_out"), episodes)
    start_indices = (torch.arange(len(dataset)) + HORIZON <= dataset.episode_end).nonzero()
    return dataset, start_indices + torch.arange(HORIZON)


def encode_windows(model, dataset, windows):
    """Return the features of each window's first frame, and its coded demonstrated plan."""
    images, proprio = dataset.images[windows[:, 0]], dataset.proprio[windows[:, 0]]
    return model.encode(images, proprio), model.actions(dataset.actions[windows], proprio)


def test_the_forecast_outperforms_the_mean_plan_on_held_out_frames(trained_model, held_out):
    features, plans = encode_windows(trained_model, *held_out)
    error = (trained_model.forecast(features) - plans).square().mean()
    # The random shift size cannot be predicted, and is about a quarter of the variance.
    assert error < 0.5 * plans.var(0).mean()


def test_the_judge_prefers_the_demonstrated_plan_on_held_out_frames(trained_model, held_out):
    dataset, windows = held_out
    judge, best_indices = ForesightJudge(trained_model), []
    for window in windows:
        judge.observe(dataset.observation(window[0]), None)
        shifts = dataset.actions[window] - ZERO_SHIFT_ACTION
        reversed_stationary_demonstrated = torch.stack([-shifts, 0 * shifts, shifts])
        scores = judge.score(ZERO_SHIFT_ACTION + reversed_stationary_demonstrated)
        best_indices.append(scores.argmax().item())
    assert best_indices.count(2) > 0.9 * len(windows)  # a random choice gives one third


@pytest.mark.parametrize("step_count", [2, HORIZON, HORIZON + 2])
def test_a_plan_that_starts_with_the_forecast_has_the_maximum_score(step_count, held_out):
    dataset, _ = held_out
    model = build_model(dataset).eval()
    model.forecast_head.weight.data.zero_()
    forecast = model.forecast_head.bias.data = torch.tensor([-1, -0.5, 0.5, 1])
    judge = ForesightJudge(model)
    judge.observe(dataset.observation(0), None)
    plans = ZERO_SHIFT_ACTION + torch.tensor([[-2.0, -1, 1, 2, 0, 0], [2, 1, -1, -2, 0, 0]])
    forecast_score, other_score = judge.score(plans[:, :step_count, None])
    assert_close(forecast_score, 0, atol=1e-6)
    assert_close(other_score, -4 * forecast[:step_count].square().mean())


def test_only_a_model_with_stored_dynamics_imagines(sliding):
    actions = torch.zeros(2, HORIZON, 2)
    with pytest.raises(LpsError, match="has dynamics"):
        build_model(sliding).imagine(torch.randn(2, CONFIG.width), actions)
    model = build_model(sliding, replace(CONFIG, deterministic_size=16))
    first, second = model.imagine(torch.randn(2, CONFIG.width), actions)
    assert ((first - second).abs().amax(-1) > 1e-3).all()


def test_masked_proprioception_is_ignored(sliding):
    model, images = build_model(sliding).eval(), sliding.images[torch.tensor([0, 0])]
    proprio = torch.tensor([[-1.0], [1.0]])
    assert_close(*model.encode(images, proprio, torch.zeros(2, 1)))
    assert not torch.allclose(*model.encode(images, proprio), atol=1e-3)


def test_a_batch_has_the_configured_fractions_of_demonstrations_and_proprioception(sliding):
    model = build_model(sliding, replace(CONFIG, demo_fraction=0.75, proprio_dropout=0.2))
    model.encode = Mock(wraps=model.encode)
    videos = PlanDataset(sliding, (sliding.actions, 0 * sliding.proprio))
    model.loss(PlanDataset(sliding), videos, 400)
    _, proprio, proprio_mask = model.encode.call_args.args
    assert (proprio[:, 0] != 0).tolist() == [True] * 300 + [False] * 100
    assert_close(proprio_mask[:300].mean(), 0.8, atol=0.1)
    assert not proprio_mask[300:].any()


def test_failed_episodes_do_not_train_the_forecast(datasets_with_failure):
    original, altered = map(compute_losses, datasets_with_failure)
    assert original["forecast"] == altered["forecast"] > 0


def build_keyboard_dataset(directory, forward, gripper, action_type="delta_pose"):
    """Return one episode at 4 Hz, so that a gripper moves for its command's step and the next."""
    actions = np.zeros((len(forward), 7))
    actions[:, 0], actions[:, 6] = forward, gripper
    frames = {"scene": np.zeros((len(forward), 32, 32, 3), np.uint8)}
    return build_dataset(directory, [Episode(frames, actions, fps=4, action_type=action_type)])


def test_plans_skip_pauses_but_wait_for_the_gripper(tmp_path, monkeypatch):
    forward, gripper = [0, 0, 1, 0, 0, 0, 0, 0.5, 0], [-1] * 4 + [1] * 5
    dataset = build_keyboard_dataset(tmp_path, forward, gripper)
    monkeypatch.setattr(dataset, "sample_expert_frames", lambda count: torch.tensor([0, 6]))
    _, _, plans, mask = PlanDataset(dataset).sample(2, 5)
    assert plans[0, :, [0, 6]].tolist() == [[1, -1], [0, 1], [0, 1], [0.5, 1], [0, 1]]
    assert (plans[1, 0, 0], mask.sum(1).tolist()) == (0.5, [5, 2])
    other = build_keyboard_dataset(tmp_path / "other", forward, gripper, "generic")
    assert not find_pauses(other).any()


@pytest.mark.parametrize(("pause_count", "expected"), [(0, -0.5), (20, -0.66)])
def test_the_forecast_is_the_median_unless_the_demonstrator_pauses(pause_count, expected, tmp_path):
    # Every frame is the same, and 30% of the moving steps are fast.
    forward = [0] * pause_count + [-0.5, -0.5, -1] * 30 + [-0.5] * 10
    dataset = build_keyboard_dataset(tmp_path, forward, [1] * len(forward))
    model, plans = build_model(dataset, replace(CONFIG, horizon=6)), PlanDataset(dataset)
    train(model, lambda batch: model.loss(plans, plans, batch), Schedule(120, 16, 2e-2))
    images, proprio = model.to_tensors(dataset.observation(0))
    forecast = model.actions.restore(model.forecast(model.encode(images, proprio)), proprio)
    assert_close(forecast[..., 0].mean(), expected, atol=0.05)
