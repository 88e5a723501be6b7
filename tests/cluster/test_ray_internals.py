"""Ray's private names: each that ipusim uses is a test of its own, and only one module may use any."""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

import ipusim
from ipusim.cluster import ray_internals

SOURCE = Path(ray_internals.__file__)
TREE = ast.parse(SOURCE.read_text())
# Members of objects, which the source does not reach by way of an import.
MEMBERS = [
    "ray._private.node:Node.gcs_address",
    "ray._private.node:Node.webui_url",
    "ray._raylet:AuthenticationTokenLoader.reset_cache",
    "ray._raylet:InnerGcsClient.get_all_node_info",
    "ray._raylet:InnerGcsClient.internal_kv_get",
    "ray.core.generated.gcs_pb2:GcsNodeInfo.IS_HEAD_NODE_FIELD_NUMBER",
    "ray.dashboard.modules.job.job_supervisor:RAY_JOB_CONFIG_JSON_ENV_VAR",
]


def imported_from_ray(tree):
    """The full name of each thing that a module imports from Ray, by its name in the module."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in node.names}
    return {local: full for local, full in names.items() if full.split(".")[0] == "ray"}


def names_used(tree):
    """The full names that a module imports from Ray, reads or sets on those, or replaces for a while."""
    imported = imported_from_ray(tree)
    used = set(imported.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported and re.fullmatch(r"[\w.]+", rest):
                used.add(f"{imported[first]}.{rest}")
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "_replaced" and tree is TREE:
            used.add(f"{imported[node.args[0].id]}.{node.args[1].value}")
    return used


def private_names(source):
    tree = ast.parse(source)
    private = {name for name in names_used(tree) if re.search(r"\._[a-z]|^ray\.(core|dashboard)\b", name)}
    return private | set(re.findall("RAY_JOB_CONFIG_JSON_ENV_VAR", source))


@pytest.mark.parametrize("name", sorted(names_used(TREE)) + MEMBERS)
def test_ray_still_has(name):
    pkgutil.resolve_name(name)


def test_ray_still_takes_the_arguments():
    imported = imported_from_ray(TREE)
    calls = [node for node in ast.walk(TREE) if isinstance(node, ast.Call) and ast.unparse(node.func) in imported]
    assert len(calls) > 5
    for call in calls:
        callee = pkgutil.resolve_name(imported[call.func.id])
        if inspect.isfunction(callee) or inspect.isfunction(callee.__init__):  # Compiled classes show no signature.
            try:
                inspect.signature(callee).bind(*call.args, **{keyword.arg: None for keyword in call.keywords})
            except TypeError as error:
                pytest.fail(f"{imported[call.func.id]} has changed: {error}")


def test_no_other_module_uses_a_private_name():
    files = [path for path in Path(ipusim.__file__).parent.rglob("*.py") if path != SOURCE]
    assert {str(path): found for path in files if (found := private_names(path.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    ["from ray import _raylet", "import ray\nray._private.state.actors()", "import ray.core.generated.gcs_pb2"],
)
def test_a_private_name_is_noticed(source):
    assert private_names(source)
