"""Worker processes for independent jobs, with their memory settings and progress bars."""

import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from lpslib.errors import LpsError

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages make a training update 10% faster
}


def get_worker_count() -> int:
    """Return LPS_WORKERS if it is set, or else the number of cores that this process may use."""
    count = os.environ.get("LPS_WORKERS") or str(os.process_cpu_count() or 1)
    if not count.isdecimal() or not int(count):
        raise LpsError(f"LPS_WORKERS must be a positive integer, not {count!r}")
    return int(count)


def enable_memory_reuse() -> None:
    """Stop glibc from unmapping each freed large tensor, whose pages would then fault again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(-1, 2**28)  # M_TRIM_THRESHOLD


def release_memory() -> None:
    """Return freed memory to the operating system. glibc would keep about 600 MB per worker."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def show_progress(items: Iterable[Any], name: str, **options: Any) -> tqdm:
    """Wrap `items` in a progress bar on this process's own line, shown only on a terminal."""
    worker = multiprocessing.current_process()._identity
    line = 1 + worker[0] % get_worker_count() if worker else 0
    return tqdm(items, name, position=line, leave=False, disable=None, **options)


@contextmanager
def open_worker_pool() -> Iterator[Executor]:
    """Yield a pool of one single-threaded process per core.

    The processes are spawned, because a fork crashes once OpenGL has started.
    """
    previous_environment = dict(os.environ)
    os.environ.update(WORKER_ENVIRONMENT)  # libraries read these on import, before any job runs
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(get_worker_count(), context, _initialize_worker)
    try:
        yield pool
    except BaseException:
        for worker in pool._processes.values():
            worker.terminate()  # otherwise an error waits for the longest job; writes are atomic
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        for name in WORKER_ENVIRONMENT:
            del os.environ[name]
        os.environ.update(previous_environment)


def _initialize_worker() -> None:
    """Leave Ctrl-C to the parent process, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    enable_memory_reuse()
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a terminated worker leaks
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def run_jobs[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], description: str
) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs` in order, computed on every core."""
    with open_worker_pool() as pool:
        results = pool.map(function, jobs, buffersize=3 * get_worker_count())
        total = len(jobs) if isinstance(jobs, Sized) else None
        yield from show_progress(results, description, total=total)
