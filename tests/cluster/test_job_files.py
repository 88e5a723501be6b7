"""What travels with a job, and what comes back. The job's real entry runs it, with a stand-in for the dashboard."""

import json
import os
import random
import shutil
import signal
import threading
import zipfile
from contextlib import chdir, nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import scipy.io
from scipy.sparse.linalg import spsolve

import ipusim as ipu
from ipusim.cli.solve_bundle import solve_bundle
from ipusim.cluster.jobs import bundle as bundles
from ipusim.cluster.jobs import entry
from ipusim.cluster.jobs.bundle import script_bundle
from ipusim.cluster.jobs.client import Job, Jobs
from ipusim.cluster.jobs.dashboard import Dashboard
from ipusim.cluster.startup import address
from ipusim.errors import InputError, RunError
from ipusim.runtime.records import Record
from ipusim.solvers import Poisson

A = Poisson(3, 3, 3).tocsr()
B = np.arange(27.0)
SOLVER = {"type": "CG", "relTolerance": 1e-6}


def write(path, content=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The user's files. The current directory is home/work."""
    (tmp_path / "home/work").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/work")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "no token"))
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    scipy.io.mmwrite("../a.mtx", A)
    np.save("../b.npy", B)
    return tmp_path / "home"


class Cluster(HTTPServer):
    """Runs bundles out of sight of the user's files, and serves their results. It has no authentication."""

    def __init__(self, session, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.session, self.home = session, home
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.break_off = set()
        (session / "logs").mkdir(parents=True)

    def run(self, bundle):
        job_id = f"job{len(list(self.session.rglob('*.json')))}"
        package = self.session / "runtime_resources/working_dir_files" / job_id
        bundle.write(self.session / "job.zip", job_id)
        shutil.unpack_archive(self.session / "job.zip", package)
        on_terminate = signal.getsignal(signal.SIGTERM)
        with (
            chdir(package),
            mock.patch.dict(os.environ),
            mock.patch.object(entry, "address_of_parent_node", return_value="127.0.0.1:0"),
        ):
            hidden = self.home.rename(self.home.with_name("hidden"))
            try:
                status = entry.main()
            finally:
                hidden.rename(self.home)
                signal.signal(signal.SIGTERM, on_terminate)
        return Job(job_id, bundle.command, "succeeded", None, 0, status, "", "node")

    def submit(self, bundle):
        job = self.run(bundle)
        return job.exit_status, Jobs(self.url).fetch(job, Path(), bundle.destinations)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = parse_qs(urlsplit(self.path).query).get("filename", [None])[0]
        content = (self.server.session / "logs" / name).read_bytes() if name else b'{"ray_version": "2.61.0"}'
        self.send_response(401 if "Authorization" in self.headers else 200)  # As Ray does.
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content[:100] if name in self.server.break_off else content)
        self.server.break_off.discard(name)

    def do_PUT(self):
        if "upload" not in self.server.break_off:
            self.server.upload = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def cluster(tmp_path, home):
    with Cluster(tmp_path / "session", home) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def uploaded(bundle, home):
    prefix = f"root{home}/"
    return sorted(name.removeprefix(prefix) for name in bundle.uploads)


def test_solve_finds_every_file_that_it_finds_locally(cluster, home, monkeypatch):
    write("../machines/base.json", {"extends": "bow", "tiles_per_ipu": 2})
    write("../machines/middle.json", {"extends": str(home / "machines/base.json")})
    write("machines/base.json", {"extends": "../../machines/middle.json", "name": "mine"})
    write("configs/parts.txt", "0\n1\n2\n" * 9)
    write("../plugin/weight.txt", "1")
    write("../plugin/scale.txt", "1")
    write("../plugin/helper_of_the_plugin.py", "")
    write(
        "../plugin/scaled.py",
        """
import pathlib, sys
from ipusim.solvers.config import SOLVER_TYPES, register_solver
here = pathlib.Path(__file__).parent
(here / "weight.txt").read_text()
sys.path.insert(0, str(here))
import helper_of_the_plugin

@register_solver("Scaled")
class Scaled(SOLVER_TYPES["CG"]):
    class Config(SOLVER_TYPES["CG"].Config):
        scale_file: str

        def model_post_init(self, _):
            assert pathlib.Path(self.scale_file).exists()
""",
    )
    solver = SOLVER | {"type": "Scaled", "scaleFile": str(home / "plugin/scale.txt")}
    config = {"solver": solver, "matrix": "../a.mtx", "partition": "parts.txt", "profileDirectory": "../runs/%tiles%"}
    write("configs/c.jsonc", "\ufeff// A comment.\n" + json.dumps(config))
    monkeypatch.setattr("sys.path", list(os.sys.path))
    words = ["configs/c.jsonc", f"--rhs={home}/b.npy", "--machine", "machines/base.json", "--json"]
    with mock.patch.dict("ipusim.solvers.config.SOLVER_TYPES"):
        bundle = solve_bundle([*words, "--plugin", "../plugin/scaled.py", "--solution", str(home / "x.npy")])
    status, results = cluster.submit(bundle)
    assert status == 0
    assert np.allclose(np.load("../x.npy"), spsolve(A, B), atol=1e-3)
    assert (json.loads(results.stdout)["tiles"], json.loads(results.stdout)["ipus"]) == (3, 2)
    assert Record.load("../runs/3").summary["machine"]["name"] == "mine"
    assert len(bundle.uploads) == 11


def test_only_what_the_solve_would_read_is_uploaded(home):
    write("c.json", {"solver": SOLVER, "matrix": "../a.mtx", "x0": "../b.npy"})
    write("x.npy")
    write("mpir/notes")
    assert uploaded(solve_bundle(["c.json", "-p4,4,4", "--solution", "x.npy"]), home) == ["b.npy", "work/c.json"]
    assert uploaded(solve_bundle(["mpir", "-m../a.mtx", "--machine", "bow"]), home) == ["a.mtx"]


def test_a_file_travels_when_one_of_its_arrays_is_named(cluster, home):
    scipy.io.savemat(home / "system.mat", {"K": A, "M": 2 * A, "load": B, "other": -B})
    write("run.json", {"solver": SOLVER, "b": f"{home}/system.mat:load"})
    bundle = solve_bundle(["run.json", "-m", "../system.mat:K", "--solution", "x.npy"])
    assert cluster.submit(bundle)[0] == 0
    assert np.allclose(np.load("x.npy"), spsolve(A, B), rtol=1e-4)


def test_a_new_flag_needs_no_entry_here(home, monkeypatch):
    import inspect
    from typing import Annotated

    from ipusim.cli import solve
    from ipusim.cli.solve_options import option

    def with_new_flags(**_):
        pass

    new = {"weights": option("Problem", metavar="constant|FILE"), "dump": option("Output", metavar="FILE")}
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None, annotation=Annotated[str, new[name]]) for name in new]
    with_new_flags.__signature__ = inspect.Signature([*inspect.signature(solve.solve).parameters.values(), *added])
    monkeypatch.setattr(solve, "solve", with_new_flags)
    bundle = solve_bundle(["-p", "4,4,4", "--weights", str(home / "b.npy"), "--dump", "../dump.txt"])
    assert uploaded(bundle, home) == ["b.npy"]
    assert bundle.manifest.arguments[-4:] == ["--weights", "../b.npy", "--dump", "../dump.txt"]
    assert bundle.destinations == {"dump.txt": home / "dump.txt"}


