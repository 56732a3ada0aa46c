"""Evaluation of agents: rollouts in simulation, and validation on held-out demonstrations."""

from lpslib.evaluate.simulation import (
    EvaluationConfig,
    evaluate_run,
    get_agent_env,
    hash_agent_config,
)

__all__ = ["EvaluationConfig", "evaluate_run", "get_agent_env", "hash_agent_config"]
