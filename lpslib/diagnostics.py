"""Diagnostics of steering. They are privileged, because they restore simulator snapshots.

Steering helps only if the candidates differ, some have better outcomes, and the judge ranks those
higher. `diversity`, `headroom` and `rank_agreement` measure these three conditions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.stats import spearmanr

from lpslib import flow
from lpslib.alignment import pool_flow
from lpslib.foresight import FLOW_CELLS, ForesightJudge
from lpslib.paper import ValueJudge
from lpslib.rollout import iterate_decisions
from lpslib.sim.robosuite.demonstrators import Demonstrator
from lpslib.steering import Agent, Decision

if TYPE_CHECKING:
    from lpslib.sim.robosuite.env import RobosuiteEnv, Snapshot


def diversity(plans: np.ndarray) -> float:
    """Return the standard deviation across (count, h, A) plans, averaged over h and A."""
    return float(plans.std(axis=0).mean())


def headroom(outcomes: np.ndarray) -> float:
    """Return the best of the (count,) `outcomes` minus their mean, in steps."""
    return float(outcomes.max() - outcomes.mean())


def rank_agreement(scores: np.ndarray, outcomes: np.ndarray) -> float:
    """Return Spearman's correlation of (count,) `scores` and `outcomes`; 0 if one is constant."""
    if np.ptp(scores) == 0 or np.ptp(outcomes) == 0:
        return 0.0
    return float(spearmanr(scores, outcomes).statistic)


@dataclass(frozen=True)
class Probe:
    """An episode paused at one decision. It is valid until `probes` yields the next one."""

    env: RobosuiteEnv
    snapshot: Snapshot
    decision: Decision
    demonstrator: Demonstrator

    def real_frames(self, plan: np.ndarray) -> np.ndarray:
        """Execute the (h, A) `plan`, and return (1 + h, cameras, H, W, 3) uint8 frames.

        The first frame precedes the plan, and the others follow each of its steps.
        """
        env = self.env
        env.restore(self.snapshot)
        observations = [env.observe(), *(env.step(action)[0] for action in plan)]
        return np.stack([env.layout.stack_images(observation) for observation in observations])

    def outcome(self, plan: np.ndarray, seed: int = 0) -> float:
        """Return the negated step count to success, if the scripted demonstrator follows `plan`.

        The count is capped at half the environment's `max_steps`. Use one `seed` for all the plans
        of a decision, so that the demonstrator's random parameters are the same for each.
        """
        env = self.env
        env.restore(self.snapshot)
        step_limit = env.steps + env.max_steps // 2
        solved = any(map(env.advance, plan))
        demonstrator = self.demonstrator.take_over(plan[-1], seed)
        while not solved and env.steps < step_limit:
            solved = env.advance(demonstrator.act())
        return float(self.snapshot.steps - env.steps)

    def outcomes(self, plans: np.ndarray, seed: int = 0) -> np.ndarray:
        """Return the (count,) `outcome` of each of the (count, h, A) plans."""
        return np.array([self.outcome(plan, seed) for plan in plans])


def probes(env: RobosuiteEnv, agent: Agent, seed: int) -> Iterator[Probe]:
    """Run one episode, and yield a `Probe` at each decision. Probing does not alter the episode."""
    env.reset(seed=seed)
    demonstrator = Demonstrator(env, seed)
    for decision in iterate_decisions(env, agent, seed):
        snapshot = env.snapshot()
        yield Probe(env, snapshot, decision, demonstrator)
        env.restore(snapshot)


@torch.no_grad()
def imagined_frames(judge: ValueJudge, plan: np.ndarray) -> np.ndarray:
    """Return the (h, cameras, H, W, 3) uint8 prediction of `Probe.real_frames(plan)[1:]`."""
    return judge.model.decode_frames(judge.imagine(torch.as_tensor(plan)[None]))[0].cpu().numpy()


@torch.no_grad()
def imagined_flow(judge: ForesightJudge, plan: np.ndarray) -> np.ndarray:
    """Return the (h, cameras, FLOW_CELLS, FLOW_CELLS, 2) prediction of the plan's `real_flow`."""
    predicted_flow = judge.model.flow_head(judge.imagine(torch.as_tensor(plan)[None]))[0]
    return predicted_flow.unflatten(-1, (-1, FLOW_CELLS, FLOW_CELLS, 2)).cpu().numpy()


def real_flow(frames: np.ndarray) -> np.ndarray:
    """Return the flow of `Probe.real_frames`, pooled and scaled like `imagined_flow`."""
    coarse_flow = np.stack(
        [flow.estimate_coarse_flow(video)[:-1] for video in frames.swapaxes(0, 1)], axis=1
    )
    return pool_flow(torch.as_tensor(coarse_flow), FLOW_CELLS).numpy()
