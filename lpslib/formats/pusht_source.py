"""A zarr store of Push-T episodes, whose frames are drawn from its states."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from lpslib.formats.checks import wrap_read_errors
from lpslib.formats.source import LowDimData
from lpslib.formats.zarr_store import ZarrSource
from lpslib.sim.pusht.drawing import draw_state
from lpslib.sim.pusht.geometry import SUCCESS_COVERAGE, compute_coverage, locate_keypoints
from lpslib.sim.pusht.physics import Physics
from lpslib.sim.pusht.task import CAMERA, CONTROL_HZ
from lpslib.sim.tasks import TASKS

REPLAYED_EPISODES = 5
MAX_REPLAY_ERROR = 2.0  # world units
DEFAULT_FRAME_SIZE = 256


class PushtSource(ZarrSource):
    """A zarr store that is recognized as Push-T if the simulator reproduces its episodes."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if not self.has_pusht_arrays:
            return
        with wrap_read_errors(path):
            indices = range(len(self.names))[:REPLAYED_EPISODES]
            error = np.median([self.measure_replay_error(index) for index in indices])
        if error > MAX_REPLAY_ERROR:
            self.notes.append(
                f"it cannot be evaluated in simulation: Push-T replays it {error:.0f} units off"
            )
            return
        self.task, self.arm = "pusht", TASKS["pusht"].arms[0]
        self.rendered_cameras, self.stored_fps = (CAMERA,), CONTROL_HZ
        self.action_type = "position"

    def measure_replay_error(self, index: int) -> float:
        """Replay an episode's actions, and return the largest final error of any coordinate."""
        states = self.read_column(index, "state")
        final_state = Physics(states[0]).replay(self.read_column(index, "action")[:-1])[-1]
        block_errors = locate_keypoints(final_state) - locate_keypoints(states[-1])
        return float(np.abs([*block_errors, *(final_state - states[-1])[:2]]).max())

    @property
    def uses_simulator(self) -> bool:
        return bool(self.rendered_cameras)

    def get_observation_key(self, name: str) -> str:
        return "state" if name in self.rendered_cameras else super().get_observation_key(name)

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        if camera not in self.rendered_cameras:
            return super()._read_images(index, camera, size)
        states = self.read_column(index, "state")
        return (draw_state(state, size or DEFAULT_FRAME_SIZE) for state in states)

    def read_low_dim_data(self, index: int) -> LowDimData:
        """Also return the states. Unless rewards are stored, the last step counts as solved."""
        data = super().read_low_dim_data(index)
        if not self.task:
            return data
        states, rewards = self.read_column(index, "state"), data.rewards
        if self.get_success(index) is None:
            # Half of the human episodes stop just below SUCCESS_COVERAGE.
            solved = [compute_coverage(state[2:]) > SUCCESS_COVERAGE for state in states[1:]]
            rewards = np.array([*solved, True], np.float32)
        return replace(data, states=states, rewards=rewards)
