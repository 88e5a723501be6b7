"""Ray nodes on hosts of their own, made of namespaces and joined by a bridge that leads nowhere else.

A host has its own network, processes and `private` directory. It shares all other files.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
from cluster.three_nodes import eventually
from networks import ray_node

from ipusim.cluster.startup import loopback

PIPE = subprocess.PIPE
_OWN = ("--net", "--mount", "--pid")
_FOR_A_BUSY_MACHINE = {"RAY_worker_niceness": "0", "RAY_worker_register_timeout_seconds": "300"}


class Namespaces:
    """A new network, mounts and process tree. All that runs in them ends with `kill`, or with this process."""

    def __init__(self):
        # The shell is their first process, and so collects the orphans.
        keeper = ("bash", "-c", "ip link set lo up && echo && read")
        command = ("unshare", *_OWN, "--fork", "--mount-proc", "--kill-child", *keeper)
        self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=subprocess.DEVNULL)
        assert self._process.stdout.readline(), "namespaces cannot be made here"
        (self._first,) = psutil.Process(self._process.pid).children()
        self._started = []

    @property
    def pid(self):
        return self._first.pid

    def start(self, *command, **options):
        entry = ("nsenter", f"--target={self.pid}", *_OWN, f"--wd={Path.cwd()}")
        self._started.append(subprocess.Popen([*entry, *map(str, command)], text=True, **options))
        return self._started[-1]

    def shell(self, script):
        process = self.start("bash", "-ec", script, stdout=PIPE)
        output, _ = process.communicate()
        assert process.returncode == 0, script
        return output

    def kill(self):
        if self._process.poll() is None:
            self._first.kill()
        for process in (*self._started, self._process):
            with process:
                pass


class Host(Namespaces):
    def __init__(self, number):
        super().__init__()
        self.address = f"10.77.0.{number + 1}"

    def drop(self, rule):
        """Silently lose the packets from other hosts that match this rule of nftables."""
        chain = "chain input { type filter hook input priority 0; }"
        self.shell(f"nft 'table ip wall {{ {chain}; }}' && nft 'add rule ip wall input iifname eth0 {rule} drop'")

    def cut_from(self, other):
        self.drop(f"ip saddr {other.address}")
        other.drop(f"ip saddr {self.address}")

    def unplug(self):
        for other_end in ("input", "output"):
            chain = f"chain {other_end} {{ type filter hook {other_end} priority 0; }}"
            self.shell(f"nft 'table ip plug {{ {chain}; }}'")
        self.shell("nft 'add rule ip plug input iifname eth0 drop; add rule ip plug output oifname eth0 drop'")

    def admit_only(self, *ranges):
        """A firewall: no new connection comes in, except to Ray's ports and these."""
        ports = ", ".join([f"{ray_node.FIRST_PORT}-{ray_node.LAST_PORT}", *ranges])
        self.drop(f"tcp flags & (syn | ack) == syn tcp dport != {{ {ports} }}")


class Network(ExitStack):
    """A Ray cluster on `count` hosts, of which the first is the head. Each host's link adds `delay` milliseconds."""

    def __init__(self, count, delay=0):
        super().__init__()
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._directory = self.enter_context(loopback())
            self.private = self._directory / "own"
            self.private.mkdir()
            self._environment = os.environ | _FOR_A_BUSY_MACHINE | {"RAY_TMPDIR": str(self.private)}
            self._switch = Namespaces()
            self.callback(self._switch.kill)
            self._switch.shell("ip link add network up type bridge")
            self.hosts = [self._add_host(number, delay) for number in range(count)]
            self.head = self.hosts[0]
            for host in self.hosts:
                self._start_ray(host)
            on_failure.pop_all()

    def python(self, host, *words, **options):
        return host.start(sys.executable, *words, env=self._environment, **options)

    def solve(self, *flags):
        """`ipusim solve` on the head, with a group on each host."""
        where = ("--address", f"{self.head.address}:{ray_node.HEAD_PORT}", "--groups", len(self.hosts))
        return self.python(self.head, "-m", "ipusim", "solve", *flags, *where, stdout=PIPE, stderr=PIPE)

    def _add_host(self, number, delay):
        host = Host(number)
        self.callback(host.kill)
        # The switch has its own process numbers, so the link is made from outside both.
        ends = f"link{number} netns {self._switch.pid} type veth peer eth0 netns {host.pid}"
        subprocess.run(f"ip link add {ends}".split(), check=True)
        host.shell(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up; mount -t tmpfs own {self.private}")
        bridge = self._delayed_bridge(number, delay) if delay else "network"
        self._switch.shell(f"ip link set link{number} master {bridge} up")
        return host

    def _delayed_bridge(self, number, delay):
        """A bridge from which packets reach the network through two taps, with `wirefilter` between them."""
        bridge, near, far = f"bridge{number}", f"near{number}", f"far{number}"
        hub = self._directory / f"hub{number}"
        self._switch.shell(f"""
            ip link add {bridge} up type bridge
            ip tuntap add {near} mode tap; ip link set {near} master {bridge} up
            ip tuntap add {far} mode tap; ip link set {far} master network up
            vde_switch --daemon --hub --tap {near} --sock {hub} </dev/null >/dev/null
        """)
        eventually((hub / "ctl").exists)
        self._switch.start("wirefilter", "-v", f"{hub}:tap://{far}", "-d", delay, stdin=PIPE, stdout=subprocess.DEVNULL)
        return bridge

    def _start_ray(self, host):
        node = self.python(host, ray_node.__file__, host.address, self.head.address, stdout=PIPE)
        assert "started\n" in node.stdout, f"Ray did not start on {host.address}"
