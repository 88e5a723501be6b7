"""Sends jobs through Ray's Jobs API, follows them and brings back their files, all by way of the dashboard's port."""

import asyncio
import io
import json
import secrets
import shlex
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any, TextIO

from ipusim.cluster.jobs.bundle import Bundle
from ipusim.cluster.jobs.dashboard import ANSWER_SECONDS, Advance, Dashboard, NoDashboardError, job_endpoint
from ipusim.cluster.jobs.manifest import index_name, part_name
from ipusim.cluster.jobs.results import Results, unpack
from ipusim.cluster.startup.address import NoHeadError, dashboard_of_head, host_and_port
from ipusim.errors import InputError, IpusimError, RunError

_COMMAND_KEY = "ipusim_command"
_DOWNLOAD_ATTEMPTS = 3

ProgressBar = Callable[[str, int], AbstractContextManager[Advance]]
"""Shows a transfer, given what it is and its number of bytes."""


@dataclass(frozen=True)
class Job:
    """A job as the cluster last reported it."""

    id: str
    command: str
    state: str
    """One of pending, running, succeeded, failed and stopped."""
    started: datetime
    seconds: float
    exit_status: int | None
    """None if the command has not ended, or never came to an end of its own."""
    message: str
    node_id: str | None

    @property
    def ended(self) -> bool:
        return self.state not in ("pending", "running")


def _ignore(count: int) -> None:
    pass


