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
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ipusim.cluster.ray_internals import address_of_parent_node

FORMAT_VERSION = 1
MANIFEST = ".ipusim-job.json"
CAPTURED_STDOUT = ".ipusim-stdout"


def results_name(job_id: str) -> str:
    return f"{job_id}-results.zip"


def _files() -> dict[Path, tuple[int, int]]:
    paths = (path for path in Path().rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}


def _relay(log: IO[str]) -> None:
    for line in log:
        print(line, end="", flush=True)


def _run(arguments: list[str], capture_stdout: bool) -> int:
    """Run Python, passing its output on as valid text: one stray byte would end Ray's log stream."""
    reader, writer = os.pipe()
    relay = threading.Thread(target=_relay, args=(open(reader, errors="replace"),), daemon=True)
    relay.start()
    with ExitStack() as files:
        log = files.enter_context(open(writer, "wb"))
        stdout = files.enter_context(open(CAPTURED_STDOUT, "wb")) if capture_stdout else log
        status = subprocess.call([sys.executable, *arguments], stdin=subprocess.DEVNULL, stdout=stdout, stderr=log)
    relay.join(timeout=2)  # A process left in the background may never close the pipe.
    if status < 0:
        print(f"The job was ended by a signal: {signal.strsignal(-status)}")
        return 128 - status
    return status


def _keep_to_own_cluster() -> None:
    """Discard the address that Ray guessed, which may be that of another cluster on this host."""
    own = address_of_parent_node()
    if own is None:
        sys.exit("This job was not started by a Ray node, so it cannot tell which cluster is its own, and joins none.")
    os.environ["RAY_ADDRESS"] = own


def main() -> int:
    _keep_to_own_cluster()
    manifest = json.loads(Path(MANIFEST).read_text())
    if manifest["version"] != FORMAT_VERSION:
        sys.exit("The cluster has another version of ipusim than the one that sent this job. Install the same on both.")
    # Ray unpacks into SESSION/runtime_resources/working_dir_files/PACKAGE.
    session = Path.cwd().parents[2]
    results = session / "logs" / results_name(manifest["id"])
    # Work in a copy: a second node on this host would delete Ray's directory and unpack it again, in mid-run.
    workplace = shutil.copytree(Path.cwd(), session / manifest["id"])
    os.chdir(workplace)
    # Stopping a job signals the command too. Outlive it, to save what it has written.
    signal.signal(signal.SIGTERM, lambda *_: None)
    for directory in manifest["directories"]:
        Path(directory).mkdir(parents=True, exist_ok=True)
    inputs = _files()
    status = _run(manifest["arguments"], manifest["capture_stdout"])
    written = [path for path, stamp in _files().items() if inputs.get(path) != stamp]
    unfinished = results.with_name(f".{manifest['id']}.part")
    with zipfile.ZipFile(unfinished, "w", strict_timestamps=False) as archive:
        for path in sorted(written):
            archive.write(path)
    unfinished.replace(results)
    shutil.rmtree(workplace, ignore_errors=True)
    return status
