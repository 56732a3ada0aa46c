"""Teleoperation by keyboard, in a pygame window that shows the cameras, or by SpaceMouse.

Keys register only while the window has the focus, so typing elsewhere cannot move the arm.
"""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lpslib.errors import LpsError
from lpslib.franka.devices import Camera, Reading
from lpslib.franka.hardware import import_optional
from lpslib.franka.operator import Operator
from lpslib.franka.stops import SafetyStop, describe_exception

# The positive and negative key per axis.
AXIS_KEYS = (
    "sw",
    "da",
    "rf",
    "lj",
    "ki",
    "uo",
)
HELP_TEXT = "s/w d/a r/f: x y z    l/j k/i u/o: rotate    shift: fast    space: grip    enter: end"
SLOW_ACTION_FRACTION = 0.4  # of a full action, without shift
VIEW_SIZE, TEXT_HEIGHT = 384, 110  # pixels
DEAD_ZONE = 0.08  # of a full deflection
REPORT_TIMEOUT = 0.25  # seconds
MAX_REPORTS_PER_READ = 256


class Window(Operator):
    """An operator interface in a window. Escape or closing the window raises KeyboardInterrupt."""

    def __init__(self) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = import_optional("pygame")
        try:
            pygame.display.init()
            is_headless = pygame.display.get_driver() in ("dummy", "offscreen")
            if is_headless and "SDL_VIDEODRIVER" not in os.environ:
                raise pygame.error("there is no display")
            self._screen = pygame.display.set_mode((2 * VIEW_SIZE, VIEW_SIZE + TEXT_HEIGHT))
        except pygame.error as error:
            raise LpsError(f"cannot open the teleoperation window: {error}") from error
        pygame.display.set_caption("lps franka record")
        pygame.font.init()
        self._font = pygame.font.Font(None, 22)
        self.cameras: Mapping[str, Camera] = {}
        self.pressed_keys: set[str] = set()
        self.gripping, self._message = False, ""

    def _poll_key_presses(self) -> Iterator[str]:
        pygame = self._pygame
        for event in pygame.event.get():
            name = pygame.key.name(event.key) if hasattr(event, "key") else ""
            if event.type == pygame.QUIT or name == "escape":
                raise KeyboardInterrupt
            if event.type == pygame.WINDOWFOCUSLOST:
                self.pressed_keys.clear()
            elif event.type == pygame.KEYUP:
                self.pressed_keys.discard(name)
            elif event.type == pygame.KEYDOWN:
                self.pressed_keys.add(name)
                yield name

    def _draw_window(self, line: str) -> None:
        pygame = self._pygame
        self._screen.fill("black")
        for column, camera in enumerate(self.cameras.values()):
            surface = pygame.surfarray.make_surface(camera.get_latest()[0].swapaxes(0, 1))
            self._screen.blit(
                pygame.transform.scale(surface, (VIEW_SIZE, VIEW_SIZE)), (column * VIEW_SIZE, 0)
            )
        text = self._font.render(
            f"{self._message}\n{line}", True, "white", None, 2 * VIEW_SIZE - 20
        )
        self._screen.blit(text, (10, VIEW_SIZE + 10))
        pygame.display.flip()

    def show_message(self, text: str) -> None:
        """Show `text` in the terminal and in the window."""
        super().show_message(text)
        self._message = text

    def read_answer(self, prompt: str) -> str:
        """Return the text typed in the window after `prompt` was shown."""
        list(self._poll_key_presses())  # discard keys pressed before the prompt
        answer = ""
        while True:
            self._draw_window(f"{prompt} {answer}_")
            for key in self._poll_key_presses():
                if key == "return":
                    self.pressed_keys.clear()
                    self.gripping, self._message = False, ""
                    return answer
                answer = answer[:-1] if key == "backspace" else answer + key * (len(key) == 1)
            time.sleep(0.03)

    def is_episode_finished(self) -> bool:
        """Process key events, redraw the window, and return whether Enter was pressed."""
        keys = list(self._poll_key_presses())
        self.gripping ^= keys.count("space") % 2 == 1
        self._draw_window(HELP_TEXT)
        return "return" in keys

    def close(self) -> None:
        """Close the window and shut down pygame."""
        self._pygame.quit()


class Keyboard:
    """A `Driver` that maps the keys pressed in `window` to actions."""

    def __init__(self, window: Window) -> None:
        self._window = window

    def _read_motion(self) -> np.ndarray:
        pressed_keys = self._window.pressed_keys
        scale = 1.0 if pressed_keys & {"left shift", "right shift"} else SLOW_ACTION_FRACTION
        return scale * np.array(
            [
                (plus in pressed_keys) - (minus in pressed_keys)
                for plus, minus in map(list, AXIS_KEYS)
            ]
        )

    def act(self, reading: Reading) -> np.ndarray:
        """Return the action, shape (7,), for the current state of the input device."""
        return np.append(self._read_motion(), 1.0 if self._window.gripping else -1.0)

    def close(self) -> None:
        """Clear the set of pressed keys."""
        self._window.pressed_keys.clear()


def open_spacemouse() -> Any:
    """Open the SpaceMouse with the ROS axis convention, or raise `LpsError`."""
    library = import_optional("pyspacemouse")
    try:
        return library.open(axis_convention=library.AxisConvention.ROS)
    except RuntimeError as error:
        raise LpsError(f"cannot open a SpaceMouse: {error}") from error


class SpaceMouse(Keyboard):
    """A `Driver` for motion in the base frame. The first button or space toggles the grip."""

    def __init__(self, window: Window, device: Any) -> None:
        super().__init__(window)
        self._device = device
        self._button_pressed = bool(self._read_latest_state().buttons[0])
        self._start_time = time.perf_counter()  # pyspacemouse's clock

    def _read_latest_state(self) -> Any:
        """Drain the report queue, since each read takes one report and a backlog adds latency."""
        timestamp = None
        for _ in range(MAX_REPORTS_PER_READ):
            try:
                state = self._device.read()
            except Exception as error:  # easyhid raises its own exception type
                raise SafetyStop(f"the SpaceMouse is lost: {describe_exception(error)}") from error
            if state.t == timestamp:
                break
            timestamp = state.t
        return state

    def _read_motion(self) -> np.ndarray:
        state = self._read_latest_state()
        self._window.gripping ^= bool(state.buttons[0]) and not self._button_pressed
        self._button_pressed = bool(state.buttons[0])
        if state.t < max(self._start_time, time.perf_counter() - REPORT_TIMEOUT):
            return np.zeros(6)  # without new reports, the last deflection would persist
        deflection = np.array([state.x, state.y, state.z, state.roll, state.pitch, state.yaw])
        return np.where(np.abs(deflection) > DEAD_ZONE, deflection, 0.0)
