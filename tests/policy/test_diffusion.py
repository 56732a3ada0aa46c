"""The diffusion policy's sampler, and what it learns from synthetic demonstrations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from model_fixtures import (
    GENERIC_EPISODE_LENGTH,
    SMALL_POLICY,
    assert_close,
    build_dataset,
    build_generic_dataset,
)

from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.policy import DiffusionPolicy, PolicyConfig
from lpslib.train import Schedule, train

pytestmark = pytest.mark.usefixtures("seeded_torch")


def train_policy(config, dataset, schedule):
    policy = DiffusionPolicy(config, dataset.layout)
    policy.fit_normalizers(dataset)
    train(policy, lambda batch_size: policy.loss(dataset, batch_size), schedule)
    return policy


def build_constant_episode(brightness, action):
    frames = {"scene": np.full((2, 32, 32, 3), brightness, np.uint8)}
    return Episode(frames, np.tile([action, 0.25], (2, 1)))


def test_the_policy_samples_both_modes_of_a_bimodal_demonstration(tmp_path):
    dataset = build_dataset(tmp_path, [build_constant_episode(0, action) for action in (-3, 3)])
    policy = train_policy(SMALL_POLICY, dataset, Schedule(300, 16, 5e-3))
    plans = policy.sample(dataset.observation(0), 1000)
    assert 0.35 < (plans[:, 0, 0] > 0).float().mean() < 0.65
    assert (plans[..., 0].abs() > 2.5).float().mean() > 0.85
    assert (plans[..., 0].prod(1) > 0).float().mean() > 0.95  # both steps have the same mode
    assert (plans[..., 1] == 0.25).all()


def test_the_policy_conditions_on_the_image(tmp_path):
    episodes = [build_constant_episode(0, -3), build_constant_episode(255, 3)]
    dataset, frame_indices = build_dataset(tmp_path, episodes), torch.tensor([0, 2])
    policy = train_policy(SMALL_POLICY, dataset, Schedule(60, 16, 5e-3))
    plans = policy.sample_plans(dataset.images[frame_indices], dataset.proprio[frame_indices], 50)
    assert (plans - dataset.actions[frame_indices, None, None])[..., 0].abs().mean() < 0.3


@pytest.mark.parametrize("action_dim", [2, 7, 8])
def test_the_policy_learns_absolute_targets_from_proprioception(action_dim, tmp_path):
    dataset = build_generic_dataset(tmp_path, action_dim)
    config = PolicyConfig(channels=4, keypoints=2, appearance=2, horizon=2, width=32, blocks=1)
    policy = train_policy(config, dataset, Schedule(80, 16, 1e-2))
    frame_indices = torch.arange(GENERIC_EPISODE_LENGTH)
    plans = policy.sample_plans(dataset.images[frame_indices], dataset.proprio[frame_indices], 8)
    errors = plans - dataset.actions[dataset.get_window(frame_indices, 2)][:, None]
    assert errors.abs().mean() < 2.5  # predicting the mean has an error of 14


@torch.no_grad()
def test_every_denoising_step_agrees_with_the_diffusers_scheduler(sliding):
    policy = DiffusionPolicy(SMALL_POLICY, sliding.layout).eval()
    torch.nn.init.normal_(policy.noise_level.weight)  # it is initialized to zero
    inputs, plans = policy.to_tensors(sliding.observation(0)), torch.randn(1, 20, 2, 2)
    path, condition = policy.denoising_path(*inputs, plans), policy.condition(*inputs)
    for level, actual in zip(policy.scheduler.timesteps, path[1:], strict=True):
        prediction = policy.denoise(plans, level, condition)
        assert not torch.allclose(prediction, policy.denoise(plans, level - 1, condition))
        plans = policy.scheduler.step(prediction, level, plans).prev_sample
        assert_close(actual, plans, atol=1e-4)


@pytest.mark.parametrize(
    ("proprio_noise", "training", "is_random"),
    [(0.15, True, True), (0.15, False, False), (0, True, False)],
)
def test_proprioception_noise_applies_only_in_training(proprio_noise, training, is_random, sliding):
    config = replace(SMALL_POLICY, shift=0, proprio_noise=proprio_noise)
    policy = DiffusionPolicy(config, sliding.layout).train(training)
    inputs = policy.to_tensors(sliding.observation(0))
    assert torch.equal(policy.condition(*inputs), policy.condition(*inputs)) != is_random


@pytest.mark.parametrize("frozen", [False, True])
def test_a_frozen_encoder_keeps_its_weights_and_batch_statistics(frozen, sliding):
    policy = DiffusionPolicy(replace(SMALL_POLICY, frozen_encoder=frozen), sliding.layout)
    initial_state = {name: tensor.clone() for name, tensor in policy.encoder.state_dict().items()}
    train(policy, lambda batch_size: policy.loss(sliding, batch_size), Schedule(1, 4))
    final_state = policy.encoder.state_dict()
    assert (
        all(torch.equal(final_state[name], initial_state[name]) for name in final_state) == frozen
    )


def test_the_policy_does_not_depend_on_failed_episodes(datasets_with_failure):
    outputs = []
    for dataset in datasets_with_failure:
        torch.manual_seed(0)
        policy = DiffusionPolicy(SMALL_POLICY, dataset.layout)
        policy.fit_normalizers(dataset)
        outputs.append(policy.loss(dataset, 32) | policy.state_dict())
    torch.testing.assert_close(*outputs, rtol=0, atol=0)


def test_a_dataset_of_only_failed_episodes_is_rejected(tmp_path, sliding_episode):
    episodes = [replace(sliding_episode(seed), failed=True) for seed in range(2)]
    dataset = build_dataset(tmp_path, episodes)
    with pytest.raises(LpsError, match="all 2 episodes are marked as failed"):
        DiffusionPolicy(SMALL_POLICY, dataset.layout).fit_normalizers(dataset)
