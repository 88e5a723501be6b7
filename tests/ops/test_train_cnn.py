import runpy
import subprocess
import sys
from pathlib import Path

from numpy.testing import assert_allclose

import ipusim as ipu

EXAMPLE = Path(__file__).parents[2] / "scripts" / "examples" / "train_cnn.py"


def test_the_loss_falls_as_in_numpy_and_the_report_shows_the_layers(tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    problem, two_ipus = example["problem"](), ipu.Machine.load("gc200", tiles_per_ipu=8)
    losses, _ = example["train_on_tiles"](*problem, machine=two_ipus, record=tmp_path / "run")
    assert_allclose(losses, example["train_in_numpy"](*problem), rtol=1e-4)
    assert losses[-8:].mean() < losses[0] / 2

    report = subprocess.check_output([sys.executable, "-m", "ipusim", "report", tmp_path / "run"], text=True)
    assert "backward/conv" in report
    page = (tmp_path / "run" / "report.html").read_text()
    for layer in ("conv", "pool", "dense", "loss"):
        assert f"forward/{layer}" in page and f"backward/{layer}" in page
