"""The paper's method: its training windows, its two value branches, and its judge."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from model_fixtures import (
    SMALL_POLICY,
    SMALL_WORLD_MODEL,
    assert_close,
    build_dataset,
    build_generic_episode,
)
from scipy.spatial.transform import Rotation

from lpslib import paper
from lpslib.episodes import Episode
from lpslib.errors import LpsError
from lpslib.policy import DiffusionPolicy
from lpslib.train import Schedule, train
from lpslib.value import Value, ValueConfig, cosine_reward
from lpslib.world_model import WorldModel

pytestmark = pytest.mark.usefixtures("seeded_torch")
SMALL_VALUE = ValueConfig(SMALL_WORLD_MODEL.state_size, critics=2)
GOAL_POSITION = 16


@pytest.fixture
def model(sliding, seeded_torch):
    model = WorldModel(SMALL_WORLD_MODEL, sliding.layout).eval()
    model.actions.fit(sliding.actions)
    return model


def compute_states(model, dataset, frame_indices):
    """Return the (T, state_size) states that training computes for the T `frame_indices`."""
    window = torch.tensor([frame_indices])
    return model.loss(dataset.images[window], model.actions(dataset.actions[window]))[1][0]


def build_reaching_episode(seed):
    """Return an episode in which action t advances a bright bar by 0 to 2 positions to a goal."""
    speeds = np.random.default_rng(seed).integers(0, 3, 40)
    positions = np.concatenate([[0], speeds.cumsum()]).clip(max=GOAL_POSITION)
    length = positions.argmax() + 2
    frames = np.zeros((length, 32, 32, 3), np.uint8)
    for frame, position in zip(frames, positions, strict=False):
        frame[:, : 2 * position] = 255
    rewards = positions[1 : length + 1] == GOAL_POSITION
    return Episode({"scene": frames}, speeds[:length, None].astype(float), rewards=rewards)


def sample_random_plans(frame_indices):
    return torch.randn(len(frame_indices), 4, 2)


def test_pretraining_pairs_each_frame_with_its_own_motion(model, sliding, monkeypatch):
    monkeypatch.setattr(sliding, "sample", lambda count: torch.full((count,), 14))
    model.loss = Mock(return_value=({"image": 1}, None))
    assert paper.pretraining_loss(model, sliding, lambda indices: -indices, 1) == {"image": 1}
    images, motion, _ = model.loss.call_args.args
    expected_window = torch.arange(14, 14 + 16).clamp(max=24)[None]  # episode 1 ends at frame 24
    assert torch.equal(images, sliding.images[expected_window])
    assert torch.equal(motion, -expected_window)


def test_both_value_branches_are_imagined_from_one_mean_state(model, sliding, monkeypatch):
    monkeypatch.setattr(sliding, "sample", lambda count: torch.full((count,), 8))
    value, plans = Mock(loss=Mock(return_value={"value": 1})), torch.randn(3, 4, 2)
    losses = paper.fine_tuning_loss(model.train(), value, sliding, lambda _: plans, 3)
    assert (set(losses), model.training) == ({"image", "prior", "posterior", "value"}, True)
    demonstrated, imagined, solved, mask, _ = value.loss.call_args.args

    # The state has 4 context frames. Episode 0 ends at frame 11 and is solved from frame 10.
    state = compute_states(model.eval(), sliding, [4, 5, 6, 7, 8])[-1].expand(3, -1)
    recorded = sliding.actions[[8, 9, 10, 11, 11]].expand(3, -1, -1)
    for branch, actions in ((demonstrated, recorded), (imagined, plans[:, [0, 1, 2, 3, 3]])):
        assert_close(branch[:, 0], state)
        assert_close(branch[:, 1:], model.imagine(state, model.actions(actions)))
    assert (solved[0].tolist(), mask[0].tolist()) == ([0, 0, 1, 1, 1], [1, 1, 1, 1, 0])


def test_the_demonstrated_plan_has_no_penalty_whatever_the_models_error(model, sliding):
    start_indices = torch.tensor([13, 27])
    plans = sliding.actions[sliding.get_window(start_indices, 4)]
    demonstrated, imagined = paper.imagine_branches(model, sliding, start_indices, plans)
    assert_close(cosine_reward(torch.zeros(2, 5), demonstrated[:, :5], imagined[:, :5]), 0)


def test_every_scored_state_is_a_training_target(model, sliding):
    value, inputs = Value(SMALL_VALUE, sliding.layout), []
    value.critics[0].register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    paper.value_loss(model, value, sliding, sample_random_plans, 3)
    assert inputs[0].shape[:3] == (2, 3, 1 + 4)  # both branches: the start, then each step's state


def test_each_update_draws_new_plans(sliding):
    policy = DiffusionPolicy(SMALL_POLICY, sliding.layout).eval()
    policy.fit_normalizers(sliding)
    plans = [paper.sample_policy_plans(policy, sliding, torch.tensor([3, 3])) for _ in range(4)]
    assert len(torch.cat(plans).unique(dim=0)) == 8


def test_value_losses_do_not_train_the_world_model(model, sliding):
    value = Value(SMALL_VALUE, sliding.layout)
    losses = paper.fine_tuning_loss(model.train(), value, sliding, sample_random_plans, 4)
    (losses["value"] + losses["imagined value"]).backward()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert all(parameter.grad.any() for parameter in value.critics.parameters())


def test_failed_episodes_do_not_train_the_imagined_branch(model, sliding_episode, tmp_path):
    dataset = build_dataset(tmp_path, [replace(sliding_episode(0), failed=True)])
    value = Value(SMALL_VALUE, dataset.layout)
    losses = paper.fine_tuning_loss(model.train(), value, dataset, sample_random_plans, 4)
    assert losses["imagined value"] == 0
    assert min(losses["image"], losses["value"]) > 0


def test_alignment_makes_actions_act_as_their_codes_did(model, sliding):
    def get_codes(indices):  # the second action is constant
        return model.actions(sliding.actions[indices]) @ torch.tensor([[0.5, -2], [0, 0]]) + 0.3

    state, window = torch.randn(1, model.state_size), torch.arange(6)[None]
    expected = model.imagine(state, get_codes(window))
    paper.align_action_input(model, sliding, get_codes)
    assert_close(model.imagine(state, model.actions(sliding.actions[window])), expected)


@pytest.mark.parametrize("frame_count", [1, 5, paper.MAX_PENDING_FRAMES + 3])
def test_the_judge_scores_plans_from_the_state_that_training_computes(frame_count, model, sliding):
    value = Value(SMALL_VALUE, sliding.layout)
    judge, plans = paper.ValueJudge(model, value), torch.randn(3, 4, 2)
    for index in range(paper.MAX_PENDING_FRAMES + 1):  # an earlier episode must have no effect
        judge.observe(sliding.observation(30 + index), np.ones(2) if index else None)
    for index in range(frame_count):
        action = sliding.actions[index - 1].numpy() if index else None
        judge.observe(sliding.observation(index), action)
    state = compute_states(model, sliding, range(frame_count))[-1:]
    assert_close(judge.state, state)
    imagined = model.imagine(state.expand(3, -1), model.actions(plans))
    assert_close(judge.score(plans), value.score(imagined))


def test_fine_tuning_learns_frames_values_and_a_preference_for_progress(tmp_path):
    dataset = build_dataset(tmp_path / "train", map(build_reaching_episode, range(16)))
    model = WorldModel(SMALL_WORLD_MODEL, dataset.layout)
    model.actions.fit(dataset.actions)
    value = Value(replace(SMALL_VALUE, discount=0.8), dataset.layout)

    def sample_plans(frame_indices):
        return torch.randint(3, (len(frame_indices), 4, 1)).float()

    train(
        torch.nn.ModuleList([model, value]),
        lambda batch_size: paper.fine_tuning_loss(model, value, dataset, sample_plans, batch_size),
        Schedule(250, 8, 1e-2),
    )

    held_out = build_dataset(tmp_path / "held_out", [build_reaching_episode(99)])
    states = compute_states(model, held_out, range(len(held_out)))
    images = held_out.images[torch.arange(len(held_out))].float()
    image_error = (model.decode_frames(states) - images).square().mean()
    mean_image_error = (images.mean(0) - images).square().mean()
    # The true value is 1, discounted by the steps before the first reward.
    steps_to_reward = (held_out.rewards.argmax() - torch.arange(len(held_out))).clamp(min=0)
    true_values = 0.8**steps_to_reward
    value_error = (value(states).mean(0) - true_values).square().mean()
    judge, score_margins = paper.ValueJudge(model, value), []
    for index in range(held_out.rewards.argmax()):
        action = held_out.actions[index - 1].numpy() if index else None
        judge.observe(held_out.observation(index), action)
        fast_score, stationary_score = judge.score(torch.tensor([[[2.0]] * 4, [[0.0]] * 4]))
        score_margins.append((fast_score - stationary_score).item())
    assert image_error < 0.25 * mean_image_error
    assert value_error < 0.3 * true_values.var()
    assert np.mean(score_margins) > 0.1


def test_end_effector_motion_is_the_normalized_change_to_the_next_frame(tmp_path):
    proprio = {
        "robot0_eef_pos": np.array([[0, 0, 0], [0.02, 0, 0], [0.01, 0, 0]]),
        "robot0_eef_quat": np.array([[1, 0, 0, 0], [0.995, 0.0998, 0, 0], [0.995, 0.0998, 0, 0]]),
        "robot0_gripper_qpos": np.array([[0.04, -0.04], [0.04, -0.04], [0.02, -0.02]]),
    }
    episode = Episode({"scene": np.zeros((3, 32, 32, 3), np.uint8)}, None, proprio)
    motion = paper.compute_end_effector_motion(build_dataset(tmp_path, [episode]))
    assert_close(motion, [[1, 0, 0, 0, 0, 1, 0], [-0.5, 0, 0, 0, 0, 0, 1], [0] * 7], atol=1e-4)


def test_end_effector_rotation_is_in_the_world_frame(tmp_path):
    episode = build_generic_episode(7)
    orientations = Rotation.from_quat(episode.proprio["robot0_eef_quat"])
    expected = (orientations[1:] * orientations[:-1].inv()).as_quat()[:, :3]
    motion = paper.compute_end_effector_motion(build_dataset(tmp_path, [episode]))
    assert_close(motion[:-1, 3:6], expected / np.abs(expected).max(0))


def test_end_effector_motion_rejects_joint_proprioception(tmp_path):
    episode = build_generic_episode(8)
    episode = replace(episode, proprio={"joints": np.ones((len(episode), 9))})
    with pytest.raises(LpsError, match=r"\('joints',\) have widths \(9,\)"):
        paper.compute_end_effector_motion(build_dataset(tmp_path, [episode]))
