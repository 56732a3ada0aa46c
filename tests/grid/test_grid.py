"""`lps grid` at the `smoke` preset, on local processes and on a real Dask cluster."""

import multiprocessing
import os
import platform
import threading
from dataclasses import replace
from itertools import product

import psutil
import pytest
from distributed import Client, LocalCluster
from paths import ROOT

from lpslib.cli import main
from lpslib.errors import LpsError
from lpslib.evaluate.simulation import EVALUATION_VERSION
from lpslib.grid.cells import Experiment
from lpslib.grid.cluster import open_cluster_pool
from lpslib.grid.experiment_file import read_experiment
from lpslib.grid.result_store import ResultStore
from lpslib.pipeline.content_hash import hash_bytes
from lpslib.pipeline.scheduler import find_pending_stages
from lpslib.pipeline.user_files import PinnedFile
from lpslib.records import Record, read_records, write_records
from lpslib.sim import TASKS
from lpslib.store import DATA

EXPERIMENTS = ROOT / "experiments"
GRID = ("grid", "--preset", "smoke", "--task", "lift", "--episodes", "2", "--seed", "0,1")
METHODS = ("--method", "bc,lps-scratch")


def read_rows(directory):
    return sorted(read_records(directory / "results" / "lift.csv"), key=repr)


def read_weights(directory):
    from lpslib.train.checkpoint import read_tensors

    files = sorted(directory.glob("checkpoints/*.safetensors"))
    return {f.name: {k: v.tolist() for k, v in read_tensors(f)[0].items()} for f in files}


