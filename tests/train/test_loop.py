"""The training loop, mostly on losses whose AdamW updates are known in closed form."""

import math
from unittest.mock import Mock

import pytest
import torch
from model_fixtures import SMALL_POLICY, assert_close

from lpslib.errors import LpsError
from lpslib.policy import DiffusionPolicy
from lpslib.train import Schedule, Updater, loop, train


@pytest.fixture
def model():
    """A module whose only parameter is `weight`, a (2,) vector of ones."""
    return torch.nn.ParameterDict({"weight": torch.ones(2)})


def test_the_learning_rate_has_a_linear_warmup_and_a_cosine_decay():
    rates = [Schedule(1000, 1, 2.0).get_learning_rate(update) for update in (0, 14, 29, 500, 999)]
    assert rates == pytest.approx([2 / 30, 1, 2, 1, 0], abs=0.005)


def test_training_minimizes_every_loss_at_the_scheduled_learning_rate(model):
    def compute_losses(batch_size):
        assert (batch_size, model.training) == (3, True)
        return {"first": model.weight[0] / 2, "second": -model.weight[1] / 4}

    schedule = Schedule(50, 3, 0.01, weight_decay=0)
    history = train(model.eval(), compute_losses, schedule)
    # With a constant gradient, each Adam step has the size of the learning rate.
    distance = sum(map(schedule.get_learning_rate, range(50)))
    assert_close(model.weight, [1 - distance, 1 + distance])
    assert history[0] == {"update": 0, "first": 0.5, "second": -0.25}
    assert history[-1]["update"] == 49
    assert not model.training


def test_weight_decay_shrinks_weights_that_have_zero_gradient(model):
    train(model, lambda _: {"zero": 0 * model.weight.sum()}, Schedule(1, 1, 0.1, weight_decay=0.5))
    assert_close(model.weight, 1 - 0.1 * 0.5)


@pytest.mark.parametrize(
    ("gradient", "expected"), [([0.1, 0.2], [0.1, 0.2]), ([30.0, 40.0], [0.6, 0.8])]
)
def test_gradients_are_reset_and_clipped_to_unit_norm(gradient, expected, model):
    def compute_losses(batch_size):
        return {"linear": (model.weight * torch.tensor(gradient)).sum()}

    update = Updater(model, compute_losses, Schedule(2, 1))
    for _ in range(2):
        update()
        assert_close(model.weight.grad, expected)


def test_a_non_finite_loss_raises(model):
    with pytest.raises(LpsError, match="diverged at update 0"):
        train(model, lambda _: {"loss": math.nan * model.weight.sum()}, Schedule(3, 1))


def test_resumed_training_reaches_the_same_weights(sliding, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", -1)

    def run_training(progress_path, interrupt_after=None):
        torch.manual_seed(0)
        policy, update_count = DiffusionPolicy(SMALL_POLICY, sliding.layout), 0

        def compute_losses(batch_size):
            nonlocal update_count
            if update_count == interrupt_after:
                raise KeyboardInterrupt
            update_count += 1
            return policy.loss(sliding, batch_size)

        history = train(policy, compute_losses, Schedule(6, 4), resume=progress_path)
        return (policy.state_dict(), history), update_count

    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path / "progress", interrupt_after=4)
    resumed, update_count = run_training(tmp_path / "progress")
    assert update_count == 2
    torch.testing.assert_close(resumed, run_training(None)[0], rtol=0, atol=0)


def test_progress_restores_the_random_state_of_a_gpu(model, tmp_path, monkeypatch):
    device, state, set_state = torch.device("cuda"), torch.arange(16, dtype=torch.uint8), Mock()
    optimizer = torch.optim.AdamW(model.parameters())
    monkeypatch.setattr(model, "parameters", lambda: iter([Mock(device=device)]))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: state)
    monkeypatch.setattr(torch.cuda, "set_rng_state", set_state)
    loop._save_progress(tmp_path / "progress", model, optimizer, 3, [])
    loop._load_progress(tmp_path / "progress", model, optimizer)
    assert torch.equal(set_state.call_args.args[0], state)
