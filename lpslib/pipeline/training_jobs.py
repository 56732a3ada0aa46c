"""The training jobs. Each reads caches and checkpoints, and writes the checkpoint `path`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lpslib import paper
from lpslib.agents import get_sidecar_path
from lpslib.alignment import AlignedFlowEncoder, AlignmentConfig, integrate_steps, pool_dataset_flow
from lpslib.foresight import Foresight, ForesightConfig, PlanDataset
from lpslib.policy import DiffusionPolicy, PolicyConfig
from lpslib.sim import release_shared_env
from lpslib.store import write_text
from lpslib.train import Losses, Schedule, train
from lpslib.train.checkpoint import Model
from lpslib.train.dataset import Dataset
from lpslib.train.pauses import choose_huber_threshold
from lpslib.value import Value, ValueConfig
from lpslib.world_model import FlowEncoder, WorldModel, WorldModelConfig
from lpslib.world_model.keypoint_dynamics import (
    KeypointDynamics,
    KeypointDynamicsConfig,
    KeypointFlowEncoder,
)

type LatentModelConfig = WorldModelConfig | KeypointDynamicsConfig
type Weights = Sequence[float | None] | None  # the sampling weight of each video source


@dataclass(frozen=True)
class TrainingConfig:
    """The schedule and the seed of one training job."""

    schedule: Schedule
    seed: int

    def train_and_save(
        self, path: Path, loss: Callable[[int], Losses], model: Model, **sidecars: Model
    ) -> None:
        """Train `model` and `sidecars` together on `loss(batch_size)`, resuming if possible."""
        release_shared_env()  # an earlier stage may have left one, and training needs the memory
        resume, name = get_sidecar_path(path, "unfinished"), path.stem.rpartition("-")[0]
        history = train(
            nn.ModuleList([model, *sidecars.values()]), loss, self.schedule, name, resume
        )
        write_text(path.with_suffix(".losses.json"), json.dumps(history))
        for role, sidecar in sidecars.items():
            sidecar.save(get_sidecar_path(path, role))
        model.save(path)
        resume.unlink(missing_ok=True)


def open_dataset(device: str, *indices: Path, weights: Weights = None) -> Dataset:
    """Open the caches whose index files are `indices`, on `device`."""
    return Dataset(*(index.parent for index in indices), weights=weights).to(device)


def _index_end_effector_motion(videos: Dataset, action_dim: int) -> Callable[[Tensor], Tensor]:
    """Map frame indices to end-effector motion, zero-padded or truncated to `action_dim`."""
    motion = paper.compute_end_effector_motion(videos)
    return nn.functional.pad(motion, (0, action_dim - motion.shape[1])).__getitem__


def _get_model_classes(config: LatentModelConfig) -> tuple[Any, Any]:
    """Return the classes of the world model and of its flow encoder."""
    if isinstance(config, KeypointDynamicsConfig):
        return KeypointDynamics, KeypointFlowEncoder
    return WorldModel, FlowEncoder


def train_policy(
    path: Path,
    demos: Path,
    config: PolicyConfig,
    training: TrainingConfig,
    device: str,
    foresight: Path | None = None,
) -> None:
    """Train the diffusion policy. With `foresight`, it starts from that model's encoder."""
    torch.manual_seed(training.seed)
    data = open_dataset(device, demos)
    policy = DiffusionPolicy(config, data.layout).to(device)
    policy.fit_normalizers(data)
    if foresight:
        policy.encoder.load_state_dict(Foresight.load(foresight).encoder.state_dict())
    training.train_and_save(path, lambda batch: policy.loss(data, batch), policy)


