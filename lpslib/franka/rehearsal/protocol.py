"""A subprocess that runs franky-sim, which implements the robot's network protocol."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lpslib.errors import LpsError
from lpslib.franka import hardware
from lpslib.franka.devices import Devices
from lpslib.franka.rehearsal.stage import ADDRESS, build_rehearsal_rig
from lpslib.parallel import WORKER_ENVIRONMENT

SERVER_SCRIPT = Path(__file__).with_name("server.py")


def is_installed() -> bool:
    """Return whether the `franky_sim` package is installed."""
    return importlib.util.find_spec("franky_sim") is not None


class FrankySimulator:
    """A `Simulator` that sends JSON requests to the subprocess running `server.py`."""

    name = "franky-sim"

    def __init__(self, process: subprocess.Popen, timeout: float) -> None:
        self.process = process
        ports = self._read_reply(f"did not start; is another running on {ADDRESS}?")
        side, wrist = (f"tcp://{ADDRESS}:{ports[camera]}" for camera in ("side", "wrist"))
        self.rig = build_rehearsal_rig(side, wrist, timeout)

    def _read_reply(self, failure_message: str) -> Any:
        assert self.process.stdout is not None
        if not (line := self.process.stdout.readline()):
            raise LpsError(f"franky-sim {failure_message}")
        return json.loads(line)

    def connect(self) -> AbstractContextManager[Devices]:
        """Connect to the simulator with the hardware drivers."""
        return hardware.connect(self.rig)

    def _send_request(self, request: Any) -> Any:
        assert self.process.stdin is not None
        self.process.stdin.write(f"{json.dumps(request)}\n".encode())
        return self._read_reply("has exited")

    def query_cube(self, position: np.ndarray | None = None) -> np.ndarray:
        """Return the cube's xyz position in meters, after moving it to xy `position` if given."""
        return np.array(self._send_request(None if position is None else position.tolist()))

    def reset_arm(self) -> None:
        """Move the stopped arm to its initial joint positions."""
        self._send_request("reset_arm")


@contextmanager
def start_franky_simulator(timeout: float = 1.0) -> Iterator[FrankySimulator]:
    """Start franky-sim, and kill it on exit. `timeout` is passed to `build_rehearsal_rig`."""
    if not is_installed():
        raise LpsError("franky-sim is not installed; in a clone on Linux x86-64, run: make setup")
    environment = {"MUJOCO_GL": "egl", "LP_NUM_THREADS": "0"} | os.environ | WORKER_ENVIRONMENT
    with subprocess.Popen(
        [sys.executable, "-I", SERVER_SCRIPT],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        process_group=0,  # Ctrl-C is for the client, which must still be able to stop the arm
    ) as process:
        try:
            yield FrankySimulator(process, timeout)
        finally:
            process.kill()
