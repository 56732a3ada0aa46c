"""LPS as published: pretraining on flow, fine-tuning with a value, and scoring plans by it.

Shapes: N frames, h steps per plan, A action dimensions.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lpslib.episodes import QUATERNION_WIDTH, Observation
from lpslib.errors import LpsError
from lpslib.nets import no_autocast
from lpslib.observations import convert_vector
from lpslib.policy import DiffusionPolicy
from lpslib.policy.plan_coding import compute_action_limits
from lpslib.steering import WHOLE_PLAN_STEERING
from lpslib.train import Losses
from lpslib.train.dataset import Dataset
from lpslib.value import Value
from lpslib.world_model import WorldModel
from lpslib.world_model.action_coding import compute_step_size
from lpslib.world_model.keypoint_dynamics import KeypointDynamics
from lpslib.world_model.patches import to_patches

MAX_PENDING_FRAMES = 8
ARM_PROPRIO_WIDTHS = (3, QUATERNION_WIDTH, 2)  # position, quaternion, finger joints

type LatentModel = WorldModel | KeypointDynamics
type FrameFunction = Callable[[Tensor], Tensor]  # of frame indices


def pretraining_loss(
    model: LatentModel, videos: Dataset, get_actions: FrameFunction, batch_size: int
) -> Losses:
    """Return the world model's losses on `batch_size` random windows of `videos`.

    `get_actions` maps (batch_size, T) frame indices to the (batch_size, T, A) substitutes for
    actions: encoded flow, or end-effector motion.
    """
    start_indices = videos.sample(batch_size)
    actions = get_actions(videos.get_window(start_indices, model.window_steps))
    return model.compute_window_loss(videos, start_indices, actions)


def compute_end_effector_motion(videos: Dataset) -> Tensor:
    """Return each end effector's translation, rotation and closing from frame t to t + 1.

    The proprioception must be a position, an xyzw quaternion and two finger joints per arm. The
    result has shape (N, DELTA_POSE_WIDTH * arm count), and each column is scaled to [-1, 1]. With
    `position` actions, it is instead the effector's displacement, in typical steps.
    """
    frame_indices = torch.arange(len(videos), device=videos.device)
    if videos.layout.action_type == "position":
        return videos.get_changes(videos.positions, frame_indices) / compute_step_size(videos)
    widths = videos.layout.proprio_widths
    if not widths or widths != ARM_PROPRIO_WIDTHS * (len(widths) // len(ARM_PROPRIO_WIDTHS)):
        raise LpsError(
            "end-effector motion needs a position, a quaternion and two finger joints per arm "
            f"(widths {ARM_PROPRIO_WIDTHS}); the proprioception keys "
            f"{videos.layout.proprio_keys} have widths {widths}"
        )
    next_indices = videos.get_window(frame_indices, 1, start=1)[:, 0]
    arms = videos.proprio.unflatten(-1, (-1, sum(ARM_PROPRIO_WIDTHS)))
    position, quaternion, fingers = arms.split(ARM_PROPRIO_WIDTHS, -1)
    next_position, next_quaternion, next_fingers = arms[next_indices].split(ARM_PROPRIO_WIDTHS, -1)
    xyz, w = quaternion[..., :3], quaternion[..., 3:]
    next_xyz, next_w = next_quaternion[..., :3], next_quaternion[..., 3:]
    # For small angles, twice the vector part of the relative quaternion is the rotation vector.
    rotation = 2 * (w * next_xyz - next_w * xyz - torch.linalg.cross(next_xyz, xyz))
    opening = fingers[..., :1] - fingers[..., 1:]
    next_opening = next_fingers[..., :1] - next_fingers[..., 1:]
    parts = [next_position - position, rotation, opening - next_opening]
    motion = torch.cat(parts, dim=-1).flatten(1)
    return motion / motion.abs().amax(0).clamp(min=1e-6)


@torch.no_grad()
def align_action_input(model: LatentModel, demos: Dataset, get_codes: FrameFunction) -> None:
    """Initialize a pretrained `model` for the robot's actions, in place of its latent actions.

    The axes of a latent action are arbitrary. The affine map from actions to the codes of the same
    demonstrated steps is fitted by least squares, and folded into the layers that read actions.
    """
    frame_indices = torch.arange(len(demos), device=demos.device)
    batches = frame_indices[frame_indices < demos.episode_end].split(512)
    actions = torch.cat([model.actions.encode_recorded(demos, batch) for batch in batches])
    codes = torch.cat([get_codes(batch) for batch in batches])
    # The cutoff ignores actions that barely vary, which would otherwise get huge weights.
    solution = torch.linalg.pinv(pad(actions, (0, 1), value=1.0), rtol=1e-3) @ codes
    for layer in model.action_layers:
        assert isinstance(layer, nn.Linear)
        weight = layer.weight[:, -actions.shape[1] :]
        layer.bias.add_(weight @ solution[-1])
        weight.copy_(weight @ solution[:-1].T)


def sample_policy_plans(policy: DiffusionPolicy, demos: Dataset, frame_indices: Tensor) -> Tensor:
    """Sample one new (h, A) plan, in the robot's units, at each of the (B,) `frame_indices`."""
    return policy.sample_plans(demos.images[frame_indices], demos.proprio[frame_indices], 1)[:, 0]


