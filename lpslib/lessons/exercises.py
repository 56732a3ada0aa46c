"""Grading of exercises: an answer must match the reference solution on a set of test cases."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lpslib.errors import require_choice
from lpslib.lessons import solutions
from lpslib.lessons.page import display_source

NOT_ATTEMPTED, CORRECT, INCORRECT = "not attempted", "correct", "incorrect"


@dataclass(frozen=True)
class Exercise:
    """The hint for an incorrect answer, and the positional arguments of each test case."""

    hint: str
    cases: list[tuple[Any, ...]]


def _build_exercises() -> dict[str, Exercise]:
    rng, array = np.random.default_rng(0), np.array
    normal = rng.standard_normal
    panning_flow = np.tile([2.0, -1.0], (5, 5, 1))
    panning_flow[0, :2] += 6
    peaked, diffuse = array([[0.98, 0.02]] * 3), array([[0.4, 0.6]] * 3)
    critic_values = array([[9.0, 4.0, 1.0], [1.0, 4.0, 1.0]])
    return {
        "first_steps": Exercise(
            "select the plan with the highest score, and return its first `execute` actions",
            [(normal((3, 5, 2)), array([-0.2, 0.9, -1.5]), 2)],
        ),
        "wins_and_losses": Exercise(
            "a start state counts only if the two methods have different outcomes on it",
            [(array([1, 1, 1, 0, 0], bool), array([1, 0, 0, 1, 0], bool))],
        ),
        "hand_goal": Exercise(
            "clip to ±1 first, then scale to meters",
            [(array([0.1, 0.0, 1.0]), array([0.5, -3.0, 0.0, 0.2, 0.0, 0.0, 1.0]))],
        ),
        "plan_at": Exercise(
            "past the end of the episode, repeat the last action",
            [(normal((6, 2)), 1, 3), (normal((6, 2)), 4, 4)],
        ),
        "warp_back": Exercise(
            "flow holds (x, y), but arrays are indexed [y, x]; clip at the edges",
            [(normal((4, 5)), rng.integers(-2, 3, (4, 5, 2)))],
        ),
        "without_camera_motion": Exercise(
            "the moving object biases a mean; use separate medians for x and y",
            [(panning_flow,)],
        ),
        "free_nats_loss": Exercise(
            "weight by the posterior, sum over every latent, and only then clamp to at least 1",
            [(peaked, diffuse), (diffuse, diffuse)],
        ),
        "roll_out": Exercise(
            "each step starts from the previous state, and the initial state is not returned",
            [(lambda state, action: 0.5 * state + action, 4.0, [1.0, 0.0, -2.0])],
        ),
        "normalise": Exercise(
            "each column has its own range, and a constant one must not divide by zero",
            [(array([[0.0, 3.0, -1.0], [4.0, 3.0, 0.0], [1.0, 3.0, 0.5]]),)],
        ),
        "leading_actions": Exercise(
            "no action precedes the first frame, so the first row must be zero", [(normal((4, 2)),)]
        ),
        "implied_clean": Exercise(
            "`alpha_bar` is a fraction of the variance, so both weights are square roots",
            [(normal((4, 2)), normal((4, 2)), 0.36)],
        ),
        "plan_spread": Exercise(
            "take the standard deviation across plans (axis 0), not across time steps",
            [(normal((5, 4, 2)),), (np.tile(normal((4, 2)), (5, 1, 1)),)],
        ),
        "distance_penalty": Exercise(
            "scale each row to length 1 first; opposite rows must give exactly -1",
            [(normal((4, 3)), normal((4, 3))), (array([[2.0, 0.0]]), array([[-5.0, 0.0]]))],
        ),
        "discounted_returns": Exercise(
            "work backward from `last_value`; a step's own reward is not discounted",
            [(array([0.0, -0.5, 1.0]), 2.0, 0.9)],
        ),
        "cautious_choice": Exercise(
            "rows are critics; subtract their standard deviation, not their variance",
            [(critic_values, 0.0), (critic_values, 0.1), (critic_values, 1.0)],
        ),
        "soft_choice": Exercise(
            "the weights must sum to 1, and stay finite at a low temperature",
            [
                (normal((3, 4, 2)), array([4.0, 5.0, 4.5]), temperature)
                for temperature in (1.0, 1e-3)
            ],
        ),
        "paired_error": Exercise(
            "subtract the outcomes per start state, then take the standard deviation",
            [(array([1, 1, 1, 0, 0, 1]), array([1, 0, 1, 0, 0, 0]))],
        ),
        "episodes_needed": Exercise(
            "the standard error is proportional to 1 / sqrt(n); round up",
            [(0.033, 0.25), (0.2, 0.3)],
        ),
        "limited_step": Exercise(
            "scale the step vector, preserving its direction; a step within the limit is unchanged",
            [(np.ones(3), array(target), 0.5) for target in ([4, 5, 1], [1, 1.2, 1], [1, 1, 1])],
        ),
        "first_due": Exercise(
            "a plan that arrives after a control tick starts at the next tick, so round up",
            [(0.01, 20.0), (0.12, 20.0), (0.19, 10.0)],
        ),
    }


EXERCISES = _build_exercises()


def grade_answer(name: str, answer: Callable[..., Any]) -> str:
    """Compare `answer` with the solution of exercise `name`, to an absolute tolerance of 1e-6.

    Returns:
        `NOT_ATTEMPTED` if `answer` raises `NotImplementedError`, `CORRECT` if all cases match,
        and otherwise `INCORRECT` followed by the hint and the first mismatch.
    """
    require_choice("exercise", name, EXERCISES)
    exercise = EXERCISES[name]
    for case in exercise.cases:
        expected = np.asarray(getattr(solutions, name)(*case), float)
        try:
            actual = np.asarray(answer(*copy.deepcopy(case)), float)
        except NotImplementedError:
            return NOT_ATTEMPTED
        if actual.shape != expected.shape:
            shapes = f"expected shape {expected.shape}, got {actual.shape}"
            return f"{INCORRECT}: {shapes}; {exercise.hint}"
        if not np.allclose(actual, expected, atol=1e-6):
            values = f"expected\n{expected.round(3)}\nactual\n{actual.round(3)}"
            return f"{INCORRECT}: {exercise.hint}\n{values}"
    return CORRECT


def check_answer(answer: Callable[..., Any]) -> None:
    """Print the grade of `answer` on the exercise that has the same name as the function."""
    print(f"{answer.__name__}: {grade_answer(answer.__name__, answer)}")


def show_solution(name: str) -> None:
    """Display the source code of the reference solution of exercise `name`."""
    require_choice("exercise", name, EXERCISES)
    display_source(getattr(solutions, name))
