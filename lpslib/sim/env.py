"""The interfaces that a simulator implements. Code outside `lpslib.sim` relies only on these."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # `lps --help` imports this module, and must not wait for numpy
    import numpy as np

    from lpslib.episodes import Layout, Observation


class SimulatorEnv(Protocol):
    """One task with one arm. An episode depends only on its seed and its actions."""

    task: str
    arm: str
    layout: Layout
    max_steps: int
    steps: int  # since the last reset

    def reset(self, *, seed: int | None = None) -> tuple[Observation, dict[str, Any]]:
        """Start the episode of `seed`, and return its first observation and an info mapping."""

    def advance(self, action: np.ndarray) -> bool:
        """Apply one (action_dim,) action without rendering, and return whether it succeeded."""

    def observe(self) -> Observation:
        """Render the cameras, and return them with the proprioception."""

    def state(self) -> np.ndarray:
        """Return the simulator's state as one vector. Agents never receive it."""

    def render(self) -> Any:
        """Return an (H, W, 3) uint8 frame for a video that people watch."""

    def close(self) -> None:
        """Release the renderer."""


class Demonstrator(Protocol):
    """A scripted controller for one episode, which may read the simulator's state."""

    def act(self) -> np.ndarray:
        """Return the next (action_dim,) action."""

    def should_abort(self) -> bool:
        """Return whether the episode can no longer succeed."""


class Task(Protocol):
    """An entry of `lpslib.sim.TASKS`. Creating one must not import its simulator."""

    @property
    def cameras(self) -> tuple[str, ...]:
        """The camera names, sorted."""

    @property
    def arms(self) -> tuple[str, ...]:
        """The embodiments. Agents control the first; the others supply pretraining video."""

    @property
    def action_dim(self) -> int: ...

    @property
    def fps(self) -> float:
        """The control rate, in Hz."""

    @property
    def max_steps(self) -> int: ...

    @property
    def typical_steps(self) -> int:
        """The mean length of a cloned policy's episodes, used only to estimate run times."""

    @property
    def simulator_version(self) -> str:
        """The releases that decide physics and rendering, as stored in cache keys and records."""

    def require_renderer(self) -> None:
        """Raise `LpsError` if frames cannot be rendered on this machine."""

    def make_env(self, arm: str, image_size: int, backend: str) -> SimulatorEnv:
        """Create an environment whose frames are `image_size` pixels square."""

    def create_demonstrator(self, env: Any, seed: int, kind: str) -> Demonstrator:
        """Create the controller of one of `collect.KINDS`, for an `env` that was just reset."""

    def get_env_args(self, arm: str) -> dict[str, Any]:
        """Return the `env_args` that describe the task in a robomimic file."""
