"""The sizes of the world model and its flow encoder."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorldModelConfig:
    """Layer sizes of a `WorldModel`."""

    deterministic_size: int = 128  # units of the GRU
    latents: int = 16  # categorical variables in the stochastic state
    classes: int = 8  # per categorical variable
    width: int = 128  # units of the hidden layers and of the image embedding
    channels: int = 32  # base channel count of the convolutions

    @property
    def state_size(self) -> int:
        """The width of a state: the deterministic state and the flattened latents."""
        return self.deterministic_size + self.latents * self.classes
