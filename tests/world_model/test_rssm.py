"""The RSSM's time alignment, latent sampling and loss terms."""

import math

import pytest
import torch
from model_fixtures import SMALL_WORLD_MODEL, assert_close

from lpslib.flow import GRID
from lpslib.world_model import FlowEncoder, WorldModel, categorical_kl, to_patches

pytestmark = pytest.mark.usefixtures("seeded_torch")
DETERMINISTIC_SIZE = SMALL_WORLD_MODEL.deterministic_size


@pytest.fixture
def model(sliding, seeded_torch):
    return WorldModel(SMALL_WORLD_MODEL, sliding.layout).eval()


def get_modules_with_gradient(model, loss):
    model.zero_grad()
    loss.backward(retain_graph=True)
    return {
        name.partition(".")[0]
        for name, parameter in model.named_parameters()
        if parameter.grad is not None and parameter.grad.any()
    }


def test_kl_sums_over_latents():
    first, second = torch.tensor([[0.5, 0.5]] * 2), torch.tensor([[0.25, 0.75], [0.5, 0.5]])
    assert_close(categorical_kl(first, second), 0.5 * math.log(2) + 0.5 * math.log(2 / 3))


def test_an_action_affects_only_later_states(model, sliding):
    images, actions = sliding.images[torch.arange(5)[None]], torch.zeros(1, 5, 2)
    original_states = model.loss(images, actions)[1]
    actions[0, 2] = 1
    changed = (model.loss(images, actions)[1] != original_states).any(-1)[0]
    assert changed.tolist() == [False, False, False, True, True]


def test_imagination_uses_the_observed_transition_and_the_prior(model, sliding):
    patches, actions = to_patches(sliding.images[torch.arange(2)[None]]), torch.randn(1, 3, 2)
    observed = model.observe(patches, actions[:, :2])[0]
    imagined = model.imagine(observed[:, 0], actions[:, 1:])
    deterministic_states, latents = imagined.tensor_split([DETERMINISTIC_SIZE], dim=-1)
    assert_close(deterministic_states[:, 0], observed[:, 1, :DETERMINISTIC_SIZE])
    assert_close(latents, model.to_probabilities(model.prior(deterministic_states)).flatten(-2))
    assert_close(imagined[:, 1:], model.imagine(imagined[:, 0], actions[:, 2:]))


def test_training_samples_one_hot_latents_with_straight_through_gradients(model, sliding):
    model.posterior[-1].weight.data *= 0.01
    model.posterior[-1].bias.data = torch.tensor([0.55, 0.15, 0.15, 0.15]).log().repeat(4)
    patches = to_patches(sliding.images[torch.zeros(1000, 1, dtype=torch.long)])
    states, posterior = model.train().observe(patches, torch.zeros(1000, 1, 2))
    latents = states[..., DETERMINISTIC_SIZE:].view_as(posterior)
    assert_close(latents.sort().values.flatten(0, -2), [[0, 0, 0, 1]] * 4000)
    assert_close(latents.mean((0, 2)), posterior.mean((0, 2)), atol=0.032)  # 4 standard errors
    assert get_modules_with_gradient(model, latents[..., 0].sum()) == {"encoder", "posterior"}


def test_each_kl_term_has_its_weight_and_trains_one_distribution(model, sliding):
    model.posterior[-1].weight.data *= 20  # raises the KL divergence above the free nats
    # In sequences of one frame, no gradient passes through the recurrent state.
    images, actions = sliding.images[torch.arange(4)[:, None]], torch.zeros(4, 1, 2)
    losses = model.loss(images, actions)[0]
    posterior = model.observe(to_patches(images), actions)[1]
    prior = model.to_probabilities(model.prior(torch.zeros(DETERMINISTIC_SIZE)))
    divergence = categorical_kl(posterior, prior).mean()
    assert_close(losses["prior"], 0.5 * divergence)
    assert_close(losses["posterior"], 0.1 * divergence)
    assert get_modules_with_gradient(model, losses["prior"]) == {"prior"}
    assert get_modules_with_gradient(model, losses["posterior"]) == {"encoder", "posterior"}


def test_a_kl_divergence_below_one_nat_has_no_gradient(model, sliding):
    for network in (model.prior, model.posterior):
        network[-1].weight.data *= 0.1
    losses = model.loss(sliding.images[torch.arange(5)[None]], torch.zeros(1, 5, 2))[0]
    assert_close(losses["prior"], 0.5)
    assert_close(losses["posterior"], 0.1)
    assert not get_modules_with_gradient(model, losses["prior"] + losses["posterior"])


def test_the_image_loss_estimates_the_summed_squared_error_per_frame(model, sliding):
    images = sliding.images[torch.arange(200).view(50, 4)]
    losses, states = model.loss(images, torch.zeros(50, 4, 2))
    decoded = model.patch_head(model.decoder(states.flatten(0, 1)))
    expected = (decoded - to_patches(images).flatten(0, 1)).square().sum() / 200
    assert losses["image"].item() == pytest.approx(expected.item(), rel=0.03)


def test_flow_codes_have_the_width_and_range_of_normalized_actions(sliding):
    encoder = FlowEncoder(SMALL_WORLD_MODEL, sliding.layout)
    for parameter in encoder.parameters():
        parameter.data *= 10
    codes = encoder(10 * torch.randn(3, 5, 1, GRID, GRID, 2))
    assert codes.shape == (3, 5, 2)
    assert_close(codes.abs().max(), 1)
