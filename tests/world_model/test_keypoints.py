"""The servo, the keypoint dynamics and the keypoint encoder, on generated Push-T play."""

from functools import partial

import pytest
import torch
from model_fixtures import assert_close
from pusht_fixtures import build_play_dataset

from lpslib import paper
from lpslib.train import Schedule, train
from lpslib.world_model.action_coding import ActionCoder
from lpslib.world_model.keypoint_dynamics import (
    KeypointDynamics,
    KeypointDynamicsConfig,
    KeypointFlowEncoder,
    get_points,
)
from lpslib.world_model.keypoint_encoder import KeypointEncoder, KeypointEncoderConfig

pytestmark = pytest.mark.usefixtures("seeded_torch")
START_INDICES = torch.arange(0, 1000, 100)[:, None].add(torch.arange(0, 80, 10)).flatten()


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    return build_play_dataset(tmp_path_factory.mktemp("held_out"), range(100, 110))


def test_the_servo_predicts_the_pushers_path_from_its_targets(held_out):
    coder = ActionCoder(held_out.layout)
    coder.fit_demonstrations(held_out)
    window = held_out.get_window(START_INDICES, 16)
    history = coder.get_history(held_out, START_INDICES)
    expected = held_out.get_changes(held_out.positions, window)
    assert_close(coder.encode_plans(held_out.actions[window], history), expected, atol=1e-3)
    assert_close(coder.encode_recorded(held_out, window), expected, atol=1e-3)


def test_the_history_of_an_agent_equals_that_of_training(held_out):
    coder, history = ActionCoder(held_out.layout), torch.empty(0)
    for index in range(98, 103):  # an episode starts at frame 100
        action = None if index in (98, 100) else held_out.actions[index - 1].numpy()
        history = coder.update_history(history, held_out.observation(index), action)
        if index > 98:
            assert_close(history, coder.get_history(held_out, torch.tensor(index)))


def test_dynamics_pretrained_on_flow_follow_real_actions_once_aligned(held_out, tmp_path):
    videos, config = build_play_dataset(tmp_path, range(60)), KeypointDynamicsConfig(width=64)
    model, encoder = (
        kind(config, videos.layout) for kind in (KeypointDynamics, KeypointFlowEncoder)
    )
    model.fit_scales(videos)
    encoder.fit_scales(videos)
    loss = partial(paper.pretraining_loss, model, videos, partial(encoder.encode_frames, videos))
    train(torch.nn.ModuleList([model, encoder]), loss, Schedule(900, 128, 1e-2, 0.0))
    model.fit_demonstrations(held_out)
    points = get_points(held_out)
    actions = model.actions.encode_recorded(held_out, held_out.get_window(START_INDICES, 8))

    def measure_error():
        states = model.imagine(model.encode_frames(held_out, START_INDICES), actions)
        return (model.to_points(states[:, -1]) - points[START_INDICES + 8]).norm(dim=-1).mean(0)

    unaligned_error = measure_error()
    paper.align_action_input(model, held_out, partial(encoder.encode_frames, held_out))
    error, motion = (
        measure_error(),
        (points[START_INDICES + 8] - points[START_INDICES]).norm(dim=-1),
    )
    assert error[0] < 0.05 * motion[:, 0].mean() < unaligned_error[0]
    assert error[1:].mean() < 0.6 * motion[:, 1:].mean()


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return build_play_dataset(tmp_path_factory.mktemp("frames"), range(6), "pusht")


def test_the_encoders_curriculum_extends_from_last_frames_to_videos(frames):
    encoder = KeypointEncoder(KeypointEncoderConfig(), frames.layout)
    late_positions = frames.positions[frames.episode_end - torch.arange(len(frames)) < 5]
    _, positions, is_demo = encoder._sample_frames(frames, frames, 200)
    assert is_demo.all()
    assert (positions[:, None] == late_positions).all(-1).any(1).all()
    encoder.progress.fill_(0.6)
    _, positions, is_demo = encoder._sample_frames(frames, frames, 200)
    assert_close(is_demo.float().mean(), 0.3, atol=0.1)
    assert (positions[:, None] == late_positions).all(-1).any(1).float().mean() < 0.2


def test_the_encoder_learns_to_locate_the_pusher_and_the_block(frames):
    encoder = KeypointEncoder(KeypointEncoderConfig(channels=16, blob_std=0.06), frames.layout)
    encoder.fit_scene(frames, frames)
    train(encoder, lambda batch: encoder.loss(frames, frames, batch, 600), Schedule(600, 16, 1e-2))
    indices = torch.arange(0, len(frames), 5)
    images = frames.images[indices]
    points = encoder(images).detach()
    assert (points[:, 0] - frames.positions[indices]).norm(dim=-1).median() < 16  # one pixel
    is_block = (images[:, 0].float() - torch.tensor([119, 136, 153])).abs().amax(-1) < 5
    centers = torch.stack(
        [16 * (mask.nonzero().float().mean(0).flip(0) + 0.5) for mask in is_block]
    )
    assert (points[:, 1:].mean(1) - centers).norm(dim=-1).median() < 0.5 * centers.std(0).norm()
