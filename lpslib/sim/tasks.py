"""The task registry. One entry here makes a task available to every command."""

from lpslib.sim.env import Task
from lpslib.sim.pusht.task import CAMERA, PushtTask
from lpslib.sim.robosuite.task import ACTION_SCALE, ARMS, CONTROL_HZ, RobosuiteTask

__all__ = ["ACTION_SCALE", "ARMS", "CONTROL_HZ", "PLANAR_TASKS", "ROBOSUITE_TASKS", "TASKS"]

_ENTRIES = (
    RobosuiteTask("lift", "Lift", script="scripts:Lift", typical_steps=70),
    RobosuiteTask("can", "PickPlaceCan", script="scripts:Can", typical_steps=130),
    RobosuiteTask("square", "NutAssemblySquare", script="scripts:Square", typical_steps=210),
    RobosuiteTask(
        "transport",
        "TwoArmTransport",
        script="transport:Transport",
        typical_steps=490,
        cameras=("robot0_eye_in_hand", "robot1_eye_in_hand", "shouldercamera0", "shouldercamera1"),
        arm_count=2,
        max_steps=700,
    ),
    PushtTask("pusht", cameras=(CAMERA,)),
    PushtTask("pusht-state", cameras=()),
)

TASKS: dict[str, Task] = {task.name: task for task in _ENTRIES}
# The tasks that a robomimic file can be recognized as.
ROBOSUITE_TASKS = {task.name: task for task in _ENTRIES if isinstance(task, RobosuiteTask)}
# The tasks in a plane. Their demonstrations come from a file, and their environments can draw any
# recorded state with another pusher (`observe_state`).
PLANAR_TASKS = {task.name: task for task in _ENTRIES if isinstance(task, PushtTask)}