def pretrain_world_model(
    path: Path,
    videos: list[Path],
    weights: Weights,
    action_dim: int,
    config: LatentModelConfig,
    training: TrainingConfig,
    on_flow: bool,
    device: str,
) -> None:
    """Pretrain on `videos`, with encoded flow as the action, or else the end-effector motion."""
    torch.manual_seed(training.seed)
    data = open_dataset(device, *videos, weights=weights)
    layout = replace(data.layout, action_dim=action_dim)
    model, encoder = (kind(config, layout).to(device) for kind in _get_model_classes(config))
    if layout.proprio_keys:
        model.fit_scales(data)
    if layout.has_keypoints:
        encoder.fit_scales(data)
    motion = (
        partial(encoder.encode_frames, data)
        if on_flow
        else _index_end_effector_motion(data, action_dim)
    )
    encoders = {"flow": encoder} if on_flow else {}
    training.train_and_save(
        path, lambda batch: paper.pretraining_loss(model, data, motion, batch), model, **encoders
    )


def fine_tune_world_model(
    path: Path,
    demos: Path,
    policy: Path,
    pretrained: Path | None,
    config: LatentModelConfig,
    value_config: ValueConfig,
    training: TrainingConfig,
    device: str,
    policy_demos: Path | None = None,
) -> None:
    """Fine-tune the world model on the robot's actions, and train its value function.

    `policy_demos` has the same episodes as the policy observes them, if that differs from `demos`.
    """
    torch.manual_seed(training.seed)
    data = open_dataset(device, demos)
    model_class, encoder_class = _get_model_classes(config)
    model = model_class(config, data.layout).to(device)
    pretrained_model = model_class.load(pretrained) if pretrained else None
    if pretrained_model:
        model.load_state_dict(pretrained_model.state_dict())
    if not (pretrained_model and pretrained_model.layout.proprio_keys):
        model.fit_scales(data)
    model.fit_demonstrations(data)
    if pretrained and (encoder_path := get_sidecar_path(pretrained, "flow")).exists():
        encoder = encoder_class.load(encoder_path).to(device)
        paper.align_action_input(model, data, partial(encoder.encode_frames, data))
    value = Value(replace(value_config, state_size=model.state_size), data.layout).to(device)
    policy_data = open_dataset(device, policy_demos) if policy_demos else data
    sample_plans = partial(
        paper.sample_policy_plans, DiffusionPolicy.load(policy).to(device), policy_data
    )
    training.train_and_save(
        path,
        lambda batch: paper.fine_tuning_loss(model, value, data, sample_plans, batch),
        model,
        value=value,
    )


def train_flow_alignment(
    path: Path, demos: Path, config: AlignmentConfig, training: TrainingConfig, device: str
) -> None:
    """Train the encoder that predicts the robot's actions from optical flow."""
    torch.manual_seed(training.seed)
    data = open_dataset(device, demos)
    encoder, flow = AlignedFlowEncoder(config, data.layout).to(device), pool_dataset_flow(data)
    encoder.actions.fit(data)
    threshold = choose_huber_threshold(data)
    training.train_and_save(path, lambda batch: encoder.loss(data, flow, batch, threshold), encoder)


def train_foresight(
    path: Path,
    demos: Path,
    videos: list[Path],
    weights: Weights,
    alignment: Path,
    config: ForesightConfig,
    training: TrainingConfig,
    device: str,
) -> None:
    """Train the `Foresight` model. With no videos, the demonstrations fill the whole batch."""
    torch.manual_seed(training.seed)
    data = open_dataset(device, demos)
    model = Foresight(config, data.layout).to(device)
    model.actions.fit(data)
    model.proprio.fit(data.proprio[data.get_expert_frames()])
    demo_plans = video_plans = PlanDataset(data)
    if videos:
        video_data = open_dataset(device, *videos, weights=weights)
        codes = AlignedFlowEncoder.load(alignment).to(device).label(video_data)
        labels = integrate_steps(model.actions, codes, video_data, data)
        video_plans = PlanDataset(video_data, labels)
    training.train_and_save(path, lambda batch: model.loss(demo_plans, video_plans, batch), model)
