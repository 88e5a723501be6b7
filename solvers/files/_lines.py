"""A text file in blocks of whole lines, without ever holding an endless one."""

import codecs
from collections.abc import Iterator
from typing import IO

from ipusim.errors import InputError

from ._checks import require_memory

BLOCK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 26
MAX_BLANK_BYTES = 1 << 21


def read_blocks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Blocks that end where a line ends, without the byte-order mark."""
    if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        stream.seek(0)
    unfinished: list[bytes] = []
    while piece := stream.read(BLOCK_BYTES):
        if len(piece) >= MAX_BLANK_BYTES and piece.isspace():
            raise InputError(f"{name}: over {MAX_BLANK_BYTES >> 20} MiB in a row are blank. Is this the right file?")
        # A last \r may be the first half of \r\n, so it ends no block.
        end = (piece.rfind(b"\n") + 1) or (piece.rfind(b"\r", 0, -1) + 1)
        if end:
            yield b"".join([*unfinished, memoryview(piece)[:end]])
            unfinished = []
        unfinished.append(piece[end:])
        if sum(map(len, unfinished)) > MAX_LINE_BYTES:
            raise InputError(
                f"{name}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. Write one entry on each line."
            )
    if rest := b"".join(unfinished):
        yield rest


def read_whole(stream: IO[bytes], name: str) -> bytes:
    """All of the text, for a parser that needs about 16 bytes of memory for each of its bytes."""
    blocks = []
    size = 0
    for block in read_blocks(stream, name):
        blocks.append(block)
        size += len(block)
        require_memory(name, f"over {size >> 20:,} MiB of text", 16 * size)
    return b"".join(blocks)


def decode_lines(block: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in block.splitlines()]
