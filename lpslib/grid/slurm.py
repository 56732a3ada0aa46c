"""Start a Dask cluster on Slurm whose connections are all authenticated by mutual TLS."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lpslib.errors import LpsError

try:
    import dask.config
    from distributed import Security

    from lpslib.grid import tls_preload
except ImportError as error:
    raise LpsError("a Slurm cluster requires Dask: pip install 'lpslib[cluster]'") from error

HTTP_ADDRESS = "127.0.0.1:0"  # Dask always starts HTTP servers, and they have no authentication


@contextmanager
def use_temporary_credentials(parent_directory: Path) -> Iterator[Security]:
    """Create a key for all Dask roles, and make it the default of this process's Dask clients.

    The files are in a private subdirectory of `parent_directory`, which is deleted on exit.
    """
    if not parent_directory.is_dir():
        raise LpsError(f"cannot store TLS credentials in {parent_directory}: it is not a directory")
    tls_preload.dask_setup()
    generated = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".dask-tls-", dir=parent_directory.resolve()) as name:
        certificate, key = Path(name, "certificate.pem"), Path(name, "key.pem")
        certificate.write_text(generated.tls_ca_file)
        key.touch(mode=0o600)
        key.write_text(generated.tls_worker_key)
        settings = {"distributed.comm.tls.ca-file": str(certificate)}
        for role in ("client", "scheduler", "worker"):
            settings[f"distributed.comm.tls.{role}.cert"] = str(certificate)
            settings[f"distributed.comm.tls.{role}.key"] = str(key)
        with dask.config.set(settings):
            yield Security(require_encryption=True)


@contextmanager
def start_slurm_cluster(shared_temp_directory: Path | str = ".", **options: Any) -> Iterator[Any]:
    """Yield a `dask_jobqueue.SLURMCluster(**options)` that accepts only its own TLS credentials.

    The compute nodes read the credentials from `shared_temp_directory`. Inside the block,
    `lps grid --scheduler` in this process connects with them.
    """
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise LpsError("Slurm requires dask-jobqueue: pip install 'lpslib[cluster]'") from error

    def get_option(name: str) -> Any:
        """An argument replaces the configured value, as it does in SLURMCluster."""
        return options.get(name) or dask.config.get(f"jobqueue.slurm.{name}", None)

    scheduler_options = {"dashboard": False, "dashboard_address": HTTP_ADDRESS}
    options["scheduler_options"] = scheduler_options | (get_option("scheduler_options") or {})
    worker_arguments = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS]
    worker_arguments += ["--preload", tls_preload.__name__, "--preload-nanny", tls_preload.__name__]
    options["worker_extra_args"] = [*worker_arguments, *(get_option("worker_extra_args") or ())]
    with (
        use_temporary_credentials(Path(shared_temp_directory).expanduser()) as security,
        SLURMCluster(security=security, protocol="tls://", **options) as cluster,
    ):
        yield cluster
