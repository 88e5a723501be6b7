"""Each test runs a program of its own, since a process has one Ray and start-up must cope with the process's end."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest

LOOPBACK_ONLY = Path(__file__).parents[2] / "../shared/tools/loopback-only"
ISOLATED = [LOOPBACK_ONLY] if LOOPBACK_ONLY.exists() else []
PRELUDE = """
import json, os, signal, sys, time
from ipusim.cluster.startup import connect, loopback
from ipusim.errors import InputError, RunError

def refusal(kind, address):
    started = time.monotonic()
    try:
        connect(address)
    except kind as error:
        assert time.monotonic() - started < 20
        return str(error)
"""


def command(program, home, *, tracer=()):
    """Run as a user who has set nothing for Ray, and has a long TMPDIR."""
    plain = [f"PATH={os.defpath}", f"HOME={home}", f"TMPDIR={home}"]
    return [*ISOLATED, *tracer, "env", "-i", *plain, sys.executable, "-c", PRELUDE + textwrap.dedent(program)]


def run(program, home, **options):
    done = subprocess.run(command(program, home, **options), capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done


def survivors(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


def test_importing_start_up_or_the_job_commands_does_not_import_ray(tmp_path):
    run("import ipusim.cli.jobs, ipusim.cluster.jobs.client; assert 'ray' not in sys.modules", tmp_path)


def test_bad_addresses_are_diagnosed(tmp_path):
    run(
        """
        import socket
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            assert "No Ray head answers" in refusal(RunError, f"127.0.0.1:{unused.getsockname()[1]}")
        for address in ("127.0.0.1", "http://127.0.0.1:1", "127.0.0.1:port"):
            assert "HOST:PORT" in refusal(InputError, address)
        """,
        tmp_path,
    )


def test_too_little_room_is_named_before_ray_starts(tmp_path):
    run(
        """
        import psutil, resource, shutil
        from unittest import mock
        with mock.patch("shutil.disk_usage", return_value=shutil.disk_usage("/")._replace(free=100_000)):
            assert "0.1 MiB free. Make room there, or set TMPDIR" in refusal(RunError, None)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (1 << 29),) * 2)
        assert "`ulimit -v` allows" in refusal(RunError, None)
        """,
        tmp_path,
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.ray
def test_server_that_dies_at_the_start_is_reported_at_once(tmp_path):
    run(
        """
        import psutil, resource
        from unittest import mock
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        with mock.patch("ipusim.cluster.startup.room.object_store_bytes", return_value=2 << 30):  # Unmappable.
            message = refusal(RunError, None)
        assert "raylet ended at once" in message and "Plasma" in message and "2,048 MiB" in message, message
        assert not psutil.Process().children(recursive=True)
        """,
        tmp_path,
    )


@pytest.mark.ray
def test_program_ends_and_leaves_nothing_although_its_ray_is_stopped(tmp_path):
    done = run(
        """
        import psutil
        token_file = connect().login_hint.split()[-1]
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            if process.name() in ("raylet", "gcs_server") or process.ppid() == os.getpid():
                process.suspend()
        print(json.dumps([token_file, [process.pid for process in processes]]))
        """,
        tmp_path,
    )
    token_file, processes = json.loads(done.stdout)
    assert not Path(token_file).parent.exists() and not list(tmp_path.iterdir())
    assert not survivors(psutil.Process(pid) for pid in processes if psutil.pid_exists(pid))


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """One life of a local Ray, in a program that imported Ray first, traced if strace is there."""
    home, trace = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("trace") / "calls"
    (library := tmp_path_factory.mktemp("library")).joinpath("only_here.py").write_text("VALUE = 7")
    tracer = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", trace]
    done = run(
        f"""
        import multiprocessing, psutil, ray
        sys.path.append({str(library)!r})

        def state():
            return dict(os.environ), [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

        def session():
            return ray.get_runtime_context().gcs_address, ray.cluster_resources()["CPU"]

        def in_worker():
            import only_here
            print("noise")
            return only_here.VALUE, os.environ["XDG_CACHE_HOME"]

        def in_forked_child(function):
            context = multiprocessing.get_context("fork")
            answers = context.SimpleQueue()
            child = context.Process(target=lambda: answers.put(function()))
            child.start()
            child.join()
            return child.exitcode, answers.get()

        before = state()
        first = connect()
        seen = dict(started_here=first.started_here, worker=ray.get(ray.remote(in_worker).remote()))
        try:
            ray.get(ray.remote(max_retries=0)(lambda: os.kill(os.getpid(), signal.SIGKILL)).remote())
        except ray.exceptions.WorkerCrashedError:
            pass
        seen["forked"] = in_forked_child(lambda: refusal(RunError, None))
        seen["sessions"] = [session()]
        more = int(session()[1]) + 1
        second = connect(cpus=more)
        seen["sessions"].append(session())
        first.release()
        second.release()
        token_file = connect(cpus=more).login_hint.split()[-1]
        seen["sessions"].append(session())
        seen.update(
            untouched=state() == before,
            token_file=token_file,
            mode=os.stat(os.path.dirname(token_file)).st_mode & 0o777,
            processes=[process.pid for process in psutil.Process().children(recursive=True)],
        )
        print(json.dumps(seen))
        """,
        home,
        tracer=tracer if shutil.which("strace") else (),
    )
    return json.loads(done.stdout) | {"stderr": done.stderr, "home": home, "trace": trace}


@pytest.mark.ray
def test_local_ray_is_quiet_and_leaves_the_caller_as_it_was(local):
    assert local["started_here"] and local["untouched"]
    assert local["stderr"] == ""
    assert list(local["home"].iterdir()) == []


@pytest.mark.ray
def test_workers_find_the_callers_packages_and_cache(local):
    assert local["worker"] == [7, str(local["home"] / ".cache")]


@pytest.mark.ray
def test_forked_child_is_told_to_spawn(local):
    status, refusal = local["forked"]
    assert status == 0 and '"spawn"' in refusal


@pytest.mark.ray
def test_local_ray_grows_only_once_released(local):
    first, while_in_use, after_release = local["sessions"]
    assert while_in_use == first
    assert after_release[1] == first[1] + 1


@pytest.mark.ray
def test_local_ray_is_private_and_goes_with_its_process(local):
    assert local["mode"] == 0o700
    assert not Path(local["token_file"]).parent.exists()
    assert len(local["processes"]) > 2
    assert not survivors(psutil.Process(pid) for pid in local["processes"] if psutil.pid_exists(pid))


@pytest.mark.ray
def test_local_ray_touches_only_loopback(local):
    if not local["trace"].exists():
        pytest.skip("strace is not installed")
    calls = [line for line in local["trace"].read_text().splitlines() if "AF_INET" in line]
    hosts = {re.search(r'"(.*?)"', call)[1].removeprefix("::ffff:") for call in calls}
    assert hosts - {"::1"} == {"127.0.0.1"}


@pytest.mark.ray
def test_driver_runs_under_ulimit_and_leaves_nothing_when_killed(tmp_path):
    program = """
        import concurrent.futures, resource
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))  # Too little for the store that Ray would choose.
        with concurrent.futures.ThreadPoolExecutor() as pool:  # Ray must outlive the thread that started it.
            connection = pool.submit(connect).result()
        import ray

        @ray.remote
        class Spinner:
            def spin(self):
                while True:
                    pass

        spinner, stored = Spinner.remote(), ray.put(bytes(1 << 20))
        ray.get(spinner.__ray_ready__.remote())
        spinner.spin.remote()
        print(connection.login_hint.split()[-1], flush=True)
        time.sleep(180)
        """
    with subprocess.Popen(command(program, tmp_path), stdout=subprocess.PIPE, text=True) as driver:
        try:
            token_file = Path(driver.stdout.readline().strip())
            assert token_file.is_file()
            processes = psutil.Process(driver.pid).children(recursive=True)
            segments = {part.path for part in psutil.Process(driver.pid).memory_maps() if "/dev/shm/" in part.path}
        finally:
            driver.kill()
    deadline = time.monotonic() + 20
    while survivors(processes) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not survivors(processes)
    assert not token_file.parent.exists() and not list(tmp_path.iterdir())
    assert segments and not any(map(os.path.exists, segments))


@pytest.mark.ray
def test_joins_by_address_with_the_right_token_and_reuses_the_callers_ray(tmp_path):
    done = run(
        """
        from ipusim.cluster.startup.head import Head
        os.environ["RAY_AUTH_MODE"] = "disabled"  # As by default before Ray 2.61. Our head demands a token anyway.
        head = Head(1, dashboard=False)
        head.wait_until_ready()
        assert "needs its token" in refusal(RunError, head.address)
        os.environ["RAY_AUTH_TOKEN"] = "wrong"
        assert "needs its token" in refusal(RunError, head.address)
        del os.environ["RAY_AUTH_TOKEN"]
        os.environ.update(head.token_settings)
        assert not connect(head.address).started_here
        assert "is using the Ray cluster" in refusal(RunError, "127.0.0.1:1")

        import ray
        ray.shutdown()
        with loopback():
            ray.init(head.address, log_to_driver=False)
            job = ray.get_runtime_context().get_job_id()
            connect().release()
            assert not connect(cpus=64, dashboard=True).started_here
            assert ray.get_runtime_context().get_job_id() == job
            ray.shutdown()
        head.stop()
        """,
        tmp_path,
    )
    assert done.stdout == ""


@pytest.fixture(scope="module")
def two_heads(tmp_path_factory):
    """What a worker of each of two private heads, which run side by side, takes for its cluster. No job is sent."""
    home = tmp_path_factory.mktemp("home")
    done = run(
        """
        import pathlib, subprocess, types, zipfile
        from ipusim.cluster.jobs.bundle import script_bundle
        from ipusim.cluster.startup.head import Head
        import ray

        def supervisor_variables():
            from ray.dashboard.modules.job.job_supervisor import JobSupervisor
            supervisor = types.SimpleNamespace(_metadata={}, _get_driver_runtime_env=lambda _: {})
            return JobSupervisor._get_driver_env_vars(supervisor, False)

        def look_up(other, archive):
            seen = {"supervisor": supervisor_variables()["RAY_ADDRESS"]}
            misled = os.environ | supervisor_variables() | {"RAY_ADDRESS": other}

            def output(*words, **options):
                return subprocess.check_output([sys.executable, *words], env=misled, text=True, **options).strip()

            session = pathlib.Path(ray._private.worker._global_node.get_session_dir_path())
            unpacked = session / "runtime_resources/working_dir_files/package"
            zipfile.ZipFile(archive).extractall(unpacked)
            seen["entry"] = output("-m", "ipusim.cluster.job_entry", cwd=unpacked)
            ask = "from ipusim.cluster.ray_internals import enclosing_job_address as own; print(own())"
            seen["solve"] = output("-c", ask)
            (session.parent / "ray_current_cluster").unlink()
            seen["supervisor without the file"] = supervisor_variables()["RAY_ADDRESS"]
            return seen

        os.chdir(os.environ["HOME"])
        pathlib.Path("show.py").write_text("import os; print(os.environ['RAY_ADDRESS'])")
        script_bundle(["show.py"]).write(pathlib.Path("job.zip"), "id")
        os.environ["PYTHONHASHSEED"] = "0"  # Ray guesses the first member of a set, which is now the same everywhere.
        heads = [Head(1, dashboard=False) for _ in range(2)]
        for head in heads:
            head.wait_until_ready()
        seen = {}
        for head, other in (heads, heads[::-1]):
            os.environ.update(head.token_settings)
            connection = connect(head.address)
            seen[head.address] = ray.get(ray.remote(look_up).remote(other.address, os.path.abspath("job.zip")))
            connection.release()
        ray.shutdown()
        for head in heads:
            head.stop()
        print(json.dumps(seen))
        """,
        home,
    )
    return json.loads(done.stdout)


@pytest.mark.ray
def test_rays_job_supervisor_finds_only_its_own_private_head(two_heads):
    assert len(two_heads) == 2
    assert [seen["supervisor"] for seen in two_heads.values()] == list(two_heads)
    assert [seen["supervisor without the file"] for seen in two_heads.values()] != list(two_heads)


@pytest.mark.ray
@pytest.mark.parametrize("asker", ["entry", "solve"])
def test_job_that_is_handed_another_clusters_address_keeps_to_its_own(two_heads, asker):
    assert [seen[asker] for seen in two_heads.values()] == list(two_heads)


def test_job_entry_outside_a_node_joins_nothing():
    done = subprocess.run([sys.executable, "-m", "ipusim.cluster.job_entry"], capture_output=True, text=True)
    assert done.returncode == 1 and "joins none" in done.stderr


@pytest.mark.ray
def test_joins_a_cluster_without_authentication_with_or_without_a_token(tmp_path):
    run(
        """
        from unittest import mock
        from ipusim.cluster.startup.head import Head
        with mock.patch("ipusim.cluster.startup.head.token_settings", return_value={"RAY_AUTH_MODE": "disabled"}):
            head = Head(1, dashboard=False)
        import ray
        head.wait_until_ready()
        for token in ({}, {"RAY_AUTH_TOKEN": "of another cluster"}):
            os.environ.update(token)
            connect(head.address)
            assert ray.get(ray.remote(lambda: 7).remote()) == 7
            ray.shutdown()
        head.stop()
        """,
        tmp_path,
    )
