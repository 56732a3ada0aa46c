"""A stage: one cached step of a run, which computes one file on one core."""

import atexit
import gc
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lpslib.parallel import release_memory
from lpslib.pipeline.checksums import ChecksumManifest
from lpslib.pipeline.versions import STAGE_VERSIONS
from lpslib.store import hash_config


@dataclass(frozen=True, eq=False)
class Stage:
    """A call `job(path, **arguments, **runtime_options)`, which writes `path` atomically.

    An argument that is a stage, or a list of stages, is computed first and passed as its path. The
    file name holds the stage's key: a hash of its arguments, of its code's version and of the
    simulator's. A stage therefore runs again exactly when one of those changes.
    """

    name: str
    template: str  # the path within the run, with {} for the name and key
    job: Callable[..., None]
    arguments: dict[str, Any]
    runtime_options: dict[str, Any] = field(default_factory=dict)  # not part of the key
    cost: float = 1.0  # estimated seconds, so that the longest chain of stages starts first
    simulator: str | None = None  # its version, if the job runs a simulator
    version: int | None = None  # by default, the job's entry in STAGE_VERSIONS

    def _map_arguments(self, convert_stage: Callable[[Stage], Any]) -> dict[str, Any]:
        def convert(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(convert, value))
            return convert_stage(value) if isinstance(value, Stage) else value

        return {name: convert(value) for name, value in self.arguments.items()}

    @cached_property
    def inputs(self) -> list[Stage]:
        """The stages among its arguments."""
        inputs: list[Stage] = []
        self._map_arguments(inputs.append)
        return inputs

    @cached_property
    def input_files(self) -> set[str]:
        """The files of `inputs`."""
        return {stage.file for stage in self.inputs}

    @cached_property
    def key(self) -> str:
        """The hash of everything that determines its output."""
        version = self.version or STAGE_VERSIONS[self.job.__name__]
        arguments = self._map_arguments(lambda stage: stage.key)
        return hash_config(self.job.__name__, version, self.simulator, arguments)

    @cached_property
    def file(self) -> str:
        """The path of its output, relative to the run's directory."""
        return self.template.format(f"{self.name}-{self.key}")

    def get_manifest(self, directory: Path) -> ChecksumManifest:
        """Return the checksum manifest of its output in the run at `directory`."""
        return ChecksumManifest(directory, self.file, f"{self.name}-{self.key}")

    def verify_output(self, directory: Path) -> Path:
        """Return the path of its output, after checking that the output is unchanged."""
        self.get_manifest(directory).verify()
        return directory / self.file

    def submit(self, pool: Executor, directory: Path) -> Future[None]:
        """Start its job in `pool`. Its inputs must be complete in `directory`."""
        arguments = self._map_arguments(lambda stage: directory / stage.file) | self.runtime_options
        inputs = [stage.get_manifest(directory) for stage in self.inputs]
        return pool.submit(_run_job, self.job, inputs, self.get_manifest(directory), arguments)


def _run_job(
    job: Callable[..., None],
    inputs: list[ChecksumManifest],
    output: ChecksumManifest,
    arguments: dict[str, Any],
) -> None:
    if not gc.get_freeze_count():
        gc.freeze()  # the libraries' objects, which every collection would otherwise traverse
        atexit.register(gc.unfreeze)  # or triton's bindings report each of theirs as a leak
    if output.is_complete():
        return  # a cluster's worker completed it, and died before it could report that
    for manifest in inputs:
        manifest.verify()
    output.delete()
    job(output.directory / output.file, **arguments)
    output.write()
    release_memory()
