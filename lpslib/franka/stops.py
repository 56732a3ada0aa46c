"""Safety stop exceptions, and handling of the signals that terminate or suspend a process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lpslib.errors import LpsError

# Ctrl-C, `kill`, a closed terminal, Ctrl-\ and Ctrl-Z.
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGTSTP")
SIGNALS = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]


class SafetyStop(LpsError):
    """A fault that stops the arm. Further motion requires a new confirmation."""


class AgentStop(SafetyStop):
    """A stop caused by the agent, whose message could reveal the method in a blind trial."""


def describe_exception(error: BaseException) -> str:
    """Return a one-line description of `error` for messages and stored outcomes."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    text = " ".join(str(error).split())
    return text if isinstance(error, LpsError) else f"{type(error).__name__}: {text}"


@contextmanager
def _override_signal_handlers(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    # Only the main thread handles signals.
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handler)
        for signal_number in SIGNALS
        if is_main_thread
    }
    try:
        yield
    finally:
        for signal_number, previous in previous_handlers.items():
            signal.signal(signal_number, previous)


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Make each of `SIGNALS` raise KeyboardInterrupt within the block."""
    with _override_signal_handlers(signal.default_int_handler):
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer `SIGNALS` until the block ends, then raise KeyboardInterrupt if any was received."""
    received_signals = []
    with _override_signal_handlers(lambda signal_number, _: received_signals.append(signal_number)):
        yield
    if received_signals:
        raise KeyboardInterrupt
