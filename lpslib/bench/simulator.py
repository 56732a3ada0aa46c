"""Benchmark a control step with cameras against stock robosuite and against physics alone."""

import copy
import time
from statistics import fmean

from lpslib.bench.case import Case, Seconds
from lpslib.sim import make_env
from lpslib.sim.collect import rehearse
from lpslib.sim.tasks import CONTROL_HZ

SEGMENT_COUNT, SEGMENT_STEPS = 6, 4  # stock is slow, so only parts of an episode are timed


def measure_step_seconds(task: str, arm: str, size: int) -> Seconds:
    """Return CPU seconds per step of one demonstration, with images `size` pixels square.

    The keys are "ours" (the fast backend), "baseline" (stock) and "floor" (`mj_step` alone).
    """
    fast, stock = (make_env(task, arm, image_size=size, backend=name) for name in ("fast", "stock"))
    import mujoco  # after make_env has set MUJOCO_GL

    actions, _ = rehearse(fast, seed=0)
    for env in (fast, stock):
        env.reset(seed=0)
        env.step(actions[0])  # compiles
    substeps, physics_data = round(1 / CONTROL_HZ / fast.model.opt.timestep), copy.copy(fast.data)
    step_functions = {
        "ours": fast.step,
        "baseline": stock.step,
        "floor": lambda _: mujoco.mj_step(fast.model, physics_data, substeps),
    }
    seconds, stride = dict.fromkeys(step_functions, 0.0), (len(actions) - 1) // SEGMENT_COUNT
    for start in range(1, 1 + SEGMENT_COUNT * stride, stride):
        stock.set_state(fast.state())
        mujoco.mj_copyData(physics_data, fast.model, fast.data)
        for name, advance in step_functions.items():
            start_time = time.process_time()
            for action in actions[start : start + SEGMENT_STEPS]:
                advance(action)
            seconds[name] += time.process_time() - start_time
        for action in actions[start + SEGMENT_STEPS : start + stride]:
            fast.advance(action)
    fast.close()
    stock.close()
    return {name: total / (SEGMENT_COUNT * SEGMENT_STEPS) for name, total in seconds.items()}


def time_step(case: Case) -> Seconds:
    """Return the mean of `measure_step_seconds` over the case's tasks, with the Panda."""
    by_task = [measure_step_seconds(task, "panda", case.image_size) for task in case.tasks]
    return {name: fmean(seconds[name] for seconds in by_task) for name in by_task[0]}
