"""Lays out a command's files in a bundle as they lie on this machine, so that relative paths keep their meaning.

With /home/me/work as the current directory, ../a.mtx travels as root/home/me/a.mtx, and the command runs in
root/home/me/work. So it finds each file by its own rules, and only absolute paths have to be rewritten.
"""

import json
import os
from pathlib import Path

from ipusim.cluster.jobs.bundle import Bundle, absolute, as_argument
from ipusim.documents import names_a_file, read_document, split_selection
from ipusim.errors import InputError

_ROOT = "root"


class Mirror:
    """Fills a bundle. Add all inputs before the outputs, and end with `redirect_documents`."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._manifest = bundle.manifest
        self._manifest.working_directory = _mirrored(Path.cwd())
        self._manifest.links |= {_mirrored(path): str(path) for path in bundle.shared}

    def add_input(self, given: str) -> str:
        """Upload a file or a directory, unless it is shared. Return the path by which the job finds it."""
        file, name = split_selection(given)
        if name is not None:
            return f"{self.add_input(file)}:{name}"
        path = absolute(given)
        if self._bundle.is_shared(path):
            self._manifest.links[_mirrored(path)] = str(path)
            return str(path) if _is_absolute(given) else given
        self._bundle.upload(given, _mirrored(path))
        if _is_absolute(given):
            return _relative(path)
        # The way to a/../b leads through a.
        passed = [parent for parent in Path(given).parents if parent.name == ".."]
        self._manifest.directories += [_mirrored(absolute(parent.parent)) for parent in passed]
        return given

    def add_if_file(self, text: str) -> str:
        """The same for a text that may be something other than a path, such as the machine's name `bow`."""
        if "\0" in text:
            return text
        return self.add_input(text) if names_a_file(text) or self._bundle.is_shared(absolute(text)) else text

    def add_extra(self, given: Path) -> None:
        """Upload what the user named. As for a script, the job also finds it under its last component."""
        path = absolute(given)
        self.add_input(str(given))
        if not path.is_relative_to(Path.cwd()) and not self._bundle.is_shared(path):
            self._manifest.links[_mirrored(Path.cwd() / path.name)] = os.path.relpath(path)

    def add_output(self, given: str) -> str:
        """Have a file or a directory brought back, unless it is shared. Return the path to which the job writes it."""
        path = absolute(given)
        if self._bundle.is_shared(path):
            return str(path)
        # Under the name of the input that it is a link to, the job sees what it would overwrite.
        place = self._same_input(path) or path
        # The job fills in a template such as runs/%matrix%.
        fixed = next(part for part in (place, *place.parents) if "%" not in os.path.relpath(part))
        self._manifest.outputs[_mirrored(fixed)] = self._bundle.name(fixed)
        self._manifest.directories.append(_mirrored(fixed.parent))
        return _relative(place)

    def redirect_documents(self, files: list[str]) -> None:
        """In those of `files` that are JSON, point the absolute paths of uploaded files at the job's copies."""
        for file in files:
            name = _mirrored(absolute(file))
            if name not in self._bundle.uploads or not os.path.isfile(file):
                continue
            try:
                document = read_document(Path(file))
            except InputError:
                continue
            redirected = self._redirected(document)
            if redirected != document:
                self._bundle.uploads[name] = json.dumps(redirected, indent=2).encode()

    def _redirected(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._redirected(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._redirected(each) for each in value]
        if not isinstance(value, str) or not _is_absolute(value):
            return value
        path = absolute(value)
        if _mirrored(absolute(split_selection(value)[0])) in self._bundle.uploads:
            # By way of the root, so that it is not taken for the name of a file beside the document.
            return os.path.relpath("/") + str(path)
        return str(path) if self._bundle.is_shared(path) else value

    def _same_input(self, path: Path) -> Path | None:
        if os.path.isfile(path):
            for source in self._bundle.uploads.values():
                if isinstance(source, Path) and source.samefile(path):
                    return absolute(source)
        return None


def _mirrored(path: Path) -> str:
    return (_ROOT / path.relative_to(path.anchor)).as_posix()


def _is_absolute(text: str) -> bool:
    return "\0" not in text and os.path.isabs(os.path.expanduser(text))


def _relative(path: Path) -> str:
    relative = os.path.relpath(path)
    # Without a slash, a file could be taken for a name, such as that of the partitioner `metis`.
    return as_argument(relative) if path.suffix else f"./{relative}"
