"""Starts a controller and its tile groups, in this process or on Ray.

What only actors need is imported when it is used, since imports are half of a small run's time.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ipusim.cluster.startup import Connection, connect, may_have_a_cluster, start_early
from ipusim.compiler.executable import Executable
from ipusim.errors import RunError
from ipusim.host_limits import usable_cores, usable_memory
from ipusim.notices import log
from ipusim.options import RunOptions, asks_for_ray
from ipusim.runtime.controller import Controller
from ipusim.runtime.exchange.plans import plan_exchanges
from ipusim.runtime.group import Assignment, TileGroup
from ipusim.runtime.members import START_SECONDS, Answer, LocalMember, Member, gather
from ipusim.runtime.store import LocalStore, Store
from ipusim.runtime.team import Team
from ipusim.runtime.topology import Topology

if TYPE_CHECKING:
    from ipusim.runtime.assembly import Site

# Below this, a run tends to be over before the actors have started.
_RAY_BYTES = 1 << 28
# A Ray of our own takes seconds more to start, and has only the cores that threads would use too.
_OWN_RAY_FACTOR = 8
# More threads than this only wait for the one that hands out the work.
_MAX_THREADS = 8


@dataclass(frozen=True)
class Engine:
    """The driver's handle on a controller that is ready to run `executable`."""

    executable: Executable
    topology: Topology
    controller: Member[Controller]
    store: Store
    close: Callable[[], None]

    def ask(self, name: str, errand: Callable[[Controller], Answer]) -> Answer:
        """Run an errand on the controller, as a task called `name`. Raises `LostError` if any part has died."""
        (answer,) = gather([self.controller], [self.controller.ask(name, errand)])
        return answer


def uses_ray(executable: Executable, options: RunOptions) -> bool:
    if options["runtime"] != "auto" or asks_for_ray(options):
        return options["runtime"] != "inline"
    has_more_cores = may_have_a_cluster() or usable_cores() > _MAX_THREADS
    least_bytes = _RAY_BYTES if has_more_cores else _RAY_BYTES * _OWN_RAY_FACTOR
    return executable.data_bytes > least_bytes and usable_cores() > 1 and not options["checks"]


def require_host_memory(data_bytes: int, options: RunOptions) -> None:
    """Refuse, before any set-up, a run on this host alone whose tiles hold at least this much."""
    if data_bytes > usable_memory() and not options["address"] and not may_have_a_cluster():
        raise RunError(
            f"The tiles' data needs over {data_bytes / 2**30:,.1f} GiB, and this host has "
            f"{usable_memory() / 2**30:,.1f} GiB. Run it on a cluster (--address), or use a smaller problem."
        )


def start_ray_early(options: RunOptions) -> None:
    """Let a Ray that these options will need start in the background."""
    if asks_for_ray(options) and not options["address"]:
        start_early(cpus=options["groups"] or 1, dashboard=options["dashboard"])


def connect_to_ray(options: RunOptions) -> Connection:
    try:
        connection = connect(options["address"], cpus=options["groups"] or 1, dashboard=options["dashboard"])
    except ImportError as error:
        raise RunError(f"Ray cannot be loaded ({error}). Reinstall ray[default], or use the inline runtime.") from None
    if options["dashboard"] and not connection.dashboard_url:
        log.info("The Ray that this process already uses has no dashboard.")
    elif options["dashboard"] and not connection.is_shared():
        log.info("Ray dashboard: %s\n%s", connection.dashboard_url, connection.login_hint)
    return connection


def site_on_ray(executable: Executable, options: RunOptions, connection: Connection, recovering: bool) -> "Site":
    """Actors for a run. When `recovering` from a loss, fewer groups than were asked for will do."""
    from ipusim.cluster.placement import place, place_locally
    from ipusim.cluster.site import start_actors

    if connection.started_here:
        placement = place_locally(executable, options["groups"] or usable_cores())
    else:
        placement = place(executable, options, recovering)
    # A run that has a dashboard without an address is a job, or is in the user's own Ray.
    wants_dashboard = options["dashboard"] or options["step"] or not options["address"]
    site = start_actors(placement, executable, watched=bool(connection.dashboard_url and wants_dashboard))
    with ExitStack() as on_failure:
        on_failure.callback(site.close)
        gather([site.controller], [site.controller.ping()], START_SECONDS)
        on_failure.pop_all()
    return site


def engine_at(site: "Site", executable: Executable, options: RunOptions) -> Engine:
    """Fill a site's members, which compiles the kernels."""
    from ipusim.runtime.assembly import assemble

    engine = Engine(executable, site.topology, site.controller, site.store, site.close)
    with ExitStack() as on_failure:
        on_failure.callback(site.close)
        make = partial(assemble, executable, site.topology, site.nodes, options, site.store)
        gather([site.controller], [site.controller.become(make)], START_SECONDS)
        for notice in engine.ask("notices", lambda controller: controller.notices):
            log.warning("%s", notice)
        on_failure.pop_all()
    return engine


def engine_in_process(executable: Executable, options: RunOptions) -> Engine:
    """One group with all tiles, which needs no leader. Unless one group was asked for, its threads use the cores."""
    tiles = range(executable.tiles)
    topology = Topology.even(executable.tiles, (0,))
    store = LocalStore()
    threads = min(usable_cores(), _MAX_THREADS) if options["groups"] is None else 1
    assignment = Assignment(0, tiles, executable, plan_exchanges(executable, topology), threads)
    group = LocalMember[TileGroup]("The tile group")
    try:
        # The arena is given its pages only when they are touched, so asking for too many would not fail here.
        if executable.data_bytes > usable_memory():
            raise MemoryError
        group.become(lambda: TileGroup(assignment, options, store))
    except MemoryError:
        raise RunError(
            f"The tiles' data needs {executable.data_bytes / 2**30:.1f} GiB, more than this host has. "
            "Run it on a cluster, or use a smaller problem."
        ) from None
    crew = Team([group], [tiles], executable.variables)
    controller = LocalMember[Controller]("The controller")
    controller.become(lambda: Controller(executable, crew, options, store))

    def close() -> None:
        crew.cancel()
        group.close()

    return Engine(executable, topology, controller, store, close)
