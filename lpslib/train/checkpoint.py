"""Safetensors checkpoints that store a model's weights, config and layout with a checksum."""

import json
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lpslib.episodes import Layout, Observation
from lpslib.errors import LpsError
from lpslib.observations import convert_observation
from lpslib.store import write_atomically
from lpslib.train.migrations import migrate_format_1, migrate_format_2

FORMAT = "3"


def _compute_checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    checksum = zlib.crc32(json.dumps([sorted(tensors), metadata], sort_keys=True).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    """Write `tensors` and `metadata` to `path` atomically, with the format and a checksum."""
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": FORMAT, **metadata}
    with write_atomically(path) as temporary_path:
        checksum = _compute_checksum(packed, metadata)
        temporary_path.write_bytes(save(packed, metadata | {"checksum": checksum}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and metadata of the checkpoint at `path`, in the current format.

    Raises:
        LpsError: The file is unreadable, has an unknown format, or fails its checksum.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (SafetensorError, OSError) as error:
        raise LpsError(f"cannot read the checkpoint {path}: {error}") from error
    if metadata.get("format") not in ("1", "2", FORMAT):
        raise LpsError(
            f"{path} has format {metadata.get('format')}; this release reads 1 to {FORMAT}"
        )
    stored_checksum = metadata.pop("checksum", None)
    if stored_checksum and stored_checksum != _compute_checksum(tensors, metadata):
        raise LpsError(f"the checkpoint {path} is damaged")
    if metadata["format"] == "1":
        tensors, metadata = migrate_format_1(tensors, metadata)
    return tensors, metadata if metadata["format"] == FORMAT else migrate_format_2(metadata)


class Model(nn.Module):
    """Base class of networks that can be rebuilt from their `config` and `layout`."""

    Config: ClassVar[type]

    def __init__(self, config: Any, layout: Layout) -> None:
        super().__init__()
        self.config, self.layout = config, layout

    @property
    def device(self) -> torch.device:
        """The device of the model's parameters."""
        return next(self.parameters()).device

    def to_tensors(self, observation: Observation) -> tuple[Tensor, Tensor]:
        """Return an observation's (1, cameras, H, W, 3) images and (1, proprio_dim) vector."""
        observation = convert_observation(observation, self.layout)
        images = self.layout.stack_images(observation)
        proprio = self.layout.concatenate_proprio(observation)
        return (
            torch.as_tensor(images[None], device=self.device),
            torch.as_tensor(proprio[None], device=self.device),
        )

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`, with parameters in float16 and buffers unrounded."""
        weights = {name: weight.half() for name, weight in self.named_parameters()}
        write_tensors(
            path,
            self.state_dict() | weights,
            kind=type(self).__name__,
            config=json.dumps(asdict(self.config)),
            layout=json.dumps(asdict(self.layout)),
        )

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Load the checkpoint at `path` on the CPU, in evaluation mode."""
        tensors, metadata = read_tensors(Path(path))
        if metadata.get("kind") != cls.__name__:
            raise LpsError(f"{path} holds a {metadata.get('kind')}, not a {cls.__name__}")
        with torch.random.fork_rng(devices=[]):  # leave the global RNG state unchanged
            model = cls(
                cls.Config(**json.loads(metadata["config"])), Layout.from_json(metadata["layout"])
            )
        model.load_state_dict(tensors)
        return model.eval()
