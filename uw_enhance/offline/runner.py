"""Execution of jobs in this process, in a process pool, or on a Dask cluster."""

import importlib
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace

from tqdm import tqdm

from uw_enhance.errors import InferenceError, InputError
from uw_enhance.offline.job import Job, OutputExists, Report
from uw_enhance.runtime.devices import get_default_thread_count
from uw_enhance.runtime.process import tune_process

type _Submit = Callable[[Job], Future[Report]]


def run_job(job: Job) -> Report:
    """Run `job` by calling `enhance_KIND` in module `offline.KIND`, where KIND is `job.kind`.

    An error that the user can fix is returned in `Report.fatal_error`, not raised.
    """
    report, start_s = Report(), time.monotonic()
    try:
        if not job.input.exists():
            raise InputError(f"{job.input} does not exist")
        # Each module is slow to import, and needs libraries that the others do not.
        module = importlib.import_module(f"uw_enhance.offline.{job.kind}")
        getattr(module, f"enhance_{job.kind}")(job, report)
    except OutputExists:
        report.skipped_count = 1
    except (InputError, InferenceError, OSError) as error:
        report.fatal_error = str(error)
    report.elapsed_s = time.monotonic() - start_s
    return report


def _run_job_in_batch(job: Job) -> Report:
    """Run `job`, and return an unexpected error in its report so that the other jobs still run."""
    try:
        return run_job(job)
    except ModuleNotFoundError:  # `run_command` names the extra to install
        raise
    except Exception as error:
        return Report(fatal_error=f"unexpected error: {error!r}")


def _initialize_worker() -> None:
    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process sends SIGTERM instead


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a broken pool signals its workers again
    raise KeyboardInterrupt


def _run_job_in_worker(job: Job) -> Report:
    """Run `job` in a pool's process. SIGTERM removes the partial output and ends the process."""
    signal.signal(signal.SIGTERM, _interrupt_once)
    try:
        return run_job(job)
    except KeyboardInterrupt:
        os._exit(128 + signal.SIGTERM)  # the pool would catch any exception, and run the next job
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _open_process_pool(process_count: int) -> Iterator[_Submit]:
    """Provide a function that submits a job. An exception terminates the running jobs."""
    threads = max(1, get_default_thread_count() // process_count)
    unrelated_processes = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    executor = ProcessPoolExecutor(process_count, context, _initialize_worker)
    try:
        yield lambda job: executor.submit(
            _run_job_in_worker, replace(job, threads=job.threads or threads)
        )
    except BaseException:
        for process in set(multiprocessing.active_children()) - unrelated_processes:
            process.terminate()
        raise
    finally:
        executor.shutdown()


@contextmanager
def _open_cluster(scheduler: str) -> Iterator[_Submit]:
    """Provide a function that submits a job. Exiting cancels the jobs that have not started."""
    from distributed import Client

    with Client(scheduler, timeout=10) as client:
        executor = client.get_executor(pure=False)
        try:
            yield lambda job: executor.submit(run_job, job)
        finally:
            executor.shutdown(wait=False)


def run_jobs(
    jobs: Sequence[Job], process_count: int = 1, scheduler: str | None = None
) -> Generator[tuple[Job, Report]]:
    """Yield each of `jobs` with its report, in order of completion. Closing stops the workers.

    Args:
        jobs: At least one job. All must select the same model.
        process_count: The maximum number of local worker processes; 1 uses this process.
        scheduler: The address of a Dask scheduler to use instead. Its workers must have access to
            the jobs' paths.
    """
    process_count = min(process_count, len(jobs))
    if not scheduler and len(jobs) > 1:
        jobs[0].create_enhancer()  # exports and compiles the model once, or rejects it once
    if not scheduler and process_count == 1:
        run = run_job if len(jobs) == 1 else _run_job_in_batch
        yield from ((job, run(job)) for job in jobs)
        return
    with _open_cluster(scheduler) if scheduler else _open_process_pool(process_count) as submit:
        futures = {submit(replace(job, quiet=True)): job for job in jobs}
        disable = jobs[0].quiet or None
        for future in tqdm(as_completed(futures), total=len(jobs), unit="input", disable=disable):
            error = future.exception()
            report = Report(fatal_error=f"worker failed: {error!r}") if error else future.result()
            yield futures[future], report
