"""The inputs of one run, from which its stages are derived."""

from dataclasses import dataclass, field, replace

from lpslib.errors import LpsError
from lpslib.pipeline.config import ExperimentConfig
from lpslib.pipeline.methods import METHODS
from lpslib.pipeline.user_data import UserData
from lpslib.sim.tasks import PLANAR_TASKS, TASKS
from lpslib.steering import SteeringConfig


@dataclass(frozen=True)
class RunSpec:
    """An experiment's settings, the user's own data if there is any, and the training device."""

    config: ExperimentConfig
    user_data: UserData = field(default_factory=UserData)
    device: str = "cpu"

    @property
    def task(self) -> str | None:
        """The simulated task, or None if no simulator has the task of the user's data."""
        return self.user_data.task if self.user_data.demos else self.config.task

    @property
    def arm(self) -> str | None:
        """The simulated arm that the agents control, or None if there is no task."""
        return self.task and (self.user_data.arm or TASKS[self.task].arms[0])

    @property
    def demo_count(self) -> int:
        """The number of demonstrations, scripted or the user's."""
        return self.user_data.demo_count if self.user_data.demos else self.config.demos

    @property
    def is_planar(self) -> bool:
        """Whether the task is one of `PLANAR_TASKS`."""
        return self.task in PLANAR_TASKS

    @property
    def observes_keypoints(self) -> bool:
        """Whether agents observe keypoints in place of frames."""
        return self.is_planar and not TASKS[str(self.task)].cameras

    def require_planar_inputs(self) -> None:
        """Refuse a planar task without demonstrations, or with what only other tasks support."""
        if not self.is_planar:
            return
        if not self.user_data.demos:
            raise LpsError(
                f"{self.task} has no scripted demonstrator; `lps download pusht` fetches the human "
                "demonstrations, whose path goes to `lps run --demos` or `lps grid --demo-files`"
            )
        if self.user_data.videos:
            raise LpsError(f"{self.task} pretrains on its own videos, so --pretrain is not used")
        for name in self.config.methods:
            if METHODS[name].flow_policy or METHODS[name].pretraining == "mix":
                raise LpsError(f"{name} is not defined for {self.task}")

    def get_steering(self, method: str) -> SteeringConfig:
        """Return the steering of the family that `method` belongs to."""
        return getattr(self.config.steering, METHODS[method].steering)

    def with_methods_for_data(self) -> RunSpec:
        """Replace `lps-sim` by `lps-mix` given a user's videos, or by `lps-scratch` given none."""
        if self.user_data.videos:
            replacement = "lps-mix"
        else:
            replacement = "lps-sim" if self.task and self.config.videos else "lps-scratch"
        methods = tuple(replacement if name == "lps-sim" else name for name in self.config.methods)
        return replace(self, config=replace(self.config, methods=methods))

    def require_videos_used(self) -> None:
        """Refuse a user's videos if none of the methods would train on them."""
        candidates = [name for name, method in METHODS.items() if method.uses_user_videos]
        if self.user_data.videos and set(candidates).isdisjoint(self.config.methods):
            raise LpsError(
                f"--pretrain is not used by {', '.join(self.config.methods)}; "
                f"add one of {', '.join(candidates)} to --methods"
            )
