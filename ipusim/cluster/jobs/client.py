"""Sends jobs through Ray's Jobs API, follows them and brings back their files, all by way of the dashboard's port."""

import asyncio
import logging
import os
import secrets
import shlex
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any, TextIO
from urllib.parse import quote, urlsplit

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails

from ipusim.cluster import ray_internals
from ipusim.cluster.jobs.bundle import Bundle
from ipusim.cluster.jobs.entry import CAPTURED_STDOUT, results_name
from ipusim.cluster.startup.address import PATIENCE_SECONDS, NoHeadError, dashboard_of_head, host_and_port
from ipusim.cluster.startup.settings import environment
from ipusim.cluster.startup.tokens import token_refused
from ipusim.errors import InputError, RunError

_COMMAND_KEY = "ipusim_command"
_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Job:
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


@dataclass(frozen=True)
class Results:
    files: list[Path]
    stdout: str


class _NoDashboardError(RunError):
    pass


class Jobs:
    """The ipusim jobs of one cluster. `address` is its dashboard's URL, or the HOST:PORT of the dashboard or head."""

    def __init__(self, address: str) -> None:
        for chatty in ("dashboard_sdk", "job.sdk"):
            logging.getLogger(f"ray.dashboard.modules.{chatty}").setLevel(logging.ERROR)
        if address.startswith(("http://", "https://")):
            self._open(address)
            return
        host_and_port(address)
        try:
            self._open(f"http://{address}")
        except _NoDashboardError as no_dashboard:
            try:
                self._open(dashboard_of_head(address))
            except NoHeadError:
                raise no_dashboard from None

    def _open(self, url: str) -> None:
        self.url = url.rstrip("/")
        # Ray would let these variables override the address.
        with self._diagnosed(), environment({"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}):
            self._client = ray_internals.job_client(self.url, self._request_options)

    def _request_options(self, endpoint: str) -> dict[str, object]:
        options: dict[str, object] = {"timeout": PATIENCE_SECONDS if endpoint == "/api/version" else _ANSWER_SECONDS}
        host = urlsplit(self.url).hostname
        if host in ("127.0.0.1", "localhost", "::1"):
            options["proxies"] = {"no_proxy": host}  # Or a configured proxy would get the request, token and all.
        return options

    def submit(self, bundle: Bundle) -> str:
        job_id = f"ipusim-{secrets.token_hex(4)}"
        # A cluster started from this very environment, without activating it, does not have it on its PATH.
        ours = shlex.quote(sys.executable)
        python = f"$(python -Pc 'import ipusim' 2>/dev/null && echo python || echo {ours})"
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "job.zip")
            try:
                bundle.write(archive, job_id)
            except OSError as error:
                raise InputError(f"Cannot pack the job's input: {error}") from None
            with self._diagnosed():
                return self._client.submit_job(
                    submission_id=job_id,
                    entrypoint=f'exec "{python}" -P -m ipusim.cluster.job_entry',
                    runtime_env={"working_dir": str(archive)},
                    metadata={_COMMAND_KEY: bundle.command},
                )

    def all(self) -> list[Job]:
        with self._diagnosed():
            jobs = [_job(details) for details in self._client.list_jobs() if _is_ours(details)]
        return sorted(jobs, key=lambda job: job.started)

    def get(self, job_id: str) -> Job:
        with self._diagnosed():
            response = ray_internals.dashboard_request(
                self._client, "GET", f"/api/jobs/{quote(job_id, safe='') or '-'}"
            )
            if response.status_code != 404:
                response.raise_for_status()
                if _is_ours(details := JobDetails(**response.json())):
                    return _job(details)
        raise InputError(f"The cluster at {self.url} has no ipusim job {job_id!r}. `ipusim jobs list` shows its jobs.")

    def follow(self, job_id: str, log: TextIO) -> Job:
        """Copy the job's log from its beginning, and return when the job has ended."""
        copied = 0

        async def copy() -> None:
            nonlocal copied
            async for text in self._client.tail_job_logs(job_id):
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
        # A job whose node has died has no log left, and its message says so.
        with self._diagnosed(), suppress(RuntimeError):
            print(self._client.get_job_logs(job_id)[copied:], end="", file=log, flush=True)
        return job

    def stop(self, job_id: str, *, wait: bool = False) -> bool:
        """Ask the job to stop. Return whether it was still going."""
        if self.get(job_id).ended:
            return False
        with self._diagnosed():
            self._client.stop_job(job_id)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while wait and not self.get(job_id).ended:
            if time.monotonic() > deadline:
                raise RunError(f"{job_id} was asked to stop, but has not. See its page at {self.url}")
            time.sleep(0.2)
        return True

    def fetch(self, job: Job, directory: Path, destinations: Mapping[str, Path] | None = None) -> Results:
        """Write the files of an ended job under `directory`, except those at or under a name in `destinations`."""
        if not job.ended:
            raise RunError(f"{job.id} is still {job.state}. `ipusim jobs follow {job.id}` waits for it to end.")
        with tempfile.TemporaryFile() as download:
            with self._diagnosed():
                query = {"node_id": job.node_id, "filename": results_name(job.id), "lines": -1}
                response = ray_internals.dashboard_request(
                    self._client, "GET", "/api/v0/logs/file", params=query, stream=True
                )
                if not response.ok:
                    raise _no_results(job)
                download.writelines(response.iter_content(1 << 20))
            try:
                with zipfile.ZipFile(download) as archive:
                    return _unpack(archive, directory, destinations or {})
            except (OSError, zipfile.BadZipFile) as error:
                raise RunError(
                    f"Cannot save the results of {job.id}: {error}. "
                    f"They are still on the cluster: try `ipusim jobs fetch {job.id} --into DIR`."
                ) from None

    @contextmanager
    def _diagnosed(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise token_refused(self.url) from None
        except (requests.ConnectionError, requests.Timeout, ConnectionError):
            raise _NoDashboardError(
                f"No Ray dashboard answers at {self.url}. Start a local cluster with `ipusim cluster`, "
                "or give the dashboard of a running one with --address."
            ) from None
        except (requests.RequestException, RuntimeError) as error:
            raise RunError(f"The request to the Ray dashboard at {self.url} failed: {error}") from None


def _is_ours(details: JobDetails) -> bool:
    return details.submission_id is not None and _COMMAND_KEY in (details.metadata or {})


def _job(details: Any) -> Job:
    started = datetime.fromtimestamp(details.start_time / 1000)
    ended = datetime.fromtimestamp(details.end_time / 1000) if details.end_time else datetime.now()
    return Job(
        id=details.submission_id,
        command=details.metadata[_COMMAND_KEY],
        state=details.status.value.lower(),
        started=started,
        seconds=max((ended - started).total_seconds(), 0),
        exit_status=details.driver_exit_code,
        message=details.message or "",
        node_id=details.driver_node_id,
    )


def _no_results(job: Job) -> RunError:
    if job.state == "stopped":
        return RunError(f"{job.id} was stopped, and left no results.")
    if job.exit_status is None:
        return RunError(f"{job.id} failed, and left no results. Ray says: {job.message}")
    return RunError(
        f"{job.id} left no results. Check that its node is still up and has disk space, "
        "and that `python` on the cluster's PATH has ipusim installed."
    )


def _unpack(archive: zipfile.ZipFile, directory: Path, destinations: Mapping[str, Path]) -> Results:
    files, stdout = [], ""
    for member in archive.namelist():
        name = PurePosixPath(member)
        if name.is_absolute() or ".." in name.parts:
            raise zipfile.BadZipFile(f"{member!r} lies outside the job's directory")
        if member == CAPTURED_STDOUT:
            stdout = archive.read(member).decode()
            continue
        known = next((part for part in (name, *name.parents) if str(part) in destinations), None)
        path = directory / name if known is None else destinations[str(known)] / name.relative_to(known)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".{path.name}.part")
        try:
            with archive.open(member) as source, unfinished.open("wb") as target:
                shutil.copyfileobj(source, target)
            os.replace(unfinished, path)
        finally:
            unfinished.unlink(missing_ok=True)
        files.append(path)
    return Results(files, stdout)
