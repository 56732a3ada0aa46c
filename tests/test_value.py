"""The value function's formulas, on cases that are small enough to compute by hand."""

import pytest
import torch
from model_fixtures import PANDA_LAYOUT, assert_close

from lpslib.value import Value, ValueConfig, cosine_reward, lambda_returns, plan_weights


def build_coordinate_critics(variant, td_lambda=0.95):
    """Return a `Value` with discount 0.5 whose critic i outputs coordinate i of a state."""
    config = ValueConfig(2, variant, critics=2, discount=0.5, td_lambda=td_lambda)
    value = Value(config, PANDA_LAYOUT)
    for critics in (value.critics, value.target_critics):
        for index in range(2):
            critics[index] = torch.nn.Linear(2, 1, bias=False)
            critics[index].weight.data = torch.eye(2)[index : index + 1]
    return value


@pytest.mark.parametrize(
    ("td_lambda", "expected"),
    [
        (0.0, [1 + 0.5 * 4, 0 + 0.5 * 8, 2 + 0.5 * 16]),  # one-step returns
        (1.0, [1 + 0.25 * 2 + 0.125 * 16, 0.5 * 2 + 0.25 * 16, 10]),  # Monte Carlo returns
        (0.5, [1 + 0.5 * (4 + 4.5) / 2, 0.5 * (8 + 10) / 2, 10]),
    ],
)
def test_lambda_returns_interpolate_between_one_step_and_monte_carlo(td_lambda, expected):
    rewards, next_values = torch.tensor([1.0, 0, 2]), torch.tensor([4.0, 8, 16])
    assert_close(lambda_returns(rewards, next_values, 0.5, td_lambda), expected)


def test_cosine_reward_depends_on_direction_and_not_on_norm():
    demonstrated = torch.tensor([[1.0, 0]] * 4)
    imagined = torch.tensor([[5.0, 0], [0, 1], [-1, 0], [3, 4]])
    rewards = torch.tensor([0.0, 0, 0, 1])
    assert_close(cosine_reward(rewards, demonstrated, imagined), [0, -0.5, -1, 0.8])


def test_plan_weights_increase_linearly():
    assert_close(plan_weights(4), [0.1, 0.2, 0.3, 0.4])


def test_score_is_the_weighted_value_minus_the_ensemble_std():
    imagined = torch.tensor([[[3.0, 3], [6, 6]], [[3, 3], [3, 9]]])
    # With weights 1/3 and 2/3, the critics output 5 and 5 for plan 0, and 3 and 7 for plan 1.
    assert_close(build_coordinate_critics("robust").score(imagined), [5, 5 - 2])


@pytest.mark.parametrize(
    ("variant", "imagined_loss"),
    [
        ("robust", {"imagined value": (1 - 0.5) ** 2}),
        ("bootstrap", {"imagined value": 1}),
        ("vanilla", {}),
    ],
)
def test_only_the_robust_variant_penalizes_deviation(variant, imagined_loss):
    demonstrated, imagined = torch.tensor([[[0.0, 0], [2, 2]]]), torch.tensor([[[0.0, 0], [2, -2]]])
    losses = build_coordinate_critics(variant).loss(demonstrated, imagined, torch.ones(1, 1))
    expected = {"value": 1} | imagined_loss
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_the_papers_value_has_one_critic_and_no_pessimism():
    value, imagined = Value(ValueConfig(2), PANDA_LAYOUT), torch.randn(3, 4, 2)
    (values,) = value(imagined)
    assert_close(value.score(imagined), values @ plan_weights(4))


def test_a_return_ends_with_the_binary_reward_and_uses_the_configured_lambda():
    value = build_coordinate_critics("vanilla", td_lambda=0.25)
    states = torch.tensor([[[1.0, 1], [4, 4], [8, 8]]])
    last_return = 1
    first_return = 0.5 * (0.75 * 4 + 0.25 * last_return)
    loss = value.loss(states, states, torch.tensor([[0.0, 1]]))["value"]
    assert_close(loss, ((1 - first_return) ** 2 + (4 - last_return) ** 2) / 2)


def test_returns_bootstrap_from_a_moving_average_of_the_critics_without_gradients():
    value, states = build_coordinate_critics("vanilla"), torch.tensor([[[1.0, 1], [2, 2]]])
    for critic in value.target_critics:
        critic.weight.data *= 3
    loss = value.loss(states, states, torch.zeros(1, 1))["value"]
    target_weight = 0.95 * 3 + 0.05 * 1
    assert_close(value.target_critics[0].weight, [[target_weight, 0]])
    assert_close(loss, (1 - 0.5 * 2 * target_weight) ** 2)
    loss.backward()
    assert_close(value.critics[0].weight.grad, [[1 - target_weight] * 2])
    assert value.target_critics[0].weight.grad is None


@pytest.mark.usefixtures("seeded_torch")
def test_failed_windows_train_only_the_recorded_branch():
    value = build_coordinate_critics("robust")
    states, rewards = torch.randn(2, 6, 5, 2), torch.zeros(6, 4)
    masked = value.loss(*states, rewards, failed=torch.arange(6) >= 2)
    expert_only = value.loss(*states[:, :2], rewards[:2])
    assert_close(masked["imagined value"], expert_only["imagined value"])
    assert_close(masked["value"], value.loss(*states, rewards)["value"])
