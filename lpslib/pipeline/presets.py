"""Four named sizes of experiment, and their settings for the planar tasks."""

from dataclasses import replace

from lpslib.alignment import AlignmentConfig
from lpslib.errors import require_choice
from lpslib.foresight import ForesightConfig
from lpslib.keypoint_steering import CostToGoConfig
from lpslib.pipeline.config import ExperimentConfig, SteeringConfigs
from lpslib.policy import PolicyConfig
from lpslib.sim.tasks import PLANAR_TASKS
from lpslib.steering import SEARCH_STEERING, SteeringConfig
from lpslib.train import Schedule
from lpslib.value import ValueConfig
from lpslib.world_model import WorldModelConfig

_LAPTOP = ExperimentConfig()
_SMOKE_SCHEDULE = Schedule(3, 4)

PRESETS = {
    "smoke": ExperimentConfig(
        task="lift",
        demos=2,
        videos=1,
        play=1,
        methods=("bc", "lps-sim", "lps-plus"),
        episodes=2,
        steering=SteeringConfigs(
            alone=SteeringConfig(execute=16),
            mean=SteeringConfig(plans=4, keep=4, execute=16),
            paper=SteeringConfig(plans=4, execute=16),
            plus=SteeringConfig(plans=4, copies=2, widen=0.1, keep=2, execute=16),
        ),
        policy=PolicyConfig(
            channels=8, keypoints=4, appearance=4, width=32, blocks=1, denoising_steps=2
        ),
        policy_training=_SMOKE_SCHEDULE,
        world_model=WorldModelConfig(
            deterministic_size=16, latents=4, classes=4, width=16, channels=4
        ),
        value=ValueConfig(width=8),
        pretraining=_SMOKE_SCHEDULE,
        fine_tuning=_SMOKE_SCHEDULE,
        alignment=AlignmentConfig(width=8, layers=1),
        alignment_training=_SMOKE_SCHEDULE,
        foresight=ForesightConfig(channels=8, keypoints=4, appearance=4, width=32),
        foresight_training=_SMOKE_SCHEDULE,
        keypoint_encoder_training=_SMOKE_SCHEDULE,
        keypoint_dynamics_training=_SMOKE_SCHEDULE,
        cost_to_go=CostToGoConfig(width=8, rollouts=30),
        cost_to_go_training=_SMOKE_SCHEDULE,
    ),
    "quick": replace(
        _LAPTOP,
        demos=10,
        videos=30,
        methods=("bc", "bc-whole", "lps-sim", "lps-plus"),
        episodes=100,
        policy_training=Schedule(3000, 64),
        pretraining=replace(_LAPTOP.pretraining, updates=500),
        fine_tuning=replace(_LAPTOP.fine_tuning, updates=500),
        foresight_training=Schedule(4000, 64),
    ),
    "laptop": _LAPTOP,
    "paper": replace(
        _LAPTOP,
        videos=667,
        play=100,
        methods=("bc-whole", "lps-sim"),
        steering=replace(_LAPTOP.steering, paper=SteeringConfig(plans=400, execute=16)),
        act_on_gpu=True,
        policy=replace(_LAPTOP.policy, channels=128, width=1024, blocks=4),
        policy_training=Schedule(100_000, 256, learning_rate=3e-4),
        world_model=WorldModelConfig(
            deterministic_size=512, latents=32, classes=32, width=512, channels=96
        ),
        value=ValueConfig(width=512),
        pretraining=Schedule(100_000, 64, learning_rate=1e-4, weight_decay=0.0),
        fine_tuning=Schedule(50_000, 48, learning_rate=1e-4, weight_decay=0.0),
        foresight=replace(_LAPTOP.foresight, channels=128, width=512),
        foresight_training=Schedule(100_000, 256, learning_rate=1e-3),
    ),
}

# Chosen on the tuning seeds of Push-T.
_PLANAR = replace(
    _LAPTOP,
    task="pusht",
    videos=52,  # with 50 demonstrations, the rest of the 206 human episodes
    play=200,
    methods=("bc", "bc-whole", "bc-mean", "lps-scratch", "lps-sim", "lps-plus"),
    episodes=300,
    steering=SteeringConfigs(
        alone=SteeringConfig(execute=8),
        mean=SteeringConfig(plans=16, keep=16, execute=8),
        paper=SteeringConfig(plans=64, execute=16),
        plus=SEARCH_STEERING,
    ),
    policy=PolicyConfig(
        channels=32,
        keypoints=16,
        appearance=16,
        shift=5,
        width=128,
        denoising_steps=5,
        noise_samples=2,
        proprio_noise=0.01,
    ),
    policy_training=Schedule(6000, 64),
)
_PLANAR_STATE = replace(
    _PLANAR,
    policy=replace(_PLANAR.policy, noise_samples=1),
    policy_training=Schedule(4000, 256),
    value=ValueConfig(width=32),
    pretraining=_PLANAR.keypoint_dynamics_training,
    fine_tuning=Schedule(1000, 96, learning_rate=2e-3, weight_decay=0.01),
)


def get_preset(name: str, task: str | None = None) -> ExperimentConfig:
    """Return the preset `name` for `task`, by default for the preset's own task."""
    require_choice("preset", name, PRESETS)
    preset = PRESETS[name]
    if task not in PLANAR_TASKS or name == "smoke":
        return replace(preset, task=task or preset.task)
    config = replace(_PLANAR if PLANAR_TASKS[task].cameras else _PLANAR_STATE, task=task)
    if name == "quick":
        return replace(config, methods=preset.methods, episodes=200)
    if name == "paper":
        return replace(config, steering=config.steering.with_plans(400, "paper"))
    return config
