"""Gets this process a Ray: the caller's own, a cluster's, or a new local one. Ray is imported only by `connect`."""

import atexit
import faulthandler
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ipusim.cluster import ray_internals
from ipusim.cluster.startup.address import check_joinable
from ipusim.cluster.startup.head import Head
from ipusim.cluster.startup.settings import driver_settings, environment
from ipusim.cluster.startup.tokens import login_hint, user_token_file
from ipusim.errors import RunError
from ipusim.host_limits import usable_cores

# Older releases of Ray warn on every start that this will become the default.
_NO_TIP_ON_ACCELERATORS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


@dataclass(frozen=True, eq=False)
class Connection:
    """A claim on the Ray that this process is connected to."""

    started_here: bool
    dashboard_url: str | None
    login_hint: str

    def is_shared(self) -> bool:
        """Whether this process has another claim on the same Ray, such as that of a set-up before its run."""
        return _session is not None and bool(_session.claims - {self})

    def release(self) -> None:
        """Say that nothing of this run is left in Ray, which a later `connect` may then replace. Ray stays up."""
        if _session is not None:
            _session.claims.discard(self)


@dataclass
class _Session:
    """A connection that we made, and so may end: to our own `head`, or to the cluster at `address`."""

    address: str | None
    head: Head | None
    identity: tuple[str, str] | None
    claims: set[Connection] = field(default_factory=set)

    def suits(self, address: str | None, cpus: int, dashboard: bool) -> bool:
        if self.head is None:
            return address == self.address
        if address is not None:
            return address == self.head.address
        lacks_dashboard = dashboard and self.head.dashboard_url is None
        return self.head.cpus >= cpus and not lacks_dashboard

    def is_over(self) -> bool:
        """Whether the caller has shut it down, or its head has died."""
        return self.identity != _identity() or (self.head is not None and not self.head.is_running())


_session: _Session | None = None
_early_head: Head | None = None
_lock = threading.Lock()
_has_used_ray = False
_forked_after_ray = False


def connect(address: str | None = None, *, cpus: int = 1, dashboard: bool = False) -> Connection:
    """Make sure that Ray is initialised in this process.

    The first that applies is used: a Ray that the caller initialised, the cluster at `address`, the cluster of the
    Ray job that this process belongs to, or a local Ray with at least `cpus` CPUs, which lasts until the process ends.
    A Ray from an earlier call that does not suit is replaced if all its connections were released, and otherwise
    kept, so it may then have fewer CPUs than asked for, or no dashboard.
    """
    global _session, _has_used_ray
    if _forked_after_ray:
        raise RunError(
            "This process was forked from one that has used Ray, and Ray does not survive a fork. Start it with "
            'multiprocessing.get_context("spawn"), or use the inline runtime in it.'
        )
    address = address or ray_internals.enclosing_job_address()
    with _lock:
        _has_used_ray = True
        if _session is not None:
            replaceable = not _session.claims and not _session.suits(address, cpus, dashboard)
            if replaceable or _session.is_over():
                _end_session()
        if _identity() is None:
            _session = _join(address) if address else _start(max(cpus, usable_cores()), dashboard)
            # Registered last, this runs before Ray's own handler, which sleeps.
            atexit.unregister(_end_session)
            atexit.register(_end_session)
        elif address is not None:
            _check_same_cluster(address)
        connection = _describe(_session.head if _session else None)
        if _session is not None:
            _session.claims.add(connection)
        return connection


def start_early(*, cpus: int = 1, dashboard: bool = False) -> None:
    """If `connect` with no address would start a local Ray, let that start now, while the caller does other work."""
    global _early_head
    with _lock:
        has_ray = _session is not None or _identity() is not None or ray_internals.enclosing_job_address()
        if _early_head is None and not has_ray and not _forked_after_ray:
            _early_head = Head(max(cpus, usable_cores()), dashboard=dashboard)
            atexit.register(_early_head.stop)


def may_have_a_cluster() -> bool:
    """Whether `connect` with no address would use a Ray other than a private one."""
    has_private_ray = _session is not None and _session.head is not None
    return bool(ray_internals.enclosing_job_address()) or (_identity() is not None and not has_private_ray)


def _identity() -> tuple[str, str] | None:
    """The cluster and job that this process is connected to, if any."""
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.gcs_address, context.get_job_id()


def _check_same_cluster(address: str) -> None:
    import ray

    current = ray.get_runtime_context().gcs_address
    # A host has many names, so only a different port proves a different cluster.
    if address != "auto" and address.rpartition(":")[2] != current.rpartition(":")[2]:
        raise RunError(
            f"Cannot join {address}: this process is using the Ray cluster at {current}. "
            "Leave out the address to use that one, or finish with it and call ray.shutdown() first."
        )


def _describe(head: Head | None) -> Connection:
    if head is not None:
        return Connection(True, head.dashboard_url, head.login_hint)
    url = ray_internals.connected_dashboard()
    hint = login_hint(user_token_file()) if ray_internals.uses_token() else "This cluster asks for no login."
    return Connection(False, f"http://{url}" if url else None, hint)


def _start(cpus: int, dashboard: bool) -> _Session:
    head = _take_early_head(cpus, dashboard) or Head(cpus, dashboard=dashboard)
    try:
        with _driver(head.token_settings):  # Ray is imported here while the head starts.
            head.wait_until_ready()
            _initialise(head.address)
    except BaseException:
        head.stop()
        raise
    return _Session(None, head, _identity())


def _take_early_head(cpus: int, dashboard: bool) -> Head | None:
    global _early_head
    head = _early_head
    _early_head = None
    if head is None:
        return None
    atexit.unregister(head.stop)
    if head.is_running() and head.cpus >= cpus and head.has_dashboard >= dashboard:
        return head
    head.stop()
    return None


def _join(address: str) -> _Session:
    with _driver({}):
        _initialise(check_joinable(address))
    return _Session(address, None, _identity())


@contextmanager
def _driver(settings: Mapping[str, str]) -> Iterator[None]:
    """Keep Ray from taking over the caller's signals."""
    on_terminate = signal.getsignal(signal.SIGTERM)
    reports_faults = faulthandler.is_enabled()
    try:
        with driver_settings(settings):
            yield
    finally:
        if threading.current_thread() is threading.main_thread() and on_terminate is not None:
            signal.signal(signal.SIGTERM, on_terminate)
        if not reports_faults:
            faulthandler.disable()


def _initialise(address: str) -> None:
    import ray

    try:
        with ray_internals.quiet_driver(), environment(_NO_TIP_ON_ACCELERATORS):
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        ray.shutdown()
        raise RunError(f"Could not join the Ray cluster at {address}: {error}") from None


def _end_session() -> None:
    global _session
    session = _session
    _session = None
    if session is None:
        return
    try:
        if session.identity == _identity():
            _disconnect(session.head)
    finally:
        if session.head is not None:
            session.head.stop()


def _disconnect(head: Head | None) -> None:
    import ray

    if head is not None:
        head.expect_leaving()
    with environment({}):
        ray.shutdown()
    ray_internals.reload_authentication()


def _note_fork() -> None:
    """In a forked child, Ray's threads are gone and its sockets are the parent's. So the child must leave Ray alone."""
    global _session, _early_head, _forked_after_ray
    ray = sys.modules.get("ray")
    connected = ray is not None and hasattr(ray, "is_initialized") and ray.is_initialized()
    _forked_after_ray = _has_used_ray or connected
    if ray is not None and _session is not None:
        atexit.unregister(ray.shutdown)
    _session = None
    _early_head = None


os.register_at_fork(after_in_child=_note_fork)
