"""Runs a job on the cluster: `python -m ipusim.cluster.job_entry`, in the directory that Ray unpacked its bundle into.

Ray's Jobs API returns logs and nothing else. So the files that the command writes are packed beside the job's log,
from where the dashboard serves them for as long as the node is up.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from ipusim.cluster.jobs.manifest import CAPTURED_STDOUT, FORMAT_VERSION, MANIFEST, Manifest, index_name, part_name
from ipusim.cluster.ray_internals import address_of_parent_node

_PART_BYTES = 8 << 20


def main() -> int:
    _keep_to_own_cluster()
    fields = json.loads(Path(MANIFEST).read_text())
    if fields["version"] != FORMAT_VERSION:
        sys.exit("The cluster has another version of ipusim than the one that sent this job. Install the same on both.")
    manifest = Manifest(**fields)
    # Ray unpacks into SESSION/runtime_resources/working_dir_files/PACKAGE.
    session = Path.cwd().parents[2]
    # Work in a copy: a second node on this host would delete Ray's directory and unpack it again, in mid-run.
    workplace = shutil.copytree(Path.cwd(), session / manifest.id)
    os.chdir(workplace)
    # Stopping a job signals the command too. Outlive it, to save what it has written.
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    _lay_out(manifest)
    before = _stamps(manifest)
    status = _run(manifest)
    written = [path for path, stamp in _stamps(manifest).items() if before.get(path) != stamp]
    results = {_returned_name(path, manifest): path for path in sorted(written)}
    _pack(results, session / "logs", manifest.id, stopping)
    shutil.rmtree(workplace, ignore_errors=True)
    return status


def _keep_to_own_cluster() -> None:
    """Discard the address that Ray guessed, which may be that of another cluster on this host."""
    own = address_of_parent_node()
    if own is None:
        sys.exit("This job was not started by a Ray node, so it cannot tell which cluster is its own, and joins none.")
    os.environ["RAY_ADDRESS"] = own


def _lay_out(manifest: Manifest) -> None:
    for directory in (manifest.working_directory, *manifest.directories):
        Path(directory).mkdir(parents=True, exist_ok=True)
    for name, target in sorted(manifest.links.items()):
        link = Path(name)
        if os.path.exists(os.path.abspath(link.parent / target)) and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)


def _stamps(manifest: Manifest) -> dict[Path, tuple[int, int]]:
    """The time and the size of each of the job's own files."""
    stamps = {}
    for path in Path().rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts and str(path) not in manifest.links:
            stamps[path] = (path.stat().st_mtime_ns, path.stat().st_size)
    return stamps


def _run(manifest: Manifest) -> int:
    """Run Python, passing its output on as valid text: one stray byte would end Ray's log stream."""
    reader, writer = os.pipe()
    relay = threading.Thread(target=_relay, args=(open(reader, errors="replace"),), daemon=True)
    relay.start()
    with ExitStack() as files:
        log = files.enter_context(open(writer, "wb"))
        stdout = files.enter_context(open(CAPTURED_STDOUT, "wb")) if manifest.capture_stdout else log
        command = [sys.executable, *manifest.arguments]
        status = subprocess.call(
            command, cwd=manifest.working_directory, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log
        )
    relay.join(timeout=2)  # A process left in the background may never close the pipe.
    if status < 0:
        print(f"The job was ended by a signal: {signal.strsignal(-status)}")
        return 128 - status
    return status


def _relay(log: IO[str]) -> None:
    for line in log:
        print(line, end="", flush=True)


def _returned_name(path: Path, manifest: Manifest) -> str:
    names = {manifest.working_directory: "."} | manifest.outputs
    for place in (path, *path.parents):
        if str(place) in names:
            return str(names[str(place)] / path.relative_to(place))
    return path.name


def _pack(files: dict[str, Path], directory: Path, job_id: str, stopping: threading.Event) -> None:
    """A job that is being stopped has 3 s left, which is too little to compress much."""
    sizes = None
    if not stopping.is_set():
        with suppress(_Stopped):
            sizes = _write_parts(files, _Parts(directory, job_id, stopping), zipfile.ZIP_DEFLATED)
    if sizes is None:
        sizes = _write_parts(files, _Parts(directory, job_id, None), zipfile.ZIP_STORED)
    draft = directory / f".{job_id}.draft"
    draft.write_text(json.dumps(sizes))
    draft.replace(directory / index_name(job_id))


class _Stopped(Exception):
    pass


class _Parts:
    """A stream that is written into a series of files. It raises `_Stopped` once `stopping` is set."""

    def __init__(self, directory: Path, job_id: str, stopping: threading.Event | None) -> None:
        self.sizes: list[int] = []
        self._directory = directory
        self._job_id = job_id
        self._stopping = stopping

    def write(self, data: bytes) -> int:
        if self._stopping is not None and self._stopping.is_set():
            raise _Stopped
        is_new = not self.sizes or self.sizes[-1] >= _PART_BYTES
        if is_new:
            self.sizes.append(0)
        path = self._directory / part_name(self._job_id, len(self.sizes) - 1)
        with path.open("wb" if is_new else "ab") as part:
            part.write(data)
        self.sizes[-1] += len(data)
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


def _write_parts(files: dict[str, Path], parts: _Parts, compression: int) -> list[int]:
    with zipfile.ZipFile(parts, "w", compression, compresslevel=1) as archive:
        for name, path in files.items():
            with path.open("rb") as source, archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member, 1 << 20)
    return parts.sizes
