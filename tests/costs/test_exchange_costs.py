"""Exchanges and transfers worked out by hand. At 1 GHz, a nanosecond is a cycle."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipusim
from ipusim import dsl
from ipusim.machine.topology import link_seconds

LATENCY, SYNC, GLOBAL_SYNC, PER_IPU, LINK, HOP, GATEWAY = 100, 50, 500, 10, 1000, 200, 5000
MACHINE = ipusim.Machine.load(
    "gc200",
    tiles_per_ipu=4,
    clock=1e9,
    exchange={
        "tile_rate": 4,
        "efficiency": 1,
        "local_copy_rate": 8,
        "latency": LATENCY,
        "fragment": 3,
        "sync": SYNC,
        "global_sync": GLOBAL_SYNC,
        "sync_per_ipu": PER_IPU,
        "link_rate": 1e9,
        "pair_links": 4,
        "rail_links": 2,
        "link_fragment": 64,
        "link_latency": LINK * 1e-9,
        "hop_latency": HOP * 1e-9,
        "rack_ipus": 8,
        "gateway_rate": 0.5e9,
        "gateway_latency": GATEWAY * 1e-9,
        "host_rate": 2e9,
        "host_latency": 7e-6,
        "remote_rate": 0.5e9,
        "remote_latency": 3e-6,
    },
)


def exchange(tiles, *blocks):
    """Bytes, exchange cycles and sync cycles for blocks (tile, start, to tile, start, length) of float32."""
    source, first, target, landing, length = np.array(blocks).T
    with ipusim.Program(tiles, MACHINE) as program:
        x, y = (dsl.tensor(np.zeros(tiles * 400, np.float32)) for _ in range(2))
        dsl.copy_blocks(x, y, 400 * source + first, 400 * target + landing, length)
    result, estimate = ipusim.run(program, backend="reference"), ipusim.estimate(program)
    assert (result.supersteps, result.cycles) == (1, estimate.exchange_cycles + estimate.sync_cycles)
    return estimate.exchanged_bytes, estimate.exchange_cycles, estimate.sync_cycles


def test_one_block_between_two_tiles():
    assert exchange(4, (0, 0, 1, 0, 100)) == (400, LATENCY + 100 + 3, SYNC)


def test_a_tile_sends_and_receives_at_once():
    assert exchange(4, (0, 0, 1, 0, 100), (1, 0, 0, 0, 100)) == (800, LATENCY + 100 + 2 * 3, SYNC)


def test_multicast_is_sent_once_even_where_receivers_take_parts():
    blocks = (0, 0, 1, 0, 100), (0, 0, 2, 0, 100), (0, 20, 3, 0, 50)
    assert exchange(4, *blocks) == (1000, LATENCY + 100 + 3, SYNC)


def test_a_scatter_waits_for_its_sender_and_a_gather_for_its_receiver():
    expected = (1200, LATENCY + 300 + 3 * 3, SYNC)
    assert exchange(4, *((0, 110 * t - 110, t, 0, 100) for t in (1, 2, 3))) == expected
    assert exchange(4, *((t, 0, 0, 110 * t - 110, 100) for t in (1, 2, 3))) == expected


@pytest.mark.parametrize(("landing", "supersteps"), [(14, 1), (13, 2), (7, 2), (6, 1)])
def test_copies_to_one_tensor_share_an_exchange_unless_they_overlap(landing, supersteps):
    with ipusim.Program(4, MACHINE) as program:
        first, second, target = (dsl.tensor(np.full(20, value, np.float32)) for value in (1, 2, 0))
        dsl.copy_blocks(first, target, 0, 10, 4, halo=False)
        dsl.copy_blocks(second, target, 0, landing, 4, halo=False)
        dsl.output("target", target)
    expected = np.zeros(20)
    expected[10:14] = 1
    expected[landing : landing + 4] = 2
    result = ipusim.run(program, backend="reference")
    np.testing.assert_array_equal(result["target"], expected)
    assert result.supersteps == supersteps


def test_a_copy_within_a_tile_exchanges_nothing():
    assert exchange(4, (2, 0, 2, 0, 100)) == (0, 50 + 3, SYNC)


ON_CHIP = LATENCY + 100 + 3


@pytest.mark.parametrize(
    ("ipus", "target", "link"),
    [
        (2, 1, LINK + 400 // 4),
        (4, 2, LINK + 400 // 2),
        (4, 3, LINK + HOP + 400 // 2),
        (7, 6, LINK + 2 * HOP + 400 // 2),
        (8, 6, LINK + 400 // 2),
        (16, 8, LINK + GATEWAY + 400 * 2),
    ],
    ids=["pair", "rail", "rail and rung", "open ladder", "closed ring", "next rack"],
)
def test_a_block_between_ipus(ipus, target, link):
    sync = GLOBAL_SYNC + PER_IPU * (target + 1)
    assert exchange(4 * ipus, (0, 0, 4 * target, 0, 100)) == (400, ON_CHIP + link, sync)


def test_flows_contend_for_a_link_only_in_one_direction():
    assert exchange(24, (0, 0, 16, 0, 100), (8, 0, 17, 0, 100))[1] == ON_CHIP + LINK + HOP + 800 // 2
    assert exchange(24, (0, 0, 16, 0, 100), (17, 0, 8, 0, 100))[1] == ON_CHIP + LINK + HOP + 400 // 2


def test_multicast_crosses_to_an_ipu_once():
    assert exchange(8, *((0, 0, tile, 0, 100) for tile in (4, 5, 6)))[1] == ON_CHIP + LINK + 400 // 4


def test_small_fragments_waste_a_link():
    blocks = [(0, 2 * i, 4, i, 1) for i in range(10)]
    assert exchange(8, *blocks)[:2] == (40, LATENCY + 10 + 10 * 3 + LINK + 10 * 64 // 4)


def test_a_sum_over_two_ipus_takes_two_supersteps_and_one_word_from_each_tile_to_all():
    with ipusim.Program(8, MACHINE) as program:
        dsl.output("total", dsl.input("x", 80).sum())
    estimate = ipusim.estimate(program)
    assert (estimate.supersteps, estimate.exchanged_bytes) == (2, 8 * 8 * 4)
    assert estimate.exchange_cycles == LATENCY + 8 + 2 * 3 + LINK + 4 * 64 // 4
    assert estimate.sync_cycles == GLOBAL_SYNC + 2 * PER_IPU + SYNC


@pytest.mark.parametrize(("make", "cycles"), [(dsl.host_tensor, 7000 + 2000), (dsl.remote_tensor, 3000 + 8000)])
def test_a_transfer(make, cycles):
    with ipusim.Program(4, MACHINE) as program:
        make(shape=1000).to_tiles()
    assert ipusim.run(program).cycles == ipusim.estimate(program).transfer_cycles == cycles


@pytest.mark.parametrize("make", [dsl.host_tensor, dsl.remote_tensor])
def test_each_four_ipus_have_their_own_link_to_memory(make):
    def cycles(ipus, elements, mapping=None, **exchange):
        with ipusim.Program(ipus, ipusim.Machine.load(tiles_per_ipu=1, exchange=exchange)) as program:
            dsl.copy(make(shape=elements), dsl.empty(elements, mapping=mapping))
        assert ipusim.run(program).cycles == ipusim.estimate(program).cycles
        return ipusim.estimate(program).transfer_cycles

    assert cycles(1, 1000) < cycles(4, 4000) == cycles(16, 16_000) == cycles(64, 64_000)
    all_on_one_link = cycles(4, 16_000)
    assert cycles(16, 16_000, dsl.linear(range(4, 8))) == all_on_one_link
    assert cycles(16, 16_000, dsl.replicated()) == all_on_one_link
    assert cycles(16, 16_000, transfer_ipus=None) == all_on_one_link


def walked(flows, ipus):
    """The time of the flows in nanoseconds, found by walking each route hop by hop."""
    loads, latencies = Counter(), []

    def way(start, end, stops, closed):
        return 1 if ((end - start) % stops <= stops / 2 if closed else end >= start) else -1

    for source, target, size, _ in flows:
        rack, rung, side, hops, latency = source // 8, source % 8 // 2, source % 2, 0, LINK
        step = way(rung, target % 8 // 2, 4, 8 * rack + 8 <= ipus)
        while rung != target % 8 // 2:
            loads["rail", rack, rung, side, step] += size / 2
            rung, hops = (rung + step) % 4, hops + 1
        if side != target % 2:
            loads["rung", rack, rung, side] += size / 4
            hops += 1
        racks = -(-ipus // 8)
        step = way(rack, target // 8, racks, True)
        while rack != target // 8:
            loads["gateway", rack, rung // 2, step] += size * 2
            rack, latency = (rack + step) % racks, latency + GATEWAY
        latencies.append(latency + HOP * max(hops - 1, 0))
    return max(latencies) + max(loads.values())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data(), st.integers(2, 40))
def test_link_times_equal_a_walk_of_every_route(data, ipus):
    pairs = st.lists(st.integers(0, ipus - 1), min_size=2, max_size=2, unique=True)
    drawn = data.draw(st.lists(st.tuples(pairs, st.integers(64, 10_000)), min_size=1, max_size=12))
    flows = [(*pair, size, 1) for pair, size in drawn]
    assert link_seconds(np.array(flows), MACHINE.holding(4 * ipus)) * 1e9 == pytest.approx(walked(flows, ipus))
