"""HDF5 files interpreted through robosuite: action types, and frames and rewards from states."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lpslib.episodes import DELTA_POSE_WIDTH
from lpslib.formats import robomimic
from lpslib.formats.hdf5 import Hdf5Source
from lpslib.formats.scene import (
    PROPRIO_SUFFIXES,
    Scene,
    StateReplayer,
    are_absolute_poses,
    correct_rotation_sign,
    identify_scene,
    parse_controller,
    parse_cube_size,
)
from lpslib.formats.source import LowDimData
from lpslib.sim.tasks import CONTROL_HZ, ROBOSUITE_TASKS

DEFAULT_RENDER_SIZE = 256  # pixels


class RobosuiteSource(Hdf5Source):
    """An HDF5 file whose environment settings are compared with lpslib's robosuite tasks.

    If they match, frames, proprioception and rewards are computed from the stored states.
    Otherwise the stored arrays are read, and a note gives the reason.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._replayer: StateReplayer | None = None
        self._replay_cache: dict[int, tuple[dict[str, np.ndarray], np.ndarray]] = {}
        self._replayed_keys: tuple[str, ...] = ()  # proprioception computed from states
        if self.stored_fps is None and "robots" in self._env_kwargs:
            self.stored_fps = float(CONTROL_HZ)  # robosuite's default
        version = str(self._data.attrs.get("repository_version"))
        self._is_robosuite_1_0 = version.startswith("1.0.") and self._has_states
        self._match_scene()

    def _match_scene(self) -> None:
        scene = identify_scene(self._env_name, self._env_kwargs)
        self._scene = scene if isinstance(scene, Scene) else None
        reason = self._classify_actions(self._env_kwargs)
        if self._scene is None:
            self.notes.append(f"it cannot be rendered or evaluated in simulation: {scene}")
            return
        task = ROBOSUITE_TASKS[self._scene.task]
        if self.stored_crops:
            reason = "its frames are cropped"
        if reason is None:
            self.task, self.arm = self._scene.task, self._scene.arm
            if self._is_robosuite_1_0:
                self.notes.append("robosuite 1.0: rotations are reversed if the arm opposed them")
        elif self.action_columns:
            self.notes.append(f"it cannot be evaluated in simulation: {reason}")
        if not self._has_states:
            return
        self.rendered_cameras = tuple(
            camera
            for camera in task.cameras
            if self._is_rendered(camera, DEFAULT_RENDER_SIZE)
            and not (self._is_lpslib_file and camera in self.stored_cameras)
        )
        if (
            not self._is_lpslib_file
        ):  # lpslib's own files already store the simulator's proprioception
            self.proprio_keys = self._replayed_keys = tuple(
                f"robot{arm}_{suffix}"
                for arm in range(task.arm_count)
                for suffix in PROPRIO_SUFFIXES
            )
            self.proprio_candidates = tuple(sorted({*self.proprio_candidates, *self.proprio_keys}))

    def _classify_actions(self, settings: dict[str, Any]) -> str | None:
        """Set `action_type`, and return the reason if the actions are not lpslib's deltas."""
        reason = f"its actions are not steps of lpslib's controller (OSC_POSE at {CONTROL_HZ} Hz)"
        width = self.action_columns.get("actions")
        if not width or width % DELTA_POSE_WIDTH:
            return reason
        if (
            self._is_lpslib_file
            and robomimic.read_labels(self._get_demo_group(0))["action_type"] != "delta_pose"
        ):
            return reason
        if self.action_scale:  # recorded by `lps franka record`
            self.action_type = "delta_pose"
            return None
        same_controller, base_frame = parse_controller(settings)
        if self._scene:
            is_declared = (
                same_controller
                and width == DELTA_POSE_WIDTH * ROBOSUITE_TASKS[self._scene.task].arm_count
            )
        else:
            # Without the scene, base-frame actions cannot be rotated to the world frame.
            has_controller = bool(settings.get("controller_configs"))
            is_declared = self._is_lpslib_file or (
                has_controller and same_controller and not base_frame
            )
        if not is_declared:
            return reason
        actions = self._concatenate_episodes("actions", width)
        positions = None
        if "robot0_eef_pos" in self.proprio_keys:
            positions = self._concatenate_episodes("robot0_eef_pos", 3)
        if are_absolute_poses(actions, positions, self.stored_lengths):
            return "its actions are absolute poses, although its settings declare deltas"
        if self._scene is None and np.abs(actions).max() > 1:
            return reason
        self.action_type = "delta_pose"
        return None

    def _concatenate_episodes(self, name: str, width: int) -> np.ndarray:
        """Skip malformed values: `check_episode` reports them if their episode is selected."""
        columns = (self._read_raw_column(index, name) for index in range(len(self.names)))
        valid = [column for column in columns if column.shape[1:] == (width,)]
        return np.nan_to_num(np.concatenate(valid or [np.zeros((1, width))]), posinf=0, neginf=0)

    def _is_rendered(self, camera: str, size: int | None) -> bool:
        """Whether `camera` is rendered from states, so that training matches evaluation."""
        if camera not in self.stored_cameras:
            return True
        if self.as_video or not (self.task and self._has_states and size):
            return False
        if camera not in ROBOSUITE_TASKS[self.task].cameras:
            return False
        return not self._is_lpslib_file or self.stored_cameras[camera] != (size, size)

    @property
    def uses_simulator(self) -> bool:
        """Whether any selected frame, action, proprioception or reward needs the simulator."""
        if self._scene is None:
            return False
        if any(camera not in self.stored_cameras for camera in self.cameras):
            return True
        if self.as_video:
            return False
        rotates_actions = self._scene.base_frame and self.action_type == "delta_pose"
        return bool(self._replayed_keys or (self.task and self._has_states) or rotates_actions)

    def _get_replayer(self, size: int | None = None) -> StateReplayer:
        assert self._scene is not None
        if self._replayer and size not in (None, self._replayer.env.layout.image_size):
            self.close()
        self._replayer = self._replayer or StateReplayer(self._scene, size or 64)
        return self._replayer

    def close(self) -> None:
        """Close the simulator, if one was started."""
        if self._replayer:
            self._replayer.env.close()
        self._replayer = None

    def _read_raw_column(self, index: int, name: str) -> np.ndarray:
        if name in self._replayed_keys:
            return self._replay_episode(index)[0][name]
        return super()._read_raw_column(index, name)

    def _replay_episode(self, index: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the simulator's proprioception and rewards, cached for the latest `index`."""
        if index not in self._replay_cache:
            result = self._get_replayer().compute_proprio_and_rewards(
                self._read_states(index), self.describe_episode(index)
            )
            self._replay_cache = {index: result}
        return self._replay_cache[index]

    def check_episode(self, index: int) -> None:
        """Validate the episode's stored columns and states, without starting the simulator."""
        stored_keys = [key for key in self.proprio_keys if key not in self._replayed_keys]
        states = "states" if self._scene and self._has_states else None
        actions = self.actions or self.action_columns
        for name in filter(None, (*actions, *stored_keys, self.reward_column, states)):
            self.read_column(index, name)

    def _read_images(self, index: int, camera: str, size: int | None) -> Iterator[np.ndarray]:
        if not self._is_rendered(camera, size):
            yield from super()._read_images(index, camera, size)
            return
        replayer = self._get_replayer(size or DEFAULT_RENDER_SIZE)
        seed = self._get_seed(index) if self._is_lpslib_file else None
        replayer.restore_model(
            seed, parse_cube_size(self._get_demo_group(index).attrs.get("model_file", ""))
        )
        yield from replayer.render_frames(
            self._read_states(index), camera, self.describe_episode(index)
        )

    def get_success(self, index: int) -> bool | None:
        """Return the stored label, or else the result of the task's check on the states."""
        success = super().get_success(index)
        # A stored success takes precedence: it may occur in the final state, which files omit.
        if success or self.success_column or not self._replayed_keys:
            return success
        if self._read_success_attribute(index) is False:
            return False
        return bool(self._replay_episode(index)[1].any())

    def read_rewards(self, index: int) -> np.ndarray:
        """Return the simulator's (steps,) rewards if any is 1, or else the stored rewards."""
        if self._replayed_keys and self.get_success(index):
            rewards = self._replay_episode(index)[1]
            if rewards.any():
                return rewards
        return super().read_rewards(index)

    def read_low_dim_data(self, index: int) -> LowDimData:
        """Return the episode's data, with delta actions clipped and in the world frame."""
        data = super().read_low_dim_data(index)
        if self._scene is None or self.action_type != "delta_pose":
            return data
        actions = data.actions.clip(-1, 1)  # robosuite clips before it scales or rotates
        if self._is_robosuite_1_0:
            actions = correct_rotation_sign(actions, self._replay_episode(index)[0])
        if self._scene.base_frame:
            actions = self._get_replayer().rotate_to_world_frame(actions)
        return replace(data, actions=actions)
