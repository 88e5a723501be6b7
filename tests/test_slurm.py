"""The SLURM script, with stand-ins for the programs that it calls. Ray's own parser reads the commands for Ray."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/slurm.sbatch"
STAND_IN = """#!/bin/bash
name=$(basename "$0")
case "$name $1" in
  "ray start") printf '%s\\n' "$@" >"$HOME/head"; [[ $HEAD == dies ]] || exec sleep 60 ;;
  "ray health-check") [[ $HEAD == works && -s $HOME/head ]] ;;
  srun*) printf '%s\\n' "$@" >"$HOME/srun"; exec sleep 60 ;;
  ipusim*) until [[ -s $HOME/srun ]]; do sleep 0.05; done; printf '%s\\n' "$@" >"$HOME/ipusim"; exit 3 ;;
esac
"""


def run(home, head, seconds):
    (home / "bin").mkdir()
    for name in ("ray", "srun", "ipusim"):
        (home / "bin" / name).write_text(STAND_IN)
        (home / "bin" / name).chmod(0o700)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "SLURM_CPUS_PER_TASK": "8", "SLURMD_NODENAME": "first"}
    own = {"PATH": f"{home}/bin:{os.defpath}", "HOME": home, "TMPDIR": home / "big disk", "HEAD": head}
    variables = slurm | own | {"IPUSIM_START_SECONDS": str(seconds)}
    # This returns only once the stand-ins for the nodes have been ended too, as they hold the pipes.
    return subprocess.run(["bash", SCRIPT, "-m", "a b.mtx"], env=variables, capture_output=True, text=True, timeout=50)


def test_nodes_get_the_allocations_cpus_and_spill_to_tmpdir(tmp_path):
    from ray.scripts.scripts import start

    assert run(tmp_path, "works", 40).returncode == 3
    head, srun, solve = ((tmp_path / name).read_text().splitlines() for name in ("head", "srun", "ipusim"))
    assert {"--cpus-per-task=8", "--ntasks=2", "--exclude=first"} <= set(srun[: srun.index("ray")])
    head, worker = (start.make_context("start", words[words.index("start") + 1 :]).params for words in (head, srun))
    for node in (head, worker):
        assert (node["num_cpus"], Path(node["object_spilling_directory"]).parent) == (8, tmp_path / "big disk")
    assert head["head"] and worker["address"].endswith(f":{head['port']}")
    assert solve == ["solve", "--address", worker["address"], "--groups", "24", "--wait", "40", "-m", "a b.mtx"]


@pytest.mark.parametrize(("head", "seconds"), [("dies", 600), ("stays silent", 0)])
def test_wait_for_the_head_ends(tmp_path, head, seconds):
    done = run(tmp_path, head, seconds)
    assert done.returncode == 1 and "head did not start" in done.stderr
