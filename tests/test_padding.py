"""Steps past an episode's end are padding, which no loss may treat as recorded."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from model_fixtures import SMALL_POLICY, SMALL_WORLD_MODEL, assert_close
from pusht_fixtures import build_play_dataset

from lpslib import paper
from lpslib.alignment import AlignedFlowEncoder, AlignmentConfig, pool_dataset_flow
from lpslib.foresight import Foresight, ForesightConfig, PlanDataset
from lpslib.policy import DiffusionPolicy
from lpslib.value import Value, ValueConfig
from lpslib.world_model import WorldModel
from lpslib.world_model.keypoint_dynamics import KeypointDynamics, KeypointDynamicsConfig

pytestmark = pytest.mark.usefixtures("seeded_torch")


def start_at(dataset, frame_index, monkeypatch):
    for name in ("sample", "sample_expert_frames"):
        monkeypatch.setattr(dataset, name, lambda count: torch.full((count,), frame_index))


def find_trained_steps(module, compute_losses, to_steps):
    """Return which steps of `module`'s output, shaped (B, T, ...) by `to_steps`, are trained."""
    outputs = []
    module.register_forward_hook(lambda _, __, output: outputs.append(output))
    (gradient,) = torch.autograd.grad(sum(compute_losses(4).values()), outputs[-1])
    return to_steps(gradient).transpose(0, 1).flatten(1).any(1).tolist()


def test_the_mask_excludes_both_ends_of_an_episode(sliding):
    masks = sliding.get_window_mask(torch.tensor([11, 12]), 3, start=-1)
    assert masks.tolist() == [[True, True, False], [False, True, True]]


def test_the_policy_has_no_targets_past_the_end(sliding, monkeypatch):
    start_at(sliding, 10, monkeypatch)  # episode 0 ends at frame 11
    policy = DiffusionPolicy(replace(SMALL_POLICY, horizon=4), sliding.layout)
    steps = find_trained_steps(
        policy.plan_out, partial(policy.loss, sliding), lambda g: g.view(-1, 4, 2)
    )
    assert steps == [True, True, False, False]


def test_foresight_has_no_targets_past_the_end(sliding, monkeypatch):
    start_at(sliding, 10, monkeypatch)
    model = Foresight(ForesightConfig(channels=8, horizon=4, width=8), sliding.layout)
    loss = partial(model.loss, PlanDataset(sliding), PlanDataset(sliding))
    steps = find_trained_steps(model.forecast_head, loss, lambda g: g.reshape(4, 4, -1))
    assert steps == [True, True, False, False]


def test_the_alignment_has_targets_only_within_the_episode(sliding, monkeypatch):
    start_at(sliding, 10, monkeypatch)
    encoder = AlignedFlowEncoder(AlignmentConfig(width=8), sliding.layout)
    loss = partial(encoder.loss, sliding, pool_dataset_flow(sliding))
    assert sum(find_trained_steps(encoder.action_head, loss, lambda g: g)) == 12


def test_the_rssm_has_no_targets_past_the_end(sliding, monkeypatch):
    start_at(sliding, 8, monkeypatch)
    model = WorldModel(SMALL_WORLD_MODEL, sliding.layout).eval()
    loss = partial(paper.pretraining_loss, model, sliding, sliding.actions.__getitem__)
    steps = find_trained_steps(model.encoder, loss, lambda g: g.unflatten(0, (4, -1)))
    assert steps == [True] * 4 + [False] * 12


def test_the_rssm_encodes_a_first_frame_without_padded_context(sliding):
    model = WorldModel(SMALL_WORLD_MODEL, sliding.layout).eval()
    judge = paper.ValueJudge(model, None)
    for index in range(12, 16):  # episode 1 starts at frame 12
        action = sliding.actions[index - 1].numpy() if index > 12 else None
        judge.observe(sliding.observation(index), action)
        assert_close(model.encode_frames(sliding, torch.tensor([index])), judge.state)


def test_keypoint_dynamics_have_no_targets_past_the_end(tmp_path, monkeypatch):
    play = build_play_dataset(tmp_path, [0])
    start_at(play, 98, monkeypatch)
    model = KeypointDynamics(KeypointDynamicsConfig(width=8), play.layout)
    loss = partial(paper.pretraining_loss, model, play, play.actions.__getitem__)
    assert find_trained_steps(model.effector_head, loss, lambda g: g) == [True, False, False]


def test_padded_states_are_neither_targets_nor_part_of_a_return(sliding):
    value, states = Value(ValueConfig(3), sliding.layout), torch.randn(2, 5, 7, 3)
    success, mask = torch.zeros(5, 6), (torch.arange(6) < 4).expand(5, -1)
    padded = value.loss(*states, success, mask)
    for name, expected in value.loss(*states[:, :, :5], success[:, :4]).items():
        assert_close(padded[name], expected)
