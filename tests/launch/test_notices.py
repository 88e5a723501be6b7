"""Notices show with no set-up, and obey `logging`."""

import ast
import io
import logging
import sys
from pathlib import Path

import numpy as np
import pytest

import ipusim as ipu
from ipusim.notices import log

NOTICE = "so the run starts from the beginning"


@pytest.fixture
def cause_notice(tmp_path, capsys):
    """Gives what a run with one notice writes to standard error."""
    with ipu.Program(1) as program:
        ipu.output("x", ipu.tensor(np.ones(1, np.float32)))

    def run():
        ipu.run(program, checkpoint=tmp_path, resume=tmp_path)
        return capsys.readouterr().err

    level = log.level
    yield run
    log.setLevel(level)


def test_a_notice_shows_once_with_no_set_up(cause_notice):
    assert cause_notice().count(NOTICE) == 1


def test_notices_can_be_silenced(cause_notice):
    logging.getLogger("ipusim").setLevel(logging.ERROR)
    assert cause_notice() == ""


def test_a_handler_on_the_logger_gets_them_instead(cause_notice, monkeypatch):
    kept = io.StringIO()
    monkeypatch.setattr(log, "handlers", [*log.handlers, logging.StreamHandler(kept)])
    assert cause_notice() == ""
    assert NOTICE in kept.getvalue()


def test_an_application_that_logs_to_the_terminal_shows_them_once(cause_notice, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logging.basicConfig(format="%(name)s: %(message)s")
    (line,) = cause_notice().splitlines()
    assert line.startswith("ipusim: ") and NOTICE in line


def test_a_broken_standard_error_does_not_end_the_run(cause_notice, monkeypatch):
    class Broken(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Broken())
    assert cause_notice() == ""


def test_the_way_to_the_tiles_prints_only_the_programs_own_output():
    package = Path(ipu.__file__).parent
    printing = {
        path.relative_to(package).as_posix()
        for layer in ("machine", "ir", "compiler", "backends", "runtime", "launch")
        for path in (package / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
    }
    assert printing == {"launch/host.py"}
