import pytest
import torch
from model_fixtures import SMALL_POLICY

from lpslib.errors import LpsError
from lpslib.policy import DiffusionPolicy
from lpslib.train.checkpoint import read_tensors, write_tensors
from lpslib.world_model import WorldModel


@pytest.fixture
def policy(sliding, seeded_torch):
    policy = DiffusionPolicy(SMALL_POLICY, sliding.layout).eval()
    policy.fit_normalizers(sliding)
    policy.proprio.center += 1e-3  # not representable in float16
    return policy


@pytest.fixture
def path(policy, tmp_path):
    policy.save(tmp_path / "policy")
    return tmp_path / "policy"


def test_loading_restores_float16_parameters_and_exact_buffers(policy, path):
    loaded = DiffusionPolicy.load(path)
    assert (loaded.config, loaded.layout, loaded.training) == (policy.config, policy.layout, False)
    rounded = {name: parameter.half().float() for name, parameter in policy.named_parameters()}
    torch.testing.assert_close(loaded.state_dict(), policy.state_dict() | rounded, rtol=0, atol=0)


def test_a_checkpoint_of_another_class_is_rejected(path):
    with pytest.raises(LpsError, match="holds a DiffusionPolicy, not a WorldModel"):
        WorldModel.load(path)


def test_an_unknown_format_version_is_rejected(path):
    tensors, metadata = read_tensors(path)
    write_tensors(path, tensors, **metadata | {"format": "99"})
    with pytest.raises(LpsError, match="format 99"):
        DiffusionPolicy.load(path)


def test_a_truncated_checkpoint_is_rejected(path):
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(LpsError, match="cannot read the checkpoint"):
        DiffusionPolicy.load(path)
