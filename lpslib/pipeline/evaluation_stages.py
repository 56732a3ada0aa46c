"""The stages that evaluate a method in the simulator."""

from lpslib.evaluate.simulation import EvaluationConfig, evaluate_to_file, split_seeds
from lpslib.pipeline import costs
from lpslib.pipeline.spec import RunSpec
from lpslib.pipeline.stages import Stage
from lpslib.pipeline.training_stages import define_checkpoints
from lpslib.sim import TASKS


def define_evaluation(spec: RunSpec, method: str, backend: str = "fast") -> list[Stage]:
    """Define one stage for each batch of episodes, so that batches run and resume separately."""
    config, task, steering = spec.config, str(spec.task), spec.get_steering(method)
    checkpoints = define_checkpoints(spec, method)
    evaluation = EvaluationConfig(
        task, str(spec.arm), spec.demo_count, method, config.seed, steering, backend
    )
    renders_every_step = "world_model" in checkpoints
    return [
        Stage(
            f"evaluate-{method}",
            "records/{}.csv",
            evaluate_to_file,
            {"config": evaluation, "seeds": seeds, **checkpoints},
            runtime_options={"device": spec.device if config.act_on_gpu else "cpu"},
            cost=costs.estimate_evaluation(task, len(seeds), steering, renders_every_step, backend),
            simulator=TASKS[task].simulator_version,
        )
        for seeds in split_seeds(config.first_seed, config.episodes)
    ]
