from concurrent.futures import Executor, Future

import pytest


class InProcessExecutor(Executor):
    def submit(self, job, /, *arguments):
        future = Future()
        try:
            future.set_result(job(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="module")
def in_process_workers():
    """Run stages in the test's own process, which saves starting workers and simulators."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("pipeline.experiment", "grid.runner", "studies.ladder", "parallel"):
            patch.setattr(f"lpslib.{module}.open_worker_pool", InProcessExecutor)
        patch.setattr("lpslib.sim._shared_envs", {})
        patch.setattr("lpslib.pipeline.training_jobs.release_shared_env", lambda: None)
        patch.setattr("lpslib.pipeline.stages.release_memory", lambda: None)
        yield
