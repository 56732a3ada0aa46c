"""The interface to the operator, who confirms each motion and scores each episode."""

import select
import sys
from contextlib import suppress

from lpslib.errors import LpsError

CONFIRMATION_WORD = "go"


class Operator:
    """An operator who reads and answers in the terminal."""

    def show_message(self, text: str) -> None:
        """Print `text`, ignoring a closed terminal."""
        with suppress(OSError):  # the terminal may have been closed
            print(text, flush=True)

    def read_answer(self, prompt: str) -> str:
        """Return a line typed after `prompt` was shown. Raise EOFError at the end of input."""
        if sys.stdin.isatty():
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        return input(f"{prompt} ")

    def confirm_motion(self, description: str) -> bool:
        """Show `description`, and return whether the operator typed `CONFIRMATION_WORD`."""
        try:
            return (
                self.read_answer(
                    f"{description} Stand clear, then type {CONFIRMATION_WORD}:"
                ).strip()
                == CONFIRMATION_WORD
            )
        except EOFError:
            return False

    def recover_arm(self) -> None:
        """Handle a stopped hand that is too far outside the workspace to start.

        This does nothing, so the motion is refused and a person guides the hand back. A simulated
        operator resets the arm here.
        """

    def prepare_scene(self, start: int | None) -> None:
        """Ask for start position `start`, or any if None. The arm is at rest at the home pose."""
        self.show_message(
            "Set up the scene." if start is None else f"Set up start position {start}."
        )

    def is_episode_finished(self) -> bool:
        """Return, without blocking, whether Enter was pressed to end the episode."""
        return sys.stdin.isatty() and bool(select.select([sys.stdin], [], [], 0)[0])

    def score_episode(self) -> bool:
        """Ask whether the episode succeeded until the answer is yes or no, and return it."""
        answers = {"y": True, "yes": True, "n": False, "no": False}
        try:
            while (
                answer := self.read_answer("Did it succeed? y or n:").strip().lower()
            ) not in answers:
                pass
        except EOFError as error:
            raise LpsError("the input ended before the episode was scored") from error
        return answers[answer]
