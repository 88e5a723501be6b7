"""Every use that ipusim makes of Ray's private names, each behind a small function that says why it is needed.

Any release of Ray may change these names; tests/cluster/test_ray_internals.py then says which. Each function imports
what it needs, so importing this module does not import Ray.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from subprocess import Popen

import psutil


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


# Starting a head


ESSENTIAL_SERVERS = ("gcs_server", "raylet")


@dataclass(frozen=True)
class HeadOptions:
    """What a head offers, and where it lives. None leaves the choice to Ray."""

    directory: str
    spill_directory: str
    cpus: int
    memory: int
    store_bytes: int | None
    dashboard: bool
    port: int | None
    dashboard_port: int | None


@dataclass(frozen=True)
class StartedHead:
    """A head whose processes are children of this one."""

    address: str
    dashboard: str | None
    essential_processes: list[Popen[bytes]]


def start_head(options: HeadOptions) -> StartedHead:
    """Start a head without becoming its driver, which `ray.init` cannot do. This changes Ray for the whole process."""
    from ray._private import utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # Ray's own estimate misses the limit of a nested control group, such as a SLURM job's.
    utils.estimate_available_memory = lambda: options.memory
    if not options.dashboard:
        # Seconds of start-up serve only the dashboard: a server that would just gather usage statistics, and the
        # node agent's metrics, which Ray leaves out when it believes that their packages are not installed.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        utils.get_dashboard_dependency_error = lambda: ImportError("no dashboard was asked for")

    parameters = RayParams(
        num_cpus=options.cpus,
        num_gpus=0,
        resources={"TPU": 0},  # Otherwise a TPU host asks its metadata server.
        temp_dir=options.directory,
        object_spilling_directory=options.spill_directory,
        object_store_memory=options.store_bytes,
        gcs_server_port=options.port,
        include_dashboard=options.dashboard,
        dashboard_host="127.0.0.1",
        dashboard_port=options.dashboard_port,  # type: ignore[arg-type]
        dashboard_agent_listen_port=0,
        no_monitor=not options.dashboard,
        include_log_monitor=options.dashboard,  # type: ignore[arg-type]
    )
    node = Node(parameters, head=True, shutdown_at_exit=False, spawn_reaper=True)
    # Without this file, Ray gives a job the address of whichever head it finds in the host's process list.
    utils.write_ray_address(node.gcs_address, options.directory)
    essential = [node.all_processes[name][0].process for name in ESSENTIAL_SERVERS]
    return StartedHead(node.gcs_address, node.webui_url or None, essential)


# Becoming a driver


def reload_authentication() -> None:
    """Make Ray read its token and RAY_AUTH_MODE from the environment again. It keeps the first that it has seen."""
    import ray
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    if not ray.is_initialized():  # A connected process would lose its cluster's settings.
        AuthenticationTokenLoader.instance().reset_cache()
        Config.initialize("")


def uses_token() -> bool:
    from ray._private.authentication.authentication_utils import is_token_auth_enabled

    return is_token_auth_enabled()


@contextmanager
def without_probe_or_uv() -> Iterator[None]:
    """Stop Ray from probing a public address to learn its own, and from rebuilding workers' packages under `uv run`.

    Ray reads the variables for these two switches once, on import, which may be long past.
    """
    from ray._private import ray_constants

    with (
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def quiet_driver() -> Iterator[None]:
    """Keep `ray.init` from handling crashes, and from printing news of dead workers to standard output."""
    from ray._private import ray_constants, worker

    with (
        _replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        _replaced(worker, "listen_error_messages", lambda *_: None),
    ):
        yield


def connected_dashboard() -> str | None:
    """The HOST:PORT of the dashboard of the cluster that this process is connected to."""
    from ray._private.worker import get_dashboard_url

    return get_dashboard_url() or None


def enclosing_job_address() -> str | None:
    """The address of the cluster whose submitted job this process belongs to, if it belongs to one."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return None
    # A process that the job left in the background no longer descends from the node.
    return address_of_parent_node() or os.environ.get("RAY_ADDRESS")


def address_of_parent_node() -> str | None:
    """The head's address, as the raylet that this process descends from has it on its command line.

    A job's RAY_ADDRESS is only a guess: Ray takes it from the host's process list or from the last `ray start`.
    """
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error):
            if ancestor.name() == "raylet":
                flags = dict(word.split("=", 1) for word in ancestor.cmdline() if "=" in word)
                return flags.get("--gcs-address")
    return None


# Looking at a cluster before joining it


def address_of_local_cluster() -> str:
    """What Ray makes of the address "auto". Raises `ConnectionError` if no cluster runs here."""
    from ray._private.services import canonicalize_bootstrap_address_or_die

    return canonicalize_bootstrap_address_or_die("auto")


def local_node_ids() -> set[str]:
    """The nodes, of any cluster, that run on this machine."""
    from ray._private.services import find_node_ids

    return set(find_node_ids())


class ControlStore:
    """A client of a head's control store. Raises `AuthenticationError` without the right token."""

    def __init__(self, address: str, seconds: float) -> None:
        from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
        from ray._raylet import GcsClient  # type: ignore[attr-defined]

        # Without a token, the client would abort the process.
        ensure_token_if_auth_enabled(create_token_if_missing=False)
        self._client = GcsClient(address=address)
        self._seconds = seconds

    def node_ids(self) -> set[str]:
        return {node.hex() for node in self._client.get_all_node_info(timeout=self._seconds)}

    def head_node_ids(self) -> set[str]:
        nodes = self._client.get_all_node_info(timeout=self._seconds)
        return {node.hex() for node, info in nodes.items() if info.is_head_node}

    def dashboard(self) -> str | None:
        """The dashboard's HOST:PORT, as the head sees it."""
        from ray._private.ray_constants import DASHBOARD_ADDRESS, KV_NAMESPACE_DASHBOARD

        found = self._client.internal_kv_get(DASHBOARD_ADDRESS.encode(), KV_NAMESPACE_DASHBOARD, timeout=self._seconds)
        return found.decode() if found else None


# Placing work


def free_resources_per_node() -> dict[str, dict[str, float]]:
    """What is not in use on each living node, by the node's id. Ray's public call gives only the cluster's total."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


def node_answers(address: str, port: int, seconds: float) -> bool:
    """Whether the raylet at a node's `NodeManagerAddress` and `NodeManagerPort` answers within `seconds`.

    Ray goes on listing a dead node as alive for a while. A task would also tell, but must wait for a new process.
    """
    import grpc
    from ray._common.network_utils import build_address
    from ray._private.grpc_utils import init_grpc_channel
    from ray.core.generated.node_manager_pb2 import GetSystemConfigRequest  # type: ignore[attr-defined]
    from ray.core.generated.node_manager_pb2_grpc import NodeManagerServiceStub

    with init_grpc_channel(build_address(address, port), [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            NodeManagerServiceStub(channel).GetSystemConfig(GetSystemConfigRequest(), timeout=seconds)
        except grpc.RpcError as error:
            return error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
    return True