@pytest.fixture(scope="module")
def local_grid(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local_grid")
    assert main([*GRID, *METHODS, "--out", str(directory)]) == 0
    return directory


def start_cluster(**options):
    addresses = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    return LocalCluster(host="127.0.0.1", memory_limit=0, **addresses, **options)


def test_every_cell_is_recorded_once_from_shared_stages(local_grid):
    labels = [(row.method, row.train_seed, row.episode_seed) for row in read_rows(local_grid)]
    assert labels == [
        (method, seed, episode)
        for method in ("bc", "lps-scratch")
        for seed in (0, 1)
        for episode in (100_000, 100_001)
    ]
    assert len(list(local_grid.glob("episodes/*"))) == 1
    assert len(list(local_grid.glob("checkpoints/policy-*.safetensors"))) == 2


def test_what_is_recorded_is_skipped_even_with_no_cache(local_grid, lps, tmp_path):
    arguments = *GRID, *METHODS, "--records", local_grid / "results", "--out", tmp_path / "new"
    assert lps(*arguments)[:2] == (0, f"All 4 cells are recorded in {local_grid / 'results'}.\n")
    status, output, _ = lps(*arguments, "--seed", "0,1,2", "--dry-run")
    assert status == 0
    assert "6 cells, 4 recorded" in output
    assert "lift, 2 demos, bc, seed 2 in lift.csv" in output
    assert not (tmp_path / "new").exists()


def test_other_settings_never_replace_a_recorded_cell(local_grid, lps):
    before = read_rows(local_grid)
    status, _, error = lps(*GRID, *METHODS, "--execute", "8", "--out", local_grid)
    assert status == 2
    assert "other settings" in error
    assert read_rows(local_grid) == before


def test_dask_gives_the_local_results_though_a_worker_is_killed(local_grid, lps, tmp_path):
    with (
        start_cluster(n_workers=2, threads_per_worker=1) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        processes, killed, finished = client.run(os.getpid), [], threading.Event()
        all_processes = map(psutil.Process, [os.getpid(), *processes.values()])
        sockets = [socket for process in all_processes for socket in process.net_connections("tcp")]
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}

        def kill_a_busy_worker():
            while not killed and not finished.wait(0.05):
                busy = [worker for worker, tasks in client.processing().items() if tasks]
                if busy and list(tmp_path.glob("checkpoints/policy-*.safetensors")):
                    psutil.Process(processes[busy[0]]).kill()
                    killed.append(busy[0])

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        address = cluster.scheduler_address
        status, _, error = lps(*GRID, *METHODS, "--out", tmp_path, "--scheduler", address)
        finished.set()
        killer.join()
    assert (status, len(killed)) == (0, 1), error
    assert read_rows(tmp_path) == read_rows(local_grid)
    assert read_weights(tmp_path) == read_weights(local_grid)


@pytest.mark.parametrize(("threads", "cause"), [(2, "--nthreads 1"), (1, "shared disk")])
def test_a_worker_that_would_give_wrong_results_refuses(threads, cause, tmp_path):
    with (
        start_cluster(n_workers=1, threads_per_worker=threads) as cluster,
        open_cluster_pool(cluster.scheduler_address, tmp_path / "absent") as pool,
        pytest.raises(LpsError, match=cause),
    ):
        pool.submit(print).result()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_a_dask_worker_reuses_the_memory_that_it_frees(tmp_path):
    def count_page_faults(path):
        import resource

        for _ in range(2):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            bytearray(2**24)
        path.write_text(str(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before))

    with (
        start_cluster(n_workers=1, threads_per_worker=1) as cluster,
        open_cluster_pool(cluster.scheduler_address, tmp_path) as pool,
    ):
        pool.submit(count_page_faults, tmp_path / "faults").result()
    assert int((tmp_path / "faults").read_text()) < 100  # of the second buffer's 4,096 pages


def test_a_failed_cell_is_reported_and_the_others_finish(local_grid, lps, tmp_path):
    (tmp_path / "grid.toml").write_text(
        'format = 1\npretrain = [{ path = "lost.mp4", digest = "0123456789" }]\n[[grid]]\n'
        'preset = "smoke"\ntask = "lift"\nvideos = 0\nepisodes = 3\nmethod = ["lps-mix", "bc"]\n'
    )
    status, output, error = lps(
        "grid", tmp_path / "grid.toml", "--out", local_grid, "--records", tmp_path / "results"
    )
    assert status == 2
    assert "lps-mix, seed 0 in lift.csv: FAILED" in output
    assert "lost.mp4 is missing" in error
    assert "1 of 2 cells failed" in error
    assert [row.method for row in read_rows(tmp_path)] == ["bc"] * 3


def test_more_episodes_add_only_the_new_ones(tmp_path):
    grid = {"preset": "smoke", "task": "lift"}
    few, more = (Experiment([grid | {"episodes": n}]).list_cells()[0] for n in (12, 25))
    versions = TASKS["lift"].simulator_version, EVALUATION_VERSION
    template, store = (
        Record("lift", 2, "bc", 0, 0, 1, 9, 16, few.config_hash, *versions),
        ResultStore(tmp_path),
    )
    store.add_records(few, [replace(template, episode_seed=seed) for seed in few.episode_seeds])
    batches = [batch.arguments["seeds"] for batch in store.find_pending_batches(more)]
    assert [seeds[0] for seeds in batches] == [100_010, 100_020]
    store.add_records(
        more, [replace(template, episode_seed=s, success=0) for b in batches for s in b]
    )
    assert [row.success for row in store.get_records(more)] == [1] * 12 + [0] * 13


@pytest.mark.parametrize("change", [{"simulator": "mujoco-3"}, {"evaluation_version": 0}])
def test_a_row_of_another_simulator_or_evaluation_never_counts_as_recorded(change, tmp_path):
    (cell,) = Experiment([{"preset": "smoke", "episodes": 2}]).list_cells({"seed": [0]})
    versions = TASKS["lift"].simulator_version, EVALUATION_VERSION
    record = Record(*cell.label, 100_000, 1, 9, 16, cell.config_hash, *versions)
    write_records(tmp_path / cell.file, [replace(record, **change)])
    with pytest.raises(LpsError, match="other settings or code"):
        ResultStore(tmp_path).get_records(cell)


def test_an_axis_that_is_no_column_goes_in_the_files_name():
    cells = Experiment([{"method": "lps-sim", "plans": [4, 64]}]).list_cells()
    assert [cell.file for cell in cells] == ["can-plans-4.csv", "can-plans-64.csv"]
    assert [cell.spec.get_steering("lps-sim").plans for cell in cells] == [4, 64]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[grid]\n", "not TOML"),
        ("[[grid]]\nsead = 1", "sead"),
        ("[[grid]]\nseed = 'one'", "grid.0.seed"),
        ("[[grid]]\nseed = []", "grid.0.seed"),
        ("[[grid]]\nmethod = 'best'", "unknown method 'best'"),
        ("[[grid]]\nhorizon = 2", "only 2 steps"),
        ("[[grid]]\nmethod = 'lps-sim'\nplans = 0", "candidates"),
        ("[[grid]]\nmethod = 'lps-sim'\nvideos = 0", "no videos"),
        ("[[grid]]\nrecords = '../mine.csv'", "inside the records directory"),
        ("[[grid]]\nrecords = '{colour}.csv'", "colour"),
        ("[[grid]]\nrecords = 'one.csv'\nexecute = [1, 2]", "two cells"),
        ("[task.stack]\n[[grid]]", "stack"),
        ("pretrain = [{ path = 'a.mp4', weight = -1 }]\n[[grid]]", "positive weight"),
        (f"[[grid]]\nseed = {list(range(200))}\ndemos = {list(range(1, 200))}", "at most"),
        ("", "missing key grid"),
        ("pretrain = [{ path = 'a.mp4', digest = '0' }]\n[[grid]]", "only lps-mix does"),
        ("pretrain = 5\n[[grid]]", "pretrain.0"),
        ("[task]\ncan = { effort = [1, 2] }\n[[grid]]", "task.can.effort"),
        ("[folders]\ncheckpoints = 'nope'\n[[grid]]", "does not exist"),
        ("[[grid]]\nrecords = '{task[x]}.csv'", "names no setting"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_experiment_gives_a_one_line_error_before_any_work(text, cause, lps, tmp_path):
    (tmp_path / "grid.toml").write_text(f"format = 1\n{text}")
    status, _, error = lps("grid", tmp_path / "grid.toml", "--out", tmp_path / "run")
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error
    assert not (tmp_path / "run").exists()


def test_a_misspelled_filter_is_refused_and_long_plans_are_not():
    with pytest.raises(LpsError, match="has the task lfit"):
        read_experiment(EXPERIMENTS / "tables.toml").list_cells({"task": ["can", "lfit"]})
    (cell,) = Experiment([{"horizon": 24, "execute": 20, "records": "{seed}.csv"}]).list_cells()
    assert (cell.file, cell.spec.get_steering("bc").execute) == ("0.csv", 20)


def test_trained_checkpoints_are_used_unless_retraining(local_grid, lps, tmp_path):
    (tmp_path / "grid.toml").write_text(
        f"format = 1\n[folders]\ncheckpoints = '{local_grid}'\n"
        "[[grid]]\npreset = 'smoke'\ntask = 'lift'\nepisodes = 1\n"
    )
    arguments = "grid", tmp_path / "grid.toml", "--out", tmp_path / "run"
    assert lps(*arguments)[0] == 0
    assert not (tmp_path / "run" / "episodes").exists()
    status, _, error = lps(*arguments, "--retrain", "--records", tmp_path / "again")
    assert (status, "give another --out" in error) == (2, True)


def test_local_workers_start_again_when_one_is_killed(local_grid, lps, tmp_path):
    def kill_a_worker():
        while not list(tmp_path.glob("episodes/*.hdf5")) and not finished.wait(0.05):
            pass
        multiprocessing.active_children()[0].kill()

    finished, killer = threading.Event(), threading.Thread(target=kill_a_worker)
    killer.start()
    status, output, _ = lps(*GRID, "--method", "bc", "--out", tmp_path)
    finished.set()
    killer.join()
    assert (status, "Restarting the workers" in output) == (0, True)
    assert read_rows(tmp_path) == [row for row in read_rows(local_grid) if row.method == "bc"]


def test_real_video_is_known_by_its_bytes(tmp_path):
    file = EXPERIMENTS / "tables.toml"
    default_cell, moved_cell = (
        read_experiment(file, directory).list_cells({"method": ["lps-mix"]})[0]
        for directory in (None, tmp_path)
    )
    assert default_cell.config_hash == moved_cell.config_hash
    (clip := tmp_path / "clip.mp4").write_bytes(b"one")
    pinned = PinnedFile(str(clip), hash_bytes(clip))
    clip.write_bytes(b"two")
    with pytest.raises(LpsError, match="has the digest"):
        pinned.load_videos(64, 20)


@pytest.mark.parametrize(("name", "directory"), [("tables", "."), ("sweeps", "sweeps")])
def test_the_committed_rows_are_every_cell_of_their_experiment_and_no_more(name, directory):
    cells = read_experiment(EXPERIMENTS / f"{name}.toml").list_cells()
    files = (DATA / "results" / directory).glob("*.csv")
    rows = [
        (file.name, row.label, row.episode_seed) for file in files for row in read_records(file)
    ]
    expected = [(c.file, c.label, s) for c in cells for s in c.episode_seeds]
    if name == "tables":  # Push-T shares the directory, and its cells cannot be built without data
        for grid in read_experiment(EXPERIMENTS / "pusht.toml").grids:
            task, seeds = grid["task"], range(100_000, 100_300)
            combinations = product(grid["method"], grid["seed"], seeds)
            expected += [(f"{task}.csv", (task, 50, m, t), s) for m, t, s in combinations]
    assert sorted(rows) == sorted(expected)


def test_a_cells_stages_come_after_an_earlier_cells(tmp_path):
    first, second = Experiment([{"preset": "smoke", "seed": [0, 1]}]).list_cells()
    stages = find_pending_stages([first.evaluation_stages, second.evaluation_stages], tmp_path)
    assert [stage.name.partition("-")[0] for stage in stages] == [
        *("collect", "demos", "flow", "policy", "evaluate"),
        *("policy", "evaluate"),
    ]
