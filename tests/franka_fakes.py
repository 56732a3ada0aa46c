"""A fake robot with a simulated clock, for fault injection."""

import threading
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from lpslib.franka.devices import Devices
from lpslib.franka.operator import Operator
from lpslib.franka.rig import Cameras, Control, Rig, Robot, Workspace
from lpslib.steering import Agent, SteeringConfig

RIG = Rig(
    Robot("127.0.0.1"),
    Cameras("side.none", "wrist.none", image_size=32),
    Workspace(low=(0.4, -0.1, 0.02), high=(0.6, 0.1, 0.3), home=(0.5, 0.0, 0.15)),
    Control(episode_seconds=1.0),
)
FORWARD = np.array([0.5, 0, 0, 0, 0, 0, -1])
RIG_FILE = """
[robot]
address = "127.0.0.1"
[cameras]
side = "side.none"
wrist = "wrist.none"
image_size = 32
[workspace]
low = [0.4, -0.1, 0.02]
high = [0.6, 0.1, 0.3]
home = [0.5, 0.0, 0.15]
[control]
episode_seconds = 1.0
"""


class FakeCamera:
    def __init__(self, robot):
        self.robot, self.frozen_time, self.error = robot, None, None

    def get_latest(self):
        if self.error:
            raise self.error
        frame = np.random.default_rng(len(self.robot.commands)).integers(
            0, 256, (32, 32, 3), np.uint8
        )
        return frame, self.robot.time if self.frozen_time is None else self.frozen_time


class FakeRobot:
    """Implements both `Arm` and `Gripper`. The hand moves halfway to each target."""

    def __init__(self, position=None):
        home = RIG.workspace.home_pose
        self.pose = home if position is None else replace(home, position=np.array(position))
        self.time, self.frozen_clock, self.error, self.blocked = 0.0, None, None, False
        self.commands, self.gripper_commands, self.start_count, self.running = [], [], 0, False
        self.stopped = threading.Event()
        self.cameras = {"side": FakeCamera(self), "wrist": FakeCamera(self)}
        self.devices = Devices(self, self, self.cameras, lambda: self.time, self.sleep)
        self.callbacks = {}  # command count -> callback to run after that command

    def connect(self, *_):
        return nullcontext(self.devices)

    def sleep(self, seconds):
        self.time += seconds
        self.callbacks.pop(len(self.commands), lambda: None)()

    def read(self):
        if self.error:
            raise self.error
        return self.pose, self.time if self.frozen_clock is None else self.frozen_clock

    def start(self):
        self.start_count, self.running = self.start_count + 1, True
        self.stopped.clear()

    def send(self, target):
        assert self.running, "a target was sent to a stopped arm"
        self.commands.append(SimpleNamespace(time=self.time, target=target, measured=self.pose))
        if not self.blocked:
            self.pose = self.pose.apply_delta(self.pose.compute_delta(target) / 2)

    def stop(self):
        self.running = False
        self.stopped.set()

    def get_width(self):
        return 0.08

    def request_grip(self, close):
        self.gripper_commands.append(close)
        return True


class FakeOperator(Operator):
    """Confirms every motion, and answers the score prompts with `scores` in order."""

    def __init__(self, scores=()):
        self.scores, self.messages = iter(scores), []

    def show_message(self, text):
        self.messages.append(text)

    def read_answer(self, prompt):
        self.messages.append(prompt)
        if "succeed" not in prompt:
            return "go"
        if isinstance(answer := next(self.scores, "y"), BaseException):
            raise answer
        return answer

    def is_episode_finished(self):
        return False


class ConstantDriver:
    def __init__(self, action=FORWARD):
        self.action, self.closed = action, False

    def act(self, reading):
        return self.action

    def close(self):
        self.closed = True


class DelayedPlanner:
    """Runs each job immediately, but completes its future after `latency` simulated seconds."""

    def __init__(self, robot, latency=0.0):
        self.robot, self.latency, self.futures = robot, latency, []

    def submit(self, job):
        future, ready_time = Future(), self.robot.time + self.latency
        future.done = lambda: self.robot.time >= ready_time - 1e-9
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)
        self.futures.append(future)
        return future


class IndexedPolicy:
    """A policy whose actions encode the plan number in x and the step index in y."""

    layout = RIG.layout()

    def __init__(self):
        self.plan_count, self.returns_nan = 0, False

    def sample(self, observation, count, generator):
        plans = np.zeros((count, 16, 7))
        plans[..., 0], plans[..., 1] = (self.plan_count + 1) / 100, np.arange(16) / 100
        self.plan_count += 1
        return plans * np.nan if self.returns_nan else plans


def build_indexed_agent(execute=4, judge=None, layout=IndexedPolicy.layout):
    policy = IndexedPolicy()
    policy.layout = layout
    return Agent(policy, judge, SteeringConfig(execute=execute))
