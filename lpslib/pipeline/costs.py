"""Rough run times of stages, in seconds on one core. They only order stages and drive progress."""

from lpslib.sim import TASKS
from lpslib.steering import SteeringConfig
from lpslib.train import Schedule

# Measured with two cameras, at the sizes of the `laptop` preset.
COLLECTION_SECONDS_PER_STEP = 0.007
SECONDS_PER_UPDATE = {
    "policy": 0.02,
    "flow-policy": 0.012,
    "pretraining": 0.038,
    "fine-tuning": 0.052,
    "alignment": 0.01,
    "foresight": 0.023,
    "keypoint-encoder": 0.045,
    "keypoint-dynamics": 0.008,
    "cost-to-go": 0.007,
}
CACHING_FRACTION = 0.25  # of the time that collecting the same episodes takes
USER_DEMOS_SECONDS = 10.0


def _get_camera_factor(task: str) -> float:
    return max(0.2, len(TASKS[task].cameras) / 2)


def _estimate_episodes(task: str, episode_count: int, seconds_per_step: float) -> float:
    return episode_count * TASKS[task].typical_steps * _get_camera_factor(task) * seconds_per_step


def estimate_collection(task: str, episode_count: int) -> float:
    """Estimate the time to record `episode_count` scripted episodes."""
    return _estimate_episodes(task, episode_count, COLLECTION_SECONDS_PER_STEP)


def estimate_training(task: str, kind: str, schedule: Schedule) -> float:
    """Estimate the time to train a model whose `kind` is a key of `SECONDS_PER_UPDATE`."""
    return SECONDS_PER_UPDATE[kind] * schedule.updates * _get_camera_factor(task) ** 0.7


def estimate_evaluation(
    task: str, episode_count: int, steering: SteeringConfig, renders_every_step: bool, backend: str
) -> float:
    """Estimate the time to evaluate an agent on `episode_count` episodes."""
    step_seconds = (0.004 if renders_every_step else 0.002) * (20 if backend == "stock" else 1)
    decision_seconds = 0.003 + 0.00003 * steering.plans * steering.copies * steering.rounds
    return _estimate_episodes(
        task, episode_count, step_seconds + decision_seconds / steering.execute
    )
