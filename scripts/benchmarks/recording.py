"""Time a solve with and without a run record. Each is a new process, so the record also pays for loading Arrow."""

import os
import subprocess
import sys
import tempfile

from measuring import medians, show

SOLVE = "solve mpir --poisson 100,100,100 --tiles 1472 --runtime inline"


def cpu_seconds(*options: str) -> float:
    before = os.times()
    subprocess.run([sys.executable, "-m", "ipusim", *SOLVE.split(), *options], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def measure() -> dict[str, float]:
    """Median CPU seconds of the whole command."""
    with tempfile.TemporaryDirectory() as directory:
        cpu_seconds()  # Fills the cache of compiled kernels.
        return medians({"recorded": lambda: cpu_seconds("-d", directory), "plain": cpu_seconds})


if __name__ == "__main__":
    seconds = measure()
    show("Recorded solve of 100³ Poisson", seconds["recorded"], seconds["plain"], "s", "unrecorded", "under 1.10")
