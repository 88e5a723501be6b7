"""Opening a file through its compression and its archive."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO, Any

from ipusim.errors import InputError

from ._checks import require_memory

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, NotImplementedError)
_MEMBER_SUFFIXES = (".mtx", ".rb", ".rua", ".rsa")
_HEAD_BYTES = 1 << 12
_PIECE_BYTES = 1 << 24


@contextmanager
def open_contents(path: str | os.PathLike[str], member_ending: str) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a seekable stream of the contents, and their name for messages. Failures to read become InputError.

    From a tar archive this takes NAME/NAME + `member_ending`, as SuiteSparse has it, or else its only matrix file.
    """
    name = os.fspath(path)
    with ExitStack() as stack:
        try:
            stream: IO[bytes] = stack.enter_context(open(os.path.expanduser(name), "rb"))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"{name or repr(name)}: cannot be opened: {cause}. Check the path.") from error
        try:
            if not stream.seekable():
                stream = io.BytesIO(read_all(stream, name))
            for magic, decompress in _DECOMPRESSORS.items():
                if peek(stream).startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            if peek(stream)[257:263] in (b"ustar\0", b"ustar "):
                archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:"))
                member = _choose_member(archive, member_ending, name)
                contents = archive.extractfile(member)
                assert contents is not None
                yield contents, f"{name} ({member.name})"
            else:
                yield stream, name
            if not stream.closed:
                stream.seek(0, os.SEEK_END)  # a decompressor verifies its checksum only at the end
        except _DAMAGE as error:
            raise InputError(f"{name}: the file is truncated or damaged ({error}). Fetch it again.") from error
        except MemoryError as error:
            raise InputError(f"{name}: the file promises more than memory can hold. Check its sizes.") from error


def peek(stream: IO[bytes]) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def read_all(stream: IO[bytes], name: str) -> bytes:
    """The rest of a stream of unknown length, provided that it and two copies fit in memory."""
    content = io.BytesIO()
    while piece := stream.read(_PIECE_BYTES):
        content.write(piece)
        require_memory(name, f"its first {content.tell() >> 20:,} MiB", 2 * content.tell())
    return content.getvalue()


def _choose_member(archive: tarfile.TarFile, ending: str, name: str) -> tarfile.TarInfo:
    others = []
    for member in archive:
        path = PurePosixPath(member.name)
        if member.isfile() and path.suffix.lower() in _MEMBER_SUFFIXES and not path.name.startswith("."):
            if path.stem == path.parent.name + ending:
                return member
            others.append(member)
    if len(others) == 1:
        return others[0]
    found = ", ".join(repr(member.name) for member in others[:8]) or "no matrix file"
    raise InputError(
        f"{name}: expected NAME/NAME{ending}.mtx in this archive, but it holds {found}. Unpack it and name one file."
    )
