"""The jobs of `studies.ladder`, each of which writes `path`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from lpslib import oracles
from lpslib.agents import build_agent, get_sidecar_path
from lpslib.episodes import KEYPOINTS_KEY, Episode, Observation
from lpslib.evaluate.simulation import EvaluationConfig, get_agent_env, run_episodes
from lpslib.keypoint_steering import KeypointJudge
from lpslib.pipeline.training_jobs import TrainingConfig, open_dataset
from lpslib.policy import DiffusionPolicy
from lpslib.records import write_records
from lpslib.sim import make_env
from lpslib.sim.pusht.env import PushtEnv
from lpslib.steering import Agent, SteeringConfig
from lpslib.train.cache import write_cache
from lpslib.train.dataset import Dataset
from lpslib.value import Value
from lpslib.world_model.keypoint_dynamics import KeypointDynamics
from lpslib.world_model.keypoint_encoder import KeypointEncoder

TRACK_STEPS = 3  # on each side of a step, from which its action is inferred


def train_outcome_value(
    path: Path, policy: Path, world_model: Path, episode_count: int, training: TrainingConfig
) -> None:
    """Fit a value to the true outcomes of the policy's own episodes, on collection seeds."""
    torch.manual_seed(training.seed)
    model, agent = (
        KeypointDynamics.load(world_model),
        build_agent(SteeringConfig(execute=16), policy),
    )
    config = replace(Value.load(get_sidecar_path(world_model, "value")).config, width=128)
    env = get_agent_env(agent, "pusht")
    points, returns = oracles.record_outcomes(env, agent, range(episode_count), config.discount)
    value, states = Value(config, model.layout), model.to_states(points)
    training.train_and_save(
        path, lambda batch: oracles.outcome_loss(value, states, returns, batch), value
    )


def _get_tracks(data: Dataset, positions: Tensor) -> Tensor:
    """Return the (N, 2, 2 * TRACK_STEPS + 1) `positions` around each frame, relative to its own."""
    window = data.get_window(torch.arange(len(data)), 2 * TRACK_STEPS + 1, start=-TRACK_STEPS)
    return (positions[window] - positions[:, None]).mT


def cache_labeled(path: Path, demos: Path, videos: Path, track_noise: float) -> None:
    """Cache the demonstrations, then the videos with actions inferred from their tracks.

    The inverse model is linear. It is fitted to demonstrations whose tracks have `track_noise`.
    """
    torch.manual_seed(0)
    data, video_data = open_dataset("cpu", demos), open_dataset("cpu", videos)
    positions = data.positions + track_noise * torch.randn_like(data.positions)
    is_inside = data.get_window_mask(torch.arange(len(data)), 2, start=0).all(1)
    tracks, offsets = _get_tracks(data, positions)[is_inside], (data.actions - positions)[is_inside]
    gains = torch.linalg.pinv(tracks.flatten(0, 1), rtol=1e-4) @ offsets.flatten()
    video_data.actions = (
        video_data.positions + _get_tracks(video_data, video_data.positions) @ gains
    )

    def convert_episodes(source: Dataset) -> Iterator[Episode]:
        columns = source.layout.proprio_columns.items()
        for rows in source.iterate_episodes():
            proprio = {key: source.proprio[rows, span].numpy() for key, span in columns}
            actions, fps = source.actions[rows].numpy(), source.layout.fps
            yield Episode({}, actions, proprio, fps=fps, action_type="position")

    write_cache(path.parent, [*convert_episodes(data), *convert_episodes(video_data)])


@dataclass(frozen=True)
class KeypointPolicy:
    """A policy that was trained on keypoints, behind the encoder that finds them in a frame."""

    policy: DiffusionPolicy
    encoder: KeypointEncoder

    def sample(self, observation: Observation, count: int, generator: torch.Generator) -> Tensor:
        """Sample (count, h, 2) plans, as `steering.Policy` requires."""
        keypoints = self.encoder.locate_objects(observation).flatten().numpy()
        return self.policy.sample({**observation, KEYPOINTS_KEY: keypoints}, count, generator)


def _build_agent(config: EvaluationConfig, env: PushtEnv, paths: dict[str, Path]) -> Agent:
    if config.method in ("rssm", "static-block"):
        agent = build_agent(config.steering, device="cpu", **paths)
        if isinstance(agent.judge, KeypointJudge):
            for parameter in agent.judge.model.network[-1].parameters():
                nn.init.zeros_(parameter)  # only the pusher moves
        return agent
    policy = DiffusionPolicy.load(paths["policy"])
    encoder = (
        KeypointEncoder.load(paths["keypoint_encoder"]) if "keypoint_encoder" in paths else None
    )
    if config.method == "bc-video":
        return Agent(KeypointPolicy(policy, encoder) if encoder else policy, None, config.steering)
    model = KeypointDynamics.load(paths["world_model"])
    value = Value.load(paths.get("value", get_sidecar_path(paths["world_model"], "value")))
    if encoder:
        return Agent(policy, KeypointJudge(model, value, encoder.locate_objects), config.steering)
    is_simulated = config.method in ("simulator", "true-outcomes")
    judge_class = oracles.SimulatorJudge if is_simulated else oracles.TrueStateJudge
    return Agent(policy, judge_class(env, model, value), config.steering)


def evaluate_agent(
    path: Path, config: EvaluationConfig, seeds: Sequence[int], **checkpoints: Path
) -> None:
    """Write the records of the rung or control that `config.method` names."""
    env = make_env(config.task)
    agent = _build_agent(config, env, checkpoints)
    write_records(path, run_episodes(config, env, agent, seeds, checkpoints))
