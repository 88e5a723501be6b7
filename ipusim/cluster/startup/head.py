"""A Ray head on this machine's loopback interface.

It lives under a process of its own. So the caller's environment need not change, any thread may start it, and
something is left to clear it away when the caller is killed.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from ipusim.cluster.startup.settings import login_hint, loopback_settings, make_private_directory, token_settings
from ipusim.errors import InputError, RunError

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
    """Begins to start on construction; `wait_until_ready` then fills in `address` and `dashboard_url`.

    Unless the environment names a token, it is the one in `token_file`, or by default one that dies with the head.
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
        self.cpus = cpus
        self.address = ""
        self.dashboard_url: str | None = None
        self._owner = os.getpid()
        self._directory = make_private_directory()
        try:
            self.token_settings = token_settings(token_file or self._directory / "token")
        except InputError:
            self._directory.rmdir()
            raise
        self.login_hint = login_hint(self.token_settings.get("RAY_AUTH_TOKEN_PATH", ""))
        options = {
            "parent": self._owner,
            "directory": str(self._directory),
            "cpus": cpus,
            "dashboard": dashboard,
            "port": port,
            "dashboard_port": dashboard_port,
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP, str(Path(__file__).parents[3]), json.dumps(options)],
            env={
                "RAY_worker_niceness": "0",  # Ray's 15 would let any other program starve the tile groups.
                **os.environ,
                **loopback_settings(self._directory),
                **self.token_settings,
                "PYTHONPATH": _added_import_paths(),
            },
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the caller to handle.
        )

    def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        reply = json.loads(self._process.stdout.readline() or '{"error": "its process was killed"}')
        if "error" in reply:
            raise RunError(f"Ray could not start on this machine: {reply['error']}")
        self.address = reply["address"]
        self.dashboard_url = f"http://{reply['dashboard']}" if reply["dashboard"] else None

    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> None:
        self._process.wait()

    def stop(self) -> None:
        """End this head's processes, and no others, and remove its files."""
        if os.getpid() == self._owner:  # A forked child must leave its parent's head alone.
            with self._process:
                self._process.terminate()
            shutil.rmtree(self._directory, ignore_errors=True)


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
    return os.pathsep.join(
        str(path)
        for path in (Path(entry).resolve() for entry in sys.path)
        if path.exists() and path not in given_by_ray and not any(map(path.is_relative_to, installed))
    )
