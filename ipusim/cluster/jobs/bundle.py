"""A job's bundle: the files that travel with a command, and where its results belong."""

import dataclasses
import json
import os
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ipusim.cluster.jobs.manifest import MANIFEST, Manifest
from ipusim.errors import InputError

# Ray's dashboard refuses requests over 100 MiB.
UPLOAD_LIMIT_BYTES = 100_000_000
# Input beyond this would hardly compress to the limit, and is refused without trying.
UNPACKED_LIMIT_BYTES = 10 * UPLOAD_LIMIT_BYTES
_CHUNK_BYTES = 1 << 20
_LEFT_OUT = (".git", ".venv", "__pycache__")


class Bundle:
    """A command with the files that it reads. Paths at or under those in `shared` stay where they are."""

    def __init__(self, command: Sequence[str], shared: Sequence[Path] = ()) -> None:
        self.command = shlex.join(command)
        self.shared = [absolute(path) for path in shared]
        self.manifest = Manifest()
        self.uploads: dict[str, Path | bytes] = {}
        """The source of each file, by its name in the bundle."""
        self.destinations: dict[str, Path] = {}
        """The local place of each name that may come back."""
        self._unpacked_bytes = 0

    def is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.shared))

    def name(self, path: Path) -> str:
        """A name for an absolute path: its relative one if it is inside this directory, or else its last component."""
        name = path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else path.name or "root"
        while self.destinations.setdefault(name, path) != path:
            name = f"_{name}"
        return name

    def upload(self, given: str | Path, name: str) -> None:
        """Add a file, or a directory with all that is in it."""
        source = Path(os.path.expanduser(given)).absolute()
        if not source.exists():
            advice = f"If it is on the cluster, add --shared {absolute(given)}"
            raise InputError(f"Cannot upload {given}: no such file. {advice}")
        for file in _files_under(source):
            member = (name / file.relative_to(source)).as_posix()
            if member not in self.uploads:
                self.uploads[member] = file
                self._unpacked_bytes += file.stat().st_size
            if self._unpacked_bytes > UNPACKED_LIMIT_BYTES:
                raise _too_large(given)

    def write(self, path: Path, job_id: str) -> None:
        """Save the bundle as a zip archive."""
        manifest = dataclasses.asdict(self.manifest) | {"id": job_id}
        unpacked = 0
        with path.open("wb") as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr(MANIFEST, json.dumps(manifest))
            for name, source in self.uploads.items():
                if isinstance(source, bytes):
                    archive.writestr(name, source)
                    continue
                with source.open("rb") as content, archive.open(name, "w") as member:
                    while chunk := content.read(_CHUNK_BYTES):
                        member.write(chunk)
                        unpacked += len(chunk)  # A pipe's size is known only once it has been read.
                        if file.tell() > UPLOAD_LIMIT_BYTES or unpacked > UNPACKED_LIMIT_BYTES:
                            raise _too_large(source)
        if path.stat().st_size > UPLOAD_LIMIT_BYTES:
            raise _too_large("The number of files")


def script_bundle(command: Sequence[str], files: Sequence[Path] = (), shared: Sequence[Path] = ()) -> Bundle:
    """The bundle of `SCRIPT ARGS...`, which reads `files`. Its top stands for the current directory."""
    script, *arguments = command
    if not script.endswith(".py") and not os.path.isfile(script):
        raise InputError(f"Cannot submit {script!r}: give `solve` or a Python script, after submit's own options.")
    bundle = Bundle(command, shared)
    places = {absolute(path): _add_input(bundle, path) for path in files}
    bundle.manifest.arguments = [_add_input(bundle, script), *(_redirected(word, places) for word in arguments)]
    return bundle


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def as_argument(path: str) -> str:
    """A path in a form that is not taken for an option, or for a home directory."""
    return f"./{path}" if path.startswith(("-", "~")) else path


def _add_input(bundle: Bundle, given: str | Path) -> str:
    """Return the path by which the job finds it."""
    path = absolute(given)
    if bundle.is_shared(path):
        return str(path)
    name = bundle.name(path)
    bundle.upload(given, name)
    return as_argument(name)


def _redirected(word: str, places: dict[Path, str]) -> str:
    """Point a script's argument at the cluster's copy, if it is a path into an upload from outside this directory."""
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    if os.path.isabs(value) or value.startswith(".."):
        for uploaded, place in places.items():
            if absolute(value).is_relative_to(uploaded):
                return f"{option}{equals}{place / absolute(value).relative_to(uploaded)}"
    return word


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if name not in _LEFT_OUT]
        yield from filter(Path.is_file, (Path(directory, name) for name in names))


def _too_large(culprit: str | Path) -> InputError:
    return InputError(
        f"{culprit} takes the job's input past what can be uploaded: {UNPACKED_LIMIT_BYTES // 10**6:,} MB, compressed "
        f"to {UPLOAD_LIMIT_BYTES // 10**6} MB. Put it on a shared path that the cluster can read, and pass that path "
        "with --shared: ipusim submit --shared /data solve -m /data/big.mtx"
    )
