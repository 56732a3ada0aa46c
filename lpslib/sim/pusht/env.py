"""The Gymnasium environment of Push-T."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lpslib.episodes import IMAGE_SUFFIX, KEYPOINTS_KEY, POSITION_KEY, Layout, Observation
from lpslib.errors import LpsError
from lpslib.sim.pusht import geometry
from lpslib.sim.pusht.drawing import draw_state
from lpslib.sim.pusht.physics import Physics

if TYPE_CHECKING:
    from lpslib.sim.pusht.task import PushtTask

VIDEO_FRAME_SIZE = 256
# The standard start states, in world units.
PUSHER_RANGE = (50, 450)
BLOCK_RANGE = (100, 400)


def sample_start_state(generator: np.random.Generator) -> np.ndarray:
    """Sample a (5,) state. The block is placed upright, then rotated about its center."""
    pusher, origin = generator.uniform(*PUSHER_RANGE, 2), generator.uniform(*BLOCK_RANGE, 2)
    angle, center = generator.uniform(-np.pi, np.pi), np.array(geometry.CENTER_OF_GRAVITY)
    origin += center - geometry.transform_points(center, np.array([0, 0, angle]))
    return np.array([*pusher, *origin, angle])


class PushtEnv(gymnasium.Env[Observation, np.ndarray]):
    """Push-T, in which an action is the pusher's target position in world units.

    `physics` is simulator state, for play and diagnostics only.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, task: PushtTask, arm: str, image_size: int) -> None:
        self.task, self.arm, self.max_steps = task.name, arm, task.max_steps
        widths = {POSITION_KEY: 2}
        if not task.cameras:
            widths[KEYPOINTS_KEY], image_size = geometry.KEYPOINTS.size, 0
        self.layout = Layout(
            task.cameras, image_size, tuple(widths), tuple(widths.values()), 2, task.fps, "position"
        )
        self.action_space = spaces.Box(0, geometry.WORLD_SIZE, (2,), np.float32)
        image_space = spaces.Box(0, 255, (image_size, image_size, 3), np.uint8)
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            {camera + IMAGE_SUFFIX: image_space for camera in task.cameras}
            | {key: spaces.Box(-np.inf, np.inf, (width,)) for key, width in widths.items()}
        )
        self.steps = 0
        self.coverage = self._best_coverage = 0.0
        self._physics: Physics | None = None

    @property
    def physics(self) -> Physics:
        """The simulation of the current episode."""
        if self._physics is None:
            raise LpsError("call reset() before the first step")
        return self._physics

    @property
    def score(self) -> float:
        """The standard score so far: the best coverage divided by 0.95, and at most 1."""
        return min(1.0, self._best_coverage / geometry.FULL_SCORE_COVERAGE)

    def _get_info(self) -> dict[str, Any]:
        success = self.coverage > geometry.SUCCESS_COVERAGE
        return {"success": success, "coverage": self.coverage, "score": self.score}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start the episode of `seed`, or start from the (5,) `options["state"]`."""
        super().reset(seed=seed)
        state = np.asarray((options or {}).get("state", sample_start_state(self.np_random)), float)
        if state.shape != (5,) or not np.isfinite(state).all():
            raise LpsError(
                f"a state is the pusher's x and y and the block's x, y and angle, not {state}"
            )
        self._physics, self.steps, self._best_coverage = Physics(state), 0, 0.0
        self.coverage = geometry.compute_coverage(state[2:])
        return self.observe(), self._get_info()

    def advance(self, action: np.ndarray) -> bool:
        """Apply one (2,) action without rendering, and return whether the task is solved."""
        action = np.asarray(action, np.float64)
        if action.shape != (2,) or not np.isfinite(action).all():
            raise LpsError(f"an action is 2 finite numbers, not {action}")
        self.physics.step(action.clip(0, geometry.WORLD_SIZE))
        self.steps += 1
        self.coverage = geometry.compute_coverage(self.state()[2:])
        self._best_coverage = max(self._best_coverage, self.coverage)
        return self.coverage > geometry.SUCCESS_COVERAGE

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and return Gymnasium's 5-tuple. Success gives reward 1 and terminates."""
        success = self.advance(action)
        truncated = not success and self.steps >= self.max_steps
        return self.observe(), float(success), success, truncated, self._get_info()

    def state(self) -> np.ndarray:
        """Return the pusher's (x, y), then the block's (x, y, angle)."""
        return self.physics.state

    def observe_state(self, state: np.ndarray) -> Observation:
        """Return the observation of any (5,) `state`."""
        observation = {POSITION_KEY: state[:2].astype(np.float32)}
        if not self.layout.cameras:
            return observation | {KEYPOINTS_KEY: geometry.locate_keypoints(state)}
        frame = draw_state(state, self.layout.image_size, self.arm)
        return observation | {self.layout.cameras[0] + IMAGE_SUFFIX: frame}

    def observe(self) -> Observation:
        """Return the pusher's position, with a frame or with the block's keypoints."""
        return self.observe_state(self.state())

    def render(self) -> Any:
        """Return a frame for a video that people watch."""
        return draw_state(self.state(), VIDEO_FRAME_SIZE, self.arm)
