"""A Ray head on this machine's loopback interface.

It lives under a process of its own. So the caller's environment need not change, any thread may start it, and
something is left to clear it away when the caller is killed.
"""

import json
import os
import re
import site
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import wait as wait_for_input
from pathlib import Path

import psutil

from ipusim.cluster.ray_internals import ESSENTIAL_SERVERS, HeadOptions
from ipusim.cluster.startup import room
from ipusim.cluster.startup.head_process import LEAVING, Orders, is_running, kill_descendants, remove
from ipusim.cluster.startup.settings import loopback_settings
from ipusim.cluster.startup.tokens import login_hint, token_settings
from ipusim.errors import InputError, RunError
from ipusim.host_limits import available_memory

# The child must run this very copy of ipusim, but what lies beside that copy must not hide any other module.
_BOOTSTRAP = """
import sys
sys.path.insert(0, sys.argv[1])
import ipusim
del sys.path[0]
from ipusim.cluster.startup.head_process import main
main(sys.argv[2])
"""


class Head:
    """A private Ray head. It begins to start at once; `wait_until_ready` then fills in `address` and `dashboard_url`.

    It always demands a token: the one that the environment names, or that in `token_file`, or one that dies with it.
    """

    def __init__(
        self,
        cpus: int,
        *,
        dashboard: bool,
        port: int | None = None,
        dashboard_port: int | None = None,
        token_file: Path | None = None,
    ) -> None:
        for fixed_port in filter(None, (port, dashboard_port)):
            _check_free(fixed_port)
        store_bytes = room.object_store_bytes()
        self.cpus = cpus
        self.has_dashboard = dashboard
        self.address = ""
        self.dashboard_url: str | None = None
        self._owner = os.getpid()
        home = room.make_private_directory()
        self._directories = [str(home)]
        try:
            spill_directory = str(room.make_spill_directory())
            self._directories.append(spill_directory)
            self.token_settings = token_settings(token_file or home / "token")
            options = HeadOptions(
                directory=str(home / "ray"),  # Ray opens its directory to all users, so it lies in the private one.
                spill_directory=spill_directory,
                cpus=cpus,
                memory=available_memory(),
                store_bytes=store_bytes,
                dashboard=dashboard,
                port=port,
                dashboard_port=dashboard_port,
            )
            orders = Orders(self._owner, self._directories, options)
            self._process = _start_process(orders, loopback_settings(home) | self.token_settings)
        except BaseException:
            remove(self._directories)
            raise
        self._logs = Path(options.directory, "session_latest", "logs")
        self.login_hint = login_hint(self.token_settings.get("RAY_AUTH_TOKEN_PATH", ""))

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        # Ray would wait for up to a minute for a server that has died.
        while not wait_for_input([self._process.stdout.fileno()], 0.1):
            if server := self._dead_server():
                raise self._failure(f"its {server} ended at once{self._last_words(server)}")
        reply = json.loads(self._process.stdout.readline() or '{"error": "its process was killed"}')
        if "error" in reply:
            raise self._failure(reply["error"])
        self.address = reply["address"]
        self.dashboard_url = f"http://{reply['dashboard']}" if reply["dashboard"] else None

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        self._process.wait()

    def expect_leaving(self) -> None:
        """Make sure that a driver can disconnect, which waits for Ray's servers without a time limit.

        Servers that were stopped go on. If they still do not answer, the head ends itself after some seconds.
        """
        if not self.is_running():
            return
        owner = psutil.Process(self._process.pid)
        for process in [owner, *owner.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self._process.send_signal(LEAVING)

    def stop(self) -> None:
        """End this head's processes, and no others, and remove its files."""
        if os.getpid() != self._owner:  # A forked child must leave its parent's head alone.
            return
        with self._process:
            if self.is_running():
                owner = psutil.Process(self._process.pid)
                kill_descendants(owner)
                owner.kill()
                kill_descendants(owner)  # It may have been about to start a server.
        remove(self._directories)

    def _dead_server(self) -> str | None:
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.name() in ESSENTIAL_SERVERS and not is_running(child):
                    return child.name()
        return None

    def _last_words(self, server: str) -> str:
        """The reason for ending that a server wrote in its log, after a colon. Empty if it gave none."""
        for log in sorted(self._logs.glob(f"{server}.*")):
            if reason := re.search(r"(?:Check failed|what\(\)):\s*(.*)", log.read_text(errors="replace")):
                return f": {reason[1].partition(' /')[0][:300]}"  # A stack trace's first path may follow.
        return ""

    def _failure(self, cause: str) -> RunError:
        limits = room.describe_limits(os.path.dirname(self._directories[0]))
        return RunError(f"Ray could not start on this machine: {cause.strip().rstrip('.')}. {limits}")


def _start_process(orders: Orders, settings: dict[str, str]) -> subprocess.Popen[bytes]:
    above_ipusim = Path(__file__).parents[3]
    defaults = {"RAY_worker_niceness": "0"}  # Ray's 15 would let any other program starve the tile groups.
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _BOOTSTRAP, str(above_ipusim), json.dumps(asdict(orders))],
        env={**defaults, **os.environ, **settings, "PYTHONPATH": _added_import_paths()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the caller to handle.
    )


def _check_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "If a cluster is running there, use it; otherwise choose another port."
        ) from None


def _added_import_paths() -> str:
    """What this process imports from beyond its installation.

    Ray itself gives workers the working directory and the script's. Here they could hide modules from Ray's servers.
    """
    given_by_ray = (Path.cwd(), Path(sys.argv[0]).resolve().parent)
    installed = (Path(sys.prefix).resolve(), Path(os.__file__).resolve().parent)
    paths = [Path(entry).resolve() for entry in sys.path]
    added = [path for path in paths if path.exists() and not any(map(path.is_relative_to, installed))]
    found_anyway = {*given_by_ray, *_paths_in_pth_files()}
    return os.pathsep.join(str(path) for path in added if path not in found_anyway)


def _paths_in_pth_files() -> Iterator[Path]:
    """Python puts these after the installed packages. In PYTHONPATH they would come first, and might hide Ray."""
    for packages in site.getsitepackages():
        for file in Path(packages).glob("*.pth"):
            for line in file.read_text(errors="replace").splitlines():
                if line and os.path.isdir(path := os.path.join(packages, line)):
                    yield Path(path).resolve()
