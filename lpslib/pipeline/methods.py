"""The method registry: which policy proposes plans, which model scores them, and how."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    """The parts of one named method."""

    steering: str  # a field of `SteeringConfigs`: alone, whole, mean, paper or plus
    pretraining: str = "none"  # of the paper's world model: none, sim, eef or mix
    value: str = "robust"  # the variant of the paper's value function
    flow_policy: bool = False  # whether the policy starts from the flow-pretrained encoder

    @property
    def uses_user_videos(self) -> bool:
        """Whether any of its models trains on the videos of `--pretrain`."""
        return self.pretraining == "mix" or self.steering == "plus" or self.flow_policy


METHODS = {
    "bc": Method("alone"),
    "bc-whole": Method("whole"),  # the paper's baseline, which executes whole plans
    # The paper's method and its ablations.
    "lps-scratch": Method("paper"),
    "lps-sim": Method("paper", "sim"),
    "lps-eef": Method("paper", "eef"),
    "lps-mix": Method("paper", "mix"),
    "lps-vanilla": Method("paper", value="vanilla"),
    "lps-bootstrap": Method("paper", value="bootstrap"),
    # Ours.
    "bc-mean": Method("mean"),
    "lps-plus": Method("plus"),
    "bc-flow": Method("alone", flow_policy=True),
    "lps-plus-flow": Method("plus", flow_policy=True),
}


def parse_methods(text: str) -> tuple[str, ...]:
    """Split comma-separated method names, dropping repeated ones."""
    return tuple(dict.fromkeys(name.strip() for name in text.split(",")))
