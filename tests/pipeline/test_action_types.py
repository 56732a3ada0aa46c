"""Absolute and joint actions of any width are trained on and steered in their own units."""

import numpy as np
import pytest
from model_fixtures import build_generic_dataset

from lpslib.agents import build_agent
from lpslib.pipeline import training_jobs
from lpslib.pipeline.presets import PRESETS
from lpslib.steering import SteeringConfig
from lpslib.train import Schedule
from lpslib.train.cache import INDEX_FILE

SMOKE = PRESETS["smoke"]


@pytest.mark.parametrize("action_dim", [2, 7, 8])
def test_every_stage_trains_and_steers_within_the_demonstrated_range(action_dim, tmp_path):
    dataset = build_generic_dataset(tmp_path, action_dim)
    index_path, training = (
        tmp_path / INDEX_FILE,
        training_jobs.TrainingConfig(Schedule(1, 4), seed=0),
    )
    policy, pretrained, world_model, alignment, foresight = (
        tmp_path / f"model-{model_index}.safetensors" for model_index in range(5)
    )
    training_jobs.train_flow_alignment(alignment, index_path, SMOKE.alignment, training, "cpu")
    training_jobs.train_foresight(
        foresight, index_path, [index_path], None, alignment, SMOKE.foresight, training, "cpu"
    )
    training_jobs.train_policy(policy, index_path, SMOKE.policy, training, "cpu", foresight)
    for on_flow in (True, False):
        training_jobs.pretrain_world_model(
            pretrained, [index_path], None, action_dim, SMOKE.world_model, training, on_flow, "cpu"
        )
    training_jobs.fine_tune_world_model(
        world_model, index_path, policy, pretrained, SMOKE.world_model, SMOKE.value, training, "cpu"
    )
    for judge in ({"world_model": world_model}, {"foresight": foresight}):
        agent = build_agent(SteeringConfig(plans=4, copies=16, widen=3), policy, **judge)
        agent.reset(dataset.observation(0))
        decision = agent.decide()
        assert np.isfinite(decision.scores).all()
        assert decision.plans.min((0, 1)) == pytest.approx(dataset.actions.amin(0).numpy())
        assert decision.plans.max((0, 1)) == pytest.approx(dataset.actions.amax(0).numpy())
