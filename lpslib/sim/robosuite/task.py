"""The description of a robosuite task and of the four arms. It does not import robosuite."""

import functools
import importlib.metadata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lpslib.sim.env import Demonstrator
from lpslib.sim.headless import require_renderer

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv

CONTROL_HZ = 20
# The displacement that an action of 1 commands: meters along x, y and z, then radians about them.
ACTION_SCALE = (0.05, 0.05, 0.05, 0.5, 0.5, 0.5)


@dataclass(frozen=True)
class Arm:
    robosuite_name: str
    gripper: str


ARMS = {
    "panda": Arm("Panda", "PandaGripper"),
    "iiwa": Arm("IIWA", "RethinkGripper"),
    "ur5e": Arm("UR5e", "RethinkGripper"),
    "kinova3": Arm("Kinova3", "PandaGripper"),
}


@functools.cache
def _get_simulator_version() -> str:
    names = "mujoco", "robosuite"
    return " ".join(f"{name}-{importlib.metadata.version(name)}" for name in names)


@dataclass(frozen=True)
class RobosuiteTask:
    """Implements `lpslib.sim.env.Task`."""

    name: str
    robosuite_name: str
    script: str  # the demonstrator's script, as "module:Class" within this package
    typical_steps: int
    cameras: tuple[str, ...] = ("agentview", "robot0_eye_in_hand")
    arm_count: int = 1
    max_steps: int = 400
    arms: tuple[str, ...] = tuple(ARMS)
    fps: float = CONTROL_HZ

    @property
    def action_dim(self) -> int:
        return (len(ACTION_SCALE) + 1) * self.arm_count  # a pose and a gripper for each arm

    @property
    def simulator_version(self) -> str:
        return _get_simulator_version()

    def require_renderer(self) -> None:
        require_renderer()

    def make_env(self, arm: str, image_size: int, backend: str) -> RobosuiteEnv:
        require_renderer()
        # MuJoCo selects its OpenGL platform on import, so this follows require_renderer.
        from lpslib.sim.robosuite.env import FastEnv, StockEnv

        return (FastEnv if backend == "fast" else StockEnv)(self, arm, image_size)

    def create_demonstrator(self, env: RobosuiteEnv, seed: int, kind: str) -> Demonstrator:
        from lpslib.sim.robosuite import demonstrators

        if kind == "play":
            return demonstrators.RandomPlayPolicy(env, seed)
        return demonstrators.Demonstrator(env, seed, clumsy=kind == "clumsy")

    def get_env_args(self, arm: str) -> dict[str, Any]:
        require_renderer()
        from lpslib.sim.robosuite.env import get_robosuite_arguments

        arguments = get_robosuite_arguments(self, arm)
        return {"env_name": self.robosuite_name, "type": 1, "env_kwargs": arguments}
