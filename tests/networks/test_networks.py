"""Solves on Ray nodes that each have an address of their own, with delays, firewalls and faults between them."""

import functools
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from networks import ray_node
from networks.hosts import PIPE, Namespaces, Network

import ipusim as ipu
from ipusim.solvers import Poisson

SIDE = 32
PORTS = "20000-20003"
RECOVERY = "Going on from the last checkpoint"
FALLBACK = "The run goes on over Ray messages"
# Only a run that hangs takes this long.
PATIENCE = 400


@functools.cache
def in_one_process(ipus):
    result = ipu.solve(Poisson(SIDE, SIDE, SIDE), config="mpir", tiles=ipus * 1472, runtime="inline")
    return result.x.tobytes(), result.cycles


class Solve:
    """A solve with an IPU on each host."""

    def __init__(self, network, directory, *flags):
        self._ipus = len(network.hosts)
        self._solution = directory / "x.npy"
        problem = ("mpir", "-p", f"{SIDE},{SIDE},{SIDE}", "-t", self._ipus * 1472)
        self._driver = network.solve(*problem, "--json", "--solution", self._solution, *flags)

    def reach(self, line):
        assert any(each.startswith(line) for each in self._driver.stderr)

    def succeeds(self):
        """Gives the number of groups that it ended on, and its log."""
        output, log = self._driver.communicate(timeout=PATIENCE)
        print(log)
        assert self._driver.returncode == 0
        summary = json.loads(output)
        assert (np.load(self._solution).tobytes(), summary["cycles"]) == in_one_process(self._ipus)
        return summary["groups"], log

    def fails(self):
        _, log = self._driver.communicate(timeout=PATIENCE)
        print(log)
        assert self._driver.returncode == 1 and "Traceback" not in log
        return log


def under_way(network, directory, *flags):
    """With delays, the solve spends nearly all its time in exchanges, and has seconds of them still to do."""
    solve = Solve(network, directory, "--step", "200:201", *flags)
    solve.reach("superstep 200")
    return solve


@pytest.fixture
def delayed():
    with Network(4, delay=1) as network:
        yield network


def shortest_round_trip(network):
    script = f"""if True:
        import socket, timeit
        connect = lambda: socket.create_connection(({network.head.address!r}, {ray_node.HEAD_PORT})).close()
        print(min(timeit.repeat(connect, number=1, repeat=20)))
    """
    return float(network.python(network.hosts[-1], "-c", script, stdout=PIPE).stdout.read())


@pytest.mark.parametrize(("count", "delay"), [(4, 0), (4, 1), (16, 0)])
def test_many_hosts_give_the_bits_and_cycles_of_one_process(tmp_path, count, delay):
    # wirefilter can let a packet go early, so it is asked for a millisecond more than the least that must be seen.
    with Network(count, delay + 1 if delay else 0) as network:
        # There and back, a packet crosses four links.
        assert shortest_round_trip(network) >= 4e-3 * delay
        groups, log = Solve(network, tmp_path).succeeds()
    assert groups == count and FALLBACK not in log and "lost" not in log


def test_behind_a_firewall_the_open_ports_are_used_or_else_ray_messages(tmp_path):
    with Network(4) as network:
        for host in network.hosts:
            host.admit_only(PORTS)
        assert FALLBACK not in Solve(network, tmp_path, "--ports", PORTS).succeeds()[1]
        _, log = Solve(network, tmp_path).succeeds()
    assert re.search(rf"10.77.0.\d cannot reach 10.77.0.\d at port \d+: no answer in 10 s. {FALLBACK}.* --ports", log)


FAULTS = {
    "killed": lambda hosts: hosts[3].kill(),
    "unplugged": lambda hosts: hosts[3].unplug(),
    "cut from one other": lambda hosts: hosts[3].cut_from(hosts[2]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_without_checkpoints_a_fault_is_named(delayed, tmp_path, fault):
    solve = under_way(delayed, tmp_path)
    FAULTS[fault](delayed.hosts)
    suspects = "34" if fault == "cut from one other" else "4"
    assert re.search(rf"on node 10.77.0.[{suspects}] \(\w+\) was lost", solve.fails())


def test_a_killed_node_is_survived_without_shared_storage(delayed, tmp_path):
    solve = under_way(delayed, tmp_path, "--checkpoint", delayed.private / "saved", "--checkpoint-every", 0)
    delayed.hosts[3].kill()
    groups, log = solve.succeeds()
    assert groups == 3 and log.count(RECOVERY) == 1


def test_an_unplugged_node_is_survived_with_the_parts_that_it_wrote(delayed, tmp_path):
    solve = under_way(delayed, tmp_path, "--checkpoint", tmp_path, "--checkpoint-every", 0)
    assert len(list(tmp_path.glob("parts-*/*"))) >= 4
    delayed.hosts[3].unplug()
    groups, log = solve.succeeds()
    assert groups == 3 and log.count(RECOVERY) == 1


def test_a_firewall_that_closes_in_mid_run_is_survived_over_ray_messages(delayed, tmp_path):
    solve = under_way(delayed, tmp_path, "--checkpoint", tmp_path, "--ports", PORTS)
    for host in delayed.hosts:
        host.drop(f"tcp dport {PORTS}")
    groups, log = solve.succeeds()
    assert groups == 4 and log.count(RECOVERY) == 1 and FALLBACK in log


def test_a_lasting_cut_between_two_nodes_ends_the_run_which_resumes_in_one_process(delayed, tmp_path):
    solve = under_way(delayed, tmp_path, "--checkpoint", tmp_path, "--checkpoint-every", 0)
    delayed.hosts[3].cut_from(delayed.hosts[2])
    assert "It can be resumed from there" in solve.fails()
    resumed = ipu.solve(Poisson(SIDE, SIDE, SIDE), config="mpir", tiles=4 * 1472, runtime="inline", resume=tmp_path)
    assert (resumed.x.tobytes(), resumed.cycles) == in_one_process(4)


def test_a_private_run_keeps_to_loopback_on_a_host_that_has_a_network(tmp_path):
    trace = tmp_path / "calls"
    tracer = ("strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-s", 0, "-o", trace)
    solve = (sys.executable, "-m", "ipusim", "solve", "mpir", "-p", "16,16,16", "-t", 8, "--groups", 2)
    host = Namespaces()
    try:
        host.shell("ip link add eth0 up type veth peer eth1; ip link set eth1 up; ip address add 10.77.0.1/24 dev eth0")
        # The run must need none of the settings that keep the other tests' Ray on this machine.
        clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        run = host.start(*tracer, *solve, env=clean | {"HOME": str(tmp_path)}, stdout=subprocess.DEVNULL)
        assert run.wait(PATIENCE) == 0
    finally:
        host.kill()
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"(.*?)"', trace.read_text())
    assert {address.removeprefix("::ffff:") for address in addresses} - {"::1"} == {"127.0.0.1"}
