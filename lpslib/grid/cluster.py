"""Run stages on a Dask cluster whose workers share the run's directory."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from lpslib.errors import LpsError
from lpslib.parallel import enable_memory_reuse
from lpslib.sim.headless import release_current_context

try:
    from distributed import Client, get_worker
except ImportError as error:
    raise LpsError("--scheduler needs Dask: pip install 'lpslib[cluster]'") from error

CONNECT_TIMEOUT_SECONDS = 10


def _run_on_worker(
    directory: Path, job: Callable[..., None], *arguments: Any, **options: Any
) -> None:
    # Stages seed torch's one generator and keep an OpenGL context, so two cannot share a process.
    if get_worker().state.nthreads != 1:
        raise LpsError("start each Dask worker with --nthreads 1")
    if not directory.is_dir():
        raise LpsError(f"a Dask worker cannot see {directory}; --out must be on a shared disk")
    torch.set_num_threads(1)  # as on local workers: the threads decide the order of sums
    enable_memory_reuse()  # Dask's glibc settings make training take 60% longer
    try:
        job(*arguments, **options)
    finally:
        release_current_context()  # jobs run on one thread, and the worker exits on another


class _ClusterExecutor(Executor):
    def __init__(self, client: Client, directory: Path) -> None:
        self._executor, self._directory = client.get_executor(pure=False), directory

    def submit(self, job: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        return self._executor.submit(_run_on_worker, self._directory, job, *arguments, **options)


@contextmanager
def open_cluster_pool(address: str, directory: Path) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at `address`, whose workers share `directory`.

    Dask gives a dead worker's stage to another worker, which resumes it.
    """
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except TypeError as error:  # Dask's error for a tls:// address with no SSL context
        raise LpsError(
            f"the Dask scheduler at {address} requires TLS credentials; run the grid inside "
            "start_slurm_cluster(), or set distributed.comm.tls in Dask's configuration"
        ) from error
    except (OSError, ValueError) as error:
        raise LpsError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        yield _ClusterExecutor(client, directory)
