"""The description of a Push-T task. It does not import the simulator."""

import functools
import importlib.metadata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lpslib.errors import LpsError
from lpslib.sim.env import Demonstrator

if TYPE_CHECKING:
    from lpslib.sim.pusht.env import PushtEnv

CAMERA = "top"
CONTROL_HZ = 10.0


@functools.cache
def _get_simulator_version() -> str:
    return f"pymunk-{importlib.metadata.version('pymunk')}"


@dataclass(frozen=True)
class PushtTask:
    """Implements `lpslib.sim.env.Task`. Without a camera, agents observe the block's keypoints."""

    name: str
    cameras: tuple[str, ...]
    arms: tuple[str, ...] = ("disk", "square", "triangle", "hexagon")  # the pushers' drawn shapes
    action_dim: int = 2
    fps: float = CONTROL_HZ
    max_steps: int = 300
    typical_steps: int = 100

    @property
    def simulator_version(self) -> str:
        return _get_simulator_version()

    def require_renderer(self) -> None:
        """Do nothing, because OpenCV draws the frames."""

    def make_env(self, arm: str, image_size: int, backend: str) -> PushtEnv:
        from lpslib.sim.pusht.env import PushtEnv

        return PushtEnv(self, arm, image_size)

    def create_demonstrator(self, env: PushtEnv, seed: int, kind: str) -> Demonstrator:
        from lpslib.sim.pusht.play import RandomPlayPolicy

        if kind != "play":
            raise LpsError(f"{self.name} has scripted play only; its demonstrations are human")
        return RandomPlayPolicy(env, seed)

    def get_env_args(self, arm: str) -> dict[str, Any]:
        return {"env_name": "PushT", "env_kwargs": {"pusher": arm}}
