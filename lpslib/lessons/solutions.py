"""The reference solution of each exercise, under the name of the exercise, in course order."""

from collections.abc import Callable

import numpy as np


def first_steps(plans: np.ndarray, scores: np.ndarray, execute: int) -> np.ndarray:
    """Return the first `execute` actions of the plan with the highest score."""
    return plans[scores.argmax(), :execute]


def wins_and_losses(steered: np.ndarray, cloned: np.ndarray) -> tuple[int, int]:
    """Count the episodes that only `steered` solved, and those that only `cloned` solved."""
    return int((steered & ~cloned).sum()), int((cloned & ~steered).sum())


def hand_goal(position: np.ndarray, action: np.ndarray) -> np.ndarray:
    """Return the goal position, in meters, that `action` commands from `position`."""
    return position + 0.05 * action[:3].clip(-1, 1)


def plan_at(actions: np.ndarray, step: int, horizon: int) -> np.ndarray:
    """Return `horizon` actions from index `step`, padded with the last action."""
    return actions[np.minimum(step + np.arange(horizon), len(actions) - 1)]


def warp_back(next_frame: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Reconstruct a frame from (H, W) `next_frame` and (H, W, 2) integer (x, y) `flow`."""
    height, width = next_frame.shape
    y, x = np.mgrid[:height, :width]
    return next_frame[(y + flow[..., 1]).clip(0, height - 1), (x + flow[..., 0]).clip(0, width - 1)]


def without_camera_motion(flow: np.ndarray) -> np.ndarray:
    """Subtract the median vector from (H, W, 2) `flow`."""
    return flow - np.median(flow, axis=(0, 1))


def free_nats_loss(posterior: np.ndarray, prior: np.ndarray) -> float:
    """Return KL(posterior || prior), summed over latents and clamped to at least 1 nat."""
    return max(1.0, (posterior * np.log(posterior / prior)).sum())


def roll_out(step: Callable[[float, float], float], state: float, actions: list) -> list:
    """Return the state after each of `actions`, starting from `state`."""
    states = []
    for action in actions:
        state = step(state, action)
        states.append(state)
    return states


def normalise(actions: np.ndarray) -> np.ndarray:
    """Map each column of (N, A) `actions` to [-1, 1], and a constant column to 0."""
    low, high = actions.min(0), actions.max(0)
    return (2 * actions - high - low) / np.where(high > low, high - low, 1)


def leading_actions(actions: np.ndarray) -> np.ndarray:
    """Return the action that precedes each frame, with zeros for the first frame."""
    return np.concatenate([np.zeros_like(actions[:1]), actions[:-1]])


def implied_clean(noisy: np.ndarray, noise: np.ndarray, alpha_bar: float) -> np.ndarray:
    """Solve noisy = sqrt(alpha_bar) * clean + sqrt(1 - alpha_bar) * noise for clean."""
    return (noisy - np.sqrt(1 - alpha_bar) * noise) / np.sqrt(alpha_bar)


def plan_spread(plans: np.ndarray) -> float:
    """Return the standard deviation across `plans`, averaged over steps and action dimensions."""
    return plans.std(axis=0).mean()


def distance_penalty(demonstrated: np.ndarray, imagined: np.ndarray) -> np.ndarray:
    """Return (cosine - 1) / 2 for each pair of rows, from the distance between unit vectors."""
    first, second = (
        states / np.linalg.norm(states, axis=1, keepdims=True)
        for states in (demonstrated, imagined)
    )
    return -np.square(first - second).sum(1) / 4


def discounted_returns(rewards: np.ndarray, last_value: float, discount: float) -> list:
    """Return the discounted return of each step, bootstrapped from `last_value`."""
    returns = [last_value]
    for reward in rewards[::-1]:
        returns.insert(0, reward + discount * returns[0])
    return returns[:-1]


def cautious_choice(values: np.ndarray, caution: float) -> int:
    """Return the index of the plan that maximizes mean - caution * std over critics (axis 0)."""
    return int((values.mean(0) - caution * values.std(0)).argmax())


def soft_choice(plans: np.ndarray, scores: np.ndarray, temperature: float) -> np.ndarray:
    """Return the mean of `plans`, weighted by softmax(scores / temperature)."""
    weights = np.exp((scores - scores.max()) / temperature)  # subtracting the max prevents overflow
    return np.average(plans, axis=0, weights=weights)


def paired_error(outcomes: np.ndarray, baseline_outcomes: np.ndarray) -> float:
    """Return the standard error of the mean paired difference."""
    return float((outcomes - baseline_outcomes).std(ddof=1) / np.sqrt(len(outcomes)))


def episodes_needed(gain: float, disagreement: float) -> int:
    """Return the number of episode pairs at which the 95% interval of `gain` excludes zero.

    `disagreement` is the fraction of pairs whose two outcomes differ.
    """
    return int(np.ceil(1.96**2 * (disagreement - gain**2) / gain**2))


def limited_step(last: np.ndarray, target: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the point nearest to `target` that is at most `max_distance` from `last`."""
    length = float(np.linalg.norm(target - last))
    return target if length <= max_distance else last + (target - last) * max_distance / length


def first_due(latency: float, rate: float) -> int:
    """Return the index of the first control tick at `rate` Hz after `latency` seconds."""
    return int(np.ceil(latency * rate))
