import tempfile
from pathlib import Path

import pytest
from filelock import FileLock


@pytest.fixture(scope="module")
def franky_sim_lock():
    """franky-sim binds a fixed port, so only one test module at a time may start it."""
    with FileLock(Path(tempfile.gettempdir(), "lpslib-franky-sim.lock")):
        yield
