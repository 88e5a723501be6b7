"""The links between IPUs, and how long traffic takes on them.

IPUs 2r and 2r + 1 are the pair on rung r of a ladder. Each rail joins an IPU to the one on its side of the next rung.
A full rack closes its ladder into a ring, and gateways join each rung to the same rung of the racks on either side, in
a ring of racks. Data goes along its own rail, then across the rung, then from rack to rack, the shorter way round.
"""

from typing import NamedTuple

import numpy as np

from ipusim.machine.model import Machine


class LinkTimes(NamedTuple):
    """Seconds: the `latency` within racks, the time of `moving` bytes over links, and what gateways add to those."""

    latency: float = 0.0
    moving: float = 0.0
    gateway: float = 0.0


def link_seconds(flows: np.ndarray, machine: Machine) -> float:
    """The whole of `link_times`."""
    return sum(link_times(flows, machine))


def link_times(flows: np.ndarray, machine: Machine) -> LinkTimes:
    """The longest route's latency plus the busiest link's time, for rows of (source IPU, target IPU, bytes, fragments).

    All flows over a link in one direction share it. It carries small fragments no faster than ones of `link_fragment`.
    """
    if not len(flows):
        return LinkTimes()
    costs, rack = machine.exchange, machine.exchange.rack_ipus
    ipus = max(machine.ipus or 0, int(flows[:, :2].max()) + 1)
    size = np.maximum(flows[:, 2], flows[:, 3] * costs.link_fragment)
    (from_rack, to_rack), places = np.divmod(flows[:, :2].T, rack)
    (from_rung, to_rung), (from_side, to_side) = np.divmod(places, 2)
    rungs, crosses = rack // 2, from_side != to_side

    closed = (from_rack + 1) * rack <= ipus
    rail_hops, on_rail = _along(2 * from_rack + from_side, from_rung, to_rung, rungs, closed, size)
    on_rung = np.bincount(2 * (from_rack * rungs + to_rung) + from_side, size * crosses).max()
    # The two rungs of a four-IPU machine share its gateway.
    rack_hops, on_gateway = _along(to_rung // 2, from_rack, to_rack, -(-ipus // rack), True, size)

    further_hops = np.maximum(rail_hops + crosses - 1, 0)
    in_racks = further_hops * costs.hop_latency
    between_racks = rack_hops * costs.gateway_latency
    longest = (in_racks + between_racks).argmax()
    latency = float(costs.link_latency + in_racks[longest])
    link_time = max(on_rail / costs.rail_links, on_rung / costs.pair_links) / costs.link_rate
    gateway_time = on_gateway / costs.gateway_rate
    if gateway_time > link_time:
        return LinkTimes(latency, 0.0, float(between_racks[longest] + gateway_time))
    return LinkTimes(latency, float(link_time), float(between_racks[longest]))


def route_costs(machine: Machine, ipus: int) -> np.ndarray:
    """For each two IPUs, the seconds for which a byte keeps links busy, summed along its route."""
    costs, rack = machine.exchange, machine.exchange.rack_ipus
    size = max(machine.ipus or 0, ipus)
    (from_rack, to_rack), places = np.divmod(np.indices((ipus, ipus)).reshape(2, -1), rack)
    (from_rung, to_rung), (from_side, to_side) = np.divmod(places, 2)
    nothing = np.zeros_like(from_rack)
    closed = (from_rack + 1) * rack <= size
    rail_hops, _ = _along(nothing, from_rung, to_rung, rack // 2, closed, nothing)
    rack_hops, _ = _along(nothing, from_rack, to_rack, -(-size // rack), True, nothing)
    on_links = rail_hops / costs.rail_links + (from_side != to_side) / costs.pair_links
    return (on_links / costs.link_rate + rack_hops / costs.gateway_rate).reshape(ipus, ipus)


def _along(
    line: np.ndarray, start: np.ndarray, end: np.ndarray, stops: int, closed: np.ndarray | bool, size: np.ndarray
) -> tuple[np.ndarray, float]:
    """Each flow's hops along its line of `stops` places, and the most bytes on one hop in one direction."""
    ahead = (end - start) % stops
    forward = np.where(closed, 2 * ahead <= stops, end >= start)
    hops, first = np.where(forward, ahead, stops - ahead), np.where(forward, start, end)
    # A flow loads a run of hops. The ring is unrolled twice, so that no run wraps round.
    changes = np.zeros((int(line.max()) + 1, 2, 2 * stops))
    np.add.at(changes, (line, forward.astype(int), first), size)
    np.add.at(changes, (line, forward.astype(int), first + hops), -size)
    loads = changes.cumsum(axis=2)
    return hops, float((loads[..., :stops] + loads[..., stops:]).max())
