"""The stages that train each method's models. `training_jobs` computes them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lpslib.errors import LpsError
from lpslib.pipeline import costs, keypoint_jobs, training_jobs
from lpslib.pipeline.data_stages import (
    CACHE_TEMPLATE,
    define_demos,
    define_expert_videos,
    define_other_arm_videos,
    define_video_mixture,
)
from lpslib.pipeline.methods import METHODS
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.sim import TASKS
from lpslib.train import Schedule


def _define_model(
    spec: RunSpec,
    name: str,
    job: Callable[..., None],
    schedule: Schedule,
    cost_kind: str,
    **arguments: Any,
) -> Stage:
    """Define a stage whose `job` trains one model; `cost_kind` is a key of its update's cost."""
    return Stage(
        name,
        "checkpoints/{}.safetensors",
        job,
        arguments | {"training": training_jobs.TrainingConfig(schedule, spec.config.seed)},
        runtime_options={"device": spec.device},
        cost=costs.estimate_training(spec.config.task, cost_kind, schedule),
    )


def define_policy(spec: RunSpec, on_flow_encoder: bool = False) -> Stage:
    """Define the policy, optionally on the frozen encoder of the `Foresight` model."""
    name, policy_config, inputs = "policy", spec.config.policy, {"demos": define_demos(spec)}
    if on_flow_encoder:
        name, policy_config = "flow-policy", replace(policy_config, frozen_encoder=True)
        inputs["foresight"] = define_foresight(spec)
    job, schedule = training_jobs.train_policy, spec.config.policy_training
    return _define_model(spec, name, job, schedule, name, config=policy_config, **inputs)


def _get_world_model_config(spec: RunSpec) -> training_jobs.LatentModelConfig:
    """Return the RSSM's config, or that of keypoint dynamics if the task has no frames."""
    return spec.config.keypoint_dynamics if spec.observes_keypoints else spec.config.world_model


def define_pretraining(spec: RunSpec, source: str) -> Stage:
    """Define the pretrained world model; `source` is "sim", "eef", "mix" or "demos"."""
    config, on_flow = spec.config, source in ("sim", "mix")
    keep = "frames" if on_flow or spec.observes_keypoints else "proprio"
    videos = define_expert_videos(spec, keep)
    if source == "demos":
        videos = [define_demos(spec)]
    elif spec.is_planar:
        videos += define_other_arm_videos(spec, "play", config.play, keep)
    data: dict[str, Any] = {"videos": videos, "weights": None}
    if source == "mix":
        for kind in ("play", "clumsy") if videos else ():
            videos = videos + define_other_arm_videos(spec, kind, config.play)
        data = define_video_mixture(spec, videos)
    if not data["videos"]:
        raise LpsError(f"lps-{source} has no videos to pretrain on")
    return _define_model(
        spec,
        f"pretrained-{source}",
        training_jobs.pretrain_world_model,
        config.pretraining,
        "pretraining",
        action_dim=spec.user_data.action_dim or TASKS[config.task].action_dim,
        config=_get_world_model_config(spec),
        on_flow=on_flow,
        **data,
    )


def define_world_model(spec: RunSpec, method: str) -> Stage:
    """Define the fine-tuned world model and value function of one of the paper's methods."""
    source = METHODS[method].pretraining
    if source == "none" and spec.observes_keypoints:
        source = "demos"  # the same number of updates, since fine-tuning alone would underfit
    return _define_model(
        spec,
        f"world-model-{method.removeprefix('lps-')}",
        training_jobs.fine_tune_world_model,
        spec.config.fine_tuning,
        "fine-tuning",
        demos=define_demos(spec),
        policy=define_policy(spec),
        pretrained=None if source == "none" else define_pretraining(spec, source),
        config=_get_world_model_config(spec),
        value_config=replace(spec.config.value, variant=METHODS[method].value),
    )


def define_foresight(spec: RunSpec) -> Stage:
    """Define the `Foresight` model of `lps-plus`, and the flow alignment that labels its videos."""
    config, demos = spec.config, define_demos(spec)
    alignment = _define_model(
        spec,
        "alignment",
        training_jobs.train_flow_alignment,
        config.alignment_training,
        "alignment",
        demos=demos,
        config=config.alignment,
    )
    return _define_model(
        spec,
        "foresight",
        training_jobs.train_foresight,
        config.foresight_training,
        "foresight",
        demos=demos,
        alignment=alignment,
        config=config.foresight,
        **define_video_mixture(spec, define_expert_videos(spec)),
    )


def define_keypoint_encoder(spec: RunSpec) -> Stage:
    """Define the encoder of a planar task's frames as keypoints."""
    config = spec.config
    return _define_model(
        spec,
        "keypoint-encoder",
        keypoint_jobs.train_keypoint_encoder,
        config.keypoint_encoder_training,
        "keypoint-encoder",
        demos=define_demos(spec),
        videos=define_expert_videos(spec) + define_other_arm_videos(spec, "play", config.play),
        config=config.keypoint_encoder,
    )


def define_keypoint_caches(spec: RunSpec) -> tuple[Stage, list[Stage], list[Stage]]:
    """Define the keypoints of a planar task's demonstrations, expert videos and play."""

    def define_keypoints(frames: Stage) -> Stage:
        if spec.observes_keypoints:
            return frames
        arguments = {"frames": frames, "encoder": define_keypoint_encoder(spec)}
        job, cost = keypoint_jobs.cache_keypoints, costs.USER_DEMOS_SECONDS
        return Stage("keypoints", CACHE_TEMPLATE, job, arguments, cost=cost)

    videos = map(define_keypoints, define_expert_videos(spec))
    play = map(define_keypoints, define_other_arm_videos(spec, "play", spec.config.play))
    return define_keypoints(define_demos(spec)), list(videos), list(play)


def _define_keypoint_models(spec: RunSpec) -> dict[str, Stage]:
    config, (demos, videos, play) = spec.config, define_keypoint_caches(spec)
    dynamics = _define_model(
        spec,
        "keypoint-dynamics",
        keypoint_jobs.train_keypoint_dynamics,
        config.keypoint_dynamics_training,
        "keypoint-dynamics",
        demos=demos,
        videos=videos + play,
        config=config.keypoint_dynamics,
    )
    cost = _define_model(
        spec,
        "cost-to-go",
        keypoint_jobs.train_cost_to_go,
        config.cost_to_go_training,
        "cost-to-go",
        experts=[demos, *videos],
        play=play,
        dynamics=dynamics,
        config=config.cost_to_go,
    )
    encoder = {} if spec.observes_keypoints else {"keypoint_encoder": define_keypoint_encoder(spec)}
    return {"keypoint_dynamics": dynamics, "cost_to_go": cost, **encoder}


def define_checkpoints(spec: RunSpec, method: str) -> dict[str, Stage]:
    """Define the models of `method`, keyed by the parameters of `agents.build_agent`."""
    stages = {"policy": define_policy(spec, METHODS[method].flow_policy)}
    if METHODS[method].steering == "paper":
        stages["world_model"] = define_world_model(spec, method)
    if METHODS[method].steering == "plus":
        stages |= (
            _define_keypoint_models(spec)
            if spec.is_planar
            else {"foresight": define_foresight(spec)}
        )
    return stages
