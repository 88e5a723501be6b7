"""Decides which files travel with a job, and rewrites its command to find them on the cluster."""

import json
import os
import shlex
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import json5

from ipusim.cluster.jobs.entry import FORMAT_VERSION, MANIFEST
from ipusim.errors import InputError

# Ray's dashboard refuses requests over 100 MiB.
UPLOAD_LIMIT_BYTES = 100_000_000
_ZIP_BYTES_PER_FILE = 200

_INPUT_OPTIONS = {"-m", "--matrix", "--rhs", "--x0", "--partition", "--machine", "--plugin"}
_OUTPUT_OPTIONS = {"--solution", "-d", "--profile"}
# The keys of a configuration that name inputs, each with the options that override it.
_INPUT_KEYS = {"matrix": {"-m", "--matrix", "-p", "--poisson"}, "b": {"--rhs"}, "x": {"--rhs"}, "x0": {"--x0"}}
_CONFIG_SUFFIXES = {".json", ".jsonc", ".json5"}


class Bundle:
    """A command, `solve ARGS...` or `SCRIPT ARGS...`, with the files it reads.

    The job's directory stands for the current one, so a path inside that keeps its relative name. Any other path gets
    its last component as a name. Paths at or under those in `shared` stay where they are.
    """

    def __init__(self, command: Sequence[str], files: Sequence[Path] = (), shared: Sequence[Path] = ()) -> None:
        self.command = shlex.join(command)
        self.destinations: dict[str, Path] = {}
        """The local place of each name in the job's directory."""
        self._shared = [_absolute(path) for path in shared]
        self._uploads: dict[str, Path | bytes] = {}
        self._directories: list[str] = []
        self._size = 0
        extra = {_absolute(path): self._input(path) for path in files}
        program, *arguments = command
        if program == "solve":
            self.arguments = ["-m", "ipusim", "solve", *self._solve_arguments(arguments)]
        elif program.endswith(".py") or os.path.isfile(program):
            self.arguments = [self._input(program), *(_with_uploaded_paths(word, extra) for word in arguments)]
        else:
            raise InputError(f"Cannot submit {program!r}: give `solve` or a Python script, after submit's own options.")
        self._capture_stdout = program == "solve" and "--json" in arguments

    def write(self, path: Path, job_id: str) -> None:
        # The id also makes each archive unique. Ray would run jobs with equal ones in the same directory.
        manifest = {
            "version": FORMAT_VERSION,
            "id": job_id,
            "arguments": self.arguments,
            "directories": self._directories,
            "capture_stdout": self._capture_stdout,
        }
        with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
            archive.writestr(MANIFEST, json.dumps(manifest))
            for name, source in self._uploads.items():
                if isinstance(source, bytes):
                    archive.writestr(name, source)
                else:
                    archive.write(source, name)

    def _is_shared(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._shared))

    def _name(self, path: Path, *, at_top: bool = False) -> str:
        inside = path.is_relative_to(Path.cwd()) and not at_top
        name = path.relative_to(Path.cwd()).as_posix() if inside else path.name
        while self.destinations.setdefault(name, path) != path:
            name = f"_{name}"
        return f"./{name}" if name.startswith("-") else name

    def _input(self, given: str | Path, *, at_top: bool = False) -> str:
        path = _absolute(given)
        if self._is_shared(path):
            return str(path)
        if not path.exists():
            raise InputError(f"Cannot upload {given}: no such file. If it is on the cluster, add --shared {path}")
        name = self._name(path, at_top=at_top)
        for file in _files_under(path):
            member = (name / file.relative_to(path)).as_posix()
            if member not in self._uploads:
                self._uploads[member] = file
                self._size += file.stat().st_size + _ZIP_BYTES_PER_FILE + 2 * len(member)
            if self._size > UPLOAD_LIMIT_BYTES:
                raise InputError(
                    f"{given} takes the job's input past the {UPLOAD_LIMIT_BYTES // 10**6} MB that can be uploaded. "
                    "Put it on a shared path that the cluster can read, and pass that path with --shared: "
                    "ipusim submit --shared /data solve -m /data/big.mtx"
                )
        return name

    def _input_if_file(self, value: str) -> str:
        """Such a value may also be a number or a name, like the machine `bow`."""
        looks_like_path = os.sep in value or Path(value).suffix[1:2].isalpha()
        return self._input(value) if os.path.isfile(value) or looks_like_path else value

    def _output(self, given: str) -> str:
        path = _absolute(given)
        if self._is_shared(path):
            return str(path)
        name = self._name(path)
        self._directories.append(Path(name).parent.as_posix())
        return name

    def _solve_arguments(self, arguments: Sequence[str]) -> list[str]:
        words = [part for word in arguments for part in _split_option(word)]
        rewritten = []
        for previous, word in zip(["", *words], words, strict=False):
            if previous in _INPUT_OPTIONS:
                word = self._input_if_file(word)
            elif previous in _OUTPUT_OPTIONS:
                word = self._output(word)
            elif not word.startswith("-") and (os.path.isfile(word) or Path(word).suffix in _CONFIG_SUFFIXES):
                word = self._config(word, set(words))
            rewritten.append(word)
        return rewritten

    def _config(self, given: str, options: set[str]) -> str:
        # At the top of the job's directory, a relative path in it means the same from the file as from the command.
        name = self._input(given, at_top=True)
        if os.path.isabs(name):
            return name
        try:
            config = json5.loads(Path(given).read_text(encoding="utf-8-sig"), allow_duplicate_keys=False)
        except ValueError:
            return name  # The solve gives the diagnosis.
        if not isinstance(config, dict):
            return name

        def named_input(value: str) -> str:
            beside = Path(given).parent / value
            return self._input_if_file(str(beside) if beside.is_file() and not os.path.isfile(value) else value)

        moves: dict[str, Callable[[str], str]] = {
            key: named_input for key, overriding in _INPUT_KEYS.items() if not overriding & options
        }
        if not options & {"-d", "--profile"}:
            moves["profileDirectory"] = self._output
        moved = {key: move(config[key]) for key, move in moves.items() if isinstance(config.get(key), str)}
        if config | moved != config:
            self._uploads[Path(name).as_posix()] = json.dumps(config | moved, indent=2).encode()
        return name


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for directory, subdirectories, names in os.walk(path, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if name not in (".git", ".venv", "__pycache__")]
        yield from filter(Path.is_file, (Path(directory, name) for name in names))


def _split_option(word: str) -> list[str]:
    """Part `--matrix=FILE` and `-mFILE` into two words."""
    if word.startswith("--") and word.partition("=")[0] in {*_INPUT_OPTIONS, *_OUTPUT_OPTIONS, "--poisson"}:
        return word.split("=", 1)
    if word[:2] in ("-m", "-d", "-p") and word[2:]:
        return [word[:2], word[2:]]
    return [word]


def _with_uploaded_paths(word: str, uploaded: dict[Path, str]) -> str:
    """Point a script's argument at the cluster's copy, if it is a path into an upload from outside this directory."""
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    if os.path.isabs(value) or value.startswith(".."):
        for path, name in uploaded.items():
            if _absolute(value).is_relative_to(path):
                return f"{option}{equals}{name / _absolute(value).relative_to(path)}"
    return word