def test_shared_files_stay_where_they_are(cluster, tmp_path):
    (shared := tmp_path / "scratch").mkdir()
    shutil.copy("../a.mtx", shared)
    write("c.json", {"solver": SOLVER, "matrix": "../../scratch/a.mtx"})
    bundle = solve_bundle(["c.json", "-t", "2", "--solution", "../../scratch/x.npy"], shared=[shared])
    assert len(bundle.uploads) == 1
    status, results = cluster.submit(bundle)
    assert (status, results.files) == (0, [])
    assert np.allclose(np.load(shared / "x.npy"), 1, atol=1e-3)
    only_there = solve_bundle(["/far/c.json", "-m", "/far/a.mtx", "--resume", "/saved"], shared=[Path("/far")])
    assert only_there.manifest.arguments[3:] == ["--matrix", "/far/a.mtx", "--resume", "/saved", "--", "/far/c.json"]


def test_solution_does_not_overwrite_the_matrix_by_way_of_a_link(cluster):
    Path("x.mtx").symlink_to("../a.mtx")
    status, results = cluster.submit(solve_bundle(["-m", "../a.mtx", "--solution", "x.mtx"]))
    assert (status, results.files) == (2, [])


def test_checkpoint_in_this_directory_travels_both_ways(home):
    write("saved/checkpoint.zip")
    bundle = solve_bundle(["-p", "4,4,4", "--resume", "saved", "--checkpoint", "saved"])
    assert uploaded(bundle, home) == ["work/saved/checkpoint.zip"]
    assert bundle.destinations == {"saved": home / "work/saved"}


