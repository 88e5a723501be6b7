"""`ipusim doctor`: tries each thing that ipusim needs from its host, and says how to mend what fails."""

import importlib
import platform
import tempfile
from collections.abc import Callable
from typing import Literal, NamedTuple

import typer

from ipusim.cache import cache_folder

__all__ = ["register"]

_GIB = 1 << 30
# Ray and llvmlite have no wheels for Intel Macs.
_PLATFORMS = {("Linux", "x86_64"): "", ("Linux", "aarch64"): " (untested)", ("Darwin", "arm64"): " (untested)"}


class _Probe(NamedTuple):
    name: str
    describe: Callable[[], str]
    fix: str


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor() -> None:
    """Check the platform, libraries, backends, Ray, shared memory and cache. Exit status 1 if one needs mending."""
    healthy = True
    for probe in _PROBES:
        try:
            print(f"ok      {probe.name:<18} {probe.describe()}")
        except Exception as error:
            print(f"FAILED  {probe.name:<18} {error}\n        {'':<18} {probe.fix}")
            healthy = False
    raise typer.Exit(0 if healthy else 1)


def _platform() -> str:
    from ipusim.host_limits import usable_cores, usable_memory

    system, processor = platform.system(), platform.machine()
    if (system, processor) not in _PLATFORMS:
        raise OSError(f"{system} on {processor} is not supported.")
    host = f"{usable_cores()} cores, {usable_memory() / _GIB:.0f} GiB"
    return f"{system} {processor}{_PLATFORMS[system, processor]}, Python {platform.python_version()}, {host}"


def _backend(name: Literal["llvm", "reference"]) -> str:
    from ipusim.dsl import Program, output, tensor
    from ipusim.launch import run

    with Program(tiles=2) as program:
        output("total", (tensor([1.0, 2.0, 3.0]) ** 2).sum())
    if (total := run(program, backend=name, runtime="inline")["total"]) != 14:
        raise ArithmeticError(f"1 + 4 + 9 came out as {total}.")
    return "runs a small program"


def _llvm() -> str:
    outcome = _backend("llvm")
    binding = importlib.import_module("llvmlite.binding")
    return f"{outcome}; LLVM {binding.llvm_version_info[0]} for {binding.get_host_cpu_name()}"


def _ray() -> str:
    from ipusim.cluster import ray_version

    return f"version {ray_version()} loads"


def _metis() -> str:
    importlib.import_module("pymetis")
    return "pymetis loads"


def _requirements() -> str:
    """A library can be downgraded after ipusim was installed, and pip then only warns."""
    from importlib import metadata

    from packaging.requirements import Requirement

    needed = [each for each in map(Requirement, metadata.requires("ipusim") or ()) if each.marker is None]
    for each in needed:
        installed = metadata.version(each.name)
        if not each.specifier.contains(installed, prereleases=True):
            raise ImportError(f"ipusim needs {each.name}{each.specifier}, but {installed} is installed.")
    return f"{len(needed)} libraries are installed in versions that suit"


def _shared_memory() -> str:
    import psutil

    from ipusim.runtime.exchange.mailboxes import Capacities, NodeMemory, shared_memory

    capacities = Capacities.of({}, range(2))
    with shared_memory(capacities) as path:
        NodeMemory(path, capacities)
    if platform.system() != "Linux":
        return "mailboxes work"
    free = psutil.disk_usage("/dev/shm").free / _GIB
    advice = ", so Ray's object store will use the disk (with Docker, raise --shm-size)" if free < 1 else ""
    return f"mailboxes work; /dev/shm has {free:.1f} GiB free{advice}"


def _cache() -> str:
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    return f"{folder}, {sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:.0f} MB; safe to delete"


_PROBES = (
    _Probe(
        "platform", _platform, "Use Linux on x86-64 or aarch64, also through WSL or Docker, or macOS on Apple silicon."
    ),
    _Probe("requirements", _requirements, "Run `pip install .` in ipusim's checkout again."),
    _Probe(
        "llvm backend", _llvm, "Run `pip install --force-reinstall llvmlite`. --backend reference works without it."
    ),
    _Probe("reference backend", lambda: _backend("reference"), "Run `pip install --force-reinstall numpy`."),
    _Probe("Ray", _ray, "Run `pip install 'ray[default]'`. --runtime inline works without it."),
    _Probe("METIS", _metis, "Run `pip install --force-reinstall pymetis`. --partition blocks works without it."),
    _Probe("shared memory", _shared_memory, "Mount /proc and /dev/shm. --runtime inline works without them."),
    _Probe("cache", _cache, "Set XDG_CACHE_HOME to a folder that you can write. Without it, every run compiles anew."),
)
