"""Adapt robosuite 1.5.1 and 1.5.2 to MuJoCo 4. Importing this module applies the patches.

Both releases are supported because pip cannot install 1.5.2 beside numpy 2.
"""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest import mock

import mujoco
import numpy as np
import robosuite
from robosuite.controllers.parts import controller
from robosuite.utils import binding_utils

HAS_SEEDED_ENVIRONMENTS = robosuite.__version__ != "1.5.1"


class _PatchedMujoco:
    """The `mujoco` module with some attributes replaced, for one robosuite module only."""

    def __init__(self, **replacements: Any) -> None:
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> Any:
        return getattr(mujoco, name)


# robosuite calls mj_fullM(model, destination, data.qM). MuJoCo 4 has no qM and takes
# (model, data, destination), so qM stands for the MjData itself.
binding_utils.MjData.qM = property(lambda data: data._data)
controller.mujoco = _PatchedMujoco(
    mj_fullM=lambda model, destination, data: mujoco.mj_fullM(model, data, destination)
)
# robosuite compares numpy integers with joint types, whose enum members no longer equal them.
binding_utils.mujoco = _PatchedMujoco(
    mjtJoint=SimpleNamespace(**{name: int(v) for name, v in mujoco.mjtJoint.__members__.items()})
)


def redirect_global_random(generator: np.random.Generator) -> AbstractContextManager[Any]:
    """Make robosuite 1.5.1 draw from `generator`, as 1.5.2 does, instead of `np.random`."""
    if HAS_SEEDED_ENVIRONMENTS:
        return nullcontext()
    return mock.patch.multiple(
        np.random, uniform=generator.uniform, randn=generator.standard_normal, rand=generator.random
    )


def make_seeded_environment(name: str, seed: int, **arguments: Any) -> Any:
    """Call `robosuite.make`. The result's `rng` decides its resets in both releases."""
    if HAS_SEEDED_ENVIRONMENTS:
        return robosuite.make(name, seed=seed, **arguments)
    with redirect_global_random(np.random.default_rng(seed)):
        return robosuite.make(name, **arguments)