class Jobs:
    """The ipusim jobs of one cluster. `address` is its dashboard's URL, or the HOST:PORT of the dashboard or head."""

    def __init__(self, address: str, progress_bar: ProgressBar = lambda *_: nullcontext(_ignore)) -> None:
        self._dashboard = _find_dashboard(address)
        self._progress_bar = progress_bar
        self.url = self._dashboard.url

    def submit(self, bundle: Bundle) -> str:
        job_id = f"ipusim-{secrets.token_hex(4)}"
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "job.zip")
            try:
                bundle.write(archive, job_id)
            except (OSError, UnicodeEncodeError) as error:
                raise InputError(f"Cannot pack the job's input: {error}") from None
            with self._progress_bar("Uploading", archive.stat().st_size) as advance:
                package = self._dashboard.upload_package(archive, secrets.token_hex(8), advance)
        # A cluster started from this very environment, without activating it, does not have it on its PATH.
        ours = shlex.quote(sys.executable)
        python = f"$(python -Pc 'import ipusim' 2>/dev/null && echo python || echo {ours})"
        order = {
            "submission_id": job_id,
            "entrypoint": f'exec "{python}" -P -m ipusim.cluster.job_entry',
            "runtime_env": {"working_dir": package},
            "metadata": {_COMMAND_KEY: bundle.command},
        }
        self._ask("POST", "/api/jobs/", json=order)
        return job_id

    def all(self) -> list[Job]:
        jobs = [_job(details) for details in self._ask("GET", "/api/jobs/") if _is_ours(details)]
        return sorted(jobs, key=lambda job: job.started)

    def get(self, job_id: str) -> Job:
        answer = self._dashboard.request("GET", job_endpoint(job_id))
        details = {} if answer.status_code == 404 else self._dashboard.content(answer)
        if not _is_ours(details):
            raise InputError(
                f"The cluster at {self.url} has no ipusim job {job_id!r}. `ipusim jobs list` shows its jobs."
            )
        return _job(details)

    def follow(self, job_id: str, log: TextIO) -> Job:
        """Copy the job's log from its beginning, and return when the job has ended."""
        copied = 0

        async def copy() -> None:
            nonlocal copied
            async for text in self._dashboard.tail_job_log(job_id):
                print(text, end="", file=log, flush=True)
                copied += len(text)

        async def copy_until_ended() -> Job:
            # Ray's stream closes seconds after the job's end, and never if the cluster falls silent. So ask.
            copying = asyncio.create_task(copy())
            try:
                while not (job := self.get(job_id)).ended:
                    await asyncio.sleep(0.3)
                return job
            finally:
                copying.cancel()
                await asyncio.gather(copying, return_exceptions=True)

        job = asyncio.run(copy_until_ended())
        answer = self._dashboard.request("GET", f"{job_endpoint(job_id)}/logs")
        if answer.ok:  # A job whose node has died has no log left, and its message says so.
            whole_log = self._dashboard.content(answer)["logs"]
            print(whole_log[copied:], end="", file=log, flush=True)
        return job

    def stop(self, job_id: str, *, wait: bool = False) -> bool:
        """Ask the job to stop. Return whether it was still going."""
        if self.get(job_id).ended:
            return False
        self._ask("POST", f"{job_endpoint(job_id)}/stop")
        deadline = time.monotonic() + ANSWER_SECONDS
        while wait and not self.get(job_id).ended:
            if time.monotonic() > deadline:
                raise RunError(f"{job_id} was asked to stop, but has not. See its page at {self.url}")
            time.sleep(0.2)
        return True

    def fetch(self, job: Job, directory: Path, destinations: Mapping[str, Path] | None = None) -> Results:
        """Write the files of an ended job under `directory`, except those at or under a name in `destinations`."""
        if not job.ended:
            raise RunError(f"{job.id} is still {job.state}. `ipusim jobs follow {job.id}` waits for it to end.")
        index = io.BytesIO()
        if not self._dashboard.download_log(job.node_id, index_name(job.id), index, _ignore):
            raise _no_results(job)
        try:
            sizes = json.loads(index.getvalue())
            with tempfile.TemporaryFile() as download:
                with self._progress_bar("Fetching", sum(sizes)) as advance:
                    for number, size in enumerate(sizes):
                        self._download_part(job, number, size, download, advance)
                return unpack(download, directory, destinations or {})
        except (IpusimError, OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(
                f"Cannot save the results of {job.id}: {str(error).rstrip('.')}. "
                f"They are still on the cluster: try `ipusim jobs fetch {job.id} --into DIR`."
            ) from None

    def _download_part(self, job: Job, number: int, size: int, target: IO[bytes], advance: Advance) -> None:
        """A part that breaks off is fetched again."""
        for _ in range(_DOWNLOAD_ATTEMPTS):
            part = io.BytesIO()
            failure = RunError(f"the dashboard did not send the whole of part {number + 1}")
            try:
                self._dashboard.download_log(job.node_id, part_name(job.id, number), part, advance)
            except RunError as error:
                failure = error
            if part.tell() == size:
                target.write(part.getbuffer())
                return
            advance(-part.tell())
        raise failure

    def _ask(self, method: str, endpoint: str, **options: Any) -> Any:
        return self._dashboard.content(self._dashboard.request(method, endpoint, **options))


def _find_dashboard(address: str) -> Dashboard:
    if address.startswith(("http://", "https://")):
        return Dashboard(address)
    host_and_port(address)
    try:
        return Dashboard(f"http://{address}")
    except NoDashboardError as no_dashboard:
        try:
            return Dashboard(dashboard_of_head(address))
        except NoHeadError:
            raise no_dashboard from None


def _is_ours(details: Mapping[str, Any]) -> bool:
    return details.get("submission_id") is not None and _COMMAND_KEY in (details.get("metadata") or {})


def _job(details: Mapping[str, Any]) -> Job:
    started = datetime.fromtimestamp(details["start_time"] / 1000)
    ended = datetime.fromtimestamp(details["end_time"] / 1000) if details["end_time"] else datetime.now()
    return Job(
        id=details["submission_id"],
        command=details["metadata"][_COMMAND_KEY],
        state=details["status"].lower(),
        started=started,
        seconds=max((ended - started).total_seconds(), 0),
        exit_status=details["driver_exit_code"],
        message=details["message"] or "",
        node_id=details["driver_node_id"],
    )


def _no_results(job: Job) -> RunError:
    if job.state == "stopped":
        return RunError(f"{job.id} was stopped, and left no results.")
    if job.exit_status is None:
        return RunError(f"{job.id} failed, and left no results. Ray says: {job.message}")
    return RunError(
        f"{job.id} left no results. Check that its node is still up and has disk space, "
        "and that `python` on the cluster's PATH has this version of ipusim installed."
    )
