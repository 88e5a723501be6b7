"""A test that takes `nodes` runs in the process that holds the cluster, which may have a network of its own.

Its other arguments arrive as JSON, paths as strings. It must leave no actor or reservation behind.
"""

import inspect

import pytest
from cluster.three_nodes import Server


@pytest.fixture(scope="package")
def nodes():
    server = Server()
    with server.process:
        yield server


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.function).parameters}
    if server := arguments.pop("nodes", None):
        if failure := server.call(f"cluster.{pyfuncitem.path.stem}", pyfuncitem.originalname, arguments):
            pytest.fail(failure, pytrace=False)
        return True