def test_records_get_the_protection_of_a_local_run(cluster, tmp_path):
    write("mine/summary.json", "my own")
    with pytest.raises(InputError, match="not part of a run record"):
        solve_bundle(["-p", "4,4,4", "-d", "mine"])
    with pytest.raises(InputError, match="does not exist"):
        solve_bundle(["-p", "4,4,4", "--solution", "nowhere/x.npy"])

    ipu.solve(A, None, SOLVER, tiles=2, record="done")
    record = Record.load("done")
    Record(record.summary | {"status": "interrupted"}, record.tables).save(tmp_path / "stopped")
    write("copy.py", f"import shutil; shutil.copytree({str(tmp_path / 'stopped')!r}, 'out')")
    job = cluster.run(script_bundle(["copy.py"]))
    with pytest.raises(InputError, match="not part of a run record.* still on the cluster"):
        Jobs(cluster.url).fetch(job, Path(), {"out": Path("mine")})
    assert Path("mine/summary.json").read_text() == "my own"
    Jobs(cluster.url).fetch(job, Path(), {"out": Path("done")})
    assert [Record.load(path).summary["status"] for path in ("done", "done/previous")] == ["interrupted", "completed"]


def test_results_come_compressed_in_parts_and_a_broken_part_is_fetched_again(cluster, monkeypatch):
    monkeypatch.setattr(entry, "_PART_BYTES", 500_000)
    write("big.py", "import random; open('big', 'wb').write(random.Random(0).randbytes(3_000_000) + bytes(9_000_000))")
    job = cluster.run(script_bundle(["big.py"]))
    cluster.break_off.add(sorted(cluster.session.glob("logs/*.part"))[1].name)
    totals, steps = [], []
    Jobs(cluster.url, lambda _, total: totals.append(total) or nullcontext(steps.append)).fetch(job, Path())
    assert Path("big").read_bytes() == random.Random(0).randbytes(3_000_000) + bytes(9_000_000)
    assert not cluster.break_off and [sum(steps)] == totals and totals[0] < 3_200_000


def test_an_upload_goes_in_chunks_and_one_that_breaks_off_says_so(cluster):
    """A socket's time limit is for one call, so the limit on silence would otherwise hold for the whole upload."""
    Path("job.zip").write_bytes(content := random.Random(0).randbytes(1_000_000))
    dashboard = Dashboard(cluster.url)
    steps = []
    dashboard.upload_package(Path("job.zip"), "name", steps.append)
    assert cluster.upload == content
    assert sum(steps) == len(content) and max(steps) < 100_000
    cluster.break_off.add("upload")
    with pytest.raises(RunError, match="The connection to the Ray dashboard .* broke off"):
        dashboard.upload_package(Path("job.zip"), "name", steps.append)


def test_job_that_is_stopped_while_it_packs_still_leaves_its_results(tmp_path):
    Path("big").write_bytes(content := random.Random(0).randbytes(3_000_000))
    stopping = mock.Mock(is_set=mock.Mock(side_effect=[False] * 3 + [True] * 99))
    entry._pack({"big": Path("big")}, tmp_path, "job", stopping)
    Path("all.zip").write_bytes(b"".join(part.read_bytes() for part in sorted(tmp_path.glob("*.part"))))
    assert zipfile.ZipFile("all.zip").read("big") == content


def test_limit_on_the_input_counts_compressed_bytes(monkeypatch):
    monkeypatch.setattr(bundles, "UPLOAD_LIMIT_BYTES", 100_000)
    Path("zeros.mtx").write_bytes(bytes(2_000_000))
    solve_bundle(["-m", "zeros.mtx"]).write(Path("job.zip"), "id")
    Path("noise.mtx").write_bytes(random.Random(0).randbytes(200_000))
    with pytest.raises(InputError, match="noise.mtx .* shared path .* --shared"):
        solve_bundle(["-m", "noise.mtx"]).write(Path("job.zip"), "id")
    os.truncate("zeros.mtx", bundles.UNPACKED_LIMIT_BYTES + 1)
    with pytest.raises(InputError, match="zeros.mtx .* --shared"):
        solve_bundle(["-m", "zeros.mtx"])


@pytest.mark.parametrize("command", ["solve -m no.mtx", "solve no.jsonc", "solve --machine no.json", "no.py", "slove"])
def test_what_is_missing_is_named(command):
    words = command.split()
    with pytest.raises(InputError, match=words[-1]):
        solve_bundle(words[1:]) if words[0] == "solve" else script_bundle(words)


@pytest.mark.parametrize("token", ["", "of another cluster"])
def test_dashboard_without_authentication_is_sent_no_token(cluster, monkeypatch, token):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    assert Jobs(cluster.url.removeprefix("http://")).url == cluster.url


def test_dashboard_on_the_loopback_of_another_machine_is_not_sought_on_this_one(monkeypatch):
    head = mock.Mock(dashboard=lambda: "127.0.0.1:8265", head_node_ids=lambda: {"far away"})
    monkeypatch.setattr(address, "reach_head", lambda _: head)
    monkeypatch.setattr(address, "driver_settings", nullcontext)
    with pytest.raises(RunError, match="ssh -N -L 8265:127.0.0.1:8265 head"):
        address.dashboard_of_head("head:6379")
    head.dashboard = lambda: "10.0.0.5:8265"
    assert address.dashboard_of_head("head:6379") == "http://10.0.0.5:8265"