@torch.no_grad()
def imagine_branches(
    model: LatentModel, demos: Dataset, start_indices: Tensor, plans: Tensor
) -> tuple[Tensor, Tensor]:
    """Encode each start frame, and imagine the recorded actions and the (B, h, A) plan from it.

    Returns:
        The (B, h + 2, state_size) states of each branch, the encoded one first. Both run one step
        past the plan, whose last action repeats, so that its last state has a return to learn.
    """
    was_training = model.training
    state = model.eval().encode_frames(demos, start_indices)  # the mean state, as in steering
    model.train(was_training)
    plans = torch.cat([plans, plans[:, -1:]], dim=1)
    recorded = model.actions.encode_recorded(demos, demos.get_window(start_indices, plans.shape[1]))
    planned = model.actions.encode_plans(plans, model.actions.get_history(demos, start_indices))
    state = state.repeat(2, 1)
    states = torch.cat(
        [state[:, None], model.imagine(state, torch.cat([recorded, planned]))], dim=1
    )
    return states[: len(plans)], states[len(plans) :]


def value_loss(
    model: LatentModel, value: Value, demos: Dataset, sample_plans: FrameFunction, batch_size: int
) -> Losses:
    """Return the losses of the paper's Algorithm 1, whose gradients do not reach `model`.

    `sample_plans` maps (B,) frame indices to new (B, h, A) plans of the policy.
    """
    start_indices = demos.sample(batch_size)
    with no_autocast(demos.device):
        branches = imagine_branches(model, demos, start_indices, sample_plans(start_indices))
    step_count = branches[0].shape[1] - 1
    success = demos.rewards[demos.get_window(start_indices, step_count)]
    mask = demos.get_window_mask(start_indices, step_count)
    return value.loss(*branches, success, mask, demos.failed[start_indices])


def fine_tuning_loss(
    model: LatentModel, value: Value, demos: Dataset, sample_plans: FrameFunction, batch_size: int
) -> Losses:
    """Return the pretraining losses with the robot's actions, and those of `value_loss`."""
    get_actions = partial(model.actions.encode_recorded, demos)
    losses = pretraining_loss(model, demos, get_actions, batch_size)
    return losses | value_loss(model, value, demos, sample_plans, batch_size)


class ValueJudge:
    """Tracks the episode's state with the world model, and scores plans by imagined value."""

    needs_every_frame = True
    default_steering = WHOLE_PLAN_STEERING

    def __init__(self, model: WorldModel, value: Value) -> None:
        self.model, self.value, self.layout = model, value, model.layout
        self.action_range = model.actions.half_range.cpu()
        self.action_limits = compute_action_limits(model.actions, model.layout)
        self._state: Tensor | None = None
        self._pending_frames: list[tuple[Tensor, Tensor]] = []
        self._history = torch.empty(0)
        self._rollout_model = model

    def use_bfloat16(self) -> None:
        """Imagine and score in bfloat16. The state is still tracked in float32."""
        from lpslib.nets.fused import fuse_network

        self._rollout_model, self.value = fuse_network(self.model), fuse_network(self.value)

    def observe(self, observation: Observation, action: np.ndarray | None) -> None:
        """Queue a frame with the (A,) action that led to it. None starts a new episode."""
        coder, (images, _) = self.model.actions, self.model.to_tensors(observation)
        if action is None:
            self._state, self._pending_frames = None, []
            encoded_action = torch.zeros_like(coder.center)
        else:
            action = convert_vector(action, self.layout.action_dim, "action")
            encoded_action = coder.encode_plans(
                coder.center.new_tensor(action)[None], self._history
            )[0]
        self._history = coder.update_history(self._history, observation, action)
        self._pending_frames.append((images[0], encoded_action))
        if len(self._pending_frames) == MAX_PENDING_FRAMES:
            self._encode_pending_frames()

    @torch.no_grad()
    def _encode_pending_frames(self) -> None:
        """Encode the pending frames in one batch, which is cheaper, and update the RSSM state."""
        if self._pending_frames:
            images, actions = (
                torch.stack(column)[None] for column in zip(*self._pending_frames, strict=True)
            )
            states, _ = self.model.observe(to_patches(images), actions, self._state)
            self._state, self._pending_frames = states[:, -1], []

    @property
    def state(self) -> Tensor:
        """The (1, state_size) posterior state at the latest frame."""
        self._encode_pending_frames()
        assert self._state is not None, "call observe() before reading the state"
        return self._state

    def imagine(self, plans: Tensor) -> Tensor:
        """Return the (count, h, state_size) states of (count, h, A) plans in the robot's units."""
        dtype = self._rollout_model.patch_head.weight.dtype
        actions = self.model.actions.encode_plans(plans.to(self.model.device), self._history)
        state = self.state.to(dtype).expand(len(plans), -1)
        return self._rollout_model.imagine(state, actions.to(dtype))

    def score(self, plans: Tensor) -> Tensor:
        """Return the (count,) `Value.score` of (count, h, A) plans in the robot's units."""
        return self.value.score(self.imagine(plans))
