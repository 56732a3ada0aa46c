"""Simulated tasks behind one registry and one environment interface."""

from typing import Any

from lpslib.errors import LpsError, require_choice
from lpslib.parallel import release_memory
from lpslib.sim.headless import require_renderer
from lpslib.sim.tasks import ARMS, TASKS

__all__ = ["ARMS", "TASKS", "make_env", "release_shared_env", "require_renderer", "shared_env"]

BACKENDS = ("fast", "stock")
MAX_IMAGE_SIZE = 1024
_shared_envs: dict[tuple[str, str, int, str], Any] = {}  # at most one


def make_env(
    task: str, arm: str | None = None, *, image_size: int = 64, backend: str = "fast"
) -> Any:
    """Create a Gymnasium environment that also implements `lpslib.sim.env.SimulatorEnv`.

    Args:
        task: A key of `TASKS`.
        arm: One of the task's `arms`; by default the first, which is the Panda in robosuite.
        image_size: The side of each camera frame, in pixels.
        backend: "fast", or "stock" to step and render with the simulator's own code.
    """
    require_choice("task", task, TASKS)
    arm = arm or TASKS[task].arms[0]
    require_choice("arm", arm, TASKS[task].arms)
    require_choice("backend", backend, BACKENDS)
    if not 8 <= image_size <= MAX_IMAGE_SIZE:
        raise LpsError(f"image size must be from 8 to {MAX_IMAGE_SIZE} pixels, not {image_size}")
    return TASKS[task].make_env(arm, image_size, backend)


def shared_env(task: str, arm: str, image_size: int, backend: str = "fast") -> Any:
    """Call `make_env`, reusing this process's latest environment if the arguments are equal.

    Creating a robosuite environment takes a second and 500 MB.
    """
    key = task, arm, image_size, backend
    if key not in _shared_envs:
        release_shared_env()
        _shared_envs[key] = make_env(task, arm, image_size=image_size, backend=backend)
        release_memory()
    return _shared_envs[key]


def release_shared_env() -> None:
    """Free the memory of the environment that `shared_env` holds."""
    _shared_envs.clear()
    release_memory()
