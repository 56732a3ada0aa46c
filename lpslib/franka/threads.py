"""Daemon threads that keep blocking calls off the control thread and cannot block process exit."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lpslib.franka.stops import SafetyStop, describe_exception

THREAD_TIMEOUT = 5.0  # seconds to wait for a thread's first value, or for it to exit


class Worker:
    """A thread that runs jobs one at a time, in the order of submission."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future, Callable[[], Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._process_jobs, daemon=True)
        self._thread.start()

    def _process_jobs(self) -> None:
        for future, job in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

    def submit[Value](self, job: Callable[[], Value]) -> Future[Value]:
        """Queue `job` and return a future of its result."""
        future: Future[Value] = Future()
        self._jobs.put((future, job))
        return future

    def close(self) -> None:
        """Wait up to `THREAD_TIMEOUT` seconds for the queued jobs and the thread to finish."""
        self._jobs.put(None)
        self._thread.join(THREAD_TIMEOUT)


class PollingReader[Value]:
    """A thread that calls `read` every `interval` seconds and keeps only the latest value."""

    def __init__(self, name: str, read: Callable[[], Value], interval: float = 0.0) -> None:
        self.name, self._read, self._interval = name, read, interval
        self._latest: tuple[Value, float] | None = None
        self._error_message: str | None = None
        self._first_read_done, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._poll_values, daemon=True)
        self._thread.start()
        self._first_read_done.wait(THREAD_TIMEOUT)

    def _poll_values(self) -> None:
        while not self._closed.wait(self._interval):
            try:
                self._latest = self._read(), time.monotonic()
            except Exception as error:
                self._error_message = describe_exception(error)
                self._closed.set()
            self._first_read_done.set()

    def get_latest(self) -> tuple[Value, float]:
        """Return the latest value and its `time.monotonic` arrival time, or raise `SafetyStop`."""
        if self._error_message or self._latest is None:
            raise SafetyStop(
                f"{self.name} is lost: {self._error_message or 'no value was received'}"
            )
        return self._latest

    def close(self) -> bool:
        """Stop polling, and return whether the thread exited within `THREAD_TIMEOUT` seconds."""
        self._closed.set()
        self._thread.join(THREAD_TIMEOUT)
        return not self._thread.is_alive()
