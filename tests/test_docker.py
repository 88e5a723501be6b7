"""What can be checked of docker/ without a Docker engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from ipusim import __version__

ROOT = Path(__file__).parents[1]
COMPOSE = ROOT / "docker/compose.yaml"
SERVICES = yaml.safe_load(COMPOSE.read_text())["services"]
RAY_JOB = yaml.safe_load((ROOT / "docker/rayjob.yaml").read_text())
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def start_options(service):
    """The service's command, as Ray's own parser reads it."""
    from ray.scripts.scripts import start

    words = shlex.split(re.sub(r"\$\{\w+:-(\w+)\}", r"\1", SERVICES[service]["command"]))
    assert words[:2] == ["ray", "start"]
    return start.make_context("start", words[2:]).params


def test_image_runs_as_a_numbered_user_other_than_root():
    last_stage = (ROOT / "docker/Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\S+)", last_stage, re.MULTILINE)[-1]) > 0


def test_only_the_build_stage_has_the_compiler_that_aarch64_needs():
    build_stage, _, last_stage = (ROOT / "docker/Dockerfile").read_text().rpartition("\nFROM ")
    assert build_stage.index("build-essential") < build_stage.index("pip install")
    assert "build-essential" not in last_stage


def test_build_context_has_all_that_the_package_is_made_of():
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line.startswith("!")}
    linked = {path.resolve().name for path in (ROOT / "ipusim").iterdir() if path.is_symlink()}
    assert {"pyproject.toml", PROJECT["readme"], "ipusim", *linked} <= kept


def test_only_the_dashboard_is_published_and_only_on_loopback():
    port = start_options("head")["dashboard_port"]
    assert [entry for service in SERVICES.values() for entry in service.get("ports", [])] == [
        f"127.0.0.1:{port}:{port}"
    ]


def test_workers_join_the_head():
    assert start_options("head")["head"]
    assert start_options("worker")["address"] == f"head:{start_options('head')['port']}"


@pytest.mark.parametrize("name", SERVICES)
def test_node_stays_up_needs_a_token_and_has_shared_memory_to_spare(name):
    service, options = SERVICES[name], start_options(name)
    assert options["block"]
    assert service["environment"]["RAY_AUTH_TOKEN"].startswith("${RAY_AUTH_TOKEN:?")
    assert int(service["shm_size"].removesuffix("gb")) * 2**30 >= 2 * options["object_store_memory"]


def test_compose_accepts_the_file_only_with_a_token():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")

    def config(token):
        command = [*compose, "-f", COMPOSE, "config", "--format", "json"]
        return subprocess.run(command, env=os.environ | {"RAY_AUTH_TOKEN": token}, capture_output=True, text=True)

    assert "RAY_AUTH_TOKEN" in config("").stderr
    head = json.loads(config("secret").stdout)["services"]["head"]
    assert head["environment"]["RAY_AUTH_TOKEN"] == "secret"
    assert Path(head["build"]["context"], head["build"]["dockerfile"]).is_file()


def test_ray_job_has_a_token_and_a_cpu_for_each_group():
    cluster = RAY_JOB["spec"]["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    words = RAY_JOB["spec"]["entrypoint"].split()
    assert cluster["authOptions"] == {"mode": "token"}
    assert container["image"] == f"ipusim:{__version__}"
    assert workers["replicas"] * int(container["resources"]["limits"]["cpu"]) >= int(words[words.index("--groups") + 1])
