"""Settings for all tests. `pytest --hypothesis-profile hunt` draws many fresh examples instead of the seeded few."""

import getpass
import os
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


@pytest.fixture(params=["llvm", "reference"], scope="session")
def backend(request):
    return request.param
