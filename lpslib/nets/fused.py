"""Inference-only bfloat16 CPU layers, for evaluating hundreds of plans in one batch.

In bfloat16 the elementwise operations between matrix products dominate the run time, because torch
makes one pass over memory for each. Here consecutive ones are fused into one numba loop.
"""

import copy
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from lpslib.nets.layers import CategoricalProbabilities, Residual

type Layer = Callable[..., Tensor]
_jit: Any = numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
_pack_weight = torch.ops.mkldnn._reorder_linear_weight
_linear_pointwise = torch.ops.mkldnn._linear_pointwise
_ONE, _TWO = np.float32(1), np.float32(2)


@_jit
def _load_bfloat16(bits: np.int16) -> Any:
    """Convert bfloat16 bits to float32, of which they are the upper half."""
    return np.int32(np.int32(bits) << 16).view(np.float32)


@_jit
def _store_bfloat16(value: Any) -> Any:
    return np.int16((np.float32(value).view(np.int32) + 0x8000) >> 16)


@_jit
def _exp(value: Any) -> Any:
    """Approximate exp within 0.01%. Unlike with `np.exp`, a loop over it is vectorized."""
    exponent = min(max(value * np.float32(1.442695), np.float32(-100)), np.float32(100))
    integer_part = np.floor(exponent)
    fraction = exponent - integer_part
    polynomial = np.float32(0.6951) + fraction * (
        np.float32(0.2276) + fraction * np.float32(0.0771)
    )
    return np.int32((np.int32(integer_part) + 127) << 23).view(np.float32) * (
        _ONE + fraction * polynomial
    )


@_jit
def _sigmoid(value: Any) -> Any:
    return _ONE / (_ONE + _exp(-value))


@_jit
def _apply_layer_norm(rows: Any, scale: Any, shift: Any, epsilon: float, silu: bool) -> None:
    row_count, width = rows.shape
    means, inverse_stds = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    for row in range(row_count):
        total = square_sum = np.float32(0)
        for i in range(width):
            total += _load_bfloat16(rows[row, i])
            square_sum += _load_bfloat16(rows[row, i]) * _load_bfloat16(rows[row, i])
        means[row], inverse_stds[row] = total / np.float32(width), square_sum / np.float32(width)
    for row in range(row_count):  # a separate loop, so that no row stalls on its square root
        inverse_stds[row] = _ONE / np.sqrt(
            abs(inverse_stds[row] - means[row] * means[row]) + np.float32(epsilon)
        )
    for row in range(row_count):
        mean, inverse_std = means[row], inverse_stds[row]
        for i in range(width):
            value = (_load_bfloat16(rows[row, i]) - mean) * inverse_std * scale[i] + shift[i]
            rows[row, i] = _store_bfloat16(value * _sigmoid(value) if silu else value)


@_jit
def _apply_gru_gates(input_gates: Any, hidden_gates: Any, hidden: Any, out: Any) -> None:
    for row in range(len(hidden)):
        from_input, from_hidden = input_gates[row], hidden_gates[row]
        for i in range(hidden.shape[1]):
            reset = _sigmoid(_load_bfloat16(from_input[0, i]) + _load_bfloat16(from_hidden[0, i]))
            update = _sigmoid(_load_bfloat16(from_input[1, i]) + _load_bfloat16(from_hidden[1, i]))
            logit = _load_bfloat16(from_input[2, i]) + reset * _load_bfloat16(from_hidden[2, i])
            candidate = _TWO * _sigmoid(_TWO * logit) - _ONE  # tanh
            out[row, i] = _store_bfloat16(
                candidate + update * (_load_bfloat16(hidden[row, i]) - candidate)
            )


@_jit
def _apply_mixed_softmax(rows: Any, classes: int, uniform_mix: float, out: Any) -> None:
    weights, totals = np.empty(rows.shape[1], np.float32), np.empty(rows.shape[1], np.float32)
    for row in range(len(rows)):
        for i in range(len(weights)):
            weights[i] = _exp(_load_bfloat16(rows[row, i]))
        for start in range(0, len(weights), classes):
            total = np.float32(0)
            for i in range(classes):
                total += weights[np.uint32(start + i)]
            for i in range(classes):
                totals[np.uint32(start + i)] = total
        for i in range(len(weights)):
            probability = weights[i] / totals[i]
            out[row, i] = _store_bfloat16(
                probability + np.float32(uniform_mix) * (_ONE / np.float32(classes) - probability)
            )


def _view_as_int16(values: Tensor, *shape: int) -> np.ndarray:
    return values.contiguous().view(torch.int16).numpy().reshape(-1, *shape)


