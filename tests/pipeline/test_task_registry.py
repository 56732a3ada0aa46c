"""A task on another simulator needs only a registry entry: the pipeline runs it unchanged."""

from dataclasses import dataclass

import numpy as np
import pytest

from lpslib.agents import Run
from lpslib.episodes import Layout
from lpslib.records import read_records
from lpslib.sim import TASKS, release_shared_env


class PointEnv:
    """A square that must reach the center. Its two actions are an absolute target, in pixels."""

    task, max_steps = "point", 12

    def __init__(self, arm, image_size):
        self.arm = arm
        self.layout = Layout(("top",), image_size, ("position",), (2,), 2, 10.0, "generic")

    def reset(self, *, seed=None):
        self.position, self.steps = np.random.default_rng(seed).uniform(2, 8, 2), 0
        return self.observe(), {}

    def advance(self, action):
        self.position, self.steps = (
            self.position + (action - self.position).clip(-3, 3),
            self.steps + 1,
        )
        return bool(np.abs(self.position - 16).max() < 1)

    def state(self):
        return self.position

    def render(self):
        image = np.zeros((self.layout.image_size, self.layout.image_size, 3), np.uint8)
        row, column = self.position.astype(int)
        image[row : row + 6, column : column + 6, PointTask.arms.index(self.arm)] = 255
        return image

    def observe(self):
        return {"top_image": self.render(), "position": self.position.astype(np.float32)}


@dataclass
class PointDemonstrator:
    env: PointEnv

    def act(self):
        return (self.env.position + (16 - self.env.position).clip(-3, 3)).astype(np.float32)

    def should_abort(self):
        return False


class PointTask:
    cameras, arms, action_dim, fps = ("top",), ("red", "green"), 2, 10.0
    max_steps, typical_steps, simulator_version = 12, 10, "point-1"

    def require_renderer(self):
        pass

    def make_env(self, arm, image_size, backend):
        return PointEnv(arm, image_size)

    def create_demonstrator(self, env, seed, kind):
        return PointDemonstrator(env)

    def get_env_args(self, arm):
        return {"env_name": "Point"}


@pytest.mark.usefixtures("in_process_workers")
def test_a_registered_task_is_collected_trained_and_evaluated(lps, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "point", PointTask())
    methods = ["bc", "lps-mix", "lps-plus"]
    options = "--task", "point", "--image-size", 32, "--methods", ",".join(methods)
    status, _, error = lps("run", "--preset", "smoke", *options, "--out", tmp_path)
    release_shared_env()
    assert status == 0, error
    records = read_records(tmp_path / "episodes.csv")
    assert [(r.task, r.method, r.simulator) for r in records[::2]] == [
        ("point", method, "point-1") for method in methods
    ]
    run = Run.open(tmp_path)
    assert (run.arm, run.agent("lps-mix").policy.layout.action_dim) == ("red", 2)
    assert len(list(tmp_path.glob("cache/flow-green-*"))) == 3  # demonstrations, play and clumsy
