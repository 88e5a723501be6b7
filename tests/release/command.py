"""The `ipusim` command, run in this process to save its start-up."""

import io
import runpy
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def ipusim(*words):
    stdout = io.StringIO()
    stderr = io.StringIO()
    code = None
    with mock.patch.object(sys, "argv", ["ipusim", *map(str, words)]), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            runpy.run_module("ipusim", run_name="__main__")
        except SystemExit as end:
            code = end.code
    # Python prints a message that is given to sys.exit, and exits with 1.
    status = 1 if isinstance(code, str) else code or 0
    return Outcome(status, stdout.getvalue(), stderr.getvalue())
