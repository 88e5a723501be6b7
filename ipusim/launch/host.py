"""The host's end of one run: its prints, records and callbacks."""

import io
import struct
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ipusim.compiler.executable import Executable
from ipusim.dsl.program import Channel
from ipusim.errors import InputError
from ipusim.ir.program import Emit, HostCall
from ipusim.launch.values import from_stored, to_stored
from ipusim.runtime.controller import Message
from ipusim.runtime.records import Recorder

# A checkpoint is due when this much is kept to answer callbacks again.
_MAX_ANSWER_BYTES = 1 << 28
_HEADER = struct.Struct("<qq")


class Host:
    """The deliverer of one run's events to the user's code.

    A run is deterministic, so after `rewind` it repeats its events in order. Those are not delivered again. Only a
    `replayable` host keeps what that needs: the answers since the last checkpoint, and a journal of the records.
    """

    def __init__(
        self, executable: Executable, channels: Sequence[Channel], recorder: Recorder | None, replayable: bool
    ) -> None:
        self._steps = executable.steps
        self._channels = channels
        self._recorder = recorder
        self._replayable = replayable
        self.records: dict[str, list[tuple[Any, ...]]] = {channel.record: [] for channel in channels if channel.record}
        self._journal = bytearray()
        self.mark()

    @property
    def needs_checkpoint(self) -> bool:
        return self._answer_bytes > _MAX_ANSWER_BYTES

    def mark(self) -> None:
        """A checkpoint was saved here."""
        # For each kind of event, how many have come since the mark or the last rewind, and how many ever were new.
        self._seen = Counter[str]()
        self._delivered = Counter[str]()
        self._answers: list[list[np.ndarray]] = []
        self._answer_bytes = 0

    def rewind(self) -> None:
        """The run is back at the last mark."""
        self._seen.clear()

    def receive(self, event: Message | str) -> None:
        if isinstance(event, str):
            if self._is_new("print"):
                # This is the program's own output, and no notice of the library's.
                print(event, file=sys.stderr)
        elif self._is_new("message"):
            self._deliver(event)

    def answer(self, question: Message) -> list[np.ndarray]:
        if not self._is_new("question"):
            return self._answers[self._seen["question"] - 1]
        step = self._steps[question.step]
        returned = self._deliver(question)
        targets = step.writes()
        if targets and (not isinstance(returned, tuple | list) or len(returned) != len(targets)):
            raise InputError(f"{step.where}: the callback must return a tuple of {len(targets)} values.")
        what = f"{step.where}: what the callback returned"
        answers = [to_stored(target, returned[number], what) for number, target in enumerate(targets)]
        if self._replayable:
            self._answers.append(answers)
            self._answer_bytes += sum(answer.nbytes for answer in answers)
        return answers

    def journal(self) -> np.ndarray:
        """For each record so far: its step's number and its cycle as two int64, and then its stored values."""
        return np.frombuffer(bytes(self._journal), np.uint8)

    def restore(self, journal: np.ndarray) -> None:
        """Take up the records of an earlier process. Its listeners have had them already."""
        content = io.BytesIO(journal.tobytes())
        while header := content.read(_HEADER.size):
            step, cycles = _HEADER.unpack(header)
            values = [content.read(variable.nbytes) for variable in self._steps[step].reads()]
            self._deliver(Message(step, values, cycles), listen=False)

    def _is_new(self, kind: str) -> bool:
        self._seen[kind] += 1
        new = self._seen[kind] > self._delivered[kind]
        self._delivered[kind] += new
        return new

    def _deliver(self, message: Message, listen: bool = True) -> Any:
        step = self._steps[message.step]
        assert isinstance(step, Emit | HostCall)
        channel = self._channels[step.channel]
        arrays = map(from_stored, step.values, message.values, step.shapes)
        values = tuple(array[()] for array in arrays)  # An array of no dimensions becomes a number.
        if channel.record:
            if self._recorder:
                self._recorder.note(channel.record, len(self.records[channel.record]), message.cycles)
            self.records[channel.record].append(values)
            if self._replayable:
                self._journal += _HEADER.pack(message.step, message.cycles) + b"".join(map(bytes, message.values))
        return channel.receive(*values) if channel.receive and listen else None
