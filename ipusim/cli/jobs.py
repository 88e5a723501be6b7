"""`ipusim cluster`, `ipusim submit` and `ipusim jobs`. Each imports what it needs, as Ray is slow to load."""

import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ipusim.errors import RunError

if TYPE_CHECKING:
    from ipusim.cluster.jobs.bundle import Bundle
    from ipusim.cluster.jobs.client import Job, Jobs

__all__ = ["register"]

_DASHBOARD_PORT = 8265
_LOCAL_DASHBOARD = f"http://127.0.0.1:{_DASHBOARD_PORT}"
_INTERRUPTED = 130
_BYTES_WORTH_A_BAR = 1 << 20

Address = Annotated[
    str,
    typer.Option(
        metavar="URL",
        envvar=["RAY_API_SERVER_ADDRESS", "RAY_ADDRESS"],
        help="The cluster's dashboard, or its head as HOST:PORT.",
    ),
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="An id from `ipusim submit` or `ipusim jobs list`.")]


def register(app: typer.Typer) -> None:
    app.command()(cluster)
    app.command(context_settings={"allow_interspersed_args": False}, no_args_is_help=True)(submit)
    group = typer.Typer(help="List, follow, fetch and stop submitted jobs.", no_args_is_help=True)
    group.command("list")(list_jobs)
    for command in (follow, fetch, stop):
        group.command()(command)
    app.add_typer(group, name="jobs")


def cluster(
    cpus: Annotated[int | None, typer.Option(min=1, help="CPUs to offer.", show_default="all")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The head's port.", show_default="any")] = None,
    dashboard_port: Annotated[int, typer.Option(min=1, max=65535, help="The dashboard's port.")] = _DASHBOARD_PORT,
) -> None:
    """Run a Ray head with its dashboard on this machine's loopback interface, until interrupted."""
    from ipusim.cluster.startup.head import Head
    from ipusim.cluster.startup.tokens import user_token_file
    from ipusim.host_limits import usable_cores

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    head = Head(
        cpus or usable_cores(), dashboard=True, port=port, dashboard_port=dashboard_port, token_file=user_token_file()
    )
    try:
        head.wait_until_ready()
        print(
            f"Dashboard: {head.dashboard_url}\n"
            f"Address:   {head.address}\n"
            f"{head.login_hint}\n\n"
            f"  ipusim submit --address {head.dashboard_url} solve mpir -p 32,32,32 -t 64\n"
            f"  ipusim solve mpir -p 32,32,32 -t 64 --address {head.address}\n\n"
            "Ctrl-C stops the cluster, and discards its jobs and any results not yet fetched.",
            flush=True,
        )
        head.wait()
        raise RunError("The cluster ended because one of Ray's processes was killed. The machine may be out of memory.")
    except KeyboardInterrupt:
        pass
    finally:
        head.stop()


def submit(
    command: Annotated[list[str], typer.Argument(metavar="solve|SCRIPT.py [ARGS]...", help="What to run.")],
    address: Address = _LOCAL_DASHBOARD,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and leave it running.")] = False,
    files: Annotated[
        list[Path] | None, typer.Option("--file", help="Another file or directory to upload. Repeatable.")
    ] = None,
    shared: Annotated[
        list[Path] | None, typer.Option(help="A path that the cluster can see: nothing under it is copied. Repeatable.")
    ] = None,
) -> None:
    """Run a solve or a Python script on a Ray cluster: upload its input, show its log and bring back its files."""
    bundle = _bundle(command, files or [], shared or [])
    jobs = _open(address)
    job_id = jobs.submit(bundle)
    if detach:
        print(job_id)
        _say(f"Follow it with: {_command_line('follow', jobs, job_id)}")
        _say(f"Then get its results: {_command_line('fetch', jobs, job_id)}")
        return
    try:
        _say(f"Submitted {job_id} to {jobs.url}")
        job = jobs.follow(job_id, sys.stderr)
    except KeyboardInterrupt:
        jobs.stop(job_id)
        _say(f"Stopping {job_id}. To get what it has written: {_command_line('fetch', jobs, job_id)}")
        raise typer.Exit(_INTERRUPTED) from None
    _fetch(jobs, job, Path(), bundle.destinations)
    _exit_like(job)


def list_jobs(address: Address = _LOCAL_DASHBOARD) -> None:
    """List the cluster's ipusim jobs, oldest first."""
    rows = [("JOB", "STATE", "EXIT", "STARTED", "TIME", "COMMAND")]
    for job in _open(address).all():
        status = "-" if job.exit_status is None else str(job.exit_status)
        elapsed = str(timedelta(seconds=round(job.seconds)))
        command = job.command if job.command.isprintable() else repr(job.command)
        rows.append((job.id, job.state, status, f"{job.started:%Y-%m-%d %H:%M:%S}", elapsed, command))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def follow(job_id: JobId, address: Address = _LOCAL_DASHBOARD) -> None:
    """Show a job's log until the job ends, and exit with its status. Ctrl-C leaves the job running."""
    _exit_like(_open(address).follow(job_id, sys.stderr))


def fetch(
    job_id: JobId,
    address: Address = _LOCAL_DASHBOARD,
    into: Annotated[Path, typer.Option(metavar="DIR", help="Where to put the files.")] = Path(),
) -> None:
    """Bring back the files that an ended job wrote, and print its --json output."""
    jobs = _open(address)
    _fetch(jobs, jobs.get(job_id), into, {})


def stop(job_id: JobId, address: Address = _LOCAL_DASHBOARD) -> None:
    """Stop a job. What it has written can still be fetched."""
    jobs = _open(address)
    _say(f"Stopped {job_id}." if jobs.stop(job_id, wait=True) else f"{job_id} had already ended.")


def _bundle(command: list[str], files: list[Path], shared: list[Path]) -> "Bundle":
    if command[0] == "solve":
        from ipusim.cli.solve_bundle import solve_bundle

        return solve_bundle(command[1:], files, shared)
    from ipusim.cluster.jobs.bundle import script_bundle

    return script_bundle(command, files, shared)


def _open(address: str) -> "Jobs":
    from ipusim.cluster.jobs.client import Jobs

    return Jobs(address, _progress_bar)


@contextmanager
def _progress_bar(title: str, total_bytes: int) -> Iterator[Callable[[int], None]]:
    from rich import console, progress

    columns = (title, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    terminal = console.Console(stderr=True)
    hidden = total_bytes < _BYTES_WORTH_A_BAR
    with progress.Progress(*columns, progress.TimeRemainingColumn(), console=terminal, disable=hidden) as bar:
        transfer = bar.add_task(title, total=total_bytes)
        yield lambda count: bar.advance(transfer, count)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _command_line(action: str, jobs: "Jobs", job_id: str) -> str:
    return shlex.join(["ipusim", "jobs", action, job_id, "--address", jobs.url])


def _fetch(jobs: "Jobs", job: "Job", directory: Path, destinations: Mapping[str, Path]) -> None:
    results = jobs.fetch(job, directory, destinations)
    for path in results.files:
        _say(f"Fetched {os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path}")
    sys.stdout.write(results.stdout)


def _exit_like(job: "Job") -> None:
    if job.exit_status is None:
        raise RunError(f"{job.id} was stopped." if job.state == "stopped" else f"{job.id} failed: {job.message}")
    raise typer.Exit(job.exit_status)
