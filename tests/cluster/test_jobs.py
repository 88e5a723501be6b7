"""Jobs, through the command line, on a three-node cluster."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from cluster.three_nodes import ISOLATED

COMMAND = [sys.executable, "-m", "ipusim"]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Shell:
    """Runs commands where they can reach the cluster that `server` holds."""

    def __init__(self, server, **variables):
        self.prefix = ["nsenter", f"--net=/proc/{server.pid}/ns/net"] if ISOLATED else []
        self.variables = variables

    def start(self, *words, **variables):
        return subprocess.Popen(
            [*self.prefix, *COMMAND, *words],
            env=os.environ | self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *words, status=0, **options):
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(timeout=240)
        assert process.returncode == status, stderr
        return stdout, stderr


@pytest.fixture(scope="module")
def ipusim(nodes):
    shell = Shell(
        nodes.process, RAY_API_SERVER_ADDRESS=f"http://{nodes.dashboard}", RAY_AUTH_TOKEN_PATH=nodes.token_file
    )
    shell.head = nodes.address
    return shell


@pytest.mark.ray
def test_script_gets_its_words_and_files_and_returns_its_files_and_status(ipusim, tmp_path):
    write(".gitignore", "*.txt")
    write("in put/a.txt", "inside")
    write("../far.txt", "outside")
    write(
        "my script.py",
        """
import json, os, pathlib, random, sys
from ipusim.cluster.startup import connect
assert not connect().started_here
import ray
read = ray.remote(lambda: open("in put/a.txt").read())
everywhere = [read.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote() for node in ray.nodes()]
seen = [ray.get(everywhere), open(sys.argv[1]).read(), sys.argv[2:]]
os.mkdir("out")
pathlib.Path("out/seen.json").write_text(json.dumps(seen))
pathlib.Path("out/bytes").write_bytes(random.Random(0).randbytes(9_000_000))
os.write(1, b"not text: \\xff\\nlast words")
sys.exit(3)
""",
    )
    words = ["two words", "$(echo x); 'q\"", "", "--detach", "é"]
    files = ["--file", "in put", "--file", "../far.txt"]
    stdout, log = ipusim("submit", *files, "my script.py", str(tmp_path / "far.txt"), *words, status=3)
    assert stdout == "" and log.count("last words") == 1
    assert json.loads(Path("out/seen.json").read_text()) == [["inside"] * 3, "outside", words]
    assert Path("out/bytes").read_bytes() == random.Random(0).randbytes(9_000_000)  # Two parts.
    assert "Fetching" in log
    assert re.findall("Fetched (.*)", log) == ["out/bytes", "out/seen.json"]


@pytest.mark.ray
def test_detached_job_is_followed_stopped_listed_and_fetched(ipusim):
    write("slow.py", "import time; open('so far', 'w').write('half'); print('working'); time.sleep(600)")
    job = ipusim("submit", "--detach", "--address", ipusim.head, "slow.py")[0].strip()
    with ipusim.start("jobs", "follow", job) as follower:
        assert "working\n" in follower.stderr
        assert "still running" in ipusim("jobs", "fetch", job, status=1)[1]
        ipusim("jobs", "stop", job)
        assert "was stopped" in follower.stderr.read()
    assert follower.returncode == 1
    assert re.search(f"{job} +stopped .* slow.py", ipusim("jobs", "list")[0])
    ipusim("jobs", "fetch", job, "--into", "later")
    assert Path("later/so far").read_text() == "half"


@pytest.mark.ray
def test_wrong_job_and_token_are_diagnosed(ipusim):
    assert "no ipusim job 'a/b'" in ipusim("jobs", "fetch", "a/b", status=2)[1]
    assert "needs its token" in ipusim("jobs", "list", status=1, RAY_AUTH_TOKEN="wrong")[1]


@pytest.mark.ray
def test_submitted_solve_returns_the_bits_of_a_local_one(ipusim):
    solve = "solve mpir -p 8,8,8 -t 8 --json".split()
    here = json.loads(ipusim(*solve, "--solution", "local.npy")[0])
    there = json.loads(ipusim("submit", *solve, "--groups", "4", "--solution", "x.npy", "-d", "../p")[0])
    assert np.load("x.npy").tobytes() == np.load("local.npy").tobytes()
    assert (there["runtime"], there["groups"], there["cycles"]) == ("ray", 4, here["cycles"])
    assert json.loads(Path("../p/summary.json").read_text())["cycles"] == here["cycles"]


@pytest.mark.ray
def test_cluster_command_serves_its_user_until_interrupted(tmp_path):
    port = free_port()
    user = ["env", "-u", "RAY_AUTH_TOKEN_PATH", f"HOME={tmp_path}", "RAY_AUTH_MODE=disabled"]
    command = [*ISOLATED, *user, *COMMAND, "cluster", "--dashboard-port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, _, token_file = (server.stdout.readline().split()[-1] for _ in range(3))
            assert (url, token_file) == (f"http://127.0.0.1:{port}", str(tmp_path / ".ray/auth_token"))
            assert Path(token_file).stat().st_mode & 0o077 == 0
            shell = Shell(server, HOME=str(tmp_path))
            assert shell("jobs", "list", "--address", url)[0].startswith("JOB")
            assert "needs its token" in shell("jobs", "list", "--address", url, status=1, HOME=str(Path.cwd()))[1]
            assert "choose another port" in shell("cluster", "--dashboard-port", str(port), status=2)[1]
            processes = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(timeout=60) == 0
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=5)[1])


@pytest.mark.ray
def test_solver_of_an_installed_package_works_in_a_job_and_a_sweep(tmp_path):
    site = tmp_path / "site"
    write(site / "acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    write(site / "acme-1.0.dist-info/entry_points.txt", "[ipusim.solvers]\nSPAI = acme\n")
    write(site / "acme.py", (Path(__file__).parents[2] / "scripts/examples/approximate_inverse.py").read_text())
    write("c.json", json.dumps({"extends": "mpir", "innerSolver": {"preconditioner": {"type": "SPAI"}}}))
    variables = {"HOME": str(tmp_path), "PYTHONPATH": str(site), "RAY_worker_niceness": "0"}
    user = ["env", "-u", "RAY_AUTH_TOKEN_PATH", *(f"{name}={value}" for name, value in variables.items())]
    command = [*ISOLATED, *user, *COMMAND, "cluster", "--cpus", "1", "--dashboard-port", str(free_port())]
    problem = "c.json -p 4,4,4 -t 2 --json".split()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, address = (server.stdout.readline().split()[-1] for _ in range(2))
            shell = Shell(server, **variables)
            job = json.loads(shell("submit", "--address", url, "solve", *problem, "--solution", "x.npy")[0])
            (row,) = json.loads(shell("sweep", *problem, "--address", address)[0])
        finally:
            server.send_signal(signal.SIGINT)
    np.testing.assert_allclose(np.load("x.npy"), 1, atol=1e-8)
    assert "approximate inverse" in job["host_setup"]
    assert (row["converged"], row["cycles"]) == (True, job["cycles"])
