"""The version of each stage's code, by the name of its job.

A version is part of the stage's cache key. Increment it with any change to what the stage
computes; `tests/pipeline/test_versions.py` fails if the output changes and the version does not.
"""

from lpslib.evaluate.simulation import EVALUATION_VERSION

STAGE_VERSIONS = {
    "collect_shard": 1,
    "join_shards": 1,
    "cache_recordings": 1,
    "cache_redrawn": 1,
    "cache_keypoints": 1,
    "cache_demonstrations": 1,
    "cache_videos": 1,
    "train_policy": 2,
    "pretrain_world_model": 2,
    "fine_tune_world_model": 2,
    "train_flow_alignment": 3,
    "train_foresight": 3,
    "train_keypoint_encoder": 2,
    "train_keypoint_dynamics": 1,
    "train_cost_to_go": 1,
    "evaluate_to_file": EVALUATION_VERSION,
}
