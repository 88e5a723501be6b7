"""Settings for all tests. `pytest --hypothesis-profile hunt` draws many fresh examples instead of the seeded few."""

import getpass
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# One folder for all runs, so that each kernel is compiled once, and none in the user's home.
os.environ.setdefault("XDG_CACHE_HOME", str(Path(tempfile.gettempdir()) / f"ipusim-tests-{getpass.getuser()}"))

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("hunt", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")
pytest.register_assert_rewrite("harness")
# These are slow and need root. scripts/test-networks runs them.
collect_ignore = ["networks"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests for parallel workers: each file is a group, but those that use `nodes` share one cluster."""
    with_nodes = {item.path for item in items if "nodes" in item.fixturenames}
    with_ray = {item.path for item in items if item.get_closest_marker("ray")}
    for item in items:
        group = "nodes" if item.path in with_nodes else f"{item.path.parent.name}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    # The longest groups start first, so that the workers finish together.
    items.sort(key=lambda item: (item.path not in with_nodes, item.path not in with_ray))


@pytest.fixture(params=["llvm", "reference"], scope="session")
def backend(request):
    return request.param


@pytest.fixture
def ipusim(capfd, monkeypatch, tmp_path):
    """Runs the command in this process and in an empty directory. Gives its status, output and errors."""
    from ipusim.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ipusim", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capfd.readouterr()

    return run
