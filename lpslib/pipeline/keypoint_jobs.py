"""The jobs of `lps-plus` on planar tasks: keypoints from video, their dynamics, and a cost."""

from collections.abc import Iterator
from pathlib import Path

import torch

from lpslib import paper
from lpslib.episodes import KEYPOINTS_KEY, POSITION_KEY, Episode
from lpslib.keypoint_steering import CostToGo, CostToGoConfig
from lpslib.pipeline.training_jobs import TrainingConfig, open_dataset
from lpslib.train.cache import write_cache
from lpslib.world_model.keypoint_dynamics import KeypointDynamics, KeypointDynamicsConfig
from lpslib.world_model.keypoint_encoder import KeypointEncoder, KeypointEncoderConfig


def train_keypoint_encoder(
    path: Path,
    demos: Path,
    videos: list[Path],
    config: KeypointEncoderConfig,
    training: TrainingConfig,
    device: str,
) -> None:
    """Train the encoder of frames as keypoints. With no videos, it trains on `demos` alone."""
    torch.manual_seed(training.seed)
    data, video_data = open_dataset(device, demos), open_dataset(device, *videos or [demos])
    encoder, updates = KeypointEncoder(config, data.layout).to(device), training.schedule.updates
    encoder.fit_scene(data, video_data)
    training.train_and_save(
        path, lambda batch: encoder.loss(data, video_data, batch, updates), encoder
    )


@torch.no_grad()
def cache_keypoints(path: Path, frames: Path, encoder: Path) -> None:
    """Cache the keypoints of the cache `frames`. A recorded position replaces the effector's."""
    data, model = open_dataset("cpu", frames), KeypointEncoder.load(encoder)
    points = torch.cat([model(data.images[batch]) for batch in data.iterate_batches(64)])
    positions = data.positions if data.layout.proprio_keys else points[:, 0]

    def convert_episodes() -> Iterator[Episode]:
        for rows in data.iterate_episodes():
            columns = {POSITION_KEY: positions[rows], KEYPOINTS_KEY: points[rows, 1:].flatten(1)}
            yield Episode(
                {},
                data.actions[rows].numpy(),
                {key: column.numpy() for key, column in columns.items()},
                data.rewards[rows].numpy(),
                fps=data.layout.fps,
                failed=bool(data.failed[rows[0]]),
                action_type="position",
            )

    write_cache(path.parent, convert_episodes())


def train_keypoint_dynamics(
    path: Path,
    demos: Path,
    videos: list[Path],
    config: KeypointDynamicsConfig,
    training: TrainingConfig,
    device: str,
) -> None:
    """Train dynamics on `videos`, or else on `demos`, with the effector's track as the action."""
    torch.manual_seed(training.seed)
    data, video_data = open_dataset(device, demos), open_dataset(device, *videos or [demos])
    model = KeypointDynamics(config, data.layout).to(device)
    model.fit_scales(video_data)
    model.fit_demonstrations(data)
    get_motion = paper.compute_end_effector_motion(video_data).__getitem__
    training.train_and_save(
        path, lambda batch: paper.pretraining_loss(model, video_data, get_motion, batch), model
    )


def train_cost_to_go(
    path: Path,
    experts: list[Path],
    play: list[Path],
    dynamics: Path,
    config: CostToGoConfig,
    training: TrainingConfig,
    device: str,
) -> None:
    """Train the cost of `lps-plus`. `experts` are the demonstrations, then any expert videos."""
    torch.manual_seed(training.seed)
    model = KeypointDynamics.load(dynamics).to(device)
    expert_data = [open_dataset(device, index) for index in experts]
    sources = expert_data + ([open_dataset(device, *play)] if play else [])
    cost = CostToGo(config, model.layout).to(device)
    examples = cost.build_examples(model, expert_data, sources)
    training.train_and_save(path, lambda batch: cost.loss(*examples, batch), cost)
