"""The aligned flow encoder recovers actions from optical flow."""

import math

import numpy as np
import pytest
import torch
from model_fixtures import assert_close, build_dataset
from scipy.spatial.transform import Rotation

from lpslib.alignment import (
    CELLS,
    AlignedFlowEncoder,
    AlignmentConfig,
    integrate_steps,
    pool_dataset_flow,
    pool_flow,
)
from lpslib.episodes import Episode
from lpslib.flow import GRID
from lpslib.policy.plan_coding import PlanCoder
from lpslib.train import Schedule, train

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_the_encoder_recovers_the_actions_of_held_out_videos(sliding, sliding_episode, tmp_path):
    encoder = AlignedFlowEncoder(AlignmentConfig(width=32, layers=1), sliding.layout)
    encoder.actions.fit(sliding)
    flow = pool_dataset_flow(sliding)
    train(
        encoder, lambda batch_size: encoder.loss(sliding, flow, batch_size), Schedule(200, 8, 3e-3)
    )
    episodes = [sliding_episode(seed) for seed in range(96, 100)]
    videos = build_dataset(tmp_path, [episode.as_video() for episode in episodes])
    # Actions range from -2 to 2 pixels. The last frame of an episode has no flow.
    predicted = 2 * encoder.label(videos).view(4, 12, 2)[:, :-1, 0]
    expected = torch.stack([torch.tensor(episode.actions[:-1, 0]) for episode in episodes])
    assert (predicted - expected).abs().mean() < 0.3  # predicting 0 has an error of 1.2


def test_pooling_averages_the_symlog_of_each_cell():
    flow = torch.zeros(GRID, GRID, 2)
    flow[: GRID // 4, GRID // 2 :] = torch.tensor([math.e**2 - 1, 1 - math.e])
    assert_close(pool_flow(flow, 2), [[[0, 0], [1, -0.5]], [[0, 0], [0, 0]]])


def test_training_drops_cells_and_rows_and_preserves_the_mean(sliding):
    config = AlignmentConfig(width=8, layers=1, cell_dropout=0.2, row_dropout=0.4, flow_noise=0)
    encoder, inputs = AlignedFlowEncoder(config, sliding.layout), []
    encoder.frame_projection.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    flow = torch.ones(500, 1, 1, CELLS, CELLS, 2)
    encoder.train()(flow)
    encoder.eval()(flow)
    training_input, evaluation_input = (tensor.view_as(flow) for tensor in inputs)
    assert torch.equal(evaluation_input, flow)
    assert_close(training_input.mean(), 1, atol=0.06)
    assert_close((training_input != 0).float().mean(), 0.8 * 0.6, atol=0.03)
    assert_close((training_input[..., 0] == 0).all(-1).float().mean(), 0.4, atol=0.03)


def test_labels_do_not_depend_on_neighboring_episodes(sliding, sliding_episode, tmp_path):
    encoder = AlignedFlowEncoder(AlignmentConfig(width=8, layers=2), sliding.layout).eval()
    second_episode = build_dataset(tmp_path, [sliding_episode(1, 13)])
    assert_close(encoder.label(sliding)[12:25], encoder.label(second_episode))


def test_labels_are_clipped_to_the_normalized_action_range(sliding):
    encoder = AlignedFlowEncoder(AlignmentConfig(width=8, layers=1), sliding.layout).eval()
    encoder.action_head.bias.data = torch.tensor([100.0, -100])
    assert encoder.label(sliding).unique(dim=0).tolist() == [[1, -1]]


def test_a_videos_plans_are_in_the_same_frame_as_a_demonstrations(tmp_path):
    generator = np.random.default_rng(0)

    def build_rotating_episode(length):
        actions, rotations = generator.uniform(-1, 1, (length, 7)), [Rotation.random(rng=generator)]
        for action in actions[:-1]:
            rotations.append(Rotation.from_rotvec(0.3 * action[3:6]) * rotations[-1])
        proprio = {"robot0_eef_quat": Rotation.concatenate(rotations).as_quat()}
        return Episode({"scene": np.zeros((length, 32, 32, 3), np.uint8)}, actions, proprio)

    demos = build_dataset(tmp_path, map(build_rotating_episode, [9, 14]))
    coder, indices = PlanCoder(demos.layout), torch.arange(len(demos))
    coder.fit(demos)
    codes, window = coder.encode_demonstrated(demos, indices, 1)[:, 0], demos.get_window(indices, 6)
    actions, proprio = integrate_steps(coder, codes, demos, demos)
    expected = coder.encode_demonstrated(demos, indices, 6)
    assert_close(coder(actions[window], proprio), expected, atol=1e-4)
    assert (codes[window] - expected).abs().mean() > 0.1  # each step's own frame differs
