"""The standard Push-T physics on pymunk. The constants are those of Diffusion Policy's task."""

from itertools import pairwise

import numpy as np
import pymunk

from lpslib.sim.pusht.geometry import CENTER_OF_GRAVITY, PUSHER_RADIUS, RECTANGLES

SUBSTEPS, SUBSTEP_SECONDS = 10, 0.01
POSITION_GAIN, VELOCITY_GAIN = 100, 20
WALL_CORNERS = ((5, 506), (5, 5), (506, 5), (506, 506), (5, 506))
WALL_RADIUS = 2


class Physics:
    """A kinematic pusher under PD control, and a block that stops as soon as nothing pushes it.

    Args:
        state: The pusher's (x, y), then the block's (x, y, angle).
    """

    def __init__(self, state: np.ndarray) -> None:
        self.space = space = pymunk.Space()
        space.damping = 0
        walls = pairwise(WALL_CORNERS)
        space.add(*(pymunk.Segment(space.static_body, *wall, WALL_RADIUS) for wall in walls))
        self.pusher = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        self.pusher.position = tuple(state[:2].tolist())
        space.add(self.pusher, pymunk.Circle(self.pusher, PUSHER_RADIUS))
        rectangles = [list(map(tuple, corners)) for corners in RECTANGLES.tolist()]
        # The human data were recorded with twice the bar's moment, and none for the stem.
        self.block = pymunk.Body(1, 2 * pymunk.moment_for_poly(1, rectangles[0]))
        self.block.center_of_gravity = CENTER_OF_GRAVITY
        # Setting the angle rotates the block about its center of gravity, so it comes first.
        self.block.angle, self.block.position = float(state[4]), tuple(state[2:4].tolist())
        space.add(self.block, *(pymunk.Poly(self.block, corners) for corners in rectangles))

    @property
    def state(self) -> np.ndarray:
        """The pusher's (x, y), then the block's (x, y, angle)."""
        return np.array([*self.pusher.position, *self.block.position, self.block.angle])

    def step(self, target: np.ndarray) -> None:
        """Drive the pusher toward the (2,) `target` position for one control period."""
        # Complex numbers are the cheapest two-dimensional vectors in Python.
        goal, position = complex(*target.tolist()), complex(*self.pusher.position)
        velocity = complex(*self.pusher.velocity)
        for _ in range(SUBSTEPS):
            acceleration = POSITION_GAIN * (goal - position) - VELOCITY_GAIN * velocity
            velocity += acceleration * SUBSTEP_SECONDS
            position += velocity * SUBSTEP_SECONDS
            self.pusher.velocity = velocity.real, velocity.imag
            self.space.step(SUBSTEP_SECONDS)

    def copy(self) -> Physics:
        """Return a simulation that continues from this one's state, but not its contact cache."""
        other = Physics(self.state)
        other.pusher.velocity, other.block.velocity = self.pusher.velocity, self.block.velocity
        other.block.angular_velocity = self.block.angular_velocity
        return other

    def replay(self, targets: np.ndarray) -> np.ndarray:
        """Step through the (T, 2) `targets`, and return the (T, 5) states after each."""
        states = np.empty((len(targets), 5))
        for index, target in enumerate(targets):
            self.step(target)
            states[index] = self.state
        return states
