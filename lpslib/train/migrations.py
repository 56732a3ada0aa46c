"""Migrate a checkpoint from each format to the next."""

import json

from torch import Tensor

# By model class: the first component of a tensor's name.
_MODULE_NAMES = {
    "AlignedFlowEncoder": {
        "each_frame": "frame_projection",
        "over_time": "temporal_layers",
        "code": "action_head",
    },
    "DiffusionPolicy": {"situation": "condition_network"},
    "FlowEncoder": {"squeeze": "encoder"},
    "Foresight": {
        "situation": "feature_network",
        "demonstrator": "forecast_head",
        "start": "initial_state",
        "flow": "flow_head",
    },
    "Value": {"slow_critics": "target_critics"},
    "WorldModel": {"paint": "patch_head", "cause": "recurrent_input"},
}
# Later components, which belong to shared layers.
_LAYER_NAMES = {"centre": "center", "change": "block"}
_CONFIG_FIELDS = {
    "demo_share": "demo_fraction",
    "hidden_cells": "cell_dropout",
    "hidden_proprio": "proprio_dropout",
    "hidden_rows": "row_dropout",
    "memory": "deterministic_size",
    "noisings": "noise_samples",
    "solved": "success_value",
    "trace": "td_lambda",
}


def migrate_format_1(
    tensors: dict[str, Tensor], metadata: dict[str, str]
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a model's `tensors` and `metadata` under the names of format 2."""
    modules = _MODULE_NAMES.get(metadata.get("kind", ""), {})

    def rename_tensor(name: str) -> str:
        module, *layers = name.split(".")
        return ".".join(
            [modules.get(module, module), *(_LAYER_NAMES.get(layer, layer) for layer in layers)]
        )

    stored_config = json.loads(metadata.get("config", "{}"))
    config = {_CONFIG_FIELDS.get(name, name): value for name, value in stored_config.items()}
    renamed = {rename_tensor(name): tensor for name, tensor in tensors.items()}
    return renamed, metadata | {"config": json.dumps(config)}


def migrate_format_2(metadata: dict[str, str]) -> dict[str, str]:
    """Drop two config fields that only training used: a reward scale and a loss weight."""
    config = json.loads(metadata.get("config", "{}"))
    config = {key: config[key] for key in config if key not in ("success_value", "flow_weight")}
    return metadata | {"config": json.dumps(config)}
