"""Observations are converted when that is unambiguous, and otherwise rejected by key."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from paths import STORED

from lpslib.agents import Run
from lpslib.episodes import Episode, Layout
from lpslib.errors import LpsError
from lpslib.images import crop_and_resize
from lpslib.observations import convert_observation
from lpslib.pipeline.presets import PRESETS
from lpslib.policy import DiffusionPolicy
from lpslib.steering import Agent
from lpslib.train.cache import write_cache
from lpslib.train.dataset import Dataset

STORED_RUN = STORED / "1"
LAYOUT = Layout(("scene",), 32, ("position",), (3,), action_dim=2, fps=20)
IMAGE = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
OBSERVATION = {"scene_image": IMAGE, "position": np.array([1, 2, 3], np.float32)}


def convert_value(key, value):
    return convert_observation(OBSERVATION | {key: value}, LAYOUT)[key]


def test_a_frame_in_the_models_format_is_not_copied_or_cropped_again():
    layout = replace(LAYOUT, crops=("0:0:0.5:1",))
    assert convert_observation(OBSERVATION, layout)["scene_image"] is IMAGE


@pytest.mark.parametrize(
    "image",
    [
        IMAGE / 255,
        IMAGE.astype(np.float32),
        IMAGE.transpose(2, 0, 1),
        np.dstack([IMAGE, IMAGE[..., :1]]),
        IMAGE.tolist(),
        (torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255).requires_grad_(),
        IMAGE.repeat(3, axis=0).repeat(3, axis=1),
    ],
)
def test_equivalent_images_convert_to_the_same_frame(image):
    np.testing.assert_array_equal(convert_value("scene_image", image), IMAGE, strict=True)


def test_a_gray_image_fills_every_channel():
    assert np.array_equal(convert_value("scene_image", IMAGE[..., 0]), IMAGE[..., [0, 0, 0]])


@pytest.mark.parametrize("value", [[1, 2, 3], torch.tensor([[1, 2, 3]], dtype=torch.bfloat16)])
def test_proprioception_converts_to_a_float32_vector(value):
    np.testing.assert_array_equal(
        convert_value("position", value), OBSERVATION["position"], strict=True
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("position", np.zeros(4), r"shape \(3,\); received \(4,\)"),
        ("position", [0, np.nan, 0], r"finite; received \[0.0, nan, 0.0\]"),
        ("position", [[1], [2, 3]], "rectangular"),
        ("scene_image", None, "numeric array; received NoneType"),
        ("scene_image", np.full((32, 32, 3), np.nan), "nan"),
        ("scene_image", IMAGE / 127.5 - 1, "from -1 to 1"),
        ("scene_image", np.stack([IMAGE, IMAGE]), r"\(2, 32, 32, 3\)"),
    ],
)
def test_an_invalid_value_is_rejected_by_key(key, value, message):
    with pytest.raises(LpsError, match=f"'{key}'.*{message}"):
        convert_value(key, value)


def test_raw_frames_get_the_crop_that_was_saved_with_the_model(tmp_path):
    raw_frame = np.random.default_rng(0).integers(0, 256, (48, 128, 3), np.uint8)
    crops = {"side": "0.6:0:1:1", "front": "full"}
    frames = {name: np.stack([crop_and_resize(raw_frame, 32, crops[name])] * 2) for name in crops}
    write_cache(tmp_path, [Episode(frames, actions=np.eye(2), crops=crops)])
    dataset = Dataset(tmp_path)
    DiffusionPolicy(PRESETS["smoke"].policy, dataset.layout).save(tmp_path / "policy")
    images, _ = DiffusionPolicy.load(tmp_path / "policy").to_tensors(
        {"side_image": raw_frame, "front_image": raw_frame}
    )
    assert torch.equal(images, dataset.images[torch.tensor([0])])


@pytest.mark.parametrize("method", ["bc", "lps-sim", "lps-plus"])
def test_agents_and_their_components_convert_and_validate(method):
    agent = Run.open(STORED_RUN).agent(method)
    observation = Dataset(STORED_RUN / "cache").observation(0)
    float_chw = {
        key: torch.tensor(value).permute(2, 0, 1) / 255 if value.ndim == 3 else value.tolist()
        for key, value in observation.items()
    }
    plans = []
    for variant in (observation, float_chw):
        agent.reset(variant)
        plans.append(agent.decide().plan)
    assert np.array_equal(*plans)

    del observation["robot0_eef_pos"]
    consumers = [agent.reset, lambda value: agent.policy.sample(value, 1)]
    if agent.judge:
        consumers.append(lambda value: agent.judge.observe(value, None))
    for consume in consumers:
        with pytest.raises(LpsError, match=r"lacks \['robot0_eef_pos'\]"):
            consume(observation)


def test_a_users_policy_receives_the_raw_observation():
    class RecordingPolicy:
        def sample(self, observation, count, generator):
            self.observation = observation
            return np.zeros((count, 16, 7))

    observation = Dataset(STORED_RUN / "cache").observation(0)
    observation["agentview_image"] = np.zeros((48, 64, 3), np.uint8)
    agent = Agent(RecordingPolicy(), Run.open(STORED_RUN).agent("lps-plus").judge)
    agent.reset(observation)
    assert agent.decide().actions.shape == (4, 7)
    assert agent.policy.observation is observation
