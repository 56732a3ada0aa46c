"""The agent's candidate generation, selection and validation."""

import numpy as np
import pytest
import torch
from paths import STORED
from steering_fakes import ConstantPlanPolicy, DistanceJudge, RampPolicy

from lpslib.agents import Run
from lpslib.errors import LpsError
from lpslib.pipeline.presets import SteeringConfigs
from lpslib.steering import Agent, SteeringConfig, widen_plans
from lpslib.train.dataset import Dataset

STORED_RUN = STORED / "1"


def make_decision(judge, policy=None, seed=0, **config):
    agent = Agent(policy or ConstantPlanPolicy(), judge, SteeringConfig(**{"execute": 1} | config))
    agent.reset({"step": 0}, seed)
    return agent.decide()


@pytest.mark.parametrize("execute", [1, 2, 4])
def test_the_start_of_the_best_plan_is_executed(execute):
    decision = make_decision(DistanceJudge(2.2), plans=5, execute=execute)
    assert decision.actions.tolist() == [[2]] * execute
    assert (decision.plans.shape, decision.scores.argmax()) == ((5, 4, 1), 2)


def test_a_plan_is_executed_from_its_first_step():
    assert make_decision(None, RampPolicy(), execute=2).actions.tolist() == [[1], [2]]


@pytest.mark.parametrize(("lookahead", "step_count"), [(None, 4), (0, 2), (1, 3)])
def test_the_judge_scores_the_executed_steps_and_the_lookahead(lookahead, step_count):
    judge = DistanceJudge(0)
    decision = make_decision(judge, RampPolicy(), plans=2, execute=2, lookahead=lookahead)
    assert judge.scored_plans[0][0, :, 0].tolist() == [1, 2, 3, 4][:step_count]
    assert decision.plan.shape == (4, 1)


def test_offsets_are_constant_over_a_plan_and_scale_with_the_action_range():
    judge = DistanceJudge(0)
    judge.action_range = torch.tensor([10.0])
    offsets = make_decision(judge, copies=1000, widen=0.5).plans[..., 0]
    assert (offsets == offsets[:, :1]).all()
    assert offsets.std() == pytest.approx(0.5 * 10, rel=0.1)


def test_each_round_widens_the_best_candidates_of_the_previous_round():
    judge = DistanceJudge(100)
    decision = make_decision(judge, copies=20, widen=1, rounds=3)
    first, second, third = (plans[:, 0, 0] for plans in judge.scored_plans)
    assert (second[0], third[0], decision.actions.item()) == (
        first.max(),
        second.max(),
        third.max(),
    )


def test_kept_plans_are_averaged():
    assert make_decision(DistanceJudge(2.2), plans=5, keep=2).actions == 2.5
    assert make_decision(None, plans=4, keep=4).actions == 1.5


def test_widening_adds_seeded_candidates_and_retains_the_sampled_plans():
    decision = make_decision(DistanceJudge(-0.5), plans=2, copies=100, widen=0.5)
    assert decision.plans[:2, 0, 0].tolist() == [0, 1]
    assert decision.actions == pytest.approx(-0.5, abs=0.05)
    assert (
        make_decision(DistanceJudge(-0.5), plans=2, copies=100, widen=0.5).actions
        == decision.actions
    )
    assert (
        make_decision(DistanceJudge(-0.5), seed=1, plans=2, copies=100, widen=0.5).actions
        != decision.actions
    )


def test_invalid_configs_and_plans_are_rejected():
    class NanPolicy:
        def sample(self, observation, count, generator):
            return np.full((count, 4, 1), np.nan)

    with pytest.raises(LpsError, match="5 steps of a plan of 4"):
        make_decision(None, execute=5)
    with pytest.raises(LpsError, match="at least 1 step"):
        make_decision(None, execute=0)
    with pytest.raises(LpsError, match="cannot keep 3 of 2"):
        make_decision(None, plans=2, keep=3)
    with pytest.raises(LpsError, match="finite plans"):
        make_decision(None, NanPolicy())


def test_a_judge_without_a_config_steers():
    agent = Agent(ConstantPlanPolicy(), DistanceJudge(2.2))
    agent.reset({"step": 0})
    assert agent.decide().actions.tolist() == [[2]] * 4
    assert Agent(ConstantPlanPolicy()).config.plans == 1


@pytest.mark.parametrize(("method", "family"), [("lps-sim", "paper"), ("lps-plus", "plus")])
def test_each_judge_defaults_to_its_evaluated_config(method, family):
    stored_agent = Run.open(STORED_RUN).agent(method)
    assert Agent(stored_agent.policy, stored_agent.judge).config == getattr(
        SteeringConfigs(), family
    )


@pytest.mark.parametrize(
    "config", [{"plans": 4, "keep": 4}, {"copies": 4}, {"copies": 4, "widen": 0.1, "keep": 4}]
)
def test_a_config_that_ignores_the_scores_is_rejected(config):
    with pytest.raises(LpsError, match="scores cannot affect the action"):
        make_decision(DistanceJudge(0), **config)


class FixedScoreJudge(DistanceJudge):
    def score(self, plans):
        return torch.tensor(self.target)


def test_a_nan_score_is_never_selected():
    decision = make_decision(FixedScoreJudge([np.nan, 1, 2, np.nan]), plans=4)
    assert (decision.actions, decision.scores.argmax()) == (2, 2)
    assert make_decision(FixedScoreJudge([np.nan, 1, 2, np.nan]), plans=4, keep=3).actions == 1.5
    assert make_decision(FixedScoreJudge([np.nan, -np.inf, np.nan]), plans=3).actions == 1
    with pytest.raises(LpsError, match="NaN for all 2 candidate"):
        make_decision(FixedScoreJudge([np.nan, np.nan]), plans=2)
    with pytest.raises(LpsError, match=r"shape \(2,\); it returned \(2, 1\)"):
        make_decision(FixedScoreJudge([[1.0], [2.0]]), plans=2)


@pytest.mark.parametrize("owner", ["judge", "policy"])
def test_candidates_are_clipped_before_they_are_scored(owner):
    components = {"judge": DistanceJudge(5), "policy": ConstantPlanPolicy()}
    components[owner].action_limits = torch.tensor([-1.0]), torch.tensor([1.0])
    decision = make_decision(**components, plans=3, copies=20, widen=2, rounds=2, keep=2)
    assert (np.abs(decision.plans).max(), decision.actions, decision.scores.max()) == (1, 1, -4)


@pytest.mark.parametrize("method", ["lps-sim", "lps-plus"])
def test_delta_pose_candidates_are_clipped_to_the_unit_range(method):
    stored_agent = Run.open(STORED_RUN).agent(method)
    agent = Agent(
        stored_agent.policy, stored_agent.judge, SteeringConfig(plans=4, copies=16, widen=5)
    )
    agent.reset(Dataset(STORED_RUN / "cache").observation(0))
    plans = agent.decide().plans
    assert (plans.min(), plans.max()) == pytest.approx((-1, 1))


def test_offsets_with_two_knots_change_linearly_over_the_plan():
    generator = torch.Generator().manual_seed(0)
    offsets = widen_plans(torch.zeros(1, 5, 1), 2000, torch.tensor([3.0]), generator, knots=2)[
        ..., 0
    ]
    assert not offsets[0].any()
    assert offsets.diff(n=2).abs().max() < 1e-5
    assert offsets[:, [0, -1]].T.cov().flatten().tolist() == pytest.approx([9, 0, 0, 9], abs=0.8)
