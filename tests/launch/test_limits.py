"""A run keeps to the cores, memory and disk that it really has. tests/test_host_limits.py finds those."""

import errno
import json
import os
import sys
from unittest import mock

import numpy as np
import pytest

import ipusim as ipu
from ipusim.launch import engine


@pytest.fixture(scope="module")
def program():
    with ipu.Program(8) as program:
        ipu.output("x", ipu.tensor(np.ones(8000, np.float32)))
    return program


def test_data_beyond_the_memory_limit_is_refused(program, monkeypatch):
    monkeypatch.setattr(engine, "usable_memory", lambda: 1000)
    with pytest.raises(ipu.RunError, match="more than this host has"):
        ipu.run(program)


def test_a_large_run_on_one_core_stays_in_process(program, monkeypatch):
    monkeypatch.setattr(engine, "_RAY_BYTES", 0)
    monkeypatch.setattr(engine, "usable_cores", lambda: 1)
    assert ipu.run(program).runtime == "inline"


def test_a_large_run_gets_a_group_for_each_usable_core(program, monkeypatch):
    monkeypatch.setattr(engine, "_RAY_BYTES", 0)
    monkeypatch.setattr(engine, "usable_cores", lambda: 3)
    monkeypatch.setattr(engine, "connect", lambda *_, **__: mock.Mock(started_here=True))
    with mock.patch("ipusim.cluster.placement.place_locally", side_effect=InterruptedError) as place:
        with pytest.raises(InterruptedError):
            ipu.run(program)
    assert place.call_args.args[1] == 3


def test_a_solution_that_the_disk_cannot_hold_costs_only_that_file(tmp_path, monkeypatch, capsys):
    from ipusim.cli import main

    (tmp_path / "cg.json").write_text('{"type": "CG", "relTolerance": 1e-5}')
    (tmp_path / "x.npy").write_text("earlier")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", "ipusim solve cg.json -p 4,4,4 -t 2 --json --solution x.npy".split())
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))))
    with pytest.raises(SystemExit) as stop:
        main()
    out, err = capsys.readouterr()
    assert stop.value.code == 1 and json.loads(out)["converged"] and "No space left" in err
    assert sorted(os.listdir()) == ["cg.json", "x.npy"] and (tmp_path / "x.npy").read_text() == "earlier"