def _fuse_linear(weight: Tensor, bias: Tensor, activation: str = "none") -> Layer:
    """Return oneDNN's linear layer, with the weights packed once instead of at every call."""
    packed, bias = _pack_weight(weight.bfloat16()), bias.bfloat16()
    return lambda values: _linear_pointwise.default(values, packed, bias, activation, [], "")


def _fuse_layer_norm(norm: nn.LayerNorm, silu: bool, in_place: bool) -> Layer:
    arguments = norm.weight.numpy(), norm.bias.numpy(), norm.eps, silu

    def normalize(values: Tensor) -> Tensor:
        out = values if in_place else values.clone(memory_format=torch.contiguous_format)
        _apply_layer_norm(_view_as_int16(out, out.shape[-1]), *arguments)
        return out

    return normalize


def _fuse_gru(cell: nn.GRUCell) -> Layer:
    project_input = _fuse_linear(cell.weight_ih, cell.bias_ih)
    project_hidden = _fuse_linear(cell.weight_hh, cell.bias_hh)

    def step(values: Tensor, hidden: Tensor) -> Tensor:
        hidden, size = hidden.contiguous(), cell.hidden_size
        out, gates = torch.empty_like(hidden), (project_input(values), project_hidden(hidden))
        _apply_gru_gates(
            *(_view_as_int16(gate, 3, size) for gate in gates),
            _view_as_int16(hidden, size),
            _view_as_int16(out, size),
        )
        return out

    return step


def _fuse_softmax(layer: CategoricalProbabilities) -> Layer:
    def softmax(logits: Tensor) -> Tensor:
        out, width = torch.empty_like(logits), logits.shape[-1]
        _apply_mixed_softmax(
            _view_as_int16(logits, width),
            layer.classes,
            layer.uniform_mix,
            _view_as_int16(out, width),
        )
        return out.unflatten(-1, (-1, layer.classes))

    return softmax


def _fuse_residual(block: Residual, following: Any) -> Layer:
    """Fuse `block` with a `following` linear layer W, as W (x + V h) = W x + (W V) h."""
    branch, last_linear = _fuse_sequential(block.block[:-1]), block.block[-1]
    assert isinstance(last_linear, nn.Linear)
    weight, bias, skip = last_linear.weight.data, last_linear.bias.data, nn.Identity().forward
    if isinstance(following, nn.Linear):
        weight, bias = following.weight @ weight, following.weight @ bias
        skip = _fuse_linear(following.weight, following.bias)
    packed, bias = _pack_weight(weight.bfloat16()), bias.bfloat16()
    return lambda values: _linear_pointwise.binary(
        branch(values), skip(values), packed, bias, "add"
    )


def _fuse_sequential(layers: Any) -> Layer:
    steps: list[Layer] = []
    padded = [None, *layers, None]
    for previous, layer, following in zip(padded, layers, padded[2:], strict=False):
        silu = isinstance(following, nn.SiLU)
        if isinstance(layer, Residual):
            steps.append(_fuse_residual(layer, following if following is padded[-2] else None))
        elif isinstance(layer, nn.LayerNorm):
            steps.append(_fuse_layer_norm(layer, silu, in_place=isinstance(previous, nn.Linear)))
        elif isinstance(layer, nn.Linear):
            if following is not None or not isinstance(previous, Residual):
                steps.append(_fuse_linear(layer.weight, layer.bias, "swish" if silu else "none"))
        elif not (isinstance(layer, nn.SiLU) and isinstance(previous, nn.Linear | nn.LayerNorm)):
            steps.append(layer.forward)
    return lambda values: reduce(lambda result, step: step(result), steps, values)


_FUSERS: dict[type, Callable[[Any], Layer]] = {
    nn.Linear: lambda layer: _fuse_linear(layer.weight, layer.bias),
    nn.Sequential: _fuse_sequential,
    nn.GRUCell: _fuse_gru,
    CategoricalProbabilities: _fuse_softmax,
}


def _fuse_in_place(network: Any) -> Any:
    if fuser := _FUSERS.get(type(network)):
        network.forward = fuser(network)
    else:
        for child in network.children():
            _fuse_in_place(child)
    return network


def fuse_network[Network: nn.Module](network: Network) -> Network:
    """Return a frozen, fused bfloat16 copy of `network`. Its convolutions cannot be called."""
    if any(weight.dtype == torch.bfloat16 for weight in network.parameters()):
        return network  # already fused
    return _fuse_in_place(copy.deepcopy(network).requires_grad_(False)).bfloat16()
