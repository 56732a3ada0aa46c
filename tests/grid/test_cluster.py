"""Authentication of Dask clusters. Every server is started here and binds to 127.0.0.1."""

import asyncio
import gc
import os
import socket
import ssl
import stat
from pathlib import Path

import dask.config
import psutil
import pytest
from distributed import Client, LocalCluster, Security
from tornado.iostream import IOStream, StreamClosedError

from lpslib.errors import LpsError
from lpslib.grid.cluster import open_cluster_pool
from lpslib.grid.slurm import HTTP_ADDRESS, start_slurm_cluster, use_temporary_credentials

NO_CREDENTIALS = {"distributed.comm.tls.ca-file": None}


@pytest.fixture(autouse=True)
def collect_refused_clients():
    """A refused client's destructor deadlocks if it runs while Dask starts another event loop."""
    gc.disable()
    yield
    gc.enable()
    gc.collect()


def assert_other_clients_are_refused(cluster):
    address, own = cluster.scheduler_address, cluster.security
    assert address.startswith("tls://127.0.0.1:")
    other = Security.temporary()
    # This client accepts the scheduler's certificate, so the refusal is the scheduler's.
    other_key = Security(
        tls_ca_file=own.tls_ca_file,
        tls_client_cert=other.tls_client_cert,
        tls_client_key=other.tls_client_key,
    )

    class NoCertificate(Security):
        def get_connection_args(self, role):
            context = ssl.create_default_context(cafile=own.tls_ca_file)
            context.check_hostname = False
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            return {"ssl_context": context}

    for client_address, security in [
        (address.replace("tls://", "tcp://"), Security()),
        (address, other_key),
        (address, NoCertificate()),
    ]:
        with pytest.raises(OSError, match=r"Timed out|TLS|closed"):
            Client(client_address, security=security, timeout=0.5, set_as_default=False)


def test_a_scheduler_accepts_only_the_temporary_credentials(tmp_path):
    with (
        use_temporary_credentials(tmp_path) as security,
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            protocol="tls://",
            security=security,
            dashboard_address=HTTP_ADDRESS,
        ) as cluster,
    ):
        assert_other_clients_are_refused(cluster)
        with open_cluster_pool(cluster.scheduler_address, tmp_path):
            assert any(name.startswith("Client-") for name in cluster.scheduler.clients)
        with (
            dask.config.set(NO_CREDENTIALS),
            pytest.raises(LpsError, match="requires TLS credentials"),
            open_cluster_pool(cluster.scheduler_address, tmp_path),
        ):
            pass


def test_credentials_are_private_and_deleted_on_exit(tmp_path):
    with use_temporary_credentials(tmp_path) as security:
        key = Path(security.tls_worker_key)
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
        assert stat.S_IMODE(key.parent.stat().st_mode) == 0o700
    assert not list(tmp_path.iterdir())
    assert Security().tls_client_key is None
    with pytest.raises(LpsError, match="not a directory"), use_temporary_credentials(key):
        pass


def test_an_abrupt_disconnection_does_not_break_other_tls_connections(tmp_path):
    async def connect_streams(security):
        client, server = map(IOStream, socket.socketpair())
        return await asyncio.gather(
            client.start_tls(False, security.get_connection_args("client")["ssl_context"]),
            server.start_tls(True, security.get_listen_args("scheduler")["ssl_context"]),
        )

    async def exchange_after_disconnection(security):
        client, server = await connect_streams(security)
        lost_client, lost_server = await connect_streams(security)
        lost_client.socket.shutdown(socket.SHUT_RDWR)
        with pytest.raises(StreamClosedError):
            await lost_server.read_bytes(1)
        message = server.read_bytes(2)
        await client.write(b"ok")
        assert await message == b"ok"
        for stream in (client, server, lost_client):
            stream.close()

    with use_temporary_credentials(tmp_path) as security:
        asyncio.run(exchange_after_disconnection(security))


def test_a_slurm_job_authenticates_and_runs_a_stage(tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    mock_commands = {
        "sbatch": 'cp "$1" job.sh; sed "s|^/|exec /|" job.sh | sh >job.log 2>&1 & echo $!',
        "scancel": 'kill "$1"',
    }
    for name, script in mock_commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    with start_slurm_cluster(
        cores=1,
        processes=1,
        memory="4GB",
        scheduler_options={"host": "127.0.0.1"},
        worker_extra_args=["--host", "127.0.0.1"],
    ) as cluster:
        cluster.scale(jobs=1)
        assert_other_clients_are_refused(cluster)
        cluster.wait_for_workers(1, timeout=60)
        with open_cluster_pool(cluster.scheduler_address, tmp_path) as pool:
            pool.submit(Path.write_text, tmp_path / "result", "done").result(timeout=120)
        assert (tmp_path / "result").read_text() == "done"
        (worker_address,) = cluster.scheduler.workers
        assert worker_address.startswith("tls://127.0.0.1:")
        (job_id,) = (int(job.job_id) for job in cluster.workers.values())
        job_process = psutil.Process(job_id)
        processes = [psutil.Process(), job_process, *job_process.children(recursive=True)]
        connections = [each for process in processes for each in process.net_connections("tcp")]
        assert {each.laddr.ip for each in connections if each.status == "LISTEN"} == {"127.0.0.1"}
    assert "PRIVATE KEY" not in (tmp_path / "job.sh").read_text()
    assert not list(tmp_path.glob(".dask-tls-*"))
