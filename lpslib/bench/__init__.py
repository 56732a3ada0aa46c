"""The benchmarks of `lps bench`, each of which times a component against a baseline."""

# Each row's module and function, by name, since `lps --help` must not import them.
ROWS = {
    "sim-step": "simulator.time_step",
    "decision": "decision.time_on_one_core",
    "decision-all-cores": "decision.time_on_all_cores",
    "world-model-update": "training.time_world_model_update",
    "policy-update": "training.time_policy_update",
    "flow": "reading.time_optical_flow",
    "read-robomimic": "reading.time_robomimic_reader",
    "read-lerobot": "reading.time_lerobot_reader",
    "read-rlds": "reading.time_rlds_reader",
    "read-video": "reading.time_video_reader",
    "evaluation": "evaluation.time_evaluation",
}
