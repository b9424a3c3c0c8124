"""Helpers that start, poll and clean up subprocesses."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition was still false after {timeout} s."
        time.sleep(0.02)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def get_job_mtimes(directory):
    """Map each job result file in ``directory`` to its modification time."""
    return {p: p.stat().st_mtime_ns for p in directory.glob(".dgkit-jobs/v1/*.json.gz")}


@contextmanager
def start_python(*arguments, **options):
    """A Python process that can import the tests' modules."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    with psutil.Popen(command, env=environment, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for descendant in [*process.children(recursive=True), process]:
                    descendant.kill()


@contextmanager
def start_cluster(directory):
    """Start Dask in ``directory``; yield the address, the scheduler and two workers."""
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_dask(role, *options):
            arguments = (
                "-m",
                "dask",
                role,
                *LOOPBACK,
                "--scheduler-file",
                scheduler_file,
                *options,
            )
            return stack.enter_context(
                start_python(*arguments, cwd=directory, stderr=subprocess.DEVNULL)
            )

        scheduler = start_dask("scheduler", "--port", 0)
        workers = [start_dask("worker", "--no-nanny", "--nthreads", 1) for _ in range(2)]
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}")
        )
        address = json.loads(scheduler_file.read_text())["address"]
        from distributed import Client

        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, scheduler, workers
