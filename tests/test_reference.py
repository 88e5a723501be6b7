"""The generated reference is complete, and the examples in docstrings are true."""

import doctest
import importlib
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import ipusim
from ipusim.options import declarations
from ipusim.solvers.config import SOLVER_TYPES, RunConfig, fields_by_key
from ipusim.solvers.front.options import SolveOptions

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "scripts/manual/reference.py"))


def modules_with_examples():
    for folder, package in (("ipusim", []), ("solvers", ["ipusim"])):
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text():
                yield ".".join([*package, *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")


@pytest.fixture(scope="module")
def pages():
    return REFERENCE["pages"]()


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_examples_in_docstrings(name):
    imports = {"np": np, "ipu": ipusim, "ops": ipusim.ops}
    outcome = doctest.testmod(importlib.import_module(name), extraglobs=imports)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", REFERENCE["MODULES"])
def test_every_public_name_is_explained(pages, name):
    module = importlib.import_module(name)
    for public in module.__all__:
        value = getattr(module, public)
        if inspect.ismodule(value):
            assert value.__name__ in REFERENCE["MODULES"]
        else:
            assert f"`{public}`" in pages[f"reference/{name}.md"] and value.__doc__, public


def test_keys_options_and_flags_are_listed(pages):
    for model in (RunConfig, *(solver.Config for solver in SOLVER_TYPES.values())):
        for key in fields_by_key(model):
            assert f"| `{key}` |" in pages["reference/configs.md"]
    for option in declarations(SolveOptions):
        assert f"| `{option}` |" in pages["reference/ipusim.solvers.md"]
    for text in ("## `ipusim jobs fetch`", "`-m, --matrix FILE`", "--checkpoint-every"):
        assert text in pages["reference/commands.md"]
