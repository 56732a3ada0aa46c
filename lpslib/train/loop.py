"""The training loop: AdamW on named losses, with mixed precision and resumable progress."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from lpslib.errors import LpsError
from lpslib.parallel import show_progress
from lpslib.train.checkpoint import read_tensors, write_tensors

Losses = dict[str, Tensor]
History = list[dict[str, float]]
SAVE_INTERVAL_SECONDS = 30
HISTORY_LENGTH = 100
_OPTIMIZER_PREFIX = "optimiser"  # the spelling in stored progress files


@dataclass(frozen=True)
class Schedule:
    """The number of updates, the batch size, and AdamW's peak learning rate and weight decay."""

    updates: int
    batch: int
    learning_rate: float = 2e-3
    weight_decay: float = 0.05

    def get_learning_rate(self, update: int) -> float:
        """Return the rate at index `update`: a cosine decay with a 3% linear warm-up."""
        warmup_factor = min(1.0, (update + 1) / (0.03 * self.updates))
        cosine = math.cos(math.pi * update / self.updates)
        return self.learning_rate * warmup_factor * (1 + cosine) / 2


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled without native bfloat16."""
    on_cpu = device.type == "cpu"
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device), cache_enabled=on_cpu)


def _wrap_in_cuda_graph(update: Callable[[], Losses]) -> Callable[[], Losses]:
    """Replay `update` as a CUDA graph, because kernel launches dominate for small models."""
    stream, graph, call_count, losses = torch.cuda.Stream(), torch.cuda.CUDAGraph(), 0, Losses()

    def replay() -> Losses:
        nonlocal call_count, losses
        call_count += 1
        if call_count <= 3:  # capture requires warm-up updates on a side stream
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                losses = update()
            torch.cuda.current_stream().wait_stream(stream)
            return losses
        if call_count == 4:
            with torch.cuda.graph(graph, stream=stream):
                losses = update()
        graph.replay()
        return losses

    return replay


def _save_progress(
    path: Path,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    completed_updates: int,
    history: History,
) -> None:
    tensors = {f"model/{name}": value for name, value in model.state_dict().items()}
    for index, parameter_state in optimizer.state_dict()["state"].items():
        tensors |= {
            f"{_OPTIMIZER_PREFIX}/{index}/{name}": value for name, value in parameter_state.items()
        }
    tensors["random/cpu"] = torch.get_rng_state()
    if (device := next(model.parameters()).device).type == "cuda":
        tensors["random/cuda"] = torch.cuda.get_rng_state(device)
    write_tensors(path, tensors, done=str(completed_updates), history=json.dumps(history))


def _load_progress(
    path: Path, model: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[int, History]:
    try:
        tensors, metadata = read_tensors(path)
    except LpsError as error:
        raise LpsError(f"{error}; delete it, and training restarts from update 0") from error
    model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
    state = optimizer.state_dict()
    for key, value in tensors.items():
        if key.startswith(f"{_OPTIMIZER_PREFIX}/"):
            _, index, name = key.split("/")
            state["state"].setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(state)
    torch.set_rng_state(tensors["random/cpu"])
    if (device := next(model.parameters()).device).type == "cuda" and "random/cuda" in tensors:
        torch.cuda.set_rng_state(tensors["random/cuda"], device)
    return int(metadata["done"]), json.loads(metadata["history"])


class Updater:
    """Performs one AdamW step per call on the sum of `loss_function(batch_size)`."""

    def __init__(
        self, model: nn.Module, loss_function: Callable[[int], Losses], schedule: Schedule
    ) -> None:
        self._loss_function, self._batch_size = loss_function, schedule.batch
        self._parameters = [
            parameter for parameter in model.train().parameters() if parameter.requires_grad
        ]
        self.device = self._parameters[0].device
        self.optimizer = torch.optim.AdamW(
            self._parameters,
            betas=(0.9, 0.99),
            weight_decay=schedule.weight_decay,
            fused=True,
            capturable=self.device.type == "cuda",
        )

    def __call__(self) -> Losses:
        """Update the parameters, with the gradient norm clipped to 1, and return the losses."""
        self.optimizer.zero_grad()
        with mixed_precision(self.device):
            losses = self._loss_function(self._batch_size)
        torch.stack([value.float() for value in losses.values()]).sum().backward()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self.optimizer.step()
        return {key: value.detach() for key, value in losses.items()}


def train(
    model: nn.Module,
    loss_function: Callable[[int], Losses],
    schedule: Schedule,
    name: str = "train",
    resume: Path | None = None,
) -> History:
    """Train `model` in place, and leave it in evaluation mode with its final weights.

    Args:
        model: The module whose trainable parameters are optimized.
        loss_function: Samples a batch of the given size and returns named losses, which are summed.
        schedule: The number of updates and the optimizer's hyperparameters.
        name: The label of the progress bar and of error messages.
        resume: A file to which progress is saved every `SAVE_INTERVAL_SECONDS`. If it exists,
            training continues from it.

    Returns:
        The update index and losses at about `HISTORY_LENGTH` evenly spaced updates.

    Raises:
        LpsError: A logged loss is not finite, or `resume` is corrupt.
    """
    updater = Updater(model, loss_function, schedule)
    optimizer, device = updater.optimizer, updater.device
    completed_updates, history = 0, History()
    if resume is not None and resume.exists():
        completed_updates, history = _load_progress(resume, model, optimizer)
    learning_rate = optimizer.param_groups[0]["lr"] = torch.zeros((), device=device)
    step = _wrap_in_cuda_graph(updater) if device.type == "cuda" else updater
    last_save_time, update_count = time.monotonic(), schedule.updates
    log_interval = math.ceil(update_count / HISTORY_LENGTH)
    progress_bar = show_progress(
        range(completed_updates, update_count), name, total=update_count, initial=completed_updates
    )
    for update_index in progress_bar:
        learning_rate.fill_(schedule.get_learning_rate(update_index))
        losses = step()
        if update_index % log_interval == 0 or update_index == update_count - 1:
            values = {key: float(value) for key, value in losses.items()}
            if not all(map(math.isfinite, values.values())):
                raise LpsError(f"{name} diverged at update {update_index}: {values}")
            history.append({"update": update_index, **values})
            progress_bar.set_postfix(values, refresh=False)
        if resume and time.monotonic() - last_save_time > SAVE_INTERVAL_SECONDS:
            _save_progress(resume, model, optimizer, update_index + 1, history)
            last_save_time = time.monotonic()
    model.eval()
    return history
